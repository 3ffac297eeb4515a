//! What the checked builders accept, assume and refuse.

use seamweld_graph::{
    Binary, Combiner, Coordinate, DType, Elementwise, ErrorKind, Graph, Op, Result, Size, Unary,
    Value,
};

use crate::sizes;

#[test]
fn a_graph_prints_with_its_broadcasts_and_shares_equal_nodes() -> Result<()> {
    let mut graph = Graph::new();
    let rows = graph.symbol("rows", 1);
    let x = graph.input("x", DType::F32, &[rows, 3.into()])?;
    let bias = graph.input("bias", DType::F32, &sizes([1, 3]))?;
    graph.set_origin("layer".into());
    let y = graph.build((x + bias) * (x + bias).exp())?;
    graph.output("y", y);
    let expected = r#"symbol rows = 1
%0: f32[rows, 3] = input "x"
%1: f32[1, 3] = input "bias"
%2: f32[rows, 3] = view[0, i1] %1  # layer
%3: f32[rows, 3] = add %0, %2  # layer
%4: f32[rows, 3] = exp %3  # layer
%5: f32[rows, 3] = mul %3, %4  # layer
output "y" = %5
"#;
    assert_eq!(graph.to_string(), expected);
    graph.verify()
}

#[test]
fn broadcasting_two_symbols_records_how_they_relate() -> Result<()> {
    for (hints, passes, fails) in [([4, 4], [9, 9], [1, 9]), ([1, 4], [1, 9], [9, 9])] {
        let mut graph = Graph::new();
        let [left, right] = [0, 1].map(|index| {
            let length = graph.symbol(format!("n{index}"), hints[index]);
            graph.input(format!("x{index}"), DType::I32, &[length]).unwrap()
        });
        graph.binary(Binary::Add, left, right)?;
        assert!(graph.guards.hold(&passes) && !graph.guards.hold(&fails));
    }
    Ok(())
}

#[test]
fn mistakes_are_named() {
    type Build = fn(&mut Graph, Value) -> Result<Value>;
    let cases: [(Build, &str); 12] = [
        (|g, x| g.iota(3).and_then(|y| g.build(x + y)), "add cannot take (f32, i64)"),
        (|g, x| g.permute(x, &[1, 0]).and_then(|y| g.build(x + y)), "broadcast [2, 3] with [3, 2]"),
        (|g, x| g.unary(Unary::Not, x), "not cannot take (f32)"),
        (|g, x| g.reshape(x, &sizes([7])), "reshape cannot take ([2, 3]) and give [7]"),
        (|g, x| g.reshape(x, &sizes([-2, -3])), "negative size"),
        (|g, x| g.permute(x, &[0, 0]), "[0, 0] is not an order of 2 axes"),
        (|g, x| g.slice_axis(x, 1, 1.into(), 3.into(), 1), "view[i0, i1 + 1] cannot take"),
        (|g, x| g.slice_axis(x, 1, 1.into(), 3.into(), -1), "cannot take"),
        (|g, x| g.reduce(x, Combiner::Sum, &[2]), "reduce(sum, axes [2]) cannot take"),
        (|g, x| g.matmul(x, x), "cannot multiply [2, 3] by [2, 3]"),
        (|g, x| g.concat(&[x, x], 2), "rank 2 has no axis 2"),
        (|g, _| g.input("x", DType::F32, &[]), "two inputs are named 'x'"),
    ];
    for (build, expected) in cases {
        let mut graph = Graph::new();
        let x = graph.input("x", DType::F32, &sizes([2, 3])).unwrap();
        let message = build(&mut graph, x).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_symbolic_view_is_guarded_to_stay_in_range() -> Result<()> {
    let mut graph = Graph::new();
    let n = graph.symbol("n", 10);
    let x = graph.input("x", DType::F32, &[n])?;
    graph.flip(x, 0)?;
    assert!(graph.guards.recorded().is_empty());
    graph.slice_axis(x, 0, 1.into(), 3.into(), 2)?;
    assert!(graph.guards.hold(&[6]) && !graph.guards.hold(&[5]));
    Ok(())
}

#[test]
fn sizes_beyond_any_memory_are_refused() {
    let error = Graph::new().input("x", DType::F32, &sizes([1 << 40, 1 << 40])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

#[test]
fn a_reshape_is_checked_even_when_its_count_is_too_intricate_to_write() -> Result<()> {
    let mut graph = Graph::new();
    let mut shape = Vec::from_iter((0..12).map(|index| graph.symbol(format!("n{index}"), 1) + 1));
    let x = graph.size(0).and_then(|zero| graph.broadcast(zero, &shape))?;
    shape.push(2.into());
    assert!(graph.reshape(x, &shape).is_err());
    Ok(())
}

#[test]
fn the_verifier_finds_an_unchecked_mistake() -> Result<()> {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::F32, &sizes([4]))?;
    graph.set_origin("culprit".into());
    graph.push(Op::View(vec![Coordinate::at(4)]), &[x], DType::F32, [Size::ONE].into());
    assert!(graph.verify().unwrap_err().to_string().starts_with("culprit: %1: view[4]"));
    Ok(())
}
