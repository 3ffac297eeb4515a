//! Products without tensor cores. A thread keeps a square of the sums, eight rows by up to eight columns, so
//! that what it reads of the operands serves many multiply-adds.
//!
//! Its rows and its columns are spread out, such that neighbouring threads read neighbouring lines.

use seamweld_kernel::block::{LINE_BYTES, PIECE_BYTES, WARP};
use seamweld_kernel::{Address, DType, Pointer, Scalar, Vector};

use super::form::Unit;
use super::matrix::offset;
use crate::tile::Tile;

const ROWS: i64 = 8;
/// The threads that share a tile's columns, and those of them that are in one warp.
const ACROSS: i64 = 16;
const ACROSS_IN_WARP: i64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Squares {
    unit: Unit,
    /// The rows and the columns of a tile.
    size: [i64; 2],
}

impl Squares {
    /// `None` if a dot is the better way, as it is where tensor cores take `F64`, or if a thread would not have a vector of columns.
    pub fn new(unit: Unit, size: [i64; 2]) -> Option<Self> {
        (!unit.has_tensor_cores()
            && unit.dtype != DType::F64
            && size[1] % (ACROSS * unit.lanes()) == 0)
            .then_some(Self { unit, size })
    }

    /// The distance between a thread's rows, and between its columns.
    fn spacing(self) -> [i64; 2] {
        [self.size[0] / ROWS, ACROSS]
    }

    /// This thread's first row and column.
    fn corner(tile: &mut Tile) -> [Scalar; 2] {
        let thread = tile.builder.thread();
        let (warp, within) = tile.split(thread, WARP as i64);
        let ((down, across), (row, column)) =
            (tile.split(warp, ACROSS / ACROSS_IN_WARP), tile.split(within, ACROSS_IN_WARP));
        [
            tile.join(down, WARP as i64 / ACROSS_IN_WARP, row),
            tile.join(across, ACROSS_IN_WARP, column),
        ]
    }

    /// `sums` plus the product of a line of depth. They are in the order of their rows.
    pub fn multiply(self, tile: &mut Tile, operands: [Pointer; 2], sums: &[Vector]) -> Vec<Vector> {
        let (dtype, lanes, corner) =
            (self.unit.dtype, self.unit.lanes() as usize, Self::corner(tile));
        let (first, end) =
            (tile.builder.int(0), tile.builder.int((LINE_BYTES / PIECE_BYTES) as i64));
        let (piece, mut sums) = tile.builder.begin_loop(first, end, 1, sums);
        let [rows, columns] = [0, 1].map(|side| {
            let ((_, phase), spacing) = (tile.split(corner[side], 8), self.spacing()[side]);
            let shuffled = tile.xor(piece, phase);
            let line = tile.advance(operands[side], corner[side], LINE_BYTES as i64);
            let own = tile.advance(line, shuffled, PIECE_BYTES as i64);
            let load = |number: i64| {
                let pointer = offset(tile, own, number * spacing * LINE_BYTES as i64);
                tile.builder.load(dtype, pointer.into(), None)
            };
            Vec::from_iter((0..self.size[side] / spacing).map(load))
        });
        let builder = &mut tile.builder;
        let squares: Vec<_> =
            columns.chunks(lanes).map(|square| builder.transpose(square)).collect();
        for step in 0..lanes {
            for (row, sums) in rows.iter().zip(sums.chunks_mut(squares.len())) {
                let factor = builder.shuffle(*row, *row, &vec![step as u8; lanes]);
                for (sum, square) in sums.iter_mut().zip(&squares) {
                    *sum = builder.multiply_add(dtype, factor, square[step], *sum);
                }
            }
        }
        builder.end_loop(&sums)
    }

    /// Stores this thread's `sums` into a matrix whose rows are `pitch` apart.
    pub fn spill(self, tile: &mut Tile, sums: &[Vector], matrix: Pointer, pitch: i64) {
        let ([row, column], [down, across]) = (Self::corner(tile), self.spacing());
        let own =
            Address { pointer: matrix, index: Some(tile.join(row, pitch, column)), offset: 0 };
        let step = tile.builder.int(across);
        for (row, sums) in (0..).zip(sums.chunks(sums.len() / ROWS as usize)) {
            for (number, sum) in (0..).zip(sums) {
                let address = own.plus(row * down * pitch + number * self.unit.lanes() * across);
                tile.builder.store_strided(self.unit.dtype, address, step, *sum, None);
            }
        }
    }
}
