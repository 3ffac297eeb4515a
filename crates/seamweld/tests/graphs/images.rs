//! Convolutions and their neighbours, at sizes that take each of their forms.

use seamweld::graph::{
    Border, Combiner, DType, Elementwise, Graph, Literal, Pooling, Result, Size, Tensor, Value,
    Window,
};
use seamweld::{Model, Options, Stage, Target, View};

use crate::support::*;

pub fn window(size: i64, stride: i64, dilation: i64) -> Window {
    let padding = Size::from(size / 2 * dilation);
    Window { size, stride, dilation, padding: [padding.clone(), padding] }
}

/// With the same window along each axis.
pub fn convolve(graph: &mut Graph, x: Value, outputs: usize, window: Window) -> Result<Value> {
    let (rank, inputs) = (graph.rank(x) - 2, graph.length(x, 1)?.as_constant().unwrap() as usize);
    let filters =
        weights(graph, &[vec![outputs, inputs], vec![window.size as usize; rank]].concat())?;
    graph.convolution(x, filters, None, &vec![window; rank], 1)
}

/// Verifies a model of one image, whose plan must have `words`.
#[track_caller]
pub fn check(
    shape: &[i64],
    words: &str,
    build: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Model {
    let model = model(|graph| floats(graph, shape).and_then(|x| Ok(vec![build(graph, x)?])));
    assert!(plan(&model).contains(words), "{}", plan(&model));
    verify(&model);
    model
}

#[test]
fn windows_read_a_patch_from_either_side() {
    let mut random = fastrand::Rng::with_seed(1);
    let shapes: [&[i64]; 5] =
        [&[2, 5, 1301], &[1, 3, 37, 45], &[1, 2, 4, 1100], &[3, 19, 9, 17], &[1, 3, 5, 18, 21]];
    for shape in shapes {
        for outputs in [1, 7, 16, 37] {
            let (stride, dilation) = [(1, 1), (2, 1), (1, 3), (1, 1)][random.usize(0..4)];
            let own = window(random.i64(3..5), stride, dilation);
            // The first layer chooses its layout, the second reads that, and the last must write planes.
            check(shape, "convolution [", |graph, x| {
                let x = convolve(graph, x, outputs, own.clone())?;
                let x = graph.build(x.maximum(0))?;
                let x = convolve(graph, x, 16, window(2, 1, 1))?;
                convolve(graph, x, outputs, window(3, 1, 1))
            });
        }
    }
}

#[test]
fn an_image_of_open_size_has_patches_and_bands() {
    for hints in [[1, 40, 51], [3, 33, 7], [2, 2, 300]] {
        let model = model(|graph| {
            let [batch, height, width] =
                [0, 1, 2].map(|axis| graph.symbol(format!("s{axis}"), hints[axis]));
            let x = floats(graph, &[batch, 3.into(), height, width])?;
            let x = convolve(graph, x, 32, window(5, 1, 1))?;
            let x = convolve(graph, x, 32, window(3, 1, 1))?;
            Ok(vec![convolve(graph, x, 3, window(3, 1, 1))?])
        });
        assert_eq!(plan(&model).contains("bands of"), hints[1] > 2, "{}", plan(&model));
        verify(&model);
    }
}

#[test]
fn a_band_keeps_the_transforms_of_a_convolution_out_of_the_arena() {
    let model = check(&[1, 4, 62, 47], "31 bands of", |graph, x| {
        let x = convolve(graph, x, 40, window(1, 1, 1))?;
        convolve(graph, x, 33, window(3, 1, 1))
    });
    let images = 62 * 48 * (40 + 33) * 4;
    assert!(prepare(&model).arena_bytes() < images + 4096, "{}", plan(&model));
}

#[test]
fn a_band_also_stores_what_later_groups_read() {
    check(&[2, 8, 48, 48], "96 bands of", |graph, x| {
        let first = convolve(graph, x, 16, window(1, 1, 1))?;
        let wide = convolve(graph, first, 80, window(1, 1, 1))?;
        let narrow = convolve(graph, wide, 16, window(1, 1, 1))?;
        let sum = graph.build(narrow + first)?;
        let blurred = convolve(graph, sum, 16, window(5, 1, 1))?;
        graph.build(blurred + first)
    });
}

#[test]
fn a_wide_dilation_leaves_out_the_taps_that_meet_only_padding() {
    for (dilation, products) in [(4, 9), (9, 3), (11, 1)] {
        let model = check(&[2, 48, 9, 11], "product", |graph, x| {
            convolve(graph, x, 20, window(3, 1, dilation))
        });
        assert_eq!(plan(&model).matches("of depth 48,").count(), products, "{}", plan(&model));
    }
}

#[test]
fn an_infinite_weight_shows_even_in_the_padding() {
    let mut filters = vec![1.0; 48 * 9 * 4];
    filters[0] = f32::INFINITY;
    let model = model(|graph| {
        let (x, filters) = (
            floats(graph, &[1, 48, 3, 3])?,
            graph.constant(Tensor::from_slice(&[4, 48, 3, 3], &filters)?)?,
        );
        Ok(vec![graph.convolution(x, filters, None, &vec![window(3, 1, 5); 2], 1)?])
    });
    let outputs = model.run(&[("x0", View::new(&[1, 48, 3, 3], &[1.0_f32; 48 * 9]))]).unwrap();
    let results = outputs[0].to_vec::<f32>();
    assert!(
        results[..9].iter().all(|own| own.is_nan()) && results[9..] == [48.0; 27],
        "{results:?}"
    );
}

#[test]
fn borders_and_joints_at_any_place_in_a_vector() {
    for border in [Border::Reflect, Border::Edge, Border::Fill(Literal::from_f64(DType::F32, 2.0))]
    {
        for width in [197, 256, 333] {
            check(&[1, 2, 7, width], "", |graph, x| {
                let widths = [[0, 0], [0, 0], [2, 1], [3, 70]].map(|pair| pair.map(Size::from));
                let x = graph.border(x, &widths, border)?;
                let pooling =
                    Pooling { windows: vec![window(3, 1, 1), window(5, 1, 2)], round_up: false };
                graph.pool(x, Combiner::Max, &pooling)
            });
        }
    }
}

#[test]
fn a_norm_over_pixels_is_shared_among_threads() {
    check(&[1, 3, 61, 53], "[7 x 16] columns of [9 x 53]", |graph, x| {
        let x = convolve(graph, x, 16, window(3, 1, 1))?;
        let x = graph.group_norm(x, &16.into(), None, None, 1e-5)?;
        convolve(graph, x, 16, window(3, 2, 1))
    });
}

#[test]
fn a_group_norm_fills_its_vectors_with_the_channels_of_several_groups() {
    for (dtype, groups) in [(DType::F32, 6), (DType::F32, 15), (DType::BF16, 3), (DType::F64, 1)] {
        check(&[2, 3, 9, 11], "[2 x 30] columns of [99]", |graph, x| {
            let x = convolve(graph, x, 15, window(3, 1, 1))?;
            let x = graph.build(x.cast(dtype))?;
            let other = graph.build(x.abs() + 100)?;
            let x = graph.concat(&[x, other], 1)?;
            // That is how ONNX files spell it.
            let flat = graph.reshape(x, &[2, groups, 2970 / groups].map(Size::from))?;
            let flat = graph.group_norm(flat, &groups.into(), None, None, 1e-5)?;
            let x = graph.reshape(flat, &[2, 30, 9, 11].map(Size::from))?;
            graph.permute(x, &[0, 2, 3, 1])
        });
    }
}

#[test]
fn small_groups_read_an_image_that_was_stored_in_planes() {
    for (members, stride) in [(4, 1), (8, 2)] {
        let model = check(&[2, 3, 7, 27], "[5 x ", |graph, x| {
            let x = convolve(graph, x, 5 * members, window(3, 1, 1))?;
            let filters = weights(graph, &[5 * members, members, 3, 3])?;
            graph.convolution(x, filters, None, &vec![window(3, stride, 1); 2], 5)
        });
        let graph = model.emit(&[&[2, 3, 7, 27]], Stage::Graph).unwrap();
        assert!(graph.contains(&format!("[2, {}, 7, 27] = pack", 5 * members)), "{graph}");
    }
}

#[test]
fn few_outputs_are_summed_along_the_pixels_even_if_they_lie_last() {
    // Nine outputs are few only beside the widest vectors.
    for target in [None, Some(Target::AVX512)] {
        let options = Options { target, interpret: target.is_some(), ..Options::default() };
        let model = model_with(&options, |graph| {
            let x = floats(graph, &[2, 9, 5, 31])?;
            let x = convolve(graph, x, 9, window(5, 1, 1))?;
            Ok(vec![graph.permute(x, &[0, 2, 3, 1])?])
        });
        assert!(target.is_none() || plan(&model).contains("[1 x 9 x 310]"), "{}", plan(&model));
        verify(&model);
    }
}

#[test]
fn an_upsampled_image_keeps_its_channels_last() {
    check(&[1, 3, 21, 23], "elementwise [483 x 2 x 16]", |graph, x| {
        let x = convolve(graph, x, 16, window(3, 1, 1))?;
        let x = graph.repeat_each(x, 3, &2.into())?;
        convolve(graph, x, 16, window(3, 1, 1))
    });
}

#[test]
fn interleaved_results_of_any_length() {
    for (turns, width) in [(2, 45), (3, 16), (3, 77), (4, 9), (4, 131)] {
        for dtype in [DType::F32, DType::F64, DType::BF16, DType::U8] {
            check(&[turns, 5, width], "", |graph, x| {
                let x = graph.build((x.abs() * 9).cast(dtype))?;
                graph.permute(x, &[1, 2, 0])
            });
            check(&[5, width], "", |graph, x| {
                let parts = (1..=turns).map(|turn| graph.build((x.abs() * turn).cast(dtype)));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                graph.stack(&parts, 2)
            });
        }
    }
}

#[test]
fn short_lines_are_transposed_after_their_sums() {
    for (side, outputs) in [(7, 70), (14, 32), (19, 45)] {
        let words = format!("[1 x {} x {outputs}]", 3 * side * side);
        check(&[3, 40, side, side], &words, |graph, x| {
            let result = convolve(graph, x, outputs, window(5, 1, 1))?;
            let plane = graph.slice_axis(x, 1, Size::ZERO, Size::ONE, 1)?;
            graph.build(result + plane)
        });
    }
}

#[test]
fn a_few_long_columns_fill_whole_vectors() {
    for (rows, combiner) in
        [(32_768, Combiner::Sum), (40_007, Combiner::Sum), (40_007, Combiner::Max)]
    {
        check(&[2, rows, 3], "x 48] columns of", |graph, x| graph.reduce(x, combiner, &[1]));
    }
}
