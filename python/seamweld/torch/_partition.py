"""Cuts an FX graph into compiled regions, with what Seamweld lacks left to run eagerly between them.

A view is free in eager mode, and must alias there as it does in the original. So every view stays in the graph for
its eager users, and each region that needs one repeats it.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Graph, Node

from seamweld import Error
from seamweld.torch._program import OPERATORS, Program, Symbol, find_symbols, operator_name, value

Compile = Callable[[Program], Callable[..., list[Any]]]


def refusal(node: Node, symbols: dict[str, Symbol]) -> str | None:
    """Why an operator's call cannot be compiled, if it cannot."""
    if operator_name(node.target) not in OPERATORS:
        return "the operator is not supported"
    items = [user for user in node.users if user.target is operator.getitem]
    results = items or [node]
    if any(tensor.device.type != "cpu" for tensor in _tensors([*node.all_input_nodes, *results])):
        return "a tensor is not on the CPU"
    try:
        Program([node, *items], results, symbols).check()
    except Error as error:
        return str(error).rpartition("): ")[2]
    if not _is_view(node) and not all(is_non_overlapping_and_dense_or_false(tensor) for tensor in _tensors(results)):
        return "its result is not dense"
    return None


def refusals(graph: Graph) -> dict[Node, str]:
    """The calls that cannot be compiled, with the reasons."""
    calls = [node for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem]
    symbols = find_symbols(graph)
    return {node: reason for node in calls if not _is_about_sizes(node) and (reason := refusal(node, symbols))}


class Partition:
    """Builds a graph in which each run of supported calls has become one call of a compiled region."""

    def __init__(self, source: Graph, refused: dict[Node, str], compile_program: Compile) -> None:
        self.graph = Graph()
        self._compile = compile_program
        self._positions = {node: position for position, node in enumerate(source.nodes)}
        self._symbols = find_symbols(source)
        self._copies: dict[Node, Node] = {}
        self._native: set[Node] = set()
        self._run: list[Node] = []
        self._pending: set[Node] = set()
        """The run, and the views and sizes of its values."""
        for node in source.nodes:
            if (
                node.op == "call_function"
                and node not in refused
                and (node.target is not operator.getitem or node.args[0] in self._native)
            ):
                self._native.add(node)
        self._needed = self._needed_eagerly(source)
        for node in source.nodes:
            self._visit(node)

    def _is_deferred(self, node: Node) -> bool:
        """Whether the node is copied only when something asks for it."""
        return node in self._native and (_is_view(node) or _is_about_sizes(node))

    def _needed_eagerly(self, source: Graph) -> set[Node]:
        needed: set[Node] = set()
        for node in reversed(source.nodes):
            if node not in self._native or (node in needed and self._is_deferred(node)):
                needed.update(node.all_input_nodes)
        return needed

    def _visit(self, node: Node) -> None:
        waits = not self._pending.isdisjoint(node.all_input_nodes)
        if node not in self._native:
            if waits:
                self._close_run()
            self._copy(node)
        elif not self._is_deferred(node):
            self._run.append(node)
            self._pending.add(node)
        elif waits:
            self._pending.add(node)

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._copy)
        return self._copies[node]

    def _close_run(self) -> None:
        run = set(self._run)
        outputs = [
            node for node in self._run if node in self._needed or not run.issuperset(self._computing_users(node))
        ]
        if outputs:
            program = Program(sorted(self._with_views(run), key=self._positions.__getitem__), outputs, self._symbols)
            arguments = [*map(self._copy, program.tensors), *map(self._symbol, program.loose_symbols.values())]
            call = self.graph.call_function(self._compile(program), tuple(arguments))
            for index, output in enumerate(outputs):
                self._copies[output] = self.graph.call_function(operator.getitem, (call, index))
        self._run, self._pending = [], set()

    def _computing_users(self, node: Node) -> Iterator[Node]:
        """The native calls that read the node's elements, directly or through views."""
        for user in node.users:
            if user in self._native and _is_view(user):
                yield from self._computing_users(user)
            elif user in self._native and not _is_about_sizes(user):
                yield user

    def _with_views(self, run: set[Node]) -> set[Node]:
        members, unvisited = set(run), list(run)
        while unvisited:
            sources = unvisited.pop().all_input_nodes
            views = {source for source in sources if source in self._native and _is_view(source)} - members
            members |= views
            unvisited += views
        return members

    def _symbol(self, symbol: Symbol) -> Node:
        source = self._copy(symbol.source)
        return source if symbol.axis is None else self.graph.call_method("size", (source, symbol.axis))


def _tensors(nodes: list[Node]) -> Iterator[Any]:
    return (value(node) for node in nodes if isinstance(value(node), torch.Tensor))


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or node.target is torch.ops.aten._unsafe_view.default


def _is_about_sizes(node: Node) -> bool:
    """Whether the node reads sizes or computes with them, and needs no tensor's elements."""
    known = getattr(getattr(value(node), "node", None), "hint", None) is not None
    return known and (not any(True for _ in _tensors(node.all_input_nodes)) or "sym_" in str(node.target))
