//! linalg and HFusion: operations with inputs and destinations, which are tensors or buffers.

use seamweld_graph::{Binary, Combiner, Coordinate, DType, Error, Result, Size, Value, ensure};

use super::elementwise::{aten_operator, primitive};
use super::{Importer, Item, axes, axis, block, int, missing, one, unknown, unsupported};
use crate::syntax::{Affine, AffineMap, AffineOp, Attribute, Name, Operation};

/// The inputs and the destinations of `op`.
pub(super) fn split(op: &Operation) -> Result<(&[Name], &[Name])> {
    let count = op.operands.len();
    let (inputs, outputs) =
        match op.attribute("operandSegmentSizes").and_then(Attribute::ints).as_deref() {
            Some(&[inputs, outputs]) => (inputs as usize, outputs as usize),
            Some(&[inputs, outputs, _])
                if op.name.starts_with("hivm.hir.v")
                    && inputs + outputs <= count as i64
                    && !op.name.ends_with("range") =>
            {
                (inputs as usize, outputs as usize)
            }
            _ if op.name.contains("reduce") => (count / 2, count / 2),
            _ if op.name.ends_with("load") || op.name.ends_with("store") => (1, 1),
            _ => (count.saturating_sub(1), 1),
        };
    let parts = op
        .operands
        .split_at_checked(inputs)
        .and_then(|(ins, rest)| Some((ins, rest.get(..outputs)?)));
    parts
        .filter(|(_, outs)| !outs.is_empty())
        .ok_or_else(|| Error::invalid("it needs a destination"))
}

/// `affine` as a coordinate, if it is linear.
fn coordinate(affine: &Affine) -> Option<Coordinate> {
    let (op, sides) = match affine {
        Affine::Constant(number) => return Some(Coordinate::at(*number)),
        Affine::Variable(axis) => return Some(Coordinate::axis(*axis)),
        Affine::Binary(op, sides) => (op, sides),
    };
    let scaled = |own: Coordinate, by: i64| Coordinate {
        offset: own.offset * by,
        terms: own.terms.into_iter().map(|(axis, step)| (axis, step.saturating_mul(by))).collect(),
    };
    let (a, b) = (coordinate(&sides[0])?, coordinate(&sides[1])?);
    let b = match op {
        AffineOp::Add => b,
        AffineOp::Sub => scaled(b, -1),
        AffineOp::Mul if b.terms.is_empty() => return Some(scaled(a, b.offset.as_constant()?)),
        AffineOp::Mul if a.terms.is_empty() => return Some(scaled(b, a.offset.as_constant()?)),
        _ => return None,
    };
    let is_apart = b.terms.iter().all(|(axis, _)| a.terms.iter().all(|(own, _)| own != axis));
    is_apart.then(|| Coordinate { offset: a.offset + b.offset, terms: [a.terms, b.terms].concat() })
}

fn maps(op: &Operation) -> Option<Vec<&AffineMap>> {
    let items = op.attribute("indexing_maps")?.items()?.iter();
    items.map(|item| if let Attribute::Map(map) = item { Some(&**map) } else { None }).collect()
}

/// A product's operands and result as the subscripts of an einsum.
fn subscripts(op: &Operation, name: &str) -> Option<String> {
    if let Some(maps) = maps(op).filter(|maps| maps.len() == 3) {
        let letter = |result: &Affine| match *result {
            Affine::Variable(axis @ 0..26) => Some(char::from(b'a' + axis as u8)),
            _ => None,
        };
        let word =
            |index: usize| maps[index].results.iter().map(letter).collect::<Option<String>>();
        return Some(format!("{},{}->{}", word(0)?, word(1)?, word(2)?));
    }
    let equation = match name {
        "matmul" => "mk,kn->mn",
        "matmul_transpose_a" => "km,kn->mn",
        "matmul_transpose_b" => "mk,nk->mn",
        "batch_matmul" => "bmk,bkn->bmn",
        "batch_matmul_transpose_a" => "bkm,bkn->bmn",
        "batch_matmul_transpose_b" => "bmk,bnk->bmn",
        "batch_reduce_matmul" => "bmk,bkn->mn",
        "batch_matvec" => "bmk,bk->bm",
        "matvec" => "mk,k->m",
        "vecmat" => "k,kn->n",
        "dot" => "k,k->",
        _ => return None,
    };
    Some(equation.to_owned())
}

fn is_pointwise(name: &str) -> bool {
    name.starts_with("elem")
        || matches!(
            name,
            "fill" | "copy" | "load" | "cast" | "bitcast" | "compare" | "select" | "round"
        )
        || primitive(name).is_some()
        || aten_operator(name).is_some()
}

impl<'a> Importer<'a> {
    pub(super) fn structured(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        if let Some(results) = self.without_destination(op, name)? {
            return Ok(results);
        }
        if name.starts_with("atomic")
            || name == "store"
            || name.ends_with("_load")
            || name.ends_with("_store")
        {
            return self.hivm(op, name);
        }
        let (ins, outs) = split(op).or_else(|_| unknown())?;
        match name {
            "generic" => return self.generic(op, ins, outs),
            "reduce" => return self.linalg_reduce(op, ins, outs),
            "reduce_with_index" => {
                let kind = op
                    .word("reduce_kind")
                    .or(op.word("value"))
                    .ok_or_else(|| missing("reduce_kind"))?;
                let prefers_last = op.attribute("tie_break_left") == Some(&Attribute::Bool(false));
                return self.reduce_with_index(op, kind, prefers_last, "dimensions");
            }
            _ => {}
        }
        let out = self.item(outs[0])?;
        let value = match name {
            "broadcast" => {
                let (x, shape) = (self.argument(op, 0)?, self.capacity(&out)?);
                let mut added = axes(op, "dimensions", shape.len())?;
                added.sort_unstable();
                let kept = (0..shape.len()).filter(|axis| !added.contains(axis));
                let x =
                    self.graph.conform(x, &Vec::from_iter(kept.map(|axis| shape[axis].clone())))?;
                self.graph.spread(x, &added, &shape)?
            }
            "transpose" => self.permuted(op, "permutation")?,
            "arange" => self.range(ins, &out)?,
            "gather" => {
                let (x, indices) = (self.argument(op, 0)?, self.argument(op, 1)?);
                self.graph.take_along(x, axis(op, "axis", self.graph.rank(x))?, indices)?
            }
            "softmax" => {
                let x = self.argument(op, 0)?;
                self.graph.softmax(x, &axes(op, "dimension", self.graph.rank(x))?)?
            }
            "map" => {
                let (shape, body) = (self.capacity(&out)?, block(op, 0)?);
                let values =
                    self.values(&op.operands[..body.arguments.len().min(op.operands.len())])?;
                let results = self.run_over(&shape, body, &values)?;
                self.graph.broadcast(*results.first().ok_or_else(|| missing("yield"))?, &shape)?
            }
            _ if let Some(equation) = subscripts(op, name) => {
                self.linalg_product(op, &equation, &out)?
            }
            _ if name.contains("conv_") || name.starts_with("pooling_") => {
                self.windowed(op, name, &out)?
            }
            _ if is_pointwise(name) => self.pointwise(op, name, ins, &out)?,
            _ => return unknown(),
        };
        self.deliver(&out, value)
    }

    /// The results of an operation that has no destination, if `name` is one.
    fn without_destination(&mut self, op: &'a Operation, name: &str) -> Result<Option<Vec<Item>>> {
        let value = match name {
            "print" | "barrier" => return Ok(Some(Vec::new())),
            "index" => {
                let domain = self.domain.clone().unwrap_or_default();
                let axis = axis(
                    op,
                    if op.attribute("dim").is_some() { "dim" } else { "value" },
                    domain.len(),
                )?;
                self.graph.positions(&domain[axis], axis, domain.len())
            }
            "isnan" | "isinf" | "isfinite" => {
                self.values(&op.operands).and_then(|values| self.function(name, &values))
            }
            "mulext" | "mulextui" => {
                let (a, b) = (self.argument(op, 0)?, self.argument(op, 1)?);
                return Ok(Some(
                    self.product_halves(a, b, name == "mulextui")?.map(Item::Tensor).to_vec(),
                ));
            }
            "interleave" => self.values(&op.operands).and_then(|parts| self.interleave(&parts)),
            "deinterleave" => {
                let x = self.argument(op, 0)?;
                let channels = int(op, "channelIndex")
                    .ok()
                    .filter(|own| *own >= 0)
                    .map_or(0..2, |own| own..own + 1);
                let parts = channels.map(|channel| self.channel(x, channel, 2).map(Item::Tensor));
                return parts.collect::<Result<_>>().map(Some);
            }
            "cumsum" | "cumprod" | "flip" | "sort" => self.along_axis(op, name),
            _ => return Ok(None),
        };
        one(value).map(Some)
    }

    /// The operations along one axis that HFusion and HIVM share.
    pub(super) fn along_axis(&mut self, op: &Operation, name: &str) -> Result<Value> {
        let x = self.argument(op, 0)?;
        let rank = self.graph.rank(x);
        match name {
            "flip" => self.graph.flip(x, axis(op, "flip_axis", rank)?),
            "sort" => self.sorted(x, axis(op, "sort_axis", rank)?, op.flag("descending")),
            _ => {
                let combiner = if name == "cumsum" { Combiner::Sum } else { Combiner::Product };
                self.running(x, combiner, axis(op, "cum_dims", rank)?, op.flag("reverse"))
            }
        }
    }

    pub(super) fn permuted(&mut self, op: &Operation, attribute: &str) -> Result<Value> {
        let x = self.argument(op, 0)?;
        self.graph.permute(x, &axes(op, attribute, self.graph.rank(x))?)
    }

    /// The elements of `parts` in turns, along their last axis.
    pub(super) fn interleave(&mut self, parts: &[Value]) -> Result<Value> {
        let rank = parts.first().map_or(0, |part| self.graph.rank(*part));
        ensure!(rank > 0, "it needs tensors that have an axis");
        let stacked = self.graph.stack(parts, rank)?;
        self.graph.flatten(stacked, rank - 1..rank + 1)
    }

    /// One of every `count` elements along the last axis.
    pub(super) fn channel(&mut self, x: Value, channel: i64, count: i64) -> Result<Value> {
        let last = self.graph.rank(x).saturating_sub(1);
        let length = self.graph.length(x, last)?.floor_div(count);
        self.graph.slice_axis(x, last, channel.into(), length, count)
    }

    /// An optional offset, plus each position times its stride.
    pub(super) fn range(&mut self, ins: &[Name], out: &Item) -> Result<Value> {
        let (shape, values) = (self.capacity(out)?, self.values(ins)?);
        let dtype = self.element_type(out)?;
        let (offset, strides) = values.split_at(values.len().saturating_sub(shape.len()));
        let mut sum = offset.first().map_or_else(|| self.number(DType::I64, 0), |own| Ok(*own))?;
        for (axis, stride) in strides.iter().enumerate() {
            let positions = self.graph.positions(&shape[axis], axis, shape.len())?;
            sum = self.graph.build(sum + positions * *stride)?;
        }
        let sum = self.graph.cast(sum, dtype)?;
        self.graph.broadcast(sum, &shape)
    }

    fn pointwise(&mut self, op: &Operation, name: &str, ins: &[Name], out: &Item) -> Result<Value> {
        let (shape, dtype) = (self.capacity(out)?, self.element_type(out)?);
        let mut values = Vec::new();
        for item in self.items(ins)? {
            let (value, _) = self.padded(&item)?;
            let own = self.shape(value);
            // HFusion repeats an axis of length 1, as its tests do.
            let wanted =
                shape.iter().zip(&own).map(|(length, own)| if own.is(1) { own } else { length });
            let is_scalar = own.is_empty();
            let wanted =
                if own.len() == shape.len() { wanted.cloned().collect() } else { shape.clone() };
            values.push(if is_scalar { value } else { self.graph.conform(value, &wanted)? });
        }
        let function = match (name, op.word("fun").or(op.word("kind"))) {
            ("elemwise_unary", None) => "exp",
            ("elemwise_binary", None) => "add",
            (_, function) => function.filter(|_| name.starts_with("elem")).unwrap_or(name),
        };
        let value = match (name, &values[..]) {
            ("cast", &[x]) => self.vendor_cast(op, x, dtype)?,
            ("bitcast", &[x]) => self.graph.bitcast(x, dtype)?,
            ("compare", &[a, b]) => {
                let predicate = op.word("compare_fn").ok_or_else(|| missing("compare_fn"))?;
                let holds = self.compare(predicate.trim_start_matches('v'), a, b)?;
                self.graph.cast(holds, dtype)?
            }
            _ => {
                let is_unsigned = op.word("cast") == Some("cast_unsigned");
                for value in values.iter_mut().skip(usize::from(function == "select")) {
                    *value = self.convert(*value, dtype, "rint", is_unsigned)?;
                }
                self.function(if name == "fill" { "copy" } else { function }, &values)?
            }
        };
        self.graph.broadcast(value, &shape)
    }

    fn linalg_product(&mut self, op: &Operation, equation: &str, out: &Item) -> Result<Value> {
        let (dtype, is_unsigned) =
            (self.element_type(out)?, op.word("cast") == Some("cast_unsigned"));
        let mut factors = [self.argument(op, 0)?, self.argument(op, 1)?];
        for factor in &mut factors {
            *factor = self.unsigned_if(is_unsigned, *factor)?;
        }
        // An einsum would repeat an axis of length 1.
        let mut lengths = Vec::<(char, Size)>::new();
        for (word, factor) in equation.split([',', '-']).zip(factors) {
            for (letter, length) in word.chars().zip(self.shape(factor)) {
                let other =
                    lengths.iter().find(|(own, _)| *own == letter).map_or(&length, |own| &own.1);
                let (guards, other) = (&mut self.graph.guards, other.clone());
                let [first, second] = [&other, &length].map(|size| guards.hint(size));
                ensure!(
                    guards.equal(&other, &length),
                    "it multiplies an axis of {first} by one of {second}"
                );
                lengths.push((letter, length));
            }
        }
        let product = self.product(
            equation,
            factors,
            dtype,
            matches!(op.word("input_precision"), Some("tf32" | "hf32")),
        )?;
        self.accumulate(out, product, Binary::Add)
    }

    /// An einsum of two factors, summed in `dtype`.
    pub(super) fn product(
        &mut self,
        equation: &str,
        factors: [Value; 2],
        dtype: DType,
        allows_tf32: bool,
    ) -> Result<Value> {
        let is_exact = !allows_tf32 && self.graph.dtype(factors[0]) == DType::F32;
        self.effects.iter_mut().for_each(|effects| effects.allows_tf32 &= !is_exact);
        let [a, b] = factors.map(|factor| self.graph.cast(factor, dtype));
        self.graph.einsum(equation, &[a?, b?])
    }

    /// `value` combined with what the destination holds.
    pub(super) fn accumulate(&mut self, out: &Item, value: Value, binary: Binary) -> Result<Value> {
        let initial = self.whole(out)?;
        let value = self.graph.conform(value, &self.shape(initial))?;
        let combiners = [Combiner::Sum, Combiner::Product, Combiner::Min, Combiner::Max];
        let identity = combiners.into_iter().find(|own| own.binary() == binary);
        let identity = identity.map(|own| own.identity(self.graph.dtype(value)));
        if out.is_undefined() || identity.is_some() && self.graph.as_literal(initial) == identity {
            return Ok(value);
        }
        self.binary(binary, false, initial, value)
    }

    /// The results of an operation that gives `value` to the destination `out`.
    pub(super) fn deliver(&mut self, out: &Item, value: Value) -> Result<Vec<Item>> {
        let (dtype, own) = (self.element_type(out)?, self.graph.dtype(value));
        ensure!(dtype == own, "it gives {own} to a destination of {dtype}");
        match out {
            Item::Memref(memref) => self.write(memref, value).map(|()| Vec::new()),
            Item::Partial(_, lengths) => Ok(vec![Item::Partial(value, lengths.clone())]),
            _ => one(self.capacity(out).and_then(|shape| self.graph.conform(value, &shape))),
        }
    }

    fn generic(&mut self, op: &'a Operation, ins: &[Name], outs: &[Name]) -> Result<Vec<Item>> {
        let maps = maps(op).filter(|maps| maps.len() == ins.len() + outs.len());
        let maps = maps.ok_or_else(|| missing("indexing_maps"))?;
        let values = self.values(&[ins, outs].concat())?;
        let mut domain = vec![None::<Size>; maps[0].dimensions];
        for (map, value) in maps.iter().zip(&values) {
            let shape = self.shape(*value);
            let fits = map.dimensions == domain.len() && map.results.len() == shape.len();
            ensure!(fits, "a map does not fit its operand of {} axes", shape.len());
            for (result, length) in map.results.iter().zip(shape) {
                let Some(known) = (if let Affine::Variable(axis) = result {
                    domain.get_mut(*axis)
                } else {
                    None
                }) else {
                    continue;
                };
                let (known, guards) = (known.get_or_insert(length.clone()), &mut self.graph.guards);
                let [first, second] = [&*known, &length].map(|size| guards.hint(size));
                ensure!(
                    guards.equal(known, &length),
                    "one loop has the lengths {first} and {second}"
                );
            }
        }
        let domain = domain.into_iter().collect::<Option<Vec<_>>>();
        let domain =
            domain.ok_or_else(|| Error::invalid("no operand gives the length of a loop"))?;
        let arguments =
            maps.iter().zip(values).map(|(map, value)| self.mapped(value, map, &domain));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let mut kept = Vec::new();
        for map in &maps[ins.len()..] {
            let axis = |result: &Affine| match result {
                Affine::Variable(axis) if *axis < domain.len() => Some(Ok(*axis)),
                Affine::Constant(0) => None,
                _ => Some(unsupported("a destination whose map is not a projection")),
            };
            kept.push(map.results.iter().filter_map(axis).collect::<Result<Vec<_>>>()?);
        }
        let outs = self.items(outs)?;
        self.structured_body(block(op, 0)?, &domain, &arguments, &outs, &kept, false)
    }

    /// `x` at each point of `domain`, with length 1 along the axes that `map` does not use.
    fn mapped(&mut self, x: Value, map: &AffineMap, domain: &[Size]) -> Result<Value> {
        if let Some(coordinates) = map.results.iter().map(coordinate).collect::<Option<Vec<_>>>() {
            let is_used = |axis: usize| {
                coordinates.iter().flat_map(|own| &own.terms).any(|term| term.0 == axis)
            };
            let length = |axis: usize| if is_used(axis) { domain[axis].clone() } else { 1.into() };
            let shape = Vec::from_iter((0..domain.len()).map(length));
            return self.graph.view(x, coordinates, &shape);
        }
        let positions =
            (0..domain.len()).map(|axis| self.graph.positions(&domain[axis], axis, domain.len()));
        let positions = positions.collect::<Result<Vec<_>>>()?;
        let indices = map.results.iter().map(|result| self.expression(result, &positions));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        self.pick(x, &indices, domain)
    }

    fn linalg_reduce(
        &mut self,
        op: &'a Operation,
        ins: &[Name],
        outs: &[Name],
    ) -> Result<Vec<Item>> {
        let domain = self.argument(op, 0).map(|first| self.shape(first))?;
        let mut reduced = axes(op, "dimensions", domain.len())?;
        reduced.sort_unstable();
        let kept = Vec::from_iter((0..domain.len()).filter(|axis| !reduced.contains(axis)));
        let shape = Vec::from_iter(kept.iter().map(|axis| domain[*axis].clone()));
        let mut arguments = Vec::new();
        for value in self.values(ins)? {
            arguments.push(self.graph.conform(value, &domain)?);
        }
        for value in self.values(outs)? {
            let value = self.graph.conform(value, &shape)?;
            arguments.push(self.graph.unsqueeze(value, &reduced)?);
        }
        let outs = self.items(outs)?;
        self.structured_body(
            block(op, 0)?,
            &domain,
            &arguments,
            &outs,
            &vec![kept; outs.len()],
            true,
        )
    }
}
