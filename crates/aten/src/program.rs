//! A program, and its import into a graph.

use std::collections::HashMap;

use seamweld_graph::{DType, Error, Graph, Result, Size, Value, ensure};

use crate::call::Call;
use crate::operators;

/// Operator calls in the order in which they run.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The tensors that it takes.
    pub inputs: Vec<Input>,
    /// The calls.
    pub instructions: Vec<Instruction>,
    /// The tensors that it gives.
    pub outputs: Vec<Reference>,
}

/// A dense, row-major tensor that a program takes.
#[derive(Clone, Debug)]
pub struct Input {
    /// Its name.
    pub name: String,
    /// Its type.
    pub dtype: DType,
    /// Its axes. Each symbol of the program is a whole axis of some input, which may be an empty one.
    pub shape: Vec<Expression>,
}

/// One call of an operator.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// Its name, for errors.
    pub name: String,
    /// The operator and its overload, such as `add.Tensor`.
    pub operator: String,
    /// Every argument of the operator's schema, in order.
    pub arguments: Vec<Argument>,
    /// The type of each result.
    pub results: Vec<DType>,
}

/// A tensor of a program.
#[derive(Clone, Copy, Debug)]
pub enum Reference {
    /// The input with this index.
    Input(usize),
    /// A result, by the index of its instruction and its own.
    Result(usize, usize),
}

/// An argument of an operator.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Argument {
    /// `None`, or something that does not bear on the values, such as a memory format.
    None,
    Bool(bool),
    Int(Expression),
    Float(f64),
    Text(String),
    DType(DType),
    Tensor(Reference),
    /// A number that is known only when the program runs, in a tensor of rank 0.
    Number(Reference),
    /// An `i64` tensor of rank 0, which a random operator takes after the arguments of its schema.
    Seed(Reference),
    List(Vec<Argument>),
}

/// An integer that may depend on the inputs' shapes.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Expression {
    Constant(i64),
    Symbol(String),
    Sum(Vec<Expression>),
    Product(Vec<Expression>),
    FloorDiv(Box<[Expression; 2]>),
    Minimum(Box<[Expression; 2]>),
    Maximum(Box<[Expression; 2]>),
}

/// What the names in a program stand for, so far.
#[derive(Default)]
pub(crate) struct Scope {
    symbols: HashMap<String, Size>,
    inputs: Vec<Value>,
    results: Vec<Vec<Value>>,
}

impl Program {
    /// The type of each output.
    pub fn output_types(&self) -> Result<Vec<DType>> {
        let dtype = |output: &Reference| match *output {
            Reference::Input(index) => self.inputs.get(index).map(|input| input.dtype),
            Reference::Result(instruction, index) => {
                self.instructions.get(instruction)?.results.get(index).copied()
            }
        };
        self.outputs
            .iter()
            .map(dtype)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("an output names no tensor"))
    }

    /// The graph for inputs of these shapes. Its guards say which other shapes it serves.
    pub fn import(&self, shapes: &[Vec<usize>]) -> Result<Graph> {
        ensure!(
            shapes.len() == self.inputs.len(),
            "the program takes {} inputs, not {}",
            self.inputs.len(),
            shapes.len()
        );
        let (mut graph, mut scope) = (Graph::new(), Scope::default());
        for (input, shape) in self.inputs.iter().zip(shapes) {
            let value = scope.declare(&mut graph, input, shape)?;
            scope.inputs.push(value);
        }
        // An axis such as `2 * n` got a symbol of its own, and only now are all the others known.
        for (index, input) in self.inputs.iter().enumerate() {
            let shape =
                input.shape.iter().map(|axis| scope.size(axis)).collect::<Result<Vec<_>>>()?;
            scope.inputs[index] = graph
                .conform(scope.inputs[index], &shape)
                .map_err(|error| error.within(format_args!("input '{}'", input.name)))?;
        }
        for instruction in &self.instructions {
            graph.set_origin(instruction.name.as_str().into());
            let results =
                operators::lower(&mut Call { graph: &mut graph, scope: &scope, instruction });
            let place = format!("node '{}' ({})", instruction.name, instruction.operator);
            scope.results.push(results.map_err(|error| error.within(place))?);
        }
        for (index, output) in self.outputs.iter().enumerate() {
            graph.output(format!("out{index}"), scope.tensor(*output)?);
        }
        Ok(graph)
    }
}

impl Instruction {
    /// Lowers this one call into `graph`. [`Reference::Input`] indexes `tensors`, and a symbol is named by its
    /// position in `sizes`.
    pub fn apply(
        &self,
        graph: &mut Graph,
        tensors: &[Value],
        sizes: &[Size],
    ) -> Result<Vec<Value>> {
        let symbols =
            (0_usize..).map(|position| position.to_string()).zip(sizes.to_vec()).collect();
        let scope = &Scope { symbols, inputs: tensors.to_vec(), results: Vec::new() };
        operators::lower(&mut Call { graph, scope, instruction: self })
    }
}

impl Scope {
    fn declare(&mut self, graph: &mut Graph, input: &Input, lengths: &[usize]) -> Result<Value> {
        ensure!(
            lengths.len() == input.shape.len(),
            "input '{}' has {} axes, not {}",
            input.name,
            input.shape.len(),
            lengths.len()
        );
        let mut shape = Vec::new();
        for (axis, (expression, &length)) in input.shape.iter().zip(lengths).enumerate() {
            shape.push(match expression {
                Expression::Constant(constant) => Size::from(*constant),
                Expression::Symbol(name) => self
                    .symbols
                    .entry(name.clone())
                    .or_insert_with(|| graph.symbol(name, length as i64))
                    .clone(),
                _ => graph.symbol(format!("{}_{axis}", input.name), length as i64),
            });
        }
        graph.input(&input.name, input.dtype, &shape)
    }

    /// How many instructions have been lowered.
    pub fn position(&self) -> usize {
        self.results.len()
    }

    pub fn tensor(&self, reference: Reference) -> Result<Value> {
        let found = match reference {
            Reference::Input(index) => self.inputs.get(index),
            Reference::Result(instruction, index) => {
                self.results.get(instruction).and_then(|results| results.get(index))
            }
        };
        found.copied().ok_or_else(|| Error::unsupported("a result that it needs is not computed"))
    }

    pub fn size(&self, expression: &Expression) -> Result<Size> {
        match expression {
            Expression::Constant(constant) => Ok(Size::from(*constant)),
            Expression::Symbol(name) => self
                .symbols
                .get(name)
                .cloned()
                .ok_or_else(|| Error::invalid(format!("no input has an axis '{name}'"))),
            Expression::Sum(parts) => parts.iter().map(|part| self.size(part)).sum(),
            Expression::Product(parts) => parts.iter().map(|part| self.size(part)).product(),
            Expression::FloorDiv(pair) => Ok(self.size(&pair[0])?.floor_div(self.size(&pair[1])?)),
            Expression::Minimum(pair) => Ok(self.size(&pair[0])?.minimum(self.size(&pair[1])?)),
            Expression::Maximum(pair) => Ok(self.size(&pair[0])?.maximum(self.size(&pair[1])?)),
        }
    }
}
