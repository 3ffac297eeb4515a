//! The meaning of the IR, with the checks that generated code leaves out.

mod block;
mod memory;
mod ring;

use std::cell::RefCell;
use std::sync::Mutex;

use memory::{Memory, SCRATCH};

use crate::block::{Atomic, BlockOp};
use crate::ir::{Access, Conversion, Instruction, Kernel, Kind, Layout, MAX_LANES, Op, Value};
use crate::semantics::{self, low_bits};
use crate::{Call, DType, Fault, Program, Span};

/// Runs a kernel one instruction at a time.
///
/// It panics on an access outside the buffer that its pointer came from, on a read of scratch
/// memory that the same tile has not written, and on a race for scratch memory between the threads of
/// a block; also if they wait for each other forever.
#[derive(Debug)]
pub struct Interpreter {
    kernel: Kernel,
    /// For each `Loop` or `If` the position of its `End`, and the reverse.
    partners: Vec<usize>,
}

impl Interpreter {
    /// Prepares `kernel` to run.
    pub fn new(kernel: Kernel) -> Self {
        let mut partners = vec![0; kernel.instructions.len()];
        let mut heads = Vec::new();
        for (position, instruction) in kernel.instructions.iter().enumerate() {
            if instruction.op.is_head() {
                heads.push(position);
            } else if instruction.op == Op::End {
                let head = heads.pop().expect("regions nest");
                (partners[head], partners[position]) = (position, head);
            }
        }
        Self { kernel, partners }
    }
}

impl Program for Interpreter {
    unsafe fn run(&self, call: &Call, tile: usize, scratch: Span) -> Result<(), Fault> {
        let memory = RefCell::new(Memory::new(call.buffers, scratch));
        let thread = |number| Thread {
            kernel: &self.kernel,
            partners: &self.partners,
            arguments: call.arguments,
            tile,
            number,
            position: 0,
            values: vec![[0; MAX_LANES]; self.kernel.instructions.len()],
            memory: &memory,
            pending: block::Pending::default(),
        };
        let Some(block) = &self.kernel.block else { return thread(0).run_alone() };
        for (argument, multiple) in call.arguments.iter().zip(&block.multiples) {
            assert!(argument % multiple == 0, "an argument is not a multiple of {multiple}");
        }
        block::run(&mut (0..block.threads).map(thread).collect::<Vec<_>>())
    }
}

/// A scalar is lane 0. A pointer is a byte offset in lane 0 and its buffer in lane 1.
type Lanes = [u64; MAX_LANES];

fn pair(first: u64, second: u64) -> Lanes {
    let mut lanes = [0; MAX_LANES];
    (lanes[0], lanes[1]) = (first, second);
    lanes
}

struct Thread<'a> {
    kernel: &'a Kernel,
    partners: &'a [usize],
    arguments: &'a [i64],
    tile: usize,
    number: usize,
    /// The next instruction.
    position: usize,
    values: Vec<Lanes>,
    memory: &'a RefCell<Memory<'a>>,
    pending: block::Pending,
}

impl Thread<'_> {
    /// Runs to the end, or to an instruction that needs other threads.
    fn run_alone(&mut self) -> Result<(), Fault> {
        while let Some(instruction) = self.kernel.instructions.get(self.position) {
            self.position = match instruction.op {
                Op::Block(BlockOp::Report(code)) if self.scalar(instruction.operand(0)) == 0 => {
                    return Err(Fault { code, detail: self.scalar(instruction.operand(1)) });
                }
                Op::Block(op) if self.step_in_block(op, instruction) => self.position + 1,
                Op::Block(_) => break,
                _ => self.step(self.position, self.partners[self.position])?,
            };
        }
        Ok(())
    }

    /// Runs one instruction and returns the position of the next.
    fn step(&mut self, position: usize, partner: usize) -> Result<usize, Fault> {
        let instruction = &self.kernel.instructions[position];
        let scalar = |slot| self.scalar(instruction.operand(slot));
        match instruction.op {
            Op::Check(code) if scalar(0) == 0 => return Err(Fault { code, detail: scalar(1) }),
            Op::Check(_) | Op::Prefetch(..) => {}
            Op::Loop { .. } if scalar(0) >= scalar(1) => return Ok(self.skip(partner)),
            Op::If if scalar(0) == 0 => return Ok(self.skip(partner)),
            Op::End => return Ok(self.repeat(partner, position).unwrap_or(position + 1)),
            Op::Store(access) => self.store(instruction, access),
            _ => self.values[position] = self.evaluate(instruction),
        }
        Ok(position + 1)
    }

    /// Passes the initial values of a region that does not run to its yields.
    fn skip(&mut self, end: usize) -> usize {
        for position in self.kernel.run_before(end, Op::Yield) {
            let carry = self.kernel.instructions[position].operand(0);
            self.values[position] = self.values[carry.index()];
        }
        end + 1
    }

    /// Starts the next trip of the region at `head`, if there is one.
    fn repeat(&mut self, head: usize, end: usize) -> Option<usize> {
        let instruction = &self.kernel.instructions[head];
        let Op::Loop { step } = instruction.op else { return None };
        let index = self.scalar(Value::at(head)).wrapping_add(step.into());
        self.values[head][0] = index as u64;
        let yields = self.kernel.run_before(end, Op::Yield);
        self.values.copy_within(yields.clone(), head - yields.len());
        (index < self.scalar(instruction.operand(1))).then_some(head + 1)
    }

    fn scalar(&self, value: Value) -> i64 {
        self.values[value.index()][0] as i64
    }

    fn each(&self, mut lane: impl FnMut(usize) -> u64) -> Lanes {
        let mut lanes = [0; MAX_LANES];
        for (index, bits) in lanes[..self.kernel.lanes].iter_mut().enumerate() {
            *bits = lane(index);
        }
        lanes
    }

    fn evaluate(&self, instruction: &Instruction) -> Lanes {
        let operand = |slot: usize| {
            instruction.operands[slot].map_or(&[0; MAX_LANES], |value| &self.values[value.index()])
        };
        let (a, b, c) = (operand(0), operand(1), operand(2));
        let lanes = self.kernel.lanes;
        match instruction.op {
            Op::Int(value) => pair(value as u64, 0),
            Op::Argument(slot) => pair(self.arguments[slot as usize] as u64, 0),
            Op::Buffer(slot) => pair(0, slot.into()),
            Op::Tile => pair(self.tile as u64, 0),
            Op::Scratch => pair(0, SCRATCH),
            Op::Scalar(op) => pair(semantics::scalar(op, a[0] as i64, b[0] as i64) as u64, 0),
            Op::Choose => *if a[0] != 0 { b } else { c },
            Op::Advance => pair(a[0].wrapping_add(b[0]), a[1]),
            Op::Constant(bits) if instruction.kind == Kind::Mask => self.each(|i| bits >> i & 1),
            Op::Constant(bits) => [bits; MAX_LANES],
            Op::LaneIndices => self.each(|i| i as u64),
            Op::Splat if instruction.kind == Kind::Bits32 => [a[0] & low_bits(32); MAX_LANES],
            Op::Splat => [a[0]; MAX_LANES],
            Op::FirstLanes => self.each(|i| ((i as i64) < a[0] as i64).into()),
            Op::FirstLane(dtype) => pair(semantics::extend(dtype, a[0]) as u64, 0),
            Op::Any => pair(a[..lanes].contains(&1).into(), 0),
            Op::Lanewise(op, dtype) => {
                self.each(|i| semantics::lanewise(op, dtype, [a[i], b[i], c[i]]))
            }
            Op::Compare(how, dtype) => {
                self.each(|i| semantics::compare(how, dtype, a[i], b[i]).into())
            }
            Op::Select => self.each(|i| if a[i] != 0 { b[i] } else { c[i] }),
            Op::Convert(conversion) => self.each(|i| semantics::convert(conversion, a[i])),
            Op::Shuffle(pattern) => self.each(|i| {
                let source = usize::from(pattern[i]);
                if source < lanes { a[source] } else { b[source - lanes] }
            }),
            Op::Load(access) => self.load(instruction, access),
            Op::Carry | Op::Loop { .. } | Op::If => *a,
            Op::Yield => *b,
            Op::Store(_) | Op::Prefetch(..) | Op::Check(_) | Op::End | Op::Block(_) => {
                unreachable!("no value")
            }
        }
    }

    /// The buffer and the byte offset that a lane touches, unless it is masked off.
    fn locate(&self, instruction: &Instruction, access: Access, lane: usize) -> Option<(u64, i64)> {
        let [_, index, mask, _] = instruction.operands;
        if mask.is_some_and(|mask| self.values[mask.index()][lane] == 0) {
            return None;
        }
        let scalar = index.map_or(0, |index| self.scalar(index));
        let element = match access.layout {
            Layout::Scalar | Layout::Splat => scalar,
            Layout::Contiguous | Layout::Streaming => scalar.wrapping_add(lane as i64),
            Layout::Strided => scalar.wrapping_mul(lane as i64),
            Layout::Indexed => {
                let indices = instruction.operand(1);
                let bits = self.values[indices.index()][lane];
                if self.kernel[indices].kind == Kind::Bits32 {
                    bits as i32 as i64
                } else {
                    bits as i64
                }
            }
        };
        let pointer = &self.values[instruction.operand(0).index()];
        let start = (pointer[0] as i64).wrapping_add(access.offset.into());
        Some((pointer[1], start.wrapping_add(element.wrapping_mul(access.dtype.bytes() as i64))))
    }

    fn load(&self, instruction: &Instruction, access: Access) -> Lanes {
        let dtype = access.dtype;
        let lane = |lane| {
            let Some(place) = self.locate(instruction, access, lane) else { return 0 };
            let bits = self.memory.borrow_mut().read(self.number, place, dtype.bytes());
            match dtype {
                _ if access.layout == Layout::Scalar => semantics::extend(dtype, bits) as u64,
                DType::F16 => semantics::convert(Conversion::F16ToF32, bits),
                DType::I8 | DType::I16 => semantics::extend(dtype, bits) as u64 & low_bits(32),
                _ => bits,
            }
        };
        match access.layout {
            Layout::Scalar | Layout::Splat => [lane(0); MAX_LANES],
            _ => self.each(lane),
        }
    }

    /// Runs an atomic update. Tiles that have one must not run at once.
    fn update(&mut self, instruction: &Instruction, Atomic { dtype, combine, .. }: Atomic) {
        /// Updates race with every thread's loads and stores, but not with each other, as if one more thread made them.
        const UPDATER: usize = 1 << 15;
        // Other tiles may be interpreted at the same time.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let [pointer, operand] = [0, 1].map(|slot| self.values[instruction.operand(slot).index()]);
        let (place, mut memory) = ((pointer[1], pointer[0] as i64), self.memory.borrow_mut());
        let through = |conversion, bits| {
            if dtype == DType::F16 { semantics::convert(conversion, bits) } else { bits }
        };
        let old = through(Conversion::F16ToF32, memory.read(UPDATER, place, dtype.bytes()));
        let new = match (combine, instruction.operands[2]) {
            (Some(op), _) => semantics::lanewise(
                op,
                if dtype == DType::F16 { DType::F32 } else { dtype },
                [old, operand[0], 0],
            ),
            (None, Some(expected)) if self.values[expected.index()][0] != old => old,
            (None, _) => operand[0],
        };
        memory.write(UPDATER, place, dtype.bytes(), through(Conversion::F32ToF16, new));
        self.values[self.position] = [old; MAX_LANES];
    }

    fn store(&mut self, instruction: &Instruction, access: Access) {
        for lane in 0..self.kernel.lanes {
            if let Some(place) = self.locate(instruction, access, lane) {
                let mut bits = self.values[instruction.operand(3).index()][lane];
                if access.dtype == DType::F16 {
                    bits = semantics::convert(Conversion::F32ToF16, bits);
                }
                self.memory.borrow_mut().write(self.number, place, access.dtype.bytes(), bits);
            }
        }
    }
}
