//! Launches of the gather kernel, and the pinned buffers through which other memory meets a GPU's.

use std::sync::Arc;

use parking_lot::Mutex;
use seamweld_device::cuda::{Card, Current, Function, Launch, Staging, TimedStream};
use seamweld_ptx::{Architecture, Parameters};

use super::kernel::{self, LONGEST_ROW, ROWS_A_BLOCK, Row, THREADS, WORD};
use crate::ErrorKind;
use crate::copy::{Move, Site, Spot};
use crate::error::Result;
use crate::wire::MAX_PAYLOAD;

/// One launch moves at most 1 GiB, so that an operation can be stopped between two.
const MOST_ROWS: usize = 1 << 16;
const MOST_IDLE_LANES: usize = 16;

/// What one thread needs to launch the kernel.
struct Lane {
    card: &'static Card,
    function: Arc<Function>,
    stream: TimedStream,
    /// The kernel reads it where it is, which is sooner than uploading it.
    table: Staging,
    rows: usize,
}

static IDLE: Mutex<Vec<Lane>> = Mutex::new(Vec::new());

/// Makes the moves with one kernel on each card that they name, and returns when they have landed. `check` may stop
/// them between two launches.
///
/// # Safety
/// Both sides of each move must be valid. One with a side on a GPU must have the other on that GPU, or pinned.
pub unsafe fn run(moves: impl Iterator<Item = Move>, check: impl Fn() -> Result<()>) -> Result<()> {
    let mut moves = moves.peekable();
    while let Some(first) = moves.peek() {
        let Some(card) = first.card() else {
            // SAFETY: the caller's promise.
            unsafe { first.make_on_host() };
            moves.next();
            continue;
        };
        let current = card.enter()?;
        let mut lane = Lane::take(card, &current)?;
        while let Some(next) =
            moves.next_if(|it| it.card().is_none_or(|own| own.number == card.number))
        {
            if next.card().is_none() {
                // SAFETY: the caller's promise.
                unsafe { next.make_on_host() };
                continue;
            }
            let (mut to, mut from, mut left) = (next.to.address, next.from.address, next.len);
            while left > 0 {
                if lane.rows == MOST_ROWS {
                    // SAFETY: the caller's promise.
                    unsafe { lane.launch(&current) }.and_then(|()| check())?;
                }
                // Two sides that are out of line by the same amount are aligned after a few bytes.
                let is_skewed_alike = to % WORD != 0 && to % WORD == from % WORD;
                let len = left.min(if is_skewed_alike { WORD - to % WORD } else { LONGEST_ROW });
                lane.push([to as u64, from as u64, len as u64, 0]);
                (to, from, left) = (to + len, from + len, left - len);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { lane.launch(&current) }?;
        let mut idle = IDLE.lock();
        if idle.len() < MOST_IDLE_LANES {
            idle.push(lane);
        }
    }
    Ok(())
}

impl Lane {
    fn take(card: &'static Card, current: &Current) -> Result<Self> {
        let mut idle = IDLE.lock();
        if let Some(index) = idle.iter().rposition(|lane| lane.card.number == card.number) {
            return Ok(idle.swap_remove(index));
        }
        drop(idle);
        let (function, table) =
            (compiled(card, current)?, pinned(current, size_of::<[Row; MOST_ROWS]>())?);
        Ok(Self { card, function, stream: current.timed_stream()?, table, rows: 0 })
    }

    #[inline]
    fn push(&mut self, row: Row) {
        let place = &mut self.table[self.rows * size_of::<Row>()..][..size_of::<Row>()];
        place.copy_from_slice(row.map(u64::to_ne_bytes).as_flattened());
        self.rows += 1;
    }

    /// # Safety
    /// The card must be able to reach both sides of each row.
    unsafe fn launch(&mut self, current: &Current) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        while !self.rows.is_multiple_of(ROWS_A_BLOCK) {
            self.push(Row::default());
        }
        let (blocks, stream) =
            (std::mem::take(&mut self.rows) / ROWS_A_BLOCK, self.stream.stream());
        let mut words = [0; Parameters::HEADER + 2];
        words[Parameters::HEADER] = self.table.as_ptr() as u64;
        let launch = Launch {
            function: &self.function,
            blocks: blocks as u32,
            shared_bytes: 0,
            words: &words,
        };
        // SAFETY: the caller's promise, and the table is left alone until the stream is done.
        unsafe { current.launch(&launch, stream) }?;
        Ok(current.wait_for(stream)?)
    }
}

fn compiled(card: &Card, current: &Current) -> Result<Arc<Function>> {
    static FUNCTIONS: Mutex<Vec<(usize, Arc<Function>)>> = Mutex::new(Vec::new());
    let mut functions = FUNCTIONS.lock();
    if let Some((_, function)) = functions.iter().find(|(number, _)| *number == card.number) {
        return Ok(function.clone());
    }
    let ptx = seamweld_ptx::module([("gather", &kernel::gather())], Architecture::Sm80);
    let function = Arc::new(current.compile(&ptx, "gather", THREADS, false)?);
    functions.push((card.number, function.clone()));
    Ok(function)
}

fn pinned(current: &Current, bytes: usize) -> Result<Staging> {
    current
        .staging(bytes)
        .ok_or_else(|| ErrorKind::Exhausted.because("there is no more pinned memory"))
}

/// A pinned buffer that holds the ranges of one tile, end to end.
pub struct Stage(Staging);

impl Stage {
    pub fn new(card: &'static Card) -> Result<Self> {
        pinned(&card.enter()?, MAX_PAYLOAD).map(Self)
    }

    /// Its first `len` bytes.
    pub fn bytes(&mut self, len: usize) -> &mut [u8] {
        &mut self.0[..len]
    }

    /// Fills it from `ranges`, and returns what it then holds.
    ///
    /// # Safety
    /// The ranges must be readable.
    pub unsafe fn gather(&mut self, ranges: impl Iterator<Item = (Spot, usize)>) -> Result<&[u8]> {
        let mut total = 0;
        let moves = self.places(ranges).map(|(to, from, len)| Move { to, from, len });
        // SAFETY: the caller's promise, and this buffer is pinned.
        unsafe { run(moves.inspect(|it| total += it.len), || Ok(())) }?;
        Ok(self.bytes(total))
    }

    /// Deals what it holds out to `ranges`.
    ///
    /// # Safety
    /// The ranges must be writable.
    pub unsafe fn scatter(&mut self, ranges: impl Iterator<Item = (Spot, usize)>) -> Result<()> {
        let moves = self.places(ranges).map(|(from, to, len)| Move { to, from, len });
        // SAFETY: the caller's promise, and this buffer is pinned.
        unsafe { run(moves, || Ok(())) }
    }

    /// Each range, after its place in this buffer.
    fn places(
        &mut self,
        ranges: impl Iterator<Item = (Spot, usize)>,
    ) -> impl Iterator<Item = (Spot, Spot, usize)> {
        let mut rest = &mut self.0[..];
        ranges.map(move |(spot, len)| {
            let place = rest.split_off_mut(..len).expect("a tile fits its stage");
            (Spot { address: place.as_mut_ptr() as usize, site: Site::Pinned }, spot, len)
        })
    }
}

#[cfg(test)]
mod tests {
    use seamweld_kernel::{Call, Interpreter, Span};

    use super::*;

    #[test]
    fn the_kernel_moves_exactly_its_rows_at_any_alignment() {
        let lengths = [0, 1, 15, 16, 17, 511, 512, 4096, 4099, 5000, LONGEST_ROW];
        let (mut table, mut end) = (Vec::<Row>::new(), 0_usize);
        for (len, skews) in
            lengths.iter().flat_map(|len| [[0, 0], [0, 4], [3, 3], [9, 0]].map(|it| (len, it)))
        {
            let [to, from] = skews.map(|skew| {
                end = (end + 1).next_multiple_of(WORD) + skew + len;
                (end - len) as u64
            });
            table.push([to, from, *len as u64, 0]);
        }
        let mut arena: Vec<u8> = (0..end + 1).map(|at| (at % 251) as u8).collect();
        let mut expected = arena.clone();
        for [to, from, len, _] in table.iter().map(|row| row.map(|it| it as usize)) {
            expected.copy_within(from..from + len, to);
        }
        let (interpreter, blocks) =
            (Interpreter::new(kernel::gather()), table.len() / ROWS_A_BLOCK);
        let buffers = [Span::of(table.as_flattened_mut()), Span::of(&mut arena)];
        for tile in 0..blocks {
            let call = Call { buffers: &buffers, arguments: &[] };
            // SAFETY: the spans are alive, and the interpreter checks every access.
            unsafe { seamweld_kernel::Program::run(&interpreter, &call, tile, Span::EMPTY) }
                .unwrap();
        }
        assert!(arena == expected);
    }

    #[test]
    fn aligned_rows_move_sixteen_bytes_at_a_time() {
        let ptx = seamweld_ptx::module([("gather", &kernel::gather())], Architecture::Sm80);
        for instruction in ["ld.global.v4", "st.global.v4"] {
            assert_eq!(ptx.matches(instruction).count(), 8, "{instruction} in {ptx}");
        }
    }
}
