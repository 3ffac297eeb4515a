//! A super kernel: one entry whose blocks run the tasks of [`seamweld_kernel::tasks`].
//!
//! Each kernel appears once, in a scope of its own. It finds its tile, its thread and its parameter in the named
//! registers of the loop around it. It waits as late as it can, so its weights are on their way by then.

use std::mem::offset_of;

use seamweld_kernel::Kernel;
use seamweld_kernel::block::{BlockOp, PIECE_BYTES, WARP};
use seamweld_kernel::ir::Op;
use seamweld_kernel::tasks::{
    COUNT_BITS, COUNTER_BYTES, Call, Link, MOST_SEATS, RESERVED_BYTES, ROOM_BYTES, Record,
    TIMED_OUT,
};

use crate::code::{Class, Code, define, emit};
use crate::{Architecture, Emitter};

/// Barrier 0 is the block's, and the seats' follow it.
pub(crate) const CREW_BARRIER: usize = MOST_SEATS + 1;
const WAIT_BARRIER: usize = MOST_SEATS + 2;
/// A wait sleeps between its looks from this many on.
const EAGER_LOOKS: u32 = 4096;

const REGISTERS: &str = "  .reg .b32 %thread, %record, %words, %other, %tile, %end, %seats, %member, %barrier, %share, \
                         %part, %parts, %next<4>, %signal<2>, %number;\n  .reg .b64 %maps;\n  .reg .pred %waited;\n";

/// The loop over tasks.
struct Launcher {
    code: Code,
    threads: usize,
}

/// An entry to append to a [module](crate::module). It runs tasks of `kernels` in blocks of `threads`, which must all
/// be resident at once.
///
/// # Panics
/// As [`crate::module`].
pub fn super_kernel(
    name: &str,
    kernels: &[&Kernel],
    threads: usize,
    architecture: Architecture,
) -> String {
    let mut launcher = Launcher { code: Code::new(), threads };
    launcher.next_task(kernels.len());
    launcher.code.label(format_args!("finish"));
    launcher.wait();
    emit!(launcher, "bra task");
    let mut text = format!(
        "\n.visible .entry {name}(.param .align 8 .b8 call[{}])\n.reqntid {threads}\n.minnctapersm 1\n{{\n{REGISTERS}{}",
        size_of::<Call>(),
        launcher.code
    );
    for (number, kernel) in kernels.iter().enumerate() {
        text += &format!(
            "kernel{number}:\n{{\n{}}}\n",
            Emitter::new(kernel, architecture).tiles(threads)
        );
    }
    text + "}\n"
}

impl Launcher {
    fn argument(&mut self, class: Class, offset: usize) -> String {
        define!(self, class, "ld.param.{class}", format_args!("[call+{offset}]")).to_string()
    }

    fn field(&mut self, offset: usize) -> String {
        define!(self, Class::Word, "ld.shared.b32", format_args!("[%record+{offset}]")).to_string()
    }

    /// Ends the task before, and branches to the kernel of the next.
    fn next_task(&mut self, kernels: usize) {
        self.start();
        self.code.label(format_args!("task"));
        emit!(self, "cp.async.wait_all");
        emit!(self, "barrier.sync 0");
        self.signal();
        let is_done = define!(self, Class::Truth, "setp.eq.u32", "%next1", 0);
        emit!(self, "@{is_done} ret");
        let free = define!(self, Class::Word, "mov.b32", "%record");
        emit!(self, "mov.b32 %record, %other");
        emit!(self, "mov.b32 %other, {free}");
        emit!(self, "add.u32 %words, %record, {ROOM_BYTES}");
        let fields = [
            ("%end", offset_of!(Record, end_tile)),
            ("%seats", offset_of!(Record, seats)),
            ("%part", offset_of!(Record, part)),
            ("%parts", offset_of!(Record, parts)),
            ("%signal0", offset_of!(Record, counters)),
            ("%signal1", offset_of!(Record, counters) + 4),
            ("%number", offset_of!(Record, number)),
        ];
        fields
            .iter()
            .for_each(|(name, offset)| emit!(self, "ld.shared.b32 {name}, [%record+{offset}]"));
        emit!(
            self,
            "ld.shared.v4.b32 {{%next0, %next1, %next2, %next3}}, [%record+{}]",
            offset_of!(Record, next)
        );
        self.fetch_next();
        self.note_time(0, 0);
        emit!(self, "mov.pred %waited, 0");
        let kernel = self.field(offset_of!(Record, kernel));
        let targets = Vec::from_iter((0..kernels).map(|number| format!("kernel{number}")));
        emit!(self, "targets: .branchtargets {}", targets.join(", "));
        emit!(self, "brx.idx.uni {kernel}, targets");
    }

    fn start(&mut self) {
        emit!(self, "mov.u32 %thread, %tid.x");
        emit!(self, "mov.u32 %record, scratch");
        emit!(self, "add.u32 %other, %record, {}", 2 * ROOM_BYTES);
        emit!(self, "mov.u32 %signal0, 0");
        emit!(self, "mov.u32 %signal1, 0");
        emit!(self, "mov.u32 %number, -1");
        let (starts, block) = (
            self.argument(Class::Double, offset_of!(Call, starts)),
            define!(self, Class::Word, "mov.u32", "%ctaid.x"),
        );
        let link = define!(self, Class::Double, "mad.wide.u32", block, size_of::<Link>(), starts);
        emit!(self, "ld.global.v4.b32 {{%next0, %next1, %next2, %next3}}, [{link}]");
        self.fetch_next();
    }

    /// Starts to copy the next task's record and words. Neither has more pieces than a block has threads.
    fn fetch_next(&mut self) {
        let own = define!(self, Class::Word, "mul.lo.u32", "%thread", PIECE_BYTES);
        let destination = define!(self, Class::Word, "add.u32", "%other", own);
        for (side, table) in
            [offset_of!(Call, records), offset_of!(Call, words)].into_iter().enumerate()
        {
            let table = self.argument(Class::Double, table);
            let is_inside = define!(
                self,
                Class::Truth,
                "setp.lt.u32",
                own,
                format_args!("%next{}", 2 * side + 1)
            );
            let offset =
                define!(self, Class::Word, "add.u32", own, format_args!("%next{}", 2 * side));
            let source = define!(self, Class::Double, "mad.wide.u32", offset, 1, table);
            emit!(
                self,
                "@{is_inside} cp.async.cg.shared.global [{destination}+{}], [{source}], {PIECE_BYTES}",
                side * ROOM_BYTES
            );
        }
    }

    /// After a barrier, one thread's fence vouches for the stores of all.
    fn signal(&mut self) {
        let is_other = define!(self, Class::Truth, "setp.ne.u32", "%thread", 0);
        emit!(self, "@{is_other} bra signalled");
        self.note_time(2, 0);
        let counters = self.argument(Class::Double, offset_of!(Call, counters));
        let either = define!(self, Class::Word, "or.b32", "%signal0", "%signal1");
        let is_awaited = define!(self, Class::Truth, "setp.ne.u32", either, 0);
        emit!(self, "@{is_awaited} fence.acq_rel.gpu");
        for signal in ["%signal0", "%signal1"] {
            let is_awaited = define!(self, Class::Truth, "setp.ne.u32", signal, 0);
            let counter =
                define!(self, Class::Double, "mad.wide.u32", signal, COUNTER_BYTES, counters);
            emit!(self, "@{is_awaited} red.relaxed.gpu.global.add.u32 [{counter}], 1");
        }
        self.code.label(format_args!("signalled"));
    }

    /// Has `thread` write the time as the task's number `moment`, in a call that is traced.
    fn note_time(&mut self, moment: usize, thread: usize) {
        let times = self.argument(Class::Double, offset_of!(Call, times));
        let notes = define!(self, Class::Truth, "setp.ne.u64", times, 0);
        let notes = define!(self, Class::Truth, "setp.eq.and.u32", "%thread", thread, notes);
        let notes = define!(self, Class::Truth, "setp.ge.and.s32", "%number", 0, notes);
        emit!(self, "@!{notes} bra noted{moment}");
        let own = define!(self, Class::Double, "mad.wide.u32", "%number", 3 * 8, times);
        let time = define!(self, Class::Double, "mov.u64", "%globaltimer");
        emit!(self, "st.global.b64 [{own}+{}], {time}", 8 * moment);
        self.code.label(format_args!("noted{moment}"));
    }

    /// Every warp does this once a task. The last watches the counters, a thread each.
    fn wait(&mut self) {
        let watcher = self.threads - WARP;
        emit!(self, "@%waited bra waited");
        let index = define!(self, Class::Word, "sub.s32", "%thread", watcher);
        let count = self.field(offset_of!(Record, waits));
        self.code.label(format_args!("watch"));
        let is_done = define!(self, Class::Truth, "setp.ge.u32", index, count);
        emit!(self, "@{is_done} bra watched");
        let place = define!(self, Class::Word, "mad.lo.u32", index, 4, "%record");
        let wait = define!(
            self,
            Class::Word,
            "ld.shared.b32",
            format_args!("[{place}+{}]", size_of::<Record>())
        );
        self.watch(&wait.to_string());
        emit!(self, "add.u32 {index}, {index}, {WARP}");
        emit!(self, "bra watch");
        self.code.label(format_args!("watched"));
        emit!(self, "barrier.sync {WAIT_BARRIER}, {}", self.threads);
        self.note_time(1, watcher);
        emit!(self, "mov.pred %waited, 1");
        self.code.label(format_args!("waited"));
    }

    /// Looks are counted, and not time, which also passes while another process has the card.
    fn watch(&mut self, wait: &str) {
        let counters = self.argument(Class::Double, offset_of!(Call, counters));
        let [round, patience] = [offset_of!(Call, round), offset_of!(Call, patience)]
            .map(|offset| self.argument(Class::Word, offset));
        let number = define!(self, Class::Word, "shr.u32", wait, COUNT_BITS);
        let counter = define!(self, Class::Double, "mad.wide.u32", number, COUNTER_BYTES, counters);
        let count = define!(self, Class::Word, "and.b32", wait, (1 << COUNT_BITS) - 1);
        let full = define!(self, Class::Word, "mul.lo.u32", count, round);
        let looks = define!(self, Class::Word, "mov.u32", 0);
        self.code.label(format_args!("look"));
        let seen =
            define!(self, Class::Word, "ld.acquire.gpu.global.b32", format_args!("[{counter}]"));
        let is_full = define!(self, Class::Truth, "setp.eq.u32", seen, full);
        emit!(self, "@{is_full} bra full");
        let is_slow = define!(self, Class::Truth, "setp.ge.u32", looks, EAGER_LOOKS);
        emit!(self, "@{is_slow} nanosleep.u32 1000");
        let is_patient = define!(self, Class::Truth, "setp.lt.u32", looks, patience);
        emit!(self, "add.u32 {looks}, {looks}, 1");
        emit!(self, "@{is_patient} bra look");
        let fault = self.argument(Class::Double, offset_of!(Call, fault));
        let name = define!(self, Class::Double, "mov.b64", format_args!("{TIMED_OUT:#x}"));
        let task = define!(self, Class::Double, "cvt.u64.u32", "%number");
        emit!(self, "st.volatile.global.v2.b64 [{fault}], {{{name}, {task}}}");
        emit!(self, "fence.acq_rel.sys");
        // Nothing may go on to use results that are missing.
        emit!(self, "trap");
        self.code.label(format_args!("full"));
    }
}

impl Emitter<'_> {
    /// The loop in which each seat of a block of `threads` runs its tiles of a task.
    fn tiles(mut self, threads: usize) -> Code {
        self.is_woven = true;
        let own_threads = self.block.threads;
        self.take_seat();
        self.code.label(format_args!("tile"));

        let mut has_waited = false;
        self.body(|emitter, instruction| {
            if !emitter.may_conflict(instruction) || std::mem::replace(&mut has_waited, true) {
                return;
            }
            let mut launcher =
                Launcher { code: std::mem::replace(&mut emitter.code, Code::new()), threads };
            launcher.wait();
            emitter.code = launcher.code;
            if !emitter.views.is_empty() {
                // Fetches take a path of their own, both to what other blocks stored and to shared memory.
                emit!(emitter, "fence.proxy.async");
            }
        });

        if self.kernel.instructions().iter().any(|instruction| instruction.op == Op::Scratch) {
            if self.kernel.has(|op| matches!(op, BlockOp::Copy(_))) {
                emit!(self, "cp.async.wait_all");
            }
            emit!(self, "barrier.sync %barrier, {own_threads}");
        }
        emit!(self, "add.u32 %tile, %tile, %seats");
        let has_more = define!(self, Class::Truth, "setp.lt.u32", "%tile", "%end");
        emit!(self, "@{has_more} bra tile");
        emit!(self, "bra finish");
        self.code
    }

    fn take_seat(&mut self) {
        let threads = self.block.threads;
        // From one thread, so that the assembler knows the seat to be the same for the whole warp.
        let seat = define!(self, Class::Word, "div.u32", "%thread", threads);
        let seat = define!(self, Class::Word, "shfl.sync.idx.b32", seat, 0, WARP - 1, -1);
        emit!(self, "rem.u32 %member, %thread, {threads}");
        emit!(self, "add.u32 %barrier, {seat}, 1");
        let [first, bytes, words] = [
            offset_of!(Record, first_tile),
            offset_of!(Record, scratch_bytes),
            offset_of!(Record, words),
        ]
        .map(|offset| {
            define!(self, Class::Word, "ld.shared.b32", format_args!("[%record+{offset}]"))
        });
        emit!(self, "add.u32 %tile, {first}, {seat}");
        emit!(self, "mov.u32 %share, scratch");
        emit!(self, "add.u32 %share, %share, {RESERVED_BYTES}");
        emit!(self, "mad.lo.u32 %share, {seat}, {bytes}, %share");
        if !self.views.is_empty() {
            emit!(self, "ld.param.b64 %maps, [call+{}]", offset_of!(Call, words));
            emit!(self, "mad.wide.u32 %maps, {words}, 1, %maps");
            self.prefetch_tensor_maps();
        }
        self.prefetch_for_task();
        let is_seated = define!(self, Class::Truth, "setp.lt.u32", seat, "%seats");
        let has_tile = define!(self, Class::Truth, "setp.lt.and.u32", "%tile", "%end", is_seated);
        emit!(self, "@!{has_tile} bra finish");
    }
}
