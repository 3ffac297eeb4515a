//! One walk over a kernel that chooses instructions and registers together.
//!
//! `rax` and `rdx` are never allocated: any instruction may use them for its own steps.

mod arithmetic;
mod control;
mod convert;
mod frame;
mod masks;
mod memory;
mod registers;
mod scalar;
mod serial;
mod shuffle;

use seamweld_kernel::ir::{Instruction, Kind, Op, Value};
use seamweld_kernel::{Kernel, Target};

use crate::analysis::{Analysis, has_only_wide_masks, is_leaf};
use crate::assembler::{Assembler, Image};

pub(crate) fn translate(kernel: &Kernel, target: Target) -> Image {
    let vector_bytes = kernel.vector_bytes();
    assert!(
        kernel.lanes() >= 4 && vector_bytes <= target.vector_bytes,
        "{} cannot run {} lanes in {vector_bytes} bytes",
        target.name,
        kernel.lanes(),
    );
    let evex = target == Target::AVX512;
    let count = kernel.instructions().len();
    let mut emitter = Emitter {
        kernel,
        evex,
        has_wide_masks: !evex && has_only_wide_masks(kernel),
        analysis: Analysis::new(kernel, evex),
        assembler: Assembler::new(evex, 8 * count + 256),
        registers: registers::Registers::new(count, target),
        frame: frame::Frame::new(vector_bytes),
        regions: Vec::new(),
        position: 0,
    };
    for (position, instruction) in kernel.instructions().iter().enumerate() {
        emitter.position = position;
        if !is_leaf(instruction.op) && !emitter.analysis.facts[position].folded {
            emitter.pin_operands(instruction);
            emitter.instruction(instruction);
            emitter.retire();
        }
    }
    emitter.finish()
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    /// Whether the target is AVX-512.
    evex: bool,
    /// Whether masks are vectors of 64-bit lanes.
    has_wide_masks: bool,
    analysis: Analysis<'a>,
    assembler: Assembler,
    registers: registers::Registers,
    frame: frame::Frame,
    /// The open regions, outermost first.
    regions: Vec<control::Region>,
    /// The instruction being translated.
    position: usize,
}

impl Emitter<'_> {
    fn instruction(&mut self, instruction: &Instruction) {
        let operand = |slot| instruction.operand(slot);
        match instruction.op {
            Op::Scalar(op) => self.scalar(op, operand(0), operand(1)),
            Op::Choose => self.choose(operand(0), operand(1), operand(2)),
            Op::Advance => self.add(operand(0), operand(1)),
            Op::Any => self.condition_as_scalar(),
            Op::Splat => self.splat(operand(0)),
            Op::FirstLanes => self.first_lanes(operand(0)),
            Op::FirstLane(dtype) => self.first_lane(dtype, operand(0)),
            Op::Lanewise(op, dtype) => self.lanewise(op, dtype, instruction),
            Op::Compare(comparison, dtype) => {
                self.compare(comparison, dtype, operand(0), operand(1))
            }
            Op::Select => self.select(operand(0), operand(1), operand(2)),
            Op::Convert(conversion) => self.convert(conversion, operand(0)),
            Op::Shuffle(pattern) => self.shuffle(&pattern, operand(0), operand(1)),
            Op::Load(access) => self.load(access, instruction),
            Op::Store(access) => self.store(access, instruction),
            Op::Prefetch(offset, cache) => self.prefetch(operand(0), offset, cache),
            Op::Check(code) => self.check(code, operand(0), operand(1)),
            Op::Carry => _ = self.result_from(operand(0)),
            Op::Loop { .. } => self.begin_loop(operand(0), operand(1)),
            Op::If => self.begin_if(operand(0)),
            Op::End => self.end_region(),
            Op::Yield => {}
            op => unreachable!("{op:?} is made where it is used"),
        }
    }

    fn current(&self) -> Value {
        Value::at(self.position)
    }

    fn is_wide(&self, value: Value) -> bool {
        let kind = self.kernel[value].kind;
        kind == Kind::Bits64 || kind == Kind::Mask && self.has_wide_masks
    }

    /// The size of a vector of 32- or 64-bit lanes.
    fn vector_bytes(&self, wide: bool) -> usize {
        self.kernel.lanes() * if wide { 8 } else { 4 }
    }

    fn known_int(&self, value: Value) -> Option<i64> {
        if let Op::Int(int) = self.kernel[value].op { Some(int) } else { None }
    }

    fn known_bits(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = self.kernel[value].op { Some(bits) } else { None }
    }
}

fn by_width<T>(wide: bool, narrow_form: T, wide_form: T) -> T {
    if wide { wide_form } else { narrow_form }
}
