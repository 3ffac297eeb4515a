//! How the threads of a block share the elements of a value, and reductions across them.
//!
//! The layout follows from the shape alone. A thread that needs elements which it does not hold reads them from
//! shared memory, where the next attempt at the kernel puts that value.

use seamweld_graph::{Binary, Combiner, Comparison, Op, Value};
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, WARP};
use seamweld_kernel::{Pointer, Scalar, Vector};

use super::index::{Form, LANE, Point, Spot};
use super::nest::lane_axis;
use super::{Home, Lowering, Team};
use crate::facts::{element_count, is_single};
use crate::program::{Access, Program, Statement, flatten};
use crate::{Class, MULTIPLE, Variant};

/// The most elements of one value that a thread holds.
const MOST_ELEMENTS: usize = 256;

/// Some bits of a thread's number, which select a position along an axis.
#[derive(Clone, Copy)]
struct Field {
    axis: usize,
    /// The lowest of the bits, as a power of two.
    unit: i64,
    /// How many values they have.
    count: i64,
    step: i64,
}

pub struct Layout {
    /// This thread's vectors, in row-major order.
    pub spots: Vec<Spot>,
    /// Whether it is the one that writes them, of the threads that hold the same.
    pub is_owner: Scalar,
    fields: Vec<Field>,
}

/// The threads and the lanes for a program without tensor cores. A thread moves 16 bytes at once if it can.
pub fn team(program: &Program, variant: &Variant, warps: Option<usize>) -> (usize, usize) {
    let moved = flatten(&program.body).into_iter().filter_map(Statement::moved);
    let count = |value| element_count(&program.graph, value);
    let alignments = alignments(program, variant);
    let lanes_for = |access: &Access, value: Value| {
        let is_aligned = variant.classes[access.buffer] != Class::Any;
        let alignment = if is_aligned { alignments[access.offsets.index()] } else { 1 };
        (16 / program.graph.dtype(value).bytes().max(2)).min(alignment as usize)
    };
    let widest = moved.map(|(access, value)| (count(value), lanes_for(access, value))).max();
    let lanes = widest.map_or(1, |(_, lanes)| lanes);
    let largest = program.graph.values().map(count).max().unwrap_or(1).next_power_of_two();
    let asked = warps.unwrap_or(4).next_power_of_two() * WARP;
    let threads = asked.max(largest / 64).min(largest.max(WARP)).min(1024);
    (threads, lanes.min(largest / threads).max(1))
}

/// For each integer, a guess at the power of two that divides the start of each of its runs. Lanes beyond that
/// would be moved one by one, which is best done by neighbouring threads.
fn alignments(program: &Program, variant: &Variant) -> Vec<i64> {
    let graph = &program.graph;
    // Of all the elements, and of the starts of runs. A factor of one has zero.
    let mut found = vec![[1_i64; 2]; graph.len()];
    for (parameter, class) in program.parameters.iter().zip(&variant.classes) {
        found[parameter.value.index()] = [match class {
            Class::Any => 1,
            Class::One => 0,
            Class::Multiple(multiple) => *multiple,
        }; 2];
    }
    for value in graph.values().filter(|value| !graph.node(*value).op.is_given()) {
        let node = graph.node(value);
        let operand = |position: usize| found[node.operands[position].index()];
        found[value.index()] = match node.op {
            Op::Iota => [1, MULTIPLE],
            Op::Literal(literal) => {
                [if literal.bits == 1 {
                    0
                } else {
                    1 << (literal.bits | MULTIPLE as u64).trailing_zeros()
                }; 2]
            }
            Op::View(_) | Op::Cast | Op::Reshape => operand(0),
            Op::Binary(Binary::Mul) => match (operand(0), operand(1)) {
                ([0, _], other) | (other, [0, _]) => other,
                ([a, _], [b, _]) => [(a * b).min(MULTIPLE); 2],
            },
            Op::Binary(Binary::Add | Binary::Sub | Binary::Rem | Binary::Min | Binary::Max) => {
                [0, 1].map(|which| operand(0)[which].min(operand(1)[which]).max(1))
            }
            _ => [1; 2],
        };
    }
    found.into_iter().map(|[_, starts]| starts.max(1)).collect()
}

impl Lowering<'_> {
    /// Those bits of this thread's number.
    pub(super) fn field(&mut self, unit: i64, count: i64) -> Scalar {
        let (thread, unit, count) = (self.builder.thread(), self.int(unit), self.int(count));
        let shifted = self.builder.div(thread, unit);
        self.builder.rem(shifted, count)
    }

    /// The thread whose number differs from this one's in `bit`.
    pub(super) fn partner(&mut self, bit: i64) -> Scalar {
        let (thread, bit) = (self.builder.thread(), self.int(bit));
        self.builder.xor(thread, bit)
    }

    pub(super) fn threads(&self) -> i64 {
        let Team::Registers(threads) = self.attempt.team else {
            unreachable!("only such a team has layouts")
        };
        threads as i64
    }

    pub(super) fn layout(&mut self, extents: &[i64]) -> Layout {
        let long = Vec::from_iter((0..extents.len()).filter(|axis| extents[*axis] > 1));
        match long[..] {
            [rows]
                if self.products.has_rows(extents[rows])
                    && (rows + 1 < extents.len() || rows == 0) =>
            {
                self.sums_layout(extents, rows, None)
            }
            [rows, columns]
                if self.products.has_rows(extents[rows]) && extents[columns] % 8 == 0 =>
            {
                self.sums_layout(extents, rows, Some(columns))
            }
            _ => self.dense_layout(extents, lane_axis(extents)),
        }
    }

    /// Neighbouring threads hold neighbouring vectors along `lane_axis`.
    pub(super) fn dense_layout(&mut self, extents: &[i64], lane_axis: Option<usize>) -> Layout {
        let (mut fields, mut repeats, mut used) = (Vec::new(), vec![Vec::new(); extents.len()], 1);
        for axis in lane_axis
            .into_iter()
            .chain((0..extents.len()).rev().filter(|axis| Some(*axis) != lane_axis))
        {
            let step = if Some(axis) == lane_axis {
                extents[axis].min(self.attempt.lanes as i64)
            } else {
                1
            };
            let count = (extents[axis] / step).min(self.threads() / used);
            fields.push(Field { axis, unit: used, count, step });
            repeats[axis] = (0..extents[axis]).step_by((count * step) as usize).collect();
            used *= count;
        }
        self.arrange(extents, lane_axis, fields, &repeats)
    }

    /// As tensor cores leave their sums: see [`seamweld_kernel::block::Dot::position`].
    fn sums_layout(&mut self, extents: &[i64], rows: usize, columns: Option<usize>) -> Layout {
        let mut repeats = vec![vec![0]; extents.len()];
        let height = self.threads() / DOT_THREADS as i64 * DOT_ROWS as i64;
        repeats[rows] =
            (0..extents[rows]).step_by(height as usize).flat_map(|row| [row, row + 8]).collect();
        let mut fields = vec![
            Field { axis: rows, unit: 4, count: 8, step: 1 },
            Field { axis: rows, unit: WARP as i64, count: self.threads() / WARP as i64, step: 16 },
        ];
        if let Some(axis) = columns {
            fields.push(Field { axis, unit: 1, count: 4, step: 2 });
            repeats[axis] = (0..extents[axis]).step_by(8).collect();
        }
        self.arrange(extents, columns, fields, &repeats)
    }

    fn arrange(
        &mut self,
        extents: &[i64],
        lane_axis: Option<usize>,
        fields: Vec<Field>,
        repeats: &[Vec<i64>],
    ) -> Layout {
        let lanes = lane_axis.map_or(1, |axis| self.attempt.lanes.min(extents[axis] as usize));
        let is_even = extents.iter().all(|extent| extent.count_ones() == 1);
        if !is_even || repeats.iter().map(Vec::len).product::<usize>() * lanes > MOST_ELEMENTS {
            self.obstacle = Some("its blocks do not fit the registers");
            return Layout {
                spots: vec![self.origin(extents.len())],
                is_owner: self.int(1),
                fields: Vec::new(),
            };
        }
        let mut corner = vec![Form::uniform(self.int(0)); extents.len()];
        for field in &fields {
            let own = Form::uniform(self.field(field.unit, field.count));
            corner[field.axis] = self.plus_times(&corner[field.axis], &own, field.step);
        }
        if let Some(axis) = lane_axis {
            corner[axis].steps.push((LANE, self.int(1)));
        }
        let mut points = vec![corner];
        for (axis, offsets) in repeats.iter().enumerate() {
            points = points
                .iter()
                .flat_map(|at| offsets.iter().map(move |offset| (at.clone(), offset)))
                .map(|(mut at, offset)| {
                    at[axis].base = self.offset(at[axis].base, *offset);
                    at
                })
                .collect();
        }
        let spots = points.into_iter().map(|at| self.spot(Point { at, lanes })).collect();
        Layout { spots, is_owner: self.is_first_of(&fields), fields }
    }

    /// Whether the bits of this thread's number outside `fields` are zero.
    fn is_first_of(&mut self, fields: &[Field]) -> Scalar {
        let spare = fields
            .iter()
            .fold(self.threads() - 1, |spare, field| spare & !((field.count - 1) * field.unit));
        let (thread, spare) = (self.builder.thread(), self.int(spare));
        let bits = self.builder.and(thread, spare);
        self.not(bits)
    }

    /// Makes `vectors` the home of `value`.
    pub(super) fn hold(&mut self, value: Value, layout: &Layout, vectors: &[Vector]) {
        let mut home = Home::Registers;
        if is_single(self.graph, value) {
            home = Home::Uniform(vectors[0]);
        } else if self.attempt.exchanged.contains(&value) {
            let memory = self.allocate(value);
            self.publish(value, memory, layout, vectors);
            home = Home::Memory(memory);
        }
        self.settle(value, home);
        let held = layout.spots.iter().zip(vectors).map(|(spot, vector)| ((value, *spot), *vector));
        self.scope().vectors.extend(held);
    }

    pub(super) fn publish(
        &mut self,
        value: Value,
        memory: Pointer,
        layout: &Layout,
        vectors: &[Vector],
    ) {
        self.only_if(layout.is_owner, |own| {
            layout
                .spots
                .iter()
                .zip(vectors)
                .for_each(|(spot, vector)| own.write_kept(value, memory, *spot, *vector));
        });
    }

    /// The `x` of a `value` that is `x` with the identity of an extreme in place of its NaNs.
    fn without_nans(&self, value: Value, combiner: Combiner) -> Option<Value> {
        let node = self.graph.node(value);
        let (Op::Select, &[test, x, _], None) = (&node.op, &node.operands[..], self.home(value))
        else {
            return None;
        };
        let test = self.graph.node(test);
        let is_so = test.op == Op::Compare(Comparison::Equal) && test.operands[..] == [x, x];
        (is_so && node.dtype.is_float() && matches!(combiner, Combiner::Min | Combiner::Max))
            .then_some(x)
    }

    /// The rows that this thread has a part of, and that part of each combined.
    fn reduce_own(
        &mut self,
        source: Value,
        combiner: Combiner,
        axes: &[usize],
        layout: &Layout,
        is_across: bool,
    ) -> (Vec<Spot>, Vec<Vector>) {
        let (dtype, mut spots, mut totals) =
            (self.graph.dtype(source), Vec::new(), Vec::<Vector>::new());
        for spot in &layout.spots {
            let (point, vector) = (self.point(*spot), self.vector(source, *spot));
            let vector =
                if is_across { self.neutral(combiner, dtype, &point, vector) } else { vector };
            let row = self.without(&point, axes);
            if let Some(index) = spots.iter().position(|own| *own == row) {
                totals[index] =
                    self.builder.binary(combiner.binary(), dtype, totals[index], vector);
            } else {
                spots.push(row);
                totals.push(vector);
            }
        }
        (spots, totals)
    }

    /// Combines within each thread, then within each warp, and then through shared memory.
    pub(super) fn reduce_across(&mut self, value: Value, combiner: Combiner, axes: &[usize]) {
        let (source, dtype) = (self.graph.node(value).operands[0], self.graph.dtype(value));
        let (layout, binary) = (self.layout(&self.extents(source)), combiner.binary());
        let is_across =
            axes.iter().any(|axis| self.point(layout.spots[0]).at[*axis].step(LANE).is_some());
        let raw = self.without_nans(source, combiner);
        let (spots, mut totals) =
            self.reduce_own(raw.unwrap_or(source), combiner, axes, &layout, is_across);
        if raw.is_some() {
            // Only a thread that has met a NaN need take the trouble of skipping them.
            let any = totals[1..]
                .iter()
                .fold(totals[0], |a, b| self.builder.binary(binary, dtype, a, *b));
            let is_nan = self.builder.compare(Comparison::NotEqual, dtype, any, any);
            let has_nan = self.builder.any(is_nan);
            totals = self.when(has_nan, &totals, |own| {
                own.reduce_own(source, combiner, axes, &layout, is_across).1
            });
        }
        let (reduced, fields): (Vec<Field>, Vec<Field>) =
            layout.fields.iter().partition(|field| axes.contains(&field.axis));
        let bits = reduced.iter().fold(0, |bits, field| bits | ((field.count - 1) * field.unit));
        for total in &mut totals {
            *total =
                if is_across { self.builder.reduce_lanes(combiner, dtype, *total) } else { *total };
            for bit in (0..WARP.ilog2()).map(|level| 1 << level).filter(|bit| bits & bit != 0) {
                let partner = self.partner(bit);
                let theirs = self.builder.exchange(*total, partner);
                *total = self.builder.binary(binary, dtype, *total, theirs);
            }
        }
        let result = Layout { spots, is_owner: self.is_first_of(&fields), fields };
        let warps = bits & !(WARP as i64 - 1);
        if warps != 0 {
            let field = Field {
                axis: 0,
                unit: 1 << warps.trailing_zeros(),
                count: 1 << warps.count_ones(),
                step: 1,
            };
            totals = self.reduce_warps(value, combiner, &result, field, &totals);
        }
        self.hold(value, &result, &totals);
    }

    fn reduce_warps(
        &mut self,
        value: Value,
        combiner: Combiner,
        result: &Layout,
        warps: Field,
        totals: &[Vector],
    ) -> Vec<Vector> {
        let (dtype, extents) = (self.graph.dtype(value), self.extents(value));
        let bytes = self.held_bytes(value);
        let (memory, part) =
            (self.reserve(bytes * warps.count as usize), self.field(warps.unit, warps.count));
        let writes = Layout {
            spots: result.spots.clone(),
            is_owner: self.is_first_of(&[&result.fields[..], &[warps]].concat()),
            fields: Vec::new(),
        };
        let own_part = self.advance(memory, part, bytes);
        self.publish(value, own_part, &writes, totals);
        let total = |spot: &Spot| {
            let point = self.point(*spot);
            let (position, mask) = self.locate(&point, &extents);
            let parts = Vec::from_iter((0..warps.count).map(|part| {
                let part = self.int(part);
                let start = self.advance(memory, part, bytes);
                self.read_held(start, dtype, &position, mask)
            }));
            parts[1..]
                .iter()
                .fold(parts[0], |a, b| self.builder.binary(combiner.binary(), dtype, a, *b))
        };
        result.spots.iter().map(total).collect()
    }
}
