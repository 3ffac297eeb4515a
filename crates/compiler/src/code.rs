//! From kernels to programs, each compiled once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use seamweld_device::Pool;
use seamweld_device::cuda::Function;
use seamweld_kernel::Kernel;
use seamweld_runtime::{Bundle, Code};

use crate::hardware::Hardware;
use crate::{Accelerator, Result};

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

    pub fn programs(&mut self, kernels: &[Kernel], hardware: Hardware) -> Result<Vec<Code>> {
        let threads = if kernels.len() >= Self::PARALLEL_FROM || hardware.accelerator.is_some() {
            hardware.threads
        } else {
            1
        };
        let found = Pool::global().map(threads, kernels.len(), |index| {
            match self.kernels.get(&kernels[index]) {
                Some(program) => Ok((program.clone(), None)),
                None => hardware
                    .compile(&kernels[index])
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
