//! Skips the panels of attention in which every score is masked.
//!
//! A masked score is replaced or swamped whatever it is, so a zero stands in for it and the row-wise work
//! runs as written. The second product then stops after the last weight that is not zero. A NaN or an
//! infinity would survive both, so keys under an added mask, and values, are searched before they are skipped.

use seamweld_fuse::{Body, Operation, TermId};
use seamweld_graph::Size;
use seamweld_kernel::{
    Address, Binary, Combiner, Comparison, DType, Literal, Pointer, Scalar, Unary, Vector,
};

use super::form::Form;
use super::pack::Matrix;
use crate::axes;
use crate::tile::{Output, Place, Range, Span, Tile};

/// No finite score changes a number this low.
const SWAMPING: f64 = -1e38;

/// A term that says which scores matter, and does not depend on them.
#[derive(Clone, Copy)]
pub(super) enum Mask {
    /// The score is kept where the term has this value.
    Keeps(TermId, bool),
    /// The term is added to the score.
    Added(TermId),
}

/// The mask of a tile, combined over its rows.
pub(super) struct Summary {
    mask: Mask,
    columns: Pointer,
    dtype: DType,
}

/// The mask that all uses of `scores` within `weights` pass through, perhaps after a scaling.
pub(super) fn find(body: &Body, weights: TermId, scores: TermId) -> Option<Mask> {
    let terms = axes::nest_terms(body, [weights]);
    let is_independent = |id: TermId| {
        let sources = axes::nest_terms(body, [id]);
        sources.iter().all(|source| {
            !matches!(body.term(*source).operation, Operation::Product(_) | Operation::Reduce(_))
        })
    };
    let mut score = scores;
    loop {
        let users: Vec<_> =
            terms.iter().filter(|id| body.term(**id).operands.contains(&score)).collect();
        let [&user] = users[..] else { return None };
        let term = body.term(user);
        let other = term.operands.iter().copied().find(|operand| *operand != score);
        match (&term.operation, other) {
            (Operation::Select, Some(condition))
                if term.operands[1] != term.operands[2] && is_independent(condition) =>
            {
                return Some(Mask::Keeps(condition, term.operands[1] == score));
            }
            (Operation::Binary(Binary::Add), Some(addend))
                if term.dtype.is_float() && is_independent(addend) =>
            {
                return Some(Mask::Added(addend));
            }
            (Operation::Binary(Binary::Mul | Binary::Div), Some(factor))
                if term.operands[0] == score && body.term(factor).variables.is_empty() => {}
            (Operation::Cast, _) => {}
            _ => return None,
        }
        score = user;
    }
}

impl Summary {
    /// Combines the mask over `rows`, for each column of the scores.
    pub fn new(tile: &mut Tile, form: &Form, mask: Mask, rows: Range, most_rows: &Size) -> Self {
        let (term, combiner) = match mask {
            Mask::Keeps(term, true) | Mask::Added(term) => (term, Combiner::Max),
            Mask::Keeps(term, false) => (term, Combiner::Min),
        };
        let (dtype, padded) = (tile.body.term(term).dtype.working(), form.panels() * form.width());
        let columns = tile.allocate(&padded, dtype);
        let (length, identity) =
            (tile.size(&padded), tile.builder.constant(combiner.identity(dtype)));
        tile.fill(columns, length, dtype, identity);

        let output = Output {
            combiner: Some(combiner),
            ..Output::new(term, Place::new(columns, form.column.variable.into(), dtype))
        };
        let is_same_for_all_rows =
            !tile.body.term(term).variables.meets(form.rows.iter().collect());
        let range =
            if is_same_for_all_rows { Range { length: tile.builder.int(1), ..rows } } else { rows };
        let row_axes = axes::merge(
            tile.body,
            &form.rows,
            &axes::affines_of(tile.body, &axes::nest_terms(tile.body, [term])),
        );
        let whole = Span {
            axes: std::slice::from_ref(&form.column),
            range: tile.whole(&form.column.extent),
            most: form.column.extent.clone(),
        };
        tile.plane(
            &[output],
            &Span { axes: &row_axes, range, most: most_rows.clone() },
            &whole,
            &[],
        );
        Self { mask, columns, dtype }
    }

    /// Whether a masked score that is not finite still shows in the result.
    pub fn is_added(&self) -> bool {
        matches!(self.mask, Mask::Added(_))
    }

    /// Whether any score in `panel` matters.
    pub fn is_live(&self, tile: &mut Tile, form: &Form, panel: Scalar) -> Scalar {
        let start = Address {
            pointer: self.columns,
            index: Some(tile.times(panel, form.width())),
            offset: 0,
        };
        let mut any = tile.zero(DType::Bool);
        let builder = &mut tile.builder;
        for vector in 0..form.vectors {
            let mut flags = builder.load(self.dtype, start.plus(vector * form.lanes), None);
            if self.is_added() {
                let limit = builder.constant(Literal::from_f64(self.dtype, SWAMPING));
                flags = builder.compare(Comparison::LessOrEqual, self.dtype, flags, limit);
            }
            let is_live = if let Mask::Keeps(_, true) = self.mask {
                flags
            } else {
                builder.unary(Unary::Not, DType::Bool, flags)
            };
            any = builder.binary(Binary::Or, DType::Bool, any, is_live);
        }
        builder.any(any)
    }

    /// The depth after which all the `weights` of `rows` rows are zero. Only masked panels are searched: a
    /// row that is masked throughout may well have weights there.
    pub fn live_depth(
        &self,
        tile: &mut Tile,
        form: &Form,
        weights: &Matrix,
        rows: Scalar,
    ) -> Scalar {
        let (panels, nothing) = (tile.whole(&form.panels()), tile.zero(DType::I32));
        let (panel, live_panels) =
            tile.builder.begin_loop(panels.start, panels.length, 1, &[nothing]);
        let is_live = self.is_live(tile, form, panel);
        let (is_masked, all) = (
            tile.builder.equal(is_live, panels.start),
            tile.builder.constant(Literal::from_i64(DType::Bool, 1)),
        );
        tile.builder.begin_if(is_masked, &[all]);
        let nonzero = nonzero_lanes(tile, form, weights, rows, panel);
        let builder = &mut tile.builder;
        let nonzero = builder.end_if(&[nonzero])[0];
        let one = builder.int(1);
        let count = builder.add(panel, one);
        let count = builder.splat(DType::I32, count);
        let next = builder.select(nonzero, count, live_panels[0]);
        let live_panels = builder.end_loop(&[next])[0];
        let live_panels = builder.reduce_lanes(Combiner::Max, DType::I32, live_panels);
        let live_panels = builder.first_lane(DType::I32, live_panels);
        tile.times(live_panels, form.width())
    }
}

/// How many of the `count` packed `lines` to multiply, if those from `live` on matter only where they are not finite.
pub(super) fn needed_lines(
    tile: &mut Tile,
    form: &Form,
    lines: Pointer,
    count: Scalar,
    live: Scalar,
) -> Scalar {
    let (zero, dtype) = (tile.builder.int(0), form.dtype.working());
    let live = tile.builder.max(live, zero);
    let live = tile.builder.min(live, count);
    if !dtype.is_float() {
        return live;
    }
    let [start, end] = [live, count].map(|line| tile.times(line, form.width()));
    let builder = &mut tile.builder;
    let infinity = builder.constant(Literal::from_f64(dtype, f64::INFINITY));
    let all = builder.constant(Literal::from_i64(DType::Bool, 1));
    let are_finite = builder.repeat(start, end, form.lanes, &[all], |builder, index, so_far| {
        let values = builder.load(
            form.dtype,
            Address { pointer: lines, index: Some(index), offset: 0 },
            None,
        );
        let sizes = builder.unary(Unary::Abs, dtype, values);
        let is_finite = builder.compare(Comparison::Less, dtype, sizes, infinity);
        vec![builder.binary(Binary::And, DType::Bool, so_far[0], is_finite)]
    });
    let is_special = builder.unary(Unary::Not, DType::Bool, are_finite[0]);
    let has_special = builder.any(is_special);
    let forced = builder.mul(has_special, count);
    builder.max(live, forced)
}

fn nonzero_lanes(
    tile: &mut Tile,
    form: &Form,
    weights: &Matrix,
    rows: Scalar,
    panel: Scalar,
) -> Vector {
    let dtype = weights.dtype;
    let (start, zero, nothing) = (tile.builder.int(0), tile.zero(dtype), tile.zero(DType::Bool));
    let columns = tile.block(panel, &form.width().into(), &form.column.extent);
    let (row, found) = tile.builder.begin_loop(start, rows, 1, &[nothing]);
    let pointer = tile.advance(weights.pointer, row, &weights.row_step * dtype.bytes() as i64);
    let builder = &mut tile.builder;
    let end = builder.add(columns.start, columns.length);
    let found = builder.repeat(columns.start, end, form.lanes, &found, |builder, column, found| {
        let left = builder.sub(end, column);
        let tail = builder.lanes_between(start, left);
        let values =
            builder.load(dtype, Address { pointer, index: Some(column), offset: 0 }, Some(tail));
        let nonzero = builder.compare(Comparison::NotEqual, dtype, values, zero);
        vec![builder.binary(Binary::Or, DType::Bool, found[0], nonzero)]
    });
    builder.end_loop(&found)[0]
}
