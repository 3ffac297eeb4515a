//! Cranelift's IR as Rust expressions.

use std::cell::{Cell, RefCell};
use std::ops;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8X16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, Endianness, Function, InstBuilder, MemFlagsData, Opcode, Signature,
    StackSlotData, StackSlotKind, Type, Value,
};

/// The size of a vector register.
pub const PIECE_BYTES: usize = 16;

const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

/// A function under construction, which grows at the end of one block.
pub struct Writer {
    function: RefCell<Function>,
    block: Cell<Block>,
}

/// A scalar or a vector. Its type decides what an operator means, and the other operand is read as that type.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    writer: &'a Writer,
    value: Value,
}

/// A block, and the values for its parameters.
pub type Edge<'e, 'a> = (Block, &'e [Term<'a>]);

impl Writer {
    pub fn new(signature: Signature) -> Self {
        let mut function = Function::with_name_signature(<_>::default(), signature);
        let entry = function.dfg.make_block();
        function.layout.append_block(entry);
        Self { function: function.into(), block: entry.into() }
    }

    pub fn finish(self) -> Function {
        self.function.into_inner()
    }

    fn write<T>(&self, action: impl FnOnce(&mut FuncCursor) -> T) -> T {
        action(&mut FuncCursor::new(&mut self.function.borrow_mut()).at_bottom(self.block.get()))
    }

    fn term(&self, action: impl FnOnce(&mut FuncCursor) -> Value) -> Term<'_> {
        Term { writer: self, value: self.write(action) }
    }

    /// Gives the current block a parameter.
    pub fn parameter(&self, ty: Type) -> Term<'_> {
        self.term(|cursor| cursor.func.dfg.append_block_param(self.block.get(), ty))
    }

    pub fn new_block(&self) -> Block {
        self.function.borrow_mut().dfg.make_block()
    }

    /// Goes on in `block`.
    pub fn enter(&self, block: Block) {
        self.function.borrow_mut().layout.append_block(block);
        self.block.set(block);
    }

    /// Goes on in `block`, which seldom runs and is placed out of the way.
    pub fn enter_cold(&self, block: Block) {
        self.enter(block);
        self.function.borrow_mut().layout.set_cold(block);
    }

    pub fn jump(&self, (block, terms): Edge) {
        self.write(|cursor| cursor.ins().jump(block, &arguments(terms)));
    }

    pub fn branch(&self, condition: Term, (taken, given): Edge, (other, others): Edge) {
        let (given, others) = (arguments(given), arguments(others));
        self.write(|cursor| cursor.ins().brif(condition.value, taken, &given, other, &others));
    }

    pub fn leave(&self, results: [Term; 2]) {
        self.write(|cursor| cursor.ins().return_(&results.map(|term| term.value)));
    }

    /// Calls a function of three doubles.
    pub fn call(&self, callee: extern "C" fn(f64, f64, f64) -> f64, terms: [Term; 3]) -> Term<'_> {
        let address = self.int(callee as usize as i64);
        self.term(|cursor| {
            let call_conv = cursor.func.signature.call_conv;
            let signature = cursor.func.import_signature(Signature {
                params: vec![AbiParam::new(F64); 3],
                returns: vec![AbiParam::new(F64)],
                call_conv,
            });
            let values = terms.map(|term| term.value);
            let call = cursor.ins().call_indirect(signature, address.value, &values);
            cursor.func.dfg.first_result(call)
        })
    }

    /// The address of new memory in the frame.
    pub fn local(&self, bytes: usize) -> Term<'_> {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, bytes as u32, 4);
        let slot = self.function.borrow_mut().create_sized_stack_slot(data);
        self.term(|cursor| cursor.ins().stack_addr(I64, slot, 0))
    }

    pub fn int(&self, value: i64) -> Term<'_> {
        self.term(|cursor| cursor.ins().iconst(I64, value))
    }

    /// The vector whose lanes have the low bits of `lane(0)`, `lane(1)`, ...
    pub fn constant(&self, ty: Type, lane: impl Fn(usize) -> u64) -> Term<'_> {
        let size = ty.lane_type().bytes() as usize;
        let bytes = (0..PIECE_BYTES).map(|byte| lane(byte / size).to_le_bytes()[byte % size]);
        self.term(|cursor| {
            let constant = cursor.func.dfg.constants.insert(bytes.collect());
            cursor.ins().vconst(ty, constant)
        })
    }
}

fn arguments(terms: &[Term]) -> Vec<BlockArg> {
    terms.iter().map(|term| BlockArg::Value(term.value)).collect()
}

/// What can stand beside a term: another, the bits of each lane, or a float.
pub trait Operand<'a>: Copy {
    fn beside(self, term: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, term: Term<'a>) -> Term<'a> {
        self.read_as(term.ty())
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, term: Term<'a>) -> Term<'a> {
        match term.ty() {
            ty if ty.is_vector() => term.writer.constant(ty, |_| self as u64),
            ty => term.writer.term(|cursor| cursor.ins().iconst(ty, self)),
        }
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, term: Term<'a>) -> Term<'a> {
        let bits = if term.is_wide() { self.to_bits() } else { (self as f32).to_bits().into() };
        term.writer.constant(term.ty(), |_| bits)
    }
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<'a> Term<'a> {
    pub fn ty(self) -> Type {
        self.writer.function.borrow().dfg.value_type(self.value)
    }

    pub fn is_float(self) -> bool {
        self.ty().lane_type().is_float()
    }

    pub fn is_wide(self) -> bool {
        self.ty().lane_bits() == 64
    }

    /// `operand`, with the type of `self`.
    pub fn like(self, operand: impl Operand<'a>) -> Self {
        operand.beside(self)
    }

    /// The same bits, which costs nothing for a vector.
    pub fn read_as(self, ty: Type) -> Self {
        if self.ty() == ty {
            return self;
        }
        let order = MemFlagsData::new().with_endianness(Endianness::Little);
        self.writer.term(|cursor| cursor.ins().bitcast(ty, order, self.value))
    }

    pub fn ints(self) -> Self {
        self.read_as(self.ty().as_int())
    }

    pub fn floats(self) -> Self {
        self.read_as(piece_of(if self.is_wide() { F64 } else { F32 }))
    }

    /// An operation whose type follows from that of its operand.
    pub fn unary(self, opcode: Opcode) -> Self {
        self.convert(opcode, self.ty())
    }

    /// An operation that names the type of its result.
    pub fn convert(self, opcode: Opcode, ty: Type) -> Self {
        self.writer.term(|cursor| {
            let (instruction, graph) = cursor.ins().Unary(opcode, ty, self.value);
            graph.first_result(instruction)
        })
    }

    pub fn binary(self, opcode: Opcode, other: impl Operand<'a>) -> Self {
        self.mixed(opcode, self.like(other))
    }

    fn mixed(self, opcode: Opcode, other: Self) -> Self {
        let ty = self.ty();
        self.writer.term(|cursor| {
            let (instruction, graph) = cursor.ins().Binary(opcode, ty, self.value, other.value);
            graph.first_result(instruction)
        })
    }

    /// Shifts by less than the width of a lane.
    pub fn shift(self, opcode: Opcode, count: i64) -> Self {
        let count = self.writer.term(|cursor| cursor.ins().iconst(I32, count));
        self.ints().mixed(opcode, count)
    }

    /// A scalar integer at another width.
    pub fn resize(self, ty: Type, is_signed: bool) -> Self {
        match self.ty().bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Less if is_signed => self.convert(Opcode::Sextend, ty),
            std::cmp::Ordering::Less => self.convert(Opcode::Uextend, ty),
            std::cmp::Ordering::Equal => self,
            std::cmp::Ordering::Greater => self.convert(Opcode::Ireduce, ty),
        }
    }

    pub fn fma(self, factor: Self, addend: Self) -> Self {
        self.writer.term(|cursor| cursor.ins().fma(self.value, factor.value, addend.value))
    }

    pub fn compare_ints(self, how: IntCC, other: impl Operand<'a>) -> Self {
        let other = self.like(other);
        self.writer.term(|cursor| cursor.ins().icmp(how, self.value, other.value))
    }

    pub fn compare_floats(self, how: FloatCC, other: impl Operand<'a>) -> Self {
        let other = self.like(other);
        self.writer.term(|cursor| cursor.ins().fcmp(how, self.value, other.value))
    }

    /// Signed for integers, and false for NaN.
    pub fn less(self, other: impl Operand<'a>) -> Self {
        match self.is_float() {
            true => self.compare_floats(FloatCC::LessThan, other),
            false => self.compare_ints(IntCC::SignedLessThan, other),
        }
    }

    /// `a` where this mask is set, or if this scalar is not zero; else `b`.
    pub fn select(self, a: Self, b: impl Operand<'a>) -> Self {
        if self.ty().is_vector() {
            let [chosen, other] = [a, a.like(b)].map(|term| self.like(term).value);
            a.like(self.writer.term(|cursor| cursor.ins().bitselect(self.value, chosen, other)))
        } else {
            let b = a.like(b);
            self.writer.term(|cursor| cursor.ins().select(self.value, a.value, b.value))
        }
    }

    /// `if self < other { self } else { other }` in the form that x86 has one instruction for; or, if `is_greatest`,
    /// the same with `>`.
    pub fn extreme(self, other: Self, is_greatest: bool) -> Self {
        let mask = self.like(if is_greatest { other.less(self) } else { self.less(other) });
        self.writer.term(|cursor| cursor.ins().bitselect(mask.value, self.value, other.value))
    }

    pub fn splat(self) -> Self {
        self.convert(Opcode::Splat, piece_of(self.ty()))
    }

    pub fn lane(self, lane: usize) -> Self {
        self.writer.term(|cursor| cursor.ins().extractlane(self.value, lane as u8))
    }

    pub fn with_lane(self, lane: usize, scalar: Self) -> Self {
        self.writer.term(|cursor| cursor.ins().insertlane(self.value, scalar.value, lane as u8))
    }

    /// Lane `i` is `(self ++ other)[source(i)]`.
    pub fn shuffle(self, other: Self, source: impl Fn(usize) -> usize) -> Self {
        let size = self.ty().lane_type().bytes() as usize;
        // With all its indices in the first operand, a shuffle of one register is one instruction.
        let reach = if self == other { PIECE_BYTES } else { 2 * PIECE_BYTES };
        let bytes = (0..PIECE_BYTES).map(|byte| (source(byte / size) * size + byte % size) % reach);
        if bytes.clone().eq(0..PIECE_BYTES) {
            return self;
        }
        let [a, b] = [self, other].map(|term| term.read_as(I8X16).value);
        self.like(self.writer.term(|cursor| {
            let pattern = cursor.func.dfg.immediates.push(bytes.map(|byte| byte as u8).collect());
            cursor.ins().shuffle(a, b, pattern)
        }))
    }

    /// What lies `offset` bytes after this address.
    pub fn load(self, ty: Type, offset: i32) -> Self {
        self.writer.term(|cursor| cursor.ins().load(ty, MEMORY, self.value, offset))
    }

    pub fn store(self, term: Self, offset: i32) {
        self.writer.write(|cursor| cursor.ins().store(MEMORY, term.value, self.value, offset));
    }
}

/// The vector register with lanes of type `lane`.
pub fn piece_of(lane: Type) -> Type {
    lane.by(PIECE_BYTES as u32 / lane.bytes()).expect("lanes fill a register")
}

macro_rules! operators {
    ($($name:ident $method:ident $int:ident $float:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(if self.is_float() { Opcode::$float } else { Opcode::$int }, other)
            }
        }
    )*};
}

operators! {
    Add add Iadd Fadd,
    Sub sub Isub Fsub,
    Mul mul Imul Fmul,
    Div div Udiv Fdiv,
    BitAnd bitand Band Band,
    BitOr bitor Bor Bor,
    BitXor bitxor Bxor Bxor,
}

impl ops::Shl<i64> for Term<'_> {
    type Output = Self;

    fn shl(self, count: i64) -> Self {
        self.shift(Opcode::Ishl, count)
    }
}

/// Shifts zeros in.
impl ops::Shr<i64> for Term<'_> {
    type Output = Self;

    fn shr(self, count: i64) -> Self {
        self.shift(Opcode::Ushr, count)
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Opcode::Fneg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Opcode::Bnot)
    }
}
