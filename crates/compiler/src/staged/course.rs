//! The stages of a graph, each with the plans that have been built for it.

use std::sync::{Arc, Mutex};

use seamweld_graph::{Graph, Measurement, Origin, Recurrence, Repetition, Stage, Value};
use seamweld_runtime::Plan;
use seamweld_schedule::{Machine, Schedule, schedule, schedule_loop};

use crate::recent::Recent;
use crate::workshop::Workshop;
use crate::{Interrupt, Prepared, Result, lock};

pub(crate) struct Course {
    pub graph: Arc<Graph>,
    pub steps: Vec<Step>,
    pub last: Linked<Unit>,
    pub slots: usize,
}

/// As [`seamweld_graph::Step`].
pub(crate) enum Step {
    Compute(Linked<Unit>),
    Repeat(Linked<Box<Course>>, Repetition),
    Measure(Origin, Measurement),
}

/// Some work, with where its inputs come from and where its outputs go.
pub(crate) struct Linked<T> {
    pub work: T,
    pub reads: Vec<Origin>,
    pub writes: Vec<Option<usize>>,
}

/// A graph without stages.
pub(crate) struct Unit {
    pub graph: Arc<Graph>,
    /// If it is all of a loop's body: how, and the graph of the whole loop, which one plan may then run.
    looped: Option<(Recurrence, Arc<Graph>)>,
    plans: Mutex<Recent<Arc<Plan>, 16>>,
    prepared: Mutex<Recent<Arc<Prepared>, 32>>,
}

/// A number for a value that passes between stages. The model's inputs have the first ones.
pub(crate) type Wire = Option<usize>;

/// Why a graph is a stage, and how it is joined to the others.
#[derive(Clone)]
pub(crate) struct Role {
    pub graph: Arc<Graph>,
    pub text: String,
    pub inputs: Vec<Wire>,
    pub outputs: Vec<Wire>,
}

impl Course {
    /// The way to `wanted`. Without `is_measuring`, every symbol is taken to be known.
    pub fn new(graph: Arc<Graph>, wanted: &[Value], is_measuring: bool) -> Result<Self> {
        let stages = graph.stages(wanted, is_measuring)?;
        let unit = |Stage { graph, reads, writes }| {
            let work = Unit {
                graph: graph.into(),
                looped: None,
                plans: <_>::default(),
                prepared: <_>::default(),
            };
            Linked { work, reads, writes }
        };
        let step = |step| {
            Ok(match step {
                seamweld_graph::Step::Compute(stage) => Step::Compute(unit(stage)),
                seamweld_graph::Step::Measure(origin, measurement) => {
                    Step::Measure(origin, measurement)
                }
                seamweld_graph::Step::Repeat(Stage { graph, reads, writes }, repetition) => {
                    let wanted = Vec::from_iter(graph.outputs().iter().map(|output| output.value));
                    let mut work = Box::new(Self::new(graph.into(), &wanted, false)?);
                    if work.steps.is_empty() && !repetition.is_conditional {
                        work.last.make_body_of(&repetition)?;
                    }
                    Step::Repeat(Linked { work, reads, writes }, repetition)
                }
            })
        };
        let steps = stages.steps.into_iter().map(step).collect::<Result<_>>()?;
        Ok(Self { graph, steps, last: unit(stages.last), slots: stages.slots })
    }

    /// The units from step `first` on, with those of each loop once.
    pub fn units(&self, first: usize) -> Vec<&Unit> {
        let units = self.steps[first..].iter().flat_map(|step| match step {
            Step::Compute(stage) => vec![&stage.work],
            Step::Repeat(body, _) => body.work.units(0),
            Step::Measure(..) => Vec::new(),
        });
        units.chain([&self.last.work]).collect()
    }

    /// The role of each unit. This course's own inputs and outputs have these wires, and its slots take those from `free` on.
    pub fn roles(&self, inputs: &[Wire], outputs: &[Wire], free: &mut usize) -> Vec<Role> {
        let first = std::mem::replace(free, *free + self.slots);
        let read = |reads: &[Origin]| {
            Vec::from_iter(reads.iter().map(|origin| match *origin {
                Origin::Input(position) => inputs[position],
                Origin::Slot(slot) => Some(first + slot),
                Origin::Call => None,
            }))
        };
        let written = |writes: &[Option<usize>]| {
            Vec::from_iter(writes.iter().map(|slot| Some(first + (*slot)?)))
        };
        let role = |unit: &Linked<Unit>, text: &str| Role {
            graph: unit.work.graph.clone(),
            text: text.into(),
            inputs: read(&unit.reads),
            outputs: written(&unit.writes),
        };
        let mut roles = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            match (step, self.steps.get(index + 1)) {
                (Step::Compute(stage), Some(Step::Measure(_, measurement))) => {
                    let origin = &self.graph.node(measurement.value).origin;
                    roles.push(role(stage, &format!("until '{origin}' gives a size or a branch")));
                }
                (Step::Compute(stage), _) => roles.push(role(stage, "before a loop")),
                (Step::Repeat(body, _), _) => {
                    let inner = body.work.roles(&read(&body.reads), &written(&body.writes), free);
                    if let (Some((_, whole)), [own]) = (&body.work.last.work.looped, &inner[..]) {
                        roles.push(Role {
                            graph: whole.clone(),
                            text: "a whole loop".into(),
                            ..own.clone()
                        });
                    }
                    roles.extend(
                        inner.into_iter().map(|own| Role { text: "in a loop".into(), ..own }),
                    );
                }
                (Step::Measure(..), _) => {}
            }
        }
        roles.push(Role { outputs: outputs.to_vec(), ..role(&self.last, "up to the results") });
        roles
    }

    /// How many steps it takes to know every symbol.
    pub fn measuring_steps(&self) -> usize {
        self.steps
            .iter()
            .rposition(|step| matches!(step, Step::Measure(..)))
            .map_or(0, |last| last + 1)
    }
}

impl Linked<Unit> {
    fn make_body_of(
        &mut self,
        Repetition { trips, carries, slices, .. }: &Repetition,
    ) -> Result<()> {
        let input = |source: usize| {
            self.reads
                .iter()
                .position(|origin| matches!(origin, Origin::Input(own) if *own == source))
        };
        let recurrence = Recurrence {
            trips: trips.clone(),
            carries: (0..*carries).map(input).collect(),
            slices: (*carries..carries + slices).filter_map(input).collect(),
        };
        let whole = self.work.graph.repeated(&recurrence)?;
        self.work.looped = Some((recurrence, whole.into()));
        Ok(())
    }
}

impl Unit {
    /// What its plan for sizes like `symbols` runs, unless that is tuned.
    pub fn schedule(&self, symbols: &[i64], machine: &Machine) -> seamweld_graph::Result<Schedule> {
        match &self.looped {
            Some((recurrence, _)) => schedule_loop(&self.graph, symbols, recurrence, machine),
            None => schedule(
                &self.graph,
                symbols,
                &Vec::from_iter(0..self.graph.outputs().len()),
                machine,
            ),
        }
    }

    pub fn prepare(
        &self,
        workshop: &Workshop,
        symbols: &[i64],
        interrupt: Option<Interrupt>,
    ) -> Result<Arc<Prepared>> {
        // Comparing empty slices with `memcmp` loads from a dangling address, which is slow even when masked.
        let serves = |prepared: &Arc<Prepared>| {
            prepared.symbols.iter().eq(symbols).then(|| prepared.clone())
        };
        if let Some(prepared) = lock(&self.prepared).find(serves) {
            return Ok(prepared);
        }
        let (mut plans, outputs) =
            (lock(&self.plans), Vec::from_iter(0..self.graph.outputs().len()));
        let plan = match plans
            .find(|plan| plan.schedule().graph.guards.hold(symbols).then(|| plan.clone()))
        {
            Some(plan) => plan,
            None => {
                let plan = match &self.looped {
                    Some((recurrence, _)) => {
                        workshop.plan_loop(&self.graph, symbols, recurrence, interrupt)
                    }
                    None => workshop.plan(&self.graph, symbols, &outputs, interrupt),
                }?;
                plans.insert(plan.clone());
                plan
            }
        };
        let whole = self.looped.as_ref().filter(|_| plan.schedule().trips.is_some());
        let prepared = Arc::new(Prepared::planned(
            whole.map_or(&self.graph, |(_, graph)| graph).clone(),
            symbols.to_vec(),
            plan,
            &outputs,
            workshop,
        )?);
        lock(&self.prepared).insert(prepared.clone());
        Ok(prepared)
    }
}
