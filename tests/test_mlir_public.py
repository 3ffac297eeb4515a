"""AscendNPU-IR's public cases, from the folder that SEAMWELD_MLIR_CASES names.

Functions on tensors are compared with IREE, and kernels with what their text says in NumPy.
"""

import os
import re
from pathlib import Path

import mlir_peers
import numpy as np
import pytest
import seamweld
from mlir_support import call, devices, launch

FOLDER = Path(os.environ.get("SEAMWELD_MLIR_CASES", "absent"))
pytestmark = [
    pytest.mark.skipif(not FOLDER.is_dir(), reason="SEAMWELD_MLIR_CASES names no folder"),
    pytest.mark.filterwarnings("ignore:taking"),
]
CANNOT_RUN = {"reduce-broadcast-reduce": "its arguments take 80 GiB", "triton-atomic-xchg-5d": "it is in fp8"}


def cases(*folders):
    paths = sorted(path for folder in folders for path in FOLDER.glob(f"{folder}/*ir"))
    paths = [path for path in paths if path.stem not in CANNOT_RUN]
    return pytest.mark.parametrize("path", paths, ids=[path.name for path in paths])


def random(dtype, shape, seed):
    """Positive numbers, so that logarithms and powers stay finite."""
    import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)

    generator = np.random.default_rng(seed)
    values = generator.uniform(0.1, 1.2, shape) if "float" in dtype else generator.integers(dtype != "bool", 9, shape)
    return np.asarray(values % 2 if dtype == "bool" else values).astype(dtype)


def assert_agree(actual, expected, is_coarse):
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected).astype(np.float64)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite], strict=True)
    difference = np.linalg.norm(actual[is_finite] - expected[is_finite])
    assert difference <= (1e-2 if is_coarse else 1e-4) * np.linalg.norm(expected[is_finite])


def with_identities(text):
    """MLIR leaves a sum into `tensor.empty` undefined, so the oracle's are zeros."""
    empty = r"(%\w+) = tensor.empty(\(.*?\)) : (tensor<(?:[\d?]+x)*(\w+)>)"

    def filled(match):
        name, sizes, shaped, element = match.groups()
        name_of = f"%of{name[1:]}"
        return (
            f"{name_of}_zero = arith.constant {'0.0' if 'f' in element else '0'} : {element}\n"
            f"{name_of} = tensor.empty{sizes} : {shaped}\n"
            f"{name} = linalg.fill ins({name_of}_zero : {element}) outs({name_of} : {shaped}) -> {shaped}"
        )

    return re.sub(empty, filled, text)


# The cases that IREE does not compile, or cannot compute as the vendor means them.
BY_NUMPY = {
    "singlecube-hfusion": lambda a, b, _: [a.astype(np.float32) @ b.astype(np.float32).T],
    "pad.1": lambda x: [np.pad(x.ravel(), (2046, 0))],
    "interleave.0": lambda a, b: [np.hstack([a, b]) ** 2],
    "deinterleave.1": lambda x: [x[..., 1:].sum(0, dtype=np.float64)],
}


@cases("hfusion", "torch")
def test_a_function_on_tensors(path):
    model, text = seamweld.compile(path), path.read_text()
    shapes = [[own if isinstance(own, int) else 8 for own in port.shape] for port in model.get_inputs()]
    arguments = [random(port.dtype, shapes[seed], seed) for seed, port in enumerate(model.get_inputs())]
    if path.stem in BY_NUMPY:
        expected = BY_NUMPY[path.stem](*arguments)
    else:
        pytest.importorskip("iree.compiler")
        text = text if path.parent.name == "torch" else with_identities(mlir_peers.upstream(text))
        name = re.search(r"func.func @([\w.]+)\(", text)[1]
        is_number = [re.search(rf"%arg{index}: (i|f|!torch.int)", text) for index in range(len(arguments))]
        passed = [own.item() if is_so else own for own, is_so in zip(arguments, is_number, strict=True)]
        results = mlir_peers.iree_function(text, name)(passed)()
        expected = results if isinstance(results, tuple) else [results]
    for ours, theirs in zip(call(model, *arguments), expected, strict=True):
        assert_agree(ours, theirs, "f16" in text)


def into(buffer, values):
    buffer.reshape(-1)[: values.size] = values.reshape(-1)


def single(x):
    return x.astype(np.float32)


def softmax(x, out, n):
    powers = np.exp(x[: 3 * n].reshape(3, n))
    into(out, powers / powers.sum(1, keepdims=True))


def rms_norm(x, weight, out, n):
    rows = single(x[: 3 * n].reshape(3, n))
    into(out, rows / np.sqrt((rows * rows).mean(1, keepdims=True) + 1e-6) * weight[:n])


def matmul(a, b, out, m, n, k):
    into(out, np.maximum(single(a[: m * k].reshape(m, k)) @ single(b[: k * n].reshape(k, n)), 0))


def rope(x, out, positions, frequencies, _, count):
    first, second = x[: 2 * count * 512].reshape(-1, 8, 2, 32).transpose(2, 0, 1, 3)
    angles = single(positions[: 2 * count, None, None]) * frequencies[:32]
    cosines, sines = np.cos(angles), np.sin(angles)
    into(out, np.stack([first * cosines - second * sines, first * sines + second * cosines], 2))


def with_bias(a, b, out, bias):
    into(out, single(a[: 86 * 128].reshape(86, 128)) @ single(b[: 128 * 768].reshape(128, 768)) + bias[:768])


def vector_add(x, y, out, n=16):
    into(out, x[:n] + y[:n])


# The grid, the numbers, and what a launch does.
KERNELS = {
    "vadd": ([3], [2500], vector_add),
    "softmax": ([3], [700], softmax),
    "rmsnorm": ([3], [700], rms_norm),
    "matmul": ([2, 2], [70, 100, 90], matmul),
    "triton-add": ([3], [700], vector_add),
    "triton-dma": ([3], [0], lambda x, out, _: into(out, x[:768])),
    "triton-clampf": ([2], [0], lambda x, limit, out, _: into(out, np.minimum(x[:2048], limit[0]))),
    "triton-cmp": ([1], [], lambda x, y, out: into(out, x[:3] >= y[:3])),
    "triton-brc-mul": (
        [2],
        [512],
        lambda x, y, out, _: into(out, x[:512].reshape(4, 4, 32) * y[:128].reshape(4, 1, 32)),
    ),
    "triton-broadcast-first-axis": ([1], [0], lambda x, out, _: into(out, np.tile(x[:32], 128))),
    "triton-broadcast-mid-axis": ([1], [], lambda x, out: into(out, np.tile(x[:1024].reshape(128, 1, 8), (1, 4, 1)))),
    "triton-reduce-inner": ([2], [19200, 300], lambda x, out, n, _: into(out, x[:n].reshape(-1, 64).sum(1))),
    "triton-rope-ub-aware": ([2], [1.0, 70], rope),
    "legalize-bool-enable-clamp.1": ([1], [], lambda x, out: into(out, x[:512].sum(dtype=np.int8))),
    "cube1": ([1], [16, 16, 16], lambda a, b, out, *_: into(out, a[:256].reshape(16, 16) @ b[:256].reshape(16, 16))),
    "add": ([1], [], vector_add),
    "bisheng-hir": ([1], [], vector_add),
    "bisheng-hir-static-ptr-off": ([1], [], vector_add),
    "bisheng-hir-mix": ([1], [], lambda _, a, b, out: into(out, single(a) @ single(b))),
    "auto-blockify-parallel-loop": ([3], [2500], vector_add),
    "hivm-inline-otf-load-store.3": ([1], [], lambda out, x, y: into(out, np.append(x[:256], y[:254]))),
    "hivm-mark-storage-align.15": ([1], [], lambda x, a, b: (into(a, x.cumsum(2)), into(b, x.cumprod(2)))),
    "inline-fixpipe.6": ([3], [], with_bias),
    "plan-memory.3": ([1], [], lambda a, b, c, d: (into(b, a + a), into(d, c + c))),
    "plan-memory.69": ([1], [], lambda x, y, out: into(out, np.where(x == 0, x, y))),
}


@devices
@cases("triton", "hivm", "ttir")
def test_a_kernel(path, device):
    kernel, (grid, numbers, formula) = seamweld.Kernel(path, **device), KERNELS[path.stem.removesuffix(".adapter")]
    buffers = [port for port in kernel.get_inputs() if port.shape]
    ours = [random(port.dtype, [own or 1 << 17 for own in port.shape], seed) for seed, port in enumerate(buffers)]
    theirs = [buffer.copy() for buffer in ours]
    launch(kernel, device, grid, *ours, *numbers)
    formula(*theirs, *numbers)
    for actual, expected in zip(ours, theirs, strict=True):
        tolerance = 2e-3 if actual.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10)
