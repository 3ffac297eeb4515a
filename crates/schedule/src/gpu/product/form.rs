//! A contraction seen as matrices, and the unit that multiplies them.

use seamweld_fuse::{Affine, Body, Operation, Store, TermId, Variable, typical};
use seamweld_graph::Size;
use seamweld_kernel::block::{DOT_ROWS, Dot, LINE_BYTES};
use seamweld_kernel::{Binary, DType};

use crate::axes;
use crate::gpu::Precision;
use crate::gpu::facts::piece_lanes;
use crate::terms::{is_checked, is_product, literal};

/// The variables in each role, in the order in which they are counted.
#[derive(Clone)]
pub(super) struct Form {
    pub term: TermId,
    pub operands: [TermId; 2],
    pub batch: Vec<Variable>,
    pub rows: Vec<Variable>,
    pub columns: Vec<Variable>,
    pub depth: Vec<Variable>,
}

/// What the operands are staged as.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub dtype: DType,
    pub is_tf32: bool,
    pub method: Method,
}

/// How threads multiply the staged operands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Dots,
    /// By dots that are sure to get the tensor cores for `F64`.
    Doubles,
    /// By [`super::squares`].
    Squares,
}

impl Form {
    pub fn new(body: &Body, term: TermId, symbol_count: usize) -> Self {
        let Operation::Product(product) = &body.term(term).operation else {
            unreachable!("the caller matched a product")
        };
        let operands = [0, 1].map(|side| body.term(term).operands[side]);
        let stores: Vec<_> = body.stores.iter().map(|store| &store.access.at).collect();
        let lhs_terms = axes::nest_terms(body, [operands[0]]);
        let is_attention = lhs_terms.iter().any(|id| is_product(body, *id));
        // Batches that share the second operand are just more rows.
        let (batch, shared): (Vec<_>, Vec<_>) = product.batch.iter().partition(|variable| {
            is_attention || body.term(operands[1]).variables.contains(**variable)
        });
        // In the gradient of filters, the columns are windows. Those are far more than the results.
        let windows =
            axes::load_addresses(body, &axes::nest_terms(body, [operands[1]]), symbol_count);
        let length = |size: &Size| typical(size, symbol_count);
        let slides = |at: &&Affine| {
            let is_tap = |tap: &Variable| {
                let (step, taps) = (length(&at.step(*tap)), length(&body.extents[tap.0]));
                product
                    .depth
                    .iter()
                    .any(|own| (step..step * taps).contains(&length(&at.step(*own))))
            };
            product.columns.len() > 1 && product.columns.iter().any(is_tap)
        };
        let of_columns =
            Vec::from_iter(windows.into_iter().filter(slides).chain(stores.iter().copied()));
        Self {
            term,
            operands,
            batch,
            rows: axes::in_memory_order(
                &[&shared[..], &product.rows].concat(),
                &stores,
                symbol_count,
            ),
            columns: axes::in_memory_order(&product.columns, &of_columns, symbol_count),
            depth: axes::in_memory_order(
                &product.depth,
                &axes::load_addresses(body, &lhs_terms, symbol_count),
                symbol_count,
            ),
        }
    }

    /// Every term of the group, those of the operands included.
    pub fn terms(body: &Body) -> Vec<TermId> {
        body.reachable(body.stores.iter().flat_map(Store::roots), |_| true)
    }
}

impl Unit {
    pub fn new(body: &Body, operands: &[TermId], precision: Precision) -> Self {
        let dtype = body.term(operands[0]).dtype;
        let sources: Vec<_> =
            operands.iter().map(|id| body.term(source(body, *id).0).dtype).collect();
        let may_end_early = may_end_early(body);
        let precision = if may_end_early { Precision::F32 } else { precision };
        let dtype = match dtype {
            DType::F16 | DType::BF16 | DType::F32 if may_end_early => DType::F32,
            _ if sources[0].is_half() && sources.iter().all(|source| *source == sources[0]) => {
                sources[0]
            }
            DType::F32 if precision == Precision::BF16 => DType::BF16,
            _ if dtype.is_float() => dtype,
            _ if dtype.bytes() == 8 => DType::I64,
            _ => DType::I32,
        };
        Self {
            dtype,
            is_tf32: dtype == DType::F32 && precision == Precision::Tf32,
            method: Method::Dots,
        }
    }

    /// The same for a plain product of matrices, which has more ways than attention.
    pub fn for_matrices(self, body: &Body) -> Self {
        let method = match self.dtype {
            _ if self.has_tensor_cores() => Method::Dots,
            DType::F64 if !may_end_early(body) => Method::Doubles,
            _ => Method::Squares,
        };
        Self { method, ..self }
    }

    pub fn has_squares(self) -> bool {
        self.method == Method::Squares
    }

    pub fn lanes(self) -> i64 {
        piece_lanes(self.dtype)
    }

    /// The elements in a line.
    pub fn line(self) -> i64 {
        (LINE_BYTES / self.dtype.bytes()) as i64
    }

    pub fn has_tensor_cores(self) -> bool {
        self.is_tf32 || self.dtype.is_half()
    }

    pub fn dot(self, columns: i64, depth: i64, is_transposed: [bool; 2]) -> Dot {
        Dot {
            dtype: self.dtype,
            is_tf32: self.is_tf32,
            columns: columns as u16,
            depth: depth as u8,
            is_transposed,
            used: [DOT_ROWS as u16, columns as u16],
        }
    }
}

/// A thread that meets a bad index ends, and the tensor cores need every thread of a warp.
fn may_end_early(body: &Body) -> bool {
    Form::terms(body).iter().any(|id| is_checked(body, *id))
}

/// The 16-bit term that an operand merely widens or scales, with the factor; or else the operand itself.
/// Scaling the sums instead lets the operand be copied as it is.
pub(super) fn source(body: &Body, id: TermId) -> (TermId, f64) {
    let term = body.term(id);
    let scaled = |side: usize| Some((term.operands[1 - side], literal(body, term.operands[side])?));
    let inner = match term.operation {
        Operation::Cast
            if term.dtype == DType::F32 && body.term(term.operands[0]).dtype.is_half() =>
        {
            Some((term.operands[0], 1.0))
        }
        Operation::Binary(Binary::Mul) if term.dtype.is_float() => scaled(1).or_else(|| scaled(0)),
        _ => None,
    };
    let peeled = inner.map(|(inner, factor)| (source(body, inner), factor));
    match peeled {
        Some(((inner, own), factor))
            if body.term(inner).dtype.is_half() && (1e-6..=1e6).contains(&factor.abs()) =>
        {
            (inner, own * factor)
        }
        _ => (id, 1.0),
    }
}
