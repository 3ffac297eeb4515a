//! Products of `bf16` and of bytes, with the instructions that multiply several steps of depth at once. To the
//! blocking they are products of 32-bit words.

use super::code::isa;
use super::{Cpu, Temporary, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::error::or_raise;
use crate::kernels::tile::Words;
use crate::{Element, Number, Operand, View};

/// So many products of bytes cannot overflow an `i32`.
const EXACT_DEPTH: usize = 1 << 16;
/// With fewer rows or columns than this, copying an operand into pairs costs more than the pairs save.
const FEWEST_LINES: usize = 48;

/// A matrix of words, in which each row is a row of a narrow matrix.
pub(super) struct InWords {
    pub view: View,
    _copy: Option<Temporary>,
}

/// Rows of narrow elements, each a whole number of words and contiguous, as words.
fn words_of(rows: View) -> View {
    let each = 4 / rows.element.bytes();
    View {
        element: Element::F32,
        columns: rows.columns / each,
        row_step: rows.row_step / each as isize,
        column_step: 1,
        ..rows
    }
}

impl Cpu {
    /// `a` and the transpose of `b` as pairs, if they hold `bf16` and that pays on this processor.
    pub(super) fn in_pairs(self, [a, b]: [&Operand; 2]) -> Option<[InWords; 2]> {
        let is_ready = |rows: &View| {
            rows.column_step == 1 && rows.row_step % 2 == 0 && rows.columns.is_multiple_of(2)
        };
        let sides = [a.view, b.view.t()];
        let pays =
            (0..2).all(|side| is_ready(&sides[side]) || sides[1 - side].rows >= FEWEST_LINES);
        let is_possible = a.view.element == Element::BF16
            && a.is_general()
            && b.is_general()
            && or_raise(isa()).dots().bf16;
        (is_possible && pays).then(|| {
            sides.map(|rows| {
                let copy = (!is_ready(&rows)).then(|| self.padded(rows, Element::BF16, ZERO, 0));
                InWords {
                    view: words_of(copy.as_deref().map_or(rows, |copy| copy.t())),
                    _copy: copy,
                }
            })
        })
    }

    /// The transpose of `rows + shift` as `element`, with `ones` more rows of ones, and zeros up to a whole word.
    fn padded(self, rows: View, element: Element, shift: Number, ones: usize) -> Temporary {
        let copy = self.temporary(
            element,
            [rows.columns.next_multiple_of(4 / element.bytes()), rows.rows + ones],
        );
        let (used, own) = (copy.rows(0..rows.columns), copy.block(0..rows.columns, 0..rows.rows));
        self.clear(copy.from(rows.columns, 0));
        self.fill(ONE, used.from(0, rows.rows));
        if shift != ZERO {
            self.fill(shift, own);
        }
        self.combine(ONE, rows.t(), f64::from(shift != ZERO).into(), own);
        copy
    }

    /// The instruction takes an unsigned and a signed byte, so each operand is shifted into its range. A further row
    /// and column of ones give the sums that make up for the shifts and the offsets.
    pub(super) fn add_bytes(
        self,
        alpha: Number,
        [a, b]: [View; 2],
        offsets: [Number; 2],
        sums: View,
    ) {
        let words = if or_raise(isa()).dots().bytes { Words::NativeBytes } else { Words::Bytes };
        let shifts = [
            if a.element == Element::I8 { 128.0 } else { 0.0 },
            if b.element == Element::U8 { -128.0 } else { 0.0 },
        ];
        let [a_offset, b_offset] = [0, 1].map(|side| offsets[side] + shifts[side]);
        let ([rows, columns], [more_rows, more_columns]) =
            (sums.shape(), [a_offset, b_offset].map(|offset| usize::from(offset != ZERO)));
        let product = self.temporary(Element::I32, [rows + more_rows, columns + more_columns]);
        for steps in pieces(0..a.columns, EXACT_DEPTH) {
            let left =
                self.padded(a.columns(steps.clone()), Element::U8, shifts[0].into(), more_rows);
            let right = self.padded(b.rows(steps).t(), Element::I8, shifts[1].into(), more_columns);
            self.multiply_words(
                words,
                words_of(left.t()),
                words_of(right.t()).t(),
                View { element: Element::F32, ..*product },
            );
            for (rows, a_factor) in [(0..rows, ONE), (rows..product.rows, -a_offset)] {
                for (columns, b_factor) in
                    [(0..columns, ONE), (columns..product.columns, -b_offset)]
                {
                    if !rows.is_empty() && !columns.is_empty() {
                        self.combine(
                            alpha * a_factor * b_factor,
                            product.block(rows.clone(), columns).spread(sums.shape()),
                            ONE,
                            sums,
                        );
                    }
                }
            }
        }
    }
}
