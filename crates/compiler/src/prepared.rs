//! A model made ready for one set of shapes and outputs.

use std::sync::Arc;
use std::time::Instant;

use seamweld_device::cuda::{Card, Stream};
use seamweld_device::require_memory;
use seamweld_graph::{DType, Graph, Port, Value, byte_count};
use seamweld_runtime::{Binding, Finished, Interrupt, Plan, TaskTime};

use crate::staged::{self, OnHost, Staged};
use crate::workshop::Workshop;
use crate::{Contents, Error, Precision, Result, RunError};

/// The type and shape of a dense, row-major tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Its size in memory.
    pub bytes: usize,
}

impl Layout {
    pub(crate) fn of(graph: &Graph, symbols: &[i64], value: Value) -> Result<Self> {
        let dtype = graph.dtype(value);
        let shape: Vec<usize> =
            graph.shape(value).iter().map(|size| size.evaluate(symbols).max(0) as usize).collect();
        Ok(Self { dtype, bytes: byte_count(dtype, &shape)?, shape })
    }
}

pub(crate) fn output(graph: &Graph, position: usize) -> Result<&Port> {
    graph
        .outputs()
        .get(position)
        .ok_or_else(|| Error::invalid(format!("the model has no output {position}")))
}

/// The layouts of the outputs at these positions, if they exist and could be allocated.
pub(crate) fn output_layouts(
    graph: &Graph,
    symbols: &[i64],
    outputs: &[usize],
) -> Result<Vec<Layout>> {
    let layout = |&position: &usize| {
        let layout = Layout::of(graph, symbols, output(graph, position)?.value)?;
        require_memory(layout.bytes).map_err(RunError::from)?;
        Ok(layout)
    };
    outputs.iter().map(layout).collect()
}

/// A model made ready for one set of input shapes and one choice of outputs. Running it allocates nothing,
/// unless it has loops, random numbers or shapes that depend on data.
pub struct Prepared {
    pub(crate) graph: Arc<Graph>,
    pub(crate) symbols: Vec<i64>,
    pub(crate) work: Work,
    /// The positions of the wanted outputs among the graph's.
    pub(crate) positions: Vec<usize>,
    inputs: Vec<Layout>,
    outputs: Vec<Layout>,
}

pub(crate) enum Work {
    Plan(Box<Binding>, Precision),
    Stages(Box<Staged>),
}

impl Prepared {
    pub(crate) fn planned(
        graph: Arc<Graph>,
        symbols: Vec<i64>,
        plan: Arc<Plan>,
        positions: &[usize],
        workshop: &Workshop,
    ) -> Result<Self> {
        let work = |symbols: &[i64]| {
            Ok(Work::Plan(Binding::new(plan, symbols)?.into(), workshop.machine.precision))
        };
        Self::new(graph, symbols, positions, work)
    }

    pub(crate) fn staged(
        graph: Arc<Graph>,
        symbols: Vec<i64>,
        staged: Staged,
        positions: &[usize],
    ) -> Result<Self> {
        Self::new(graph, symbols, positions, |_| Ok(Work::Stages(staged.into())))
    }

    fn new(
        graph: Arc<Graph>,
        symbols: Vec<i64>,
        positions: &[usize],
        work: impl FnOnce(&[i64]) -> Result<Work>,
    ) -> Result<Self> {
        Ok(Self {
            inputs: graph
                .inputs()
                .iter()
                .map(|input| Layout::of(&graph, &symbols, input.value))
                .collect::<Result<_>>()?,
            outputs: output_layouts(&graph, &symbols, positions)?,
            work: work(&symbols)?,
            positions: positions.to_vec(),
            graph,
            symbols,
        })
    }

    /// Compared element by element, since for such short slices that beats a call of `memcmp`.
    #[inline]
    pub(crate) fn serves(&self, shapes: &[&[usize]], outputs: &[usize]) -> bool {
        self.inputs.len() == shapes.len()
            && self.inputs.iter().zip(shapes).all(|(input, shape)| input.shape.iter().eq(*shape))
            && self.positions.iter().eq(outputs)
    }

    /// What each input must be, in the model's order.
    pub fn inputs(&self) -> &[Layout] {
        &self.inputs
    }

    /// What each wanted output will be.
    pub fn outputs(&self) -> &[Layout] {
        &self.outputs
    }

    /// The wanted output whose buffer holds this input's contents, if the input is updated in place.
    pub fn updated_by(&self, input: usize) -> Option<usize> {
        let (_, output) = self.graph.updates().iter().find(|(own, _)| *own == input)?;
        self.positions.iter().position(|position| position == output)
    }

    /// For one without stages.
    pub(crate) fn binding(&self) -> &Binding {
        let Work::Plan(binding, _) = &self.work else { unreachable!("a stage has one plan") };
        binding
    }

    /// For one without stages.
    pub(crate) fn precision(&self) -> Precision {
        let Work::Plan(_, precision) = self.work else { unreachable!("a stage has one plan") };
        precision
    }

    pub(crate) fn card(&self) -> Option<&'static Card> {
        match &self.work {
            Work::Plan(binding, _) => binding.plan().card(),
            Work::Stages(staged) => staged.workshop().hardware.card(),
        }
    }

    /// How many kernels a call launches, counting those of a loop once.
    pub fn kernel_count(&self) -> usize {
        match &self.work {
            Work::Plan(binding, _) => binding.plan().schedule().launches.len(),
            Work::Stages(staged) => staged.kernels,
        }
    }

    /// The same, with each super kernel as one.
    pub fn launch_count(&self) -> usize {
        match &self.work {
            Work::Plan(binding, _) => binding.launch_count(),
            Work::Stages(staged) => staged.launches,
        }
    }

    /// The memory that a call needs for its intermediates.
    pub fn arena_bytes(&self) -> usize {
        match &self.work {
            Work::Plan(binding, _) => binding.arena_bytes(),
            Work::Stages(staged) => staged.arena_bytes,
        }
    }

    /// Whether a call is over in microseconds, so that it is not worth giving up a lock or watching for interrupts.
    pub fn is_brief(&self) -> bool {
        matches!(&self.work, Work::Plan(binding, _) if binding.is_brief())
    }

    /// Computes the outputs. Each buffer has its layout's size, and needs no alignment.
    #[inline]
    pub fn run(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        match &self.work {
            Work::Plan(binding, _)
                if !self.graph.updates().is_empty() && binding.plan().card().is_some() =>
            {
                Err(Error::invalid("a model that updates its inputs on a card needs buffers there"))
            }
            Work::Plan(binding, _) => Ok(binding.run(inputs, outputs, interrupt, None)?),
            Work::Stages(staged) => self.run_stages(
                staged,
                inputs,
                outputs,
                interrupt,
                &mut |stage, inputs, outputs| stage.run(inputs, outputs, interrupt),
            ),
        }
    }

    /// Puts the call on a GPU's `stream`, with buffers that are on the card already. It waits only for the kernels
    /// that check indices, if there are any.
    ///
    /// # Safety
    /// There must be an address on the model's card for each input and output, with its layout's size, and valid
    /// until the stream has done this work. No output may overlap another buffer.
    ///
    /// # Panics
    /// If the model has no card.
    pub unsafe fn enqueue(&self, inputs: &[u64], outputs: &[u64], stream: Stream) -> Result<()> {
        let staged = match &self.work {
            Work::Plan(binding, _) => {
                // SAFETY: as the caller promises.
                return Ok(unsafe { binding.enqueue(inputs, outputs, stream) }?);
            }
            Work::Stages(staged) => staged,
        };
        let card = self.card().expect("the model has a card");
        let [inputs, outputs] =
            [(inputs, &self.inputs), (outputs, &self.outputs)].map(|(addresses, layouts)| {
                let sized =
                    addresses.iter().zip(layouts).map(|(address, layout)| (*address, layout.bytes));
                // SAFETY: as the caller promises.
                unsafe { Contents::on_card(sized, card, stream) }
            });
        staged.run(&self.symbols, &inputs, &outputs.inputs, &mut |_, _, _| {
            unreachable!("all is on the card")
        })
    }

    /// As [`Self::enqueue`], but it waits for the call and times each task.
    ///
    /// # Safety
    /// As for [`Self::enqueue`].
    pub(crate) unsafe fn trace_on_card(
        &self,
        inputs: &[u64],
        outputs: &[u64],
        stream: Stream,
    ) -> Result<Vec<TaskTime>> {
        let Work::Plan(binding, _) = &self.work else {
            return Err(crate::error::unsupported(
                "a model with stages can be traced only with buffers on the host",
            ));
        };
        // SAFETY: as the caller promises.
        Ok(unsafe { binding.trace_on_card(inputs, outputs, stream) }?)
    }

    /// As [`Self::run`], and tells `observer` of each launch as it finishes.
    pub fn run_observed(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
        mut observer: impl FnMut(Finished),
    ) -> Result<()> {
        self.for_each_plan(inputs, outputs, interrupt, &mut |prepared, inputs, outputs| {
            Ok(prepared.binding().run(inputs, outputs, interrupt, Some(&mut observer))?)
        })
    }

    /// As [`Self::run`], and times each task.
    pub fn trace(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<Vec<TaskTime>> {
        let (start, mut times) = (Instant::now(), Vec::new());
        self.for_each_plan(inputs, outputs, interrupt, &mut |prepared, inputs, outputs| {
            times.extend(prepared.binding().trace(inputs, outputs, interrupt, start)?);
            Ok(())
        })?;
        Ok(times)
    }

    /// Runs the whole call, and has `run` run each of its plans.
    pub(crate) fn for_each_plan(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
        run: OnHost,
    ) -> Result<()> {
        let Work::Stages(staged) = &self.work else { return run(self, inputs, outputs) };
        staged.rewind();
        self.run_stages(staged, inputs, outputs, interrupt, run)
    }

    fn run_stages(
        &self,
        staged: &Staged,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
        on_host: OnHost,
    ) -> Result<()> {
        if !inputs.iter().map(|input| input.len()).eq(self.inputs.iter().map(|input| input.bytes)) {
            return Err(Error::invalid("the inputs do not have the sizes that were prepared for"));
        }
        staged.run(
            &self.symbols,
            &Contents::on_host(inputs, interrupt),
            &staged::writable(outputs),
            on_host,
        )
    }
}
