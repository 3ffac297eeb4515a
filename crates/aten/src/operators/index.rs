//! Gathers and scatters.

use seamweld_graph::{Combiner, DType, Error, Pick, Result, Size, Value};

use super::Rule::One;
use super::{DEFAULT, Row, only_if};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    (
        "embedding",
        DEFAULT,
        One(|call| {
            unsigned(call, 1).and_then(|indices| call.graph.take(call.tensor(0)?, 0, indices))
        }),
    ),
    ("index_select", DEFAULT, One(select)),
    ("gather", DEFAULT, One(gather)),
    ("scatter", &["src", "value"], One(|call| scatter(call, None))),
    ("scatter_add", DEFAULT, One(|call| scatter(call, Some(Combiner::Sum)))),
    ("scatter_reduce", &["two"], One(scatter_reduce)),
    ("index", &["Tensor"], One(index)),
    ("_unsafe_index", &["Tensor"], One(index)),
    ("index_put", DEFAULT, One(index_put)),
    ("_unsafe_index_put", DEFAULT, One(index_put)),
];

/// Indices of an operator that does not count from the end. As unsigned numbers, negative ones are out of range.
fn unsigned(call: &mut Call, position: usize) -> Result<Value> {
    call.operand(position, DType::U64)
}

fn select(call: &mut Call) -> Result<Value> {
    let ((x, axis), indices) = (call.along(1)?, unsigned(call, 2)?);
    let indices = call.at_least_1d(indices)?;
    let selected = call.graph.take(x, axis, indices)?;
    if x == call.tensor(0)? { Ok(selected) } else { call.graph.reshape(selected, &[]) }
}

fn gather(call: &mut Call) -> Result<Value> {
    let ((x, axis), indices) = (call.along(1)?, unsigned(call, 2)?);
    let (shape, indices) = (call.shape(indices), call.at_least_1d(indices)?);
    let gathered = call.graph.take_along(x, axis, indices)?;
    call.graph.reshape(gathered, &shape)
}

fn scatter(call: &mut Call, combiner: Option<Combiner>) -> Result<Value> {
    let ((base, axis), indices) = (call.along(1)?, unsigned(call, 2)?);
    let (indices, mut updates) = (call.at_least_1d(indices)?, call.operand(3, call.dtype())?);
    let walked = call.shape(indices);
    for (axis, length) in walked.iter().enumerate().take(call.graph.rank(updates)) {
        updates = call.graph.slice_axis(updates, axis, Size::ZERO, length.clone(), 1)?;
    }
    let updates = call.graph.broadcast(updates, &walked)?;
    let scattered = call.graph.put_along(base, axis, indices, updates, combiner)?;
    call.graph.reshape(scattered, &call.shape(call.tensor(0)?))
}

fn scatter_reduce(call: &mut Call) -> Result<Value> {
    let combiner = match call.text(4).filter(|_| call.flag(5)) {
        Some("sum") => Combiner::Sum,
        Some("prod") => Combiner::Product,
        Some("amin") => Combiner::Min,
        Some("amax") => Combiner::Max,
        _ => return Err(Error::unsupported("it takes a mean, or leaves out the base")),
    };
    scatter(call, Some(combiner))
}

/// NumPy's advanced indexing.
struct Selection {
    picks: Vec<Pick>,
    indices: Vec<Value>,
    shape: Vec<Size>,
}

/// The axes of the broadcast indices replace the indexed axes if those are neighbours, and otherwise go first.
fn selection(call: &mut Call) -> Result<Selection> {
    let (lengths, mut given) = (call.shape(call.tensor(0)?), call.tensors(1)?);
    given.resize(lengths.len(), None);
    let indexed: Vec<_> = (0..given.len()).filter(|axis| given[*axis].is_some()).collect();
    let indices: Vec<_> = given.iter().flatten().copied().collect();
    only_if(
        indices.iter().all(|index| call.graph.dtype(*index).bytes() >= 4),
        "a mask gives a shape that depends on data",
    )?;
    let common = indices.iter().try_fold(Vec::new(), |shape, index| {
        call.graph.broadcast_shapes(&shape, &call.shape(*index))
    })?;
    let is_run = indexed.windows(2).all(|pair| pair[0] + 1 == pair[1]);
    let start = indexed.first().copied().filter(|_| is_run).unwrap_or(0);

    let mut shape: Vec<_> = lengths
        .iter()
        .zip(&given)
        .filter(|(_, index)| index.is_none())
        .map(|(length, _)| length.clone())
        .collect();
    shape.splice(start..start, common.iter().cloned());
    let pick = |axis: usize| match indexed.binary_search(&axis) {
        Ok(number) => Pick::Index(number),
        Err(before) if axis - before < start => Pick::Axis(axis - before),
        Err(before) => Pick::Axis(axis - before + common.len()),
    };
    let end = start + common.len();
    let place = |index: Value| {
        call.graph.place(
            index,
            &(end - call.graph.rank(index)..end).collect::<Vec<_>>(),
            shape.len(),
        )
    };
    let indices = indices.into_iter().map(place).collect::<Result<_>>()?;
    Ok(Selection { picks: (0..lengths.len()).map(pick).collect(), indices, shape })
}

fn index(call: &mut Call) -> Result<Value> {
    let Selection { picks, indices, shape } = selection(call)?;
    call.graph.gather(call.tensor(0)?, &picks, &indices, &shape)
}

fn index_put(call: &mut Call) -> Result<Value> {
    let Selection { picks, indices, shape } = selection(call)?;
    let updates = call.operand(2, call.dtype())?;
    let surplus: Vec<_> = (0..call.graph.rank(updates).saturating_sub(shape.len())).collect();
    let updates = call.graph.squeeze(updates, &surplus)?;
    let updates = call.graph.broadcast(updates, &shape)?;
    call.graph.scatter(
        call.tensor(0)?,
        updates,
        &picks,
        &indices,
        call.flag(3).then_some(Combiner::Sum),
    )
}
