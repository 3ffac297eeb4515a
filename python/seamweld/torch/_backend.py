"""Has AOTAutograd turn Dynamo's graph into functional ATen graphs, forward and backward, and compiles those."""

import functools
import operator
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, GraphModule, Node

from seamweld import InvalidError, UnsupportedError
from seamweld.torch._attention import spell_out_attention
from seamweld.torch._decompositions import decompositions, keep_resized_gradients_channels_last
from seamweld.torch._partition import Partition
from seamweld.torch._passes import split_passes
from seamweld.torch._region import Settings, compile_region
from seamweld.torch._support import Support
from seamweld.torch._traced import value


class Fallback(NamedTuple):
    """A call that runs in eager mode, between compiled regions."""

    operator: str
    node: str
    reason: str


fallbacks: deque[Fallback] = deque(maxlen=10_000)
"""What the latest compilations left to eager mode, oldest first."""


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Compiles a graph for `torch.compile`. The manual lists the `options`. Every `mode` means the same."""
    _check_options(options or {})
    is_on_card = any(isinstance(tensor, torch.Tensor) and tensor.is_cuda for tensor in inputs)
    allowed = (torch.backends.cuda if is_on_card else torch.backends.mkldnn).matmul.fp32_precision
    defaults = Settings(
        threads=torch.get_num_threads(),
        precision=allowed if allowed in ("tf32", "bf16") else "f32",
        fallback_random=inductor_config.fallback_random,
    )
    settings = defaults._replace(**options or {})
    is_training = torch.is_grad_enabled() and any(getattr(own, "requires_grad", False) for own in inputs)
    keeps_long_attention = is_training and not settings.strict
    if not settings.fallback_random:
        spell_out_attention(module, keeps_long=keeps_long_attention)
    keep_resized_gradients_channels_last(module)
    shortcuts = []

    def compile_graph(graph: GraphModule, _inputs: Sequence[Any], *, is_inference: bool = False) -> Any:
        function, is_native = _compile(graph, settings)
        if is_inference and is_native and _has_plain_calls(module, graph):
            shortcuts.append(function)
        return make_boxed_func(function)

    compile_both = aot_autograd(
        fw_compiler=compile_graph,
        inference_compiler=functools.partial(compile_graph, is_inference=True),
        decompositions=decompositions(is_training=is_training, keeps_long_attention=keeps_long_attention),
        partition_fn=split_passes,
    )
    wrapped = compile_both(module, inputs)
    return shortcuts[0] if shortcuts else wrapped


def _check_options(options: Mapping[str, Any]) -> None:
    kinds = get_type_hints(Settings)
    for name, given in options.items():
        if name not in kinds:
            raise InvalidError(f"there is no option {name!r}: expected one of {sorted(kinds)}")
        allowed = tuple(get_origin(kind) or kind for kind in get_args(kinds[name]) or [kinds[name]])
        if not isinstance(given, allowed) or (isinstance(given, bool) and bool not in allowed):
            raise InvalidError(f"the option {name!r} must be of type {allowed[0].__name__}, and is {given!r}")
    if options.get("threads", 1) < 1:
        raise InvalidError("the option 'threads' must be at least 1")


def _has_plain_calls(source: GraphModule, traced: GraphModule) -> bool:
    """Whether AOTAutograd's wrappers would only pass arguments and results on, for longer than a small kernel takes."""
    facts = getattr(TracingContext.try_get(), "fw_metadata", None)
    has_state = bool([*source.parameters(), *source.buffers()])
    if facts is None or facts.tokens or facts.grad_enabled_mutation is not None or has_state:
        return False
    graphs = source.graph, traced.graph
    inputs = [graph.find_nodes(op="placeholder") for graph in graphs]
    examples = [node.meta.get("example_value") for node in inputs[0]]
    return (
        len(inputs[0]) == len(inputs[1])
        and len(graphs[0].output_node().args[0]) == len(graphs[1].output_node().args[0])
        and all(type(example) in (FakeTensor, torch.SymInt) for example in examples)
        and not any(own.mutates_data or own.mutates_metadata for own in facts.input_info)
        and all(own.output_type.name in ("non_alias", "unsafe_view_alias") for own in facts.output_info)
        and not any(own.dynamic_dims for own in facts.output_info)
    )


def load(program: Any, **options: Any) -> Any:
    """A compiled module from a `torch.export` program, or from the path of a `.pt2` file.

    PyTorch's loader uses pickle, so open only files that you trust.
    """
    _check_options(options)
    if isinstance(program, (str, os.PathLike)):
        program = torch.export.load(program)
    if not isinstance(program, torch.export.ExportedProgram):
        raise InvalidError(f"expected what torch.export.export returns, or a path, and got a {type(program).__name__}")
    return torch.compile(program.module(), backend=backend, options=options or None)


def _compile(module: GraphModule, settings: Settings) -> tuple[Callable[..., Any], bool]:
    """The graph as a function, and whether that runs no eager operator but views."""
    _tidy(module.graph)
    support = Support(module.graph, fallback_random=settings.fallback_random)
    graph = Partition(module.graph, support, functools.partial(compile_region, settings=settings)).graph
    found = [Fallback(_called(node), node.name, reason) for node, reason in support.refused.items()]
    if settings.strict and found:
        raise UnsupportedError(
            "these would run in eager mode:"
            + "".join(f"\n  {item.operator} at '{item.node}': {item.reason}" for item in found)
        )
    fallbacks.extend(found)
    is_native = not found and all(node in support.native for node in module.graph.nodes if node.op == "call_function")
    return GraphModule(module, graph).forward, is_native


def _called(node: Node) -> str:
    """The operator that the user called, which tracing wraps if it has effects or is a custom one that mutates."""
    wrapped = (own for own in node.args if isinstance(own, torch._ops.OpOverload))
    return str(next(wrapped, node.target))


def _tidy(graph: Graph) -> None:
    """Removes what would only cut a region, or moves it to the end."""
    output = graph.output_node()
    for node in list(graph.nodes):
        if node.target is torch.ops.aten._assert_async.msg and node.args[1] == "ZeroDivisionError":
            output.prepend(node)
        elif node.target is torch.ops.aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target is operator.getitem and (not node.users or _is_absent(node)):
            node.replace_all_uses_with(None)
            graph.erase_node(node)


def _is_absent(item: Any) -> bool:
    """Whether it takes a result that its operator was not asked for."""
    results, index = value(item.args[0]), item.args[1]
    return isinstance(results, (tuple, list)) and results[index] is None
