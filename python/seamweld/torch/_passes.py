"""Cuts the joint graph of a training step into its forward and its backward pass."""

from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from seamweld.torch._program import is_random

_PUTS = (torch.ops.aten._unsafe_index_put.default, torch.ops.aten.index_put.default)


def split_passes(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """As PyTorch does, but the backward pass makes its own fixed indices. Saved, they could hold anything."""
    fixed: set[Node] = set()
    for node in joint.graph.nodes:
        if node.op == "call_function" and not is_random(node) and fixed.issuperset(node.all_input_nodes):
            fixed.add(node)
    puts = (node for node in joint.graph.nodes if node.target in _PUTS)
    if any(fixed.intersection(put.args[1]) for put in puts):
        # All of them, since the partitioner merges equal nodes and keeps the first.
        for node in fixed:
            node.meta = {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0} | node.meta
    return min_cut_rematerialization_partition(joint, *arguments, **keywords)
