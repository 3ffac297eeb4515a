"""Cuts the joint graph of a training step into its forward and its backward pass."""

from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from seamweld.torch._program import is_random

aten = torch.ops.aten


def split_passes(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """As PyTorch does, but the backward pass makes its own fixed indices. Saved, they could hold anything."""
    fixed: set[Node] = set()
    for node in joint.graph.nodes:
        if node.op == "call_function" and not is_random(node) and fixed.issuperset(node.all_input_nodes):
            fixed.add(node)
    wanted: set[Node] = set()
    for node in reversed(joint.graph.nodes):
        if node.target in (aten._unsafe_index_put.default, aten.index_put.default):
            wanted.update(fixed.intersection(node.args[1]))
        elif node in wanted and "recompute" not in node.meta:
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)
            wanted.update(node.all_input_nodes)
    return min_cut_rematerialization_partition(joint, *arguments, **keywords)
