//! The ways to get a model, and the options that it is compiled with.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use seamweld_compiler::{Accelerator, Backend, Compiler, Source, Weaving};
use seamweld_device::Topology;
use seamweld_graph::{Graph, swm};

use crate::{
    Architecture, Axis, Bytes, Device, Error, Model, Port, Precision, Result, Scope, SuperKernel,
    Target, aten,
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
    /// Runs kernels in the interpreter, which is slow, checks every access, and can stand in for any target.
    pub interpret: bool,
}

impl Options {
    /// Chooses the instruction set by its name: `avx512`, `avx2`, `sm_80` or `sm_90a`.
    pub fn set_target(&mut self, name: &str) -> Result<()> {
        self.target = [Target::AVX512, Target::AVX2].into_iter().find(|target| target.name == name);
        self.architecture = [Architecture::Sm80, Architecture::Sm90a]
            .into_iter()
            .find(|architecture| architecture.name() == name);
        if self.target.is_none() && self.architecture.is_none() {
            return Err(Error::invalid(format!(
                "there is no target '{name}': expected avx512, avx2, sm_80 or sm_90a"
            )));
        }
        Ok(())
    }

    fn accelerator(&self) -> Result<Option<Accelerator>> {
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

    fn compiler(&self, source: Source) -> Result<Compiler> {
        let threads = match self.threads {
            Some(0) => return Err(Error::invalid("the number of threads must be at least 1")),
            Some(threads) => threads.min(Topology::get().threads),
            None => Topology::get().cores,
        };
        let backend = match (self.interpret, self.target) {
            (false, target) => Backend::native(target)?,
            (true, Some(target)) => Backend::Interpreter(target),
            (true, None) => Backend::Interpreter(Backend::native(None)?.target()),
        };
        let weaving = Weaving { mode: self.super_kernel, scopes: self.scopes.clone() };
        Ok(Compiler::with_choices(
            source,
            backend,
            self.accelerator()?,
            threads,
            self.precision,
            weaving,
        ))
    }
}

impl Model {
    /// Opens an ONNX or `.swm` file. Its weights are mapped, so the file must not be rewritten in place while the
    /// model lives.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        let mut head = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(swm::MAGIC.len() as u64).read_to_end(&mut head));
        read.map_err(|cause| seamweld_graph::Error::unreadable(path, &cause))?;
        if head == swm::MAGIC || path.extension().is_some_and(|extension| extension == "swm") {
            Self::from_graph(swm::load(path)?, options)
        } else {
            Self::from_onnx(seamweld_onnx::Model::open(path)?, options)
        }
    }

    /// Takes the contents of an ONNX or `.swm` file, without copying them.
    pub fn from_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Self> {
        let bytes = bytes.into();
        if bytes.starts_with(&swm::MAGIC) {
            Self::from_graph(swm::from_bytes(bytes)?, options)
        } else {
            Self::from_onnx(seamweld_onnx::Model::from_bytes(bytes)?, options)
        }
    }

    /// Takes a built graph. It serves every shape that passes the graph's guards.
    pub fn from_graph(graph: Graph, options: &Options) -> Result<Self> {
        graph.verify()?;
        let ports = |ports: &[seamweld_graph::Port]| {
            ports.iter().map(|port| Port::of_graph(&graph, port)).collect()
        };
        let hinted = |input: &seamweld_graph::Port| {
            graph.shape(input.value).iter().map(|size| graph.guards.hint(size) as usize).collect()
        };
        Ok(Self {
            inputs: ports(graph.inputs()),
            outputs: ports(graph.outputs()),
            all_outputs: (0..graph.outputs().len()).collect(),
            hinted_shapes: Some(graph.inputs().iter().map(hinted).collect()),
            metadata: graph.metadata.clone(),
            compiler: options.compiler(Source::Graph(Arc::new(graph)))?,
        })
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
        let (compiler, all_outputs) =
            (options.compiler(Source::Importer(Box::new(import)))?, (0..outputs.len()).collect());
        Ok(Self {
            inputs,
            outputs,
            all_outputs,
            hinted_shapes: None,
            metadata: <_>::default(),
            compiler,
        })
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

    fn from_onnx(model: seamweld_onnx::Model, options: &Options) -> Result<Self> {
        Ok(Self {
            inputs: model.inputs().iter().map(onnx_port).collect(),
            outputs: model.outputs().iter().map(onnx_port).collect(),
            all_outputs: (0..model.outputs().len()).collect(),
            hinted_shapes: None,
            metadata: model.metadata().clone(),
            compiler: options.compiler(Source::Importer(Box::new(move |shapes, oracle| {
                model.import(shapes, oracle)
            })))?,
        })
    }
}

fn onnx_port(port: &seamweld_onnx::Port) -> Port {
    let axis = |dimension: &seamweld_onnx::Dim| match dimension {
        seamweld_onnx::Dim::Fixed(length) => Axis::Fixed(*length),
        seamweld_onnx::Dim::Named(name) => Axis::Named(name.clone()),
        seamweld_onnx::Dim::Unknown => Axis::Unknown,
    };
    let shape = port.dims.as_ref().map(|dimensions| dimensions.iter().map(axis).collect());
    Port { name: port.name.clone(), dtype: port.dtype, shape }
}
