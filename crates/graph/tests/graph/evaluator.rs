//! The meaning of the primitives at their edges.

use std::collections::HashMap;

use seamweld_graph::{
    Binary, Combiner, DType, Element, Elementwise, ErrorKind, Graph, Literal, Result, Tensor,
    evaluate,
};

use crate::{compute, constant, sizes, try_compute};

fn binary<T: Element>(binary: Binary, left: T, right: T) -> T {
    let mut graph = Graph::new();
    let [left, right] = [left, right].map(|element| constant(&mut graph, &[], &[element]));
    let result = graph.binary(binary, left, right).unwrap();
    compute(&graph, result)[0]
}

#[test]
fn integers_wrap_and_never_trap() {
    assert_eq!(binary(Binary::Add, 100_i8, 100), -56);
    assert_eq!(binary(Binary::Mul, u64::MAX, u64::MAX), 1);
    assert_eq!(binary(Binary::Div, i64::MIN, -1), i64::MIN);
    assert_eq!(binary(Binary::Div, -7_i32, 2), -3);
    assert_eq!(binary(Binary::Div, 7_u8, 0), 0);
    assert_eq!(binary(Binary::Rem, -7_i16, 3), -1);
    assert_eq!(binary(Binary::Max, u64::MAX, 1), u64::MAX);
    assert_eq!(binary(Binary::Pow, 3_i64, 100), 3_i64.wrapping_pow(100));
    assert_eq!([2, 1, -1].map(|base| binary(Binary::Pow, base, -3_i32)), [0, 1, -1]);
    assert_eq!([7, 8, -1].map(|count| binary(Binary::ShiftLeft, 1_i8, count)), [-128, 0, 0]);
    assert_eq!([1, 40, -1].map(|count| binary(Binary::ShiftRight, -8_i32, count)), [-4, -1, -1]);
}

#[test]
fn nan_wins_a_minimum_and_a_maximum() {
    assert!(binary(Binary::Min, 1.0, f32::NAN).is_nan());
    assert!(binary(Binary::Max, f32::NAN, 1.0).is_nan());
}

#[test]
fn nodes_round_and_sums_do_not() -> Result<()> {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[3], &[1e8_f32, 1.0, -1e8]);
    let (sum, stepwise) = (graph.sum(x, &[0])?, graph.build(x + 1e8 - 1e8)?);
    assert_eq!(compute::<f32>(&graph, sum), [1.0]);
    assert_eq!(compute::<f32>(&graph, stepwise)[1], 0.0);
    // This integer is just above a tie in f32, and exactly on it once rounded to f64.
    let big = constant(&mut graph, &[], &[(1_i64 << 60) + (1 << 36) + 1]);
    let rounded = graph.build(big.cast(DType::F32))?;
    assert_eq!(compute::<i64>(&graph, rounded), [(1 << 60) + (1 << 37)]);
    Ok(())
}

#[test]
fn a_cast_to_a_half_tells_a_tie_from_its_neighbours() {
    fn rounded<T: Element>(elements: [T; 3], dtype: DType) -> Vec<f64> {
        let mut graph = Graph::new();
        let x = constant(&mut graph, &[3], &elements);
        let result = graph.build(x.cast(dtype).cast(DType::F64)).unwrap();
        compute(&graph, result)
    }
    for (dtype, unit) in [(DType::F16, 2_f64.powi(-10)), (DType::BF16, 2_f64.powi(-7))] {
        for (tie, expected) in [(0.5, [0.0, 0.0, 1.0]), (1.5, [1.0, 2.0, 2.0])] {
            let (tie, expected) = (1.0 + tie * unit, expected.map(|units| 1.0 + units * unit));
            assert_eq!(rounded([tie.next_down(), tie, tie.next_up()], dtype), expected);
            let tie = tie as f32;
            assert_eq!(rounded([tie.next_down(), tie, tie.next_up()], dtype), expected);
        }
        let ends = [f64::MAX, f64::NEG_INFINITY, f64::MIN_POSITIVE];
        assert_eq!(rounded(ends, dtype), [f64::INFINITY, f64::NEG_INFINITY, 0.0]);
    }
    let (tie, even, odd) = (257_u64 << 55, 2_f64.powi(63), 258.0 * 2_f64.powi(55));
    assert_eq!(rounded([tie - 1, tie, tie + 1], DType::BF16), [even, even, odd]);
    let tie = -257_i64 << 54;
    let expected = [even, even, odd].map(|size| size / -2.0);
    assert_eq!(rounded([tie + 1, tie, tie - 1], DType::BF16), expected);
}

#[test]
fn empty_axes_give_identities() -> Result<()> {
    let mut graph = Graph::new();
    let x = constant::<f32>(&mut graph, &[2, 0], &[]);
    let (maximum, turned) = (graph.reduce(x, Combiner::Max, &[1])?, graph.transpose(x, 0, 1)?);
    let product = graph.matmul(x, turned)?;
    assert_eq!(compute::<f32>(&graph, maximum), [f32::NEG_INFINITY; 2]);
    assert_eq!(compute::<f32>(&graph, product), [0.0; 4]);
    Ok(())
}

#[test]
fn scans_and_scatters_run_in_order() -> Result<()> {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[2, 2], &[1, 2, 3, 4]);
    let indices = constant(&mut graph, &[2, 2], &[-1_i8, 1, 0, 1]);
    let scanned = graph.scan(x, Combiner::Product, 0)?;
    let replaced = graph.put_along(x, 1, indices, scanned, None)?;
    let added = graph.put_along(x, 1, indices, scanned, Some(Combiner::Sum))?;
    assert_eq!(compute::<i32>(&graph, scanned), [1, 2, 3, 8]);
    assert_eq!(compute::<i32>(&graph, replaced), [1, 2, 3, 8]);
    assert_eq!(compute::<i32>(&graph, added), [1, 5, 6, 12]);
    Ok(())
}

#[test]
fn an_index_out_of_range_names_its_node() -> Result<()> {
    for index in [3_i64, -4] {
        let mut graph = Graph::new();
        let (x, indices) = (graph.iota(3)?, constant(&mut graph, &[2], &[0, index]));
        graph.set_origin("lookup".into());
        let taken = graph.take(x, 0, indices)?;
        let message = format!("lookup: index {index} is out of range for an axis of length 3");
        assert_eq!(try_compute(&graph, taken).unwrap_err().to_string(), message);
    }
    Ok(())
}

#[test]
fn a_tensor_too_large_for_memory_is_an_error() -> Result<()> {
    let mut graph = Graph::new();
    let huge = graph.full(&sizes([1 << 58]), Literal::from_i64(DType::F32, 0))?;
    assert_eq!(try_compute(&graph, huge).unwrap_err().kind(), ErrorKind::TooLarge);
    Ok(())
}

#[test]
fn given_values_stand_in_for_inputs_in_a_deep_graph() -> Result<()> {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::I32, &[])?;
    let middle = graph.build(-x)?;
    let last = (0..100_000).try_fold(middle, |value, _| graph.build(value + 1))?;
    let run = |value, tensor| evaluate(&graph, &[], &HashMap::from([(value, tensor)]), &[last]);
    assert_eq!(run(middle, Tensor::from_slice(&[], &[5])?)?[0].to_vec::<i32>(), [100_005]);
    let wrong = run(x, Tensor::from_slice(&[1], &[5])?).unwrap_err();
    assert_eq!(wrong.to_string(), "expected i32[] but found i32[1]");
    assert_eq!(try_compute(&graph, last).unwrap_err().to_string(), "input 'x' is missing");
    Ok(())
}
