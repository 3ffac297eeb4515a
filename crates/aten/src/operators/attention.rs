//! Scaled dot-product attention, forward and backward.

use seamweld_graph::{Attended, Attention, DType, Elementwise, Result, Value};

use super::Rule::Many;
use super::{DEFAULT, Row, only_if};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    ("_scaled_dot_product_flash_attention_for_cpu", DEFAULT, Many(forward)),
    ("_scaled_dot_product_flash_attention_for_cpu_backward", DEFAULT, Many(backward)),
];

/// The result, and the logarithm of each row's sum.
fn forward(call: &mut Call) -> Result<Vec<Value>> {
    let (_, attended, _) = attend(call, 0, 3)?;
    let totals = call.graph.log_sum_exp(attended.masked, &[3])?;
    Ok(vec![attended.output, call.graph.build(totals.equals(f64::NEG_INFINITY).select(0, totals))?])
}

/// The weights are computed again, with no use of the saved logarithms: in a row whose mask is a huge
/// number throughout, those have lost the sum to rounding.
fn backward(call: &mut Call) -> Result<Vec<Value>> {
    let (operands, attended, scale) = attend(call, 1, 6)?;
    let attended = Attended { output: call.tensor(4)?, ..attended };
    Ok(call.graph.attention_gradients(operands, &attended, call.tensor(0)?, scale)?.into())
}

/// The operands are the arguments from `first` on. Dropout, causality, the mask and the scale start at `settings`.
fn attend(
    call: &mut Call,
    first: usize,
    settings: usize,
) -> Result<([Value; 3], Attended, Option<f64>)> {
    let operands = [call.tensor(first)?, call.tensor(first + 1)?, call.tensor(first + 2)?];
    let options = options(call, operands, [0, 1, 2, 3].map(|offset| settings + offset))?;
    Ok((operands, call.graph.attention(operands, options)?, options.scale))
}

/// The options that the arguments at these positions give.
pub(super) fn options(
    call: &mut Call,
    [query, key, _]: [Value; 3],
    [dropout, is_causal, mask, scale]: [usize; 4],
) -> Result<Attention> {
    only_if(call.number(dropout)? == 0.0, "it has dropout")?;
    let scale = call.has(scale).then(|| call.number(scale)).transpose()?;
    let mask = call.optional_tensor(mask)?;
    let mut visible = mask.filter(|mask| call.graph.dtype(*mask) == DType::Bool);
    let bias = mask.filter(|_| visible.is_none());
    if call.flag(is_causal) {
        let axis = call.graph.rank(query).saturating_sub(2);
        let queries = call.graph.positions(call.graph.length(query, axis)?, 0, 2)?;
        let is_past = call.graph.positions(call.graph.length(key, axis)?, 1, 2)?.at_most(queries);
        visible = Some(call.graph.build(visible.map_or(is_past.clone(), |mask| mask & is_past))?);
    }
    Ok(Attention { scale, bias, cap: None, visible })
}
