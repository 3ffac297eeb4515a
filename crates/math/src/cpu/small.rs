//! Products so small that the caches and the threads do not matter, and the way to the kernel does.

use super::code::Kernels;
use super::product::{MOST_UNPACKED_BYTES, WORK_FOR_A_THREAD, fills_lanes_turned, work};
use super::tiles::Tiles;
use super::{Cpu, Temporary};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::Scale;
use crate::kernels::tile::Small;
use crate::kernels::tiny;
use crate::operand::{Band, Storage};
use crate::{Number, Operand, Structure, Triangle, View};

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
        } else if is_small && !fills_lanes_turned(b, c) && is_slight(a, c) {
            Tiles { count, ..Tiles::in_place(alpha, *a, *b, beta, *c) }.run();
        } else {
            return false;
        }
        true
    }

    /// Does a product whatever its layout, if it is tiny and nothing is empty.
    #[inline(always)]
    pub(super) fn multiply_if_tiny(
        band: Band,
        alpha: Number,
        [a, b]: [&Operand; 2],
        beta: Number,
        c: View,
    ) -> bool {
        let is_usable = |factor: &Operand| {
            factor.view.element == c.element
                && factor.storage == Storage::Full
                && !factor.structure.is_triangular()
        };
        let is_tiny = c.rows.max(c.columns).max(b.view.rows) <= tiny::SIDE
            && c.element.is_field()
            && !c.is_conjugated
            && is_usable(a)
            && is_usable(b);
        match band {
            Band::ALL | Band::LOWER if is_tiny => {
                multiply_tiny(band == Band::LOWER, alpha, [a, b], beta, &c)
            }
            Band::UPPER if is_tiny => multiply_tiny(true, alpha, [&b.t(), &a.t()], beta, &c.t()),
            _ => return false,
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
        let is_direct = band.covers(c.shape()) && c.is_plain();
        let is_small = c.rows.max(c.columns).max(b.view.rows) <= Small::SIDE;
        // A thin product is better off turned, or in dots.
        let is_stout = c.rows.min(c.columns) > Small::SIDE / 2 && b.view.rows <= MOST_SMALL_DEPTH;
        if !is_plain || !(is_small || is_direct && is_stout && is_slight(&a.view, &c)) {
            return false;
        }
        let left =
            (!a.view.has_dense_columns() || !a.is_general()).then(|| Self::SERIAL.expanded(a));
        let right = (!b.is_general()).then(|| Self::SERIAL.expanded(b));
        let (a, b) = (left.as_deref().unwrap_or(&a.view), right.as_deref().unwrap_or(&b.view));
        if !is_small {
            Tiles::in_place(alpha, *a, *b, beta, c).run();
        } else if is_direct {
            multiply_small(alpha, [a, b, &c], beta, 1);
        } else {
            let sums = Temporary::new(c.element, c.shape());
            multiply_small(ONE, [a, b, &sums], ZERO, 1);
            Self::SERIAL.combine_in(band, alpha, *sums, beta, c);
        }
        true
    }
}

/// Whether `a` stays in the caches unpacked, and the product is too little work for two threads.
#[inline(always)]
fn is_slight(a: &View, c: &View) -> bool {
    a.len() * c.element.bytes() <= MOST_UNPACKED_BYTES
        && work(c.element, c.shape(), a.columns) < 2 * WORK_FOR_A_THREAD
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

#[inline(always)]
fn multiply_tiny(is_lower: bool, alpha: Number, [a, b]: [&Operand; 2], beta: Number, c: &View) {
    static KERNELS: Kernels<tiny::Product> = Kernels::new();
    let lower = |factor: &Operand| {
        let turns = !factor.is_general() && factor.stored() == Triangle::Upper;
        factor.view.t_if(turns).conj_if(turns && factor.structure == Structure::Hermitian)
    };
    let (structures, a, b, element) = ([a.structure, b.structure], lower(a), lower(b), c.element);
    let recipe = tiny::Product {
        element,
        sizes: [c.rows as u8, c.columns as u8, b.rows as u8],
        structures,
        conjugated: [a.is_conjugated, b.is_conjugated],
        is_lower,
        scales: [Scale::of(alpha), Scale::of(beta)],
    };
    let arguments = [a.steps(), b.steps(), c.steps(), element.bits(alpha), element.bits(beta)];
    // SAFETY: the kernel touches the stored elements of these views.
    unsafe { KERNELS.run(recipe, [a.start, b.start, c.start], arguments.as_flattened()) };
}
