//! MLIR text is refused, or gives a graph that is well formed, or a kernel for each device.

#![no_main]

#[path = "../../crates/mlir/tests/support/mod.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|text: &str| drop(support::import(text)));

// Half of the changes put a number at an edge, which leaves the syntax whole.
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], length: usize, most: usize, seed: u32| {
    const EDGES: [&str; 10] = [
        "0",
        "1",
        "-1",
        "2",
        "3",
        "64",
        "65536",
        "4294967296",
        "4611686018427387904",
        "9223372036854775807",
    ];
    let mut random = fastrand::Rng::with_seed(seed.into());
    let mut runs =
        Vec::from_iter(bytes[..length].chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    let numbers = Vec::from_iter((0..runs.len()).filter(|at| runs[*at][0].is_ascii_digit()));
    if let (Some(at), true) = (random.choice(numbers), random.bool()) {
        // A length is repeated in each type that has it.
        let (old, new, is_everywhere) =
            (runs[at], EDGES[random.usize(..EDGES.len())], random.bool());
        for (index, run) in runs.iter_mut().enumerate() {
            *run = if index == at || is_everywhere && *run == old { new.as_bytes() } else { run };
        }
        let text = runs.concat();
        if text.len() <= most {
            bytes[..text.len()].copy_from_slice(&text);
            return text.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(bytes, length, most)
});
