//! Random streams, on any device. Each lane makes a block of four consecutive outputs at a time, so every output's
//! value depends on its position alone.

use seamweld_kernel::{Builder, DType, Kernel, Target, Vector};

use super::distribution::Law;
use super::{Int, Lanes, Place, Recipe, arguments, buffer, build, fold, lanes, when, write};
use crate::Element;
use crate::random::{Algorithm, Modulus};

/// Arguments: the end of the outputs, how many at the start are not stored, and those of the generator and the law.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream {
    pub algorithm: Algorithm,
    pub law: Law,
    pub element: Element,
    /// Whether Philox's outputs start at word 1 of a block, so that pairs straddle blocks.
    pub is_odd: bool,
}

/// Which blocks a thread makes.
pub struct Share {
    pub first: Int,
    /// From one of its four stores to the next.
    pub spread: usize,
    /// From one round to the next.
    pub stride: Int,
    /// How many rounds are made at once. Only Philox can make several.
    pub together: usize,
    /// Whether it has too few neighbours to hide its waits, as on a CPU.
    pub is_alone: bool,
    /// Whether one instruction makes floats of a vector of 64-bit integers.
    pub converts_wide: bool,
}

impl Stream {
    /// The lanes of its kernel on a CPU.
    pub fn lanes(self, target: Target) -> usize {
        let is_wide =
            self.algorithm != Algorithm::Philox4x32x10 || self.law.dtype(self.element).bytes() == 8;
        target.vector_bytes / if is_wide { 8 } else { 4 }
    }

    /// Fills `out`, which is where the first output that is not stored would be.
    pub fn fill(self, out: Place, [end, skipped]: [Int; 2], share: Share) {
        // Once the words are turned in fours, vector `j` holds the blocks of lanes `j`, `j + 4`, ... in a row.
        let lane = Lanes::indices(DType::U32);
        let own =
            (lane & 3) * share.spread as i64 + (lane >> 2) + Lanes::splat(DType::U32, share.first);
        let source = Source::new(self, own, share.stride);
        let dtype = self.law.parameter_type(self.algorithm, self.element).dtype();
        let parameters = arguments().map(|bits| Lanes::splat(dtype, bits));
        let rounds = ((end + 3) / 4 - share.first + share.stride - 1) / share.stride;
        let store = |passed: Int, words: [Lanes; 5]| {
            let values =
                in_order(self.law.shape(self.algorithm, self.element, words, &parameters, &share));
            let at = |vector: usize| (share.first + passed + vector * share.spread) * 4;
            let is_whole = (skipped - 1).less(at(0)) & (at(3) + lanes() - 1).less(end);
            when(is_whole, || {
                (0..4).for_each(|vector| out.at(at(vector)).store(values[vector], None))
            });
            when(is_whole.equal(0), || {
                let mask = |vector| Lanes::between(skipped - at(vector), end - at(vector));
                (0..4).for_each(|vector| {
                    out.at(at(vector)).store(values[vector], Some(mask(vector)))
                });
            });
        };
        fold((0, rounds), share.together, &source.start, |round, state| {
            let passed: Vec<_> =
                (0..share.together).map(|later| (round + later) * share.stride).collect();
            let (blocks, next) = source.blocks(&state, &passed);
            passed.into_iter().zip(blocks).for_each(|(passed, words)| store(passed, words));
            next
        });
    }
}

impl Recipe for Stream {
    fn write(self, target: Target) -> Kernel {
        // It rounds as with FMA on any processor, so that a seed gives the same bits on all.
        write(Builder::new(self.lanes(target)), || {
            // With so little else to do, a core would wait for each of Philox's products.
            let waits = self.algorithm == Algorithm::Philox4x32x10
                && matches!(
                    self.law,
                    Law::Bits | Law::HighBits | Law::Uniform | Law::ClampedUniform | Law::Bernoulli
                );
            let together = if waits { 1 + target.vector_registers / 16 } else { 1 };
            let share = Share {
                first: 0.into(),
                spread: lanes() / 4,
                stride: lanes().into(),
                together,
                is_alone: true,
                converts_wide: target.vector_bytes == 64,
            };
            self.fill(buffer(self.element), arguments(), share);
        })
    }
}

/// Transposes four vectors within each group of four lanes.
fn in_order([a, b, c, d]: [Lanes; 4]) -> [Lanes; 4] {
    let width = lanes();
    let mix = |x: Lanes, y: Lanes, picks: [usize; 4]| {
        x.shuffle(y, |lane| lane / 4 * 4 + picks[lane % 4] % 4 + picks[lane % 4] / 4 * width)
    };
    let [[ab, cd], [high_ab, high_cd]] =
        [[0, 4, 1, 5], [2, 6, 3, 7]].map(|picks| [mix(a, b, picks), mix(c, d, picks)]);
    let (first, second) = ([0, 1, 4, 5], [2, 3, 6, 7]);
    [
        mix(ab, cd, first),
        mix(ab, cd, second),
        mix(high_ab, high_cd, first),
        mix(high_ab, high_cd, second),
    ]
}

pub fn philox(counter: [Lanes; 4], key: [Lanes; 2]) -> [Lanes; 4] {
    let words = build(|builder| {
        builder.philox(counter.map(|word| word.vector), key.map(|word| word.vector))
    });
    words.map(|word| Lanes::of(word, DType::U32))
}

/// A generator in a kernel.
struct Source {
    recipe: Stream,
    /// What a linear generator carries from round to round.
    start: Vec<Lanes>,
    /// For Philox: the key, the counter, its high words after a carry, and each lane's block. Otherwise the
    /// matrices of one step and of one round.
    constants: Vec<Lanes>,
}

fn words(count: usize, dtype: DType) -> Vec<Lanes> {
    (0..count).map(|_| Lanes::splat(dtype, arguments::<1>()[0])).collect()
}

impl Source {
    /// A linear generator's arguments are its state, and the matrices of a step, a block and a round.
    fn new(recipe: Stream, own: Lanes, stride: Int) -> Self {
        let Some((moduli, order)) = recipe.algorithm.recurrence() else {
            return Self {
                recipe,
                start: Vec::new(),
                constants: [words(9, DType::U32), vec![own]].concat(),
            };
        };
        let (size, own) = (moduli.len() * order, own.cast(DType::U64));
        let [state, step, block, round] =
            [1, order, order, order].map(|times| words(times * size, DType::U64));
        // The next output comes from the newest element. Once that is the oldest, a state holds several outputs.
        let state = (1..order).fold(state, |state, _| stepped(moduli, order, &step, &state));
        // Each lane goes to its block by squaring. None is beyond one round.
        let bits =
            (0..32).fold(Int::from(0), |bits, bit| bits + Int::from(1_usize << bit).less(stride));
        let reached = fold((0, bits), 1, &[state, block].concat(), |bit, carried| {
            let ((state, power), is_clear) =
                (carried.split_at(size), ((own >> Lanes::splat(DType::U64, bit)) & 1).equal(0));
            let moved = state
                .iter()
                .zip(apply(moduli, order, power, state))
                .map(|(&old, new)| is_clear.select(old, new));
            moved.chain(apply(moduli, order, power, power)).collect()
        });
        Self { recipe, start: reached[..size].to_vec(), constants: [step, round].concat() }
    }

    /// The outputs of each lane's blocks that are `passed` after its first; and the state for the next round. A fifth
    /// word follows the outputs however the stream is cut: the next one, or for Philox the block's first.
    fn blocks(&self, state: &[Lanes], passed: &[Int]) -> (Vec<[Lanes; 5]>, Vec<Lanes>) {
        let Some((moduli, order)) = self.recipe.algorithm.recurrence() else {
            return (self.philox_blocks(passed), Vec::new());
        };
        let ((step, round), mut now) =
            (self.constants.split_at(self.constants.len() / 2), state.to_vec());
        let outputs = std::array::from_fn(|number| {
            if number >= order {
                now = stepped(moduli, order, step, &now);
            }
            let at = number.min(order - 1);
            match moduli {
                [first, _] => reduce_once(*first, now[at] + first.value() as i64 - now[order + at]),
                _ => now[at],
            }
        });
        (vec![outputs], apply(moduli, order, round, state))
    }

    fn philox_blocks(&self, passed: &[Int]) -> Vec<[Lanes; 5]> {
        let [k0, k1, low, high @ .., own] =
            <[Lanes; 10]>::try_from(&self.constants[..]).expect("these are its constants");
        let counter = |passed: Int| {
            let counter = low + own + Lanes::splat(DType::U32, passed);
            let [c1, c2, c3] =
                [0, 1, 2].map(|word| counter.less(low).select(high[3 + word], high[word]));
            [counter, c1, c2, c3]
        };
        let mut blocks: Vec<_> =
            passed.iter().map(|&passed| counter(passed).map(|word| word.vector)).collect();
        build(|builder| builder.philox_each(&mut blocks, [k0.vector, k1.vector]));
        let outputs = |(block, &passed): ([Vector; 4], &Int)| {
            let [a, b, c, d] = block.map(|word| Lanes::of(word, DType::U32));
            if self.recipe.is_odd {
                [b, c, d, philox(counter(passed + 1), [k0, k1])[0], b]
            } else {
                [a, b, c, d, a]
            }
        };
        blocks.into_iter().zip(passed).map(outputs).collect()
    }
}

/// `state` after one `step`, in which all but the newest element of a component only move up.
fn stepped(moduli: &[Modulus], order: usize, step: &[Lanes], state: &[Lanes]) -> Vec<Lanes> {
    let next = apply(moduli, order, step, state);
    (0..state.len())
        .map(|at| if (at + 1) % order == 0 { next[at] } else { state[at + 1] })
        .collect()
}

/// For each component, its square matrix times its columns. Matrices are stored by columns.
fn apply(moduli: &[Modulus], order: usize, matrices: &[Lanes], columns: &[Lanes]) -> Vec<Lanes> {
    let each = columns.len() / moduli.len();
    let element = |at: usize| {
        let (component, row, column) = (at / each, at % order, at / order * order);
        let (modulus, matrix) = (moduli[component], &matrices[component * order * order..]);
        if modulus.deficit == 0 {
            return (matrix[0] * columns[column]) & (modulus.value() as i64 - 1);
        }
        let fold = |x: Lanes| x - (x >> i64::from(modulus.bits)).mul_halves(modulus.value() as i64);
        let term =
            |step: usize| fold(matrix[step * order + row].mul_halves(columns[column + step]));
        let sum = (1..order).fold(term(0), |sum, step| sum + term(step));
        reduce_once(modulus, if order == 1 { sum } else { fold(sum) })
    };
    (0..columns.len()).map(element).collect()
}

/// For numbers below twice the modulus.
fn reduce_once(modulus: Modulus, x: Lanes) -> Lanes {
    x.signed().less(modulus.value() as i64).select(x, x - modulus.value() as i64)
}
