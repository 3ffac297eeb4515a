//! `x = x / u` by substitution. The rows of `x` stay in registers, so that no load waits for a store.

use seamweld_kernel::block::WARP;

use super::{Array, THREADS, block, digits, exchange, thread};
use crate::Element;
use crate::kernels::{Int, Lanes, Place, arguments, fold, lanes, provided};

pub(super) fn narrow(element: Element, is_unit: bool, is_conjugated: bool) {
    let ([u, x], [count, rows, columns]) =
        ([element; 2].map(|element| Array::new(element, 1)), arguments());
    let [row, _, matrix] = digits(block() * THREADS + thread(), [rows, 1.into()]);
    let entry = |row: Int, column: Int| u.at(matrix, row, column).load(None).conj_if(is_conjugated);
    let (columns, mut solved) = (matrix.less(count).choose(columns, 0), Vec::<Lanes>::new());
    for column in (0..WARP).map(Int::from) {
        solved.extend(provided(column.less(columns), &[Lanes::zero(element)], || {
            let place = x.at(matrix, row, column);
            let rest = solved.iter().enumerate().fold(place.load(None), |rest, (step, &known)| {
                rest.sub_product(known, entry(step.into(), column))
            });
            let value = if is_unit { rest } else { rest / entry(column, column) };
            place.store(value, None);
            vec![value]
        }));
    }
}

/// A warp's part of a wide solve. Its threads take the columns in turns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Solver {
    pub element: Element,
    pub rows: u8,
    /// The most columns that a thread has.
    pub turns: u8,
    pub is_unit: bool,
}

/// All lanes or none.
fn all_if(condition: Int) -> Lanes {
    Lanes::between(0, condition * lanes())
}

impl Solver {
    /// The shape of a column-major matrix that starts with the transpose of `u`. The rest of it is read to spare
    /// the loads their masks, but reaches no result.
    pub fn lines(self) -> [usize; 2] {
        [self.pitch(), self.pitch() + self.together() + 2]
    }

    fn pitch(self) -> usize {
        WARP * usize::from(self.turns)
    }

    /// The steps whose factors are loaded together.
    fn together(self) -> usize {
        (32 / self.element.bytes()).min(4)
    }

    pub(super) fn write(self) {
        let ([lines, x], [count, rows, columns]) =
            ([self.element; 2].map(|element| Array::new(element, 1)), arguments());
        let height = usize::from(self.rows);
        let [own, group, matrix] =
            digits(block() * THREADS + thread(), [WARP.into(), (rows + height - 1) / height]);
        let element = |row: usize, column: Int| {
            let row = group * height + row;
            let exists = matrix.less(count) & row.less(rows) & column.less(columns);
            (x.at(matrix, row, column), Some(all_if(exists)))
        };
        let load = |at: usize| {
            let (place, mask) = element(at % height, own + at / height * WARP);
            place.load(mask)
        };
        let mut state = Vec::from_iter((0..height * usize::from(self.turns)).map(load));
        let (held, lines) = (state.len(), lines.column(matrix.min(count - 1), 0));
        let lines = lines + own * self.element.parts();
        state.extend(self.factors(lines, 0.into()));
        fold((0, columns), WARP, &state, |first, state| {
            let end = (columns - first).min(WARP);
            let mut state = fold((0, end), self.together(), &state, |member, mut state| {
                // Loaded a trip ahead, or each step would wait for memory.
                let next = self.factors(lines, first + member + self.together());
                let (x, factors) = state.split_at_mut(held);
                for (step, factors) in factors.chunks(self.turns.into()).enumerate() {
                    self.step(x, factors, [own, member + step]);
                }
                [x, &next[..]].concat()
            });
            for (row, solved) in state[..height].iter().enumerate() {
                let (place, mask) = element(row, first + own);
                place.store(*solved, mask);
            }
            // The next columns take the place of these, so one copy of the code serves all.
            state[..held].rotate_left(height);
            state
        });
    }

    /// This thread's elements of some rows of `u` from `first` on, from the turn that meets the diagonal on.
    fn factors(self, lines: Place, first: Int) -> Vec<Lanes> {
        let (turns, parts) = (usize::from(self.turns), self.element.parts());
        let corner = lines + (first * self.pitch() + first / WARP * WARP) * parts;
        let load = |at: usize| {
            corner.at((at / turns * self.pitch() + at % turns * WARP) * parts).load(None)
        };
        (0..self.together() * turns).map(load).collect()
    }

    /// Solves for the first column of the thread `owner`, and takes its part out of all later ones.
    fn step(self, x: &mut [Lanes], factors: &[Lanes], [own, owner]: [Int; 2]) {
        let [is_owner, is_later] = [own.equal(owner), owner.less(own)].map(all_if);
        let (height, diagonal) = (usize::from(self.rows), exchange(factors[0], owner));
        for row in 0..height {
            let rest = exchange(x[row], owner);
            let solved = if self.is_unit { rest } else { rest / diagonal };
            let earlier = is_owner.select(solved, x[row]);
            for (x, factor) in x[row..].iter_mut().step_by(height).zip(factors) {
                *x = x.sub_product(solved, *factor);
            }
            x[row] = is_later.select(x[row], earlier);
        }
    }
}
