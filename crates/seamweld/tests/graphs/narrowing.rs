//! What is computed when only a part of a result is used.

use seamweld::graph::{Graph, Result, Value};
use seamweld::{Model, Stage};

use crate::support::{floats, model, verify, weights};

/// Two layers with a norm between them, on 2 sequences of 50 tokens. Only their hidden values are 72 wide.
fn layers(graph: &mut Graph) -> Result<Value> {
    let x = floats(graph, &[2, 50, 24])?;
    let (up, down) = (weights(graph, &[24, 72])?, weights(graph, &[72, 24])?);
    let hidden = graph.matmul(x, up)?;
    let hidden = graph.softmax(hidden, &[2])?;
    let projected = graph.matmul(hidden, down)?;
    graph.build(projected + x)
}

fn simplified(model: &Model) -> String {
    model.emit(&[&[2, 50, 24]], Stage::Graph).unwrap()
}

#[test]
fn one_token_is_computed_alone() {
    for position in [0, 17, -1] {
        let model = model(|graph| layers(graph).and_then(|y| Ok(vec![graph.at(y, 1, position)?])));
        assert!(!simplified(&model).contains("50, 72]"), "{}", simplified(&model));
        verify(&model);
    }
}

#[test]
fn users_of_different_parts_each_get_theirs() {
    let model = model(|graph| {
        let y = layers(graph)?;
        Ok(vec![graph.at(y, 1, 0)?, graph.at(y, 1, -1)?, graph.at(y, 0, 1)?])
    });
    assert!(simplified(&model).contains("50, 72]"), "{}", simplified(&model));
    verify(&model);
}
