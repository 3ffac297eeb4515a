//! Products so small that the caches and the threads do not matter, and the way to the kernel does.

use super::code::Kernels;
use super::product::{MOST_UNPACKED_BYTES, WORK_FOR_A_THREAD, work};
use super::tiles::Tiles;
use super::{Cpu, Temporary};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::Scale;
use crate::kernels::tile::Small;
use crate::operand::{Band, Storage};
use crate::{Number, Operand, View};

/// A longer sum is cut into blocks, which bounds its error better.
const MOST_SMALL_DEPTH: usize = 1024;

impl Cpu {
    /// Does `count` products of a batch, if they are small.
    #[inline(always)]
    pub(crate) fn multiply_if_small(
        alpha: Number,
        a: View,
        b: View,
        beta: Number,
        c: View,
        count: usize,
    ) -> bool {
        assert!([a.rows, b.columns] == c.shape() && a.columns == b.rows, "shapes differ");
        let element = c.element;
        let is_plain = element.is_field()
            && a.element == element
            && b.element == element
            && !c.is_conjugated
            && alpha != ZERO;
        // Each order has its own copy of the rest, so that no view is moved.
        is_plain
            && match c.row_step {
                1 => Self::multiply_columns_if_small(alpha, [&a, &b, &c], beta, count),
                _ => {
                    c.column_step == 1
                        && Self::multiply_columns_if_small(
                            alpha,
                            [&b.t(), &a.t(), &c.t()],
                            beta,
                            count,
                        )
                }
            }
    }

    #[inline(always)]
    fn multiply_columns_if_small(
        alpha: Number,
        [a, b, c]: [&View; 3],
        beta: Number,
        count: usize,
    ) -> bool {
        let is_small = a.row_step == 1 && (1..=MOST_SMALL_DEPTH).contains(&b.rows) && !c.is_empty();
        if is_small && c.rows <= Small::SIDE && c.columns <= Small::SIDE {
            multiply_small(alpha, [a, b, c], beta, count);
        } else if is_small
            && a.rows * a.columns * c.element.bytes() <= MOST_UNPACKED_BYTES
            && work(c.element, c.shape(), b.rows) < 2 * WORK_FOR_A_THREAD
        {
            Tiles { count, ..Tiles::in_place(alpha, *a, *b, beta, *c) }.run();
        } else {
            return false;
        }
        true
    }

    /// Does a product that would be small, but for a band, a structure or a layout, through plain copies.
    pub(super) fn multiply_copies_if_small(
        band: Band,
        alpha: Number,
        [a, b]: [&Operand; 2],
        beta: Number,
        c: View,
    ) -> bool {
        let is_usable =
            |factor: &Operand| factor.view.element == c.element && factor.storage == Storage::Full;
        let is_plain = c.element.is_field() && is_usable(a) && is_usable(b);
        if !is_plain || c.rows.max(c.columns).max(b.view.rows) > Small::SIDE {
            return false;
        }
        let [left, right] =
            [(a, a.view.has_dense_columns()), (b, true)].map(|(factor, is_usable)| {
                (!is_usable || !factor.is_general()).then(|| Self::SERIAL.expanded(factor))
            });
        let (a, b) = (left.as_deref().unwrap_or(&a.view), right.as_deref().unwrap_or(&b.view));
        if band.covers(c.shape()) && c.is_plain() {
            multiply_small(alpha, [a, b, &c], beta, 1);
        } else {
            let sums = Temporary::new(c.element, c.shape());
            multiply_small(ONE, [a, b, &sums], ZERO, 1);
            Self::SERIAL.combine_in(band, alpha, *sums, beta, c);
        }
        true
    }
}

/// `c = alpha a b + beta c` for `count` problems that are at most [`Small::SIDE`] on each side, and otherwise as for
/// [`Tiles`]. Such a product takes as long as a few dozen instructions here, so its kernel knows its shape.
#[inline(always)]
fn multiply_small(alpha: Number, [a, b, c]: [&View; 3], beta: Number, count: usize) {
    static KERNELS: Kernels<Small> = Kernels::new();
    let (element, parts, [depth_step, b_step]) = (c.element, c.element.parts() as i64, b.steps());
    let ([alpha_re, alpha_im], [beta_re, beta_im]) = (element.bits(alpha), element.bits(beta));
    let recipe = Small {
        element,
        shape: [c.rows as u8, c.columns as u8],
        conjugated: [a.is_conjugated, b.is_conjugated],
        scales: [Scale::of(alpha), Scale::of(beta)],
        is_batch: count > 1,
    };
    let batch_step = |view: &View| if count > 1 { view.batch_step as i64 * parts } else { 0 };
    #[rustfmt::skip]
    let arguments = [
        b.rows as i64, a.steps()[1], depth_step, b_step, c.steps()[1], alpha_re, alpha_im, beta_re, beta_im,
        count as i64, batch_step(a), batch_step(b), batch_step(c),
    ];
    // SAFETY: the kernel touches the elements of these views.
    unsafe { KERNELS.run(recipe, [a.start, b.start, c.start], &arguments) };
}
