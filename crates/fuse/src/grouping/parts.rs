//! Values that are written a part at a time: concatenations and scatters.

use seamweld_graph::{Op, Pick, Size, Value};

use super::{Grouper, Role, Site, Write};
use crate::facts::count;
use crate::{Affine, Home, typical};

/// The most parts that one group writes.
pub(crate) const MOST_STACKED: usize = 16;

impl Grouper<'_> {
    /// Whether the parts of a concatenation have one shape, so that one loop nest can write them all.
    pub(super) fn is_stack(&self, value: Value) -> bool {
        let parts = &self.graph.node(value).operands;
        parts.iter().all(|part| self.graph.shape(*part) == self.graph.shape(parts[0]))
    }

    /// Whether a concatenation is so large that a launch for each part costs less than choosing among them.
    pub(super) fn has_long_parts(&self, value: Value) -> bool {
        const FEWEST_A_PART: i64 = 1 << 15;
        /// Parts that take turns in shorter runs would each pass over all of the result.
        const SHORTEST_RUN: i64 = 1 << 10;
        let (node, symbol_count) = (self.graph.node(value), self.graph.symbol_names().len());
        let Op::Concat { axis } = node.op else {
            unreachable!("the caller matched a concatenation")
        };
        let a_part =
            |axes: &[Size]| typical(&count(axes), symbol_count) / node.operands.len() as i64;
        self.products.is_processor()
            && a_part(&node.shape) >= FEWEST_A_PART
            && a_part(&node.shape[axis..]) >= SHORTEST_RUN
    }

    /// Has the producer of each part write straight into its place. Parts of one shape share a group, and
    /// with it their loads, unless they are the epilogues of contractions.
    pub(super) fn write_concat(&mut self, value: Value, storage: usize) {
        let is_setup = self.facts[value.index()].is_static;
        let mut shared: Vec<(usize, Vec<Affine>)> = Vec::new();
        for (part, origin) in self.parts_of(value) {
            let is_shareable = self.facts[part.index()].product.is_none();
            let drafts = &self.result.drafts;
            shared.retain(|(draft, _)| drafts[*draft].writes.len() < MOST_STACKED);
            let fits = |(draft, _): &&(usize, _)| {
                is_shareable && self.graph.shape(drafts[*draft].root) == self.graph.shape(part)
            };
            let (draft, at) =
                shared.iter().rev().take(MOST_STACKED).find(fits).cloned().unwrap_or_else(|| {
                    let opened = self.add_draft(part, Role::Body, is_setup);
                    shared.extend(is_shareable.then(|| opened.clone()));
                    opened
                });
            let site = self.request_whole(draft, part, at.clone());
            let at = shifted(&at, &origin);
            self.result.drafts[draft].writes.push(Write::new(storage, at, site.instance));
        }
    }

    /// The parts of a concatenation with their origins, taking apart the concatenations that only it uses.
    fn parts_of(&self, value: Value) -> Vec<(Value, Vec<Size>)> {
        let mut parts = Vec::new();
        let mut pending = vec![(value, vec![Size::ZERO; self.graph.rank(value)])];
        while let Some((whole, mut origin)) = pending.pop() {
            let (node, facts) = (self.graph.node(whole), &self.facts[whole.index()]);
            match node.op {
                Op::Concat { axis } if whole == value || (facts.users == 1 && !facts.is_static) => {
                    for &part in &node.operands {
                        pending.push((part, origin.clone()));
                        origin[axis] = &origin[axis] + &self.graph.shape(part)[axis];
                    }
                }
                _ => parts.push((whole, origin)),
            }
        }
        parts
    }

    pub(super) fn write_scatter(&mut self, value: Value, storage: usize) {
        let node = self.graph.node(value);
        let Op::Scatter { picks, combiner } = &node.op else {
            unreachable!("the caller matched a scatter")
        };
        let (base, updates) = (node.operands[0], node.operands[1]);
        let is_setup = self.facts[value.index()].is_static;
        let (role, parts) = match self.is_plain_write(value, picks) {
            true => (Role::Body, self.parts_of_update(updates)),
            false => (Role::Ordered, self.turns_of_update(updates, picks)),
        };
        let (draft, at) = self.add_draft(parts[0].0, role, is_setup);
        for (part, origin) in parts {
            let site = self.request_whole(draft, part, at.clone());
            let (lookups, at) =
                self.pick(site, &shifted(&at, &origin), value, picks, &node.operands[2..]);
            let write =
                Write { storage, at, instance: site.instance, lookups, combiner: *combiner };
            self.result.drafts[draft].writes.push(write);
        }
        let is_in_place = matches!((&self.graph.node(base).op, &self.result.storage[storage].home),
            (Op::Input(input), Home::Output(output)) if self.updates.contains(&(*input, Some(*output))));
        if !is_in_place {
            self.write_copy(base, storage, is_setup);
        }
    }

    /// Whether the scatter `value` has one position, so that the reductions which make its updates can store them.
    fn is_plain_write(&self, value: Value, picks: &[Pick]) -> bool {
        let node = self.graph.node(value);
        let (updates, shape) =
            (&self.facts[node.operands[1].index()], self.graph.shape(node.operands[1]));
        let is_single = |index: &Value| match &self.graph.node(*index).op {
            Op::View(coordinates) => {
                coordinates.iter().flat_map(|own| &own.terms).all(|(axis, _)| shape[*axis].is(1))
            }
            _ => false,
        };
        self.products.stream_few_rows
            && matches!(node.op, Op::Scatter { combiner: None, .. })
            && updates.reduction.is_some()
            && updates.product.is_none()
            && (0..shape.len()).all(|axis| shape[axis].is(1) || picks.contains(&Pick::Axis(axis)))
            && node.operands[2..].iter().all(is_single)
    }

    /// The parts of `updates` with their origins, if one loop nest can write them all; or else the whole.
    fn parts_of_update(&self, updates: Value) -> Vec<(Value, Vec<Size>)> {
        let is_concat = matches!(self.graph.node(updates).op, Op::Concat { .. });
        let is_stack = |parts: &Vec<(Value, _)>| {
            parts.len() <= MOST_STACKED
                && parts
                    .iter()
                    .all(|(part, _)| self.graph.shape(*part) == self.graph.shape(parts[0].0))
        };
        let parts = is_concat.then(|| self.parts_of(updates)).filter(is_stack);
        parts.unwrap_or_else(|| vec![(updates, vec![Size::ZERO; self.graph.rank(updates)])])
    }

    /// The same for updates that collide: only those that take turns along the last axis keep their order in one nest.
    fn turns_of_update(&self, updates: Value, picks: &[Pick]) -> Vec<(Value, Vec<Size>)> {
        let (node, start) = (self.graph.node(updates), vec![Size::ZERO; self.graph.rank(updates)]);
        let takes_turns = |axis: usize| {
            axis + 1 == node.shape.len()
                && !picks.contains(&Pick::Axis(axis))
                && node.operands.len() <= MOST_STACKED
                && node.operands.iter().all(|part| self.graph.shape(*part)[axis].is(1))
        };
        match node.op {
            Op::Concat { axis } if self.products.is_processor() && takes_turns(axis) => {
                let origin = |turn: usize| [&start[..axis], &[turn.into()]].concat();
                node.operands.iter().enumerate().map(|(turn, part)| (*part, origin(turn))).collect()
            }
            _ => vec![(updates, start)],
        }
    }

    /// Opens a group that writes `value` into storage that is not its own.
    pub(super) fn write_copy(&mut self, value: Value, storage: usize, is_setup: bool) {
        let (draft, at) = self.add_draft(value, Role::Body, is_setup);
        let site = self.request_whole(draft, value, at.clone());
        self.result.drafts[draft].writes.push(Write::new(storage, at, site.instance));
    }

    fn request_whole(&mut self, draft: usize, value: Value, at: Vec<Affine>) -> Site {
        let site = self.add_instance(draft, 0, value, at, Vec::new());
        self.requests[value.index()].push(site);
        site
    }
}

fn shifted(at: &[Affine], origin: &[Size]) -> Vec<Affine> {
    at.iter().zip(origin).map(|(coordinate, start)| coordinate.shifted(start)).collect()
}
