//! Runs a function's operations symbolically, building a graph.
//!
//! One importer serves tensors and kernels, so each operation is written once. In a kernel the graph's values are
//! blocks, and what touches the caller's memory becomes a [`Statement`]. Calls are inlined. A local buffer is a
//! variable that holds a value.

mod call;
mod cast;
mod constant;
mod control;
mod elementwise;
pub(crate) mod entry;
mod hivm;
mod linalg;
mod memref;
mod parallel;
mod pointer;
mod reduce;
mod slice;
mod tensor;
mod torch;
mod triton;
mod window;

use rustc_hash::FxHashMap;
use seamweld_aten as aten;
use seamweld_graph::{DType, Error, Folder, Graph, Literal, Result, Size, Value, ensure};
use seamweld_triton::{MAX_BLOCK, Statement};

use crate::syntax::{Attribute, Block, DYNAMIC, MAX_OPERATIONS, Name, Operation, Type};
use crate::{Function, Strictness};

/// What an SSA value stands for.
#[derive(Clone)]
enum Item {
    /// A tensor, or a scalar as one of rank 0.
    Tensor(Value),
    /// A tensor with undefined contents: zeros, or the identity of what is accumulated into it.
    Empty(Value),
    /// A block of which only the start of each axis counts, with those lengths.
    Partial(Value, Vec<Index>),
    Pointer(pointer::Pointer),
    Window(pointer::Window),
    Memref(memref::Memref),
    /// One of Torch's numbers.
    Number(Value),
    List(Vec<Item>),
    Literal(aten::Argument),
    /// What MLIR leaves undefined. Only using it is a mistake.
    Poison(Error),
}

/// A size or an offset.
#[derive(Clone, PartialEq)]
enum Index {
    Known(Size),
    /// An `i64` that a kernel computes as it runs.
    Late(Value),
}

/// What a kernel has beyond a graph.
struct Effects {
    body: Vec<Statement>,
    sites: Vec<String>,
    ids: [Value; 3],
    counts: [Value; 3],
    /// Whether each `f32` product so far may use tf32.
    allows_tf32: bool,
}

struct Importer<'a> {
    function: &'a Function,
    strictness: Strictness,
    graph: Graph,
    folder: Folder<'a>,
    items: FxHashMap<Name, Item>,
    /// The contents of each local buffer.
    locals: Vec<Value>,
    /// The local buffers that have been given raw addresses.
    addresses: FxHashMap<String, Item>,
    effects: Option<Effects>,
    /// In a region whose scalars stand for all the points of some axes: those.
    domain: Option<Vec<Size>>,
    /// The operations being imported, outermost first.
    stack: Vec<&'a Operation>,
    steps: usize,
    /// Whether the error on its way out shows its place already.
    is_error_placed: bool,
}

/// How deep calls and regions may nest once inlined.
const MAX_NESTING: usize = 100;

fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(Error::unsupported(format!("{what} is not supported")))
}

fn unknown<T>() -> Result<T> {
    unsupported("this operation")
}

fn missing(name: &str) -> Error {
    Error::invalid(format!("the attribute '{name}' is missing or malformed"))
}

/// A list of integers that an attribute must hold.
fn ints(op: &Operation, name: &str) -> Result<Vec<i64>> {
    let attribute = op.attribute(name).ok_or_else(|| missing(name))?;
    attribute.ints().or_else(|| Some(vec![attribute.int()?])).ok_or_else(|| missing(name))
}

fn int(op: &Operation, name: &str) -> Result<i64> {
    op.attribute(name).and_then(Attribute::int).ok_or_else(|| missing(name))
}

/// Distinct axes of a tensor of `rank`. Negative ones count from the end.
fn axes(op: &Operation, name: &str, rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for axis in ints(op, name)? {
        let own = if axis < 0 { axis.saturating_add(rank as i64) } else { axis } as usize;
        ensure!(own < rank && !axes.contains(&own), "{name} cannot hold {axis} for {rank} axes");
        axes.push(own);
    }
    Ok(axes)
}

fn axis(op: &Operation, name: &str, rank: usize) -> Result<usize> {
    let [axis] = axes(op, name, rank)?[..] else { return Err(missing(name)) };
    Ok(axis)
}

fn operand(op: &Operation, position: usize) -> Result<Name> {
    let missing = || Error::invalid(format!("operand {position} is missing"));
    op.operands.get(position).copied().ok_or_else(missing)
}

/// The operands from `position` on.
fn operands_from(op: &Operation, position: usize) -> &[Name] {
    op.operands.get(position..).unwrap_or_default()
}

fn result_type(op: &Operation) -> Result<&Type> {
    op.types.first().ok_or_else(|| Error::invalid("the result's type is missing"))
}

fn block(op: &Operation, region: usize) -> Result<&Block> {
    let block = op.regions.get(region).and_then(|region| region.first());
    block.ok_or_else(|| Error::invalid("a region is missing"))
}

fn one(value: Result<Value>) -> Result<Vec<Item>> {
    Ok(vec![Item::Tensor(value?)])
}

impl<'a> Importer<'a> {
    /// Runs `action` for `op`, at which an error then points unless it points at something inside.
    fn within<T>(
        &mut self,
        op: &'a Operation,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.steps += 1;
        self.stack.push(op);
        let outcome = if self.steps > MAX_OPERATIONS {
            unsupported(format!("a function that expands to over {MAX_OPERATIONS} operations"))
        } else if self.stack.len() > MAX_NESTING {
            unsupported(format!("nesting calls and regions over {MAX_NESTING} deep"))
        } else {
            action(self)
        };
        self.stack.pop();
        outcome.map_err(|error| match std::mem::replace(&mut self.is_error_placed, true) {
            true => error,
            false => Error::new(error.kind(), self.function.point(op, &error.to_string())),
        })
    }

    fn step(&mut self, op: &'a Operation) -> Result<()> {
        self.within(op, |importer| {
            for (name, claimed) in &op.claims {
                importer.check(&importer.item(*name)?, claimed, "an operand")?;
            }
            if importer.domain.is_none() {
                importer.graph.set_origin(op.name.as_str().into());
            }
            let results = importer.dispatch(op)?;
            let (count, wanted) = (results.len(), op.results.len());
            ensure!(count == wanted || wanted == 0, "it has {count} results, not {wanted}");
            for (result, declared) in results.iter().zip(&op.types) {
                importer.check(result, declared, "the result")?;
            }
            importer.items.extend(op.results.iter().copied().zip(results));
            Ok(())
        })
    }

    fn dispatch(&mut self, op: &'a Operation) -> Result<Vec<Item>> {
        let (dialect, name) = op.name.split_once('.').unwrap_or_default();
        match dialect {
            "arith" | "math" | "mathExt" | "index" => self.arithmetic(op, name),
            "affine" => self.affine(op, name),
            "tensor" => self.tensor_operation(op, name),
            "linalg" | "hfusion" => self.structured(op, name),
            "hivm" => self.hivm(op, name.trim_start_matches("hir.")),
            "memref" | "memref_ext" | "bufferization" => self.memref_operation(op, name),
            "scf" | "scope" | "func" | "cf" => self.control(op, name),
            "torch" | "torch_c" => self.torch(op, name),
            "tt" => self.triton(op, name),
            "gpu" | "ttg" if name == "barrier" => {
                self.emit(Statement::Barrier).map(|()| Vec::new())
            }
            "ub" if name == "poison" => Ok(vec![self.undefined(op)?]),
            "builtin" if name == "unrealized_conversion_cast" => self.items(&op.operands),
            "annotation" | "symbol" => {
                Ok(vec![Item::Literal(aten::Argument::None); op.results.len()])
            }
            "llvm" if name == "intr.assume" => Ok(Vec::new()),
            _ => unknown(),
        }
    }

    /// Refuses an item that does not have the type that the text gives it.
    fn check(&mut self, item: &Item, declared: &Type, role: &str) -> Result<()> {
        let (Item::Tensor(value) | Item::Empty(value)) = *item else { return Ok(()) };
        let (Type::Scalar(dtype), Some(lengths)) = (declared.element(), declared.shape()) else {
            return Ok(());
        };
        let node = self.graph.node(value).clone();
        let mut fits = |(own, &length): (&Size, &i64)| {
            length == DYNAMIC || self.graph.guards.equal(own, &length.into())
        };
        let has_shape = self.domain.is_some() && lengths.is_empty()
            || node.shape.len() == lengths.len() && node.shape.iter().zip(lengths).all(&mut fits);
        let found = Vec::from_iter(node.shape.iter().map(|size| self.graph.guards.hint(size)));
        ensure!(
            node.dtype == *dtype && has_shape,
            "{role} is declared as {declared}, but it is {}{found:?}",
            node.dtype
        );
        Ok(())
    }

    fn item(&self, name: Name) -> Result<Item> {
        let found = self.items.get(&name).cloned();
        found.ok_or_else(|| Error::invalid("an operand is not defined where it is used"))
    }

    fn items(&self, names: &[Name]) -> Result<Vec<Item>> {
        names.iter().map(|name| self.item(*name)).collect()
    }

    /// The elements of an item, and the lengths that count if not all do.
    fn padded(&mut self, item: &Item) -> Result<(Value, Option<Vec<Index>>)> {
        match item {
            Item::Tensor(value) | Item::Empty(value) | Item::Number(value) => Ok((*value, None)),
            Item::Partial(value, lengths) => Ok((*value, Some(lengths.clone()))),
            Item::Memref(memref) => self.read(memref, None).and_then(|item| self.padded(&item)),
            Item::Poison(error) => Err(error.clone()),
            _ => Err(Error::invalid("an operand is neither a number nor a tensor of numbers")),
        }
    }

    fn whole(&mut self, item: &Item) -> Result<Value> {
        match self.padded(item)? {
            (value, None) => Ok(value),
            _ => unsupported("this operation on a block whose size is computed"),
        }
    }

    fn value(&mut self, name: Name) -> Result<Value> {
        self.whole(&self.item(name)?)
    }

    fn values(&mut self, names: &[Name]) -> Result<Vec<Value>> {
        names.iter().map(|name| self.value(*name)).collect()
    }

    fn argument(&mut self, op: &Operation, position: usize) -> Result<Value> {
        self.value(operand(op, position)?)
    }

    fn shape(&self, value: Value) -> Vec<Size> {
        self.graph.shape(value).to_vec()
    }

    fn number(&mut self, dtype: DType, number: i64) -> Result<Value> {
        self.graph.literal(Literal::from_i64(dtype, number))
    }

    fn zeros(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        self.graph.full(shape, Literal::from_i64(dtype, 0))
    }

    fn index(&mut self, value: Value) -> Result<Index> {
        let is_scalar = self.graph.rank(value) == 0 && self.graph.dtype(value).is_integer();
        ensure!(is_scalar, "a size or an offset must be one integer");
        if self.effects.is_some() && !self.folder.is_static(&self.graph, value) {
            return self.graph.cast(value, DType::I64).map(Index::Late);
        }
        Ok(Index::Known(self.folder.sizes(&mut self.graph, value)?.remove(0)))
    }

    fn index_value(&mut self, index: &Index) -> Result<Value> {
        match index {
            Index::Known(size) => self.graph.size(size),
            Index::Late(value) => Ok(*value),
        }
    }

    fn size(&mut self, value: Value) -> Result<Size> {
        self.index(value)?.size()
    }

    /// A number that decides what the graph is.
    fn fixed(&mut self, value: Value) -> Result<i64> {
        let value = self.graph.cast(value, DType::I64)?;
        self.size(value).map(|size| self.graph.guards.fix(&size))
    }

    /// `list` with each [`DYNAMIC`] replaced by the next of `operands`.
    fn mixed(&mut self, list: &[i64], operands: &mut &[Name]) -> Result<Vec<Index>> {
        let index = |&number: &i64| match number {
            DYNAMIC => {
                let name = operands.split_off_first();
                let name = name.ok_or_else(|| Error::invalid("a dynamic size has no operand"))?;
                self.value(*name).and_then(|value| self.index(value))
            }
            _ => Ok(Index::Known(number.into())),
        };
        list.iter().map(index).collect()
    }

    /// The result's shape, whose open axes are given by `operands`.
    fn declared_shape(&mut self, op: &Operation, mut operands: &[Name]) -> Result<Vec<Size>> {
        let Some(lengths) = result_type(op)?.shape() else { return unsupported("an unknown rank") };
        self.mixed(lengths, &mut operands)?.into_iter().map(Index::size).collect()
    }

    fn undefined(&mut self, op: &Operation) -> Result<Item> {
        let shape = self.declared_shape(op, &op.operands)?;
        self.zeros(result_type(op)?.dtype()?, &shape).map(Item::Empty)
    }

    fn effects(&mut self) -> Result<&mut Effects> {
        self.effects.as_mut().map_or_else(|| unsupported("this operation outside a kernel"), Ok)
    }

    fn emit(&mut self, statement: Statement) -> Result<()> {
        self.effects().map(|effects| effects.body.push(statement))
    }

    /// The current operation as a place that can fail at run time. The launch fills in `{}`.
    fn site(&mut self, message: &str) -> Result<usize> {
        let op = self.stack.last().expect("an operation is being imported");
        let text = self.function.point(op, message);
        let sites = &mut self.effects()?.sites;
        sites.push(text);
        Ok(sites.len() - 1)
    }

    /// A value that a statement defines.
    fn given(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        let count = self.graph.guards.hint(&shape.iter().product());
        if count > MAX_BLOCK {
            return unsupported(format!("a block of over {MAX_BLOCK} elements"));
        }
        self.graph.input(format!("v{}", self.graph.len()), dtype, shape)
    }

    fn assert(&mut self, condition: Value, message: &str) -> Result<()> {
        let every = Vec::from_iter(0..self.graph.rank(condition));
        let condition = self.graph.cast(condition, DType::Bool)?;
        let condition = self.graph.reduce(condition, seamweld_graph::Combiner::Min, &every)?;
        if self.effects.is_none() {
            ensure!(self.fixed(condition)? != 0, "{message}");
            return Ok(());
        }
        let site = self.site(message)?;
        self.emit(Statement::Assert { condition, site })
    }
}

impl Item {
    fn is_undefined(&self) -> bool {
        matches!(self, Self::Empty(_))
    }
}

impl Index {
    fn size(self) -> Result<Size> {
        match self {
            Self::Known(size) => Ok(size),
            Self::Late(_) => unsupported("a block whose size is computed as the kernel runs"),
        }
    }

    fn is(&self, number: i64) -> bool {
        matches!(self, Self::Known(size) if size.is(number))
    }
}
