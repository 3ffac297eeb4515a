//! Sizes and decisions that come from data.
//!
//! A front end that must know a computed value asks an [`Oracle`], which runs the graph so far on the call at
//! hand. The answer becomes symbols or assumptions, so the graph also serves later calls whose values are alike.

use crate::{Graph, Literal, Result, Size, Tensor, Value};

/// Computes a value of a graph that is being built, for the call that it is being built for.
pub type Oracle<'a> = &'a dyn Fn(&Graph, Value) -> Result<Tensor>;

/// Integers from here on stand for "without end", and would overflow as sizes.
const BOUNDLESS: u64 = (1 << 31) - 1;

/// A computed value that must be read before the rest of the graph can be planned.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// The value. Its shape is constant.
    pub value: Value,
    /// What each element tells.
    pub readings: Vec<Reading>,
    /// How many of the graph's symbols are known before it is read.
    pub known_symbols: usize,
}

/// What a graph takes from one measured element.
#[derive(Clone, Copy, Debug)]
pub enum Reading {
    /// The element is the symbol with this index, and so not negative.
    Symbol(usize),
    /// The graph assumes that the element is this.
    Exactly(Literal),
}

impl Measurement {
    /// How many of the graph's symbols are known once it has been read.
    pub fn symbols_after(&self) -> usize {
        self.known_symbols
            + self.readings.iter().filter(|own| matches!(own, Reading::Symbol(_))).count()
    }

    /// Sets the symbols that `elements` give. Returns whether they are as the graph assumes.
    pub fn read(&self, elements: &Tensor, symbols: &mut [i64]) -> bool {
        self.readings.iter().zip(elements.iter()).all(|(reading, element)| match *reading {
            Reading::Exactly(assumed) => element == assumed,
            Reading::Symbol(index) => {
                symbols[index] = element.to_i64();
                is_size(element)
            }
        })
    }
}

fn is_size(element: Literal) -> bool {
    element.dtype.is_integer() && (element.to_i64() as u64) < BOUNDLESS
}

impl Graph {
    /// Records that `value` is `found` in the call at hand. Gives its elements as sizes, if they are integers.
    pub(crate) fn measure(&mut self, value: Value, found: &Tensor) -> Result<Option<Vec<Size>>> {
        let shape = self.node(value).shape.clone();
        let shape = Vec::from_iter(shape.iter().map(|size| Size::from(self.guards.fix(size))));
        let value = self.conform(value, &shape)?;
        let (known_symbols, origin) = (self.symbol_names().len(), self.node(value).origin.clone());
        let (mut readings, mut sizes) = (Vec::new(), Vec::new());
        for (position, element) in found.iter().enumerate() {
            if is_size(element) {
                readings.push(Reading::Symbol(self.symbol_names().len()));
                sizes.push(self.symbol(format!("{origin}[{position}]"), element.to_i64()));
            } else {
                readings.push(Reading::Exactly(element));
                sizes.push(element.to_i64().into());
            }
        }
        self.measurements.push(Measurement { value, readings, known_symbols });
        Ok(found.dtype().is_integer().then_some(sizes))
    }
}
