//! Register allocation within straight-line code; `control` carries it across regions.
//!
//! Values get registers on demand. When none is free, the one that is needed latest gives up its own.
//! A value is stored at most once, and a leaf never. Every register that is handed out stays pinned
//! until its instruction ends. Nothing here changes the flags.

use iced_x86::Register::{self, RSP};
use seamweld_kernel::ir::{Instruction, Kind, Op, Value};
use seamweld_kernel::{Span, Target};

use super::{Emitter, by_width, frame};
use crate::analysis::{Class, PerClass, is_leaf};
use crate::assembler::{Memory, Operand, avx, vector_register, x86};
use crate::forms::*;

/// A set of register numbers of one class.
pub(super) type Set = u32;

pub(super) fn members(set: Set) -> impl Iterator<Item = usize> {
    let rest = |&set: &Set| Some(set & set.wrapping_sub(1));
    std::iter::successors(Some(set), rest)
        .take_while(|&set| set != 0)
        .map(|set| set.trailing_zeros() as usize)
}

/// The value in each register.
pub(super) type Holders = PerClass<[Option<Value>; 32]>;

/// Where a value is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub register: Option<u8>,
    pub slot: Option<i32>,
    /// Whether the slot holds the value.
    pub stored: bool,
    /// For a carry: its region keeps the slot, to pass the next value in.
    pub slot_is_lent: bool,
    /// For a carry of an open region: the register that the next value has to end up in.
    pub awaited_in: Option<u8>,
}

pub(super) struct Registers {
    pub places: Vec<Place>,
    pub holders: Holders,
    pub usable: PerClass<Set>,
    pub occupied: PerClass<Set>,
    pub pinned: PerClass<Set>,
    pub ever_used: PerClass<Set>,
    /// The values that have been stored, in order, so that a region can forget its own stores.
    pub stores: Vec<Value>,
}

impl Registers {
    pub fn new(values: usize, target: Target) -> Self {
        // All but rax, rdx and rsp; every vector register; and all but k0, which cannot mask.
        let usable = [0xffea, Set::MAX >> (32 - target.vector_registers), 0xfe];
        Self {
            places: vec![Place::default(); values],
            holders: [[None; 32]; 3],
            usable,
            occupied: [0; 3],
            pinned: [0; 3],
            ever_used: [0; 3],
            stores: Vec::new(),
        }
    }
}

impl Emitter<'_> {
    pub(super) fn class(&self, value: Value) -> Class {
        Class::of(self.kernel[value].kind, self.evex)
    }

    /// Register `number` at the size of `value`.
    pub(super) fn named(&self, value: Value, number: usize) -> Register {
        match self.class(value) {
            Class::General => Register::RAX + number as u32,
            Class::Vector => vector_register(number, self.vector_bytes(self.is_wide(value))),
            Class::Mask => Register::K0 + number as u32,
        }
    }

    /// The register that `value` is in, if any.
    pub(super) fn held(&self, value: Value) -> Option<Register> {
        self.registers.places[value.index()].register.map(|number| self.named(value, number.into()))
    }

    /// Whether `value` is in a register that the current instruction may overwrite.
    pub(super) fn is_spent(&self, value: Value) -> bool {
        self.registers.places[value.index()].register.is_some()
            && self.analysis.facts[value.index()].last as usize == self.position
    }

    /// `value` in a register.
    pub(super) fn register(&mut self, value: Value) -> Register {
        let class = self.class(value);
        if let Some(number) = self.registers.places[value.index()].register {
            self.registers.pinned[class as usize] |= 1 << number;
            return self.named(value, number.into());
        }
        let number = self.claim(class, 0, None);
        let register = self.named(value, number);
        self.fetch(register, value);
        if self.known_int(value).is_none() {
            self.assign(value, number);
        }
        register
    }

    /// `value` in a register, or in memory if it is there already.
    pub(super) fn source(&mut self, value: Value) -> Operand {
        if self.held(value).is_none()
            && self.class(value) != Class::Mask
            && let Some(memory) = self.home(value)
        {
            return memory.into();
        }
        self.register(value).into()
    }

    /// Two operands that commute, with the one that is best left in memory last.
    pub(super) fn commuted(&self, a: Value, b: Value) -> (Value, Value) {
        let rank =
            |value: Value| (self.held(value).is_none(), self.analysis.facts[value.index()].folded);
        if rank(a) > rank(b) { (b, a) } else { (a, b) }
    }

    pub(super) fn general_temporary(&mut self) -> Register {
        Register::RAX + self.claim(Class::General, 0, None) as u32
    }

    pub(super) fn vector_temporary(&mut self, bytes: usize) -> Register {
        vector_register(self.claim(Class::Vector, 0, None), bytes)
    }

    pub(super) fn mask_temporary(&mut self) -> Register {
        Register::K0 + self.claim(Class::Mask, 0, None) as u32
    }

    /// The register for the result, which may be that of a spent operand: nothing may read an operand
    /// after the result has been written.
    pub(super) fn result(&mut self) -> Register {
        let class = self.class(self.current());
        let needs = self.analysis.needs(self.position).iter();
        let spent = needs.filter(|&&value| self.is_spent(value) && self.class(value) == class);
        let spent = spent.filter_map(|value| self.registers.places[value.index()].register);
        self.result_among(spent.fold(0, |set, number| set | 1 << number))
    }

    /// A register for the result that no operand is in.
    pub(super) fn result_apart(&mut self) -> Register {
        self.result_among(0)
    }

    /// The register for the result, holding `value` for an instruction that overwrites its operand.
    pub(super) fn result_from(&mut self, value: Value) -> Register {
        if self.is_spent(value) {
            let number =
                self.registers.places[value.index()].register.expect("it is in a register");
            return self.put_result(number.into());
        }
        let result = self.result_apart();
        self.fetch(result, value);
        result
    }

    /// The register that the result would best be in.
    pub(super) fn awaited(&self) -> Option<u8> {
        self.registers.places[self.analysis.facts[self.position].destined?.index()].awaited_in
    }

    fn result_among(&mut self, spent: Set) -> Register {
        let number = self.claim(self.class(self.current()), spent, self.awaited());
        self.put_result(number)
    }

    fn put_result(&mut self, number: usize) -> Register {
        let value = self.current();
        let class = self.class(value) as usize;
        if let Some(spent) = self.registers.holders[class][number] {
            self.vacate(spent);
        }
        self.assign(value, number);
        self.registers.pinned[class] |= 1 << number;
        self.named(value, number)
    }

    /// Pins a register that is free or in `spent`, evicting a value if it must.
    fn claim(&mut self, class: Class, spent: Set, wish: Option<u8>) -> usize {
        let file = class as usize;
        let unpinned = self.registers.usable[file] & !self.registers.pinned[file];
        let open = unpinned & !self.registers.occupied[file] | spent;
        // What the region has to restore at its end is best left alone.
        let unclaimed = open & !self.regions.last().map_or(0, |region| region.occupied[file]);
        let preferences =
            [open & wish.map_or(0, |number| 1 << number), unclaimed & spent, unclaimed, open];
        let number = match preferences.into_iter().find(|&set| set != 0) {
            Some(set) => set.trailing_zeros() as usize,
            None => {
                let holder =
                    |number: usize| self.registers.holders[file][number].expect("none is free");
                let number =
                    members(unpinned).max_by_key(|&number| self.idleness(holder(number), number));
                let number = number.expect("no instruction pins every register");
                self.evict(holder(number));
                number
            }
        };
        self.registers.pinned[file] |= 1 << number;
        self.registers.ever_used[file] |= 1 << number;
        number
    }

    /// How good a value is to evict: how far off its next use is, and more if it needs no store.
    fn idleness(&self, value: Value, number: usize) -> usize {
        let mut next = self.analysis.next_use(value, self.position).unwrap_or(u32::MAX as usize);
        if let Some(region) = self.regions.last()
            && region.holders[self.class(value) as usize][number] == Some(value)
        {
            next = next.min(region.end);
        }
        (next - self.position) * if self.is_safe(value) { 2 } else { 1 }
    }

    /// Whether `value` can be fetched again without its register.
    fn is_safe(&self, value: Value) -> bool {
        self.registers.places[value.index()].stored || is_leaf(self.kernel[value].op)
    }

    pub(super) fn evict(&mut self, value: Value) {
        if !self.is_safe(value) {
            let class = self.class(value);
            let place = &mut self.registers.places[value.index()];
            let slot = *place.slot.get_or_insert_with(|| self.frame.take_slot(class));
            place.stored = true;
            self.registers.stores.push(value);
            self.save(slot, self.held(value).expect("it is in a register"));
        }
        self.vacate(value);
    }

    pub(super) fn assign(&mut self, value: Value, number: usize) {
        let class = self.class(value) as usize;
        self.registers.places[value.index()].register = Some(number as u8);
        self.registers.holders[class][number] = Some(value);
        self.registers.occupied[class] |= 1 << number;
    }

    pub(super) fn vacate(&mut self, value: Value) {
        if let Some(number) = self.registers.places[value.index()].register.take() {
            let class = self.class(value) as usize;
            self.registers.holders[class][usize::from(number)] = None;
            self.registers.occupied[class] &= !(1 << number);
        }
    }

    /// Keeps an instruction from evicting one operand to make room for another.
    pub(super) fn pin_operands(&mut self, instruction: &Instruction) {
        if !matches!(instruction.op, Op::Loop { .. } | Op::If | Op::End) {
            for &value in self.analysis.needs(self.position) {
                if let Some(number) = self.registers.places[value.index()].register {
                    self.registers.pinned[self.class(value) as usize] |= 1 << number;
                }
            }
        }
    }

    pub(super) fn unpin(&mut self) {
        self.registers.pinned = [0; 3];
    }

    /// Ends an instruction, and frees what dies with it.
    pub(super) fn retire(&mut self) {
        self.unpin();
        let mut dying = self.analysis.dying(self.position, None);
        while let Some(value) = dying {
            self.vacate(value);
            let place = &mut self.registers.places[value.index()];
            if let Some(slot) = place.slot.take().filter(|_| !place.slot_is_lent) {
                self.frame.return_slot(self.class(value), slot);
            }
            dying = self.analysis.dying(self.position, dying);
        }
    }

    /// The memory that holds `value`, if any. Only a folded load emits code, for its address.
    pub(super) fn home(&mut self, value: Value) -> Option<Memory> {
        let instruction = &self.kernel[value];
        let wide = self.is_wide(value);
        Some(match instruction.op {
            Op::Tile => frame::TILE,
            Op::Scratch => frame::SCRATCH,
            Op::LaneIndices => self.assembler.lanes(wide, |lane| lane as u64),
            Op::Constant(bits) if instruction.kind == Kind::Mask && !self.evex => {
                self.assembler.lanes(wide, |lane| (bits >> lane & 1).wrapping_neg())
            }
            Op::Constant(bits) => self.assembler.lanes(wide, |_| bits),
            Op::Load(access) if self.analysis.facts[value.index()].folded => {
                self.folded_load(access, instruction)
            }
            _ => {
                let place = self.registers.places[value.index()];
                Memory::at(RSP, place.slot.filter(|_| place.stored)?)
            }
        })
    }

    /// Puts `value` into `register`, from wherever it is, and records nothing.
    pub(super) fn fetch(&mut self, register: Register, value: Value) {
        if let Some(held) = self.held(value) {
            return self.copy(register, held.into());
        }
        let (table, offset) = match self.kernel[value].op {
            Op::Int(int) => return self.assembler.load_int(register, int),
            Op::Constant(0) if register.is_vector_register() => return self.zero(register),
            Op::Buffer(slot) => (frame::BUFFERS, slot as usize * size_of::<Span>()),
            Op::Argument(slot) => (frame::ARGUMENTS, slot as usize * size_of::<i64>()),
            _ => {
                let home = self.home(value).expect("a live value is in a register or in memory");
                if home.broadcast {
                    let form = by_width(self.is_wide(value), PBROADCASTD, PBROADCASTQ);
                    return avx!(
                        self.assembler,
                        form,
                        register,
                        Memory { broadcast: false, ..home }
                    );
                }
                return self.copy(register, home.into());
            }
        };
        self.copy(register, table.into());
        self.copy(register, Memory::at(register, offset as i32).into());
    }

    pub(super) fn zero(&mut self, register: Register) {
        let low = vector_register(register.number(), 16);
        avx!(self.assembler, XORPS, low, low, low);
    }

    pub(super) fn copy(&mut self, to: Register, from: Operand) {
        match from {
            _ if from == to.into() => {}
            _ if to.is_gpr64() => x86!(self.assembler, Mov_r64_rm64, to, from),
            _ if to.is_k() => x86!(self.assembler, VEX_Kmovw_kr_km16, to, from),
            Operand::Register(_) => avx!(self.assembler, MOVAPS, to, from),
            _ => avx!(self.assembler, LOADPS, to, from),
        }
    }

    pub(super) fn save(&mut self, slot: i32, register: Register) {
        let slot = Memory::at(RSP, slot);
        match register {
            _ if register.is_gpr64() => x86!(self.assembler, Mov_rm64_r64, slot, register),
            _ if register.is_k() => x86!(self.assembler, VEX_Kmovw_m16_kr, slot, register),
            _ => avx!(self.assembler, STOREPS, slot, register),
        }
    }
}
