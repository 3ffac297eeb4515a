//! Plain multiply-adds, for the types that the tensor cores would round or do not take.

use seamweld_kernel::block::{LINE_BYTES, PIECE_BYTES};

use super::{Lhs, Operands};
use crate::Emitter;
use crate::code::{Class, List, Register, define, emit, type_name};
use crate::scalar::Source;

impl Emitter<'_> {
    pub(super) fn exact_dot(&mut self, operands: &Operands) {
        let Operands { dot, ref lhs, rhs, ref sums } = *operands;
        assert!(dot.is_transposed == [false; 2], "only the tensor cores read transposed operands");
        let (class, width) = (sums[0].class, PIECE_BYTES / dot.dtype.bytes());
        let (opcode, name) =
            (if dot.dtype.is_float() { "fma.rn" } else { "mad.lo" }, type_name(dot.dtype));
        let [pair, row, warp] =
            [(0, 2), (2, 3), (5, 2)].map(|(first, count)| self.thread_bits(first, count));
        // Among eight lines, each starts as many pieces in as it is lines down.
        let diagonal = LINE_BYTES + PIECE_BYTES;
        let even = self.scale_and_add(pair, 2 * diagonal, rhs);
        let columns = [even, define!(self, Class::Word, "add.u32", even, diagonal)];
        for piece in 0..usize::from(dot.depth) / width {
            let rows = [0, 1].map(|half| match lhs {
                Lhs::Lines(start) => {
                    let first = self.scale_and_add(warp, 16 * LINE_BYTES, *start);
                    let own = self.scale_and_add(row, diagonal, first);
                    self.piece(class, own, 8 * half, piece)
                }
                Lhs::Registers(registers) => (piece * width..)
                    .take(width)
                    .map(|step| {
                        let holder = define!(self, Class::Word, "mad.lo.u32", row, 4, step % 8 / 2);
                        self.fetch(
                            registers[step / 8 * 4 + 2 * half + step % 2],
                            Source::Register(holder),
                        )
                    })
                    .collect(),
            });
            for (number, sums) in sums.chunks(4).enumerate() {
                for (parity, own) in columns.into_iter().enumerate() {
                    for (step, b) in
                        self.piece(class, own, 8 * number, piece).into_iter().enumerate()
                    {
                        for (half, row) in rows.iter().enumerate() {
                            let sum = sums[2 * half + parity];
                            emit!(self, "{opcode}.{name} {sum}, {}, {b}, {sum}", row[step]);
                        }
                    }
                }
            }
        }
    }

    /// A piece of the line that lies `lines` past the one whose first piece is at `own`.
    fn piece(&mut self, class: Class, own: Register, lines: usize, piece: usize) -> Vec<Register> {
        let elements = self.code.registers(class, 8 * PIECE_BYTES / class.bits() as usize);
        let address = define!(self, Class::Word, "xor.b32", own, piece * PIECE_BYTES);
        let (count, offset) = (elements.len(), lines * LINE_BYTES);
        emit!(self, "ld.shared.v{count}.{class} {}, [{address}+{offset}]", List(&elements));
        elements
    }
}
