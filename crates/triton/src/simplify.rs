//! Rewrites a program with only the values that it needs, and with counters in closed form.
//!
//! A pointer that a loop advances becomes its start plus the trip times the step, so its strides stay visible.

use rustc_hash::{FxHashMap, FxHashSet};
use seamweld_graph::{
    Binary, Combiner, DType, Elementwise, Graph, Literal, Op, Result, Size, Value,
};

use crate::program::{Loop, Program, Statement, Update};
use crate::sums::late_sums;

struct Simplifier {
    old: Graph,
    /// The inputs that have turned out to be formulas.
    formulas: FxHashMap<Value, Value>,
    new: Graph,
    names: FxHashMap<Value, Value>,
    /// The carried values that hold totals in place of terms, with the axes that are summed.
    totals: FxHashMap<Value, Vec<usize>>,
    is_for_gpu: bool,
}

pub fn simplify(program: &Program, is_for_gpu: bool) -> Result<Program> {
    let (old, mut program) = (program.graph.clone(), program.clone());
    let mut simplifier = Simplifier {
        formulas: <_>::default(),
        new: Graph::new(),
        names: <_>::default(),
        totals: <_>::default(),
        old,
        is_for_gpu,
    };
    for (carry, axes) in if is_for_gpu { Vec::new() } else { late_sums(&program) } {
        simplifier
            .totals
            .extend([carry.inner, carry.next, carry.result].map(|value| (value, axes.clone())));
    }
    simplifier.close_counters(&mut program.body)?;
    for input in program
        .graph
        .inputs()
        .iter()
        .filter(|input| !simplifier.formulas.contains_key(&input.value))
    {
        let (dtype, shape) = (program.graph.dtype(input.value), simplifier.new_shape(input.value));
        simplifier.names.insert(input.value, simplifier.new.input(&input.name, dtype, &shape)?);
    }
    let parameters = program.parameters.iter_mut().map(|parameter| &mut parameter.value);
    for value in parameters.chain(&mut program.ids).chain(&mut program.counts) {
        simplifier.rename(value)?;
    }
    simplifier.rename_all(&mut program.body)?;
    Ok(Program { graph: simplifier.new, ..program })
}

impl Simplifier {
    fn new_shape(&self, value: Value) -> Vec<Size> {
        let mut shape = self.old.shape(value).to_vec();
        self.totals.get(&value).into_iter().flatten().for_each(|axis| shape[*axis] = Size::from(1));
        shape
    }

    /// What `next` becomes: its `operands` are the totals so far and a block of terms, in either order.
    fn add_to_totals(&mut self, next: Value, operands: &[Value]) -> Result<Value> {
        let shape = self.new_shape(next);
        let first = usize::from(self.new.shape(operands[0]) != shape);
        let sums = self.new.reduce(operands[1 - first], Combiner::Sum, &self.totals[&next])?;
        let sums = self.new.reshape(sums, &shape)?;
        self.new.binary(Binary::Add, operands[first], sums)
    }

    fn sources(&self, value: Value) -> Vec<Value> {
        self.formulas
            .get(&value)
            .map_or_else(|| self.old.node(value).operands.to_vec(), |formula| vec![*formula])
    }

    /// Whether `value` needs nothing of the loop whose first input is `trip`.
    fn is_invariant(&self, value: Value, trip: Value) -> bool {
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if value >= trip && seen.insert(value) {
                if matches!(self.old.node(value).op, Op::Input(_))
                    && !self.formulas.contains_key(&value)
                {
                    return false;
                }
                pending.extend(self.sources(value));
            }
        }
        true
    }

    /// The invariant terms that `next` adds to `inner`, if that is all that it does.
    fn increments(&self, mut next: Value, inner: Value, trip: Value) -> Option<Vec<Value>> {
        let mut terms = Vec::new();
        while next != inner {
            let node = self.old.node(next);
            next = match (self.formulas.get(&next), &node.op, &node.operands[..]) {
                (Some(formula), ..) => *formula,
                (_, Op::Binary(Binary::Add), &[a, b]) if node.dtype.is_integer() => {
                    let (rest, term) = if self.is_invariant(b, trip) { (a, b) } else { (b, a) };
                    terms.push(self.is_invariant(term, trip).then_some(term)?);
                    rest
                }
                _ => return None,
            };
        }
        Some(terms)
    }

    fn close_counters(&mut self, body: &mut [Statement]) -> Result<()> {
        for statement in body {
            let Statement::Loop(Loop { trip, trips, carries, body, .. }) = statement else {
                continue;
            };
            self.close_counters(body)?;
            for (position, carry) in std::mem::take(carries).into_iter().enumerate() {
                let terms = self.increments(carry.next, carry.inner, *trip);
                let Some(terms) =
                    terms.filter(|terms| trips.is_some() || position > 0 && terms.is_empty())
                else {
                    carries.push(carry);
                    continue;
                };
                let (dtype, last) = (
                    self.old.dtype(carry.inner),
                    self.old.build(trips.unwrap_or(*trip).maximum(0))?,
                );
                for (input, count) in [(carry.inner, *trip), (carry.result, last)] {
                    let add =
                        |sum: Value, term: &Value| self.old.build(sum + count.cast(dtype) * *term);
                    let formula = terms.iter().try_fold(carry.initial, add)?;
                    self.formulas.insert(input, formula);
                }
            }
        }
        Ok(())
    }

    fn rename(&mut self, value: &mut Value) -> Result<()> {
        let mut pending = vec![*value];
        while let Some(&top) = pending.last() {
            let sources = self.sources(top);
            if self.names.contains_key(&top) {
                pending.pop();
            } else if let Some(operands) =
                sources.iter().map(|own| self.names.get(own).copied()).collect::<Option<Vec<_>>>()
            {
                let node = self.old.node(top).clone();
                let new = match node.op {
                    Op::Input(_) => operands[0],
                    _ if self.totals.contains_key(&top) => self.add_to_totals(top, &operands)?,
                    Op::Scan { combiner, axis } if self.is_for_gpu => {
                        self.doubled(operands[0], combiner, axis)?
                    }
                    Op::Reduce { axes, .. }
                        if axes.iter().all(|axis| self.new.shape(operands[0])[*axis].is(1)) =>
                    {
                        self.new.reshape(operands[0], &node.shape)?
                    }
                    op => self.new.push(op, &operands, node.dtype, node.shape),
                };
                self.names.insert(top, new);
            } else {
                pending.extend(sources);
            }
        }
        *value = self.names[value];
        Ok(())
    }

    /// A scan in steps that each double the reach of every element.
    fn doubled(&mut self, mut x: Value, combiner: Combiner, axis: usize) -> Result<Value> {
        let graph = &mut self.new;
        let length = graph.length(x, axis)?.as_constant().unwrap_or(0);
        for reach in (0..62).map(|level| 1_i64 << level).take_while(|reach| *reach < length) {
            let (numbers, positions) =
                (graph.iota(length)?, graph.positions(length, axis, graph.rank(x))?);
            let sources = graph.build((numbers - reach).cast(DType::I32))?;
            let combined = graph
                .take(x, axis, sources)
                .and_then(|earlier| graph.binary(combiner.binary(), earlier, x))?;
            x = graph.build(positions.less(reach).select(x, combined))?;
        }
        Ok(x)
    }

    fn rename_all(&mut self, body: &mut [Statement]) -> Result<()> {
        for statement in body {
            let (access, mut values) = match statement {
                Statement::Load { access, result } => (Some(access), vec![result]),
                Statement::Store { access, value } => (Some(access), vec![value]),
                Statement::Atomic { access, update: Update::Compare(expected), value, result } => {
                    (Some(access), vec![expected, value, result])
                }
                Statement::Atomic { access, value, result, .. } => {
                    (Some(access), vec![value, result])
                }
                Statement::Assert { condition, .. } => (None, vec![condition]),
                Statement::Barrier => (None, Vec::new()),
                Statement::Loop(Loop { trip, trips, carries, body, .. }) => {
                    self.rename_all(body)?;
                    for carry in
                        carries.iter_mut().filter(|own| self.totals.contains_key(&own.inner))
                    {
                        let (shape, zero) = (
                            self.new_shape(carry.inner),
                            Literal::from_i64(self.old.dtype(carry.inner), 0),
                        );
                        carry.initial = self.old.full(&shape, zero)?;
                    }
                    let carried = carries.iter_mut().flat_map(|own| {
                        [&mut own.initial, &mut own.inner, &mut own.next, &mut own.result]
                    });
                    (None, carried.chain([trip]).chain(trips).collect())
                }
            };
            values.extend(
                access
                    .into_iter()
                    .flat_map(|access| [&mut access.offsets].into_iter().chain(&mut access.mask)),
            );
            values.into_iter().try_for_each(|value| self.rename(value))?;
        }
        Ok(())
    }
}
