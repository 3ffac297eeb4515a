//! The cases of the fusion benchmark are one kernel, or two where a reduction crosses threads.

use seamweld::graph::{Combiner, DType, Elementwise, Function, Graph, Result, Size, Value};

use crate::support::{assert_kernels, floats, input, model, plan, verify};

/// Checks a case of `[rows, columns]` at three sizes, with the rows fixed and symbolic.
#[track_caller]
fn check(most_kernels: usize, build: fn(&mut Graph, [Size; 2]) -> Result<Vec<Value>>) {
    for (rows, columns) in [(8, 768), (128, 1024), (4096, 4096)] {
        for is_symbolic in [false, true] {
            let model = model(|graph| {
                let rows = if is_symbolic { graph.symbol("rows", rows) } else { rows.into() };
                build(graph, [rows, columns.into()])
            });
            assert_kernels(&model, most_kernels);
            if rows == 8 {
                verify(&model);
            }
        }
    }
}

fn chunks<const COUNT: usize>(graph: &mut Graph, x: Value) -> Result<[Value; COUNT]> {
    let last = graph.rank(x) - 1;
    let length = graph.length(x, last)?.floor_div(COUNT);
    Ok(graph.split(x, last, &vec![length; COUNT])?.try_into().unwrap())
}

fn layer_norm(graph: &mut Graph, x: Value) -> Result<Value> {
    let row = [graph.length(x, 1)?];
    let (scale, bias) = (floats(graph, &row)?, floats(graph, &row)?);
    graph.layer_norm(x, &[1], Some(scale), Some(bias), 1e-5)
}

#[test]
fn bias_gelu() {
    check(1, |graph, shape| {
        let biased = floats(graph, &shape)? + floats(graph, &shape[1..])?;
        let biased = graph.build(biased)?;
        Ok(vec![graph.apply(Function::Gelu, biased)?])
    });
}

#[test]
fn swiglu() {
    check(1, |graph, shape| {
        let x = floats(graph, &shape)?;
        let [gate, up] = chunks(graph, x)?;
        Ok(vec![graph.build(gate * gate.sigmoid() * up)?])
    });
}

#[test]
fn add_layer_norm() {
    check(1, |graph, shape| {
        let sum = floats(graph, &shape)? + floats(graph, &shape)?;
        let sum = graph.build(sum)?;
        Ok(vec![layer_norm(graph, sum)?])
    });
}

#[test]
fn add_rms_norm() {
    check(1, |graph, shape| {
        let sum = floats(graph, &shape)? + floats(graph, &shape)?;
        let (sum, scale) = (graph.build(sum)?, floats(graph, &shape[1..])?);
        Ok(vec![graph.rms_norm(sum, &[1], Some(scale), 1e-6)?, sum])
    });
}

#[test]
fn masked_softmax() {
    check(1, |graph, shape| {
        let (x, mask) = (floats(graph, &shape)?, input(graph, DType::Bool, &shape[1..])?);
        let masked = graph.build(mask.select(-1e4, x * 0.125))?;
        Ok(vec![graph.softmax(masked, &[1])?])
    });
}

#[test]
fn rotary() {
    check(1, |graph, [rows, columns]| {
        let x = floats(graph, &[rows.clone(), columns.floor_div(64), 64.into()])?;
        let angles = [rows, Size::ONE, 64.into()];
        let (cos, sin) = (floats(graph, &angles)?, floats(graph, &angles)?);
        let [low, high] = chunks(graph, x)?;
        let negated = graph.build(-high)?;
        let turned = graph.concat(&[negated, low], 2)?;
        Ok(vec![graph.build(x * cos + turned * sin)?])
    });
}

#[test]
fn adam_step() {
    check(1, |graph, shape| {
        let [parameter, gradient, mean, root] = [(); 4].map(|_| floats(graph, &shape).unwrap());
        let mean = graph.build(0.9 * mean + 0.1 * gradient)?;
        let variance = graph.build(0.999 * root.abs() + 0.001 * gradient * gradient)?;
        Ok(vec![graph.build(parameter - 1e-3 * mean / (variance.sqrt() + 1e-8))?, mean, variance])
    });
}

#[test]
fn cross_entropy() {
    check(2, |graph, shape| {
        let (logits, targets) = (floats(graph, &shape)?, input(graph, DType::I64, &shape[..1])?);
        let (logarithms, targets) =
            (graph.log_softmax(logits, &[1])?, graph.unsqueeze(targets, &[1])?);
        let chosen = graph.take_along(logarithms, 1, targets)?;
        let mean = graph.mean(chosen, &[0, 1])?;
        Ok(vec![graph.build(-mean)?])
    });
}

#[test]
fn column_norm() {
    check(1, |graph, shape| {
        let x = floats(graph, &shape)?;
        Ok(vec![graph.layer_norm(x, &[0], None, None, 1e-5)?])
    });
}

#[test]
fn transpose_add() {
    check(1, |graph, [rows, columns]| {
        let (x, y) = (floats(graph, &[&rows, &columns])?, floats(graph, &[columns, rows])?);
        let turned = graph.transpose(y, 0, 1)?;
        let sum = graph.build(x + turned)?;
        Ok(vec![graph.apply(Function::Relu, sum)?])
    });
}

#[test]
fn embed_norm() {
    check(1, |graph, shape| {
        let tokens = input(graph, DType::I64, &shape[..1])?;
        let (table, positions) =
            (floats(graph, &[&512.into(), &shape[1]])?, floats(graph, &shape)?);
        let embedded = graph.take(table, 0, tokens)?;
        let sum = graph.build(embedded + positions)?;
        Ok(vec![layer_norm(graph, sum)?])
    });
}

#[test]
fn lstm_gates() {
    check(1, |graph, [rows, columns]| {
        let gates = floats(graph, &[&rows, &columns])?;
        let cell = floats(graph, &[rows, columns.floor_div(4)])?;
        let [admit, forget, candidate, emit] = chunks(graph, gates)?;
        let cell = graph.build(forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh())?;
        Ok(vec![graph.build(emit.sigmoid() * cell.tanh())?, cell])
    });
}

#[test]
fn random_numbers_keep_no_table_of_their_counters() {
    let model = model(|graph| {
        let key = input::<i64>(graph, DType::U64, &[])?;
        Ok(vec![graph.uniform(key, &[64.into(), 100.into()], DType::F32)?])
    });
    assert!(plan(&model).contains("1 launches a call, 0 in setup"), "{}", plan(&model));
}

#[test]
fn a_value_is_stored_before_it_is_widened() {
    let model = model(|graph| {
        let [a, b] = [(); 2].map(|_| input(graph, DType::F16, &[64, 64]).unwrap());
        let wide = graph.matmul(a, b).and_then(|product| graph.cast(product, DType::F32))?;
        Ok(vec![graph.sum(wide, &[0])?, graph.sum(wide, &[1])?])
    });
    assert!(!plan(&model).contains("(16384 B)"), "{}", plan(&model));
}

#[test]
fn a_norm_gives_its_statistics_from_the_same_kernel() {
    check(1, |graph, shape| {
        let x = floats(graph, &shape)?;
        let own = graph.normalize(x, &[1], 1e-5)?;
        let statistics = [own.mean, own.inverse_deviation].map(|own| graph.unsqueeze(own, &[1]));
        [Ok(own.value)].into_iter().chain(statistics).collect()
    });
}

#[test]
fn an_output_in_another_order_is_also_read_across_its_axes() {
    verify(&model(|graph| {
        let x = floats(graph, &[3, 5, 16])?;
        let x = graph.scan(x, Combiner::Sum, 0)?;
        let (turned, flat) =
            (graph.transpose(x, 0, 1)?, graph.reshape(x, &[10.into(), 24.into()])?);
        Ok(vec![turned, graph.reduce(flat, Combiner::Max, &[1])?])
    }));
}
