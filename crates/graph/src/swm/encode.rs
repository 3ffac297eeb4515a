//! From a graph to its description.

use hashbrown::HashMap;

use super::ALIGNMENT;
use super::message::{self, Description, Pair, Primitive, Relation, Tagged};
use crate::size::Atom;
use crate::{Coordinate, Graph, Guard, Node, Op, Pick, Size, Tensor};

#[derive(Default)]
struct Encoder<'a> {
    description: Description,
    sizes: HashMap<&'a Size, u32>,
    origins: HashMap<&'a str, u32>,
    weights: Vec<Tensor>,
    weight_bytes: usize,
}

/// The description of `graph`, and the weights in the order that it places them.
pub(super) fn describe(graph: &Graph) -> (Description, Vec<Tensor>) {
    let mut encoder = Encoder::default();
    let guards = graph.guards.recorded().iter().map(|guard| encoder.guard(guard)).collect();
    let nodes = graph.nodes().iter().map(|node| encoder.node(graph, node)).collect();
    let symbols = graph.symbol_names().iter().zip(graph.guards.hints());
    let output =
        |port: &crate::Port| message::Output { name: port.name.clone(), node: port.value.0 };
    let description = Description {
        metadata: graph.metadata.clone(),
        symbols: symbols
            .map(|(name, &hint)| message::Symbol { name: name.clone(), hint })
            .collect(),
        guards,
        nodes,
        outputs: graph.outputs().iter().map(output).collect(),
        ..encoder.description
    };
    (description, encoder.weights)
}

impl<'a> Encoder<'a> {
    fn guard(&mut self, guard: &'a Guard) -> Pair {
        match guard {
            Guard::Equal(left, right) => self.pair(Relation::Equal, left, right),
            Guard::NotEqual(left, right) => self.pair(Relation::NotEqual, left, right),
            Guard::AtMost(left, right) => self.pair(Relation::AtMost, left, right),
        }
    }

    fn node(&mut self, graph: &Graph, node: &'a Node) -> message::Node {
        let origins = &mut self.description.origins;
        let origin = *self.origins.entry(&node.origin).or_insert_with(|| {
            origins.push(node.origin.to_string());
            origins.len() as u32 - 1
        });
        let mut encoded = message::Node {
            operands: node.operands.iter().map(|operand| operand.0).collect(),
            dtype: node.dtype.tag(),
            shape: node.shape.iter().map(|size| self.size(size)).collect(),
            origin,
            ..Default::default()
        };
        encoded.primitive = self.op(graph, &node.op, &mut encoded).tag();
        encoded
    }

    /// Fills in the fields that `op` uses.
    fn op(&mut self, graph: &Graph, op: &'a Op, node: &mut message::Node) -> Primitive {
        let pick = |pick: &Pick| match *pick {
            Pick::Axis(axis) => axis as i64,
            Pick::Index(position) => -1 - position as i64,
        };
        match op {
            Op::Input(position) => {
                node.name = graph.inputs()[*position].name.clone();
                Primitive::Input
            }
            Op::Constant(tensor) => {
                (node.offset, node.checksum) = self.weight(tensor);
                Primitive::Constant
            }
            Op::Literal(literal) => {
                node.bits = literal.bits;
                Primitive::Literal
            }
            Op::Size(size) => {
                node.sizes = vec![self.size(size)];
                Primitive::Size
            }
            Op::Iota => Primitive::Iota,
            Op::Unary(unary) => {
                node.operation = unary.tag();
                Primitive::Unary
            }
            Op::Binary(binary) => {
                node.operation = binary.tag();
                Primitive::Binary
            }
            Op::Compare(comparison) => {
                node.operation = comparison.tag();
                Primitive::Compare
            }
            Op::Select => Primitive::Select,
            Op::Cast => Primitive::Cast,
            Op::Bitcast => Primitive::Bitcast,
            Op::Reshape => Primitive::Reshape,
            Op::View(coordinates) => {
                node.coordinates = coordinates.iter().map(|at| self.coordinate(at)).collect();
                Primitive::View
            }
            Op::Pad { before, fill } => {
                (node.sizes, node.bits) =
                    (before.iter().map(|size| self.size(size)).collect(), fill.bits);
                Primitive::Pad
            }
            Op::Concat { axis } => {
                node.axes = vec![*axis as u32];
                Primitive::Concat
            }
            Op::Gather(picks) => {
                node.picks = picks.iter().map(pick).collect();
                Primitive::Gather
            }
            Op::Scatter { picks, combiner } => {
                (node.picks, node.operation) =
                    (picks.iter().map(pick).collect(), combiner.map_or(0, Tagged::tag));
                Primitive::Scatter
            }
            Op::Reduce { combiner, axes } => {
                (node.operation, node.axes) =
                    (combiner.tag(), axes.iter().map(|&axis| axis as u32).collect());
                Primitive::Reduce
            }
            Op::Scan { combiner, axis } => {
                (node.operation, node.axes) = (combiner.tag(), vec![*axis as u32]);
                Primitive::Scan
            }
            Op::Contract { batch, depth } => {
                node.axes = vec![*batch as u32, *depth as u32];
                Primitive::Contract
            }
            Op::Sort { axis, is_descending } => {
                (node.axes, node.operation) = (vec![*axis as u32], (*is_descending).into());
                Primitive::Sort
            }
            Op::Call => Primitive::Call,
            Op::Carry(_) => Primitive::Carry,
            Op::Slice(_) => Primitive::Slice,
            Op::Repeat { repetition, result } => {
                node.axes = [repetition.carries, repetition.slices, *result]
                    .map(|count| count as u32)
                    .into();
                (node.sizes, node.operation) =
                    (vec![self.size(&repetition.trips)], repetition.is_conditional.into());
                Primitive::Repeat
            }
            Op::Pack => unreachable!("a verified graph has none"),
        }
    }

    /// Places a tensor after the others, and gives its offset and checksum.
    fn weight(&mut self, tensor: &Tensor) -> (u64, u32) {
        let (offset, checksum) =
            (self.weight_bytes.next_multiple_of(ALIGNMENT), crc32fast::hash(tensor.bytes()));
        tensor.release_pages();
        self.weight_bytes = offset + tensor.bytes().len();
        self.weights.push(tensor.clone());
        (offset as u64, checksum)
    }

    fn coordinate(&mut self, coordinate: &'a Coordinate) -> message::Coordinate {
        let (axes, steps) =
            coordinate.terms.iter().map(|&(axis, step)| (axis as u32, step)).unzip();
        message::Coordinate { offset: self.size(&coordinate.offset), axes, steps }
    }

    fn pair(&mut self, kind: impl Tagged, left: &'a Size, right: &'a Size) -> Pair {
        Pair { kind: kind.tag(), left: self.size(left), right: self.size(right) }
    }

    /// The place of `size` in the table, where it follows the sizes that it is made of.
    fn size(&mut self, size: &'a Size) -> u32 {
        if let Some(&index) = self.sizes.get(size) {
            return index;
        }
        let mut terms = Vec::new();
        for (coefficient, factors) in size.products() {
            let mut term = message::Term { coefficient, ..Default::default() };
            for factor in factors {
                match factor {
                    Atom::Symbol(index) => term.symbols.push(*index as u32),
                    Atom::Call(function, sizes) => {
                        term.calls.push(self.pair(*function, &sizes[0], &sizes[1]))
                    }
                }
            }
            terms.push(term);
        }
        let index = self.description.sizes.len() as u32;
        self.description.sizes.push(message::Size { constant: size.constant(), terms });
        self.sizes.insert(size, index);
        index
    }
}
