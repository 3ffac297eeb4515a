//! The arithmetic that moves a linear generator along its stream: powers of matrices of residues.

use std::sync::OnceLock;

use super::Algorithm;

/// `2^bits - deficit`.
#[derive(Clone, Copy)]
pub struct Modulus {
    pub bits: u32,
    pub deficit: u64,
}

impl Modulus {
    pub const fn value(self) -> u64 {
        (1 << self.bits) - self.deficit
    }

    /// The remainder of a sum of a few products of residues. A wide division would take several times as long.
    fn reduce(self, x: u128) -> u64 {
        let fold =
            |x: u128| (x >> self.bits) * u128::from(self.deficit) + (x & ((1 << self.bits) - 1));
        let near = fold(fold(x)) as u64;
        if near < self.value() { near } else { near - self.value() }
    }
}

/// For each component, a vector or a square matrix by columns.
pub(super) type Residues = [[u64; 9]; 2];

/// For each component, `matrix` times the first `columns` columns of `other`.
fn multiply(algorithm: Algorithm, matrix: &Residues, other: &Residues, columns: usize) -> Residues {
    // Each has its own copy of the arithmetic, which knows its moduli and its order.
    match algorithm {
        Algorithm::Mrg32k3a => product(Algorithm::Mrg32k3a, matrix, other, columns),
        Algorithm::Mcg31m1 => product(Algorithm::Mcg31m1, matrix, other, columns),
        _ => product(Algorithm::Mcg59, matrix, other, columns),
    }
}

#[inline(always)]
fn product(algorithm: Algorithm, matrix: &Residues, other: &Residues, columns: usize) -> Residues {
    let ((moduli, order), mut product) =
        (algorithm.recurrence().expect("it is linear"), Residues::default());
    for (component, modulus) in moduli.iter().enumerate() {
        for (column, row) in
            (0..columns.min(order)).flat_map(|column| (0..order).map(move |row| (column, row)))
        {
            let term = |step: usize| {
                u128::from(matrix[component][step * order + row])
                    * u128::from(other[component][column * order + step])
            };
            product[component][column * order + row] = modulus.reduce((0..order).map(term).sum());
        }
    }
    product
}

/// `matrix` to a power, times the first column of `start`.
pub(super) fn raise(
    algorithm: Algorithm,
    mut matrix: Residues,
    mut power: u128,
    mut start: Residues,
) -> Residues {
    while power > 0 {
        if power & 1 == 1 {
            start = multiply(algorithm, &matrix, &start, 1);
        }
        power >>= 1;
        if power > 0 {
            matrix = multiply(algorithm, &matrix, &matrix, 3);
        }
    }
    start
}

/// MRG32k3a's step, to each power of two. It has no leapfrog, so that step never changes.
fn doublings(step: &Residues) -> &'static [Residues] {
    static ALL: OnceLock<Vec<Residues>> = OnceLock::new();
    let square = |matrix: &Residues| Some(multiply(Algorithm::Mrg32k3a, matrix, matrix, 3));
    ALL.get_or_init(|| {
        std::iter::successors(Some(*step), square).take(u128::BITS as usize).collect()
    })
}

/// The state after `power` steps from `start`.
pub(super) fn advance(
    algorithm: Algorithm,
    step: &Residues,
    power: u128,
    start: Residues,
) -> Residues {
    if algorithm != Algorithm::Mrg32k3a {
        return raise(algorithm, *step, power, start);
    }
    let bits = (0..u128::BITS - power.leading_zeros()).filter(|bit| power >> bit & 1 == 1);
    bits.fold(start, |start, bit| multiply(algorithm, &doublings(step)[bit as usize], &start, 1))
}

/// `step` to a positive power.
pub(super) fn power_of_step(algorithm: Algorithm, step: &Residues, exponent: usize) -> Residues {
    match algorithm {
        Algorithm::Mrg32k3a if exponent.is_power_of_two() => {
            doublings(step)[exponent.ilog2() as usize]
        }
        _ => power(algorithm, *step, exponent as u128),
    }
}

pub(super) fn power(algorithm: Algorithm, matrix: Residues, power: u128) -> Residues {
    (0..power.ilog2()).rev().fold(matrix, |result, bit| {
        let square = multiply(algorithm, &result, &result, 3);
        if power >> bit & 1 == 1 { multiply(algorithm, &square, &matrix, 3) } else { square }
    })
}
