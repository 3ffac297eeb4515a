//! Products on a GPU. The compiler multiplies matrices that are real and have no gaps, so other operands are copied
//! into that form first, which is little work beside the product.

use std::sync::Arc;

use seamweld_compiler::{Backend, Compiler, Precision, Source};
use seamweld_graph::{Graph, Size};
use seamweld_kernel::Target;

use super::engine::LARGEST_SMALL;
use super::{Gpu, Temporary, accelerator, from_compiler, lock};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::error::or_raise;
use crate::kernels::Scale;
use crate::kernels::blocks::Blocks;
use crate::kernels::tile::Shape;
use crate::operand::Band;
use crate::{Element, Number, Operand, Result, View};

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
        if is_whole
            && is_plain
            && a.element.is_field()
            && c.rows.max(c.columns).max(a.columns) <= LARGEST_SMALL
        {
            return self.reading(a, |a| self.multiply_small(alpha, a, b, beta, c));
        }
        if c.element.is_complex() {
            return self.multiply_complex(band, alpha, [a, b], beta, c);
        }
        if is_whole && (alpha, beta) == (ONE, ZERO) && self.has_no_gaps(c) {
            return self.multiply_real(a, b, c);
        }
        let sums = self.temporary(c.element.join(c.element), c.shape());
        self.multiply_real(a, b, *sums);
        self.combine_in(band, alpha, *sums, beta, c);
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
        let most = if c.rows >= 24 { 8 } else { 4 } / element.parts();
        let columns =
            (1..=most).rev().find(|&columns| c.columns.is_multiple_of(columns)).unwrap_or(1);
        let shape = Shape {
            element,
            lanes: lanes as u8,
            vectors: 1,
            columns: columns as u8,
            is_masked: false,
        };
        let recipe = Blocks::Product {
            shape,
            conjugated: [false, b.is_conjugated],
            scales: [alpha, beta].map(Scale::of),
        };
        let arguments = [
            &[self.count, c.rows, c.columns, a.columns].map(|size| size as i64)[..],
            &element.bits(alpha),
            &element.bits(beta),
        ];
        // SAFETY: the tiles cover `c` exactly, and `a` and `c` are aligned to their lanes.
        unsafe {
            self.launch(
                recipe,
                height / lanes * c.columns / columns * self.count,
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
