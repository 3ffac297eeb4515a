//! From a program to a kernel, statement by statement.

mod access;
mod atomic;
mod bounds;
mod evaluate;
mod index;
mod keep;
mod layout;
mod loops;
mod nest;
mod order;
mod product;
mod runs;
mod staging;
mod tensor_cores;
mod wide_store;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use seamweld_graph::{DType, Error, Graph, Node, Op, Result, Value};
use seamweld_kernel::block::{Block, Count, WARP};
use seamweld_kernel::passes::{self, Launcher};
use seamweld_kernel::{Builder, Pointer, Scalar, Vector};

use crate::facts::{Facts, extents, is_single};
use crate::program::{Program, Statement, flatten};
use crate::{Class, Lowered, MAX_BLOCK, MULTIPLE, Machine, Proof, Variant, slot};
use access::Strided;
use bounds::Bounds;
use index::{Form, Point, Spot};
use tensor_cores::Products;

/// The most memory that one instance may keep.
const MAX_SCRATCH: usize = 1 << 30;
/// The threads of a block whose values are in global memory.
const SPILLED_THREADS: usize = 128;

const OVERFLOW: &str = "its blocks do not fit shared memory";

/// Who runs an instance, and where its blocks are.
#[derive(Clone, Copy, PartialEq)]
enum Team {
    /// One core, with scratch memory.
    Core,
    /// Threads that each hold some elements of a block, and exchange them through shared memory.
    Registers(usize),
    /// Threads that share out the loops over a workspace. This is slow, and takes blocks of any size.
    Spilled,
}

/// Where a value that has been computed is.
#[derive(Clone)]
enum Home {
    /// One integer.
    Scalar(Scalar),
    /// One element, in every lane.
    Uniform(Vector),
    /// Row-major, in the type that it is computed in.
    Memory(Pointer),
    /// Only in the vectors that are remembered.
    Registers,
    /// Still in a buffer that nothing writes. Its bounds have been checked.
    Buffer(Rc<Strided>),
    Mask(Rc<Bounds>),
}

/// What is at hand within a loop or a branch of the kernel.
#[derive(Default)]
struct Scope {
    homes: FxHashMap<Value, Home>,
    vectors: FxHashMap<(Value, Spot), Vector>,
    forms: FxHashMap<(Value, Spot), Option<Form>>,
    /// The operands of products, as tensor cores read them.
    staged: FxHashMap<staging::Operand, Pointer>,
    /// How much scratch memory was in use when it opened.
    top: usize,
}

/// What differs between attempts at one kernel.
#[derive(Clone)]
struct Attempt {
    team: Team,
    lanes: usize,
    stages: usize,
    /// The values in registers that other threads turned out to need.
    exchanged: FxHashSet<Value>,
}

struct Lowering<'p> {
    program: &'p Program,
    graph: &'p Graph,
    machine: Machine,
    variant: &'p Variant,
    facts: &'p Facts,
    products: &'p Products,
    attempt: Attempt,
    builder: Builder,
    written: Vec<bool>,
    /// In a narrow kernel, the values that follow from the deciders alone. They never leave 32 bits.
    narrow: Vec<bool>,
    scopes: Vec<Scope>,
    points: Vec<Rc<Point>>,
    spots: FxHashMap<Rc<Point>, Spot>,
    /// While an access is analysed: the condition under which the forms found so far hold.
    assumption: Option<Scalar>,
    /// The extents of that access.
    block: Vec<i64>,
    /// In the version of a loop for which every mask is true throughout.
    is_whole: bool,
    /// How the next loop along the lanes is cut.
    run: Option<runs::Run>,
    /// In the part of a loop whose stores pass the caches.
    is_streaming: bool,
    /// For each parameter, how many loops have read it in place.
    readings: Vec<usize>,
    /// The program's loops that are open, outermost first.
    loops: Vec<&'p crate::Loop>,
    /// The buffers that have been touched since the last barrier, and whether they were written.
    touched: Vec<(usize, bool)>,
    /// The loads that run some trips ahead.
    ahead: Vec<Value>,
    top: usize,
    peak: usize,
    /// Why this attempt cannot work.
    obstacle: Option<&'static str>,
}

pub fn can_compute(node: &Node) -> bool {
    let count =
        node.shape.iter().try_fold(1_i64, |count, size| count.checked_mul(size.as_constant()?));
    let is_known = !matches!(
        node.op,
        Op::Scatter { .. }
            | Op::Sort { .. }
            | Op::Pack
            | Op::Call
            | Op::Carry(_)
            | Op::Slice(_)
            | Op::Repeat { .. }
    );
    // A sort compares all pairs, but keeps no block of them.
    is_known && count.is_some_and(|count| (1..=64 * MAX_BLOCK).contains(&count))
}

pub fn lower(program: &Program, machine: Machine, variant: &Variant) -> Result<Lowered> {
    let attempt = |team, lanes| Attempt { team, lanes, stages: 0, exchanged: <_>::default() };
    let in_memory = |attempt| {
        let (facts, products) = (Facts::gather(program, false), Products::default());
        Lowering::new(program, machine, variant, &facts, &products, attempt).run().0
    };
    let lowered = match machine {
        Machine::Cpu(target) => in_memory(attempt(Team::Core, target.vector_bytes / 4)).and_then(
            |lowered| match lowered.kernel.vector_bytes() > target.vector_bytes {
                true => in_memory(attempt(Team::Core, target.vector_bytes / 8)),
                false => Ok(lowered),
            },
        ),
        Machine::Gpu { may_retry, .. } => {
            in_registers(program, machine, variant).or_else(|obstacle| match obstacle {
                OVERFLOW if !may_retry => Err(obstacle),
                _ => in_memory(attempt(Team::Spilled, 4)),
            })
        }
    };
    lowered.map_err(|obstacle| {
        Error::unsupported(format!("'{}' cannot be compiled: {obstacle}", program.name))
    })
}

fn in_registers(
    program: &Program,
    machine: Machine,
    variant: &Variant,
) -> Result<Lowered, &'static str> {
    let Machine::Gpu { shared_bytes, warps, stages, may_retry, .. } = machine else {
        unreachable!("only a GPU has a team")
    };
    let mut facts = Facts::gather(program, true);
    let products = Products::find(program, &mut facts);
    let (threads, lanes) = products.team().unwrap_or_else(|| layout::team(program, variant, warps));
    let mut attempt = Attempt {
        team: Team::Registers(threads),
        lanes,
        stages: stages.unwrap_or(4).min(8),
        exchanged: <_>::default(),
    };
    loop {
        let (lowered, exchanged) =
            Lowering::new(program, machine, variant, &facts, &products, attempt.clone()).run();
        match lowered? {
            _ if exchanged.len() > attempt.exchanged.len() => attempt.exchanged = exchanged,
            lowered if lowered.scratch_bytes <= shared_bytes => return Ok(lowered),
            _ if may_retry && attempt.stages > 1 && products.team().is_some() => {
                attempt.stages -= 1
            }
            _ => return Err(OVERFLOW),
        }
    }
}

/// The type in which `dtype` is kept in scratch memory.
fn held(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        _ if dtype.bytes() < 4 => DType::I32,
        _ => dtype,
    }
}

impl<'p> Lowering<'p> {
    fn new(
        program: &'p Program,
        machine: Machine,
        variant: &'p Variant,
        facts: &'p Facts,
        products: &'p Products,
        attempt: Attempt,
    ) -> Self {
        let mut multiples = vec![1; slot::parameter(program.parameters.len())];
        multiples[slot::WORKSPACE] = MULTIPLE;
        for (index, parameter) in program.parameters.iter().enumerate() {
            if let (None, Class::Multiple(multiple)) = (&parameter.shape, variant.classes[index]) {
                multiples[slot::parameter(index)] = multiple;
            }
        }
        let is_narrow = variant.proof == Proof::Narrow;
        let is_short = |(parameter, is_written): (&crate::Parameter, bool)| {
            !is_written || parameter.dtype.is_half()
        };
        let is_coarse = program.parameters.iter().zip(program.written()).all(is_short);
        let block = |threads| Block {
            threads,
            residents: if is_narrow && products.suits_two(threads) { 2 } else { 1 },
            multiples,
            is_narrow,
            is_coarse,
            ..Block::default()
        };
        let builder = match (machine, attempt.team) {
            (Machine::Cpu(target), _) => Builder::for_target(attempt.lanes, target),
            (_, Team::Registers(threads)) => Builder::for_block(attempt.lanes, block(threads)),
            _ => Builder::for_block(attempt.lanes, block(SPILLED_THREADS)),
        };
        Self {
            program,
            graph: &program.graph,
            machine,
            variant,
            facts,
            products,
            attempt,
            builder,
            written: program.written(),
            narrow: if is_narrow { program.decided() } else { vec![false; program.graph.len()] },
            scopes: vec![Scope::default()],
            points: Vec::new(),
            spots: <_>::default(),
            assumption: None,
            block: Vec::new(),
            is_whole: false,
            run: None,
            is_streaming: false,
            readings: vec![0; program.parameters.len()],
            loops: Vec::new(),
            touched: Vec::new(),
            ahead: Vec::new(),
            top: 0,
            peak: 0,
            obstacle: None,
        }
    }

    fn run(mut self) -> (Result<Lowered, &'static str>, FxHashSet<Value>) {
        self.bind_arguments();
        self.statements(&self.program.body);
        let Attempt { team, lanes, stages, exchanged } = self.attempt;
        if let Some(obstacle) =
            self.obstacle.or((self.peak > MAX_SCRATCH).then_some("its blocks take over 1 GiB"))
        {
            return (Err(obstacle), exchanged);
        }
        let (mut kernel, has_tensor_cores) =
            (self.builder.finish(), self.products.team().is_some());
        let (scratch_bytes, workspace_bytes, summary) = match team {
            Team::Core => (self.peak, 0, format!("{lanes} lanes")),
            Team::Spilled => {
                (0, self.peak, format!("{SPILLED_THREADS} threads with blocks in global memory"))
            }
            Team::Registers(threads) => {
                let lowered = passes::lower(
                    kernel,
                    Launcher { tiles: Count::Constant(1), blocks: 1, registers: 0 },
                );
                kernel = lowered.kernel;
                let products = if has_tensor_cores {
                    format!(", tensor cores, up to {stages} stages")
                } else {
                    String::new()
                };
                (
                    lowered.scratch_bytes,
                    0,
                    format!("{} warps of {lanes} lanes{products}", threads / WARP),
                )
            }
        };
        (Ok(Lowered { kernel, scratch_bytes, workspace_bytes, summary }), exchanged)
    }

    fn bind_arguments(&mut self) {
        let (tile, first) = (self.builder.tile(), self.builder.argument(slot::FIRST));
        let mut rest = self.builder.add(tile, first);
        for axis in 0..3 {
            let count = if axis < self.variant.axes {
                self.builder.argument(slot::GRID + axis)
            } else {
                self.int(1)
            };
            let quotient = if axis + 1 < self.variant.axes {
                self.builder.div(rest, count)
            } else {
                self.int(0)
            };
            let multiple = self.builder.mul(quotient, count);
            let mut id = self.builder.sub(rest, multiple);
            if axis + 1 < self.variant.axes {
                id = self.confined(id, count);
            }
            self.settle(self.program.ids[axis], Home::Scalar(id));
            self.settle(self.program.counts[axis], Home::Scalar(count));
            rest = quotient;
        }
        for (index, parameter) in self.program.parameters.iter().enumerate() {
            let (bits, dtype) = (self.builder.argument(slot::parameter(index)), parameter.dtype);
            let home = match self.variant.classes[index] {
                _ if parameter.shape.is_some() => Home::Scalar(self.length(index, dtype)),
                _ if dtype.is_float() => {
                    let integers =
                        [DType::U16, DType::U32, DType::U64][dtype.bytes().ilog2() as usize - 1];
                    let bits = self.builder.splat(integers, bits);
                    Home::Uniform(self.builder.bitcast(integers, dtype, bits))
                }
                Class::One => Home::Scalar(self.int(1)),
                // Through a vector, its arithmetic stays wide.
                _ if self.variant.proof == Proof::Narrow
                    && !self.narrow[parameter.value.index()] =>
                {
                    Home::Uniform(self.builder.splat(dtype, bits))
                }
                _ => Home::Scalar(bits),
            };
            self.settle(parameter.value, home);
        }
    }

    fn statements(&mut self, body: &'p [Statement]) {
        for statement in body {
            if self.obstacle.is_some() {
                return;
            }
            if let Statement::Loop(inner) = statement {
                self.repeat(inner);
                continue;
            }
            self.prepare(&statement.operands());
            self.order(statement);
            match *statement {
                Statement::Load { access, result } => {
                    self.load(access, result);
                    if self.facts[result].is_kept && !is_single(self.graph, result) {
                        self.spill(result);
                    }
                }
                Statement::Store { access, value } => self.store(access, value),
                Statement::Atomic { access, update, value, result } => {
                    self.atomic(access, update, value, result)
                }
                Statement::Assert { .. } if self.variant.proof != Proof::Nothing => {}
                Statement::Assert { condition, site } => {
                    let (ok, zero) = (self.scalar(condition), self.int(0));
                    self.builder.check(ok, site as u32, zero);
                }
                Statement::Barrier => self.barrier(),
                Statement::Loop(_) => unreachable!("it was lowered above"),
            }
        }
    }

    fn home(&self, value: Value) -> Option<&Home> {
        self.scopes.iter().rev().find_map(|scope| scope.homes.get(&value))
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel's own scope stays open")
    }

    fn settle(&mut self, value: Value, home: Home) {
        self.scope().homes.insert(value, home);
    }

    /// Runs `body`, and then forgets what it computed.
    fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(Scope { top: self.top, ..Scope::default() });
        let result = body(self);
        self.top = self.scopes.pop().expect("it was just opened").top;
        result
    }

    /// What `body` gives if `condition` holds, and else `otherwise`.
    fn when(
        &mut self,
        condition: Scalar,
        otherwise: &[Vector],
        body: impl FnOnce(&mut Self) -> Vec<Vector>,
    ) -> Vec<Vector> {
        if self.builder.known(condition) == Some(0) {
            return otherwise.to_vec();
        }
        self.builder.begin_if(condition, otherwise);
        let values = self.scoped(body);
        self.builder.end_if(&values)
    }

    fn only_if(&mut self, condition: Scalar, body: impl FnOnce(&mut Self)) {
        self.when(condition, &[], |own| {
            body(own);
            Vec::new()
        });
    }

    /// Runs `body` on one thread of the team.
    fn alone(&mut self, body: impl FnOnce(&mut Self)) {
        let (thread, one) = (
            if self.attempt.team == Team::Core { self.int(0) } else { self.builder.thread() },
            self.int(1),
        );
        let is_first = self.builder.less(thread, one);
        self.only_if(is_first, body);
    }

    fn extents(&self, value: Value) -> Vec<i64> {
        extents(self.graph, value)
    }

    fn int(&mut self, number: i64) -> Scalar {
        self.builder.int(number)
    }

    /// The values that the statements in `body` read.
    fn read_by(body: &[Statement]) -> Vec<Value> {
        flatten(body).into_iter().flat_map(Statement::operands).collect()
    }
}
