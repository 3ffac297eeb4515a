"""Each reader refuses what is past its limits under a cap on memory, and takes large graphs below them."""

import io
import json
import resource
import subprocess
import zipfile
import zlib

import large_graphs
import numpy as np
import pytest
import seamweld
from llm_support import save_model
from mlir_support import call
from support import COMMAND, EXAMPLE, assert_close, normal, parse

MEMORY_CAP = 2 << 30


def refusal(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    command = [*COMMAND, *map(str, words), "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=300)
    assert done.returncode == 1, done.stderr
    return done.stderr


def field(number, body):
    """One field of a protocol buffer, with its length in five bytes."""
    length = bytes(len(body) >> shift & 127 | 128 * (shift < 28) for shift in range(0, 35, 7))
    return bytes([number << 3 | 2]) + length + body


def swm(description):
    numbers = [(1, 4), (zlib.crc32(description), 4), (len(description), 8)]
    return b"\x89SWM\r\n\x1a\n" + b"".join(own.to_bytes(size, "little") for own, size in numbers) + description


def branches(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)


def growing_loops():
    """Three loops within each other. What each carries grows, so that all must be unrolled."""
    body = "w3 = Identity(v3)"
    for at in (2, 1, 0):
        ports = f"(int64 i{at}, bool c{at}, float[?] v{at + 1}) => (bool c{at}, float[?] r{at})"
        grow = f"r{at} = Concat <axis = 0> (w{at + 1}, one)"
        body = f"w{at} = Loop(trips, yes, v{at}) <body = g {ports} {{ {body} {grow} }}>"
    constants = "<int64 trips = {4000}, bool yes = {1}, float[1] one = {1}>"
    return parse(f"(float[1] v0) => (float[?] w0) {constants} {{ {body} }}").SerializeToString()


MODELS = {
    "nodes.onnx": (lambda: field(7, b"\x0a\x00" * 20_000_000), "over 8000000 fields"),
    "attributes.onnx": (lambda: field(7, field(1, b"\x2a\x00" * 20_000_000)), "over 8000000 fields"),
    "branches.onnx": (lambda: branches(2000), "recursion limit"),
    "loops.onnx": (growing_loops, "which is the limit"),
    "shape.onnx": (
        lambda: parse("(int64[2147483648] x) => (y) { y = Reshape(x, x) }").SerializeToString(),
        "a shape is read from 2147483648 elements",
    ),
    "nodes.swm": (lambda: swm(b"\x32\x00" * 20_000_000), "over 8000000 fields"),
    "coordinates.swm": (lambda: swm(field(6, b"\x52\x00" * 20_000_000)), "over 8000000 fields"),
    "numbers.mlir": (lambda: b"#a = dense<[" + b"0," * 60_000_000, "the limit is 16000000"),
    "words.mlir": (lambda: b"a.b" + b" c" * 60_000_000, "the limit is 16000000"),
    "axes.mlir": (lambda: b"!a = tensor<" + b"1x" * 60_000_000, "the limit"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_past_a_limit(tmp_path, name):
    contents, words = MODELS[name]
    (tmp_path / name).write_bytes(contents())
    assert words in refusal("run", tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "claimed", "words"),
    [
        ("(1,)", 2**32 - 1, "the limit is 10000"),
        ("(" * 4000 + ")" * 4000, None, "its type is not"),
        (f"({2**62}, {2**62})", None, "too large"),
    ],
    ids=["long", "nested", "huge"],
)
def test_an_arrays_header_past_a_limit(tmp_path, shape, claimed, words):
    header = f"{{'descr': '<i8', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr("tokens.npy", b"\x93NUMPY\2\0" + (claimed or len(header)).to_bytes(4, "little") + header)
    (tmp_path / "inputs.npz").write_bytes(contents.getvalue())
    assert words in refusal("run", EXAMPLE, "--inputs", tmp_path / "inputs.npz")


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", lambda old: old + b" " * (16 << 20), "limit of 16 MiB"),
        ("config.json", lambda old: b'{"a":' + b"[" * 100_000, "recursion limit"),
        ("config.json", lambda old: json.dumps({**json.loads(old), "num_hidden_layers": 2**24}).encode(), "over 4096"),
        ("model.safetensors", lambda old: (2**40).to_bytes(8, "little") + old[8:], "header too large"),
    ],
    ids=["long", "nested", "layers", "header"],
)
def test_a_language_model_past_a_limit(tmp_path, file, change, words):
    path = save_model(tmp_path / "model") / file
    path.write_bytes(change(path.read_bytes()))
    assert words in refusal("generate", path.parent, "--prompt", "a")


def evaluate(nodes, x):
    functions = {"Add": np.add, "Mul": np.multiply, "Tanh": np.tanh, "MatMul": np.matmul, "Transpose": np.transpose}
    values = [x]
    for number, (operator, operands) in enumerate(nodes, 1):
        values.append(
            functions[operator](*(large_graphs.weight(number) if own is None else values[own] for own in operands))
        )
    return values[-1]


@pytest.mark.parametrize(("name", "count"), [("chain", 50_000), ("tree", 100_000)])
def test_a_large_graph_runs_from_each_format(tmp_path, name, count):
    nodes, x = list(large_graphs.GRAPHS[name](count)), normal(16, 16)
    large_graphs.write_onnx(nodes, tmp_path / "large.onnx")
    large_graphs.write_mlir(nodes, tmp_path / "large.mlir")
    model, expected = seamweld.compile(tmp_path / "large.onnx"), [evaluate(nodes, x)]
    model.save(tmp_path / "large.swm", {"v0": x.shape})
    assert_close(model.run(None, {"v0": x}), expected)
    assert_close(seamweld.compile(tmp_path / "large.swm").run(None, {"v0": x}), expected)
    assert_close(call(seamweld.compile(tmp_path / "large.mlir"), x), expected)
