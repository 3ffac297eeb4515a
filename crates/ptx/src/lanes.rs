//! Vector arithmetic, a lane at a time.

use seamweld_kernel::ir::{Conversion, Instruction, Kind, LaneOp, Op, Rounding, ScalarOp, Value};
use seamweld_kernel::{Comparison, DType};

use crate::Emitter;
use crate::code::{Class, FALSE, Register, TRUE, define, emit, type_name};
use crate::scalar::{Scalar, Source};

/// Where a register's 16 bits came from. Going back to that spares instructions: two floats are rounded
/// and packed by one, and half a word is moved to the top by one.
#[derive(Clone, Copy)]
pub(crate) enum Half {
    Rounded(DType, Register),
    Low(Register),
    High(Register),
}

impl Emitter<'_> {
    pub(crate) fn vector(&mut self, instruction: &Instruction) -> Vec<Register> {
        let (lanes, class) = (self.kernel.lanes(), Class::of(instruction.kind));
        let operand = |slot| instruction.operand(slot);
        match instruction.op {
            Op::Constant(bits) if instruction.kind == Kind::Mask => {
                (0..lanes).map(|lane| [FALSE, TRUE][(bits >> lane & 1) as usize]).collect()
            }
            Op::Constant(bits) => {
                vec![define!(self, class, "mov.{class}", format_args!("{bits:#x}")); lanes]
            }
            Op::LaneIndices => {
                (0..lanes).map(|lane| define!(self, class, "mov.{class}", lane)).collect()
            }
            Op::Splat => {
                let source = self.integer(self.scalar(operand(0)), class);
                vec![define!(self, class, "mov.{class}", source); lanes]
            }
            Op::FirstLanes => self.first_lanes(self.scalar(operand(0))),
            Op::Shuffle(pattern) => {
                let sources = [self.lanes(operand(0)), self.lanes(operand(1))].concat();
                pattern[..lanes].iter().map(|source| sources[usize::from(*source)]).collect()
            }
            _ => {
                let operands: Vec<_> =
                    instruction.inputs().map(|input| self.lanes(input)).collect();
                self.each_lane(&operands, |emitter, sources| emitter.lane(instruction, sources))
            }
        }
    }

    /// Applies `compute` to each lane of up to three operands, unless it repeats the lane before.
    fn each_lane(
        &mut self,
        operands: &[Vec<Register>],
        mut compute: impl FnMut(&mut Self, [Register; 3]) -> Register,
    ) -> Vec<Register> {
        let sources =
            |lane: usize| std::array::from_fn(|slot| operands[slot % operands.len()][lane]);
        let mut results: Vec<Register> = Vec::new();
        for lane in 0..self.kernel.lanes() {
            let repeated = results.last().copied().filter(|_| sources(lane) == sources(lane - 1));
            results.push(repeated.unwrap_or_else(|| compute(self, sources(lane))));
        }
        results
    }

    /// Lanes that the count cannot fall between share a register, which keeps their accesses wide.
    fn first_lanes(&mut self, count: Scalar) -> Vec<Register> {
        let run = self.kernel.lanes().min(1 << count.zeros.min(8));
        let mut lanes = Vec::new();
        for first in (0..self.kernel.lanes()).step_by(run) {
            let is_set = self.compute(ScalarOp::Less, Scalar::constant(first as i64), count);
            lanes.extend(std::iter::repeat_n(self.truth(is_set), run));
        }
        lanes
    }

    fn lane(&mut self, instruction: &Instruction, [a, b, c]: [Register; 3]) -> Register {
        let (class, kernel) = (Class::of(instruction.kind), self.kernel);
        let is_constant = |slot: usize, bits: u32| {
            kernel[instruction.operand(slot)].op == Op::Constant(bits.into())
        };
        match instruction.op {
            Op::Select if a == TRUE => b,
            Op::Select if a == FALSE => c,
            Op::Select => define!(self, class, "selp.{class}", b, c, a),
            Op::Convert(conversion) => self.convert(conversion, class, a),
            Op::Compare(comparison, dtype) => {
                let name = match comparison {
                    Comparison::Equal => "eq",
                    Comparison::NotEqual if dtype.is_float() => "neu",
                    Comparison::NotEqual => "ne",
                    Comparison::Less => "lt",
                    Comparison::LessOrEqual => "le",
                };
                let dtype = type_name(dtype);
                define!(self, class, "setp.{name}.{dtype}", a, b)
            }
            Op::Lanewise(LaneOp::ShiftLeft, _) if is_constant(1, 16) => {
                match self.halves.get(&a).copied() {
                    Some(Half::Low(word)) => define!(self, class, "shl.b32", word, 16),
                    Some(Half::High(word)) => define!(self, class, "and.b32", word, "0xffff0000"),
                    _ => define!(self, class, "shl.{class}", a, 16),
                }
            }
            // The assembler folds `abs` into the instruction that uses it.
            Op::Lanewise(LaneOp::And, DType::F32)
                if self.block.is_coarse && is_constant(1, 0x7fff_ffff) =>
            {
                define!(self, class, "abs.f32", a)
            }
            Op::Lanewise(LaneOp::Div, DType::F32)
                if self.block.is_coarse && is_constant(0, 1_f32.to_bits()) =>
            {
                define!(self, class, "rcp.approx.ftz.f32", b)
            }
            Op::Lanewise(LaneOp::And, _) => self.and(a, b),
            Op::Lanewise(LaneOp::Or, _) if a == FALSE => b,
            Op::Lanewise(LaneOp::Or, _) if b == FALSE => a,
            Op::Lanewise(LaneOp::Or, _) => define!(self, class, "or.{class}", a, b),
            Op::Lanewise(LaneOp::Xor, _) => define!(self, class, "xor.{class}", a, b),
            Op::Lanewise(LaneOp::AndNot, _) => {
                let inverse = define!(self, class, "not.{class}", a);
                self.and(inverse, b)
            }
            Op::Lanewise(op, dtype) if dtype.is_float() => self.float(op, dtype, [a, b, c]),
            Op::Lanewise(op, dtype) => self.integers(op, dtype, a, b),
            op => unreachable!("{op:?} is not computed by the lane"),
        }
    }

    fn and(&mut self, a: Register, b: Register) -> Register {
        let class = a.class;
        match (a, b) {
            (FALSE, _) | (_, TRUE) => a,
            (_, FALSE) | (TRUE, _) => b,
            _ => define!(self, class, "and.{class}", a, b),
        }
    }

    fn float(&mut self, op: LaneOp, dtype: DType, [a, b, c]: [Register; 3]) -> Register {
        let (class, name) = (a.class, type_name(dtype));
        let is_coarse = self.block.is_coarse && dtype == DType::F32;
        // Naming the rounding keeps the assembler from fusing a product with a sum.
        let opcode = match op {
            LaneOp::Add => "add.rn",
            LaneOp::Sub => "sub.rn",
            LaneOp::Mul => "mul.rn",
            LaneOp::Div if is_coarse => "div.full",
            LaneOp::Div => "div.rn",
            LaneOp::Min | LaneOp::Max if dtype == DType::F64 => {
                return self.double_extreme(op, a, b);
            }
            LaneOp::Min => "min.NaN",
            LaneOp::Max => "max.NaN",
            LaneOp::Sqrt if is_coarse => "sqrt.approx",
            LaneOp::Sqrt => "sqrt.rn",
            LaneOp::Exp2 => "ex2.approx.ftz",
            LaneOp::Round(rounding) => {
                let mode = match rounding {
                    Rounding::NearestEven => "rni",
                    Rounding::Down => "rmi",
                    Rounding::Up => "rpi",
                    Rounding::TowardZero => "rzi",
                };
                return define!(self, class, "cvt.{mode}.{name}.{name}", a);
            }
            LaneOp::MulAdd | LaneOp::MulSub | LaneOp::NegMulAdd => {
                let a =
                    if op == LaneOp::NegMulAdd { define!(self, class, "neg.{name}", a) } else { a };
                let c =
                    if op == LaneOp::MulSub { define!(self, class, "neg.{name}", c) } else { c };
                return define!(self, class, "fma.rn.{name}", a, b, c);
            }
            LaneOp::DivInRange => return self.quotient_in_range(a, b),
            LaneOp::Scale => return self.scale(dtype, a, b),
            _ => unreachable!("{op:?} does not take floats"),
        };
        match op.arity() {
            1 => define!(self, class, "{opcode}.{name}", a),
            _ => define!(self, class, "{opcode}.{name}", a, b),
        }
    }

    /// One of Newton's steps mends the reciprocal, and the remainder then the quotient. The signs keep that of a zero.
    fn quotient_in_range(&mut self, a: Register, b: Register) -> Register {
        let rough = define!(self, Class::Word, "rcp.approx.ftz.f32", b);
        let [minus_a, minus_b] = [a, b].map(|own| define!(self, Class::Word, "neg.f32", own));
        let error = define!(self, Class::Word, "fma.rn.f32", minus_b, rough, "0f3f800000");
        let reciprocal = define!(self, Class::Word, "fma.rn.f32", rough, error, rough);
        let quotient = define!(self, Class::Word, "mul.rn.f32", a, reciprocal);
        let excess = define!(self, Class::Word, "fma.rn.f32", b, quotient, minus_a);
        let opposite = define!(self, Class::Word, "neg.f32", reciprocal);
        define!(self, Class::Word, "fma.rn.f32", opposite, excess, quotient)
    }

    /// `min.f64` and `max.f64` would drop a NaN.
    fn double_extreme(&mut self, op: LaneOp, a: Register, b: Register) -> Register {
        let order = if op == LaneOp::Min { "lt" } else { "gt" };
        let is_nan = define!(self, Class::Truth, "setp.nan.f64", a, a);
        let keeps = define!(self, Class::Truth, "setp.{order}.or.f64", a, b, is_nan);
        define!(self, Class::Double, "selp.b64", a, b, keeps)
    }

    /// Two factors, since one power of two may be out of range where the result is not.
    fn scale(&mut self, dtype: DType, a: Register, exponent: Register) -> Register {
        let (class, name) = (a.class, type_name(dtype));
        let (bias, shift) = if dtype == DType::F64 { (1023, 20) } else { (127, 23) };
        let whole = define!(self, Class::Word, "cvt.rzi.s32.{name}", exponent);
        let half = define!(self, Class::Word, "shr.s32", whole, 1);
        let rest = define!(self, Class::Word, "sub.s32", whole, half);
        [half, rest].into_iter().fold(a, |product, exponent| {
            let mut power =
                define!(self, Class::Word, "mad.lo.s32", exponent, 1 << shift, bias << shift);
            if class == Class::Double {
                power = define!(self, class, "mov.b64", format_args!("{{0, {power}}}"));
            }
            define!(self, class, "mul.rn.{name}", product, power)
        })
    }

    fn integers(&mut self, op: LaneOp, dtype: DType, a: Register, mut b: Register) -> Register {
        let (class, name) = (a.class, type_name(dtype));
        if matches!(op, LaneOp::ShiftLeft | LaneOp::ShiftRight) && class == Class::Double {
            let count = define!(self, class, "min.u64", b, 64);
            b = define!(self, Class::Word, "cvt.u32.u64", count);
        }
        let opcode = match op {
            LaneOp::Add => "add",
            LaneOp::Sub => "sub",
            LaneOp::Mul => "mul.lo",
            LaneOp::MulHigh => "mul.hi",
            LaneOp::MulHalves => {
                let [a, b] = [a, b].map(|own| define!(self, Class::Word, "cvt.u32.u64", own));
                return define!(self, class, "mul.wide.u32", a, b);
            }
            LaneOp::Div => return self.quotient(class, Source::Register(a), Source::Register(b)),
            LaneOp::CountOnes => return define!(self, class, "popc.b32", a),
            LaneOp::Min => "min",
            LaneOp::Max => "max",
            LaneOp::ShiftLeft => return define!(self, class, "shl.{class}", a, b),
            LaneOp::ShiftRight => "shr",
            _ => unreachable!("{op:?} does not take integers"),
        };
        define!(self, class, "{opcode}.{name}", a, b)
    }

    pub(crate) fn convert(
        &mut self,
        conversion: Conversion,
        class: Class,
        a: Register,
    ) -> Register {
        let form = match conversion {
            Conversion::F32ToF16 | Conversion::F32ToBF16 => {
                let dtype =
                    if conversion == Conversion::F32ToF16 { DType::F16 } else { DType::BF16 };
                let zero = define!(self, class, "mov.b32", 0);
                let bits = self.round_pair(dtype, a, zero);
                self.halves.insert(bits, Half::Rounded(dtype, a));
                return bits;
            }
            Conversion::F16ToF32 => match self.halves.get(&a).copied() {
                Some(Half::Low(word)) => return self.widen_half(word, "%low"),
                Some(Half::High(word)) => return self.widen_half(word, "%high"),
                _ => "f32.f16",
            },
            Conversion::F32ToF64 => "f64.f32",
            Conversion::F64ToF32 => "rn.f32.f64",
            Conversion::I32ToF32 => "rn.f32.s32",
            Conversion::F32ToI32 => "rzi.s32.f32",
            Conversion::I32ToF64 => "rn.f64.s32",
            Conversion::F64ToI32 => "rzi.s32.f64",
            Conversion::I64ToF32 => "rn.f32.s64",
            Conversion::I64ToF64 => "rn.f64.s64",
            Conversion::F64ToI64 => "rzi.s64.f64",
            Conversion::I32ToI64 => "s64.s32",
            Conversion::U32ToI64 => "u64.u32",
            Conversion::I64ToI32 => "u32.u64",
        };
        define!(self, class, "cvt.{form}", a)
    }

    /// One `f16` of a word. Only in this form does the assembler let the conversion pick it.
    fn widen_half(&mut self, word: Register, half: &str) -> Register {
        emit!(self, "mov.b32 {{%low, %high}}, {word}");
        define!(self, Class::Word, "cvt.f32.f16", half)
    }

    /// Two floats rounded to `dtype`, in one word.
    pub(crate) fn round_pair(&mut self, dtype: DType, low: Register, high: Register) -> Register {
        let name = type_name(dtype);
        define!(self, Class::Word, "cvt.rn.{name}x2.f32", high, low)
    }

    pub(crate) fn exchange(&mut self, vector: Value, thread: Value) -> Vec<Register> {
        let thread = self.integer(self.scalar(thread), Class::Word);
        self.each_lane(&[self.lanes(vector)], |emitter, [own, ..]| emitter.fetch(own, thread))
    }

    /// What `register` holds in another thread of the warp.
    pub(crate) fn fetch(&mut self, register: Register, thread: Source) -> Register {
        if register.class == Class::Word {
            return define!(self, Class::Word, "shfl.sync.idx.b32", register, thread, 31, -1);
        }
        let [low, high] = [(); 2].map(|_| self.code.register(Class::Word));
        emit!(self, "mov.b64 {{{low}, {high}}}, {register}");
        let [low, high] = [low, high].map(|word| self.fetch(word, thread));
        define!(self, Class::Double, "mov.b64", format_args!("{{{low}, {high}}}"))
    }
}
