//! Shows that indices are in range, from the nodes that make them. A call then has nothing to report, so on a GPU it
//! need not wait.

use seamweld_graph::{Binary, Combiner, DType, Graph, Guards, Op, Size, Tensor, Value};

use crate::known;

/// How many nodes one proof may visit, and how many elements of a constant.
const MOST_NODES: usize = 48;
const MOST_ELEMENTS: usize = 1 << 20;

/// The least and the greatest that an element can be, where known.
type Range = [Option<Size>; 2];

struct Proof<'a> {
    graph: &'a Graph,
    guards: &'a mut Guards,
    nodes_left: usize,
}

/// Whether every element of `index` is at least zero and below `extent`.
pub(crate) fn is_below(graph: &Graph, index: Value, extent: &Size, guards: &mut Guards) -> bool {
    let mut proof = Proof { graph, guards, nodes_left: MOST_NODES };
    let (range, bounds) = (proof.range(index), [&Size::ZERO, &(extent - 1)]);
    let computed = || known::contents(graph, shown(graph, index)).map(|tensor| range_of(&tensor));
    proof.is_between(&range, bounds) || computed().is_some_and(|own| proof.is_between(&own, bounds))
}

/// What `value` is a view of, such as the positions along one axis that all its rows read.
fn shown(graph: &Graph, value: Value) -> Value {
    let node = graph.node(value);
    if matches!(node.op, Op::View(_)) { node.operands[0] } else { value }
}

fn range_of(tensor: &Tensor) -> Range {
    let numbers = tensor.iter().map(|element| element.to_i64());
    [numbers.clone().min(), numbers.max()].map(|bound| bound.map(Size::from))
}

impl Proof<'_> {
    /// Only a yes is guarded, since a no claims nothing.
    fn is_between(&mut self, range: &Range, [least, most]: [&Size; 2]) -> bool {
        let [Some(low), Some(high)] = range else { return false };
        let pairs = [(least, low), (high, most)];
        pairs.iter().all(|(left, right)| self.guards.hint(left) <= self.guards.hint(right))
            && pairs.iter().all(|(left, right)| self.guards.at_most(left, right))
    }

    fn range(&mut self, value: Value) -> Range {
        let node = self.graph.node(value);
        // Indices that may not count from the end are made unsigned, and then only rearranged.
        let is_unsigned_index =
            node.dtype == DType::U64 && matches!(node.op, Op::Cast | Op::View(_) | Op::Reshape);
        if self.nodes_left == 0
            || !(node.dtype.is_signed() || is_unsigned_index)
            || node.dtype.is_float()
        {
            return [None, None];
        }
        self.nodes_left -= 1;
        let between = |low: Size, high: Size| [Some(low), Some(high)];
        match (&node.op, &node.operands[..]) {
            (Op::Literal(own), _) => between(own.to_i64().into(), own.to_i64().into()),
            (Op::Size(size), _) => between(size.clone(), size.clone()),
            (Op::Iota, _) => between(Size::ZERO, &node.shape[0] - 1),
            (Op::Sort { axis, .. }, [keys]) => {
                between(Size::ZERO, &self.graph.shape(*keys)[*axis] - 1)
            }
            (Op::Constant(tensor), _) if tensor.len() <= MOST_ELEMENTS => range_of(tensor),
            (Op::View(_) | Op::Reshape | Op::Gather(_), [source, ..]) => self.range(*source),
            (Op::Select, [_, parts @ ..]) | (Op::Concat { .. }, parts) => self.hull(parts),
            (Op::Cast, [source]) => {
                let range = self.range(*source);
                self.unless_wrapped(range, node.dtype)
            }
            (Op::Binary(binary), &[left, right]) => self.binary(*binary, [left, right], node.dtype),
            _ => [None, None],
        }
    }

    fn hull(&mut self, parts: &[Value]) -> Range {
        let ranges = parts.iter().map(|part| self.range(*part));
        let hull = |[low, high]: Range, [other_low, other_high]: Range| {
            [both(low, other_low, Size::minimum), both(high, other_high, Size::maximum)]
        };
        ranges.reduce(hull).unwrap_or_default()
    }

    fn binary(&mut self, binary: Binary, operands: [Value; 2], dtype: DType) -> Range {
        if !matches!(binary, Binary::Min | Binary::Max | Binary::Add | Binary::And) {
            return [None, None];
        }
        // A clamp's limit comes second, and must be reached before the nodes run out.
        let [other_low, other_high] = self.range(operands[1]);
        if binary == Binary::And {
            let is_mask = other_low.and_then(|low| low.as_constant()) >= Some(0);
            return if is_mask { [Some(Size::ZERO), other_high] } else { [None, None] };
        }
        let [low, high] = self.range(operands[0]);
        match binary {
            Binary::Min => {
                [both(low, other_low, Size::minimum), either(high, other_high, Size::minimum)]
            }
            Binary::Max => {
                [either(low, other_low, Size::maximum), both(high, other_high, Size::maximum)]
            }
            _ => {
                let sum = |left: &Size, right: Size| left + right;
                self.unless_wrapped([both(low, other_low, sum), both(high, other_high, sum)], dtype)
            }
        }
    }

    /// `range`, if `dtype` holds it with room to spare: the arithmetic of sizes saturates.
    fn unless_wrapped(&mut self, range: Range, dtype: DType) -> Range {
        let most = (Combiner::Min.identity(dtype).to_i64() as u64).min(1 << 62) as i64;
        let least = if dtype.is_signed() { -most } else { 0 };
        if self.is_between(&range, [&least.into(), &most.into()]) { range } else { [None, None] }
    }
}

fn both(left: Option<Size>, right: Option<Size>, join: fn(&Size, Size) -> Size) -> Option<Size> {
    Some(join(&left?, right?))
}

fn either(left: Option<Size>, right: Option<Size>, join: fn(&Size, Size) -> Size) -> Option<Size> {
    left.into_iter().chain(right).reduce(|left, right| join(&left, right))
}
