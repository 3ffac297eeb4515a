//! The eigenproblem of a diagonal matrix plus one of rank one.

use crate::cpu::code::Kernels;
use crate::kernels::secular::{Gaps, Job};
use crate::{Element, View};

/// Enough for bisection alone to find a root, although interpolation takes about four.
const MOST_STEPS: usize = 400;

/// `diag(poles) + rho z zᵀ`, whose poles ascend strictly.
pub(super) struct Secular {
    pub poles: Vec<f64>,
    pub z: Vec<f64>,
    pub rho: f64,
    /// Whether the diagonal holds the squares of `poles`, as it does for singular values.
    pub are_squared: bool,
}

/// An eigenvalue as a pole and an offset, from which its distance to every pole follows accurately.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Root {
    origin: f64,
    offset: f64,
}

impl Secular {
    /// Eigenvalue number `index`, by interpolation with the two nearest poles, within a shrinking bracket.
    pub fn root(&self, index: usize) -> Root {
        let (count, poles) = (self.poles.len(), &self.poles);
        if count == 1 {
            return Root { origin: poles[0], offset: self.rho * self.z[0] * self.z[0] };
        }
        let (is_last, split) = (index + 1 == count, (index + 1).min(count - 1));
        let width = if is_last {
            2.0 * self.rho * self.z.iter().map(|z| z * z).sum::<f64>()
        } else {
            self.distance(poles[index + 1], poles[index])
        };
        let (mut root, mut bracket) =
            (Root { origin: poles[index], offset: 0.5 * width }, [0.0, width]);
        for step in 0..MOST_STEPS {
            let [below, below_slope, above, above_slope] = self.sums(split, root);
            let (value, slope) = (self.rho.recip() + below + above, below_slope + above_slope);
            if step == 0 && !is_last && value < 0.0 {
                (root, bracket) =
                    (Root { origin: poles[index + 1], offset: -0.5 * width }, [-width, 0.0]);
            }
            let noise =
                self.rho.recip() + 2.0 * (below.abs() + above.abs()) + root.offset.abs() * slope;
            if value.abs() <= f64::EPSILON * noise {
                break;
            }
            bracket[usize::from(value > 0.0)] = root.offset;
            let [left, right] = [split - 1, split]
                .map(|pole| self.distance(poles[pole], root.origin) - root.offset);
            let (a, b) = ((left + right) * value - left * right * slope, left * right * value);
            let c = value - left * below_slope - right * above_slope;
            let radical = (a * a - 4.0 * b * c).abs().sqrt() * if is_last { 1.0 } else { -1.0 };
            let guess = root.offset
                + if a * radical >= 0.0 {
                    (a + radical) / (2.0 * c)
                } else {
                    2.0 * b / (a - radical)
                };
            let is_inside = |offset: f64| bracket[0] < offset && offset < bracket[1];
            match [guess, 0.5 * (bracket[0] + bracket[1])]
                .into_iter()
                .find(|&offset| is_inside(offset))
            {
                Some(offset) if guess != root.offset => root.offset = offset,
                _ => break,
            }
        }
        root
    }

    /// The eigenvalue, or its square root if the poles are squared.
    pub fn value(&self, Root { origin, offset }: Root) -> f64 {
        if self.are_squared { (origin * origin + offset).sqrt() } else { origin + offset }
    }

    /// Makes `z` the vector for which `roots` are the exact eigenvalues, times the square root of `rho`. As Gu and
    /// Eisenstat showed, eigenvectors that are built from that are orthogonal.
    pub fn fit(&mut self, roots: &[Root]) {
        assert!(roots.len() == self.poles.len(), "there is a root for each pole");
        let mut products = vec![0.0_f64; roots.len()];
        // SAFETY: there is a root and a result for each pole.
        unsafe {
            self.run(
                Job::Products,
                roots.as_ptr().cast(),
                products.as_mut_ptr().cast(),
                0,
                Root::default(),
            )
        };
        self.z
            .iter_mut()
            .zip(products)
            .for_each(|(z, product)| *z = product.abs().sqrt().copysign(*z));
    }

    /// Writes a multiple of a root's eigenvector. For this, the poles may be in any order.
    pub fn vector(&self, root: Root, target: View) {
        assert!(
            target.shape() == [self.poles.len(), 1]
                && target.is_plain()
                && target.element == Element::F64,
            "it has an element for each pole"
        );
        // SAFETY: as was just checked.
        unsafe { self.run(Job::Ratios, self.z(), target.start, 0, root) };
    }

    fn distance(&self, pole: f64, origin: f64) -> f64 {
        (pole - origin) * if self.are_squared { pole + origin } else { 1.0 }
    }

    fn sums(&self, split: usize, root: Root) -> [f64; 4] {
        let mut sums = [0.0; 4];
        // SAFETY: this job has four results, and a root's neighbours are among the poles.
        unsafe { self.run(Job::Sums, self.z(), sums.as_mut_ptr().cast(), split, root) };
        sums
    }

    fn z(&self) -> *const u8 {
        assert!(self.z.len() == self.poles.len(), "it has an element for each pole");
        self.z.as_ptr().cast()
    }

    /// # Safety
    /// The buffers must be what the job needs, and `split` at most the number of poles.
    #[inline(always)]
    unsafe fn run(&self, job: Job, other: *const u8, results: *mut u8, split: usize, root: Root) {
        static KERNELS: Kernels<Gaps> = Kernels::new();
        let buffers = [self.poles.as_ptr().cast::<u8>().cast_mut(), other.cast_mut(), results];
        let arguments =
            [self.poles.len() as u64, split as u64, root.origin.to_bits(), root.offset.to_bits()];
        // SAFETY: the kernel writes only the results, and the caller vouches for the rest.
        unsafe {
            KERNELS.run(
                Gaps { job, are_squared: self.are_squared },
                buffers,
                &arguments.map(u64::cast_signed),
            )
        };
    }
}
