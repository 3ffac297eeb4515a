//! Gathers, scatters and sorts.

use seamweld_graph::{
    Combiner, DType, Elementwise, Error, Formula, Graph, Literal, Pick, Result, Size, Value,
};

use super::Rule::{Many, One};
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
    ("masked_scatter", DEFAULT, One(masked_scatter)),
    ("sort", DEFAULT, Many(|call| sort(call, 1, None))),
    ("sort", &["stable"], Many(|call| sort(call, 2, None))),
    ("topk", DEFAULT, Many(|call| sort(call, 2, Some(call.size(1)?)))),
    ("_embedding_bag", DEFAULT, One(bags)),
    ("_embedding_bag_forward_only", DEFAULT, One(bags)),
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

/// The base, its axis, the indices and the updates, all with at least one axis.
fn scatter_parts(call: &mut Call, dtype: DType) -> Result<(Value, usize, Value, Value)> {
    let ((base, axis), indices) = (call.along(1)?, unsigned(call, 2)?);
    let (indices, mut updates) = (call.at_least_1d(indices)?, call.operand(3, dtype)?);
    let walked = call.shape(indices);
    for (axis, length) in walked.iter().enumerate().take(call.graph.rank(updates)) {
        updates = call.graph.slice_axis(updates, axis, Size::ZERO, length.clone(), 1)?;
    }
    Ok((call.cast(base, dtype)?, axis, indices, call.graph.broadcast(updates, &walked)?))
}

fn scatter(call: &mut Call, combiner: Option<Combiner>) -> Result<Value> {
    let dtype = if combiner.is_some() { call.dtype().working() } else { call.dtype() };
    let (base, axis, indices, updates) = scatter_parts(call, dtype)?;
    let combiner = combiner.map(|combiner| call.combiner(combiner));
    let scattered = call.graph.put_along(base, axis, indices, updates, combiner)?;
    call.graph.reshape(scattered, &call.shape(call.tensor(0)?))
}

fn scatter_reduce(call: &mut Call) -> Result<Value> {
    let combiner = call.combiner(match call.text(4) {
        Some("sum" | "mean") => Combiner::Sum,
        Some("prod") => Combiner::Product,
        Some("amin") => Combiner::Min,
        Some("amax") => Combiner::Max,
        _ => return Err(Error::unsupported("it has an unknown reduction")),
    });
    let (dtype, counts_base) = (call.dtype().working(), call.flag(5));
    let (base, axis, indices, updates) = scatter_parts(call, dtype)?;
    let (shape, walked, graph) = (call.shape(base), call.shape(indices), &mut *call.graph);
    let start = if counts_base { base } else { graph.full(&shape, combiner.identity(dtype))? };
    let mut result = graph.put_along(start, axis, indices, updates, Some(combiner))?;
    let counts = graph.full(&shape, Literal::from_i64(DType::I64, counts_base.into()))?;
    let ones = graph.full(&walked, Literal::from_i64(DType::I64, 1))?;
    let counts = graph.put_along(counts, axis, indices, ones, Some(Combiner::Sum))?;
    if call.text(4) == Some("mean") {
        let count = call.graph.cast(counts, dtype)?;
        if dtype.is_integer() {
            result = call
                .graph
                .floor_mod(result, count)
                .and_then(|rest| call.graph.build(result - rest))?;
        }
        result = call.graph.build(result / count)?;
    }
    if !counts_base {
        result = call.graph.build(counts.equals(0).select(base, result))?;
    }
    call.graph.reshape(result, &call.shape(call.tensor(0)?))
}

/// The true places of a mask take the source's elements in turn.
fn masked_scatter(call: &mut Call) -> Result<Value> {
    let (base, mask, source) = (call.tensor(0)?, call.operand(1, DType::Bool)?, call.tensor(2)?);
    let shape = call.graph.broadcast_shapes(&call.shape(base), &call.shape(mask))?;
    let graph = &mut *call.graph;
    let (mask, source) =
        (graph.broadcast(mask, &shape)?, graph.flatten(source, 0..graph.rank(source))?);
    // A spare element in front serves the places before the first true one.
    let zero = Literal::from_i64(graph.dtype(source), 0);
    let source = graph.pad(source, &[Size::ONE], &[Size::ZERO], zero)?;
    let ones = graph.flatten(mask, 0..shape.len()).and_then(|flat| graph.cast(flat, DType::I64))?;
    let turns =
        graph.scan(ones, Combiner::Sum, 0).and_then(|turns| graph.reshape(turns, &shape))?;
    graph.take(source, 0, turns).and_then(|taken| graph.select(mask, taken, base))
}

/// The axis is the argument at `position`, and the next says whether the greatest come first.
fn sort(call: &mut Call, position: usize, count: Option<Size>) -> Result<Vec<Value>> {
    let (x, axis) = call.along(position)?;
    let count = count.map_or_else(|| call.graph.length(x, axis), Ok)?;
    let order = call.graph.sort(x, axis, call.flag(position + 1), count)?;
    let added: &[usize] = if x == call.tensor(0)? { &[] } else { &[0] };
    let results = [call.graph.take_along(x, axis, order)?, order];
    results.into_iter().map(|result| call.graph.squeeze(result, added)).collect()
}

/// The sum, mean or maximum of each run of embeddings. The other results serve only eager mode's backward pass.
fn bags(call: &mut Call) -> Result<Value> {
    const MEAN: i64 = 1;
    const MAXIMUM: i64 = 2;
    let (dtype, mode, padding) = (call.dtype().working(), call.int(4)?, call.int(8)?);
    let (table, indices) = (call.operand(0, dtype)?, call.operand(1, DType::I64)?);
    let (offsets, scales) = (unsigned(call, 2)?, call.optional_tensor(6)?);
    let bags = call.graph.length(offsets, 0)? - i64::from(call.flag(7));
    let (graph, zero) = (&mut *call.graph, Literal::from_i64(DType::I64, 0));
    let (length, count) = (graph.length(indices, 0)?, graph.length(offsets, 0)?);
    // An index belongs to the bag of the last offset that it has reached. Padding goes to a spare bag.
    let (starts, ones) =
        (graph.full(&[&length + 1], zero)?, graph.full(&[count], Literal { bits: 1, ..zero })?);
    let starts = graph.put_along(starts, 0, offsets, ones, Some(Combiner::Sum))?;
    let reached = graph.scan(starts, Combiner::Sum, 0)?;
    let reached = graph.slice_axis(reached, 0, Size::ZERO, length.clone(), 1)?;
    let has_padding = padding >= 0;
    let bag = reached - 1;
    let bag =
        graph.build(if has_padding { indices.equals(padding).select(&bags, bag) } else { bag })?;
    let mut rows =
        graph.cast(indices, DType::U64).and_then(|indices| graph.take(table, 0, indices))?;
    if let Some(scales) = scales {
        rows = graph
            .unsqueeze(scales, &[1])
            .and_then(|scales| graph.build(rows * scales.cast(dtype)))?;
    }
    let bag = graph.unsqueeze(bag, &[1])?;
    let collect = |graph: &mut Graph, rows: Value, combiner: Combiner| {
        let empty = graph.full(&[&bags + 1, graph.length(rows, 1)?], combiner.identity(dtype))?;
        let all =
            graph.scatter(empty, rows, &[Pick::Index(0), Pick::Axis(1)], &[bag], Some(combiner))?;
        graph.slice_axis(all, 0, Size::ZERO, bags.clone(), 1)
    };
    let sizes = if has_padding {
        let ones = graph.full(&[length, Size::ONE], Literal::from_i64(dtype, 1))?;
        collect(graph, ones, Combiner::Sum)?
    } else {
        let sizes = distances(graph, offsets, &length, &bags)?;
        graph.cast(sizes, dtype).and_then(|sizes| graph.unsqueeze(sizes, &[1]))?
    };
    let result = collect(graph, rows, if mode == MAXIMUM { Combiner::Max } else { Combiner::Sum })?;
    graph.build(match mode {
        MEAN => result / sizes.maximum(1),
        MAXIMUM => sizes.equals(0).select(0, result),
        _ => result.into(),
    })
}

/// From each of the first `count` of `offsets` to the next, or to the `end`.
fn distances(graph: &mut Graph, offsets: Value, end: &Size, count: &Size) -> Result<Value> {
    let end = graph.build(Formula::from(end).cast(graph.dtype(offsets)))?;
    let edges = graph.unsqueeze(end, &[0]).and_then(|end| graph.concat(&[offsets, end], 0))?;
    let [starts, ends] =
        [0, 1].map(|skip| graph.slice_axis(edges, 0, skip.into(), count.clone(), 1));
    graph.build(ends? - starts?)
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

/// The only index, on the axes that it covers, if it is a mask.
fn lone_mask(call: &mut Call) -> Result<Option<Value>> {
    let given = call.tensors(1)?;
    let mut present = given.iter().enumerate().filter_map(|(axis, index)| Some((axis, (*index)?)));
    match (present.next(), present.next()) {
        (Some((first, mask)), None) if call.graph.dtype(mask) == DType::Bool => {
            let axes = Vec::from_iter(first..first + call.graph.rank(mask));
            call.graph.place(mask, &axes, call.graph.rank(call.tensor(0)?)).map(Some)
        }
        _ => Ok(None),
    }
}

fn index_put(call: &mut Call) -> Result<Value> {
    let updates = call.operand(2, call.dtype())?;
    if let Some(mask) =
        lone_mask(call)?.filter(|_| call.shape(updates).iter().all(|length| length.is(1)))
    {
        let (base, update) = (call.tensor(0)?, call.graph.reshape(updates, &[])?);
        let new = match call.flag(3) {
            true if call.dtype() == DType::Bool => base | update,
            true => base + update,
            false => update.into(),
        };
        return call.graph.build(mask.select(new, base));
    }
    let Selection { picks, indices, shape } = selection(call)?;
    let surplus: Vec<_> = (0..call.graph.rank(updates).saturating_sub(shape.len())).collect();
    let updates = call.graph.squeeze(updates, &surplus)?;
    let updates = call.graph.broadcast(updates, &shape)?;
    call.graph.scatter(
        call.tensor(0)?,
        updates,
        &picks,
        &indices,
        call.flag(3).then_some(call.combiner(Combiner::Sum)),
    )
}
