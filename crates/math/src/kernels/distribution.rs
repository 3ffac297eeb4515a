//! From a generator's outputs to the values of a distribution.
//!
//! Each value takes one output, or two values share two. A method that rejects candidates draws them from a private
//! Philox stream, which two outputs choose; so it too takes a fixed number from the generator.

use seamweld_kernel::{DType, Unary};

use super::normal::{at_least, at_most, box_muller, centre, log, quantiles};
use super::rejection::{Candidate, Gamma, Private, integer, poisson};
use super::stream::{Share, Stream};
use super::{Beside, Lanes, fold, interleave, provided};
use crate::Element;
use crate::random::Algorithm;

/// Poisson's tail beyond so many terms is below 1e-17 for the means that are searched.
const TERMS: usize = 48;
const TERMS_AT_ONCE: usize = 8;

/// A formula, with what its parameters are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Law {
    Bits,
    /// The highest 32 bits of MCG59.
    HighBits,
    /// The scale and the shift of an output.
    Uniform,
    /// Those, and the bounds.
    ClampedUniform,
    /// The least value, how many there are, and the reciprocals of the outputs and of the private words that each gets.
    Integer,
    /// The mean and the deviation.
    BoxMuller,
    Quantile,
    /// Those, the shift and the scale.
    ExpBoxMuller,
    ExpQuantile,
    /// The shift and the scale.
    Exponential,
    /// Those and the shape, which is at least one.
    Gamma,
    /// Those and both shapes, which are at least one.
    Beta,
    /// The same for any shapes.
    SmallGamma,
    SmallBeta,
    /// The shift, the scale and `p` of a beta whose `q` is one: a root of a uniform number.
    Root,
    /// The same with `q`, where `p` is one.
    MirroredRoot,
    /// The probability.
    Bernoulli,
    /// The reciprocal of the logarithm of the probability of a failure.
    Geometric,
    /// The mean, which is below ten.
    SearchedPoisson,
    /// The mean.
    RejectedPoisson,
}

impl Law {
    pub fn makes_pairs(self) -> bool {
        use Law::*;
        matches!(
            self,
            BoxMuller | ExpBoxMuller | Gamma | SmallGamma | Beta | SmallBeta | RejectedPoisson
        )
    }

    /// The type that it computes in.
    pub fn working_type(self, element: Element, [_, scale, first, second]: [f64; 4]) -> Element {
        use Law::*;
        // In `f32` the root of a uniform number underflows for shapes below a quarter, which a large scale would show.
        // For large shapes, rounding would move the chance of acceptance by more than 1e-5.
        let narrow = if scale <= 1024.0 { 0.01 } else { 0.25 }..=1024.0;
        let fits = match self {
            Gamma | SmallGamma | Root | MirroredRoot => narrow.contains(&first),
            Beta | SmallBeta => narrow.contains(&first) && narrow.contains(&second),
            _ => true,
        };
        match element {
            Element::U32 | Element::U64 => element,
            Element::F32 if fits => element,
            _ => Element::F64,
        }
    }
}

/// Four consecutive outputs in each lane, on their way to four values.
pub struct Outputs<'a> {
    pub stream: Stream,
    pub share: &'a Share,
    pub words: [Lanes; 4],
    /// The word after one of those, which helps to choose its private stream.
    pub after: &'a dyn Fn(usize) -> Lanes,
}

impl Outputs<'_> {
    pub fn values(&self, parameters: [Lanes; 4]) -> [Lanes; 4] {
        let ([first, second, third, fourth], words) = (parameters, self.words);
        let scaled = |at: usize| self.float(words[at], first.dtype) * first + second;
        let placed = |x: Lanes| x.mul_add(second, first);
        let log_of_root = |at: usize| self.log(at) * at_most(third.recip(), 1e300);
        let lognormal = |normals: [Lanes; 4]| {
            self.each(|at| placed(normals[at]).unary(Unary::Exp).mul_add(fourth, third))
        };
        match self.stream.law {
            Law::Bits => words,
            Law::HighBits => words.map(|word| self.high_bits(word, DType::U32)),
            Law::Uniform => [0, 1, 2, 3].map(scaled),
            Law::ClampedUniform => [0, 1, 2, 3].map(|at| scaled(at).max(third).min(fourth)),
            Law::Integer => self.integers(second, [third, fourth]).map(|own| own + first),
            Law::BoxMuller => self.box_muller().map(placed),
            Law::Quantile => self.quantiles().map(placed),
            Law::ExpBoxMuller => lognormal(self.box_muller()),
            Law::ExpQuantile => lognormal(self.quantiles()),
            Law::Exponential => self.each(|at| first.sub_product(self.log(at), second)),
            Law::Root => self.each(|at| placed(log_of_root(at).unary(Unary::Exp))),
            Law::MirroredRoot => {
                self.each(|at| first.sub_product(log_of_root(at).unary(Unary::ExpM1), second))
            }
            Law::Gamma | Law::SmallGamma => self.gammas(third).map(placed),
            Law::Beta | Law::SmallBeta => self.betas([third, fourth]).map(placed),
            Law::Bernoulli => [0, 1, 2, 3].map(|at| {
                (self.positive(at).less(first) | first.equal(1.0))
                    .select(1_i64.beside(Lanes::zero(Element::I32)), 0)
            }),
            Law::Geometric => self.each(|at| at_most(self.log(at) * first, i32::MAX.into())),
            Law::SearchedPoisson => search_poisson([0, 1, 2, 3].map(|at| self.positive(at)), first),
            Law::RejectedPoisson => self.accepted(0, &poisson(first)).map(|count| count.value),
        }
        .map(|value| value.cast(self.stream.element.dtype()))
    }

    /// `value`, which has no branch, of each output. If the thread is alone, the four are interleaved.
    fn each(&self, value: impl Fn(usize) -> Lanes) -> [Lanes; 4] {
        self.begin(&value);
        [0, 1, 2, 3].map(value)
    }

    /// If the thread is alone, interleaves what the four outputs will do before their first branch.
    fn begin(&self, value: impl Fn(usize) -> Lanes) {
        if self.share.is_alone {
            interleave(4, value);
        }
    }

    fn float(&self, word: Lanes, dtype: DType) -> Lanes {
        match (word.dtype, dtype) {
            (DType::U64, DType::F64) if !self.share.converts_wide => {
                self.stream.algorithm.float_by_bits(word)
            }
            _ => word.signed().cast(dtype),
        }
    }

    /// An output as a uniform number, which may be 0 or round to 1.
    fn unit(&self, at: usize) -> Lanes {
        let Stream { algorithm, working, .. } = self.stream;
        let [scale, shift] = algorithm.scaling(0.0, 1.0, Element::F64);
        match algorithm.scales_in_f64() {
            true => (self.float(self.words[at], DType::F64) * scale).cast(working.dtype()),
            false => self.float(self.words[at], working.dtype()).mul_add(scale, shift),
        }
    }

    /// The same, but half a step in place of 0, which has no logarithm.
    fn positive(&self, at: usize) -> Lanes {
        let bits = match (self.stream.algorithm, self.stream.working) {
            (Algorithm::Philox4x32x10, Element::F32) => 25,
            (Algorithm::Mcg59, _) => 60,
            _ => 33,
        };
        at_least(self.unit(at), 0.5_f64.powi(bits))
    }

    /// Its logarithm, which is negative: a number that has rounded to 1 counts as half a step less.
    fn log(&self, at: usize) -> Lanes {
        at_most(log(self.positive(at)), -0.25 * self.stream.working.epsilon())
    }

    fn high_bits(&self, word: Lanes, dtype: DType) -> Lanes {
        if self.stream.algorithm == Algorithm::Mcg59 { word >> 27 } else { word }.cast(dtype)
    }

    fn box_muller(&self) -> [Lanes; 4] {
        self.each(|at| box_muller(self.positive(at & !1), self.unit(at | 1))[at % 2])
    }

    fn quantiles(&self) -> [Lanes; 4] {
        let gap = 0.5_f64.powi(match (self.stream.algorithm, self.stream.working) {
            (_, Element::F32) => 25,
            (Algorithm::Mcg59, _) => 54,
            _ => 33,
        });
        // Neither 0 nor 1 has a quantile.
        let inside = |at: usize| at_most(at_least(self.unit(at), gap), 1.0 - 2.0 * gap);
        self.begin(|at| centre(inside(at))[1]);
        quantiles([0, 1, 2, 3].map(inside))
    }

    /// The stream that the output `at` and the next choose, for one of a value's purposes.
    fn private(&self, at: usize, purpose: usize) -> Private {
        Private {
            outputs: [self.words[at], (self.after)(at)]
                .map(|word| self.high_bits(word, self.stream.word_type(self.share))),
            purpose,
            dtype: self.stream.working.dtype(),
            is_first_apart: self.share.is_alone && self.stream.law != Law::Integer,
        }
    }

    /// Integers below `count`. The scales are for an output and for a private word.
    fn integers(&self, count: Lanes, scales: [Lanes; 2]) -> [Lanes; 4] {
        let own = self.words.map(|word| {
            let rank = self.stream.algorithm.rank(self.high_bits(word, DType::U32));
            (rank * scales[0]).unary(Unary::Floor)
        });
        let is_kept = own.map(|own| own.less(count));
        let are_kept = is_kept[0] & is_kept[1] & is_kept[2] & is_kept[3];
        let replaced = |at: usize| {
            provided((!is_kept[at]).any(), &[own[at]], || {
                let [other] = self.private(at, 0).first_accepted(&integer(count, scales[1]));
                vec![is_kept[at].select(own[at], other.value)]
            })[0]
        };
        let values = provided((!are_kept).any(), &own, || (0..4).map(replaced).collect());
        [0, 1, 2, 3].map(|at| values[at])
    }

    /// For each output, the first of its candidates that is accepted. A pair shares a private stream.
    fn accepted(
        &self,
        purpose: usize,
        propose: &impl Fn([Lanes; 4]) -> [Candidate; 2],
    ) -> [Candidate; 4] {
        self.begin(|at| propose(self.private(at & !1, purpose).uniforms(0.into()))[at % 2].margin);
        let pairs = [0, 2].map(|at| self.private(at, purpose).first_accepted(propose));
        [0, 1, 2, 3].map(|at| pairs[at / 2][at % 2])
    }

    fn gammas(&self, shape: Lanes) -> [Lanes; 4] {
        let gamma = Gamma::new(shape);
        let raised = self.accepted(0, &|uniforms| gamma.propose(uniforms));
        if self.stream.law == Law::Gamma {
            return raised.map(|candidate| candidate.value);
        }
        let power = -Gamma::power(shape, shape);
        self.each(|at| raised[at].value * (raised[at].margin * power).unary(Unary::Exp))
    }

    /// `x / (x + y)` for two gamma variates, which are halved so that their sum is finite.
    fn betas(&self, shapes: [Lanes; 2]) -> [Lanes; 4] {
        let [xs, ys] = [0, 1].map(|side| {
            let gamma = Gamma::new(shapes[side]).halved();
            self.accepted(side, &|uniforms| gamma.propose(uniforms))
        });
        let [x_power, y_power] = shapes.map(|shape| Gamma::power(shape, shapes[0].min(shapes[1])));
        self.each(|at| {
            let (x, y) = (xs[at].value, ys[at].value);
            if self.stream.law == Law::Beta {
                return x / (x + y);
            }
            // Only the lesser of the two factors is applied, over the greater, since both may underflow.
            let lead = (ys[at].margin * y_power).sub_product(xs[at].margin, x_power);
            let (factor, is_behind) = ((-lead.abs()).unary(Unary::Exp), lead.less(0.0));
            let x = is_behind.select(x * factor, x);
            x / (x + is_behind.select(y, y * factor))
        })
    }
}

impl Algorithm {
    /// The `f64` nearest to a linear generator's output. Half a word in the low bits of a large float needs no
    /// conversion, and only the last sum is rounded.
    fn float_by_bits(self, word: Lanes) -> Lanes {
        let [low_unit, high_unit] = [52, 84].map(|power| 2_f64.powi(power));
        let within = |half: Lanes, unit: f64| half.read_as(DType::F64) | unit;
        if self != Self::Mcg59 {
            return within(word, low_unit) - low_unit;
        }
        (within(word >> 32, high_unit) - (high_unit + low_unit))
            + within(word & 0xffff_ffff, low_unit)
    }

    /// How many values the high bits of an output can have. MCG31m1 never gives zero.
    pub(crate) fn distinct_outputs(self) -> f64 {
        match self.recurrence().filter(|_| self.scales_in_f64()) {
            Some((moduli, _)) => (moduli[0].value() - u64::from(self == Self::Mcg31m1)) as f64,
            None => 2_f64.powi(32),
        }
    }

    /// The place of `high_bits` among those values, plus a half, so that rounding cannot change the whole part of a
    /// quotient. Philox's outputs are in the order of signed integers, as for its uniform floats.
    fn rank(self, high_bits: Lanes) -> Lanes {
        let signed =
            if self == Self::Philox4x32x10 { high_bits } else { high_bits ^ (1_i64 << 31) };
        let least = f64::from(i32::MIN) + f64::from(self == Self::Mcg31m1);
        signed.signed().cast(DType::F64) + (0.5 - least)
    }
}

/// The least count whose cumulative probability reaches each of `uniforms`. They share the sums, and the branches.
fn search_poisson(uniforms: [Lanes; 4], mean: Lanes) -> [Lanes; 4] {
    let (uniforms, first) = (uniforms.map(|u| at_most(u, 1.0 - 1e-12)), (-mean).unary(Unary::Exp));
    let greatest = uniforms.into_iter().reduce(|a, b| a.signed().max(b.signed()).read_as(a.dtype));
    let (zero, greatest) = (Lanes::zero(Element::U64), greatest.expect("there are four"));
    let start = [zero, zero, zero, zero, first, first, 0.0.beside(mean)];
    let found = fold((0, TERMS), TERMS_AT_ONCE, &start, |_, state| {
        provided(greatest.greater(state[5]).any(), &state, || {
            let (mut counts, [mut term, mut sum, passed]) =
                (state[..4].to_vec(), [4, 5, 6].map(|at| state[at]));
            for step in 1..=TERMS_AT_ONCE {
                for (count, u) in counts.iter_mut().zip(uniforms) {
                    *count = *count + ((sum - u).read_as(DType::U64) >> 63);
                }
                term = term * (mean / (passed + step as f64));
                sum = sum + term;
            }
            [counts, vec![term, sum, passed + TERMS_AT_ONCE as f64]].concat()
        })
    });
    [0, 1, 2, 3].map(|at| found[at])
}
