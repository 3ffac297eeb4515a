//! The ways to get a model or a kernel.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use seamweld_compiler::Source;
use seamweld_graph::{Graph, swm};
use seamweld_mlir::Function;

use crate::port::by_name;
use crate::{Bytes, Device, Entry, Error, Kernel, Model, Options, Port, Result, aten};

/// How much of a file tells what it is.
const HEAD_BYTES: usize = 256;

/// What a file holds.
pub enum Loaded {
    /// A graph, which gives new tensors.
    Model(Box<Model>),
    /// A kernel, which writes into buffers.
    Kernel(Box<Kernel>),
}

impl Loaded {
    /// Opens an ONNX, MLIR, TTIR or `.swm` file.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let (path, mut head) = (path.as_ref(), Vec::new());
        let read =
            File::open(path).and_then(|file| file.take(HEAD_BYTES as u64).read_to_end(&mut head));
        read.map_err(|cause| seamweld_graph::Error::unreadable(path, &cause))?;
        let extension =
            path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        if head.starts_with(&swm::MAGIC) || extension == "swm" {
            Self::from_swm(swm::load(path)?, options)
        } else if matches!(extension, "mlir" | "ttir") || extension != "onnx" && is_text(&head) {
            Self::from_mlir(Function::open(path, &options.entry)?, options)
        } else {
            Self::from_onnx(seamweld_onnx::Model::open(path)?, options)
        }
    }

    /// Takes the contents of such a file. Weights are not copied.
    pub fn from_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Self> {
        let bytes = bytes.into();
        if bytes.starts_with(&swm::MAGIC) {
            Self::from_swm(swm::from_bytes(bytes)?, options)
        } else if is_text(&bytes[..bytes.len().min(HEAD_BYTES)]) {
            Self::from_mlir(Function::parse("<text>", bytes.into(), &options.entry)?, options)
        } else {
            Self::from_onnx(seamweld_onnx::Model::from_bytes(bytes)?, options)
        }
    }

    fn from_swm((graph, extras): (Graph, swm::Extras), options: &Options) -> Result<Self> {
        let options = &Options { flags: options.flags.over(&extras.options)?, ..options.clone() };
        let Some(swm::Kernel { text, entry }) = extras.kernel else {
            return Ok(Self::Model(Model::from_graph(graph, options)?.into()));
        };
        let entry = Entry { name: Some(entry), split: None };
        Self::from_mlir(Function::parse("<saved kernel>", text.into(), &entry)?, options)
    }

    fn from_onnx(onnx: seamweld_onnx::Model, options: &Options) -> Result<Self> {
        let (inputs, outputs) = (onnx.inputs().to_vec(), onnx.outputs().to_vec());
        let metadata = onnx.metadata().clone();
        let source = Source::Importer(Box::new(move |shapes, oracle| onnx.import(shapes, oracle)));
        let mut model = Model::new(source, inputs, outputs, options)?;
        model.metadata = metadata;
        Ok(Self::Model(model.into()))
    }

    fn model(self) -> Result<Model> {
        match self {
            Self::Model(model) => Ok(*model),
            Self::Kernel(kernel) => Err(Error::invalid(format!(
                "'{}' writes into buffers: open it as a Kernel, not as a model",
                kernel.program().name
            ))),
        }
    }
}

/// Whether a file that starts so is MLIR. ONNX has control characters from its first bytes on.
fn is_text(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    let starts = ["//", "#", "!", "\"", "module", "builtin.", "func.", "tt."];
    let is_plain = !head.contains(|own: char| own.is_control() && !own.is_whitespace());
    is_plain
        && starts
            .iter()
            .any(|start| head.trim_start_matches('\u{feff}').trim_start().starts_with(start))
}

impl Model {
    /// Opens an ONNX, MLIR or `.swm` file. Its weights are mapped, so the file must not be rewritten in place while
    /// the model lives.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Loaded::load(path, options)?.model()
    }

    /// Takes the contents of such a file. Weights are not copied.
    pub fn from_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Self> {
        Loaded::from_bytes(bytes, options)?.model()
    }

    pub(crate) fn new(
        source: Source,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        options: &Options,
    ) -> Result<Self> {
        let source = match source {
            _ if options.flags.enable_ops_reorder != Some(true) => source,
            Source::Graph(graph) => Source::Graph(graph.breadth_first().into()),
            Source::Importer(import) => Source::Importer(Box::new(move |shapes, oracle| {
                Ok(import(shapes, oracle)?.breadth_first())
            })),
        };
        let idle = options.flags.idle(false, options.device != Device::Cpu);
        Ok(Self {
            compiler: options.compiler(source)?,
            by_name: [by_name(&inputs), by_name(&outputs)],
            inputs,
            all_outputs: (0..outputs.len()).collect(),
            outputs,
            hinted_shapes: None,
            metadata: <_>::default(),
            flags: options.flags.clone(),
            npu: options.npu.clone(),
            notes: idle.into_iter().collect(),
        })
    }

    /// Takes a built graph. It serves every shape that passes the graph's guards.
    pub fn from_graph(graph: Graph, options: &Options) -> Result<Self> {
        graph.verify()?;
        let ports = |ports: &[seamweld_graph::Port]| {
            ports.iter().map(|port| Port::of(&graph, port)).collect()
        };
        let hinted = |input: &seamweld_graph::Port| {
            graph.shape(input.value).iter().map(|size| graph.guards.hint(size) as usize).collect()
        };
        let (inputs, outputs) = (ports(graph.inputs()), ports(graph.outputs()));
        let (shapes, metadata) =
            (graph.inputs().iter().map(hinted).collect(), graph.metadata.clone());
        let mut model = Self::new(Source::Graph(Arc::new(graph)), inputs, outputs, options)?;
        (model.hinted_shapes, model.metadata) = (Some(shapes), metadata);
        Ok(model)
    }

    /// Takes a function that builds a graph with these inputs and outputs for given shapes. It is called again
    /// whenever a call's shapes pass the guards of none of its graphs.
    pub fn from_builder(
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        build: impl Fn(&[Vec<usize>]) -> seamweld_graph::Result<Graph> + Send + Sync + 'static,
        options: &Options,
    ) -> Result<Self> {
        let types = Vec::from_iter(inputs.iter().chain(&outputs).map(|port| port.dtype));
        let import = move |shapes: &[Vec<usize>], _: Option<seamweld_graph::Oracle>| {
            let graph = build(shapes)?;
            let built =
                graph.inputs().iter().chain(graph.outputs()).map(|port| graph.dtype(port.value));
            seamweld_graph::ensure!(
                built.eq(types.iter().copied()),
                "the graph does not have the declared types"
            );
            Ok(graph)
        };
        Self::new(Source::Importer(Box::new(import)), inputs, outputs, options)
    }

    /// Takes a program of PyTorch's ATen operators. Its outputs are named `out0`, `out1` and so on.
    pub fn from_aten(program: aten::Program, options: &Options) -> Result<Self> {
        let input = |input: &aten::Input| Port {
            name: input.name.clone(),
            dtype: input.dtype,
            shape: None,
        };
        let output = |(index, dtype)| Port { name: format!("out{index}"), dtype, shape: None };
        let outputs = program.output_types()?.into_iter().enumerate().map(output).collect();
        Self::from_builder(
            program.inputs.iter().map(input).collect(),
            outputs,
            move |shapes| program.import(shapes),
            options,
        )
    }
}
