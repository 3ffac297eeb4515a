//! What the passes add to the description of a tile, and what the interpreter catches if it is missing.

use seamweld_kernel::DType::I32;
use seamweld_kernel::block::{Block, BlockOp, Count, Dot, Fetch, ViewAxis};
use seamweld_kernel::ir::Op;
use seamweld_kernel::passes::{Launcher, Lowered, lower};
use seamweld_kernel::*;

const THREADS: usize = 64;
const LAUNCHER: Launcher = Launcher { tiles: Count::Constant(1), blocks: 1, registers: 0 };

fn start() -> Builder {
    Builder::for_block(4, Block { threads: THREADS, ..Block::default() })
}

/// This thread's vector, or else that of its mirror image.
fn vector_of(builder: &mut Builder, pointer: Pointer, is_mirrored: bool) -> Pointer {
    let (thread, last, bytes) =
        (builder.thread(), builder.int(THREADS as i64 - 1), builder.int(16));
    let thread = if is_mirrored { builder.sub(last, thread) } else { thread };
    let offset = builder.mul(thread, bytes);
    builder.advance(pointer, offset)
}

/// Reverses the order of the threads' vectors, through `memory`.
fn mirror(builder: &mut Builder, memory: Pointer, vector: Vector) -> Vector {
    let [own, other] = [false, true].map(|is_mirrored| vector_of(builder, memory, is_mirrored));
    builder.store(I32, own.into(), vector, None);
    builder.load(I32, other.into(), None)
}

/// A kernel that replaces each thread's vector of the buffer.
fn replacing(compute: impl FnOnce(&mut Builder, Vector) -> Vector) -> Kernel {
    let mut builder = start();
    let buffer = builder.buffer(0);
    let own = vector_of(&mut builder, buffer, false);
    let loaded = builder.load(I32, own.into(), None);
    let result = compute(&mut builder, loaded);
    builder.store(I32, own.into(), result, None);
    builder.finish()
}

/// The first element afterwards, of a buffer that counts up.
fn first_result(kernel: Kernel, scratch_bytes: usize) -> i32 {
    let (mut buffer, mut scratch) = (Vec::from_iter(0..4096), vec![0_u8; scratch_bytes]);
    let call = Call { buffers: &[Span::of(&mut buffer)], arguments: &[] };
    // SAFETY: both spans are borrowed for the call, and the interpreter stays inside them at any alignment.
    unsafe { Interpreter::new(kernel).run(&call, 0, Span::of(&mut scratch)) }.unwrap();
    buffer[0]
}

/// The first element afterwards, the scratch memory, and the number of barriers.
fn outcome(description: Kernel) -> (i32, usize, usize) {
    let Lowered { kernel, scratch_bytes, .. } = lower(description, LAUNCHER);
    let barriers =
        kernel.instructions().iter().filter(|own| own.op == Op::Block(BlockOp::Barrier)).count();
    (first_result(kernel, scratch_bytes), scratch_bytes, barriers)
}

#[test]
#[should_panic(expected = "is read before this tile has written it")]
fn without_the_passes_there_is_no_barrier() {
    let kernel = replacing(|builder, vector| {
        let scratch = builder.scratch();
        mirror(builder, scratch, vector)
    });
    first_result(kernel, 1024);
}

#[test]
fn memory_is_reused_behind_a_barrier() {
    let kernel = replacing(|builder, vector| {
        (0..3).fold(vector, |vector, _| {
            let memory = builder.shared(1024);
            mirror(builder, memory, vector)
        })
    });
    assert_eq!(outcome(kernel), (252, 1024, 5));
}

#[test]
fn a_loop_waits_for_the_reads_of_its_last_trip() {
    let kernel = replacing(|builder, vector| {
        let (memory, first, end) = (builder.shared(1024), builder.int(0), builder.int(5));
        builder.repeat(first, end, 1, &[vector], |builder, _, own| {
            vec![mirror(builder, memory, own[0])]
        })[0]
    });
    assert_eq!(outcome(kernel), (252, 1024, 2));
}

#[test]
fn loads_run_ahead_with_one_barrier_a_trip() {
    let kernel = replacing(|builder, vector| {
        let (buffer, first, end, bytes) =
            (builder.buffer(0), builder.int(1), builder.int(8), builder.int(1024));
        builder.repeat(first, end, 1, &[vector], |builder, trip, sum| {
            let (stage, offset) = (builder.begin_stage(1024, 3), builder.mul(trip, bytes));
            let source = builder.advance(buffer, offset);
            let [to, from] = [stage, source].map(|pointer| vector_of(builder, pointer, false));
            builder.copy(16, to, from, end);
            builder.end_stage();
            let other = vector_of(builder, stage, true);
            let loaded = builder.load(I32, other.into(), None);
            vec![builder.binary(Binary::Add, I32, sum[0], loaded)]
        })[0]
    });
    assert_eq!(outcome(kernel), ((1..8).map(|trip| trip * 256 + 252).sum(), 3072, 1));
}

/// Four trips of a dot on a fetched block, in a ring of two. Its second operand starts `offset` bytes in.
fn fetch_and_multiply(offset: i64, is_awaited: bool) {
    let mut builder = Builder::for_block(8, Block { threads: 128, ..Block::default() });
    let [zero, element, trips, length, step, offset] =
        [0, 2, 4, 64, 128, offset].map(|own| builder.int(own));
    let (buffer, sums) = (builder.buffer(0), builder.constant(Literal::from_f64(DType::F32, 0.0)));
    builder.repeat(zero, trips, 1, &[sums; 2], |builder, _, sums| {
        let stage = builder.begin_stage(8192, 2);
        let axes = [element, step].map(|step| ViewAxis { position: zero, length, step });
        builder.fetch(Fetch { element_bytes: 2, lines: 64 }, stage, (buffer, zero), &axes);
        builder.end_stage();
        let dot = Dot {
            dtype: DType::BF16,
            is_tf32: false,
            columns: 32,
            depth: 16,
            is_transposed: [false; 2],
            used: [64, 32],
        };
        let rhs = builder.advance(stage, offset);
        let sums = builder.dot(dot, Factor::Lines(stage), rhs, sums);
        if is_awaited {
            builder.await_dots(0);
        }
        sums
    });
    let Lowered { kernel, scratch_bytes, is_persistent } = lower(builder.finish(), LAUNCHER);
    assert!(is_persistent && kernel.block.as_ref().is_some_and(|block| block.threads == 160));
    first_result(kernel, scratch_bytes);
}

#[test]
fn fetches_get_a_warp_of_their_own() {
    fetch_and_multiply(4096, true);
}

#[test]
#[should_panic(expected = "of a ring out of turn")]
fn a_dot_may_not_reach_into_the_next_buffer() {
    fetch_and_multiply(6144, true);
}

#[test]
#[should_panic(expected = "waits forever")]
fn a_ring_that_is_never_released_is_caught() {
    fetch_and_multiply(0, false);
}
