//! `mma.sync`: each warp loads its fragments and multiplies its 16 rows by eight columns at a time.

use seamweld_kernel::block::{Dot, LINE_BYTES, PIECE_BYTES};

use super::{Lhs, Operands, STEP_BYTES};
use crate::Emitter;
use crate::code::{Class, List, Register, define, emit, type_name};

impl Emitter<'_> {
    pub(super) fn warp_dot(&mut self, operands: &Operands) {
        let Operands { dot, ref lhs, rhs, ref sums } = *operands;
        let depth = STEP_BYTES / dot.dtype.bytes();
        let name = if dot.is_tf32 { "tf32" } else { type_name(dot.dtype) };
        let [odd_eighth, upper_half, warp] =
            [(3, 1), (4, 1), (5, 2)].map(|(first, count)| self.thread_bits(first, count));
        let lhs_words = match lhs {
            Lhs::Registers(registers) => self.packed(dot, registers),
            Lhs::Lines(address) => {
                let rows = self.scale_and_add(warp, 2, odd_eighth);
                let own = self.own_line(dot, 0, *address, rows, upper_half);
                (0..operands.steps())
                    .flat_map(|step| self.fragments(dot, 0, own, 0, step * depth))
                    .collect()
            }
        };
        let own = self.own_line(dot, 1, rhs, upper_half, odd_eighth);
        for (step, a) in lhs_words.chunks(4).enumerate() {
            for (number, sums) in sums.chunks(8).enumerate() {
                let rhs_words = self.fragments(dot, 1, own, 16 * number, step * depth);
                for (b, sums) in rhs_words.chunks(2).zip(sums.chunks(4)) {
                    let (a, b, sums) = (List(a), List(b), List(sums));
                    emit!(
                        self,
                        "mma.sync.aligned.m16n8k{depth}.row.col.f32.{name}.{name}.f32 {sums}, {a}, {b}, {sums}"
                    );
                }
            }
        }
    }

    /// The piece that this thread names to `ldmatrix`. Eight threads name a square, which is number
    /// `outer` along the rows or columns and number `inner` along the depth.
    fn own_line(
        &mut self,
        dot: Dot,
        side: usize,
        start: Register,
        outer: Register,
        inner: Register,
    ) -> Register {
        let (lines, piece) = if dot.is_transposed[side] { (inner, outer) } else { (outer, inner) };
        let within = self.thread_bits(0, 3);
        let line = self.scale_and_add(lines, 8, within);
        let piece = define!(self, Class::Word, "xor.b32", piece, within);
        let address = self.scale_and_add(line, LINE_BYTES, start);
        self.scale_and_add(piece, PIECE_BYTES, address)
    }

    /// The four squares whose corner is at `outer` and `step`.
    fn fragments(
        &mut self,
        dot: Dot,
        side: usize,
        own: Register,
        outer: usize,
        step: usize,
    ) -> Vec<Register> {
        let (offset, words) = (dot.offset(side, outer, step), self.code.registers(Class::Word, 4));
        let address = define!(self, Class::Word, "xor.b32", own, offset % LINE_BYTES);
        let (order, lines) =
            (if dot.is_transposed[side] { ".trans" } else { "" }, offset - offset % LINE_BYTES);
        emit!(
            self,
            "ldmatrix.sync.aligned.m8n8.x4{order}.shared.b16 {}, [{address}+{lines}]",
            List(&words)
        );
        words
    }
}
