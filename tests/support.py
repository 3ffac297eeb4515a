"""Small models and comparisons that the tests share."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import seamweld
from engines import onnxruntime_loader
from seamweld import _native

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "block.onnx"
COMMAND = [sys.executable, "-m", "seamweld"]
ARITHMETIC = """
    (float[rows, columns] x, float[rows, columns] y) => (float[rows, columns] sum, float[columns, rows] turned)
    { sum = Add(x, y)  turned = Transpose(x) }
"""
# A loop, and then a size that depends on data.
LOOP = """
    (int64 trips, float[n] x) => (float[?] kept) <bool yes = {1}, float zero = {0}> {
        y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) {
            d = Identity(c)  t = Sin(s)
        }>
        positive = Greater(y, zero)  kept = Compress(y, positive)
    }
"""


def parse(text, opset=20):
    """A model from a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> model {text}')


def compile_text(text, opset=20, **options):
    return seamweld.compile(parse(text, opset).SerializeToString(), **options)


def command(*words):
    """The exit status, standard output and standard error of `seamweld`."""
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def build_driver(source, folder):
    """Compiles C into a stand-in for NVIDIA's driver. The functions that it lacks do nothing, and succeed."""
    names = {name.decode() for name in re.findall(rb"(cu[A-Z]\w+)\0", Path(_native.__file__).read_bytes())}
    rest = "".join(f"\nint {name}() {{ return 0; }}" for name in names if f"int {name}(" not in source)
    words = ["cc", "-O1", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(words, input=source + rest, text=True, check=True)


def why_no_card():
    try:
        compile_text(ARITHMETIC, device="cuda")
    except seamweld.DeviceError as error:
        return str(error)
    return ""


needs_card = pytest.mark.skipif(bool(why_no_card()), reason=why_no_card())


def save_text(text, path):
    onnx.save(parse(text), path)
    return path


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def tokens(batch, length):
    return {"tokens": np.random.default_rng(length).integers(64, size=(batch, length))}


def onnxruntime_session(path):
    session = onnxruntime_loader()(path, 1)
    return lambda feeds: session(feeds)()


def assert_close(actual, expected):
    """The norm of the difference is within 1e-4 of the norm."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs)


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
