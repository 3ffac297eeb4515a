"""Decides which calls of a graph can be compiled."""

import operator
from collections.abc import Iterator, Mapping

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from seamweld import Error, UnsupportedError
from seamweld.torch._program import OPERATORS, Program, is_random
from seamweld.torch._traced import (
    Symbol,
    find_symbols,
    hint,
    is_about_sizes,
    is_dense,
    is_view,
    operator_name,
    tensors,
    value,
)

aten = torch.ops.aten
# They do the host's work: reading a number back, or checking a condition.
_ERRANDS = ("_local_scalar_dense.", "_assert_", "sym_constrain_range", "_functional_assert")


class Support:
    """Each call is compiled, or is refused for a reason, or is an errand that no kernel could do."""

    def __init__(self, graph: Graph, *, fallback_random: bool) -> None:
        self.symbols = find_symbols(graph)
        self.native: dict[Node, list[Node]] = {}
        """The calls that need no eager operator, each with the numbers that must be known before it runs."""
        self.refused: dict[Node, str] = {}
        for node in graph.nodes:
            if node.op != "call_function" or _is_errand(node):
                continue
            if is_about_sizes(node) or (node.target is operator.getitem and node.args[0] in self.native):
                self.native[node] = []
            elif fallback_random and is_random(node):
                self.refused[node] = "the option fallback_random asks for PyTorch's own random numbers"
            elif node.target is not operator.getitem:
                try:
                    self.native[node] = _program(node, self.symbols).numbers()
                except Error as error:
                    self.refused[node] = str(error).rpartition("): ")[2]


def _is_errand(node: Node) -> bool:
    if node.target in (aten._to_copy.default, aten.copy.default):
        is_transfer = len({tensor.device for tensor in tensors([node, *node.all_input_nodes])}) > 1
        return is_transfer or bool(node.kwargs.get("pin_memory"))
    return (operator_name(node.target) or "").startswith(_ERRANDS) or _is_empty_result(node)


def _is_empty_result(node: Node) -> bool:
    """Whether it makes a result from no elements and with none. That may be for `out=`, and ours cannot grow."""
    is_result = operator_name(node.target) in OPERATORS and any(user.op == "output" for user in node.users)
    if not is_result or not tensors([node]) or is_view(node):
        return False
    return all(statically_known_true(own.numel() == 0) for own in tensors([node, *node.all_input_nodes]))


def _program(node: Node, symbols: Mapping[str, Symbol]) -> Program:
    """The program of this call alone. It raises if the call cannot be compiled."""
    is_kept = "_scaled_dot_product_" in str(node.target) and operator_name(node.target) not in OPERATORS
    _require(not is_kept, "this attention has dropout, a learnt mask, or more scores than training should store")
    _require(operator_name(node.target) in OPERATORS, "the operator is not supported")
    items = [user for user in node.users if user.target is operator.getitem]
    results = items or [node]
    _require(len(tensors(results)) == len(results), "it gives no tensor")
    _require(not node.meta.get("unbacked_bindings"), "its result's shape depends on data")
    _require(not node.kwargs.get("pin_memory"), "its result is pinned")
    # As in eager mode, a number in a tensor on the CPU goes with any device.
    operands = [tensor for tensor in tensors(node.all_input_nodes) if tensor.dim() or tensor.device.type != "cpu"]
    devices = {tensor.device for tensor in operands + tensors(results)}
    _require(len(devices) == 1, "its tensors are on several devices")
    _require(devices.pop().type in ("cpu", "cuda"), "its tensors are neither on the CPU nor on an NVIDIA GPU")
    program = Program([node, *items], results, symbols)
    if node.target is aten.as_strided.default:
        _require(_fills_its_storage(node), "it reads the storage around its operand")
    elif not is_view(node) and not all(map(_is_compact, results)):
        is_exposed = any("as_strided" in str(user.target) for user in _users_through_views(node))
        _require(not is_exposed and node.target is not aten.empty_strided.default, "its result is not dense")
    program.check()
    return program


def _is_compact(node: Node) -> bool:
    return is_dense(value(node)) and hint(value(node).storage_offset()) == 0


def _fills_its_storage(strided: Node) -> bool:
    """Whether a call of `as_strided` counts from its operand's first element. An input's offset is not guarded."""
    source = base = strided.args[0]
    while is_view(base):
        base = base.args[0]
    offset = strided.args[3] if len(strided.args) > 3 else strided.kwargs.get("storage_offset")
    return is_dense(value(source)) if offset is None else _is_compact(source) and base.op != "placeholder"


def _users_through_views(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield user
        if is_view(user) or (user.args[:1] == (node,) and tensors([user]) and not _is_compact(user)):
            yield from _users_through_views(user)


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)
