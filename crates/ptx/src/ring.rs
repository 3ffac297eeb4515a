//! Hopper's rings and fetches. Each buffer has two `mbarrier`s: one says that it is full, one that it is free.

use seamweld_kernel::block::{BlockOp, Fetch, LINE_BYTES, Ring, WARP};
use seamweld_kernel::ir::{Instruction, Op, Value};

use crate::code::{Class, List, Register, TRUE, define, emit};
use crate::memory::Pointer;
use crate::{Emitter, Parameters};

const BARRIER_BYTES: u32 = 8;

/// Where a thread is in a ring. Its registers change as it goes.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    ring: Ring,
    start: Pointer,
    /// The address of the first barrier: those that say "full" come first.
    barriers: Register,
    /// The buffer of the next turn, and whether its round is odd.
    next: Register,
    parity: Register,
    /// The oldest buffer that is held for reading, and how many are.
    oldest: Register,
    held: Register,
}

impl Emitter<'_> {
    pub(crate) fn ring(&mut self, ring: Ring, memory: Value) -> Position {
        let (address, buffers) = (self.shared_address(memory), u32::from(ring.buffers));
        let barriers = define!(self, Class::Word, "add.u32", address, ring.bytes * buffers);
        let thread = self.thread();
        let is_first = define!(self, Class::Truth, "setp.eq.u32", thread, 0);
        for number in 0..2 * buffers {
            let warps = if number < buffers { ring.writers } else { ring.readers };
            let count = usize::from(warps) * if ring.is_fetched { 1 } else { WARP };
            let offset = number * BARRIER_BYTES;
            emit!(self, "@{is_first} mbarrier.init.shared::cta.b64 [{barriers}+{offset}], {count}");
        }
        let [next, parity, oldest, held] =
            [(); 4].map(|_| define!(self, Class::Word, "mov.u32", 0));
        Position { ring, start: self.pointer(memory), barriers, next, parity, oldest, held }
    }

    pub(crate) fn cursor(&mut self, position: Position) -> Pointer {
        let number = crate::scalar::Scalar::new(position.next, 0);
        self.advance_by(position.start, number, position.ring.bytes as usize)
    }

    pub(crate) fn signal(&mut self, op: BlockOp, position: Position) {
        let Position { next, parity, oldest, held, .. } = position;
        match op {
            BlockOp::Claim => {
                // A new barrier counts as having ended an odd round.
                let previous = define!(self, Class::Word, "xor.b32", parity, 1);
                let free = self.ring_barrier(position, next, false);
                self.wait_for(free, previous);
            }
            BlockOp::Publish => {
                let (full, is_elected) =
                    (self.ring_barrier(position, next, true), self.signaller(position));
                emit!(self, "@{is_elected} mbarrier.arrive.shared::cta.b64 _, [{full}]");
                self.next_turn(position);
            }
            BlockOp::Take => {
                let full = self.ring_barrier(position, next, true);
                self.wait_for(full, parity);
                self.next_turn(position);
                emit!(self, "add.u32 {held}, {held}, 1");
            }
            BlockOp::Release(kept) => {
                let (free, is_elected) =
                    (self.ring_barrier(position, oldest, false), self.signaller(position));
                let is_due = define!(self, Class::Truth, "setp.gt.u32", held, kept);
                let arrives = define!(self, Class::Truth, "and.pred", is_due, is_elected);
                emit!(self, "@{arrives} mbarrier.arrive.shared::cta.b64 _, [{free}]");
                let count = define!(self, Class::Word, "selp.b32", 1, 0, is_due);
                emit!(self, "sub.u32 {held}, {held}, {count}");
                emit!(self, "add.u32 {oldest}, {oldest}, {count}");
                self.wrap(position, oldest);
            }
            _ => unreachable!("{op:?} is no signal"),
        }
    }

    fn ring_barrier(&mut self, position: Position, buffer: Register, is_full: bool) -> Register {
        let first = if is_full { 0 } else { u32::from(position.ring.buffers) * BARRIER_BYTES };
        let first = define!(self, Class::Word, "add.u32", position.barriers, first);
        define!(self, Class::Word, "mad.lo.u32", buffer, BARRIER_BYTES, first)
    }

    fn wait_for(&mut self, barrier: Register, parity: Register) {
        let (label, has_ended) = (self.values.len(), self.code.register(Class::Truth));
        self.code.label(format_args!("wait{label}"));
        emit!(self, "mbarrier.try_wait.parity.shared::cta.b64 {has_ended}, [{barrier}], {parity}");
        emit!(self, "@!{has_ended} bra wait{label}");
    }

    /// Whether this thread arrives at the ring's barriers. Each must vouch for its own loads and stores.
    fn signaller(&mut self, position: Position) -> Register {
        if position.ring.is_fetched { self.elect() } else { TRUE }
    }

    /// True in one thread of the warp.
    fn elect(&mut self) -> Register {
        let is_elected = self.code.register(Class::Truth);
        emit!(self, "elect.sync _|{is_elected}, -1");
        is_elected
    }

    fn next_turn(&mut self, position: Position) {
        let Position { next, parity, .. } = position;
        emit!(self, "add.u32 {next}, {next}, 1");
        let has_wrapped = self.wrap(position, next);
        emit!(self, "@{has_wrapped} xor.b32 {parity}, {parity}, 1");
    }

    fn wrap(&mut self, position: Position, buffer: Register) -> Register {
        let is_past = define!(self, Class::Truth, "setp.eq.u32", buffer, position.ring.buffers);
        emit!(self, "selp.b32 {buffer}, 0, {buffer}, {is_past}");
        is_past
    }

    /// The address of the tensor map of view `number`.
    fn tensor_map(&mut self, number: usize) -> Register {
        let words = if self.is_woven {
            define!(self, Class::Double, "cvta.global.u64", "%maps")
        } else {
            let words = define!(self, Class::Double, "mov.b64", "words");
            define!(self, Class::Double, "cvta.param.u64", words)
        };
        define!(self, Class::Double, "add.s64", words, 8 * self.parameters.map_start(number))
    }

    /// A tensor map that is not in its cache would delay the first fetch.
    pub(crate) fn prefetch_tensor_maps(&mut self) {
        for number in 0..self.views.len() {
            let map = self.tensor_map(number);
            emit!(self, "prefetch.tensormap [{map}]");
        }
    }

    pub(crate) fn fetch_lines(&mut self, fetch: Fetch, instruction: &Instruction) {
        let (view, corner) = self.kernel.view(instruction);
        let number = self.views.iter().position(|own| *own == view).expect("all views are listed");
        let (map, position) = (self.tensor_map(number), self.position(instruction.operand(3)));
        let coordinate = |value: Value| {
            let source = self.integer(self.scalar(value), Class::Word);
            define!(self, Class::Word, "mov.b32", source)
        };
        let corner: Vec<_> = corner.into_iter().map(coordinate).collect();
        let (full, is_elected) = (self.ring_barrier(position, position.next, true), self.elect());
        let (bytes, to) =
            (usize::from(fetch.lines) * LINE_BYTES, self.pointer(instruction.operand(0)));
        emit!(
            self,
            "@{is_elected} mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [{full}], {bytes}"
        );
        emit!(
            self,
            "@{is_elected} cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes \
             {to}, [{map}, {}], [{full}]",
            corner.len(),
            List(&corner)
        );
    }

    /// The crew that gives up registers comes last, and the others wait here until it has.
    pub(crate) fn crew(&mut self, threads: u16, registers: u8) {
        self.crew_threads = Some(threads);
        let later = &self.kernel.instructions()[self.values.len() + 1..];
        let gives = !later.iter().any(|own| matches!(own.op, Op::Block(BlockOp::Crew { .. })));
        if registers > 0 && !self.is_woven {
            let direction = if gives { "dec" } else { "inc" };
            emit!(self, "setmaxnreg.{direction}.sync.aligned.u32 {registers}");
        }
    }
}

impl Parameters {
    /// The words of a tensor map.
    pub const MAP_WORDS: usize = 16;

    /// The first word of the tensor map for number `view` of [`Kernel::views`](seamweld_kernel::Kernel::views).
    pub fn map_start(self, view: usize) -> usize {
        let plain = Self::HEADER + self.buffers + self.arguments;
        plain.next_multiple_of(Self::MAP_WORDS) + view * Self::MAP_WORDS
    }
}
