//! Questions about the terms of a group, and ways to add some.

use seamweld_fuse::{Access, Affine, Body, Operation, Store, Term, TermId, Variables};
use seamweld_kernel::{DType, Literal};

use crate::axes;

pub(super) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

pub(super) fn is_load(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Load { .. })
}

pub(super) fn is_lookup(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Lookup { .. })
}

pub(super) fn is_scan(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Scan(_))
}

pub(super) fn is_product(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Product(_))
}

/// Whether it needs its operands at other points than its own.
pub(super) fn combines(body: &Body, id: TermId) -> bool {
    matches!(
        body.term(id).operation,
        Operation::Reduce(_) | Operation::Scan(_) | Operation::Product(_)
    )
}

pub(super) fn literal(body: &Body, id: TermId) -> Option<f64> {
    let Operation::Literal(literal) = body.term(id).operation else { return None };
    Some(literal.to_f64())
}

/// The terms that the stores need, down to products but not into them.
pub(super) fn stored_terms(body: &Body) -> Vec<TermId> {
    axes::nest_terms(body, body.stores.iter().flat_map(Store::roots))
}

pub(super) fn access(at: Affine) -> Access {
    Access { at, lookups: Vec::new() }
}

pub(super) fn constant(body: &mut Body, dtype: DType, value: f64) -> TermId {
    push(body, Operation::Literal(Literal::from_f64(dtype, value)), &[], dtype)
}

pub(super) fn push(
    body: &mut Body,
    operation: Operation,
    operands: &[TermId],
    dtype: DType,
) -> TermId {
    let variables = operands.iter().flat_map(|id| body.term(*id).variables.iter()).collect();
    push_over(body, operation, operands, dtype, variables)
}

pub(super) fn push_over(
    body: &mut Body,
    operation: Operation,
    operands: &[TermId],
    dtype: DType,
    variables: Variables,
) -> TermId {
    body.terms.push(Term { operation, operands: operands.into(), dtype, variables });
    TermId(body.terms.len() - 1)
}
