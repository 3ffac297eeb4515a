//! What users call the devices.

/// A name that no device has.
#[derive(Debug, thiserror::Error)]
#[error("there is no device '{0}': expected cpu, cuda or cuda:N")]
pub struct UnknownDevice(String);

/// The number of the card that `cuda` or `cuda:N` names, or `None` for `cpu`.
pub fn card_named(name: &str) -> Result<Option<usize>, UnknownDevice> {
    let card = match name {
        "cpu" => return Ok(None),
        "cuda" => Some(0),
        _ => name.strip_prefix("cuda:").and_then(|number| number.parse().ok()),
    };
    card.map(Some).ok_or_else(|| UnknownDevice(name.into()))
}
