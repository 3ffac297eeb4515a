//! Products on a GPU's tensor cores.
//!
//! A left operand that is computed stays in registers. Every other is staged in shared memory.

use rustc_hash::FxHashMap;
use seamweld_graph::{DType, Graph, Op, Value};
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, Dot, LINE_BYTES};
use seamweld_kernel::{Factor, Vector};

use super::Lowering;
use super::staging::Operand;
use crate::facts::{Facts, extents};
use crate::program::{Program, Statement, flatten};

/// The most columns of one dot.
const WIDEST: i64 = 256;

/// A factor of a product, seen through its cast and its transposition.
#[derive(Clone, Copy)]
pub struct Side {
    pub value: Value,
    pub depth_axis: usize,
    is_loaded: bool,
}

/// The products that tensor cores compute.
#[derive(Default)]
pub struct Products {
    pub sides: FxHashMap<Value, [Side; 2]>,
    rows: Vec<i64>,
    /// How many sums they have in all.
    sums: i64,
}

fn side(graph: &Graph, mut value: Value, mut depth_axis: usize, loads: &[Value]) -> Side {
    let node = graph.node(value);
    if node.op == Op::Cast
        && graph.dtype(node.operands[0]).is_float()
        && graph.dtype(node.operands[0]).bytes() == 2
    {
        value = node.operands[0];
    }
    while let Op::View(coordinates) = &graph.node(value).op
        && let [Some(first), Some(second)] =
            Vec::from_iter(coordinates.iter().map(|own| own.as_axis()))[..]
        && let source = graph.node(value).operands[0]
        && graph.shape(source) == [first, second].map(|axis| graph.shape(value)[axis].clone())
        && first != second
    {
        (value, depth_axis) = (source, usize::from(second == depth_axis));
    }
    Side { value, depth_axis, is_loaded: loads.contains(&value) }
}

impl Products {
    pub(super) fn find(program: &Program, facts: &mut Facts) -> Self {
        let (graph, mut products) = (&program.graph, Self::default());
        let loaded = |own: &Statement| {
            if let Statement::Load { result, .. } = own { Some(*result) } else { None }
        };
        let loads = Vec::from_iter(flatten(&program.body).into_iter().filter_map(loaded));
        for value in graph.values() {
            let node = graph.node(value);
            let (Op::Contract { batch, depth }, &[a, b]) = (&node.op, &node.operands[..]) else {
                continue;
            };
            let (&[rows, steps], &[_, columns], (0, 1)) =
                (&extents(graph, a)[..], &extents(graph, b)[..], (batch, depth))
            else {
                continue;
            };
            let sides = [side(graph, a, 1, &loads), side(graph, b, 0, &loads)];
            let [left, right] = sides.map(|own| graph.dtype(own.value));
            let has_type = left == right
                && left.is_float()
                && (left.bytes() == 2 || left == DType::F32 && program.allows_tf32);
            let has_shape = rows % DOT_ROWS as i64 == 0
                && columns % 16 == 0
                && columns <= WIDEST
                && steps * left.bytes() as i64 % 32 == 0;
            if has_type && has_shape && node.dtype.bytes() <= 4 {
                products.sides.insert(value, sides);
                products.rows.push(rows);
                products.sums += rows * columns;
                [a, b].into_iter().for_each(|operand| facts.release(operand));
            }
        }
        products
    }

    pub(super) fn has(&self, product: Value) -> bool {
        self.sides.contains_key(&product)
    }

    pub(super) fn has_rows(&self, rows: i64) -> bool {
        self.rows.contains(&rows)
    }

    /// Whether two blocks of `threads` fit a multiprocessor's registers. Then one multiplies while the other waits.
    pub(super) fn suits_two(&self, threads: usize) -> bool {
        const MOST_SUMS: i64 = 64;
        (1..=MOST_SUMS * threads as i64).contains(&self.sums)
    }

    /// The threads and the lanes that they need. With two lanes, a vector of sums is contiguous.
    pub(super) fn team(&self) -> Option<(usize, usize)> {
        let groups = self.rows.iter().min()? / DOT_ROWS as i64;
        Some((DOT_THREADS * groups.min(2) as usize, 2))
    }
}

impl Lowering<'_> {
    fn is_in_registers(&self, side: Side) -> bool {
        !side.is_loaded && side.depth_axis == 1 && self.graph.dtype(side.value).bytes() == 2
    }

    pub(super) fn multiply_on_tensor_cores(
        &mut self,
        value: Value,
        product: Value,
        sums: Option<Value>,
    ) {
        let ([left, right], extents) = (self.products.sides[&product], self.extents(value));
        let (layout, dtype) = (self.layout(&extents), self.graph.dtype(left.value));
        let (rhs, rhs_memory) = self.staged(right);
        let is_staged = [0, 1]
            .map(|axis| self.operand(left, axis))
            .iter()
            .any(|own| self.scopes.iter().any(|scope| scope.staged.contains_key(own)));
        let lhs = (is_staged || !self.is_in_registers(left)).then(|| self.staged(left));
        let held =
            if lhs.is_some() { Vec::new() } else { self.layout(&self.extents(left.value)).spots };
        let held = Vec::from_iter(
            held.into_iter().map(|spot| self.vector(self.unrounded(left.value), spot)),
        );
        let mut totals =
            Vec::from_iter(layout.spots.iter().map(|spot| self.initial(value, sums, *spot)));
        if self.obstacle.is_some() {
            return self.hold(value, &layout, &totals);
        }
        let (depth, groups) =
            (self.extents(right.value)[right.depth_axis], self.threads() / DOT_THREADS as i64);
        let ((steps, rhs_bytes), group) = (self.slab(rhs), self.field(DOT_THREADS as i64, groups));
        let is_turned = |operand: Operand| operand.line_axis != operand.depth_axis;
        let dot = Dot {
            dtype,
            is_tf32: dtype == DType::F32,
            columns: extents[1] as u16,
            depth: depth.min(steps) as u8,
            is_transposed: [lhs.is_some_and(|own| is_turned(own.0)), is_turned(rhs)],
            used: [DOT_ROWS as u16, extents[1] as u16],
        };
        // A dot takes the vectors of its two rows in turns.
        let in_turns = |rows: &[Vector], range: std::ops::Range<usize>| {
            Vec::from_iter(range.flat_map(|index| [rows[index], rows[rows.len() / 2 + index]]))
        };
        let (line, held_line) = (extents[1] as usize / 8, depth as usize / 8);
        for (block, totals) in totals.chunks_mut(2 * line).enumerate() {
            let mut running = in_turns(totals, 0..line);
            for slab in 0..(depth + steps - 1) / steps {
                let (number, first) = (self.int(slab), (slab * steps) as usize / 8);
                let right = self.advance(rhs_memory, number, rhs_bytes as usize);
                running = match lhs {
                    Some((operand, memory)) => {
                        let (start, rows) = (
                            self.advance(memory, number, self.slab(operand).1 as usize),
                            self.offset(group, block as i64 * groups),
                        );
                        let left = self.advance(start, rows, DOT_ROWS * LINE_BYTES);
                        self.builder.dot(dot, Factor::Lines(left), right, &running)
                    }
                    None => {
                        let left = in_turns(
                            &held[2 * block * held_line..][..2 * held_line],
                            first..first + usize::from(dot.depth) / 8,
                        );
                        self.builder.dot(dot, Factor::Vectors(&left), right, &running)
                    }
                };
            }
            running
                .into_iter()
                .enumerate()
                .for_each(|(index, vector)| totals[index % 2 * line + index / 2] = vector);
        }
        let runs_on = self.runs_on(value, sums, [left, right]);
        self.builder.await_dots(usize::from(runs_on));
        self.hold(value, &layout, &totals);
    }

    /// Whether the product may still run when the next trip starts: it is a plain sum of operands that were loaded
    /// ahead, with a buffer to spare.
    fn runs_on(&self, value: Value, sums: Option<Value>, sides: [Side; 2]) -> bool {
        let [inner] = self.loops[..] else { return false };
        let is_carried = inner.carries.iter().any(|carry| {
            carry.next == value && Some(carry.inner) == sums && self.facts[carry.inner].uses == 1
        });
        let is_ahead =
            self.ahead.iter().filter(|own| sides.iter().any(|side| side.value == **own)).count()
                == 2;
        let is_one_dot = self.extents(value)[0] * 2 == self.threads()
            && self.extents(sides[1].value)[sides[1].depth_axis]
                * self.graph.dtype(sides[1].value).bytes() as i64
                <= LINE_BYTES as i64;
        is_carried
            && is_ahead
            && is_one_dot
            && self.facts[value].uses == 1
            && self.attempt.stages > 3
            && self.products.sides.len() == 1
            && !self.attempt.exchanged.contains(&value)
            && sums.is_some_and(|sums| !self.attempt.exchanged.contains(&sums))
    }
}
