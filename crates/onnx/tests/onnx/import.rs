//! Models that import, and what their graphs assume.

use prost::Message;
use seamweld_graph::{DType, Op, Result};
use seamweld_onnx::{Axis, Model, proto};

use crate::{
    declare, decode, floats, graph_of, import, int, integers, model, name, node, nodes, run,
};

fn branch(key: &str, text: &str) -> proto::Attribute {
    let graph = proto::Graph {
        node: nodes(text),
        output: vec![declare("out", None)],
        ..Default::default()
    };
    proto::Attribute {
        name: name(key),
        g: Some(graph.into()),
        r#type: proto::Attribute::GRAPH,
        ..Default::default()
    }
}

#[test]
fn a_graph_for_hints_of_one_serves_other_shapes() -> Result<()> {
    let mut all = nodes("shape = Shape x; batch = Gather shape zero; rows = Unsqueeze batch first");
    all.push(node("wanted = Concat rows rest", &[int("axis", 0)]));
    all.extend(nodes("flat = Reshape x wanted; y = Add flat bias"));
    let constants = vec![
        integers("zero", &[], &[0]),
        integers("first", &[1], &[0]),
        integers("rest", &[1], &[-1]),
        floats("bias", &[0.5]),
    ];
    let graph = import(&model("batch length 2", all, constants), &[1, 1, 2])?;
    assert!(graph.guards.recorded().is_empty());
    let y = run(&graph, &[3, 5])?;
    assert_eq!((y.shape(), y.get(29).to_f64()), (&[3, 10][..], 29.5));
    assert!(graph.values().all(|value| graph.dtype(value) == DType::F32), "{graph}");
    Ok(())
}

#[test]
fn axes_of_one_name_share_a_symbol_only_when_they_agree() -> Result<()> {
    let mut proto = model("n", vec![node("y = Concat x z", &[int("axis", 0)])], vec![]);
    graph_of(&mut proto).input.push(declare("z", Some("n")));
    let model = decode(&proto)?;
    assert_eq!(model.import(&[vec![2], vec![2]], None)?.symbol_names(), ["n"]);
    assert_eq!(model.import(&[vec![2], vec![3]], None)?.symbol_names(), ["n", "z.0"]);
    Ok(())
}

#[test]
fn a_model_tells_what_it_declares() -> Result<()> {
    let mut proto = model("n 3", nodes("y = Shape x"), vec![floats("weight", &[1.0])]);
    proto.producer_name = name("tests");
    proto.metadata_props.push(proto::Entry { key: name("task"), value: name("none") });
    graph_of(&mut proto).input.push(declare("weight", Some("1")));
    graph_of(&mut proto).output[0].r#type = None;
    let model = decode(&proto)?;
    assert_eq!(model.inputs().len(), 1);
    assert_eq!(model.inputs()[0].shape, Some(vec![Axis::Named("n".into()), Axis::Fixed(3)]));
    assert_eq!((model.outputs()[0].dtype, &model.outputs()[0].shape), (DType::I64, &None));
    assert_eq!(Vec::from_iter(model.metadata().values()), ["tests", "none"]);
    Ok(())
}

#[test]
fn weights_are_never_copied() -> Result<()> {
    let proto = model("2", nodes("y = Add x bias"), vec![floats("bias", &[1.0, 2.0])]);
    let file = bytes::Bytes::from(proto.encode_to_vec());
    let graph = Model::from_bytes(file.clone())?.import(&[vec![2]], None)?;
    let in_file = |value| matches!(&graph.node(value).op, Op::Constant(tensor) if file.as_ptr_range().contains(&tensor.bytes().as_ptr()));
    assert!(graph.values().any(in_file));
    Ok(())
}

#[test]
fn a_branch_on_a_size_is_taken_under_a_guard() -> Result<()> {
    let mut all = vec![node(
        "y = If long",
        &[branch("then_branch", "out = Neg later"), branch("else_branch", "out = Identity x")],
    )];
    all.extend(nodes("count = Size x; long = Less two count; later = Add x x"));
    let proto = model("n", all, vec![integers("two", &[], &[2])]);
    let (long, short) = (import(&proto, &[5])?, import(&proto, &[1])?);
    assert_eq!(run(&long, &[3])?.to_vec::<f32>(), [0.0, -2.0, -4.0]);
    assert_eq!(run(&short, &[2])?.to_vec::<f32>(), [0.0, 1.0]);
    assert!(!long.guards.hold(&[2]) && !short.guards.hold(&[3]));
    Ok(())
}

#[test]
fn functions_are_inlined_with_their_attributes_and_defaults() -> Result<()> {
    let calls = vec![node("a = local.Twice x", &[int("along", 1)]), node("y = local.Twice a", &[])];
    let mut proto = model("1 2", calls, vec![]);
    let axis = proto::Attribute { ref_attr_name: name("along"), ..int("axis", 0) };
    proto.functions.push(proto::Function {
        name: name("Twice"),
        domain: name("local"),
        input: vec![name("x"), name("low")],
        output: vec![name("y")],
        node: vec![node("a = Clip x low", &[]), node("y = Concat a a", &[axis])],
        attribute_proto: vec![int("along", 0)],
        ..Default::default()
    });
    assert_eq!(run(&import(&proto, &[1, 2])?, &[])?.shape(), [2, 4]);
    Ok(())
}

#[test]
fn sequences_of_known_length_are_unrolled() -> Result<()> {
    let mut all = nodes(
        "parts = SplitToSequence x two; last = SequenceAt parts end; rest = SequenceErase parts; moved = SequenceInsert rest last zero",
    );
    all.push(node("y = ConcatFromSequence moved", &[int("axis", 0)]));
    let constants =
        vec![integers("two", &[], &[2]), integers("end", &[], &[-1]), integers("zero", &[], &[0])];
    let graph = import(&model("n", all, constants), &[6])?;
    assert_eq!(run(&graph, &[5])?.to_vec::<f32>(), [4.0, 0.0, 1.0, 2.0, 3.0]);
    assert!(!graph.guards.hold(&[7]));
    Ok(())
}

#[test]
fn softmax_follows_its_opset() -> Result<()> {
    for (version, total) in [(12, 2.0), (13, 6.0)] {
        let mut proto = model("2 3 4", nodes("y = Softmax x"), vec![]);
        proto.opset_import[0].version = version;
        let sum: f64 = run(&import(&proto, &[2, 3, 4])?, &[])?.to_vec::<f64>().iter().sum();
        assert!((sum - total).abs() < 1e-5, "opset {version}");
    }
    Ok(())
}

#[test]
fn a_deep_graph_in_reverse_order_needs_no_stack() -> Result<()> {
    let mut all = nodes("v0 = Shape x; y = Expand x v50000");
    all.extend((0..50_000).rev().map(|index| node(&format!("v{} = Neg v{index}", index + 1), &[])));
    assert_eq!(run(&import(&model("n", all, vec![]), &[1])?, &[3])?.shape(), [3]);
    Ok(())
}
