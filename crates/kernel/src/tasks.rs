//! What the host tells the blocks of a super kernel.
//!
//! Each block follows a chain of tasks. While it runs one, it copies the next one's record, and the parameter of that
//! one's launch, into its shared memory. Its threads form *seats*, each of which runs one tile at a time.

/// The room for a record with its waits, and that for the words of a launch before its tensor maps.
pub const ROOM_BYTES: usize = 512;
/// The shared memory that a block keeps for two tasks, before that of its seats.
pub const RESERVED_BYTES: usize = 4 * ROOM_BYTES;
/// What each seat's scratch memory is a multiple of.
pub const SCRATCH_ALIGNMENT: usize = 1024;
/// The seats that can have a barrier each.
pub const MOST_SEATS: usize = 13;
/// The distance between counters, which is a cache line.
pub const COUNTER_BYTES: usize = 128;
/// A wait is one number: a counter's, above this many bits that say what a call adds to it.
pub const COUNT_BITS: u32 = 10;
/// The first word of a fault record, if a task has waited too long. The second is the task's number.
pub const TIMED_OUT: u64 = u64::MAX;

/// Where a task is. All four are in bytes, and multiples of a piece.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Link {
    /// Its record, among [`Call::records`].
    pub record: u32,
    /// Zero at the end of a chain.
    pub record_bytes: u32,
    /// Its launch's parameter, among [`Call::words`].
    pub words: u32,
    /// Without tensor maps.
    pub words_bytes: u32,
}

/// A task. Its waits follow it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Record {
    /// Which of the super kernel's kernels it runs.
    pub kernel: u32,
    /// Its first tile.
    pub first_tile: u32,
    /// The end of its tiles.
    pub end_tile: u32,
    /// How many of them run at once.
    pub seats: u32,
    /// The scratch memory of each seat.
    pub scratch_bytes: u32,
    /// Its place among its launch's tasks.
    pub part: u32,
    /// How many those are.
    pub parts: u32,
    /// How many waits follow.
    pub waits: u32,
    /// The counters that it adds one to when it ends. Zero stands for none.
    pub counters: [u32; 2],
    /// Its place among all tasks.
    pub number: u32,
    /// As [`Link::words`].
    pub words: u32,
    /// The next task of its block.
    pub next: Link,
}

/// The parameter of a super kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    /// The address of each block's first [`Link`].
    pub starts: u64,
    /// The address of the records.
    pub records: u64,
    /// The address of the launches' parameters.
    pub words: u64,
    /// The address of the counters, which only grow.
    pub counters: u64,
    /// How many calls have used the counters, with this one.
    pub round: u64,
    /// About how many microseconds a task may wait.
    pub patience: u64,
    /// The address of a fault record.
    pub fault: u64,
    /// Unless zero, the address of three times for each task: when it began to wait, began to run and ended.
    pub times: u64,
}

impl Link {
    /// As the card reads it.
    pub fn numbers(self) -> [u32; 4] {
        [self.record, self.record_bytes, self.words, self.words_bytes]
    }
}

impl Record {
    /// As the card reads it.
    pub fn numbers(self) -> impl Iterator<Item = u32> {
        let Self { kernel, first_tile, end_tile, seats, scratch_bytes, part, parts, waits, .. } =
            self;
        let head = [kernel, first_tile, end_tile, seats, scratch_bytes, part, parts, waits];
        head.into_iter()
            .chain(self.counters)
            .chain([self.number, self.words])
            .chain(self.next.numbers())
    }
}

impl Call {
    /// As the card reads it.
    pub fn numbers(self) -> [u64; 8] {
        let Self { starts, records, words, counters, round, patience, fault, times } = self;
        [starts, records, words, counters, round, patience, fault, times]
    }
}
