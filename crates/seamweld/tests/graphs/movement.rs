//! Gathers, scatters and borders: which indices are checked, and which elements move a word at a time.

use seamweld::graph::{
    Border, Combiner, DType, Elementwise, Formula, Literal, Pick, Size, Tensor, Value,
};
use seamweld::{Model, Options, Stage, View};

use crate::support::{floats, input, model, model_with, plan, verify};

/// Gathers from 50 floats at some function of 40 `i32` indices.
fn gathering(index: impl FnOnce(Value) -> Formula) -> Model {
    model(|graph| {
        let (x, given) = (floats(graph, &[50])?, input(graph, DType::I32, &[40])?);
        let indices = graph.build(index(given))?;
        Ok(vec![graph.take(x, 0, indices)?])
    })
}

fn gather(model: &Model, last: i32) -> Result<f32, String> {
    let (x, mut indices) = (Vec::from_iter((0..50).map(|own| own as f32)), [1; 40]);
    indices[39] = last;
    let results = model.run(&[("x0", View::new(&[50], &x)), ("x1", View::new(&[40], &indices))]);
    results.map(|results| results[0].to_vec()[39]).map_err(|error| error.to_string())
}

fn is_checked(model: &Model) -> bool {
    model.emit(&[&[50], &[40]], Stage::Kernel).unwrap().to_lowercase().contains("check")
}

#[test]
fn a_clamped_index_needs_no_check() {
    let model = gathering(|given| given.maximum(-3).minimum(46) + 3);
    assert!(!is_checked(&model));
    assert_eq!([i32::MIN, 7, i32::MAX].map(|own| gather(&model, own)), [0.0, 10.0, 49.0].map(Ok));
}

#[test]
fn an_index_that_may_pass_either_end_is_checked() {
    let above = gathering(|given| given.maximum(0).minimum(50));
    assert!(is_checked(&above) && gather(&above, 99).unwrap_err().contains("index 50 is"));
    let below = gathering(|given| given.minimum(49));
    assert_eq!(gather(&below, -2), Ok(48.0));
    assert!(gather(&below, -51).unwrap_err().contains("index -51 is"));
}

#[test]
fn an_index_that_may_wrap_around_is_checked() {
    let added = gathering(|given| (given.maximum(0) + 9).minimum(49));
    assert!(gather(&added, i32::MAX).unwrap_err().contains("out of range"));
    let narrowed = gathering(|given| given.maximum(0).minimum(300).cast(DType::I8).minimum(49));
    assert_eq!(gather(&narrowed, 255), Ok(49.0));
    assert!(gather(&narrowed, 128).unwrap_err().contains("index -128 is"));
}

#[test]
fn positions_are_checked_again_once_they_outgrow_their_table() {
    let model = model(|graph| {
        let length = graph.symbol("length", 30);
        let (table, x) = (floats(graph, &[50])?, floats(graph, std::slice::from_ref(&length))?);
        let positions = graph.iota(length)?;
        let picked = graph.take(table, 0, positions)?;
        Ok(vec![graph.build(picked + x)?])
    });
    let run = |length: usize| {
        let x = Tensor::from_slice(&[length], &vec![0_f32; length]).unwrap();
        model.run(&[("x0", View::new(&[50], &[1_f32; 50])), ("x1", (&x).into())]).is_ok()
    };
    assert_eq!([30, 50, 51, 31].map(run), [true, true, false, true]);
}

#[test]
fn narrow_elements_move_in_words_unless_a_border_parts_one() {
    for (dtype, before, words) in
        [(DType::BF16, 2, 36), (DType::I8, 4, 19), (DType::F16, 3, 73), (DType::U8, 2, 72)]
    {
        let model = model(|graph| {
            let x = input(graph, dtype, &[5, 64])?;
            let after = if dtype == DType::I8 { 8 } else { 6 };
            let widths = [[1, 0], [before, after]].map(|own| own.map(Size::from));
            Ok(vec![graph.border(x, &widths, Border::Fill(Literal::from_i64(dtype, 7)))?])
        });
        assert!(plan(&model).contains(&format!("[6 x {words}]")), "{}", plan(&model));
        verify(&model);
    }
}

#[test]
fn narrow_integers_that_share_a_lane_carry_nothing_into_each_other() {
    const SHAPE: [usize; 2] = [331, 203];
    for dtype in [DType::U8, DType::I8, DType::U16, DType::I16] {
        let model = model(|graph| {
            let [a, b, c] =
                [SHAPE, [1, SHAPE[1]], [SHAPE[0], 1]].map(|own| input(graph, dtype, &own));
            let (a, b, c) = (a?, b?, c?);
            Ok(vec![graph.build((!(a + b) - (a & c)) | ((c - b) & 0x11))?])
        });
        let (mut random, all) = (fastrand::Rng::with_seed(1), (1 << (8 * dtype.bytes())) - 1);
        let [a, b, c] = [SHAPE, [1, SHAPE[1]], [SHAPE[0], 1]].map(|shape| {
            let bits = (0..shape[0] * shape[1]).map(|_| random.u64(0..=all));
            Tensor::from_bits(dtype, &shape, bits).unwrap()
        });
        let inputs = [("x0", (&a).into()), ("x1", (&b).into()), ("x2", (&c).into())];
        model.call(&inputs).verify().unwrap();
    }
}

#[test]
fn summed_scatters_into_zeros_are_one_scatter() {
    let model = model(|graph| {
        let zeros = graph.full(&[2, 24].map(Size::from), Literal::from_i64(DType::F32, 0))?;
        let (x, mut total) = (floats(graph, &[9, 24])?, Formula::from(floats(graph, &[2, 24])?));
        for weight in [0.5, 2.0, -3.0] {
            let (rows, updates) = (input(graph, DType::I64, &[9, 1])?, graph.build(x * weight)?);
            let picks = [Pick::Index(0), Pick::Axis(1)];
            total = total + graph.scatter(zeros, updates, &picks, &[rows], Some(Combiner::Sum))?;
        }
        Ok(vec![graph.build(total)?])
    });
    assert_eq!(plan(&model).matches("[9 x 24]").count(), 1, "{}", plan(&model));
    verify(&model);
}

#[test]
fn updates_that_take_turns_keep_their_order_and_their_own_indices() {
    verify(&model(|graph| {
        let (base, shape) = (floats(graph, &[2, 24])?, [9, 24].map(Size::from));
        let (shared, own) = (input(graph, DType::I64, &[9, 1])?, input(graph, DType::I64, &shape)?);
        let rows = [graph.broadcast(shared, &shape)?, own];
        let updates = [floats(graph, &shape)?, floats(graph, &shape)?];
        let (rows, updates) = (graph.stack(&rows, 2)?, graph.stack(&updates, 2)?);
        Ok(vec![graph.scatter(base, updates, &[Pick::Index(0), Pick::Axis(1)], &[rows], None)?])
    }));
}

#[test]
fn borders_of_any_width_are_right_in_the_first_the_middle_and_the_last_chunks() {
    for (length, width) in [(58, 3), (113, 3), (200, 20), (150, 70), (330, 1)] {
        for border in [Border::Reflect, Border::Edge] {
            verify(&model(|graph| {
                let x = floats(graph, &[2, 9, length])?;
                let widths = [[0; 2], [2; 2], [width; 2]].map(|own| own.map(Size::from));
                Ok(vec![graph.border(x, &widths, border)?])
            }));
        }
    }
}

/// The interpreter checks that no index is read past the last.
#[test]
fn rows_of_a_large_table_are_prefetched() {
    for (rows, is_prefetched) in [(7000, true), (700, false)] {
        let options = Options { interpret: true, ..Options::default() };
        let model = model_with(&options, |graph| {
            let (table, indices) = (floats(graph, &[rows, 40])?, input(graph, DType::I64, &[21])?);
            Ok(vec![graph.take(table, 0, indices)?])
        });
        let kernels = model.emit(&[&[rows as usize, 40], &[21]], Stage::Kernel).unwrap();
        assert_eq!(kernels.contains("prefetch"), is_prefetched, "{kernels}");
        verify(&model);
    }
}
