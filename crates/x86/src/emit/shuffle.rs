//! Finds the cheapest instruction for a shuffle. Patterns are taken in 32-bit words, whatever the
//! lanes, and four words make a block.

use iced_x86::Register;
use seamweld_kernel::ir::{MAX_LANES, Value};

use super::Emitter;
use crate::assembler::{Operand, avx, x86};
use crate::forms::*;

impl Emitter<'_> {
    pub(super) fn shuffle(&mut self, lanes: &[u8], a: Value, b: Value) {
        let wide = self.is_wide(a);
        let words: [u8; MAX_LANES] = std::array::from_fn(|word| {
            if wide { 2 * lanes[word / 2] + word as u8 % 2 } else { lanes[word] }
        });
        let words = &words[..self.vector_bytes(wide) / 4];
        let count = words.len() as u8;
        let sources = [a, b];
        match (within_blocks(words), whole_blocks(words)) {
            (Some([0, 4, 1, 5]), _) => self.binary(UNPCKLPS, (a, b)),
            (Some([2, 6, 3, 7]), _) => self.binary(UNPCKHPS, (a, b)),
            (Some(picks), _) if picks[0] / 4 == picks[1] / 4 && picks[2] / 4 == picks[3] / 4 => {
                let [low, high] = [picks[0], picks[2]].map(|pick| sources[usize::from(pick / 4)]);
                let (low, high) = (self.register(low), self.source(high));
                let result = self.result();
                avx!(self.assembler, SHUFPS, result, low, high, selectors(&picks, 2));
            }
            (_, Some(blocks)) if count > 4 => {
                let blocks = &blocks[..words.len() / 4];
                let [low, high] = [words[0], words[words.len() - 1]]
                    .map(|word| sources[usize::from(word / count)]);
                let (low, high) = (self.register(low), self.source(high));
                let result = self.result();
                if self.evex {
                    avx!(
                        self.assembler,
                        SHUFF32X4,
                        result,
                        low,
                        high,
                        selectors(blocks, blocks.len().ilog2())
                    );
                } else {
                    let control = (blocks[0] % 2) | (2 + blocks[1] % 2) << 4;
                    x86!(
                        self.assembler,
                        VEX_Vperm2f128_ymm_ymm_ymmm256_imm8,
                        result,
                        low,
                        high,
                        control
                    );
                }
            }
            _ if a == b => {
                let source = self.source(a);
                let result = self.result_apart();
                self.permute(result, source, words);
            }
            _ if self.evex => {
                let (a, b) = (self.register(a), self.source(b));
                let result = self.result_apart();
                self.load_indices(result, words);
                avx!(self.assembler, PERMI2PS, result, a, b);
            }
            _ => self.permute_and_blend(words, a, b),
        }
    }

    fn permute_and_blend(&mut self, words: &[u8], a: Value, b: Value) {
        let count = words.len() as u8;
        let [a, b] = [(0, a), (1, b)].map(|(side, value)| {
            let source = self.register(value);
            if (0..).zip(words).all(|(place, word)| word / count != side || word % count == place) {
                return source;
            }
            let moved = self.vector_temporary(source.size());
            self.permute(moved, source.into(), words);
            moved
        });
        let from_b = words.iter().rev().fold(0, |bits, word| bits << 1 | (word / count));
        let result = self.result();
        avx!(self.assembler, BLENDPS, result, a, b, from_b);
    }

    /// Any pattern on one source, which must not be in `to`.
    fn permute(&mut self, to: Register, source: Operand, words: &[u8]) {
        if words.len() == 4 {
            return avx!(self.assembler, PERMILPS, to, source, selectors(words, 2));
        }
        self.load_indices(to, words);
        avx!(self.assembler, PERMPS, to, to, source);
    }

    fn load_indices(&mut self, register: Register, words: &[u8]) {
        let indices = self.assembler.words(|word| words[word % words.len()].into());
        self.copy(register, indices.into());
    }
}

/// If every block does the same within itself: the words that it picks, with 4 to 7 for the second source.
fn within_blocks(words: &[u8]) -> Option<[u8; 4]> {
    let count = words.len() as u8;
    let is_uniform = (0..).zip(words).all(|(place, &word): (u8, _)| {
        let first = words[usize::from(place % 4)];
        first % count < 4 && word == first + place / 4 * 4
    });
    is_uniform.then(|| std::array::from_fn(|place| words[place] / count * 4 + words[place] % 4))
}

/// If blocks move whole, and each half of the result has one source: the block that each picks.
fn whole_blocks(words: &[u8]) -> Option<[u8; 4]> {
    let count = words.len() as u8;
    let are_whole = words
        .chunks(4)
        .all(|block| (0..).zip(block).all(|(place, &word)| word == block[0] / 4 * 4 + place));
    let has_one_source = |half: &[u8]| half.iter().all(|word| word / count == half[0] / count);
    (are_whole && words.chunks(words.len() / 2).all(has_one_source))
        .then(|| std::array::from_fn(|block| words[block * 4 % words.len()] / 4))
}

/// An immediate that holds the low `bits` of each pick.
fn selectors(picks: &[u8], bits: u32) -> u8 {
    picks.iter().rev().fold(0, |immediate, pick| immediate << bits | pick & ((1 << bits) - 1))
}
