//! The table of operators. Each is a function that composes the graph's builders.

mod attention;
mod elementwise;
mod index;
mod layout;
mod linear;
mod random;
mod reduce;
mod sample;
mod undecomposed;
mod window;

use seamweld_graph::{Error, Result, Value};

use crate::call::Call;

/// How an operator is lowered. Results may be left in a wider type than the instruction names.
enum Rule {
    One(fn(&mut Call) -> Result<Value>),
    Many(fn(&mut Call) -> Result<Vec<Value>>),
}

/// An operator's name, the overloads that the rule handles (`default` is the unnamed one), and the rule.
type Row = (&'static str, &'static [&'static str], Rule);

const DEFAULT: &[&str] = &["default"];
const EITHER: &[&str] = &["Tensor", "Scalar"];

fn rows() -> impl Iterator<Item = &'static Row> {
    [
        elementwise::ROWS,
        layout::ROWS,
        reduce::ROWS,
        linear::ROWS,
        index::ROWS,
        window::ROWS,
        sample::ROWS,
        attention::ROWS,
        random::ROWS,
    ]
    .into_iter()
    .flatten()
}

/// Every core operator that can be lowered, as `name.overload`. Some arguments may still be refused.
pub fn supported() -> impl Iterator<Item = String> {
    rows().flat_map(|(name, overloads, _)| {
        overloads.iter().map(move |overload| format!("{name}.{overload}"))
    })
}

pub(crate) fn lower(call: &mut Call) -> Result<Vec<Value>> {
    let (name, overload) = call
        .instruction
        .operator
        .split_once('.')
        .unwrap_or((&call.instruction.operator, "default"));
    let mut rows = rows().chain(undecomposed::rows());
    let row = rows.find(|(own, overloads, _)| *own == name && overloads.contains(&overload));
    let results = match row.filter(|_| !call.instruction.results.is_empty()) {
        Some((_, _, Rule::One(lower))) => vec![lower(call)?],
        Some((_, _, Rule::Many(lower))) => lower(call)?,
        None => return Err(Error::unsupported("the operator is not supported")),
    };
    let instruction = call.instruction;
    results
        .into_iter()
        .zip(&instruction.results)
        .map(|(result, dtype)| call.cast(result, *dtype))
        .collect()
}

/// Refuses the call unless `holds`.
fn only_if(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::unsupported(otherwise)) }
}
