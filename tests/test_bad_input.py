"""Bad models and bad calls each get one clear error."""

import numpy as np
import onnx
import pytest
import seamweld
from make_block import make_block
from support import ARITHMETIC, EXAMPLE, assert_same, compile_text, normal, parse, tokens

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "empty"),
        (EXAMPLE.read_bytes()[:20_000], "truncated"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (LFS_POINTER, "Git LFS"),
    ],
    ids=["nothing", "half", "foreign", "pointer"],
)
def test_files_that_are_no_model(tmp_path, contents, words):
    (tmp_path / "model.onnx").write_bytes(contents)
    for source in [tmp_path / "model.onnx", contents]:
        with pytest.raises(seamweld.InvalidError, match=words):
            seamweld.compile(source)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        seamweld.compile(tmp_path / "absent.onnx")
    with pytest.raises(seamweld.FileError, match="directory"):
        seamweld.compile(tmp_path)


def test_a_truncated_saved_model(tmp_path):
    seamweld.compile(EXAMPLE).save(tmp_path / "block.swm", {"tokens": (2, 3)})
    whole = (tmp_path / "block.swm").read_bytes()
    for length in range(0, len(whole), 997):
        with pytest.raises(seamweld.Error):
            seamweld.compile(whole[:length])


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    (tmp_path / "model").mkdir()
    path, weights = tmp_path / "model" / "block.onnx", tmp_path / "model" / "weights"
    onnx.save(make_block(), path, save_as_external_data=True, location="weights")
    assert_same(seamweld.compile(path).run(None, tokens(2, 3)), seamweld.compile(EXAMPLE).run(None, tokens(2, 3)))
    weights.rename(tmp_path / "weights")
    with pytest.raises(seamweld.Error, match="weights"):
        seamweld.compile(path)
    weights.symlink_to(tmp_path / "weights")
    with pytest.raises(seamweld.Error, match="leaves the model's folder"):
        seamweld.compile(path)


def test_a_cycle():
    with pytest.raises(seamweld.InvalidError, match="cycle"):
        compile_text("(float[2] x) => (float[2] y) { a = Add(x, y)  y = Neg(a) }")


def test_every_unsupported_operator_is_listed_with_its_node():
    model = parse("(float[2] x) => (float[2] y) { a = Frobnicate(x)  y = Twiddle(a) }")
    model.graph.node[0].name, model.graph.node[1].name = "first", "second"
    with pytest.raises(seamweld.UnsupportedError) as raised:
        seamweld.compile(model.SerializeToString())
    assert all(word in str(raised.value) for word in ["Frobnicate", "first", "Twiddle", "second"])


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({}, r"input 'y' is missing; it must be f32\[rows, columns\]"),
        ({"why": normal(2, 3)}, "no input 'why'; its inputs are 'x', 'y'"),
        ({"y": normal(2, 3), "z": normal(2, 3)}, "no input 'z'"),
        ({"y": np.zeros((2, 3))}, r"'y' must be f32\[rows, columns\], but its type is f64"),
        ({"y": np.zeros((2, 3), np.complex64)}, "its type is complex64"),
        ({"y": None}, "its type is object"),
        ({"y": "text"}, "its type is <U4"),
        ({"y": normal(6)}, r"its shape is \[6\]"),
        ({"y": normal(2, 4)}, "Add"),
    ],
)
def test_wrong_inputs(feeds, words):
    with pytest.raises(seamweld.InvalidError, match=words):
        compile_text(ARITHMETIC).run(None, {"x": normal(2, 3), **feeds})


def test_wrong_arguments():
    model = seamweld.compile(EXAMPLE)
    with pytest.raises(seamweld.InvalidError, match="its type is f64"):
        model.run(None, {"tokens": [[1.5]]})
    with pytest.raises(seamweld.InvalidError, match="its outputs are 'hidden', 'pooled'"):
        model.run(["output"], tokens(1, 2))
    with pytest.raises(TypeError, match="list of names"):
        model.run("hidden", tokens(1, 2))
    with pytest.raises(TypeError, match="mapping"):
        model.run(None, [np.zeros((1, 2), np.int64)])
    with pytest.raises(seamweld.InvalidError, match="no device 'tpu'"):
        seamweld.compile(EXAMPLE, device="tpu")
    with pytest.raises(seamweld.InvalidError, match="at least 1"):
        seamweld.compile(EXAMPLE, threads=-1)


@pytest.mark.parametrize("index", [64, -65, 2**32, -(2**63)])
def test_an_index_out_of_range(index):
    with pytest.raises(IndexError, match=f"index {index} is out of range.*gather0"):
        seamweld.compile(EXAMPLE).run(None, {"tokens": [[0, index]]})


def test_a_size_that_cannot_be_allocated():
    model = compile_text("(float[n, 1] x, float[n] y) => (float[n, n] z) { z = Add(x, y) }")
    huge = np.zeros(10**7, np.float32)
    with pytest.raises(MemoryError, match="cannot allocate 400000000000000 bytes"):
        model.run(None, {"x": huge[:, None], "y": huge})
    assert model.run(None, {"x": [[1]], "y": [2]})[0] == 3
