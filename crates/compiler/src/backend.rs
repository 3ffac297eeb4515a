//! From kernels to programs, each compiled once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use seamweld_cpu::Isa;
use seamweld_device::cuda::Function;
use seamweld_device::{Pool, Topology};
use seamweld_kernel::{Dots, Interpreter, Kernel, Target};
use seamweld_runtime::{Bundle, Code};
use seamweld_schedule::Machine;

use crate::{Accelerator, Error, Precision, Result};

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
            Some(target) => Isa::of(target).ok_or_else(|| {
                unsupported(format!("this processor cannot run {} code", target.name))
            })?,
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

    pub(crate) fn machine(
        self,
        threads: usize,
        accelerator: Option<Accelerator>,
        precision: Precision,
    ) -> Machine {
        let &Topology { l1_bytes, l2_bytes, l3_bytes, .. } = Topology::get();
        Machine {
            target: self.target(),
            threads,
            l1_bytes,
            l2_bytes,
            l3_bytes,
            dots: match self {
                Self::Native(isa) => isa.dots(),
                Self::Interpreter(target) => {
                    Dots { bytes: target == Target::AVX512, bf16: target == Target::AVX512 }
                }
            },
            precision,
            tuning: <_>::default(),
            gpu: accelerator.map(|accelerator| accelerator.gpu),
        }
    }

    pub(crate) fn compile(self, kernel: &Kernel, accelerator: Option<Accelerator>) -> Result<Code> {
        Ok(match (self, &kernel.block, accelerator) {
            (_, Some(block), Some(accelerator @ Accelerator { card: Some(card), .. })) => {
                accelerator.compile(card, kernel, block.threads)?
            }
            (Self::Native(isa), None, _) => {
                Code::Host(Arc::new(seamweld_cpu::compile(kernel, isa).map_err(unsupported)?))
            }
            _ => Code::Host(Arc::new(Interpreter::new(kernel.clone()))),
        })
    }
}

pub(crate) fn unsupported(reason: impl ToString) -> Error {
    seamweld_graph::Error::unsupported(reason.to_string()).into()
}

/// The programs of a model's live plans, and those of recent ones.
#[derive(Default)]
pub(crate) struct CodeCache {
    kernels: HashMap<Kernel, Code>,
    /// By their PTX.
    super_kernels: HashMap<String, Weak<Function>>,
}

impl CodeCache {
    /// Past this many programs, those that no plan uses are dropped.
    const LIMIT: usize = 1024;
    /// Fewer kernels than this compile in about the time that starting a thread takes.
    const PARALLEL_FROM: usize = 4;

    pub fn programs(
        &mut self,
        kernels: &[Kernel],
        backend: Backend,
        accelerator: Option<Accelerator>,
        threads: usize,
    ) -> Result<Vec<Code>> {
        let threads =
            if kernels.len() >= Self::PARALLEL_FROM || accelerator.is_some() { threads } else { 1 };
        let found = Pool::global().map(threads, kernels.len(), |index| {
            match self.kernels.get(&kernels[index]) {
                Some(program) => Ok((program.clone(), None)),
                None => backend
                    .compile(&kernels[index], accelerator)
                    .map(|program| (program, Some(kernels[index].clone()))),
            }
        });
        if self.kernels.len() > Self::LIMIT {
            self.kernels.retain(|_, program| program.is_shared());
        }
        let mut programs = Vec::new();
        for outcome in found {
            let (program, new_kernel) = outcome?;
            self.kernels.extend(new_kernel.map(|kernel| (kernel, program.clone())));
            programs.push(program);
        }
        Ok(programs)
    }

    /// The code of each of `bundles` of `kernels`, if there is a card to run it.
    pub fn super_kernels(
        &mut self,
        bundles: Vec<Bundle>,
        kernels: &[Kernel],
        accelerator: Accelerator,
    ) -> Result<Vec<(Bundle, Option<Arc<Function>>)>> {
        self.super_kernels.retain(|_, code| code.strong_count() > 0);
        let mut compile = |bundle: &Bundle, card| -> Result<_> {
            let ptx = accelerator.woven_module(bundle, kernels);
            if let Some(code) = self.super_kernels.get(&ptx).and_then(Weak::upgrade) {
                return Ok(code);
            }
            let code = Arc::new(Accelerator::compile_woven(card, &ptx, bundle.threads)?);
            self.super_kernels.insert(ptx, Arc::downgrade(&code));
            Ok(code)
        };
        let with_code = |bundle: Bundle| {
            let code = accelerator.card.map(|card| compile(&bundle, card)).transpose()?;
            Ok((bundle, code))
        };
        bundles.into_iter().map(with_code).collect()
    }
}
