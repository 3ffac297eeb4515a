"""How tracing turns the rest of ATen into the operators that the native module lowers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import GraphModule
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from seamweld.torch._program import OPERATORS
from seamweld.torch._traced import operator_name

aten = torch.ops.aten

# PyTorch can decompose these too, though its core table does not.
_DECOMPOSED = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional native_batch_norm
    native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    embedding_dense_backward grid_sampler_2d upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
    floor_divide masked_fill clamp_min clamp_max addmv upsample_trilinear3d adaptive_max_pool2d dist
    narrow_copy permute_copy view_copy unbind_copy
"""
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
    results = {"output": output, "logsumexp": totals, "log_sumexp": padded}
    results |= {"max_q": query.shape[2], "max_k": key.shape[2], "cum_seq_q": None, "cum_seq_k": None}
    unused = query.new_zeros((), dtype=torch.int64)
    return tuple(results.get(formal.name, unused) for formal in target._schema.returns)


def _card_attention_backward(_target: Any, given: dict[str, Any], settings: Any, shared: Any) -> Any:
    wanted = given.get("grad_input_mask")
    if wanted and wanted[3]:
        return NotImplemented
    gradient, query, key, value = list(given.values())[:4]
    totals = query.new_zeros(query.shape[:3], dtype=torch.float32)
    gradients = _attention_backward(gradient, query, key, value, given["out"], totals, *settings, **shared)
    return (*gradients, None) if wanted else gradients


def spell_out_attention(module: GraphModule) -> None:
    """Makes Dynamo's graph ask for attention in plain operators where it has dropout, or its mask is learnt."""
    nodes = module.graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention)
    for node in nodes:
        node.target = _plain_or_fused_attention
    if nodes:
        module.recompile()


def _plain_or_fused_attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, *others: Any, **keywords: Any
) -> Any:
    is_plain = dropout_p > 0 or (attn_mask is not None and attn_mask.requires_grad)
    with sdpa_kernel(SDPBackend.MATH) if is_plain else contextlib.nullcontext():
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, *others, **keywords)
