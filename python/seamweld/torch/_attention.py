"""Brings PyTorch's spellings of attention to the one that the native module lowers."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from seamweld.torch._traced import hint, inverse, is_stand_in, memory_order, stand_in

aten = torch.ops.aten
_attention = aten._scaled_dot_product_flash_attention_for_cpu.default
_attention_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
# Our backward pass stores the scores. From this many on, a GPU is better off with PyTorch's, which does not.
_MANY_SCORES = 1 << 23


def attention_rules(*, keeps_long: bool) -> dict[Any, Any]:
    """If it `keeps_long` attention on a GPU, eager mode runs that."""
    table: dict[Any, Any] = {}
    table[_attention_backward] = _without_totals
    for kind in ("flash", "efficient", "cudnn"):
        for suffix, rule in (("", _card_attention), ("_backward", _card_attention_backward)):
            target = getattr(aten, f"_scaled_dot_product_{kind}_attention{suffix}").default
            table[target] = functools.partial(_by_name, rule, target, keeps_long)
    return table


def _is_long(query: Any, key: Any) -> bool:
    return bool(query.is_cuda and math.prod(map(hint, (*query.shape[:-1], key.shape[-2]))) >= _MANY_SCORES)


def _without_totals(*arguments: Any, **keywords: Any) -> Any:
    """Our backward pass reads no logarithms of sums, and a forward pass that need not save them is one kernel."""
    if is_stand_in(arguments[5]):
        return NotImplemented
    return _attention_backward(*arguments[:5], _no_totals(arguments[1]), *arguments[6:], **keywords)


def _no_totals(query: Any) -> Any:
    return stand_in(query, query.shape[:3], torch.float32)


def _by_name(rule: Callable[..., Any], target: Any, keeps_long: bool, *arguments: Any, **keywords: Any) -> Any:
    """A GPU has three spellings of attention. All become the CPU's, unless they have dropout."""
    formals = target._schema.arguments
    given = {formal.name: formal.default_value for formal in formals}
    given |= dict(zip(given, arguments, strict=False)) | keywords
    if given["dropout_p"] or (keeps_long and _is_long(given["query"], given["key"])):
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


def spell_out_attention(module: GraphModule, *, keeps_long: bool) -> None:
    """Makes Dynamo's graph ask for attention in plain operators where it has dropout, or its mask is learnt."""
    nodes = module.graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention)
    for node in nodes:
        example = node.meta.get("example_value")
        node.target = _plain_or_fused_attention
        node.args = (None if example is None else memory_order(example), keeps_long, *node.args)
    if nodes:
        module.recompile()


def _plain_or_fused_attention(
    order: Sequence[int] | None,
    keeps_long: bool,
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
    is_plain &= not (keeps_long and _is_long(query, key))
    with sdpa_kernel(SDPBackend.MATH) if is_plain else contextlib.nullcontext():
        result = functional.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, *others, **keywords)
    return _laid_out(result, order) if is_plain and order else result
