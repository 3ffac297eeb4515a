//! The arguments that say which call of a model or a kernel is meant.

use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use seamweld::{Model, Options, SuperKernel, Tensor, View};

use crate::output::note;
use crate::{ModelArguments, inputs, launch, npz, one_of};

#[derive(Args)]
pub struct CallArguments {
    #[command(flatten)]
    pub model: ModelArguments,
    /// An array for each input, by name [default: seeded random ones].
    #[arg(long, value_name = "IN.npz", conflicts_with = "shapes")]
    pub inputs: Option<PathBuf>,
    /// The seed of the random inputs.
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "inputs")]
    pub seed: u64,
    #[command(flatten)]
    pub launch: launch::Arguments,
    /// Times the cost model's best candidates, and remembers the winners for this device.
    #[arg(long)]
    tune: bool,
    /// Whether launches are woven into a super kernel. The modes after `off` are for debugging.
    #[arg(long, value_name = "MODE", default_value = "auto")]
    #[arg(value_parser = one_of::<SuperKernel>(&SuperKernel::ALL.map(|(name, _)| name)))]
    super_kernel: SuperKernel,
    /// Saves the times of a call's tasks as a Chrome trace.
    #[arg(long, value_name = "TRACE.json")]
    pub trace: Option<PathBuf>,
    /// Runs kernels in the interpreter, which is slow and checks every access.
    #[arg(long)]
    interpret: bool,
}

impl CallArguments {
    pub fn options(&self) -> Result<Options> {
        let mut options = Options {
            super_kernel: self.super_kernel,
            tune: self.tune,
            ..self.model.options(self.interpret)?
        };
        // This command is the caller, and has memory for the results either way.
        options.flags.enable_manage_host_resources =
            options.flags.enable_manage_host_resources.map(|_| true);
        Ok(options)
    }

    /// Refuses a trace and the file of another `option` that would replace the model, or each other.
    pub fn check_outputs(&self, (option, output): (&str, Option<&Path>)) -> Result<()> {
        self.model.check_output(output)?;
        self.model.check_output(self.trace.as_deref())?;
        if let (Some(output), Some(trace)) = (output, &self.trace) {
            let is_shared = path::absolute(output)? == path::absolute(trace)?;
            ensure!(!is_shared, "{option} and --trace both name {}", trace.display());
        }
        Ok(())
    }

    /// The inputs of a model, by name.
    pub fn tensors(&self, model: &Model) -> Result<Vec<(String, Tensor)>> {
        ensure!(self.launch.is_empty(), "--grid and --value are only for kernels");
        model.notes().iter().for_each(|text| note(text));
        if let Some(path) = &self.inputs {
            return npz::read(path);
        }
        let shapes = inputs::choose_shapes(model, &self.model.shapes)?;
        note(&format!(
            "no --inputs, so using random ones (seed {}): {}",
            self.seed,
            inputs::describe(model.inputs(), &shapes)
        ));
        let mut random = fastrand::Rng::with_seed(self.seed);
        let inputs = model.inputs().iter().zip(shapes);
        inputs
            .map(|(input, shape)| {
                Ok((input.name.clone(), inputs::random_tensor(input, shape, &mut random)?))
            })
            .collect()
    }
}

pub fn views(tensors: &[(String, Tensor)]) -> Vec<(&str, View<'_>)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.into())).collect()
}
