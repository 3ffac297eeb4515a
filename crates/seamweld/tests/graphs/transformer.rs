//! A transformer's layer is at most seven kernels, and its attention scores are never stored.

use seamweld::Model;
use seamweld::graph::{Attention, DType, Elementwise, Function, Graph, Result, Size, Value};

use crate::support::{assert_kernels, floats, input, model, plan, prepare, verify, weights};

const WIDTH: usize = 128;
const HEADS: usize = 4;

fn linear(graph: &mut Graph, x: Value, [inputs, outputs]: [usize; 2]) -> Result<Value> {
    let (matrix, bias) = (weights(graph, &[inputs, outputs])?, weights(graph, &[outputs])?);
    let scaled = graph.build(matrix / (inputs as f64).sqrt())?;
    let product = graph.matmul(x, scaled)?;
    graph.build(product + bias)
}

fn norm(graph: &mut Graph, x: Value) -> Result<Value> {
    let (scale, bias) = (weights(graph, &[WIDTH])?, weights(graph, &[WIDTH])?);
    graph.layer_norm(x, &[2], Some(scale), Some(bias), 1e-5)
}

fn attend(graph: &mut Graph, x: Value, bias: Value) -> Result<Value> {
    let mut heads = [x; 3];
    for head in &mut heads {
        let projected = linear(graph, x, [WIDTH, WIDTH])?;
        let split = graph.unflatten(projected, 2, HEADS)?;
        *head = graph.transpose(split, 1, 2)?;
    }
    let attended =
        graph.attention(heads, Attention { bias: Some(bias), ..Attention::default() })?;
    let turned = graph.transpose(attended.output, 1, 2)?;
    let joined = graph.flatten(turned, 2..4)?;
    linear(graph, joined, [WIDTH, WIDTH])
}

fn feed_forward(graph: &mut Graph, x: Value, _bias: Value) -> Result<Value> {
    let widened = linear(graph, x, [WIDTH, 4 * WIDTH])?;
    let activated = graph.apply(Function::Gelu, widened)?;
    linear(graph, activated, [4 * WIDTH, WIDTH])
}

fn encoder(layers: usize, is_pre_norm: bool, [batch, length]: [i64; 2]) -> Model {
    model(|graph| {
        let (batch, length) = (graph.symbol("batch", batch), graph.symbol("length", length));
        let mut x = floats(graph, &[&batch, &length, &WIDTH.into()])?;
        let bias = floats(graph, &[batch, Size::ONE, Size::ONE, length])?;
        for block in [attend, feed_forward].repeat(layers) {
            let entry = if is_pre_norm { norm(graph, x)? } else { x };
            let update = block(graph, entry, bias)?;
            let sum = graph.build(x + update)?;
            x = if is_pre_norm { sum } else { norm(graph, sum)? };
        }
        Ok(vec![x])
    })
}

#[test]
fn a_layer_is_at_most_seven_kernels() {
    for is_pre_norm in [false, true] {
        for sizes in [[1, 1], [2, 3], [1, 16], [3, 37], [8, 512]] {
            assert_kernels(&encoder(1, is_pre_norm, sizes), 7);
            assert_kernels(&encoder(3, is_pre_norm, sizes), 21);
        }
        verify(&encoder(2, is_pre_norm, [2, 19]));
    }
}

#[test]
fn a_layers_arena_holds_no_scores() {
    let (length, model) = (4096, encoder(1, false, [1, 4096]));
    assert!(prepare(&model).arena_bytes() < length * length, "{}", plan(&model));
}

#[test]
fn masked_attention_with_shared_heads_stores_only_its_mask() {
    let model = |length: i64| {
        model(|graph| {
            let length = graph.symbol("length", length);
            let shape = |heads: i64| [2.into(), heads.into(), length.clone(), 32.into()];
            let heads = [8, 2, 2].map(|heads| floats(graph, &shape(heads)).unwrap());
            let is_token = input(graph, DType::Bool, &[&length])?;
            let (rows, columns) = (graph.positions(&length, 0, 2)?, graph.iota(&length)?);
            let is_past = graph.build(rows.less(columns).select(0, is_token))?;
            let options = Attention { visible: Some(is_past), ..Attention::default() };
            Ok(vec![graph.attention(heads, options)?.output])
        })
    };
    verify(&model(70));
    let long = model(2048);
    assert_kernels(&long, 2);
    assert!(prepare(&long).arena_bytes() < 2 * 2048 * 2048, "{}", plan(&long));
}
