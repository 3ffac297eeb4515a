"""Every form of array gives the results that a plain one does."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import seamweld
from support import ARITHMETIC, assert_same, compile_text, normal, save_text


class Exported:
    """A tensor that offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Exported):
    def __dlpack__(self):
        return self.array.__dlpack__()


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


WRITABLE_FORMS = {
    "plain": np.copy,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
    "unaligned": unaligned,
    "dlpack": lambda array: Exported(array.copy()),
    "strided dlpack": lambda array: Exported(array[::-1].copy(order="F")[::-1]),
    "unversioned dlpack": lambda array: Unversioned(array.copy()),
}
FORMS = {**WRITABLE_FORMS, "read-only": read_only, "list": np.ndarray.tolist}
TYPES = ["bool", "double", "float", "float16", "bfloat16", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]


@pytest.fixture(scope="module")
def model():
    return compile_text(ARITHMETIC)


@pytest.mark.parametrize("form", FORMS)
def test_input_forms(model, form):
    x = normal(7, 19)
    assert_same(model.run(None, {"x": FORMS[form](x), "y": x}), [x + x, x.T])


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_output_forms(model, form):
    x, out = normal(7, 19), WRITABLE_FORMS[form](np.zeros((19, 7), np.float32))
    assert model.run(["turned"], {"x": x, "y": x}, out=[out])[0] is out
    np.testing.assert_array_equal(getattr(out, "array", out), x.T)


@pytest.mark.parametrize("name", TYPES)
def test_each_type_passes_through(name):
    dtype = np.dtype({"float": "float32", "bfloat16": ml_dtypes.bfloat16}.get(name, name))
    model = compile_text(f"({name}[m, n] x) => ({name}[n, m] y) {{ y = Transpose(x) }}")
    x = np.arange(6).reshape(2, 3).astype(dtype)
    assert model.get_inputs()[0].dtype == dtype.name
    for given in [x, np.asfortranarray(x)] + ([] if name == "bfloat16" else [Exported(x)]):
        assert_same(model.run(None, {"x": given}), [x.T])


def test_both_of_cs_names_for_64_bits_are_one_type():
    model = compile_text("(int64[n] x) => (int64[n] y) { y = Neg(x) }")
    assert model.run(None, {"x": np.array([1, 2], np.longlong)})[0].tolist() == [-1, -2]


def test_scalars_empty_arrays_and_broadcast_views(model):
    negate = compile_text("(float x) => (float y) { y = Neg(x) }")
    for scalar in [np.array(2, np.float32), np.float32(2), 2.0, 2, Exported(np.array(2, np.float32))]:
        assert_same(negate.run(None, {"x": scalar}), [np.array(-2, np.float32)])
    empty = np.zeros((0, 4), np.float32)
    assert_same(model.run(None, {"x": empty, "y": Exported(empty)}), [empty, empty.T])
    x = np.broadcast_to(normal(4), (3, 4))
    assert_same(model.run(None, {"x": x, "y": x}), [x + x, x.T])


def test_an_npz_file_is_a_feed(model, tmp_path):
    x = normal(2, 3)
    np.savez_compressed(tmp_path / "feed.npz", x=x, y=x)
    with np.load(tmp_path / "feed.npz") as feed:
        assert_same(model.run(None, feed), [x + x, x.T])


@pytest.mark.parametrize("shift", [0, 1, 70])
def test_an_output_may_overlap_an_input(model, shift):
    memory = normal(71 * 70)
    x, out = memory[:4900].reshape(70, 70), memory[shift : shift + 4900].reshape(70, 70)
    expected = x.T.copy()
    model.run(["turned"], {"x": x, "y": x}, out=[out])
    assert_same([out], [expected])


def test_outputs_may_interleave_but_not_overlap(model):
    x, memory = normal(4, 4), np.zeros((4, 8), np.float32)
    assert_same(model.run(None, {"x": x, "y": x}, out=[memory[:, ::2], memory[:, 1::2]]), [x + x, x.T])
    for out in [[memory[:, :4], memory[:, 3:7]], [memory[:2].reshape(4, 4), memory[1:3].reshape(4, 4)]]:
        with pytest.raises(seamweld.InvalidError, match="'sum' and 'turned' overlap"):
            model.run(None, {"x": x, "y": x}, out=out)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ([], "must list 1 arrays"),
        ([np.zeros((3, 2), np.float32)], r"needs an array of f32\[2, 3\], not f32\[3, 2\]"),
        ([np.zeros((2, 3))], r"not f64\[2, 3\]"),
        ([read_only(normal(2, 3))], "read-only"),
        ([Exported(read_only(normal(2, 3)))], "read-only"),
        ([np.lib.stride_tricks.as_strided(normal(3), (2, 3), (0, 4))], "elements overlap"),
        ([[0.0] * 6], "not a list"),
    ],
)
def test_unfit_output_arrays_are_refused(model, out, words):
    with pytest.raises(seamweld.InvalidError, match=words):
        model.run(["sum"], {"x": normal(2, 3), "y": normal(2, 3)}, out=out)


def test_a_tensor_whose_negation_is_pending_is_refused(model):
    negated = Exported(normal(2, 3))
    negated.is_neg = lambda: True
    with pytest.raises(seamweld.InvalidError, match="'x' has a pending negation"):
        model.run(None, {"x": negated, "y": normal(2, 3)})


def test_no_reference_is_kept(model):
    x, out = normal(2, 3), normal(2, 3)
    counts = [sys.getrefcount(item) for item in (x, out, x.dtype)]
    for _ in range(100):
        model.run(None, {"x": x, "y": Exported(x)})
        model.run(["sum"], {"x": x[:, ::-1], "y": Unversioned(x)}, out=[out])
    assert [sys.getrefcount(item) for item in (x, out, x.dtype)] == counts


def test_a_bf16_result_without_ml_dtypes_says_what_to_do(tmp_path):
    path = save_text("(float[n] x) => (bfloat16[n] y) { y = Cast<to = 16>(x) }", tmp_path / "model.onnx")
    program = "import sys, seamweld; sys.modules['ml_dtypes'] = None; "
    program += "seamweld.compile(sys.argv[1]).run(None, {'x': [1]})"
    finished = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert "install ml_dtypes" in finished.stderr
