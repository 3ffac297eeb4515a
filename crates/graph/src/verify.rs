//! What makes a node well formed. The builders, the verifier and the loader all ask here, and code
//! generation trusts the answer: wherever the guards hold, no access of a checked node leaves its
//! tensor, except through an index read from data.

use std::collections::BTreeSet;

use hashbrown::HashSet;

use crate::print::at_hints;
use crate::{
    Binary, Combiner, Coordinate, DType, Error, ErrorKind, Graph, Guards, Literal, Node, Op, Pick,
    Result, Size, Unary, Value, ensure,
};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 64;

impl Graph {
    /// Checks every node, input and output, for the hints.
    pub fn verify(&self) -> Result<()> {
        let mut guards = self.guards.clone();
        let hints = self.guards.hints();
        ensure!(hints.len() == self.symbol_names().len(), "each symbol needs one hint");
        ensure!(hints.iter().all(|&hint| hint >= 0), "a symbol cannot be negative");
        for (value, Node { op, operands, dtype, shape, origin }) in self.values().zip(self.nodes())
        {
            check(&self.nodes()[..value.index()], &mut guards, op, operands, *dtype, shape)
                .map_err(|error| error.within(value).within(origin))?;
            if let Op::Input(position) = op {
                let port = self.inputs().get(*position);
                ensure!(port.is_some_and(|port| port.value == value), "{value} is not an input");
            }
        }
        for port in self.outputs() {
            ensure!(port.value.index() < self.len(), "output '{}' has no node", port.name);
        }
        Ok(())
    }

    /// Makes the guards fail for symbols at which any size in the graph overflows.
    ///
    /// Ranges are proved for integers without bounds, so a graph from a file needs this before it
    /// can be trusted with other symbols than its hints.
    pub fn guard_against_overflow(&mut self) -> Result<()> {
        let (nodes, guards) = self.nodes_and_guards();
        let (mut shapes, mut sizes) = (HashSet::new(), BTreeSet::new());
        let mut add =
            |size: &Size| sizes.extend(size.as_constant().is_none().then(|| size.clone()));
        for node in nodes {
            match &node.op {
                Op::Size(size) => add(size),
                Op::Repeat { repetition, .. } if !repetition.trips.is(i64::MAX) => {
                    add(&repetition.trips)
                }
                Op::View(coordinates) => coordinates.iter().for_each(|at| add(&at.offset)),
                Op::Pad { before, .. } => before.iter().for_each(&mut add),
                _ => {}
            }
            if shapes.insert((&node.shape, node.dtype.bytes())) {
                node.shape.iter().for_each(&mut add);
                add(&(element_count(&node.shape, guards) * node.dtype.bytes() as i64));
            }
        }
        for size in &sizes {
            ensure!(size.checked_evaluate(guards.hints()).is_some(), "the size {size} overflows");
        }
        guards.set_limits(sizes.into_iter());
        Ok(())
    }
}

/// Checks a node that would follow `nodes`, and records the guards that it needs.
pub(crate) fn check(
    nodes: &[Node],
    guards: &mut Guards,
    op: &Op,
    operands: &[Value],
    dtype: DType,
    shape: &[Size],
) -> Result<()> {
    ensure!(
        operands.iter().all(|operand| operand.index() < nodes.len()),
        "an operand does not precede its user"
    );
    if let Op::Repeat { repetition, result } = op {
        let (like, expected) = repetition.check(nodes, operands, *result)?;
        ensure!(
            like.dtype == dtype && expected == shape,
            "a loop's result has the wrong type or shape"
        );
        return Checker { guards, dtype, shape }.lengths();
    }
    let operands: smallvec::SmallVec<[&Node; 4]> =
        operands.iter().map(|operand| &nodes[operand.index()]).collect();
    let mut checker = Checker { guards, dtype, shape };
    checker.types(op, &operands)?;
    checker.shapes(op, &operands)
}

struct Checker<'a> {
    guards: &'a mut Guards,
    dtype: DType,
    shape: &'a [Size],
}

impl Checker<'_> {
    /// Checks the number of operands too, which [`Checker::shapes`] relies on.
    fn types(&self, op: &Op, operands: &[&Node]) -> Result<()> {
        let dtype = self.dtype;
        let alike = |nodes: &[&Node]| nodes.iter().all(|node| node.dtype == dtype);
        let integers = |nodes: &[&Node]| nodes.iter().all(|node| node.dtype.is_integer());
        let combines = |combiner: Combiner| binary_takes(combiner.binary(), dtype);
        let valid = match (op, operands) {
            (Op::Input(_), []) => true,
            (Op::Constant(tensor), []) => tensor.dtype() == dtype,
            (Op::Literal(literal), []) => is_element(*literal, dtype),
            (Op::Size(_) | Op::Iota, []) => dtype == DType::I64,
            (Op::Unary(unary), [_]) => alike(operands) && unary_takes(*unary, dtype),
            (Op::Binary(binary), [_, _]) => alike(operands) && binary_takes(*binary, dtype),
            (Op::Compare(_), [left, right]) => left.dtype == right.dtype && dtype == DType::Bool,
            (Op::Select, [condition, _, _]) => {
                condition.dtype == DType::Bool && alike(&operands[1..])
            }
            (Op::Cast, [_]) => true,
            (Op::Bitcast, [source]) => {
                source.dtype.bytes() == dtype.bytes()
                    && ![source.dtype, dtype].contains(&DType::Bool)
            }
            (Op::Reshape | Op::View(_), [_]) | (Op::Concat { .. }, [_, ..]) => alike(operands),
            (Op::Pad { fill, .. }, [_]) => alike(operands) && is_element(*fill, dtype),
            (Op::Gather(_), [source, indices @ ..]) => source.dtype == dtype && integers(indices),
            (Op::Scatter { combiner, .. }, [_, _, indices @ ..]) => {
                alike(&operands[..2]) && integers(indices) && combiner.is_none_or(combines)
            }
            (Op::Reduce { combiner, .. } | Op::Scan { combiner, .. }, [_]) => {
                alike(operands) && combines(*combiner)
            }
            (Op::Contract { .. }, [_, _]) => alike(operands) && dtype != DType::Bool,
            (Op::Sort { .. }, [_]) => dtype == DType::I64,
            (Op::Call, []) => dtype == DType::U64,
            (Op::Carry(_) | Op::Slice(_), [_]) => alike(operands),
            _ => false,
        };
        ensure!(valid, "{} cannot take ({}) and give {dtype}", op.name(), {
            operands.iter().map(|node| node.dtype.to_string()).collect::<Vec<_>>().join(", ")
        });
        Ok(())
    }

    fn shapes(&mut self, op: &Op, operands: &[&Node]) -> Result<()> {
        let shape = self.shape;
        if operands.first().is_none_or(|first| *first.shape != *shape) {
            self.lengths()?;
        }
        let fits = match op {
            Op::Input(_) => {
                let plain =
                    |size: &Size| size.as_constant().is_some() || size.as_symbol().is_some();
                ensure!(shape.iter().all(plain), "each axis must be a constant or a bare symbol");
                true
            }
            Op::Constant(tensor) => {
                tensor.shape().iter().map(|&n| Size::from(n)).eq(shape.to_vec())
            }
            Op::Literal(_) | Op::Call => shape.is_empty(),
            Op::Carry(_) => all_have_shape(operands, shape),
            Op::Slice(_) => operands[0].shape.get(1..) == Some(shape),
            Op::Sort { axis, .. } => self.sort(*axis, &operands[0].shape),
            Op::Repeat { .. } | Op::Pack => false,
            Op::Size(size) => {
                let known = size.checked_evaluate(self.guards.hints()).is_some();
                ensure!(known, "the size {size} overflows");
                shape.is_empty()
            }
            Op::Iota => shape.len() == 1,
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::Bitcast => {
                all_have_shape(operands, shape)
            }
            Op::Reshape => {
                let [before, after] =
                    [&operands[0].shape, shape].map(|shape| element_count(shape, self.guards));
                self.guards.equal(&before, &after)
            }
            Op::View(coordinates) => self.view(coordinates, &operands[0].shape),
            Op::Pad { before, .. } => self.pad(before, &operands[0].shape),
            Op::Concat { axis } => self.concat(*axis, operands),
            Op::Gather(picks) => self.picks(picks, &operands[0].shape, shape, &operands[1..]),
            Op::Scatter { picks, .. } => {
                *operands[0].shape == *shape
                    && self.picks(picks, shape, &operands[1].shape, &operands[2..])
            }
            Op::Reduce { axes, .. } => {
                let source = &operands[0].shape;
                let kept = (0..source.len()).filter(|axis| !axes.contains(axis));
                axes.is_sorted_by(|left, right| left < right)
                    && axes.last().is_none_or(|&axis| axis < source.len())
                    && kept.map(|axis| &source[axis]).eq(shape)
            }
            Op::Scan { axis, .. } => *axis < shape.len() && all_have_shape(operands, shape),
            Op::Contract { batch, depth } => {
                contracted_shape(&operands[0].shape, &operands[1].shape, *batch, *depth)
                    .is_some_and(|expected| expected == shape)
            }
        };
        let show = |shape| at_hints(shape, self.guards);
        ensure!(
            fits,
            "{op} cannot take ({}) and give {}",
            { operands.iter().map(|node| show(&node.shape)).collect::<Vec<_>>().join(", ") },
            show(shape)
        );
        Ok(())
    }

    /// No axis is negative, and offsets into the tensor fit in 64 bits.
    fn lengths(&mut self) -> Result<()> {
        ensure!(self.shape.len() <= MAX_RANK, "a tensor can have at most {MAX_RANK} axes");
        let mut bytes = self.dtype.bytes() as i64;
        for length in self.shape {
            let hint = self.guards.hint(length);
            let valid = hint >= 0 && self.guards.at_most(&Size::ZERO, length);
            ensure!(valid, "the shape {} has a negative size", at_hints(self.shape, self.guards));
            bytes = bytes.saturating_mul(hint.max(1));
        }
        if bytes == i64::MAX {
            let shape = at_hints(self.shape, self.guards);
            let message = format!("{}{shape} cannot be allocated", self.dtype);
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(())
    }

    fn view(&mut self, coordinates: &[Coordinate], source: &[Size]) -> bool {
        let mut terms = coordinates.iter().flat_map(|coordinate| &coordinate.terms);
        coordinates.len() == source.len()
            && terms.all(|&(axis, _)| axis < self.shape.len())
            && coordinates.iter().zip(source).all(|(at, length)| self.in_range(at, length))
    }

    fn in_range(&mut self, coordinate: &Coordinate, length: &Size) -> bool {
        if coordinate.as_axis().is_some_and(|axis| self.shape[axis] == *length) {
            return true;
        }
        let (mut first, mut end) = (coordinate.offset.clone(), &coordinate.offset + 1);
        for &(axis, step) in &coordinate.terms {
            let bound = if step < 0 { &mut first } else { &mut end };
            *bound = &*bound + (&self.shape[axis] - 1) * step;
        }
        let hints = self.guards.hints();
        let holds = (0..i64::MAX).contains(&first.evaluate(hints))
            && end.evaluate(hints) <= length.evaluate(hints);
        if holds {
            return self.guards.at_most(&Size::ZERO, &first) && self.guards.at_most(&end, length);
        }
        // An empty view reads nothing.
        let empty = self.shape.iter().find(|size| size.evaluate(hints) == 0);
        empty.is_some_and(|size| self.guards.equal(size, &Size::ZERO))
    }

    fn pad(&mut self, before: &[Size], source: &[Size]) -> bool {
        before.len() == source.len()
            && self.shape.len() == source.len()
            && before.iter().zip(source).zip(self.shape).all(|((before, length), padded)| {
                self.guards.at_most(&Size::ZERO, before)
                    && self.guards.at_most(&(before + length), padded)
            })
    }

    fn concat(&self, axis: usize, parts: &[&Node]) -> bool {
        let shape = self.shape;
        let agrees = |part: &&Node| {
            part.shape.len() == shape.len()
                && (0..shape.len()).all(|other| other == axis || part.shape[other] == shape[other])
        };
        axis < shape.len()
            && parts.iter().all(agrees)
            && parts.iter().map(|part| &part.shape[axis]).sum::<Size>() == shape[axis]
    }

    fn sort(&mut self, axis: usize, source: &[Size]) -> bool {
        let shape = self.shape;
        axis < shape.len()
            && source.len() == shape.len()
            && (0..shape.len()).all(|other| other == axis || source[other] == shape[other])
            && self.guards.at_most(&shape[axis], &source[axis])
    }

    /// Whether walking the shape `walked` picks valid positions in the shape `indexed`.
    fn picks(
        &mut self,
        picks: &[Pick],
        indexed: &[Size],
        walked: &[Size],
        indices: &[&Node],
    ) -> bool {
        picks.len() == indexed.len()
            && all_have_shape(indices, walked)
            && picks.iter().zip(indexed).all(|(&pick, length)| match pick {
                Pick::Axis(axis) => {
                    walked.get(axis).is_some_and(|extent| self.guards.at_most(extent, length))
                }
                Pick::Index(position) => position < indices.len(),
            })
    }
}

/// The product of a shape whose hints fit in memory. If that has too many parts, they are fixed.
fn element_count(shape: &[Size], guards: &mut Guards) -> Size {
    match shape.iter().product() {
        count if count == Size::SATURATED => {
            shape.iter().map(|size| Size::from(guards.fix(size))).product()
        }
        count => count,
    }
}

/// The shape of a contraction, if its operands' batch and depth axes are structurally equal.
pub(crate) fn contracted_shape(
    left: &[Size],
    right: &[Size],
    batch: usize,
    depth: usize,
) -> Option<Vec<Size>> {
    let (kept, left_depth) = left.split_at(left.len().checked_sub(depth)?);
    let (right_batch, rest) = right.split_at_checked(batch)?;
    let (right_depth, columns) = rest.split_at_checked(depth)?;
    (kept.starts_with(right_batch) && left_depth == right_depth).then(|| [kept, columns].concat())
}

fn all_have_shape(nodes: &[&Node], shape: &[Size]) -> bool {
    nodes.iter().all(|node| *node.shape == *shape)
}

/// Whether `literal` has this type, and no bits beyond those of the type.
fn is_element(literal: Literal, dtype: DType) -> bool {
    let width = if dtype == DType::Bool { 1 } else { 8 * dtype.bytes() as u32 };
    literal.dtype == dtype && literal.bits.unbounded_shr(width) == 0
}

fn unary_takes(unary: Unary, dtype: DType) -> bool {
    match unary {
        Unary::Neg | Unary::Abs => dtype != DType::Bool,
        Unary::Not => !dtype.is_float(),
        _ => dtype.is_float(),
    }
}

fn binary_takes(binary: Binary, dtype: DType) -> bool {
    match binary {
        Binary::Min | Binary::Max => true,
        Binary::And | Binary::Or | Binary::Xor => !dtype.is_float(),
        Binary::ShiftLeft | Binary::ShiftRight => dtype.is_integer(),
        Binary::Philox => dtype == DType::U64,
        _ => dtype != DType::Bool,
    }
}
