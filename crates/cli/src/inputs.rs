//! Shapes and random contents for inputs that the user has not supplied.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use seamweld::graph::Literal;
use seamweld::{Axis, Bytes, Model, Port, Recycled, Tensor};

/// Parses `NAME=1x128`. Commas may stand for the crosses, and nothing after the sign means rank 0.
pub fn parse_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, shape)| Some((name.to_owned(), parse_lengths(shape)?)));
    parsed.ok_or_else(|| "expected a name and lengths, such as input_ids=1x128".to_owned())
}

/// Parses `1x128`.
pub fn parse_lengths(text: &str) -> Option<Vec<usize>> {
    let lengths = text.trim_matches(['[', ']', '(', ')', ' ']).split_terminator(['x', 'X', ',']);
    lengths.map(|length| length.trim().parse().ok()).collect()
}

/// A shape for each input: the one asked for, or else its declared one with the open axes filled in.
pub fn choose_shapes(model: &Model, asked: &[(String, Vec<usize>)]) -> Result<Vec<Vec<usize>>> {
    let mut given = vec![None; model.inputs().len()];
    let mut lengths: HashMap<&str, usize> = HashMap::new();
    for (name, shape) in asked {
        let position = model.input_position(name)?;
        if given[position].replace(shape).is_some() {
            bail!("--shape is given twice for '{name}'");
        }
        for (axis, &length) in model.inputs()[position].shape.iter().flatten().zip(shape) {
            if let Axis::Named(symbol) = axis {
                lengths.insert(symbol, length);
            }
        }
    }
    let mut shapes = Vec::new();
    for (position, input) in model.inputs().iter().enumerate() {
        let hint = |index: usize| model.hinted_shapes().map(|shapes| shapes[position][index]);
        shapes.push(match (given[position], &input.shape) {
            (Some(shape), _) => shape.clone(),
            (None, None) => bail!(
                "the model does not declare a shape for '{0}': give one with --shape {0}=...",
                input.name
            ),
            (None, Some(axes)) => (axes.iter().enumerate())
                .map(|(index, axis)| match axis {
                    Axis::Fixed(length) => *length,
                    Axis::Named(symbol) => *lengths.entry(symbol).or_insert_with(|| {
                        hint(index).unwrap_or(default_length(symbol, index, axes.len()))
                    }),
                    Axis::Unknown => default_length("", index, axes.len()),
                })
                .collect(),
        });
    }
    Ok(shapes)
}

/// A length that typical models accept for an open axis.
fn default_length(name: &str, index: usize, rank: usize) -> usize {
    let is_named = |word| name.to_lowercase().contains(word);
    match index {
        _ if is_named("batch") => 1,
        _ if is_named("channel") => 3,
        _ if is_named("height") || is_named("width") => 224,
        0 if rank > 1 => 1,
        _ => 16,
    }
}

/// The inputs and their shapes, as in `ids=1x16, mask=1x16`.
pub fn describe(inputs: &[Port], shapes: &[Vec<usize>]) -> String {
    let describe = |(input, shape): (&Port, &Vec<usize>)| {
        format!(
            "{}={}",
            input.name,
            shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
        )
    };
    let inputs: Vec<String> = inputs.iter().zip(shapes).map(describe).collect();
    if inputs.is_empty() { "no inputs".to_owned() } else { inputs.join(", ") }
}

/// Floats between -1 and 1. Integers are 0 or 1, which any table, label or type id allows; a mask hides nothing.
pub fn random_tensor(
    input: &Port,
    shape: Vec<usize>,
    random: &mut fastrand::Rng,
) -> Result<Tensor> {
    let dtype = input.dtype;
    let bytes = shape.iter().fold(dtype.bytes(), |bytes, &length| bytes.saturating_mul(length));
    let mut memory = Recycled::new(bytes).with_context(|| format!("input '{}'", input.name))?;
    let is_mask = dtype.is_integer() && input.name.to_lowercase().contains("mask");
    for element in memory.chunks_exact_mut(dtype.bytes()) {
        let value = if dtype.is_float() {
            random.f64() * 2.0 - 1.0
        } else {
            f64::from(is_mask || random.bool())
        };
        element
            .copy_from_slice(&Literal::from_f64(dtype, value).bits.to_le_bytes()[..dtype.bytes()]);
    }
    Ok(Tensor::new(dtype, shape, Bytes::from_owner(memory))?)
}
