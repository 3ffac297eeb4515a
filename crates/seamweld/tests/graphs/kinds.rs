//! Each kind of fusion: that it happens, stores nothing in between, and is right.

use seamweld::graph::{Combiner, DType, Elementwise, Function, Graph, Result, Size, Value, Window};

use crate::support::{assert_kernels, floats, input, model, plan, prepare, verify, weights};

/// Checks that what `build` makes of an input of 48 rows and 200 columns is one kernel.
#[track_caller]
fn assert_fuses(build: impl FnOnce(&mut Graph, Value) -> Result<Vec<Value>>) {
    let model = model(|graph| floats(graph, &[48, 200]).and_then(|x| build(graph, x)));
    assert_kernels(&model, 1);
    assert_eq!(prepare(&model).arena_bytes(), 0, "{}", plan(&model));
    verify(&model);
}

#[test]
fn elementwise_work_with_broadcasts() {
    assert_fuses(|graph, x| {
        let (row, column) = (floats(graph, &[200])?, floats(graph, &[48, 1])?);
        Ok(vec![graph.build(((x + row) * column).tanh() - x.exp())?])
    });
}

#[test]
fn independent_results_side_by_side() {
    assert_fuses(|graph, x| Ok(vec![graph.build(x.exp())?, graph.build(x * 3)?]));
    assert_fuses(|graph, x| Ok(vec![graph.sum(x, &[1])?, graph.reduce(x, Combiner::Max, &[1])?]));
}

#[test]
fn reductions_over_any_axes_with_what_follows_them() {
    for axes in [&[0][..], &[1], &[2], &[0, 1], &[0, 2], &[1, 2], &[0, 1, 2]] {
        assert_fuses(|graph, x| {
            let cube = graph.unflatten(x, 1, 10)?;
            let squares = graph.build(cube * cube)?;
            Ok(vec![graph.softmax(squares, axes)?])
        });
    }
}

#[test]
fn a_concatenation_with_its_parts_and_its_user() {
    assert_fuses(|graph, x| {
        let other = floats(graph, &[48, 24])?;
        let parts = [graph.build(x + 1)?, graph.build(-other)?];
        let joined = graph.concat(&parts, 1)?;
        Ok(vec![graph.softmax(joined, &[1])?])
    });
}

#[test]
fn a_split_with_its_source_and_its_users() {
    assert_fuses(|graph, x| {
        let source = graph.build(x.tanh())?;
        let halves = graph.split(source, 1, &[100.into(), 100.into()])?;
        Ok(vec![graph.build(halves[0] + 1)?, graph.build(halves[1] * 2)?])
    });
}

#[test]
fn slices_flips_and_transposes() {
    assert_fuses(|graph, x| {
        let source = graph.build(x.exp())?;
        let sliced = graph.slice_axis(source, 1, Size::ONE, 60.into(), 3)?;
        let flipped = graph.flip(sliced, 0)?;
        let turned = graph.transpose(flipped, 0, 1)?;
        Ok(vec![graph.sum(turned, &[1])?])
    });
}

#[test]
fn a_gather_with_its_source_its_indices_and_its_user() {
    assert_fuses(|graph, x| {
        let indices = input(graph, DType::I32, &[16])?;
        let (source, shifted) = (graph.build(x * x)?, graph.build(indices + 40)?);
        let rows = graph.take(source, 0, shifted)?;
        Ok(vec![graph.sum(rows, &[1])?])
    });
}

#[test]
fn a_product_with_its_prologue_and_its_epilogue() {
    assert_fuses(|graph, x| {
        let (matrix, bias) = (weights(graph, &[200, 96])?, weights(graph, &[96])?);
        let (scaled, residual) = (graph.build(x * 0.1 + 1)?, floats(graph, &[48, 96])?);
        let product = graph.matmul(scaled, matrix)?;
        let biased = graph.build(product + bias)?;
        let activated = graph.apply(Function::Gelu, biased)?;
        Ok(vec![graph.build(activated + residual)?])
    });
}

#[test]
fn a_convolution_with_its_padding_and_its_epilogue() {
    for groups in [1, 8] {
        assert_fuses(|graph, x| {
            let image = graph.reshape(x, &[1, 8, 30, 40].map(Size::from))?;
            let (filters, bias) = (weights(graph, &[8, 8 / groups, 3, 3])?, weights(graph, &[8])?);
            let window = Window { padding: [Size::ONE; 2], ..Window::new(3) };
            let windows = [window.clone(), window];
            let convolved =
                graph.convolution(image, filters, Some(bias), &windows, groups as i64)?;
            Ok(vec![graph.apply(Function::Relu, convolved)?])
        });
    }
}

#[test]
fn a_few_rows_share_one_pass_over_a_large_input() {
    for (rows, equation, kernels) in [(7, "rd,dc->rc", 2), (3, "rd,cd->rc", 1)] {
        let model = model(|graph| {
            let operands = [floats(graph, &[rows, 1031])?, floats(graph, &[1031, 1031])?];
            Ok(vec![graph.einsum(equation, &operands)?])
        });
        assert_kernels(&model, kernels);
        assert!(!plan(&model).contains("product"), "{}", plan(&model));
        verify(&model);
    }
}

#[test]
fn attention_however_it_is_spelt() {
    let spellings: [fn(&mut Graph, Value) -> Result<Value>; 4] = [
        |graph, scores| graph.softmax(scores, &[1]),
        |graph, scores| graph.log_softmax(scores, &[1]).and_then(|x| graph.build(x.exp())),
        |graph, scores| graph.build((scores / 8).sigmoid()),
        |graph, scores| {
            let squares = graph.build(scores * scores)?;
            let sums = graph.sum(squares, &[1])?;
            let sums = graph.spread_like(sums, &[1], scores)?;
            graph.build(squares / sums)
        },
    ];
    for weigh in spellings {
        assert_fuses(|graph, queries| {
            let (keys, values) = (floats(graph, &[70, 200])?, floats(graph, &[70, 32])?);
            let scores = graph.einsum("qd,kd->qk", &[queries, keys])?;
            let weights = weigh(graph, scores)?;
            Ok(vec![graph.einsum("qk,kv->vq", &[weights, values])?])
        });
    }
}

#[test]
fn equal_layers_share_a_kernel_and_a_refusal_has_its_reason() {
    let model = model(|graph| {
        let mut x = floats(graph, &[48, 64])?;
        for _ in 0..6 {
            let matrix = weights(graph, &[64, 64])?;
            x = graph.matmul(x, matrix)?;
        }
        Ok(vec![x])
    });
    let plan = plan(&model);
    assert!(plan.contains("6 launches a call, 6 in setup, 2 distinct kernels"), "{plan}");
    assert_eq!(plan.matches("is stored: ").count(), 5, "{plan}");
}
