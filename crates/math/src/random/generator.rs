//! Generators: their seeds, and their places in their streams. The streams are those of oneMKL.

use super::linear::{Column, MCG31, MCG59, MRG, Modulus, Steps};
use crate::kernels::distribution::Law;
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
            Self::Mrg32k3a => Some((&MRG, 3)),
            Self::Mcg31m1 => Some((&[MCG31], 1)),
            Self::Mcg59 => Some((&[MCG59], 1)),
        }
    }

    /// For a multiplicative generator: `start` times a power of `factor`.
    fn raise(self, factor: u64, power: u128, start: u64) -> u64 {
        // Each has its own copy of the arithmetic, which knows its modulus.
        match self {
            Self::Mcg31m1 => MCG31.raise(factor, power, start),
            _ => MCG59.raise(factor, power, start),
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
pub enum Position {
    Counted {
        key: u64,
        counter: u128,
        word: u8,
    },
    /// The state is the next output.
    Multiplied {
        algorithm: Algorithm,
        state: u64,
        step: u64,
    },
    /// MRG32k3a's. The newest elements give the next output.
    Combined(Column),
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
            Self::Multiplied { algorithm, state, step } => {
                Self::Multiplied { algorithm, state: algorithm.raise(step, outputs, state), step }
            }
            Self::Combined(state) => {
                Self::Combined(Steps::parts(outputs).fold(state, |state, steps| steps.apply(state)))
            }
        }
    }

    /// Where in its block the next output is.
    pub(super) fn word(&self) -> usize {
        if let Self::Counted { word, .. } = self { (*word).into() } else { 0 }
    }

    /// Gives `push` the arguments of a kernel whose rounds are `stride` blocks apart.
    pub(super) fn describe(&self, stride: usize, mut push: impl FnMut(u64)) {
        let distances = [1, 4, 4 * stride as u128];
        match *self {
            Self::Counted { key, counter, .. } => {
                for (value, words) in [(key.into(), 2), (counter, 4), ((counter >> 32) + 1, 3)] {
                    (0..words).for_each(|word| push(((value >> (32 * word)) as u32).into()));
                }
            }
            Self::Multiplied { algorithm, state, step } => {
                push(state);
                distances.into_iter().for_each(|distance| push(algorithm.raise(step, distance, 1)));
            }
            Self::Combined(state) => {
                let mut push_columns = |columns: &[Column]| {
                    for component in 0..2 {
                        for column in columns {
                            column[component].into_iter().for_each(|x| push(x.into()));
                        }
                    }
                };
                push_columns(&[state]);
                distances.into_iter().for_each(|distance| push_columns(&Steps::of(distance).0));
            }
        }
    }
}

/// A law that makes pairs, and the type that it computes in. The two values of a pair are independent only if they
/// have the same.
pub(super) type Pairing = (Law, Element);

/// A generator of random numbers. A copy repeats its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generator {
    position: Position,
    /// Where the pair starts of which only the first value has been drawn, and how that was made.
    unfinished_pair: Option<(Position, Pairing)>,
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
        let multiplied = |modulus: Modulus, step: u64| Position::Multiplied {
            algorithm,
            state: (word(0, 1) % modulus.value()).max(1),
            step,
        };
        let position = match algorithm {
            Algorithm::Philox4x32x10 => Position::Counted {
                key: word(0, 0),
                counter: u128::from(word(1, 0)) | u128::from(word(2, 0)) << 64,
                word: 0,
            },
            Algorithm::Mrg32k3a => {
                let state = [0, 1].map(|component| {
                    let own = [0, 1, 2]
                        .map(|at| (word(3 * component + at, 1) % MRG[component].value()) as u32);
                    if own == [0; 3] { [1, 0, 0] } else { own }
                });
                // Unlike a multiplicative generator's, its seed is no output.
                Position::Combined(state).skipped(1)
            }
            Algorithm::Mcg31m1 => multiplied(MCG31, 1_132_489_760),
            Algorithm::Mcg59 => multiplied(MCG59, 13_u64.pow(13)),
        };
        Self { position, unfinished_pair: None, history: [word(0, 0), 0] }
    }

    /// Its kind.
    pub fn algorithm(&self) -> Algorithm {
        match self.position {
            Position::Counted { .. } => Algorithm::Philox4x32x10,
            Position::Multiplied { algorithm, .. } => algorithm,
            Position::Combined(_) => Algorithm::Mrg32k3a,
        }
    }

    /// Moves past `outputs` outputs. A value takes one, but Box and Muller's method, gamma and beta unless a shape is
    /// one, and Poisson from a mean of ten make two values of two outputs. For those only an even skip gives the
    /// values of the whole draw, and any skip but zero drops a pair that is half drawn.
    pub fn skip_ahead(&mut self, outputs: u128) {
        if outputs == 0 {
            return;
        }
        (self.position, self.unfinished_pair) = (self.position.skipped(outputs), None);
        self.history[1] = self.history[1].wrapping_add(outputs as u64);
    }

    /// Moves past a number of outputs that is given in words, low first.
    pub fn skip_ahead_by_words(&mut self, outputs: &[u64]) {
        self.skip_ahead(
            outputs.iter().take(2).rev().fold(0, |sum, &word| sum << 64 | u128::from(word)),
        );
        let higher = outputs.get(2..).unwrap_or_default();
        self.unfinished_pair.take_if(|_| higher.iter().any(|&word| word != 0));
        match &mut self.position {
            Position::Counted { counter, .. } => {
                *counter =
                    counter.wrapping_add(u128::from(higher.first().copied().unwrap_or(0)) << 126)
            }
            Position::Multiplied { algorithm, state, step } => {
                let mut unit = algorithm.raise(*step, 1 << 64, 1);
                for &word in higher {
                    unit = algorithm.raise(unit, 1 << 64, 1);
                    *state = algorithm.raise(unit, word.into(), *state);
                }
            }
            Position::Combined(state) => {
                let mut unit = Steps::of(1 << 127);
                for (word, bit) in
                    higher.iter().flat_map(|word| (0..64).map(move |bit| (word, bit)))
                {
                    unit = unit.then(&unit);
                    if word >> bit & 1 == 1 {
                        *state = unit.apply(*state);
                    }
                }
            }
        }
    }

    /// Keeps only the outputs `first`, `first + stride`, and so on. Only the two multiplicative generators can.
    /// Values that come in pairs (see [`Self::skip_ahead`]) and rejected integers depend on two outputs, so they are
    /// then no subsequence of the whole draw. A pair that is half drawn is dropped.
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
        self.unfinished_pair = None;
        if let Position::Multiplied { algorithm, step, .. } = &mut self.position {
            *step = algorithm.raise(*step, stride.into(), 1);
        }
        Ok(())
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// Where the pair starts whose second value is the next of this kind.
    pub(super) fn unfinished_pair(&self, pairing: Option<Pairing>) -> Option<Position> {
        self.unfinished_pair.filter(|&(_, own)| Some(own) == pairing).map(|(start, _)| start)
    }

    /// Moves past `values` values, which take their outputs in pairs or singly.
    pub(super) fn pass(&mut self, values: usize, pairing: Option<Pairing>) {
        let Some(kind) = pairing.filter(|_| values > 0) else {
            self.position = self.position.skipped(values as u128);
            self.history[1] = self.history[1].wrapping_add(values as u64);
            return;
        };
        let fresh = values - usize::from(self.unfinished_pair(pairing).is_some());
        self.unfinished_pair =
            (fresh % 2 == 1).then(|| (self.position.skipped(fresh as u128 - 1), kind));
        self.position = self.position.skipped(fresh.next_multiple_of(2) as u128);
        // Another back end finishes no pair, so each of its draws takes whole ones.
        self.history[1] = self.history[1].wrapping_add(values.next_multiple_of(2) as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_back_end_is_never_given_the_same_outputs_twice() {
        let mut generator = Generator::new(Algorithm::Philox4x32x10, 1);
        let offsets = [1, 1, 3, 3, 2].map(|values| {
            generator.pass(values, Some((Law::BoxMuller, Element::F32)));
            generator.history[1]
        });
        assert_eq!(offsets, [2, 4, 8, 12, 14]);
    }
}
