//! The backward pass of convolutions and pools on a GPU, whose filters and images are rearranged for it.

use seamweld::graph::{DType, Graph, Pooling, Result, Value};
use seamweld::{Device, Options};

use crate::images::window;
use crate::support::*;

/// Of a 3x3 convolution: the batch, the channels, the side and the groups; whether the channels lie last; and words of
/// its plan.
const CONVOLUTIONS: [([i64; 4], bool, &str); 5] = [
    ([2, 16, 17, 1], false, "transposing [16 x 9 x 16]"),
    ([2, 16, 17, 1], true, "product [1 x 16 x 144] of depth 578"),
    ([4, 40, 40, 1], true, "[14400] columns of ["),
    ([2, 8, 32, 8], true, "windows of [32]"),
    ([2, 8, 32, 8], false, "[8 x 3 x 3] rows of ["),
];

fn four_axes(graph: &mut Graph, shape: [i64; 4], is_channels_last: bool) -> Result<Value> {
    let [batch, channels, height, width] = shape;
    if !is_channels_last {
        return input(graph, DType::F16, &shape);
    }
    input(graph, DType::F16, &[batch, height, width, channels])
        .and_then(|x| graph.permute(x, &[0, 3, 1, 2]))
}

fn convolutions(options: &Options) {
    for ([batch, channels, side, groups], is_last, words) in CONVOLUTIONS {
        let model = model_with(options, |graph| {
            let (image, windows) = ([batch, channels, side, side], vec![window(3, 1, 1); 2]);
            let (x, gradient) =
                (four_axes(graph, image, is_last)?, four_axes(graph, image, is_last)?);
            let filters = four_axes(graph, [channels, channels / groups, 3, 3], is_last)?;
            let of_filters = graph.convolution_weights_gradient(x, gradient, &windows, groups)?;
            Ok(vec![
                graph.convolution(x, filters, None, &windows, groups)?,
                graph.convolution_input_gradient(gradient, filters, x, &windows, groups)?,
                if is_last { graph.permute(of_filters, &[0, 2, 3, 1])? } else { of_filters },
            ])
        });
        assert!(plan(&model).contains(words), "{}", plan(&model));
        verify(&model);
    }
}

fn pool(options: &Options) {
    let model = model_with(options, |graph| {
        let (gradient, positions) =
            (floats(graph, &[2, 4, 9, 11])?, input(graph, DType::I64, &[2, 4, 9, 11])?);
        let pooling = Pooling { windows: vec![window(5, 1, 1); 2], round_up: false };
        let shape = graph.node(gradient).shape.clone();
        Ok(vec![graph.max_pool_gradient(gradient, positions, &shape, &pooling)?])
    });
    assert!(plan(&model).contains("windows of [5 x 5]"), "{}", plan(&model));
    verify(&model);
}

fn all(interpret: bool) {
    let options = Options { device: Device::Cuda(0), interpret, ..Options::default() };
    convolutions(&options);
    pool(&options);
}

#[test]
fn gradients_in_the_interpreter() {
    all(true);
}

#[test]
#[ignore = "it needs a GPU"]
fn gradients_on_a_card() {
    all(false);
}

#[test]
fn the_gradient_of_depthwise_filters_is_no_attention() {
    let options = Options { device: Device::Cuda(0), interpret: true, ..Options::default() };
    let model = model_with(&options, |graph| {
        let x = four_axes(graph, [2, 8, 9, 9], true)?;
        let filters = four_axes(graph, [8, 8, 1, 1], true)?;
        let mixed = graph.convolution(x, filters, None, &vec![window(1, 1, 1); 2], 1)?;
        let gradient = graph.softmax(mixed, &[1])?;
        Ok(vec![graph.convolution_weights_gradient(x, gradient, &vec![window(3, 1, 1); 2], 8)?])
    });
    assert!(!plan(&model).contains("[8 x 1 x 9]"), "{}", plan(&model));
}
