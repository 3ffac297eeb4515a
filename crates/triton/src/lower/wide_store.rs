//! Stores of 16-bit results that are laid out as tensor cores leave their sums.
//!
//! There, four neighbouring threads have two columns each of every eight. Storing those as they are fills half of each
//! sector of memory at a time, so the four first trade them, until each has a whole piece of a row. On an H100
//! that takes a fifth off a product of order 2048.

use seamweld_graph::{Binary, DType, Value};
use seamweld_kernel::{Scalar, Vector};

use super::access::Strided;
use super::index::{Form, Point, Spot};
use super::{Lowering, Team};
use crate::{Class, MULTIPLE};

/// The elements of a piece.
const RUN: i64 = 8;
/// The threads that share a row.
const QUAD: usize = 4;

impl Lowering<'_> {
    /// The condition under which `value` can be stored in whole pieces.
    pub(super) fn can_store_pieces(&mut self, value: Value, strided: &Strided) -> Scalar {
        let is_suited = matches!(self.attempt.team, Team::Registers(_))
            && matches!(self.extents(value)[..], [rows, columns]
                if self.products.has_rows(rows) && columns % (RUN * QUAD as i64) == 0)
            && strided.dtype.bytes() == 2
            && strided.offsets.step(1) == Some(self.int(1))
            && self.variant.classes[strided.buffer] == Class::Multiple(MULTIPLE);
        if is_suited { self.has_whole_pieces(strided, 1, RUN) } else { self.int(0) }
    }

    pub(super) fn store_pieces(&mut self, value: Value, strided: &Strided) {
        let (layout, value) = (self.layout(&self.extents(value)), self.unrounded(value));
        for spots in layout.spots.as_chunks::<QUAD>().0 {
            let bits = spots.map(|spot| {
                let vector = self.vector(value, spot);
                let bits = self.builder.bitcast(strided.dtype, DType::U16, vector);
                self.builder.cast(DType::U16, DType::U32, bits)
            });
            let words = [0, 1].map(|odd| self.join(DType::U32, [bits[odd], bits[odd + 2]]));
            let words = self.trade(words, 1);
            let words = self.builder.transpose(&words);
            let words = self.trade([words[0], words[1]], 2);
            let words = words.map(|words| self.builder.cast(DType::U32, DType::U64, words));
            let piece = self.join(DType::U64, words);
            self.store_piece(strided, spots[0], piece);
        }
    }

    /// Lane `i` has the two lanes of `vectors[i]`, the first in its lower half.
    fn join(&mut self, dtype: DType, vectors: [Vector; 2]) -> Vector {
        let (halves, width) =
            (self.builder.transpose(&vectors), self.number(dtype, 4.0 * dtype.bytes() as f64));
        let high = self.builder.binary(Binary::ShiftLeft, dtype, halves[1], width);
        self.builder.binary(Binary::Or, dtype, halves[0], high)
    }

    /// Of two threads whose numbers differ in `bit`, the lower gets the first vector of each, and the other the second.
    fn trade(&mut self, [first, second]: [Vector; 2], bit: i64) -> [Vector; 2] {
        let (is_upper, partner) = (self.field(bit, 2), self.partner(bit));
        let is_upper = self.builder.splat(DType::Bool, is_upper);
        let given = self.builder.select(is_upper, first, second);
        let taken = self.builder.exchange(given, partner);
        [self.builder.select(is_upper, taken, first), self.builder.select(is_upper, second, taken)]
    }

    /// Stores this thread's piece of the four that start with its columns at `spot`.
    fn store_piece(&mut self, strided: &Strided, spot: Spot, piece: Vector) {
        let (first, seat) = (self.point(spot), Form::uniform(self.field(1, QUAD as i64)));
        let column = self.plus_times(&Form::uniform(first.at[1].base), &seat, RUN - 2);
        let point = Point { at: vec![first.at[0].clone(), column], lanes: 2 };
        let (offset, mask) =
            (self.position(strided, &point).base, self.inside(Some(&strided.bounds), &point));
        // This changes nothing, but shows the emitter that the piece is aligned.
        let high_bits = self.int(-RUN);
        let offset = self.builder.and(offset, high_bits);
        let pointer = self.advance(strided.pointer, offset, 2);
        self.builder.store(DType::U64, pointer.into(), piece, mask);
    }
}
