//! Groups that stream a matrix past a few rows. Their threads mostly wait for memory, so each can afford to
//! normalise those rows by itself, which saves the launch that would store them.

use seamweld_graph::{Binary, Op, Value};

use super::{Grouper, Site};
use crate::facts::{count, is_elementwise, is_view, is_widening, own_cost};
use crate::simplify::FEW_GATHERING_ROWS;

/// A larger stream needs the registers for its loads. On an H100, a norm costs one of 2^25 products 5 µs.
const MOST_HIDING_VISITS: i64 = 1 << 20;

impl Grouper<'_> {
    /// Whether `products` multiplies something that is repeated many times by something that is hardly repeated.
    pub(super) fn streams(&self, products: Value) -> bool {
        let node = self.graph.node(products);
        let is_hardly_repeated = |operand: Value| {
            let source = match self.graph.node(operand) {
                view if is_view(&view.op) => view.operands[0],
                _ => operand,
            };
            let repeats = count(&node.shape).exact_div(&count(self.graph.shape(source)));
            repeats
                .and_then(|repeats| repeats.as_constant())
                .is_some_and(|repeats| repeats <= FEW_GATHERING_ROWS)
        };
        self.products.stream_few_rows
            && node.op == Op::Binary(Binary::Mul)
            && is_hardly_repeated(node.operands[0]) != is_hardly_repeated(node.operands[1])
    }

    /// Whether `value` is part of a norm or a softmax of the rows that the group at `site` streams past.
    pub(super) fn is_hidden_by_stream(&self, value: Value, site: Site) -> bool {
        let (draft, node) = (&self.result.drafts[site.draft], self.graph.node(value));
        if !draft.is_streaming {
            return false;
        }
        let (inner, elements) = (draft.inner(0), count(&node.shape));
        let is_along = draft.used(site.instance).meets(inner);
        let is_around = |reduction: Value| {
            let same_size =
                if is_along { self.graph.node(reduction).operands[0] } else { reduction };
            self.reduced_length(reduction) == draft.domain.count(inner)
                && elements == count(self.graph.shape(same_size))
        };
        // Storing this would not spare its operands from being stored.
        let is_shared = |operand: &Value| {
            let facts = &self.facts[operand.index()];
            facts.users > 1 || facts.is_uniform
        };
        let is_widening = is_widening(self.graph, node);
        let visits = count(self.graph.shape(draft.root)) * draft.domain.count(inner);
        if is_widening || visits.as_constant().is_some_and(|visits| visits > MOST_HIDING_VISITS) {
            return is_widening;
        }
        self.facts[value.index()].reduction.is_some_and(is_around)
            || (is_along
                && is_elementwise(&node.op)
                && own_cost(node) == 1
                && node.operands.iter().all(is_shared))
    }
}
