"""Describes FX nodes to the native module, which lowers their operators."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Graph, Node

from seamweld import UnsupportedError, _native

TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}
OPERATORS = frozenset(_native.aten_operators())
_OPERATIONS = {
    "Add": "sum",
    "Mul": "product",
    "FloorDiv": "floor_div",
    "CleanDiv": "floor_div",
    "Min": "minimum",
    "Max": "maximum",
}


def value(node: Node) -> Any:
    """What tracing knows of a node's result: a fake tensor, a symbolic number, or a sequence of those."""
    return node.meta.get("val")


def operator_name(target: Any) -> str | None:
    """An operator of PyTorch's own as `name.overload`."""
    if isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims"):
        return f"{target.overloadpacket.__name__}.{target._overloadname}"
    return None


def hint(size: Any) -> int:
    """A size as it was when the graph was traced. Unlike `int`, this adds no guard."""
    known = size if isinstance(size, int) else size.node.hint
    if known is None:
        raise UnsupportedError("a size depends on data")
    return int(known)


def memory_order(tensor: Any) -> list[int]:
    """The axes from the largest stride to the smallest. Those that do not move keep their place."""
    strides = [hint(stride) for stride in tensor.stride()]
    moving = [axis for axis in range(tensor.dim()) if strides[axis] != 0 and hint(tensor.shape[axis]) != 1]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in moving else axis for axis in range(tensor.dim())]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Symbol(NamedTuple):
    """Where a graph gets a symbolic size: from an input that is that number, or that has it as an axis."""

    source: Node
    axis: int | None
    hint: int


def find_symbols(graph: Graph) -> dict[str, Symbol]:
    symbols = {}
    for node in graph.find_nodes(op="placeholder"):
        for axis, size in (
            enumerate(value(node).shape) if isinstance(value(node), torch.Tensor) else [(None, value(node))]
        ):
            if isinstance(size, torch.SymInt) and size.node.hint is not None:
                symbols[str(size.node.expr)] = Symbol(node, axis, hint(size))
    return symbols


class Program:
    """Some nodes of a graph, in order, and the values from outside that they use.

    Tensors cross over with their axes in memory order, so that a transposed one is not copied, and bf16 crosses as
    16-bit integers, since NumPy lacks it.
    """

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Node], symbols: Mapping[str, Symbol]) -> None:
        self.tensors: list[Node] = []
        self.outputs = outputs
        self._inputs: list[tuple[str, str, list[Any]]] = []
        self._instructions: list[tuple[str, str, list[Any], list[str]]] = []
        self._references: dict[Node, tuple[Any, ...]] = {}
        self._known_symbols = symbols
        self._symbols: dict[str, Symbol] = {}
        for node in nodes:
            self._add(node)
        self._results = [self._leave(node) for node in outputs]
        axes = {
            axis[1] for _, _, shape in self._inputs for axis in shape if isinstance(axis, tuple) and axis[0] == "symbol"
        }
        self.loose_symbols = {name: symbol for name, symbol in self._symbols.items() if name not in axes}
        """Those that are no tensor's axis. Each comes as the length of an empty tensor."""

    def describe(self) -> tuple[Any, ...]:
        carriers = [(name, "u8", [("symbol", name), 0]) for name in self.loose_symbols]
        return self._inputs + carriers, self._instructions, self._results

    def check(self) -> None:
        """Raises unless the program can be lowered, with the shapes that PyTorch expects."""
        shapes = [_stored_shape(value(node)) for node in self.tensors] + [
            [symbol.hint, 0] for symbol in self.loose_symbols.values()
        ]
        if _native.check_aten(self.describe(), shapes) != [_stored_shape(value(node)) for node in self.outputs]:
            raise UnsupportedError("its result would have another shape")

    def _add(self, node: Node) -> None:
        if node.target is operator.getitem:
            source, index = node.args
            self._references[node] = ("result", self._references[source][1], index)
            return
        schema = node.target._schema.arguments
        given = [
            *node.args,
            *(node.kwargs.get(formal.name, formal.default_value) for formal in schema[len(node.args) :]),
        ]
        results = value(node) if isinstance(value(node), (tuple, list)) else [value(node)]
        arguments = [self._argument(argument) for argument in given]
        self._references[node] = self._call(
            node, str(operator_name(node.target)), arguments, [_type(result) for result in results]
        )

    def _call(self, node: Node, name: str, arguments: list[Any], types: list[str]) -> tuple[Any, ...]:
        self._instructions.append((node.name, name, arguments, types))
        return "result", len(self._instructions) - 1, 0

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            if isinstance(value(argument), torch.Tensor):
                return self._references.get(argument) or self._enter(argument)
            if isinstance(value(argument), (torch.SymInt, int)):
                return self._size(value(argument))
            raise UnsupportedError(f"an argument is a {type(value(argument)).__name__} that is computed at run time")
        if isinstance(argument, (list, tuple)):
            return [self._argument(item) for item in argument]
        if isinstance(argument, torch.dtype) and argument in TYPES:
            return "type", TYPES[argument]
        if isinstance(argument, (torch.device, torch.layout, torch.memory_format)):
            return None
        if (
            argument is None
            or isinstance(argument, (float, str))
            or (isinstance(argument, int) and -(2**63) <= argument < 2**63)
        ):
            return argument
        raise UnsupportedError(f"it takes {argument!r}")

    def _enter(self, node: Node) -> tuple[Any, ...]:
        tensor = value(node)
        order, name = memory_order(tensor), _type(tensor)
        reference: tuple[Any, ...] = ("input", len(self.tensors))
        self._inputs.append(
            (f"in{len(self.tensors)}", _crossing_type(tensor), [self._size(tensor.shape[axis]) for axis in order])
        )
        self.tensors.append(node)
        if name != _crossing_type(tensor):
            reference = self._call(node, "view.dtype", [reference], [name])
        self._references[node] = self._call(node, "permute.default", [reference, inverse(order)], [name])
        return self._references[node]

    def _leave(self, node: Node) -> tuple[Any, ...]:
        tensor = value(node)
        reference = self._call(node, "permute.default", [self._references[node], memory_order(tensor)], [_type(tensor)])
        if _type(tensor) != _crossing_type(tensor):
            reference = self._call(node, "view.dtype", [reference], [_crossing_type(tensor)])
        return reference

    def _size(self, size: Any) -> Any:
        hint(size)
        return size if isinstance(size, int) else self._expression(size.node.expr)

    def _expression(self, expression: Any) -> Any:
        if isinstance(expression, sympy.Integer):
            return int(expression)
        if isinstance(expression, sympy.Symbol):
            if not expression.is_nonnegative or expression.name not in self._known_symbols:
                raise UnsupportedError("an integer argument may be negative, or is no input's size")
            self._symbols[expression.name] = self._known_symbols[expression.name]
            return "symbol", expression.name
        kind, operands = type(expression).__name__, [self._expression(part) for part in expression.args]
        if kind in ("Pow", "PowByNatural") and isinstance(operands[1], int) and operands[1] > 0:
            return "product", operands[:1] * operands[1]
        if kind in ("Mod", "PythonMod"):
            return "sum", [operands[0], ("product", [-1, operands[1], ("floor_div", operands)])]
        if kind not in _OPERATIONS:
            raise UnsupportedError(f"a size is {expression}")
        return functools.reduce(lambda left, right: (_OPERATIONS[kind], [left, right]), operands)


def _type(tensor: Any) -> str:
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.dtype not in TYPES:
        raise UnsupportedError(
            f"it has a tensor of {getattr(tensor, 'dtype', None)} and {getattr(tensor, 'layout', None)}"
        )
    return TYPES[tensor.dtype]


def _crossing_type(tensor: Any) -> str:
    return "i16" if tensor.dtype == torch.bfloat16 and tensor.device.type == "cpu" else _type(tensor)


def _stored_shape(tensor: Any) -> list[int]:
    return [hint(tensor.shape[axis]) for axis in memory_order(tensor)]
