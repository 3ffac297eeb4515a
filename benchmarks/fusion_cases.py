"""Twelve small graphs that a fusing compiler should turn into one or two kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

# Rows and columns. The time of a small case is call overhead, of a medium one arithmetic, of a large one memory.
SIZES = {"small": (8, 768), "medium": (128, 1024), "large": (4096, 4096)}
VOCABULARY = 8192
HEAD = 64

Results: TypeAlias = Tensor | tuple[Tensor, ...]


def bias_gelu(x: Tensor, bias: Tensor) -> Results:
    return functional.gelu(x + bias)


def swiglu(x: Tensor) -> Results:
    halves = torch.chunk(x, 2, -1)
    return functional.silu(halves[0]) * halves[1]


def add_layer_norm(x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor) -> Results:
    return functional.layer_norm(x + skip, gain.shape, gain, bias)


def add_rms_norm(x: Tensor, skip: Tensor, gain: Tensor) -> Results:
    total = x + skip
    mean_square = torch.mean(total**2, -1, keepdim=True)
    return total * (mean_square + 1e-6).rsqrt() * gain, total


def masked_softmax(scores: Tensor, hidden: Tensor) -> Results:
    return torch.masked_fill(scores * 0.125, hidden, -1e4).softmax(-1)


def rotary(x: Tensor, cosines: Tensor, sines: Tensor) -> Results:
    first, second = torch.chunk(x, 2, -1)
    turned = torch.cat([-second, first], -1)
    return x * cosines + turned * sines


def adam_step(weights: Tensor, gradient: Tensor, first_moment: Tensor, second_moment: Tensor) -> Results:
    first = 0.9 * first_moment + 0.1 * gradient
    second = 0.999 * second_moment + 0.001 * gradient * gradient
    return weights - 1e-3 * first / (torch.sqrt(second) + 1e-8), first, second


def cross_entropy(logits: Tensor, labels: Tensor) -> Results:
    chosen = torch.gather(logits.log_softmax(-1), 1, labels.unsqueeze(1))
    return -chosen.mean()


def column_norm(x: Tensor) -> Results:
    deviation = x - torch.mean(x, 0)
    variance = torch.mean(deviation * deviation, 0)
    return deviation * (variance + 1e-5).rsqrt()


def transpose_add(x: Tensor, y: Tensor) -> Results:
    return (x + y.t()).relu()


def embed_norm(tokens: Tensor, table: Tensor, positions: Tensor, gain: Tensor, bias: Tensor) -> Results:
    return add_layer_norm(functional.embedding(tokens, table), positions, gain, bias)


def lstm_gates(gates: Tensor, state: Tensor) -> Results:
    admit, forget, candidate, emit = torch.chunk(gates, 4, -1)
    state = forget.sigmoid() * state + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * state.tanh(), state


def as_tuple(results: Results) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def normal(*shapes: tuple[int, ...]) -> list[Tensor]:
    return [torch.randn(shape) for shape in shapes]


@dataclass
class Case:
    """A function, and how to make its arguments for `m` rows and `n` columns."""

    function: Callable[..., Results]
    make_arguments: Callable[[int, int], list[Tensor]]

    def arguments(self, size: str) -> dict[str, Tensor]:
        """Seeded random arguments, under the names that the ONNX file gives them."""
        torch.manual_seed(0)
        return {f"arg{index}": tensor for index, tensor in enumerate(self.make_arguments(*SIZES[size]))}

    def exact_results(self, size: str) -> tuple[Tensor, ...]:
        """The right answer: eager PyTorch in float64."""
        tensors = self.arguments(size).values()
        return as_tuple(self.function(*[x.double() if x.is_floating_point() else x for x in tensors]))

    def onnx_file(self, size: str, folder: Path) -> Path:
        """The case as PyTorch exports it, written to `folder` unless it is there already."""
        path = folder / f"{self.function.__name__}.{size}.onnx"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            arguments = self.arguments(size)
            module = AsModule(self.function).eval()
            torch.onnx.export(
                module, tuple(arguments.values()), path, input_names=list(arguments), external_data=False, verbose=False
            )
        return path


class AsModule(torch.nn.Module):
    def __init__(self, function: Callable[..., Results]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Tensor) -> Results:
        return self.function(*arguments)


CASES = {
    case.function.__name__: case
    for case in [
        Case(bias_gelu, lambda m, n: normal((m, n), (n,))),
        Case(swiglu, lambda m, n: normal((m, n))),
        Case(add_layer_norm, lambda m, n: normal((m, n), (m, n), (n,), (n,))),
        Case(add_rms_norm, lambda m, n: normal((m, n), (m, n), (n,))),
        Case(masked_softmax, lambda m, n: [torch.randn(m, n), torch.randn(n) > 1]),
        Case(rotary, lambda m, n: normal((m, n // HEAD, HEAD), (m, 1, HEAD), (m, 1, HEAD))),
        Case(adam_step, lambda m, n: [*normal((m, n), (m, n), (m, n)), 0.1 + torch.rand(m, n)]),
        Case(cross_entropy, lambda m, n: [torch.randn(m, n), torch.randint(n, (m,))]),
        Case(column_norm, lambda m, n: normal((m, n))),
        Case(transpose_add, lambda m, n: normal((m, n), (n, m))),
        Case(embed_norm, lambda m, n: [torch.randint(VOCABULARY, (m,)), *normal((VOCABULARY, n), (m, n), (n,), (n,))]),
        Case(lstm_gates, lambda m, n: normal((m, n), (m, n // 4))),
    ]
}
