//! Linear attention: a recurrence whose state is a matrix for each head.

use seamweld_graph::{DType, Elementwise, Formula, Literal, Loop, Result, Size, Value, ensure};

use super::{Operator, several};
use crate::call::Call;

const LINEAR: &str = "chunk_size kv_num_heads q_num_heads scale update_rule=gated_delta|linear|gated|delta v_num_heads";

pub(super) const LINEAR_ATTENTION: Operator =
    several("LinearAttention", 6, LINEAR, linear_attention);

fn linear_attention(call: &mut Call) -> Result<Vec<Value>> {
    let (queries, keys) = (call.required_int("q_num_heads")?, call.required_int("kv_num_heads")?);
    let heads = call.optional_int("v_num_heads")?.filter(|heads| *heads != 0).unwrap_or(keys);
    let divides = |part: i64, whole: i64| part > 0 && whole > 0 && whole % part == 0;
    ensure!(
        divides(keys, heads) && divides(queries.min(heads), queries.max(heads)),
        "the numbers of heads do not divide"
    );
    let (given, x) = (call.optional(3)?, call.operand(0)?);
    let mut slices = Vec::new();
    // Each slice is [batch, heads, size], with its heads repeated to as many as it meets.
    let mut slice = |call: &mut Call, position, own: Size, wanted: i64| -> Result<Value> {
        let x = call.operand(position).and_then(|x| call.cast(x, DType::F32))?;
        let x = call
            .unflatten(x, 2, &own)
            .and_then(|x| call.repeat_each(x, 2, &Size::from(wanted).floor_div(&own)))?;
        slices.push(call.permute(x, &[1, 0, 2, 3]).and_then(|x| call.slice_of(x))?);
        Ok(slices[slices.len() - 1])
    };
    let query = slice(call, 0, queries.into(), queries.max(heads))?;
    let (key, mut value) =
        (slice(call, 1, keys.into(), heads)?, slice(call, 2, heads.into(), heads)?);
    let shape = [call.shape(key), &call.shape(value)[2..]].concat();
    let first = given.map_or_else(|| Ok(None), |state| call.cast(state, DType::F32).map(Some))?;
    let first = first.map_or_else(|| call.full(&shape, Literal::from_i64(DType::F32, 0)), Ok)?;
    let state = call.conform(first, &shape).and_then(|first| call.carry(first))?;
    let (rule, mut kept) = (call.text("update_rule")?.unwrap_or("gated_delta"), state);
    let key = call.unsqueeze(key, &[3])?;
    if rule.starts_with("gated") {
        let decay =
            slice(call, 4, heads.into(), heads).and_then(|decay| call.unsqueeze(decay, &[3]))?;
        kept = call.build(decay.exp() * state)?;
    }
    if rule.ends_with("delta") {
        let own = call.length(call.operand(5)?, 2)?;
        let (rate, recalled) = (slice(call, 5, own, heads)?, call.sum(kept * key, &[2])?);
        value = call.build(rate * (value - recalled))?;
    }
    let next = call.unsqueeze(value, &[2]).and_then(|value| call.build(kept + key * value))?;
    let seen = call.repeat_each(next, 1, &(queries.max(heads) / heads).into())?;
    let scale = call.optional_float("scale")?.filter(|scale| *scale != 0.0);
    let scale = scale.map_or(1.0 / Formula::from(&shape[2]).cast(DType::F32).sqrt(), Formula::from);
    let output = call.unsqueeze(query, &[3]).and_then(|query| call.sum(query * seen, &[2]))?;
    let stacked = [call.build(output * scale)?, next];
    let stacked = &stacked[..if call.output_count() > 2 { 2 } else { 1 }];
    let trips = call.length(x, 1)?;
    let results =
        call.repeat(trips, Loop { carries: &[state], slices: &slices, nexts: &[next], stacked })?;
    let [dtype, state_type] = [x, given.unwrap_or(x)].map(|like| call.dtype(like));
    let output = call.transpose(results[1], 0, 1).and_then(|output| call.flatten(output, 2..4))?;
    let mut outputs = vec![call.cast(output, dtype)?, call.cast(results[0], state_type)?];
    if let Some(&states) = results.get(2) {
        outputs
            .push(call.transpose(states, 0, 1).and_then(|states| call.cast(states, state_type))?);
    }
    Ok(outputs)
}
