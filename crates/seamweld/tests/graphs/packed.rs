//! Products of bytes and of `bf16` pairs.

use seamweld::graph::{DType, Elementwise, Graph, Result, Tensor, Value, Window};
use seamweld::{Model, Options, Precision, Stage, Target};

use crate::support::{floats, input, model_with, plan, prepare, verify, weights};

/// On the processor's own instructions, and interpreted with and without dot products.
fn check(precision: Precision, build: impl Fn(&mut Graph) -> Result<Value>) -> Model {
    let [.., with_dots] = [None, Some(Target::AVX2), Some(Target::AVX512)].map(|target| {
        let options =
            Options { target, interpret: target.is_some(), precision, ..Options::default() };
        let model = model_with(&options, |graph| Ok(vec![build(graph)?]));
        verify(&model);
        model
    });
    with_dots
}

fn is_packed(model: &Model) -> bool {
    let shapes = Vec::from_iter(model.hinted_shapes().unwrap().iter().map(Vec::as_slice));
    model.emit(&shapes, Stage::Graph).unwrap().contains("= pack ")
}

fn bytes(graph: &mut Graph, dtype: DType, shape: &[usize]) -> Result<Value> {
    let mut random = fastrand::Rng::with_seed(graph.len() as u64);
    let count: usize = shape.iter().product();
    graph.constant(Tensor::from_bits(dtype, shape, (0..count).map(|_| random.u64(0..256)))?)
}

/// Bytes over their whole range, which change from call to call.
fn activations(graph: &mut Graph, dtype: DType, shape: &[usize]) -> Result<Value> {
    let varying = input(graph, dtype, shape)? + bytes(graph, dtype, shape)?;
    graph.build(varying)
}

#[test]
fn integer_products_are_exact_for_all_signs_and_zero_points() {
    for [left, right] in
        [[DType::U8, DType::I8], [DType::I8, DType::U8], [DType::U8; 2], [DType::I8; 2]]
    {
        let model = check(Precision::F32, |graph| {
            let x = activations(graph, left, &[9, 37])?.cast(DType::I32)
                - activations(graph, left, &[9, 1])?.cast(DType::I32);
            let w = bytes(graph, right, &[37, 21])?.cast(DType::I32)
                - bytes(graph, right, &[21])?.cast(DType::I32);
            let (x, w) = (graph.build(x)?, graph.build(w)?);
            graph.matmul(x, w)
        });
        assert!(is_packed(&model));
    }
}

#[test]
fn a_dequantised_convolution_pads_with_its_zero_point() {
    for (channels, groups) in [(18, 1), (18, 2), (24, 2)] {
        let model = check(Precision::F32, |graph| {
            let x = (activations(graph, DType::U8, &[2, channels, 9, 17])?.cast(DType::F32) - 77)
                * 0.02;
            let w = bytes(graph, DType::I8, &[20, channels / groups, 3, 3])?.cast(DType::F32)
                * weights(graph, &[20, 1, 1, 1])?;
            let (x, w) = (graph.build(x)?, graph.build(w)?);
            let window = Window { padding: [1.into(), 1.into()], ..Window::new(3) };
            graph.convolution(x, w, None, &[window.clone(), window], groups as i64)
        });
        assert!(is_packed(&model));
        // Only groups that cut a word store their windows, and no constant is as large as the result.
        let (plan, windows_bytes) = (plan(&model), 2 * channels * 9 * 17 * 9);
        assert_eq!(prepare(&model).arena_bytes() > windows_bytes, channels / groups == 9, "{plan}");
        assert_eq!(plan.matches(&format!("({} B)", 2 * 20 * 9 * 17 * 4)).count(), 1, "{plan}");
    }
}

#[test]
fn a_scale_that_changes_with_the_depth_is_left_alone() {
    let model = check(Precision::F32, |graph| {
        let x = activations(graph, DType::U8, &[5, 32])?.cast(DType::F32);
        let w = bytes(graph, DType::I8, &[32, 16])?.cast(DType::F32) * weights(graph, &[32, 1])?;
        let (x, w) = (graph.build(x)?, graph.build(w)?);
        graph.matmul(x, w)
    });
    assert!(!is_packed(&model));
}

#[test]
fn floats_are_rounded_only_on_request() {
    let network = |graph: &mut Graph| {
        let (length, kernel) = (graph.symbol("length", 11), weights(graph, &[19, 9, 3])?);
        let x = floats(graph, &[2.into(), 9.into(), length])?;
        let window = Window { padding: [1.into(), 1.into()], ..Window::new(3) };
        let hidden = graph.convolution(x, kernel, None, &[window], 1)?;
        let (hidden, last) = (graph.transpose(hidden, 1, 2)?, floats(graph, &[19, 40])?);
        graph.matmul(hidden, last)
    };
    assert!(is_packed(&check(Precision::BF16, network)));
    assert!(!is_packed(&check(Precision::F32, network)));
}
