//! Products and solves with a triangular matrix.
//!
//! Every side and triangle is turned into one case, `x u` for an upper `u`, by transposing and reversing views.

use super::code::{Kernels, target};
use super::product::{WORK_FOR_A_THREAD, work};
use super::tiles::tile_height;
use super::{Cpu, Temporary, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::tile::{Shape, Triangular, runs};
use crate::operand::{Band, Triangle};
use crate::{Element, Operand, Structure, View};

/// The largest triangle that is not halved. It stays in the L2 cache, and a panel of `x` in the L1 cache or near it.
pub(super) fn largest_block(element: Element) -> usize {
    if element == Element::C64 { 192 } else { 256 }
}

impl Cpu {
    /// `x = x a` or `x = x / a`, for a triangle that is not halved.
    pub(super) fn by_block(self, solves: bool, a: &Operand, x: View) {
        let is_upper = a.stored() == Triangle::Upper;
        match x.rows {
            1 if solves => self.solve_vector(&a.t(), x.t()),
            1 => self.multiply_vector_in_place(&a.t(), x.t()),
            _ => {
                let (u, is_unit) = (
                    if is_upper { a.view } else { a.view.flip() },
                    a.structure == Structure::UnitTriangular,
                );
                self.by_panels(solves, is_unit, u, x, !is_upper);
            }
        }
    }

    /// `u` is upper, and meets the columns of `x` in reverse order if `is_reversed`.
    fn by_panels(self, solves: bool, is_unit: bool, u: View, x: View, is_reversed: bool) {
        let (element, height, order) = (x.element, tile_height(x.element), x.columns);
        let is_far = |step: isize| step.unsigned_abs() * element.bytes() * order > 64 << 10;
        let cpu = self.at_most(work(element, x.shape(), order) / 2 / WORK_FOR_A_THREAD);
        // A few panels go in one even share to each thread, which then meets the same rows in every call. Complex
        // sums depend on a panel's shape, so those are not cut.
        let unit = if element.is_complex() { height } else { height / 4 };
        let share = x.rows.div_ceil(cpu.threads).next_multiple_of(unit);
        let is_few = share <= 4 * height;
        let copy_of_u = |cpu: Self| {
            (is_far(u.row_step) && x.rows > height).then(|| {
                let copy = cpu.temporary(element, u.shape());
                let (band, source) =
                    if is_reversed { (Band::LOWER, u.flip()) } else { (Band::UPPER, u) };
                cpu.combine_in(band, ONE, source, ZERO, *copy);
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
            if x.has_dense_columns() && (order <= 32 || !is_far(x.column_step)) {
                return pieces(rows, height).for_each(|rows| run(x.rows(rows)));
            }
            let packed = Temporary::dense(element, [height, order]);
            for rows in pieces(rows, height) {
                let (panel, packed) = (x.rows(rows.clone()), packed.rows(0..rows.len()));
                Self::SERIAL.copy(panel, packed);
                run(packed);
                Self::SERIAL.copy(packed, panel);
            }
        });
    }
}

fn launch(solves: bool, is_unit: bool, u: View, panel: View) {
    static KERNELS: Kernels<Triangular> = Kernels::new();
    let widest = Shape::widest(target(), panel.element, panel.rows);
    let run = |[first, strips, columns]: [usize; 3]| {
        let shape = Shape { columns: columns as u8, ..widest };
        let recipe = Triangular { shape, solves, is_unit, is_conjugated: u.is_conjugated };
        let [row_step, column_step] = u.steps();
        let arguments = [
            panel.rows as i64,
            first as i64,
            strips as i64,
            panel.steps()[1],
            row_step,
            column_step,
        ];
        // SAFETY: the kernel touches the panel, which is one tile tall, and the upper triangle of `u`.
        unsafe { KERNELS.run(recipe, [panel.start, u.start], &arguments) };
    };
    let all = runs(panel.columns, widest.columns.into());
    if solves { all.for_each(run) } else { all.rev().for_each(run) }
}
