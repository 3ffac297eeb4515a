//! Recognises a softmax, so that attention can compute it in one pass over the keys.
//!
//! The weights must be `exp(s - max(s))`, times factors that are the same for a whole row. Those factors
//! can then be applied to the product instead, once the row's maximum and sum are known.

use seamweld_fuse::{Body, Operation, TermId, Variables};
use seamweld_kernel::{Binary, Combiner, Comparison, DType, Literal, Unary, Vector};

use super::{F32, constant, unless_empty};
use crate::axes;
use crate::tile::{Chunk, Tile};

pub(super) struct Softmax {
    /// What the softmax is taken of.
    pub logits: TermId,
    maximum: TermId,
    sum: TermId,
    /// From the exponentials to the weights.
    links: Vec<Link>,
}

enum Link {
    /// Multiplies or divides by this term.
    Scale(Binary, TermId),
    /// Zero where this condition holds.
    ZeroIf(TermId),
    /// Zero instead of NaN, which in a softmax fills a whole row or none of it.
    ZeroIfNan,
}

fn without_casts(body: &Body, id: TermId) -> TermId {
    let term = body.term(id);
    let is_rounding = term.operation == Operation::Cast
        && term.dtype.is_float()
        && body.term(term.operands[0]).dtype.is_float();
    if is_rounding { without_casts(body, term.operands[0]) } else { id }
}

impl Softmax {
    /// The softmax over `keys` that `weights` are, if they are one.
    pub fn find(body: &Body, weights: TermId, keys: Variables) -> Option<Self> {
        let operation = |id: TermId| &body.term(id).operation;
        let operand = |id: TermId, slot: usize| without_casts(body, body.term(id).operands[slot]);
        let is_uniform = |id: TermId| !body.term(id).variables.meets(keys);
        let (mut id, mut links) = (without_casts(body, weights), Vec::new());
        while *operation(id) != Operation::Unary(Unary::Exp) {
            let (link, next) = match (operation(id), &body.term(id).operands[..]) {
                (Operation::Binary(op @ (Binary::Mul | Binary::Div)), &[_, by])
                    if is_uniform(by) =>
                {
                    (Link::Scale(*op, by), 0)
                }
                (Operation::Binary(Binary::Mul), &[by, _]) if is_uniform(by) => {
                    (Link::Scale(Binary::Mul, by), 1)
                }
                (Operation::Select, &[condition, zero, _])
                    if matches!(operation(zero), Operation::Literal(Literal { bits: 0, .. })) =>
                {
                    let is_nan_test = *operation(condition)
                        == Operation::Compare(Comparison::NotEqual)
                        && [0, 1].map(|slot| operand(condition, slot)) == [operand(id, 2); 2];
                    let link = is_nan_test.then_some(Link::ZeroIfNan);
                    (link.or_else(|| is_uniform(condition).then_some(Link::ZeroIf(condition)))?, 2)
                }
                _ => return None,
            };
            links.insert(0, link);
            id = operand(id, next);
        }
        let terms = axes::nest_terms(body, [weights]);
        let reductions: Vec<_> = terms
            .iter()
            .copied()
            .filter(|id| matches!(operation(*id), Operation::Reduce(_)))
            .collect();
        let (&[maximum, sum], shifted) = (&reductions[..], operand(id, 0)) else { return None };
        let is_softmax = [maximum, sum, shifted].map(operation)
            == [
                &Operation::Reduce(Combiner::Max),
                &Operation::Reduce(Combiner::Sum),
                &Operation::Binary(Binary::Sub),
            ]
            && [operand(shifted, 0), operand(shifted, 1), operand(sum, 0)]
                == [operand(maximum, 0), maximum, id]
            && terms.iter().all(|id| body.term(*id).dtype != DType::F64);
        is_softmax.then(|| Self { logits: body.term(maximum).operands[0], maximum, sum, links })
    }

    /// Turns `sums` that the exponentials of the row that is bound have weighed into ones that its weights have.
    pub fn normalise<'v>(
        &self,
        tile: &mut Tile,
        [maximum, total]: [Vector; 2],
        chunk: Chunk,
        sums: impl Iterator<Item = &'v mut Vector>,
    ) {
        let has_nan = tile.builder.compare(Comparison::NotEqual, F32, total, total);
        // With no finite logit, subtracting the maximum gives NaN.
        let total = unless_empty(tile, maximum, total, f64::NAN);
        let (factor, zero) =
            (tile.scoped(|tile| self.factor(tile, maximum, total, chunk)), tile.zero(F32));
        let is_zero = tile.builder.compare(Comparison::Equal, F32, factor, zero);
        // Weights that are replaced by zero hide a NaN among the logits, but not one among the values.
        let is_hidden = tile.builder.binary(Binary::And, DType::Bool, is_zero, has_nan);
        for sum in sums {
            let scaled = tile.builder.binary(Binary::Mul, F32, *sum, factor);
            *sum = tile.builder.select(is_hidden, zero, scaled);
        }
    }

    /// What the exponentials must be multiplied by.
    fn factor(&self, tile: &mut Tile, maximum: Vector, sum: Vector, chunk: Chunk) -> Vector {
        tile.assume(self.maximum, maximum);
        tile.assume(self.sum, sum);
        let (zero, one) = (tile.zero(F32), constant(tile, 1.0));
        self.links.iter().fold(one, |factor, link| {
            let is_zero = match *link {
                Link::Scale(op, by) => {
                    let by = tile.vector(by, chunk);
                    return tile.builder.binary(op, F32, factor, by);
                }
                Link::ZeroIf(condition) => tile.vector(condition, chunk),
                Link::ZeroIfNan => tile.builder.compare(Comparison::NotEqual, F32, factor, factor),
            };
            tile.builder.select(is_zero, zero, factor)
        })
    }
}
