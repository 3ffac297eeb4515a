use seamweld_kernel::DType::I32;
use seamweld_kernel::*;

use crate::run;

/// Writes the first four elements of the scratch memory, and copies four from `source` to the buffer.
fn copy_from(source: fn(&mut Builder) -> Pointer, offset: i64) -> [i32; 6] {
    let mut builder = Builder::new(4);
    let (buffer, scratch, counting) =
        (builder.buffer(0), builder.scratch(), builder.lane_indices(I32));
    builder.store(I32, scratch.into(), counting, None);
    let source = Address::from(source(&mut builder));
    let loaded = builder.load(I32, source.plus(offset), None);
    builder.store(I32, buffer.into(), loaded, None);
    let mut buffer = [10, 11, 12, 13, 14, 15];
    run(builder.finish(), &mut buffer, &[]).unwrap();
    buffer
}

#[test]
fn accesses_may_reach_the_last_byte() {
    assert_eq!(copy_from(|builder| builder.buffer(0), 2), [12, 13, 14, 15, 14, 15]);
    assert_eq!(copy_from(Builder::scratch, 0), [0, 1, 2, 3, 14, 15]);
}

#[test]
#[should_panic(expected = "4 bytes at 24 are out of bounds: buffer 0 has 24")]
fn reading_past_the_end_panics() {
    copy_from(|builder| builder.buffer(0), 3);
}

#[test]
#[should_panic(expected = "at -4 are out of bounds")]
fn reading_before_the_start_panics() {
    copy_from(|builder| builder.buffer(0), -1);
}

#[test]
#[should_panic(expected = "scratch byte 16 is read before")]
fn reading_unwritten_scratch_panics() {
    copy_from(Builder::scratch, 1);
}
