//! A Triton or HIVM kernel: a grid of instances that work in the caller's buffers.

use std::ops::Deref;
use std::path::Path;

use seamweld_compiler::{GridChoices, GridKernel, Synchronisation};
use seamweld_graph::{Graph, swm};
use seamweld_mlir::Function;

use crate::{Axis, Bytes, Error, Flags, Loaded, Options, Parameter, Port, Result, model};

/// A kernel that compiles itself for the launches that it meets. Any number of threads may use it at once.
///
/// Its launches are those of a [`GridKernel`].
pub struct Kernel {
    compiled: GridKernel,
    function: Function,
    flags: Flags,
    notes: Vec<String>,
}

impl Kernel {
    /// Opens an MLIR, TTIR or `.swm` file.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Loaded::load(path, options)?.kernel()
    }

    /// Takes the contents of such a file.
    pub fn from_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Self> {
        Loaded::from_bytes(bytes, options)?.kernel()
    }

    pub(crate) fn new(
        function: Function,
        mut notes: Vec<String>,
        options: &Options,
    ) -> Result<Self> {
        let (flags, program, accelerator) =
            (options.flags.clone(), function.program()?, options.accelerator()?);
        let omits_barriers =
            flags.disable_hivm_auto_inject_sync == Some(true) && accelerator.is_some();
        let synchronisation = match flags.enable_hivm_inject_barrier_all_sync {
            Some(true) => Synchronisation::Everywhere,
            _ if omits_barriers && program.has_barriers() => Synchronisation::Own,
            _ => Synchronisation::WhereNeeded,
        };
        if omits_barriers && !program.has_barriers() {
            notes.push(
                "disable-hivm-auto-inject-sync is ignored: the kernel has no barriers of its own"
                    .into(),
            );
        }
        notes.extend(flags.idle(true, accelerator.is_some()));
        if options.tune && accelerator.is_none() {
            notes.push(
                "a kernel has only one schedule on a CPU, so there is nothing to tune".into(),
            );
        }
        let choices = GridChoices {
            warps: options.warps,
            stages: if flags.enable_auto_multi_buffer == Some(false) {
                Some(1)
            } else {
                options.stages
            },
            synchronisation,
            may_retry: flags.enable_tuning_mode != Some(false),
            may_run: flags.enable_hivm_compile != Some(false),
        };
        let compiled = GridKernel::new(
            program,
            options.backend()?,
            accelerator,
            options.thread_count()?,
            choices,
        );
        let compiled = if options.is_tuned()? { compiled.with_timing() } else { compiled };
        Ok(Self { compiled, function, flags, notes })
    }

    /// The same with these names for its parameters, which errors then use.
    pub fn with_names(self, names: Vec<String>) -> Self {
        Self { compiled: self.compiled.with_names(names), ..self }
    }

    /// What a launch must supply, in order. A number has no axes.
    pub fn inputs(&self) -> Vec<Port> {
        let port = |parameter: &Parameter| {
            let axes = parameter
                .shape
                .iter()
                .flatten()
                .map(|length| length.map_or(Axis::Unknown, Axis::Fixed));
            Port {
                name: parameter.name.clone(),
                dtype: parameter.dtype,
                shape: Some(axes.collect()),
            }
        };
        self.program().parameters.iter().map(port).collect()
    }

    /// The grid of a launch that names none: `block-dim` instances, or one.
    pub fn default_grid(&self) -> [usize; 3] {
        [self.flags.blocks().unwrap_or(1), 1, 1]
    }

    /// The function's arguments that a launch supplies itself. Each has its axis, if it is a length of the grid.
    pub fn supplied(&self) -> Vec<(String, Option<usize>)> {
        self.function.supplied()
    }

    /// What its user should know, such as which options do nothing.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Writes it and its options as a `.swm` file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let kernel = swm::Kernel {
            text: self.function.text().to_owned(),
            entry: self.function.name().to_owned(),
        };
        let extras = swm::Extras { options: self.flags.words(), kernel: Some(kernel) };
        model::save(&Graph::new(), &extras, path.as_ref())
    }
}

impl Deref for Kernel {
    type Target = GridKernel;

    fn deref(&self) -> &GridKernel {
        &self.compiled
    }
}

impl Loaded {
    fn kernel(self) -> Result<Kernel> {
        match self {
            Self::Kernel(kernel) => Ok(*kernel),
            Self::Model(_) => Err(Error::invalid(
                "this is a function on tensors: open it as a model, not as a Kernel",
            )),
        }
    }
}
