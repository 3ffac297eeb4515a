"""Times Triton kernels: on a CPU beside the same work as a graph, and on a GPU beside Triton's own code."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gpu
import harness
import seamweld.torch
import seamweld.triton
import torch
import triton_kernels as kernels
from torch.nn import functional
from triton import cdiv, next_power_of_2


@dataclass
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: list[Any]
    out: torch.Tensor
    # The same work in PyTorch, and its arguments.
    function: Callable[..., torch.Tensor]
    tensors: list[torch.Tensor]
    options: dict[str, int] = field(default_factory=dict)


def add(rows: int, columns: int, /, **like: Any) -> Launch:
    x, y, out = torch.randn(3, rows * columns, **like)
    return Launch(kernels.add, (cdiv(x.numel(), 1024),), [x, y, out, x.numel(), 1024], out, torch.add, [x, y])


def softmax(rows: int, columns: int, /, **like: Any) -> Launch:
    x, out = torch.randn(2, rows, columns, **like)
    arguments = [x, out, columns, columns, next_power_of_2(columns)]
    return Launch(kernels.softmax, (rows,), arguments, out, lambda x: x.softmax(1), [x], {"num_warps": 8})


def layer_norm(rows: int, columns: int, /, **like: Any) -> Launch:
    (x, out), (weight, bias) = torch.randn(2, rows, columns, **like), torch.randn(2, columns, **like)
    arguments = [x, weight, bias, out, columns, columns, 1e-5, next_power_of_2(columns)]

    def function(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (columns,), weight, bias)

    return Launch(kernels.layer_norm, (rows,), arguments, out, function, [x, weight, bias], {"num_warps": 8})


def dropout(rows: int, columns: int, /, **like: Any) -> Launch:
    x, out = torch.randn(2, rows * columns, **like)
    arguments = [x, out, x.numel(), 0.3, 7, 1024]
    return Launch(kernels.dropout, (cdiv(x.numel(), 1024),), arguments, out, partial(functional.dropout, p=0.3), [x])


def matmul(rows: int, columns: int, /, **like: Any) -> Launch:
    a, b = torch.randn(rows, columns, **like), torch.randn(columns, columns, **like)
    out, tile = torch.empty_like(a), (128, 128, 64)
    grid = (cdiv(rows, tile[0]) * cdiv(columns, tile[1]),)
    arguments = [a, b, out, rows, columns, columns, *a.stride(), *b.stride(), *tile]
    return Launch(kernels.matmul, grid, arguments, out, torch.matmul, [a, b], {"num_warps": 8, "num_stages": 3})


def attention(heads: int, length: int, /, **like: Any) -> Launch:
    q, k, v, out = torch.randn(4, 1, heads, length, 64, **like)
    arguments, options = [q, k, v, out, length, 0.125, 64, 128, 64, False], {"num_warps": 8, "num_stages": 3}
    function = functional.scaled_dot_product_attention
    return Launch(kernels.attention, (cdiv(length, 128), heads), arguments, out, function, [q, k, v], options)


# Rows that start at multiples of only 2, 4 and 8 bytes.
UNALIGNED = [(3000, 2563), (1024, 1002), (2000, 2004)]
SIZES: dict[Callable[..., Launch], dict[str, list[tuple[int, int]]]] = {
    add: (ROWS := {"cpu": [(128, 1024), (4096, 3000)], "cuda": [(4096, 1024), (8192, 3000), (16384, 781)]}),
    softmax: ROWS,
    layer_norm: ROWS,
    dropout: ROWS,
    matmul: {"cpu": [(256, 256), (1000, 1024)], "cuda": [(2048, 2048), (4096, 4096), (3000, 2560), *UNALIGNED]},
    attention: {"cpu": [(12, 256), (8, 1024)], "cuda": [(64, 1024), (32, 4096)]},
}


def measure(launch: Launch, device: str, rounds: int) -> dict[str, float]:
    ours = partial(seamweld.triton.jit(launch.kernel)[launch.grid], *launch.arguments, **launch.options)
    if device == "cpu":
        torch.compiler.reset()
        peer = partial(torch.compile(launch.function, backend=seamweld.torch.backend), *launch.tensors)
        expected = peer()
    else:
        peer = partial(launch.kernel[launch.grid], *launch.arguments, **launch.options)
        peer()
        expected = launch.out.clone()
    # A second launch on a GPU may take another kernel, which leaves out the checks that the first has passed.
    for _ in range(2):
        launch.out.zero_()
        ours()
        error = float((launch.out.float() - expected.float()).norm() / expected.float().norm())
        has_own_generator = device == "cpu" and launch.kernel is kernels.dropout
        if not (error < (1e-5 if device == "cpu" else 2e-3) or has_own_generator):
            raise SystemExit(f"{launch.kernel.__name__} is wrong: its relative error is {error:.2g}")
    if device == "cpu":
        return harness.race({harness.OURS: ours, "as a graph": peer}, rounds)
    return {harness.OURS: gpu.card_seconds(ours), "Triton": gpu.card_seconds(peer)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--case", nargs="+", choices=[case.__name__ for case in SIZES])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    is_cpu = options.device == "cpu"
    table = harness.Comparison("A launch, in µs", ["as a graph" if is_cpu else "Triton"], 1e-6)
    for case, sizes in SIZES.items():
        for size in sizes[options.device] if not options.case or case.__name__ in options.case else []:
            launch = case(*size, device=options.device, dtype=torch.float32 if is_cpu else torch.float16)
            table.add(f"{case.__name__}, {size[0]}x{size[1]}", measure(launch, options.device, options.rounds))


if __name__ == "__main__":
    main()
