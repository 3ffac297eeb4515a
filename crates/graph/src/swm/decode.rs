//! From a description to a graph. Nothing in the description is trusted.

use std::sync::Arc;

use bytes::Bytes;

use super::message::{self, Description, Pair, Primitive, Relation, Tagged};
use crate::size::Function;
use crate::tensor::byte_count;

use crate::{
    Coordinate, DType, Error, Graph, Guard, Literal, MappedFile, Op, Pick, Repetition, Result,
    Size, Tensor, Value, ensure,
};

struct Decoder<'a> {
    graph: Graph,
    symbols: Vec<Size>,
    sizes: Vec<Size>,
    values: Vec<Value>,
    weights: Bytes,
    file: Option<&'a MappedFile>,
}

/// Builds the graph again. Any guard that its nodes need and the file lacks is added.
pub(super) fn rebuild(
    description: &Description,
    weights: Bytes,
    file: Option<&MappedFile>,
) -> Result<Graph> {
    let mut graph = Graph::new();
    graph.metadata = description.metadata.clone();
    ensure!(
        description.symbols.iter().all(|symbol| symbol.hint >= 0),
        "a symbol cannot be negative"
    );
    let symbols =
        description.symbols.iter().map(|symbol| graph.symbol(&symbol.name, symbol.hint)).collect();
    let mut decoder =
        Decoder { graph, symbols, sizes: Vec::new(), values: Vec::new(), weights, file };
    for size in &description.sizes {
        decoder.sizes.push(decoder.size(size)?);
    }
    description.guards.iter().try_for_each(|guard| decoder.guard(guard))?;
    let origins: Vec<Arc<str>> =
        description.origins.iter().map(|origin| origin.as_str().into()).collect();
    for node in &description.nodes {
        let origin = look_up(&origins, node.origin)?;
        decoder.graph.set_origin(origin.clone());
        let value = decoder.node(node).map_err(|error| error.within(origin))?;
        decoder.values.push(value);
    }
    for output in &description.outputs {
        decoder.graph.output(&output.name, look_up(&decoder.values, output.node)?);
    }
    decoder.graph.guard_against_overflow()?;
    Ok(decoder.graph)
}

impl Decoder<'_> {
    fn size(&self, size: &message::Size) -> Result<Size> {
        let mut sum = Size::from(size.constant);
        for term in &size.terms {
            let mut product: Size =
                look_up_all(&self.symbols, &term.symbols)?.into_iter().product();
            for call in &term.calls {
                let (left, right) = self.pair(call)?;
                product = product
                    * match Function::from_tag(call.kind)? {
                        Function::Quotient => left.floor_div(right),
                        Function::Minimum => left.minimum(right),
                        Function::Maximum => left.maximum(right),
                    };
            }
            sum = sum + product * term.coefficient;
        }
        Ok(sum)
    }

    fn pair(&self, pair: &Pair) -> Result<(Size, Size)> {
        Ok((look_up(&self.sizes, pair.left)?, look_up(&self.sizes, pair.right)?))
    }

    fn guard(&mut self, guard: &Pair) -> Result<()> {
        let (left, right) = self.pair(guard)?;
        let guard = match Relation::from_tag(guard.kind)? {
            Relation::Equal => Guard::Equal(left, right),
            Relation::NotEqual => Guard::NotEqual(left, right),
            Relation::AtMost => Guard::AtMost(left, right),
        };
        ensure!(guard.holds(self.graph.guards.hints()), "the guard {guard} fails for the hints");
        self.graph.guards.record(guard);
        Ok(())
    }

    fn node(&mut self, node: &message::Node) -> Result<Value> {
        let (dtype, shape) = (DType::from_tag(node.dtype)?, look_up_all(&self.sizes, &node.shape)?);
        let axis = |position| look_up(&node.axes, position).map(|axis| axis as usize);
        let pick = |&pick: &i64| {
            if pick < 0 { Pick::Index(!pick as usize) } else { Pick::Axis(pick as usize) }
        };
        let (picks, operation) = (node.picks.iter().map(pick).collect(), node.operation);
        let (sizes, literal) =
            (look_up_all(&self.sizes, &node.sizes)?, Literal { dtype, bits: node.bits });
        let op = match Primitive::from_tag(node.primitive)? {
            Primitive::Input => return self.graph.input(&node.name, dtype, &shape),
            Primitive::Constant => {
                return self.tensor(node, dtype, &shape).and_then(|x| self.graph.constant(x));
            }
            Primitive::Literal => Op::Literal(literal),
            Primitive::Size => Op::Size(look_up(&sizes, 0)?),
            Primitive::Iota => Op::Iota,
            Primitive::Unary => Op::Unary(Tagged::from_tag(operation)?),
            Primitive::Binary => Op::Binary(Tagged::from_tag(operation)?),
            Primitive::Compare => Op::Compare(Tagged::from_tag(operation)?),
            Primitive::Select => Op::Select,
            Primitive::Cast => Op::Cast,
            Primitive::Bitcast => Op::Bitcast,
            Primitive::Reshape => Op::Reshape,
            Primitive::View => Op::View(
                node.coordinates.iter().map(|at| self.coordinate(at)).collect::<Result<_>>()?,
            ),
            Primitive::Pad => Op::Pad { before: sizes, fill: literal },
            Primitive::Concat => Op::Concat { axis: axis(0)? },
            Primitive::Gather => Op::Gather(picks),
            Primitive::Scatter => Op::Scatter {
                picks,
                combiner: (operation != 0).then(|| Tagged::from_tag(operation)).transpose()?,
            },
            Primitive::Reduce => {
                let axes = node.axes.iter().map(|&axis| axis as usize).collect();
                Op::Reduce { combiner: Tagged::from_tag(operation)?, axes }
            }
            Primitive::Scan => Op::Scan { combiner: Tagged::from_tag(operation)?, axis: axis(0)? },
            Primitive::Contract => Op::Contract { batch: axis(0)?, depth: axis(1)? },
            Primitive::Sort => Op::Sort { axis: axis(0)?, is_descending: operation != 0 },
            Primitive::Call => Op::Call,
            Primitive::Carry => Op::Carry(self.graph.len()),
            Primitive::Slice => Op::Slice(self.graph.len()),
            Primitive::Repeat => {
                let (trips, is_conditional) = (look_up(&sizes, 0)?, operation != 0);
                let repetition =
                    Repetition { trips, is_conditional, carries: axis(0)?, slices: axis(1)? };
                Op::Repeat { repetition: repetition.into(), result: axis(2)? }
            }
        };
        self.graph.push_checked(
            op,
            &look_up_all(&self.values, &node.operands)?,
            dtype,
            shape.into(),
        )
    }

    fn coordinate(&self, coordinate: &message::Coordinate) -> Result<Coordinate> {
        ensure!(
            coordinate.axes.len() == coordinate.steps.len(),
            "each axis of a view needs one step"
        );
        let terms = coordinate
            .axes
            .iter()
            .zip(&coordinate.steps)
            .map(|(&axis, &step)| (axis as usize, step));
        Ok(Coordinate { offset: look_up(&self.sizes, coordinate.offset)?, terms: terms.collect() })
    }

    fn tensor(&self, node: &message::Node, dtype: DType, shape: &[Size]) -> Result<Tensor> {
        let lengths = shape.iter().map(|size| usize::try_from(size.as_constant()?).ok());
        let shape: Vec<usize> = lengths
            .collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("a constant needs a fixed shape"))?;
        let end = node.offset.saturating_add(byte_count(dtype, &shape)? as u64);
        ensure!(end <= self.weights.len() as u64, "the file is truncated");
        let tensor =
            Tensor::new(dtype, shape, self.weights.slice(node.offset as usize..end as usize))?;
        let tensor = self.file.into_iter().fold(tensor, Tensor::mapped_from);
        let whole = crc32fast::hash(tensor.bytes()) == node.checksum;
        ensure!(whole, "the file is damaged: a weight fails its checksum");
        tensor.release_pages();
        Ok(tensor)
    }
}

fn look_up<T: Clone>(table: &[T], index: u32) -> Result<T> {
    let entry = table.get(index as usize).cloned();
    entry.ok_or_else(|| Error::invalid("the file refers to something that it has not defined"))
}

fn look_up_all<T: Clone>(table: &[T], indices: &[u32]) -> Result<Vec<T>> {
    indices.iter().map(|&index| look_up(table, index)).collect()
}
