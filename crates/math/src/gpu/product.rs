//! Products on a GPU. The compiler multiplies matrices that are real and have no gaps, so other operands are copied
//! into that form first, which is little work beside the product.

use std::sync::Arc;

use seamweld_compiler::{Backend, Compiler, Precision, Source};
use seamweld_graph::{Graph, Size};
use seamweld_kernel::Target;

use super::engine::LARGEST_SMALL;
use super::{Gpu, Temporary, accelerator, from_compiler, lock};
use crate::cpu::middle;
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::error::or_raise;
use crate::kernels::Scale;
use crate::kernels::blocks::{Blocks, Tile};

use crate::operand::Band;
use crate::{Element, Number, Operand, Result, View};

/// Measured on an H100: up to this order, a product of `f64` would leave the tensor cores' tiles too empty.
const LARGEST_PLAIN_DOUBLES: usize = 24;
/// A narrower strip would leave much of a card idle.
const NARROWEST_STRIP: usize = 1024;

/// All that the graph of a product depends on. Its sizes are symbols.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Form {
    source: Element,
    target: Element,
    is_batch: bool,
    /// For `a` and `b`.
    are_row_major: [bool; 2],
}

impl Form {
    /// The shape in memory of `a` (0), `b` (1) or `c` (2).
    fn shape<T: Clone>(self, operand: usize, [count, rows, columns, depth]: &[T; 4]) -> Vec<T> {
        let mut axes = [[depth, rows], [columns, depth], [columns, rows]][operand];
        if self.are_row_major.get(operand) == Some(&true) {
            axes.reverse();
        }
        self.is_batch.then_some(count).into_iter().chain(axes).cloned().collect()
    }

    /// A column-major `c` is the row-major `bᵀ aᵀ`.
    fn graph(self) -> seamweld_graph::Result<Graph> {
        let (mut graph, batch) = (Graph::new(), usize::from(self.is_batch));
        let mut sizes = ["rows", "columns", "depth"].map(|name| graph.symbol(name, 256)).to_vec();
        sizes.insert(0, if self.is_batch { graph.symbol("count", 16) } else { Size::from(1) });
        let sizes = sizes.try_into().expect("there are four");
        let mut factors = Vec::new();
        for (operand, name) in ["a", "b"].into_iter().enumerate() {
            let input = graph.input(name, self.source.dtype(), &self.shape(operand, &sizes))?;
            let turned = if self.are_row_major[operand] {
                graph.transpose(input, batch, batch + 1)?
            } else {
                input
            };
            factors.push(graph.cast(turned, self.target.dtype())?);
        }
        let product = graph.contract(factors[1], factors[0], batch, 1)?;
        graph.output("c", product);
        Ok(graph)
    }

    /// Widened 16-bit floats lose nothing when the tensor cores round them again.
    fn precision(self) -> Precision {
        match (self.source, self.target) {
            (Element::BF16, Element::F32) => Precision::BF16,
            (Element::F16, Element::F32) => Precision::Tf32,
            _ => Precision::F32,
        }
    }
}

impl Gpu {
    pub(super) fn multiply_operands(
        self,
        band: Band,
        alpha: Number,
        factors: [&Operand; 2],
        beta: Number,
        c: View,
    ) {
        let expanded = factors.map(|factor| {
            (!factor.is_general()).then(|| {
                let whole = self.temporary(factor.view.element, factor.shape());
                self.expand(factor, [0, 0], *whole);
                whole
            })
        });
        let [a, b] =
            [0, 1].map(|side| expanded[side].as_deref().copied().unwrap_or(factors[side].view));
        let ([a, b, c], band) =
            if c.prefers_rows() { ([b.t(), a.t(), c.t()], band.t()) } else { ([a, b, c], band) };
        let (is_whole, is_plain) =
            (band.covers(c.shape()), !c.is_conjugated && c.has_dense_columns());
        let is_bare = is_whole && (alpha, beta) == (ONE, ZERO) && self.has_no_gaps(c);
        let gains_from_tensor_cores = is_bare
            && c.element == Element::F64
            && c.rows.min(c.columns).min(a.columns) > LARGEST_PLAIN_DOUBLES;
        if is_whole
            && is_plain
            && a.element.is_field()
            && c.rows.max(c.columns).max(a.columns) <= LARGEST_SMALL
            && !gains_from_tensor_cores
        {
            return self.reading(a, |a| self.multiply_small(alpha, a, b, beta, c));
        }
        if is_whole
            && is_plain
            && a.element.is_field()
            && c.columns == 1
            && self.count == 1
            && a.has_dense_columns()
            && !a.is_conjugated
        {
            return self.multiply_columns(alpha, a, b, beta, c);
        }
        if !is_whole && c.columns >= 2 * NARROWEST_STRIP {
            return self.multiply_in_strips(band, alpha, [a, b], beta, c);
        }
        if c.element.is_complex() {
            return self.multiply_complex(band, alpha, [a, b], beta, c);
        }
        if is_bare {
            return self.multiply_real(a, b, c);
        }
        let sums = self.temporary(c.element.join(c.element), c.shape());
        self.multiply_real(a, b, *sums);
        self.combine_in(band, alpha, *sums, beta, c);
    }

    /// A triangle as two strips, which leaves out a quarter of the square each time.
    fn multiply_in_strips(
        self,
        band: Band,
        alpha: Number,
        [a, b]: [View; 2],
        beta: Number,
        c: View,
    ) {
        let (half, clamp) =
            (middle(c.columns), |row: isize| row.clamp(0, c.rows as isize) as usize);
        for columns in [0..half, half..c.columns] {
            let rows = clamp(columns.start as isize - band.above)
                ..clamp(columns.end as isize + band.below);
            let factors = [a.rows(rows.clone()).into(), b.columns(columns.clone()).into()];
            self.multiply_in(
                band.from(rows.start, columns.start),
                alpha,
                &factors[0],
                &factors[1],
                beta,
                c.block(rows, columns),
            );
        }
    }

    /// A column-major matrix times a vector. The rows alone are too few for all the threads, so blocks of columns
    /// are a batch, whose sums a second product adds up.
    fn multiply_columns(self, alpha: Number, a: View, x: View, beta: Number, y: View) {
        const THREADS_WANTED: usize = 1 << 19;
        let width =
            (a.columns * a.rows / THREADS_WANTED).max(a.columns.isqrt()).next_multiple_of(8);
        let (count, whole) = (a.columns / width, a.columns / width * width);
        if count < 2 {
            return self.multiply_small(alpha, a, x, beta, y);
        }
        let (sums, ones) = (
            self.temporary(y.element, [y.rows, count + 1]),
            self.temporary(y.element, [count + 1, 1]),
        );
        let batch = |view: View, step: isize| View { batch_step: step, ..view };
        let [blocks, pieces] = [
            batch(a.columns(0..width), a.column_step * width as isize),
            batch(x.rows(0..width), x.row_step * width as isize),
        ];
        Self { count, ..self }.multiply_small(
            ONE,
            blocks,
            pieces,
            ZERO,
            batch(sums.column(0), sums.column_step),
        );
        let used = count + usize::from(whole < a.columns);
        if used > count {
            self.multiply_small(ONE, a.from(0, whole), x.from(whole, 0), ZERO, sums.column(count));
        }
        self.fill(ONE, *ones);
        self.multiply_small(alpha, sums.columns(0..used), ones.rows(0..used), beta, y);
    }

    fn multiply_small(self, alpha: Number, a: View, b: View, beta: Number, c: View) {
        let (element, height) = (c.element, c.rows * c.element.parts());
        let fits = |&lanes: &usize| {
            height.is_multiple_of(lanes)
                && [a, c].iter().all(|view| view.is_aligned(lanes, self.count))
        };
        let Some(lanes) = [Blocks::piece(element), 2, element.parts()].into_iter().find(fits)
        else {
            // Complex numbers that are aligned only to their parts.
            let (a, sums) = (self.copied(a), self.temporary(element, c.shape()));
            self.multiply_small(ONE, *a, b, ZERO, *sums);
            return self.combine(alpha, *sums, beta, c);
        };
        let most = 4 / element.parts();
        let vectors =
            if c.rows >= 16 && c.columns > 1 && height.is_multiple_of(2 * lanes) { 2 } else { 1 };
        let columns =
            (1..=most).rev().find(|&columns| c.columns.is_multiple_of(columns)).unwrap_or(1);
        let is_deep =
            b.is_aligned(lanes, self.count) && (b.rows * element.parts()).is_multiple_of(lanes);
        let (is_conjugated, scales) = (b.is_conjugated, [alpha, beta].map(Scale::of));
        let recipe = Blocks::Product(Tile {
            element,
            lanes: lanes as u8,
            vectors: vectors as u8,
            prefetches: vectors > 1 && element.bytes() >= 8,
            columns: columns as u8,
            is_deep,
            is_conjugated,
            scales,
        });
        let arguments = [
            &[self.count, c.rows, c.columns, a.columns].map(|size| size as i64)[..],
            &element.bits(alpha),
            &element.bits(beta),
        ];
        // SAFETY: the tiles cover `c` exactly, and `a` and `c` are aligned to their lanes.
        unsafe {
            self.launch(
                recipe,
                height / (vectors * lanes) * c.columns / columns * self.count,
                &[a, b, c],
                &arguments.concat(),
            )
        };
    }

    /// As a real matrix with a row for each part, `a` multiplies the real and the imaginary parts of `b` at once.
    fn multiply_complex(self, band: Band, alpha: Number, [a, b]: [View; 2], beta: Number, c: View) {
        let halves = [0..c.columns, c.columns..2 * c.columns];
        let (split, sums) = (
            self.temporary(c.element.real(), [b.rows, 2 * c.columns]),
            self.temporary(c.element, [c.rows, 2 * c.columns]),
        );
        (0..2).for_each(|part| self.copy(b.part(part), split.columns(halves[part].clone())));
        self.reading(a, |a| self.multiply_real(a.parts(), *split, sums.parts()));
        let [re, im] = halves.map(|half| sums.columns(half));
        self.combine_in(band, alpha, re, beta, c);
        self.combine_in(
            band,
            alpha * if b.is_conjugated { -Number::I } else { Number::I },
            im,
            ONE,
            c,
        );
    }

    fn has_no_gaps(&self, view: View) -> bool {
        view.has_dense_columns()
            && (view.columns == 1 || view.column_step == view.rows as isize)
            && (self.count == 1 || view.batch_step == (view.rows * view.columns) as isize)
    }

    /// `c = a b`, where `c` has no gaps.
    fn multiply_real(self, a: View, b: View, c: View) {
        let are_row_major = [a, b].map(|factor| !self.has_no_gaps(factor) && factor.prefers_rows());
        let copies: [Option<Temporary>; 2] = [0, 1].map(|side| {
            Some([a, b][side].t_if(are_row_major[side]))
                .filter(|&lines| !self.has_no_gaps(lines))
                .map(|lines| self.copied(lines))
        });
        let factors = [0, 1].map(|side| copies[side].as_deref().unwrap_or([&a, &b][side]).start);
        let form =
            Form { source: a.element, target: c.element, is_batch: self.count > 1, are_row_major };
        let shapes =
            [0, 1].map(|operand| form.shape(operand, &[self.count, c.rows, c.columns, a.columns]));
        let (compiler, shapes) = (or_raise(self.compiler(form)), [&shapes[0][..], &shapes[1]]);
        let prepared = or_raise(
            compiler
                .recent(&shapes, &[0])
                .map_or_else(|| compiler.prepare(&shapes, &[0]), Ok)
                .map_err(from_compiler),
        );
        // SAFETY: each operand has no gaps, and so the size of its layout. `c` overlaps neither factor.
        let outcome = unsafe {
            match self.card() {
                Some(_) => prepared.enqueue(
                    &factors.map(|start| start.addr() as u64),
                    &[c.start.addr() as u64],
                    self.stream,
                ),
                None => {
                    let inputs = [0, 1].map(|side| {
                        std::slice::from_raw_parts(factors[side], prepared.inputs()[side].bytes)
                    });
                    prepared.run(
                        &inputs,
                        &mut [std::slice::from_raw_parts_mut(c.start, prepared.outputs()[0].bytes)],
                        None,
                    )
                }
            }
        };
        or_raise(outcome.map_err(from_compiler));
    }

    fn compiler(&self, form: Form) -> Result<Arc<Compiler>> {
        let mut products = lock(&self.shared.products);
        if let Some(compiler) = products.get(&form) {
            return Ok(compiler.clone());
        }
        let graph = form.graph().map_err(|error| from_compiler(error.into()))?;
        let accelerator = accelerator(self.card().map(|card| card.number), form.precision())?;
        // Nothing is computed on the host, so its back end only ever stands in for a card.
        let compiler = Compiler::new(
            Source::Graph(Arc::new(graph)),
            Backend::Interpreter(Target::AVX2),
            Some(accelerator),
            1,
        );
        Ok(products.entry(form).or_insert(Arc::new(compiler)).clone())
    }
}
