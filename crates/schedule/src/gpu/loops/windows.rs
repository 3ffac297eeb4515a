//! The kernel for sliding windows. A thread computes a few neighbouring ones, which share the loads of their overlap
//! and of their weights.

use std::ops::Range;

use seamweld_fuse::Affine;
use seamweld_graph::Size;
use seamweld_kernel::Scalar;

use super::sliding::{slides, sliding};
use super::team::Total;
use super::{MANY_THREADS, THREADS, Work, first_point};
use crate::Step;
use crate::axes::{self, Axis, TILE_ROW};
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::{Evaluated, Space};
use crate::loops::count_in_line;
use crate::terms::is_reduction;
use crate::tile::{Chunk, Pass, Passes, Tile};

/// The running totals that a thread has registers for.
const MOST_TOTALS: i64 = 32;
const MOST_ABREAST: i64 = 8;
/// Windows go side by side only if that leaves this many threads.
const FEWEST_THREADS: i64 = 1 << 13;
/// How many elements a thread takes into its totals in one trip of a loop.
const MOST_ELEMENTS: i64 = 512;
/// With fewer, a block would be done sooner than the next starts.
const BRIEF_ELEMENTS: i64 = 32;
/// Left to itself, the assembler would issue all of a trip's loads first, and use every register.
const RESIDENTS: usize = 3;

pub(super) struct Windows<'w> {
    work: &'w Work<'w>,
    /// The threads' points. If `abreast` are more than one, `TILE_ROW` numbers their sets along `line`.
    space: Space,
    line: Axis,
    abreast: i64,
    /// The taps along the line, the others that are written out, and the rest.
    taps: Axis,
    unrolled: Vec<Axis>,
    looped: Vec<Axis>,
    /// How many of the line's taps one trip takes.
    stretch: i64,
}

/// One thread's windows.
struct Thread<'w> {
    windows: &'w Windows<'w>,
    chunk: Chunk,
    /// What is known of each window.
    known: Vec<Evaluated>,
}

impl<'w> Windows<'w> {
    pub fn new(
        work: &'w Work<'w>,
        image: &Affine,
        outer: Vec<Axis>,
        mut inner: Vec<Axis>,
        facts: &mut Facts,
    ) -> Option<Self> {
        let symbol_count = facts.symbol_count();
        let (place, taps) = sliding(image, &outer, &inner, symbol_count)?;
        let (line, column) = (outer[place].clone(), outer.last()?.clone());
        let across = inner.iter().find(|own| slides(image, &column, own, symbol_count)).cloned();
        let taps = inner.remove(taps);
        let mut space = work.vectors_along(outer, facts);
        if across.as_ref().is_some_and(|across| !is_in_pieces(work, image, &column, across)) {
            space.width = 1;
        }
        // Along the last axis, lanes are neighbours already; and threads that lie apart read more sectors.
        let is_alone = place + 1 == space.axes.len()
            && (space.width > 1 || constant(&taps.extent) < MOST_ABREAST);
        let abreast = if is_alone { 1 } else { abreast(work, &space, &line, facts) };
        if abreast > 1 {
            let extent = line.extent.ceil_div(abreast);
            space.axes[place] = Axis { variable: TILE_ROW, parts: vec![TILE_ROW], extent };
        }
        // A vector is cut from pieces only at a tap that is known.
        let is_cut = |own: &Axis| {
            space.width > 1 && across.as_ref().is_some_and(|across| across.variable == own.variable)
        };
        let (mut unrolled, mut looped): (Vec<_>, Vec<_>) = inner.into_iter().partition(is_cut);
        let elements = |axes: &[Axis]| constant(&axes::count(axes)) * abreast * space.width;
        let length = constant(&taps.extent);
        while let Some(axis) = looped
            .pop_if(|own| elements(&unrolled) * length * constant(&own.extent) <= MOST_ELEMENTS)
        {
            unrolled.insert(0, axis);
        }
        let fitting = (MOST_ELEMENTS / elements(&unrolled)).max(1);
        let stretch = if length <= fitting { length } else { 1 << fitting.min(32).ilog2() };
        Some(Self { work, space, line, abreast, taps, unrolled, looped, stretch })
    }

    pub fn step(&self, facts: &mut Facts) -> Step {
        let Work { body, terms, .. } = self.work;
        let inner = [&self.looped[..], &self.unrolled, std::slice::from_ref(&self.taps)].concat();
        // The size of a block does not change the results, so the hint needs no guard.
        let is_brief = constant(&axes::count(&inner)) * self.abreast * self.space.width
            < BRIEF_ELEMENTS
            && facts.context.guards.hint(&self.space.count()) >= MANY_THREADS;
        let (block, residents) = if is_brief { (4 * THREADS, 1) } else { (THREADS, RESIDENTS) };
        let threads = Threads { count: block, lanes: self.space.width, residents };
        let counts = [axes::count(&self.space.axes) * self.abreast, axes::count(&inner)];
        let mut tile = facts.start(body, terms, threads, &counts);
        let Passes { passes, results, .. } = Passes::new(body, &tile.outputs(), &inner);
        let number = first_point(&mut tile, block);
        let point = self.space.point(&mut tile, number, block);
        let chunk = self.space.bind(&mut tile, point.number);
        let repeated = self.bind_line(&mut tile);
        let known = vec![Vec::new(); self.abreast as usize];
        let mut thread = Thread { windows: self, chunk, known };
        passes.iter().for_each(|pass| thread.pass(&mut tile, pass, &inner));
        tile.store_points(&results, self.abreast as usize, |tile, window| {
            thread.bind(tile, window);
            let is_new = tile.is_below(repeated, window as i64 + 1);
            (chunk, tile.builder.and(point.exists, is_new))
        });
        let (points, abreast) = (self.space.describe(), self.abreast);
        let taps = Space::new(inner, 1).describe();
        let summary = format!("[{points}] times {abreast} windows of [{taps}]");
        facts.finish(tile, self.space.count().ceil_div(block), summary)
    }

    /// Binds the line to the thread's first window. The last set of a line ends with it, and so may start with some
    /// windows of the set before; this returns how many.
    fn bind_line(&self, tile: &mut Tile) -> Scalar {
        let mut at = Affine::default();
        at.add_step(TILE_ROW, self.abreast.into());
        let due = tile.value_of(&at);
        let first = if self.line.extent.exact_div(&self.abreast.into()).is_some() {
            due
        } else {
            let latest = tile.size(&(&self.line.extent - self.abreast));
            tile.builder.min(due, latest)
        };
        tile.bind(self.line.variable, first);
        tile.builder.sub(due, first)
    }
}

fn constant(taps: &Size) -> i64 {
    taps.as_constant().expect("a window has a constant size")
}

/// Whether vectors of windows along `column` can be cut from whole pieces of the image, which takes a border at both
/// ends. Otherwise each lane would load for itself.
fn is_in_pieces(work: &Work, image: &Affine, column: &Axis, taps: &Axis) -> bool {
    const MOST_TAPS: i64 = 128;
    let conditions = work.terms.iter().flat_map(|id| work.body.term(*id).operation.conditions());
    let steps = Vec::from_iter(conditions.map(|own| own.step(column.variable)));
    image.step(column.variable).is(1)
        && constant(&taps.extent) <= MOST_TAPS
        && [1, -1].iter().all(|step| steps.iter().any(|own| own.is(*step)))
}

/// How many windows of `line` a thread takes.
fn abreast(work: &Work, space: &Space, line: &Axis, facts: &mut Facts) -> i64 {
    let reductions = work.terms.iter().filter(|id| is_reduction(work.body, **id));
    let most = (MOST_TOTALS / (space.width * reductions.count().max(1) as i64)).min(MOST_ABREAST);
    let guards = &mut facts.context.guards;
    // A symbolic size makes one choice, so that few plans serve all sizes.
    let spare = match space.count().as_constant() {
        Some(points) => points / FEWEST_THREADS,
        None if guards.at_most(&(most * FEWEST_THREADS).into(), &space.count()) => most,
        None => 1,
    };
    count_in_line(&line.extent, most.min(spare), true, guards).unwrap_or(1)
}

impl Thread<'_> {
    fn bind(&self, tile: &mut Tile, window: usize) {
        let position = tile.builder.int(window as i64);
        tile.bind(self.windows.line.variable, position);
        tile.assume_all(&self.known[window]);
    }

    /// Takes the pass's reductions through all taps, after which they are known.
    fn pass(&mut self, tile: &mut Tile, pass: &Pass, inner: &[Axis]) {
        let Windows { looped, taps, stretch, .. } = self.windows;
        self.known = tile.side_by_side(self.known.len(), |tile, window| {
            self.bind(tile, window);
            tile.hoist(pass.roots(tile.body), axes::variables(inner), self.chunk);
            tile.evaluated()
        });
        let mut totals = Total::identities(tile, &pass.running).repeat(self.known.len());
        let length = constant(&taps.extent);
        let (stretches, rest) = (length / stretch, length % stretch);
        repeat(tile, &mut totals, constant(&axes::count(looped)), |tile, trip, totals| {
            tile.bind_flat(looped, trip);
            repeat(tile, totals, stretches, |tile, trip, totals| {
                let first = tile.times(trip, *stretch);
                tile.bind(taps.variable, first);
                self.take(tile, pass, totals, 0..*stretch);
            });
            self.take(tile, pass, totals, length - rest..length);
        });
        for (known, totals) in self.known.iter_mut().zip(totals.chunks(pass.running.len())) {
            known.extend(pass.running.iter().zip(totals).map(|(id, total)| (*id, total.vector)));
        }
    }

    /// Takes these `taps` of the line, and all that are written out, into each window's totals.
    fn take(&self, tile: &mut Tile, pass: &Pass, totals: &mut [Total], taps: Range<i64>) {
        let Windows { unrolled, abreast, .. } = self.windows;
        let (others, length) = (constant(&axes::count(unrolled)), taps.end - taps.start);
        tile.side_by_side((others * length * abreast) as usize, |tile, number| {
            let (tap, window) = (number as i64 / abreast, number % *abreast as usize);
            let [other, tap] =
                [tap / length, taps.start + tap % length].map(|own| tile.builder.int(own));
            self.bind(tile, window);
            tile.bind_flat(unrolled, other);
            tile.bind(self.windows.taps.variable, tap);
            let totals = &mut totals[window * pass.running.len()..];
            for (id, total) in pass.running.iter().zip(totals) {
                total.vector = total.with(tile, *id, self.chunk);
            }
        });
    }
}

/// Runs `body` for each of `trips`, in a scope of its own.
fn repeat(
    tile: &mut Tile,
    totals: &mut [Total],
    trips: i64,
    body: impl FnOnce(&mut Tile, Scalar, &mut [Total]),
) {
    let bounds = [0, trips].map(|bound| tile.builder.int(bound));
    tile.scoped(|tile| match trips {
        1 => body(tile, bounds[0], totals),
        _ => Total::carry(tile, totals, bounds, 1, body),
    });
}
