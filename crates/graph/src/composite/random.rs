//! Random numbers. Each element depends only on a key and on its position, so any device and any number of
//! threads give the same ones.

use crate::{Binary, Combiner, DType, Elementwise, Formula, Graph, Literal, Result, Size, Value};

impl Graph {
    /// Numbers that are uniform in `[0, 1)`, from a `u64` scalar `key`. Each is exact in `dtype`.
    pub fn uniform(&mut self, key: Value, shape: &[Size], dtype: DType) -> Result<Value> {
        self.random_bits(key, shape).and_then(|bits| self.uniform_from(bits, dtype))
    }

    /// The same, from `u64` random bits.
    pub fn uniform_from(&mut self, bits: Value, dtype: DType) -> Result<Value> {
        let fraction = self.fraction(bits, dtype, 0)?;
        self.build(fraction.cast(dtype))
    }

    /// Numbers of mean 0 and variance 1, by Box and Muller's method.
    pub fn normal(&mut self, key: Value, shape: &[Size], dtype: DType) -> Result<Value> {
        let bits = self.random_bits(key, shape)?;
        let (length, angle) = if dtype == DType::F64 {
            let more = self.binary(Binary::Philox, bits, key)?;
            (self.fraction(bits, dtype, 0)?, self.fraction(more, dtype, 0)?)
        } else {
            (self.fraction(bits, DType::F32, 0)?, self.fraction(bits, DType::F32, 32)?)
        };
        let radius = (-2.0 * (1.0 - length).log()).sqrt();
        self.build((radius * (angle * std::f64::consts::TAU).cos()).cast(dtype))
    }

    /// For each of `[rows, count]` uniform `draws`, a position among its row's `weights` with a chance in
    /// proportion to them: the number of running sums that the draw does not fall short of.
    pub fn choose(&mut self, weights: Value, draws: Value, dtype: DType) -> Result<Value> {
        let running =
            self.scan(weights, Combiner::Sum, 1).and_then(|sums| self.unsqueeze(sums, &[1]))?;
        let total = self.at(running, 2, -1).and_then(|total| self.unsqueeze(total, &[2]))?;
        let is_passed = running.at_most(self.unsqueeze(draws, &[2])? * total) & running.less(total);
        self.sum(is_passed.cast(dtype), &[2])
    }

    /// 64 random bits for each element.
    fn random_bits(&mut self, key: Value, shape: &[Size]) -> Result<Value> {
        let positions = self.iota(shape.iter().product::<Size>())?;
        let counters =
            self.reshape(positions, shape).and_then(|all| self.bitcast(all, DType::U64))?;
        self.binary(Binary::Philox, counters, key)
    }

    /// As many of `bits` as `dtype` holds, from bit `first` on, as a fraction.
    fn fraction(&mut self, bits: Value, dtype: DType, first: i64) -> Result<Formula> {
        let (digits, integer, float) = match dtype {
            DType::F64 => (53, DType::I64, DType::F64),
            DType::F16 => (11, DType::I32, DType::F32),
            DType::BF16 => (8, DType::I32, DType::F32),
            _ => (24, DType::I32, DType::F32),
        };
        let first = self.literal(Literal::from_i64(DType::U64, first))?;
        let whole =
            self.binary(Binary::ShiftRight, bits, first)?.cast(integer) & ((1_i64 << digits) - 1);
        Ok(whole.cast(float) * 0.5_f64.powi(digits))
    }
}
