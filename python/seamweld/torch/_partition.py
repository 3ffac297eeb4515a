"""Cuts an FX graph into compiled regions, with what Seamweld lacks left to run eagerly between them.

A view is free in eager mode, and must alias there as it does in the original. So every view stays in the graph for
its eager users, and each region that needs one repeats it.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from seamweld import InvalidError, Scope, UnsupportedError
from seamweld.torch._program import Input, Program
from seamweld.torch._support import Support
from seamweld.torch._traced import Symbol, is_about_sizes, is_view, tensors

Compile = Callable[[Program], Callable[..., list[Any]]]


class Partition:
    """Builds a graph in which each run of supported calls has become one call of a compiled region."""

    def __init__(self, source: Graph, support: Support, compile_program: Compile) -> None:
        self.graph = Graph()
        self._compile = compile_program
        self._support = support
        self._native = support.native
        self._positions = {node: position for position, node in enumerate(source.nodes)}
        self._copies: dict[Node, Node] = {}
        self._scopes: set[Scope] = set()
        self._run: list[Node] = []
        self._pending: set[Node] = set()
        """The run, and the views and sizes of its values."""
        self._device = None
        self._needed = self._needed_eagerly(source)
        for node in source.nodes:
            self._visit(node)

    def _is_deferred(self, node: Node) -> bool:
        """Whether the node is copied only when something asks for it."""
        return node in self._native and (is_view(node) or is_about_sizes(node))

    def _needed_eagerly(self, source: Graph) -> set[Node]:
        needed: set[Node] = set()
        for node in reversed(source.nodes):
            is_eager = node not in self._native or (node in needed and self._is_deferred(node))
            needed.update(node.all_input_nodes if is_eager else self._native[node])
        return needed

    def _visit(self, node: Node) -> None:
        if not self._pending.isdisjoint(self._native.get(node, node.all_input_nodes)):
            self._close_run()
        if node not in self._native:
            self._copy(node)
        elif not self._is_deferred(node):
            device = tensors([node, *node.users])[0].device
            if device != self._device:
                self._close_run()
            self._device = device
            self._run.append(node)
            self._pending.add(node)
        elif not self._pending.isdisjoint(node.all_input_nodes):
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
            members = sorted(self._with_views(run), key=self._positions.__getitem__)
            try:
                self._call(Program(members, outputs, self._support.symbols))
            except UnsupportedError as error:
                for node in self._run:
                    self._support.refused[node] = str(error)
                    self._copy(node)
        self._run, self._pending = [], set()

    def _call(self, program: Program) -> None:
        if split := [scope.name for scope in program.scopes & self._scopes if scope.strict]:
            raise InvalidError(f"the strict scope '{split[0]}' has to be split: part of it runs in eager mode")
        self._scopes |= program.scopes
        compiled = self._compile(program)

        def region(*arguments: Any) -> list[Any]:
            """FX calls only what has a name."""
            return compiled(*arguments)

        arguments = [self._input(own, program.device) for own in program.inputs]
        arguments += map(self._symbol, program.loose_symbols.values())
        call = self.graph.call_function(region, tuple(arguments))
        for index, output in enumerate(program.outputs):
            self._copies[output] = self.graph.call_function(operator.getitem, (call, index))

    def _computing_users(self, node: Node) -> Iterator[Node]:
        """The native calls that read the node's elements, directly or through views."""
        for user in node.users:
            if user in self._native and is_view(user):
                yield from self._computing_users(user)
            elif user in self._native and not is_about_sizes(user):
                yield user

    def _with_views(self, run: set[Node]) -> set[Node]:
        members, unvisited = set(run), list(run)
        while unvisited:
            sources = unvisited.pop().all_input_nodes
            views = {source for source in sources if source in self._native and is_view(source)} - members
            members |= views
            unvisited += views
        return members

    def _input(self, own: Input, device: Any) -> Node:
        if own.source is None:
            return self.graph.call_function(torch.randint, (2**62, ()), {"device": device})
        if tensors([own.source]):
            return self._copy(own.source)
        keywords = {"dtype": own.dtype, "device": device}
        return self.graph.call_function(torch.full, ((), self._copy(own.source)), keywords)

    def _symbol(self, symbol: Symbol) -> Node:
        source = self._copy(symbol.source)
        return source if symbol.axis is None else self.graph.call_method("size", (source, symbol.axis))
