//! What an instruction set lacks is done one lane at a time, on vectors staged in the frame.

use iced_x86::Code;
use iced_x86::Register::{self, EDX, RAX, RDX};
use seamweld_kernel::DType;
use seamweld_kernel::ir::{Access, Instruction, Layout, Value};

use super::frame::STAGES;
use super::{Emitter, by_width};
use crate::assembler::{Condition, Memory, avx, x86};
use crate::forms::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Load,
    Store,
}

impl Emitter<'_> {
    /// A loop over the lanes of `mask`, or over all. The body gets the register with the lane's number.
    /// It may use `rax` and `rdx`, but must not allocate.
    fn each_lane(&mut self, mask: Option<Value>, body: impl FnOnce(&mut Self, Register)) {
        let (pending, lane) = (self.lane_bits(mask), self.general_temporary());
        self.each_pending_lane(pending, lane, body);
    }

    /// A temporary with a bit for each lane of `mask`, or for all.
    fn lane_bits(&mut self, mask: Option<Value>) -> Register {
        let pending = self.general_temporary();
        match mask.map(|mask| self.register(mask)) {
            Some(mask) if self.evex => {
                x86!(self.assembler, VEX_Kmovw_r32_kr, pending.full_register32(), mask)
            }
            Some(mask) if mask.size() == 16 => {
                x86!(self.assembler, VEX_Vmovmskps_r64_xmm, pending, mask)
            }
            Some(mask) => x86!(self.assembler, VEX_Vmovmskps_r64_ymm, pending, mask),
            None => self.assembler.load_int(pending, (1 << self.kernel.lanes()) - 1),
        }
        pending
    }

    fn each_pending_lane(
        &mut self,
        pending: Register,
        lane: Register,
        body: impl FnOnce(&mut Self, Register),
    ) {
        x86!(self.assembler, Test_rm64_r64, pending, pending);
        let none = self.assembler.jump(Some(Condition::Equal));
        let top = self.assembler.position();
        x86!(self.assembler, Tzcnt_r64_rm64, lane, pending);
        body(self, lane);
        x86!(self.assembler, VEX_Blsr_r64_rm64, pending, pending);
        self.assembler.jump_back(Some(Condition::NotEqual), top);
        self.assembler.land(none);
    }

    /// Copies each lane's element between memory and the first stage, where elements lie packed.
    pub(super) fn access_serially(
        &mut self,
        direction: Direction,
        access: Access,
        instruction: &Instruction,
    ) {
        let size = access.dtype.bytes();
        let mut start = self.address(access, instruction);
        let (whole, index) = (start, instruction.operands[1].map(|index| self.register(index)));
        match (access.layout, index) {
            (Layout::Indexed, Some(indices)) => avx!(self.assembler, STOREPS, STAGES[1], indices),
            (Layout::Contiguous, Some(_)) => start.index = Register::None,
            _ => {}
        }
        let (pending, lane) = (self.lane_bits(instruction.operands[2]), self.general_temporary());
        if access.layout == Layout::Contiguous {
            let ends =
                if direction == Direction::Load { [whole, STAGES[0]] } else { [STAGES[0], whole] };
            self.copy_if_whole(pending, ends, size * self.kernel.lanes());
        }
        self.each_pending_lane(pending, lane, |emitter, lane| {
            match (access.layout, index) {
                (Layout::Indexed, _) => {
                    let dtype =
                        by_width(emitter.is_wide(instruction.operand(1)), DType::I32, DType::I64);
                    emitter.load_integer(RAX, dtype, STAGES[1].indexed(lane, dtype.bytes()));
                }
                (Layout::Strided, Some(stride)) => {
                    emitter.copy(RAX, lane.into());
                    x86!(emitter.assembler, Imul_r64_rm64, RAX, stride);
                }
                (_, Some(index)) => {
                    x86!(emitter.assembler, Lea_r64_m, RAX, Memory::at(index, 0).indexed(lane, 1))
                }
                (_, None) => emitter.copy(RAX, lane.into()),
            }
            let (element, staged) = (start.indexed(RAX, size), STAGES[0].indexed(lane, size));
            let (from, to) =
                if direction == Direction::Load { (element, staged) } else { (staged, element) };
            emitter.load_integer(RDX, access.dtype, from);
            emitter.store_rdx(to, size);
        });
    }

    /// Most masks turn out to be full. Then this moves all the `bytes` at once, and leaves no lane `pending`.
    fn copy_if_whole(&mut self, pending: Register, [from, to]: [Memory; 2], bytes: usize) {
        let moved = self.vector_temporary(16);
        self.assembler.load_int(RAX, (1 << self.kernel.lanes()) - 1);
        x86!(self.assembler, Cmp_r64_rm64, pending, RAX);
        let partial = self.assembler.jump(Some(Condition::NotEqual));
        self.load_low(moved, from, bytes);
        self.store_low(to, moved, bytes);
        self.assembler.load_int(pending, 0);
        self.assembler.land(partial);
    }

    pub(super) fn divide_serially(&mut self, a: Value, b: Value) {
        let dtype = by_width(self.is_wide(a), DType::U32, DType::U64);
        for (stage, value) in STAGES.into_iter().zip([a, b]) {
            avx!(self.assembler, STOREPS, stage, self.register(value));
        }
        let divisor = self.general_temporary();
        self.each_lane(None, |emitter, lane| {
            let [a, b] = STAGES.map(|stage| stage.indexed(lane, dtype.bytes()));
            emitter.load_integer(RAX, dtype, a);
            emitter.load_integer(divisor, dtype, b);
            emitter.divide(divisor);
            emitter.copy(RDX, RAX.into());
            emitter.store_rdx(a, dtype.bytes());
        });
        self.unstage();
    }

    /// Floats from 64-bit integers, for AVX2. They come together in registers, since a vector that was stored in
    /// pieces would be slow to load.
    pub(super) fn floats_serially(&mut self, is_wide: bool, source: Register) {
        avx!(self.assembler, STOREPS, STAGES[1], source);
        let [even, odd] = [(); 2].map(|()| self.vector_temporary(16));
        let result = self.result();
        self.zero(odd);
        for lane in 0..self.kernel.lanes() as u8 {
            let from = Memory { offset: STAGES[1].offset + 8 * i32::from(lane), ..STAGES[1] };
            if !is_wide {
                x86!(self.assembler, VEX_Vcvtsi2ss_xmm_xmm_rm64, odd, odd, from);
                avx!(self.assembler, INSERTPS, result, result, odd, lane << 4);
            } else if lane % 2 == 0 {
                x86!(self.assembler, VEX_Vcvtsi2sd_xmm_xmm_rm64, even, odd, from);
            } else {
                x86!(self.assembler, VEX_Vcvtsi2sd_xmm_xmm_rm64, odd, odd, from);
                avx!(self.assembler, UNPCKLPD, even, even, odd);
                avx!(self.assembler, INSERT_BLOCK, result, result, even, lane / 2);
            }
        }
    }

    /// 64-bit integers from floats, for AVX2.
    pub(super) fn truncate_serially(&mut self, source: Register) {
        avx!(self.assembler, STOREPS, STAGES[0], source);
        self.each_lane(None, |emitter, lane| {
            let element = STAGES[0].indexed(lane, 8);
            x86!(emitter.assembler, VEX_Vcvttsd2si_r64_xmmm64, RDX, element);
            emitter.store_rdx(element, 8);
        });
        self.unstage();
    }

    /// The result is what the first stage holds.
    fn unstage(&mut self) {
        let result = self.result();
        self.copy(result, STAGES[0].into());
    }

    fn store_rdx(&mut self, address: Memory, bytes: usize) {
        let (code, register) = match bytes {
            1 => (Code::Mov_rm8_r8, Register::DL),
            2 => (Code::Mov_rm16_r16, Register::DX),
            4 => (Code::Mov_rm32_r32, EDX),
            _ => (Code::Mov_rm64_r64, RDX),
        };
        self.assembler.encode(code, &[address.into(), register.into()]);
    }
}
