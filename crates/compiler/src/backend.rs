//! From kernels to programs, each compiled once.

use std::collections::HashMap;
use std::sync::Arc;

use seamweld_device::{Pool, Topology};
use seamweld_kernel::{Interpreter, Kernel, Program, Target};
use seamweld_schedule::Machine;
use seamweld_x86::Isa;

use crate::{Error, Result};

/// What runs kernels.
#[derive(Clone, Copy, Debug)]
pub enum Backend {
    /// Machine code for this processor.
    Native(Isa),
    /// The kernel interpreter, which is slow, checks every access, and can stand in for any target.
    Interpreter(Target),
}

impl Backend {
    /// Machine code for `target`, or else for the best that this processor and `SEAMWELD_ISA` allow.
    pub fn native(target: Option<Target>) -> Result<Self> {
        let isa = match target {
            None => Isa::detect().map_err(unsupported)?,
            Some(target) => {
                let found = Isa::available().into_iter().find(|isa| isa.target() == target);
                found.ok_or_else(|| {
                    unsupported(format!("this processor cannot run {} code", target.name))
                })?
            }
        };
        Ok(Self::Native(isa))
    }

    /// The target that kernels are shaped for.
    pub fn target(self) -> Target {
        match self {
            Self::Native(isa) => isa.target(),
            Self::Interpreter(target) => target,
        }
    }

    pub(crate) fn machine(self, threads: usize) -> Machine {
        let &Topology { l1_bytes, l2_bytes, l3_bytes, .. } = Topology::get();
        Machine { target: self.target(), threads, l1_bytes, l2_bytes, l3_bytes }
    }

    fn compile(self, kernel: &Kernel) -> Result<Arc<dyn Program>> {
        Ok(match self {
            Self::Native(isa) => Arc::new(seamweld_x86::compile(kernel, isa).map_err(unsupported)?),
            Self::Interpreter(_) => Arc::new(Interpreter::new(kernel.clone())),
        })
    }
}

fn unsupported(reason: impl ToString) -> Error {
    seamweld_graph::Error::unsupported(reason.to_string()).into()
}

/// The programs of a model's live plans, and those of recent ones.
#[derive(Default)]
pub(crate) struct CodeCache(HashMap<Kernel, Arc<dyn Program>>);

impl CodeCache {
    /// Past this many programs, those that no plan uses are dropped.
    const LIMIT: usize = 1024;
    /// Fewer kernels than this compile in about the time that starting a thread takes.
    const PARALLEL_FROM: usize = 4;

    pub fn programs(
        &mut self,
        kernels: &[Kernel],
        backend: Backend,
        threads: usize,
    ) -> Result<Vec<Arc<dyn Program>>> {
        let threads = if kernels.len() >= Self::PARALLEL_FROM { threads } else { 1 };
        let found =
            Pool::global().map(threads, kernels.len(), |index| match self.0.get(&kernels[index]) {
                Some(program) => Ok((program.clone(), None)),
                None => backend
                    .compile(&kernels[index])
                    .map(|program| (program, Some(kernels[index].clone()))),
            });
        if self.0.len() > Self::LIMIT {
            self.0.retain(|_, program| Arc::strong_count(program) > 1);
        }
        let mut programs = Vec::new();
        for outcome in found {
            let (program, new_kernel) = outcome?;
            self.0.extend(new_kernel.map(|kernel| (kernel, program.clone())));
            programs.push(program);
        }
        Ok(programs)
    }
}
