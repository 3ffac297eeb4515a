//! Launches of the gather kernel, and the pinned buffers through which other memory meets a GPU's.

use std::hint::cold_path;
use std::sync::Arc;

use parking_lot::Mutex;
use seamweld_device::cuda::{Card, Current, Function, Launch, Staging, TimedStream};
use seamweld_ptx::{Architecture, Parameters};

use super::kernel::{self, ADDRESS_BITS, Row, STINT, THREADS, WARPS, WORD};
use crate::ErrorKind;
use crate::batch::LONGEST_PIECE;
use crate::copy::{Move, Site, Spot};
use crate::error::{Result, ensure};
use crate::wire::MAX_PAYLOAD;

/// One launch moves at most 1 GiB, so that an operation can be stopped between two.
const MOST_WARPS: usize = (1 << 30) / STINT;
const MOST_ROWS: usize = 1 << 16;
/// Writing this many rows takes longer than another launch.
const ROWS_FOR_A_HEAD: usize = 4096;
const MOST_IDLE_LANES: usize = 16;

/// What one thread needs to launch the kernel.
struct Lane {
    card: &'static Card,
    function: Arc<Function>,
    stream: TimedStream,
    /// The kernel reads it where it is, which is sooner than uploading it.
    table: Staging,
}

static IDLE: Mutex<Vec<Lane>> = Mutex::new(Vec::new());

/// Makes the moves with the kernel, and returns when they have landed. `check` may stop them between two launches.
///
/// # Safety
/// Both sides of each move must be valid, and on `card` or pinned.
pub unsafe fn run<T>(
    card: &'static Card,
    items: &[T],
    as_move: impl Fn(&T) -> Move + Copy,
    check: impl Fn() -> Result<()>,
) -> Result<()> {
    let sample = items.iter().step_by(items.len() / 16 + 1).map(|item| as_move(item).len);
    let usual = sample.clone().sum::<usize>() / sample.len().max(1);
    let team = usual.min(LONGEST_PIECE).div_ceil(STINT).max(1);
    let (longest, current) = (team * STINT, card.enter()?);
    let mut moves = items.iter().map(as_move).map(|it| [it.to.address, it.from.address, it.len]);
    let mut rest = moves.next();
    let mut start = |rest: &mut _, most: usize| {
        let mut lane = Lane::take(card, &current)?;
        let rows = &mut lane.rows()[..most.min(MOST_ROWS).min(MOST_WARPS / team)];
        let count = fill(rows, rest, &mut moves, longest)?;
        // SAFETY: the caller's promise. A lane that is dropped waits for its kernel.
        unsafe { lane.launch(&current, count, team) }.map(|()| lane)
    };
    // The card is at work on these while the rows of the others are written.
    let head = (items.len() >= ROWS_FOR_A_HEAD).then(|| start(&mut rest, items.len() / 4));
    let mut head = head.transpose()?;
    while rest.is_some() {
        let lane = start(&mut rest, usize::MAX)?;
        head.take().into_iter().chain([lane]).try_for_each(|lane| lane.finish(&current))?;
        rest.map(|_| check()).transpose()?;
    }
    Ok(())
}

/// Writes rows of up to `longest` bytes for `rest` and then `moves`, and says how many. `rest` gets what did not fit.
#[inline(never)]
fn fill(
    rows: &mut [Row],
    rest: &mut Option<[usize; 3]>,
    moves: &mut (impl Iterator<Item = [usize; 3]> + Clone),
    longest: usize,
) -> Result<usize> {
    // The loop is a good part of a transfer's time, and keeps copies of these in registers.
    let (mut next, mut others, mut count, mut all_bits) = (*rest, moves.clone(), 0, 0);
    for place in rows {
        let Some([to, from, mut len]) = next else { break };
        next = if len <= longest && to % WORD == 0 {
            others.next()
        } else {
            cold_path();
            // Two sides that are out of line by the same amount are aligned after a few bytes.
            let (is_skewed_alike, whole) = (to % WORD != 0 && to % WORD == from % WORD, len);
            len = len.min(if is_skewed_alike { WORD - to % WORD } else { longest });
            if len < whole { Some([to + len, from + len, whole - len]) } else { others.next() }
        };
        (*place, count, all_bits) = (kernel::row(to, from, len), count + 1, all_bits | to | from);
    }
    ensure!(all_bits >> ADDRESS_BITS == 0, Unsupported, "an address has over {ADDRESS_BITS} bits");
    (*rest, *moves) = (next, others);
    Ok(count)
}

/// Makes the moves of one tile, each by the processor that reaches both its sides.
///
/// # Safety
/// Both sides of each must be valid. One with a side on a GPU must have the other on that GPU, or pinned.
unsafe fn run_anywhere(moves: impl Iterator<Item = Move>) -> Result<()> {
    let (mut moves, number) =
        (Vec::from_iter(moves), |it: &Move| it.card().map(|card| card.number));
    moves.sort_by_key(number);
    for moves in moves.chunk_by(|first, second| number(first) == number(second)) {
        // SAFETY: the caller's promise.
        unsafe {
            match moves[0].card() {
                Some(card) => run(card, moves, |it| *it, || Ok(()))?,
                None => moves.iter().for_each(|it| it.make_on_host()),
            }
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
        let table = pinned(current, size_of::<[Row; MOST_ROWS + WARPS]>())?;
        Ok(Self {
            card,
            function: compiled(card, current)?,
            stream: current.timed_stream()?,
            table,
        })
    }

    fn rows(&mut self) -> &mut [Row] {
        bytemuck::cast_slice_mut(&mut self.table)
    }

    /// Starts the first `count` rows, with `team` warps for each.
    ///
    /// # Safety
    /// The card must be able to reach both sides of each, until the lane is finished or dropped.
    unsafe fn launch(&mut self, current: &Current, count: usize, team: usize) -> Result<()> {
        self.rows()[count..][..WARPS].fill(Row::default());
        let (mut words, stream) = ([0; Parameters::HEADER + 3], self.stream.stream());
        words[Parameters::HEADER..].copy_from_slice(&[self.table.as_ptr() as u64, 0, team as u64]);
        let blocks = (count * team).div_ceil(WARPS) as u32;
        let launch = Launch { function: &self.function, blocks, shared_bytes: 0, words: &words };
        // SAFETY: the caller's promise, and the table is left alone until the stream is done.
        Ok(unsafe { current.launch(&launch, stream) }?)
    }

    /// Waits for its kernel, and keeps it for another.
    fn finish(self, current: &Current) -> Result<()> {
        current.wait_for(self.stream.stream())?;
        let mut idle = IDLE.lock();
        if idle.len() < MOST_IDLE_LANES {
            idle.push(self);
        }
        Ok(())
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
        unsafe { run_anywhere(moves.inspect(|it| total += it.len)) }?;
        Ok(self.bytes(total))
    }

    /// Deals what it holds out to `ranges`.
    ///
    /// # Safety
    /// The ranges must be writable.
    pub unsafe fn scatter(&mut self, ranges: impl Iterator<Item = (Spot, usize)>) -> Result<()> {
        let moves = self.places(ranges).map(|(from, to, len)| Move { to, from, len });
        // SAFETY: the caller's promise, and this buffer is pinned.
        unsafe { run_anywhere(moves) }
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
        let lengths = [0, 1, 15, 16, 17, 511, 512, 4096, 4099, STINT, STINT + 1, 7 * STINT + 5];
        let (mut moves, mut end) = (Vec::new(), 0_usize);
        for (len, skews) in
            lengths.iter().flat_map(|len| [[0, 0], [0, 4], [3, 3], [9, 0]].map(|it| (len, it)))
        {
            let [to, from] = skews.map(|skew| {
                end = (end + 1).next_multiple_of(WORD) + skew + len;
                end - len
            });
            moves.push([to, from, *len]);
        }
        let mut arena: Vec<u8> = (0..end + 1).map(|at| (at % 251) as u8).collect();
        let mut expected = arena.clone();
        for &[to, from, len] in &moves {
            expected.copy_within(from..from + len, to);
        }
        let (team, mut table, mut moves) = (3, [Row::default(); 100], moves.into_iter());
        let count = fill(&mut table, &mut moves.next(), &mut moves, team * STINT).unwrap();
        let (interpreter, blocks) =
            (Interpreter::new(kernel::gather()), (count * team).div_ceil(WARPS));
        let buffers = [Span::of(table.as_flattened_mut()), Span::of(&mut arena)];
        for tile in 0..blocks {
            let call = Call { buffers: &buffers, arguments: &[team as i64] };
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
            assert_eq!(
                ptx.matches(instruction).count() as i64,
                kernel::UNROLL,
                "{instruction} in {ptx}"
            );
        }
    }
}
