//! Products without tensor cores. A thread keeps a square of the sums, four or eight rows by as many columns or more, so
//! that what it reads of the operands serves many multiply-adds.
//!
//! Its rows and its columns are spread out, such that neighbouring threads read neighbouring lines, or
//! neighbouring pieces of a transposed operand's line.

use rustc_hash::FxHashMap;
use seamweld_kernel::block::{LINE_BYTES, PIECE_BYTES, WARP};
use seamweld_kernel::{Address, Builder, Pointer, Scalar, Vector};

use super::form::Unit;
use super::matrix::offset;
use crate::tile::Tile;

/// The most threads of a warp that share its columns.
const ACROSS_IN_WARP: i64 = 8;
const PIECES: i64 = (LINE_BYTES / PIECE_BYTES) as i64;

#[derive(Clone, Copy)]
pub(super) struct Squares {
    pub unit: Unit,
    /// The rows and the columns of a tile.
    pub size: [i64; 2],
    /// Whether each operand's lines are steps of depth. A thread's rows or columns then come in runs of a piece.
    pub is_transposed: [bool; 2],
}

impl Squares {
    /// How many threads share the rows of a tile of this `size`, and its columns. If two warps can share the columns,
    /// each thread has twice the rows.
    fn sharers_of(unit: Unit, [rows, columns]: [i64; 2]) -> [i64; 2] {
        let most = if rows < 32 { ACROSS_IN_WARP } else { 2 * ACROSS_IN_WARP };
        let across = most.min(1 << (columns / unit.lanes()).trailing_zeros());
        [rows / if across > ACROSS_IN_WARP { 8 } else { 4 }, across]
    }

    pub fn threads(unit: Unit, size: [i64; 2]) -> i64 {
        Self::sharers_of(unit, size).iter().product()
    }

    /// Whether a thread of such a tile has eight rows, and not four.
    pub fn are_tall(unit: Unit, size: [i64; 2]) -> bool {
        Self::sharers_of(unit, size)[1] > ACROSS_IN_WARP
    }

    fn sharers(self) -> [i64; 2] {
        Self::sharers_of(self.unit, self.size)
    }

    /// The rows of a thread.
    fn rows(self) -> i64 {
        self.size[0] / self.sharers()[0]
    }

    fn runs(self) -> [i64; 2] {
        self.is_transposed.map(|is_so| if is_so { self.unit.lanes() } else { 1 })
    }

    /// This thread's place among the sharers. Shared memory serves a warp's pieces in half the time if each thread
    /// reads the same one as its next or its second next, so the lowest bit counts rows and the next one columns.
    fn seat(self, tile: &mut Tile) -> [Scalar; 2] {
        let thread = tile.builder.thread();
        let (warp, within) = tile.split(thread, WARP as i64);
        let in_warp = self.sharers()[1].min(ACROSS_IN_WARP);
        let (down, across) = tile.split(warp, self.sharers()[1] / in_warp);
        let (pair, odd) = tile.split(within, 2);
        let (half, column) = tile.split(pair, in_warp);
        let row = tile.join(half, 2, odd);
        [tile.join(down, WARP as i64 / in_warp, row), tile.join(across, in_warp, column)]
    }

    /// `sums` plus the product of a line, or of the `depth` that is left. They are in the order of their rows.
    pub fn multiply(
        self,
        tile: &mut Tile,
        operands: [Pointer; 2],
        depth: Scalar,
        sums: &[Vector],
    ) -> Vec<Vector> {
        let seat = self.seat(tile);
        let [first, most] = [0, PIECES].map(|bound| tile.builder.int(bound));
        let padded = tile.plus(depth, self.unit.lanes() - 1);
        let (pieces, _) = tile.split(padded, self.unit.lanes());
        let end = tile.builder.min(pieces, most);
        let (piece, mut sums) = tile.builder.begin_loop(first, end, 1, sums);
        let places = [0, 1].map(|side| self.places(tile, side, operands[side], seat[side], piece));
        self.multiply_piece(&mut tile.builder, &places, &mut sums);
        tile.builder.end_loop(&sums)
    }

    /// A multiply-add is issued at full rate only if it shares a factor with the one before, and its other operands
    /// are in different banks. The assembler finds such registers if the columns are transposed, each vector is
    /// loaded just before it is needed, and each of the rows is used up before the next.
    fn multiply_piece(
        self,
        builder: &mut Builder,
        places: &[Vec<Pointer>; 2],
        sums: &mut [Vector],
    ) {
        let (dtype, lanes) = (self.unit.dtype, self.unit.lanes() as usize);
        let mut loaded = FxHashMap::default();
        let mut load = |builder: &mut Builder, place: Pointer| {
            *loaded.entry(place).or_insert_with(|| builder.load_streaming(dtype, place.into()))
        };
        let mut order = Vec::from_iter(0..places[0].len());
        order.sort_by_key(|number| self.is_transposed[0].then_some(number % lanes));
        for (number, lane) in
            order.into_iter().flat_map(|number| (0..lanes).map(move |lane| (number, lane)))
        {
            let (row, step) = match self.is_transposed[0] {
                true => (number / lanes * lanes + lane, number % lanes),
                false => (number, lane),
            };
            let own = load(builder, places[0][number]);
            let factor = builder.shuffle(own, own, &vec![lane as u8; lanes]);
            let squares = places[1].chunks(lanes);
            for (sum, square) in sums[row * squares.len()..].iter_mut().zip(squares) {
                let columns = match self.is_transposed[1] {
                    true => load(builder, square[step]),
                    false => {
                        let lines =
                            Vec::from_iter(square.iter().map(|place| load(builder, *place)));
                        builder.transpose(&lines)[step]
                    }
                };
                *sum = builder.multiply_add(dtype, factor, columns, *sum);
            }
        }
    }

    /// Where this thread finds one `piece` of depth: a vector for each row or column, or else for each run and step.
    fn places(
        self,
        tile: &mut Tile,
        side: usize,
        block: Pointer,
        seat: Scalar,
        piece: Scalar,
    ) -> Vec<Pointer> {
        let (lanes, sharers, line_bytes) =
            (self.unit.lanes(), self.sharers()[side], LINE_BYTES as i64);
        let place = |number: i64| match self.is_transposed[side] {
            true => {
                let pitch = self.size[side] * self.unit.dtype.bytes() as i64;
                let line = tile.advance(block, piece, lanes * pitch);
                let own = tile.advance(line, seat, PIECE_BYTES as i64);
                let (run, step) = (number / lanes * sharers * PIECE_BYTES as i64, number % lanes);
                offset(tile, own, run + step * pitch)
            }
            false => {
                let (line, (_, phase)) =
                    (tile.advance(block, seat, line_bytes), tile.split(seat, PIECES));
                let phase = tile.plus(phase, number * sharers % PIECES);
                let place = tile.builder.xor(piece, phase);
                let own = tile.advance(line, place, PIECE_BYTES as i64);
                offset(tile, own, number * sharers * line_bytes)
            }
        };
        Vec::from_iter((0..self.size[side] / sharers).map(place))
    }

    /// Whether neighbouring columns change places in the spilled sums. A wide store takes consecutive registers,
    /// as the load of the columns did, so this gives each sum the other bank than its column.
    pub fn swaps_columns(self) -> bool {
        self.is_transposed[1]
    }

    /// Stores this thread's `sums` into a matrix whose rows are `pitch` apart.
    pub fn spill(self, tile: &mut Tile, sums: &[Vector], matrix: Pointer, pitch: i64) {
        let (seat, sharers, runs, lanes) =
            (self.seat(tile), self.sharers(), self.runs(), self.unit.lanes());
        let [row, column] = [0, 1].map(|side| tile.times(seat[side], runs[side]));
        let own =
            Address { pointer: matrix, index: Some(tile.join(row, pitch, column)), offset: 0 };
        let step = tile.builder.int(sharers[1]);
        for (number, sums) in (0..).zip(sums.chunks(sums.len() / self.rows() as usize)) {
            let row = number / runs[0] * runs[0] * sharers[0] + number % runs[0];
            for (vector, sum) in (0..).zip(sums) {
                let address = own.plus(row * pitch + vector * lanes * sharers[1]);
                match self.swaps_columns() {
                    true => {
                        let swapped = swap_pairs(tile, *sum);
                        tile.builder.store(self.unit.dtype, address, swapped, None)
                    }
                    false => tile.builder.store_strided(self.unit.dtype, address, step, *sum, None),
                }
            }
        }
    }
}

pub(super) fn swap_pairs(tile: &mut Tile, vector: Vector) -> Vector {
    let lanes = Vec::from_iter((0..tile.lanes() as u8).map(|lane| lane ^ 1));
    tile.builder.shuffle(vector, vector, &lanes)
}
