//! A GPU as an engine: the launches of its own kernels.

use seamweld_kernel::block::WARP;

use super::{Gpu, Temporary};
use crate::call::{Call, Outcome};
use crate::cpu::pieces;
use crate::element::{ONE, ZERO};
use crate::engine::{Engine, Terms};
use crate::kernels::blocks::{Blocks, Cut, SQUARE, Solver, THREADS};
use crate::kernels::reduce::Reduction;
use crate::operand::{Band, Storage};
use crate::queue::Request;
use crate::routine::Family;
use crate::step::{Step, Tally};
use crate::{Element, Number, Operand, Routine, Structure, Triangle, View};

/// The largest matrix whose rows fit the threads of a warp.
pub(super) const LARGEST_SMALL: usize = 32;
/// Measured on an H100: a larger triangle is sooner solved in halves, with a product between them.
const LARGEST_SOLVE: usize = 256;
/// The most elements of one reduction, so that their positions fit 32 bits.
const LONGEST_REDUCTION: usize = 1 << 29;

/// Whether the native back end of a GPU serves a request.
pub(crate) fn has(request: Request) -> bool {
    use Routine::*;
    let first = request.call.map(|call| call.operands()[0]);
    match request.routine {
        // With an empty matrix there is at most a vector to scale.
        routine if first.is_some_and(|a| a.view.is_empty()) => !matches!(routine, Gels | Gesvd),
        Potrf | Getrf => {
            request.order <= LARGEST_SMALL && first.is_none_or(|a| a.view.rows == a.view.columns)
        }
        Gbmv | Sbmv | Spmv | Hbmv | Hpmv | Tbmv | Tpmv | Tbsv | Tpsv | Spr | Hpr | Spr2 | Hpr2 => {
            false
        }
        routine => {
            routine.family() != Family::Lapack && first.is_none_or(|a| a.storage == Storage::Full)
        }
    }
}

impl Engine for Gpu {
    type Temporary = Temporary;

    fn temporary(self, element: Element, shape: [usize; 2]) -> Temporary {
        self.allocate(element, shape)
    }

    fn terms_of(self, a: &View) -> Terms {
        Terms::mirrored_if_cached(a.shape())
    }

    fn step(self, step: &Step) {
        let (Step { formula, source, target, band, .. }, piece) =
            (*step, Blocks::piece(step.formula.field()));
        let [rows, columns] = target.shape();
        let (cut, threads) = if band.covers(target.shape())
            && [source, target].iter().all(|view| view.is_aligned(piece, self.count))
        {
            (Cut::Pieces, (rows * target.element.parts()).div_ceil(piece) * columns)
        } else if rows.min(columns) >= SQUARE && !source.has_dense_columns() {
            (Cut::Squares, rows.div_ceil(SQUARE) * columns.div_ceil(SQUARE) * THREADS)
        } else {
            (Cut::Elements, rows * columns)
        };
        let arguments = [&[self.count as i64][..], &step.arguments()].concat();
        // SAFETY: the views have one shape, and are aligned if pieces are moved.
        unsafe {
            self.launch(
                Blocks::Elementwise { formula, cut },
                threads * self.count,
                &[source, target],
                &arguments,
            )
        };
    }

    fn reduce(self, reduction: Reduction, vectors: [View; 2], factor: f64) -> Tally {
        let (real, piece) = (reduction.field.real(), Blocks::piece(reduction.field));
        let of_rows = |rows: std::ops::Range<usize>| {
            let [x, y] = vectors.map(|vector| vector.rows(rows.clone()));
            let blocks = rows.len().div_ceil(4 * piece * THREADS).min(self.resident_blocks());
            let (sums, is_wide) = (
                self.temporary(real, [2, blocks]),
                x.is_aligned(piece, 1) && y.is_aligned(piece, 1),
            );
            let arguments = [rows.len() as i64, blocks as i64, real.bits(factor.into())[0], 0];
            // SAFETY: the vectors have that length, and there is a column of sums for each block.
            unsafe {
                self.launch(
                    Blocks::Reduce { reduction, is_wide },
                    blocks * THREADS,
                    &[x, y, *sums],
                    &arguments,
                )
            };
            let words: Vec<u64> = self.fetch(View { rows: 2 * blocks, columns: 1, ..*sums });
            let tally = |words: &[u64]| {
                Tally::read(reduction, [words[0], words[words.len() - 1]], rows.start)
            };
            words.chunks(words.len() / blocks).map(tally).reduce(Tally::merge)
        };
        let tallies = pieces(0..vectors[0].rows, LONGEST_REDUCTION).filter_map(of_rows);
        tallies.reduce(Tally::merge).expect("the vector is not empty")
    }

    fn product(self, band: Band, alpha: Number, factors: [&Operand; 2], beta: Number, c: View) {
        self.multiply_operands(band, alpha, factors, beta, c);
    }

    fn add_product_of_bytes(
        self,
        alpha: Number,
        [a, b]: [View; 2],
        offsets: [Number; 2],
        sums: View,
    ) {
        // So many products of differences of bytes add up exactly in `f32`.
        const EXACT_DEPTH: usize = 256;
        let part = self.temporary(Element::F32, sums.shape());
        for steps in pieces(0..a.columns, EXACT_DEPTH) {
            let [a, b] = [(a.columns(steps.clone()), offsets[0]), (b.rows(steps), offsets[1])].map(
                |(bytes, offset)| {
                    let floats = self.temporary(Element::F32, bytes.shape());
                    self.fill(-offset, *floats);
                    self.combine(ONE, bytes, ONE, *floats);
                    floats
                },
            );
            self.multiply(ONE, *a, *b, ZERO, *part);
            self.combine(alpha, *part, ONE, sums);
        }
    }

    fn is_block(self, solves: bool, x: View) -> bool {
        !solves || x.columns <= LARGEST_SOLVE
    }

    fn triangular_block(self, solves: bool, a: &Operand, x: View) {
        if !solves {
            return self.multiply_in(Band::ALL, ONE, &(*self.copied(x)).into(), a, ZERO, x);
        }
        let (u, x) = if a.stored() == Triangle::Upper {
            (a.view, x)
        } else {
            (a.view.flip(), x.flip_columns())
        };
        let (element, is_unit) = (x.element, a.structure == Structure::UnitTriangular);
        if x.columns > LARGEST_SMALL {
            return self.solve_wide(u, is_unit, x);
        }
        let recipe = Blocks::Solve { element, is_unit, is_conjugated: u.is_conjugated };
        let arguments = [self.count, x.rows, x.columns].map(|size| size as i64);
        // SAFETY: `u` has a row and a column for each column of `x`.
        unsafe { self.launch(recipe, x.rows * self.count, &[u, x], &arguments) };
    }
}

impl Gpu {
    /// `x = x / u` for an upper triangle of up to [`LARGEST_SOLVE`] columns.
    fn solve_wide(self, u: View, is_unit: bool, x: View) {
        /// Measured on an H100: from this many rows on, a warp for each would be bound by their loads of `u`.
        const MANY_ROWS: usize = 1024;
        let rows = if x.rows * self.count < MANY_ROWS { 1 } else { 2 };
        let turns = x.columns.div_ceil(WARP).next_power_of_two();
        let solver = Solver { element: x.element, rows: rows as u8, turns: turns as u8, is_unit };
        let lines = self.temporary(x.element, solver.lines());
        self.copy(u.t(), lines.block(0..u.rows, 0..u.rows));
        let threads = WARP * x.rows.div_ceil(rows) * self.count;
        let arguments = [self.count, x.rows, x.columns].map(|size| size as i64);
        // SAFETY: the lines have the shape that the solver asks for, and it has turns for all the columns.
        unsafe { self.launch(Blocks::WideSolve(solver), threads, &[*lines, x], &arguments) };
    }

    /// Enough blocks to keep the memory busy.
    fn resident_blocks(&self) -> usize {
        self.card().map_or(2, |card| 8 * card.multiprocessors)
    }

    pub(crate) fn run(self, call: &Call) -> Outcome {
        let gpu = Self { count: call.count, ..self };
        let (family, infos) = (call.routine.family(), call.infos.map(|infos| infos.operand.view));
        if call.views()[0].is_empty()
            && matches!(family, Family::Lapack | Family::TriangleVector | Family::SymmetricOuter)
        {
            infos.inspect(|&infos| self.clear(infos));
            return Outcome::default();
        }
        let Some(infos) = infos.filter(|_| family == Family::Lapack) else {
            return crate::native::run_blas(gpu, call);
        };
        let ([a, pivots, ..], is_lu) = (call.views(), call.routine == Routine::Getrf);
        // The factors of a conjugate are the conjugates of the factors, so conjugation needs no attention.
        let a = a.t_if(!is_lu && call.operands()[0].stored() == Triangle::Upper);
        let recipe = Blocks::Factor { element: a.element, order: a.rows as u8, pivots: is_lu };
        let (threads, views) = (
            a.rows.next_power_of_two() * call.count,
            [a, infos, if is_lu { pivots } else { infos }],
        );
        // SAFETY: each matrix is square and small, and has an info, and pivots if they are made.
        unsafe { gpu.launch(recipe, threads, &views, &[call.count as i64]) };
        Outcome::default()
    }

    /// `arguments` gives the stream's, for rounds that are so many blocks of outputs apart.
    #[cfg(feature = "rng")]
    pub(crate) fn fill_randomly(
        self,
        stream: crate::kernels::stream::Stream,
        out: View,
        skipped: usize,
        arguments: &dyn Fn(usize) -> Vec<i64>,
    ) {
        let blocks = (out.rows + skipped).div_ceil(16 * THREADS).min(self.resident_blocks());
        let recipe = Blocks::Random { stream, is_wide: skipped == 0 && out.is_aligned(4, 1) };
        // SAFETY: the kernel stores the elements of `out`, and masks those before and after.
        unsafe {
            self.launch(
                recipe,
                blocks * THREADS,
                &[out],
                &[vec![blocks as i64], arguments(blocks * 4 * THREADS)].concat(),
            )
        };
    }
}
