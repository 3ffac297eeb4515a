"""Graphs written as HFusion: read back, and given to the vendor's compiler if `ascendnpu-ir` is installed."""

import importlib.util

import mlir_peers
import numpy as np
import pytest
import seamweld
from mlir_support import AXPY, RMS_NORM, call
from support import EXAMPLE, assert_close, command, compile_text, normal, tokens

needs_vendor = pytest.mark.skipif(not importlib.util.find_spec("ascendnpuir"), reason="ascendnpu-ir is absent")
EPILOGUE = """
    (float16[128, 256] x, float16[256, 512] w, float16[512] b) => (float16[128, 512] y)
    { p = MatMul(x, w)  s = Add(p, b)  y = Relu(s) }
"""
GRAPHS = {
    "epilogue": EPILOGUE,
    "movement": """
        (float[2, 3, 8] x) => (float[8, 2, 3] turned, float[2, 3, 3] backwards, float[4, 12] folded, float[2, 4, 11] y)
        {
            turned = Transpose<perm=[2, 0, 1]>(x)
            start = Constant<value_ints=[6]>()  end = Constant<value_ints=[0]>()
            axis = Constant<value_ints=[2]>()  step = Constant<value_ints=[-2]>()
            backwards = Slice(x, start, end, axis, step)
            shape = Constant<value_ints=[4, 12]>()  folded = Reshape(x, shape)
            both = Concat<axis=2>(x, backwards)
            widths = Constant<value_ints=[0, 1, 0, 0, 0, 0]>()  y = Pad(both, widths)
        }""",
    "convolution": """
        (float[1, 3, 9, 9] x, float[4, 3, 3, 3] w) => (float[1, 4, 2, 2] y)
        { c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w)  y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c) }""",
    "types": """
        (float[4, 6] x) => (uint8[4, 6] bytes, int64[4] best, float[4, 6] running, bool[4, 6] flags, double[4, 6] wide)
        {
            size = Abs(x)  bytes = Cast<to=2>(size)  best = ArgMax<axis=1, keepdims=0>(x)
            axis = Constant<value_int=1>()  whole = Round(x)  running = CumSum(whole, axis)
            is_less = Less(x, size)  flags = Not(is_less)  s = Sigmoid(x)  wide = Cast<to=11>(s)
        }""",
}


def round_trip(model, feed):
    text = model.emit("hfusion", {name: value.shape for name, value in feed.items()})
    actual, expected = call(seamweld.compile(text.encode()), *feed.values()), model.run(None, feed)
    assert [(own.dtype, own.shape) for own in actual] == [(own.dtype, own.shape) for own in expected]
    assert_close(*[[own.astype(np.float64) for own in results] for results in (actual, expected)])
    return text


def random_feed(model):
    return {port.name: (3 * normal(*port.shape)).astype(port.dtype) for port in model.get_inputs()}


@pytest.mark.parametrize("name", GRAPHS)
def test_reading_it_back_gives_the_same_results(name):
    model = compile_text(GRAPHS[name])
    round_trip(model, random_feed(model))


def test_a_transformer_block_is_read_back():
    round_trip(seamweld.compile(EXAMPLE), tokens(2, 5))


def test_an_ascend_target_writes_hfusion_and_runs_nothing(tmp_path):
    path = tmp_path / "out.mlir"
    assert command("compile", RMS_NORM, "--target=Ascend950PR_9589", "--shape", "arg0=7x256", "-o", path)[0] == 0
    assert '#hacc.target<"Ascend950PR_9589">' in path.read_text()
    assert "%arg0: tensor<7x256xf32>" in path.read_text()
    assert "nothing here can run Ascend910B1 code" in command("run", RMS_NORM, "--target=Ascend910B1")[2]
    assert "only a graph can be written" in command("compile", AXPY, "--target=Ascend910B1")[2]


def test_what_hfusion_lacks_is_named():
    text = "(float[9] x) => (float[2] y, int64[2] at) { k = Constant<value_ints=[2]>()  y, at = TopK(x, k) }"
    with pytest.raises(seamweld.UnsupportedError, match="HFusion has no form for sort"):
        compile_text(text).emit("hfusion", {"x": [9]})


def test_torch_compile_writes_its_regions(tmp_path):
    torch = pytest.importorskip("torch")
    from seamweld.torch import backend

    x, folder = torch.randn(8, 64), tmp_path / "regions"
    expected = torch.compile(lambda x: (2 * x).softmax(1), backend=backend, options={"hfusion": folder})(x)
    [path] = folder.iterdir()
    assert_close(call(seamweld.compile(path), x.numpy())[0], expected.numpy())


def assert_lowered(text, folder):
    (path := folder / "graph.mlir").write_text(text)
    assert "#hivm.address_space<ub>" in mlir_peers.lower_to_hivm(path, folder).read_text()


@needs_vendor
def test_the_vendor_lowers_a_product_with_an_epilogue(tmp_path):
    model = compile_text(EPILOGUE, target="Ascend910B1")
    assert_lowered(model.emit("hfusion", {port.name: port.shape for port in model.get_inputs()}), tmp_path)


@needs_vendor
@pytest.mark.full
def test_the_vendor_lowers_the_fusion_cases(tmp_path, subtests):
    for name, case in pytest.importorskip("fusion_cases").CASES.items():
        with subtests.test(name):
            (folder := tmp_path / name).mkdir()
            feed = {key: tensor.numpy() for key, tensor in case.arguments("small").items()}
            assert_lowered(round_trip(seamweld.compile(case.onnx_file("small", folder)), feed), folder)
