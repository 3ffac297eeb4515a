//! Computes the values that are kept, and finds room for them.

use rustc_hash::FxHashSet;
use seamweld_graph::{Op, Value};
use seamweld_kernel::{Pointer, Vector};

use super::index::Spot;
use super::{Home, Lowering, Team, held};
use crate::facts::{element_count, is_single};
use crate::slot;

impl Lowering<'_> {
    /// The operands that computing `value` reads.
    fn operands(&self, value: Value) -> Vec<Value> {
        match self.facts.accumulations.get(&value) {
            Some(&[sums, product]) => [&[sums], &self.graph.node(product).operands[..]].concat(),
            None => self.graph.node(value).operands.to_vec(),
        }
    }

    /// `values` and what they need that has no home yet, operands first.
    pub(super) fn homeless(&self, values: &[Value]) -> Vec<Value> {
        let (mut pending, mut seen) = (values.to_vec(), FxHashSet::default());
        while let Some(value) = pending.pop() {
            if self.home(value).is_none() && seen.insert(value) {
                pending.extend(self.operands(value));
            }
        }
        let mut found = Vec::from_iter(seen);
        found.sort_unstable();
        found
    }

    /// Computes the kept values that `values` need.
    pub(super) fn prepare(&mut self, values: &[Value]) {
        self.prepare_before(values, usize::MAX);
    }

    /// The same, but only those that need no input from position `latest` on.
    pub(super) fn prepare_before(&mut self, values: &[Value], latest: usize) {
        let is_due =
            |value: &Value| self.facts[*value].is_kept && self.facts[*value].latest < latest;
        let due = Vec::from_iter(self.homeless(values).into_iter().filter(is_due));
        for (position, &value) in due.iter().enumerate() {
            // A reduction that comes next keeps its operand as it goes.
            let is_left = |next: &Value| {
                matches!(self.graph.node(*next).op, Op::Reduce { .. })
                    && self.graph.node(*next).operands[0] == value
            };
            let is_plain = matches!(
                self.graph.node(value).op,
                Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast
            ) && !self.facts.accumulations.contains_key(&value);
            if !(is_plain
                && self.attempt.team == Team::Core
                && due.get(position + 1).is_some_and(is_left))
            {
                self.keep(value);
            }
        }
    }

    fn keep(&mut self, value: Value) {
        let node = self.graph.node(value);
        match (&node.op, self.attempt.team) {
            _ if let Some(&[sums, product]) = self.facts.accumulations.get(&value) => {
                self.multiply(value, product, Some(sums))
            }
            (Op::Contract { .. }, _) => self.multiply(value, value, None),
            (Op::Constant(tensor), _) => self.tabulate(value, tensor),
            (Op::Reduce { combiner, axes }, Team::Registers(_)) => {
                self.reduce_across(value, *combiner, axes)
            }
            (Op::Reduce { combiner, axes }, _) => self.reduce(value, *combiner, axes),
            (Op::Scan { combiner, axis }, _) => self.scan(value, *combiner, *axis),
            _ => self.fill(value, &[value], &mut |own, spot| own.vector(value, spot)),
        }
    }

    /// Gives `value` a home with what `element` computes from `sources`.
    pub(super) fn fill(
        &mut self,
        value: Value,
        sources: &[Value],
        element: &mut dyn FnMut(&mut Self, Spot) -> Vector,
    ) {
        if is_single(self.graph, value) {
            let spot = self.origin(self.graph.rank(value));
            let vector = element(self, spot);
            self.settle(value, Home::Uniform(vector));
        } else if let Team::Registers(_) = self.attempt.team {
            let layout = self.layout(&self.extents(value));
            let vectors = Vec::from_iter(layout.spots.iter().map(|spot| element(self, *spot)));
            self.hold(value, &layout, &vectors);
        } else {
            let memory = self.allocate(value);
            self.fill_memory(value, memory, sources, element);
            self.settle(value, Home::Memory(memory));
        }
    }

    /// Room for `value`.
    pub(super) fn allocate(&mut self, value: Value) -> Pointer {
        self.reserve(self.held_bytes(value))
    }

    pub(super) fn held_bytes(&self, value: Value) -> usize {
        element_count(self.graph, value) * held(self.graph.dtype(value)).bytes()
    }

    pub(super) fn reserve(&mut self, bytes: usize) -> Pointer {
        let start = match self.attempt.team {
            Team::Registers(_) => return self.builder.shared(bytes),
            Team::Core => self.builder.scratch(),
            Team::Spilled => {
                let (workspace, tile) =
                    (self.builder.buffer(self.program.parameters.len()), self.builder.tile());
                let step = self.builder.argument(slot::WORKSPACE);
                let offset = self.builder.mul(tile, step);
                self.builder.advance(workspace, offset)
            }
        };
        let offset = self.int(self.top as i64);
        // A line between blocks keeps those of a power of two out of each other's cache sets.
        self.top += bytes.next_multiple_of(64) + 64;
        self.peak = self.peak.max(self.top);
        self.builder.advance(start, offset)
    }
}
