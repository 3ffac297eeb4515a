//! Products and solves with a triangular matrix.
//!
//! Every side and triangle is turned into one case, `x u` for an upper `u`, by transposing and reversing views.

use super::code::{Kernels, target};
use super::product::{WORK_FOR_A_THREAD, work};
use super::tiles::tile_height;
use super::{Cpu, Temporary, pieces};
use crate::engine::Engine;
use crate::kernels::recurrence::Recurrence;
use crate::kernels::tile::{Shape, runs};
use crate::kernels::triangular::Triangular;
use crate::operand::{Band, Storage, Triangle};
use crate::{Element, Operand, Structure, View};

/// A panel of so few columns stays in the L1 cache however far apart they are.
const MOST_UNPACKED_COLUMNS: usize = 32;
const TOGETHER_BYTES: usize = 16 << 10;
/// So few numbers are not worth turning into vectors, and half as many are not worth vectors at all.
const MOST_BY_ELEMENTS: usize = 64;

/// The largest triangle that is not halved. It stays in the L2 cache, and a panel of `x` in the L1 cache or near it.
#[inline]
pub(super) fn largest_block(element: Element) -> usize {
    if element == Element::C64 { 192 } else { 256 }
}

impl Cpu {
    /// `x = x a` or `x = x / a`, for a triangle that is not halved.
    #[inline(always)]
    pub(super) fn by_block(self, solves: bool, a: &Operand, x: View) {
        // A vector holds few elements of the widest type, and a product waits for no division.
        let favours_vectors = x.has_dense_columns() && (solves || x.element != Element::C64);
        let is_few =
            x.len() * x.element.parts() <= MOST_BY_ELEMENTS / if favours_vectors { 2 } else { 1 };
        if !(is_few && by_elements(solves, &a.t(), x.t())) {
            self.by_vectors(solves, a, x);
        }
    }

    fn by_vectors(self, solves: bool, a: &Operand, x: View) {
        let (is_upper, is_unit) =
            (a.stored() == Triangle::Upper, a.structure == Structure::UnitTriangular);
        let u = if is_upper { a.view } else { a.view.flip() };
        match x.rows {
            1 if solves => self.solve_vector(&a.t(), x.t()),
            1 => self.multiply_vector_in_place(&a.t(), x.t()),
            rows if rows <= tile_height(x.element) && x.columns <= MOST_UNPACKED_COLUMNS => {
                self.updating(x, |x| {
                    launch(solves, is_unit, u, if is_upper { x } else { x.flip_columns() })
                });
            }
            _ => self.by_panels(solves, is_unit, u, x, !is_upper),
        }
    }

    /// A thread's even share of the rows of `x`. Complex sums depend on a panel's shape, so those are not cut.
    pub(super) fn share_of_panels(self, x: &View) -> usize {
        let unit = tile_height(x.element) / if x.element.is_complex() { 1 } else { 4 };
        x.rows.div_ceil(self.threads).next_multiple_of(unit)
    }

    /// `u` is upper, and meets the columns of `x` in reverse order if `is_reversed`.
    pub(super) fn by_panels(
        self,
        solves: bool,
        is_unit: bool,
        u: View,
        x: View,
        is_reversed: bool,
    ) {
        let (element, height, order) = (x.element, tile_height(x.element), x.columns);
        let is_far = |step: isize| step.unsigned_abs() * element.bytes() * order > 64 << 10;
        let cpu = self.at_most(work(element, x.shape(), order) / 2 / WORK_FOR_A_THREAD);
        // A few panels go in one even share to each thread, which then meets the same rows in every call.
        let share = cpu.share_of_panels(&x);
        let is_few = share <= 4 * height;
        let copy_of_u = |cpu: Self| {
            (is_far(u.row_step) && x.rows > height).then(|| {
                let copy = cpu.temporary(element, u.shape());
                let (band, source) =
                    if is_reversed { (Band::LOWER, u.flip()) } else { (Band::UPPER, u) };
                cpu.copy_in(band, source, *copy);
                copy
            })
        };
        let shared = if is_few { None } else { copy_of_u(self) };
        let shared = shared.as_deref().copied();
        cpu.split(x.rows, if is_few { share } else { height }, |rows| {
            // For so little work, reading a distant core's copy takes longer than making one.
            let own = if is_few { copy_of_u(Self::SERIAL) } else { None };
            let near = own.as_deref().copied().or(shared);
            let u = near.map_or(u, |copy| if is_reversed { copy.flip() } else { copy });
            let run = |panel: View| {
                launch(solves, is_unit, u, if is_reversed { panel.flip_columns() } else { panel })
            };
            // The panels of a small triangle go several at a time, as many as the L1 cache holds.
            let together = height * (TOGETHER_BYTES / (height * order * element.bytes())).max(1);
            if x.has_dense_columns() && (order <= MOST_UNPACKED_COLUMNS || !is_far(x.column_step)) {
                return pieces(rows, together).for_each(|rows| run(x.rows(rows)));
            }
            let packed = Temporary::dense(
                element,
                [together.min(rows.len().next_multiple_of(height)), order],
            );
            for rows in pieces(rows, together) {
                let (panel, packed) = (x.rows(rows.clone()), packed.rows(0..rows.len()));
                Self::SERIAL.copy(panel, packed);
                run(packed);
                Self::SERIAL.copy(packed, panel);
            }
        });
    }
}

fn launch(solves: bool, is_unit: bool, u: View, x: View) {
    static KERNELS: Kernels<Triangular> = Kernels::new();
    for [top, panels, rows] in runs(x.rows, tile_height(x.element)) {
        let (widest, start) = (Shape::widest(target(), x.element, rows), x.from(top, 0).start);
        let run = |[first, strips, columns]: [usize; 3]| {
            let shape = Shape { columns: columns as u8, ..widest };
            let recipe = Triangular { shape, solves, is_unit, is_conjugated: u.is_conjugated };
            let [rows, panels, first, strips] =
                [rows, panels, first, strips].map(|size| size as i64);
            let arguments = [rows, panels, first, strips, x.steps()[1], u.steps()[0], u.steps()[1]];
            // SAFETY: the kernel touches these panels of `x`, and the upper triangle of `u`.
            unsafe { KERNELS.run(recipe, [start, u.start], &arguments) };
        };
        let all = runs(x.columns, widest.columns.into());
        if solves { all.for_each(run) } else { all.rev().for_each(run) }
    }
}

/// `x = a⁻¹ x` or `x = a x` for an `x` that is not empty, if `a` is tiny or a narrow band.
#[inline(always)]
pub(super) fn by_elements(solves: bool, a: &Operand, x: View) -> bool {
    static KERNELS: Kernels<Recurrence> = Kernels::new();
    let diagonals = (x.rows - 1).min((a.band.below + a.band.above) as usize);
    // A long product is better done in vectors sooner than a solve is.
    let most = Recurrence::MOST_DIAGONALS / if solves || diagonals + 1 == x.rows { 1 } else { 2 };
    if diagonals > most || a.storage == Storage::Packed {
        return false;
    }
    assert!(x.element.is_field() && x.element == a.view.element, "types differ");
    let (view, x) =
        if a.stored() == Triangle::Lower { (a.view, x) } else { (a.view.flip(), x.flip_rows()) };
    let recipe = Recurrence {
        element: x.element,
        diagonals: diagonals as u8,
        solves,
        is_unit: a.structure == Structure::UnitTriangular,
        is_conjugated: view.is_conjugated != x.is_conjugated,
    };
    let arguments = [x.shape().map(|size| size as i64), view.steps(), x.steps()];
    // SAFETY: the kernel touches `x`, and those diagonals of `a`.
    unsafe { KERNELS.run(recipe, [view.start, x.start], arguments.as_flattened()) };
    true
}
