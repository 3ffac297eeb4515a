"""Loading a model, asking about it, and calling it."""

import gc

import numpy as np
import pytest
import seamweld
from make_block import make_block
from support import (
    ARITHMETIC,
    EXAMPLE,
    assert_close,
    assert_same,
    compile_text,
    normal,
    onnxruntime_session,
    tokens,
)


def test_the_example_is_what_its_script_makes():
    assert make_block().SerializeToString() == EXAMPLE.read_bytes()


def test_the_example_agrees_with_onnxruntime_at_any_shape():
    model, reference = seamweld.compile(EXAMPLE), onnxruntime_session(EXAMPLE)
    for shape in [(1, 16), (1, 1), (3, 7), (2, 2), (5, 131), (1, 17)]:
        assert_close(model.run(None, tokens(*shape)), reference(tokens(*shape)))


def test_every_source_gives_the_same_model(tmp_path):
    model = seamweld.compile(EXAMPLE)
    model.save(tmp_path / "block.swm", {"tokens": (2, 9)})
    for source in [str(EXAMPLE), EXAMPLE.read_bytes(), bytearray(EXAMPLE.read_bytes()), tmp_path / "block.swm"]:
        assert_same(seamweld.compile(source).run(None, tokens(3, 5)), model.run(None, tokens(3, 5)))


def test_a_model_describes_itself():
    model = seamweld.compile(EXAMPLE, threads=1)
    assert model.get_inputs() == [("tokens", "int64", ["batch", "sequence"])]
    assert model.get_outputs()[1] == seamweld.Port("pooled", "float32", ["batch", 32])
    assert (model.metadata["graph_name"], model.threads, model.plans_built) == ("block", 1, 0)
    assert "tokens: i64[batch, sequence]" in repr(model)
    assert model.emit("plan", {"tokens": (2, 3)}).startswith(model.target)
    assert model.prepare({"tokens": (2, 3)}).output_shapes == [(2, 3, 32), (2, 32)]
    assert model.plans_built == 1


def test_a_call_chooses_its_outputs():
    model, feeds = compile_text(ARITHMETIC), {"y": normal(3, 5) * 2, "x": normal(3, 5)}
    total, turned = feeds["x"] + feeds["y"], feeds["x"].T
    assert_same(model.run(["turned"], feeds), [turned])
    assert_same(model.run(("turned", "sum"), feeds), [turned, total])
    assert_same(model.run(output_names=[], input_feed=feeds), [total, turned])


def test_verification_and_the_interpreter_give_the_results_too():
    expected = seamweld.compile(EXAMPLE).run(None, tokens(2, 3))
    assert_same(seamweld.compile(EXAMPLE).verify(None, tokens(2, 3)), expected)
    assert_close(seamweld.compile(EXAMPLE, interpret=True).run(None, tokens(2, 3)), expected)


def test_results_are_independent_and_outlive_their_model():
    model, x = compile_text(ARITHMETIC), normal(300, 200)
    views = [model.run(["sum"], {"x": x, "y": np.full_like(x, step)})[0][1:] for step in range(5)]
    del model
    gc.collect()
    views[0][...] = 0
    assert_same(views, [np.zeros_like(x[1:]), *(x[1:] + np.float32(step) for step in range(1, 5))])


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("masking", ["Add(s, bias)", "Where(seen, s, bias)"])
@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", "qkv")
def test_a_mask_hides_only_what_it_would_unfused(dtype, masking, special, spoiled):
    model = compile_text(f"""
        ({dtype}[300, 32] q, {dtype}[300, 32] k, {dtype}[300, 32] v, {dtype}[300, 300] bias, bool[300, 300] seen)
        => ({dtype}[300, 32] y)
        {{ t = Transpose(k)  s = MatMul(q, t)  m = {masking}  p = Softmax(m)  y = MatMul(p, v) }}
    """)
    q, k, v = arrays = normal(3, 300, 32).astype(np.float32 if dtype == "float" else dtype) / 4
    arrays["qkv".index(spoiled), 299, 5] = special
    seen = np.tri(300, dtype=bool)
    bias = np.where(seen, 0, -np.inf).astype(q.dtype)
    with np.errstate(invalid="ignore"):
        scores = q.astype(float) @ k.T + bias if "Add" in masking else np.where(seen, q.astype(float) @ k.T, bias)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        expected = weights / weights.sum(-1, keepdims=True) @ v
    (actual,) = model.run(None, {"q": q, "k": k, "v": v, "bias": bias, "seen": seen})
    np.testing.assert_allclose(actual, expected, atol=2e-3)
