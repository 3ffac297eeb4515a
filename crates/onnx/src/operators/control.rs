//! Branches and loops.
//!
//! A branch is decided at import, by a guard or a measurement, so each way through a model is planned apart. A loop
//! stays a loop while its body keeps its shapes and decisions from trip to trip, and is unrolled otherwise.

use seamweld_graph::{DType, Error, ErrorKind, Literal, Loop, Result, Size, Value, ensure};

use super::{MANY, Operator, items, several};
use crate::call::{Call, resolve_axis};
use crate::import::Item;

/// The most trips of a loop that has to be unrolled.
const MOST_UNROLLED: usize = 4096;

const SCAN: &str = "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes \
    scan_output_directions";

pub(super) const OPERATORS: &[Operator] = &[
    items("If", 1, "then_branch else_branch", branch),
    items("Loop", MANY, "body", repeat),
    several("Scan", MANY, SCAN, scan),
    items("SequenceMap", MANY, "body", map),
];

fn branch(call: &mut Call) -> Result<Vec<Item>> {
    let condition = call.scalar(0)?.ok_or_else(|| Error::invalid("the condition is missing"))?;
    if !call.is_static(condition) && call.is_in_loop(condition) {
        return varying_branch(call, condition);
    }
    let is_taken = call.decide(condition)?;
    call.inline(if is_taken { "then_branch" } else { "else_branch" }, Vec::new())
}

/// A branch whose condition changes from trip to trip, as two loops of at most one trip.
fn varying_branch(call: &mut Call, condition: Value) -> Result<Vec<Item>> {
    let then = tensors(call.inline("then_branch", Vec::new())?)?;
    let otherwise = tensors(call.inline("else_branch", Vec::new())?)?;
    require_alike(call, &then, &otherwise)?;
    let zeros = |like: &Value| {
        let (shape, zero) =
            (call.node(*like).shape.clone(), Literal::from_i64(call.dtype(*like), 0));
        call.full(&shape, zero)
    };
    let mut results = then.iter().map(zeros).collect::<Result<Vec<_>>>()?;
    for (condition, values) in [(condition, then), (call.build(!condition)?, otherwise)] {
        let carries = carry_all(call, &[&[condition], &results[..]].concat())?;
        let nexts = [&carries[..1], &values].concat();
        results = call.repeat_while(Size::ONE, &carries, &nexts)?.split_off(1);
    }
    Ok(results.into_iter().map(Item::Tensor).collect())
}

fn repeat(call: &mut Call) -> Result<Vec<Item>> {
    let most = call.optional(0)?.map(|_| call.known_size(0)).transpose()?;
    let yes = call.literal(Literal::from_i64(DType::Bool, 1))?;
    let given = call.scalar(1)?;
    let start = (2..call.input_count())
        .map(|position| call.item(position).cloned().unwrap_or(Item::Nothing));
    let header = Header {
        heeds_condition: given.is_some() || most.is_none(),
        most: most.map_or(i64::MAX.into(), |most| most.maximum(0)),
        goes_on: given.unwrap_or(yes),
        start: start.collect(),
    };
    // A body that never runs may hold what could not, such as an index into an empty tensor.
    let is_stopped = call.is_static(header.goes_on) && !call.decide(header.goes_on)?;
    if is_stopped || call.guards.equal(&header.most, &Size::ZERO) {
        return header.unrolled(call);
    }
    match header.rolled(call) {
        Err(error) if error.kind() == ErrorKind::Varies => header.unrolled(call),
        results => Ok(results?.into_iter().map(Item::Tensor).collect()),
    }
}

/// What a `Loop` starts from.
struct Header {
    most: Size,
    goes_on: Value,
    heeds_condition: bool,
    start: Vec<Item>,
}

impl Header {
    fn rolled(&self, call: &mut Call) -> Result<Vec<Value>> {
        let first = [self.goes_on, call.size(0)?];
        let carries = carry_all(call, &[&first[..], &tensors(self.start.clone())?].concat())?;
        let variables = carries[2..].iter().copied().map(Item::Tensor).collect();
        let (goes_on, variables, stacked) = self.trip(call, [carries[1], carries[0]], variables)?;
        let nexts = [&[goes_on, call.build(carries[1] + 1)?], &tensors(variables)?[..]].concat();
        require_alike(call, &carries, &nexts)?;
        let never_stops =
            goes_on == carries[0] || call.as_literal(goes_on).is_some_and(|truth| truth.bits == 1);
        let trips = if never_stops && !self.most.is(i64::MAX) && !call.is_in_loop(self.goes_on) {
            if call.decide(self.goes_on)? { self.most.clone() } else { Size::ZERO }
        } else {
            let mut lasts = call.repeat_while(self.most.clone(), &carries, &nexts)?;
            if stacked.is_empty() {
                return Ok(lasts.split_off(2));
            }
            // The stacks need their length before they are filled, so the loop runs twice.
            call.fold_sizes(lasts[1])?.remove(0)
        };
        let body = Loop { carries: &carries, slices: &[], nexts: &nexts, stacked: &stacked };
        Ok(call.repeat(trips, body)?.split_off(2))
    }

    fn unrolled(&self, call: &mut Call) -> Result<Vec<Item>> {
        let (mut goes_on, mut variables) = (self.goes_on, self.start.clone());
        let mut trips = Vec::new();
        while call.guards.less(&trips.len().into(), &self.most) && call.decide(goes_on)? {
            if trips.len() == MOST_UNROLLED {
                let problem =
                    format!("a loop whose shapes change can take at most {MOST_UNROLLED} trips");
                return Err(Error::unsupported(problem));
            }
            let (number, stacked);
            number = call.size(trips.len())?;
            (goes_on, variables, stacked) = self.trip(call, [number, goes_on], variables)?;
            trips.push(stacked);
        }
        for position in 0..call.output_count().saturating_sub(self.start.len()) {
            let parts = trips.iter().filter_map(|stacked| stacked.get(position).copied());
            let stack = match Vec::from_iter(parts) {
                parts if parts.is_empty() => self.empty_stack(call, position)?,
                parts => call.stack(&parts, 0)?,
            };
            variables.push(Item::Tensor(stack));
        }
        Ok(variables)
    }

    /// A stack of no trips, whose type and shape the first trip would have decided.
    fn empty_stack(&self, call: &mut Call, position: usize) -> Result<Value> {
        // As an index, 0 might be out of range. So the trip's number is left open unless a shape needs it.
        let zero = call.size(0)?;
        let open = call.carry(zero)?;
        let (_, _, stacked) = match self.trip(call, [open, self.goes_on], self.start.clone()) {
            Err(error) if error.kind() == ErrorKind::Varies => {
                self.trip(call, [zero, self.goes_on], self.start.clone())
            }
            outcome => outcome,
        }?;
        let like =
            *stacked.get(position).ok_or_else(|| Error::invalid("the body has too few outputs"))?;
        let (shape, dtype) = ([&[Size::ZERO], call.shape(like)].concat(), call.dtype(like));
        call.full(&shape, Literal::from_i64(dtype, 0))
    }

    /// Imports the body once. Gives the next condition, the next variables and what is stacked.
    fn trip(
        &self,
        call: &mut Call,
        [number, goes_on]: [Value; 2],
        variables: Vec<Item>,
    ) -> Result<(Value, Vec<Item>, Vec<Value>)> {
        let arguments = [number, goes_on].map(Item::Tensor).into_iter().chain(variables).collect();
        let mut results = call.inline_trip(number, arguments)?;
        ensure!(results.len() > self.start.len(), "the body has too few outputs");
        let (stacked, variables) = (results.split_off(1 + self.start.len()), results.split_off(1));
        let next =
            if self.heeds_condition { call.reshape(tensors(results)?[0], &[])? } else { goes_on };
        Ok((next, variables, tensors(stacked)?))
    }
}

fn scan(call: &mut Call) -> Result<Vec<Value>> {
    if call.opset() < 9 {
        return Err(Error::unsupported("Scan is supported from opset 9 on"));
    }
    let (operands, count) = (call.all_operands()?, call.required_int("num_scan_inputs")?);
    ensure!((1..=operands.len() as i64).contains(&count), "it cannot scan {count} of its inputs");
    let (states, scanned) = operands.split_at(operands.len() - count as usize);
    let (mut slices, mut trips) = (Vec::new(), None);
    for (position, &x) in scanned.iter().enumerate() {
        let (axis, is_reversed) = orientation(call, "input", position, call.rank(x))?;
        let x = if is_reversed { call.flip(x, axis)? } else { x };
        let order =
            Vec::from_iter([axis].into_iter().chain((0..call.rank(x)).filter(|own| *own != axis)));
        let x = call.permute(x, &order)?;
        let mut shape = call.shape(x).to_vec();
        shape[0] = trips.get_or_insert(shape[0].clone()).clone();
        slices.push(call.conform(x, &shape).and_then(|x| call.slice_of(x))?);
    }
    let (carries, trips) = (carry_all(call, states)?, trips.unwrap_or_default());
    let arguments = carries.iter().chain(&slices).copied().map(Item::Tensor).collect();
    let number = call.iota(&trips).and_then(|numbers| call.slice_of(numbers))?;
    let results = tensors(call.inline_trip(number, arguments)?)?;
    let (nexts, stacked) = results
        .split_at_checked(states.len())
        .ok_or_else(|| Error::invalid("the body has too few outputs"))?;
    slices.push(number);
    let mut results =
        call.repeat(trips, Loop { carries: &carries, slices: &slices, nexts, stacked })?;
    for (position, stack) in results[states.len()..].iter_mut().enumerate() {
        let rank = call.rank(*stack);
        let (axis, is_reversed) = orientation(call, "output", position, rank)?;
        let ordered = if is_reversed { call.flip(*stack, 0)? } else { *stack };
        *stack =
            call.permute(ordered, &Vec::from_iter((1..=axis).chain([0]).chain(axis + 1..rank)))?;
    }
    Ok(results)
}

/// The axis along which an input or an output of a `Scan` runs, and whether it runs backwards.
fn orientation(call: &Call, role: &str, position: usize, rank: usize) -> Result<(usize, bool)> {
    let entry = |list| {
        Ok(call
            .ints(&format!("scan_{role}_{list}"))?
            .and_then(|list| list.get(position).copied())
            .unwrap_or(0))
    };
    Ok((resolve_axis(entry("axes")?, rank)?, entry("directions")? != 0))
}

fn map(call: &mut Call) -> Result<Vec<Item>> {
    let mut sequences = vec![Vec::new(); call.output_count()];
    let length = call.sequence(0)?.len();
    for index in 0..length {
        let argument = |position| match call.item(position) {
            Some(Item::Sequence(values)) if values.len() == length => {
                Ok(Item::Tensor(values[index]))
            }
            Some(Item::Tensor(value)) => Ok(Item::Tensor(*value)),
            _ => Err(Error::invalid(format!(
                "input {position} must be a tensor, or a sequence of {length}"
            ))),
        };
        let arguments = (0..call.input_count()).map(argument).collect::<Result<_>>()?;
        let number = call.size(index)?;
        let results = tensors(call.inline_trip(number, arguments)?)?;
        sequences.iter_mut().zip(results).for_each(|(sequence, result)| sequence.push(result));
    }
    Ok(sequences.into_iter().map(|values| Item::Sequence(values.into())).collect())
}

fn carry_all(call: &mut Call, values: &[Value]) -> Result<Vec<Value>> {
    values.iter().map(|value| call.carry(*value)).collect()
}

pub(super) fn tensors(items: Vec<Item>) -> Result<Vec<Value>> {
    let tensor = |item| match item {
        Item::Tensor(value) => Ok(value),
        _ => Err(Error::new(ErrorKind::Varies, "only tensors can pass through this body")),
    };
    items.into_iter().map(tensor).collect()
}

fn require_alike(call: &Call, left: &[Value], right: &[Value]) -> Result<()> {
    let lengths = |value: &Value| {
        Vec::from_iter(call.shape(*value).iter().map(|size| call.guards.hint(size)))
    };
    match left.iter().map(lengths).eq(right.iter().map(lengths)) {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Varies, "a shape changes from trip to trip of a loop")),
    }
}
