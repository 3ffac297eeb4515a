//! A key and its position in as few words as hold them, and arrays of such entries.

use seamweld_graph::Size;
use seamweld_kernel::DType::{self, Bool, I32, I64, U32};
use seamweld_kernel::{Binary, Builder, Combiner, Comparison, Pointer, Scalar, Vector};

use crate::tile::Tile;

/// Signed words, of which the first counts most.
pub(super) type Entry = Vec<Vector>;

/// The key is in the highest bits of the first word, and the position in the lowest of the last.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub key: DType,
    pub words: &'static [DType],
}

/// Entries in memory, with a plane for each word.
pub(super) struct Entries(Vec<(DType, Pointer)>);

impl Format {
    pub fn new(key: DType, position_bits: u32) -> Self {
        let words: &[DType] = match 8 * key.bytes() as u32 + position_bits {
            ..=32 => &[I32],
            33..=64 => &[I64],
            _ => &[I64, I32],
        };
        Self { key, words }
    }

    pub fn bytes(self) -> i64 {
        self.words.iter().map(|word| word.bytes() as i64).sum()
    }

    /// The bits of the first word below the key.
    fn shift(self) -> i64 {
        8 * (self.words[0].bytes() - self.key.bytes()) as i64
    }

    pub fn key_or_highest(self, tile: &mut Tile, exists: Scalar, key: Vector) -> Vector {
        let highest = tile.builder.constant(Combiner::Min.identity(self.key));
        tile.either(exists, key, highest)
    }

    /// `entry` if it exists, and otherwise one that nothing follows.
    pub fn or_last(self, tile: &mut Tile, exists: Scalar, entry: Entry) -> Entry {
        let choose = |(dtype, word): (&DType, Vector)| {
            let highest = tile.builder.constant(Combiner::Min.identity(*dtype));
            tile.either(exists, word, highest)
        };
        self.words.iter().zip(entry).map(choose).collect()
    }

    pub fn join(self, builder: &mut Builder, key: Vector, position: Scalar) -> Entry {
        let position = builder.splat(U32, position);
        let &[word] = self.words else { return vec![key, position] };
        let (key, position) =
            (builder.cast(self.key, word, key), builder.cast(U32, word, position));
        let high = builder.binary_with(Binary::ShiftLeft, word, key, self.shift());
        vec![builder.binary(Binary::Or, word, high, position)]
    }

    /// As a `U32`.
    pub fn position(self, builder: &mut Builder, entry: &Entry) -> Vector {
        let &[word] = self.words else { return entry[1] };
        let low = builder.cast(word, U32, entry[0]);
        builder.binary_with(Binary::And, U32, low, (1 << self.shift().min(32)) - 1)
    }

    /// Byte `number` of the key, from the lowest on, as a `U32` that ascends with it.
    pub fn byte(self, builder: &mut Builder, entry: &Entry, number: usize) -> Vector {
        let (word, shift) = (self.words[0], self.shift() + 8 * number as i64);
        let high = builder.binary_with(Binary::ShiftRight, word, entry[0], shift);
        let high = builder.cast(word, U32, high);
        let byte = builder.binary_with(Binary::And, U32, high, 0xff);
        let sign = if number + 1 == self.key.bytes() { 0x80 } else { 0 };
        builder.binary_with(Binary::Xor, U32, byte, sign)
    }

    /// The lesser and the greater.
    pub fn in_order(self, builder: &mut Builder, a: &Entry, b: &Entry) -> [Entry; 2] {
        if let &[word] = self.words {
            // A maximum of 64 bits would compare them again.
            let lesser = builder.binary(Binary::Min, word, a[0], b[0]);
            let difference = builder.binary(Binary::Xor, word, a[0], b[0]);
            return [vec![lesser], vec![builder.binary(Binary::Xor, word, difference, lesser)]];
        }
        let is_less = builder.compare(Comparison::Less, I64, a[0], b[0]);
        let is_tied = builder.compare(Comparison::Equal, I64, a[0], b[0]);
        let is_earlier = builder.compare(Comparison::Less, I32, a[1], b[1]);
        let wins_tie = builder.binary(Binary::And, Bool, is_tied, is_earlier);
        let precedes = builder.binary(Binary::Or, Bool, is_less, wins_tie);
        [(a, b), (b, a)].map(|(then, otherwise)| {
            then.iter().zip(otherwise).map(|(x, y)| builder.select(precedes, *x, *y)).collect()
        })
    }

    /// `count` entries from `start` on.
    pub fn entries(self, tile: &mut Tile, mut start: Pointer, count: &Size) -> Entries {
        let plane = |dtype: &DType| {
            let (own, count) = (start, tile.size(count));
            start = tile.advance(own, count, dtype.bytes() as i64);
            (*dtype, own)
        };
        Entries(self.words.iter().map(plane).collect())
    }
}

impl Entries {
    pub fn load(&self, tile: &mut Tile, index: Scalar) -> Entry {
        self.0.iter().map(|&(dtype, plane)| tile.load_element(dtype, plane, index)).collect()
    }

    pub fn store(&self, tile: &mut Tile, index: Scalar, entry: &Entry) {
        for (&(dtype, plane), word) in self.0.iter().zip(entry) {
            tile.store_element(dtype, plane, index, *word);
        }
    }
}
