//! Products by multiply-adds, on tiles of registers.

use seamweld_graph::{Op, Value};
use seamweld_kernel::{Address, Pointer, Scalar, Vector};

use super::index::{Form, LANE, Point, Spot};
use super::{Home, Lowering, Team, held};
use crate::Machine;
use crate::facts::is_single;

impl Lowering<'_> {
    /// Computes `value`, which is `product` plus `sums` if there are any.
    pub(super) fn multiply(&mut self, value: Value, product: Value, sums: Option<Value>) {
        if self.products.has(product) {
            return self.multiply_on_tensor_cores(value, product, sums);
        }
        let node = self.graph.node(product);
        let (&Op::Contract { batch, depth }, &[a, b]) = (&node.op, &node.operands[..]) else {
            unreachable!("it is a product")
        };
        let (left, right, count) =
            (self.extents(a), self.extents(b), |extents: &[i64]| extents.iter().product::<i64>());
        let [batches, rows] = [count(&left[..batch]), count(&left[batch..left.len() - depth])];
        let [depth, columns] =
            [count(&right[batch..batch + depth]), count(&right[batch + depth..])];
        for operand in [a, b].into_iter().filter(|operand| is_single(self.graph, *operand)) {
            self.spill(operand);
        }
        let (sizes, factors) = ([batches, rows, depth, columns], [self.memory(a), self.memory(b)]);
        if let Team::Registers(_) = self.attempt.team {
            return self.multiply_in_registers(value, sizes, factors, sums);
        }
        let memory = sums
            .and_then(|sums| self.absorbed(value, sums))
            .unwrap_or_else(|| self.allocate(value));
        let (lanes, registers) = (
            self.attempt.lanes as i64,
            if let Machine::Cpu(target) = self.machine {
                target.vector_registers as i64
            } else {
                8
            },
        );
        let width = (registers / 8).min((columns + lanes - 1) / lanes);
        let height = (registers * 3 / 4 / width).min(12);
        self.count([batches, 1], false, Vec::new(), |own, matrix, none| {
            own.strips(columns, width * lanes, false, &mut |own, column, width| {
                own.strips(rows, height, true, &mut |own, row, height| {
                    let corner = [Form::uniform(matrix), Form::uniform(row), Form::uniform(column)];
                    own.multiply_tile(value, memory, sizes, factors, sums, corner, [height, width]);
                });
            });
            none
        });
        self.meet();
        self.settle_memory(value, memory);
    }

    /// Cuts `length` into strips of `size` and a rest. `body` takes the start and the size of one.
    fn strips(
        &mut self,
        length: i64,
        size: i64,
        is_shared: bool,
        body: &mut dyn FnMut(&mut Self, Scalar, i64),
    ) {
        let whole = length / size * size;
        for (start, count, size) in [(0, whole, size), (whole, length - whole, length - whole)] {
            self.count([count, size], is_shared, Vec::new(), |own, index, none| {
                let first = own.offset(index, start);
                body(own, first, size);
                none
            });
        }
    }

    /// The memory of the carry that `value` replaces, if only `sums` reads that, and each element in its place.
    fn absorbed(&self, value: Value, sums: Value) -> Option<Pointer> {
        let carry = self.loops.last()?.carries.iter().find(|carry| carry.next == value)?;
        let Some(&Home::Memory(memory)) = self.home(carry.inner) else { return None };
        let mut link = sums;
        while self.facts[link].uses == 1 && link != carry.inner {
            let node = self.graph.node(link);
            let leads =
                |operand: &&Value| self.leaves(&[**operand]).contains(&(carry.inner, false));
            link =
                *node.operands.iter().find(leads).filter(|_| matches!(node.op, Op::Binary(_)))?;
        }
        (self.facts[link].uses == 1).then_some(memory)
    }

    #[allow(clippy::too_many_arguments)]
    fn multiply_tile(
        &mut self,
        value: Value,
        memory: Pointer,
        [batches, rows, depth, columns]: [i64; 4],
        factors: [Pointer; 2],
        sums: Option<Value>,
        corner: [Form; 3],
        [height, width]: [i64; 2],
    ) {
        let (dtype, lanes) = (held(self.graph.dtype(value)), self.attempt.lanes as i64);
        let points = self.tile_points(&corner, [height, width]);
        let starts = Vec::from_iter(points.iter().map(|point| {
            let spot = self.without(point, &[0]);
            self.initial(value, sums, spot)
        }));
        let line = &points[..points.len() / height as usize];
        let masks = Vec::from_iter(line.iter().map(|point| self.inside(None, point)));
        let zero = Form::uniform(self.int(0));
        let left = self
            .flat(&[corner[0].clone(), corner[1].clone(), zero.clone()], &[batches, rows, depth]);
        let right =
            self.flat(&[corner[0].clone(), zero, corner[2].clone()], &[batches, depth, columns]);
        let (left, right) = (
            self.advance(factors[0], left.base, dtype.bytes()),
            self.advance(factors[1], right.base, dtype.bytes()),
        );
        let (steps, stride) = (self.int(depth), self.int(columns));
        let totals = self.builder.sum_outer_products(
            dtype,
            steps,
            &starts,
            |builder, step| {
                let index = Some(builder.mul(step, stride));
                let at = |vector: usize| Address {
                    pointer: right,
                    index,
                    offset: vector as i64 * lanes,
                };
                masks
                    .iter()
                    .enumerate()
                    .map(|(vector, mask)| builder.load(dtype, at(vector), *mask))
                    .collect()
            },
            |builder, step, row| {
                builder.load_splat(
                    dtype,
                    Address { pointer: left, index: Some(step), offset: row as i64 * depth },
                )
            },
        );
        for (point, total) in points.iter().zip(totals) {
            let (position, mask) = self.locate(point, &[batches, rows, columns]);
            let total = if self.graph.dtype(value).is_integer() {
                self.builder.cast(dtype, self.graph.dtype(value), total)
            } else {
                total
            };
            self.write(memory, dtype, &position, total, mask);
        }
    }

    /// The vectors of a tile, row by row. Its `corner` is a matrix, a row and a column.
    fn tile_points(&mut self, corner: &[Form; 3], [height, width]: [i64; 2]) -> Vec<Point> {
        let (lanes, one) = (self.attempt.lanes as i64, self.int(1));
        let mut points = Vec::new();
        for (row, first) in (0..height)
            .flat_map(|row| (0..width).step_by(lanes as usize).map(move |first| (row, first)))
        {
            let column =
                Form { base: self.offset(corner[2].base, first), steps: vec![(LANE, one)] };
            let at =
                vec![corner[0].clone(), Form::uniform(self.offset(corner[1].base, row)), column];
            points.push(Point { at, lanes: lanes.min(width - first) as usize });
        }
        points
    }

    pub(super) fn initial(&mut self, value: Value, sums: Option<Value>, spot: Spot) -> Vector {
        match sums {
            Some(sums) => self.vector(sums, spot),
            None => self.number(self.graph.dtype(value), 0.0),
        }
    }

    /// Each thread sums its own elements, from operands in shared memory.
    fn multiply_in_registers(
        &mut self,
        value: Value,
        [_, rows, depth, columns]: [i64; 4],
        factors: [Pointer; 2],
        sums: Option<Value>,
    ) {
        let (extents, dtype) = (self.extents(value), self.graph.dtype(value));
        let layout = self.layout(&extents);
        // How far a step along each axis of the result moves in each operand.
        let (mut strides, mut passed) = ([Vec::new(), Vec::new()], 1);
        for extent in extents.iter().rev() {
            let (matrix, row, column) =
                (passed / (rows * columns), passed / columns % rows, passed % columns);
            strides[0].insert(0, (matrix * rows + row) * depth);
            strides[1].insert(0, matrix * depth * columns + column);
            passed *= extent;
        }
        let starts =
            Vec::from_iter(layout.spots.iter().map(|spot| self.initial(value, sums, *spot)));
        let unroll = depth.min(4);
        let totals = self.count([depth, unroll], false, starts, |own, first, mut totals| {
            let mut loaded = rustc_hash::FxHashMap::default();
            for step in 0..unroll {
                for (spot, total) in layout.spots.iter().zip(&mut totals) {
                    let (point, step, zero) = (
                        own.point(*spot),
                        Form::uniform(own.offset(first, step)),
                        Form::uniform(own.int(0)),
                    );
                    let [a, b] = [0, 1].map(|side| {
                        let start = own.plus_times(&zero, &step, [1, columns][side]);
                        let position = point
                            .at
                            .iter()
                            .zip(&strides[side])
                            .fold(start, |sum, (form, stride)| own.plus_times(&sum, form, *stride));
                        let mask = position.step(LANE).and_then(|_| own.inside(None, &point));
                        *loaded.entry((side, position.clone())).or_insert_with(|| {
                            own.read(factors[side], held(dtype), &position, mask)
                        })
                    });
                    *total = own.builder.multiply_add(dtype, a, b, *total);
                }
            }
            totals
        });
        self.hold(value, &layout, &totals);
    }
}
