//! How the threads of a block share the elements of a value, and reductions across them.
//!
//! The layout follows from the shape alone. A thread that needs elements which it does not hold reads them from
//! shared memory, where the next attempt at the kernel puts that value.

use seamweld_graph::{Combiner, DType, Value};
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, WARP};
use seamweld_kernel::{Pointer, Scalar, Vector};

use super::index::{Form, LANE, Point, Spot};
use super::nest::lane_axis;
use super::{Home, Lowering, Team, held};
use crate::facts::{extents, is_single};
use crate::program::{Program, Statement, flatten};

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
pub fn team(program: &Program, warps: Option<usize>) -> (usize, usize) {
    let moved = flatten(&program.body).into_iter().filter_map(|statement| match statement {
        Statement::Load { result: value, .. }
        | Statement::Store { value, .. }
        | Statement::Atomic { value, .. } => Some(*value),
        _ => None,
    });
    let count = |value: Value| extents(&program.graph, value).iter().product::<i64>() as usize;
    let widest =
        moved.map(|value| (count(value), 16 / program.graph.dtype(value).bytes().max(2))).max();
    let lanes = widest.map_or(1, |(_, lanes)| lanes);
    let largest = program.graph.values().map(count).max().unwrap_or(1).next_power_of_two();
    let asked = warps.unwrap_or(4).next_power_of_two() * WARP;
    let threads = asked.max(largest / 64).min(largest.max(WARP)).min(1024);
    (threads, lanes.min(largest / threads).max(1))
}

impl Lowering<'_> {
    /// Those bits of this thread's number.
    pub(super) fn field(&mut self, unit: i64, count: i64) -> Scalar {
        let (thread, unit, count) = (self.builder.thread(), self.int(unit), self.int(count));
        let shifted = self.builder.div(thread, unit);
        self.builder.rem(shifted, count)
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

    /// Combines within each thread, then within each warp, and then through shared memory.
    pub(super) fn reduce_across(&mut self, value: Value, combiner: Combiner, axes: &[usize]) {
        let (source, dtype) = (self.graph.node(value).operands[0], self.graph.dtype(value));
        let (layout, binary) = (self.layout(&self.extents(source)), combiner.binary());
        let (mut spots, mut totals, mut is_across) = (Vec::new(), Vec::<Vector>::new(), false);
        for spot in &layout.spots {
            let (point, mut vector) = (self.point(*spot), self.vector(source, *spot));
            is_across = axes.iter().any(|axis| point.at[*axis].step(LANE).is_some());
            vector = if is_across { self.neutral(combiner, dtype, &point, vector) } else { vector };
            let row = self.without(&point, axes);
            match spots.iter().position(|own| *own == row) {
                Some(index) => {
                    totals[index] = self.builder.binary(binary, dtype, totals[index], vector)
                }
                None => (spots.push(row), totals.push(vector)).0,
            }
        }
        let (reduced, fields): (Vec<Field>, Vec<Field>) =
            layout.fields.iter().partition(|field| axes.contains(&field.axis));
        let bits = reduced.iter().fold(0, |bits, field| bits | ((field.count - 1) * field.unit));
        let thread = self.builder.thread();
        for total in &mut totals {
            *total =
                if is_across { self.builder.reduce_lanes(combiner, dtype, *total) } else { *total };
            for bit in (0..WARP.ilog2()).map(|level| 1 << level).filter(|bit| bits & bit != 0) {
                let bit = self.int(bit);
                let (either, both) = (self.builder.or(thread, bit), self.builder.and(thread, bit));
                let partner = self.builder.sub(either, both);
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
        let bytes = extents.iter().product::<i64>() as usize * held(dtype).bytes();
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
            let (position, mask) = (self.flat(&point.at, &extents), self.inside(None, &point));
            let parts = Vec::from_iter((0..warps.count).map(|part| {
                let part = self.int(part);
                let start = self.advance(memory, part, bytes);
                let vector = self.read(start, held(dtype), &position, mask);
                if dtype == DType::Bool {
                    self.builder.cast(DType::I32, dtype, vector)
                } else {
                    vector
                }
            }));
            parts[1..]
                .iter()
                .fold(parts[0], |a, b| self.builder.binary(combiner.binary(), dtype, a, *b))
        };
        result.spots.iter().map(total).collect()
    }
}
