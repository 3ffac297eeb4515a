//! Work on each pair of elements of two matrices: copies, conversions, packing, sums, swaps and rotations.

use seamweld_kernel::{Kernel, Target, Unary};

use super::{
    Factor, Int, Lanes, Piece, Place, Recipe, Scale, along, arguments, buffer, in_groups, lanes,
    repeat, when, write_within,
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

    /// Whether an element takes four multiplications or more.
    #[inline]
    pub fn is_heavy(self) -> bool {
        self.action == Action::Rotate
            || self.action == Action::Combine && self.scales == [Scale::Complex; 2]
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
        let (source, target) = self.results(factors, read, || y.load(mask));
        source.inspect(|&source| x.store(source, mask));
        y.store(target, mask);
    }

    /// The new elements of the source, if it changes, and of the target. `read` and `held` give the old ones.
    fn results(
        self,
        factors: [Factor; 4],
        read: impl FnOnce() -> Lanes,
        held: impl FnOnce() -> Lanes,
    ) -> (Option<Lanes>, Lanes) {
        let dtype = self.field().dtype();
        let source = || read().cast(dtype).conj_if(self.is_conjugated);
        let target = || held().cast(dtype);
        let (changed, result) = match self.action {
            Action::Combine => (None, factors[1].add_to(factors[0].add_to(None, source), target)),
            Action::Fill => (None, Some(factors[0].value)),
            Action::Multiply => (None, Some(target() * source())),
            Action::Swap => {
                let (source, target) = (source(), target());
                (Some(target.conj_if(self.is_conjugated)), Some(source))
            }
            Action::Rotate => {
                let (source, target) = (source(), target());
                let [first, second] = [0, 2].map(|row| {
                    factors[row + 1].add_to(factors[row].add_to(None, || source), || target)
                });
                (Some(first.expect("a rotation has no factor that is left out")), second)
            }
        };
        let mut result = result.unwrap_or_else(|| Lanes::zero(self.field()));
        if self.target.dtype().is_integer() {
            result = result.unary(Unary::Round).max(f64::from(i32::MIN)).min(f64::from(i32::MAX));
        }
        // A store rounds to 16 bits by itself.
        let is_narrow = self.target.bytes() == 2;
        (changed, if is_narrow { result } else { result.cast(self.target.dtype()) })
    }
}

/// How the source lies, where the target has contiguous columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Walk {
    /// Its columns are contiguous too.
    Dense,
    /// The same for one column, whose first elements go apart so that no later store straddles two cache lines.
    Aligned,
    /// Its columns are contiguous, but run backwards.
    Reversed,
    /// Each column repeats one element.
    Repeated,
    /// Its rows are contiguous.
    Transposed,
    /// The same, where the target's columns are so far apart that a row of it falls into few sets of the cache.
    TransposedDownward,
    /// Anything else, or the target's columns are not contiguous: an element at a time.
    Strided,
    /// The same two at a time, which halves the arithmetic. They are of one field, and none comes twice.
    Paired,
}

/// Buffers: the source and the target. Arguments: both steps of each buffer, rows, columns, the band's diagonals
/// below and above, the factors, and the target's address in elements.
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
    address: Int,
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
                address: arguments::<1>()[0],
            };
            match self.walk {
                Walk::Transposed => matrices.by_squares(false),
                Walk::TransposedDownward => matrices.by_squares(true),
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
        if matches!(walk, Walk::Strided | Walk::Paired) {
            return self.by_elements([x, y], (start, end));
        }
        let repeated = (walk == Walk::Repeated).then(|| x.splat());
        let visit = |piece: Piece| {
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
        };
        let mut start = start * parts;
        if walk == Walk::Aligned {
            let skew = (self.address * parts) & (lanes() - 1);
            visit(Piece { at: skew * -1, mask: Some(Lanes::between(skew, lanes())), copy: 0 });
            start = skew * -1 + lanes();
        }
        along((start, end * parts), 4, &[], |piece, _| visit(piece));
    }

    fn by_elements(&self, columns: [Place; 2], rows: (Int, Int)) {
        let Elementwise { formula, walk, .. } = self.recipe;
        let mask = Some(Lanes::between(0, formula.target.parts()));
        // Each offset in a group takes a register for each operand.
        let is_alone = formula.action == Action::Combine && formula.scales[0] == Scale::Zero;
        in_groups(rows, if is_alone { 8 } else { 4 }, |first, count| {
            let places = |row: usize| {
                [0, 1].map(|side| {
                    (columns[side] + first * self.row_steps[side]).at(self.row_steps[side] * row)
                })
            };
            if walk == Walk::Paired && count > 1 {
                return (0..count)
                    .step_by(2)
                    .for_each(|row| self.pair([places(row), places(row + 1)]));
            }
            for [x, y] in (0..count).map(places) {
                let read = || if formula.target.is_complex() { x.load(mask) } else { x.splat() };
                formula.apply(self.factors, read, [x, y], mask);
            }
        });
    }

    /// Does two elements, given the places of each in the source and the target.
    fn pair(&self, [first, second]: [[Place; 2]; 2]) {
        let (formula, parts) = (self.recipe.formula, self.recipe.formula.target.parts());
        let one = |place: Place| place.load(Some(Lanes::between(0, parts)));
        let both = |side: usize| one(first[side]).beside_first(one(second[side]));
        let (source, target) = formula.results(self.factors, || both(0), || both(1));
        for (side, elements) in source.map(|source| (0, source)).into_iter().chain([(1, target)]) {
            first[side].store_one(elements);
            second[side].store_one(elements.shuffle(elements, |lane| lane ^ parts));
        }
    }

    /// Goes along a few of the source's rows at a time, so that its lines are read whole and in order; or else down
    /// a few of the target's columns.
    fn by_squares(&self, is_downward: bool) {
        fn turned<T>(turns: bool, [a, b]: [T; 2]) -> [T; 2] {
            if turns { [b, a] } else { [a, b] }
        }
        let side = lanes() / self.recipe.formula.target.parts();
        let [lines, length] = turned(is_downward, [self.rows, self.columns]);
        let [before, after] = turned(is_downward, [self.below, self.above]);
        let square = |line: Int, at: Int, are_cut: [bool; 2]| {
            let [row, column] = turned(is_downward, [line, at]);
            self.square(row, column, turned(is_downward, are_cut));
        };
        if self.recipe.is_banded {
            return repeat((0, lines), side, |line| {
                let start = (line - before).max(0);
                let end = (line + side + after).min(length).max(start);
                let up_to = |limit: Int| start + (limit - start).max(0) / side * side;
                let first = up_to(line - before + 2 * (side - 1)).min(end);
                let last = (line + side - 1)
                    .less(lines)
                    .choose(up_to(length.min(line + after + 1)), 0)
                    .max(first);
                repeat((first, last), side, |at| square(line, at, [false; 2]));
                repeat((0, 2), 1, |is_late| {
                    let edge = (is_late.choose(last, start), is_late.choose(end, first));
                    repeat(edge, side, |at| square(line, at, [true; 2]));
                });
            });
        }
        // At each edge the masks are the same all along, which is most of a thin matrix.
        let [whole_lines, whole] = [lines, length].map(|length| length / side * side);
        let strip = |line: Int, is_cut: bool| {
            repeat((0, whole), side, |at| square(line, at, [is_cut, false]));
            when(whole.less(length), || square(line, whole, [is_cut, true]));
        };
        repeat((0, whole_lines), side, |line| strip(line, false));
        when(whole_lines.less(lines), || strip(whole_lines, true));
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
        let lines = Lanes::transpose(&lines.collect::<Vec<_>>());
        let target = |line: usize| {
            let mask = is_short.then(|| {
                let (start, end) = self.rows_of(column + line, column + line);
                let start = if self.recipe.is_banded { (start - row) * parts } else { start };
                Lanes::between(start, (end - row) * parts)
            });
            (corner.at(self.column_steps[1] * line), mask)
        };
        if is_short && !is_narrow {
            // A load would wait for the masked store of the column before, if that reaches into its own.
            let result = |(line, &elements): (usize, &Lanes)| {
                let (y, mask) = target(line);
                (y, formula.results(self.factors, || elements, || y.load(mask)).1, mask)
            };
            let results: Vec<_> = lines.iter().enumerate().map(result).collect();
            return results.into_iter().for_each(|(y, result, mask)| y.store(result, mask));
        }
        for (line, elements) in lines.into_iter().enumerate() {
            let is_there =
                if is_narrow && line > 0 { (column + line).less(self.columns) } else { 1.into() };
            let (y, mask) = target(line);
            when(is_there, || formula.apply(self.factors, || elements, [x, y], mask));
        }
    }
}
