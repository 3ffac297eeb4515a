//! Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

use crate::ir::LaneOp;
use crate::{Binary, Builder, DType, Literal, Vector};

const MULTIPLIERS: [i64; 2] = [0xD251_1F53, 0xCD9E_8D57];
/// What each round adds to the two words of the key.
const KEY_STEPS: [i64; 2] = [0x9E37_79B9, 0xBB67_AE85];

impl Builder {
    /// The rounds of the standard generator.
    pub const PHILOX_ROUNDS: i64 = 10;

    /// One block of four random `U32` words in each lane, from that lane's 128-bit counter and
    /// 64-bit key, low words first. Output `i` of a stream is word `i % 4` of block `i / 4`.
    pub fn philox(&mut self, counter: [Vector; 4], key: [Vector; 2]) -> [Vector; 4] {
        let mut blocks = [counter];
        self.philox_each(DType::U32, Self::PHILOX_ROUNDS, &mut blocks, key);
        blocks[0]
    }

    /// [`philox`](Self::philox) of several counters, whose rounds take turns to hide their latency.
    ///
    /// The words may be the low halves of `U64`s, whose high halves then mean nothing. A processor gets both
    /// halves of their products from one instruction.
    pub fn philox_each(
        &mut self,
        dtype: DType,
        rounds: i64,
        counters: &mut [[Vector; 4]],
        key: [Vector; 2],
    ) {
        for round in 0..rounds {
            for words in &mut *counters {
                *words = self.philox_round(dtype, *words, key, round);
            }
        }
    }

    fn philox_round(
        &mut self,
        dtype: DType,
        words: [Vector; 4],
        key: [Vector; 2],
        round: i64,
    ) -> [Vector; 4] {
        let [[second, first], [fourth, third]] = [0, 1].map(|side| {
            let steps = self.constant(Literal::from_i64(dtype, round * KEY_STEPS[side]));
            let key = self.binary(Binary::Add, dtype, key[side], steps);
            let mixed = self.binary(Binary::Xor, dtype, words[1 + 2 * side], key);
            let [low, high] = self.halves(dtype, words[2 - 2 * side], MULTIPLIERS[1 - side]);
            [low, self.binary(Binary::Xor, dtype, high, mixed)]
        });
        [first, second, third, fourth]
    }

    /// The low and the high word of a product.
    fn halves(&mut self, dtype: DType, word: Vector, multiplier: i64) -> [Vector; 2] {
        let factors = [word, self.constant(Literal::from_i64(dtype, multiplier))];
        if dtype == DType::U32 {
            let high = self.lanewise(LaneOp::MulHigh, dtype, &factors);
            return [self.lanewise(LaneOp::Mul, dtype, &factors), high];
        }
        let whole = self.lanewise(LaneOp::MulHalves, dtype, &factors);
        let half = self.constant(Literal::from_i64(dtype, 32));
        [whole, self.binary(Binary::ShiftRight, dtype, whole, half)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Op;

    /// The builder folds constants with the interpreter's arithmetic.
    fn block(dtype: DType, counter: [u32; 4], key: [u32; 2]) -> Vec<u64> {
        let mut builder = Builder::new(4);
        let mut word = |bits: u32| builder.constant(Literal::from_i64(dtype, bits.into()));
        let (mut blocks, key) = ([counter.map(&mut word)], key.map(&mut word));
        let buffer = builder.buffer(0);
        builder.philox_each(dtype, Builder::PHILOX_ROUNDS, &mut blocks, key);
        for word in blocks[0] {
            let word = builder.cast(dtype, DType::U32, word);
            builder.store(DType::U32, buffer.into(), word, None);
        }
        let kernel = builder.finish();
        let stores = kernel.instructions().iter().filter(|store| store.op.has_effect());
        let bits = stores.map(|store| match kernel[store.operand(3)].op {
            Op::Constant(bits) => bits,
            op => panic!("{op:?} was not folded"),
        });
        bits.collect()
    }

    #[test]
    fn blocks_equal_the_published_ones() {
        for dtype in [DType::U32, DType::U64] {
            assert_eq!(
                block(dtype, [0; 4], [0; 2]),
                [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]
            );
            assert_eq!(
                block(dtype, [u32::MAX; 4], [u32::MAX; 2]),
                [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]
            );
            assert_eq!(
                block(dtype, [0; 4], [1, 0]),
                [3823634032, 3842641596, 2515673792, 3054873127]
            );
        }
    }
}
