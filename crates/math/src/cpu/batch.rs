//! Batches of small factorisations, which are turned so that each matrix has a lane.

use std::ops::Range;

use super::code::{Kernels, target};
use super::{Cpu, Temporary, pieces};
use crate::call::Call;
use crate::engine::Engine;
use crate::kernels::across::Across;
use crate::{Routine, Triangle, View};

/// The largest order at which this beats a matrix at a time, for Cholesky and for LU.
const LARGEST_ORDERS: [usize; 2] = [32, 32];
/// A larger order's loops would take over a millisecond to compile if they were written out.
const LARGEST_WRITTEN_OUT: usize = 8;
/// The matrices in flight should leave room in the L1 cache.
const BYTES_IN_FLIGHT: usize = 16 << 10;

impl Cpu {
    /// Does some problems of a batch, if they are small factorisations of matrices that have no gaps.
    pub(crate) fn factor_across(call: &Call, problems: Range<usize>) -> bool {
        static KERNELS: Kernels<Across> = Kernels::new();
        let ([a, pivots, ..], is_lu) = (call.views(), call.routine == Routine::Getrf);
        let (order, element) = (a.rows, a.element);
        let a = a.t_if(!is_lu && call.operands()[0].stored() == Triangle::Upper);
        let is_whole =
            [[1, order as isize], [order as isize, 1]].contains(&[a.row_step, a.column_step]);
        let is_small =
            a.columns == order && (1..=LARGEST_ORDERS[usize::from(is_lu)]).contains(&order);
        let Some(infos) = call
            .infos
            .filter(|_| (is_lu || call.routine == Routine::Potrf) && is_whole && is_small)
        else {
            return false;
        };
        let lanes = target().vector_bytes / element.bytes();
        let groups = (BYTES_IN_FLIGHT / (order * order * target().vector_bytes)).clamp(1, 4);
        let (width, known_order) =
            (lanes * groups, if order <= LARGEST_WRITTEN_OUT { order as u8 } else { 0 });
        let recipe = Across {
            element,
            pivots: is_lu,
            is_row_major: a.row_step != 1,
            groups: groups as u8,
            known_order,
        };
        let [matrices, results] =
            [order * order, order + 1].map(|columns| Temporary::dense(element, [width, columns]));
        for problems in pieces(problems, width) {
            // Row `i` of this view is all of matrix `i`.
            let flat = |view: View, length: usize, step: isize| View {
                rows: problems.len(),
                columns: length,
                row_step: view.batch_step,
                column_step: step,
                ..view.nth(problems.start)
            };
            let (stored, used) = (flat(a, order * order, 1), matrices.rows(0..problems.len()));
            Self::SERIAL.copy(stored, used);
            Self::SERIAL.clear(matrices.from(problems.len(), 0));
            let arguments = [problems.len() * element.parts(), order].map(|size| size as i64);
            // SAFETY: both temporaries have whole vectors for these problems, and the columns that the order needs.
            unsafe { KERNELS.run(recipe, [matrices.start, results.start], &arguments) };
            Self::SERIAL.copy(used, stored);
            let results = results.rows(0..problems.len()).part(0);
            Self::SERIAL.copy(results.column(0), infos.operand.view.rows(problems.clone()));
            if is_lu {
                Self::SERIAL.copy(results.from(0, 1), flat(pivots, order, pivots.row_step));
            }
        }
        true
    }
}
