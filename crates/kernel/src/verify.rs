//! The rules that emitters may rely on.

use crate::DType;
use crate::block::BlockOp;
use crate::ir::{
    Access, Conversion, Instruction, Kernel, Kind, LaneOp, Layout, Op, ScalarOp, Value,
};

impl Kernel {
    /// Checks that regions nest, that every operand is in scope, and that kinds and types agree.
    /// The error describes the first instruction that breaks a rule.
    pub fn verify(&self) -> Result<(), String> {
        let mut visible = vec![false; self.instructions.len()];
        let mut regions = Vec::new();
        for (position, instruction) in self.instructions.iter().enumerate() {
            let fail = |reason: &str| Err(format!("%{position} ({:?}) {reason}", instruction.op));
            if !instruction.inputs().all(|input| visible.get(input.index()) == Some(&true)) {
                return fail("uses a value that is out of scope");
            }
            if !self.is_well_typed(instruction) {
                let kinds: Vec<_> = instruction.inputs().map(|input| self[input].kind).collect();
                return fail(&format!("cannot take {kinds:?} and give {:?}", instruction.kind));
            }
            let next = self.instructions.get(position + 1).map(|next| next.op);
            match instruction.op {
                Op::Carry if !next.is_some_and(|op| op == Op::Carry || op.is_head()) => {
                    return fail("does not precede a region");
                }
                Op::Yield if !matches!(next, Some(Op::Yield | Op::End)) => {
                    return fail("does not end a region");
                }
                Op::Loop { .. } | Op::If => regions.push(self.run_before(position, Op::Carry)),
                Op::End => {
                    let Some(carries) = regions.pop() else { return fail("closes nothing") };
                    let yields = self.run_before(position, Op::Yield);
                    let yielded = yields.clone().map(|at| self.instructions[at].operand(0));
                    if !yielded.eq(carries.clone().map(Value::at)) {
                        return fail("does not yield each carry in order");
                    }
                    visible[carries.start..yields.start].fill(false);
                    visible[yields].fill(true);
                }
                _ => {}
            }
            visible[position] = instruction.op != Op::Yield;
        }
        if regions.is_empty() { Ok(()) } else { Err("a region is left open".into()) }
    }

    fn is_well_typed(&self, instruction: &Instruction) -> bool {
        use Kind::*;
        let kind = instruction.kind;
        let kinds = instruction.operands.map(|operand| operand.map_or(Nothing, |v| self[v].kind));
        let is = |operands: &[Kind], result| {
            let (given, rest) = kinds.split_at(operands.len());
            given == operands && rest.iter().all(|&kind| kind == Nothing) && kind == result
        };
        let is_bits = matches!(kind, Bits32 | Bits64);
        match instruction.op {
            Op::Block(_)
            | Op::Lanewise(LaneOp::Exp2 | LaneOp::DivInRange | LaneOp::CountOnes, _)
            | Op::Convert(Conversion::F32ToBF16)
                if self.block.is_none() =>
            {
                false
            }
            Op::Block(op) => match op {
                BlockOp::Thread | BlockOp::Clock => is(&[], Scalar),
                BlockOp::Exchange => is_bits && is(&[kind, Scalar], kind),
                BlockOp::Copy(_) => is(&[Pointer, Pointer, Scalar], Nothing),
                BlockOp::Bundle => [Bits32, Bits64, Scalar]
                    .into_iter()
                    .any(|bits| is(&[bits], Bundle) || is(&[bits, Bundle], Bundle)),
                BlockOp::Dot(dot) => {
                    (is(&[Pointer, Pointer, Bundle], Bundle)
                        || !dot.is_tf32 && is(&[Bundle, Pointer, Bundle], Bundle))
                        && (dot.dtype.is_half()
                            || dot.dtype == DType::F64
                            || dot.is_transposed == [false; 2])
                }
                BlockOp::Part(_) => is_bits && is(&[Bundle], kind),
                BlockOp::Report(_) => is(&[Scalar; 2], Nothing),
                BlockOp::Atomic(_) => {
                    is_bits && (is(&[Pointer, kind], kind) || is(&[Pointer, kind, kind], kind))
                }
                BlockOp::Ballot => is(&[Scalar], Scalar),
                BlockOp::Fetch(fetch) => {
                    let has_operands =
                        |count| is(&[Pointer, Pointer, Bundle, Pointer][..count], Nothing);
                    fetch.lines <= 256 && (has_operands(3) || has_operands(4))
                }
                BlockOp::Shared { .. } => is(&[], Pointer),
                BlockOp::Stage { bytes, .. } => bytes.is_multiple_of(1024) && is(&[], Pointer),
                BlockOp::Ring(ring) => ring.buffers <= 16 && is(&[Pointer], Pointer),
                BlockOp::Cursor => is(&[Pointer], Pointer),
                BlockOp::Claim | BlockOp::Publish | BlockOp::Take | BlockOp::Release(..=1) => {
                    is(&[Pointer], Nothing)
                }
                BlockOp::Release(_) => false,
                BlockOp::Barrier
                | BlockOp::Fence
                | BlockOp::Staged
                | BlockOp::Handover { .. }
                | BlockOp::Crew { .. }
                | BlockOp::Leave
                | BlockOp::Commit
                | BlockOp::AwaitCopies(_)
                | BlockOp::AwaitDots(_) => is(&[], Nothing),
            },
            Op::Int(_) | Op::Argument(_) | Op::Tile => is(&[], Scalar),
            Op::Buffer(_) | Op::Scratch => is(&[], Pointer),
            Op::Scalar(ScalarOp::ShiftRight) => {
                is(&[Scalar; 2], Scalar)
                    && matches!(self[instruction.operand(1)].op, Op::Int(0..64))
            }
            Op::Scalar(_) => is(&[Scalar; 2], Scalar),
            Op::Choose => is(&[Scalar; 3], Scalar),
            Op::Advance => is(&[Pointer, Scalar], Pointer),
            Op::Constant(_) => kind.is_vector() && is(&[], kind),
            Op::LaneIndices => is_bits && is(&[], kind),
            Op::Splat => is_bits && is(&[Scalar], kind),
            Op::FirstLanes => is(&[Scalar], Mask),
            Op::FirstLane(dtype) => {
                matches!(dtype, DType::I32 | DType::U32 | DType::I64)
                    && is(&[Kind::of(dtype)], Scalar)
            }
            Op::Any => is(&[Mask], Scalar),
            Op::Lanewise(op, dtype) => {
                accepts(op, dtype) && is(&[kind; 3][..op.arity()], Kind::of(dtype))
            }
            Op::Compare(_, dtype) => {
                matches!(dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64)
                    && is(&[Kind::of(dtype); 2], Mask)
            }
            Op::Select => is_bits && is(&[Mask, kind, kind], kind),
            Op::Convert(conversion) => is(&[conversion.kinds().0], conversion.kinds().1),
            Op::Shuffle(pattern) => {
                let in_range = pattern.iter().all(|&lane| usize::from(lane) < 2 * self.lanes);
                is_bits && in_range && is(&[kind; 2], kind)
            }
            Op::Load(access) => {
                let result =
                    if access.layout == Layout::Scalar { Scalar } else { Kind::of(access.dtype) };
                addresses(access, kinds) && (kinds[3], kind) == (Nothing, result)
            }
            Op::Store(access) => {
                matches!(access.layout, Layout::Contiguous | Layout::Streaming | Layout::Strided)
                    && addresses(access, kinds)
                    && (kinds[3], kind) == (Kind::of(access.dtype), Nothing)
            }
            Op::Prefetch(..) => is(&[Pointer], Nothing),
            Op::Check(_) => is(&[Scalar; 2], Nothing),
            Op::Carry => kind.is_vector() && is(&[kind], kind),
            Op::Loop { step } => step > 0 && is(&[Scalar; 2], Scalar),
            Op::If => is(&[Scalar], Nothing),
            Op::Yield => is(&[kind; 2], kind),
            Op::End => is(&[], Nothing),
        }
    }
}

fn accepts(op: LaneOp, dtype: DType) -> bool {
    use LaneOp::*;
    let float = matches!(dtype, DType::F32 | DType::F64);
    let integer = dtype.is_integer() && dtype.bytes() >= 4;
    match op {
        Add | Sub | Mul => float || integer,
        MulHigh | CountOnes => dtype == DType::U32,
        MulHalves => dtype == DType::U64,
        Div => float || integer && !dtype.is_signed(),
        Min | Max => float || integer && dtype != DType::U64,
        And | AndNot | Or | Xor => float || integer || dtype == DType::Bool,
        ShiftLeft | ShiftRight => integer,
        Sqrt | Round(_) | MulAdd | MulSub | NegMulAdd | Scale => float,
        Exp2 | DivInRange | DotPairs => dtype == DType::F32,
        DotWords | DotBytes => dtype == DType::I32,
    }
}

fn addresses(access: Access, [pointer, index, mask, _]: [Kind; 4]) -> bool {
    use Kind::*;
    let fits = match access.layout {
        Layout::Scalar if !access.dtype.is_integer() => false,
        Layout::Scalar | Layout::Splat | Layout::Streaming => {
            matches!((index, mask), (Nothing | Scalar, Nothing))
        }
        Layout::Contiguous => matches!((index, mask), (Nothing | Scalar, Nothing | Mask)),
        Layout::Strided => matches!((index, mask), (Scalar, Nothing | Mask)),
        Layout::Indexed => matches!((index, mask), (Bits32 | Bits64, Nothing | Mask)),
    };
    fits && pointer == Pointer && !matches!(access.dtype, DType::BF16 | DType::Bool)
}
