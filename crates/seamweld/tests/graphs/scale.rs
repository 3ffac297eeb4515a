//! Huge graphs compile on a small stack, in time proportional to their size.
//!
//! Nothing is timed. A pass that is quadratic takes minutes at these sizes, and one that recurses on the
//! depth of the graph overflows the stack.

use std::thread;

use seamweld::View;
use seamweld::graph::{Combiner, DType, Graph, Literal, Result, Value};

use crate::support::{input, model};

const X: [i32; 4] = [1, -2, 3, 5];

/// What `build` makes of `X`.
fn run(build: fn(&mut Graph, Value) -> Result<Value>) -> Vec<i32> {
    let compile_and_run = move || {
        let model = model(|graph| {
            let x = input(graph, DType::I32, &[X.len()])?;
            Ok(vec![build(graph, x)?])
        });
        model.run(&[("x0", View::new(&[X.len()], &X))]).unwrap()[0].to_vec()
    };
    thread::Builder::new().stack_size(2 << 20).spawn(compile_and_run).unwrap().join().unwrap()
}

#[test]
fn a_chain_of_arithmetic() {
    let result = run(|graph, x| (0..25_000).try_fold(x, |y, _| graph.build(y * 3 + x)));
    assert_eq!(result, X.map(|x| (0..25_000).fold(x, |y, _| y.wrapping_mul(3).wrapping_add(x))));
}

#[test]
fn a_chain_of_views() {
    let result = run(|graph, x| {
        (0..12_501).try_fold(x, |y, _| {
            let square = graph.unflatten(y, 0, 2)?;
            let turned = graph.transpose(square, 0, 1)?;
            let line = graph.flatten(turned, 0..2)?;
            graph.flip(line, 0)
        })
    });
    assert_eq!(result, [X[3], X[1], X[2], X[0]]);
}

#[test]
fn a_chain_of_reductions() {
    let result = run(|graph, x| {
        (0..16_667).try_fold(x, |y, _| {
            let largest = graph.reduce(y, Combiner::Max, &[0])?;
            graph.build(largest - y)
        })
    });
    assert_eq!(result, [4, 7, 2, 0]);
}

#[test]
fn a_chain_of_constants() {
    let result = run(|graph, x| {
        let one = graph.literal(Literal::from_i64(DType::I32, 1))?;
        let total = (0..50_000).try_fold(one, |sum, _| graph.build(sum + one))?;
        graph.build(x * total)
    });
    assert_eq!(result, X.map(|x| x * 50_001));
}

#[test]
fn a_tree_over_one_input() {
    const LEAVES: i32 = 25_000;
    let result = run(|graph, x| {
        let mut level: Vec<_> =
            (0..LEAVES).map(|leaf| graph.build(x + leaf)).collect::<Result<_>>()?;
        while level.len() > 1 {
            let add = |pair: &[Value]| match *pair {
                [left, right] => graph.build(left + right),
                _ => Ok(pair[0]),
            };
            level = level.chunks(2).map(add).collect::<Result<_>>()?;
        }
        assert!(graph.len() >= 100_000);
        Ok(level[0])
    });
    assert_eq!(result, X.map(|x| (0..LEAVES).map(|leaf| x + leaf).sum::<i32>()));
}

#[test]
fn a_concatenation_of_thousands() {
    let result = run(|graph, x| {
        let parts: Vec<_> = (0..2_000).map(|part| graph.build(x + part)).collect::<Result<_>>()?;
        graph.concat(&parts, 0)
    });
    assert!(result.into_iter().eq((0..2_000).flat_map(|part| X.map(|x| x + part))));
}
