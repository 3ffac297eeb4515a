"""`seamweld.triton.jit` against Triton's own interpreter."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import seamweld
from support import ROOT, needs_card

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton_cases  # noqa: E402
import triton_kernels  # noqa: E402
from seamweld.triton import jit  # noqa: E402

MACHINES = {
    "cpu": {},
    "interpreted cpu": {"interpret": True, "target": "avx2"},
    "interpreted gpu": {"interpret": True, "device": "cuda"},
    "sm_80": {"target": "sm_80"},
    "gpu": {},
}
ON_CARD = ("sm_80", "gpu")
machines = pytest.mark.parametrize(
    "machine", [pytest.param(name, marks=[needs_card] * (name in ON_CARD)) for name in MACHINES]
)


def device_of(machine):
    return "cuda" if machine in ON_CARD else "cpu"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("triton") / "expected.pt"
    paths = [str(ROOT / "benchmarks"), *sys.path]
    variables = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, triton_cases.__file__, path], env=variables, check=True)
    return torch.load(path)


@machines
@pytest.mark.parametrize("name", triton_cases.CASES)
def test_results_are_those_of_tritons_interpreter(name, machine, expected):
    wrap = functools.cache(lambda kernel: jit(kernel, **MACHINES[machine]))
    # On a GPU a second launch takes a leaner kernel.
    actual = [tensor for _ in range(2) for tensor in triton_cases.run(name, wrap, device_of(machine))]
    for ours, theirs in zip(actual, expected[name] * 2, strict=True):
        if not theirs.is_floating_point():
            assert torch.equal(ours, theirs)
            continue
        # Triton's products of f32 ask for tf32, which a GPU takes and its interpreter does not.
        is_coarse = theirs.dtype == torch.float16 or ("tf32" in name and "cpu" not in machine)
        assert (ours - theirs).double().norm() <= (2e-3 if is_coarse else 1e-5) * theirs.double().norm()


@machines
def test_an_access_outside_a_tensor_is_an_error_that_names_it(machine):
    device, options = device_of(machine), MACHINES[machine]
    x, room = torch.ones(300, device=device), torch.zeros(300, device=device)
    add = jit(triton_kernels.add, **options)
    add[(2,)](x, x, room[:200], 200, BLOCK=256)
    with pytest.raises(seamweld.OutOfRangeError, match=r"(?s)outside argument 'out', which has 200.*triton_kernels.py"):
        add[(2,)](x, x, room[:200], 201, BLOCK=256)
    assert not room[200:].any()
    for wrong in (10, -1, 2**40):
        ids = torch.tensor([0, 1, wrong, 3], device=device)
        with pytest.raises(seamweld.OutOfRangeError, match="outside argument 'table'"):
            jit(triton_cases.embedding, **options)[(1,)](x[:160], ids, room, 16, 4)
    kernel, grid, arguments = triton_cases.gathered_rows(136)
    arguments[1][7] = 90
    with pytest.raises(seamweld.OutOfRangeError, match="outside argument 'a'"):
        jit(kernel, **options)[grid](*(own.to(device) if torch.is_tensor(own) else own for own in arguments))
    counts, labels = torch.zeros(20, dtype=torch.int32, device=device), torch.full((64,), 9, device=device)
    with pytest.raises(seamweld.OutOfRangeError, match="outside argument 'counts'"):
        jit(triton_cases.atomics, **options)[(1,)](x, labels, room, counts[:9], room, counts[15:], 64, 64)
    assert not counts[:15].any()


@pytest.mark.parametrize("start", [0, 5])
def test_rows_that_outgrow_the_caches_are_streamed(start):
    x, room = torch.randn(2200, 2003), torch.zeros(2200 * 2003 + 10)
    out = room[start : start + x.numel()].view_as(x)
    kernel = jit(triton_kernels.softmax)[(2200,)](x, out, 2003, 1990, 2048)
    assert all(hint in kernel.emit("kernel") for hint in ("prefetch(", "store.streaming"))
    torch.testing.assert_close(out[:, :1990], x[:, :1990].softmax(1))
    assert room.count_nonzero() == 2200 * 1990


def test_a_second_launch_on_a_gpu_drops_the_checks_and_narrows_what_fits():
    out = torch.zeros(128, dtype=torch.int64)
    launch = jit(triton_cases.far_apart, device="cuda", interpret=True)[(4,)]
    first, second = [launch(out, 100, seed, 32).emit("ptx") for seed in (3, 5)]
    assert ("exit" in first, "exit" in second, "ld.param.b32" in second) == (True, False, True)
    assert "ld.param.b32" not in [launch(out, 100_004, 3, 32).emit("ptx") for _ in range(2)][1]


def test_rows_that_wrap_around_are_still_copied_in_pieces():
    kernel, grid, arguments = triton_cases.CASES["matmul, f16, wrapping"]()
    launch = jit(kernel, device="cuda", interpret=True)[grid]
    first, second = [launch(*arguments).emit("ptx") for _ in range(2)]
    assert ("ld.global" in first, "ld.global" in second, "cp.async" in second) == (True, False, True)


def test_rows_at_multiples_of_eight_bytes_are_copied_in_half_pieces():
    kernel, grid, arguments = triton_cases.CASES["matmul, f16, half pieces"]()
    launch = jit(kernel, device="cuda", interpret=True)[grid]
    _, second = [launch(*arguments).emit("ptx") for _ in range(2)]
    assert ("ld.global" in second, "cp.async.ca" in second) == (False, True)


def test_a_product_in_16_bits_is_stored_in_whole_pieces():
    kernel, grid, arguments = triton_cases.CASES["matmul, f16"]()
    assert "st.global.v2.b64" in jit(kernel, device="cuda", interpret=True)[grid](*arguments).emit("ptx")


def test_numpy_arrays_a_grid_function_and_an_autotuner_are_taken():
    tuned = triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=[])(triton_kernels.add)
    x, out = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    jit(tuned)[lambda meta: (triton.cdiv(meta["count"], meta["BLOCK"]),)](x, y=x, out=out, count=np.int64(100))
    np.testing.assert_array_equal(out, 2 * x)


def test_a_kernel_is_compiled_once_for_each_set_of_types_and_constants():
    add, x = jit(triton_kernels.add)[(1,)], torch.ones(8)
    first = add(x, x, x.clone(), 8, 8)
    assert add(x, x, x.clone(), 5, 8) is first
    assert add(x, x, x.clone(), 8, 16) is not first
    assert add(x, x, x.double(), 8, 8) is not first


def test_overlapping_tensors_are_read_before_they_are_written():
    x = torch.arange(257.0)
    jit(triton_kernels.add)[(1,)](x, x, x[1:], 256, 256)
    assert torch.equal(x[1:], 2 * torch.arange(256.0))


def test_importing_the_package_is_enough():
    script = "import sys, seamweld; assert 'triton' not in sys.modules; seamweld.triton.jit"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_wrong_calls_are_named():
    add, x = jit(triton_kernels.add), np.ones(8, np.float32)
    with pytest.raises(TypeError, match="missing the argument 'BLOCK'"):
        add[(1,)](x, x, x, 8)
    with pytest.raises(TypeError, match=r"needs a grid: add\[grid\]"):
        add(x, x, x, 8, 8)
    with pytest.raises(TypeError, match=r"takes tensors, numbers and constants .*'list'"):
        add[(1,)]([1.0], x, x, 8, 8)
    with pytest.raises(TypeError, match="argument 'block'"):
        add[(1,)](x, x, x, 8, 8, block=8)
    with pytest.raises(seamweld.InvalidError, match="'out' must be writable"):
        add[(1,)](x, x, np.broadcast_to(x, 8), 8, 8)
    with pytest.raises(seamweld.InvalidError, match="negative stride"):
        add[(1,)](x[::-1], x, x, 8, 8)
    with pytest.raises(seamweld.InvalidError, match="a grid is"):
        add[(-1,)](x, x, x, 8, 8)
