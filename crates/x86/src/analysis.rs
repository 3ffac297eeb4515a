//! What the emitter has to know ahead: which values fold into their users, where each is needed, and
//! how many registers each loop wants.

#![forbid(unsafe_code)]

use std::ops::Range;

use seamweld_kernel::ir::{Instruction, Kind, LaneOp, Layout, Op, ScalarOp, Value};
use seamweld_kernel::{Comparison, DType, Kernel};

/// A register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    General,
    Vector,
    /// AVX-512 only. With AVX2 a mask is a vector whose lanes are all ones or all zeros.
    Mask,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::General, Self::Vector, Self::Mask];

    pub fn of(kind: Kind, evex: bool) -> Self {
        match kind {
            Kind::Mask if evex => Self::Mask,
            Kind::Mask | Kind::Bits32 | Kind::Bits64 => Self::Vector,
            _ => Self::General,
        }
    }
}

/// A number for each class.
pub(crate) type PerClass<T> = [T; 3];

/// Whether a value can be made afresh wherever it is needed, so that it is never spilled.
pub(crate) fn is_leaf(op: Op) -> bool {
    use Op::*;
    matches!(op, Int(_) | Argument(_) | Buffer(_) | Tile | Scratch | Constant(_) | LaneIndices)
}

/// Whether every mask is made from and used on 64-bit lanes. With AVX2 it then has such lanes too, and else 32 bits.
pub(crate) fn has_only_wide_masks(kernel: &Kernel) -> bool {
    let is_wide = |instruction: &Instruction| match instruction.op {
        Op::Compare(_, dtype) => dtype.bytes() == 8,
        Op::Select => instruction.kind == Kind::Bits64,
        Op::Load(access) | Op::Store(access) if instruction.operands[2].is_some() => {
            access.dtype.bytes() == 8 && access.layout == Layout::Contiguous
        }
        _ => true,
    };
    kernel.vector_bytes() == 8 * kernel.lanes() && kernel.instructions().iter().all(is_wide)
}

/// The facts about one instruction and its value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// It emits nothing where it stands: its one user takes it in.
    pub folded: bool,
    /// The position after which it is dead.
    pub last: u32,
    /// The carry whose register it would best be computed in.
    pub destined: Option<Value>,
    /// For a head, the position of its `End`, and the reverse.
    pub partner: u32,
    /// How many loops it is visible in.
    pub level: u32,
    /// For a loop, the most registers that the values defined in it take at once.
    pub pressure: PerClass<u32>,
    /// The values that die here, as a list through `next_dying`.
    dying: Option<Value>,
    next_dying: Option<Value>,
    needs: Range<u32>,
    uses: Range<u32>,
}

pub(crate) struct Analysis<'a> {
    kernel: &'a Kernel,
    evex: bool,
    pub facts: Vec<Facts>,
    needs: Vec<Value>,
    uses: Vec<u32>,
}

impl<'a> Analysis<'a> {
    pub fn new(kernel: &'a Kernel, evex: bool) -> Self {
        let count = kernel.instructions().len();
        let facts = vec![Facts::default(); count];
        let mut analysis =
            Self { kernel, evex, facts, needs: Vec::with_capacity(3 * count), uses: Vec::new() };
        analysis.nest();
        analysis.fold();
        analysis.find_needs();
        analysis.find_lifetimes();
        analysis.measure_pressure();
        analysis.find_destinations();
        analysis
    }

    /// The values that the instruction at `position` reads, with those that its folded operands read.
    pub fn needs(&self, position: usize) -> &[Value] {
        let Range { start, end } = self.facts[position].needs;
        &self.needs[start as usize..end as usize]
    }

    /// The first position from `position` on that needs `value`.
    pub fn next_use(&self, value: Value, position: usize) -> Option<usize> {
        let Range { start, end } = self.facts[value.index()].uses;
        let uses = &self.uses[start as usize..end as usize];
        uses.get(uses.partition_point(|&at| (at as usize) < position)).map(|&at| at as usize)
    }

    /// The first value that dies at `position`, or the one after `previous`.
    pub fn dying(&self, position: usize, previous: Option<Value>) -> Option<Value> {
        previous.map_or(self.facts[position].dying, |value| self.facts[value.index()].next_dying)
    }

    fn nest(&mut self) {
        let mut heads = Vec::new();
        let mut level = 0;
        for (position, instruction) in self.kernel.instructions().iter().enumerate() {
            let own = match instruction.op {
                Op::Loop { .. } | Op::If => {
                    heads.push((position, level));
                    level += u32::from(instruction.op != Op::If);
                    self.kernel.run_before(position, Op::Carry)
                }
                Op::End => {
                    let head;
                    (head, level) = heads.pop().expect("regions nest");
                    self.facts[head].partner = position as u32;
                    self.facts[position].partner = head as u32;
                    self.kernel.run_before(position, Op::Yield)
                }
                _ => position..position,
            };
            self.facts[own.start..=position].iter_mut().for_each(|facts| facts.level = level);
        }
    }

    fn fold(&mut self) {
        let instructions = self.kernel.instructions();
        let mut users = vec![0_u32; instructions.len()];
        instructions
            .iter()
            .flat_map(Instruction::inputs)
            .for_each(|input| users[input.index()] += 1);
        // Nothing folds across the edge of a region, and no load across a store.
        let (mut after_edge, mut after_store) = (0, 0);
        for (position, user) in instructions.iter().enumerate() {
            let candidates = user.operands.iter().enumerate().filter_map(|(slot, &operand)| {
                let value = operand?;
                let is_load = matches!(self.kernel[value].op, Op::Load(_));
                let is_near =
                    value.index() >= after_edge && (!is_load || value.index() >= after_store);
                (is_near && users[value.index()] == 1 && self.takes_in(user, slot, value))
                    .then_some(value)
            });
            if let Some(value) = candidates.max() {
                self.facts[value.index()].folded = true;
            }
            match user.op {
                Op::Loop { .. } | Op::If | Op::End => after_edge = position + 1,
                Op::Store(_) => after_store = position + 1,
                _ => {}
            }
        }
    }

    /// Whether `user` has a form that does the work of its operand too.
    fn takes_in(&self, user: &Instruction, slot: usize, value: Value) -> bool {
        let operand = &self.kernel[value];
        match (operand.op, user.op) {
            (
                Op::Scalar(ScalarOp::Less | ScalarOp::Equal) | Op::Any,
                Op::If | Op::Check(_) | Op::Choose,
            ) => slot == 0,
            (Op::Scalar(ScalarOp::Mul), Op::Scalar(ScalarOp::Add) | Op::Advance) => {
                matches!(self.kernel[operand.operand(1)].op, Op::Int(2 | 4 | 8))
                    && !matches!(self.kernel[user.operand(1)].op, Op::Int(_))
            }
            // A choice between the two floats that were compared is what `vminps` and `vmaxps` do.
            (Op::Compare(Comparison::Less, dtype), Op::Select) if dtype.is_float() => {
                let [a, b] = [1, 2].map(|slot| user.operand(slot));
                [[a, b], [b, a]].contains(&[operand.operand(0), operand.operand(1)])
            }
            (Op::Load(access), _) if access.dtype.bytes() >= 4 && operand.operands[2].is_none() => {
                let in_memory_slot = match user.op {
                    Op::Lanewise(LaneOp::DotBytes | LaneOp::DotPairs, _) => slot == 1,
                    Op::Lanewise(op, _) => op.commutes() || op.arity() != 2 || slot == 1,
                    Op::Compare(..) | Op::Select | Op::Shuffle(_) => slot == 1,
                    _ => false,
                };
                let broadcasts = self.evex
                    && matches!(user.op, Op::Lanewise(_, DType::F32 | DType::F64))
                    && !matches!(
                        user.op,
                        Op::Lanewise(LaneOp::And | LaneOp::AndNot | LaneOp::Or | LaneOp::Xor, _)
                    );
                in_memory_slot
                    && (access.layout == Layout::Contiguous
                        || access.layout == Layout::Splat && broadcasts)
            }
            _ => false,
        }
    }

    fn find_needs(&mut self) {
        let instructions = self.kernel.instructions();
        for (position, instruction) in instructions.iter().enumerate() {
            let start = self.needs.len() as u32;
            match instruction.op {
                _ if self.facts[position].folded => {}
                Op::Yield => {}
                Op::End => {
                    let yields = &instructions[self.kernel.run_before(position, Op::Yield)];
                    yields.iter().for_each(|instruction| self.need(instruction.operand(1)));
                    let head = self.facts[position].partner as usize;
                    if instructions[head].op != Op::If {
                        self.need(Value::at(head));
                        self.need(instructions[head].operand(1));
                    }
                }
                Op::Lanewise(LaneOp::ShiftLeft | LaneOp::ShiftRight, _)
                    if matches!(self.kernel[instruction.operand(1)].op, Op::Constant(_)) =>
                {
                    self.need(instruction.operand(0));
                }
                _ => instruction.inputs().for_each(|input| self.need(input)),
            }
            if instruction.op.is_head() {
                self.needs.extend(self.kernel.run_before(position, Op::Carry).map(Value::at));
            }
            self.facts[position].needs = start..self.needs.len() as u32;
        }
    }

    /// Scalar constants are left out: they are immediates, or live for one instruction.
    fn need(&mut self, value: Value) {
        if self.facts[value.index()].folded {
            self.kernel[value].inputs().for_each(|input| self.need(input));
        }
        if !matches!(self.kernel[value].op, Op::Int(_)) {
            self.needs.push(value);
        }
    }

    fn find_lifetimes(&mut self) {
        self.needs.iter().for_each(|value| self.facts[value.index()].uses.end += 1);
        let mut total = 0;
        for facts in &mut self.facts {
            let count = facts.uses.end;
            facts.uses = total..total;
            total += count;
        }
        self.uses = vec![0; self.needs.len()];

        let mut loop_ends: Vec<u32> = Vec::new();
        for (position, instruction) in (0..).zip(self.kernel.instructions()) {
            for need in self.facts[position as usize].needs.clone() {
                let facts = &mut self.facts[self.needs[need as usize].index()];
                self.uses[facts.uses.end as usize] = position;
                facts.uses.end += 1;
                // What a loop reads from outside has to last for all its trips.
                facts.last =
                    facts.last.max(*loop_ends.get(facts.level as usize).unwrap_or(&position));
            }
            match instruction.op {
                Op::Loop { .. } => loop_ends.push(self.facts[position as usize].partner),
                Op::End => {
                    loop_ends.truncate(self.facts[position as usize].level as usize);
                    let yields = self.kernel.run_before(position as usize, Op::Yield);
                    self.facts[yields].iter_mut().for_each(|facts| facts.last = position);
                }
                _ => {}
            }
        }
        for (position, instruction) in self.kernel.instructions().iter().enumerate() {
            if instruction.kind != Kind::Nothing {
                let last = (self.facts[position].last as usize).max(position);
                self.facts[position].next_dying =
                    self.facts[last].dying.replace(Value::at(position));
            }
        }
    }

    fn measure_pressure(&mut self) {
        let mut live: PerClass<u32> = [0; 3];
        // For each open loop: what lives through it, and the peak so far.
        let mut loops: Vec<(PerClass<u32>, PerClass<u32>)> = Vec::new();
        let raise = |loops: &mut Vec<(_, PerClass<u32>)>, to: PerClass<u32>| {
            if let Some((_, peak)) = loops.last_mut() {
                *peak = std::array::from_fn(|class| peak[class].max(to[class]));
            }
        };
        for (position, instruction) in self.kernel.instructions().iter().enumerate() {
            if !matches!(instruction.op, Op::Yield | Op::End) {
                let extra = self.temporaries(instruction);
                raise(&mut loops, std::array::from_fn(|class| live[class] + extra[class]));
            }
            self.count(Value::at(position), &mut live, 1);
            let mut own = [0; 3];
            let mut dying = self.dying(position, None);
            while let Some(value) = dying {
                self.count(value, &mut live, -1);
                dying = self.dying(position, dying);
            }
            match instruction.op {
                Op::Loop { .. } => {
                    let carries = self.kernel.run_before(position, Op::Carry);
                    let used = (carries.start..=position)
                        .filter(|&at| self.facts[at].last as usize > position);
                    used.for_each(|at| self.count(Value::at(at), &mut own, 1));
                    loops.push((std::array::from_fn(|class| live[class] - own[class]), live));
                }
                Op::End if loops.len() > self.facts[position].level as usize => {
                    let (through, peak) = loops.pop().expect("the loop is open");
                    let head = self.facts[position].partner as usize;
                    self.facts[head].pressure =
                        std::array::from_fn(|class| peak[class] - through[class]);
                    raise(&mut loops, peak);
                }
                _ => {}
            }
        }
    }

    fn count(&self, value: Value, live: &mut PerClass<u32>, change: i32) {
        let Instruction { op, kind, .. } = self.kernel[value];
        if kind != Kind::Nothing && !is_leaf(op) && !self.facts[value.index()].folded {
            let live = &mut live[Class::of(kind, self.evex) as usize];
            *live = live.wrapping_add_signed(change);
        }
    }

    /// About how many registers an instruction takes beyond its operands and its result. A wrong
    /// estimate costs only a spill.
    fn temporaries(&self, instruction: &Instruction) -> PerClass<u32> {
        match instruction.op {
            Op::Load(access) | Op::Store(access) => {
                let is_narrow = access.dtype.bytes() < 4;
                let is_masked = instruction.operands[2].is_some();
                match access.layout {
                    Layout::Strided | Layout::Indexed => [3, 2, 1],
                    _ if is_narrow && is_masked && !self.evex => [3, 2, 0],
                    _ => [0, is_narrow.into(), 0],
                }
            }
            Op::Lanewise(LaneOp::Min | LaneOp::Max, dtype) if dtype.is_float() => {
                let is_tested = !matches!(self.kernel[instruction.operand(0)].op, Op::Constant(_));
                [0, (!self.evex || !is_tested).into(), is_tested.into()]
            }
            Op::Lanewise(LaneOp::MulHigh, _) => [0, 3, 0],
            Op::Lanewise(LaneOp::Scale, _)
            | Op::Lanewise(
                LaneOp::Mul | LaneOp::ShiftRight | LaneOp::Min | LaneOp::Max,
                DType::I64,
            )
            | Op::Convert(_)
            | Op::Compare(_, DType::F64 | DType::I64)
                if !self.evex =>
            {
                [0, 2, 0]
            }
            Op::Shuffle(_) => [0, 1, 0],
            _ => [0; 3],
        }
    }

    /// Follows each yielded value back through the instructions that overwrite an operand.
    fn find_destinations(&mut self) {
        for (position, instruction) in self.kernel.instructions().iter().enumerate().rev() {
            let destined = self.facts[position].destined;
            let mut direct = |slot: usize, carry: Option<Value>| {
                let facts = &mut self.facts[instruction.operand(slot).index()];
                facts.destined = facts.destined.or(carry);
            };
            match instruction.op {
                Op::Yield => {
                    direct(0, destined);
                    direct(1, instruction.operands[0]);
                }
                Op::Carry => direct(0, destined),
                Op::Lanewise(op, _) if op.arity() == 3 => direct(2, destined),
                _ => {}
            }
        }
    }
}
