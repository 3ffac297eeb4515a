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

use crate::prepared::Work;
use crate::rig::{Rig, sample};
use crate::{Compiler, Interrupt, Prepared, Result};
use describe::{Demand, Describer};
pub(crate) use limits::Probe;
use report::Explanation;
use timeline::Timeline;

/// How long calls are timed, and then again launch by launch.
pub(crate) const BUDGET: Duration = Duration::from_millis(400);

/// An explanation while it is made.
struct Study {
    explanation: Explanation,
    probe: Probe,
    /// Why each graph is a stage.
    roles: HashMap<*const Graph, String>,
    /// The number of each graph's stage, and that of its first launch.
    numbers: HashMap<*const Graph, [usize; 2]>,
    demands: Vec<Demand>,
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
        let probe = Probe::of(&self.workshop);
        let roles = match &prepared.work {
            Work::Plan(..) => HashMap::new(),
            Work::Stages(staged) => {
                staged.roles().map(|(graph, role)| (Arc::as_ptr(&graph), role)).collect()
            }
        };
        let mut study = Study {
            explanation: probe.heading(),
            probe,
            roles,
            numbers: HashMap::new(),
            demands: Vec::new(),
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
        study.settle(&calls);
        let timelines = sample(Duration::ZERO, || study.timeline(subject))?;
        study.explanation.tasks =
            timelines.into_iter().min_by_key(|own| own.length).unwrap_or_default().tasks;
        study.rate(interrupt)?;
        Ok(study.explanation)
    }
}

impl Probe {
    /// An explanation that names the device, and nothing else yet.
    pub(crate) fn heading(self) -> Explanation {
        let target =
            self.accelerator.map_or(self.backend.target().name, |own| own.architecture.name());
        let threads = if self.accelerator.is_some() { 0 } else { self.threads };
        Explanation {
            device: self.name(),
            target: target.into(),
            threads,
            ..Explanation::default()
        }
    }

    pub(crate) fn name(self) -> String {
        match self.card() {
            Some(card) => card.name.clone(),
            None if self.is_interpreted() => "the kernel interpreter".into(),
            None => seamweld_device::processor_name(),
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
                        self.probe,
                    );
                    self.demands.extend(describer.add(self.roles.remove(&key).unwrap_or_default()));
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
        let (mut timeline, interrupt) = (Timeline::default(), subject.interrupt);
        self.walk(subject, &mut |stage, first, inputs, outputs| {
            stage.trace(inputs, outputs, interrupt).map(|tasks| timeline.add(tasks, first))
        })?;
        Ok(timeline)
    }

    /// Gives each launch its median time in these `calls`.
    fn settle(&mut self, calls: &[Vec<Duration>]) {
        let explanation = &mut self.explanation;
        for (index, launch) in explanation.launches.iter_mut().enumerate() {
            let mut times = Vec::from_iter(
                calls.iter().map(|call| call.get(index).copied().unwrap_or_default()),
            );
            launch.seconds = times.select_nth_unstable(calls.len() / 2).1.as_secs_f64();
        }
        let how = match self.probe.card() {
            Some(_) => {
                "A launch outside a super kernel ran alone between two of the card's events, which adds a few microseconds \
                        and loses its overlap with its neighbours."
            }
            None => {
                "Reading the clock adds some tens of nanoseconds to it, and in a super kernel to each task."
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
        let (found, how) = self.probe.limits(&units, working_set, interrupt)?;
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
