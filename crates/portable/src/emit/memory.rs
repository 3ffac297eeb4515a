//! Loads and stores. Elements travel *packed*, at the size that they have in memory.
//!
//! Neither NEON nor SSE has masked accesses or gathers, so those go lane by lane, and an idle lane is sent to a decoy
//! in the frame. A masked run of elements first tests whether all its lanes are active, as they mostly are.

use std::ops::Range;

use cranelift_codegen::ir::types::{F32, F64, I8X16, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};
use seamweld_kernel::ir::{Access, Instruction, Kind, Layout, Op};
use seamweld_kernel::{DType, Kernel, Target};
use smallvec::smallvec;

use super::{Emitter, Pieces, convert, each, lane};
use crate::writer::{PIECE_BYTES, Term, Writer, piece_of};

/// Room in the frame for a vector of zeros that idle lanes read, and after it for what they write.
#[derive(Clone, Copy)]
pub(super) struct Decoys<'a>(Term<'a>);

impl<'a> Decoys<'a> {
    const BYTES: usize = Target::PORTABLE.vector_bytes;

    pub fn new(writer: &'a Writer, kernel: &Kernel) -> Option<Self> {
        let is_masked = |instruction: &Instruction| {
            matches!(instruction.op, Op::Load(_) | Op::Store(_))
                && instruction.operands[2].is_some()
        };
        kernel.instructions().iter().any(is_masked).then(|| {
            let (start, zeros) = (writer.local(2 * Self::BYTES), writer.constant(I8X16, |_| 0));
            (0..Self::BYTES).step_by(PIECE_BYTES).for_each(|at| start.store(zeros, at as i32));
            Self(start)
        })
    }

    fn address(self, op: Op) -> Term<'a> {
        if let Op::Load(_) = op { self.0 } else { self.0 + Self::BYTES as i64 }
    }
}

/// A bit for each lane that an access touches.
#[derive(Clone, Copy)]
enum Active<'a> {
    Known(u64),
    /// With the address for the other lanes.
    Computed {
        bits: Term<'a>,
        decoy: Term<'a>,
    },
}

/// One instruction that touches memory: for a run of lanes of one piece, or for one lane.
struct Move<'a> {
    lanes: Range<usize>,
    address: Term<'a>,
    offset: i32,
}

impl<'a> Emitter<'a> {
    pub(super) fn load(&self, access: Access, instruction: &Instruction) -> Pieces<'a> {
        let (dtype, ty) = (access.dtype, lane(access.dtype));
        let element = || self.start(access, instruction).load(ty, access.offset);
        let pieces = match access.layout {
            Layout::Scalar => return smallvec![element().resize(I64, dtype.is_signed())],
            Layout::Splat if dtype.bytes() >= 4 => self.repeated(element().splat()),
            Layout::Splat => self.repeated(element().resize(I32, dtype.is_signed()).splat()),
            _ => self.unpack(dtype, self.access(access, instruction, |moves| self.read(ty, moves))),
        };
        if dtype == DType::F16 { each([pieces], |[bits]| convert::from_half(bits)) } else { pieces }
    }

    pub(super) fn store(&self, access: Access, instruction: &Instruction) -> Pieces<'a> {
        let (dtype, vector) = (access.dtype, instruction.operand(3));
        let packed = match dtype {
            DType::F16 => pack(
                dtype,
                &each([self.bits(vector, Kind::Bits32)], |[bits]| convert::to_half(bits)),
            ),
            _ if dtype.bytes() < 4 => pack(dtype, &self.bits(vector, Kind::Bits32)),
            _ => self.vector(vector, dtype),
        };
        self.access(access, instruction, |moves| {
            moves.for_each(|step| write(&packed, &step));
            Pieces::new()
        })
    }

    /// Gives `transfer` the moves of an access. It may be called twice, for the two sides of a branch.
    fn access(
        &self,
        access: Access,
        instruction: &Instruction,
        transfer: impl Fn(&mut dyn Iterator<Item = Move<'a>>) -> Pieces<'a>,
    ) -> Pieces<'a> {
        let with = |active| transfer(&mut self.moves(access, instruction, active));
        let Some(mask) = instruction.operands[2] else { return with(Active::Known(u64::MAX)) };
        if let Some(bits) = self.known_bits(mask) {
            return with(Active::Known(bits));
        }
        let lane_by_lane = || {
            let pieces = self.bits(mask, Kind::Bits32).into_iter();
            let bits = pieces.map(|piece| piece.convert(Opcode::VhighBits, I32));
            let bits = bits.reduce(|low, high| low | (high << 4)).expect("a mask has a piece");
            let decoy = self.decoys.expect("the kernel has a mask").address(instruction.op);
            with(Active::Computed { bits, decoy })
        };
        match access.layout {
            Layout::Contiguous => {
                self.either(self.all(mask), || with(Active::Known(u64::MAX)), lane_by_lane)
            }
            _ => lane_by_lane(),
        }
    }

    /// Each address is computed only when its move is taken, so that few are live at once.
    fn moves(
        &self,
        access: Access,
        instruction: &Instruction,
        active: Active<'a>,
    ) -> impl Iterator<Item = Move<'a>> {
        let size = access.dtype.bytes();
        let is_dense = matches!(access.layout, Layout::Contiguous | Layout::Streaming);
        let mut start = self.start(access, instruction);
        let mut offset = access.offset;
        let may_overflow = offset.checked_add(Decoys::BYTES as i32).is_none();
        if may_overflow || matches!(active, Active::Computed { .. }) {
            start = start + i64::from(std::mem::take(&mut offset));
        }
        let longest = if is_dense { PIECE_BYTES / size } else { 1 };
        runs(active, self.kernel.lanes(), longest).map(move |lanes| {
            let (address, within) = match is_dense {
                true => (start, (lanes.start * size) as i32),
                false => (start + self.distance(access, instruction, lanes.start), 0),
            };
            let address = match active {
                Active::Known(_) => address,
                Active::Computed { bits, decoy } => {
                    (bits & (1 << lanes.start)).select(address, decoy)
                }
            };
            Move { lanes, address, offset: offset + within }
        })
    }

    /// The pointer, with the index if that is the same for all lanes.
    fn start(&self, access: Access, instruction: &Instruction) -> Term<'a> {
        let pointer = self.scalar(instruction.operand(0));
        match (access.layout, instruction.operands[1]) {
            (Layout::Strided | Layout::Indexed, _) | (_, None) => pointer,
            (_, Some(index)) => pointer + in_bytes(self.scalar(index), access.dtype),
        }
    }

    /// The bytes from the start of a strided or indexed access to one of its lanes.
    fn distance(&self, access: Access, instruction: &Instruction, lane: usize) -> Term<'a> {
        let index = instruction.operand(1);
        if let Op::Int(stride) = self.kernel[index].op {
            return self.writer.int(stride.wrapping_mul((lane * access.dtype.bytes()) as i64));
        }
        let elements = match self.kernel[index].kind {
            Kind::Scalar => self.scalar(index) * lane as i64,
            kind => {
                let pieces = self.bits(index, kind);
                let lanes = self.kernel.lanes() / pieces.len();
                pieces[lane / lanes].lane(lane % lanes).resize(I64, true)
            }
        };
        in_bytes(elements, access.dtype)
    }

    /// Packed elements of type `ty`, which are zero where nothing moves.
    fn read(&self, ty: Type, moves: &mut dyn Iterator<Item = Move<'a>>) -> Pieces<'a> {
        let zeros = self.writer.constant(piece_of(ty), |_| 0);
        let mut packed = self.repeated(zeros);
        for step in moves {
            let (piece, unit, place) = step.locate(ty);
            let loaded = step.address.load(unit, step.offset);
            packed[piece] = zeros.like(match place {
                _ if unit.is_vector() => loaded,
                0 if unit.bytes() >= 4 => loaded.convert(Opcode::ScalarToVector, piece_of(unit)),
                _ => packed[piece].read_as(piece_of(unit)).with_lane(place, loaded),
            });
        }
        packed
    }

    /// Extends narrow elements to 32 bits.
    fn unpack(&self, dtype: DType, packed: Pieces<'a>) -> Pieces<'a> {
        let halves = match dtype.is_signed() {
            true => [Opcode::SwidenLow, Opcode::SwidenHigh],
            false => [Opcode::UwidenLow, Opcode::UwidenHigh],
        };
        let words = match dtype.bytes() {
            1 => packed[0].unary(halves[0]),
            2 => packed[0],
            _ => return packed,
        };
        halves[..self.count(I32)].iter().map(|&half| words.unary(half)).collect()
    }
}

impl Move<'_> {
    /// For packed elements of type `ty`: the piece, the type that moves, and which of its kind in the piece it is.
    fn locate(&self, ty: Type) -> (usize, Type, usize) {
        let size = ty.bytes() as usize;
        let (first, bytes) = (self.lanes.start * size, self.lanes.len() * size);
        // A float goes straight to a vector register, but x86 inserts an integer from memory in one step.
        let unit = match (bytes, first % PIECE_BYTES) {
            (PIECE_BYTES, _) => piece_of(ty),
            (8, 0) => F64,
            (4, 0) => F32,
            _ => Type::int_with_byte_size(bytes as u16).expect("a run is a power of two"),
        };
        (first / PIECE_BYTES, unit, first % PIECE_BYTES / bytes)
    }
}

fn write<'a>(packed: &[Term<'a>], step: &Move<'a>) {
    let (piece, unit, place) = step.locate(packed[0].ty().lane_type());
    let piece = packed[piece];
    let stored = if unit.is_vector() { piece } else { piece.read_as(piece_of(unit)).lane(place) };
    step.address.store(stored, step.offset);
}

/// The lanes that may be active, in order. Those known to be are joined into aligned runs of a power of two.
fn runs(
    active: Active,
    lanes: usize,
    longest: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let (bits, longest) = match active {
        Active::Known(bits) => (bits & ((1 << lanes) - 1), longest),
        Active::Computed { .. } => ((1 << lanes) - 1, 1),
    };
    let run_from = move |lane: usize| {
        let start = (lane..lanes).find(|lane| bits >> lane & 1 == 1)?;
        let length = ((bits >> start).trailing_ones() as usize).min(longest);
        Some(start..start + (1 << length.ilog2().min(start.trailing_zeros())))
    };
    std::iter::successors(run_from(0), move |run| run_from(run.end))
}

/// Truncates 32-bit lanes to narrow elements.
fn pack<'a>(dtype: DType, pieces: &[Term<'a>]) -> Pieces<'a> {
    let first = pieces[0].read_as(piece_of(lane(dtype)));
    smallvec![first.shuffle(*pieces.get(1).unwrap_or(&first), |lane| lane * 4 / dtype.bytes())]
}

fn in_bytes(elements: Term<'_>, dtype: DType) -> Term<'_> {
    if dtype.bytes() == 1 { elements } else { elements << dtype.bytes().ilog2().into() }
}
