//! Operators that read and write through indices.

use seamweld_graph::{Combiner, DType, Elementwise, Formula, Literal, Result, Size, Value, ensure};

use super::{Operator, one};
use crate::call::{Call, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", 2, "axis", gather),
    one("GatherElements", 2, "axis", gather_elements),
    one("GatherND", 2, "batch_dims", gather_tuples),
    one("ReverseSequence", 2, "batch_axis time_axis", reverse_sequence),
    one("Scatter", 3, "axis", scatter_elements),
    one("ScatterElements", 3, "axis reduction=none|add|mul|min|max|mean", scatter_elements),
    one("ScatterND", 3, "reduction=none|add|mul|min|max|mean", scatter_tuples),
    one("TensorScatter", 3, "axis mode=linear|circular", tensor_scatter),
];

fn gather(call: &mut Call) -> Result<Value> {
    let [x, indices] = call.operands()?;
    let (axis, count) = (call.axis(0, x)?, call.rank(indices));
    let single = call.shape(indices).iter().all(|length| length.is(1));
    if single && call.dtype(indices).is_integer() && call.is_static(indices) {
        let slice = call.known_size(1).and_then(|position| call.at(x, axis, position))?;
        return call.unsqueeze(slice, &Vec::from_iter(axis..axis + count));
    }
    call.take(x, axis, indices)
}

fn gather_elements(call: &mut Call) -> Result<Value> {
    let [x, indices] = call.operands()?;
    call.axis(0, x).and_then(|axis| call.take_along(x, axis, indices))
}

fn gather_tuples(call: &mut Call) -> Result<Value> {
    let ([x, tuples], batch) = (call.operands()?, call.int("batch_dims", 0)?);
    ensure!(batch >= 0, "batch_dims cannot be negative");
    call.take_tuples(x, tuples, batch as usize)
}

fn scatter_elements(call: &mut Call) -> Result<Value> {
    let axis = call.axis(0, call.operand(0)?)?;
    scatter(call, |call, [base, indices, updates], how| {
        call.put_along(base, axis, indices, updates, how)
    })
}

fn scatter_tuples(call: &mut Call) -> Result<Value> {
    scatter(call, |call, [base, tuples, updates], how| call.put_tuples(base, tuples, updates, how))
}

fn scatter(
    call: &mut Call,
    put: impl Fn(&mut Call, [Value; 3], Option<Combiner>) -> Result<Value>,
) -> Result<Value> {
    let reductions = [
        ("none", None),
        ("add", Some(Combiner::Sum)),
        ("mul", Some(Combiner::Product)),
        ("min", Some(Combiner::Min)),
        ("max", Some(Combiner::Max)),
        ("mean", Some(Combiner::Sum)),
    ];
    let ([base, indices, updates], combiner) =
        (call.operands()?, call.choice("reduction", &reductions)?);
    if call.text("reduction")? != Some("mean") {
        return put(call, [base, indices, updates], combiner);
    }
    let dtype = call.dtype(base);
    let wide =
        if dtype.is_float() { call.widen(base).map(|base| call.dtype(base))? } else { DType::I64 };
    ensure!(dtype != DType::U64, "the mean of u64 elements is not supported");
    let (base, updates) = (call.cast(base, wide)?, call.cast(updates, wide)?);
    let [first, each] = [base, updates].map(|like| {
        let (shape, one) = (call.node(like).shape.clone(), Literal::from_i64(call.dtype(like), 1));
        call.full(&shape, one)
    });
    let mut sum = put(call, [base, indices, updates], combiner)?;
    let count = put(call, [first?, indices, each?], combiner)?;
    if dtype.is_integer() {
        sum = call.floor_mod(sum, count).and_then(|rest| call.build(sum - rest))?;
    }
    call.build((sum / count).cast(dtype))
}

fn reverse_sequence(call: &mut Call) -> Result<Value> {
    let [x, lengths] = call.operands()?;
    let shape = call.node(x).shape.clone();
    let batch = resolve_axis(call.int("batch_axis", 1)?, shape.len())?;
    let time = resolve_axis(call.int("time_axis", 0)?, shape.len())?;
    let length = call.place(lengths, &[batch], shape.len())?;
    let step = call.positions(&shape[time], time, shape.len())?;
    let index = call.build(step.less(length).select(length - 1 - step, step))?;
    call.broadcast(index, &shape).and_then(|index| call.take_along(x, time, index))
}

fn tensor_scatter(call: &mut Call) -> Result<Value> {
    let [cache, update] = call.operands()?;
    let (axis, shape) = (call.axis(-2, cache)?, call.node(update).shape.clone());
    let (capacity, count): (Size, _) = (call.length(cache, axis)?, call.length(update, axis)?);
    let mut index = Formula::from(call.positions(count, axis, shape.len())?);
    if let Some(starts) = call.optional(2)? {
        index = index + call.place(starts, &[0], shape.len())?;
    }
    if call.choice("mode", &[("linear", false), ("circular", true)])? {
        index = index % capacity;
    }
    let index = call.build(index).and_then(|index| call.broadcast(index, &shape))?;
    call.put_along(cache, axis, index, update, None)
}
