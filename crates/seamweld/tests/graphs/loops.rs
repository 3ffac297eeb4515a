//! Loops and random numbers: calls that take several plans.

use std::collections::HashMap;

use seamweld::graph::{DType, Elementwise, Graph, Loop, Result, Tensor, evaluate, swm};
use seamweld::{Model, Options, View};

/// A recurrence over rows, each step of which halves its state until that is small.
fn nested() -> Result<Graph> {
    let mut graph = Graph::new();
    let length = graph.symbol("length", 3);
    let rows = graph.input("rows", DType::F32, &[length.clone(), 4.into()])?;
    let first = graph.sum(rows.abs(), &[0])?;
    let (state, row) = (graph.carry(first)?, graph.slice_of(rows)?);
    let is_large =
        |graph: &mut Graph, x| graph.sum(x, &[0]).and_then(|sum| graph.build(!sum.less(8)));
    let grown = graph.build(state * 3 + row * first)?;
    let goes_on = is_large(&mut graph, grown)?;
    let carries = [graph.carry(goes_on)?, graph.carry(grown)?];
    let halved = graph.build(carries[1] / 2)?;
    let nexts = [is_large(&mut graph, halved)?, halved];
    let next = graph.repeat_while(100.into(), &carries, &nexts)?[1];
    let body = Loop { carries: &[state], slices: &[row], nexts: &[next], stacked: &[grown] };
    let results = graph.repeat(length, body)?;
    let all = graph.build(results[1] - results[0])?;
    graph.output("last", results[0]);
    graph.output("all", all);
    Ok(graph)
}

#[test]
fn nested_loops_survive_saving_and_serve_any_length() {
    let (graph, mut file) = (nested().unwrap(), Vec::new());
    swm::save(&graph, &<_>::default(), &mut file).unwrap();
    let model = Model::from_bytes(file, &Options::default()).unwrap();
    let mut plans = 0;
    for length in [0, 3, 1, 40, 7] {
        plans = model.plans_built();
        let elements = Vec::from_iter((0..4 * length).map(|index| (index * 7 % 11) as f32));
        let rows = Tensor::from_slice(&[length, 4], &elements).unwrap();
        let (known, wanted) =
            (HashMap::from([(graph.inputs()[0].value, rows.clone())]), graph.outputs());
        let expected =
            evaluate(&graph, &[length as i64], &known, &[wanted[0].value, wanted[1].value])
                .unwrap();
        let (actual, _) = model.call(&[("rows", (&rows).into())]).verify().unwrap();
        for (actual, expected) in actual.iter().zip(expected) {
            assert_eq!(
                (actual.shape(), actual.to_vec::<f32>()),
                (expected.shape(), expected.to_vec())
            );
        }
    }
    assert_eq!(model.plans_built(), plans);
}

#[test]
fn a_carry_cannot_leave_its_loop_or_change_its_shape() {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::F32, &[2.into()]).unwrap();
    let carry = graph.carry(x).unwrap();
    let longer = graph.concat(&[carry, x], 0).unwrap();
    let body = Loop { carries: &[carry], nexts: &[longer], ..Loop::default() };
    assert!(
        graph.repeat(3.into(), body).unwrap_err().to_string().contains("expected the shape [2]")
    );
    graph.output("y", longer);
    let model = Model::from_graph(graph, &Options::default()).unwrap();
    let error = model.run(&[("x", View::new(&[2], &[1_f32, 2.0]))]).unwrap_err();
    assert!(error.to_string().contains("is used outside its loop"), "{error}");
}

#[test]
fn random_numbers_are_the_evaluators_and_change_with_each_call() {
    let mut graph = Graph::new();
    let (key, shape) = (graph.call_number().unwrap(), [100.into(), 101.into()]);
    let (uniform, normal) =
        (graph.uniform(key, &shape, DType::F32), graph.normal(key, &shape, DType::F64));
    graph.output("uniform", uniform.unwrap());
    graph.output("normal", normal.unwrap());
    let model = Model::from_graph(graph, &Options::default()).unwrap();
    let [first, second] = [(); 2].map(|()| model.call(&[]).verify().unwrap().0);
    assert_ne!(first[0].bytes(), second[0].bytes());
    for (sample, moments) in first.iter().zip([[0.5, 1.0 / 3.0], [0.0, 1.0]]) {
        for (power, expected) in (1..).zip(moments) {
            let mean =
                sample.iter().map(|x| x.to_f64().powi(power)).sum::<f64>() / sample.len() as f64;
            assert!((mean - expected).abs() < 0.05, "moment {power} is {mean}");
        }
    }
}
