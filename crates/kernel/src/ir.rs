//! The instructions that emitters translate.
//!
//! A kernel is one list in SSA form: an instruction's position names its value. Control flow is
//! nested regions, each laid out as
//!
//! ```text
//! Carry*  (Loop | If)  body  Yield*  End
//! ```
//!
//! The body sees the carries and everything before them; what follows `End` sees the yields, and
//! nothing else of the region. An `If` is a loop that runs at most once.
//!
//! Vectors are bits, and each instruction says how it reads them. The sign and payload of a NaN that
//! arithmetic returns are unspecified; everything else is exact.

use std::num::NonZeroU32;

use crate::block::{Block, BlockOp};
use crate::{Comparison, DType};

/// The most lanes that a kernel can have.
pub const MAX_LANES: usize = 16;

/// The work of one tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub(crate) lanes: usize,
    pub(crate) instructions: Vec<Instruction>,
    /// The threads that run a tile on a GPU. A kernel for a CPU has none.
    pub block: Option<Block>,
}

impl Kernel {
    /// The number of lanes in every vector.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// The instructions in order; [`Value::index`] indexes them.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The vectors of a bundle, in order.
    pub fn bundle(&self, bundle: Value) -> Vec<Value> {
        let links = std::iter::successors(Some(bundle), |link| self[*link].operands[1]);
        let mut vectors: Vec<_> = links.map(|link| self[link].operand(0)).collect();
        vectors.reverse();
        vectors
    }

    /// The size of the widest vector.
    pub fn vector_bytes(&self) -> usize {
        let wide = self.instructions.iter().any(|instruction| instruction.kind == Kind::Bits64);
        self.lanes * if wide { 8 } else { 4 }
    }

    /// The positions of the run of `op` that ends just before `position`: the carries of a `Loop` or
    /// an `If`, or the yields of an `End`.
    pub fn run_before(&self, position: usize, op: Op) -> std::ops::Range<usize> {
        let before = self.instructions[..position].iter().rev();
        position - before.take_while(|instruction| instruction.op == op).count()..position
    }
}

impl std::ops::Index<Value> for Kernel {
    type Output = Instruction;

    #[inline]
    fn index(&self, value: Value) -> &Instruction {
        &self.instructions[value.index()]
    }
}

/// The result of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(NonZeroU32);

impl Value {
    /// The value of the instruction at `index`.
    #[inline]
    pub fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    /// The position of the instruction.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// What a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The instruction has no result.
    Nothing,
    /// An `i64`.
    Scalar,
    /// An address derived from a buffer or from the scratch memory.
    Pointer,
    /// A vector of 32-bit lanes.
    Bits32,
    /// A vector of 64-bit lanes.
    Bits64,
    /// A vector of truth values.
    Mask,
    /// Several vectors, in a block.
    Bundle,
}

impl Kind {
    /// The vectors that hold elements of `dtype`.
    pub const fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Mask,
            DType::F64 | DType::I64 | DType::U64 => Self::Bits64,
            _ => Self::Bits32,
        }
    }

    /// Whether values of this kind have lanes.
    pub const fn is_vector(self) -> bool {
        matches!(self, Self::Bits32 | Self::Bits64 | Self::Mask)
    }
}

/// An operation and what it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// What it does.
    pub op: Op,
    /// What it returns.
    pub kind: Kind,
    /// Its operands, in the order that [`Op`] gives. Only memory accesses leave gaps.
    pub operands: [Option<Value>; 4],
}

impl Instruction {
    pub(crate) fn new(op: Op, kind: Kind, operands: &[Value]) -> Self {
        Self { op, kind, operands: std::array::from_fn(|slot| operands.get(slot).copied()) }
    }

    /// An operand that this operation always has.
    #[inline]
    pub fn operand(&self, slot: usize) -> Value {
        self.operands[slot].expect("the operation has this operand")
    }

    /// The operands that are present.
    #[inline]
    pub fn inputs(&self) -> impl Iterator<Item = Value> + use<> {
        self.operands.into_iter().flatten()
    }
}

/// Every operation. The operands follow each name in parentheses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A scalar constant.
    Int(i64),
    /// The call's scalar in this slot.
    Argument(u32),
    /// The start of the call's buffer in this slot.
    Buffer(u32),
    /// The number of this tile.
    Tile,
    /// The start of this thread's scratch memory.
    Scratch,
    /// (a, b)
    Scalar(ScalarOp),
    /// (condition, a, b): `a` if the condition is not zero.
    Choose,
    /// (pointer, bytes)
    Advance,

    /// These bits in every lane. For a mask, one bit a lane.
    Constant(u64),
    /// 0, 1, 2, ...
    LaneIndices,
    /// (scalar): its low bits in every lane.
    Splat,
    /// (count): the mask of `lane < count`, for any count.
    FirstLanes,
    /// (vector): lane 0 read as `I32`, `U32` or `I64`.
    FirstLane(DType),
    /// (mask): 1 if any lane is set, else 0.
    Any,
    /// One to three vectors of a 32- or 64-bit type, or masks for the bitwise operations.
    Lanewise(LaneOp, DType),
    /// (a, b) of `F32`, `F64`, `I32` or `I64`.
    Compare(Comparison, DType),
    /// (mask, a, b): `a` where the mask is set. Not for choosing between masks.
    Select,
    /// (vector)
    Convert(Conversion),
    /// (a, b): lane `i` is `(a ++ b)[pattern[i]]`. Not for masks.
    Shuffle([u8; MAX_LANES]),

    /// (pointer, index?, mask?). Masked-off lanes touch no memory and are zero.
    Load(Access),
    /// (pointer, index?, mask?, vector). Lanes are stored in order.
    Store(Access),
    /// (pointer): a hint to fetch the line at this byte offset, which may be any address.
    Prefetch(i32, Cache),
    /// (ok, detail): ends the tile with this fault code if `ok` is zero.
    Check(u32),
    /// Only in the kernel of a block.
    Block(BlockOp),

    /// (initial): a vector that the next region carries.
    Carry,
    /// (start, end): runs its body for `start`, `start + step`, ... below `end`. Its value is the index.
    Loop {
        /// Positive.
        step: i32,
    },
    /// (condition): runs its body if the condition is not zero.
    If,
    /// (carry, next): the carry's next value; all of a region's carries change at once. Its own value
    /// is the carry's last. The yields of a region are in the order of its carries.
    Yield,
    /// Closes the innermost region.
    End,
}

impl Op {
    /// Whether the instruction matters even if nothing uses its value.
    pub const fn has_effect(self) -> bool {
        match self {
            Self::Block(op) => op.has_effect(),
            _ => matches!(self, Self::Store(_) | Self::Prefetch(..) | Self::Check(_)),
        }
    }

    /// Whether this starts a region's body.
    #[inline]
    pub const fn is_head(self) -> bool {
        matches!(self, Self::Loop { .. } | Self::If)
    }
}

/// Wrapping arithmetic on two scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ScalarOp {
    Add,
    Sub,
    Mul,
    /// The high half of the unsigned product.
    MulHigh,
    /// Unsigned; `x / 0` is 0.
    Div,
    /// Unsigned, by a constant below 64.
    ShiftRight,
    Min,
    Max,
    And,
    Or,
    /// 1 or 0.
    Less,
    /// 1 or 0.
    Equal,
}

/// Arithmetic on each lane. Integers wrap, and floats round to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum LaneOp {
    Add,
    Sub,
    Mul,
    /// The high half of the product of `U32`s.
    MulHigh,
    /// The product of the low halves of `U64`s.
    MulHalves,
    /// Floats, or unsigned integers, for which `x / 0` is 0.
    Div,
    /// `if a < b { a } else { b }`, or NaN if either is. Not for `U64`.
    Min,
    /// `if a > b { a } else { b }`, or NaN if either is. Not for `U64`.
    Max,
    And,
    /// `!a & b`.
    AndNot,
    Or,
    Xor,
    /// The count is unsigned, and may exceed the width.
    ShiftLeft,
    /// Arithmetic for signed types. The count is unsigned, and may exceed the width.
    ShiftRight,
    Sqrt,
    /// To an integer, as a float.
    Round(Rounding),
    /// `a * b + c`, rounded once.
    MulAdd,
    /// `a * b - c`, rounded once.
    MulSub,
    /// `c - a * b`, rounded once.
    NegMulAdd,
    /// `a * 2^b`, rounded once. Either both are NaN, or `0.5 <= a < 2` and `b` is an integer with
    /// `|b| <= 250` (`F32`) or `|b| <= 2000` (`F64`); anything else is unspecified.
    Scale,
    /// `2^a` for `F32`, within 2 ULP, with denormal results flushed to zero. Only in a block.
    Exp2,
    /// `Div` for `F32`, where `2^-100 <= b <= 2^100`, and either `b` is 1 or the quotient is in that range too; or where
    /// one is NaN. It then needs no branch, so that several can overlap. Only in a block.
    DivInRange,
    /// How many bits of a `U32` are set. Only in a block.
    CountOnes,
    /// For `I32`: the sum of the products of the signed halves of `a` and `b`. Not in a block.
    DotWords,
    /// For `I32`: `c` plus the products of the unsigned bytes of `a` and the signed ones of `b`. Only where
    /// [`Dots::bytes`](crate::Dots).
    DotBytes,
    /// For `F32`: `c` plus the product of the high `BF16` halves of `a` and `b`, and then of the low ones. Denormals
    /// count as zero. Only where [`Dots::bf16`](crate::Dots).
    DotPairs,
}

impl LaneOp {
    /// How many operands it takes.
    pub const fn arity(self) -> usize {
        match self {
            Self::Sqrt | Self::Round(_) | Self::Exp2 | Self::CountOnes => 1,
            Self::MulAdd | Self::MulSub | Self::NegMulAdd | Self::DotBytes | Self::DotPairs => 3,
            _ => 2,
        }
    }

    /// Whether it has two operands that can change places.
    pub const fn commutes(self) -> bool {
        matches!(
            self,
            Self::Add
                | Self::Mul
                | Self::MulHigh
                | Self::MulHalves
                | Self::And
                | Self::Or
                | Self::Xor
        )
    }
}

/// Which integer a float rounds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Rounding {
    NearestEven,
    Down,
    Up,
    TowardZero,
}

/// A change of type, rounding to nearest even. Floats truncate to integers; out of range, the result
/// is unspecified. A 16-bit float stands for its bits, zero-extended to 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Conversion {
    F16ToF32,
    F32ToF16,
    /// Only in a block.
    F32ToBF16,
    F32ToF64,
    F64ToF32,
    I32ToF32,
    F32ToI32,
    I32ToF64,
    F64ToI32,
    I64ToF32,
    I64ToF64,
    F64ToI64,
    I32ToI64,
    U32ToI64,
    I64ToI32,
}

impl Conversion {
    /// The kinds of the operand and of the result.
    pub const fn kinds(self) -> (Kind, Kind) {
        use {Conversion::*, Kind::*};
        match self {
            F16ToF32 | F32ToF16 | F32ToBF16 | I32ToF32 | F32ToI32 => (Bits32, Bits32),
            F32ToF64 | I32ToF64 | I32ToI64 | U32ToI64 => (Bits32, Bits64),
            F64ToF32 | F64ToI32 | I64ToF32 | I64ToI32 => (Bits64, Bits32),
            I64ToF64 | F64ToI64 => (Bits64, Bits64),
        }
    }
}

/// Which memory a load or a store touches. No access needs alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The element in memory, never `BF16` or `Bool`. Narrow integers are extended on loading and
    /// truncated on storing; `F16` is converted to and from `F32`.
    pub dtype: DType,
    /// Where the lanes are.
    pub layout: Layout,
    /// Bytes added to the pointer.
    pub offset: i32,
}

/// The element that each lane of an access touches, counted from the pointer and its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Element `index`, loaded as a scalar. No mask.
    Scalar,
    /// Element `index`, loaded into every lane. No mask.
    Splat,
    /// `index + lane`.
    Contiguous,
    /// `index + lane`, past the caches where possible. A store is visible once the tile ends. No mask.
    /// In a block's scratch memory, such loads keep their order.
    Streaming,
    /// `index * lane`.
    Strided,
    /// Loads only. `index` is a vector of signed integers.
    Indexed,
}

/// The cache level that a prefetch fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Cache {
    First,
    Second,
}
