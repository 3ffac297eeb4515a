//! The graph that draws a token from logits.

use seamweld::DType;
use seamweld::graph::{
    Binary, Combiner, Elementwise, Formula, Graph, Literal, Result, Size, Value, ensure,
};
use serde::{Deserialize, Serialize};

/// How tokens are chosen. The filters apply in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// What the logits are divided by. With 0, the likeliest token is taken.
    pub temperature: f64,
    /// Keeps this many of the likeliest tokens, and those that tie with the last. 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens that have this probability together.
    pub top_p: f64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0 }
    }
}

impl Sampling {
    /// What a user asks for. A filter alone implies a temperature of 1, and nothing at all one of 0.
    pub fn new(temperature: Option<f64>, top_k: Option<usize>, top_p: Option<f64>) -> Self {
        let usual = if top_k.is_some() || top_p.is_some() { 1.0 } else { 0.0 };
        Self {
            temperature: temperature.unwrap_or(usual),
            top_k: top_k.unwrap_or(0),
            top_p: top_p.unwrap_or(1.0),
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        ensure!(
            (0.0..f64::INFINITY).contains(&self.temperature),
            "the temperature must be 0 or more, not {}",
            self.temperature
        );
        ensure!(
            self.top_p > 0.0 && self.top_p <= 1.0,
            "top-p must be above 0 and at most 1, not {}",
            self.top_p
        );
        Ok(())
    }

    /// From `[batch, vocabulary]` logits, and a `u64` counter and key for each row, to `[batch]` tokens.
    pub(crate) fn graph(self, vocabulary: usize) -> Result<Graph> {
        let mut graph = Graph::new();
        let batch = graph.symbol("batch", 1);
        let logits = graph.input("logits", DType::F32, &[batch.clone(), vocabulary.into()])?;
        let seeds = graph.input("seeds", DType::U64, &[batch, 2.into()])?;
        let highest = graph
            .reduce(logits, Combiner::Max, &[1])
            .and_then(|highest| graph.unsqueeze(highest, &[1]))?;
        let mut weights = graph.build(((logits - highest) / self.temperature.max(1e-30)).exp())?;
        if (1..vocabulary).contains(&self.top_k) {
            let best = graph.sort(logits, 1, true, self.top_k.into())?;
            let last = graph.slice_axis(best, 1, (self.top_k - 1).into(), Size::ONE, 1)?;
            let least = graph.take_along(logits, 1, last)?;
            weights = graph.build(logits.less(least).select(0, weights))?;
        }
        if self.top_p < 1.0 {
            let least = least_of_nucleus(&mut graph, weights, self.top_p)?;
            weights = graph.build(weights.less(least).select(0, weights))?;
        }
        let (counters, keys) = (graph.at(seeds, 1, 0)?, graph.at(seeds, 1, 1)?);
        let draws = graph
            .binary(Binary::Philox, counters, keys)
            .and_then(|bits| graph.uniform_from(bits, DType::F32))?;
        let tokens = graph
            .unsqueeze(draws, &[1])
            .and_then(|draws| graph.choose(weights, draws, DType::I32))?;
        graph.output("tokens", tokens);
        Ok(graph)
    }
}

/// The greatest bound that leaves `share` of each row's sum at or above it. Weights from 0 to 1 are ordered as their
/// 30 bits are, so the bound is found three bits at a time, which is far quicker than sorting a vocabulary.
fn least_of_nucleus(graph: &mut Graph, weights: Value, share: f64) -> Result<Value> {
    let needed = graph.sum(weights, &[1]).and_then(|total| graph.unsqueeze(total, &[1]))? * share;
    let (rows, spread) = (graph.length(weights, 0)?, graph.unsqueeze(weights, &[1])?);
    let bits = graph.bitcast(spread, DType::I32)?;
    let mut bound = graph.full(&[rows, Size::ONE], Literal::from_i64(DType::I32, 0))?;
    for place in (0..30).step_by(3).rev() {
        let candidates = (graph.iota(7)?.cast(DType::I32) + 1) * (1_i64 << place) + bound;
        let candidates =
            graph.build(candidates).and_then(|candidates| graph.unsqueeze(candidates, &[2]))?;
        let masses = graph.sum(bits.less(candidates).select(0, spread), &[2])?;
        let digit = graph.sum(Formula::at_most(needed.clone(), masses).cast(DType::I32), &[1])?;
        let step = graph.unsqueeze(digit, &[1])? * (1_i64 << place);
        bound = graph.build(step + bound)?;
    }
    graph.bitcast(bound, DType::F32)
}
