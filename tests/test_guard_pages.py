"""Kernels on arrays that end, or start, at a page which faults. The random graphs in Rust run in the same way."""

import ctypes
import faulthandler
import mmap
import multiprocessing
import signal

import numpy as np
import pytest
import seamweld
from mlir_support import AXPY
from support import EXAMPLE, assert_same, compile_text, normal, tokens

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
sides = pytest.mark.parametrize("side", ["start", "end"])

# Large ones prefetch and stream their stores, which the small random graphs never do.
LARGE = {
    "(float[m, n] x) => (float[m, n] y) { y = Exp(x) }": (2311, 2053),
    "(float[m, n] x) => (float[n, m] y) { y = Transpose(x) }": (2311, 2053),
    "(float[m, n] x) => (float[m, n] y) { y = Softmax(x) }": (2311, 2053),
    "(float[m, n] x) => (float[m, n] y) { y = Softmax<axis = 0>(x) }": (2311, 2053),
    "(float[m, n] x) => (float16[m, n] y) { y = Cast<to = 10>(x) }": (3001, 2053),
    "(float[m, n] x) => (bool[m, n] y) { y = IsNaN(x) }": (3457, 2053),
    "(float[m, n] x) => (float[m, m] y) { t = Transpose(x)  y = MatMul(x, t) }": (517, 1031),
}


def guarded(array, side):
    """A copy with no accessible byte beyond that side."""
    length = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + length):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (length - array.nbytes if side == "end" else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def status_of(action):
    """In a child, so that a fault fails one test."""
    child = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    child.start()
    child.join(120)
    return child.exitcode


def check(model, feed, side):
    expected = model.run(None, feed)
    out = [guarded(np.zeros_like(result), side) for result in expected]
    assert_same(model.run(None, {name: guarded(array, side) for name, array in feed.items()}, out=out), expected)


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 12)])
def test_one_byte_too_far_faults(side, offset):
    array = guarded(normal(3), side)
    assert (
        status_of(lambda: (faulthandler.disable(), ctypes.string_at(array.ctypes.data + offset, 1))) == -signal.SIGSEGV
    )


@sides
def test_a_model_at_odd_sizes(side):
    model, sizes = seamweld.compile(EXAMPLE), [(1, 1), (1, 7), (3, 17), (5, 65), (2, 131)]
    assert status_of(lambda: [check(model, tokens(*size), side) for size in sizes]) == 0


@sides
@pytest.mark.parametrize("text", LARGE)
def test_work_that_outgrows_the_caches(text, side):
    assert status_of(lambda: check(compile_text(text), {"x": normal(*LARGE[text])}, side)) == 0


@sides
def test_a_triton_kernel_with_a_mask_and_past_its_end(side):
    def launch_all():
        kernel = seamweld.Kernel(AXPY)
        for count in (1, 15, 17, 255, 257, 1023, 4_500_007):
            x, y, grid = guarded(normal(count), side), guarded(np.zeros(count, np.float32), side), (count // 256 + 1,)
            kernel.launch(grid, x, y, 2.0, count)
            assert_same([y], [2 * x])
            with pytest.raises(seamweld.OutOfRangeError):
                kernel.launch(grid, x, y, 2.0, count + 1)

    assert status_of(launch_all) == 0
