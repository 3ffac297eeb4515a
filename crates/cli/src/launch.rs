//! `seamweld run` and `explain` for a kernel, whose results are the buffers that it writes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use seamweld::graph::Literal;
use seamweld::{
    Axis, Bytes, DType, Error, Explanation, Kernel, Operand, Options, Parameter, Port, Recycled,
    Tensor, Verified,
};

use crate::call::CallArguments;
use crate::output::note;
use crate::report::Report;
use crate::run::{self, timed};
use crate::{inputs, npz};

/// The elements of a random buffer whose length is open.
const OPEN_ELEMENTS: usize = 1 << 20;
/// An integer that is not given. Triton assumes that most are multiples of it.
const OPEN_INTEGER: i64 = 16;

#[derive(Args)]
#[group(id = "launch")]
pub struct Arguments {
    /// How many instances of a kernel run along each axis, such as 4x2 [default: block-dim, or 1].
    #[arg(long, value_name = "SHAPE", value_parser = parse_grid)]
    grid: Option<[usize; 3]>,
    /// A number that a kernel takes, such as arg3=1000.
    #[arg(long = "value", value_name = "NAME=NUMBER", value_parser = parse_value)]
    values: Vec<(String, Literal)>,
}

impl Arguments {
    pub fn is_empty(&self) -> bool {
        self.grid.is_none() && self.values.is_empty()
    }
}

fn parse_grid(text: &str) -> Result<[usize; 3], &'static str> {
    let lengths = inputs::parse_lengths(text).filter(|lengths| (1..=3).contains(&lengths.len()));
    let lengths = lengths.ok_or("expected up to three lengths, such as 4x2")?;
    Ok([0, 1, 2].map(|axis| lengths.get(axis).copied().unwrap_or(1)))
}

fn parse_value(text: &str) -> Result<(String, Literal), &'static str> {
    let (name, number) = text.split_once('=').unwrap_or_default();
    let whole = number.parse().ok().map(|whole| Literal::from_i64(DType::I64, whole));
    let number = whole.or_else(|| Some(Literal::from_f64(DType::F64, number.parse().ok()?)));
    Ok((name.to_owned(), number.ok_or("expected a name and a number, such as arg3=1000")?))
}

pub fn run(
    kernel: &Kernel,
    load: Duration,
    arguments: &run::Arguments,
    options: &Options,
) -> Result<()> {
    ensure!(
        !arguments.profile && arguments.call.trace.is_none(),
        "a kernel is one launch, so it has no profile or trace"
    );
    let (grid, tensors) = gather(kernel, &arguments.call, options)?;
    let mut buffers = copies(&tensors)?;
    let first = launch(kernel, grid, &tensors, &mut buffers)?;
    let outputs = results(kernel, &tensors, &buffers)?;
    let verify = || verify(arguments, options, grid, &tensors, &outputs);
    let verified = arguments.verify.then(verify).transpose()?;
    run::save_outputs(arguments, &outputs)?;
    let calls = run::repeat(arguments.repeat, || {
        // A kernel may read what it writes, as a lock or a counter does.
        let written = buffers.iter_mut().zip(&tensors).zip(kernel.written()).filter(|own| *own.1);
        written.for_each(|((buffer, tensor), _)| buffer.copy_from_slice(tensor.bytes()));
        launch(kernel, grid, &tensors, &mut buffers)
    })?;

    let compile = kernel.compile_time();
    let report = Report {
        target: kernel.target(),
        threads: kernel.threads(),
        outputs,
        kernels: 1,
        arena_bytes: 0,
        load,
        compile,
        first_call: first.saturating_sub(compile),
        calls,
        verified,
        profile: Vec::new(),
    };
    report.print(arguments.json)
}

pub fn explain(
    kernel: &Kernel,
    arguments: &CallArguments,
    options: &Options,
) -> Result<Explanation> {
    let (grid, tensors) = gather(kernel, arguments, options)?;
    Ok(kernel.explain(grid, &mut operands(kernel, &tensors, &mut copies(&tensors)?))?)
}

/// The grid, and a tensor for each parameter.
fn gather(
    kernel: &Kernel,
    arguments: &CallArguments,
    options: &Options,
) -> Result<([usize; 3], Vec<Tensor>)> {
    ensure!(options.npu.is_none(), "nothing here can run an NPU's code");
    kernel.notes().iter().for_each(|text| note(text));
    let mut given = BTreeMap::from_iter(
        arguments.inputs.as_deref().map(npz::read).transpose()?.unwrap_or_default(),
    );
    for (name, number) in &arguments.launch.values {
        given.insert(name.clone(), Tensor::from_bits(number.dtype, &[], [number.bits])?);
    }
    let mut grid = kernel.default_grid();
    for (name, axis) in kernel.supplied() {
        if let (Some(length), Some(axis)) = (given.remove(&name), axis) {
            let length = length.iter().next().and_then(|length| length.to_i64().try_into().ok());
            grid[axis] =
                length.with_context(|| format!("'{name}' must be a length of the grid"))?;
        }
    }
    let (grid, ports) = (arguments.launch.grid.unwrap_or(grid), kernel.inputs());
    for name in given.keys().chain(arguments.model.shapes.iter().map(|(name, _)| name)) {
        let names = Vec::from_iter(ports.iter().map(|port| port.name.as_str()));
        ensure!(
            names.contains(&name.as_str()),
            "the kernel has no argument '{name}'; it takes {}",
            names.join(", ")
        );
    }
    let mut random = fastrand::Rng::with_seed(arguments.seed);
    let mut tensors = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        tensors.push(match given.remove(&port.name) {
            Some(tensor) => checked(tensor, port, &kernel.program().parameters[index])?,
            None => made_up(kernel, index, port, arguments, &mut random)?,
        });
    }
    if arguments.inputs.is_none() {
        let (seed, list) = (arguments.seed, describe(kernel, &tensors));
        note(&format!(
            "no --inputs, so using random ones (seed {seed}) on the grid {grid:?}: {list}"
        ));
    }
    Ok((grid, tensors))
}

fn checked(tensor: Tensor, port: &Port, parameter: &Parameter) -> Result<Tensor> {
    match parameter.shape {
        Some(_) => ensure!(parameter.takes(tensor.dtype()), port.wrong_type(tensor.dtype())),
        None => ensure!(tensor.len() == 1, "'{}' must be one number", port.name),
    }
    Ok(tensor)
}

/// An argument that is not given. Beside a file of inputs, only a result of a known size may be left out.
fn made_up(
    kernel: &Kernel,
    index: usize,
    port: &Port,
    arguments: &CallArguments,
    random: &mut fastrand::Rng,
) -> Result<Tensor> {
    let shape = buffer_shape(port, &arguments.model.shapes);
    if arguments.inputs.is_some() {
        let is_fixed = port.shape.iter().flatten().all(|axis| axis.fixed().is_some());
        ensure!(
            is_fixed && kernel.written()[index],
            "input '{}' is missing; it must be {port}",
            port.name
        );
        let zeros = std::iter::repeat_n(0, shape.iter().product());
        return Ok(Tensor::from_bits(port.dtype, &shape, zeros)?);
    }
    if kernel.program().parameters[index].shape.is_none() && port.dtype.is_integer() {
        return Ok(Tensor::from_slice(&[], &[OPEN_INTEGER])?);
    }
    inputs::random_tensor(port, shape, random)
}

fn describe(kernel: &Kernel, tensors: &[Tensor]) -> String {
    let describe = |(Parameter { name, shape, .. }, tensor): (&Parameter, &Tensor)| match shape {
        Some(_) => format!("{name}: {tensor:?}"),
        None => format!("{name}={}", tensor.get(0)),
    };
    Vec::from_iter(kernel.program().parameters.iter().zip(tensors).map(describe)).join(", ")
}

fn buffer_shape(port: &Port, asked: &[(String, Vec<usize>)]) -> Vec<usize> {
    let axes = port.shape.as_deref().unwrap_or_default();
    let length = |axis: &Axis| match axis {
        Axis::Fixed(length) => *length,
        _ if axes.len() == 1 => OPEN_ELEMENTS,
        _ => OPEN_INTEGER as usize,
    };
    let asked = asked.iter().find(|(name, _)| *name == port.name && !axes.is_empty());
    asked.map_or_else(|| axes.iter().map(length).collect(), |(_, shape)| shape.clone())
}

fn copies(tensors: &[Tensor]) -> Result<Vec<Recycled>> {
    let copy = |tensor: &Tensor| {
        let mut buffer = Recycled::new(tensor.bytes().len())?;
        buffer.copy_from_slice(tensor.bytes());
        Ok(buffer)
    };
    tensors.iter().map(copy).collect()
}

fn launch(
    kernel: &Kernel,
    grid: [usize; 3],
    tensors: &[Tensor],
    buffers: &mut [Recycled],
) -> Result<Duration> {
    let mut operands = operands(kernel, tensors, buffers);
    Ok(timed(|| kernel.launch(grid, &mut operands))?.1)
}

fn operands<'a>(
    kernel: &Kernel,
    tensors: &[Tensor],
    buffers: &'a mut [Recycled],
) -> Vec<Operand<'a>> {
    let operands = kernel.program().parameters.iter().zip(tensors).zip(buffers);
    Vec::from_iter(operands.map(|((parameter, tensor), buffer)| match parameter.shape {
        Some(_) => Operand::Write(buffer),
        None => Operand::Number(tensor.get(0)),
    }))
}

fn results<'a>(
    kernel: &'a Kernel,
    tensors: &[Tensor],
    buffers: &[Recycled],
) -> Result<Vec<(&'a str, Tensor)>> {
    let result = |index: usize| {
        let (tensor, bytes) = (&tensors[index], Bytes::copy_from_slice(&buffers[index]));
        Ok((
            kernel.program().parameters[index].name.as_str(),
            Tensor::new(tensor.dtype(), tensor.shape().to_vec(), bytes)?,
        ))
    };
    (0..tensors.len()).filter(|index| kernel.written()[*index]).map(result).collect()
}

/// Compares `outputs` with those of the interpreter, which checks every access.
fn verify(
    arguments: &run::Arguments,
    options: &Options,
    grid: [usize; 3],
    tensors: &[Tensor],
    outputs: &[(&str, Tensor)],
) -> Result<Verified> {
    let mut options = Options { interpret: true, tune: false, ..options.clone() };
    options.flags.enable_tuning_mode.take_if(|is_on| *is_on);
    let reference = Kernel::load(&arguments.call.model.path, &options)?;
    let (mut buffers, mut error) = (copies(tensors)?, 0_f64);
    launch(&reference, grid, tensors, &mut buffers)?;
    let tolerance =
        tensors.iter().map(|tensor| seamweld::tolerance(tensor.dtype())).fold(0.0, f64::max);
    for ((name, actual), (_, expected)) in
        outputs.iter().zip(results(&reference, tensors, &buffers)?)
    {
        let found = seamweld::compare(actual, &expected, tolerance);
        error = error.max(found.map_err(|cause| {
            Error::Differs(format!("'{name}' differs from the interpreter's: {cause}"))
        })?);
    }
    Ok(Verified { kernels: 1, error })
}
