//! What a model declares of its inputs and outputs, and the errors for calls that contradict it.

use std::fmt::{self, Display};

use crate::{DType, Error, Graph, Port, Result, Size};

/// One input or output of a model, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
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

impl Declaration {
    /// The type and the shape that a port of `graph` has.
    pub fn of(graph: &Graph, port: &Port) -> Self {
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

    /// Refuses an input of this shape, unless its rank and its fixed axes agree.
    pub fn check_shape(&self, shape: &[usize]) -> Result<()> {
        let fits =
            |(axis, &length): (&Axis, &usize)| axis.fixed().is_none_or(|fixed| fixed == length);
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

/// Prints the type and shape, as in `f32[batch, 768]`.
impl Display for Declaration {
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

impl Axis {
    /// Its length, if that is fixed.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(length) = self { Some(*length) } else { None }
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
