//! The arithmetic that moves a linear generator along its stream: powers of residues, and of their matrices.

use std::sync::LazyLock;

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

    /// The remainder of a sum of a few products of residues of up to 32 bits. A wide division would take several
    /// times as long.
    #[inline(always)]
    fn reduce(self, x: u128) -> u64 {
        let low = |x: u64| x & ((1 << self.bits) - 1);
        let once = (x >> self.bits) as u64 * self.deficit + low(x as u64);
        let near = (once >> self.bits) * self.deficit + low(once);
        if near < self.value() { near } else { near - self.value() }
    }

    /// `start` times a power of `factor`.
    #[inline]
    pub(super) fn raise(self, mut factor: u64, mut power: u128, mut start: u64) -> u64 {
        let multiply = |a: u64, b: u64| match self.deficit {
            0 => a.wrapping_mul(b) & (self.value() - 1),
            _ => self.reduce((a * b).into()),
        };
        while power > 0 {
            if power & 1 == 1 {
                start = multiply(factor, start);
            }
            (factor, power) = (multiply(factor, factor), power >> 1);
        }
        start
    }
}

pub(super) const MCG31: Modulus = Modulus { bits: 31, deficit: 1 };
pub(super) const MCG59: Modulus = Modulus { bits: 59, deficit: 0 };
pub(super) const MRG: [Modulus; 2] =
    [Modulus { bits: 32, deficit: 209 }, Modulus { bits: 32, deficit: 22853 }];

/// Three elements of each of MRG32k3a's two components, oldest first.
pub(super) type Column = [[u32; 3]; 2];

/// What some steps of MRG32k3a do to its state.
#[derive(Clone, Copy)]
pub(super) struct Steps(pub [Column; 3]);

impl Steps {
    const ONE: Self = Self([
        [[0, 0, MRG[0].value() as u32 - 810_728], [0, 0, MRG[1].value() as u32 - 1_370_589]],
        [[1, 0, 1_403_580], [1, 0, 0]],
        [[0, 1, 0], [0, 1, 527_612]],
    ]);

    /// For each bit of a number of steps, what it stands for.
    fn doublings() -> &'static [Self] {
        static ALL: LazyLock<Vec<Steps>> = LazyLock::new(|| {
            let all = std::iter::successors(Some(Steps::ONE), |steps| Some(steps.then(steps)));
            all.take(u128::BITS as usize).collect()
        });
        &ALL
    }

    /// Those that make up `count` steps.
    pub fn parts(mut count: u128) -> impl Iterator<Item = &'static Self> {
        let doublings = Self::doublings();
        std::iter::from_fn(move || {
            let lowest = doublings.get(count.trailing_zeros() as usize)?;
            count &= count - 1;
            Some(lowest)
        })
    }

    /// A positive number of them.
    pub fn of(count: u128) -> Self {
        Self::parts(count).copied().reduce(|a, b| a.then(&b)).expect("the count is positive")
    }

    pub fn then(&self, other: &Self) -> Self {
        Self(self.0.map(|column| other.apply(column)))
    }

    pub fn apply(&self, state: Column) -> Column {
        let element = |component: usize, row: usize| {
            let term = |step: usize| {
                u128::from(
                    u64::from(self.0[step][component][row]) * u64::from(state[component][step]),
                )
            };
            MRG[component].reduce(term(0) + term(1) + term(2)) as u32
        };
        [
            [element(0, 0), element(0, 1), element(0, 2)],
            [element(1, 0), element(1, 1), element(1, 2)],
        ]
    }
}
