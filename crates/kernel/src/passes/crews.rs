//! Gives each part of a tile to a crew of its own, and makes the block take tile after tile.
//!
//! One warp runs the load parts, as far ahead as their rings allow, and so into the next tile. The workers
//! compute. What follows a handover goes to the finishers, beside the workers' next tile.

use std::ops::Range;

use super::Launcher;
use super::outline::Outline;
use super::rewriter::Rewriter;
use crate::Kernel;
use crate::block::{Block, BlockOp, Count, DOT_THREADS, REGISTERS, Ring, WARP};
use crate::ir::{Kind, Op, Value};

/// The steps in which a thread gets registers, and the limits of its share.
const REGISTER_STEP: usize = 8;
const CREW_REGISTERS: Range<usize> = 32..240;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Worker,
    Finisher,
    Loader,
}

struct Crew {
    role: Role,
    threads: usize,
    /// Zero if it keeps what it starts with.
    registers: usize,
}

/// An operation on a ring that a crew does before the instruction at `position`.
struct Signal {
    role: Role,
    position: usize,
    op: BlockOp,
    ring: Value,
}

struct Assignment<'o> {
    outline: &'o Outline<'o>,
    launcher: Launcher,
    /// Where the finishers' part starts, or else the end.
    handover: usize,
    load_parts: Vec<Range<usize>>,
    /// The ring for each allocation that passes from one crew to another.
    rings: Vec<(usize, Value)>,
    signals: Vec<Signal>,
}

pub(super) fn assign(outline: &Outline, launcher: Launcher) -> Kernel {
    let block = outline.kernel.block.as_ref().expect("only a block has stages");
    let handover = outline.block_ops(outline.all()).find_map(|(position, op)| match op {
        BlockOp::Handover { threads } => Some((position, usize::from(threads))),
        _ => None,
    });
    let (handover, finishers) = handover.unwrap_or((outline.all().end, 0));
    let crews = crews(block, finishers, launcher.registers);
    let threads = crews.iter().map(|crew| crew.threads).sum();
    let mut rewriter = Rewriter::for_block(outline.kernel, Block { threads, ..block.clone() });
    let mut assignment = Assignment {
        outline,
        launcher,
        handover,
        load_parts: Vec::new(),
        rings: Vec::new(),
        signals: Vec::new(),
    };
    assignment.connect(&mut rewriter, block.threads, finishers);
    rewriter.builder.barrier();
    let mut first = 0;
    for crew in crews.iter().filter(|crew| crew.threads > 0) {
        assignment.write(&mut rewriter, crew, first);
        first += crew.threads;
    }
    rewriter.builder.finish()
}

/// If the workers need more than an equal share of the registers, the loader's warpgroup gives up its own.
fn crews(block: &Block, finishers: usize, wanted: usize) -> [Crew; 3] {
    let whole_steps = |registers: usize| registers / REGISTER_STEP * REGISTER_STEP;
    let threads = (block.threads + finishers + WARP).next_multiple_of(DOT_THREADS);
    let equal = whole_steps(REGISTERS / (threads * block.residents.max(1)));
    let pool = equal * (block.threads + DOT_THREADS);
    let workers = (pool - CREW_REGISTERS.start * DOT_THREADS) / block.threads;
    let workers = whole_steps(workers).min(CREW_REGISTERS.end);
    let loader = whole_steps((pool - workers * block.threads) / DOT_THREADS);
    let (workers, loader, loaders) = if wanted <= equal || workers <= equal {
        (0, 0, WARP)
    } else {
        (workers, loader, DOT_THREADS)
    };
    [
        Crew { role: Role::Worker, threads: block.threads, registers: workers },
        Crew { role: Role::Finisher, threads: finishers, registers: 0 },
        Crew { role: Role::Loader, threads: loaders, registers: loader },
    ]
}

impl Assignment<'_> {
    /// Declares the rings, and decides where each crew waits for them and lets go of them.
    fn connect(&mut self, rewriter: &mut Rewriter, workers: usize, finishers: usize) {
        let outline = self.outline;
        for (allocation, op) in outline.block_ops(outline.all()) {
            let mut declare = |bytes: u32, buffers: u8, threads: [usize; 2]| {
                let [writers, readers] = threads.map(|threads| (threads / WARP) as u8);
                let ring = Ring {
                    bytes,
                    buffers,
                    writers,
                    readers,
                    is_fetched: matches!(op, BlockOp::Stage { .. }),
                };
                let shared = BlockOp::Shared { bytes: ring.whole_bytes(), is_ordered: true };
                let memory = rewriter.add(shared, Kind::Pointer, &[]);
                rewriter.add(BlockOp::Ring(ring), Kind::Pointer, &[memory])
            };
            match op {
                BlockOp::Stage { bytes, buffers } => {
                    self.connect_stage(allocation, declare(bytes, buffers, [WARP, workers]))
                }
                BlockOp::Shared { bytes, .. }
                    if outline.uses(allocation, true).any(|read| read > self.handover) =>
                {
                    self.connect_handover(allocation, declare(bytes, 1, [workers, finishers]))
                }
                _ => {}
            }
        }
    }

    fn connect_stage(&mut self, stage: usize, ring: Value) {
        let (outline, load_part) = (self.outline, self.outline.load_part(stage));
        let mut signal =
            |role, position, op| self.signals.push(Signal { role, position, op, ring });
        signal(Role::Loader, stage, BlockOp::Claim);
        signal(Role::Loader, load_part.end, BlockOp::Publish);
        let reads =
            outline.uses(stage, true).map(|read| outline.holder(read, outline.parent(stage)));
        let reads: Vec<_> = reads.collect();
        signal(Role::Worker, *reads.first().expect("a stage is read"), BlockOp::Take);
        // A buffer is free once the last dot that reads it has been awaited.
        let depth = |position: usize| outline.ancestry(position).count();
        for (position, op) in outline.block_ops(reads[reads.len() - 1]..self.handover) {
            if let BlockOp::AwaitDots(pending) = op
                && depth(position) <= depth(stage)
            {
                signal(Role::Worker, position + 1, BlockOp::Release(pending));
                if pending == 0 {
                    break;
                }
            }
        }
        self.load_parts.push(load_part);
        self.rings.push((stage, ring));
    }

    fn connect_handover(&mut self, shared: usize, ring: Value) {
        let outline = self.outline;
        let first = |are_reads| {
            outline.holder(outline.uses(shared, are_reads).next().expect("it is handed over"), None)
        };
        let signals = [
            (Role::Worker, first(false), BlockOp::Claim),
            (Role::Worker, self.handover, BlockOp::Publish),
            (Role::Finisher, first(true), BlockOp::Take),
            (Role::Finisher, outline.all().end, BlockOp::Release(0)),
        ];
        self.signals.extend(signals.map(|(role, position, op)| Signal {
            role,
            position,
            op,
            ring,
        }));
        self.rings.push((shared, ring));
    }

    fn role_at(&self, position: usize) -> Role {
        match self.load_parts.iter().any(|part| part.contains(&position)) {
            true => Role::Loader,
            false if position < self.handover => Role::Worker,
            false => Role::Finisher,
        }
    }

    /// The whole life of the crew that starts at thread `first`. The crews before it have left.
    fn write(&self, rewriter: &mut Rewriter, crew: &Crew, first: usize) {
        let builder = &mut rewriter.builder;
        let (thread, first) = (builder.thread(), builder.int(first as i64));
        let (thread, threads) = (builder.sub(thread, first), builder.int(crew.threads as i64));
        let is_member = builder.less(thread, threads);
        builder.begin_if(is_member, &[]);
        let (threads, registers) = (crew.threads as u16, crew.registers as u8);
        rewriter.add(BlockOp::Crew { threads, registers }, Kind::Nothing, &[]);

        let builder = &mut rewriter.builder;
        let active =
            builder.int(if crew.role == Role::Loader { WARP } else { crew.threads } as i64);
        let is_active =
            if crew.role == Role::Loader { builder.less(thread, active) } else { active };
        builder.begin_if(is_active, &[]);
        let (block, tiles) = match self.launcher.tiles {
            Count::Constant(tiles) => (builder.tile(), builder.int(tiles)),
            Count::Argument(slot) => (builder.tile(), builder.argument(slot as usize)),
        };
        let (tile, _) = builder.begin_loop(block, tiles, self.launcher.blocks as i64, &[]);
        self.write_tile(rewriter, crew.role, tile.value(), thread.value());
        rewriter.builder.end_loop(&[]);
        rewriter.builder.end_if(&[]);
        rewriter.add(BlockOp::Leave, Kind::Nothing, &[]);
        rewriter.builder.end_if(&[]);
    }

    fn write_tile(&self, rewriter: &mut Rewriter, role: Role, tile: Value, thread: Value) {
        let signal = |rewriter: &mut Rewriter, position: usize| {
            for signal in
                self.signals.iter().filter(|own| (own.role, own.position) == (role, position))
            {
                rewriter.add(signal.op, Kind::Nothing, &[signal.ring]);
            }
        };
        let mut latest_ring = None;
        for position in self.outline.all() {
            signal(rewriter, position);
            let ring = self.rings.iter().find(|(own, _)| *own == position).map(|(_, ring)| *ring);
            latest_ring = ring.or(latest_ring);
            rewriter.names[position] = match (self.outline.op(position), ring) {
                (_, Some(ring)) => Some(rewriter.add(BlockOp::Cursor, Kind::Pointer, &[ring])),
                (Op::Tile, _) => Some(tile),
                (Op::Block(BlockOp::Thread), _) => Some(thread),
                (Op::Block(BlockOp::Staged | BlockOp::Handover { .. }), _) => None,
                (Op::Block(BlockOp::Fetch(_)), _) if role == Role::Loader => {
                    let mut fetch =
                        rewriter.renamed(position).expect("a load needs no dot's result");
                    fetch.operands[3] = latest_ring;
                    Some(rewriter.builder.append(fetch))
                }
                _ => {
                    rewriter.copy_if(position, self.role_at(position) == role);
                    continue;
                }
            };
        }
        signal(rewriter, self.outline.all().end);
    }
}
