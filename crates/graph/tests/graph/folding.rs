//! Shape arithmetic written as nodes, read back as sizes.

use seamweld_graph::{Combiner, DType, Elementwise, ErrorKind, Folder, Graph, Op, Result, Size};

use crate::{compute, constant};

#[test]
fn sizes_stay_symbolic_through_movement_and_arithmetic() -> Result<()> {
    let (mut graph, mut folder) = (Graph::new(), Folder::default());
    let (a, b) = (graph.symbol("a", 1), graph.symbol("b", 6));
    let shape = graph.sizes(&[a.clone(), b.clone(), 4.into()])?;
    let order = constant(&mut graph, &[2], &[-1_i64, 1]);
    let picked = graph.take(shape, 0, order)?;
    let halves = graph.build(picked.equals(-1).select(1, picked / 2))?;
    let count = graph.reduce(shape, Combiner::Product, &[0])?;
    assert_eq!(folder.sizes(&mut graph, halves)?, [2.into(), b.floor_div(2)]);
    assert_eq!(folder.sizes(&mut graph, count)?, [a * b * 4]);
    assert!(graph.guards.recorded().is_empty());
    Ok(())
}

#[test]
fn floats_stay_symbolic_only_while_they_are_exact() -> Result<()> {
    let (mut graph, mut folder) = (Graph::new(), Folder::default());
    let n = graph.symbol("n", 49);
    let float = graph.size(&n)?.cast(DType::F32);
    let scaled = graph.build((float.clone() * 1.5 / 2).ceil().cast(DType::I64))?;
    assert_eq!(folder.sizes(&mut graph, scaled)?, [(&n * 3).ceil_div(4)]);
    assert!(graph.guards.hold(&[1000]) && !graph.guards.hold(&[1 << 24]));
    let root = graph.build(float.sqrt().cast(DType::I64))?;
    assert_eq!(folder.sizes(&mut graph, root)?, [Size::from(7)]);
    assert!(!graph.guards.hold(&[50]));
    Ok(())
}

#[test]
fn data_is_never_folded() -> Result<()> {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::I64, &[])?;
    let next = graph.build(x + 1)?;
    assert_eq!(
        Folder::default().sizes(&mut graph, next).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    Ok(())
}

#[test]
fn pruning_drops_and_folds_without_assuming_anything() -> Result<()> {
    let mut graph = Graph::new();
    let n = graph.symbol("n", 5);
    let shape = graph.sizes(&[n.clone(), 64.into()])?;
    let (length, width) = (graph.at(shape, 0, 0)?, graph.at(shape, 0, 1)?);
    for formula in [length * 2, width.cast(DType::F32).sqrt(), length.less(9)] {
        let value = graph.build(formula)?;
        graph.output("", value);
    }
    let pruned = graph.pruned()?;
    let [double, root, test] = [0, 1, 2].map(|position| pruned.outputs()[position].value);
    assert_eq!(pruned.node(double).op, Op::Size(n * 2));
    assert_eq!(pruned.as_literal(root).unwrap().to_f64(), 8.0);
    assert_eq!(compute::<bool>(&pruned, test), [true]);
    assert!(pruned.guards.recorded().is_empty() && pruned.len() < graph.len());
    Ok(())
}
