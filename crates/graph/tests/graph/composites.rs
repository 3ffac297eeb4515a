//! Composites against plain loops.

use seamweld_graph::{
    Alignment, Attention, Border, Combiner, DType, Filter, Function, Graph, Literal, Outside,
    Resize, ResizedAxis, Result, Rounding, Size,
};

use crate::{assert_close, compute, constant, positions, random};

fn softmax(row: &[f64]) -> Vec<f64> {
    let sum: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / sum).collect()
}

fn normalized(row: &[f64]) -> Vec<f64> {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    row.iter().map(|x| (x - mean) / (variance + 1e-5).sqrt()).collect()
}

#[test]
fn functions_match_their_definitions_for_small_and_huge_arguments() -> Result<()> {
    type Plain = fn(f64) -> f64;
    let cases: [(Function, Plain); 11] = [
        (Function::Tan, f64::tan),
        (Function::Asin, f64::asin),
        (Function::Acos, f64::acos),
        (Function::Sinh, f64::sinh),
        (Function::Cosh, f64::cosh),
        (Function::Asinh, f64::asinh),
        (Function::Acosh, f64::acosh),
        (Function::Atanh, f64::atanh),
        (Function::Softplus, |x| if x > 40.0 { x } else { x.exp().ln_1p() }),
        (Function::Gelu, |x| x * 0.5 * libm::erfc(-x / 2_f64.sqrt())),
        (Function::GeluTanh, |x| {
            0.5 * x * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x.powi(3))).tanh())
        }),
    ];
    let arguments = [0.0, 1e-20, -0.3, 0.999, 1.0, -1.0, 2.5, -7.0, 89.0, 1e25, -1e25, f32::NAN];
    for (function, plain) in cases {
        let mut graph = Graph::new();
        let x = constant(&mut graph, &[arguments.len()], &arguments);
        let y = graph.apply(function, x)?;
        assert_close(&graph, y, &arguments.map(|x| (plain(x.into()) as f32).into()), 5e-7);
    }
    Ok(())
}

#[test]
fn the_floored_remainder_has_the_sign_of_the_divisor() -> Result<()> {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[5], &[7, -7, 7, -7, 6]);
    let divisor = constant(&mut graph, &[5], &[3, 3, -3, -3, -3]);
    let rest = graph.floor_mod(x, divisor)?;
    assert_eq!(compute::<i32>(&graph, rest), [1, 2, -2, -1, 0]);
    Ok(())
}

#[test]
fn softmax_and_its_logarithms() -> Result<()> {
    let mut graph = Graph::new();
    let (x, elements) = random(&mut graph, &[3, 7]);
    let expected = Vec::from_iter(elements.chunks(7).flat_map(softmax));
    let far = graph.build(x + 1000)?;
    let (plain, log) = (graph.softmax(far, &[1])?, graph.log_softmax(far, &[1])?);
    assert_close(&graph, plain, &expected, 1e-12);
    assert_close(&graph, log, &Vec::from_iter(expected.iter().map(|p| p.ln())), 1e-12);

    let prefix =
        |row: &[f64], count| 1000.0 + row[..count].iter().map(|x| x.exp()).sum::<f64>().ln();
    let (total, running) = (graph.log_sum_exp(far, &[1])?, graph.cumulative_log_sum_exp(far, 1)?);
    assert_close(
        &graph,
        total,
        &Vec::from_iter(elements.chunks(7).map(|row| prefix(row, 7))),
        1e-12,
    );
    let prefixes = elements.chunks(7).flat_map(|row| (1..=7).map(|count| prefix(row, count)));
    assert_close(&graph, running, &Vec::from_iter(prefixes), 1e-12);
    Ok(())
}

#[test]
fn the_logarithm_of_a_near_certainty_is_not_zero() -> Result<()> {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[2], &[0_f32, -30.0]);
    let log = graph.log_softmax(x, &[0])?;
    assert_eq!(compute::<f32>(&graph, log), [-(-30_f64).exp() as f32, -30.0]);
    Ok(())
}

#[test]
fn normalisations() -> Result<()> {
    let mut graph = Graph::new();
    let ((x, elements), (scale, scales)) =
        (random(&mut graph, &[2, 4, 4]), random(&mut graph, &[4]));
    let scaled = |plain: Vec<f64>, step: usize| {
        Vec::from_iter((0..32).map(|i| plain[i] * scales[i / step % 4]))
    };

    let layer = graph.layer_norm(x, &[2], Some(scale), None, 1e-5)?;
    assert_close(
        &graph,
        layer,
        &scaled(elements.chunks(4).flat_map(normalized).collect(), 1),
        1e-12,
    );
    let group = graph.group_norm(x, &2.into(), Some(scale), None, 1e-5)?;
    assert_close(
        &graph,
        group,
        &scaled(elements.chunks(8).flat_map(normalized).collect(), 4),
        1e-12,
    );

    let root = |row: &[f64]| (row.iter().map(|x| x * x).sum::<f64>() / 4.0).sqrt();
    let plain = elements.chunks(4).flat_map(|row| row.iter().map(|x| x / root(row)));
    let rms = graph.rms_norm(x, &[2], Some(scale), 0.0)?;
    assert_close(&graph, rms, &scaled(plain.collect(), 1), 1e-12);
    Ok(())
}

#[test]
fn a_large_mean_costs_the_variance_no_accuracy() -> Result<()> {
    for (dtype, centre, tolerance) in [(DType::F32, 30_000.0, 1e-6), (DType::F16, 2000.0, 1e-3)] {
        let mut graph = Graph::new();
        let row = [0.0, 1.0, 2.0, 5.0].map(|x| x + centre);
        let x = constant(&mut graph, &[4], &row);
        let y = graph.cast(x, dtype).and_then(|x| graph.layer_norm(x, &[0], None, None, 1e-5))?;
        assert_eq!(graph.dtype(y), dtype);
        assert_close(&graph, y, &normalized(&row), tolerance);
    }
    Ok(())
}

#[test]
fn nan_is_the_extreme_and_ties_go_as_asked() -> Result<()> {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[2, 4], &[1.0, 5.0, 5.0, 0.0, 9.0, f32::NAN, 0.0, f32::NAN]);
    let cases = [
        (Combiner::Max, false, [1, 1]),
        (Combiner::Max, true, [2, 3]),
        (Combiner::Min, false, [3, 1]),
    ];
    for (extreme, last, expected) in cases {
        let position = graph.arg_extreme(x, extreme, 1, last)?;
        assert_eq!(compute::<i64>(&graph, position), expected);
    }
    Ok(())
}

#[test]
fn products_broadcast_and_take_diagonals() -> Result<()> {
    let mut graph = Graph::new();
    let ((left, lefts), (right, rights)) =
        (random(&mut graph, &[2, 1, 3, 4]), random(&mut graph, &[5, 4, 4]));
    let dot = |at: &Vec<usize>| {
        (0..4).map(|k| lefts[at[0] * 12 + at[2] * 4 + k] * rights[at[1] * 16 + k * 4 + at[3]]).sum()
    };
    let expected = Vec::from_iter(positions(&[2, 5, 3, 4]).iter().map(dot));
    for product in [graph.matmul(left, right)?, graph.einsum("...ij, ...jk", &[left, right])?] {
        assert_close(&graph, product, &expected, 1e-12);
    }
    let traces = graph.einsum("bii->b", &[right])?;
    assert_close(
        &graph,
        traces,
        &Vec::from_iter(rights.chunks(16).map(|m| m.iter().step_by(5).sum())),
        1e-12,
    );
    assert!(graph.einsum("ijk->il", &[right]).is_err());
    Ok(())
}

#[test]
fn attention_shares_heads_and_gives_zeros_to_a_blind_query() -> Result<()> {
    let mut graph = Graph::new();
    let [(query, queries), (key, keys), (value, values)] =
        [[4, 2, 9], [2, 3, 9], [2, 3, 1]].map(|shape| random(&mut graph, &shape));
    let visible = constant(&mut graph, &[2, 3], &[true, true, false, false, false, false]);
    let attended = graph.attention(
        [query, key, value],
        Attention { visible: Some(visible), ..Attention::default() },
    )?;
    let expected = (0..4).flat_map(|head| {
        let first = head / 2 * 3;
        let score = |j: usize| {
            (0..9).map(|k| queries[head * 18 + k] * keys[(first + j) * 9 + k]).sum::<f64>() / 3.0
        };
        let weights = softmax(&[score(0), score(1)]);
        [weights[0] * values[first] + weights[1] * values[first + 1], 0.0]
    });
    assert_close(&graph, attended.output, &Vec::from_iter(expected), 1e-12);
    Ok(())
}

#[test]
fn slices_clamp_as_in_python() -> Result<()> {
    let cases: [(i64, i64, i64, &[i64]); 6] = [
        (1, i64::MAX, 2, &[1, 3]),
        (-2, 99, 1, &[3, 4]),
        (99, i64::MIN, -2, &[4, 2, 0]),
        (3, 1, 1, &[]),
        (-99, -99, -1, &[]),
        (2, 0, i64::MIN, &[2]),
    ];
    for (start, end, step, expected) in cases {
        let mut graph = Graph::new();
        let length = graph.symbol("n", 5);
        let slice =
            graph.iota(length).and_then(|x| graph.slice(x, 0, &start.into(), &end.into(), step))?;
        assert_eq!(compute::<i64>(&graph, slice), expected);
    }
    Ok(())
}

#[test]
fn borders_of_any_width() -> Result<()> {
    let cases: [(Border, [i64; 2], &[i64]); 6] = [
        (Border::Fill(Literal::from_i64(DType::I64, 9)), [-1, 2], &[1, 2, 9, 9]),
        (Border::Edge, [2, 1], &[0, 0, 0, 1, 2, 2]),
        (Border::Reflect, [2, 1], &[2, 1, 0, 1, 2, 1]),
        (Border::Reflect, [5, 0], &[1, 0, 1, 2, 1, 0, 1, 2]),
        (Border::Wrap, [1, 2], &[2, 0, 1, 2, 0, 1]),
        (Border::Wrap, [4, 0], &[2, 0, 1, 2, 0, 1, 2]),
    ];
    for (border, widths, expected) in cases {
        let mut graph = Graph::new();
        let padded =
            graph.iota(3).and_then(|x| graph.border(x, &[widths.map(Size::from)], border))?;
        assert_eq!(compute::<i64>(&graph, padded), expected, "{border:?}");
    }
    Ok(())
}

#[test]
fn resizing_a_ramp() -> Result<()> {
    let cases: [(Filter, Alignment, bool, &[f64]); 5] = [
        (
            Filter::Nearest(Rounding::Down),
            Alignment::Start,
            false,
            &[0., 0., 1., 1., 2., 2., 3., 3.],
        ),
        (Filter::Nearest(Rounding::HalfUp), Alignment::Centres, false, &[1., 3.]),
        (Filter::Linear, Alignment::Corners, false, &[0., 0.75, 1.5, 2.25, 3.]),
        (Filter::Linear, Alignment::Centres, true, &[5. / 7., 16. / 7.]),
        (Filter::Cubic(-0.5), Alignment::Centres, false, &[1.5]),
    ];
    for (filter, alignment, antialias, expected) in cases {
        let mut graph = Graph::new();
        let x = constant(&mut graph, &[4], &[0_f32, 1.0, 2.0, 3.0]);
        let axis = ResizedAxis { axis: 0, length: expected.len().into(), scale: None, alignment };
        let y =
            graph.resize(x, &[axis], Resize { filter, antialias, exclude_outside: antialias })?;
        assert_close(&graph, y, expected, 1e-6);
    }
    Ok(())
}

#[test]
fn sampling_beyond_the_edges() -> Result<()> {
    let cases = [
        (Outside::Zero, [0.5, 1.25, 0.0]),
        (Outside::Edge, [1.0, 1.25, 3.0]),
        (Outside::MirrorAtCentres, [1.5, 1.25, 1.5]),
        (Outside::MirrorAtEdges, [1.0, 1.25, 2.5]),
    ];
    for (outside, expected) in cases {
        let mut graph = Graph::new();
        let [x, at] =
            [[1.0, 2.0, 3.0], [-0.5, 0.25, 3.5]].map(|list| constant(&mut graph, &[3], &list));
        let y = graph.sample(x, &[at], Filter::Linear, outside)?;
        assert_close(&graph, y, &expected, 1e-12);
    }
    Ok(())
}
