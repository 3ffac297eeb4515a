//! A block program: statements that touch memory, over a graph that computes what they need.
//!
//! Whatever a statement defines is an input of the graph, made in the order of the program. All shapes are constant.

use std::fmt::{self, Display, Formatter};

use seamweld_graph::{Binary, DType, Graph, Value};

/// The most elements in a block, as in Triton.
pub const MAX_BLOCK: i64 = 1 << 20;

/// What one instance in a grid does.
#[derive(Clone)]
pub struct Program {
    /// The function's name.
    pub name: String,
    /// Every value.
    pub graph: Graph,
    /// What a launch supplies.
    pub parameters: Vec<Parameter>,
    /// The instance's position along each axis of the grid, as `i32`s.
    pub ids: [Value; 3],
    /// The length of each axis of the grid.
    pub counts: [Value; 3],
    /// What it does.
    pub body: Vec<Statement>,
    /// The places in the source that can fail, as errors show them.
    pub sites: Vec<String>,
    /// Whether the operands of its `f32` products may be rounded to tf32.
    pub allows_tf32: bool,
}

/// One argument of a launch.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// What callers and errors call it.
    pub name: String,
    /// The type of the number, or of the buffer's elements.
    pub dtype: DType,
    /// The number, or how many elements the buffer has as an `i64`.
    pub value: Value,
    /// For a buffer, its declared axes. `None` is any length.
    pub shape: Option<Vec<Option<usize>>>,
}

impl Parameter {
    /// Whether a buffer of `dtype` can be passed for it. MLIR's integers have no sign.
    pub fn takes(&self, dtype: DType) -> bool {
        dtype == self.dtype
            || !dtype.is_float() && !self.dtype.is_float() && dtype.bytes() == self.dtype.bytes()
    }
}

/// Elements of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The parameter.
    pub buffer: usize,
    /// The `i64` position of each, counted in elements of the accessed type.
    pub offsets: Value,
    /// Which of them are touched. It has the shape of the offsets.
    pub mask: Option<Value>,
    /// Where the source does it.
    pub site: usize,
}

impl Access {
    /// The values that say which elements it touches.
    pub fn operands(&self) -> impl Iterator<Item = Value> + use<> {
        [self.offsets].into_iter().chain(self.mask)
    }
}

/// How an atomic access changes an element.
#[derive(Clone, Copy, Debug)]
pub enum Update {
    /// To this function of it and the operand.
    Combine(Binary),
    /// To the operand.
    Exchange,
    /// To the operand, if it has the bits of this value.
    Compare(Value),
}

/// A value that a loop hands from trip to trip.
#[derive(Clone, Copy, Debug)]
pub struct Carry {
    /// What it is at first.
    pub initial: Value,
    /// The input that stands for it in the body.
    pub inner: Value,
    /// What it is on the next trip.
    pub next: Value,
    /// The input that stands for it after the loop.
    pub result: Value,
}

/// A loop. One of at most one trip is a branch.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The `i64` input that counts from zero. It is the first input made for the loop.
    pub trip: Value,
    /// How many trips there are, as an `i64`. Without it, they go on while the first carry is true.
    pub trips: Option<Value>,
    /// What it carries.
    pub carries: Vec<Carry>,
    /// What each trip does.
    pub body: Vec<Statement>,
    /// Where the source has it.
    pub site: usize,
}

/// Something that must happen in order.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Statement {
    /// Masked elements of the result are zero.
    Load {
        access: Access,
        result: Value,
    },
    Store {
        access: Access,
        value: Value,
    },
    /// The result is what the elements were before.
    Atomic {
        access: Access,
        update: Update,
        value: Value,
        result: Value,
    },
    /// Ends the launch with an error unless the one `bool` is true.
    Assert {
        condition: Value,
        site: usize,
    },
    /// The source's own synchronisation.
    Barrier,
    Loop(Loop),
}

impl Statement {
    /// The values that it reads itself.
    pub fn operands(&self) -> Vec<Value> {
        let mut operands = match self {
            Self::Load { .. } | Self::Barrier => Vec::new(),
            Self::Atomic { update: Update::Compare(expected), value, .. } => {
                vec![*value, *expected]
            }
            Self::Store { value, .. } | Self::Atomic { value, .. } => vec![*value],
            Self::Assert { condition, .. } => vec![*condition],
            Self::Loop(Loop { trips, carries, .. }) => {
                carries.iter().flat_map(|own| [own.initial, own.next]).chain(*trips).collect()
            }
        };
        operands.extend(self.access().into_iter().flat_map(Access::operands));
        operands
    }

    /// The memory that it touches.
    pub fn access(&self) -> Option<&Access> {
        self.moved().map(|(access, _)| access)
    }

    /// That memory, and the block that it moves from or to there.
    pub(crate) fn moved(&self) -> Option<(&Access, Value)> {
        match self {
            Self::Load { access, result: value }
            | Self::Store { access, value }
            | Self::Atomic { access, value, .. } => Some((access, *value)),
            _ => None,
        }
    }
}

/// `body` and all that its loops hold, in order.
pub fn flatten(body: &[Statement]) -> Vec<&Statement> {
    let mut all = Vec::new();
    for statement in body {
        all.push(statement);
        if let Statement::Loop(inner) = statement {
            all.extend(flatten(&inner.body));
        }
    }
    all
}

impl Program {
    /// For each parameter, whether the program may write to it.
    pub fn written(&self) -> Vec<bool> {
        let mut written = vec![false; self.parameters.len()];
        for statement in flatten(&self.body) {
            if let Statement::Store { access, .. } | Statement::Atomic { access, .. } = statement {
                written[access.buffer] = true;
            }
        }
        written
    }

    /// For each parameter, the size of the widest element that it is accessed as.
    pub fn alignments(&self) -> Vec<usize> {
        let mut widest = vec![1; self.parameters.len()];
        for (access, value) in flatten(&self.body).into_iter().filter_map(Statement::moved) {
            widest[access.buffer] = self.graph.dtype(value).bytes().max(widest[access.buffer]);
        }
        widest
    }

    /// The parameter that the access at `site` touches, if there is one.
    pub fn buffer_at(&self, site: usize) -> Option<usize> {
        let mut accesses = flatten(&self.body).into_iter().filter_map(Statement::access);
        accesses.find(|access| access.site == site).map(|access| access.buffer)
    }

    /// Its loops, each before those that it holds.
    pub(crate) fn loops(&self) -> impl Iterator<Item = &Loop> {
        flatten(&self.body).into_iter().filter_map(|statement| match statement {
            Statement::Loop(inner) => Some(inner),
            _ => None,
        })
    }

    /// Whether it synchronises by itself.
    pub fn has_barriers(&self) -> bool {
        self.has(|statement| matches!(statement, Statement::Barrier))
    }

    /// Whether any statement passes `test`.
    pub fn has(&self, test: impl Fn(&Statement) -> bool) -> bool {
        flatten(&self.body).into_iter().any(test)
    }

    fn write_body(&self, out: &mut Formatter, body: &[Statement], indent: usize) -> fmt::Result {
        for statement in body {
            let (verb, result) = match statement {
                Statement::Load { result, .. } => ("load", Some(result)),
                Statement::Store { .. } => ("store", None),
                Statement::Atomic { result, .. } => ("atomic", Some(result)),
                Statement::Assert { .. } => ("assert", None),
                Statement::Barrier => ("barrier", None),
                Statement::Loop(inner) => ("loop", Some(&inner.trip)),
            };
            write!(out, "{:indent$}", "")?;
            result.iter().try_for_each(|result| write!(out, "%{} = ", result.index()))?;
            out.write_str(verb)?;
            if let Some(access) = statement.access() {
                write!(out, " {}", self.parameters[access.buffer].name)?;
            }
            statement.operands().iter().try_for_each(|own| write!(out, " %{}", own.index()))?;
            writeln!(out)?;
            if let Statement::Loop(inner) = statement {
                self.write_body(out, &inner.body, indent + 4)?;
            }
        }
        Ok(())
    }
}

impl Display for Program {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.graph)?;
        self.write_body(out, &self.body, 0)
    }
}
