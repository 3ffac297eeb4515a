//! An ONNX file is refused, or gives a graph that is well formed.

#![no_main]

use fastrand::Rng;
use prost::Message;
use seamweld_onnx::{Axis, Declaration, Model, proto};

const EDGES: [i64; 14] =
    [0, 1, -1, 2, -2, 3, 5, 64, 65, 1 << 31, 1 << 40, 1 << 62, i64::MAX, i64::MIN];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(model) = Model::from_bytes(bytes::Bytes::copy_from_slice(bytes)) else { return };
    let length = |axis: &Axis| axis.fixed().unwrap_or(4);
    let shape = |port: &Declaration| port.shape.iter().flatten().map(length).collect();
    if let Ok(graph) = model.import(&Vec::from_iter(model.inputs().iter().map(shape)), None) {
        graph.verify().unwrap();
    }
});

// A change of bytes seldom makes a number longer and leaves the lengths around it right.
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], length: usize, most: usize, seed: u32| {
    let random = &mut Rng::with_seed(seed.into());
    if let (Ok(mut model), 1..) = (proto::Model::decode(&bytes[..length]), random.u8(..4)) {
        model.graph.iter_mut().for_each(|graph| change_graph(graph, random));
        if model.encode(&mut &mut bytes[..most]).is_ok() {
            return model.encoded_len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(bytes, length, most)
});

fn change_graph(graph: &mut proto::Graph, random: &mut Rng) {
    for node in &mut graph.node {
        change_list(&mut node.input, random);
        for attribute in &mut node.attribute {
            change_numbers([&mut attribute.i].into_iter().chain(&mut attribute.ints), random);
            change_list(&mut attribute.ints, random);
            attribute.g.iter_mut().for_each(|graph| change_graph(graph, random));
        }
    }
    for tensor in graph.initializer.iter_mut().filter(|own| own.data_type == 7) {
        let raw = std::mem::take(&mut tensor.raw_data);
        tensor.int64_data.extend(raw.as_chunks().0.iter().copied().map(i64::from_le_bytes));
        change_numbers(&mut tensor.int64_data, random);
    }
    for input in graph.input.iter_mut().filter_map(|own| own.r#type.as_mut()?.tensor_type.as_mut())
    {
        if random.u8(..20) == 0 {
            input.elem_type = random.i32(1..=16);
        }
        let axes = &mut input.shape.get_or_insert_default().dim;
        change_numbers(axes.iter_mut().flat_map(|axis| &mut axis.dim_value), random);
        change_list(axes, random);
    }
}

fn change_numbers<'a>(numbers: impl IntoIterator<Item = &'a mut i64>, random: &mut Rng) {
    for number in numbers {
        *number = EDGES.get(random.usize(..16 * EDGES.len())).copied().unwrap_or(*number);
    }
}

fn change_list<T: Clone>(list: &mut Vec<T>, random: &mut Rng) {
    match random.u8(..40) {
        0 => drop(list.pop()),
        1 => list.extend(list.first().cloned()),
        2 => random.shuffle(list),
        _ => {}
    }
}
