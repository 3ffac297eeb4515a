"""How tracing turns the rest of ATen into the operators that the native module lowers."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import _reduction, functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from seamweld.torch._program import OPERATORS
from seamweld.torch._traced import inverse, is_dense, memory_order, operator_name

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
_attention = aten._scaled_dot_product_flash_attention_for_cpu.default
_attention_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


@functools.cache
def decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(aten, name) for name in _DECOMPOSED.split()])
    # A random operator stays whole, since its parts would draw other numbers than eager mode does.
    table = {
        target: rule
        for target, rule in {**core_aten_decompositions(), **more}.items()
        if operator_name(target) not in OPERATORS
        and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ())
    }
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
    table[_attention_backward] = _without_totals
    for kind in ("flash", "efficient", "cudnn"):
        for suffix, rule in (("", _card_attention), ("_backward", _card_attention_backward)):
            target = getattr(aten, f"_scaled_dot_product_{kind}_attention{suffix}").default
            table[target] = functools.partial(_by_name, rule, target)
    return table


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
    classes = torch.arange(x.shape[1], dtype=torch.int32, device=x.device)
    return torch.where(classes == chosen.int()[:, None], each[:, None], 0)


def _overwritten(flat: Any, source: Any, shape: Any, strides: Any, offset: Any = None) -> Any:
    """The backward pass of `as_strided` that fills its storage, as after a global pool of channels-last images."""
    is_whole = statically_known_true(flat.numel() == source.numel()) and statically_known_true((offset or 0) == 0)
    if not (is_whole and flat.dim() == 1 and flat.is_contiguous()):
        return NotImplemented
    window = torch.empty_strided(shape, strides, device="meta")
    return source.permute(memory_order(window)).flatten().clone() if is_dense(window) else NotImplemented


def _pool_backward(target: Any, rank: int, gradient: Any, x: Any, *others: Any) -> Any:
    """Has the forward pass save positions of 32 bits, and not its input."""
    if _is_stand_in(x):
        return NotImplemented
    *window, positions = others
    if statically_known_true(math.prod(x.shape[-rank:]) < 2**31):
        # The partitioner would see no gain in saving a cast that it can fuse. A pad it cannot, and this one is free.
        positions = aten.constant_pad_nd(positions.int(), [0, 0]).long()
    return _like_batch(x, rank, target(gradient, _stand_in(x, x.shape), *window, positions))


def _border_backward(target: Any, rank: int, gradient: Any, x: Any, widths: Any) -> Any:
    """On a CPU, eager mode keeps the channels last, which tracing does not know."""
    if _is_stand_in(x) or not x.is_cpu:
        return NotImplemented
    return _like_batch(x, rank, target(gradient, _stand_in(x, x.shape), widths))


def _like_batch(x: Any, rank: int, gradient: Any) -> Any:
    return gradient.contiguous(memory_format=suggest_memory_format(x)) if x.dim() == rank + 2 else gradient


def _stand_in(like: Any, shape: Sequence[Any], dtype: Any = None) -> Any:
    """An operand that is never read, and so need not be saved."""
    return like.new_full((), torch.nan if like.is_floating_point() else 0, dtype=dtype).as_strided(
        shape, [0] * len(shape)
    )


def _is_stand_in(x: Any) -> bool:
    return all(statically_known_true(step == 0) for step in x.stride())


def _without_totals(*arguments: Any, **keywords: Any) -> Any:
    """Our backward pass reads no logarithms of sums, and a forward pass that need not save them is one kernel."""
    if _is_stand_in(arguments[5]):
        return NotImplemented
    return _attention_backward(*arguments[:5], _no_totals(arguments[1]), *arguments[6:], **keywords)


def _no_totals(query: Any) -> Any:
    return _stand_in(query, query.shape[:3], torch.float32)


def _by_name(rule: Callable[..., Any], target: Any, *arguments: Any, **keywords: Any) -> Any:
    """A GPU has three spellings of attention. All become the CPU's, unless they have dropout."""
    formals = target._schema.arguments
    given = {formal.name: formal.default_value for formal in formals}
    given |= dict(zip(given, arguments, strict=False)) | keywords
    if given["dropout_p"]:
        return NotImplemented
    shared = {"attn_mask": given.get("attn_bias"), "scale": given["scale"]}
    return rule(target, given, (0.0, given["is_causal"]), shared)


def _card_attention(target: Any, given: dict[str, Any], settings: Any, shared: Any) -> Any:
    query, key = given["query"], given["key"]
    output, totals = _attention(query, key, given["value"], *settings, **shared)
    # Eager mode's backward pass, which a gradient of the bias needs, wants rows of whole warps.
    padded = functional.pad(totals, (0, -totals.shape[2] % 32)) if "efficient" in str(target) else totals
    # That kernel puts the heads inside the tokens, whatever the query does, and a view may rely on it.
    output = _laid_out(output, [0, 2, 1, 3]) if "efficient" in str(target) else output
    results = {"output": output, "logsumexp": totals, "log_sumexp": padded}
    results |= {"max_q": query.shape[2], "max_k": key.shape[2], "cum_seq_q": None, "cum_seq_k": None}
    unused = query.new_zeros((), dtype=torch.int64)
    return tuple(results.get(formal.name, unused) for formal in target._schema.returns)


def _laid_out(tensor: Any, order: Sequence[int]) -> Any:
    return tensor.permute(order).contiguous().permute(inverse(order))


def _card_attention_backward(_target: Any, given: dict[str, Any], settings: Any, shared: Any) -> Any:
    wanted = given.get("grad_input_mask")
    if wanted and wanted[3]:
        return NotImplemented
    gradient, query, key, value = list(given.values())[:4]
    gradients = _attention_backward(gradient, query, key, value, given["out"], _no_totals(query), *settings, **shared)
    return (*gradients, None) if wanted else gradients


def spell_out_attention(module: GraphModule) -> None:
    """Makes Dynamo's graph ask for attention in plain operators where it has dropout, or its mask is learnt."""
    nodes = module.graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention)
    for node in nodes:
        example = node.meta.get("example_value")
        node.target = _plain_or_fused_attention
        node.args = (None if example is None else memory_order(example), *node.args)
    if nodes:
        module.recompile()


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


def _plain_or_fused_attention(
    order: Sequence[int] | None,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    *others: Any,
    **keywords: Any,
) -> Any:
    """The result has its axes in `order`, as that of the kernel which eager mode would choose."""
    is_plain = dropout_p > 0 or (attn_mask is not None and attn_mask.requires_grad)
    with sdpa_kernel(SDPBackend.MATH) if is_plain else contextlib.nullcontext():
        result = functional.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, *others, **keywords)
    return _laid_out(result, order) if is_plain and order else result
