//! Random streams, on any device. Each lane makes a block of four consecutive outputs at a time, so every output's
//! value depends on its position alone.

use seamweld_kernel::{Builder, DType, Kernel, Target};

use super::distribution::{Law, Outputs};
use super::{Int, Lanes, Place, Recipe, arguments, buffer, build, fold, lanes, when, write};
use crate::Element;
use crate::random::{Algorithm, Modulus};

/// Arguments: the end of the outputs, how many at the start are not stored, and those of the generator and the law.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream {
    pub algorithm: Algorithm,
    pub law: Law,
    pub element: Element,
    /// The type that the law computes in.
    pub working: Element,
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
        target.vector_bytes / if self.is_wide() { 8 } else { 4 }
    }

    fn is_wide(self) -> bool {
        self.algorithm != Algorithm::Philox4x32x10 || self.working.bytes() == 8
    }

    /// The type of its parameters. A uniform value is scaled in the type that its generator prescribes.
    pub fn parameter_type(self) -> Element {
        let is_scaled = matches!(self.law, Law::Uniform | Law::ClampedUniform);
        let is_narrow = self.working.bytes() == 4 && !(is_scaled && self.algorithm.scales_in_f64());
        if is_narrow { Element::F32 } else { Element::F64 }
    }

    /// The type that Philox's rounds take. Where a CPU's lanes are wide anyway, wide words halve the instructions.
    pub(super) fn word_type(self, share: &Share) -> DType {
        if share.is_alone && self.is_wide() { DType::U64 } else { DType::U32 }
    }

    /// Fills `out`, which is where the first output that is not stored would be.
    pub fn fill(self, out: Place, [end, skipped]: [Int; 2], share: Share) {
        // Once the words are turned in fours, vector `j` holds the blocks of lanes `j`, `j + 4`, ... in a row.
        let lane = Lanes::indices(DType::U32);
        let own =
            (lane & 3) * share.spread as i64 + (lane >> 2) + Lanes::splat(DType::U32, share.first);
        let source = Source::new(self, own, &share);
        let dtype = self.parameter_type().dtype();
        let parameters = arguments().map(|bits| Lanes::splat(dtype, bits));
        let rounds = ((end + 3) / 4 - share.first + share.stride - 1) / share.stride;
        let store = |passed: Int, state: &[Lanes], words: [Lanes; 4]| {
            let after = &|at: usize| source.after(state, words, at);
            let values = Outputs { stream: self, share: &share, words, after }.values(parameters);
            let values = if source.is_in_order { values } else { in_order(values) };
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
            passed.into_iter().zip(blocks).for_each(|(passed, words)| store(passed, &state, words));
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
    let (low, high) = ([0, 1, 4, 5], [2, 3, 6, 7]);
    // The first step stays within 16 bytes, where a CPU has one instruction for it.
    let is_wide = a.dtype.bytes() == 8;
    let picks = if is_wide { [[0, 4, 2, 6], [1, 5, 3, 7]] } else { [[0, 4, 1, 5], [2, 6, 3, 7]] };
    let [[first, second], [third, fourth]] = picks.map(|picks| {
        let (ab, cd) = (mix(a, b, picks), mix(c, d, picks));
        [mix(ab, cd, low), mix(ab, cd, high)]
    });
    if is_wide { [first, third, second, fourth] } else { [first, second, third, fourth] }
}

/// The `U32` words of each counter's block. The rounds are done in the type of the key.
pub fn philox(rounds: i64, counters: &[[Lanes; 4]], key: [Lanes; 2]) -> Vec<[Lanes; 4]> {
    let dtype = key[0].dtype;
    let mut blocks: Vec<_> =
        counters.iter().map(|counter| counter.map(|word| word.cast(dtype).vector)).collect();
    build(|builder| builder.philox_each(dtype, rounds, &mut blocks, key.map(|word| word.vector)));
    let narrowed = |word| Lanes::of(word, dtype).cast(DType::U32);
    blocks.into_iter().map(|block| block.map(narrowed)).collect()
}

/// A generator in a kernel.
struct Source {
    recipe: Stream,
    /// What a linear generator carries from round to round.
    start: Vec<Lanes>,
    /// Whether that is all four vectors of outputs, already in the order of memory. Then no product waits for another,
    /// and nothing is turned. That is for a multiplicative generator, and values that come singly.
    is_in_order: bool,
    /// For Philox: the key, the counter, its high words after a carry, and each lane's block. Otherwise the
    /// matrices of one step and of one round.
    constants: Vec<Lanes>,
}

fn words(count: usize, dtype: DType) -> Vec<Lanes> {
    (0..count).map(|_| Lanes::splat(dtype, arguments::<1>()[0])).collect()
}

impl Source {
    /// A linear generator's arguments are its state, and the matrices of a step, a block and a round.
    fn new(recipe: Stream, own: Lanes, share: &Share) -> Self {
        let Some((moduli, order)) = recipe.algorithm.recurrence() else {
            return Self {
                recipe,
                start: Vec::new(),
                is_in_order: false,
                constants: [words(2, recipe.word_type(share)), words(7, DType::U32), vec![own]]
                    .concat(),
            };
        };
        let (size, own) = (moduli.len() * order, own.cast(DType::U64));
        let [state, step, block, round] =
            [1, order, order, order].map(|times| words(times * size, DType::U64));
        // The next output comes from the newest element. Once that is the oldest, a state holds several outputs.
        let state = (1..order).fold(state, |state, _| stepped(moduli, order, &step, &state));
        // Each lane goes to its block by squaring. None is beyond one round.
        let bits = (0..32)
            .fold(Int::from(0), |bits, bit| bits + Int::from(1_usize << bit).less(share.stride));
        let reached = fold((0, bits), 1, &[state, block].concat(), |bit, carried| {
            let ((state, power), is_clear) =
                (carried.split_at(size), ((own >> Lanes::splat(DType::U64, bit)) & 1).equal(0));
            let moved = state
                .iter()
                .zip(apply(moduli, order, power, state))
                .map(|(&old, new)| is_clear.select(old, new));
            moved.chain(apply(moduli, order, power, power)).collect()
        });
        let mut start = reached[..size].to_vec();
        let is_in_order = share.is_alone && size == 1 && !recipe.law.makes_pairs();
        if is_in_order {
            (0..3).for_each(|at| start.extend(apply(moduli, order, &step, &start[at..])));
            start = in_order([0, 1, 2, 3].map(|at| start[at])).into();
        }
        Self { recipe, start, is_in_order, constants: [step, round].concat() }
    }

    /// The outputs of each lane's blocks that are `passed` after its first; and the state for the next round.
    fn blocks(&self, state: &[Lanes], passed: &[Int]) -> (Vec<[Lanes; 4]>, Vec<Lanes>) {
        let Some((moduli, order)) = self.recipe.algorithm.recurrence() else {
            return (self.philox_blocks(passed), Vec::new());
        };
        let outputs =
            std::array::from_fn(
                |at| if self.is_in_order { state[at] } else { self.output(state, at) },
            );
        (vec![outputs], apply(moduli, order, &self.constants[self.constants.len() / 2..], state))
    }

    /// What follows `words[at]` however the stream is cut: the next output, or for Philox the next of its block.
    fn after(&self, state: &[Lanes], words: [Lanes; 4], at: usize) -> Lanes {
        match self.recipe.algorithm {
            Algorithm::Philox4x32x10 => words[(at + 1) % 4],
            _ if self.is_in_order => self.output(&[words[at]], 1),
            _ => self.output(state, at + 1),
        }
    }

    /// A linear generator's output that comes `number` after the first of `state`.
    fn output(&self, state: &[Lanes], number: usize) -> Lanes {
        let (moduli, order) = self.recipe.algorithm.recurrence().expect("it is linear");
        let now = (order..=number)
            .fold(state.to_vec(), |now, _| stepped(moduli, order, &self.constants, &now));
        let at = number.min(order - 1);
        match moduli {
            [first, _] => residue(*first, now[at] - now[order + at]),
            _ => now[at],
        }
    }

    fn philox_blocks(&self, passed: &[Int]) -> Vec<[Lanes; 4]> {
        let [k0, k1, low, high @ .., own] =
            <[Lanes; 10]>::try_from(&self.constants[..]).expect("these are its constants");
        let counter = |passed: Int| {
            let counter = low + own + Lanes::splat(DType::U32, passed);
            let [c1, c2, c3] =
                [0, 1, 2].map(|word| counter.less(low).select(high[3 + word], high[word]));
            [counter, c1, c2, c3]
        };
        let blocks = |counters: &[_]| philox(Builder::PHILOX_ROUNDS, counters, [k0, k1]);
        let outputs = |([a, b, c, d], &passed): ([Lanes; 4], &Int)| {
            if self.recipe.is_odd {
                [b, c, d, blocks(&[counter(passed + 1)])[0][0]]
            } else {
                [a, b, c, d]
            }
        };
        let counters: Vec<_> = passed.iter().map(|&passed| counter(passed)).collect();
        blocks(&counters).into_iter().zip(passed).map(outputs).collect()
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
        residue(modulus, if order == 1 { sum } else { fold(sum) } - modulus.value() as i64)
    };
    (0..columns.len()).map(element).collect()
}

/// The residue of a number that is less than a modulus away from zero. The high half of a negative one is all ones.
fn residue(modulus: Modulus, x: Lanes) -> Lanes {
    x + ((x >> 32) & modulus.value() as i64)
}
