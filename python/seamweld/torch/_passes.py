"""Cuts the joint graph of a training step into its forward and its backward pass."""

from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node, map_arg
from torch.utils.checkpoint import CheckpointPolicy

from seamweld.torch._program import is_random
from seamweld.torch._traced import is_view, value

aten = torch.ops.aten
_PUTS = (aten._unsafe_index_put.default, aten.index_put.default)


def split_passes(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """As PyTorch does, but for what is saved and how."""
    _recompute_fixed_indices(joint)
    _check_labels_in_backward(joint)
    # The partitioner knows an alias for a view, and would save whatever autograd has detached.
    for node in joint.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.target = aten.alias.default
    forward, backward = min_cut_rematerialization_partition(joint, *arguments, **keywords)
    _trust_checked_tokens(backward)
    _save_channels_last(forward, backward, keywords["num_fwd_outputs"])
    return forward, backward


def _recompute_fixed_indices(joint: GraphModule) -> None:
    """Has the backward pass make the indices that depend on no input. Saved, they could hold anything."""
    fixed: set[Node] = set()
    for node in joint.graph.nodes:
        if node.op == "call_function" and not is_random(node) and fixed.issuperset(node.all_input_nodes):
            fixed.add(node)
    puts = (node for node in joint.graph.nodes if node.target in _PUTS)
    if any(fixed.intersection(put.args[1]) for put in puts):
        # All of them, since the partitioner merges equal nodes and keeps the first.
        for node in fixed:
            node.meta = {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0} | node.meta


def _check_labels_in_backward(joint: GraphModule) -> None:
    """A check waits for the card, which would then idle until the backward pass starts. If that pass checks the labels
    too, the forward pass only gives NaN for a bad one."""
    forward, backward = (
        _parts_of(joint, loss, aten.gather.default) for loss in (aten.nll_loss_forward, aten.nll_loss_backward)
    )
    for node in forward if len(forward) == len(backward) else ():
        x, axis, labels = node.args
        classes = value(x).shape[axis]
        if not isinstance(classes, int):
            continue
        users = list(node.users)
        with joint.graph.inserting_before(node):
            safe = _call(aten.clamp.default, labels, 0, classes - 1)
            is_bad = _call(aten.ne.Tensor, safe, labels)
            nan = _call(aten.full_like.default, is_bad, torch.nan, dtype=value(node).dtype)
        node.update_arg(2, safe)
        with joint.graph.inserting_after(node):
            marked = _call(aten.where.self, is_bad, nan, node)
        for user in users:
            user.replace_input_with(node, marked)


def _trust_checked_tokens(backward: GraphModule) -> None:
    """The forward pass has checked an embedding's indices. A clamp shows that, so a step ends without waiting."""
    for node in _parts_of(backward, aten.embedding_dense_backward, aten._unsafe_index_put.default):
        table, (tokens,), *_ = node.args
        if isinstance(rows := value(table).shape[0], int):
            with backward.graph.inserting_before(node):
                node.update_arg(1, [_call(aten.clamp.default, tokens, 0, rows - 1)])


def _parts_of(module: GraphModule, whole: Any, part: Any) -> list[Node]:
    """The calls of `part` that `whole` was decomposed into. PyTorch 2.11 has several objects for one operator."""
    nodes = module.graph.find_nodes(op="call_function", target=part)
    return [node for node in nodes if str(node.meta.get("original_aten")) == str(whole.default)]


def _call(target: Any, *arguments: Any, **keywords: Any) -> Node:
    node = arguments[0].graph.call_function(target, arguments, keywords)
    with value(arguments[0]).fake_mode:
        node.meta = arguments[0].meta | {"val": target(*map_arg(arguments, value), **keywords)}
    return node


def _save_channels_last(forward: GraphModule, backward: GraphModule, results: int) -> None:
    """Passes images on as a GPU's convolutions of 16-bit floats want them. Nobody else sees their strides."""
    convolutions = forward.graph.find_nodes(op="call_function", target=aten.convolution.default)
    images = [value(own) for node in convolutions for own in (node, node.args[0])]
    shapes = {str(image.shape) for image in images if _wants_channels_last(image)}
    output = forward.graph.output_node()
    outputs, places = list(output.args[0]), {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for position, node in enumerate(outputs):
        image = None if node is None or node in outputs[:results] else value(node)
        if isinstance(image, torch.Tensor) and str(image.shape) in shapes and _is_new(node) and image.is_contiguous():
            place = places[node.name]
            turned = image.new_empty([image.shape[axis] for axis in (0, 2, 3, 1)]).permute(0, 3, 1, 2)
            with forward.graph.inserting_before(output):
                outputs[position] = _clone(node, turned, torch.channels_last)
            with backward.graph.inserting_after(list(places.values())[-1]):
                restored = _clone(place, value(place), torch.contiguous_format)
            place.replace_all_uses_with(restored, lambda user, own=restored: user is not own)
            place.meta = place.meta | {"val": turned}
    output.args = (tuple(outputs),)
    forward.recompile()
    backward.recompile()


def _wants_channels_last(image: Any) -> bool:
    return bool(image.dim() == 4 and image.is_cuda and image.dtype in (torch.float16, torch.bfloat16))


def _is_new(node: Node) -> bool:
    """Whether it is no input, whose copy would be extra work."""
    return _is_new(node.args[0]) if is_view(node) else bool(node.op == "call_function")


def _clone(node: Node, example: Any, memory_format: torch.memory_format) -> Node:
    clone = node.graph.call_function(aten.clone.default, (node,), {"memory_format": memory_format})
    clone.meta["val"] = example
    return clone
