//! What a model declares of its inputs and outputs, and the errors for calls that contradict it.

use std::fmt::{self, Display};

use seamweld_graph::{Graph, Size};

use crate::{DType, Error, Result};

/// One input or output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its axes, unless the model leaves even their number open.
    pub shape: Option<Vec<Axis>>,
}

/// The declared length of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Always this.
    Fixed(usize),
    /// A symbol such as `batch`, or an expression of symbols.
    Named(String),
    /// Anything.
    Unknown,
}

impl Port {
    pub(crate) fn of_graph(graph: &Graph, port: &seamweld_graph::Port) -> Self {
        let axis = |size: &Size| match size.as_constant() {
            Some(length) => Axis::Fixed(length as usize),
            None => Axis::Named(size.named(graph.symbol_names()).to_string()),
        };
        let shape = graph.shape(port.value).iter().map(axis).collect();
        Self { name: port.name.clone(), dtype: graph.dtype(port.value), shape: Some(shape) }
    }

    /// The error for giving this input elements of the type `found`.
    pub fn wrong_type(&self, found: impl Display) -> Error {
        Error::invalid(format!("input '{}' must be {self}, but its type is {found}", self.name))
    }

    pub(crate) fn check_shape(&self, shape: &[usize]) -> Result<()> {
        let fits = |(axis, &length): (&Axis, &usize)| !matches!(axis, Axis::Fixed(fixed) if *fixed != length);
        match &self.shape {
            Some(axes) if axes.len() != shape.len() || !axes.iter().zip(shape).all(fits) => {
                Err(Error::invalid(format!(
                    "input '{}' must be {self}, but its shape is {shape:?}",
                    self.name
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The positions of ports, in the order of their names.
pub(crate) fn by_name(ports: &[Port]) -> Vec<usize> {
    let mut positions = Vec::from_iter(0..ports.len());
    positions.sort_by_key(|position| &ports[*position].name);
    positions
}

/// The position of the first port with this name. `role` is "input" or "output".
pub(crate) fn position(ports: &[Port], by_name: &[usize], role: &str, name: &str) -> Result<usize> {
    /// Comparing this many names costs less than ordering a few.
    const FEW: usize = 16;
    let skipped = if ports.len() > FEW {
        by_name.partition_point(|own| *ports[*own].name < *name)
    } else {
        0
    };
    by_name[skipped..].iter().copied().find(|own| ports[*own].name == name).ok_or_else(|| {
        Error::invalid(format!(
            "the model has no {role} '{name}'; its {role}s are {}",
            quoted(ports)
        ))
    })
}

pub(crate) fn quoted<'a>(ports: impl IntoIterator<Item = &'a Port>) -> String {
    let names: Vec<_> = ports.into_iter().map(|port| format!("'{}'", port.name)).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

/// Prints the type and shape, as in `f32[batch, 768]`.
impl Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let dtype = self.dtype;
        match &self.shape {
            Some(axes) => write!(
                formatter,
                "{dtype}[{}]",
                axes.iter().map(Axis::to_string).collect::<Vec<_>>().join(", ")
            ),
            None => write!(formatter, "{dtype}[...]"),
        }
    }
}

impl Display for Axis {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(formatter),
            Self::Named(name) => name.fmt(formatter),
            Self::Unknown => formatter.write_str("?"),
        }
    }
}
