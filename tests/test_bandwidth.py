"""`seamweld bandwidth` from the Python package, and its GPU executors. Every run validates its own data."""

import json
import os
import subprocess

import pytest
from support import COMMAND

EVERY_EXECUTOR_AND_MEMORY = """
6 5 (C0 G0 G0) (G0 G0 P0) (N G0 M0) (G0M0B0 G0 N) (G0G0 G0 G0C0) (M0 G0 G0)
4 1 (C0 D0 G0) (G0 D0 H0G0) (H0 D0 M0) (G0 D0 G0)
3 4 (C0 B0 G0G0) (G0 B0 G0) (G0 B0 C0)
3 2 (M0 C0 P0) (P0 N0.0 P0) (C0 C0 M0)
3 2 (G0 N0.0 G0) (C0 N0.0 G0) (G0 N0.0 M0)
1 0 (G0 G0 G0)
"""


def bandwidth(*words, variables=""):
    command = [*COMMAND, "bandwidth", *words, "--json"]
    environment = os.environ | dict(pair.split("=") for pair in variables.split())
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


needs_card = pytest.mark.skipif(not bandwidth()["machines"][0]["gpus"], reason="there is no GPU")


def test_a_cpu_copies():
    (test,) = bandwidth("cmdline", "1M", "-1 (C0->C0->C0 2 0)")["tests"]
    assert test["line"] == "-1 (C0->C0->C0 2 1048576)"
    assert test["transfers"][0]["passes"] == 10


@needs_card
@pytest.mark.parametrize(
    "variables",
    [
        "",
        "BYTE_OFFSET=4 USE_SINGLE_STREAM=0 ALWAYS_VALIDATE=1",
        "GFX_SE_TYPE=1 GFX_SINGLE_TEAM=0 USE_HIP_EVENTS=0 NUM_SUBITERATIONS=2 FILL_COMPRESS=50,20,10,10,10",
        "GFX_TEMPORAL=3 GFX_UNROLL=32 GFX_BLOCK_SIZE=1024 GFX_BLOCK_ORDER=2",
    ],
)
def test_every_executor_and_memory(variables, tmp_path):
    (tmp_path / "all.cfg").write_text(EVERY_EXECUTOR_AND_MEMORY)
    report = bandwidth(tmp_path / "all.cfg", "1000004", variables=f"MAX_VAR_SUBEXEC=4 {variables}")
    figures = [figure for test in report["tests"] for figure in test["transfers"]]
    assert len(figures) == 20
    assert all(0 < figure["milliseconds"] <= figure["executor_milliseconds"] + 0.002 for figure in figures)


@needs_card
@pytest.mark.parametrize("preset", ["p2p", "scaling", "a2a", "rings", "hbm", "empty", "smoketest", "a2a_n", "nicp2p"])
def test_a_preset_runs_on_one_card(preset):
    report = bandwidth(preset, "1M", variables="A2A_LOCAL=1 SWEEP_MAX=2 NUM_ITERATIONS=2 PREWARM_MSEC=1")
    assert report["tests"] or report["grids"]
