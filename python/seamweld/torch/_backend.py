"""Has AOTAutograd turn Dynamo's graph into functional ATen graphs, forward and backward, and compiles those."""

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from seamweld import InvalidError, UnsupportedError
from seamweld.torch._partition import Partition, refusals
from seamweld.torch._program import OPERATORS, operator_name
from seamweld.torch._region import compile_region

# Core operators that PyTorch can decompose further, into some that we have.
_DECOMPOSED = """
    _adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional native_batch_norm
    native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    embedding_dense_backward grid_sampler_2d upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
    floor_divide masked_fill clamp_min clamp_max
"""


class Fallback(NamedTuple):
    """A call that runs in eager mode, between compiled regions."""

    operator: str
    node: str
    reason: str


fallbacks: deque[Fallback] = deque(maxlen=10_000)
"""What the latest compilations left to eager mode, oldest first."""


@functools.cache
def _decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED.split()])
    table = {**core_aten_decompositions(), **more}
    # A random operator stays whole, since its parts would draw other numbers than eager mode does.
    return {
        target: rule
        for target, rule in table.items()
        if operator_name(target) not in OPERATORS
        and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ())
    }


def backend(module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None) -> Any:
    """Compiles a graph for `torch.compile`.

    The options are `threads`, which defaults to `torch.get_num_threads()`, and `strict`, which makes a fallback to
    eager mode an error.
    """
    settings = {"threads": torch.get_num_threads(), "strict": False}
    if unknown := sorted(set(options or ()) - set(settings)):
        raise InvalidError(f"there is no option {unknown[0]!r}: expected one of {sorted(settings)}")
    compiler = functools.partial(_compile, **{**settings, **(options or {})})
    compile_both = aot_autograd(
        fw_compiler=compiler, decompositions=_decompositions(), partition_fn=min_cut_rematerialization_partition
    )
    return compile_both(module, inputs)


def _compile(module: GraphModule, _inputs: Sequence[Any], *, threads: int, strict: bool) -> Callable[..., Any]:
    refused = refusals(module.graph)
    found = [Fallback(str(node.target), node.name, reason) for node, reason in refused.items()]
    if strict and found:
        raise UnsupportedError(
            "these would run in eager mode:"
            + "".join(f"\n  {item.operator} at '{item.node}': {item.reason}" for item in found)
        )
    fallbacks.extend(found)
    graph = Partition(module.graph, refused, functools.partial(compile_region, threads=threads)).graph
    boxed: Callable[..., Any] = make_boxed_func(GraphModule(module, graph).forward)
    return boxed
