//! The attention of optimised transformer exports. Each ends in the graph's one attention.

use seamweld_graph::{
    Attention, Border, DType, Elementwise, Error, Formula, Literal, Result, Size, Value, ensure,
};

use super::fused::plus;
use super::quantized::scaled_product;
use crate::call::Call;
use crate::operators::attention::{after_past, as_heads, join_heads, rotate, split_heads};
use crate::operators::{Operator, one, several};

const JOINED: &str = "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes scale \
    unidirectional";
const GROUPED: &str = "causal=1 do_rotary kv_num_heads local_window_size num_heads qk_output=0 rotary_interleaved \
    scale smooth_softmax=0|-1 softcap";
const ROTARY: &str = "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale";

pub(crate) const OPERATORS: &[Operator] = &[
    several("com.microsoft.Attention", 6, JOINED, projected),
    several("com.microsoft.GroupQueryAttention", 11, GROUPED, grouped),
    several(
        "com.microsoft.MultiHeadAttention",
        8,
        "mask_filter_value num_heads scale unidirectional",
        multi_head,
    ),
    several("com.microsoft.QAttention", 9, JOINED, quantized),
    one("com.microsoft.RotaryEmbedding", 4, ROTARY, rotary),
];

fn projected(call: &mut Call) -> Result<Vec<Value>> {
    let [x, weights] = call.operands()?;
    let all = call.matmul(x, weights).and_then(|all| plus(call, all, &[2]))?;
    joined(call, all, [call.optional(3)?, call.optional(4)?, call.optional(5)?])
}

fn quantized(call: &mut Call) -> Result<Vec<Value>> {
    let left = [Some(call.operand(0)?), call.optional(3)?, call.optional(6)?];
    let right = [Some(call.operand(1)?), call.optional(4)?, call.optional(7)?];
    let all = scaled_product(call, left, right)?;
    let all = plus(call, all, &[2])?;
    joined(call, all, [call.optional(5)?, call.optional(8)?, None])
}

/// Attention over queries, keys and values that lie side by side, and the stacked keys and values so far.
fn joined(
    call: &mut Call,
    all: Value,
    [mask, past, bias]: [Option<Value>; 3],
) -> Result<Vec<Value>> {
    let third = call.length(all, 2)?.floor_div(3);
    let widths = call
        .ints("qkv_hidden_sizes")?
        .map_or(vec![third; 3], |widths| widths.iter().map(|own| (*own).into()).collect());
    let [query, key, value] = call.split(all, 2, &widths)?[..] else {
        return Err(Error::invalid("there must be three sizes"));
    };
    let heads = call.required_int("num_heads")?;
    let [query, key, value] = [query, key, value].map(|x| as_heads(call, x, heads));
    let (query, mut key, mut value) = (query?, key?, value?);
    if let Some(past) = past {
        for (side, fresh) in [&mut key, &mut value].into_iter().enumerate() {
            *fresh = call.at(past, 0, side).and_then(|past| call.concat(&[past, *fresh], 2))?;
        }
    }
    let mut results = vec![attend(call, [query, key, value], mask, bias)?];
    if call.output_count() > 1 {
        results.push(call.stack(&[key, value], 0)?);
    }
    Ok(results)
}

fn multi_head(call: &mut Call) -> Result<Vec<Value>> {
    let heads = call.required_int("num_heads")?;
    let (mut parts, mut start) = (Vec::new(), Size::ZERO);
    for mut x in unpacked(call)? {
        let rank = call.rank(x);
        let width: Size =
            if rank == 4 { call.length(x, 1)? * call.length(x, 3)? } else { call.length(x, 2)? };
        // Keys and values that come as heads have had their bias.
        if let Some(bias) = call.optional(3)?.filter(|_| rank == 3) {
            x = call
                .slice_axis(bias, 0, start.clone(), width.clone(), 1)
                .and_then(|bias| call.build(x + bias))?;
        }
        parts.push(if rank == 4 { x } else { as_heads(call, x, heads)? });
        start = start + width;
    }
    let (key, value) = (after_past(call, 6, parts[1])?, after_past(call, 7, parts[2])?);
    Ok(vec![
        attend(call, [parts[0], key, value], call.optional(4)?, call.optional(5)?)?,
        key,
        value,
    ])
}

/// The queries, keys and values, which may be packed as `[batch, length, heads, 2 or 3, size]`.
fn unpacked(call: &mut Call) -> Result<[Value; 3]> {
    let Some(first) =
        (0..2).find(|own| call.optional(*own).is_ok_and(|x| x.is_some_and(|x| call.rank(x) == 5)))
    else {
        return call.operands();
    };
    let (packed, mut parts) = (call.operand(first)?, [call.operand(0)?; 3]);
    for (index, part) in parts[first..].iter_mut().enumerate() {
        *part = call.at(packed, 3, index).and_then(|part| call.flatten(part, 2..4))?;
    }
    Ok(parts)
}

/// Attention as `[batch, queries, heads * size]`. Padding is made unlikely by a large negative score.
fn attend(
    call: &mut Call,
    [query, key, value]: [Value; 3],
    mask: Option<Value>,
    bias: Option<Value>,
) -> Result<Value> {
    let (queries, keys) = (call.length(query, 2)?, call.length(key, 2)?);
    let (own, other) = (call.positions(&queries, 0, 2)?, call.iota(&keys)?);
    let mut bias = bias.map(|bias| call.widen(bias)).transpose()?.map(Formula::from);
    if let Some(mask) = mask {
        let dtype = call.widen(query).map(|wide| call.dtype(wide))?;
        let penalty = is_token(call, mask, other)?
            .select(0, call.float("mask_filter_value", -10_000.0)?)
            .cast(dtype);
        bias = Some(bias.map_or(penalty.clone(), |bias| bias + penalty));
    }
    let visible =
        call.flag("unidirectional", false)?.then(|| other.at_most(own + (keys - queries)));
    let [bias, visible] =
        [bias, visible].map(|formula| formula.map(|formula| call.build(formula)).transpose());
    let scale = call.optional_float("scale")?.filter(|scale| *scale != 0.0);
    let output = call
        .attention(
            [query, key, value],
            Attention { scale, cap: None, bias: bias?, visible: visible? },
        )?
        .output;
    call.transpose(output, 1, 2).and_then(|turned| call.flatten(turned, 2..4))
}

/// Which `keys` are no padding. A mask of rank 1 holds each sequence's end, and perhaps then each one's start.
fn is_token(call: &mut Call, mask: Value, keys: Value) -> Result<Formula> {
    match call.rank(mask) {
        1 => {
            let (batch, count) = (call.length(call.operand(0)?, 0)?, call.length(mask, 0)?);
            let bounds =
                call.cast(mask, DType::I64).and_then(|bounds| call.place(bounds, &[0], 4))?;
            if call.guards.equal(&count, &batch) {
                return Ok(keys.less(bounds));
            }
            let halves = call.split(bounds, 0, &[batch.clone(), batch])?;
            Ok(keys.less(halves[0]) & halves[1].at_most(keys))
        }
        2 => Ok(Formula::from(0).less(call.place(mask, &[0, 3], 4)?)),
        3 => Ok(Formula::from(0).less(call.place(mask, &[0, 2, 3], 4)?)),
        rank => Err(Error::unsupported(format!("a mask of rank {rank} is not supported"))),
    }
}

/// Causal attention with a cache, in which each sequence has its own length.
fn grouped(call: &mut Call) -> Result<Vec<Value>> {
    let [mut query, mut key, value] = grouped_heads(call)?;
    let (count, total) = (call.length(query, 2)?, call.known_size(6)?);
    let last = call.operand(5)?;
    let axes = 0..call.rank(last);
    let lengths = call.flatten(last, axes)?;
    let lengths = call.place(lengths, &[0], 4)?.cast(DType::I64) + 1;
    // A first prompt is padded on the right, and starts at 0 however long it is.
    let past = (lengths.clone() - &count).maximum(0);
    let own = call.positions(&count, 2, 4).and_then(|steps| call.build(past + steps))?;
    if call.flag("do_rotary", false)? {
        let positions = call.optional(9)?.map_or_else(|| call.squeeze(own, &[1, 3]), Ok)?;
        let (tables, interleaved) =
            ([call.operand(7)?, call.operand(8)?], call.flag("rotary_interleaved", false)?);
        (query, key) = (
            rotate(call, query, tables, Some(positions), interleaved)?,
            rotate(call, key, tables, Some(positions), interleaved)?,
        );
    }
    let (key, value) = (cached(call, 3, key, own, &total)?, cached(call, 4, value, own, &total)?);
    let [seen_key, seen_value] =
        [key, value].map(|all| call.slice_axis(all, 2, Size::ZERO, total.clone(), 1));
    let (other, window) = (call.iota(&total)?, call.int("local_window_size", -1)?);
    let mut visible = other.at_most(own) & other.less(lengths);
    if window >= 0 {
        visible = visible & (own - other).less(window);
    }
    let [scale, cap] = ["scale", "softcap"]
        .map(|name| Ok::<_, Error>(call.optional_float(name)?.filter(|own| *own != 0.0)));
    let options = Attention {
        scale: scale?,
        cap: cap?,
        bias: call.optional(10)?,
        visible: Some(call.build(visible)?),
    };
    let output = call.attention([query, seen_key?, seen_value?], options)?.output;
    Ok(vec![join_heads(call, output)?, key, value])
}

fn grouped_heads(call: &mut Call) -> Result<[Value; 3]> {
    if call.optional(1)?.is_some() {
        return Ok([
            split_heads(call, 0, "num_heads")?,
            split_heads(call, 1, "kv_num_heads")?,
            split_heads(call, 2, "kv_num_heads")?,
        ]);
    }
    let (heads, shared) = (call.required_int("num_heads")?, call.required_int("kv_num_heads")?);
    let all = as_heads(call, call.operand(0)?, heads.saturating_add(shared.saturating_mul(2)))?;
    let parts = call.split(all, 1, &[heads, shared, shared].map(Size::from))?;
    Ok([parts[0], parts[1], parts[2]])
}

/// The past in an input, made at least `total` long, with `fresh` written at `positions`.
fn cached(
    call: &mut Call,
    position: usize,
    fresh: Value,
    positions: Value,
    total: &Size,
) -> Result<Value> {
    let Some(past) = call.optional(position)? else { return Ok(fresh) };
    let (length, zero) = (call.length(past, 2)?, Literal::from_i64(call.dtype(past), 0));
    let more = if call.guards.less(&length, total) { total - length } else { Size::ZERO };
    let (room, shape) = (
        call.border_axis(past, 2, [Size::ZERO, more], Border::Fill(zero))?,
        call.node(fresh).shape.clone(),
    );
    call.broadcast(positions, &shape)
        .and_then(|positions| call.put_along(room, 2, positions, fresh, None))
}

fn rotary(call: &mut Call) -> Result<Value> {
    let ([mut x, mut positions, cos, sin], interleaved) =
        (call.operands()?, call.flag("interleaved", false)?);
    ensure!(call.float("scale", 1.0)? == 1.0, "a scale other than 1 is not supported");
    if call.rank(x) == 3 {
        let implied = call.length(x, 2)?.floor_div(call.length(cos, 1)? * 2);
        let heads = call.optional_int("num_heads")?.filter(|heads| *heads > 0);
        let heads = heads.unwrap_or_else(|| call.guards.fix(&implied));
        x = as_heads(call, x, heads)?;
    }
    // One position alone is that of the first token.
    if call.rank(positions) < 2 {
        let steps = call.length(x, 2).and_then(|length| call.positions(length, 1, 2))?;
        positions = call.build(steps + positions)?;
    }
    rotate(call, x, [cos, sin], Some(positions), interleaved)
        .and_then(|turned| join_heads(call, turned))
}
