//! The stack frame, and the ways into and out of a kernel.

use iced_x86::Register::{self, R8, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use seamweld_kernel::ir::{Layout, Op, Value};

use super::Emitter;
use crate::analysis::Class;
use crate::assembler::{Image, Jump, Memory, Operand, x86};

/// Two vectors for instructions that work lane by lane.
pub(super) const STAGES: [Memory; 2] = [Memory::at(RSP, 0), Memory::at(RSP, 64)];
pub(super) const BUFFERS: Memory = Memory::at(RSP, 128);
pub(super) const ARGUMENTS: Memory = Memory::at(RSP, 136);
pub(super) const TILE: Memory = Memory::at(RSP, 144);
pub(super) const SCRATCH: Memory = Memory::at(RSP, 152);
const CALLERS_STACK: Memory = Memory::at(RSP, 160);
const FIRST_SLOT: i32 = 192;

const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
const PAGE: i32 = 4096;

pub(super) struct Frame {
    bytes: i32,
    /// The size of the widest vector.
    pub vector_bytes: usize,
    /// The offsets of vacant slots: those of eight bytes, and those for vectors.
    vacant: [Vec<i32>; 2],
    failures: Vec<Failure>,
}

/// The way out from a failed check, which is emitted after the body.
struct Failure {
    jump: Jump,
    code: u32,
    detail: Value,
    detail_register: Option<Register>,
    detail_slot: Option<i32>,
}

impl Frame {
    pub fn new(vector_bytes: usize) -> Self {
        Self { bytes: FIRST_SLOT, vector_bytes, vacant: Default::default(), failures: Vec::new() }
    }

    pub fn take_slot(&mut self, class: Class) -> i32 {
        let vacant = &mut self.vacant[usize::from(class == Class::Vector)];
        if vacant.is_empty() {
            let slot_bytes = if class == Class::Vector { self.vector_bytes } else { 8 };
            vacant.extend((self.bytes..self.bytes + 64).step_by(slot_bytes));
            self.bytes += 64;
        }
        vacant.pop().expect("a line holds a slot")
    }

    pub fn return_slot(&mut self, class: Class, slot: i32) {
        self.vacant[usize::from(class == Class::Vector)].push(slot);
    }
}

impl Emitter<'_> {
    pub(super) fn check(&mut self, code: u32, ok: Value, detail: Value) {
        let condition = self.flags(ok);
        let jump = self.assembler.jump(Some(condition.negated()));
        let (detail_register, detail_slot) =
            (self.held(detail), self.registers.places[detail.index()].slot);
        self.frame.failures.push(Failure { jump, code, detail, detail_register, detail_slot });
    }

    /// Emits the exits, and then the entry, which needs the size of the frame.
    pub(super) fn finish(mut self) -> Image {
        self.assembler.load_int(RAX, 0);
        let exit = self.assembler.position();
        let streams = |op| matches!(op, Op::Store(access) if access.layout == Layout::Streaming);
        if self.kernel.instructions().iter().any(|instruction| streams(instruction.op)) {
            x86!(self.assembler, Sfence);
        }
        x86!(self.assembler, VEX_Vzeroupper);
        x86!(self.assembler, Mov_r64_rm64, RSP, CALLERS_STACK);
        self.callee_saved().rev().for_each(|register| x86!(self.assembler, Pop_r64, register));
        x86!(self.assembler, Retnq);

        for failure in std::mem::take(&mut self.frame.failures) {
            self.assembler.land(failure.jump);
            match (failure.detail_register, failure.detail_slot) {
                (Some(register), _) => self.copy(RDX, register.into()),
                (_, Some(slot)) => self.copy(RDX, Memory::at(RSP, slot).into()),
                _ => self.fetch(RDX, failure.detail),
            }
            self.assembler.load_int(RAX, i64::from(failure.code) + 1);
            self.assembler.jump_back(None, exit);
        }
        let entry = self.assembler.position();
        self.prologue();
        self.assembler.finish(entry)
    }

    /// Those that the body has used, and so must be restored.
    fn callee_saved(&self) -> impl DoubleEndedIterator<Item = Register> + use<> {
        let used = self.registers.ever_used[Class::General as usize];
        CALLEE_SAVED.into_iter().filter(move |register| used >> register.number() & 1 == 1)
    }

    fn prologue(&mut self) {
        self.callee_saved().for_each(|register| x86!(self.assembler, Push_r64, register));
        let assembler = &mut self.assembler;
        x86!(assembler, Mov_r64_rm64, RAX, RSP);
        x86!(assembler, And_rm64_imm32, RSP, Operand::Int(-64));
        for done in (0..self.frame.bytes).step_by(PAGE as usize) {
            // Touching each page in turn keeps a large frame from stepping over the stack's guard.
            x86!(assembler, Mov_r64_rm64, R8, Memory::at(RSP, 0));
            x86!(assembler, Sub_rm64_imm32, RSP, Operand::Int((self.frame.bytes - done).min(PAGE)));
        }
        let has =
            |op: Op| self.kernel.instructions().iter().any(|instruction| instruction.op == op);
        let saved = [(BUFFERS, RDI), (ARGUMENTS, RSI), (CALLERS_STACK, RAX)]
            .into_iter()
            .chain(has(Op::Tile).then_some((TILE, RDX)))
            .chain(has(Op::Scratch).then_some((SCRATCH, RCX)));
        saved.for_each(|(slot, register)| x86!(assembler, Mov_rm64_r64, slot, register));
        assembler.jump_back(None, 0);
    }
}
