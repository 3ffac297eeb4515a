//! `mma.sync` for `f64`, which rounds as multiply-adds do.

use seamweld_kernel::DType;
use seamweld_kernel::block::{Dot, LINE_BYTES, PIECE_BYTES};
use seamweld_kernel::ir::Op;

use super::{Lhs, Operands};
use crate::code::{Class, List, Register, define, emit};
use crate::{Architecture, Emitter};

impl Emitter<'_> {
    /// The tensor cores need every thread of a warp, so no check may end one early.
    pub(super) fn is_double(&self, operands: &Operands) -> bool {
        let Dot { dtype, depth, .. } = operands.dot;
        let mut ops = self.kernel.instructions().iter().map(|instruction| instruction.op);
        dtype == DType::F64
            && usize::from(depth) * dtype.bytes() == LINE_BYTES
            && matches!(operands.lhs, Lhs::Lines(_))
            && !ops.any(|op| matches!(op, Op::Check(_)))
    }

    /// Four threads share a line. Each takes two neighbouring pieces, which keeps the loads free of conflicts; the
    /// steps of depth are then out of order, but alike in both operands.
    pub(super) fn double_dot(&mut self, operands: &Operands) {
        let Operands { lhs: Lhs::Lines(lhs), rhs, ref sums, .. } = *operands else {
            unreachable!("the first operand is in scratch memory")
        };
        let [quarter, line, warp] =
            [(0, 2), (2, 3), (5, 2)].map(|(first, count)| self.thread_bits(first, count));
        let piece = define!(self, Class::Word, "shl.b32", quarter, 1);
        let piece = define!(self, Class::Word, "xor.b32", piece, line);
        let lhs = self.scale_and_add(warp, 16 * LINE_BYTES, lhs);
        let [lhs, rhs] = [lhs, rhs].map(|start| {
            let line = self.scale_and_add(line, LINE_BYTES, start);
            self.scale_and_add(piece, PIECE_BYTES, line)
        });
        for piece in 0..2 {
            let rows = [0, 8].map(|lines| self.piece(Class::Double, lhs, lines, piece));
            for (number, sums) in sums.chunks(4).enumerate() {
                let column = self.piece(Class::Double, rhs, 8 * number, piece);
                self.multiply_doubles(&rows, &column, sums);
            }
        }
    }

    /// Sixteen rows by eight columns, over eight steps. Before Hopper, that takes four instructions.
    fn multiply_doubles(&mut self, rows: &[Vec<Register>; 2], b: &[Register], sums: &[Register]) {
        let mut multiply = |shape: &str, a: &[Register], b: &[Register], sums: &[Register]| {
            let (a, b, sums) = (List(a), List(b), List(sums));
            emit!(
                self,
                "mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64 {sums}, {a}, {b}, {sums}"
            );
        };
        if self.architecture == Architecture::Sm90a {
            return multiply("m16n8k8", &[rows[0][0], rows[1][0], rows[0][1], rows[1][1]], b, sums);
        }
        for step in [0..1, 1..2] {
            for (row, sums) in rows.iter().zip(sums.chunks(2)) {
                multiply("m8n8k4", &row[step.clone()], &b[step.clone()], sums);
            }
        }
    }
}
