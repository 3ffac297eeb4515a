//! One call of a model.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use seamweld_graph::Element;
use smallvec::SmallVec;

use crate::{
    Bytes, Contents, DType, Error, Explanation, Interrupt, Model, Prepared, Recycled, Result,
    RunError, TaskTime, Tensor, Verified,
};

/// A list with an item for each input or output, which for most models stays off the heap.
type Few<T> = SmallVec<[T; 8]>;

/// A borrowed, dense, row-major tensor. Its bytes need no alignment.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// Its elements, little-endian.
    pub bytes: &'a [u8],
}

impl<'a> View<'a> {
    /// `elements`, as a tensor of this shape.
    pub fn new<T: Element + bytemuck::NoUninit>(shape: &'a [usize], elements: &'a [T]) -> Self {
        Self { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice(elements) }
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
    }
}

/// How long one launch of a call took.
#[derive(Clone, Debug)]
pub struct LaunchTime {
    /// What the launch computes.
    pub summary: String,
    /// Its kernel's number in the plan.
    pub kernel: usize,
    /// How many tiles it had.
    pub tiles: usize,
    /// How many threads it asked for.
    pub threads: usize,
    /// From the end of the launch before it to its own.
    pub time: Duration,
}

/// A call that has not yet run. [`Model::call`] makes one, and it can run any number of times.
#[derive(Clone, Copy)]
#[must_use]
pub struct Call<'a> {
    model: &'a Model,
    inputs: &'a [(&'a str, View<'a>)],
    outputs: Option<&'a [&'a str]>,
    cancelled: Option<&'a AtomicBool>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(model: &'a Model, inputs: &'a [(&'a str, View<'a>)]) -> Self {
        Self { model, inputs, outputs: None, cancelled: None }
    }

    /// Computes only these outputs, in this order, and nothing that they do not need.
    pub fn outputs(self, names: &'a [&'a str]) -> Self {
        Self { outputs: Some(names), ..self }
    }

    /// Ends the call with [`RunError::Cancelled`] soon after `flag` is set: before the calling thread's next tile.
    pub fn cancel_on(self, flag: &'a AtomicBool) -> Self {
        Self { cancelled: Some(flag), ..self }
    }

    /// Compiles what this call needs. The result tells the outputs' shapes and the number of kernels.
    pub fn prepare(&self) -> Result<Arc<Prepared>> {
        Ok(self.resolve()?.0)
    }

    /// Computes the outputs.
    pub fn run(&self) -> Result<Vec<Tensor>> {
        self.model.check_may_allocate()?;
        Ok(self.with_results(Prepared::run)?.0)
    }

    /// Computes the outputs into the caller's memory: one buffer for each, of exactly its size. After an error,
    /// what they hold is unspecified.
    pub fn run_into(&self, outputs: &mut [&mut [u8]]) -> Result<()> {
        let (prepared, inputs) = self.resolve()?;
        let (expected, given) = (
            prepared.outputs().iter().map(|output| output.bytes),
            outputs.iter().map(|output| output.len()),
        );
        if !expected.clone().eq(given.clone()) {
            let (expected, given): (Vec<_>, Vec<_>) = (expected.collect(), given.collect());
            return Err(Error::invalid(format!(
                "the outputs need buffers of {expected:?} bytes, not {given:?}"
            )));
        }
        self.with_interrupt(|interrupt| prepared.run(&inputs, outputs, interrupt))
    }

    /// Computes the outputs, and checks each kernel against the reference evaluator on the same operands.
    /// [`Error::Differs`] names the first that disagrees. This is slow.
    pub fn verify(&self) -> Result<(Vec<Tensor>, Verified)> {
        self.with_results(Prepared::verify)
    }

    /// Runs the call once, and times each task, for [`chrome_trace`](crate::chrome_trace).
    pub fn trace(&self) -> Result<Vec<TaskTime>> {
        Ok(self.with_results(Prepared::trace)?.1)
    }

    /// Runs the call for a second or so, and tells what it does, why, and how near it comes to the device's limits.
    pub fn explain(&self) -> Result<Explanation> {
        let explain = |prepared: &Prepared,
                       inputs: &[&[u8]],
                       outputs: &mut [&mut [u8]],
                       interrupt: Option<Interrupt>| {
            self.model.explain(prepared, inputs, outputs, interrupt)
        };
        Ok(self.with_results(explain)?.1)
    }

    /// Runs the call once, and times each launch.
    pub fn profile(&self) -> Result<Vec<LaunchTime>> {
        let mut times = Vec::new();
        self.with_results(|prepared, inputs, outputs, interrupt| {
            let mut start = Instant::now();
            prepared.run_observed(inputs, outputs, interrupt, |finished| {
                let (time, launch) = (start.elapsed(), finished.launch);
                times.push(LaunchTime {
                    summary: launch.summary.clone(),
                    kernel: launch.kernel,
                    tiles: finished.tiles,
                    threads: finished.threads,
                    time,
                });
                start = Instant::now();
            })
        })?;
        Ok(times)
    }

    fn resolve(&self) -> Result<(Arc<Prepared>, Few<&'a [u8]>)> {
        let views: Few<&View> =
            self.model.arrange(self.inputs.iter().map(|(name, view)| (name, view)))?.collect();
        for (input, view) in self.model.inputs().iter().zip(&views) {
            if input.dtype != view.dtype {
                return Err(input.wrong_type(view.dtype).into());
            }
            let bytes = view
                .shape
                .iter()
                .fold(view.dtype.bytes(), |bytes, &length| bytes.saturating_mul(length));
            if bytes != view.bytes.len() {
                let View { dtype, shape, .. } = view;
                return Err(Error::invalid(format!(
                    "input '{}' has {} bytes, but {dtype}{shape:?} takes {bytes}",
                    input.name,
                    view.bytes.len()
                )));
            }
        }
        let positions = self
            .outputs
            .map(|names| names.iter().map(|name| self.model.output_position(name)).collect());
        let positions: Option<Few<usize>> = positions.transpose()?;
        let shapes: Few<&[usize]> = views.iter().map(|view| view.shape).collect();
        let inputs: Few<&[u8]> = views.iter().map(|view| view.bytes).collect();
        let prepared = self.with_interrupt(|interrupt| {
            self.model.prepare_with(
                &shapes,
                positions.as_deref(),
                Some(&Contents::on_host(&inputs, interrupt)),
            )
        })?;
        Ok((prepared, inputs))
    }

    /// Allocates the outputs, and has `compute` fill them.
    fn with_results<T>(
        &self,
        compute: impl FnOnce(&Prepared, &[&[u8]], &mut [&mut [u8]], Option<Interrupt>) -> Result<T>,
    ) -> Result<(Vec<Tensor>, T)> {
        let (prepared, inputs) = self.resolve()?;
        let memory = prepared
            .outputs()
            .iter()
            .map(|output| Recycled::new(output.bytes).map_err(RunError::from));
        let mut memory: Few<Recycled> = memory.collect::<Result<_, _>>()?;
        for (position, input) in inputs.iter().enumerate() {
            prepared.updated_by(position).inspect(|output| memory[*output].copy_from_slice(input));
        }
        let outcome = {
            let mut outputs: Few<&mut [u8]> = memory.iter_mut().map(|bytes| &mut **bytes).collect();
            self.with_interrupt(|interrupt| compute(&prepared, &inputs, &mut outputs, interrupt))?
        };
        let tensors = prepared.outputs().iter().zip(memory);
        let tensors = tensors.map(|(output, bytes)| {
            Tensor::new(output.dtype, output.shape.clone(), Bytes::from_owner(bytes))
        });
        Ok((tensors.collect::<Result<_, _>>()?, outcome))
    }

    fn with_interrupt<T>(&self, action: impl FnOnce(Option<Interrupt>) -> T) -> T {
        match self.cancelled {
            Some(flag) => action(Some(&|| flag.load(Ordering::Relaxed))),
            None => action(None),
        }
    }
}
