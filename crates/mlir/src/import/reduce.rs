//! Regions that combine elements: reductions and scans, by a primitive where the region is one.

use seamweld_graph::{Binary, Combiner, DType, Elementwise, Loop, Result, Size, Value, ensure};

use super::elementwise::primitive;
use super::linalg::split;
use super::{Importer, Item, axis, unsupported};
use crate::syntax::{Block, Name, Operation};

/// A yield of the form `accumulator op term`, where nothing else reads the accumulator.
struct Simple<'a> {
    name: &'a str,
    term: Name,
}

fn definition(block: &Block, name: Name) -> Option<&Operation> {
    block.operations.iter().find(|op| op.results == [name])
}

/// How result number `index` of `block` uses the argument `accumulator`, if that is simple.
fn simple(block: &Block, index: usize, accumulator: Name) -> Option<Simple<'_>> {
    let op = definition(block, *block.operations.last()?.operands.get(index)?)?;
    let name = op.name.strip_prefix("arith.")?;
    let term = match op.operands[..] {
        [a, b] if a == accumulator => b,
        [a, b] if b == accumulator => a,
        _ => return None,
    };
    let mut uses = 0;
    for op in &block.operations {
        let mut count =
            |op: &Operation| uses += op.operands.iter().filter(|own| **own == accumulator).count();
        count(op);
        op.walk(&mut count);
    }
    use Binary::{Add, And, Max, Min, Mul, Or, Xor};
    let commutes = matches!(primitive(name), Some((Add | Mul | Min | Max | And | Or | Xor, _)));
    (uses == 1 && (commutes || matches!(name, "maxnumf" | "minnumf")))
        .then_some(Simple { name, term })
}

impl<'a> Importer<'a> {
    /// Runs a region of scalars on tensors that broadcast to `domain`.
    pub(super) fn run_over(
        &mut self,
        domain: &[Size],
        block: &'a Block,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let outer = self.domain.replace(domain.to_vec());
        let yielded = self.run(block, arguments.iter().copied().map(Item::Tensor).collect());
        self.domain = outer;
        yielded?.iter().map(|item| self.whole(item)).collect()
    }

    /// The results of a body over `domain`. Each destination keeps some axes, in its own order.
    pub(super) fn structured_body(
        &mut self,
        block: &'a Block,
        domain: &[Size],
        arguments: &[Value],
        outs: &[Item],
        kept: &[Vec<usize>],
        is_associative: bool,
    ) -> Result<Vec<Item>> {
        let (yielded, inputs) =
            (self.run_over(domain, block, arguments)?, arguments.len() - outs.len());
        ensure!(
            yielded.len() == outs.len(),
            "it yields {} values for {} destinations",
            yielded.len(),
            outs.len()
        );
        let reduced =
            |kept: &[usize]| Vec::from_iter((0..domain.len()).filter(|axis| !kept.contains(axis)));
        let accumulators = &block.arguments[inputs..];
        let is_simple = |index: usize| {
            reduced(&kept[index]).is_empty() || simple(block, index, accumulators[index]).is_some()
        };
        let general = match (0..outs.len()).all(is_simple) {
            true => None,
            false => Some(self.fold(
                block,
                domain,
                arguments,
                outs,
                &reduced(&kept[0]),
                is_associative,
            )?),
        };
        let mut results = Vec::new();
        for (index, out) in outs.iter().enumerate() {
            let axes = reduced(&kept[index]);
            let pattern = simple(block, index, accumulators[index])
                .filter(|_| general.is_none() && !axes.is_empty());
            let value = match (&general, &pattern) {
                (Some(folded), _) => folded[index],
                (_, Some(pattern)) => self.reduce_term(block, pattern, domain, &axes)?,
                _ => self.graph.broadcast(yielded[index], domain)?,
            };
            let place = |axis: &usize| kept[index].iter().filter(|other| *other < axis).count();
            let value =
                self.graph.permute(value, &Vec::from_iter(kept[index].iter().map(place)))?;
            let shape = self.capacity(out)?;
            let mut value = self.graph.reshape(value, &shape)?;
            match pattern.map(|own| (own.name, primitive(own.name))) {
                Some((_, Some((binary, false)))) => value = self.accumulate(out, value, binary)?,
                Some((name, _)) if !out.is_undefined() => {
                    value = self
                        .whole(out)
                        .and_then(|initial| self.function(name, &[initial, value]))?
                }
                _ => {}
            }
            results.extend(self.deliver(out, value)?);
        }
        Ok(results)
    }

    /// The reduction of a simple region's term. A sum of products is a contraction.
    fn reduce_term(
        &mut self,
        block: &Block,
        pattern: &Simple,
        domain: &[Size],
        axes: &[usize],
    ) -> Result<Value> {
        let term = self.value(pattern.term)?;
        let product = definition(block, pattern.term).filter(|op| op.name.starts_with("arith.mul"));
        if let (Some(product), "addf" | "addi", ..26) = (product, pattern.name, domain.len()) {
            let factors = self.values(&product.operands)?;
            let long = |factor: Value| {
                let shape = self.graph.shape(factor);
                Vec::from_iter((0..shape.len()).filter(|axis| !shape[*axis].is(1)))
            };
            let [a, b] = [long(factors[0]), long(factors[1])];
            let is_covered = (0..domain.len())
                .all(|axis| a.contains(&axis) || b.contains(&axis) || domain[axis].is(1));
            let has_reuse =
                a.iter().any(|axis| !b.contains(axis)) && b.iter().any(|axis| !a.contains(axis));
            if is_covered && has_reuse && self.graph.dtype(term) != DType::Bool {
                let word = |axes: &[usize]| {
                    String::from_iter(axes.iter().map(|axis| char::from(b'a' + *axis as u8)))
                };
                let kept = Vec::from_iter((0..domain.len()).filter(|axis| !axes.contains(axis)));
                let lengths =
                    |axes: &[usize]| Vec::from_iter(axes.iter().map(|axis| domain[*axis].clone()));
                let long_kept =
                    Vec::from_iter(kept.iter().copied().filter(|axis| !domain[*axis].is(1)));
                let factors = [
                    self.graph.reshape(factors[0], &lengths(&a))?,
                    self.graph.reshape(factors[1], &lengths(&b))?,
                ];
                let equation = format!("{},{}->{}", word(&a), word(&b), word(&long_kept));
                let product = self.product(&equation, factors, self.graph.dtype(term), false)?;
                return self.graph.reshape(product, &lengths(&kept));
            }
        }
        let term = self.graph.broadcast(term, domain)?;
        self.reduce_by(pattern.name, term, axes)
    }

    /// `x` ready for the combiner that the function `name` amounts to, if there is one.
    fn combinable(&mut self, name: &str, x: Value) -> Result<Option<(Value, Combiner)>> {
        let is_bool = self.graph.dtype(x) == DType::Bool;
        let (binary, is_unsigned) = primitive(name).unwrap_or((Binary::Philox, false));
        let combiner = match (name, binary) {
            ("maxnumf" | "minnumf", _) => {
                let combiner = if name == "maxnumf" { Combiner::Max } else { Combiner::Min };
                let identity = self.graph.literal(combiner.identity(self.graph.dtype(x)))?;
                return Ok(Some((self.graph.build(x.equals(x).select(x, identity))?, combiner)));
            }
            (_, Binary::Or) if is_bool => Combiner::Max,
            (_, Binary::And | Binary::Mul) if is_bool => Combiner::Min,
            (_, Binary::Add) if !is_bool => Combiner::Sum,
            (_, Binary::Mul) => Combiner::Product,
            (_, Binary::Max) => Combiner::Max,
            (_, Binary::Min) => Combiner::Min,
            _ => return Ok(None),
        };
        Ok(Some((self.unsigned_if(is_unsigned, x)?, combiner)))
    }

    /// `x` reduced along `axes` by the function `name`.
    pub(super) fn reduce_by(&mut self, name: &str, x: Value, axes: &[usize]) -> Result<Value> {
        if let Some((ready, combiner)) = self.combinable(name, x)? {
            let reduced = self.graph.reduce(ready, combiner, axes)?;
            return self.graph.bitcast(reduced, self.graph.dtype(x));
        }
        let combine = |importer: &mut Self, a: &[Value], b: &[Value]| {
            Ok(vec![importer.function(name, &[a[0], b[0]])?])
        };
        Ok(self.tree(vec![x], axes, combine)?[0])
    }

    /// `x` with `axes` joined into its first.
    fn joined(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let kept = (0..self.graph.rank(x)).filter(|axis| !axes.contains(axis));
        let moved = self.graph.permute(x, &Vec::from_iter(axes.iter().copied().chain(kept)))?;
        self.graph.flatten(moved, 0..axes.len())
    }

    fn slices(
        &mut self,
        values: &[Value],
        axis: usize,
        [start, length, step]: [i64; 3],
    ) -> Result<Vec<Value>> {
        values
            .iter()
            .map(|x| self.graph.slice_axis(*x, axis, start.into(), length.into(), step))
            .collect()
    }

    fn concatenated(
        &mut self,
        heads: &[Value],
        tails: &[Value],
        axis: usize,
    ) -> Result<Vec<Value>> {
        ensure!(
            heads.len() == tails.len(),
            "its region yields {} values for {}",
            tails.len(),
            heads.len()
        );
        heads
            .iter()
            .zip(tails)
            .map(|(head, tail)| self.graph.concat(&[*head, *tail], axis))
            .collect()
    }

    /// Combines neighbours until one is left, so an associative `combine` sees its operands in order.
    fn tree(
        &mut self,
        mut values: Vec<Value>,
        axes: &[usize],
        mut combine: impl FnMut(&mut Self, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let axis = if let [axis] = *axes { axis } else { 0 };
        for value in values.iter_mut().filter(|_| axes.len() != 1) {
            *value = self.joined(*value, axes)?;
        }
        let mut length =
            self.graph.length(values[0], axis).map(|length| self.graph.guards.fix(&length))?;
        ensure!(length > 0, "it reduces an empty axis");
        while length > 1 {
            let [left, right] =
                [0, 1].map(|start| self.slices(&values, axis, [start, length / 2, 2]));
            let (left, right) = (left?, right?);
            let (shape, combined) = (self.shape(left[0]), combine(self, &left, &right)?);
            ensure!(
                combined.len() == values.len(),
                "its region yields {} values for {}",
                combined.len(),
                values.len()
            );
            let mut next = combined
                .iter()
                .map(|own| self.graph.broadcast(*own, &shape))
                .collect::<Result<Vec<_>>>()?;
            if length % 2 == 1 {
                let last = self.slices(&values, axis, [length - 1, 1, 1])?;
                next = self.concatenated(&next, &last, axis)?;
            }
            (values, length) = (next, (length + 1) / 2);
        }
        values.iter().map(|value| self.graph.squeeze(*value, &[axis])).collect()
    }

    /// Any region of linalg's, whose arguments are the inputs and then the accumulators.
    fn fold(
        &mut self,
        block: &'a Block,
        domain: &[Size],
        arguments: &[Value],
        outs: &[Item],
        axes: &[usize],
        is_associative: bool,
    ) -> Result<Vec<Value>> {
        let (inputs, initial) = arguments.split_at(arguments.len() - outs.len());
        let inputs =
            inputs.iter().map(|x| self.graph.broadcast(*x, domain)).collect::<Result<Vec<_>>>()?;
        let initial =
            initial.iter().map(|x| self.graph.squeeze(*x, axes)).collect::<Result<Vec<_>>>()?;
        let types = |values: &[Value]| Vec::from_iter(values.iter().map(|x| self.graph.dtype(*x)));
        if is_associative && types(&inputs) == types(&initial) {
            let combine = |importer: &mut Self, a: &[Value], b: &[Value]| {
                importer.run_over(&[], block, &[b, a].concat())
            };
            let reduced = self.tree(inputs, axes, combine)?;
            return if outs[0].is_undefined() {
                Ok(reduced)
            } else {
                combine(self, &initial, &reduced)
            };
        }
        if self.effects.is_some() {
            return unsupported("a reduction with this region in a kernel");
        }
        let (mut slices, trips) = (Vec::new(), axes.iter().map(|axis| &domain[*axis]).product());
        let counters =
            Vec::from_iter(block.operations.iter().filter(|op| op.name == "linalg.index"));
        let positions =
            counters.iter().map(|op| self.value(op.results[0])).collect::<Result<Vec<_>>>()?;
        for x in inputs.iter().chain(&positions) {
            let whole = self.graph.broadcast(*x, domain).and_then(|x| self.joined(x, axes))?;
            slices.push(self.graph.slice_of(whole)?);
        }
        let carries = initial.iter().map(|x| self.graph.carry(*x)).collect::<Result<Vec<_>>>()?;
        let names = block.arguments.iter().copied().chain(counters.iter().map(|op| op.results[0]));
        let values = [&slices[..inputs.len()], &carries, &slices[inputs.len()..]].concat();
        self.items.extend(names.zip(values.into_iter().map(Item::Tensor)));
        let outer = self.domain.replace(Vec::new());
        let (last, steps) = block.operations.split_last().expect("the region has run once");
        let outcome =
            steps.iter().filter(|op| op.name != "linalg.index").try_for_each(|op| self.step(op));
        self.domain = outer;
        let mut nexts = outcome.and_then(|()| self.values(&last.operands))?;
        for (next, carry) in nexts.iter_mut().zip(&carries) {
            *next = self.graph.broadcast(*next, &self.shape(*carry))?;
        }
        self.graph
            .repeat(trips, Loop { carries: &carries, slices: &slices, nexts: &nexts, stacked: &[] })
    }

    /// The function that a region of Triton's is, if it is only that.
    fn sole_function(block: &Block) -> Option<&str> {
        let &[first, second] = &block.arguments[..] else { return None };
        simple(block, 0, first).filter(|pattern| pattern.term == second).map(|pattern| pattern.name)
    }

    pub(super) fn reduce_region(
        &mut self,
        block: &'a Block,
        values: Vec<Value>,
        axis: usize,
    ) -> Result<Vec<Value>> {
        match Self::sole_function(block) {
            Some(name) => Ok(vec![self.reduce_by(name, values[0], &[axis])?]),
            None => self.tree(values, &[axis], |importer, a, b| {
                importer.run_over(&[], block, &[a, b].concat())
            }),
        }
    }

    /// A scan by any region doubles the reach of each element, step by step.
    pub(super) fn scan_region(
        &mut self,
        block: &'a Block,
        mut values: Vec<Value>,
        axis: usize,
    ) -> Result<Vec<Value>> {
        if let Some(name) = Self::sole_function(block)
            && let Some((ready, combiner)) = self.combinable(name, values[0])?
        {
            let scanned = self.graph.scan(ready, combiner, axis)?;
            return Ok(vec![self.graph.bitcast(scanned, self.graph.dtype(values[0]))?]);
        }
        let length =
            self.graph.length(values[0], axis).map(|length| self.graph.guards.fix(&length))?;
        for reach in (0..62).map(|level| 1 << level).take_while(|reach| *reach < length) {
            let positions = self.graph.iota(length)?;
            let sources = self.graph.build((positions.cast(DType::I32) - reach).maximum(0))?;
            let earlier = values
                .iter()
                .map(|x| self.graph.take(*x, axis, sources))
                .collect::<Result<Vec<_>>>()?;
            let combined = self.run_over(&[], block, &[earlier, values.clone()].concat())?;
            let positions = self.graph.positions(length, axis, self.graph.rank(values[0]))?;
            for (value, combined) in values.iter_mut().zip(combined) {
                *value = self.graph.build(positions.less(reach).select(*value, combined))?;
            }
        }
        Ok(values)
    }

    pub(super) fn running(
        &mut self,
        x: Value,
        combiner: Combiner,
        axis: usize,
        is_reversed: bool,
    ) -> Result<Value> {
        let x = if is_reversed { self.graph.flip(x, axis)? } else { x };
        let scanned = self.graph.scan(x, combiner, axis)?;
        if is_reversed { self.graph.flip(scanned, axis) } else { Ok(scanned) }
    }

    /// The extreme of `kind` and its position, or its index if those are given.
    pub(super) fn reduce_with_index(
        &mut self,
        op: &Operation,
        kind: &str,
        prefers_last: bool,
        attribute: &str,
    ) -> Result<Vec<Item>> {
        let (ins, outs) = split(op)?;
        let (x, outs) = (self.argument(op, 0)?, self.items(outs)?);
        let extreme = if kind.starts_with("max") { Combiner::Max } else { Combiner::Min };
        let axis = axis(op, attribute, self.graph.rank(x))?;
        let compared = self.unsigned_if(op.flag("unsigned_src") || kind.ends_with("ui"), x)?;
        let best = self.graph.reduce(compared, extreme, &[axis])?;
        let mut position = self.graph.arg_extreme(compared, extreme, axis, prefers_last)?;
        if let Some(&indices) = ins.get(1) {
            let (indices, at) = (self.value(indices)?, self.graph.unsqueeze(position, &[axis])?);
            position = self.graph.take_along(indices, axis, at)?;
        }
        let mut results = Vec::new();
        for (out, value) in
            outs.iter().zip([self.graph.bitcast(best, self.graph.dtype(x))?, position])
        {
            let (shape, dtype) = (self.capacity(out)?, self.element_type(out)?);
            let value = self
                .graph
                .reshape(value, &shape)
                .and_then(|value| self.graph.cast(value, dtype))?;
            results.extend(self.deliver(out, value)?);
        }
        Ok(results)
    }

    pub(super) fn sorted(&mut self, x: Value, axis: usize, is_descending: bool) -> Result<Value> {
        let (rank, length) = (self.graph.rank(x), self.graph.length(x, axis)?);
        if self.effects.is_none() {
            let order = self.graph.sort(x, axis, is_descending, length)?;
            return self.graph.take_along(x, axis, order);
        }
        // A kernel has no sort: each element counts those before it. NaN is above all others.
        let [own, other] = [axis + 1, axis].map(|new| self.graph.unsqueeze(x, &[new]));
        let [here, there] =
            [axis, axis + 1].map(|own| self.graph.positions(&length, own, rank + 1));
        let (own, other, here, there) = (own?, other?, here?, there?);
        let below = |a: Value, b: Value| a.less(b) | a.equals(a) & b.differs(b);
        let (first, second) = if is_descending { (own, other) } else { (other, own) };
        let precedes = below(first, second) | !below(second, first) & there.less(here);
        let places = self.graph.sum(precedes.cast(DType::I32), &[axis + 1])?;
        let places = self.graph.unsqueeze(places, &[axis])?;
        let order = self.graph.sum(
            places.equals(here.cast(DType::I32)).select(there.cast(DType::I32), 0),
            &[axis + 1],
        )?;
        self.graph.take_along(x, axis, order)
    }
}
