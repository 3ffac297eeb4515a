//! Takes the ATen programs that `seamweld.torch` hands over as nested tuples.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyList, PyString, PyTuple};
use seamweld::aten::{self, Argument, Expression, Input, Instruction, Program, Reference};
use seamweld::{DType, Options};

use crate::arguments::{element_type, parse, scope};
use crate::error::{invalid, raise};
use crate::model::Model;

/// The ATen operators that can be lowered, as `name.overload`.
#[pyfunction]
pub fn aten_operators() -> Vec<String> {
    aten::supported().collect()
}

/// Lowers a program for inputs of these shapes, and returns its outputs' shapes.
#[pyfunction]
pub fn check_aten(program: &Bound<PyAny>, shapes: Vec<Vec<usize>>) -> PyResult<Vec<Vec<i64>>> {
    let graph = read_program(program)?.import(&shapes).map_err(raise)?;
    let shape = |output: &seamweld::graph::Port| {
        graph.shape(output.value).iter().map(|size| graph.guards.hint(size)).collect()
    };
    Ok(graph.outputs().iter().map(shape).collect())
}

/// A model of a program, which is compiled when it first meets some shapes.
#[pyfunction]
#[pyo3(signature = (program, device, precision, threads, super_kernel = "auto", scopes = Vec::new(), interpret = false, tune = false))]
#[allow(clippy::too_many_arguments)]
pub fn compile_aten(
    program: &Bound<PyAny>,
    device: &str,
    precision: &str,
    threads: Option<usize>,
    super_kernel: &str,
    scopes: Vec<Bound<PyAny>>,
    interpret: bool,
    tune: bool,
) -> PyResult<Model> {
    let options = Options {
        device: parse(device)?,
        precision: parse(precision)?,
        threads,
        super_kernel: parse(super_kernel)?,
        scopes: scopes.iter().map(scope).collect::<PyResult<_>>()?,
        tune,
        interpret,
        ..Options::default()
    };
    let model = seamweld::Model::from_aten(read_program(program)?, &options).map_err(raise)?;
    Ok(Model::new(program.py(), model))
}

fn read_program(program: &Bound<PyAny>) -> PyResult<Program> {
    let (inputs, instructions, outputs): (Bound<PyAny>, Bound<PyAny>, Bound<PyAny>) =
        program.extract()?;
    Ok(Program {
        inputs: each(&inputs, read_input)?,
        instructions: each(&instructions, read_instruction)?,
        outputs: each(&outputs, read_reference)?,
    })
}

fn each<T>(items: &Bound<PyAny>, read: fn(&Bound<PyAny>) -> PyResult<T>) -> PyResult<Vec<T>> {
    items.try_iter()?.map(|item| read(&item?)).collect()
}

/// `(name, type, axes)`.
fn read_input(input: &Bound<PyAny>) -> PyResult<Input> {
    let (name, dtype, shape): (String, Bound<PyAny>, Bound<PyAny>) = input.extract()?;
    Ok(Input { name, dtype: read_type(&dtype)?, shape: each(&shape, read_expression)? })
}

/// `(name, operator, arguments, result types)`.
fn read_instruction(instruction: &Bound<PyAny>) -> PyResult<Instruction> {
    let (name, operator, arguments, results): (String, String, Bound<PyAny>, Bound<PyAny>) =
        instruction.extract()?;
    Ok(Instruction {
        name,
        operator,
        arguments: each(&arguments, read_argument)?,
        results: each(&results, read_type)?,
    })
}

fn read_type(name: &Bound<PyAny>) -> PyResult<DType> {
    element_type(&name.extract::<String>()?)
}

/// `("input", index)` or `("result", instruction, index)`.
fn read_reference(reference: &Bound<PyAny>) -> PyResult<Reference> {
    let index = |position: usize| reference.get_item(position)?.extract();
    Ok(if tag(reference)? == "input" {
        Reference::Input(index(1)?)
    } else {
        Reference::Result(index(1)?, index(2)?)
    })
}

/// A plain Python value, a reference, `("number", reference)`, `("seed", reference)`, `("type", name)` or an expression.
fn read_argument(argument: &Bound<PyAny>) -> PyResult<Argument> {
    Ok(match tag(argument)?.as_str() {
        "input" | "result" => Argument::Tensor(read_reference(argument)?),
        "number" => Argument::Number(read_reference(&argument.get_item(1)?)?),
        "seed" => Argument::Seed(read_reference(&argument.get_item(1)?)?),
        "type" => Argument::DType(read_type(&argument.get_item(1)?)?),
        _ if argument.is_none() => Argument::None,
        _ if argument.is_instance_of::<PyBool>() => Argument::Bool(argument.extract()?),
        _ if argument.is_instance_of::<PyFloat>() => Argument::Float(argument.extract()?),
        _ if argument.is_instance_of::<PyString>() => Argument::Text(argument.extract()?),
        _ if argument.is_instance_of::<PyList>() => Argument::List(each(argument, read_argument)?),
        _ => Argument::Int(read_expression(argument)?),
    })
}

/// An integer, `("symbol", name)` or `(operation, operands)`.
fn read_expression(expression: &Bound<PyAny>) -> PyResult<Expression> {
    let operands = || each(&expression.get_item(1)?, read_expression);
    let pair = || operands()?.try_into().map_err(|_| invalid("expected two operands"));
    Ok(match tag(expression)?.as_str() {
        "symbol" => Expression::Symbol(expression.get_item(1)?.extract()?),
        "sum" => Expression::Sum(operands()?),
        "product" => Expression::Product(operands()?),
        "floor_div" => Expression::FloorDiv(pair()?),
        "minimum" => Expression::Minimum(pair()?),
        "maximum" => Expression::Maximum(pair()?),
        _ => Expression::Constant(expression.extract()?),
    })
}

/// The first item of a tuple, and nothing for anything else.
fn tag(value: &Bound<PyAny>) -> PyResult<String> {
    if value.is_instance_of::<PyTuple>() { value.get_item(0)?.extract() } else { Ok(String::new()) }
}
