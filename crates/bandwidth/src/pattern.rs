//! What sources hold, and so what destinations should. Any part of either can be made again from its position.

use crate::error::{bail, ensure};
use crate::{Result, Variables};

/// Each word of a destination that has no source.
pub(crate) const FILL: u32 = 0x4b4b_4b4b;
const LINE_WORDS: usize = 16;

/// The contents of sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// TransferBench's whole numbers, which repeat every 383 elements, plus a fraction that depends on the position
    /// and on the Transfer. So a block that lands in the wrong place is noticed.
    Numbered,
    /// These bytes, again and again.
    Repeated(Vec<u8>),
    /// The percentages of 64-byte lines that are random, and whose upper half is zero in each 2, 4, 8 and 64 bytes.
    Compressible([usize; 5]),
}

impl Pattern {
    pub(crate) fn read(from: &mut Variables) -> Result<Self> {
        let digits = from.text("FILL_PATTERN", "", "Hex digits that sources repeat");
        let shares = from.list(
            "FILL_COMPRESS",
            "",
            "Percent of lines that are random; then half zero in 2 4 8 64 bytes",
        )?;
        if !shares.is_empty() {
            ensure!(shares.len() <= 5, "FILL_COMPRESS has over five percentages");
            return Ok(Self::Compressible(std::array::from_fn(|at| *shares.get(at).unwrap_or(&0))));
        }
        let nibbles = digits.chars().map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>();
        match nibbles.filter(|nibbles| nibbles.len().is_multiple_of(2)) {
            None => bail!(
                "FILL_PATTERN is '{digits}', but must be an even number of hex digits, without 0x"
            ),
            Some(nibbles) if nibbles.is_empty() => Ok(Self::Numbered),
            Some(nibbles) => Ok(Self::Repeated(
                nibbles.rchunks(2).map(|it| (it[0] << 4 | it[1]) as u8).collect(),
            )),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Repeated(bytes) if bytes.is_empty() => bail!("the pattern has no bytes"),
            Self::Compressible(shares) if shares.iter().sum::<usize>() != 100 => {
                bail!("the percentages of FILL_COMPRESS must total 100")
            }
            _ => Ok(()),
        }
    }

    /// The words of one source of Transfer number `transfer`, from word number `first` on.
    pub(crate) fn source(&self, transfer: usize, source: usize, first: usize, words: &mut [u32]) {
        let salt = scramble((transfer << 8 | source) as u32 + 1);
        let noise = |at: usize| scramble(at as u32 ^ salt ^ (at >> 32) as u32);
        let positions = words.iter_mut().zip(first..);
        match self {
            Self::Numbered => {
                const PERIOD: usize = 383;
                let whole =
                    |at| (((first + at) % PERIOD * 517 % PERIOD + 31) * (source + 1)) as f32;
                let period: [u32; PERIOD] = std::array::from_fn(|at| whole(at).to_bits());
                for (words, start) in words.chunks_mut(PERIOD).zip((first..).step_by(PERIOD)) {
                    for (at, (word, whole)) in words.iter_mut().zip(&period).enumerate() {
                        // The numbers are below 4096, so their last twelve bits are fraction.
                        *word = whole | noise(start + at) >> 20;
                    }
                }
            }
            Self::Repeated(bytes) => {
                let repeated = bytes.iter().cycle().skip(4 * first % bytes.len());
                let target = bytemuck::cast_slice_mut::<u32, u8>(words);
                target.iter_mut().zip(repeated).for_each(|(target, byte)| *target = *byte);
            }
            Self::Compressible(shares) => positions.for_each(|(word, at)| {
                let is_low = [at.is_multiple_of(2), at % LINE_WORDS < LINE_WORDS / 2];
                let [pair, line] = is_low.map(|is_low| if is_low { u32::MAX } else { 0 });
                *word = noise(at)
                    & [u32::MAX, 0x00ff_00ff, 0xffff, pair, line][class(shares, at / LINE_WORDS)];
            }),
        }
    }

    /// As [`Self::source`], for a destination. `spare` is as long as `words`.
    pub(crate) fn destination(
        &self,
        (transfer, sources): (usize, usize),
        first: usize,
        words: &mut [u32],
        spare: &mut [u32],
    ) {
        if sources == 0 {
            return words.fill(FILL);
        }
        self.source(transfer, 0, first, words);
        for source in 1..sources {
            self.source(transfer, source, first, spare);
            for (sum, term) in words.iter_mut().zip(&*spare) {
                *sum = (f32::from_bits(*sum) + f32::from_bits(*term)).to_bits();
            }
        }
    }
}

/// Which of the five kinds a line is. Each hundred lines have exactly their shares, in a shuffled order.
pub(crate) fn class(shares: &[usize; 5], line: usize) -> usize {
    let mut ticket = (line * 37 + scramble((line / 100) as u32) as usize) % 100;
    let holds = |&share: &usize| ticket.checked_sub(share).map(|rest| ticket = rest).is_none();
    shares.iter().position(holds).unwrap_or(0)
}

fn scramble(number: u32) -> u32 {
    let mixed = number.wrapping_mul(0x9e37_79b1);
    let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b);
    mixed ^ mixed >> 13
}
