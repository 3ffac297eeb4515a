//! A contraction seen as matrices: which variables count its rows, columns and depth, and in what order.

use seamweld_fuse::{Affine, Body, Operation, Product, TermId, Variable, typical};
use seamweld_graph::Size;
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Binary, Builder, DType, Dots, Vector};

use super::sides::Sides;
use crate::Context;
use crate::axes::{self, Axis};
use crate::terms::{is_product, is_reduction, stored_terms};

pub(super) struct Form {
    pub term: TermId,
    pub lhs: TermId,
    pub rhs: TermId,
    /// The type of the second operand's panels.
    pub dtype: DType,
    /// The type of the sums.
    pub sums: DType,
    /// Whether the operands have changed places.
    pub is_swapped: bool,
    /// Whether the epilogue has its lanes along the rows.
    pub is_turned: bool,
    pub dots: Dots,
    pub batch: Vec<Axis>,
    pub rows: Vec<Variable>,
    pub depth: Vec<Variable>,
    pub depth_count: Size,
    /// Each point of these has its own panels along `column`.
    pub outer_columns: Vec<Axis>,
    pub column: Axis,
    pub lanes: i64,
    /// The width of a panel and of the tile of accumulators, in vectors.
    pub vectors: i64,
    /// The most rows in the tile of accumulators.
    pub height: i64,
    /// The step between rows of the first operand, if it is a matrix in memory with contiguous rows.
    pub lhs_in_place: Option<Size>,
    /// The product inside the first operand.
    pub scores: Option<Box<Form>>,
}

impl Form {
    pub fn new(body: &Body, term: TermId, lanes: i64, context: &mut Context) -> Self {
        let symbol_count = context.guards.hints().len();
        let mut product = roles(body, term).clone();
        let [mut lhs, mut rhs] = operands(body, term);
        let stores: Vec<_> = body.stores.iter().map(|store| &store.access.at).collect();
        let epilogue = axes::affines_of(body, &stored_terms(body));
        let lhs_terms = axes::nest_terms(body, [lhs]);
        let scores = lhs_terms.iter().copied().find(|id| is_product(body, *id));

        // Only a first operand can have reductions, which stay in it even when its scores are stored.
        let reduces = lhs_terms.iter().any(|id| is_reduction(body, *id));
        let users = [stores.clone(), epilogue].concat();
        let sides = Sides { body, product: &product, users: &users, lanes, symbol_count };
        if scores.is_none() && !reduces && sides.are_better_swapped([lhs, rhs]) {
            (lhs, rhs, product.rows, product.columns) = (rhs, lhs, product.columns, product.rows);
        }
        // Batches that share the second operand are just more rows.
        let is_shared =
            |variable: &Variable| scores.is_none() && !body.term(rhs).variables.contains(*variable);
        let (shared, batch): (Vec<_>, Vec<_>) =
            product.batch.iter().partition(|variable| is_shared(variable));
        let rows =
            axes::in_memory_order(&[shared, product.rows.clone()].concat(), &stores, symbol_count);
        let columns = axes::in_memory_order(&product.columns, &stores, symbol_count);
        let mut form =
            Self::with_rows(body, (term, [lhs, rhs]), rows, &columns, &users, lanes, context);
        form.batch =
            batch.iter().flat_map(|variable| axes::merge(body, &[*variable], &[])).collect();
        form.is_turned = super::epilogue::is_turned(body, &form, symbol_count);
        form.scores = scores.map(|scores| {
            Box::new(Self::with_rows(
                body,
                (scores, operands(body, scores)),
                form.rows.clone(),
                &form.depth,
                &[],
                lanes,
                context,
            ))
        });
        form
    }

    /// The form of `term` with these rows and columns, where `users` address its result.
    fn with_rows(
        body: &Body,
        (term, [lhs, rhs]): (TermId, [TermId; 2]),
        rows: Vec<Variable>,
        columns: &[Variable],
        users: &[&Affine],
        lanes: i64,
        context: &mut Context,
    ) -> Self {
        let symbol_count = context.guards.hints().len();

        let depth = depth_order(body, term, [lhs, rhs], symbol_count);

        let rhs_affines = axes::affines_of(body, &axes::nest_terms(body, [rhs]));
        let mut outer_columns = axes::merge(body, columns, &[users, &rhs_affines].concat());
        let fill = |axis: &Axis| typical(&axis.extent, symbol_count).min(lanes);
        let widest = (0..outer_columns.len()).max_by_key(|index| fill(&outer_columns[*index]));
        let column = widest.map_or_else(Axis::none, |index| outer_columns.remove(index));
        let (vectors, height) = accumulators(&column.extent, lanes, context);
        Self {
            term,
            lhs,
            rhs,
            dtype: body.term(rhs).dtype,
            sums: body.term(term).dtype.working(),
            is_swapped: lhs != operands(body, term)[0],
            is_turned: false,
            dots: context.machine.dots,
            batch: Vec::new(),
            lhs_in_place: row_step(body, lhs, &rows, &depth),
            rows,
            depth_count: body.count(&depth),
            depth,
            outer_columns,
            column,
            lanes,
            vectors,
            height,
            scores: None,
        }
    }

    /// `sums` plus the products of the operands, whose words may each hold several steps of depth.
    pub fn multiply_add(&self, builder: &mut Builder, [lhs, rhs, sums]: [Vector; 3]) -> Vector {
        match (self.dtype, self.sums) {
            (DType::U32, DType::F32) => {
                builder.lanewise(LaneOp::DotPairs, DType::F32, &[lhs, rhs, sums])
            }
            (DType::U32, DType::I32) if self.is_swapped => {
                builder.dot_bytes(rhs, lhs, sums, self.dots.bytes)
            }
            (DType::U32, DType::I32) => builder.dot_bytes(lhs, rhs, sums, self.dots.bytes),
            _ => builder.multiply_add(self.sums, lhs, rhs, sums),
        }
    }

    /// The variables that the lanes run along in some part of a tile.
    pub fn lane_variables(&self) -> Vec<Variable> {
        let inner = self.scores.iter().flat_map(|scores| scores.lane_variables());
        let row = self.rows.last().filter(|_| self.is_turned);
        self.depth
            .last()
            .into_iter()
            .chain(row)
            .copied()
            .chain([self.column.variable])
            .chain(inner)
            .collect()
    }

    /// The columns of a panel.
    pub fn width(&self) -> i64 {
        self.vectors * self.lanes
    }

    pub fn panels_along_column(&self) -> Size {
        self.column.extent.ceil_div(self.width())
    }

    pub fn panels(&self) -> Size {
        axes::count(&self.outer_columns) * self.panels_along_column()
    }

    /// The bytes of one step of depth in a panel.
    pub fn line_bytes(&self) -> i64 {
        self.width() * self.dtype.bytes() as i64
    }

    pub fn panel_bytes(&self) -> Size {
        &self.depth_count * self.line_bytes()
    }

    /// Whether the second operand is the same on every call, and is no codes that should stay packed.
    pub fn has_weights(&self, body: &Body) -> bool {
        let is_constant = |size: &Size| size.as_constant().is_some();
        let is_fixed = |operation: &Operation| match operation {
            Operation::Load { slot, access, .. } => {
                body.fixed_slots[*slot] && access.lookups.iter().all(|(_, step)| is_constant(step))
            }
            Operation::Lookup { extent, .. } => is_constant(extent),
            Operation::Binary(Binary::ShiftRight) => false,
            _ => true,
        };
        let terms = axes::nest_terms(body, [self.rhs]);
        let mut sizes = axes::affines_of(body, &terms)
            .into_iter()
            .flat_map(|affine| affine.steps().iter().map(|(_, step)| step).chain([&affine.offset]));
        terms.iter().all(|id| is_fixed(&body.term(*id).operation))
            && sizes.all(is_constant)
            && is_constant(&(axes::count(&self.batch) * self.panels() * self.panel_bytes()))
    }

    /// The scratch bytes for each row of a tile.
    pub fn scratch_a_row(&self) -> Size {
        let bytes = self.dtype.working().bytes() as i64;
        &self.depth_count * bytes * if self.scores.is_some() { 2 } else { 1 }
    }

    /// The multiply-adds for each row, in vectors.
    pub fn work_a_row(&self) -> Size {
        self.panels() * self.vectors * &self.depth_count
            + self.scores.as_ref().map_or(Size::ZERO, |scores| scores.work_a_row())
    }

    pub fn describe(&self, body: &Body, has_windows: bool) -> String {
        let columns = axes::count(&self.outer_columns) * &self.column.extent;
        let kind = match (&self.scores, &self.lhs_in_place) {
            (Some(_), _) => "attention",
            _ if has_windows => "convolution",
            (None, Some(_)) => "product",
            (None, None) => "product with computed rows",
        };
        let (batches, rows) = (axes::count(&self.batch), body.count(&self.rows));
        format!(
            "{kind} [{batches} x {rows} x {columns}] of depth {}, {}x{} in registers",
            self.depth_count,
            self.height,
            self.width()
        )
    }
}

fn roles(body: &Body, term: TermId) -> &Product {
    match &body.term(term).operation {
        Operation::Product(product) => product,
        _ => unreachable!("only a product has roles"),
    }
}

fn operands(body: &Body, term: TermId) -> [TermId; 2] {
    body.term(term).operands[..].try_into().expect("a product has two operands")
}

fn row_step(body: &Body, lhs: TermId, rows: &[Variable], depth: &[Variable]) -> Option<Size> {
    let term = body.term(lhs);
    let Operation::Load { access, conditions, .. } = &term.operation else { return None };
    let is_plain =
        conditions.is_empty() && access.lookups.is_empty() && term.dtype.working() == term.dtype;
    match [rows, depth].map(|variables| axes::merge(body, variables, &[&access.at])) {
        [rows, depth]
            if is_plain
                && rows.len() <= 1
                && depth.len() == 1
                && access.at.step(depth[0].variable).is(1) =>
        {
            Some(rows.first().map_or(Size::ZERO, |row| access.at.step(row.variable)))
        }
        _ => None,
    }
}

/// The width in vectors and the height of the tile of accumulators that wastes least on `columns`.
fn accumulators(columns: &Size, lanes: i64, context: &mut Context) -> (i64, i64) {
    let registers = context.machine.target.vector_registers as i64;
    let widest = registers / 8;
    let vectors = match columns.as_constant() {
        Some(columns) => {
            // A narrower tile loads more for each multiply-add. Three vectors beat four, by up to 6% on Sapphire
            // Rapids, because the taller tile reads less of the panel from the L2 cache.
            let cost = |vectors: &i64| {
                let padded = (columns as u64).next_multiple_of((vectors * lanes) as u64) as f64;
                padded * [1.3, 1.075, 1.0, 1.02][*vectors as usize - 1]
            };
            let mut ranked = Vec::from_iter(1..=widest);
            ranked.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
            context.machine.tuning.candidate.pick(ranked).unwrap_or(1)
        }
        None if context.guards.at_most(columns, &(widest / 2 * lanes).into()) => widest / 2,
        None => widest,
    };
    // Beside the accumulators, one register holds each vector of the panel and one the broadcast. More than
    // eight rows would run out of pointers, and out of ways in the L1 cache.
    (vectors, ((registers - vectors - 1) / vectors).min(8))
}

/// The depth as the first operand lies in memory. But an image whose channels lie last is transposed into panels, which
/// is far quicker with the channels innermost, and its filters are few.
fn depth_order(
    body: &Body,
    term: TermId,
    [lhs, rhs]: [TermId; 2],
    symbol_count: usize,
) -> Vec<Variable> {
    let depth = &roles(body, term).depth;
    let [lhs_loads, rhs_loads] = [lhs, rhs]
        .map(|own| axes::load_addresses(body, &axes::nest_terms(body, [own]), symbol_count));
    let is_swapped = lhs != operands(body, term)[0];
    let is_contiguous = |own: &Variable| rhs_loads.first().is_some_and(|at| at.step(*own).is(1));
    let guides = if is_swapped && depth.iter().any(is_contiguous) { rhs_loads } else { lhs_loads };
    axes::in_memory_order(depth, &guides, symbol_count)
}
