//! Files and models that must give one clear error.

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use seamweld_onnx::{ErrorKind, Model, proto};

use crate::{
    assert_refused, decode, floats, graph_of, import, int, integers, model, name, node, nodes,
};

fn valid() -> proto::Model {
    let mut all = nodes("sum = Add x bias; part = Slice sum one end; wide = Expand part shape");
    all.push(node("y = Softmax wide", &[int("axis", -1)]));
    let constants = [("one", 1), ("end", 3), ("shape", 2)]
        .map(|(key, element)| integers(key, &[1], &[element]));
    model("n", all, [&constants[..], &[floats("bias", &[1.0, 2.0, 3.0])]].concat())
}

#[test]
fn files_that_are_not_models() {
    let cases: [(&[u8], &str); 4] = [
        (b"", "the file is empty"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"PK\x03\x04\x14\x00\x00\x00", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    ];
    for (bytes, expected) in cases {
        assert_refused(Model::from_bytes(Bytes::from_static(bytes)), expected);
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_refused(Model::open(folder), "not a regular file");
    assert_eq!(
        Model::open(&folder.join("absent.onnx")).unwrap_err().kind(),
        ErrorKind::Io(std::io::ErrorKind::NotFound)
    );
}

#[test]
fn every_truncation_is_noticed() {
    let bytes = Bytes::from(valid().encode_to_vec());
    for length in 1..bytes.len() {
        assert_refused(Model::from_bytes(bytes.slice(..length)), "truncated");
    }
}

#[test]
fn a_damaged_model_is_refused_or_well_formed() {
    let (bytes, mut accepted) = (valid().encode_to_vec(), 0);
    for (position, bit) in
        (0..bytes.len()).flat_map(|position| (0..8).map(move |bit| (position, bit)))
    {
        let mut damaged = bytes.clone();
        damaged[position] ^= 1 << bit;
        if let Ok(graph) =
            Model::from_bytes(damaged.into()).and_then(|model| model.import(&[vec![3]], None))
        {
            graph.verify().unwrap();
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}

#[test]
fn everything_unsupported_is_listed_at_once() {
    let mut all = nodes("a = ImageDecoder x; b = ImageDecoder x; c = com.example.Magic x");
    all.extend([node("d = Relu x", &[int("speed", 1)]), node("y = Cast x", &[int("to", 17)])]);
    let mirror =
        proto::Attribute { r#type: proto::Attribute::STRING, s: name("mirror"), ..int("mode", 0) };
    all.push(node("e = Pad x x", &[mirror]));
    let error =
        decode(&model("n", all, vec![proto::Tensor { data_type: 8, ..floats("words", &[]) }]))
            .unwrap_err();
    let expected = "the model cannot be imported:
  attribute 'speed' of Relu is not supported: 'd'
  mode 'mirror' of Pad is not one of constant|edge|reflect|wrap: 'e'
  operator ImageDecoder is not supported: 'a', 'b'
  operator com.example.Magic is not supported: 'c'
  tensors of floats of 8 bits or fewer are not supported: 'y'
  tensors of strings are not supported: 'words'";
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Unsupported, expected));
}

#[test]
fn malformed_graphs() {
    let cases = [
        ("a = Relu y; y = Relu a", "the graph has a cycle"),
        ("y = Relu y", "the graph has a cycle"),
        ("y = Relu x; y = Neg x", "the value 'y' is written twice"),
        ("y = Add x z", "node 'y' reads 'z', which nothing gives"),
        ("z = Relu x", "nothing gives the output 'y'"),
        ("y = Add x", "node 'y' (Add): input 1 is missing"),
        ("y = Relu x x", "Relu with 2 inputs is not supported"),
        ("y z = Relu x", "it has 2 outputs, but gives 1"),
        ("y = Concat x x", "attribute 'axis' is missing"),
        ("y = Shape x", "output 'y' is declared as f32, but is i64"),
        ("y = Add x pair", "node 'y' (Add): cannot broadcast [3] with [2]"),
        ("y = Gather x huge", "index 4611686018427387904 is out of range for an axis of length 3"),
        ("y = ConstantOfShape huge", "cannot be allocated"),
        (
            "y = Reshape x x",
            "node 'y' (Reshape): input 1: this depends on the contents of an input",
        ),
    ];
    for (text, expected) in cases {
        let constants = vec![floats("pair", &[1.0, 2.0]), integers("huge", &[1], &[1 << 62])];
        assert_refused(import(&model("n", nodes(text), constants), &[3]), expected);
    }
}

#[test]
fn tensors_whose_sizes_lie() {
    let cases: [(&[i64], &str); 3] = [
        (&[4], "tensor 'bias': f32[4] takes 16 bytes, but 12 are given"),
        (&[-3], "negative size"),
        (&[1 << 40, 1 << 40], "cannot be allocated"),
    ];
    for (dims, expected) in cases {
        let mut proto = valid();
        graph_of(&mut proto).initializer[3].dims = dims.to_vec();
        assert_refused(decode(&proto), expected);
    }
}

#[test]
fn wrong_shapes_say_what_was_expected() {
    let proto = model("batch 3", nodes("y = Relu x"), vec![]);
    assert_refused(
        import(&proto, &[2, 4]),
        "input 'x' must be f32[batch, 3], but its shape is [2, 4]",
    );
    assert_refused(import(&proto, &[3]), "but its shape is [3]");
    assert_refused(decode(&proto).unwrap().import(&[], None), "has 1 inputs, but 0 shapes");
}

#[test]
fn opsets_out_of_reach() {
    for version in [6, seamweld_onnx::NEWEST_OPSET + 1] {
        let mut proto = valid();
        proto.opset_import[0].version = version;
        assert_refused(decode(&proto), &format!("opset {version} is not supported"));
    }
}

#[test]
fn functions_that_recurse_or_multiply() {
    let function = |level: usize, text: String| proto::Function {
        name: name(&format!("F{level}")),
        input: vec![name("x")],
        output: vec![name("y")],
        node: nodes(&text),
        ..Default::default()
    };
    let mut proto = model("n", nodes("y = F0 x"), vec![]);
    proto.functions = vec![function(0, "y = F0 x".into())];
    assert_refused(decode(&proto), "call themselves");
    let chain = |depth: usize| {
        let calls = (1..depth).map(|next| function(next - 1, format!("y = F{next} x")));
        Vec::from_iter(calls.chain([function(depth - 1, "y = Neg x".into())]))
    };
    proto.functions = chain(64);
    decode(&proto).unwrap();
    proto.functions = chain(65);
    assert_refused(decode(&proto), "nest over 64 deep");
    proto.functions = (0..40)
        .map(|level| function(level, format!("a = F{0} x; y = F{0} a", level + 1)))
        .collect();
    proto.functions.push(function(40, "y = Neg x".into()));
    assert_refused(decode(&proto), "functions expand to over");
}
