//! A line of a benchmark's config is refused or read, for two ranks with a few of each device.

#![no_main]

use seamweld_bandwidth::{Machine, parse_line};

libfuzzer_sys::fuzz_target!(|line: &str| {
    let machine = Machine {
        nodes: vec![<_>::default(); 2],
        gpus: vec![<_>::default(); 4],
        nics: vec![<_>::default(); 2],
        ..Machine::default()
    };
    _ = parse_line(line, 1 << 20, &[machine.clone(), machine]);
});
