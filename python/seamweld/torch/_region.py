"""Compiles one part of a graph into a function on PyTorch's tensors."""

import functools
import itertools
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from seamweld import _native
from seamweld.torch._program import Program
from seamweld.torch._traced import inverse, is_static, memory_order, value

_numbers = itertools.count()


class Settings(NamedTuple):
    """The options of `torch.compile`, which the manual describes."""

    threads: int
    precision: str
    super_kernel: str = "auto"
    tune: bool = False
    strict: bool = False
    fallback_random: bool = False
    hfusion: str | PathLike[str] | None = None


def compile_region(program: Program, settings: Settings) -> Callable[..., list[Any]]:
    """A function from the program's inputs, and then its loose symbols, to its outputs."""
    model = _native.compile_aten(
        program.describe(),
        str(program.device),
        settings.precision,
        settings.threads,
        settings.super_kernel,
        sorted(program.scopes),
        tune=settings.tune,
    )
    shapes = {port.name: shape for port, shape in zip(model.get_inputs(), program.shapes(), strict=True)}
    model.prepare(shapes)
    if settings.hfusion is not None:
        Path(settings.hfusion).mkdir(parents=True, exist_ok=True)
        Path(settings.hfusion, f"region{next(_numbers)}.mlir").write_text(model.emit("hfusion", shapes))
    layouts = [own.layout for own in program.inputs] + [None] * len(program.loose_symbols)
    strides = [value(node).stride() for node in program.outputs]
    results = [
        (memory_order(value(node)), own if is_static(own) else None)
        for node, own in zip(program.outputs, strides, strict=True)
    ]
    conform = functools.partial(_conform, program.device, [(own.dtype, own.layout) for own in program.inputs])
    with _disable_current_modes():
        return _native.Region(model, torch.empty(0), layouts, results, conform)


def _conform(device: Any, inputs: Sequence[tuple[Any, Any]], position: int, tensor: Any) -> Any:
    """A copy of a tensor that is elsewhere, or laid out otherwise, than the region was compiled for."""
    dtype, layout = inputs[position]
    if isinstance(layout, list):
        copy = torch.empty([tensor.shape[axis] for axis in layout], dtype=dtype, device=device)
        return copy.permute(inverse(layout)).copy_(tensor)
    shape, strides, span = layout
    flat = torch.empty(span, dtype=dtype, device=device)
    flat[torch.arange(span, device=device).as_strided(shape, strides)] = tensor.to(device, dtype)
    return flat.as_strided(shape, strides)
