use std::sync::Arc;

use seamweld::graph::Graph;
use seamweld::{DType, Error, Model, Options, RunError, View};

use crate::models::{assert_fails, example, product, run, tokens};

#[test]
fn new_shapes_mostly_reuse_a_plan_and_earlier_calls_change_nothing() {
    let model = example(&Options::default());
    for length in (1..200).rev() {
        let result = run(&model, &tokens(2, length)).unwrap();
        if length % 37 == 1 {
            assert!(
                result == run(&example(&Options::default()), &tokens(2, length)).unwrap(),
                "length {length}"
            );
        }
    }
    assert!(model.plans_built() < 20, "{} plans", model.plans_built());
}

#[test]
fn only_recent_shapes_are_remembered() {
    let model = product();
    let prepare = |rows| model.prepare(&[&[rows, 2], &[rows, 2]], None).unwrap();
    let first = Arc::downgrade(&prepare(5));
    assert!(Arc::ptr_eq(&prepare(5), &first.upgrade().unwrap()));
    (6..300).for_each(|rows| drop(prepare(rows)));
    assert!(first.upgrade().is_none());
}

#[test]
fn empty_inputs_give_empty_outputs() {
    let empty = View::new::<f32>(&[0, 2], &[]);
    let outputs = product().run(&[("x", empty), ("y", empty)]).unwrap();
    assert_eq!([outputs[0].shape(), outputs[1].shape()], [&[0, 2][..], &[0]]);
}

#[test]
fn a_size_that_cannot_be_allocated_is_an_error() {
    let mut graph = Graph::new();
    let length = graph.symbol("length", 2);
    let x = graph.input("x", DType::F32, std::slice::from_ref(&length)).unwrap();
    let cube = graph.broadcast(x, &[length.clone(), length.clone(), length]).unwrap();
    graph.output("cube", cube);
    let model = Model::from_graph(graph, &Options::default()).unwrap();
    assert!(matches!(
        model.prepare(&[&[100_000]], None),
        Err(Error::Run(RunError::OutOfMemory(_)))
    ));
    assert_fails(model.prepare(&[&[1 << 40]], None), "cannot be allocated");
    assert_eq!(model.prepare(&[&[3]], None).unwrap().outputs()[0].shape, [3, 3, 3]);
}
