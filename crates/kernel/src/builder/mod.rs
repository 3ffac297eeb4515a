//! Writes kernels, optimising as it goes.
//!
//! Every pure instruction is folded if it can be, shared with an equal one that is in scope, and
//! otherwise placed outside as many loops as its operands allow. Nothing pure traps, so that is always
//! safe. Loads, stores and checks stay where they are written.

#![forbid(unsafe_code)]

mod across;
mod block;
mod cast;
mod control;
mod copy;
mod elementwise;
mod finish;
mod lanes;
mod memory;
mod scalar;
mod term;

use rustc_hash::FxHashMap;

pub use block::Factor;
pub use copy::{Route, Streaming};
pub use memory::Address;
pub(crate) use term::Term;

use crate::Target;
use crate::block::Block;
use crate::ir::{Instruction, Kind, MAX_LANES, Op, Value};

/// An `i64` that all lanes share. Conditions are 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar(Value);

/// An address derived from a buffer or from the scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer(Value);

/// One element for each lane. `F16` and `BF16` are held as `F32`, narrow integers are extended to 32
/// bits, and `Bool` is a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector(Value);

/// A kernel under construction. A misuse, such as a value taken out of its loop, panics.
#[derive(Debug)]
pub struct Builder {
    lanes: usize,
    block: Option<Block>,
    has_fma: bool,
    /// In the order of creation; the scopes hold the order of execution.
    instructions: Vec<Instruction>,
    /// For each instruction, the scope that its value lives in.
    homes: Vec<ScopeId>,
    shared: FxHashMap<Instruction, Value>,
    /// The open scopes, outermost first.
    scopes: Vec<Scope>,
    scopes_opened: u32,
    regions: Vec<control::Region>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ScopeId {
    depth: u32,
    /// Tells apart the scopes that have had one depth.
    serial: u32,
}

#[derive(Debug)]
struct Scope {
    id: ScopeId,
    is_loop: bool,
    body: Vec<Value>,
}

impl Builder {
    /// Starts a kernel whose vectors have `lanes` lanes: a power of two up to 16.
    pub fn new(lanes: usize) -> Self {
        assert!(
            lanes.is_power_of_two() && lanes <= MAX_LANES,
            "a kernel cannot have {lanes} lanes"
        );
        let mut builder = Self::vacant(lanes);
        builder.shared.reserve(200);
        builder.open_scope(false);
        builder
    }

    /// The same for a CPU. If that lacks FMA, sums of products and polynomials round each product, which is many times
    /// faster there than rounding once.
    pub fn for_target(lanes: usize, target: Target) -> Self {
        Self { has_fma: target.has_fma, ..Self::new(lanes) }
    }

    /// A builder with no scope, which has allocated nothing.
    fn vacant(lanes: usize) -> Self {
        Self {
            lanes,
            block: None,
            has_fma: true,
            instructions: Vec::new(),
            homes: Vec::new(),
            shared: FxHashMap::default(),
            scopes: Vec::new(),
            scopes_opened: 0,
            regions: Vec::new(),
        }
    }

    /// The number of lanes in every vector.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    fn instruction(&self, value: Value) -> &Instruction {
        &self.instructions[value.index()]
    }

    fn kind(&self, vector: Vector) -> Kind {
        self.instruction(vector.0).kind
    }

    fn open_scope(&mut self, is_loop: bool) {
        let id = ScopeId { depth: self.scopes.len() as u32, serial: self.scopes_opened };
        self.scopes_opened += 1;
        self.scopes.push(Scope { id, is_loop, body: Vec::new() });
    }

    fn innermost(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel's own scope stays open")
    }

    /// The depth of the scope that `value` lives in, if that is still open.
    fn depth(&self, value: Value) -> Option<usize> {
        let home = self.homes[value.index()];
        let depth = home.depth as usize;
        self.scopes.get(depth).is_some_and(|scope| scope.id == home).then_some(depth)
    }

    fn operand_depth(&self, instruction: &Instruction) -> usize {
        let depth = |input| self.depth(input).expect("a value is used outside its loop or if");
        instruction.inputs().map(depth).max().unwrap_or(0)
    }

    fn pure(&mut self, op: Op, kind: Kind, operands: &[Value]) -> Value {
        let instruction = Instruction::new(op, kind, operands);
        if let Some(&value) = self.shared.get(&instruction)
            && self.depth(value).is_some()
        {
            return value;
        }
        let mut depth = self.operand_depth(&instruction);
        // Leaving an `if` pays only when that also leaves a loop. Leaves cost nothing anywhere.
        if !operands.is_empty() {
            depth += self.scopes[depth + 1..].iter().take_while(|scope| !scope.is_loop).count();
        }
        let value = self.place(instruction, depth);
        self.shared.insert(instruction, value);
        value
    }

    /// Appends an instruction that must stay where it is written.
    fn pinned(&mut self, instruction: Instruction) -> Value {
        let depth = self.scopes.len() - 1;
        assert!(self.operand_depth(&instruction) <= depth);
        self.place(instruction, depth)
    }

    fn place(&mut self, instruction: Instruction, depth: usize) -> Value {
        let value = Value::at(self.instructions.len());
        self.instructions.push(instruction);
        self.homes.push(self.scopes[depth].id);
        self.scopes[depth].body.push(value);
        value
    }
}
