//! Explains a call: what its plans do and why, how long each launch takes, and how near that is to the device's limits.

mod describe;
mod limits;
pub mod report;
mod timeline;
mod work;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use seamweld_graph::Graph;

use crate::hardware::Hardware;
use crate::prepared::Work;
use crate::rig::{Rig, sample};
use crate::staged::Role;
use crate::{Compiler, Interrupt, Prepared, Result};
use describe::{Demand, Describer, Wiring};

use report::Explanation;
use timeline::Timeline;

/// How long calls are timed, and then again launch by launch.
pub(crate) const BUDGET: Duration = Duration::from_millis(400);

/// An explanation while it is made.
struct Study {
    explanation: Explanation,
    hardware: Hardware,
    roles: HashMap<*const Graph, Role>,
    wiring: Wiring,
    /// The number of each graph's stage, and that of its first launch.
    numbers: HashMap<*const Graph, [usize; 2]>,
    demands: Vec<Demand>,
    /// What timing a launch alone on a card has added to it.
    overhead: Duration,
}

/// Runs one plan, whose first launch has this number.
type Measure<'a> = &'a mut dyn FnMut(&Prepared, usize, &[&[u8]], &mut [&mut [u8]]) -> Result<()>;

/// The arguments of the call.
struct Subject<'a, 'b> {
    prepared: &'a Prepared,
    inputs: &'a [&'a [u8]],
    outputs: &'a mut [&'b mut [u8]],
    interrupt: Option<Interrupt<'a>>,
}

impl Compiler {
    /// Runs a call of something that this has prepared, again and again for a second or so, and explains it.
    pub fn explain(
        &self,
        prepared: &Prepared,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<Explanation> {
        let hardware = self.workshop.hardware;
        let roles = match &prepared.work {
            Work::Plan(..) => HashMap::new(),
            Work::Stages(staged) => {
                staged.roles().into_iter().map(|role| (Arc::as_ptr(&role.graph), role)).collect()
            }
        };
        let mut study = Study {
            explanation: hardware.heading(),
            hardware,
            roles,
            numbers: HashMap::new(),
            wiring: Wiring {
                names: prepared.graph.inputs().iter().map(|input| input.name.clone()).collect(),
                writers: HashMap::new(),
            },
            demands: Vec::new(),
            overhead: Duration::ZERO,
        };
        study.explanation.inputs = Vec::from_iter(prepared.graph.inputs().iter().map(|input| {
            format!(
                "{}: {}",
                input.name,
                describe::tensor(&prepared.graph, &prepared.symbols, input.value)
            )
        }));
        let subject = &mut Subject { prepared, inputs, outputs, interrupt };
        study.time_launches(subject)?;
        let times = Rig::new(prepared, interrupt, |position| inputs[position].into())?
            .times(prepared, BUDGET)?;
        study.explanation.seconds = times[times.len() / 2].as_secs_f64();
        let calls = sample(BUDGET, || study.time_launches(subject))?;
        study.settle(&calls, prepared.launch_count() == prepared.kernel_count());
        let timelines = sample(Duration::ZERO, || study.timeline(subject))?;
        study.explanation.tasks =
            timelines.into_iter().min_by_key(|own| own.length).unwrap_or_default().tasks;
        study.rate(interrupt)?;
        Ok(study.explanation)
    }
}

impl Hardware {
    /// An explanation that names the device, and nothing else yet.
    pub(crate) fn heading(self) -> Explanation {
        let threads = if self.accelerator.is_some() { 0 } else { self.threads };
        Explanation {
            device: self.name(),
            target: self.target().into(),
            threads,
            ..Explanation::default()
        }
    }
}

impl Study {
    /// Has `measure` run each plan of one call. A stage is described when it is first met.
    fn walk(&mut self, subject: &mut Subject, measure: Measure) -> Result<()> {
        self.explanation.stages.iter_mut().for_each(|stage| stage.runs = 0);
        subject.prepared.for_each_plan(
            subject.inputs,
            subject.outputs,
            subject.interrupt,
            &mut |stage, inputs, outputs| {
                if stage.kernel_count() == 0 {
                    return Ok(());
                }
                let key = Arc::as_ptr(&stage.graph);
                let [number, first] = *self.numbers.entry(key).or_insert_with(|| {
                    let numbers = [self.explanation.stages.len(), self.explanation.launches.len()];
                    let describer = Describer::new(
                        &mut self.explanation,
                        stage.binding(),
                        &stage.symbols,
                        self.hardware,
                    );
                    self.demands.extend(describer.add(self.roles.get(&key), &mut self.wiring));
                    numbers
                });
                self.explanation.stages[number].runs += 1;
                measure(stage, first, inputs, outputs)
            },
        )
    }

    /// The time of each launch in one call, over all the runs of its stage.
    fn time_launches(&mut self, subject: &mut Subject) -> Result<Vec<Duration>> {
        let (mut totals, interrupt) = (Vec::new(), subject.interrupt);
        self.walk(subject, &mut |stage, first, inputs, outputs| {
            let times = stage.launch_times(inputs, outputs, interrupt)?;
            totals.resize(totals.len().max(first + times.len()), Duration::ZERO);
            totals[first..].iter_mut().zip(times).for_each(|(total, time)| *total += time);
            Ok(())
        })?;
        Ok(totals)
    }

    fn timeline(&mut self, subject: &mut Subject) -> Result<Timeline> {
        let (mut timeline, interrupt, overhead) =
            (Timeline::default(), subject.interrupt, self.overhead);
        self.walk(subject, &mut |stage, first, inputs, outputs| {
            stage
                .trace(inputs, outputs, interrupt)
                .map(|tasks| timeline.add(tasks, first, overhead))
        })?;
        Ok(timeline)
    }

    /// Gives each launch its median time in these `calls`, which are `apart` unless they have super kernels.
    fn settle(&mut self, calls: &[Vec<Duration>], apart: bool) {
        let explanation = &mut self.explanation;
        for (index, launch) in explanation.launches.iter_mut().enumerate() {
            let mut times = Vec::from_iter(
                calls.iter().map(|call| call.get(index).copied().unwrap_or_default()),
            );
            launch.seconds = times.select_nth_unstable(calls.len() / 2).1.as_secs_f64();
        }
        let how = &match self.hardware.card() {
    Some(_) if apart => {
        self.overhead = take_off_overhead(explanation);
        format!(
            "On the card each ran alone between two events, which takes longer than it does in a call. The same {:.1?} was \
             taken off each, which is what brings their sum nearest to the call's time, so a short one is only an estimate.",
            self.overhead
        )
    }
    Some(_) => "A launch outside a super kernel ran alone between two of the card's events, which adds a few microseconds.".into(),
    None => {
                "Reading the clock adds some tens of nanoseconds to it, and in a super kernel to each task.".into()
            }
        };
        explanation.method.push(format!(
            "A call's time is a median of plain calls, with its inputs and outputs on the device. A launch's is the median of {} \
             further calls, from the end of the launches before it to its own. {how} The timeline is the best of three traced calls, without \
             the gaps between launches.",
            calls.len()
        ));
    }

    /// Finds the device's limits, and each launch's share of them.
    fn rate(&mut self, interrupt: Option<Interrupt>) -> Result<()> {
        let Self {
            explanation: Explanation { launches, stages, limits, method, .. }, demands, ..
        } = self;
        let weights: f64 = demands.iter().map(|demand| demand.weight_bytes).sum();
        let groups = demands.iter().flat_map(|demand| &demand.groups);
        let mut units =
            Vec::from_iter(groups.flat_map(|(_, operations)| operations).map(|(unit, _)| *unit));
        units.sort();
        units.dedup();
        let working_set = launches.iter().map(|launch| launch.bytes).fold(weights, f64::max);
        let (found, how) = self.hardware.limits(&units, working_set, interrupt)?;
        *limits = found;
        method.extend(how);
        let times = Vec::from_iter(launches.iter().map(|launch| launch.seconds));
        for (launch, Demand { weight_bytes, groups }) in
            launches.iter_mut().zip(demands).filter(|(own, _)| own.seconds > 0.0)
        {
            // The launches of one group share its operations by their times.
            let operations = Vec::from_iter(groups.iter().flat_map(|(doers, operations)| {
                let part = launch.seconds / doers.iter().map(|doer| times[*doer]).sum::<f64>();
                operations.iter().map(move |(unit, count)| (*unit, count * part))
            }));
            let (once, own_bytes) = (
                launch.seconds / stages[launch.stage].runs.max(1) as f64,
                launch.bytes - *weight_bytes,
            );
            let streaming = [(*weight_bytes, weights), (own_bytes, own_bytes)]
                .map(|(bytes, among)| limits.streaming_time(bytes, among));
            let computing =
                Vec::from_iter(operations.iter().map(|own| limits.computing_time(*own)));
            launch.operations = operations.iter().fold(0.0, |sum, (_, count)| sum + count);
            [launch.memory_share, launch.arithmetic_share] =
                [&streaming[..], &computing].map(|times| {
                    Some(times.iter().copied().sum::<Option<f64>>()? / once)
                        .filter(|share| *share > 0.0)
                });
        }
        method.push(
            "A share is the time that a launch would take at a limit, over the time that it took. It counts each byte once and \
             each operation once, so a launch that is busy with exp or a division shows less than it does. One that skips \
             masked tiles, or finds more in a cache than was assumed, can pass 100%.".into(),
        );
        Ok(())
    }
}

/// Takes the same time off each run of each launch, so that together they take as long as the call, and returns it.
/// Each keeps at least a tenth of its time.
fn take_off_overhead(Explanation { launches, stages, seconds, .. }: &mut Explanation) -> Duration {
    let runs = |launch: &report::Launch| stages[launch.stage].runs.max(1) as f64;
    let ran = || launches.iter().filter(|launch| launch.seconds > 0.0);
    let excess = ran().map(|launch| launch.seconds).sum::<f64>() - *seconds;
    let even = if excess > 0.0 { excess / ran().map(runs).sum::<f64>() } else { 0.0 };
    let overhead = ran().map(|launch| 0.9 * launch.seconds / runs(launch)).fold(even, f64::min);
    launches
        .iter_mut()
        .for_each(|launch| launch.seconds = (launch.seconds - overhead * runs(launch)).max(0.0));
    Duration::from_secs_f64(overhead)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_on_a_card_add_up_to_their_call_as_far_as_they_can() {
        let after = |seconds| {
            let launches = [(0, 10.0), (0, 0.0), (1, 60.0)]
                .map(|(stage, seconds)| report::Launch { stage, seconds, ..<_>::default() });
            let stages = [1, 3].map(|runs| report::Stage { runs, ..<_>::default() });
            let mut explanation = Explanation {
                seconds,
                launches: launches.into(),
                stages: stages.into(),
                ..<_>::default()
            };
            (
                take_off_overhead(&mut explanation).as_secs(),
                Vec::from_iter(explanation.launches.iter().map(|launch| launch.seconds)),
            )
        };
        assert_eq!(after(46.0), (6, vec![4.0, 0.0, 42.0]));
        assert_eq!(after(1.0), (9, vec![1.0, 0.0, 33.0]));
        assert_eq!(after(80.0), (0, vec![10.0, 0.0, 60.0]));
    }
}
