//! Loops and ifs.
//!
//! A region records what the registers hold where it starts, and its body ends by putting that back,
//! with each carry's next value in the carry's place. So every path into or out of a region agrees.
//! A loop first gives the registers that its own values leave over to what it reads most, which moves
//! all spills out of inner loops.

use iced_x86::Register::{self, RAX};
use rustc_hash::FxHashMap;
use seamweld_kernel::ir::{Op, Value};

use super::Emitter;
use super::registers::{Holders, Set, members};
use crate::analysis::{Class, PerClass};
use crate::assembler::{Condition, Jump, Operand, avx, resized, x86};
use crate::forms::XORPS;

/// Registers that a crowded loop leaves free, to fetch the values that it has no room to keep.
const HEADROOM: PerClass<usize> = [2, 1, 1];

pub(super) struct Region {
    /// The registers at the start of the body.
    pub holders: Holders,
    pub occupied: PerClass<Set>,
    /// The position of its `End`.
    pub end: usize,
    /// The slot of each carry that has no register.
    slots: Vec<Option<i32>>,
    earlier_stores: usize,
    skip: Option<Jump>,
    body: usize,
}

impl Emitter<'_> {
    pub(super) fn begin_if(&mut self, condition: Value) {
        let condition = self.flags(condition);
        let skip = self.assembler.jump(Some(condition.negated()));
        self.open_region(Some(skip));
    }

    pub(super) fn begin_loop(&mut self, start: Value, end: Value) {
        let index = self.result_from(start);
        self.settle_registers();
        let runs =
            self.known_int(start).zip(self.known_int(end)).is_some_and(|(start, end)| start < end);
        let skip = (!runs).then(|| {
            self.compare_index(index, end);
            self.assembler.jump(Some(Condition::NotLess))
        });
        let body = &self.kernel.instructions()
            [self.position + 1..self.analysis.facts[self.position].partner as usize];
        if !body.iter().any(|instruction| matches!(instruction.op, Op::Loop { .. })) {
            self.assembler.align(32);
        }
        self.open_region(skip);
    }

    /// Compares without allocating, since both ends of a loop have their registers fixed.
    fn compare_index(&mut self, index: Register, end: Value) {
        if let Some(immediate) = self.immediate(end) {
            return x86!(self.assembler, Cmp_rm64_imm32, index, immediate);
        }
        let end = self
            .held(end)
            .map(Operand::from)
            .or_else(|| self.home(end).map(Operand::from))
            .unwrap_or_else(|| {
                self.fetch(RAX, end);
                RAX.into()
            });
        x86!(self.assembler, Cmp_r64_rm64, index, end);
    }

    /// Decides which values from outside stay in registers throughout the loop that starts here.
    fn settle_registers(&mut self) {
        let head = self.position;
        let first_carry = self.kernel.run_before(head, Op::Carry).start;
        let read = self.outer_values_by_use(first_carry);
        for class in Class::ALL {
            let file = class as usize;
            let capacity = self.registers.usable[file].count_ones() as usize;
            let held: Vec<Value> = self.registers.holders[file].into_iter().flatten().collect();
            let (own, outer): (Vec<Value>, Vec<Value>) =
                held.iter().partition(|value| value.index() >= first_carry);
            let carries = own.iter().filter(|value| value.index() != head);
            carries.skip(capacity - 2).for_each(|&carry| self.evict(carry));

            let pressure = (self.analysis.facts[head].pressure[file] as usize).max(own.len());
            let mut room = capacity.saturating_sub(pressure);
            let mut kept: Vec<Value> =
                read.iter().copied().filter(|&value| self.class(value) == class).collect();
            if kept.len() > room {
                room = room.saturating_sub(HEADROOM[file]);
            }
            let outlives = |value: &&Value| self.analysis.facts[value.index()].last as usize > head;
            kept.extend(outer.iter().filter(outlives).filter(|value| !read.contains(value)));
            kept.truncate(room);

            outer.iter().filter(|value| !kept.contains(value)).for_each(|&value| self.evict(value));
            self.registers.pinned[file] = self.registers.occupied[file];
            kept.iter().for_each(|&value| _ = self.register(value));
        }
    }

    /// The values from before `first_carry` that the loop reads, the most often read first.
    fn outer_values_by_use(&self, first_carry: usize) -> Vec<Value> {
        let facts = &self.analysis.facts;
        let mut weights: FxHashMap<Value, u64> = FxHashMap::default();
        let mut depth = 0;
        for position in self.position + 1..=facts[self.position].partner as usize {
            for &value in
                self.analysis.needs(position).iter().filter(|value| value.index() < first_carry)
            {
                *weights.entry(value).or_default() += 1 << (3 * depth.min(12));
            }
            if matches!(self.kernel.instructions()[position].op, Op::Loop { .. } | Op::End) {
                depth = facts[position].level.saturating_sub(facts[self.position].level);
            }
        }
        let mut values: Vec<_> = weights.into_iter().collect();
        // The bound works as well from memory, so it comes last among equals.
        let bound = self.kernel[self.current()].operand(1);
        values.sort_unstable_by_key(|&(value, weight)| (u64::MAX - weight, value == bound, value));
        values.into_iter().map(|(value, _)| value).collect()
    }

    fn open_region(&mut self, skip: Option<Jump>) {
        let carries = self.kernel.run_before(self.position, Op::Carry);
        let slots = self.registers.places[carries].iter_mut().map(|place| {
            place.awaited_in = place.register;
            place.slot_is_lent = place.register.is_none();
            place.slot.filter(|_| place.slot_is_lent)
        });
        self.regions.push(Region {
            slots: slots.collect(),
            holders: self.registers.holders,
            occupied: self.registers.occupied,
            end: self.analysis.facts[self.position].partner as usize,
            earlier_stores: self.registers.stores.len(),
            skip,
            body: self.assembler.position(),
        });
    }

    pub(super) fn end_region(&mut self) {
        let head = self.analysis.facts[self.position].partner as usize;
        let carries = self.kernel.run_before(head, Op::Carry);
        let yields = self.kernel.run_before(self.position, Op::Yield);
        let region = self.regions.pop().expect("regions nest");
        let kernel = self.kernel;
        let next: Vec<Value> =
            kernel.instructions()[yields.clone()].iter().map(|last| last.operand(1)).collect();
        self.pass_in_slots(&region.slots, &next, &carries);

        let carry_number =
            |value: Value| carries.contains(&value.index()).then(|| value.index() - carries.start);
        let mut arrivals = region.holders;
        let mut holders = region.holders;
        for (arrival, holder) in
            arrivals.as_flattened_mut().iter_mut().zip(holders.as_flattened_mut())
        {
            let Some(value) = *holder else { continue };
            if let Some(number) = carry_number(value) {
                (*arrival, *holder) = (Some(next[number]), Some(Value::at(yields.start + number)));
            } else if (self.analysis.facts[value.index()].last as usize) < self.position {
                (*arrival, *holder) = (None, None);
            }
        }
        arrivals.iter().for_each(|arrivals| self.move_at_once(arrivals));
        self.adopt(&holders, region.earlier_stores);
        for (number, slot) in region.slots.into_iter().enumerate() {
            self.registers.places[carries.start + number].awaited_in = None;
            let place = &mut self.registers.places[yields.start + number];
            (place.slot, place.stored) = (slot, slot.is_some());
        }

        let instruction = &kernel.instructions()[head];
        if let Op::Loop { step } = instruction.op {
            let index = self.held(Value::at(head)).expect("the index starts in a register");
            x86!(self.assembler, Add_rm64_imm32, index, Operand::Int(step));
            self.compare_index(index, instruction.operand(1));
            self.assembler.jump_back(Some(Condition::Less), region.body);
        }
        region.skip.into_iter().for_each(|skip| self.assembler.land(skip));
    }

    /// Stores the next values of the carries that live in memory.
    fn pass_in_slots(
        &mut self,
        slots: &[Option<i32>],
        next: &[Value],
        carries: &std::ops::Range<usize>,
    ) {
        // A next value that is itself such a carry must leave its slot before that is overwritten.
        for &value in next.iter().filter(|value| carries.contains(&value.index())) {
            if self.registers.places[value.index()].slot_is_lent {
                self.register(value);
                let place = &mut self.registers.places[value.index()];
                (place.slot, place.stored, place.slot_is_lent) = (None, false, false);
                self.unpin();
            }
        }
        for (&slot, &value) in slots.iter().zip(next) {
            if let Some(slot) = slot {
                let register = self.register(value);
                self.save(slot, register);
                self.unpin();
            }
        }
    }

    /// Brings each value into its register of one class, as if all moved at the same time.
    fn move_at_once(&mut self, arrivals: &[Option<Value>; 32]) {
        let arrival = |number: usize| arrivals[number].expect("a value arrives there");
        let mut origins = [0; 32];
        let (mut moving, mut fetching): (Set, Set) = (0, 0);
        for (number, value) in
            arrivals.iter().enumerate().filter_map(|(number, value)| Some((number, (*value)?)))
        {
            match self.registers.places[value.index()].register {
                Some(origin) => {
                    origins[number] = origin.into();
                    moving |= Set::from(origins[number] != number) << number;
                }
                None => fetching |= 1 << number,
            }
        }
        while moving != 0 {
            let unread = members(moving).fold(moving, |set, number| set & !(1 << origins[number]));
            let number = if unread != 0 { unread } else { moving }.trailing_zeros() as usize;
            let origin = origins[number];
            let (to, from) =
                (self.named(arrival(number), number), self.named(arrival(number), origin));
            moving &= !(1 << number);
            if unread != 0 {
                self.copy(to, from.into());
                continue;
            }
            // Only cycles are left. A swap completes this move and shortens its cycle.
            self.swap(to, from);
            let reader =
                members(moving).find(|&other| origins[other] == number).expect("it is a cycle");
            origins[reader] = origin;
            moving &= !(Set::from(reader == origin) << reader);
        }
        members(fetching)
            .for_each(|number| self.fetch(self.named(arrival(number), number), arrival(number)));
    }

    fn swap(&mut self, a: Register, b: Register) {
        if a.is_gpr64() {
            return x86!(self.assembler, Xchg_rm64_r64, a, b);
        }
        for (to, other) in [(a, b), (b, a), (a, b)] {
            if to.is_k() {
                x86!(self.assembler, VEX_Kxorw_kr_kr_kr, to, to, other);
            } else {
                let [to, other] =
                    [to, other].map(|register| resized(register, self.frame.vector_bytes));
                avx!(self.assembler, XORPS, to, to, other);
            }
        }
    }

    /// Records that the registers hold `holders`. Stores in the body are forgotten, because it may
    /// not have run, or may have stored an earlier trip's value.
    fn adopt(&mut self, holders: &Holders, earlier_stores: usize) {
        self.registers.holders.into_iter().flatten().flatten().for_each(|value| self.vacate(value));
        for (number, holder) in holders.iter().flat_map(|holders| holders.iter().enumerate()) {
            holder.iter().for_each(|&value| self.assign(value, number));
        }
        for value in self.registers.stores.drain(earlier_stores..) {
            self.registers.places[value.index()].stored = false;
        }
    }
}
