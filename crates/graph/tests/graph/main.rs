//! The graph crate through its public API.

mod builders;
mod composites;
mod evaluator;
mod folding;
mod sizes;
mod swm;
mod windows;

use std::collections::HashMap;

use seamweld_graph::{Element, Graph, Result, Size, Tensor, Value, evaluate};

fn sizes<const RANK: usize>(lengths: [i64; RANK]) -> [Size; RANK] {
    lengths.map(Size::from)
}

fn constant<T: Element>(graph: &mut Graph, shape: &[usize], elements: &[T]) -> Value {
    graph.constant(Tensor::from_slice(shape, elements).unwrap()).unwrap()
}

/// A constant of seeded `f64` elements between -2 and 2, and those elements.
fn random(graph: &mut Graph, shape: &[usize]) -> (Value, Vec<f64>) {
    let mut random = fastrand::Rng::with_seed(graph.len() as u64);
    let elements = Vec::from_iter((0..shape.iter().product()).map(|_| random.f64() * 4.0 - 2.0));
    (constant(graph, shape, &elements), elements)
}

/// A value that needs no input, for the hints.
fn try_compute(graph: &Graph, value: Value) -> Result<Tensor> {
    graph.verify()?;
    Ok(evaluate(graph, graph.guards.hints(), &HashMap::new(), &[value])?.remove(0))
}

fn compute<T: Element>(graph: &Graph, value: Value) -> Vec<T> {
    try_compute(graph, value).unwrap().to_vec()
}

#[track_caller]
fn assert_close(graph: &Graph, value: Value, expected: &[f64], tolerance: f64) {
    let found = compute::<f64>(graph, value);
    let close = |(found, expected): (&f64, &f64)| {
        let same = found == expected || (found.is_nan() && expected.is_nan());
        same || (found - expected).abs() <= tolerance * expected.abs().clamp(1.0, f64::MAX)
    };
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(close);
    assert!(agree, "found {found:?}\nexpected {expected:?}");
}

/// Every position of a shape, in row-major order.
fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |all, &length| {
        all.iter()
            .flat_map(|head| (0..length).map(|index| [&head[..], &[index]].concat()))
            .collect()
    })
}

fn offset(shape: &[usize], position: &[usize]) -> usize {
    shape.iter().zip(position).fold(0, |offset, (length, index)| offset * length + index)
}
