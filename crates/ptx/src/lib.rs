//! Translates the kernel of a block into PTX, which NVIDIA's driver compiles.
//!
//! Each lane of a vector becomes a register, so shuffles cost nothing, and lanes that hold the same
//! register are computed once. Accesses are as wide as the alignment that can be proved.

#![forbid(unsafe_code)]

mod ahead;
mod checks;
mod code;
mod control;
mod dot;
mod lanes;
mod memory;
mod ring;
mod scalar;
mod woven;

use std::cell::OnceCell;

use rustc_hash::FxHashMap;
use seamweld_kernel::block::{Block, BlockOp, View};
use seamweld_kernel::ir::{Instruction, Op, Value};
use seamweld_kernel::{DType, Kernel};

use code::{Class, Code, Register, define, emit};
use memory::Pointer;
use scalar::Scalar;
pub use woven::super_kernel;

/// The instructions that PTX may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// Runs on every card from Ampere on.
    Sm80,
    /// Runs on Hopper alone, whose tensor cores read shared memory themselves.
    Sm90a,
}

impl Architecture {
    /// NVIDIA's name for it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm80 => "sm_80",
            Self::Sm90a => "sm_90a",
        }
    }

    /// Whether it has fetches, rings and crews.
    pub const fn has_fetches(self) -> bool {
        matches!(self, Self::Sm90a)
    }

    /// Whether a kernel may be launched before the one that it follows has ended. It then waits itself.
    pub const fn overlaps_launches(self) -> bool {
        matches!(self, Self::Sm90a)
    }
}

/// The 64-bit words of an entry's one parameter.
///
/// The first is the address of a fault record, and the second a tag. The first check to fail writes
/// two words to a record that starts as zeros: the tag plus its code plus one, and its detail. Its thread
/// stores nothing more, and the others go on. Then come the buffers' addresses, and then the arguments.
/// A kernel that fetches also has a tensor map for each view, from [`Self::map_start`] on.
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    /// How many buffers the kernel names.
    pub buffers: usize,
    /// How many arguments it names.
    pub arguments: usize,
}

impl Parameters {
    /// The words before the first buffer.
    pub const HEADER: usize = 2;

    /// The parameter of `kernel`.
    pub fn of(kernel: &Kernel) -> Self {
        let mut counts = Self { buffers: 0, arguments: 0 };
        for instruction in kernel.instructions() {
            match instruction.op {
                Op::Buffer(slot) => counts.buffers = counts.buffers.max(slot as usize + 1),
                Op::Argument(slot) => counts.arguments = counts.arguments.max(slot as usize + 1),
                _ => {}
            }
        }
        counts
    }
}

/// One module with an entry for each of the named kernels. A block's number is its tile, and its
/// dynamic shared memory is the scratch memory.
///
/// # Panics
/// If a kernel is not that of a block, or has not been through the passes that it needs.
pub fn module<'a>(
    kernels: impl IntoIterator<Item = (&'a str, &'a Kernel)>,
    architecture: Architecture,
) -> String {
    let mut text = format!(
        ".version 8.0\n.target {}\n.address_size 64\n\n.extern .shared .align 1024 .b8 scratch[];\n",
        architecture.name()
    );
    for (name, kernel) in kernels {
        text += &Emitter::new(kernel, architecture).entry(name);
    }
    text
}

/// How a value of the kernel is held.
#[derive(Clone, Default)]
enum Held {
    #[default]
    Nothing,
    Scalar(Scalar),
    Pointer(Pointer),
    Vector(Vec<Register>),
    Ring(ring::Position),
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    block: &'a Block,
    architecture: Architecture,
    parameters: Parameters,
    views: Vec<View>,
    /// The size of the crew whose code this is.
    crew_threads: Option<u16>,
    /// Whether this is a part of a super kernel, and not an entry.
    is_woven: bool,
    has_asynchronous_dots: OnceCell<bool>,
    failure: Option<checks::Failure>,
    code: Code,
    values: Vec<Held>,
    /// How often each value is an operand.
    uses: Vec<u32>,
    /// The positions of the heads of the open regions.
    regions: Vec<usize>,
    halves: FxHashMap<Register, lanes::Half>,
}

impl<'a> Emitter<'a> {
    fn new(kernel: &'a Kernel, architecture: Architecture) -> Self {
        let mut uses = vec![0; kernel.instructions().len()];
        let operands = kernel.instructions().iter().flat_map(Instruction::inputs);
        operands.for_each(|operand| uses[operand.index()] += 1);
        Self {
            kernel,
            block: kernel.block.as_ref().expect("only the kernel of a block becomes PTX"),
            architecture,
            parameters: Parameters::of(kernel),
            views: kernel.views(),
            crew_threads: None,
            is_woven: false,
            has_asynchronous_dots: OnceCell::new(),
            failure: None,
            code: Code::new(),
            values: Vec::with_capacity(uses.len()),
            uses,
            regions: Vec::new(),
            halves: FxHashMap::default(),
        }
    }

    /// The kernel's instructions, each after what `before` adds.
    fn body(&mut self, mut before: impl FnMut(&mut Self, &Instruction)) {
        self.begin_checks();
        for instruction in self.kernel.instructions() {
            before(self, instruction);
            let held = self.instruction(instruction);
            self.values.push(held);
        }
        self.code.label(format_args!("left"));
        self.end_checks();
    }

    fn entry(mut self, name: &str) -> String {
        self.prefetch_tensor_maps();
        match self.architecture.overlaps_launches() {
            true => self.overlapped_body(),
            false => self.body(|_, _| ()),
        }
        let Block { threads, residents, .. } = self.block;
        let Parameters { buffers, arguments } = self.parameters;
        let (alignment, bytes) = match self.views.len() {
            0 => (8, 8 * (Parameters::HEADER + buffers + arguments)),
            views => (64, 8 * self.parameters.map_start(views)),
        };
        format!(
            "\n.visible .entry {name}(.param .align {alignment} .b8 words[{bytes}])\n\
             .reqntid {threads}\n.minnctapersm {}\n{{\n{}  ret;\n}}\n",
            residents.max(&1),
            self.code
        )
    }

    fn instruction(&mut self, instruction: &Instruction) -> Held {
        let operand = |slot| instruction.operand(slot);
        match instruction.op {
            Op::Int(value) => Held::Scalar(Scalar::constant(value)),
            Op::Argument(slot) => Held::Scalar(self.argument(slot as usize)),
            Op::Tile => {
                Held::Scalar(self.special(if self.is_woven { "%tile" } else { "%ctaid.x" }))
            }
            Op::Scalar(op) => Held::Scalar(self.arithmetic(op, operand(0), operand(1))),
            Op::Choose => Held::Scalar(self.choose(operand(0), operand(1), operand(2))),
            Op::FirstLane(dtype) => {
                Held::Scalar(self.widen_element(dtype, self.lanes(operand(0))[0]))
            }
            Op::Any => Held::Scalar(self.any(operand(0))),
            Op::Buffer(slot) => Held::Pointer(self.buffer(slot as usize)),
            Op::Scratch => Held::Pointer(self.scratch()),
            Op::Advance => {
                Held::Pointer(self.advance(self.pointer(operand(0)), self.scalar(operand(1))))
            }
            Op::Load(access) => self.load(access, instruction),
            Op::Carry => Held::Vector(self.copy_of(&self.lanes(operand(0)))),
            Op::Yield => Held::Vector(self.lanes(operand(0))),
            Op::Loop { .. } | Op::If => self.begin_region(instruction),
            Op::Block(op) => self.block_op(op, instruction),
            _ if instruction.kind.is_vector() => Held::Vector(self.vector(instruction)),
            op => {
                match op {
                    Op::Store(access) => self.store(access, instruction),
                    Op::Check(code) => self.check(code, operand(0), operand(1)),
                    Op::End => self.end_region(),
                    Op::Prefetch(offset, _) => self.prefetch_line(operand(0), offset),
                    _ => unreachable!("{op:?} has a value"),
                }
                Held::Nothing
            }
        }
    }

    fn block_op(&mut self, op: BlockOp, instruction: &Instruction) -> Held {
        let operand = |slot| instruction.operand(slot);
        match op {
            BlockOp::Thread => return Held::Scalar(Scalar::new(self.thread(), 0)),
            BlockOp::Exchange => return Held::Vector(self.exchange(operand(0), operand(1))),
            BlockOp::Dot(dot) => return Held::Vector(self.dot(dot, instruction)),
            BlockOp::Part(number) => {
                let (lanes, all) = (self.kernel.lanes(), self.lanes(operand(0)));
                return Held::Vector(all[usize::from(number) * lanes..][..lanes].to_vec());
            }
            BlockOp::Clock => {
                let time = define!(self, Class::Double, "mov.u64", "%globaltimer");
                return Held::Scalar(Scalar::new(time, 0));
            }
            BlockOp::Ballot => {
                let vote = self.truth(self.scalar(operand(0)));
                let bits = define!(self, Class::Word, "vote.sync.ballot.b32", vote, -1);
                return Held::Scalar(self.widen_element(DType::U32, bits));
            }
            BlockOp::Ring(ring) => return Held::Ring(self.ring(ring, operand(0))),
            BlockOp::Cursor => return Held::Pointer(self.cursor(self.position(operand(0)))),
            BlockOp::Claim | BlockOp::Publish | BlockOp::Take | BlockOp::Release(_) => {
                self.signal(op, self.position(operand(0)))
            }
            BlockOp::Fetch(fetch) => self.fetch_lines(fetch, instruction),
            BlockOp::Crew { threads, registers } => self.crew(threads, registers),
            BlockOp::Leave => emit!(self, "bra left"),
            BlockOp::Shared { .. }
            | BlockOp::Stage { .. }
            | BlockOp::Staged
            | BlockOp::Handover { .. } => {
                panic!("the kernel has not been through the passes")
            }
            BlockOp::Report(code) => self.report_unless(code, operand(0), operand(1), false),
            BlockOp::Atomic(atomic) => return Held::Vector(self.atomic(atomic, instruction)),
            BlockOp::Bundle => {}
            BlockOp::Fence => emit!(self, "fence.acq_rel.sys"),
            BlockOp::Barrier => self.barrier(),
            BlockOp::Copy(bytes) => self.copy(bytes.into(), [0, 1, 2].map(operand)),
            BlockOp::Commit => emit!(self, "cp.async.commit_group"),
            BlockOp::AwaitCopies(pending) => emit!(self, "cp.async.wait_group {pending}"),
            BlockOp::AwaitDots(pending) => self.await_dots(pending),
        }
        Held::Nothing
    }

    fn parameter(&mut self, class: Class, word: usize) -> Register {
        let (space, start) = if self.is_woven { ("shared", "%words") } else { ("param", "words") };
        define!(self, class, "ld.{space}.{class}", format_args!("[{start}+{}]", 8 * word))
    }

    /// The number of this thread among those of its tile.
    fn thread(&mut self) -> Register {
        define!(self, Class::Word, "mov.u32", if self.is_woven { "%member" } else { "%tid.x" })
    }

    fn scalar(&self, value: Value) -> Scalar {
        let Held::Scalar(scalar) = self.values[value.index()] else { unreachable!("verified") };
        scalar
    }

    fn pointer(&self, value: Value) -> Pointer {
        let Held::Pointer(pointer) = self.values[value.index()] else { unreachable!("verified") };
        pointer
    }

    fn position(&self, value: Value) -> ring::Position {
        let Held::Ring(position) = self.values[value.index()] else { unreachable!("it is a ring") };
        position
    }

    fn lanes(&self, value: Value) -> Vec<Register> {
        let Held::Vector(lanes) = &self.values[value.index()] else { unreachable!("verified") };
        lanes.clone()
    }

    fn copy_of(&mut self, registers: &[Register]) -> Vec<Register> {
        let copy = |source: &Register| {
            let class = source.class;
            define!(self, class, "mov.{class}", source)
        };
        registers.iter().map(copy).collect()
    }
}
