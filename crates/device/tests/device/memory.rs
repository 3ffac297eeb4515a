use seamweld_device::{
    ALIGNMENT, Block, OutOfMemory, Recycled, idle_bytes, release_idle_memory, with_scratch,
};

#[test]
fn blocks_are_aligned_zeroed_and_writable() {
    for bytes in [0, 1, 63, 20_000, 3 << 20] {
        let mut block = Block::new(bytes).unwrap();
        assert_eq!((block.len(), block.as_ptr().addr() % ALIGNMENT), (bytes, 0));
        assert!(block.iter().all(|&byte| byte == 0));
        block.fill(1);
    }
}

#[test]
fn large_blocks_start_at_different_places_in_a_page() {
    let blocks: Vec<_> = (0..8).map(|_| Block::new(4 << 20).unwrap()).collect();
    let places: std::collections::HashSet<_> =
        blocks.iter().map(|block| block.as_ptr().addr() % 4096).collect();
    assert!(places.len() >= 4, "{places:?}");
}

#[test]
fn impossible_sizes_are_errors() {
    for bytes in [1 << 50, usize::MAX] {
        assert_eq!(Block::new(bytes).err(), Some(OutOfMemory { bytes }));
        assert_eq!(Recycled::new(bytes).err(), Some(OutOfMemory { bytes }));
        assert_eq!(with_scratch(bytes, |_| ()), Err(OutOfMemory { bytes }));
    }
}

/// One test, because the pool belongs to the process.
#[test]
fn recycled_memory_is_reused_and_bounded() {
    let mut first = Recycled::new(100_000).unwrap();
    first[0] = 7;
    assert_eq!(Recycled::new(100_000).unwrap()[0], 0, "a block in use is not handed out");
    drop(first);
    assert_eq!(Recycled::new(99_000).unwrap()[0], 7, "the warmest block comes back");

    for step in 1..2000 {
        assert_eq!(Recycled::new(step * 10_000).unwrap().len(), step * 10_000);
    }
    assert!(idle_bytes() < 3 * 20_000_000, "growing sizes replace each other");

    drop((0..40).map(|_| Recycled::new(32 << 20).unwrap()).collect::<Vec<_>>());
    assert_eq!(idle_bytes(), 512 << 20);
    release_idle_memory();
    assert_eq!(idle_bytes(), 0);
}
