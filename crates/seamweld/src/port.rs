//! Finds a model's inputs and outputs by name.

use crate::{Error, Port, Result};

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
