//! What a model or a kernel is compiled for and runs on.

use std::sync::Arc;

use seamweld_cpu::Isa;
use seamweld_device::Topology;
use seamweld_device::cuda::Card;
use seamweld_kernel::{Dots, Interpreter, Kernel, Target};
use seamweld_runtime::Code;
use seamweld_schedule::Machine;

use crate::error::unsupported;
use crate::{Accelerator, Precision, Result};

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
}

/// A GPU if there is one, and otherwise some threads of the processor.
#[derive(Clone, Copy)]
pub(crate) struct Hardware {
    pub backend: Backend,
    pub accelerator: Option<Accelerator>,
    pub threads: usize,
}

impl Hardware {
    pub fn card(self) -> Option<&'static Card> {
        self.accelerator?.card
    }

    pub fn is_interpreted(self) -> bool {
        match self.accelerator {
            Some(accelerator) => accelerator.card.is_none(),
            None => matches!(self.backend, Backend::Interpreter(_)),
        }
    }

    pub fn name(self) -> String {
        match self.card() {
            Some(card) => card.name.clone(),
            None if self.is_interpreted() => "the kernel interpreter".into(),
            None => seamweld_device::processor_name(),
        }
    }

    /// The name of the instruction set.
    pub fn target(self) -> &'static str {
        self.accelerator.map_or(self.backend.target().name, |own| own.architecture.name())
    }

    pub fn machine(self, precision: Precision) -> Machine {
        let &Topology { l1_bytes, l2_bytes, l3_bytes, .. } = Topology::get();
        Machine {
            target: self.backend.target(),
            threads: self.threads,
            l1_bytes,
            l2_bytes,
            l3_bytes,
            dots: match self.backend {
                Backend::Native(isa) => isa.dots(),
                Backend::Interpreter(target) => {
                    Dots { bytes: target == Target::AVX512, bf16: target == Target::AVX512 }
                }
            },
            precision,
            tuning: <_>::default(),
            gpu: self.accelerator.map(|accelerator| accelerator.gpu),
        }
    }

    pub fn compile(self, kernel: &Kernel) -> Result<Code> {
        Ok(match (self.backend, &kernel.block, self.accelerator) {
            (_, Some(block), Some(accelerator @ Accelerator { card: Some(card), .. })) => {
                accelerator.compile(card, kernel, block.threads)?
            }
            (Backend::Native(isa), None, _) => {
                Code::Host(Arc::new(seamweld_cpu::compile(kernel, isa).map_err(unsupported)?))
            }
            _ => Code::Host(Arc::new(Interpreter::new(kernel.clone()))),
        })
    }

    /// The machine code or the PTX of one kernel.
    pub fn assembly(self, kernel: &Kernel) -> String {
        match self.accelerator {
            Some(accelerator) => seamweld_ptx::module([("k0", kernel)], accelerator.architecture),
            None => seamweld_cpu::disassemble(kernel, self.backend.target()),
        }
    }
}
