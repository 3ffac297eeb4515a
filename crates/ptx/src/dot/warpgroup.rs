//! Hopper's `wgmma`: four warps start a product that reads shared memory by itself.

use seamweld_kernel::block::{Dot, LINE_BYTES, PANEL_LINES, REGISTERS};

use super::{Lhs, Operands, STEP_BYTES};
use crate::Emitter;
use crate::code::{Class, List, Register, define, emit, type_name};

const SPARE_REGISTERS: usize = 32;

impl Emitter<'_> {
    pub(super) fn warpgroup_dot(&mut self, operands: &Operands, starts_empty: bool) {
        let Operands { dot, ref lhs, rhs, ref sums } = *operands;
        let steps = operands.steps();
        let lhs_steps: Vec<String> = match lhs {
            Lhs::Lines(address) => {
                self.descriptors(dot, 0, *address, steps).iter().map(Register::to_string).collect()
            }
            Lhs::Registers(registers) => {
                self.packed(dot, registers).chunks(4).map(|words| List(words).to_string()).collect()
            }
        };
        // The assembler wants room for one instruction's sums in the registers that a thread starts with.
        let parts =
            if sums.len() + SPARE_REGISTERS > REGISTERS / self.block.threads { 2 } else { 1 };
        let columns = usize::from(dot.columns) / parts;
        let rhs_steps = |part: usize| {
            let address =
                define!(self, Class::Word, "add.u32", rhs, dot.offset(1, part * columns, 0));
            self.descriptors(dot, 1, address, steps)
        };
        let rhs_steps: Vec<_> = (0..parts).map(rhs_steps).collect();
        let [lhs_order, rhs_order] = dot.is_transposed.map(u8::from);
        let (name, orders) = match lhs {
            _ if dot.is_tf32 => ("tf32", String::new()),
            Lhs::Lines(_) => (type_name(dot.dtype), format!(", {lhs_order}, {rhs_order}")),
            Lhs::Registers(_) => (type_name(dot.dtype), format!(", {rhs_order}")),
        };
        let shape = format!("m64n{columns}k{}", STEP_BYTES / dot.dtype.bytes());
        emit!(self, "wgmma.fence.sync.aligned");
        for (step, a) in lhs_steps.iter().enumerate() {
            for (sums, rhs_steps) in sums.chunks(sums.len() / parts).zip(&rhs_steps) {
                let (sums, b, adds) =
                    (List(sums), rhs_steps[step], u8::from(step > 0 || !starts_empty));
                emit!(
                    self,
                    "wgmma.mma_async.sync.aligned.{shape}.f32.{name}.{name} {sums}, {a}, {b}, {adds}, 1, 1{orders}"
                );
            }
        }
        emit!(self, "wgmma.commit_group.sync.aligned");
    }

    /// The matrix descriptor of each step. Its addresses and distances count units of 16 bytes.
    fn descriptors(
        &mut self,
        dot: Dot,
        side: usize,
        address: Register,
        steps: usize,
    ) -> Vec<Register> {
        const SHUFFLED_IN_128_BYTES: usize = 1 << 30;
        let (between_panels, between_eight_lines) =
            (PANEL_LINES * LINE_BYTES / 16, 8 * LINE_BYTES / 16);
        let start = define!(self, Class::Word, "bfe.u32", address, 4, 14);
        let descriptor = |step: usize| {
            let offset = dot.offset(side, 0, step * STEP_BYTES / dot.dtype.bytes()) / 16;
            let low = define!(self, Class::Word, "add.u32", start, between_panels << 16 | offset);
            let high = SHUFFLED_IN_128_BYTES | between_eight_lines;
            define!(self, Class::Double, "mov.b64", format_args!("{{{low}, {high}}}"))
        };
        (0..steps).map(descriptor).collect()
    }
}
