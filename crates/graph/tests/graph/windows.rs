//! Convolution and pooling with random windows, against plain loops.

use fastrand::Rng;
use seamweld_graph::{Combiner, Elementwise, Graph, Pooling, Result, Value, Window};

use crate::{assert_close, compute, offset, positions, random};

fn random_windows(random: &mut Rng) -> Vec<Window> {
    let window = |random: &mut Rng| {
        let size = random.i64(1..=3);
        let padding = [(); 2].map(|()| random.i64(0..size).into());
        Window { size, stride: random.i64(1..=3), dilation: random.i64(1..=2), padding }
    };
    (0..random.usize(1..=3)).map(|_| window(random)).collect()
}

fn shape_of(graph: &Graph, value: Value) -> Vec<usize> {
    graph.shape(value).iter().map(|size| graph.guards.hint(size) as usize).collect()
}

/// The kernel positions of the window at `steps` that lie in the image, and where they lie.
fn covered(windows: &[Window], steps: &[usize], image: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
    let place = |element: Vec<usize>| {
        let along = |axis: usize| {
            let Window { stride, dilation, padding, .. } = &windows[axis];
            let index = steps[axis] as i64 * stride + element[axis] as i64 * dilation
                - padding[0].evaluate(&[]);
            usize::try_from(index).ok().filter(|&index| index < image[axis])
        };
        Some((element.clone(), (0..windows.len()).map(along).collect::<Option<_>>()?))
    };
    positions(&Vec::from_iter(windows.iter().map(|w| w.size as usize)))
        .into_iter()
        .filter_map(place)
        .collect()
}

#[test]
fn convolution_and_its_transpose() -> Result<()> {
    for seed in 0..60 {
        let (mut graph, mut rng) = (Graph::new(), Rng::with_seed(seed));
        let (windows, [groups, channels, outputs]) =
            (random_windows(&mut rng), [(); 3].map(|()| rng.usize(1..=2)));
        let image = Vec::from_iter(windows.iter().map(|_| rng.usize(5..8)));
        let shape = [&[2, groups * channels], &image[..]].concat();
        let kernel = Vec::from_iter(
            [groups * outputs, channels].into_iter().chain(windows.iter().map(|w| w.size as usize)),
        );
        let ((x, xs), (weights, ws)) = (random(&mut graph, &shape), random(&mut graph, &kernel));
        let (bias, biases) = random(&mut graph, &kernel[..1]);
        let y = graph.convolution(x, weights, Some(bias), &windows, groups as i64)?;

        // The transpose restores the image's size if it is told what the last stride left out.
        let (steps, mut restoring) = (shape_of(&graph, y), windows.clone());
        for (axis, window) in restoring.iter_mut().enumerate() {
            let end = window.extent() + (steps[axis + 2] as i64 - 1) * window.stride;
            window.padding[1] = end - &window.padding[0] - image[axis] as i64;
        }
        let back = graph.transposed_convolution(y, weights, None, &restoring, groups as i64)?;

        let (ys, mut forwards, mut backwards) =
            (compute::<f64>(&graph, y), Vec::new(), vec![0.0; xs.len()]);
        for at in positions(&steps) {
            let mut sum = biases[at[1]];
            for (element, place) in covered(&windows, &at[2..], &image) {
                for channel in 0..channels {
                    let source = offset(
                        &shape,
                        &[&[at[0], at[1] / outputs * channels + channel], &place[..]].concat(),
                    );
                    let weight = ws[offset(&kernel, &[&[at[1], channel], &element[..]].concat())];
                    sum += xs[source] * weight;
                    backwards[source] += ys[offset(&steps, &at)] * weight;
                }
            }
            forwards.push(sum);
        }
        assert_close(&graph, y, &forwards, 1e-12);
        assert_close(&graph, back, &backwards, 1e-12);
    }
    Ok(())
}

#[test]
fn pooling_leaves_padding_out() -> Result<()> {
    for seed in 0..60 {
        let (mut graph, mut rng) = (Graph::new(), Rng::with_seed(seed));
        let pooling = Pooling { windows: random_windows(&mut rng), round_up: rng.bool() };
        let image = Vec::from_iter(pooling.windows.iter().map(|_| rng.usize(5..8)));
        let (x, xs) = random(&mut graph, &[&[1, 1], &image[..]].concat());
        let (maximum, mean) =
            (graph.pool(x, Combiner::Max, &pooling)?, graph.average_pool(x, &pooling, false)?);

        let steps = shape_of(&graph, mean).split_off(2);
        for ((window, &length), &count) in pooling.windows.iter().zip(&image).zip(&steps) {
            let [before, after] = window.padding.each_ref().map(|width| width.evaluate(&[]));
            let room = (length as i64 + before + after - window.extent().evaluate(&[])) as f64
                / window.stride as f64;
            let last = if pooling.round_up { room.ceil() } else { room.floor() } as i64;
            assert_eq!(
                count as i64,
                last + i64::from(last * window.stride < before + length as i64),
                "seed {seed}"
            );
        }
        let read = |at: &Vec<usize>| {
            Vec::from_iter(
                covered(&pooling.windows, at, &image)
                    .iter()
                    .map(|(_, place)| xs[offset(&image, place)]),
            )
        };
        let seen = Vec::from_iter(positions(&steps).iter().map(read));
        let maxima = seen.iter().map(|all| all.iter().copied().fold(f64::NEG_INFINITY, f64::max));
        assert_close(&graph, maximum, &Vec::from_iter(maxima), 0.0);
        assert_close(
            &graph,
            mean,
            &Vec::from_iter(seen.iter().map(|all| all.iter().sum::<f64>() / all.len() as f64)),
            1e-12,
        );
    }
    Ok(())
}

#[test]
fn a_strided_convolution_serves_every_length_that_fits() -> Result<()> {
    let mut graph = Graph::new();
    let length = graph.symbol("length", 8);
    let x = graph.iota(length)?.cast(seamweld_graph::DType::F64);
    let x = graph.build(x).and_then(|x| graph.unsqueeze(x, &[0, 1]))?;
    let (weights, _) = random(&mut graph, &[1, 1, 3]);
    graph.convolution(x, weights, None, &[Window { stride: 2, ..Window::new(3) }], 1)?;
    assert!((0..20).all(|length| graph.guards.hold(&[length]) == (length >= 3)));
    Ok(())
}
