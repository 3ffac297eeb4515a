//! A loaded model: what it declares, and what can be done with it for given shapes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use seamweld_compiler::Compiler;
use seamweld_graph::{ErrorKind, Graph, swm};
use smallvec::{SmallVec, smallvec};

use crate::cuda::Card;
use crate::port::{position, quoted};
use crate::{
    Buffer, Call, Contents, Error, Explanation, Flags, Interrupt, Port, Prepared, Result, Stage,
    Tensor, View, write_atomically,
};

/// A model that compiles itself for the shapes that it meets. Any number of threads may use it at once.
///
/// Methods that take `shapes` want one for each input, in the order of [`Model::inputs`].
pub struct Model {
    pub(crate) compiler: Compiler,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) all_outputs: Vec<usize>,
    /// The positions of the inputs and of the outputs, in the order of their names.
    pub(crate) by_name: [Vec<usize>; 2],
    pub(crate) hinted_shapes: Option<Vec<Vec<usize>>>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) flags: Flags,
    pub(crate) npu: Option<String>,
    pub(crate) notes: Vec<String>,
}

impl Model {
    /// Computes every output, in the order of [`Model::outputs`], from inputs given by name.
    pub fn run(&self, inputs: &[(&str, View)]) -> Result<Vec<Tensor>> {
        self.call(inputs).run()
    }

    /// Starts a call that can choose its outputs, write into the caller's memory, be cancelled, verified or profiled.
    pub fn call<'a>(&'a self, inputs: &'a [(&'a str, View<'a>)]) -> Call<'a> {
        Call::new(self, inputs)
    }

    /// What a call must supply.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a call can ask for.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The keys and values that the model's author attached to it.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// What its user should know, such as which options do nothing.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Refuses a call that brings no memory for its results, if `enable-manage-host-resources` is off.
    #[inline]
    pub fn check_may_allocate(&self) -> Result<()> {
        match self.flags.enable_manage_host_resources {
            Some(false) => Err(Error::invalid(
                "enable-manage-host-resources is off, so the caller must pass the outputs",
            )),
            _ => Ok(()),
        }
    }

    /// The shapes that a built or saved graph was made for.
    pub fn hinted_shapes(&self) -> Option<&[Vec<usize>]> {
        self.hinted_shapes.as_deref()
    }

    /// The most threads that a call uses.
    pub fn threads(&self) -> usize {
        self.compiler.machine().threads
    }

    /// The name of the instruction set that kernels are made for.
    pub fn target(&self) -> &'static str {
        self.compiler.target()
    }

    /// The GPU that calls run on, if they do.
    pub fn card(&self) -> Option<&'static Card> {
        self.compiler.accelerator()?.card
    }

    /// `bytes` zeros on the model's device, for [`Prepared::run_in`].
    pub fn zeros(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::zeros(self.card(), bytes)?)
    }

    /// How many plans have been compiled. A shape that passes an earlier plan's guards adds none.
    pub fn plans_built(&self) -> usize {
        self.compiler.plans_built()
    }

    /// The position of the input with this name.
    pub fn input_position(&self, name: &str) -> Result<usize> {
        position(&self.inputs, &self.by_name[0], "input", name)
    }

    /// The position of the output with this name.
    pub fn output_position(&self, name: &str) -> Result<usize> {
        position(&self.outputs, &self.by_name[1], "output", name)
    }

    /// Puts something named for each input into the model's order. Every input must be named, once.
    pub fn arrange<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<impl Iterator<Item = T>> {
        let mut arranged: SmallVec<[Option<T>; 8]> = smallvec![];
        arranged.resize_with(self.inputs.len(), || None);
        for (name, item) in named {
            if arranged[self.input_position(name.as_ref())?].replace(item).is_some() {
                return Err(Error::invalid(format!("input '{}' is given twice", name.as_ref())));
            }
        }
        let missing = self
            .inputs
            .iter()
            .zip(&arranged)
            .filter(|(_, item)| item.is_none())
            .map(|(input, _)| input);
        match missing.collect::<Vec<_>>()[..] {
            [] => Ok(arranged.into_iter().flatten()),
            [input] => Err(Error::invalid(format!(
                "input '{}' is missing; it must be {input}",
                input.name
            ))),
            ref inputs => Err(Error::invalid(format!(
                "inputs {} are missing",
                quoted(inputs.iter().copied())
            ))),
        }
    }

    /// Compiles the model for these shapes, or finds that it has. `outputs` are positions, and `None` means all.
    ///
    /// Calls do this themselves. It serves to compile ahead, to count kernels, and to run with the least overhead.
    pub fn prepare(&self, shapes: &[&[usize]], outputs: Option<&[usize]>) -> Result<Arc<Prepared>> {
        self.prepare_with(shapes, outputs, None)
    }

    /// As [`Model::prepare`]. A model whose shapes or branches depend on data needs the inputs' `contents` too. It
    /// then runs until those are decided, and the result serves these inputs only.
    pub fn prepare_with(
        &self,
        shapes: &[&[usize]],
        outputs: Option<&[usize]>,
        contents: Option<&Contents>,
    ) -> Result<Arc<Prepared>> {
        if let Some(prepared) = self.already_prepared(shapes, outputs) {
            return Ok(prepared);
        }
        self.check_shapes(shapes)?;
        if let Some(npu) = &self.npu {
            return Err(Error::invalid(format!(
                "nothing here can run {npu} code: compile it to HFusion"
            )));
        }
        if self.flags.enable_hivm_compile == Some(false) {
            return Err(Error::invalid("enable-hivm-compile is off, so there is no code to run"));
        }
        if contents.is_some_and(|contents| contents.count() != shapes.len()) {
            return Err(Error::invalid("there must be contents for each shape"));
        }
        self.compiler.prepare_with(shapes, outputs.unwrap_or(&self.all_outputs), contents)
    }

    /// What [`Model::prepare`] would give, if it could do so without compiling or waiting.
    #[inline]
    pub fn already_prepared(
        &self,
        shapes: &[&[usize]],
        outputs: Option<&[usize]>,
    ) -> Option<Arc<Prepared>> {
        self.compiler.recent(shapes, outputs.unwrap_or(&self.all_outputs))
    }

    /// What [`Call::explain`] gives, for something that this model has prepared and the arguments of its `run`.
    pub fn explain(
        &self,
        prepared: &Prepared,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<Explanation> {
        self.compiler.explain(prepared, inputs, outputs, interrupt)
    }

    /// One stage of compiling for these shapes, as text.
    pub fn emit(&self, shapes: &[&[usize]], stage: Stage) -> Result<String> {
        self.check_shapes(shapes)?;
        self.compiler.emit(shapes, stage)
    }

    /// The model's graph for just these shapes, as HFusion MLIR for `bishengir-compile`.
    pub fn hfusion(&self, shapes: &[&[usize]]) -> Result<String> {
        self.check_shapes(shapes)?;
        let (graph, symbols) = self.compiler.graph(shapes)?;
        Ok(seamweld_mlir::hfusion(&graph, &symbols, self.npu.as_deref())?)
    }

    /// Writes the model's graph for these shapes, with its weights and options, as a `.swm` file. Returns what the graph assumes
    /// of its symbols: the file serves all shapes that agree with that.
    pub fn save(&self, shapes: &[&[usize]], path: impl AsRef<Path>) -> Result<Vec<String>> {
        self.check_shapes(shapes)?;
        let (graph, _) = self.compiler.graph(shapes)?;
        save(&graph, &swm::Extras { options: self.flags.words(), kernel: None }, path.as_ref())?;
        Ok(graph
            .guards
            .recorded()
            .iter()
            .map(|guard| guard.named(graph.symbol_names()).to_string())
            .collect())
    }

    fn check_shapes(&self, shapes: &[&[usize]]) -> Result<()> {
        if shapes.len() != self.inputs.len() {
            return Err(Error::invalid(format!(
                "{} shapes are given, but the inputs are {}",
                shapes.len(),
                quoted(&self.inputs)
            )));
        }
        Ok(self
            .inputs
            .iter()
            .zip(shapes)
            .try_for_each(|(input, shape)| input.check_shape(shape))?)
    }
}

pub(crate) fn save(graph: &Graph, extras: &swm::Extras, path: &Path) -> Result<()> {
    write_atomically(path, |file| {
        swm::save(graph, extras, file).map_err(|error| match error.kind() {
            ErrorKind::Io(kind) => kind.into(),
            _ => io::Error::other(error),
        })
    })
}

impl Drop for Model {
    /// What waits in the pool was probably sized for this model.
    fn drop(&mut self) {
        seamweld_device::release_idle_memory();
        self.card().into_iter().for_each(Card::release_idle_memory);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let list = |ports: &[Port]| {
            ports.iter().map(|port| format!("{}: {port}", port.name)).collect::<Vec<_>>().join(", ")
        };
        write!(formatter, "Model({}) -> ({})", list(&self.inputs), list(&self.outputs))
    }
}
