//! Work on each pair of elements of two matrices: copies, conversions, packing, sums, swaps and rotations.

use seamweld_kernel::{Kernel, Target, Unary};

use super::{
    Factor, Int, Lanes, Place, Recipe, Scale, along, arguments, buffer, in_groups, lanes, repeat,
    when, write_within,
};
use crate::Element;

/// What is done to an element `x` of the source and `y` of the target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Action {
    /// `y = first * x + second * y`
    Combine,
    /// `y = first`
    Fill,
    /// `y = x * y`
    Multiply,
    Swap,
    /// `x, y = first * x + second * y, third * x + fourth * y`
    Rotate,
}

/// The arithmetic of an elementwise kernel, on any device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Formula {
    pub action: Action,
    pub source: Element,
    pub target: Element,
    pub is_conjugated: bool,
    /// Of the first and fourth factor, and of the other two.
    pub scales: [Scale; 2],
}

impl Formula {
    /// The type that it computes in, and takes its factors in.
    #[inline]
    pub fn field(self) -> Element {
        self.target.join(self.source)
    }

    /// Takes the four factors from the call's next arguments.
    pub fn factors(self) -> [Factor; 4] {
        [0, 1, 1, 0].map(|kind| self.scales[kind].argument(self.field()))
    }

    /// Updates `y`, and `x` if that changes too. `read` gives the source's elements.
    pub fn apply(
        self,
        factors: [Factor; 4],
        read: impl FnOnce() -> Lanes,
        [x, y]: [Place; 2],
        mask: Option<Lanes>,
    ) {
        let dtype = self.field().dtype();
        let source = || read().cast(dtype).conj_if(self.is_conjugated);
        let target = || y.load(mask).cast(dtype);
        let result = match self.action {
            Action::Combine => factors[1].add_to(factors[0].add_to(None, source), target),
            Action::Fill => Some(factors[0].value),
            Action::Multiply => Some(target() * source()),
            Action::Swap => {
                let (source, target) = (source(), target());
                x.store(target.conj_if(self.is_conjugated), mask);
                Some(source)
            }
            Action::Rotate => {
                let (source, target) = (source(), target());
                let [first, second] = [0, 2].map(|row| {
                    factors[row + 1].add_to(factors[row].add_to(None, || source), || target)
                });
                x.store(first.expect("a rotation has no factor that is left out"), mask);
                second
            }
        };
        let mut result = result.unwrap_or_else(|| Lanes::zero(self.field()));
        if self.target.dtype().is_integer() {
            result = result.unary(Unary::Round).max(f64::from(i32::MIN)).min(f64::from(i32::MAX));
        }
        // A store rounds to 16 bits by itself.
        let is_narrow = self.target.bytes() == 2;
        y.store(if is_narrow { result } else { result.cast(self.target.dtype()) }, mask);
    }
}

/// How the source lies, where the target has contiguous columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Walk {
    /// Its columns are contiguous too.
    Dense,
    /// Its columns are contiguous, but run backwards.
    Reversed,
    /// Each column repeats one element.
    Repeated,
    /// Its rows are contiguous.
    Transposed,
    /// Anything else, or the target's columns are not contiguous: an element at a time.
    Strided,
}

/// Buffers: the source and the target. Arguments: both steps of each buffer, rows, columns, the band's diagonals
/// below and above, and the factors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Elementwise {
    pub formula: Formula,
    pub walk: Walk,
    /// Whether anything lies outside the band.
    pub is_banded: bool,
    /// The most lanes that are of use.
    pub lanes: u8,
}

struct Matrices {
    recipe: Elementwise,
    places: [Place; 2],
    rows: Int,
    columns: Int,
    row_steps: [Int; 2],
    column_steps: [Int; 2],
    below: Int,
    above: Int,
    factors: [Factor; 4],
}

impl Recipe for Elementwise {
    fn write(self, target: Target) -> Kernel {
        write_within(target, self.formula.field(), self.lanes, || {
            let places = [self.formula.source, self.formula.target].map(buffer);
            let [x_row, x_column, y_row, y_column, rows, columns, below, above] = arguments();
            let matrices = Matrices {
                recipe: self,
                places,
                rows,
                columns,
                row_steps: [x_row, y_row],
                column_steps: [x_column, y_column],
                below,
                above,
                factors: self.formula.factors(),
            };
            match self.walk {
                Walk::Transposed => matrices.by_squares(),
                _ => repeat((0, columns), 1, |column| matrices.column(column)),
            }
        })
    }
}

impl Matrices {
    /// The rows of the band in the columns from `first` to `last`.
    fn rows_of(&self, first: Int, last: Int) -> (Int, Int) {
        if !self.recipe.is_banded {
            return (0.into(), self.rows);
        }
        ((first - self.above).max(0), (last + self.below + 1).min(self.rows))
    }

    fn column(&self, column: Int) {
        let Elementwise { formula, walk, .. } = self.recipe;
        let (parts, (start, end)) = (formula.target.parts(), self.rows_of(column, column));
        let [x, y] = [0, 1].map(|side| self.places[side] + column * self.column_steps[side]);
        if walk == Walk::Strided {
            return in_groups((start, end), 4, |first, count| {
                let starts = [x + first * self.row_steps[0], y + first * self.row_steps[1]];
                for row in 0..count {
                    let [x, y] = [0, 1].map(|side| starts[side].at(self.row_steps[side] * row));
                    let mask = Some(Lanes::between(0, parts));
                    let read = || if parts == 1 { x.splat() } else { x.load(mask) };
                    formula.apply(self.factors, read, [x, y], mask);
                }
            });
        }
        let repeated = (walk == Walk::Repeated).then(|| x.splat());
        along((start * parts, end * parts), 4, &[], |piece, _| {
            let reversed = || {
                let (last, rest) = (lanes() - parts, end * parts - piece.at);
                let mask = piece.mask.map(|_| Lanes::between(Int::from(lanes()) - rest, lanes()));
                let elements = x.at(piece.at * -1 - last).load(mask);
                elements.shuffle(elements, |lane| lane ^ last)
            };
            let (x, y) = (x.at(piece.at), y.at(piece.at));
            let read = || match walk {
                Walk::Reversed => reversed(),
                _ => repeated.unwrap_or_else(|| x.load(piece.mask)),
            };
            formula.apply(self.factors, read, [x, y], piece.mask);
        });
    }

    /// Goes along a few of the source's rows at a time, so that its lines are read whole and in order.
    fn by_squares(&self) {
        let side = lanes() / self.recipe.formula.target.parts();
        if self.recipe.is_banded {
            return repeat((0, self.rows), side, |row| {
                let touched =
                    ((row - self.below).max(0), (row + side + self.above).min(self.columns));
                repeat(touched, side, |column| {
                    let is_whole = (row + side - 1).less(self.rows.min(column + self.below + 1))
                        & (column + side - 1).less(self.columns.min(row + self.above + 1));
                    when(is_whole, || self.square(row, column, [false; 2]));
                    when(is_whole.equal(0), || self.square(row, column, [true; 2]));
                });
            });
        }
        // At each edge the masks are the same all along, which is most of a thin matrix.
        let [rows, columns] = [self.rows, self.columns].map(|length| length / side * side);
        let strip = |row: Int, is_short: bool| {
            repeat((0, columns), side, |column| self.square(row, column, [is_short, false]));
            when(columns.less(self.columns), || self.square(row, columns, [is_short, true]));
        };
        repeat((0, rows), side, |row| strip(row, false));
        when(rows.less(self.rows), || strip(rows, true));
    }

    /// A square that may lack some rows, and some columns.
    fn square(&self, row: Int, column: Int, [is_short, is_narrow]: [bool; 2]) {
        let (formula, [x, y]) = (self.recipe.formula, self.places);
        let parts = formula.target.parts();
        let mask = is_narrow.then(|| Lanes::between(0, (self.columns - column) * parts));
        let corner = x + row * self.row_steps[0] + column * parts;
        let lines = (0..lanes() / parts).map(|line| {
            let line = if is_short { (self.rows - row - 1).min(line) } else { line.into() };
            corner.at(line * self.row_steps[0]).load(mask).cast(formula.field().dtype())
        });
        let corner = y + column * self.column_steps[1] + row * parts;
        for (line, elements) in Lanes::transpose(&lines.collect::<Vec<_>>()).into_iter().enumerate()
        {
            let mask = is_short.then(|| {
                let (start, end) = self.rows_of(column + line, column + line);
                let start = if self.recipe.is_banded { (start - row) * parts } else { start };
                Lanes::between(start, (end - row) * parts)
            });
            let is_there =
                if is_narrow && line > 0 { (column + line).less(self.columns) } else { 1.into() };
            let y = corner.at(self.column_steps[1] * line);
            when(is_there, || formula.apply(self.factors, || elements, [x, y], mask));
        }
    }
}
