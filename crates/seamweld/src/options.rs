//! The options that a model or a kernel is compiled with.

use std::num::NonZeroUsize;

use seamweld_compiler::{Accelerator, Backend, Compiler, Source, Weaving};
use seamweld_device::Topology;

use crate::{
    Architecture, Device, Entry, Error, Flags, Precision, Result, Scope, SuperKernel, Target,
};

/// How to compile and run a model. The default suits almost everyone.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where calls run.
    pub device: Device,
    /// What the operands of `F32` contractions may be rounded to, where that is faster.
    pub precision: Precision,
    /// The instructions of a GPU's kernels. The default is the best that the card has.
    pub architecture: Option<Architecture>,
    /// The most threads that a call uses. The default is one for each core that the process may use, and more than
    /// it can run at once are never started.
    pub threads: Option<usize>,
    /// The instruction set. The default is the best that this processor and `SEAMWELD_ISA` allow.
    pub target: Option<Target>,
    /// Whether launches are woven into super kernels.
    pub super_kernel: SuperKernel,
    /// If there are any, just these parts of the model are super kernels.
    pub scopes: Vec<Scope>,
    /// Times the cost model's best candidates whenever it compiles, and remembers the winners in
    /// [`tuning_cache`](crate::tuning_cache). The flag `enable-tuning-mode` does the same.
    pub tune: bool,
    /// Runs kernels in the interpreter, which is slow, checks every access, and can stand in for any target.
    pub interpret: bool,
    /// Which function of an MLIR file to take.
    pub entry: Entry,
    /// The options of `bishengir-compile`.
    pub flags: Flags,
    /// The warps that run an instance of a kernel on a GPU, as Triton's `num_warps`.
    pub warps: Option<usize>,
    /// The most buffers for each operand of a kernel's product on a GPU, as Triton's `num_stages`.
    pub stages: Option<usize>,
    /// The NPU that [`Model::hfusion`](crate::Model::hfusion) writes for, such as `Ascend910B1`.
    pub npu: Option<String>,
}

impl Options {
    /// Chooses a target by its name: `cpu`, `avx512`, `avx2`, `portable`, `sm_NN` from `sm_80` on, or `Ascend` and a
    /// chip's name.
    pub fn set_target(&mut self, name: &str) -> Result<()> {
        self.target = Target::ALL.into_iter().find(|target| target.name == name);
        let capability = name
            .strip_prefix("sm_")
            .and_then(|rest| rest.trim_end_matches(['a', 'f']).parse().ok());
        // Hopper's own instructions run on no other card, and every later card runs Ampere's.
        self.architecture = match capability {
            Some(90) => Some(Architecture::Sm90a),
            Some(80..200) => Some(Architecture::Sm80),
            _ => None,
        };
        let is_chip = |chip: &str| {
            chip.starts_with(|first: char| first.is_ascii_digit())
                && chip.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        self.npu = name.strip_prefix("Ascend").is_some_and(is_chip).then(|| name.to_owned());
        if name != "cpu"
            && self.target.is_none()
            && self.architecture.is_none()
            && self.npu.is_none()
        {
            return Err(Error::invalid(format!(
                "there is no target '{name}': expected cpu, avx512, avx2, portable, sm_80 or later, or a name like Ascend910B1"
            )));
        }
        Ok(())
    }

    pub(crate) fn accelerator(&self) -> Result<Option<Accelerator>> {
        match (self.device, self.architecture) {
            (Device::Cpu, Some(architecture)) => {
                Err(Error::invalid(format!("target {} needs the device cuda", architecture.name())))
            }
            (Device::Cpu, None) => Ok(None),
            (Device::Cuda(_), None) if let Some(target) = self.target => {
                Err(Error::invalid(format!("target {} needs the device cpu", target.name)))
            }
            (Device::Cuda(_), architecture) if self.interpret => Ok(Some(Accelerator::imagined(
                architecture.unwrap_or(Architecture::Sm90a),
                self.precision,
            ))),
            (Device::Cuda(number), architecture) => {
                Accelerator::open(number, architecture, self.precision).map(Some)
            }
        }
    }

    pub(crate) fn is_tuned(&self) -> Result<bool> {
        match self.flags.enable_tuning_mode {
            Some(false) if self.tune => {
                Err(Error::invalid("tuning is asked for, but enable-tuning-mode is off"))
            }
            mode => Ok(mode.unwrap_or(self.tune)),
        }
    }

    pub(crate) fn thread_count(&self) -> Result<usize> {
        match self.threads {
            Some(0) => Err(Error::invalid("the number of threads must be at least 1")),
            Some(threads) => Ok(threads.min(Topology::get().threads)),
            None => Ok(Topology::get().cores),
        }
    }

    pub(crate) fn backend(&self) -> Result<Backend> {
        self.flags.check()?;
        Ok(match (self.interpret, self.target) {
            (false, target) => Backend::native(target)?,
            (true, Some(target)) => Backend::Interpreter(target),
            (true, None) => Backend::Interpreter(Backend::native(None)?.target()),
        })
    }

    pub(crate) fn compiler(&self, source: Source) -> Result<Compiler> {
        let (backend, mut accelerator, mut threads) =
            (self.backend()?, self.accelerator()?, self.thread_count()?);
        match (self.flags.blocks().and_then(NonZeroUsize::new), &mut accelerator) {
            (Some(blocks), Some(own)) => {
                *own = own.with_multiprocessors(blocks.min(own.multiprocessors()))
            }
            (Some(blocks), None) => threads = threads.min(blocks.get()),
            (None, _) => {}
        }
        let weaving = Weaving { mode: self.super_kernel, scopes: self.scopes.clone() };
        let compiler =
            Compiler::with_choices(source, backend, accelerator, threads, self.precision, weaving);
        let compiler = compiler.with_tuning(self.flags.tuning());
        Ok(if self.is_tuned()? { compiler.with_timing(crate::tuning_cache()) } else { compiler })
    }
}
