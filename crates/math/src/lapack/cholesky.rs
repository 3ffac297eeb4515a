//! Positive definite and triangular matrices.

use super::{first_zero, hermitian, is_tiny, lower, run_panel, run_tiny, tiled};
use crate::cpu::{Cpu, middle};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::panel::Task;
use crate::kernels::tiny_factor::Job;
use crate::operand::Band;
use crate::{Operand, Structure, Triangle, View};

/// The largest matrix that is not halved.
const LARGEST_BLOCK: usize = 64;
/// The same for an inverse, whose blocks are worked on as whole squares.
const LARGEST_INVERTED: usize = 32;

/// The view whose lower triangle is stored. For an upper triangle, that is the conjugate of the matrix.
fn stored_lower(a: &Operand) -> View {
    assert!(a.view.rows == a.view.columns, "the matrix must be square");
    View { is_conjugated: false, ..a.view.t_if(a.stored() == Triangle::Upper) }
}

/// The `l` of `l lᴴ`, whichever triangle [`Cpu::cholesky`] left it in.
pub(super) fn lower_factor(a: &Operand) -> Operand {
    lower(if a.stored() == Triangle::Lower { a.view } else { a.view.adjoint() })
}

/// The blocks on the diagonal of a halved matrix, and the one below.
fn halves(a: View) -> [View; 3] {
    let half = middle(a.rows);
    [a.block(0..half, 0..half), a.from(half, half), a.block(half..a.rows, 0..half)]
}

impl Cpu {
    /// `potrf`: `a = l lᴴ` or `a = uᴴ u`, in the stored triangle.
    pub fn cholesky(self, a: &Operand) -> usize {
        self.cholesky_lower(stored_lower(a))
    }

    pub(super) fn cholesky_lower(self, a: View) -> usize {
        if is_tiny(a) {
            return run_tiny(Job::Cholesky, a, &mut []).map_or(0, |index| index + 1);
        }
        if a.rows <= LARGEST_BLOCK {
            let is_spread = a.rows > 16 && a.column_step as usize * a.element.bytes() > 1024;
            // SAFETY: this task uses no second buffer.
            let factor = |a| unsafe { run_panel(Task::Cholesky, a, std::ptr::null_mut(), 0) };
            return self.updating_lower(a, is_spread, factor).map_or(0, |index| index + 1);
        }
        if tiled::ORDERS.contains(&a.rows) {
            return tiled::cholesky(self, a);
        }
        let [first, last, below] = halves(a);
        let info = self.cholesky_lower(first);
        if info != 0 {
            return info;
        }
        self.solve(ONE, &lower(first), below.adjoint());
        self.update(-ONE, below, None, ONE, &hermitian(last));
        match self.cholesky_lower(last) {
            0 => 0,
            info => first.rows + info,
        }
    }

    /// `potrs`: solves with the factor that [`Self::cholesky`] left in `a`.
    pub fn solve_cholesky(self, a: &Operand, b: View) {
        let factor = lower_factor(a);
        self.solve(ONE, &factor, b);
        self.solve(ONE, &factor.adjoint(), b);
    }

    /// `potri`: replaces the factor in `a` with that triangle of the inverse.
    pub fn invert_cholesky(self, a: &Operand) -> usize {
        let a = stored_lower(a);
        let info = first_zero(a);
        if info == 0 && is_tiny(a) {
            run_tiny(Job::InvertCholesky, a, &mut []);
        } else if info == 0 {
            self.invert_lower(a);
            self.square_lower(a);
        }
        info
    }

    /// `trtrs`: solves with a triangular matrix, unless it is singular.
    pub fn solve_triangular(self, a: &Operand, b: View) -> usize {
        let info = if a.structure == Structure::UnitTriangular { 0 } else { first_zero(a.view) };
        if info == 0 {
            self.solve(ONE, a, b);
        }
        info
    }

    /// Inverts the lower triangle in place.
    pub(super) fn invert_lower(self, a: View) {
        if a.rows <= LARGEST_INVERTED {
            // Solving `x a = 1` from the right keeps `x`'s columns contiguous.
            let inverse = self.temporary(a.element, a.shape());
            let inverse = inverse.t_if(a.has_dense_columns());
            self.set_identity(inverse);
            self.solve(ONE, &lower(a), inverse);
            return self.copy_in(Band::LOWER, inverse, a);
        }
        let [first, last, below] = halves(a);
        self.solve(-ONE, &lower(first).t(), below.t());
        self.solve(ONE, &lower(last), below);
        self.invert_lower(first);
        self.invert_lower(last);
    }

    /// Replaces a lower triangle `l` with that of `lᴴ l`.
    fn square_lower(self, a: View) {
        if a.rows <= LARGEST_INVERTED {
            let factor = self.expanded(&lower(a));
            return self.update(ONE, factor.adjoint(), None, ZERO, &hermitian(a));
        }
        let [first, last, below] = halves(a);
        self.square_lower(first);
        self.update(ONE, below.adjoint(), None, ONE, &hermitian(first));
        self.multiply_in_place(ONE, &lower(last).adjoint(), below);
        self.square_lower(last);
    }
}
