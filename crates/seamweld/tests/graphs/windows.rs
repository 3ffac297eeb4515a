//! Depthwise convolutions and pools, whose windows go side by side and meet the padding.

use seamweld::View;
use seamweld::graph::{
    Border, Combiner, DType, Graph, Literal, Pooling, Result, Size, Tensor, Value, Window,
};

use crate::images::{check, convolve, window};
use crate::support::*;

const CHANNELS: usize = 19;

/// With a `number` of filters for each channel.
fn depthwise(graph: &mut Graph, x: Value, number: usize, windows: &[Window]) -> Result<Value> {
    let sizes = windows.iter().map(|own| own.size as usize);
    let filters = weights(graph, &Vec::from_iter([number * CHANNELS, 1].into_iter().chain(sizes)))?;
    graph.convolution(x, filters, None, windows, CHANNELS as i64)
}

fn from_channels_last(graph: &mut Graph, x: Value) -> Result<Value> {
    graph.permute(x, &[0, 3, 1, 2])
}

/// Some of these images are all edges, and one has too many for each to get code of its own.
#[test]
fn windows_meet_the_edges_in_either_layout() {
    let cases = [
        (5, 5, 1, 1),
        (7, 11, 1, 1),
        (14, 3, 1, 1),
        (23, 5, 2, 1),
        (26, 7, 1, 1),
        (17, 3, 1, 6),
        (61, 3, 1, 29),
    ];
    for (side, size, stride, dilation) in cases {
        let windows = vec![window(size, stride, dilation); 2];
        check(&[2, 19, side, side], " of [", |graph, x| depthwise(graph, x, 1, &windows));
        check(&[2, side, side, 19], "columns of [", |graph, x| {
            let x = from_channels_last(graph, x)?;
            depthwise(graph, x, 1, &windows)
        });
    }
}

#[test]
fn a_prime_line_goes_in_groups_of_which_the_last_overlaps() {
    for (sizes, words) in
        [([3, 3], "[5 x 2 x 19]"), ([1, 21], "[5 x 2 x 19]"), ([21, 1], "[5 x 2 x 19]")]
    {
        check(&[1, 5, 13, 19], words, |graph, x| {
            let x = from_channels_last(graph, x)?;
            let x = depthwise(graph, x, 1, &sizes.map(|size| window(size, 1, 1)))?;
            graph.permute(x, &[0, 2, 3, 1])
        });
    }
}

#[test]
fn a_line_of_open_length_goes_in_groups_if_it_has_one() {
    for width in [1, 3, 4, 5, 11, 30] {
        let model = model(|graph| {
            let [height, width] =
                [("height", 6), ("width", width)].map(|own| graph.symbol(own.0, own.1));
            let x = floats(graph, &[1.into(), height, width, CHANNELS.into()])?;
            let x = from_channels_last(graph, x)?;
            let x = depthwise(graph, x, 1, &vec![window(5, 1, 1); 2])?;
            Ok(vec![graph.permute(x, &[0, 2, 3, 1])?])
        });
        assert_eq!(plan(&model).contains(" + 3, 4) x 19]"), width >= 4, "{}", plan(&model));
        verify(&model);
    }
}

#[test]
fn the_filters_of_one_channel_share_its_windows() {
    for (number, words) in [(2, "[12 x 3 x 19]"), (3, "[12 x 6 x 19]")] {
        check(&[1, 3, 12, 12], words, |graph, x| {
            let x = convolve(graph, x, CHANNELS, window(3, 1, 1))?;
            let x = depthwise(graph, x, number, &vec![window(3, 1, 1); 2])?;
            convolve(graph, x, 16, window(3, 1, 1))
        });
    }
}

#[test]
fn lines_in_the_padding_count_with_its_value() {
    for combiner in [Combiner::Sum, Combiner::Max] {
        check(&[1, 4, 9, 19], "columns of [", |graph, x| {
            let widths = [[0, 0], [3, 2], [1, 2], [0, 0]].map(|pair| pair.map(Size::from));
            let x = graph.border(x, &widths, Border::Fill(Literal::from_f64(DType::F32, 0.5)))?;
            let x = from_channels_last(graph, x)?;
            let bare = Window { padding: [Size::ZERO; 2], ..window(4, 1, 1) };
            graph.pool(x, combiner, &Pooling { windows: vec![bare; 2], round_up: false })
        });
    }
}

#[test]
fn an_infinite_weight_shows_in_a_line_of_padding() {
    let mut filters = vec![1.0; CHANNELS * 9];
    filters[1] = f32::INFINITY;
    let model = model(|graph| {
        let x = floats(graph, &[1, 2, 8, CHANNELS as i64])?;
        let x = from_channels_last(graph, x)?;
        let filters = graph.constant(Tensor::from_slice(&[CHANNELS, 1, 3, 3], &filters)?)?;
        let x = graph.convolution(x, filters, None, &vec![window(3, 1, 1); 2], CHANNELS as i64)?;
        Ok(vec![graph.permute(x, &[0, 2, 3, 1])?])
    });
    let ones = View::new(&[1, 2, 8, CHANNELS], &[1.0_f32; 16 * CHANNELS]);
    let results = model.run(&[("x0", ones)]).unwrap()[0].to_vec::<f32>();
    let first_channel = Vec::from_iter(results.iter().step_by(CHANNELS));
    assert!(first_channel[..8].iter().all(|own| own.is_nan()), "{first_channel:?}");
    assert_eq!(first_channel[8..], [&f32::INFINITY; 8]);
}
