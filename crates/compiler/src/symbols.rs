//! Reads a graph's symbols off the shapes of a call.

use seamweld_graph::{Graph, Guard};

use crate::Error;

/// Why a graph does not serve some shapes.
pub(crate) enum Misfit {
    Count,
    Input(usize),
    Guard(Guard),
}

/// The symbols' values for inputs of these shapes. A symbol that is no input's axis keeps its hint.
pub(crate) fn solve(graph: &Graph, shapes: &[&[usize]]) -> Result<Vec<i64>, Misfit> {
    if shapes.len() != graph.inputs().len() {
        return Err(Misfit::Count);
    }
    let inputs = graph.inputs().iter().map(|input| graph.shape(input.value)).zip(shapes);
    let mut symbols = graph.guards.hints().to_vec();
    // Backwards, so that where inputs disagree the first is taken to be right.
    for (size, &length) in inputs.clone().flat_map(|(sizes, shape)| sizes.iter().zip(*shape)).rev()
    {
        if let Some(symbol) = size.as_symbol() {
            symbols[symbol] = length.try_into().unwrap_or(i64::MAX);
        }
    }
    for (position, (sizes, shape)) in inputs.enumerate() {
        if !sizes
            .iter()
            .map(|size| usize::try_from(size.evaluate(&symbols)))
            .eq(shape.iter().copied().map(Ok))
        {
            return Err(Misfit::Input(position));
        }
    }
    graph
        .guards
        .first_failing_among(&symbols, graph.input_symbols())
        .map_or(Ok(symbols), |guard| Err(Misfit::Guard(guard.clone())))
}

impl Misfit {
    pub fn explain(&self, graph: &Graph, shapes: &[&[usize]]) -> Error {
        const REMEDY: &str = "a saved or built graph serves only the shapes that pass its assumptions; load the source model, or save it again for these shapes";
        let names = graph.symbol_names();
        let given = graph
            .inputs()
            .iter()
            .zip(shapes)
            .map(|(input, shape)| format!("'{}' {shape:?}", input.name));
        let given = given.collect::<Vec<_>>().join(", ");
        Error::invalid(match self {
            Self::Count => {
                format!("the model takes {} inputs, not {}", graph.inputs().len(), shapes.len())
            }
            Self::Input(position) => {
                let input = &graph.inputs()[*position];
                let sizes: Vec<_> = graph
                    .shape(input.value)
                    .iter()
                    .map(|size| size.named(names).to_string())
                    .collect();
                format!(
                    "the graph assumes that '{}' has shape [{}], but was given {given}: {REMEDY}",
                    input.name,
                    sizes.join(", ")
                )
            }
            Self::Guard(guard) => format!(
                "the graph assumes that {}, but was given {given}: {REMEDY}",
                guard.named(names)
            ),
        })
    }
}
