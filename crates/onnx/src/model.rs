//! A decoded model, and what it declares about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use bytes::Bytes;
use hashbrown::HashMap;
use prost::Message;
use seamweld_graph::{
    Axis, DType, Declaration, Error, Graph, Literal, MappedFile, Oracle, Result, Size, Tensor,
    ensure, refuse_lfs_pointer,
};

use crate::import::Importer;
use crate::program::Program;
use crate::proto::{self, text};
use crate::weights::{Weights, element_type};

/// The length tried for free axes when an output's type must be inferred. Most strides divide it.
const TRIAL_LENGTH: usize = 64;

/// An ONNX model, checked as far as that is possible without input shapes.
pub struct Model {
    program: Program,
    inputs: Vec<Declaration>,
    outputs: Vec<Declaration>,
    metadata: BTreeMap<String, String>,
}

impl Model {
    /// Maps the model at `path`, and any external data beside it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = MappedFile::open(path)?;
        Self::decode(file.bytes(), Weights::beside(path, file))
            .map_err(|error| error.within(path.display()))
    }

    /// Reads a model that has no external data. Its weights share `bytes`.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        Self::decode(bytes, Weights::default())
    }

    /// The inputs that a caller must give. Those that have an initializer are constants.
    pub fn inputs(&self) -> &[Declaration] {
        &self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Declaration] {
        &self.outputs
    }

    /// The model's own entries, and those of `producer_name`, `producer_version`, `domain`,
    /// `model_version`, `description` and `graph_name` that it gives.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Builds the graph for inputs of these shapes, with a symbol for each axis that is not fixed.
    /// It serves all other shapes that pass its guards. A shape or a branch that depends on data needs an `oracle`.
    pub fn import(&self, input_shapes: &[Vec<usize>], oracle: Option<Oracle>) -> Result<Graph> {
        let graph = self.build(input_shapes, oracle)?;
        for (Declaration { name, dtype, .. }, port) in self.outputs.iter().zip(graph.outputs()) {
            let found = graph.dtype(port.value);
            ensure!(found == *dtype, "output '{name}' is declared as {dtype}, but is {found}");
        }
        let mut graph = graph.pruned()?;
        graph.guard_against_overflow()?;
        Ok(graph)
    }

    fn decode(bytes: Bytes, mut weights: Weights) -> Result<Self> {
        refuse_lfs_pointer(&bytes)?;
        ensure!(!bytes.is_empty(), "the file is empty");
        proto::MODEL.check(&bytes)?;
        let foreign = "this is not an ONNX model, or it is truncated";
        let model = proto::Model::decode(bytes)
            .map_err(|cause| Error::invalid(format!("{foreign} ({cause})")))?;
        let graph = model
            .graph
            .as_ref()
            .ok_or_else(|| Error::invalid(format!("{foreign} (it has no graph)")))?;
        ensure!(!model.opset_import.is_empty(), "{foreign} (it names no opset)");
        ensure!(!graph.output.is_empty(), "the model has no outputs");

        let (program, inputs) = Program::resolve(&model, graph, &mut weights)?;
        let describe = |role: &str, info: &proto::ValueInfo, inferred| {
            declaration(info, inferred)
                .map_err(|error| error.within(format_args!("{role} '{}'", text(&info.name))))
        };
        let inputs =
            inputs.into_iter().map(|info| describe("input", info, None)).collect::<Result<_>>()?;
        let mut result =
            Self { program, inputs, outputs: Vec::new(), metadata: metadata(&model, graph) };
        let untyped = graph.output.iter().find(|info| !is_typed(info)).map(|info| {
            let place = format_args!(
                "output '{}' is no tensor of a declared type, and inferring one from guessed input shapes failed",
                text(&info.name)
            );
            result.trial_import().map_err(|error| error.within(place))
        });
        let trial = untyped.transpose()?;
        for (position, info) in graph.output.iter().enumerate() {
            let inferred = trial.as_ref().map(|graph| graph.dtype(graph.outputs()[position].value));
            result.outputs.push(describe("output", info, inferred)?);
        }
        Ok(result)
    }

    fn trial_import(&self) -> Result<Graph> {
        let length = |axis: &Axis| axis.fixed().unwrap_or(TRIAL_LENGTH);
        let shape = |input: &Declaration| input.shape.iter().flatten().map(length).collect();
        let ones = |graph: &Graph, value| {
            let shape = Vec::from_iter(
                graph.shape(value).iter().map(|size| graph.guards.hint(size) as usize),
            );
            let one = Literal::from_i64(graph.dtype(value), 1);
            Tensor::from_bits(
                one.dtype,
                &shape,
                std::iter::repeat_n(one.bits, shape.iter().product()),
            )
        };
        self.build(&Vec::from_iter(self.inputs.iter().map(shape)), Some(&ones))
    }

    fn build(&self, input_shapes: &[Vec<usize>], oracle: Option<Oracle>) -> Result<Graph> {
        let (expected, found) = (self.inputs.len(), input_shapes.len());
        ensure!(expected == found, "the model has {expected} inputs, but {found} shapes are given");
        let mut graph = Graph::new();
        graph.metadata = self.metadata.clone();
        let mut named = HashMap::new();
        for (input, lengths) in self.inputs.iter().zip(input_shapes) {
            let shape = sizes(input, lengths, &mut graph, &mut named)?;
            graph.input(&input.name, input.dtype, &shape)?;
        }
        Importer::run(&self.program, graph, oracle)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut model = formatter.debug_struct("Model");
        model.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

fn is_typed(info: &proto::ValueInfo) -> bool {
    let tensor = info.r#type.as_ref().and_then(|declared| declared.tensor_type.as_ref());
    tensor.is_some_and(|tensor| tensor.elem_type != 0)
}

fn metadata(model: &proto::Model, graph: &proto::Graph) -> BTreeMap<String, String> {
    let fields = [
        ("producer_name", &model.producer_name),
        ("producer_version", &model.producer_version),
        ("domain", &model.domain),
        ("description", &model.doc_string),
        ("graph_name", &graph.name),
    ];
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let version = (model.model_version != 0)
        .then(|| ("model_version".into(), model.model_version.to_string()));
    let own = model
        .metadata_props
        .iter()
        .map(|entry| (text(&entry.key).into(), text(&entry.value).into()));
    given.map(|(key, value)| (key.into(), text(value).into())).chain(version).chain(own).collect()
}

fn declaration(info: &proto::ValueInfo, inferred: Option<DType>) -> Result<Declaration> {
    let tensor = info.r#type.as_ref().and_then(|declared| declared.tensor_type.as_ref());
    let dtype = match tensor.filter(|_| is_typed(info)) {
        Some(tensor) => element_type(tensor.elem_type.into())?,
        None => {
            inferred.ok_or_else(|| Error::unsupported("it must be a tensor of a declared type"))?
        }
    };
    let axis = |dim: &proto::Dimension| match dim.dim_value.map(usize::try_from) {
        Some(Ok(length)) => Axis::Fixed(length),
        _ if dim.dim_param.is_empty() => Axis::Unknown,
        _ => Axis::Named(text(&dim.dim_param).into()),
    };
    let shape =
        tensor.and_then(|tensor| Some(tensor.shape.as_ref()?.dim.iter().map(axis).collect()));
    Ok(Declaration { name: text(&info.name).into(), dtype, shape })
}

/// The sizes of an input that has these lengths, with any new symbols added to `graph`, and to `named`. Axes of one
/// name share a symbol only if their lengths agree.
fn sizes(
    input: &Declaration,
    lengths: &[usize],
    graph: &mut Graph,
    named: &mut HashMap<String, Size>,
) -> Result<Vec<Size>> {
    input.check_shape(lengths)?;
    let size = |(axis, &length): (usize, &usize)| {
        let hint = i64::try_from(length).unwrap_or(i64::MAX);
        let shared = match input.shape.as_ref().map(|axes| &axes[axis]) {
            Some(Axis::Fixed(_)) => return hint.into(),
            Some(Axis::Named(name)) => {
                Some(named.entry_ref(name).or_insert_with(|| graph.symbol(name, hint)).clone())
            }
            _ => None,
        };
        let shared = shared.filter(|first| graph.guards.hint(first) == hint);
        shared.unwrap_or_else(|| graph.symbol(format!("{}.{axis}", input.name), hint))
    };
    Ok(lengths.iter().enumerate().map(size).collect())
}
