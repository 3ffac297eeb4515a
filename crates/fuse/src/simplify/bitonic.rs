//! Batcher's bitonic network, which drops half of each row whenever its sorted runs are as long as the result.
//!
//! An entry lies at the position whose bits are those of its place in the network, reversed. The frequent steps,
//! between near neighbours, then exchange long runs of memory.

use std::ops::{Range, RangeInclusive};

use seamweld_graph::{Binary, DType, Elementwise, Error, Formula, Graph, Literal, Size, Value};

use super::sort::{padded, positions, precedes};

type Result<T> = std::result::Result<T, Error>;

/// The steps that one kernel takes in registers.
const STEPS_A_PASS: u32 = 3;

/// A key and a position: both in one word if the key has 32 bits, so that an exchange is a minimum and a maximum.
type Entry = Vec<Value>;

struct Network<'g> {
    graph: &'g mut Graph,
    /// `[words, rows, 2^bits]`.
    entries: Value,
    bits: u32,
}

/// The `i32` positions of the `count` least `pairs` of each row, in order.
pub(super) fn least(graph: &mut Graph, pairs: [Value; 2], count: &Size) -> Result<Value> {
    let mut network = Network::new(graph, pairs)?;
    let kept_bits = bits_for(network.graph, count);
    let first_bits = kept_bits.min(STEPS_A_PASS);
    network.pass(0..first_bits, 1..=first_bits)?;
    (first_bits + 1..=kept_bits).try_for_each(|run_bits| network.merge(run_bits))?;
    while network.bits > kept_bits {
        network.halve(kept_bits)?;
        network.merge(kept_bits)?;
    }
    network.first_positions(count)
}

/// The logarithm of the least power of two that holds `length`.
fn bits_for(graph: &mut Graph, length: &Size) -> u32 {
    let bits = (graph.guards.hint(length) as u64).next_power_of_two().ilog2();
    graph.guards.at_most(length, &power(bits));
    graph.guards.less(&power(bits), &(length * 2));
    bits
}

fn power(bits: u32) -> Size {
    (1_i64 << bits).into()
}

impl<'g> Network<'g> {
    fn new(graph: &'g mut Graph, [keys, places]: [Value; 2]) -> Result<Self> {
        let bits = bits_for(graph, &graph.length(keys, 1)?);
        let shape = [graph.length(keys, 0)?, power(bits)];
        let (keys, places) =
            (padded(graph, keys, power(bits))?, padded(graph, places, power(bits))?);
        let places = graph.cast(places, DType::I64)?;
        let words = match graph.dtype(keys) {
            DType::I64 => vec![keys, graph.broadcast(places, &shape)?],
            _ => vec![graph.build(keys.cast(DType::I64) * power(32) + places)?],
        };
        let entries = graph.stack(&words, 0)?;
        Ok(Self { graph, entries, bits })
    }

    /// Sorts bitonic runs of `2^run_bits` entries, up and down in turn.
    fn merge(&mut self, run_bits: u32) -> Result<()> {
        (0..run_bits).step_by(STEPS_A_PASS as usize).rev().try_for_each(|lowest| {
            self.pass(lowest..run_bits.min(lowest + STEPS_A_PASS), run_bits..=run_bits)
        })
    }

    /// The exchanges of some `merges`, by the bits of their runs, between places that differ in one of the bits `steps`.
    fn pass(&mut self, steps: Range<u32>, merges: RangeInclusive<u32>) -> Result<()> {
        let run_bits = *merges.end();
        // A run that is to descend has its bits inverted meanwhile.
        let inner = self.graph.positions(power(self.bits - steps.end), 4, 5)?;
        let descends = (inner & (1_i64 << (self.bits - run_bits) >> 1)).differs(0);
        let inversion = self.graph.build(-descends.cast(DType::I64))?;
        let mut parts = self.parts(steps.clone())?;
        self.invert(&mut parts, inversion)?;
        // What a bit of a place is in the number of its part: nothing, if it is above the steps.
        let in_part = |bit: u32| 1_usize << steps.end >> bit >> 1;
        for merge in merges {
            for distance in (steps.start..steps.end.min(merge)).rev().map(in_part) {
                for part in (0..parts.len()).filter(|part| part & distance == 0) {
                    let low = if part & in_part(merge) == 0 { part } else { part + distance };
                    [parts[low], parts[low ^ distance]] =
                        self.exchange(&parts[low], &parts[low ^ distance])?;
                }
            }
        }
        self.invert(&mut parts, inversion)?;
        self.join(&parts)
    }

    /// Keeps the lesser of each two entries that face each other in an ascending and a descending run.
    fn halve(&mut self, run_bits: u32) -> Result<()> {
        let runs = self.parts(run_bits..run_bits + 1)?;
        let [lesser, _] = self.exchange(&runs[0], &runs[1])?;
        self.bits -= 1;
        self.join(&[lesser])
    }

    /// The entries with each value of the bits `steps`, as words of `[1, rows, outer, 1, inner]`.
    fn parts(&mut self, steps: Range<u32>) -> Result<Vec<Entry>> {
        let lengths = [steps.start, steps.end - steps.start, self.bits - steps.end].map(power);
        let cut = self.graph.reshape_axes(self.entries, 2..3, &lengths)?;
        let mut apart = |x: Value, axis: usize| {
            let count =
                self.graph.shape(x)[axis].as_constant().expect("words and parts are counted");
            self.graph.split(x, axis, &vec![Size::ONE; count as usize])
        };
        apart(cut, 3)?.into_iter().map(|part| apart(part, 0)).collect()
    }

    fn join(&mut self, parts: &[Entry]) -> Result<()> {
        let parts =
            parts.iter().map(|words| self.graph.concat(words, 0)).collect::<Result<Vec<_>>>()?;
        let whole = self.graph.concat(&parts, 3)?;
        self.entries = self.graph.flatten(whole, 2..5)?;
        Ok(())
    }

    fn invert(&mut self, parts: &mut [Entry], inversion: Value) -> Result<()> {
        for word in parts.iter_mut().flatten() {
            *word = self.graph.build(*word ^ inversion)?;
        }
        Ok(())
    }

    /// The lesser and the greater.
    fn exchange(&mut self, first: &Entry, second: &Entry) -> Result<[Entry; 2]> {
        let graph = &mut *self.graph;
        if let ([first], [second]) = (&first[..], &second[..]) {
            return Ok([
                vec![graph.build(first.minimum(*second))?],
                vec![graph.build(first.maximum(*second))?],
            ]);
        }
        let is_in_order = graph.build(precedes([first[0], first[1]], [second[0], second[1]]))?;
        let mut choose = |then: &Entry, otherwise: &Entry| {
            (0..2)
                .map(|word| graph.select(is_in_order, then[word], otherwise[word]))
                .collect::<Result<_>>()
        };
        Ok([choose(first, second)?, choose(second, first)?])
    }

    fn first_positions(self, count: &Size) -> Result<Value> {
        let graph = self.graph;
        let (mut place, mut reversed) = (positions(graph, count, 0, 1)?, Formula::from(0));
        let one = graph.literal(Literal::from_i64(DType::I32, 1))?;
        for _ in 0..self.bits {
            reversed = graph.build(reversed * 2 + (place & 1))?.into();
            place = graph.binary(Binary::ShiftRight, place, one)?;
        }
        // The mask changes nothing, but shows that these need no check.
        let places = reversed.cast(DType::I32) & ((1_i64 << self.bits) - 1);
        let (words, places) = (graph.at(self.entries, 0, -1_i64)?, graph.build(places)?);
        let words = graph.take(words, 1, places)?;
        graph.build((words & i32::MAX).cast(DType::I32))
    }
}
