"""Drivers and cards that cannot be used, played by a library that answers the driver's questions and does nothing."""

import json
import os
import subprocess
import sys

import pytest
from support import COMMAND, EXAMPLE, build_driver

ANSWERS = {
    "cuInit": '() { return setting("INIT", 0); }',
    "cuDriverGetVersion": '(int *version) { *version = setting("VERSION", 12000); return 0; }',
    "cuGetErrorString": '(int status, char **text) { *text = "no CUDA-capable device is detected"; return 0; }',
    "cuDeviceGetCount": "(int *count) { *count = 2; return 0; }",
    "cuDeviceGetName": '(char *name) { strcpy(name, "Mock card"); return 0; }',
    "cuDeviceGetAttribute": """(int *value, int which) {
        *value = which == 75 ? setting("MAJOR", 8) : which == 76 ? 5 : which == 16 ? 100 : 100000; return 0; }""",
    "cuMemAlloc_v2": "() { return 2; }",
}
PRELUDE = """
    #include <stdlib.h>
    #include <string.h>
    static int setting(char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
"""
# The error, and then a call on the CPU in the same process.
SCRIPT = """
import sys, numpy, seamweld

class OnSecondCard:
    def __dlpack_device__(self):
        return (2, 1)

path, device, tokens = sys.argv[1], sys.argv[2], numpy.zeros((1, 4), numpy.int64)
try:
    seamweld.compile(path, device=device).run(None, {"tokens": OnSecondCard() if sys.argv[3] else tokens})
except seamweld.Error as error:
    print(type(error).__name__, error)
print(numpy.isfinite(seamweld.compile(path).run(None, {"tokens": tokens})[0]).all())
"""


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    build_driver(PRELUDE + "\n".join(f"int {name}{rest}" for name, rest in ANSWERS.items()), folder)
    return folder


@pytest.mark.parametrize(
    ("settings", "device", "foreign", "message"),
    [
        ({"VERSION": "11080"}, "cuda", "", "DeviceError the NVIDIA driver supports CUDA 11.8, but"),
        ({"INIT": "100"}, "cuda", "", "DeviceError there is no usable NVIDIA driver: no CUDA-capable device"),
        ({"MAJOR": "7"}, "cuda", "", "DeviceError Mock card has compute capability 7.5, but"),
        ({}, "cuda:2", "", "DeviceError there is no device cuda:2: the driver sees 2"),
        ({}, "cuda", "yes", "InvalidError 'tokens' is on cuda:1, but a call's tensors must all be on cuda:0"),
        ({}, "cuda:1", "", "OutOfMemoryError the GPU is out of memory: cuda:1 cannot allocate"),
    ],
)
def test_the_fault_is_named_and_the_process_still_works(driver_folder, settings, device, foreign, message):
    environment = os.environ | settings | {"LD_LIBRARY_PATH": str(driver_folder)}
    command = [sys.executable, "-c", SCRIPT, EXAMPLE, device, foreign]
    error, is_finite = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert error.startswith(message)
    assert is_finite == "True"


@pytest.mark.parametrize(
    ("settings", "subject", "words"),
    [
        ({"VERSION": "11080"}, "NVIDIA driver", "supports CUDA 11.8"),
        ({"INIT": "100"}, "NVIDIA driver", "no CUDA-capable device"),
        ({"MAJOR": "7"}, "cuda:1", "Mock card, compute capability 7.5, 100 multiprocessors"),
        ({}, "cuda:0", "the GPU is out of memory"),
    ],
)
def test_the_doctor_names_the_fault_and_a_remedy(driver_folder, settings, subject, words):
    environment = os.environ | settings | {"LD_LIBRARY_PATH": str(driver_folder)}
    command = [*COMMAND, "doctor", "--json"]
    done = subprocess.run(command, env=environment, text=True, capture_output=True)
    findings = {finding["subject"]: finding for finding in json.loads(done.stdout)}
    assert (done.returncode, findings[subject]["level"], findings["transport tcp"]["level"]) == (1, "ERROR", "PASS")
    assert words in findings[subject]["fact"]
    assert findings[subject]["remedy"]
    assert ("cuBLAS" in findings) == (subject != "NVIDIA driver")
