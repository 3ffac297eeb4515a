//! Dots, on the best unit that the type and the architecture have.
//!
//! Here a thread's sums are in the order of the hardware: for each eight columns, two neighbours in its
//! upper row and then two in its lower row.

mod double;
mod exact;
mod warp;
mod warpgroup;

use seamweld_kernel::block::{BlockOp, Dot};
use seamweld_kernel::ir::{Instruction, Kind, LaneOp, Op, Value};

use crate::code::{Class, Register, define, emit};
use crate::woven::CREW_BARRIER;
use crate::{Architecture, Emitter};

/// The depth of one instruction of the tensor cores.
const STEP_BYTES: usize = 32;

enum Lhs {
    /// The address of its first line.
    Lines(Register),
    /// In the order of sums.
    Registers(Vec<Register>),
}

struct Operands {
    dot: Dot,
    lhs: Lhs,
    rhs: Register,
    /// Updated in place.
    sums: Vec<Register>,
}

impl Operands {
    fn steps(&self) -> usize {
        usize::from(self.dot.depth) * self.dot.dtype.bytes() / STEP_BYTES
    }
}

fn has_tensor_cores(dot: Dot) -> bool {
    dot.is_tf32 || dot.dtype.bytes() == 2
}

impl Emitter<'_> {
    pub(crate) fn dot(&mut self, dot: Dot, instruction: &Instruction) -> Vec<Register> {
        let [lhs, rhs, sums] = [0, 1, 2].map(|slot| instruction.operand(slot));
        let (vectors, is_asynchronous) = (self.kernel.bundle(sums), self.is_asynchronous(dot));
        let starts_empty = is_asynchronous
            && vectors.iter().all(|vector| self.kernel[*vector].op == Op::Constant(0));
        let mut sums = Vec::new();
        for vector in vectors {
            let lanes = self.lanes(vector);
            sums.extend(match () {
                _ if starts_empty => self.code.registers(Class::Word, lanes.len()),
                _ if self.may_overwrite(vector) => lanes,
                _ => self.move_to_own_registers(vector, &lanes),
            });
        }
        let lhs = if self.kernel[lhs].kind == Kind::Pointer {
            Lhs::Lines(self.shared_address(lhs))
        } else {
            let lanes: Vec<_> =
                self.kernel.bundle(lhs).into_iter().flat_map(|vector| self.lanes(vector)).collect();
            Lhs::Registers(self.in_hardware_order(&lanes))
        };
        let operands = Operands {
            dot,
            lhs,
            rhs: self.shared_address(rhs),
            sums: self.in_hardware_order(&sums),
        };
        match has_tensor_cores(dot) {
            true if is_asynchronous => self.warpgroup_dot(&operands, starts_empty),
            true => self.warp_dot(&operands),
            false if self.is_double(&operands) => self.double_dot(&operands),
            false => self.exact_dot(&operands),
        }
        sums
    }

    fn is_asynchronous(&self, dot: Dot) -> bool {
        self.architecture == Architecture::Sm90a && has_tensor_cores(dot)
    }

    fn has_asynchronous_dots(&self) -> bool {
        let is_so = |op| matches!(op, BlockOp::Dot(dot) if self.is_asynchronous(dot));
        *self.has_asynchronous_dots.get_or_init(|| self.kernel.has(is_so))
    }

    pub(crate) fn await_dots(&mut self, pending: u8) {
        if self.has_asynchronous_dots() {
            emit!(self, "wgmma.wait_group.sync.aligned {pending}");
        }
    }

    pub(crate) fn barrier(&mut self) {
        // Hopper's tensor cores read shared memory by a path of their own, so PTX requires a fence after
        // stores and `cp.async` alike. A crew's dots read only what was fetched.
        if self.crew_threads.is_none() && self.has_asynchronous_dots() {
            emit!(self, "fence.proxy.async.shared::cta");
        }
        match self.crew_threads {
            Some(threads) => emit!(self, "bar.sync {CREW_BARRIER}, {threads}"),
            None if self.is_woven => emit!(self, "bar.sync %barrier, {}", self.block.threads),
            None => emit!(self, "bar.sync 0"),
        }
    }

    /// Whether this is the one use of sums that have registers of their own. A move between two dots
    /// would make the second wait for the first.
    fn may_overwrite(&self, vector: Value) -> bool {
        let head = self.regions.last().copied().unwrap_or(0);
        match self.kernel[vector].op {
            Op::Carry => {
                self.kernel.run_before(head, Op::Carry).contains(&vector.index())
                    && self.uses[vector.index()] == 2
            }
            Op::Block(BlockOp::Part(_)) => vector.index() > head && self.uses[vector.index()] == 1,
            _ => false,
        }
    }

    /// A copy of sums for a dot to update. Sums that are a carry rescaled go back to the carry's registers,
    /// or the assembler would move them out and in again on every trip.
    fn move_to_own_registers(&mut self, vector: Value, lanes: &[Register]) -> Vec<Register> {
        let instruction = self.kernel[vector];
        let is_spent =
            |operand: &Value| self.kernel[*operand].op == Op::Carry && self.may_overwrite(*operand);
        let is_rescaled = matches!(instruction.op, Op::Lanewise(LaneOp::Mul, _));
        let Some(carry) = instruction.inputs().find(is_spent).filter(|_| is_rescaled) else {
            return self.copy_of(lanes);
        };
        let registers = self.lanes(carry);
        registers
            .iter()
            .zip(lanes)
            .for_each(|(to, from)| emit!(self, "mov.{} {to}, {from}", to.class));
        registers
    }

    fn in_hardware_order(&self, registers: &[Register]) -> Vec<Register> {
        let lanes = self.kernel.lanes();
        let rows = registers.chunks(2 * lanes).map(|rows| rows.split_at(lanes));
        let pairs = rows.flat_map(|(upper, lower)| upper.chunks(2).zip(lower.chunks(2)));
        pairs.flat_map(|(upper, lower)| [upper, lower].concat()).collect()
    }

    /// A first operand in registers, as the tensor cores take it: four words a step.
    fn packed(&mut self, dot: Dot, registers: &[Register]) -> Vec<Register> {
        registers.chunks(2).map(|pair| self.round_pair(dot.dtype, pair[0], pair[1])).collect()
    }

    /// `count` bits of the thread's number, from bit `first` on.
    fn thread_bits(&mut self, first: u32, count: u32) -> Register {
        let thread = self.thread();
        define!(self, Class::Word, "bfe.u32", thread, first, count)
    }

    fn scale_and_add(&mut self, a: Register, factor: usize, b: Register) -> Register {
        define!(self, Class::Word, "mad.lo.u32", a, factor, b)
    }
}
