//! The models that the tests share.

use seamweld::graph::{Binary, Combiner, Graph};
use seamweld::{DType, Model, Options, Result, Tensor};

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/block.onnx");

pub fn example(options: &Options) -> Model {
    Model::load(EXAMPLE, options).unwrap()
}

pub fn tokens(batch: usize, length: usize) -> Tensor {
    let tokens: Vec<i64> = (0..batch * length).map(|index| index as i64 * 7 % 64).collect();
    Tensor::from_slice(&[batch, length], &tokens).unwrap()
}

pub fn run(model: &Model, tokens: &Tensor) -> Result<Vec<Vec<f32>>> {
    Ok(model.run(&[("tokens", tokens.into())])?.iter().map(Tensor::to_vec).collect())
}

/// From `x[rows, 2]` and `y[rows, 2]`: their `product`, and its `sums` along each row.
pub fn product_graph() -> Graph {
    let mut graph = Graph::new();
    let shape = [graph.symbol("rows", 3), 2.into()];
    let [x, y] = ["x", "y"].map(|name| graph.input(name, DType::F32, &shape).unwrap());
    let product = graph.binary(Binary::Mul, x, y).unwrap();
    let sums = graph.reduce(product, Combiner::Sum, &[1]).unwrap();
    graph.output("product", product);
    graph.output("sums", sums);
    graph
}

pub fn product() -> Model {
    Model::from_graph(product_graph(), &Options::default()).unwrap()
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}
