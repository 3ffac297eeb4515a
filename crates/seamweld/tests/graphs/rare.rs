//! Hard cases that the usual seeds of the random graphs are too few to meet.

use seamweld::View;
use seamweld::graph::{Attention, Combiner, DType, Literal, Size};

use crate::support::{floats, input, model, plan, verify};

#[test]
fn a_scan_keeps_its_order_along_an_axis_that_a_reshape_joined() {
    for shape in [[1, 40, 3], [1, 3, 40], [1, 19, 21], [33, 11, 3]] {
        verify(&model(|graph| {
            let x = floats(graph, &shape)?;
            let turned = graph.transpose(x, 1, 2)?;
            let joined = graph.flatten(turned, 1..3)?;
            let shifted = graph.build(joined + 1)?;
            Ok(vec![graph.scan(shifted, Combiner::Sum, 1)?])
        }));
    }
}

#[test]
fn what_all_columns_share_waits_for_a_later_pass() {
    verify(&model(|graph| {
        let (x, shared) = (floats(graph, &[5, 200])?, floats(graph, &[5, 1])?);
        let scaled = graph.build(x * shared)?;
        let sums = graph.sum(scaled, &[0])?;
        Ok(vec![graph.build(sums + shared)?])
    }));
}

#[test]
fn attention_whose_scores_are_an_output_and_whose_result_is_transposed() {
    verify(&model(|graph| {
        let heads = [(); 3].map(|_| floats(graph, &[40, 16]).unwrap());
        let attended = graph.attention(heads, Attention::default())?;
        Ok(vec![graph.transpose(attended.output, 0, 1)?, attended.scores])
    }));
}

#[test]
fn an_index_into_a_broadcast_is_checked() {
    let model = model(|graph| {
        let (x, indices) = (floats(graph, &[1])?, input(graph, DType::I64, &[2])?);
        let repeated = graph.broadcast(x, &[5.into()])?;
        Ok(vec![graph.take(repeated, 0, indices)?])
    });
    let run = |indices: [i64; 2]| {
        model.run(&[("x0", View::new(&[1], &[7_f32])), ("x1", View::new(&[2], &indices))])
    };
    assert_eq!(run([4, -5]).unwrap()[0].to_vec::<f32>(), [7.0; 2]);
    assert!(run([0, 5]).unwrap_err().to_string().contains("index 5 is out of range"));
}

#[test]
fn a_border_along_a_step_whose_sign_only_a_guard_knows() {
    for is_flipped in [false, true] {
        verify(&model(|graph| {
            let [rows, columns] =
                [("rows", 40), ("columns", 7)].map(|(name, hint)| graph.symbol(name, hint));
            let x = floats(graph, &[rows.clone(), columns.clone()])?;
            let (shape, flat) = ([rows, columns - 1], graph.flatten(x, 0..2)?);
            let kept = graph.slice_axis(flat, 0, Size::ZERO, &shape[0] * &shape[1] - 50, 1)?;
            let padded =
                graph.pad(kept, &[20.into()], &[30.into()], Literal::from_f64(DType::F32, 9.0))?;
            let padded = if is_flipped { graph.flip(padded, 0)? } else { padded };
            let matrix = graph.reshape(padded, &shape)?;
            let turned = graph.transpose(matrix, 0, 1)?;
            let others = [shape[1].clone(), shape[0].clone()];
            let sums = graph
                .broadcast(turned, &others)
                .and_then(|all| graph.scan(all, Combiner::Sum, 1))?;
            Ok(vec![sums])
        }));
    }
}

#[test]
fn a_deep_product_whose_depth_is_prime_copies_no_rows() {
    let model = model(|graph| {
        let (left, right) = (floats(graph, &[5, 40_009])?, floats(graph, &[40_009, 16])?);
        Ok(vec![graph.matmul(left, right)?])
    });
    assert!(!plan(&model).contains("computed rows"), "{}", plan(&model));
    verify(&model);
}
