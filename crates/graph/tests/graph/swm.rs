//! Saving and loading, and files that are damaged or forged.

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use seamweld_graph::{
    Border, Combiner, DType, Elementwise, Graph, Literal, Op, Result, Size, Tensor, evaluate, swm,
};

use crate::constant;

/// A graph with every primitive, and every kind of size and guard.
fn example() -> Result<Graph> {
    let mut graph = Graph::new();
    graph.metadata.insert("author".into(), "tests".into());
    let n = graph.symbol("n", 5);
    graph.guards.equal(&n, &Size::from(100));
    graph.guards.equal(&n.minimum(1), &Size::ONE);
    graph.set_origin("first".into());
    let x = graph.input("x", DType::F32, &[n.clone(), 2.into()])?;
    let weights = constant(&mut graph, &[2, 2], &[1_f32, -2.0, 3.0, 0.5]);
    let product = graph.matmul(x, weights)?;
    let odd = graph.slice(product, 0, &1.into(), &i64::MAX.into(), 2)?;
    let padded = graph.border_axis(
        odd,
        0,
        [1.into(), 1.into()],
        Border::Fill(Literal::from_f64(DType::F32, 7.0)),
    )?;
    graph.set_origin("second".into());
    let flat = graph.concat(&[padded, x], 0).and_then(|all| graph.flatten(all, 0..2))?;
    let (scanned, indices) =
        (graph.scan(flat, Combiner::Sum, 0)?, constant(&mut graph, &[2], &[3_i8, -1]));
    let taken = graph.take(scanned, 0, indices)?;
    let scattered = graph.put_along(flat, 0, indices, taken, Some(Combiner::Max))?;
    let ramp = graph.iota(graph.length(flat, 0)?)?.cast(DType::F32);
    let total = graph.sum(scattered.less(2).select(-scattered, ramp + n.maximum(3)), &[0])?;
    let bits = graph.bitcast(total, DType::I32)?;
    graph.output("total", total);
    graph.output("bits", bits);
    Ok(graph)
}

fn saved() -> Vec<u8> {
    let mut bytes = Vec::new();
    swm::save(&example().unwrap(), &<_>::default(), &mut bytes).unwrap();
    bytes
}

/// The outputs for inputs that count up, with every symbol at `length`.
fn run(graph: &Graph, length: i64) -> Result<Vec<Vec<f64>>> {
    let (symbols, mut inputs) = (vec![length; graph.symbol_names().len()], HashMap::new());
    for port in graph.inputs() {
        let shape = Vec::from_iter(
            graph.shape(port.value).iter().map(|size| size.evaluate(&symbols) as usize),
        );
        let dtype = graph.dtype(port.value);
        let elements =
            (0..shape.iter().product::<usize>()).map(|i| Literal::from_i64(dtype, i as i64).bits);
        inputs.insert(port.value, Tensor::from_bits(dtype, &shape, elements)?);
    }
    let outputs = Vec::from_iter(graph.outputs().iter().map(|port| port.value));
    Ok(evaluate(graph, &symbols, &inputs, &outputs)?.iter().map(Tensor::to_vec).collect())
}

#[test]
fn a_saved_graph_comes_back_whole() -> Result<()> {
    let (graph, loaded) = (example()?, swm::from_bytes(saved().into())?.0);
    assert_eq!((loaded.to_string(), &loaded.metadata), (graph.to_string(), &graph.metadata));
    assert_eq!(run(&loaded, 8)?, run(&graph, 8)?);
    Ok(())
}

/// The file was saved from [`example`] in version 1. It must load for ever, so never rewrite it.
#[test]
fn a_file_of_version_one_loads_with_its_weights_mapped_and_aligned() -> Result<()> {
    let loaded =
        swm::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/graph/version1.swm"))?.0;
    for value in loaded.values() {
        if let Op::Constant(tensor) = &loaded.node(value).op {
            assert_eq!(tensor.bytes().as_ptr().addr() % 64, 0);
            tensor.release_pages();
        }
    }
    assert_eq!(run(&loaded, 8)?, run(&example()?, 8)?);
    Ok(())
}

#[test]
fn truncation_and_damage_are_noticed() {
    let bytes = saved();
    for length in 0..bytes.len() {
        assert!(
            swm::from_bytes(Bytes::copy_from_slice(&bytes[..length])).is_err(),
            "{length} bytes"
        );
    }
    for position in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[position] ^= 0x10;
        if let Ok((graph, _)) = swm::from_bytes(damaged.into()) {
            assert_eq!(bytes[position], 0, "only padding may change unnoticed");
            assert_eq!(run(&graph, 5), run(&example().unwrap(), 5));
        }
    }
}

#[test]
fn foreign_and_newer_files_say_so() {
    let message = |bytes: Vec<u8>| swm::from_bytes(bytes.into()).unwrap_err().to_string();
    let mut newer = saved();
    newer[8] = 3;
    assert_eq!(message(newer), "the file has format version 3, and this release reads up to 2");
    assert_eq!(message(b"PK\x03\x04".to_vec()), "this is not a .swm file");
    assert!(message(b"version https://git-lfs.github.com/spec/v1\n".to_vec()).contains("Git LFS"));
}

#[test]
fn a_loaded_graph_refuses_symbols_that_overflow_its_sizes() -> Result<()> {
    let (mut graph, mut bytes) = (Graph::new(), Vec::new());
    let n = graph.symbol("n", 1);
    let x = graph.iota(4)?;
    let y = graph.slice_axis(x, 0, (n * (1 << 62)).minimum(3), Size::ONE, 1)?;
    graph.output("y", y);
    swm::save(&graph, &<_>::default(), &mut bytes)?;
    let guards = swm::from_bytes(bytes.into())?.0.guards;
    assert!(guards.hold(&[0]) && !guards.hold(&[2]));
    Ok(())
}

/// The evaluator panics on any access outside a tensor.
#[test]
fn a_forged_file_that_loads_stays_in_range() {
    let (bytes, mut accepted) = (saved(), 0);
    let end = 24 + u64::from_le_bytes(bytes[16..24].try_into().unwrap()) as usize;
    for (position, change) in
        (24..end).flat_map(|position| [1, 2, 3, 6, 0x40].map(|change| (position, change)))
    {
        let mut forged = bytes.clone();
        forged[position] ^= change;
        let checksum = crc32fast::hash(&forged[24..end]);
        forged[12..16].copy_from_slice(&checksum.to_le_bytes());
        if let Ok((graph, _)) = swm::from_bytes(forged.into()) {
            graph.verify().unwrap();
            accepted +=
                [0, 1, 2, 5, 6].into_iter().filter(|&length| run(&graph, length).is_ok()).count();
        }
    }
    assert!(accepted > 100, "only {accepted} forgeries ran");
}
