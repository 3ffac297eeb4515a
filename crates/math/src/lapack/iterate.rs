//! The QR iterations on tridiagonal and bidiagonal matrices, in `f64`. Their rotations are saved up and then applied
//! to the vectors a panel at a time, so that each panel stays in a cache.

use super::run_panel;
use crate::View;
use crate::cpu::code::target;
use crate::cpu::{Cpu, Temporary, pieces};
use crate::engine::Engine;
use crate::kernels::panel::{ROTATED_VECTORS, Rotation, Task};

/// An iteration that takes more sweeps for each value has failed. Two or three are usual.
const MOST_SWEEPS: usize = 40;
const MOST_PENDING: usize = 32 << 10;

/// Vectors whose columns follow an iteration.
pub(super) struct Follower {
    cpu: Cpu,
    /// With contiguous columns. If it is empty, nothing is recorded.
    vectors: View,
    pending: Vec<Rotation>,
}

impl Follower {
    pub fn new(cpu: Cpu, vectors: View) -> Self {
        Self { cpu, vectors, pending: Vec::new() }
    }

    fn rotate(&mut self, columns: [usize; 2], cosine: f64, sine: f64) {
        if !self.vectors.is_empty() {
            assert!(columns.iter().all(|&column| column < self.vectors.columns), "no such column");
            self.pending.push(Rotation {
                columns: columns.map(|column| column as u64),
                cosine,
                sine,
            });
            if self.pending.len() == MOST_PENDING {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let (real, height) = (self.vectors.parts(), ROTATED_VECTORS * target().vector_bytes / 8);
        self.cpu.streaming(real.rows * self.pending.len()).split(real.rows, height, |rows| {
            let panel = Temporary::dense(real.element, [height, real.columns]);
            Cpu::SERIAL.clear(*panel);
            for rows in pieces(rows, height) {
                let (source, used) = (real.rows(rows.clone()), panel.rows(0..rows.len()));
                Cpu::SERIAL.copy(source, used);
                let counted = View { columns: self.pending.len(), ..*panel };
                // SAFETY: the panel has that height, and each rotation names two of its columns.
                unsafe {
                    run_panel(Task::Rotate, counted, self.pending.as_ptr().cast_mut().cast(), 0)
                };
                Cpu::SERIAL.copy(used, source);
            }
        });
        self.pending.clear();
    }

    /// Finishes, and makes column `i` what column `order[i]` was.
    fn finish(mut self, order: &[usize]) {
        self.flush();
        if !self.vectors.is_empty() {
            let before = self.cpu.copied(self.vectors);
            order.iter().enumerate().for_each(|(to, &from)| {
                self.cpu.copy(before.column(from), self.vectors.column(to))
            });
        }
    }
}

/// The positions of `values` in ascending order.
pub(super) fn ascending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    order
}

/// The cosine, the sine and the length of `(x, y)`.
#[inline]
fn givens(x: f64, y: f64) -> (f64, f64, f64) {
    let squares = x * x + y * y;
    let length = if squares > 1e-280 { squares.sqrt() } else { x.hypot(y) };
    if length == 0.0 { (1.0, 0.0, 0.0) } else { (x / length, y / length, length) }
}

/// Divides a matrix by a power of two near its largest element, which it returns.
pub(super) fn normalise(diagonal: &mut [f64], beside: &mut [f64]) -> f64 {
    let largest =
        diagonal.iter().chain(&*beside).fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
    let scale = largest.log2().floor().exp2();
    diagonal.iter_mut().chain(beside).for_each(|x| *x /= scale);
    scale
}

/// Calls `sweep` on the last block that has no negligible element beside its diagonal, until there is none. Returns
/// whether that happened in time. The matrix's largest element is near one.
fn deflate(
    d: &mut [f64],
    e: &mut [f64],
    mut sweep: impl FnMut(usize, &mut [f64], &mut [f64]),
) -> bool {
    let (mut last, mut sweeps) = (d.len().saturating_sub(1), 0);
    while last > 0 {
        let is_negligible = |at: usize| {
            e[at].abs()
                <= (0.5 * f64::EPSILON * (d[at].abs() + d[at + 1].abs())).max(f64::EPSILON.powi(3))
        };
        let first = (0..last).rev().find(|&at| is_negligible(at)).map_or(0, |at| at + 1);
        if first > 0 {
            e[first - 1] = 0.0;
        }
        if first == last {
            last -= 1;
        } else if sweeps == MOST_SWEEPS * d.len() {
            return false;
        } else {
            sweeps += 1;
            sweep(first, &mut d[first..=last], &mut e[first..last]);
        }
    }
    true
}

/// The eigenvalue of `[[a, b], [b, c]]` that is nearer to `c`.
fn wilkinson_shift(a: f64, b: f64, c: f64) -> f64 {
    let half = 0.5 * (a - c);
    if b == 0.0 { c } else { c - b * (b / (half + half.hypot(b).copysign(half))) }
}

/// Leaves the eigenvalues of a normalised tridiagonal matrix in `d`, ascending. Returns whether it converged.
pub(super) fn diagonalise(d: &mut [f64], e: &mut [f64], mut vectors: Follower) -> bool {
    let converged = deflate(d, e, |first, d, e| {
        let last = e.len();
        let (mut x, mut bulge) = (d[0] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), e[0]);
        for at in 0..last {
            let (c, s, length) = givens(x, bulge);
            if at > 0 {
                e[at - 1] = length;
            }
            let mixed = s * (d[at + 1] - d[at]) + 2.0 * c * e[at];
            (d[at], d[at + 1], e[at]) =
                (d[at] + s * mixed, d[at + 1] - s * mixed, c * mixed - e[at]);
            x = e[at];
            if at + 1 < last {
                (bulge, e[at + 1]) = (s * e[at + 1], c * e[at + 1]);
            }
            vectors.rotate([first + at, first + at + 1], c, s);
        }
    });
    vectors.finish(&ascending(d));
    d.sort_by(f64::total_cmp);
    converged
}

/// Leaves the singular values of a normalised upper bidiagonal matrix in `d`, descending. Returns whether it
/// converged.
pub(super) fn singular_values(
    d: &mut [f64],
    e: &mut [f64],
    [mut left, mut right]: [Follower; 2],
) -> bool {
    let converged =
        deflate(d, e, |first, d, e| match d.iter().position(|x| x.abs() <= f64::EPSILON.powi(2)) {
            Some(zero) if zero < e.len() => {
                split_at_zero(d, e, zero, zero + 1..d.len(), |at, c, s| {
                    left.rotate([first + at, first + zero], c, s)
                })
            }
            Some(zero) => split_at_zero(d, e, zero, (0..zero).rev(), |at, c, s| {
                right.rotate([first + at, first + zero], c, s)
            }),
            None => chase(d, e, |at, [(c, s), (left_c, left_s)]| {
                right.rotate([first + at, first + at + 1], c, s);
                left.rotate([first + at, first + at + 1], left_c, left_s);
            }),
        });
    right.flush();
    for (column, value) in d.iter_mut().enumerate().filter(|(_, value)| value.is_sign_negative()) {
        *value = -*value;
        if !right.vectors.is_empty() {
            right.cpu.scale((-1.0).into(), right.vectors.column(column));
        }
    }
    let order = ascending(&d.iter().map(|value| -value).collect::<Vec<_>>());
    [left, right].into_iter().for_each(|vectors| vectors.finish(&order));
    d.sort_by(|a, b| b.total_cmp(a));
    converged
}

/// Rotates the element beside a zero of the diagonal into the diagonal's elements at `others`, which lead away
/// from the zero.
fn split_at_zero(
    d: &mut [f64],
    e: &mut [f64],
    zero: usize,
    others: impl Iterator<Item = usize>,
    mut rotate: impl FnMut(usize, f64, f64),
) {
    let mut stray = std::mem::take(&mut e[zero.min(e.len() - 1)]);
    d[zero] = 0.0;
    for at in others {
        let (c, s, length) = givens(d[at], stray);
        d[at] = length;
        if let Some(next) = e.get_mut(if at > zero { at } else { at.wrapping_sub(1) }) {
            (stray, *next) = (-s * *next, c * *next);
        }
        rotate(at, c, s);
    }
}

/// One sweep of Golub and Kahan's iteration. It reports each pair of rotations: from the right, and from the left.
fn chase(d: &mut [f64], e: &mut [f64], mut rotate: impl FnMut(usize, [(f64, f64); 2])) {
    let last = e.len();
    let above = if last > 1 { e[last - 2] } else { 0.0 };
    let (before, beside) = (d[last - 1], e[last - 1]);
    let shift = wilkinson_shift(
        before * before + above * above,
        before * beside,
        d[last] * d[last] + beside * beside,
    );
    let (mut x, mut bulge) = (d[0] * d[0] - shift, d[0] * e[0]);
    for at in 0..last {
        let (c, s, length) = givens(x, bulge);
        if at > 0 {
            e[at - 1] = length;
        }
        let (beside, next) = (c * e[at] - s * d[at], c * d[at + 1]);
        let (left_c, left_s, length) = givens(c * d[at] + s * e[at], s * d[at + 1]);
        (d[at], e[at], d[at + 1]) =
            (length, left_c * beside + left_s * next, left_c * next - left_s * beside);
        x = e[at];
        if at + 1 < last {
            (bulge, e[at + 1]) = (left_s * e[at + 1], left_c * e[at + 1]);
        }
        rotate(at, [(c, s), (left_c, left_s)]);
    }
}
