//! Runs a loop, whose body is a course of its own.

use std::sync::Arc;

use seamweld_graph::{Port, Repetition};
use seamweld_runtime::Binding;

use super::course::{Course, Linked};
use super::memory::{Extent, Few};
use super::{Progress, Walk};
use crate::{Layout, Prepared, Result, RunError};

/// Where the trips write.
struct Results {
    /// A trip reads the carries that the one before it wrote, so they take turns with two sets of buffers.
    turns: [Few<Extent>; 2],
    stacks: Few<Extent>,
}

impl Walk<'_> {
    /// The last carries, and then the stacked results.
    pub(super) fn repeat(
        &mut self,
        body: &Linked<Box<Course>>,
        repetition: &Repetition,
        progress: &mut Progress,
    ) -> Result<Few<Extent>> {
        let (course, carries) = (&body.work, repetition.carries);
        let trips = repetition.trips.evaluate(&progress.symbols).max(0) as usize;
        let sources = self.find(&body.reads, progress)?;
        let mut trip = Progress::new(course, &sources, progress.symbols.clone(), progress.number);
        let only_plan = self.only_plan(course, &progress.symbols)?;
        if let Some(whole) =
            only_plan.as_ref().filter(|own| own.binding().plan().schedule().trips.is_some())
        {
            let inputs = self.find(&course.last.reads, &mut trip)?;
            let outputs = self.allocate(whole.outputs().iter().map(|own| own.bytes), progress)?;
            return self.contents.launch(whole, &inputs, &outputs, self.on_host).map(|()| outputs);
        }
        let Results { turns, stacks } = self.allocate_results(course, carries, trips, progress)?;
        let (mut inputs, mut outputs) = (Few::new(), Few::new());
        let (is_in_series, mut series) =
            (self.contents.card.is_some() && !repetition.is_conditional, Vec::new());
        for number in 0..trips {
            if repetition.is_conditional && self.contents.read(trip.inputs[0])? == [0] {
                break;
            }
            if self.contents.interrupt.is_some_and(|interrupted| interrupted()) {
                return Err(RunError::Cancelled.into());
            }
            for slice in carries..carries + repetition.slices {
                trip.inputs[slice] = sources[slice].part(number, trips);
            }
            let parts = stacks.iter().map(|stack| stack.part(number, trips));
            outputs.clear();
            turns[number % 2].iter().copied().chain(parts).for_each(|own| outputs.push(own));
            match &only_plan {
                Some(prepared) => {
                    self.find_into(&mut inputs, &course.last.reads, &mut trip)?;
                    if !is_in_series {
                        self.contents.launch(prepared, &inputs, &outputs, self.on_host)?;
                    } else {
                        series.push([inputs.clone(), outputs.clone()]);
                        if series.len() == Binding::SERIES || number + 1 == trips {
                            self.contents.launch_series(
                                prepared,
                                number / Binding::SERIES,
                                &series,
                            )?;
                            series.clear();
                        }
                    }
                }
                None => self.finish(course, &mut trip, &outputs)?,
            }
            trip.inputs[..carries].copy_from_slice(&outputs[..carries]);
            trip.steps_done = 0;
            // Trips that are yet to be launched read what they own.
            if series.is_empty() {
                trip.owners.clear();
            }
        }
        Ok(trip.inputs[..carries].iter().chain(&stacks).copied().collect())
    }

    fn allocate_results(
        &self,
        course: &Course,
        carries: usize,
        trips: usize,
        progress: &mut Progress,
    ) -> Result<Results> {
        let bytes =
            |output: &Port| Ok(Layout::of(&course.graph, &progress.symbols, output.value)?.bytes);
        let sizes: Few<usize> = course.graph.outputs().iter().map(bytes).collect::<Result<_>>()?;
        let carried = || sizes[..carries].iter().copied();
        let stacked = sizes[carries..].iter().map(|bytes| bytes.saturating_mul(trips));
        Ok(Results {
            turns: [self.allocate(carried(), progress)?, self.allocate(carried(), progress)?],
            stacks: self.allocate(stacked, progress)?,
        })
    }

    /// Most bodies are one plan, which then need not be found again for each trip.
    fn only_plan(&self, course: &Course, symbols: &[i64]) -> Result<Option<Arc<Prepared>>> {
        let prepare = || course.last.work.prepare(self.workshop, symbols, self.contents.interrupt);
        course.steps.is_empty().then(prepare).transpose()
    }
}
