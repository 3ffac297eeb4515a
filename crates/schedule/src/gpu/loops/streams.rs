//! Sums of products with a matrix of weights, which a team of threads reads a line of.

use seamweld_fuse::{Body, Nest, Operation, TermId, Variables};
use seamweld_graph::Size;
use seamweld_kernel::{Binary, Combiner};

use crate::Step;
use crate::gpu::facts::Facts;
use crate::gpu::preparation::{is_fixed, pack};
use crate::terms::stored_terms;

/// The matrices of weights that the group's sums multiply by, as narrow as they are before that.
pub(super) fn weights(body: &Body) -> Vec<TermId> {
    let Nest::Rows { outer, inner } = &body.nest else { return Vec::new() };
    let [outer, inner]: [Variables; 2] = [outer, inner].map(|variables| variables.iter().collect());
    let terms = stored_terms(body);
    let sums = terms
        .iter()
        .map(|id| body.term(*id))
        .filter(|term| term.operation == Operation::Reduce(Combiner::Sum));
    let products = sums
        .map(|sum| body.term(sum.operands[0]))
        .filter(|term| term.operation == Operation::Binary(Binary::Mul));
    let is_matrix = |id: &TermId| {
        let variables = body.term(*id).variables;
        variables.meets(outer) && variables | inner == variables && is_fixed(body, *id)
    };
    let factors = products.flat_map(|term| term.operands.iter().copied());
    factors.filter(is_matrix).map(|id| narrowest(body, id)).collect()
}

fn narrowest(body: &Body, id: TermId) -> TermId {
    let term = body.term(id);
    match term.operands[..] {
        [inner]
            if term.operation == Operation::Cast
                && body.term(inner).dtype.bytes() <= term.dtype.bytes() =>
        {
            narrowest(body, inner)
        }
        _ => id,
    }
}

/// Has the host rewrite the weights whose lines are not plain memory.
pub(super) fn pack_weights(body: &mut Body, facts: &mut Facts) -> Vec<(Step, Size)> {
    /// A shorter line is no work for a team, as in a depthwise convolution.
    const SHORTEST_LINE: i64 = 64;
    let Nest::Rows { outer, inner } = body.nest.clone() else { return Vec::new() };
    let Some(last) =
        inner.last().filter(|_| body.count(&inner).as_constant() >= Some(SHORTEST_LINE))
    else {
        return Vec::new();
    };
    let matrices = weights(body);
    let rewrite = |id: TermId| {
        let term = body.term(id);
        let is_plain = matches!(&term.operation, Operation::Load { access, .. } if access.at.step(*last).is(1));
        let variables =
            outer.iter().chain(&inner).copied().filter(|own| term.variables.contains(*own));
        let (variables, dtype) = (variables.collect(), term.dtype);
        if is_plain { None } else { pack(body, id, variables, dtype, facts) }
    };
    matrices.into_iter().filter_map(rewrite).collect()
}
