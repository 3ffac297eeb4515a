//! Generators: their seeds, and their places in their streams. The streams are those of oneMKL.

use super::linear::{Modulus, Residues, advance, power, power_of_step, raise};
use crate::{Element, Error, Result};

/// A kind of generator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Algorithm {
    Philox4x32x10,
    Mrg32k3a,
    Mcg31m1,
    Mcg59,
}

impl Algorithm {
    /// For a linear generator: the modulus of each component, and how many earlier elements each depends on.
    pub(crate) fn recurrence(self) -> Option<(&'static [Modulus], usize)> {
        match self {
            Self::Philox4x32x10 => None,
            Self::Mrg32k3a => Some((
                &[Modulus { bits: 32, deficit: 209 }, Modulus { bits: 32, deficit: 22853 }],
                3,
            )),
            Self::Mcg31m1 => Some((&[Modulus { bits: 31, deficit: 1 }], 1)),
            Self::Mcg59 => Some((&[Modulus { bits: 59, deficit: 0 }], 1)),
        }
    }

    /// Whether even an `f32` is scaled in `f64`, as it is where the modulus is no power of two.
    pub(crate) fn scales_in_f64(self) -> bool {
        matches!(self, Self::Mrg32k3a | Self::Mcg31m1)
    }

    /// The scale and the shift that take an output, read as a signed integer, to between two bounds.
    pub(crate) fn scaling(self, low: f64, high: f64, element: Element) -> [f64; 2] {
        let rounded = |x: f64| if element == Element::F32 { f64::from(x as f32) } else { x };
        let (low, high) = (rounded(low), rounded(high));
        match self.recurrence() {
            None => [rounded(high - low) / 2_f64.powi(32), rounded(0.5 * low + 0.5 * high)],
            Some((moduli, _)) if self.scales_in_f64() => {
                [(high - low) * (moduli[0].value() as f64).recip(), low]
            }
            Some(_) => [rounded(high - low) / 2_f64.powi(59), low],
        }
    }
}

/// A place in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a generator is `Copy`, and there are few")]
pub enum Position {
    Counted {
        key: u64,
        counter: u128,
        word: u8,
    },
    /// The newest elements of the state give the next output.
    Linear {
        algorithm: Algorithm,
        state: Residues,
        step: Residues,
    },
}

impl Position {
    pub(super) fn skipped(self, outputs: u128) -> Self {
        match self {
            Self::Counted { key, counter, word } => {
                let words = u128::from(word) + outputs % 4;
                Self::Counted {
                    key,
                    counter: counter.wrapping_add(outputs / 4 + words / 4),
                    word: (words % 4) as u8,
                }
            }
            Self::Linear { algorithm, state, step } => {
                Self::Linear { algorithm, state: advance(algorithm, &step, outputs, state), step }
            }
        }
    }

    /// Where in its block the next output is.
    pub(super) fn word(&self) -> usize {
        if let Self::Counted { word, .. } = self { (*word).into() } else { 0 }
    }

    /// Appends the arguments of a kernel whose rounds are `stride` blocks apart.
    pub(super) fn describe(&self, stride: usize, arguments: &mut Vec<i64>) {
        match *self {
            Self::Counted { key, counter, .. } => {
                let words = |value: u128, count: u32| {
                    (0..count).map(move |word| i64::from((value >> (32 * word)) as u32))
                };
                arguments.extend(
                    words(key.into(), 2)
                        .chain(words(counter, 4))
                        .chain(words((counter >> 32) + 1, 3)),
                );
            }
            Self::Linear { algorithm, state, step } => {
                let ((moduli, order), block) = (
                    algorithm.recurrence().expect("it is linear"),
                    power_of_step(algorithm, &step, 4),
                );
                let square = order * order;
                for (residues, length) in [
                    (state, order),
                    (step, square),
                    (block, square),
                    (power_of_step(algorithm, &step, 4 * stride), square),
                ] {
                    arguments.extend(
                        residues[..moduli.len()]
                            .iter()
                            .flat_map(|component| &component[..length])
                            .map(|&x| x as i64),
                    );
                }
            }
        }
    }
}

/// A generator of random numbers. A copy repeats its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generator {
    position: Position,
    /// Where the pair starts of which only the first value has been drawn.
    unfinished_pair: Option<Position>,
    /// The first word of the seed and the outputs since, for a back end that has generators of its own.
    pub(crate) history: [u64; 2],
}

impl Generator {
    /// The generator with this seed.
    pub fn new(algorithm: Algorithm, seed: u64) -> Self {
        Self::from_words(algorithm, &[seed])
    }

    /// The generator with a longer seed: Philox's key and then its counter, low half first; or up to six elements of
    /// MRG32k3a's state. Words that an algorithm has no use for are ignored.
    pub fn from_words(algorithm: Algorithm, seed: &[u64]) -> Self {
        let word = |at: usize, otherwise: u64| seed.get(at).copied().unwrap_or(otherwise);
        let position = match algorithm.recurrence() {
            None => Position::Counted {
                key: word(0, 0),
                counter: u128::from(word(1, 0)) | u128::from(word(2, 0)) << 64,
                word: 0,
            },
            Some((moduli, order)) => {
                let (mut state, mut step) = (Residues::default(), Residues::default());
                for (component, modulus) in moduli.iter().enumerate() {
                    (0..order).for_each(|at| {
                        state[component][at] = word(component * order + at, 1) % modulus.value()
                    });
                    state[component][0] |= u64::from(state[component] == [0; 9]);
                }
                match algorithm {
                    Algorithm::Mrg32k3a => {
                        let last_rows = [
                            [moduli[0].value() - 810_728, 1_403_580, 0],
                            [moduli[1].value() - 1_370_589, 0, 527_612],
                        ];
                        step = last_rows.map(|[oldest, middle, newest]| {
                            [0, 0, oldest, 1, 0, middle, 0, 1, newest]
                        });
                    }
                    Algorithm::Mcg31m1 => step[0][0] = 1_132_489_760,
                    _ => step[0][0] = 13_u64.pow(13),
                }
                // A multiplicative generator's first output is its seed.
                Position::Linear { algorithm, state, step }.skipped((order > 1).into())
            }
        };
        Self { position, unfinished_pair: None, history: [word(0, 0), 0] }
    }

    /// Its kind.
    pub fn algorithm(&self) -> Algorithm {
        if let Position::Linear { algorithm, .. } = self.position {
            algorithm
        } else {
            Algorithm::Philox4x32x10
        }
    }

    /// Moves past `outputs` outputs. A value of any distribution takes one.
    pub fn skip_ahead(&mut self, outputs: u128) {
        (self.position, self.unfinished_pair) = (self.position.skipped(outputs), None);
        self.history[1] = self.history[1].wrapping_add(outputs as u64);
    }

    /// Moves past a number of outputs that is given in words, low first.
    pub fn skip_ahead_by_words(&mut self, outputs: &[u64]) {
        self.skip_ahead(
            outputs.iter().take(2).rev().fold(0, |sum, &word| sum << 64 | u128::from(word)),
        );
        let higher = outputs.get(2..).unwrap_or_default();
        match &mut self.position {
            Position::Counted { counter, .. } => {
                *counter =
                    counter.wrapping_add(u128::from(higher.first().copied().unwrap_or(0)) << 126)
            }
            Position::Linear { algorithm, state, step } => {
                let mut unit = power(*algorithm, *step, 1 << 64);
                for &word in higher {
                    unit = power(*algorithm, unit, 1 << 64);
                    *state = raise(*algorithm, unit, word.into(), *state);
                }
            }
        }
    }

    /// Keeps only the outputs `first`, `first + stride`, and so on. Only the two multiplicative generators can.
    pub fn leapfrog(&mut self, first: u64, stride: u64) -> Result<()> {
        let refuse = |argument, problem: &str| {
            Err(Error::Argument { routine: "leapfrog", argument, problem: problem.into() })
        };
        if !matches!(self.algorithm(), Algorithm::Mcg31m1 | Algorithm::Mcg59) {
            return refuse(
                "generator",
                "must be MCG31m1 or MCG59; part the others' streams with `skip_ahead`",
            );
        } else if stride == 0 {
            return refuse("stride", "must be positive");
        }
        self.skip_ahead(first.into());
        if let Position::Linear { algorithm, step, .. } = &mut self.position {
            *step = power(*algorithm, *step, stride.into());
        }
        Ok(())
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    pub(super) fn unfinished_pair(&self) -> Option<Position> {
        self.unfinished_pair
    }

    /// Moves past `values` values, which take their outputs in pairs or singly.
    pub(super) fn pass(&mut self, mut values: usize, are_paired: bool) {
        let mut unfinished = self.unfinished_pair;
        if are_paired && values > 0 {
            values -= usize::from(unfinished.is_some());
            unfinished = (values % 2 == 1).then(|| self.position.skipped(values as u128 - 1));
            values += values % 2;
        }
        self.skip_ahead(values as u128);
        self.unfinished_pair = unfinished;
    }
}
