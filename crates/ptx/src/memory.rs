//! Pointers, loads, stores and asynchronous copies.

use std::fmt::{self, Display, Formatter};

use seamweld_kernel::DType;
use seamweld_kernel::block::{Atomic, PIECE_BYTES};
use seamweld_kernel::ir::{Access, Conversion, Instruction, Kind, LaneOp, Layout, ScalarOp, Value};

use crate::code::{Class, FALSE, List, Register, TRUE, define, emit, type_name};
use crate::lanes::Half;
use crate::scalar::{Scalar, Source};
use crate::{Emitter, Held, Parameters};

/// An address in shared memory if its base has 32 bits, and otherwise in global memory.
#[derive(Clone, Copy)]
pub(crate) struct Pointer {
    base: Register,
    /// The low bits of the base that are known to be zero.
    zeros: u32,
    offset: i32,
}

/// Consecutive lanes that one instruction moves.
struct Run {
    pointer: Pointer,
    lanes: std::ops::Range<usize>,
    guard: Guard,
}

/// The condition of an instruction.
#[derive(Clone, Copy)]
struct Guard(Register);

impl Pointer {
    fn space(self) -> &'static str {
        if self.base.class == Class::Word { "shared" } else { "global" }
    }

    /// The space with the cache operator of `access`.
    fn qualifiers(self, access: Access) -> &'static str {
        match (self.space(), access.layout) {
            ("global", Layout::Streaming) => "global.cs",
            (_, Layout::Streaming) => "volatile.shared",
            (space, _) => space,
        }
    }

    /// Up to a piece.
    fn alignment(self) -> usize {
        1 << self.zeros.min(self.offset.trailing_zeros()).min(PIECE_BYTES.ilog2())
    }
}

impl Display for Pointer {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "[{}+{}]", self.base, self.offset)
    }
}

impl Display for Guard {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        if self.0 == TRUE { Ok(()) } else { write!(out, "@{} ", self.0) }
    }
}

/// The type and the registers of a load or a store of `bytes` bytes of `dtype`.
fn form(dtype: DType, bytes: usize) -> (String, Class, usize) {
    let class = Class::of(Kind::of(dtype));
    let count = bytes.div_ceil(class.bits() as usize / 8);
    let name = match count {
        1 if bytes == dtype.bytes() && dtype.is_integer() => type_name(dtype).into(),
        1 => format!("b{}", 8 * bytes),
        _ => format!("v{count}.{class}"),
    };
    (name, class, count)
}

impl Emitter<'_> {
    pub(crate) fn buffer(&mut self, slot: usize) -> Pointer {
        let base = self.parameter(Class::Double, Parameters::HEADER + slot);
        Pointer { base, zeros: PIECE_BYTES.ilog2(), offset: 0 }
    }

    pub(crate) fn scratch(&mut self) -> Pointer {
        let start = if self.is_woven { "%share" } else { "scratch" };
        Pointer { base: define!(self, Class::Word, "mov.u32", start), zeros: 10, offset: 0 }
    }

    pub(crate) fn advance(&mut self, pointer: Pointer, bytes: Scalar) -> Pointer {
        if let Source::Constant(bytes) = bytes.source
            && let Ok(offset) = i32::try_from(bytes.wrapping_add(pointer.offset.into()))
        {
            return Pointer { offset, ..pointer };
        }
        let class = pointer.base.class;
        let (distance, bits) = (self.integer(bytes, class), class.bits());
        let base = define!(self, class, "add.s{bits}", pointer.base, distance);
        Pointer { base, zeros: pointer.zeros.min(bytes.zeros), ..pointer }
    }

    /// A pointer into shared memory as a number.
    pub(crate) fn shared_address(&mut self, pointer: Value) -> Register {
        let Pointer { base, offset, .. } = self.pointer(pointer);
        define!(self, Class::Word, "add.s32", base, offset)
    }

    pub(crate) fn advance_by(&mut self, pointer: Pointer, count: Scalar, bytes: usize) -> Pointer {
        let distance = match count.source {
            Source::Constant(count) => Scalar::constant(count.wrapping_mul(bytes as i64)),
            _ => self.compute(ScalarOp::Mul, count, Scalar::constant(bytes as i64)),
        };
        self.advance(pointer, distance)
    }

    /// Only into the second-level cache, which cannot go stale.
    pub(crate) fn prefetch_line(&mut self, pointer: Value, bytes: i32) {
        let pointer = self.advance(self.pointer(pointer), Scalar::constant(bytes.into()));
        emit!(self, "prefetch.global.L2 {pointer}");
    }

    /// The guard of a store, but false for a buffer in a thread that has failed a check.
    fn unless_failed(&mut self, guard: Guard, pointer: Pointer) -> Guard {
        match self.failure.filter(|_| pointer.space() == "global") {
            Some(failure) => {
                Guard(define!(self, Class::Truth, "and.pred", guard.0, failure.is_absent))
            }
            None => guard,
        }
    }

    /// Cuts an access into the widest instructions that its alignment and its mask allow.
    fn runs(&mut self, access: Access, instruction: &Instruction) -> Vec<Run> {
        let (bytes, [_, index, mask, _]) = (access.dtype.bytes(), instruction.operands);
        let count = match access.layout {
            Layout::Scalar | Layout::Splat => 1,
            _ => self.kernel.lanes(),
        };
        let guards = mask.map_or(vec![TRUE; count], |mask| self.lanes(mask));
        let mut start = self
            .advance(self.pointer(instruction.operand(0)), Scalar::constant(access.offset.into()));
        let is_scattered = matches!(access.layout, Layout::Strided | Layout::Indexed);
        if let Some(index) = index.filter(|_| !is_scattered) {
            start = self.advance_by(start, self.scalar(index), bytes);
        }
        let (mut runs, mut lane) = (Vec::new(), 0);
        while lane < count {
            let pointer = match access.layout {
                Layout::Strided => {
                    self.advance_by(start, self.scalar(instruction.operand(1)), lane * bytes)
                }
                Layout::Indexed => {
                    let position =
                        self.widen_element(DType::I64, self.lanes(instruction.operand(1))[lane]);
                    self.advance_by(start, position, bytes)
                }
                _ => self.advance_by(start, Scalar::constant(lane as i64), bytes),
            };
            let alike = guards[lane..].iter().take_while(|guard| **guard == guards[lane]).count();
            let widest = if is_scattered { 1 } else { (pointer.alignment() / bytes).max(1) };
            let width = widest.min(1 << alike.ilog2());
            runs.push(Run { pointer, lanes: lane..lane + width, guard: Guard(guards[lane]) });
            lane += width;
        }
        runs
    }

    pub(crate) fn load(&mut self, access: Access, instruction: &Instruction) -> Held {
        let mut lanes = Vec::new();
        for Run { pointer, lanes: range, guard } in self.runs(access, instruction) {
            let (name, class, count) = form(access.dtype, range.len() * access.dtype.bytes());
            let words = match guard.0 {
                TRUE => self.code.registers(class, count),
                _ => (0..count).map(|_| define!(self, class, "mov.{class}", 0)).collect(),
            };
            if guard.0 != FALSE {
                let space = pointer.qualifiers(access);
                emit!(self, "{guard}ld.{space}.{name} {}, {pointer}", List(&words));
            }
            lanes.extend(self.unpack(access.dtype, words, range.len()));
        }
        if access.dtype == DType::F16 {
            lanes
                .iter_mut()
                .for_each(|lane| *lane = self.convert(Conversion::F16ToF32, Class::Word, *lane));
        }
        match access.layout {
            Layout::Scalar => Held::Scalar(self.widen_element(access.dtype, lanes[0])),
            Layout::Splat => Held::Vector(lanes.repeat(self.kernel.lanes())),
            _ => Held::Vector(lanes),
        }
    }

    /// The `count` elements in `words`, extended to a register each.
    fn unpack(&mut self, dtype: DType, words: Vec<Register>, count: usize) -> Vec<Register> {
        if words.len() == count {
            return words;
        }
        let (bits, sign) = (8 * dtype.bytes(), if dtype.is_signed() { 's' } else { 'u' });
        let element = |index: usize| {
            let (word, shift) = (words[index * bits / 32], index * bits % 32);
            let element = define!(self, Class::Word, "bfe.{sign}32", word, shift, bits);
            if bits == 16 {
                self.halves
                    .insert(element, if shift == 0 { Half::Low(word) } else { Half::High(word) });
            }
            element
        };
        (0..count).map(element).collect()
    }

    pub(crate) fn store(&mut self, access: Access, instruction: &Instruction) {
        let mut lanes = self.lanes(instruction.operand(3));
        if access.dtype == DType::F16 {
            lanes
                .iter_mut()
                .for_each(|lane| *lane = self.convert(Conversion::F32ToF16, Class::Word, *lane));
        }
        for Run { pointer, lanes: range, guard } in self.runs(access, instruction) {
            if guard.0 != FALSE {
                let bytes = access.dtype.bytes();
                let (name, ..) = form(access.dtype, range.len() * bytes);
                let words = lanes[range].chunks((4 / bytes).max(1));
                let words: Vec<_> = words.map(|elements| self.pack(elements, 8 * bytes)).collect();
                let (guard, space) =
                    (self.unless_failed(guard, pointer), pointer.qualifiers(access));
                emit!(self, "{guard}st.{space}.{name} {pointer}, {}", List(&words));
            }
        }
    }

    /// The low `bits` of each of `elements`, side by side in one register.
    fn pack(&mut self, elements: &[Register], bits: usize) -> Register {
        if let [low, high] = elements
            && let Some(&Half::Rounded(dtype, low)) = self.halves.get(low)
            && let Some(&Half::Rounded(other, high)) = self.halves.get(high)
            && (dtype, bits) == (other, 16)
        {
            return self.round_pair(dtype, low, high);
        }
        elements.iter().enumerate().skip(1).fold(elements[0], |word, (index, element)| {
            define!(self, Class::Word, "bfi.b32", element, word, index * bits, bits)
        })
    }

    pub(crate) fn atomic(&mut self, atomic: Atomic, instruction: &Instruction) -> Vec<Register> {
        let (pointer, class) = (self.pointer(instruction.operand(0)), Class::of(instruction.kind));
        let (operand, typed) = (self.lanes(instruction.operand(1))[0], type_name(atomic.dtype));
        let expected = instruction.operands[2].map(|expected| self.lanes(expected)[0]);
        let order = if atomic.is_ordered { "acq_rel" } else { "relaxed" };
        let name = match atomic.combine {
            Some(LaneOp::Add) if atomic.dtype.is_integer() => format!("add.u{}", class.bits()),
            Some(LaneOp::Add) => format!("add.{typed}"),
            Some(LaneOp::Min) => format!("min.{typed}"),
            Some(LaneOp::Max) => format!("max.{typed}"),
            Some(bitwise) => format!("{bitwise:?}.{class}").to_lowercase(),
            None => format!("{}.{class}", if expected.is_some() { "cas" } else { "exch" }),
        };
        let old = define!(self, class, "mov.{class}", 0);
        let guard = self.unless_failed(Guard(TRUE), pointer);
        if atomic.dtype == DType::F16 {
            emit!(self, "{{ .reg .b16 half; cvt.rn.f16.f32 half, {operand}");
            emit!(self, "{guard}atom.{order}.gpu.global.add.noftz.f16 half, {pointer}, half");
            emit!(self, "cvt.f32.f16 {old}, half; }} mov.b32 {old}, {old}");
        } else {
            let expected = expected.map(|own| format!("{own}, ")).unwrap_or_default();
            let space = if pointer.space() == "global" { "gpu.global" } else { "cta.shared" };
            emit!(self, "{guard}atom.{order}.{space}.{name} {old}, {pointer}, {expected}{operand}");
        }
        vec![old; self.kernel.lanes()]
    }

    pub(crate) fn copy(&mut self, bytes: usize, [destination, source, condition]: [Value; 3]) {
        let (to, from) = (self.pointer(destination), self.pointer(source));
        // Only a whole piece can pass by the first-level cache.
        let cache = if bytes == PIECE_BYTES { "cg" } else { "ca" };
        match self.truth(self.scalar(condition)) {
            TRUE => emit!(self, "cp.async.{cache}.shared.global {to}, {from}, {bytes}"),
            is_read => {
                let read = define!(self, Class::Word, "selp.b32", bytes, 0, is_read);
                emit!(self, "cp.async.{cache}.shared.global {to}, {from}, {bytes}, {read}");
            }
        }
    }
}
