//! How far a user lets products be rounded.

use std::str::FromStr;

use seamweld_graph::Error;

/// The type that the operands of an `F32` contraction are rounded to. Sums stay in `F32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Nothing is rounded.
    #[default]
    F32,
    /// Ten bits of fraction.
    Tf32,
    /// Seven bits of fraction.
    BF16,
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "f32" => Ok(Self::F32),
            "tf32" => Ok(Self::Tf32),
            "bf16" => Ok(Self::BF16),
            _ => Err(Error::invalid(format!(
                "there is no precision '{name}': expected f32, tf32 or bf16"
            ))),
        }
    }
}
