//! Loops over the elements of blocks that are in memory.

use rustc_hash::FxHashSet;
use seamweld_graph::{Combiner, DType, Op, Value};
use seamweld_kernel::{Pointer, Scalar, Vector};

use super::index::{Form, LANE, Point, Spot};
use super::runs::Role;
use super::{Home, Lowering, SPILLED_THREADS, Team};
use crate::facts::is_single;

/// How many vectors a trip takes, to hide the latency of each.
pub const UNROLL: usize = 4;
/// A body of more instructions than this has enough to do with half of them.
const LONG_BODY: u32 = 48;

/// Loops over some axes of a block.
#[derive(Clone, Copy)]
struct Nest<'n> {
    extents: &'n [i64],
    axes: &'n [usize],
    /// The axis that the lanes run along, which may be in another nest.
    lane_axis: Option<usize>,
    unroll: usize,
    /// Whether the threads of a team share out its longest loop.
    is_shared: bool,
}

/// Takes the vectors of one trip and what is carried, and gives what is carried on.
type Body<'b, 'p> = &'b mut dyn FnMut(&mut Lowering<'p>, &[Point], Vec<Vector>) -> Vec<Vector>;

pub fn lane_axis(extents: &[i64]) -> Option<usize> {
    extents.iter().rposition(|extent| *extent > 1)
}

impl<'p> Lowering<'p> {
    /// `for index in 0..count` in steps, on this thread's share if `is_shared`.
    pub(super) fn count(
        &mut self,
        [count, step]: [i64; 2],
        is_shared: bool,
        carried: Vec<Vector>,
        body: impl FnOnce(&mut Self, Scalar, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        if count == 0 {
            return carried;
        }
        let (mut start, end, mut stride) = (self.int(0), self.int(count), step);
        if is_shared && self.attempt.team == Team::Spilled {
            let (thread, step) = (self.builder.thread(), self.int(step));
            (start, stride) = (self.builder.mul(thread, step), stride * SPILLED_THREADS as i64);
        }
        let (index, carried) = self.builder.begin_loop(start, end, stride, &carried);
        let next = self.scoped(|own| body(own, index, carried));
        self.builder.end_loop(&next)
    }

    /// Waits until what the team has written to its workspace can be read.
    pub(super) fn meet(&mut self) {
        if self.attempt.team == Team::Spilled {
            self.barrier();
        }
    }

    fn nest(
        &mut self,
        nest: Nest,
        points: &[Point],
        carried: Vec<Vector>,
        body: Body<'_, 'p>,
    ) -> Vec<Vector> {
        let Some((&axis, rest)) = nest.axes.split_first() else {
            return self.count([1, 1], nest.is_shared, carried, |own, _, carried| {
                body(own, points, carried)
            });
        };
        let (extent, lanes, one) = (nest.extents[axis], self.attempt.lanes as i64, self.int(1));
        let trips =
            |axis: usize| nest.extents[axis] / if nest.lane_axis == Some(axis) { lanes } else { 1 };
        let is_shared = nest.is_shared && rest.iter().all(|other| trips(*other) <= trips(axis));
        let inner = Nest { axes: rest, is_shared: nest.is_shared && !is_shared, ..nest };
        if nest.lane_axis != Some(axis) {
            return self.count([extent, 1], is_shared, carried, |own, index, carried| {
                let mut points = points.to_vec();
                points.iter_mut().for_each(|point| point.at[axis] = Form::uniform(index));
                own.nest(inner, &points, carried, body)
            });
        }
        let span = lanes * nest.unroll as i64;
        let mut trip = |own: &mut Self, start: Scalar, span: i64, carried: Vec<Vector>| {
            let vector = |first: i64| {
                let mut point =
                    Point { lanes: lanes.min(span - first) as usize, ..points[0].clone() };
                point.at[axis] = Form { base: own.offset(start, first), steps: vec![(LANE, one)] };
                point
            };
            let points = Vec::from_iter((0..span).step_by(lanes as usize).map(vector));
            own.nest(inner, &points, carried, body)
        };
        if let Some(run) = self.run.clone() {
            return self.along(&run, span, carried, &mut trip);
        }
        let whole = extent / span * span;
        [(0, whole, span), (whole, extent - whole, extent - whole)].into_iter().fold(
            carried,
            |carried, (start, count, span)| {
                self.count([count, span], is_shared, carried, |own, index, carried| {
                    let start = own.offset(index, start);
                    trip(own, start, span, carried)
                })
            },
        )
    }

    /// Runs `body` on the loops over `axes`, with the other coordinates at zero, and then waits for the team.
    fn outer_nest(
        &mut self,
        extents: &[i64],
        axes: &[usize],
        unroll: usize,
        body: &mut dyn FnMut(&mut Self, &[Point]),
    ) {
        let axes = Vec::from_iter(axes.iter().copied().filter(|axis| extents[*axis] > 1));
        let (nest, origin) = (
            Nest { extents, axes: &axes, lane_axis: lane_axis(extents), unroll, is_shared: true },
            self.origin(extents.len()),
        );
        self.nest(
            nest,
            &[(*self.point(origin)).clone()],
            Vec::new(),
            &mut |own, points, carried| {
                body(own, points);
                carried
            },
        );
        self.meet();
    }

    fn unroll(&self, cost: u32) -> usize {
        match self.attempt.team {
            Team::Core if cost > LONG_BODY => UNROLL / 2,
            Team::Core => UNROLL,
            _ => 1,
        }
    }

    /// Calls `body` for all the vectors of a block, a few at a time.
    pub(super) fn sweep(
        &mut self,
        extents: &[i64],
        cost: u32,
        body: &mut dyn FnMut(&mut Self, &[Spot]),
    ) {
        self.outer_nest(
            extents,
            &Vec::from_iter(0..extents.len()),
            self.unroll(cost),
            &mut |own, points| {
                let spots = Vec::from_iter(points.iter().map(|point| own.spot(point.clone())));
                body(own, &spots);
            },
        );
    }

    pub(super) fn sweep_into(
        &mut self,
        value: Value,
        memory: Pointer,
        element: &mut dyn FnMut(&mut Self, Spot) -> Vector,
    ) {
        self.sweep(&self.extents(value), self.facts[value].cost, &mut |own, spots| {
            let vectors = Vec::from_iter(spots.iter().map(|spot| element(own, *spot)));
            spots
                .iter()
                .zip(vectors)
                .for_each(|(spot, vector)| own.write_kept(value, memory, *spot, vector));
        });
    }

    pub(super) fn fill_memory(
        &mut self,
        value: Value,
        memory: Pointer,
        sources: &[Value],
        element: &mut dyn FnMut(&mut Self, Spot) -> Vector,
    ) {
        self.versions(sources, Role::Compute, &mut |own| own.sweep_into(value, memory, element));
    }

    /// The values with a home that computing `values` reads, each with whether it is read at other positions.
    pub(super) fn leaves(&self, values: &[Value]) -> Vec<(Value, bool)> {
        let (mut pending, mut seen, mut leaves) = (
            Vec::from_iter(values.iter().map(|value| (*value, false))),
            FxHashSet::default(),
            Vec::new(),
        );
        while let Some((value, is_moved)) = pending.pop() {
            let node = self.graph.node(value);
            let moves = !matches!(
                node.op,
                Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::Bitcast
            );
            match self.home(value) {
                _ if !seen.insert((value, is_moved)) => {}
                Some(_) => leaves.push((value, is_moved)),
                None => pending
                    .extend(node.operands.iter().map(|operand| (*operand, is_moved || moves))),
            }
        }
        leaves
    }

    /// `vector` with the identity of `combiner` in the lanes of `point` that do not count.
    pub(super) fn neutral(
        &mut self,
        combiner: Combiner,
        dtype: DType,
        point: &Point,
        vector: Vector,
    ) -> Vector {
        let (mask, identity) =
            (self.inside(None, point), self.builder.constant(combiner.identity(dtype)));
        mask.map_or(vector, |mask| self.builder.select(mask, vector, identity))
    }

    /// `point` without `axes`.
    pub(super) fn without(&mut self, point: &Point, axes: &[usize]) -> Spot {
        let kept = point.at.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.spot(Point { at: kept.map(|(_, form)| form.clone()).collect(), lanes: point.lanes })
    }

    pub(super) fn reduce(&mut self, value: Value, combiner: Combiner, axes: &[usize]) {
        let (source, dtype) = (self.graph.node(value).operands[0], self.graph.dtype(value));
        let (extents, memory, unroll) =
            (self.extents(source), self.allocate(value), self.unroll(self.facts[source].cost));
        let copy = (self.facts[source].is_kept && self.home(source).is_none())
            .then(|| self.allocate(source));
        let kept = Vec::from_iter((0..extents.len()).filter(|axis| !axes.contains(axis)));
        let long = Vec::from_iter(axes.iter().copied().filter(|axis| extents[*axis] > 1));
        let inner = Nest {
            extents: &extents,
            axes: &long,
            lane_axis: lane_axis(&extents),
            unroll,
            is_shared: false,
        };
        let is_across = inner.lane_axis.is_some_and(|axis| axes.contains(&axis));
        let identity = self.builder.constant(combiner.identity(dtype));
        self.versions(&[source], Role::Compute, &mut |own| {
            own.outer_nest(&extents, &kept, unroll, &mut |own, rows| {
                let totals = own.nest(
                    inner,
                    rows,
                    vec![identity; unroll],
                    &mut |own, points, mut totals| {
                        for (point, total) in points.iter().zip(&mut totals) {
                            let spot = own.spot(point.clone());
                            let vector = own.vector(source, spot);
                            copy.into_iter()
                                .for_each(|copy| own.write_kept(source, copy, spot, vector));
                            let vector = own.neutral(combiner, dtype, point, vector);
                            *total = own.builder.binary(combiner.binary(), dtype, *total, vector);
                        }
                        totals
                    },
                );
                for (row, &(mut total)) in rows.iter().zip(&totals) {
                    if is_across {
                        total = totals[1..].iter().fold(total, |a, b| {
                            own.builder.binary(combiner.binary(), dtype, a, *b)
                        });
                        total = own.builder.reduce_lanes(combiner, dtype, total);
                    }
                    let spot = own.without(row, axes);
                    own.write_kept(value, memory, spot, total);
                }
            });
        });
        copy.into_iter().for_each(|copy| self.settle(source, Home::Memory(copy)));
        self.settle_memory(value, memory);
    }

    /// One element goes to a register, where no loop has to read it again.
    pub(super) fn settle_memory(&mut self, value: Value, memory: Pointer) {
        self.settle(value, Home::Memory(memory));
        if is_single(self.graph, value) {
            self.fill(value, &[], &mut |own, spot| own.vector(value, spot));
            self.meet();
        }
    }

    pub(super) fn scan(&mut self, value: Value, combiner: Combiner, axis: usize) {
        let (source, own_type) = (self.graph.node(value).operands[0], self.graph.dtype(value));
        let (extents, memory, lanes) =
            (self.extents(source), self.allocate(value), self.attempt.lanes);
        let dtype = if own_type == DType::Bool { DType::I32 } else { own_type };
        let kept = Vec::from_iter((0..extents.len()).filter(|own| *own != axis));
        let inner = Nest {
            extents: &extents,
            axes: &[axis],
            lane_axis: lane_axis(&extents),
            unroll: 1,
            is_shared: false,
        };
        let identity = self.builder.constant(combiner.identity(dtype));
        self.outer_nest(&extents, &kept, 1, &mut |own, rows| {
            own.nest(inner, rows, vec![identity], &mut |own, points, before| {
                let spot = own.spot(points[0].clone());
                let mut vector = own.vector(source, spot);
                vector = if dtype == own_type {
                    vector
                } else {
                    own.builder.cast(own_type, dtype, vector)
                };
                let is_across = inner.lane_axis == Some(axis);
                for reach in (0..lanes.ilog2()).map(|level| 1 << level).filter(|_| is_across) {
                    let pattern =
                        Vec::from_iter((0..lanes).map(|lane| {
                            if lane < reach { 0 } else { (lanes + lane - reach) as u8 }
                        }));
                    let earlier = own.builder.shuffle(identity, vector, &pattern);
                    vector = own.builder.binary(combiner.binary(), dtype, earlier, vector);
                }
                vector = own.builder.binary(combiner.binary(), dtype, before[0], vector);
                let stored = if dtype == own_type {
                    vector
                } else {
                    own.builder.cast(dtype, own_type, vector)
                };
                own.write_kept(value, memory, spot, stored);
                vec![if is_across { own.repeated(vector, lanes - 1) } else { vector }]
            });
        });
        self.settle_memory(value, memory);
    }
}
