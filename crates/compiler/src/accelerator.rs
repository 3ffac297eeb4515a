//! The GPU that plans are made for.

use std::num::NonZeroUsize;
use std::sync::Arc;

use seamweld_device::cuda::{Card, Function};
use seamweld_kernel::Kernel;
use seamweld_ptx::{Architecture, Parameters};
use seamweld_runtime::{Bundle, CardCode, Code};
use seamweld_schedule::{Gpu, Precision};

use crate::error::unsupported;
use crate::{Result, RunError};

const ENTRY: &str = "seamweld";

/// A GPU: a real one, or one that the interpreter stands in for.
#[derive(Clone, Copy)]
pub struct Accelerator {
    /// The instructions that its kernels use.
    pub architecture: Architecture,
    /// The card, if it is real.
    pub card: Option<&'static Card>,
    pub(crate) gpu: Gpu,
}

impl Accelerator {
    /// The card with this number, using `architecture` or else the best that it has.
    pub fn open(
        number: usize,
        architecture: Option<Architecture>,
        precision: Precision,
    ) -> Result<Self> {
        let card = Card::open(number).map_err(RunError::from)?;
        let best = if card.capability == (9, 0) { Architecture::Sm90a } else { Architecture::Sm80 };
        let architecture = architecture.unwrap_or(best);
        if architecture != best && architecture != Architecture::Sm80 {
            return Err(unsupported(format!(
                "{} cannot run {} code",
                card.name,
                architecture.name()
            )));
        }
        let limits = Self::imagined(architecture, precision).gpu;
        let gpu = Gpu {
            multiprocessors: card.multiprocessors,
            shared_bytes: card.shared_bytes,
            ..limits
        };
        Ok(Self { architecture, card: Some(card), gpu })
    }

    /// The limits of an A100 or an H100, with no card behind them.
    pub fn imagined(architecture: Architecture, precision: Precision) -> Self {
        let (multiprocessors, shared_bytes) = match architecture {
            Architecture::Sm80 => (108, 163 << 10),
            Architecture::Sm90a => (132, 227 << 10),
        };
        let (has_fetches, overlaps_launches) =
            (architecture.has_fetches(), architecture.overlaps_launches());
        Self {
            architecture,
            card: None,
            gpu: Gpu { multiprocessors, shared_bytes, has_fetches, overlaps_launches, precision },
        }
    }

    /// How many multiprocessors its plans count on.
    pub fn multiprocessors(self) -> NonZeroUsize {
        NonZeroUsize::new(self.gpu.multiprocessors).unwrap_or(NonZeroUsize::MIN)
    }

    /// The same, but its plans count on only so many multiprocessors.
    pub fn with_multiprocessors(self, multiprocessors: NonZeroUsize) -> Self {
        Self { gpu: Gpu { multiprocessors: multiprocessors.get(), ..self.gpu }, ..self }
    }

    /// The PTX of a super kernel.
    pub(crate) fn woven_module(self, bundle: &Bundle, kernels: &[Kernel]) -> String {
        seamweld_ptx::module([], self.architecture) + &self.woven_entry(ENTRY, bundle, kernels)
    }

    pub(crate) fn woven_entry(self, name: &str, bundle: &Bundle, kernels: &[Kernel]) -> String {
        let members = Vec::from_iter(bundle.kernels.iter().map(|kernel| &kernels[*kernel]));
        seamweld_ptx::super_kernel(name, &members, bundle.threads, self.architecture)
    }

    pub(crate) fn compile_woven(
        card: &'static Card,
        ptx: &str,
        threads: usize,
    ) -> Result<Function> {
        Ok(card
            .enter()
            .and_then(|current| current.compile(ptx, ENTRY, threads, false))
            .map_err(RunError::from)?)
    }

    /// Has the driver of `card` compile the kernel of a block of `threads`.
    pub(crate) fn compile(
        self,
        card: &'static Card,
        kernel: &Kernel,
        threads: usize,
    ) -> Result<Code> {
        let ptx = seamweld_ptx::module([(ENTRY, kernel)], self.architecture);
        let may_start_early = self.architecture.overlaps_launches();
        let function =
            card.enter().and_then(|current| current.compile(&ptx, ENTRY, threads, may_start_early));
        let parameters @ Parameters { buffers, arguments } = Parameters::of(kernel);
        let views = kernel.views().into_iter().enumerate();
        Ok(Code::Card(Arc::new(CardCode {
            function: function.map_err(RunError::from)?,
            counts: [buffers, arguments],
            views: views.map(|(number, view)| (parameters.map_start(number), view)).collect(),
        })))
    }
}
