//! Attention and rotary embeddings.

use seamweld_graph::{
    Attention, Border, DType, Elementwise, Formula, Literal, Result, Size, Value, ensure,
};

use super::control::tensors;
use super::{Operator, one, several};
use crate::call::Call;
use crate::import::Item;

const ATTENTION: &str = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap \
    softmax_precision left_window_size right_window_size";

pub(super) const OPERATORS: &[Operator] = &[
    several("Attention", 7, ATTENTION, attention),
    one("ai.onnx.preview.FlexAttention", 3, "prob_mod scale score_mod softmax_precision", flexible),
    one("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary_embedding),
];

fn attention(call: &mut Call) -> Result<Vec<Value>> {
    let query = split_heads(call, 0, "q_num_heads")?;
    let (fresh, value) =
        (split_heads(call, 1, "kv_num_heads")?, split_heads(call, 2, "kv_num_heads")?);
    let (key, value) = (after_past(call, 4, fresh)?, after_past(call, 5, value)?);
    let (queries, keys) = (call.length(query, 2)?, call.length(key, 2)?);
    let past = &keys - call.length(fresh, 2)?;

    let mask = call.optional(3)?.map(|mask| padded_mask(call, mask, &keys)).transpose()?;
    let (allowed, bias) = match mask {
        Some(mask) if call.dtype(mask) == DType::Bool => (Some(mask.into()), None),
        _ => (None, mask),
    };
    let limits = position_limits(call, queries, keys, past)?;
    let visible = limits.into_iter().chain(allowed).reduce(|all, limit| all & limit);
    let options = Attention {
        scale: call.optional_float("scale")?,
        cap: call.optional_float("softcap")?.filter(|&cap| cap > 0.0),
        bias,
        visible: visible.map(|visible| call.build(visible)).transpose()?,
    };
    // The softmax is never computed in less than f32.
    let dtype = call.dtype(query);
    let precision = call.element_type("softmax_precision")?.filter(|&dtype| dtype == DType::F64);
    let [wide_query, wide_key] = [query, key].map(|x| call.cast(x, precision.unwrap_or(dtype)));
    let attended = call.attention([wide_query?, wide_key?, value], options)?;

    let stages = [attended.scores, attended.capped, attended.masked, attended.weights];
    let mode = call.int("qk_matmul_output_mode", 0)?;
    ensure!((0..4).contains(&mode), "qk_matmul_output_mode must be from 0 to 3");
    let output = call.cast(attended.output, dtype).and_then(|output| join_heads(call, output))?;
    Ok(vec![output, key, value, call.cast(stages[mode as usize], dtype)?])
}

/// Attention whose scores and weights pass through subgraphs.
fn flexible(call: &mut Call) -> Result<Value> {
    let [query, key, value] = call.operands()?;
    let (dtype, heads) = (call.dtype(query), call.length(query, 1)?);
    let own = if dtype == DType::F64 { dtype } else { DType::F32 };
    let precision = call.element_type("softmax_precision")?.unwrap_or(own);
    let options = Attention { scale: call.optional_float("scale")?, ..Attention::default() };
    let scores = call.attention([query, key, value], options)?.scores;
    let scores =
        call.cast(scores, precision).and_then(|scores| modified(call, "score_mod", scores))?;
    let weights =
        call.softmax(scores, &[3]).and_then(|weights| modified(call, "prob_mod", weights))?;
    let group = heads.floor_div(call.length(value, 1)?);
    let value = call.repeat_each(value, 1, &group).and_then(|value| call.cast(value, precision))?;
    call.matmul(weights, value).and_then(|result| call.cast(result, dtype))
}

fn modified(call: &mut Call, body: &str, x: Value) -> Result<Value> {
    if !call.has(body) {
        return Ok(x);
    }
    let results = tensors(call.inline(body, vec![Item::Tensor(x)])?)?;
    ensure!(results.len() == 1, "{body} must have one output");
    Ok(results[0])
}

/// The conditions on a key's position that causality, windows and padding set.
fn position_limits(call: &mut Call, queries: Size, keys: Size, past: Size) -> Result<Vec<Formula>> {
    let (query, key) = (call.positions(&queries, 0, 2)?, call.iota(keys)?);
    let mut limits = Vec::new();
    let own = match call.optional(6)? {
        Some(lengths) => {
            let length = call.place(lengths, &[0], 4)?;
            limits.push(key.less(length));
            query + (length - queries)
        }
        None if past.is(0) => query.into(),
        None => query + past,
    };
    let own = call.build(own)?;
    let (left, right) = (call.int("left_window_size", -1)?, call.int("right_window_size", -1)?);
    limits.extend(call.flag("is_causal", false)?.then(|| key.at_most(own)));
    limits.extend((left >= 0).then(|| (own - key).at_most(left)));
    limits.extend((right >= 0).then(|| (key - own).at_most(right)));
    Ok(limits)
}

/// A mask that is shorter than the keys hides the rest of them.
fn padded_mask(call: &mut Call, mask: Value, keys: &Size) -> Result<Value> {
    let Some(length) = call.shape(mask).last().cloned() else { return Ok(mask) };
    if (call.opset() < 24 && length.is(1)) || !call.guards.less(&length, keys) {
        return Ok(mask);
    }
    let dtype = call.dtype(mask);
    let hidden = Literal::from_f64(dtype, if dtype.is_float() { f64::NEG_INFINITY } else { 0.0 });
    let last = call.rank(mask) - 1;
    call.border_axis(mask, last, [Size::ZERO, keys - length], Border::Fill(hidden))
}

pub(super) fn after_past(call: &mut Call, position: usize, fresh: Value) -> Result<Value> {
    call.optional(position)?.map_or(Ok(fresh), |past| call.concat(&[past, fresh], 2))
}

/// An input as `[batch, heads, length, size]`, which it may give as `[batch, length, heads * size]`.
pub(super) fn split_heads(call: &mut Call, position: usize, heads: &str) -> Result<Value> {
    let x = call.operand(position)?;
    if call.rank(x) == 4 {
        return Ok(x);
    }
    ensure!(call.rank(x) == 3, "input {position} must have rank 3 or 4");
    as_heads(call, x, call.required_int(heads)?)
}

/// A result in the layout of the first input.
pub(super) fn join_heads(call: &mut Call, x: Value) -> Result<Value> {
    if call.rank(call.operand(0)?) == 4 {
        return Ok(x);
    }
    call.transpose(x, 1, 2).and_then(|turned| call.flatten(turned, 2..4))
}

fn rotary_embedding(call: &mut Call) -> Result<Value> {
    let (x, interleaved) = (split_heads(call, 0, "num_heads")?, call.flag("interleaved", false)?);
    let (tables, positions) = ([call.operand(1)?, call.operand(2)?], call.optional(3)?);
    rotate(call, x, tables, positions, interleaved).and_then(|whole| join_heads(call, whole))
}

/// Heads with as many of their first pairs turned as the tables of cosines and sines have columns.
pub(super) fn rotate(
    call: &mut Call,
    x: Value,
    tables: [Value; 2],
    positions: Option<Value>,
    interleaved: bool,
) -> Result<Value> {
    let [cos, sin] = tables.map(|table| {
        let rows = positions.map_or(Ok(table), |positions| call.take(table, 0, positions))?;
        call.place(rows, &[0, 2, 3], 4)
    });
    let (cos, sin) = (cos?, sin?);
    let turned = call.optional_int("rotary_embedding_dim")?.filter(|&count| count != 0);
    let (size, turned) = (call.length(x, 3)?, turned.map_or(call.length(cos, 3)? * 2, Size::from));
    let [cos, sin] =
        [cos, sin].map(|table| call.slice_axis(table, 3, Size::ZERO, turned.floor_div(2), 1));
    let mut parts = call.split(x, 3, &[turned.clone(), size - turned])?;
    parts[0] = call.rotate_pairs(parts[0], cos?, sin?, interleaved)?;
    call.concat(&parts, 3)
}

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`.
pub(super) fn as_heads(call: &mut Call, x: Value, heads: i64) -> Result<Value> {
    call.unflatten(x, 2, heads).and_then(|split| call.transpose(split, 1, 2))
}
