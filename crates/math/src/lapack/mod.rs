//! LAPACK on a CPU: recursive and blocked algorithms over the native products, down to generated panel kernels.
//!
//! Each algorithm is written for one triangle and one side. The others are the same on a transposed or reversed
//! view. Results have LAPACK's formats, and a routine that can fail returns its `info`: 0, or a position from 1.

mod bidiagonal;
mod block;
mod cholesky;
mod divide;
mod eigen;
mod follower;
mod householder;
mod indefinite;
mod iterate;
mod least_squares;
mod lu;
mod merge;
mod reflectors;
mod secular;
mod svd;
mod tiled;
mod tiny_eigen;
mod unblocked;

pub use reflectors::Reflectors;

use crate::cpu::code::Kernels;
use crate::cpu::{Cpu, Temporary};
use crate::element::ONE;
use crate::engine::Engine;
use crate::kernels::panel::{Panel, Task};
use crate::kernels::tiny;
use crate::kernels::tiny_factor::{Job, Square};
use crate::operand::Band;
use crate::{Element, Operand, Structure, Triangle, View};

/// Does `task` on `panel` from column or pivot `first` on, and returns where it ended early, if it did.
///
/// # Safety
/// `other` must be what the task asks for.
#[inline(always)]
unsafe fn run_panel(task: Task, panel: View, other: *mut u8, first: usize) -> Option<usize> {
    static KERNELS: Kernels<Panel> = Kernels::new();
    assert!(panel.is_plain() && panel.element.is_field(), "it is no panel");
    let arguments = [panel.rows as i64, panel.columns as i64, panel.steps()[1], first as i64];
    // SAFETY: the kernel touches the panel, and the caller vouches for the rest.
    let fault = unsafe {
        KERNELS.run(Panel { task, element: panel.element }, [panel.start, other], &arguments)
    };
    fault.map(|fault| fault.detail as usize)
}

fn is_tiny(a: View) -> bool {
    a.rows == a.columns && (1..=tiny::SIDE).contains(&a.rows)
}

/// Does `job` on a tiny matrix, and returns where it ended early, if it did.
#[inline(always)]
fn run_tiny(job: Job, a: View, integers: &mut [i32]) -> Option<usize> {
    static KERNELS: Kernels<Square> = Kernels::new();
    let is_inside = |&column: &i32| (0..a.rows).contains(&(column as usize));
    let fits = match job {
        Job::Cholesky | Job::InvertCholesky => true,
        _ => integers.len() == a.rows && (job == Job::Lu || integers.iter().all(is_inside)),
    };
    assert!(fits && is_tiny(a) && a.element.is_field(), "it is no tiny problem");
    let recipe = Square { job, element: a.element, order: a.rows as u8 };
    // SAFETY: the kernel touches the matrix, and the integers that were just checked.
    let fault = unsafe { KERNELS.run(recipe, [a.start, integers.as_mut_ptr().cast()], &a.steps()) };
    fault.map(|fault| fault.detail as usize)
}

fn lower(a: View) -> Operand {
    Operand::triangle(a, Triangle::Lower, Structure::Triangular)
}

fn hermitian(a: View) -> Operand {
    Operand::triangle(a, Triangle::Lower, Structure::Hermitian)
}

fn unit_lower(a: View) -> Operand {
    Operand::triangle(a, Triangle::Lower, Structure::UnitTriangular)
}

fn upper(a: View) -> Operand {
    lower(a.t()).t()
}

/// The `info` of a triangular matrix: the position of the first zero on its diagonal.
fn first_zero(a: View) -> usize {
    (0..a.rows.min(a.columns))
        .position(|index| a.get(index, index) == 0.0.into())
        .map_or(0, |index| index + 1)
}

/// The real parts of a vector.
fn reals(x: View) -> Vec<f64> {
    (0..x.rows).map(|row| x.get(row, 0).re).collect()
}

impl Cpu {
    fn zeros(self, element: Element, shape: [usize; 2]) -> Temporary {
        let zeros = self.temporary(element, shape);
        self.clear(*zeros);
        zeros
    }

    fn set_identity(self, a: View) {
        self.clear(a);
        (0..a.rows.min(a.columns)).for_each(|index| a.set(index, index, ONE));
    }

    /// As [`Engine::updating`], for the lower triangle alone. The other is neither read nor written.
    fn updating_lower<T>(self, a: View, must_copy: bool, action: impl FnOnce(View) -> T) -> T {
        if !must_copy && a.is_plain() {
            return action(a);
        }
        let copy = self.temporary(a.element, a.shape());
        self.copy_in(Band::LOWER, a, *copy);
        let outcome = action(*copy);
        self.copy_in(Band::LOWER, *copy, a);
        outcome
    }

    /// Scales `a` by a power of two if its size is so extreme that squares would leave the range. Returns that
    /// factor, or `None` if `a` holds a NaN or an infinity.
    fn moderate(self, a: View) -> Option<f64> {
        let (mut lines, mut largest) = (a.t_if(a.prefers_rows()), 0_f64);
        if lines.row_step == 1 && lines.column_step == lines.rows as isize {
            lines = View { rows: lines.len(), columns: 1, ..lines };
        }
        lines = lines.t_if(lines.rows < lines.columns.min(16));
        for line in (0..lines.columns).filter(|_| !a.is_empty()).map(|column| lines.column(column))
        {
            let entry = line.get(self.greatest(line), 0);
            largest = entry.is_finite().then(|| largest.max(entry.re.abs()).max(entry.im.abs()))?;
        }
        let small = a.element.tiny().sqrt() / a.element.epsilon();
        let factor = match largest {
            _ if largest == 0.0 || (small..small.recip()).contains(&largest) => 1.0,
            _ => (-largest.log2().round().clamp(a.element.tiny().log2(), -a.element.tiny().log2()))
                .exp2(),
        };
        self.scale(factor.into(), a);
        Some(factor)
    }
}
