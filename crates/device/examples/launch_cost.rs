//! Prints what a parallel launch costs beyond its tiles: `cargo run --release -p seamweld-device --example launch_cost`.

use std::hint::black_box;
use std::ops::ControlFlow;
use std::time::Instant;

use seamweld_device::{Pool, Topology};

/// The median time of a launch in microseconds, where each tile is a chain of `steps` multiplications.
fn time_launch(threads: usize, tiles: usize, steps: usize) -> f64 {
    let tile = |tile, _| {
        ControlFlow::Continue(
            _ = black_box((0..steps).fold(tile, |x: usize, _| x.wrapping_mul(x) ^ 5)),
        )
    };
    let batch = |_| {
        let start = Instant::now();
        (0..1000).for_each(|_| Pool::global().run(threads, tiles, tile));
        start.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<f64> = (0..21).map(batch).collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() {
    let threads = Topology::get().cores;
    for (tiles_each, steps) in [(1, 0), (1, 1000), (1, 4000), (8, 500), (64, 500)] {
        let (alone, shared) =
            (time_launch(1, tiles_each, steps), time_launch(threads, threads * tiles_each, steps));
        println!(
            "{tiles_each:2} tiles a thread: {alone:6.2} µs alone, {shared:6.2} µs on each of {threads} threads"
        );
    }
}
