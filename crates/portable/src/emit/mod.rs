//! One walk over a kernel that writes a Cranelift function.

mod arithmetic;
mod control;
mod convert;
mod fused;
mod lanes;
mod memory;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I64};
use cranelift_codegen::ir::{AbiParam, Function, Opcode, Signature, Type};
use cranelift_codegen::isa::CallConv;
use seamweld_kernel::ir::{Instruction, Kind, Op, ScalarOp, Value};
use seamweld_kernel::{DType, Kernel, Span};
use smallvec::{SmallVec, smallvec};

use crate::Features;
use crate::writer::{PIECE_BYTES, Term, Writer, piece_of};

pub(crate) fn function(kernel: &Kernel, features: Features, call_conv: CallConv) -> Function {
    let words = |count| vec![AbiParam::new(I64); count];
    let writer = Writer::new(Signature { params: words(4), returns: words(2), call_conv });
    let [buffers, arguments, tile, scratch] = [I64; 4].map(|ty| writer.parameter(ty));
    let mut emitter = Emitter {
        kernel,
        features,
        writer: &writer,
        buffers,
        arguments,
        tile,
        scratch,
        decoys: memory::Decoys::new(&writer, kernel),
        values: Vec::with_capacity(kernel.instructions().len()),
        regions: Vec::new(),
    };
    for instruction in kernel.instructions() {
        let value = emitter.instruction(instruction);
        emitter.values.push(value);
    }
    writer.leave([writer.int(0); 2]);
    drop(emitter);
    writer.finish()
}

/// The registers of a value, lowest lanes first; a scalar has one. The lanes of a mask are all ones or all zeros, and
/// as wide as those of the comparison that made it.
type Pieces<'a> = SmallVec<[Term<'a>; 2]>;

struct Emitter<'a> {
    kernel: &'a Kernel,
    features: Features,
    writer: &'a Writer,
    buffers: Term<'a>,
    arguments: Term<'a>,
    tile: Term<'a>,
    scratch: Term<'a>,
    decoys: Option<memory::Decoys<'a>>,
    /// Of each instruction so far.
    values: Vec<Pieces<'a>>,
    /// The open regions, outermost first.
    regions: Vec<control::Region>,
}

impl<'a> Emitter<'a> {
    fn instruction(&mut self, instruction: &Instruction) -> Pieces<'a> {
        let (operand, kind) = (|slot| instruction.operand(slot), instruction.kind);
        let scalar = |slot| self.scalar(operand(slot));
        match instruction.op {
            // Cranelift has no prefetch. Constants are made where they are used.
            Op::Int(_) | Op::Prefetch(..) => Pieces::new(),
            Op::Argument(slot) => smallvec![self.arguments.load(I64, 8 * slot as i32)],
            Op::Buffer(slot) => {
                let offset = size_of::<Span>() * slot as usize + std::mem::offset_of!(Span, start);
                smallvec![self.buffers.load(I64, offset as i32)]
            }
            Op::Tile => smallvec![self.tile],
            Op::Scratch => smallvec![self.scratch],
            Op::Scalar(op) => smallvec![scalar_arithmetic(op, scalar(0), scalar(1))],
            Op::Choose => smallvec![scalar(0).select(scalar(1), scalar(2))],
            Op::Advance => smallvec![scalar(0) + scalar(1)],
            Op::Constant(bits) if kind == Kind::Mask => self.known_mask(bits),
            Op::Constant(bits) => self.repeated(self.writer.constant(ints(kind), |_| bits)),
            Op::LaneIndices => self.constant(kind, |lane| lane as u64),
            Op::Splat => self.repeated(scalar(0).resize(ints(kind).lane_type(), false).splat()),
            Op::FirstLanes => self.first_lanes(scalar(0)),
            Op::FirstLane(dtype) => {
                smallvec![self.vector(operand(0), dtype)[0].lane(0).resize(I64, dtype.is_signed())]
            }
            Op::Any => smallvec![self.any(operand(0))],
            Op::Lanewise(op, dtype) => self.lanewise(op, dtype, instruction),
            Op::Compare(how, dtype) => self.compare(how, dtype, operand(0), operand(1)),
            Op::Select => {
                let [a, b] = [1, 2].map(|slot| self.bits(operand(slot), kind));
                each([self.bits(operand(0), kind), a, b], |[mask, a, b]| mask.select(a, b))
            }
            Op::Convert(conversion) => {
                convert::convert(conversion, self.bits(operand(0), conversion.kinds().0))
            }
            Op::Shuffle(pattern) => self.shuffle(&pattern, kind, operand(0), operand(1)),
            Op::Load(access) => self.load(access, instruction),
            Op::Store(access) => self.store(access, instruction),
            Op::Check(code) => self.check(code, scalar(0), operand(1)),
            Op::Carry => self.bits(operand(0), kind),
            Op::Loop { .. } | Op::If => self.begin_region(instruction),
            Op::Yield => self.bits(operand(1), kind),
            Op::End => self.end_region(),
            Op::Block(_) => unreachable!("a CPU runs no blocks"),
        }
    }

    fn scalar(&self, value: Value) -> Term<'a> {
        match self.kernel[value].op {
            Op::Int(int) => self.writer.int(int),
            _ => self.values[value.index()][0],
        }
    }

    /// The pieces of `value` as integers with the lanes of `kind`. Only a mask changes its width.
    fn bits(&self, value: Value, kind: Kind) -> Pieces<'a> {
        let pieces = self.values[value.index()].clone();
        let pieces = lanes::resize_mask(pieces, self.count(ints(kind)));
        each([pieces], |[piece]| piece.read_as(ints(kind)))
    }

    /// The pieces of `value` with lanes of `dtype`.
    fn vector(&self, value: Value, dtype: DType) -> Pieces<'a> {
        each([self.values[value.index()].clone()], |[piece]| piece.read_as(piece_of(lane(dtype))))
    }

    fn known_bits(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = self.kernel[value].op { Some(bits) } else { None }
    }

    /// How many pieces of type `ty` hold a vector.
    fn count(&self, ty: Type) -> usize {
        (self.kernel.lanes() * ty.lane_type().bytes() as usize).div_ceil(PIECE_BYTES)
    }

    fn repeated(&self, piece: Term<'a>) -> Pieces<'a> {
        smallvec![piece; self.count(piece.ty())]
    }
}

/// Applies `body` piece by piece; only once where the pieces are the same, as those of a broadcast are.
fn each<'a, const N: usize>(
    operands: [Pieces<'a>; N],
    body: impl Fn([Term<'a>; N]) -> Term<'a>,
) -> Pieces<'a> {
    let piece = |index: usize| operands.each_ref().map(|pieces| pieces[index]);
    let first = body(piece(0));
    let result = |index| if piece(index) == piece(0) { first } else { body(piece(index)) };
    (0..operands[0].len()).map(result).collect()
}

/// The register that holds lanes of `kind` as integers.
fn ints(kind: Kind) -> Type {
    piece_of(lane(if kind == Kind::Bits64 { DType::I64 } else { DType::I32 }))
}

/// One element. A 16-bit float is only bits.
fn lane(dtype: DType) -> Type {
    match dtype {
        DType::F32 => F32,
        DType::F64 => F64,
        _ => Type::int_with_byte_size(dtype.bytes() as u16).expect("elements have 1 to 8 bytes"),
    }
}

fn scalar_arithmetic<'a>(op: ScalarOp, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    match op {
        ScalarOp::Add => a + b,
        ScalarOp::Sub => a - b,
        ScalarOp::Mul => a * b,
        ScalarOp::MulHigh => a.binary(Opcode::Umulhi, b),
        ScalarOp::Div => quotient(a, b),
        ScalarOp::ShiftRight => a.binary(Opcode::Ushr, b),
        ScalarOp::Min => a.binary(Opcode::Smin, b),
        ScalarOp::Max => a.binary(Opcode::Smax, b),
        ScalarOp::And => a & b,
        ScalarOp::Or => a | b,
        ScalarOp::Less => a.less(b).resize(I64, false),
        ScalarOp::Equal => a.compare_ints(IntCC::Equal, b).resize(I64, false),
    }
}

/// Of unsigned scalars; zero where Cranelift's division would trap.
fn quotient<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    b.select(a / b.select(b, 1), 0)
}
