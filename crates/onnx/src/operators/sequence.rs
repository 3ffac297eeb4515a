//! Sequences and optionals, which are resolved at import.

use seamweld_graph::{DType, Error, Literal, Result, Size, Value, ensure};

use super::{MANY, Operator, items, one};
use crate::call::{Call, resolve_axis};
use crate::import::Item;

/// The most tensors that splitting may put in a sequence.
const MAX_PIECES: i64 = 1 << 16;

pub(super) const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 1, "axis new_axis", concat),
    items("Identity", 1, "", pass_on),
    items("Optional", 1, "", pass_on),
    items("OptionalGetElement", 1, "", pass_on),
    one("OptionalHasElement", 1, "", has_element),
    one("SequenceAt", 2, "", |call| Ok(call.sequence(0)?[position(call, 1, 0)?])),
    items("SequenceConstruct", MANY, "", |call| sequence(call.all_operands()?)),
    items("SequenceEmpty", 0, "dtype", |_| sequence(Vec::new())),
    items("SequenceErase", 2, "", erase),
    items("SequenceInsert", 3, "", insert),
    one("SequenceLength", 1, "", |call| call.sequence(0).and_then(|all| call.size(all.len()))),
    items("SplitToSequence", 2, "axis keepdims", split),
];

fn pass_on(call: &mut Call) -> Result<Vec<Item>> {
    Ok(vec![call.item(0).cloned().unwrap_or(Item::Nothing)])
}

fn has_element(call: &mut Call) -> Result<Value> {
    let present = !matches!(call.item(0), None | Some(Item::Nothing));
    call.literal(Literal::from_i64(DType::Bool, present.into()))
}

fn sequence(values: Vec<Value>) -> Result<Vec<Item>> {
    Ok(vec![Item::Sequence(values.into())])
}

/// The place in the sequence that an input names, or else the last. There may be `extra` places
/// after its end.
fn position(call: &mut Call, input: usize, extra: i64) -> Result<usize> {
    let length = call.sequence(0)?.len() as i64;
    let index = match call.item(input) {
        Some(_) => call.known_size(input).map(|index| call.guards.fix(&index))?,
        None => length + extra - 1,
    };
    if !(-length..length + extra).contains(&index) {
        return Err(Error::out_of_range(index, length));
    }
    Ok((if index < 0 { index + length } else { index }) as usize)
}

fn insert(call: &mut Call) -> Result<Vec<Item>> {
    let mut values = call.sequence(0)?.to_vec();
    values.insert(position(call, 2, 1)?, call.operand(1)?);
    sequence(values)
}

fn erase(call: &mut Call) -> Result<Vec<Item>> {
    let mut values = call.sequence(0)?.to_vec();
    values.remove(position(call, 1, 0)?);
    sequence(values)
}

fn concat(call: &mut Call) -> Result<Value> {
    let (parts, stacks) = (call.sequence(0)?, call.flag("new_axis", false)?);
    ensure!(!parts.is_empty(), "the sequence is empty");
    let axis = resolve_axis(call.required_int("axis")?, call.rank(parts[0]) + usize::from(stacks))?;
    if stacks { call.stack(&parts, axis) } else { call.concat(&parts, axis) }
}

fn split(call: &mut Call) -> Result<Vec<Item>> {
    let (x, given) = (call.operand(0)?, call.optional(1)?);
    let axis = call.axis(0, x)?;
    let lengths = if given.is_some_and(|lengths| call.rank(lengths) > 0) {
        call.known_sizes(1)?
    } else {
        let each = if given.is_some() { call.known_size(1)? } else { Size::ONE };
        ensure!(call.guards.less(&Size::ZERO, &each), "the length of a piece must be positive");
        let whole = call.length(x, axis)?;
        let count = call.guards.fix(&whole.ceil_div(&each));
        ensure!(count <= MAX_PIECES, "a sequence can hold at most {MAX_PIECES} tensors");
        let length = |piece| if piece + 1 < count { each.clone() } else { &whole - &each * piece };
        (0..count).map(length).collect()
    };
    let pieces = call.split(x, axis, &lengths)?;
    if given.is_some() || call.flag("keepdims", true)? {
        return sequence(pieces);
    }
    sequence(pieces.into_iter().map(|piece| call.squeeze(piece, &[axis])).collect::<Result<_>>()?)
}
