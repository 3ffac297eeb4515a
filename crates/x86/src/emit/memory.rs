//! Loads and stores.

use iced_x86::Code;
use iced_x86::Register::{self, AL, RAX, RDX};
use seamweld_kernel::ir::{Access, Instruction, Layout, Value};
use seamweld_kernel::{Cache, DType};

use super::frame::STAGES;
use super::serial::Direction;
use super::{Emitter, by_width};
use crate::assembler::{Condition, Memory, Operand, avx, resized, x86};
use crate::forms::*;

impl Emitter<'_> {
    pub(super) fn load(&mut self, access: Access, instruction: &Instruction) {
        let dtype = access.dtype;
        let mask = instruction.operands[2];
        match access.layout {
            Layout::Scalar => {
                let address = self.address(access, instruction);
                let result = self.result();
                self.load_integer(result, dtype, address);
            }
            Layout::Splat => {
                let address = self.address(access, instruction);
                self.load_splat(dtype, address);
            }
            Layout::Contiguous | Layout::Streaming if self.can_mask(dtype, mask) => {
                let address = self.address(access, instruction);
                let Some(bytes) = self.unmasked_bytes(access, mask) else {
                    return self.load_contiguous(dtype, address, mask);
                };
                let result = self.result();
                self.load_low(result, address, bytes);
            }
            Layout::Strided if mask.is_none() && dtype.bytes() == 4 => {
                self.load_by_insertion(access, instruction)
            }
            Layout::Indexed if dtype.bytes() >= 4 => self.gather(access, instruction),
            _ => {
                if mask.is_some() {
                    let zeros = self.vector_temporary(self.vector_bytes(dtype.bytes() == 8));
                    self.zero(zeros);
                    avx!(self.assembler, STOREPS, STAGES[0], zeros);
                }
                self.access_serially(Direction::Load, access, instruction);
                self.load_contiguous(dtype, STAGES[0], None);
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, instruction: &Instruction) {
        let dtype = access.dtype;
        let mask = instruction.operands[2];
        let vector = self.register(instruction.operand(3));
        let packed = self.pack(dtype, vector);
        let bytes = dtype.bytes() * self.kernel.lanes();
        if access.layout == Layout::Strided || !self.can_mask(dtype, mask) {
            self.store_low(STAGES[0], packed, bytes);
            return self.access_serially(Direction::Store, access, instruction);
        }
        let address = self.address(access, instruction);
        if let Some(bytes) = self.unmasked_bytes(access, mask) {
            return self.store_low(address, resized(packed, bytes.max(16)), bytes);
        }
        match mask.map(|mask| self.mask_for(mask, dtype.bytes() == 8)) {
            Some(mask) if self.evex => {
                let form = [STORE8, STORE16, STOREPS, STOREPD][dtype.bytes().ilog2() as usize];
                avx!(self.assembler, form, address, packed, Operand::Merging(mask));
            }
            Some(mask) => {
                let form = by_width(dtype.bytes() == 8, MASKED_STOREPS, MASKED_STOREPD);
                avx!(self.assembler, form, address, mask, packed);
            }
            None if access.layout == Layout::Streaming && bytes >= 16 => {
                self.stream(address, packed)
            }
            None => self.store_low(address, packed, bytes),
        }
    }

    pub(super) fn prefetch(&mut self, pointer: Value, offset: i32, cache: Cache) {
        let address = Memory::at(self.register(pointer), offset);
        match cache {
            Cache::First => x86!(self.assembler, Prefetcht0_m8, address),
            Cache::Second => x86!(self.assembler, Prefetcht1_m8, address),
        }
    }

    /// A load as the memory operand of its user.
    pub(super) fn folded_load(&mut self, access: Access, instruction: &Instruction) -> Memory {
        Memory { broadcast: access.layout == Layout::Splat, ..self.address(access, instruction) }
    }

    /// The address of lane 0, or for an indexed access, of element 0.
    pub(super) fn address(&mut self, access: Access, instruction: &Instruction) -> Memory {
        let base = Memory::at(self.register(instruction.operand(0)), access.offset);
        match (instruction.operands[1], access.layout) {
            (None, _) | (_, Layout::Strided | Layout::Indexed) => base,
            (Some(index), _) => base.indexed(self.register(index), access.dtype.bytes()),
        }
    }

    /// The size of a narrower access that needs no mask, if the mask is known to be a few first lanes. Unlike a
    /// masked one, such a store is forwarded to a later load, and such a load waits for no store beside it.
    fn unmasked_bytes(&self, access: Access, mask: Option<Value>) -> Option<usize> {
        let bits = self.known_bits(mask?).filter(|bits| (bits + 1).is_power_of_two())?;
        let (lanes, size) = (bits.count_ones() as usize, access.dtype.bytes());
        (lanes.is_power_of_two() && size >= 4).then_some(lanes * size)
    }

    /// AVX2 can mask only elements of 32 and 64 bits.
    fn can_mask(&self, dtype: DType, mask: Option<Value>) -> bool {
        mask.is_none() || self.evex || dtype.bytes() >= 4
    }

    /// Loads an element into a general register, extending its sign if it has one.
    pub(super) fn load_integer(&mut self, register: Register, dtype: DType, address: Memory) {
        let low = register.full_register32();
        let (code, register) = match (dtype.bytes(), dtype.is_signed()) {
            (1, false) => (Code::Movzx_r32_rm8, low),
            (2, false) => (Code::Movzx_r32_rm16, low),
            (4, false) => (Code::Mov_r32_rm32, low),
            (1, true) => (Code::Movsx_r64_rm8, register),
            (2, true) => (Code::Movsx_r64_rm16, register),
            (4, true) => (Code::Movsxd_r64_rm32, register),
            _ => (Code::Mov_r64_rm64, register),
        };
        self.assembler.encode(code, &[register.into(), address.into()]);
    }

    fn load_splat(&mut self, dtype: DType, address: Memory) {
        let result = self.result();
        let size = dtype.bytes();
        let form = [PBROADCASTB, PBROADCASTW, PBROADCASTD, PBROADCASTQ][size.ilog2() as usize];
        avx!(self.assembler, form, result, address);
        if dtype == DType::F16 {
            avx!(self.assembler, CVTPH2PS, result, resized(result, result.size() / 2));
        } else if size < 4 {
            let form = if dtype.is_signed() { PSRAD } else { PSRLD };
            avx!(self.assembler, form, result, result, 32 - 8 * size as u8);
        }
    }

    fn load_contiguous(&mut self, dtype: DType, address: Memory, mask: Option<Value>) {
        let wide = dtype.bytes() == 8;
        let form = match dtype {
            DType::F16 => CVTPH2PS,
            DType::I8 => PMOVSXBD,
            DType::U8 => PMOVZXBD,
            DType::I16 => PMOVSXWD,
            DType::U16 => PMOVZXWD,
            _ => by_width(wide, LOADPS, LOADPD),
        };
        let mask = mask.map(|mask| self.mask_for(mask, wide));
        let result = self.result();
        match mask {
            None => avx!(self.assembler, form, result, address),
            Some(mask) if !self.evex => {
                avx!(
                    self.assembler,
                    by_width(wide, MASKED_LOADPS, MASKED_LOADPD),
                    result,
                    mask,
                    address
                );
            }
            Some(mask) if dtype == DType::F16 => {
                let halves = resized(result, result.size() / 2);
                avx!(self.assembler, LOAD16, halves, address, Operand::Zeroing(mask));
                avx!(self.assembler, form, result, halves);
            }
            Some(mask) => avx!(self.assembler, form, result, address, Operand::Zeroing(mask)),
        }
    }

    /// Plain loads beat the gather instruction, and need no indices that could overflow.
    fn load_by_insertion(&mut self, access: Access, instruction: &Instruction) {
        let start = self.address(access, instruction);
        let part = self.vector_temporary(16);
        let result = self.result();
        self.fetch(RAX, instruction.operand(1));
        x86!(self.assembler, Shl_rm64_imm8, RAX, 2);
        let cursor = Memory::at(RDX, 0);
        for lane in 0..self.kernel.lanes() as u8 {
            if lane % 2 == 0 {
                x86!(
                    self.assembler,
                    Lea_r64_m,
                    RDX,
                    if lane == 0 { start } else { cursor.indexed(RAX, 2) }
                );
            }
            let element = if lane % 2 == 0 { cursor } else { cursor.indexed(RAX, 1) };
            let block = if lane < 4 { resized(result, 16) } else { part };
            match lane % 4 {
                0 => avx!(self.assembler, LOAD_LOW32, block, element),
                place => avx!(self.assembler, INSERTPS, block, block, element, place << 4),
            }
            if lane % 4 == 3 && lane > 4 {
                avx!(self.assembler, INSERT_BLOCK, result, result, block, lane / 4);
            }
        }
    }

    fn gather(&mut self, access: Access, instruction: &Instruction) {
        let wide = access.dtype.bytes() == 8;
        let indices = instruction.operand(1);
        let form = by_width(
            self.is_wide(indices),
            by_width(wide, GATHERDPS, GATHERDPD),
            by_width(wide, GATHERQPS, GATHERQPD),
        );
        let elements =
            self.address(access, instruction).indexed(self.register(indices), access.dtype.bytes());
        // The instruction clears its mask as it goes, so it gets a copy.
        let pending = if self.evex {
            self.mask_temporary()
        } else {
            self.vector_temporary(self.vector_bytes(wide))
        };
        let mask = match instruction.operands[2] {
            Some(mask) => self.mask_for(mask, wide).into(),
            None => self.assembler.words(|_| u32::MAX).into(),
        };
        self.copy(pending, mask);
        let result = self.result_apart();
        self.zero(result);
        avx!(
            self.assembler,
            form,
            result,
            elements,
            if self.evex { Operand::Merging(pending) } else { pending.into() }
        );
    }

    /// Loads the first `bytes` of a register, and zeroes the rest.
    pub(super) fn load_low(&mut self, register: Register, address: Memory, bytes: usize) {
        let form = low_form(bytes, [LOAD_LOW32, LOAD_LOW64, LOADPS]);
        avx!(self.assembler, form, resized(register, bytes.max(16)), address);
    }

    /// Stores the first `bytes` of a register.
    pub(super) fn store_low(&mut self, address: Memory, register: Register, bytes: usize) {
        let form = low_form(bytes, [STORE_LOW32, STORE_LOW64, STOREPS]);
        avx!(self.assembler, form, address, register);
    }

    fn stream(&mut self, address: Memory, register: Register) {
        x86!(self.assembler, Lea_r64_m, RAX, address);
        x86!(self.assembler, Test_AL_imm8, AL, register.size() as u8 - 1);
        let aligned = self.assembler.jump(Some(Condition::Equal));
        avx!(self.assembler, STOREPS, address, register);
        let done = self.assembler.jump(None);
        self.assembler.land(aligned);
        avx!(self.assembler, MOVNTPS, address, register);
        self.assembler.land(done);
    }
}

/// Of the forms for four bytes, for eight and for a whole register, the one for `bytes`.
fn low_form(bytes: usize, forms: [Form; 3]) -> Form {
    forms[(bytes / 8).min(2)]
}
