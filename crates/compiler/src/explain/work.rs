//! Counts the least work that a fused group needs.

use std::collections::HashMap;

use seamweld_fuse::{Body, Group, Nest, Operation, Term, Variables};
use seamweld_graph::DType;

use super::limits::Unit;
use crate::Precision;

/// Counts of arithmetic, each of one kind.
pub(super) type Operations = Vec<(Unit, f64)>;

/// The work of a group at some sizes.
pub(super) struct Work {
    pub kind: &'static str,
    pub operations: Operations,
    /// For each of its buffers, the bytes that its loads and stores reach. Those that overlap count again.
    pub reached: HashMap<usize, f64>,
}

impl Work {
    /// The work of so many `trips`. A GPU rounds the operands of `f32` products to `on_gpu`.
    pub fn of(group: &Group, symbols: &[i64], trips: i64, on_gpu: Option<Precision>) -> Self {
        let body = &group.body;
        let count = |variables: Variables| -> f64 {
            let extents = variables.iter().map(|own| body.extents[own.0].evaluate(symbols));
            extents.chain([trips]).map(|extent| extent as f64).product()
        };
        let (mut operations, mut reached) = (Vec::new(), HashMap::new());
        let mut reach = |slot: usize, variables, dtype: DType| {
            *reached.entry(group.slots[slot]).or_default() +=
                count(variables) * dtype.bytes() as f64
        };
        for term in &body.terms {
            let plain = if term.dtype == DType::F64 { Unit::F64 } else { Unit::F32 };
            match &term.operation {
                Operation::Load { slot, .. } => reach(*slot, term.variables, term.dtype),
                Operation::Product(product) => {
                    let (unit, steps) = product_unit(body, term, on_gpu);
                    let points = count(term.variables | product.depth.iter().collect());
                    operations.push((unit, 2.0 * steps * points));
                }
                Operation::Reduce(_) | Operation::Sort => {
                    operations.push((plain, count(body.term(term.operands[0]).variables)))
                }
                Operation::Unary(_)
                | Operation::Binary(_)
                | Operation::Compare(_)
                | Operation::Select
                | Operation::Scan(_) => operations.push((plain, count(term.variables))),
                _ => {}
            }
        }
        for store in &body.stores {
            let looked_up = store.access.lookups.iter().map(|(id, _)| body.term(*id).variables);
            let variables = looked_up.fold(store.access.at.variables(), |all, own| all | own);
            reach(store.slot, variables, body.term(store.value).dtype);
        }
        Self { kind: kind(body), operations, reached }
    }
}

/// What multiplies, and how many steps of depth each element of an operand holds.
fn product_unit(body: &Body, product: &Term, on_gpu: Option<Precision>) -> (Unit, f64) {
    let sources = product.operands.iter().map(|id| match body.term(*id) {
        Term { operation: Operation::Cast, operands, dtype, .. } if dtype.bytes() > 2 => {
            body.term(operands[0]).dtype
        }
        term => term.dtype,
    });
    let has_halves = sources.into_iter().all(|dtype| dtype.is_half());
    match (body.term(product.operands[1]).dtype, product.dtype, on_gpu) {
        (DType::U32, DType::I32, None) => (Unit::Bytes, 4.0),
        (DType::U32, DType::F32, None) => (Unit::Halves, 2.0),
        (_, DType::F64, _) => (Unit::F64, 1.0),
        (_, sums, Some(precision))
            if sums.is_float() && (has_halves || precision == Precision::BF16) =>
        {
            (Unit::Halves, 1.0)
        }
        (_, DType::F32, Some(Precision::Tf32)) => (Unit::Tf32, 1.0),
        _ => (Unit::F32, 1.0),
    }
}

fn kind(body: &Body) -> &'static str {
    let products = body.terms.iter().filter(|term| matches!(term.operation, Operation::Product(_)));
    match &body.nest {
        Nest::Product(_) if products.count() > 1 => "attention",
        Nest::Product(_) => "product",
        Nest::Rows { .. } if body.terms.iter().any(|term| term.operation == Operation::Sort) => {
            "sort"
        }
        Nest::Rows { inner, .. } if inner.is_empty() => "elementwise",
        Nest::Rows { .. } => "reduction",
        Nest::Serial(_) => "scatter",
    }
}
