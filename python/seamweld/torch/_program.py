"""Describes FX nodes to the native module, which lowers their operators."""

import contextlib
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from seamweld import Scope, UnsupportedError, _native
from seamweld.torch._scopes import scope_of
from seamweld.torch._traced import (
    NUMBERS,
    Symbol,
    hint,
    inverse,
    is_dense,
    is_static,
    is_view,
    memory_order,
    operator_name,
    value,
)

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
Reference = tuple[Any, ...]
aten = torch.ops.aten


class Input(NamedTuple):
    """A tensor that a program takes. `source` gives it, or a number to put in it; with none, it is a fresh seed."""

    source: Node | None
    dtype: torch.dtype
    layout: Any
    """The order of a dense tensor's axes; or another's shape, strides and span."""
    axes: list[Any]
    lengths: list[int]


class Program:
    """Some nodes of a graph, in order, and the values from outside that they use.

    Tensors cross over with their axes in memory order, so that a transposed one is not copied.
    """

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Node], symbols: Mapping[str, Symbol]) -> None:
        self.inputs: list[Input] = []
        self.outputs = outputs
        self.device = value(outputs[0]).device
        self.scopes: set[Scope] = set()
        self._instructions: list[tuple[str, str, list[Any], list[str]]] = []
        self._references: dict[Node | None, Reference] = {}
        self._known_symbols = symbols
        self._symbols: dict[str, Symbol] = {}
        for node in nodes:
            self._add(node)
        self._results = [self._in_memory_order(node) for node in outputs]
        axes = {axis[1] for own in self.inputs for axis in own.axes if isinstance(axis, tuple) and axis[0] == "symbol"}
        self.loose_symbols = {name: symbol for name, symbol in self._symbols.items() if name not in axes}
        """Those that are no tensor's axis. Each comes as the length of an empty tensor, after the inputs."""

    def describe(self) -> tuple[Any, ...]:
        inputs = [(f"in{index}", TYPES[own.dtype], own.axes) for index, own in enumerate(self.inputs)]
        carriers = [(name, "u8", [("symbol", name), 0]) for name in self.loose_symbols]
        return inputs + carriers, self._instructions, self._results

    def shapes(self) -> list[list[int]]:
        """The native inputs' shapes for the call that was traced."""
        return [own.lengths for own in self.inputs] + [[symbol.hint, 0] for symbol in self.loose_symbols.values()]

    def numbers(self) -> list[Node]:
        """The nodes whose numbers must be known before it runs."""
        sources = [own.source for own in self.inputs] + [symbol.source for symbol in self.loose_symbols.values()]
        return [source for source in sources if source and isinstance(value(source), NUMBERS)]

    def check(self) -> None:
        """Raises unless the program can be lowered, with the shapes that PyTorch expects."""
        expected = [[hint(own.shape[axis]) for axis in memory_order(own)] for own in map(value, self.outputs)]
        if _native.check_aten(self.describe(), self.shapes()) != expected:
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
        takes_values = node.target is not aten.arange.start_step
        arguments = [
            self._argument(argument, takes_values and "int" not in str(formal.type))
            for argument, formal in zip(given, schema, strict=True)
        ]
        if node.target is aten.as_strided.default:
            arguments[0] = self._in_memory_order(node.args[0])
        elif node.target is aten._to_copy.default:
            arguments[3] = value(node).device.type
        if is_random(node):
            arguments.append(("seed", self._scalar(None, torch.int64)))
        results = value(node) if isinstance(value(node), (tuple, list)) else [value(node)]
        types = ["bool" if result is None else _type(result) for result in results]
        self._references[node] = self._call(node, str(operator_name(node.target)), arguments, types)
        if (scope := scope_of(node)) and not is_view(node) and node.target is not aten.clone.default:
            self.scopes.add(scope)

    def _call(self, node: Node, name: str, arguments: list[Any], types: list[str]) -> Reference:
        scope = scope_of(node)
        self._instructions.append((f"{scope.name}/{node.name}" if scope else node.name, name, arguments, types))
        return "result", len(self._instructions) - 1, 0

    def _argument(self, argument: Any, is_value: bool) -> Any:
        """`is_value` tells what is computed with from what shapes depend on."""
        if isinstance(argument, Node):
            if isinstance(value(argument), torch.Tensor):
                return self._references.get(argument) or self._enter(argument)
            return self._number(argument, is_value)
        if isinstance(argument, (list, tuple)):
            return [self._argument(item, is_value) for item in argument]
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

    def _number(self, node: Node, is_value: bool) -> Any:
        number = value(node)
        if isinstance(number, (torch.SymFloat, torch.SymBool)):
            dtype = torch.float64 if isinstance(number, torch.SymFloat) else torch.bool
            return "number", self._scalar(node, dtype)
        if not isinstance(number, torch.SymInt):
            if not isinstance(number, (int, float)):
                raise UnsupportedError(f"it takes a {type(number).__name__}")
            return number
        if not is_value:
            return self._size(number, node, None)
        with contextlib.suppress(UnsupportedError):
            return self._expression(number.node.expr)
        return "number", self._scalar(node, torch.int64)

    def _scalar(self, source: Node | None, dtype: torch.dtype) -> Reference:
        if source not in self._references:
            self._references[source] = self._take(Input(source, dtype, [], [], []))
        return self._references[source]

    def _take(self, own: Input) -> Reference:
        self.inputs.append(own)
        return "input", len(self.inputs) - 1

    def _enter(self, node: Node) -> Reference:
        tensor = value(node)
        types, shape, strides = [_type(tensor)], list(tensor.shape), list(tensor.stride())
        if is_static(shape + strides) and not is_dense(tensor):
            span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
            flat = self._take(Input(node, tensor.dtype, (shape, strides, span), [span], [span]))
            self._references[node] = self._call(node, "as_strided.default", [flat, shape, strides], types)
        else:
            order = memory_order(tensor)
            axes = [self._size(shape[axis], node, axis) for axis in order]
            stored = self._take(Input(node, tensor.dtype, order, axes, [hint(shape[axis]) for axis in order]))
            self._references[node] = self._call(node, "permute.default", [stored, inverse(order)], types)
        return self._references[node]

    def _in_memory_order(self, node: Node) -> Reference:
        tensor = value(node)
        return self._call(node, "permute.default", [self._references[node], memory_order(tensor)], [_type(tensor)])

    def _size(self, size: Any, source: Node, axis: int | None) -> Any:
        """A size in terms of the graph's symbols, or else as a symbol of its own that `source` gives."""
        if isinstance(size, int):
            return size
        with contextlib.suppress(UnsupportedError):
            return self._expression(size.node.expr)
        if axis is None and not guard_or_false(size >= 0):
            raise UnsupportedError("an integer argument may be negative")
        self._symbols.setdefault(str(size.node.expr), Symbol(source, axis, hint(size)))
        return "symbol", str(size.node.expr)

    def _expression(self, expression: Any) -> Any:
        if isinstance(expression, sympy.Integer):
            return int(expression)
        if (name := str(expression)) in self._known_symbols and isinstance(expression, sympy.Symbol):
            self._symbols[name] = self._known_symbols[name]
            return "symbol", name
        kind, operands = type(expression).__name__, [self._expression(part) for part in expression.args]
        if kind in ("Pow", "PowByNatural") and isinstance(operands[1], int) and operands[1] > 0:
            return "product", operands[:1] * operands[1]
        if kind in ("Mod", "PythonMod"):
            return "sum", [operands[0], ("product", [-1, operands[1], ("floor_div", operands)])]
        if kind not in _OPERATIONS:
            raise UnsupportedError(f"a size is {expression}")
        return functools.reduce(lambda left, right: (_OPERATIONS[kind], [left, right]), operands)


def is_random(node: Node) -> bool:
    """Attention is tagged as random too, but is compiled only without dropout."""
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and "attention" not in str(node.target)


def _type(tensor: Any) -> str:
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.dtype not in TYPES:
        raise UnsupportedError(
            f"it has a tensor of {getattr(tensor, 'dtype', None)} and {getattr(tensor, 'layout', None)}"
        )
    if tensor.is_neg() or tensor.is_nested:
        raise UnsupportedError("it has a nested tensor, or a negated view")
    return TYPES[tensor.dtype]
