//! Builds small graphs briefly, and counts their kernels.

use std::sync::Arc;

use seamweld::graph::{DType, Graph, Literal, Result, Size, Tensor, Value};
use seamweld::{Model, Options, Prepared, Stage, View};

pub fn input<S: Into<Size> + Clone>(graph: &mut Graph, dtype: DType, shape: &[S]) -> Result<Value> {
    let shape: Vec<Size> = shape.iter().cloned().map(Into::into).collect();
    graph.input(format!("x{}", graph.inputs().len()), dtype, &shape)
}

pub fn floats<S: Into<Size> + Clone>(graph: &mut Graph, shape: &[S]) -> Result<Value> {
    input(graph, DType::F32, shape)
}

/// A constant that differs from all others.
pub fn weights(graph: &mut Graph, shape: &[usize]) -> Result<Value> {
    graph.constant(noise(DType::F32, shape, graph.len() as u64))
}

/// Floats between -1 and 1, or else zeros and ones, which are indices into any axis of two or more.
fn noise(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let element = |_| match dtype.is_float() {
        true => Literal::from_f64(dtype, random.f64() * 2.0 - 1.0).bits,
        false => random.u64(0..2),
    };
    Tensor::from_bits(dtype, shape, (0..shape.iter().product::<usize>()).map(element)).unwrap()
}

pub fn model(build: impl FnOnce(&mut Graph) -> Result<Vec<Value>>) -> Model {
    model_with(&Options::default(), build)
}

pub fn model_with(
    options: &Options,
    build: impl FnOnce(&mut Graph) -> Result<Vec<Value>>,
) -> Model {
    let mut graph = Graph::new();
    for (number, value) in build(&mut graph).unwrap().into_iter().enumerate() {
        graph.output(format!("y{number}"), value);
    }
    Model::from_graph(graph, options).unwrap()
}

fn hinted_shapes(model: &Model) -> Vec<&[usize]> {
    model.hinted_shapes().unwrap().iter().map(Vec::as_slice).collect()
}

pub fn prepare(model: &Model) -> Arc<Prepared> {
    model.prepare(&hinted_shapes(model), None).unwrap()
}

pub fn plan(model: &Model) -> String {
    model.emit(&hinted_shapes(model), Stage::Plan).unwrap()
}

#[track_caller]
pub fn assert_kernels(model: &Model, most: usize) {
    assert!((1..=most).contains(&prepare(model).kernel_count()), "{}", plan(model));
}

/// Runs `model` on noise, with each kernel checked against the reference evaluator.
#[track_caller]
pub fn verify(model: &Model) {
    let ports = model.inputs().iter().zip(hinted_shapes(model)).zip(0..);
    let tensors: Vec<_> =
        ports.map(|((port, shape), seed)| (&port.name, noise(port.dtype, shape, seed))).collect();
    let inputs: Vec<_> =
        tensors.iter().map(|(name, tensor)| (name.as_str(), View::from(tensor))).collect();
    model.call(&inputs).verify().unwrap();
}
