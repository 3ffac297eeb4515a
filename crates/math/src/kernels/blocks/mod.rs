//! The kernels of a GPU. Their arithmetic is the CPU's; what is here is how threads share the work.
//!
//! Each buffer comes with four arguments, before all others: where its view starts in it, and the view's steps
//! between rows, columns and matrices.

mod factor;
mod product;
mod solve;

use seamweld_kernel::block::{Block, PIECE_BYTES, WARP};
use seamweld_kernel::{Builder, Kernel};

use super::elementwise::Formula;
use super::reduce::Reduction;

use super::{Int, Lanes, Place, arguments, buffer, build, fold, lanes, when, write};
use crate::Element;
pub use product::Tile;
pub use solve::Solver;

pub const THREADS: usize = 256;
/// The side of the square of elements that a block copies where it cannot take whole pieces.
pub const SQUARE: usize = 16;
pub const SHARED_BYTES: usize = THREADS / WARP * 2 * PIECE_BYTES;

/// A kernel. One that is wide moves a piece at a time, and needs every view aligned to that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Blocks {
    /// Buffers: the source and the target. Arguments: the matrices, and those of the step.
    Elementwise { formula: Formula, cut: Cut },
    /// Buffers: two vectors, and two parts for each block. Arguments: the length, the blocks and the factor.
    Reduce { reduction: Reduction, is_wide: bool },
    /// A thread for each tile. Buffers: a, b and c. Arguments: the matrices, rows, columns, depth, alpha and beta.
    Product(Tile),
    /// `x = x / u`, with a thread for each row of `x`, which has at most [`WARP`] columns.
    /// Buffers: u and x. Arguments: the matrices, rows and columns.
    Solve { element: Element, is_unit: bool, is_conjugated: bool },
    /// The same for more columns, with a warp for a few rows. `u` is laid out as [`Solver::lines`] says.
    WideSolve(Solver),
    /// A thread for each row. Buffers: a, the infos and the pivots. Arguments: the matrices.
    Factor { element: Element, order: u8, pivots: bool },
    /// Arguments: the blocks, and those of the stream.
    #[cfg(feature = "rng")]
    Random { stream: super::stream::Stream, is_wide: bool },
}

/// What a thread of an elementwise kernel takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cut {
    /// A piece of a column, all of which is in the band.
    Pieces,
    /// An element, down the columns.
    Elements,
    /// An element of its block's square, so that rows and columns are both read in runs.
    Squares,
}

/// A view in a kernel.
#[derive(Clone, Copy)]
struct Array {
    start: Place,
    steps: [Int; 3],
}

impl Array {
    /// Its start and its steps between columns and matrices are multiples of `multiple` parts.
    fn new(element: Element, multiple: usize) -> Self {
        let (place, [start, row_step, column_step, batch_step]) = (buffer(element), arguments());
        // Saying so by a mask keeps the sign, and lets the emitter see the alignment.
        let aligned = |parts: Int| parts & -(multiple as i32);
        Self {
            start: place + aligned(start),
            steps: [row_step, aligned(column_step), aligned(batch_step)],
        }
    }

    fn at(&self, matrix: Int, row: impl Into<Int>, column: impl Into<Int>) -> Place {
        self.column(matrix, column) + row.into() * self.steps[0]
    }

    fn column(&self, matrix: Int, column: impl Into<Int>) -> Place {
        self.start + matrix * self.steps[2] + column.into() * self.steps[1]
    }
}

fn thread() -> Int {
    Int(build(Builder::thread))
}

fn block() -> Int {
    Int(build(Builder::tile))
}

/// A number as its digits in these bases, lowest first, and what is left.
fn digits(number: Int, [first, second]: [Int; 2]) -> [Int; 3] {
    [number % first, number / first % second, number / first / second]
}

/// The same vector of another thread of the warp.
fn exchange(lanes: Lanes, source: Int) -> Lanes {
    lanes.like(build(|builder| builder.exchange(lanes.vector, source.0)))
}

/// Joins the states of each group of `threads` threads, and gives all of them the result.
fn join_threads(
    threads: usize,
    state: Vec<Lanes>,
    merge: impl Fn(&[Lanes], &[Lanes]) -> Vec<Lanes>,
) -> Vec<Lanes> {
    (0..threads.ilog2()).map(|level| 1_usize << level).fold(state, |state, distance| {
        let own = thread() % WARP;
        let partner = own + distance - (own & distance) * 2;
        merge(&state, &state.iter().map(|&lanes| exchange(lanes, partner)).collect::<Vec<_>>())
    })
}

impl Blocks {
    /// The lanes of a wide kernel for these types.
    pub fn piece(field: Element) -> usize {
        PIECE_BYTES / field.real().bytes()
    }

    pub fn write(self) -> Kernel {
        let width = match self {
            Self::Elementwise { formula, cut: Cut::Pieces } => Self::piece(formula.field()),
            Self::Elementwise { formula, .. } => formula.target.parts(),
            Self::Reduce { reduction, is_wide } => {
                if is_wide {
                    Self::piece(reduction.field)
                } else {
                    2
                }
            }
            Self::Product(tile) => tile.lanes.into(),
            Self::Solve { element, .. }
            | Self::WideSolve(Solver { element, .. })
            | Self::Factor { element, .. } => element.parts(),
            #[cfg(feature = "rng")]
            Self::Random { .. } => 4,
        };
        // Kernels that keep no row or tile wait for memory, and need the threads more than the registers.
        let residents = match self {
            Self::Solve { .. }
            | Self::WideSolve(_)
            | Self::Factor { element: Element::C64, .. } => 1,
            Self::Factor { .. } | Self::Product(_) => 2,
            _ => 4,
        };
        let block = Block { threads: THREADS, residents, ..Block::default() };
        write(Builder::for_block(width, block), || match self {
            Self::Elementwise { formula, cut } => elementwise(formula, cut),
            Self::Reduce { reduction, is_wide } => reduce(reduction, is_wide),
            Self::Product(tile) => product::write(tile),
            Self::Solve { element, is_unit, is_conjugated } => {
                solve::narrow(element, is_unit, is_conjugated)
            }
            Self::WideSolve(solver) => solver.write(),
            Self::Factor { element, order, pivots } => factor::write(element, order.into(), pivots),
            #[cfg(feature = "rng")]
            Self::Random { stream, is_wide } => {
                let (out, [blocks, end, skipped]) =
                    (Array::new(stream.element, if is_wide { 4 } else { 1 }), arguments());
                let first = self::block() * (4 * THREADS) + thread();
                let share = super::stream::Share {
                    first,
                    spread: THREADS,
                    stride: blocks * (4 * THREADS),
                    together: 1,
                    is_alone: false,
                    converts_wide: true,
                };
                stream.fill(
                    if is_wide { out.start } else { out.start + (Int::from(0) - skipped) },
                    [end, skipped],
                    share,
                );
            }
        })
    }
}

fn elementwise(formula: Formula, cut: Cut) {
    let multiple = if cut == Cut::Pieces { lanes() } else { 1 };
    let arrays = [formula.source, formula.target].map(|element| Array::new(element, multiple));
    let ([count, rows, columns, below, above], factors) = (arguments(), formula.factors());
    let index = block() * THREADS + thread();
    if cut == Cut::Pieces {
        let height = rows * formula.target.parts();
        let [piece, column, matrix] = digits(index, [(height + lanes() - 1) / lanes(), columns]);
        let (places, rest) = (
            arrays.map(|array| array.column(matrix, column) + piece * lanes()),
            height - piece * lanes(),
        );
        for (is_this, mask) in [
            (Int::from(lanes() - 1).less(rest), None),
            (rest.less(lanes()), Some(Lanes::between(0, rest))),
        ] {
            when(matrix.less(count) & is_this, || {
                formula.apply(factors, || places[0].load(mask), places, mask)
            });
        }
        return;
    }
    let [row, column, matrix] = if cut == Cut::Squares {
        let [down, across, matrix] =
            digits(block(), [rows, columns].map(|length| (length + SQUARE - 1) / SQUARE));
        [down * SQUARE + thread() % SQUARE, across * SQUARE + thread() / SQUARE, matrix]
    } else {
        digits(index, [rows, columns])
    };
    let is_inside = matrix.less(count) & row.less(rows) & column.less(columns);
    when(is_inside & (row - column - 1).less(below) & (column - row - 1).less(above), || {
        let places = arrays.map(|array| array.at(matrix, row, column));
        formula.apply(factors, || places[0].load(None), places, None);
    });
}

fn reduce(reduction: Reduction, is_wide: bool) {
    let (element, parts, start) = (reduction.element, reduction.element.parts(), reduction.start());
    let vectors =
        [element; 2].map(|element| Array::new(element, if is_wide { lanes() } else { 1 }));
    let (out, [length, blocks]) = (Array::new(reduction.field.real(), 1), arguments());
    let (factor, integers) = (Lanes::argument(reduction.field.real()), start[0].signed().dtype);
    let (width, own, stride) =
        (if is_wide { lanes() } else { parts }, block() * THREADS + thread(), blocks * THREADS);
    let absorb = |index: Int, mask: Option<Lanes>, mut state: Vec<Lanes>| {
        let load = |side: usize| {
            (vectors[side].start
                + if is_wide { index * width } else { index * vectors[side].steps[0] })
            .load(mask)
        };
        reduction.absorb(
            &mut state,
            load,
            (Lanes::indices(integers) + Lanes::splat(integers, index * width), mask),
            factor,
        );
        state
    };
    let whole = length * parts / width;
    let (trips, mask) =
        ((whole - own + stride - 1) / stride, (!is_wide).then(|| Lanes::between(0, parts)));
    let state = fold((0, trips), 1, &start, |trip, state| absorb(own + trip * stride, mask, state));
    let rest = own.equal(whole % stride).choose(length * parts - whole * width, 0);
    let state = absorb(whole, Some(Lanes::between(0, rest)), state);
    let state = join_threads(WARP, state, |a, b| reduction.merge(a, b));
    let shared = Place::new(build(Builder::scratch), reduction.field.real());
    let slot = |warp: Int, vector: usize| shared + (warp * 2 + vector) * lanes();
    when((thread() % WARP).equal(0), || {
        state
            .iter()
            .enumerate()
            .for_each(|(at, &lanes)| slot(thread() / WARP, at).store(lanes, None))
    });
    build(Builder::barrier);
    when(thread().equal(0), || {
        let of_warp = |warp: usize| {
            state
                .iter()
                .enumerate()
                .map(|(at, own)| own.like(slot(warp.into(), at).load(None).vector))
                .collect::<Vec<_>>()
        };
        let whole = (1..THREADS / WARP)
            .fold(state.clone(), |whole, warp| reduction.merge(&whole, &of_warp(warp)));
        out.column(0.into(), block()).store(reduction.finish(&whole), Some(Lanes::between(0, 2)));
    });
}
