//! Tuning: times the cost model's best candidates for each fused group, and remembers the winners.
//!
//! A candidate is timed within a whole call, where its operands are as warm as they will be. Each round builds one
//! plan in which every group takes its next candidate, so a model of any size takes only a few.

mod winners;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use seamweld_graph::Graph;
use seamweld_schedule::{Body, Candidate, Schedule, schedule_with};

use crate::rig::{Rig, sample};
use crate::workshop::Workshop;
use crate::{Error, Interrupt, Prepared, Result, RunError, SuperKernel, Weaving};
pub use winners::tuning_cache;
pub(crate) use winners::{Key, Winners};

/// How long each round is timed.
pub(crate) const BUDGET: Duration = Duration::from_millis(120);
/// A candidate wins if it takes less than this share of the cost model's time. Less gain may be noise.
pub(crate) const WINNING_SHARE: f64 = 0.97;
/// The same for a call with all its winners, of which each may be a small part.
const WINNING_SHARE_OF_A_CALL: f64 = 0.995;

/// The number of each group's candidate.
type Choices = HashMap<Key, usize>;

/// The tuning of one plan.
pub(crate) struct Contest<'a> {
    pub workshop: &'a Workshop,
    pub winners: &'a Winners,
    pub graph: &'a Arc<Graph>,
    pub symbols: &'a [i64],
    pub outputs: &'a [usize],
    pub interrupt: Option<Interrupt<'a>>,
}

impl Contest<'_> {
    /// The schedule with each group's winner. Groups that have none yet are timed first.
    pub fn settle(&self) -> Result<Schedule> {
        let (schedule, open) = self.schedule(&Choices::new())?;
        if open.is_empty() {
            return Ok(schedule);
        }
        // Tuning takes more memory than a call, and made-up inputs may fail its checks. Neither is the caller's fault.
        match self.compete(schedule, &open) {
            Ok(choices) => open
                .keys()
                .for_each(|key| self.winners.insert(*key, choices.get(key).map_or(0, |own| *own))),
            Err(error @ Error::Run(RunError::Cancelled)) => return Err(error),
            Err(_) => {}
        }
        Ok(self.schedule(&Choices::new())?.0)
    }

    /// Sizes that are open count by their power of two.
    fn key(&self, body: &Body) -> Key {
        let classes =
            body.extents.iter().map(|extent| extent.evaluate(self.symbols).max(1).ilog2());
        self.winners.key((body, Vec::from_iter(classes)))
    }

    /// The schedule with these `choices`, or else the known winners; and how many candidates each other group has.
    fn schedule(&self, choices: &Choices) -> Result<(Schedule, HashMap<Key, usize>)> {
        let (machine, mut open) = (&self.workshop.machine, HashMap::new());
        let schedule =
            schedule_with(self.graph, self.symbols, self.outputs, machine, &mut |body| {
                let (key, candidates) =
                    (self.key(body), Candidate::all(body, machine.gpu.is_some()));
                let choice = choices.get(&key).copied().or_else(|| self.winners.get(key));
                if choice.is_none() && candidates.len() > 1 {
                    open.insert(key, candidates.len());
                }
                choice.and_then(|choice| candidates.get(choice).copied()).unwrap_or_default()
            })?;
        Ok((schedule, open))
    }

    fn prepare(&self, schedule: Schedule) -> Result<Prepared> {
        let mut weaving = self.workshop.weaving.clone();
        // A card would take seconds to compile each round's super kernel.
        if self.workshop.hardware.accelerator.is_some() {
            weaving = Weaving { mode: SuperKernel::Off, scopes: Vec::new() };
        }
        let plan = self.workshop.build_with(schedule, weaving)?;
        Prepared::planned(
            self.graph.clone(),
            self.symbols.to_vec(),
            plan,
            self.outputs,
            self.workshop,
        )
    }

    /// The candidates that beat the cost model's, if together they make the call faster.
    fn compete(&self, schedule: Schedule, open: &HashMap<Key, usize>) -> Result<Choices> {
        let usual = self.prepare(schedule)?;
        let rig = |whole| {
            let mut rig = Rig::made_up(&usual, self.interrupt, whole)?;
            rig.time(&usual, 1).map(|_| rig)
        };
        // Ones mask nothing, and zeros are within any axis.
        let mut rig = rig(1).or_else(|error| match error {
            Error::Run(RunError::IndexOutOfRange { .. }) => rig(0),
            error => Err(error),
        })?;
        let mut best = HashMap::<Key, (usize, f64)>::new();
        for round in 1..open.values().copied().max().unwrap_or(0) {
            let entrants = open.iter().filter(|(_, count)| round < **count);
            let choices = Choices::from_iter(entrants.map(|(key, _)| (*key, round)));
            let rival = self.prepare(self.schedule(&choices)?.0)?;
            let samples =
                sample(BUDGET, || Ok([rig.launch_times(&usual)?, rig.launch_times(&rival)?]))?;
            let [before, after] = [(0, &usual), (1, &rival)]
                .map(|(side, plan)| self.group_times(plan, &samples, side));
            for key in
                choices.keys().filter(|key| before.contains_key(key) && after.contains_key(key))
            {
                let share = after[key] / before[key];
                if share < best.get(key).map_or(WINNING_SHARE, |(_, share)| *share) {
                    best.insert(*key, (round, share));
                }
            }
        }
        let choices = Choices::from_iter(best.into_iter().map(|(key, (round, _))| (key, round)));
        let is_faster = !choices.is_empty() && {
            let (tuned, count) = (self.prepare(self.schedule(&choices)?.0)?, rig.batch(&usual)?);
            let pairs =
                sample(3 * BUDGET, || Ok([rig.time(&usual, count)?, rig.time(&tuned, count)?]))?;
            let [before, after] = [0, 1].map(|side| typical(pairs.iter().map(|pair| pair[side])));
            after < WINNING_SHARE_OF_A_CALL * before
        };
        Ok(if is_faster { choices } else { Choices::new() })
    }

    /// The seconds that a call spends in each distinct group. Groups that share a launch share its time.
    fn group_times(
        &self,
        prepared: &Prepared,
        samples: &[[Vec<Duration>; 2]],
        side: usize,
    ) -> HashMap<Key, f64> {
        let (schedule, mut times) = (prepared.binding().plan().schedule(), HashMap::new());
        for (index, launch) in schedule.launches.iter().enumerate() {
            let time =
                typical(samples.iter().map(|pair| pair[side][index])) / launch.groups.len() as f64;
            for group in &launch.groups {
                *times.entry(self.key(&schedule.groups[*group].0.body)).or_default() += time;
            }
        }
        times
    }
}

/// The lower quartile in seconds, since whatever else the machine does only ever adds time.
pub(crate) fn typical(times: impl Iterator<Item = Duration>) -> f64 {
    let mut times = Vec::from_iter(times);
    let quarter = times.len() / 4;
    times.select_nth_unstable(quarter).1.as_secs_f64()
}
