"""How tracing turns the rest of ATen into the operators that the native module lowers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import _reduction, functional

from seamweld.torch._attention import attention_rules
from seamweld.torch._program import OPERATORS
from seamweld.torch._traced import inverse, is_dense, is_stand_in, memory_order, operator_name, stand_in

aten = torch.ops.aten

# PyTorch can decompose these too, though its core table does not.
_DECOMPOSED = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional native_batch_norm
    native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    embedding_dense_backward upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
    floor_divide masked_fill clamp_min clamp_max addmv upsample_trilinear3d adaptive_max_pool2d dist
    narrow_copy permute_copy view_copy unbind_copy
"""
# What optimisers do to lists of tensors. Taken apart, the steps for one tensor fuse.
_FOR_EACH = "abs add addcdiv addcmul div lerp maximum minimum mul neg pow reciprocal rsqrt sign sqrt sub"


@functools.cache
def decompositions(*, is_training: bool = False, keeps_long_attention: bool = False) -> dict[Any, Any]:
    more = get_decompositions([getattr(aten, name) for name in _DECOMPOSED.split()])
    # A random operator stays whole, since its parts would draw other numbers than eager mode does.
    table = {
        target: rule
        for target, rule in {**core_aten_decompositions(), **more}.items()
        if operator_name(target) not in OPERATORS
        and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ())
    }
    if is_training:
        # In parts, it saves two numbers a row for the backward pass, and a loss never stores the logarithms.
        table |= get_decompositions([aten._log_softmax.default])
    for target in (aten.div.Tensor_mode, aten.remainder.Tensor, aten.fmod.Tensor):
        table[target] = _check_divisor
    for comparison in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge):
        for target in (comparison.Scalar, comparison.Tensor):
            table[target] = functools.partial(_in_default_type, target)
    for name in _FOR_EACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            if "out" not in overload:
                table[getattr(packet, overload)] = functools.partial(_for_each, name)
    table[aten.nll_loss_backward.default] = functools.partial(
        _likelihood_backward, table[aten.nll_loss_backward.default]
    )
    for overload in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        target = getattr(aten.linspace, overload)
        table[target] = functools.partial(_evenly_spaced, table[target])
    table[aten.as_strided_scatter.default] = _overwritten
    for rank in (2, 3):
        pool = getattr(aten, f"max_pool{rank}d_with_indices_backward").default
        table[pool] = functools.partial(_pool_backward, pool, rank)
        for kind in ("reflection", "replication"):
            border = getattr(aten, f"{kind}_pad{rank}d_backward").default
            table[border] = functools.partial(_border_backward, border, rank)
    return table | attention_rules(keeps_long=keeps_long_attention)


def _check_divisor(x: Any, y: Any, **keywords: Any) -> Any:
    """Keeps the operator, and adds the error that eager mode has on a CPU for an integer over zero."""
    is_exact = keywords.get("rounding_mode", "floor") and not torch.result_type(x, y).is_floating_point
    if is_exact and isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and x.is_cpu and y.is_cpu:
        aten._assert_async.msg((torch.broadcast_tensors(x, y)[1] == 0).any().logical_not(), "ZeroDivisionError")
    return NotImplemented


def _in_default_type(comparison: Any, x: Any, y: Any) -> Any:
    """Integers are compared with a float in PyTorch's default type, which the native module takes for `float32`."""
    default = torch.get_default_dtype()
    if (
        default == torch.float32
        or not isinstance(y, (float, torch.SymFloat))
        or x.is_floating_point()
        or x.is_complex()
    ):
        return NotImplemented
    return comparison(x.to(default), y)


def _evenly_spaced(general: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Eager mode truncates the ends of a row of integers and steps in f64, unlike PyTorch's decomposition."""
    is_float = (keywords.get("dtype") or torch.float32).is_floating_point
    return general(*arguments, **keywords) if is_float else NotImplemented


def _for_each(name: str, *arguments: Any, **keywords: Any) -> Any:
    is_scaled = name.startswith("addc") and len(arguments) == 4
    if is_scaled and isinstance(arguments[3], torch.Tensor):
        return NotImplemented
    count = next(len(own) for own in arguments if isinstance(own, (list, tuple)))
    calls = zip(*[own if isinstance(own, (list, tuple)) else [own] * count for own in arguments], strict=True)
    function = getattr(torch, {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name))
    return [function(*own[:3], value=own[3]) if is_scaled else function(*own, **keywords) for own in calls]


def _likelihood_backward(general: Callable[..., Any], *arguments: Any) -> Any:
    """A comparison fuses with the softmax's gradient. PyTorch's scatter would fill and read a matrix of all classes."""
    gradient, x, target, weight, reduction, ignored, total = arguments
    if x.dim() != 2 or not statically_known_true(x.shape[1] < 2**31):
        return general(*arguments)
    is_counted = target != ignored
    chosen = torch.where(is_counted, target, 0).long()
    each = gradient / total if reduction == _reduction.get_enum("mean") else gradient
    each = torch.where(is_counted, -(each if weight is None else each * weight[chosen]), 0)
    each, chosen = each[:, None], chosen[:, None]
    if _checks_labels_late(x):
        each = each.expand(x.shape).gather(1, chosen)
    return torch.where(torch.arange(x.shape[1], dtype=torch.int32, device=x.device) == chosen.int(), each, 0)


def _checks_labels_late(x: Any) -> bool:
    """Whether the backward pass of a loss looks its labels up, so that the forward pass need not check them."""
    return bool(x.is_cuda)


def _overwritten(flat: Any, source: Any, shape: Any, strides: Any, offset: Any = None) -> Any:
    """The backward pass of `as_strided` that fills its storage, as after a global pool of channels-last images."""
    is_whole = statically_known_true(flat.numel() == source.numel()) and statically_known_true((offset or 0) == 0)
    if not (is_whole and flat.dim() == 1 and flat.is_contiguous()):
        return NotImplemented
    window = torch.empty_strided(shape, strides, device="meta")
    return source.permute(memory_order(window)).flatten().clone() if is_dense(window) else NotImplemented


def _pool_backward(target: Any, rank: int, gradient: Any, x: Any, *others: Any) -> Any:
    """Has the forward pass save positions of 32 bits, and not its input."""
    if is_stand_in(x):
        return NotImplemented
    *window, positions = others
    if statically_known_true(math.prod(x.shape[-rank:]) < 2**31):
        # The partitioner would see no gain in saving a cast that it can fuse. A pad it cannot, and this one is free.
        positions = aten.constant_pad_nd(positions.int(), [0, 0]).long()
    return _like_batch(x, rank, target(gradient, stand_in(x, x.shape), *window, positions))


def _border_backward(target: Any, rank: int, gradient: Any, x: Any, widths: Any) -> Any:
    """On a CPU, eager mode keeps the channels last, which tracing does not know."""
    if is_stand_in(x) or not x.is_cpu:
        return NotImplemented
    return _like_batch(x, rank, target(gradient, stand_in(x, x.shape), widths))


def _like_batch(x: Any, rank: int, gradient: Any) -> Any:
    return gradient.contiguous(memory_format=suggest_memory_format(x)) if x.dim() == rank + 2 else gradient


def keep_resized_gradients_channels_last(module: GraphModule) -> None:
    """Tracing turns a resize into indexing, whose gradient is contiguous. In these modes eager's follows the image."""
    nodes = module.graph.find_nodes(op="call_function", target=functional.interpolate)
    for node in nodes:
        mode = node.args[3] if len(node.args) > 3 else node.kwargs.get("mode", "nearest")
        if (
            not node.args
            or mode not in ("nearest", "nearest-exact", "bilinear", "trilinear")
            or node.kwargs.get("antialias")
        ):
            continue
        image = node.args[0].meta.get("example_value")
        if image is not None and image.requires_grad and suggest_memory_format(image) != torch.contiguous_format:
            with module.graph.inserting_before(node):
                node.update_arg(0, module.graph.call_function(_with_gradient_like_itself, (node.args[0],)))
            module.recompile()


def _with_gradient_like_itself(x: Any) -> Any:
    """Mere views of a dense `x`, whose gradient has to be laid out as it is."""
    order = [0, *range(2, x.dim()), 1]
    turned = x.permute(order)
    return turned.flatten().view(turned.shape).permute(inverse(order))
