//! Questions about the terms of a group, and ways to add some.

use seamweld_fuse::{Access, Affine, Body, Operation, Store, Term, TermId, Variables};
use seamweld_kernel::{DType, Literal};

use crate::axes;

pub(crate) fn is_load(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Load { .. })
}

pub(crate) fn is_lookup(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Lookup { .. })
}

/// Whether it is a lookup that may fail.
pub(crate) fn is_checked(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Lookup { fault: Some(_), .. })
}

pub(crate) fn is_scan(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Scan(_))
}

pub(crate) fn is_product(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Product(_))
}

pub(crate) fn is_reduction(body: &Body, id: TermId) -> bool {
    matches!(body.term(id).operation, Operation::Reduce(_))
}

/// Whether it needs its operands at other points than its own.
pub(crate) fn combines(body: &Body, id: TermId) -> bool {
    matches!(
        body.term(id).operation,
        Operation::Reduce(_) | Operation::Scan(_) | Operation::Sort | Operation::Product(_)
    )
}

pub(crate) fn literal(body: &Body, id: TermId) -> Option<f64> {
    let Operation::Literal(literal) = body.term(id).operation else { return None };
    Some(literal.to_f64())
}

/// The terms that the stores need, down to products but not into them.
pub(crate) fn stored_terms(body: &Body) -> Vec<TermId> {
    axes::nest_terms(body, body.stores.iter().flat_map(Store::roots))
}

pub(crate) fn access(at: Affine) -> Access {
    Access { at, lookups: Vec::new() }
}

pub(crate) fn constant(body: &mut Body, dtype: DType, value: f64) -> TermId {
    push(body, Operation::Literal(Literal::from_f64(dtype, value)), &[], dtype)
}

pub(crate) fn push(
    body: &mut Body,
    operation: Operation,
    operands: &[TermId],
    dtype: DType,
) -> TermId {
    let variables = operands.iter().flat_map(|id| body.term(*id).variables.iter()).collect();
    push_over(body, operation, operands, dtype, variables)
}

pub(crate) fn push_over(
    body: &mut Body,
    operation: Operation,
    operands: &[TermId],
    dtype: DType,
    variables: Variables,
) -> TermId {
    body.terms.push(Term { operation, operands: operands.into(), dtype, variables });
    TermId(body.terms.len() - 1)
}
