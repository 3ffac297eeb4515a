//! What a kernel may assume of its sizes, and the start and end of every kernel.

use std::ops::Range;

use seamweld_fuse::{Access, Affine, Body, Operation, Term, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::block::{Block, Count, PIECE_BYTES};
use seamweld_kernel::passes::{Launcher, Lowered, lower};
use seamweld_kernel::{Binary, Builder, DType, Unary};

use super::Gpu;
use crate::axes::Axis;
use crate::loops::{slots_read, slots_written};
use crate::terms::is_reduction;
use crate::tile::Tile;
use crate::{Context, Step};

/// The most lanes that a thread has: a piece of 16-bit elements.
pub(super) const MOST_LANES: i64 = 8;

pub(super) struct Facts<'c> {
    pub gpu: Gpu,
    pub context: &'c mut Context,
    /// Symbolic sizes that the guards keep at a multiple of `MOST_LANES`.
    aligned: Vec<Size>,
}

/// The threads of a kernel.
pub(super) struct Threads {
    pub count: i64,
    pub lanes: i64,
    pub residents: usize,
}

/// The elements of `dtype` in a piece, as far as a thread has lanes for them.
pub(super) fn piece_lanes(dtype: DType) -> i64 {
    ((PIECE_BYTES / dtype.bytes()) as i64).min(MOST_LANES)
}

pub(super) fn power_of_two_above(count: i64) -> i64 {
    (count.max(1) as u64).next_power_of_two() as i64
}

impl<'c> Facts<'c> {
    pub fn new(gpu: Gpu, context: &'c mut Context) -> Self {
        Self { gpu, context, aligned: Vec::new() }
    }

    pub fn symbol_count(&self) -> usize {
        self.context.guards.hints().len()
    }

    /// A constant `size`, or else the power of two above it, kept between `least` and `most`. Only a
    /// size past `most` can be larger than its class.
    pub fn class(&mut self, size: &Size, least: i64, most: i64) -> i64 {
        size.as_constant().unwrap_or_else(|| {
            let guards = &mut self.context.guards;
            let class = power_of_two_above(guards.hint(size).clamp(least, most));
            if class < most {
                guards.at_most(size, &class.into());
            }
            if class > least {
                guards.at_most(size, &(class / 2).into());
            }
            class
        })
    }

    /// The widest vectors, up to `most` lanes, that the last of `axes` is a whole number of.
    pub fn width(&mut self, axes: &[Axis], most: i64) -> i64 {
        let Some(Axis { extent, .. }) = axes.last() else { return 1 };
        if self.multiple(extent) < most
            && extent.as_constant().is_none()
            && self.context.guards.equal(&(extent.floor_div(MOST_LANES) * MOST_LANES), extent)
        {
            self.aligned.push(extent.clone());
        }
        self.multiple(extent).min(most)
    }

    /// A power of two that is known to divide `size`, up to a piece.
    fn multiple(&self, size: &Size) -> i64 {
        let evident = |size: &Size| {
            let powers = (0..=PIECE_BYTES.ilog2()).rev().map(|power| 1_i64 << power);
            powers.into_iter().find(|power| size.exact_div(&(*power).into()).is_some()).unwrap_or(1)
        };
        let quotients = self.aligned.iter().filter_map(|aligned| size.exact_div(aligned));
        quotients.map(|quotient| MOST_LANES * evident(&quotient)).fold(evident(size), i64::max)
    }

    /// Whether `at` counts up by one along `variable`, and by whole vectors of `lanes` otherwise.
    pub fn is_aligned(&self, at: &Affine, variable: Variable, lanes: i64) -> bool {
        let others = at.steps().iter().filter(|(own, _)| *own != variable).map(|(_, step)| step);
        at.step(variable).is(1)
            && others.chain([&at.offset]).all(|size| self.multiple(size) >= lanes)
    }

    /// Starts the kernel that evaluates `terms` and does the body's stores. Its threads count up to
    /// `counts`.
    pub fn start<'b>(
        &mut self,
        body: &'b Body,
        terms: &[TermId],
        threads: Threads,
        counts: &[Size],
    ) -> Tile<'b> {
        self.start_with(body, terms, threads, counts, [&[], &[]])
    }

    /// As [`Self::start`], for a kernel that also reads and writes these slots.
    pub fn start_with<'b>(
        &mut self,
        body: &'b Body,
        terms: &[TermId],
        threads: Threads,
        counts: &[Size],
        [reads, writes]: [&[usize]; 2],
    ) -> Tile<'b> {
        let reads = [&slots_read(body, terms), reads].concat();
        let writes = [&slots_written(body), writes].concat();
        let lanes = threads.lanes as usize;
        let block = Block {
            threads: threads.count as usize,
            residents: threads.residents,
            is_coarse: is_coarse(body, terms),
            is_narrow: self.is_narrow(body, terms, counts),
            outlives_checks: true,
            multiples: Vec::new(),
            constants: reads.iter().map(|slot| constant_bytes(body, terms, *slot)).collect(),
        };
        let mut tile = Tile::new(body, self.context, lanes, reads, &writes);
        tile.builder = Builder::for_block(lanes, block);
        tile
    }

    pub fn finish(&mut self, tile: Tile, tiles: Size, summary: String) -> Step {
        self.finish_among(tile, tiles, summary, self.gpu.multiprocessors as i64, 0)
    }

    /// Makes the launch of a tile's description. If a block can take tile after tile, at most `blocks` do, and
    /// their dots get `registers`.
    pub fn finish_among(
        &mut self,
        tile: Tile,
        tiles: Size,
        summary: String,
        blocks: i64,
        registers: i64,
    ) -> Step {
        let mut step = tile.finish(self.context, tiles.clone(), Size::ZERO, summary);
        let count = tiles
            .as_constant()
            .map_or(Count::Argument(step.arguments.len() as u32), Count::Constant);
        let launcher =
            Launcher { tiles: count, blocks: blocks as usize, registers: registers as usize };
        let description = self.context.kernels.pop().expect("it was just added");
        let Lowered { mut kernel, scratch_bytes, is_persistent } = lower(description, launcher);
        if is_persistent {
            step.arguments.push(tiles.clone());
            step.tiles = tiles.minimum(Size::from(blocks));
        }
        let multiples = step.arguments.iter().map(|argument| self.multiple(argument)).collect();
        kernel.block.as_mut().expect("it was started here").multiples = multiples;
        self.context.kernels.push(kernel);
        Step { scratch_bytes: step.scratch_bytes + scratch_bytes as i64, parallel: tiles, ..step }
    }

    /// Whether every position and every offset in bytes fits 32 bits, with room for a tile past the end.
    fn is_narrow(&mut self, body: &Body, terms: &[TermId], counts: &[Size]) -> bool {
        const LIMIT: i64 = i32::MAX as i64 - (1 << 20);
        let magnitude = |size: &Size| {
            if size.is_nonnegative() { size.clone() } else { size.maximum(-size.clone()) }
        };
        let reach = |at: &Affine| {
            let steps = at
                .steps()
                .iter()
                .map(|(variable, step)| magnitude(step) * &body.extents[variable.0]);
            steps.sum::<Size>() + magnitude(&at.offset)
        };
        let bytes = |access: &Access, dtype: DType| {
            let steps = access.lookups.iter().map(|(_, step)| magnitude(step));
            (reach(&access.at) + steps.sum::<Size>()) * dtype.bytes() as i64
        };
        let mut bounds = counts.to_vec();
        bounds.extend(
            body.stores.iter().map(|store| bytes(&store.access, body.term(store.value).dtype)),
        );
        for term in terms.iter().map(|id| body.term(*id)) {
            match &term.operation {
                Operation::Load { access, conditions, .. } => {
                    bounds.extend(conditions.iter().map(reach).chain([bytes(access, term.dtype)]))
                }
                Operation::Index(access) => bounds.push(bytes(access, DType::U8)),
                Operation::Lookup { extent, conditions, .. } => {
                    bounds.extend(conditions.iter().map(reach).chain([extent.clone()]))
                }
                operation => bounds.extend(operation.affines().map(reach)),
            }
        }
        bounds.iter().all(|bound| self.context.guards.at_most(bound, &LIMIT.into()))
    }
}

/// If `slot` is the same in every call, the bytes that `terms` read most of.
fn constant_bytes(body: &Body, terms: &[TermId], slot: usize) -> Option<Range<usize>> {
    let extent = |term: &Term| {
        let Operation::Load { slot: own, access, conditions } = &term.operation else {
            return None;
        };
        let first = access
            .at
            .offset
            .as_constant()
            .filter(|_| *own == slot && conditions.is_empty() && access.lookups.is_empty())?;
        let (mut last, mut count) = (first, 1_i64);
        for (variable, step) in access.at.steps() {
            let length = body.extents[variable.0].as_constant()?;
            last += step.as_constant().filter(|step| *step > 0)? * (length - 1);
            count = count.saturating_mul(length);
        }
        let [start, end] = [first, last + 1].map(|position| position as usize * term.dtype.bytes());
        (count >= (last - first) / 2).then_some(start..end)
    };
    let extents = terms.iter().filter_map(|id| extent(body.term(*id)));
    let hull = extents.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    (body.fixed_slots.get(slot) == Some(&true)).then(|| hull.unwrap_or_default())
}

/// Whether all results are 16-bit floats, reductions of such or logarithms of those, and nothing magnifies an error in the last
/// place of an `F32` as `floor(6 / 3)` would.
fn is_coarse(body: &Body, terms: &[TermId]) -> bool {
    let is_sharp = |id: &TermId| {
        let term = body.term(*id);
        match term.operation {
            Operation::Unary(unary) => matches!(
                unary,
                Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc | Unary::Sin | Unary::Cos
            ),
            Operation::Binary(binary) => matches!(binary, Binary::Rem | Binary::Pow),
            Operation::Compare(_) => term.operands[0] != term.operands[1],
            Operation::Cast => !term.dtype.is_float(),
            Operation::Bitcast => true,
            _ => false,
        }
    };
    let is_approximate = |id: TermId| {
        let term = body.term(id);
        term.dtype.is_float()
            && matches!(
                term.operation,
                Operation::Binary(Binary::Div | Binary::Rem)
                    | Operation::Unary(Unary::Sqrt | Unary::Exp | Unary::Sigmoid)
            )
    };
    let is_rounded = |id: TermId| body.term(id).dtype.is_half();
    let is_wider_source = |id: &TermId| match body.term(*id).operation {
        Operation::Load { .. } | Operation::Product(_) => {
            body.term(*id).dtype.is_float() && !is_rounded(*id)
        }
        Operation::Binary(Binary::Div) | Operation::Unary(Unary::Sqrt) => true,
        _ => false,
    };
    let is_statistic = |id: TermId| {
        let is_logarithm = body.term(id).operation == Operation::Unary(Unary::Log);
        is_reduction(body, if is_logarithm { body.term(id).operands[0] } else { id })
            && !terms.iter().any(is_wider_source)
    };
    // Kernels that it makes no difference to stay alike, so that they can be joined.
    let could_gain = |id: &TermId| {
        matches!(
            body.term(*id).operation,
            Operation::Unary(_) | Operation::Binary(Binary::Div | Binary::Rem | Binary::Pow)
        )
    };
    terms.iter().any(could_gain)
        && body.stores.iter().all(|store| is_rounded(store.value) || is_statistic(store.value))
        && !body
            .reachable(terms.iter().copied().filter(is_sharp), |_| true)
            .into_iter()
            .any(is_approximate)
}
