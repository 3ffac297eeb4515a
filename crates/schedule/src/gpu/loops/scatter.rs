//! Scatters. Unless a table serves better, the updates of one element are applied by one thread, in their order.
//!
//! Updates can collide only if they agree on every axis that they keep. Those axes go to the threads, which
//! walk the others. If that leaves a few threads with a long walk, the looked-up positions are dealt out too:
//! one launch names the owner of each update, and in the next each warp reads all those names and applies its own.

use seamweld_fuse::{TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::block::WARP;
use seamweld_kernel::{Address, Combiner, Comparison, DType, Pointer, Scalar};

use super::table::Table;
use super::{THREADS, Work, first_point, latest, unordered};
use crate::axes::{self, Axis};
use crate::gpu::facts::{Facts, MOST_LANES, Threads, power_of_two_above};
use crate::gpu::space::Space;
use crate::tile::{Tile, round_up};
use crate::{Recipe, Step};

const LANES: i64 = WARP as i64;
/// The type of an owner's name, and how many vectors of names each of its threads loads at once.
const NAME: DType = DType::U16;
const TOGETHER: i64 = 4;
const WARP_NAMES: i64 = LANES * MOST_LANES;

pub(super) struct Scatter<'w> {
    pub work: &'w Work<'w>,
    pub lookups: Vec<TermId>,
    /// The kept axes that indices vary along, and the other kept axes.
    pub picked: Space,
    pub free: Space,
    pub walked: Space,
}

pub(super) fn recipe(work: &Work, variables: &[Variable], facts: &mut Facts) -> Recipe {
    /// About as many warps as a large card runs at once.
    const WARPS: i64 = 4096;
    /// An owner should get at least this many updates.
    const UPDATES: i64 = 8;
    /// Up to this many are done soonest by one walk.
    const SHORT_WALK: i64 = 64;
    let (body, access) = (work.body, &work.body.stores[0].access);
    let lookups: Vec<_> = access.lookups.iter().map(|(lookup, _)| *lookup).collect();
    let (kept, walked): (Vec<_>, Vec<_>) =
        variables.iter().partition(|variable| !access.at.step(**variable).is(0));
    let is_picked =
        |axis: &Axis| lookups.iter().any(|id| body.term(*id).variables.contains(axis.variable));
    let (picked, free) = work.merge(&kept).into_iter().partition(is_picked);
    let (picked, free) = (Space::new(picked, 1), work.vectors_along(free, facts));
    let scatter =
        Scatter { work, lookups, picked, free, walked: Space::new(work.merge(&walked), 1) };

    let length = facts.class(&scatter.walked.count(), SHORT_WALK, WARPS * UPDATES);
    if length > SHORT_WALK {
        let table = Table::new(&scatter);
        if let Some(recipe) = match body.stores[0].combiner {
            Some(combiner) => unordered::recipe(&table, combiner, facts),
            None => latest::recipe(&table, facts),
        } {
            return recipe;
        }
        let owners = (WARPS / facts.class(&scatter.warps(), 1, WARPS).max(1)).min(length / UPDATES);
        // An odd number of owners shares out positions of any even stride.
        let owners = power_of_two_above(owners + 1) / 2 - 1;
        if owners > 3 {
            let names = (scatter.name_owners(owners, facts), scatter.names() * NAME.bytes() as i64);
            return Recipe { preparations: vec![names], step: scatter.deal(owners, facts) };
        }
    }
    scatter.walk(facts).into()
}

impl<'w> Scatter<'w> {
    fn kept(&self) -> Space {
        Space::new([&self.picked.axes[..], &self.free.axes].concat(), self.free.width)
    }

    pub fn describe(&self) -> String {
        format!("scatter [{}] in order of [{}]", self.kept().describe(), self.walked.describe())
    }

    fn start(&self, lanes: i64, slots: [&[usize]; 2], facts: &mut Facts) -> Tile<'w> {
        let counts = [axes::count(&self.kept().axes), self.names() * NAME.bytes() as i64];
        let threads = Threads { count: THREADS, lanes, residents: 1 };
        facts.start_with(self.work.body, &self.work.terms, threads, &counts, slots)
    }

    /// How many free points a thread of an owner takes. Each update costs it a wait for memory, however many those are.
    fn each(&self) -> i64 {
        let wanted = self.free.count().ceil_div(LANES).as_constant().unwrap_or(1);
        wanted.min(MOST_LANES / self.free.width).max(1)
    }

    /// The warps of one owner. Their threads take neighbouring free points.
    fn warps(&self) -> Size {
        self.picked.count() * self.free.count().ceil_div(LANES * self.each())
    }

    /// The names for one picked point. Those past the last update are nobody's.
    fn pitch(&self) -> Size {
        round_up(&self.walked.count(), TOGETHER * WARP_NAMES)
    }

    fn names(&self) -> Size {
        self.picked.count() * self.pitch()
    }

    pub fn slot(&self) -> usize {
        self.work.body.fixed_slots.len()
    }

    fn walk(&self, facts: &mut Facts) -> Step {
        let (kept, mut tile) = (self.kept(), self.start(self.free.width, [&[], &[]], facts));
        let (outputs, number) = (tile.outputs(), first_point(&mut tile, THREADS));
        let (point, steps) =
            (kept.point(&mut tile, number, THREADS), tile.size(&self.walked.count()));
        let chunk = kept.bind(&mut tile, point.number);
        tile.when(point.exists, |tile| {
            tile.count_up(steps, 1, |tile, step| {
                self.walked.bind(tile, step);
                outputs.iter().for_each(|output| tile.store(output, chunk));
            })
        });
        facts.finish(tile, kept.count().ceil_div(THREADS), self.describe())
    }

    fn name_owners(&self, owners: i64, facts: &mut Facts) -> Step {
        let mut tile = self.start(1, [&[], &[self.slot()]], facts);
        let number = first_point(&mut tile, THREADS);
        let (picked, step) = tile.divide(number, &self.pitch());
        let point = self.walked.point(&mut tile, step, TOGETHER * WARP_NAMES);
        self.picked.bind(&mut tile, picked);
        let chunk = self.walked.bind(&mut tile, point.number);
        let owner = self.lookups.iter().fold(tile.builder.int(0), |owner, lookup| {
            let position = tile.vector(*lookup, chunk);
            let position = tile.builder.first_lane(DType::I64, position);
            let mixed = tile.join(owner, 37, position);
            tile.split(mixed, owners).1
        });
        let (nobody, pointer) = (tile.builder.int(owners), tile.slot(self.slot()));
        let owner = tile.builder.choose(point.exists, owner, nobody);
        let owner = tile.builder.splat(NAME, owner);
        tile.builder.store(NAME, Address { pointer, index: Some(number), offset: 0 }, owner, None);
        facts.finish(
            tile,
            self.names().floor_div(THREADS),
            format!("owners of a {}", self.describe()),
        )
    }

    fn deal(&self, owners: i64, facts: &mut Facts) -> Step {
        let mut tile = self.start(MOST_LANES, [&[self.slot()], &[]], facts);
        let (outputs, number) = (tile.outputs(), first_point(&mut tile, THREADS));
        let (warp, lane) = tile.split(number, LANES);
        let ((warp, owner), span) = (tile.split(warp, owners), LANES * self.each());
        let (picked, block) = tile.divide(warp, &self.free.count().ceil_div(span));
        let (has_work, free) =
            (tile.is_below(picked, self.picked.count()), tile.join(block, span, lane));
        let names = tile.slot(self.slot());
        let names = tile.advance(names, picked, self.pitch() * NAME.bytes() as i64);
        self.picked.bind(&mut tile, picked);
        tile.when(has_work, |tile| {
            self.each_owned(tile, names, owner, lane, |tile, step| {
                // After a bad index, a name past the last update may be unwritten.
                let step = self.walked.point(tile, step, TOGETHER * WARP_NAMES).number;
                self.walked.bind(tile, step);
                self.lookups.iter().for_each(|lookup| _ = tile.scalar_lookup(*lookup));
                tile.store_points(&outputs, self.each() as usize, |tile, copy| {
                    let number = tile.plus(free, copy as i64 * LANES);
                    let point = self.free.point(tile, number, span);
                    (self.free.bind(tile, point.number), point.exists)
                });
            })
        });
        let tiles = (self.warps() * owners).ceil_div(THREADS / LANES);
        facts.finish(tile, tiles, format!("{}, among {owners} owners", self.describe()))
    }

    /// Has the whole warp run `body` for each step whose name is `owner`, in order.
    fn each_owned(
        &self,
        tile: &mut Tile,
        names: Pointer,
        owner: Scalar,
        lane: Scalar,
        body: impl Fn(&mut Tile, Scalar),
    ) {
        let (steps, count) = (tile.size(&self.pitch()), tile.builder.int(MOST_LANES));
        let (owners, at) = (tile.builder.splat(NAME, owner), |step| Address {
            pointer: names,
            index: Some(step),
            offset: 0,
        });
        tile.count_up(steps, TOGETHER * WARP_NAMES, |tile, start| {
            let vote = |copy: i64| {
                let first = tile.plus(start, copy * WARP_NAMES);
                let own = tile.join(lane, MOST_LANES, first);
                let own = tile.builder.load(NAME, at(own), None);
                let is_owned = tile.builder.compare(Comparison::Equal, NAME, own, owners);
                (first, tile.builder.any(is_owned))
            };
            for (first, vote) in Vec::from_iter((0..TOGETHER).map(vote)) {
                each_voter(tile, vote, lane, |tile, voter| {
                    tile.count_up(count, 1, |tile, within| {
                        let step = tile.join(voter, MOST_LANES, within);
                        let step = tile.builder.add(first, step);
                        let name = tile.builder.load_scalar(NAME, at(step));
                        let is_owned = tile.builder.equal(name, owner);
                        tile.when(is_owned, |tile| body(tile, step));
                    })
                });
            }
        });
    }
}

/// Has the whole warp run `body` for each of its threads in which `vote` holds, in their order.
fn each_voter(tile: &mut Tile, vote: Scalar, lane: Scalar, body: impl FnOnce(&mut Tile, Scalar)) {
    const I32: DType = DType::I32;
    let votes = tile.builder.ballot(vote);
    tile.when(votes, |tile| {
        let [first, last] = [Combiner::Min, Combiner::Max].map(|combiner| {
            let (own, none) =
                (tile.builder.splat(I32, lane), tile.builder.constant(combiner.identity(I32)));
            let own = tile.either(vote, own, none);
            let extreme = tile.across_threads(combiner, I32, own, (LANES, 1));
            tile.builder.first_lane(I32, extreme)
        });
        let (end, vote) = (tile.plus(last, 1), tile.builder.splat(I32, vote));
        let (voter, _) = tile.builder.begin_loop(first, end, 1, &[]);
        let has_voted = tile.builder.exchange(vote, voter);
        let has_voted = tile.builder.first_lane(I32, has_voted);
        tile.when(has_voted, |tile| body(tile, voter));
        tile.builder.end_loop(&[]);
    });
}
