//! The ONNX front end, on models that are written here.

mod bad_input;
mod docs;
mod external;
mod import;

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use seamweld_graph::{Graph, Result, Tensor, evaluate};
use seamweld_onnx::{Model, proto};

const FLOAT: i32 = 1;
const INT64: i32 = 7;

fn name(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

/// A node from text such as `y z = Split x`, where `_` is an input that is left out.
fn node(text: &str, attributes: &[proto::Attribute]) -> proto::Node {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let operator = words.next().unwrap();
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    proto::Node {
        output: outputs.split(' ').map(name).collect(),
        input: words.map(|word| name(word.trim_matches('_'))).collect(),
        op_type: name(op_type),
        domain: name(domain),
        attribute: attributes.to_vec(),
        ..Default::default()
    }
}

/// Nodes without attributes, with `; ` between them.
fn nodes(text: &str) -> Vec<proto::Node> {
    text.split("; ").map(|text| node(text, &[])).collect()
}

fn int(key: &str, i: i64) -> proto::Attribute {
    proto::Attribute { name: name(key), i, r#type: proto::Attribute::INT, ..Default::default() }
}

fn integers(key: &str, dims: &[i64], elements: &[i64]) -> proto::Tensor {
    let (dims, int64_data) = (dims.to_vec(), elements.to_vec());
    proto::Tensor { name: name(key), dims, data_type: INT64, int64_data, ..Default::default() }
}

fn floats(key: &str, elements: &[f32]) -> proto::Tensor {
    let (dims, raw_data) =
        (vec![elements.len() as i64], elements.iter().flat_map(|x| x.to_le_bytes()).collect());
    proto::Tensor { name: name(key), dims, data_type: FLOAT, raw_data, ..Default::default() }
}

/// A float tensor whose axes are numbers or names, with spaces between them.
fn declare(key: &str, axes: Option<&str>) -> proto::ValueInfo {
    let dim = |axis: &str| proto::Dimension { dim_value: axis.parse().ok(), dim_param: name(axis) };
    let shape = axes.map(|axes| proto::Shape { dim: axes.split_whitespace().map(dim).collect() });
    let tensor_type = Some(proto::TensorType { elem_type: FLOAT, shape });
    proto::ValueInfo { name: name(key), r#type: Some(proto::Type { tensor_type }) }
}

/// A model from the input `x` with these axes to the output `y`.
fn model(axes: &str, node: Vec<proto::Node>, initializer: Vec<proto::Tensor>) -> proto::Model {
    let (input, output) = (vec![declare("x", Some(axes))], vec![declare("y", None)]);
    proto::Model {
        graph: Some(proto::Graph { node, initializer, input, output, ..Default::default() }),
        opset_import: vec![proto::Opset { domain: Bytes::new(), version: 20 }],
        ..Default::default()
    }
}

fn graph_of(model: &mut proto::Model) -> &mut proto::Graph {
    model.graph.as_mut().unwrap()
}

fn decode(model: &proto::Model) -> Result<Model> {
    Model::from_bytes(model.encode_to_vec().into())
}

fn import(model: &proto::Model, shape: &[usize]) -> Result<Graph> {
    let graph = decode(model)?.import(&[shape.to_vec()], None)?;
    graph.verify().unwrap();
    Ok(graph)
}

/// The first output for inputs that count up from 0.
fn run(graph: &Graph, symbols: &[i64]) -> Result<Tensor> {
    let mut inputs = HashMap::new();
    for port in graph.inputs() {
        let shape = Vec::from_iter(
            graph.shape(port.value).iter().map(|size| size.evaluate(symbols) as usize),
        );
        let elements = Vec::from_iter((0..shape.iter().product()).map(|index: usize| index as f32));
        inputs.insert(port.value, Tensor::from_slice(&shape, &elements)?);
    }
    Ok(evaluate(graph, symbols, &inputs, &[graph.outputs()[0].value])?.remove(0))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "'{message}' does not say '{expected}'");
}
