//! `mma.sync` for `f64`, which rounds as multiply-adds do.

use seamweld_kernel::DType;
use seamweld_kernel::block::{Dot, LINE_BYTES};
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

    /// Four threads share a row or a column, and take pieces 0 and 1, 2 and 3, 5 and 4, 7 and 6 of its depth. That is
    /// free of conflicts in both layouts. The steps are then out of order, but alike in both operands.
    pub(super) fn double_dot(&mut self, operands: &Operands) {
        let Operands { dot, lhs: Lhs::Lines(lhs), rhs, ref sums } = *operands else {
            unreachable!("the first operand is in scratch memory")
        };
        let warp = self.thread_bits(5, 2);
        let lhs = self.scale_and_add(warp, dot.offset(0, 16, 0), lhs);
        let own = [(0, lhs), (1, rhs)].map(|(side, start)| self.first_double(dot, side, start));
        for step in [0, 2] {
            let rows = [0, 8].map(|row| self.doubles(dot, 0, own[0], [row, step]));
            for (number, sums) in sums.chunks(4).enumerate() {
                let column = self.doubles(dot, 1, own[1], [8 * number, step]);
                self.multiply_doubles(&rows, &column, sums);
            }
        }
    }

    /// The address of this thread's first element of an operand.
    fn first_double(&mut self, dot: Dot, side: usize, start: Register) -> Register {
        let [quarter, half, outer] =
            [(0, 2), (1, 1), (2, 3)].map(|(first, count)| self.thread_bits(first, count));
        let piece = self.scale_and_add(quarter, 2, half);
        let step = define!(self, Class::Word, "shl.b32", piece, 1);
        let (line, element) = if dot.is_transposed[side] { (step, outer) } else { (outer, step) };
        let phase = define!(self, Class::Word, "and.b32", line, 7);
        let phase = define!(self, Class::Word, "shl.b32", phase, 1);
        let element = define!(self, Class::Word, "xor.b32", element, phase);
        let line = self.scale_and_add(line, LINE_BYTES, start);
        self.scale_and_add(element, dot.dtype.bytes(), line)
    }

    /// Two steps of depth, at so many rows or columns and steps from this thread's `own` first element.
    fn doubles(
        &mut self,
        dot: Dot,
        side: usize,
        own: Register,
        [outer, step]: [usize; 2],
    ) -> Vec<Register> {
        /// Pieces are shuffled within eight lines.
        const SHUFFLED_BYTES: usize = 8 * LINE_BYTES;
        let elements = self.code.registers(Class::Double, 2);
        let (width, form) = if dot.is_transposed[side] { (1, "f64") } else { (2, "v2.f64") };
        for (step, elements) in (step..).zip(elements.chunks(width)) {
            let offset = dot.offset(side, outer, step);
            let address = define!(self, Class::Word, "xor.b32", own, offset % SHUFFLED_BYTES);
            let lines = offset - offset % SHUFFLED_BYTES;
            emit!(self, "ld.shared.{form} {}, [{address}+{lines}]", List(elements));
        }
        elements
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
