//! Cuts launches into tasks, and finds what each must wait for.
//!
//! Hazards are found between placed addresses, so that the reuse of arena memory is ordered like any other write.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use seamweld_kernel::Interval;

use super::footprint::{Addressing, placed};
use super::{COUNTERS, Task, Wait, Weave};
use crate::Binding;
use crate::place::{Place, Start};

/// A task of more tiles is followed as one interval of them, which is quicker and coarser.
const MOST_FOLLOWED: usize = 8;

/// For each slot, what each task touches.
type Footprint = Arc<Vec<Vec<Interval>>>;

/// The footprints of a plan's launches, by kernel, arguments, tiles and tasks. Layers and similar shapes share them.
#[derive(Default)]
pub(crate) struct Footprints(Mutex<HashMap<TaskKey, Footprint>>);

/// A kernel, its scalars, and how many tiles and tasks it has.
type TaskKey = (usize, Box<[i64]>, [usize; 2]);

/// A launch as its later ones see it.
struct Cut {
    tasks: usize,
    uses: Vec<Use>,
    /// The launches that have ended before any of its tasks starts, and before all have ended.
    before_start: Launches,
    before_end: Launches,
}

/// What one launch does to one buffer that can change.
struct Use {
    /// The output that it lies in, or else the arena.
    output: Option<usize>,
    is_written: bool,
    whole: Interval,
    by_task: Vec<Interval>,
    by_group: Vec<Interval>,
}

#[derive(Clone)]
struct Launches(Vec<u64>);

impl Weave {
    /// Each of `launches` is cut into at most its `most_tasks`. With `has_barriers` each waits for all before it.
    pub fn new(
        binding: &Binding,
        launches: Range<usize>,
        most_tasks: impl Fn(usize) -> usize,
        has_barriers: bool,
    ) -> Self {
        let mut weave = Self {
            launches: launches.clone(),
            tasks: Vec::new(),
            starts: vec![0],
            waits: Vec::new(),
        };
        let mut cuts: Vec<Cut> = Vec::new();
        for launch in launches.clone() {
            let dispatch = &binding.dispatches[launch];
            let tasks = dispatch.tiles.min(most_tasks(launch));
            let nothing = Launches(vec![0; launches.len().div_ceil(64)]);
            let footprint = binding.plan().footprints.of(binding, launch, tasks);
            let mut cut = Cut {
                tasks,
                uses: uses(binding, launch, &footprint, tasks),
                before_start: nothing.clone(),
                before_end: nothing,
            };
            let waits = cut.waits(&cuts, has_barriers);
            for (task, waits) in waits.into_iter().enumerate() {
                let start = weave.waits.len();
                weave.waits.extend(waits);
                let group =
                    (0..cut.groups()).find(|group| cut.group(*group).contains(&task)).unwrap_or(0);
                let (tiles, counter) =
                    (share(dispatch.tiles, tasks, task), cuts.len() * COUNTERS + 1 + group);
                let weights = weights(binding, launch, &footprint, task);
                weave.tasks.push(Task {
                    launch,
                    tiles,
                    weights,
                    waits: start..weave.waits.len(),
                    counter,
                });
            }
            weave.starts.push(weave.tasks.len());
            cuts.push(cut);
        }
        assert!(
            weave.is_live(),
            "a task waits only for earlier launches, and for all of a counter's tasks"
        );
        weave
    }
}

/// Part `index` of `count` things cut into `parts`.
pub(super) fn share(count: usize, parts: usize, index: usize) -> Range<usize> {
    (count * index).div_ceil(parts)..(count * (index + 1)).div_ceil(parts)
}

fn weights(binding: &Binding, launch: usize, footprint: &Footprint, task: usize) -> Range<usize> {
    let buffers = binding.plan().schedule().launches[launch].buffers.iter().zip(footprint.iter());
    let runs = buffers.filter_map(|(buffer, touched)| {
        let Place { start: Start::Fixed(address), bytes } = binding.places[*buffer] else {
            return None;
        };
        // Of a table that is read by indices, most is not needed.
        let Interval { low, high } =
            placed(Some(touched[task]).filter(|touched| touched.low > i64::MIN)?, address, bytes);
        (low <= high).then(|| low as usize..high as usize + 1)
    });
    runs.max_by_key(Range::len).unwrap_or_default()
}

fn uses(binding: &Binding, index: usize, footprint: &Footprint, tasks: usize) -> Vec<Use> {
    let launch = &binding.plan().schedule().launches[index];
    let own = |(slot, buffer): (usize, &usize)| {
        let place = binding.places[*buffer];
        let (output, start) = match place.start {
            Start::Arena(offset) => (None, offset),
            Start::Output(position) => (Some(position), 0),
            _ => return None,
        };
        let by_task = Vec::from_iter(
            footprint[slot].iter().map(|touched| placed(*touched, start, place.bytes)),
        );
        let hull = |tasks: Range<usize>| {
            by_task[tasks].iter().fold(Interval::NONE, |all, own| all.hull(*own))
        };
        let groups = tasks.min(COUNTERS - 1);
        let (whole, by_group) =
            (hull(0..tasks), (0..groups).map(|group| hull(share(tasks, groups, group))).collect());
        Some(Use { output, is_written: slot >= launch.reads, whole, by_task, by_group })
    };
    launch.buffers.iter().enumerate().filter_map(own).collect()
}

impl Footprints {
    const LIMIT: usize = 256;

    fn of(&self, binding: &Binding, index: usize, tasks: usize) -> Footprint {
        let (schedule, dispatch) = (binding.plan().schedule(), &binding.dispatches[index]);
        let (launch, mut known) =
            (&schedule.launches[index], self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if known.len() > Self::LIMIT {
            known.clear();
        }
        let follow = || {
            let mut addressing =
                Addressing::new(&schedule.kernels[launch.kernel], &dispatch.arguments);
            let mut slots = vec![Vec::with_capacity(tasks); launch.buffers.len()];
            for tiles in (0..tasks).map(|task| share(dispatch.tiles, tasks, task)) {
                let mut touched = vec![Interval::NONE; slots.len()];
                match tiles.len() {
                    ..=MOST_FOLLOWED => {
                        tiles.for_each(|tile| addressing.add(tile..tile + 1, &mut touched))
                    }
                    _ => addressing.add(tiles, &mut touched),
                }
                slots.iter_mut().zip(touched).for_each(|(slot, touched)| slot.push(touched));
            }
            Arc::new(slots)
        };
        known
            .entry((launch.kernel, dispatch.arguments.clone(), [dispatch.tiles, tasks]))
            .or_insert_with(follow)
            .clone()
    }
}

impl Cut {
    fn groups(&self) -> usize {
        self.tasks.min(COUNTERS - 1)
    }

    fn group(&self, group: usize) -> Range<usize> {
        share(self.tasks, self.groups(), group)
    }

    /// What each task waits for among the `earlier` launches. The latest come first, since they imply the most.
    fn waits(&mut self, earlier: &[Cut], has_barriers: bool) -> Vec<Vec<Wait>> {
        let mut waits = vec![Vec::new(); self.tasks];
        for (number, other) in earlier.iter().enumerate().rev().filter(|(_, other)| other.tasks > 0)
        {
            if self.before_start.contains(number) {
                continue;
            }
            let all = (1_u32 << other.groups()) - 1;
            let needs = if has_barriers { Some(vec![all; self.tasks]) } else { self.needs(other) };
            let Some(mut needs) = needs else { continue };
            // One counter is quicker to watch than most of the groups'.
            needs
                .iter_mut()
                .filter(|groups| 2 * groups.count_ones() > all.count_ones())
                .for_each(|groups| *groups = all);
            for (waits, &groups) in waits.iter_mut().zip(&needs) {
                let wait = |counter: usize, count: usize| Wait {
                    counter: (number * COUNTERS + counter) as u32,
                    count: count as u32,
                };
                let needed = (0..other.groups()).filter(|group| groups >> group & 1 == 1);
                match groups == all {
                    true => waits.push(wait(0, other.tasks)),
                    false => {
                        waits.extend(needed.map(|group| wait(1 + group, other.group(group).len())))
                    }
                }
            }
            if needs.iter().all(|groups| *groups == all) {
                self.before_start.add(Some(number), &other.before_end);
            } else if needs.iter().all(|groups| *groups != 0) {
                self.before_start.add(None, &other.before_start);
            }
            if needs.iter().fold(0, |some, groups| some | groups) == all {
                self.before_end.add(Some(number), &other.before_end);
            }
        }
        self.before_end.add(None, &self.before_start);
        waits
    }

    /// For each task, a bit for each group of `other` that it conflicts with, unless there is no conflict at all.
    fn needs(&self, other: &Cut) -> Option<Vec<u32>> {
        let mut needs = None;
        for (own, theirs) in
            self.uses.iter().flat_map(|own| other.uses.iter().map(move |theirs| (own, theirs)))
        {
            if (own.is_written || theirs.is_written)
                && own.output == theirs.output
                && own.whole.meets(theirs.whole)
            {
                for (groups, touched) in
                    needs.get_or_insert_with(|| vec![0; self.tasks]).iter_mut().zip(&own.by_task)
                {
                    let bits = theirs
                        .by_group
                        .iter()
                        .enumerate()
                        .map(|(group, theirs)| u32::from(touched.meets(*theirs)) << group);
                    *groups |= bits.sum::<u32>();
                }
            }
        }
        needs
    }
}

impl Launches {
    fn contains(&self, launch: usize) -> bool {
        self.0[launch / 64] >> (launch % 64) & 1 == 1
    }

    fn add(&mut self, launch: Option<usize>, others: &Self) {
        self.0.iter_mut().zip(&others.0).for_each(|(own, others)| *own |= others);
        launch.inspect(|launch| self.0[launch / 64] |= 1 << (launch % 64));
    }
}
