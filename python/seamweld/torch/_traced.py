"""What tracing tells of a node: its operator, its sizes and how its result lies in memory."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_GUESS = 16


def value(node: Node) -> Any:
    """A fake tensor, a symbolic number, or a sequence of those."""
    return node.meta.get("val")


def tensors(nodes: Iterable[Node]) -> list[Any]:
    return [value(node) for node in nodes if isinstance(value(node), torch.Tensor)]


def operator_name(target: Any) -> str | None:
    """An operator of PyTorch's own as `name.overload`."""
    if isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims"):
        return f"{target.overloadpacket.__name__}.{target._overloadname}"
    return None


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or node.target is torch.ops.aten._unsafe_view.default


def is_about_sizes(node: Node) -> bool:
    """Whether the node reads sizes or computes with numbers, and needs no tensor's elements."""
    is_pure = not tensors(node.all_input_nodes) or "sym_" in str(node.target)
    return node.target is not operator.getitem and isinstance(value(node), NUMBERS) and is_pure


def hint(size: Any) -> int:
    """A size as it was when the graph was traced, or a guess if it depends on data. Unlike `int`, it adds no guard."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    sizes, expression = size.node.shape_env, size.node.expr
    known = sizes.backed_var_to_val if hasattr(sizes, "backed_var_to_val") else sizes.var_to_val
    ranges = {symbol: sizes.var_to_range[symbol] for symbol in expression.free_symbols}
    guesses = {symbol: known.get(symbol, max(own.lower, min(own.upper, _GUESS))) for symbol, own in ranges.items()}
    return int(expression.subs(guesses))


def is_static(sizes: Iterable[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def memory_order(tensor: Any) -> list[int]:
    """The axes from the largest stride to the smallest. Those that do not move keep their place."""
    strides = [hint(stride) for stride in tensor.stride()]
    moving = [axis for axis in range(tensor.dim()) if strides[axis] != 0 and hint(tensor.shape[axis]) != 1]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in moving else axis for axis in range(tensor.dim())]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_dense(tensor: Any) -> bool:
    """Whether the elements fill their memory, in any order of the axes."""
    step, is_right = 1, True
    for axis in reversed(memory_order(tensor)):
        length = hint(tensor.shape[axis])
        is_right &= length == 1 or hint(tensor.stride(axis)) == step
        step *= length
    return is_right or step == 0


class Symbol(NamedTuple):
    """Where a graph gets a symbolic size: from a node that is that number, or that has it as an axis."""

    source: Node
    axis: int | None
    hint: int


def find_symbols(graph: Graph) -> dict[str, Symbol]:
    """The sizes that come with a graph's inputs."""
    symbols = {}
    for node in graph.find_nodes(op="placeholder"):
        sizes = enumerate(value(node).shape) if isinstance(value(node), torch.Tensor) else [(None, value(node))]
        for axis, size in sizes:
            if isinstance(size, torch.SymInt) and statically_known_true(size >= 0):
                symbols[str(size.node.expr)] = Symbol(node, axis, hint(size))
    return symbols


def stand_in(like: Any, shape: Sequence[Any], dtype: Any = None) -> Any:
    """An operand that is never read, and so need not be saved."""
    return like.new_full((), torch.nan if like.is_floating_point() else 0, dtype=dtype).as_strided(
        shape, [0] * len(shape)
    )


def is_stand_in(x: Any) -> bool:
    return all(statically_known_true(step == 0) for step in x.stride())
