//! Scaled dot-product attention, forward and backward.

use seamweld_graph::{Attended, Attention, Elementwise, Result, Value};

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
    only_if(call.number(settings)? == 0.0, "it has dropout")?;
    let operands @ [query, key, _] =
        [call.tensor(first)?, call.tensor(first + 1)?, call.tensor(first + 2)?];
    let scale = call.has(settings + 3).then(|| call.number(settings + 3)).transpose()?;
    let mut options =
        Attention { scale, bias: call.optional_tensor(settings + 2)?, cap: None, visible: None };
    if call.flag(settings + 1) {
        let queries = call.graph.positions(call.graph.length(query, 2)?, 0, 2)?;
        let keys = call.graph.positions(call.graph.length(key, 2)?, 1, 2)?;
        options.visible = Some(call.graph.build(keys.at_most(queries))?);
    }
    Ok((operands, call.graph.attention(operands, options)?, scale))
}
