"""What each option of bishengir-compile does to the plan or the code."""

import re
import warnings

import numpy as np
import pytest
import seamweld
from mlir_support import AXPY, KERNELS, RMS_NORM, TENSORS, call
from support import assert_close, command, compile_text, normal

GPU = {"device": "cuda", "interpret": True}
ROWS = {"arg0": (4096, 256), "arg1": (256,)}
PRODUCT = "(float16[512, 512] a, float16[512, 512] b) => (float16[512, 512] c) { c = MatMul(a, b) }"
SIDE_BY_SIDE = """
    (float[64] x) => (float[64] a, float[64] b, float[64] c) { a = Exp(x)  b = Sin(x)  c = Abs(x) }
"""


def emit(model, stage="plan", shapes=None):
    return model.emit(stage, shapes or {port.name: port.shape for port in model.get_inputs()})


def kernels(model, shapes=None):
    return int(re.search(r"(\d+) launches a call", emit(model, shapes=shapes))[1])


def tiles(model, shapes=None):
    return int(re.search(r"(\d+) tiles (in parallel|on one)", emit(model, shapes=shapes))[1])


def assert_same_results(text, **options):
    usual, other = compile_text(text), compile_text(text, **options)
    feed = {port.name: normal(*port.shape).astype(port.dtype) for port in usual.get_inputs()}
    for ours, theirs in zip(other.run(None, feed), usual.run(None, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("device", [{}, GPU])
def test_fusion_can_be_off(device):
    apart, arguments = seamweld.compile(RMS_NORM, enable_hfusion_compile=False, **device), (normal(3, 256), normal(256))
    assert kernels(apart, ROWS) >= 7
    assert_close(call(apart, *arguments), call(seamweld.compile(RMS_NORM), *arguments))


def test_one_kernel_can_be_demanded():
    assert kernels(seamweld.compile(RMS_NORM, enable_multi_kernel=False), ROWS) == 1
    assert kernels(seamweld.compile(TENSORS, entry="movement", enable_multi_kernel=True)) > 1
    with pytest.raises(seamweld.InvalidError, match=r"takes \d+ kernels, but enable-multi-kernel is off"):
        call(seamweld.compile(TENSORS, entry="movement", enable_multi_kernel=False), normal(4, 6))


@pytest.mark.parametrize(("size", "count"), [(-1, 1), (2, 1), (1, 2), (0, 3)])
def test_horizontal_fusion_size(size, count):
    assert kernels(compile_text(SIDE_BY_SIDE, hfusion_max_horizontal_fusion_size=size)) == count


def test_reordering_is_breadth_first():
    text = "(float[8] x, float[9] y) => (float[8] b, float[9] c) { a = Exp(x)  b = Sin(a)  c = Cos(y) }"
    for is_on, order in [(False, ["exp", "sin", "cos"]), (True, ["exp", "cos", "sin"])]:
        assert re.findall(r"= (exp|sin|cos)", emit(compile_text(text, enable_ops_reorder=is_on), "graph")) == order
    assert_same_results(text, enable_ops_reorder=True)


def test_without_determinism_one_thread_does_not_split_a_sum():
    text = "(float[100000] x) => (float y) { y = ReduceSum<keepdims=0>(x) }"
    counts = [kernels(compile_text(text, threads=1, enable_deterministic_computing=own)) for own in (True, False)]
    assert counts == [2, 1]
    assert_same_results(text, threads=1, enable_deterministic_computing=False)


def test_multi_buffering():
    large = {"arg0": (1 << 16, 256), "arg1": (256,)}
    on, off = [emit(seamweld.compile(RMS_NORM, enable_auto_multi_buffer=own), "kernel", large) for own in (True, False)]
    assert on.count("prefetch") > off.count("prefetch") == 0

    def scratch(text):
        return int(re.search(r"(\d+) B of scratch", text)[1])

    on, off = [emit(compile_text(PRODUCT, enable_auto_multi_buffer=own, **GPU)) for own in (True, False)]
    assert scratch(on) > scratch(off)
    assert_same_results(PRODUCT.replace("512", "96"), enable_auto_multi_buffer=False, **GPU)
    on, off = [seamweld.Kernel(KERNELS, entry="matrix", enable_auto_multi_buffer=own, **GPU) for own in (True, False)]
    assert scratch(on.emit("plan")) > scratch(off.emit("plan"))


@pytest.mark.parametrize("device", [{}, GPU])
def test_more_buffers_make_smaller_tiles(device):
    text = "(float[8388608] x) => (float[8388608] y) { y = Exp(x) }"
    counts = [tiles(compile_text(text, hfusion_max_buffer_count_tuning=delta, **device)) for delta in (-1, 0, 2)]
    assert counts[0] < counts[1] < counts[2]


def test_cube_tiling():
    product = PRODUCT.replace("float16", "float")
    assert [tiles(compile_text(product, cube_tiling_tuning=[rows, 256, 64])) for rows in (64, 512)] == [16, 2]
    assert "tiles of 64x192" in emit(compile_text(PRODUCT, cube_tiling_tuning="64,200,64", **GPU))
    for device in ({}, GPU):
        across, down = [[64, 64, 64, direction, 1] for direction in (0, 1)]
        codes = {emit(compile_text(PRODUCT, cube_tiling_tuning=own, **device), "kernel") for own in (across, down)}
        assert len(codes) == 2
        assert_same_results(PRODUCT.replace("512", "136"), cube_tiling_tuning=down, **device)
    with pytest.raises(seamweld.InvalidError, match="must be M,N,K"):
        compile_text(PRODUCT, cube_tiling_tuning=[64, 0, 64])


def test_block_dim():
    assert seamweld.compile(RMS_NORM, block_dim=1).threads == 1
    assert tiles(compile_text(PRODUCT, block_dim=4, **GPU)) < tiles(compile_text(PRODUCT, **GPU))


def test_tuning_retries_with_fewer_buffers():
    matrix = KERNELS.read_text().split("// -----")[3].replace("256", "1024").replace("64", "128").encode()
    options = {"num_stages": 8, **GPU}
    assert "tensor cores, up to 3 stages" in seamweld.Kernel(matrix, enable_tuning_mode=True, **options).emit("plan")
    with pytest.raises(seamweld.UnsupportedError, match="do not fit shared memory"):
        seamweld.Kernel(matrix, enable_tuning_mode=False, **options).emit("plan")


def test_symbol_analysis_spares_guards():
    shapes = {"arg0": (8, 9), "arg1": (9, 10), "arg2": (8, 10)}
    on, off = [
        emit(seamweld.compile(TENSORS, entry="host", enable_symbol_analysis=own), shapes=shapes) for own in (1, 0)
    ]
    assert (on.count("symbol "), off.count("symbol ")) == (3, 6)
    assert on.count("guard ") < off.count("guard ")


def test_implicit_broadcast():
    arguments = normal(3, 4), normal(1)
    assert call(seamweld.compile(TENSORS, entry="torch"), *arguments)[0].shape == (3,)
    with pytest.raises(seamweld.InvalidError, match="length 1 would be broadcast to 3"):
        call(seamweld.compile(TENSORS, entry="torch", ensure_no_implicit_broadcast=True), *arguments)


def test_without_host_resources_the_caller_brings_the_results():
    model, x = compile_text(SIDE_BY_SIDE, enable_manage_host_resources=False), normal(64)
    with pytest.raises(seamweld.InvalidError, match="the caller must pass the outputs"):
        model.run(["c"], {"x": x})
    assert_close(model.run(["c"], {"x": x}, out=[np.empty_like(x)]), [abs(x)])


def test_barriers_are_left_out_only_of_a_kernel_that_has_its_own():
    def barriers(entry, **flags):
        return seamweld.Kernel(KERNELS, entry=entry, **flags, **GPU).emit("ptx").count("bar.sync")

    flags = [{"disable_hivm_auto_inject_sync": True}, {}, {"enable_hivm_inject_barrier_all_sync": True}]
    own, needed, everywhere = [barriers("synchronised", **one) for one in flags]
    assert 1 == own < needed < everywhere
    with pytest.warns(UserWarning, match="the kernel has no barriers of its own"):
        assert barriers("vector", disable_hivm_auto_inject_sync=True) == barriers("vector") > 0


def test_front_ends_can_be_switched():
    with pytest.raises(seamweld.InvalidError, match="enable-torch-compile is off"):
        seamweld.compile(TENSORS, entry="torch", enable_torch_compile=False)
    with pytest.raises(seamweld.InvalidError, match="disable-hivm-tensor-compile demands memrefs"):
        seamweld.compile(RMS_NORM, disable_hivm_tensor_compile=True)
    seamweld.Kernel(KERNELS, entry="vector", disable_hivm_tensor_compile=True)
    taken = [seamweld.Kernel(KERNELS, entry="adapted", enable_triton_kernel_compile=own) for own in (True, False)]
    assert [len(kernel.get_inputs()) for kernel in taken] == [3, 9]


def test_without_hivm_compiling_stops_at_the_scheduled_kernels():
    assert command("compile", AXPY, "-enable-hivm-compile=false")[1] == command("compile", AXPY, "--emit=kernel")[1]
    for path in (AXPY, RMS_NORM):
        assert "there is no code to run" in command("run", path, "-enable-hivm-compile=false")[2]


def test_options_without_a_meaning_say_so_once():
    idle = [
        *["disable-hivm-auto-inject-sync", "enable-hivm-inject-barrier-all-sync", "disable-auto-inject-block-sync"],
        *["enable-hivm-graph-sync-solver", "disable-auto-cv-work-space-manage", "enable-lir-compile"],
        *["limit-auto-multi-buffer-only-for-local-buffer", "enable-hfusion-count-buffer-dma-opt"],
    ]
    status, plan, notes = command("compile", RMS_NORM, *[f"-{name}" for name in idle * 2])
    assert (status, plan) == command("compile", RMS_NORM)[:2]
    assert f"no effect for a graph on a CPU: {', '.join(idle)}\n" in notes
    with warnings.catch_warnings(record=True) as caught:
        call(seamweld.compile(RMS_NORM, enable_hivm_graph_sync_solver=True), normal(1, 256), normal(256))
    assert len(caught) == 1


def test_spellings_and_saved_options(tmp_path):
    saved = tmp_path / "apart.swm"
    apart = command("compile", RMS_NORM, "--enable-hfusion-compile=false", "--emit=plan", "-o", saved)[1]
    for words in (["-enable-hfusion-compile=0"], ["\N{EN DASH}enable-hfusion-compile=False", "-block-dim", "64"]):
        assert command("compile", *words, RMS_NORM)[1] == apart
    assert command("compile", saved)[1] == apart
    assert "1 launches a call" in command("compile", saved, "-enable-hfusion-compile")[1]
    for wrong in (
        "-block-dim=many",
        "-block-dim=0",
        "--enable-multi-kernel=maybe",
        "--enable-nothing",
        "-target=sm_70",
    ):
        assert command("compile", RMS_NORM, wrong)[0] == 2
    with pytest.raises(TypeError, match="'enable_nothing'"):
        seamweld.compile(RMS_NORM, enable_nothing=True)


@pytest.mark.parametrize(
    ("target", "made"),
    [("cpu", ("avx", "portable")), ("avx2", "avx2"), ("portable", "portable"), ("sm_89", "sm_80"), ("sm_90", "sm_90a")],
)
def test_any_target_compiles_here(target, made):
    for path in (AXPY, RMS_NORM):
        assert command("compile", path, f"-target={target}")[1].startswith(made)
