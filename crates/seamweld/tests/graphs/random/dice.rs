//! Seeded choices, and the tensors made from them.

use seamweld::graph::{DType, Literal, Tensor};

pub struct Dice(fastrand::Rng);

/// What a tensor is filled with.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// Small integers, on which most arithmetic is exact in any order.
    Integers,
    /// Fractions, or integers that use all their bits.
    Dense,
    /// Small integers, and now and then a NaN, an infinity or the end of a range.
    Special,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.usize(..limit.max(1))
    }

    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        self.0.i64(low..=high.max(low))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        self.0.shuffle(&mut order);
        order
    }

    pub fn tensor(&mut self, dtype: DType, shape: &[usize], contents: Contents) -> Tensor {
        let count = shape.iter().product();
        let bits: Vec<_> = (0..count).map(|_| self.element(dtype, contents).bits).collect();
        Tensor::from_bits(dtype, shape, bits).unwrap()
    }

    pub fn element(&mut self, dtype: DType, contents: Contents) -> Literal {
        const FLOATS: [f64; 7] = [f64::NAN, f64::INFINITY, -f64::INFINITY, -0.0, 6e4, -1e30, 1e-40];
        let is_special = contents == Contents::Special && self.one_in(24);
        let sign_bit = 1_i64 << (8 * dtype.bytes() - 1);
        match contents {
            _ if dtype == DType::Bool => Literal::from_i64(dtype, self.between(0, 1)),
            _ if is_special && dtype.is_float() => Literal::from_f64(dtype, self.pick(&FLOATS)),
            _ if is_special => Literal::from_i64(dtype, self.pick(&[sign_bit, !sign_bit, -1])),
            Contents::Dense if dtype.is_float() => {
                Literal::from_f64(dtype, self.0.f64() * 4.0 - 2.0)
            }
            Contents::Dense => Literal::from_i64(dtype, self.0.i64(..)),
            _ if dtype.is_float() || dtype.is_signed() => {
                Literal::from_i64(dtype, self.between(-3, 3))
            }
            _ => Literal::from_i64(dtype, self.between(0, 5)),
        }
    }
}
