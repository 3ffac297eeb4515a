//! Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

use crate::ir::LaneOp;
use crate::{Binary, Builder, DType, Literal, Vector};

const ROUNDS: i64 = 10;
const MULTIPLIERS: [i64; 2] = [0xD251_1F53, 0xCD9E_8D57];
/// What each round adds to the two words of the key.
const KEY_STEPS: [i64; 2] = [0x9E37_79B9, 0xBB67_AE85];

impl Builder {
    /// One block of four random `U32` words in each lane, from that lane's 128-bit counter and
    /// 64-bit key, low words first. Output `i` of a stream is word `i % 4` of block `i / 4`.
    pub fn philox(&mut self, counter: [Vector; 4], key: [Vector; 2]) -> [Vector; 4] {
        (0..ROUNDS).fold(counter, |words, round| self.philox_round(words, key, round))
    }

    /// [`philox`](Self::philox) of several counters, whose rounds take turns to hide their latency.
    pub fn philox_each(&mut self, counters: &mut [[Vector; 4]], key: [Vector; 2]) {
        for round in 0..ROUNDS {
            counters.iter_mut().for_each(|words| *words = self.philox_round(*words, key, round));
        }
    }

    fn philox_round(&mut self, words: [Vector; 4], key: [Vector; 2], round: i64) -> [Vector; 4] {
        let [[second, first], [fourth, third]] = [0, 1].map(|side| {
            let factor = words[2 - 2 * side];
            let multiplier = self.constant(Literal::from_i64(DType::U32, MULTIPLIERS[1 - side]));
            let steps = self.constant(Literal::from_i64(DType::U32, round * KEY_STEPS[side]));
            let key = self.binary(Binary::Add, DType::U32, key[side], steps);
            let mixed = self.binary(Binary::Xor, DType::U32, words[1 + 2 * side], key);
            let high = self.lanewise(LaneOp::MulHigh, DType::U32, &[factor, multiplier]);
            let low = self.binary(Binary::Mul, DType::U32, factor, multiplier);
            [low, self.binary(Binary::Xor, DType::U32, high, mixed)]
        });
        [first, second, third, fourth]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Op;

    /// The builder folds constants with the interpreter's arithmetic.
    fn block(counter: [u32; 4], key: [u32; 2]) -> Vec<u64> {
        let mut builder = Builder::new(4);
        let mut word = |bits: u32| builder.constant(Literal::from_i64(DType::U32, bits.into()));
        let (counter, key) = (counter.map(&mut word), key.map(&mut word));
        let buffer = builder.buffer(0);
        for word in builder.philox(counter, key) {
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
        assert_eq!(block([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(
            block([u32::MAX; 4], [u32::MAX; 2]),
            [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]
        );
        assert_eq!(block([0; 4], [1, 0]), [3823634032, 3842641596, 2515673792, 3054873127]);
    }
}
