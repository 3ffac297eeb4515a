"""Runs one compiled part of a graph on PyTorch's tensors, without copying them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from seamweld import _native
from seamweld.torch._program import Program, inverse, memory_order, value

Step = Callable[[Any], Any]


def _then(first: Step, second: Step) -> Step:
    return lambda item: second(first(item))


def _entry(example: Any) -> Step:
    """From a tensor like `example` to what the model takes. One with other strides is copied, and still right."""
    order = memory_order(example)
    step: Step = torch.Tensor.detach
    if order != sorted(order):
        step = _then(step, lambda tensor: tensor.permute(order))
    if example.dtype == torch.bfloat16:
        step = _then(step, lambda tensor: tensor.view(torch.int16))
    return _then(step, torch.Tensor.numpy)


def _exit(example: Any) -> Step:
    """From the model's result to a tensor with the strides of `example`."""
    order = inverse(memory_order(example))
    step: Step = torch.from_numpy
    if example.dtype == torch.bfloat16:
        step = _then(step, lambda tensor: tensor.view(torch.bfloat16))
    if order != sorted(order):
        step = _then(step, lambda tensor: tensor.permute(order))
    return step


def _carrier(length: int) -> Any:
    return np.empty((length, 0), np.uint8)


def compile_region(program: Program, threads: int | None) -> Callable[..., list[Any]]:
    """A function from the program's tensors, and then its loose symbols, to its outputs."""
    model = _native.compile_aten(program.describe(), "cpu", "f32", threads)
    names = [port.name for port in model.get_inputs()]
    entries = [_entry(value(node)) for node in program.tensors] + [_carrier] * len(program.loose_symbols)
    exits = [_exit(value(node)) for node in program.outputs]

    def region(*arguments: Any) -> list[Any]:
        feed = {name: enter(argument) for name, enter, argument in zip(names, entries, arguments, strict=True)}
        return [leave(result) for leave, result in zip(exits, model.run(None, feed), strict=True)]

    return region
