//! From a function in MLIR to a model or a kernel.

use seamweld_compiler::Source;
use seamweld_mlir::{Function, Kind, Strictness};

use crate::{Error, Flags, Kernel, Loaded, Model, Options, Result};

impl Loaded {
    pub(crate) fn from_mlir(mut function: Function, options: &Options) -> Result<Self> {
        if let Some(is_triton) = options.flags.enable_triton_kernel_compile {
            function.set_convention(is_triton)?;
        }
        check_kind(&function, &options.flags)?;
        let mut notes = Vec::new();
        if !function.others().is_empty() {
            notes.push(format!(
                "taking '{}'; the other entries are {}",
                function.name(),
                function.others().join(", ")
            ));
        }
        if function.is_kernel() {
            return Kernel::new(function, notes, options).map(|kernel| Self::Kernel(kernel.into()));
        }
        let strictness = Strictness {
            refuses_implicit_broadcast: options.flags.ensure_no_implicit_broadcast == Some(true),
            keeps_symbols_apart: options.flags.enable_symbol_analysis == Some(false),
        };
        let [inputs, outputs] = function.ports()?;
        let source = Source::Importer(Box::new(move |shapes, oracle| {
            function.graph(shapes, strictness, oracle)
        }));
        let mut model = Model::new(source, inputs, outputs, options)?;
        model.notes.extend(notes);
        Ok(Self::Model(model.into()))
    }
}

fn check_kind(function: &Function, flags: &Flags) -> Result<()> {
    let refusal = match function.kind() {
        Kind::Torch if flags.enable_torch_compile == Some(false) => {
            "is in the Torch dialect, but enable-torch-compile is off"
        }
        _ if flags.disable_hivm_tensor_compile == Some(true) && function.has_tensors() => {
            "works on tensors, but disable-hivm-tensor-compile demands memrefs"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("'{}' {refusal}", function.name())))
}
