//! The tensor dialect.

use seamweld_graph::{DType, Elementwise, Error, Literal, Result, Size, Value, ensure};

use super::slice::Range;
use super::{
    Importer, Index, Item, axis, block, ints, missing, one, operand, operands_from, result_type,
    unknown, unsupported,
};
use crate::syntax::{Attribute, DYNAMIC, Name, Operation};

impl<'a> Importer<'a> {
    pub(super) fn tensor_operation(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        let rest = operands_from(op, 1);
        let item = match name {
            "empty" => self.undefined(op)?,
            "cast" => self.item(operand(op, 0)?)?,
            "dim" => self.dimension(op)?,
            "rank" => {
                return one(self.argument(op, 0).and_then(|x| self.graph.size(self.graph.rank(x))));
            }
            "collapse_shape" | "expand_shape" | "reshape" => {
                let source = self.item(operand(op, 0)?)?;
                let x = self.whole(&source)?;
                let shape = self.reshaped(op, name, &self.shape(x))?;
                let reshaped = self.graph.reshape(x, &shape)?;
                if let Item::Empty(_) = source {
                    Item::Empty(reshaped)
                } else {
                    Item::Tensor(reshaped)
                }
            }
            "extract_slice" => {
                let source = self.item(operand(op, 0)?)?;
                let ranges = self.ranges(op, rest, result_type(op)?.shape().unwrap_or_default())?;
                let (x, _) = self.padded(&source)?;
                match (source, self.extract(x, &ranges)?) {
                    (Item::Empty(_), Item::Tensor(slice)) => Item::Empty(slice),
                    (_, slice) => slice,
                }
            }
            "insert_slice" | "parallel_insert_slice" => {
                let (part, base) = (self.item(operand(op, 0)?)?, self.argument(op, 1)?);
                let shape = self.static_shape(&part)?;
                let (ranges, (part, _)) =
                    (self.ranges(op, operands_from(op, 2), &shape)?, self.padded(&part)?);
                Item::Tensor(self.insert(base, part, &ranges)?)
            }
            _ => Item::Tensor(self.tensor_value(op, name)?),
        };
        Ok(vec![item])
    }

    fn tensor_value(&mut self, op: &'a Operation, name: &str) -> Result<Value> {
        let rest = operands_from(op, 1);
        match name {
            "extract" => {
                let (x, _) = self.padded(&self.item(operand(op, 0)?)?)?;
                let indices = self.values(rest)?;
                self.element_of(x, &indices)
            }
            "insert" => {
                let (element, base) = (self.argument(op, 0)?, self.argument(op, 1)?);
                let indices = self.values(operands_from(op, 2))?;
                self.with_element(base, &indices, element)
            }
            "splat" => {
                let (x, shape) = (self.argument(op, 0)?, self.declared_shape(op, rest)?);
                self.graph.broadcast(x, &shape)
            }
            "from_elements" => {
                let (elements, shape) = (self.values(&op.operands)?, self.declared_shape(op, &[])?);
                let list = self.graph.stack(&elements, 0)?;
                self.graph.reshape(list, &shape)
            }
            "generate" => {
                let shape = self.declared_shape(op, &op.operands)?;
                self.generate(op, &shape)
            }
            "bitcast" => {
                self.argument(op, 0).and_then(|x| self.graph.bitcast(x, result_type(op)?.dtype()?))
            }
            "concat" => self.concatenate(op, &op.operands),
            "pad" => self.pad(op),
            _ => unknown(),
        }
    }

    pub(super) fn concatenate(&mut self, op: &Operation, parts: &[Name]) -> Result<Value> {
        let (parts, first) = (self.values(parts)?, self.argument(op, 0)?);
        self.graph.concat(&parts, axis(op, "dim", self.graph.rank(first))?)
    }

    pub(super) fn dimension(&mut self, op: &Operation) -> Result<Item> {
        let (lengths, axis) = (self.lengths(&self.item(operand(op, 0)?)?)?, self.argument(op, 1)?);
        let axis = self.fixed(axis)?;
        match lengths.get(axis as usize) {
            Some(length) => self.index_value(length).map(Item::Tensor),
            None => Ok(Item::Poison(Error::invalid(format!(
                "an operand is the length of axis {axis}, which does not exist"
            )))),
        }
    }

    /// The shape that a reshaping operation gives to `source`.
    pub(super) fn reshaped(
        &mut self,
        op: &Operation,
        name: &str,
        source: &[Size],
    ) -> Result<Vec<Size>> {
        if name == "reshape" {
            let lengths = self.argument(op, 1)?;
            if self.effects.is_some() && !self.folder.is_static(&self.graph, lengths) {
                return self.declared_shape(op, &[]);
            }
            return self.folder.sizes(&mut self.graph, lengths);
        }
        let groups = op.attribute("reassociation").and_then(Attribute::items);
        let groups = groups
            .and_then(|groups| groups.iter().map(Attribute::ints).collect::<Option<Vec<_>>>());
        let groups = groups.ok_or_else(|| missing("reassociation"))?;
        let declared = result_type(op)?.shape().unwrap_or_default();
        let long = if name == "collapse_shape" { source.len() } else { declared.len() };
        let is_partition = groups.is_empty() || groups.iter().flatten().copied().eq(0..long as i64);
        ensure!(is_partition, "its groups do not list each of {long} axes in order");
        if name == "collapse_shape" {
            let product =
                |group: &Vec<i64>| group.iter().map(|axis| &source[*axis as usize]).product();
            return Ok(groups.iter().map(product).collect());
        }
        ensure!(
            groups.len() == source.len(),
            "it has {} groups for {} axes",
            groups.len(),
            source.len()
        );
        let mut shape = Vec::from_iter(declared.iter().map(|length| Size::from(*length)));
        let mut given = None;
        for (group, whole) in groups.iter().zip(source) {
            let (open, closed): (Vec<_>, Vec<_>) = group
                .iter()
                .map(|axis| *axis as usize)
                .partition(|axis| declared[*axis] == DYNAMIC);
            if let [axis] = open[..] {
                shape[axis] =
                    whole.floor_div(closed.iter().map(|axis| &shape[*axis]).product::<Size>());
                continue;
            }
            for axis in open {
                if given.is_none() {
                    given = Some(
                        self.mixed(&ints(op, "static_output_shape")?, &mut operands_from(op, 1))?,
                    );
                }
                let length =
                    given.iter().flatten().nth(axis).ok_or_else(|| missing("output_shape"))?;
                shape[axis] = length.clone().size()?;
            }
        }
        Ok(shape)
    }

    /// The element at `indices`, which in a region may be tensors.
    pub(super) fn element_of(&mut self, x: Value, indices: &[Value]) -> Result<Value> {
        let rank = self.graph.rank(x);
        ensure!(indices.len() == rank, "it has {} indices for {rank} axes", indices.len());
        let is_known = |index: &Value| {
            self.graph.rank(*index) == 0 && self.folder.is_static(&self.graph, *index)
        };
        if indices.iter().all(is_known) {
            let ranges = self.point_ranges(indices)?;
            return self.extract(x, &ranges).and_then(|item| self.whole(&item));
        }
        let mut shape = Vec::new();
        for index in indices {
            shape = self.graph.broadcast_shapes(&shape, &self.shape(*index))?;
        }
        self.pick(x, indices, &shape)
    }

    pub(super) fn point_ranges(&mut self, indices: &[Value]) -> Result<Vec<Range>> {
        let range = |index: &Value| {
            Ok(Range { start: self.index(*index)?, is_kept: false, ..Range::whole(1.into()) })
        };
        indices.iter().map(range).collect()
    }

    fn with_element(&mut self, base: Value, indices: &[Value], element: Value) -> Result<Value> {
        let shape = self.shape(base);
        ensure!(
            indices.len() == shape.len(),
            "it has {} indices for {} axes",
            indices.len(),
            shape.len()
        );
        let mut is_there = self.graph.full(&shape, Literal::from_i64(DType::Bool, 1))?;
        for (axis, index) in indices.iter().enumerate().filter(|(axis, _)| !shape[*axis].is(1)) {
            let positions = self.graph.positions(&shape[axis], axis, shape.len())?;
            is_there = self.graph.build(is_there & positions.equals(*index))?;
        }
        match self.graph.as_literal(is_there) {
            Some(_) => self.graph.broadcast(element, &shape),
            None => self.graph.select(is_there, element, base),
        }
    }

    /// What the region of `op` yields for each position of `shape`.
    fn generate(&mut self, op: &'a Operation, shape: &[Size]) -> Result<Value> {
        let positions =
            (0..shape.len()).map(|axis| self.graph.positions(&shape[axis], axis, shape.len()));
        let positions = positions.collect::<Result<Vec<_>>>()?;
        let [element] = self.run_over(shape, block(op, 0)?, &positions)?[..] else {
            return Err(Error::invalid("its region must yield one value"));
        };
        self.graph.broadcast(element, shape)
    }

    fn pad(&mut self, op: &'a Operation) -> Result<Value> {
        let (x, mut operands) = (self.argument(op, 0)?, operands_from(op, 1));
        let before = self.mixed(&ints(op, "static_low")?, &mut operands)?;
        let after = self.mixed(&ints(op, "static_high")?, &mut operands)?;
        self.surround(x, before, after, |importer, shape| importer.generate(op, shape))
    }

    /// `x` inside what `fill` makes for the whole shape. A negative width crops.
    pub(super) fn surround(
        &mut self,
        mut x: Value,
        before: Vec<Index>,
        after: Vec<Index>,
        fill: impl FnOnce(&mut Self, &[Size]) -> Result<Value>,
    ) -> Result<Value> {
        if before.len() != self.graph.rank(x) || after.len() != before.len() {
            return unsupported("padding that does not name each axis");
        }
        let (mut ranges, mut shape) = (Vec::new(), Vec::new());
        for (axis, (before, after)) in before.into_iter().zip(after).enumerate() {
            let (before, after, length) =
                (before.size()?, after.size()?, self.graph.length(x, axis)?);
            let [head, tail] = [&before, &after].map(|width| {
                if self.graph.guards.less(width, &Size::ZERO) { -width } else { Size::ZERO }
            });
            let kept = &length - &head - tail;
            x = self.graph.slice_axis(x, axis, head.clone(), kept.clone(), 1)?;
            ranges.push(Range { start: Index::Known(&before + head), ..Range::whole(kept) });
            shape.push(before + length + after);
        }
        let base = fill(self, &shape)?;
        self.insert(base, x, &ranges)
    }
}
