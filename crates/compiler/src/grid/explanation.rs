//! Explains one launch of a kernel.

use std::ptr;
use std::time::Duration;

use seamweld_device::cuda::Stream;
use seamweld_triton::Statement;

use super::GridKernel;
use super::rehearsal::Rehearsal;
use crate::explain::report::{self, Explanation};
use crate::{Interrupt, Result, Stage, TaskTime, explain};

impl GridKernel {
    /// Times a launch on copies of the buffers that it writes, and explains it. The caller's stay as they are.
    ///
    /// # Safety
    /// As for [`Self::launch_at`].
    pub unsafe fn explain_at(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        stream: Stream,
        interrupt: Option<Interrupt>,
    ) -> Result<Explanation> {
        self.check_count(words.len())?;
        self.settle(stream)?;
        // SAFETY: as the caller promises, and its stream is done.
        let (kernel, mut times) = unsafe {
            let kernel = self.tuned(grid, words, stream, interrupt)?;
            (kernel, Rehearsal::new(self, grid, words, interrupt)?.times(kernel, explain::BUDGET)?)
        };
        times.sort();
        let (time, mut explanation) = (times[times.len() / 2], self.hardware.heading());
        let mut launch = kernel.describe(grid, words, &mut explanation)?;
        let (limits, method) = self.hardware.limits(&[], launch.bytes, interrupt)?;
        launch.seconds = time.as_secs_f64();
        // A kernel that is much faster than that has left most of its buffers alone.
        launch.memory_share = limits
            .streaming_time(launch.bytes, launch.bytes)
            .map(|least| least / launch.seconds)
            .filter(|share| *share < 1.5);
        launch.tuned = (!ptr::eq(kernel, self)).then(|| "other warps or stages".into());
        let own = format!(
            "The time is the median of {} launches, each on fresh copies of the buffers that the kernel writes. Its share assumes \
             that it reads or writes each buffer once and whole, and is left out if the time shows that it does not. Its operations are not counted.",
            times.len()
        );
        let (summary, times) = (launch.summary.clone(), [Duration::ZERO, Duration::ZERO, time]);
        Ok(Explanation {
            seconds: launch.seconds,
            limits,
            method: [own].into_iter().chain(method).collect(),
            stages: vec![report::Stage { runs: 1, ..<_>::default() }],
            tasks: vec![TaskTime { summary, launch: 0, tiles: 0..launch.tiles, worker: 0, times }],
            launches: vec![launch],
            kernels: vec![report::Kernel {
                ir: kernel.emit(Stage::Kernel)?,
                assembly: kernel.emit(Stage::Asm)?,
            }],
            ..explanation
        })
    }

    /// The one launch, whose inputs and buffers it adds to `explanation`.
    fn describe(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        explanation: &mut Explanation,
    ) -> Result<report::Launch> {
        let bound = self.bind(grid, words)?;
        let lowered = &self.compiled(&bound.variant)?.lowered;
        let mut launch = report::Launch {
            kind: "kernel",
            name: self.program.name.clone(),
            summary: format!("grid {grid:?}, {}", lowered.summary),
            tiles: bound.instances,
            threads: lowered
                .kernel
                .block
                .as_ref()
                .map_or(self.threads_for(&bound), |block| block.threads),
            scratch_bytes: lowered.scratch_bytes,
            ..<_>::default()
        };
        let buffers = self.program.parameters.iter().zip(words).enumerate();
        for (index, (parameter, &[_, bytes])) in buffers.filter(|(_, (own, _))| own.shape.is_some())
        {
            let is_written = self.written[index];
            let is_read = self.program.has(|own| matches!(own, Statement::Load { access, .. } | Statement::Atomic { access, .. } if access.buffer == index));
            let (name, tensor) = (
                parameter.name.clone(),
                format!("{}[{}]", parameter.dtype, bytes as usize / parameter.dtype.bytes()),
            );
            let (home, list) = if is_written {
                ("output", &mut launch.writes)
            } else {
                ("input", &mut launch.reads)
            };
            list.push(explanation.buffers.len());
            launch.bytes += (bytes * (u64::from(is_read) + u64::from(is_written))) as f64;
            explanation.inputs.push(format!("{name}: {tensor}"));
            explanation.buffers.push(report::Buffer {
                name,
                tensor,
                home,
                bytes: bytes as usize,
                ..<_>::default()
            });
        }
        Ok(launch)
    }
}
