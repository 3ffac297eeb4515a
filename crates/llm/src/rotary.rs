//! The frequencies of rotary position embeddings, with the ways to stretch them over a longer context.

use std::f64::consts::TAU;

use seamweld::Result;
use serde_json::{Value, json};

use crate::config::Fields;

pub(crate) struct Rotary {
    /// The angle for each pair of a head, at position 1.
    pub frequencies: Vec<f32>,
    /// What the turned vectors are multiplied by.
    pub gain: f64,
}

impl Rotary {
    pub fn read(config: &Fields, head_size: usize, context: usize) -> Result<Self> {
        let own = config.optional("rope_scaling")?.or(config.optional("rope_parameters")?);
        let scaling = Fields { source: config.source, fields: own.unwrap_or_default() };
        config.only("rope_interleaved", json!(false))?;
        [config, &scaling]
            .iter()
            .try_for_each(|fields| fields.only("partial_rotary_factor", json!(1)))?;
        let base: f64 =
            scaling.optional("rope_theta")?.or(config.optional("rope_theta")?).unwrap_or(1e4);
        let plain = Vec::from_iter(
            (0..head_size / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_size as f64)),
        );
        let trained =
            scaling.optional("original_max_position_embeddings")?.unwrap_or(context as f64);
        let kind: Option<String> = scaling.optional("rope_type")?.or(scaling.optional("type")?);
        // How much of the stretch each pair takes, from 0 to 1.
        let (shares, gain): (Vec<f64>, f64) = match kind.as_deref() {
            None | Some("default") => {
                return Ok(Self {
                    frequencies: plain.iter().map(|own| *own as f32).collect(),
                    gain: 1.0,
                });
            }
            Some("linear") => (vec![1.0; plain.len()], 1.0),
            Some("llama3") => {
                let (slow, fast): (f64, f64) =
                    (scaling.required("low_freq_factor")?, scaling.required("high_freq_factor")?);
                (
                    plain
                        .iter()
                        .map(|frequency| (fast - trained * frequency / TAU) / (fast - slow))
                        .collect(),
                    1.0,
                )
            }
            Some("yarn") => yarn(
                &scaling,
                |turns| head_size as f64 / 2.0 * (trained / (turns * TAU)).log(base),
                head_size,
            )?,
            Some(other) => return Err(config.refuse("rope_type", other)),
        };
        let factor: f64 = scaling.required("factor")?;
        let stretched = |(frequency, share): (&f64, f64)| {
            (frequency * (1.0 + share.clamp(0.0, 1.0) * (1.0 / factor - 1.0))) as f32
        };
        Ok(Self { frequencies: plain.iter().zip(shares).map(stretched).collect(), gain })
    }
}

/// `pair_with` gives the pair that makes so many turns over the context that the model was trained on.
fn yarn(
    scaling: &Fields,
    pair_with: impl Fn(f64) -> f64,
    head_size: usize,
) -> Result<(Vec<f64>, f64)> {
    ["mscale", "mscale_all_dim"].iter().try_for_each(|name| scaling.only(name, Value::Null))?;
    scaling.only("truncate", json!(true))?;
    let first = pair_with(scaling.optional("beta_fast")?.unwrap_or(32.0)).floor().max(0.0);
    let last =
        pair_with(scaling.optional("beta_slow")?.unwrap_or(1.0)).ceil().min(head_size as f64 - 1.0);
    let shares = (0..head_size / 2).map(|pair| (pair as f64 - first) / (last - first).max(1e-3));
    let usual = 1.0 + 0.1 * scaling.required::<f64>("factor")?.max(1.0).ln();
    Ok((shares.collect(), scaling.optional("attention_factor")?.unwrap_or(usual)))
}
