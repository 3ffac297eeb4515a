//! Loads and stores of the caller's buffers. None happens before its bounds are checked.

use std::rc::Rc;

use seamweld_graph::{Binary, Combiner, Comparison, DType, Op, Unary, Value};
use seamweld_kernel::{Address, Pointer, Scalar, Vector};

use super::bounds::Bounds;
use super::evaluate::address;
use super::index::{Form, LANE, Point, Spot};
use super::runs::Role;
use super::{Home, Lowering, Team};
use crate::facts::is_single;
use crate::program::Access;
use crate::{Class, MULTIPLE, Note, Proof, slot};

/// An access whose offsets are affine, and whose mask is a box.
#[derive(Clone)]
pub struct Strided {
    pub buffer: usize,
    /// Where the next instance starts the same access, if that is worth prefetching.
    pub next: Option<Pointer>,
    pub pointer: Pointer,
    pub dtype: DType,
    /// Of the block's axes.
    pub offsets: Form,
    pub bounds: Rc<Bounds>,
}

/// The elements that one vector of any access touches. Its lanes have been checked.
pub struct Lanes {
    pub pointer: Pointer,
    /// With their type, unless the lanes are consecutive.
    pub indices: Option<(Vector, DType)>,
    pub mask: Option<Vector>,
}

impl Lowering<'_> {
    fn buffer(&mut self, index: usize) -> Pointer {
        let start = self.builder.buffer(index);
        if self.attempt.team == Team::Core
            || self.variant.classes[index] == Class::Multiple(MULTIPLE)
        {
            return start;
        }
        let misalignment = self.builder.argument(slot::misalignment(index));
        self.builder.advance(start, misalignment)
    }

    /// How many elements of `dtype` a buffer has.
    pub(super) fn length(&mut self, index: usize, dtype: DType) -> Scalar {
        let (bytes, size) =
            (self.builder.argument(slot::parameter(index)), self.int(dtype.bytes() as i64));
        self.builder.div(bytes, size)
    }

    pub(super) fn advance(&mut self, pointer: Pointer, count: Scalar, size: usize) -> Pointer {
        let size = self.int(size as i64);
        let bytes = self.builder.mul(count, size);
        self.builder.advance(pointer, bytes)
    }

    /// `access` as strides and bounds, with the condition under which it is so.
    pub(super) fn strided(
        &mut self,
        access: Access,
        dtype: DType,
    ) -> Option<(Rc<Strided>, Scalar)> {
        let extents = self.extents(access.offsets);
        let (spot, always) = (self.everywhere(&extents), self.int(1));
        let (strided, condition) = self.strided_part(access, dtype, spot, extents)?;
        let condition = if self.variant.has_pieces { condition } else { self.granted(condition) };
        if let Some(mask) = access.mask.filter(|mask| {
            condition == always && self.home(*mask).is_none() && !is_single(self.graph, *mask)
        }) {
            self.settle(mask, Home::Mask(strided.bounds.clone()));
        }
        Some((Rc::new(strided), condition))
    }

    /// The same for the elements at `spot`, whose variables have these `extents`.
    pub(super) fn strided_part(
        &mut self,
        access: Access,
        dtype: DType,
        spot: Spot,
        extents: Vec<i64>,
    ) -> Option<(Strided, Scalar)> {
        (self.block, self.assumption) = (extents, Some(self.int(1)));
        let found = self.scoped(|own| {
            let (offsets, mut bounds) =
                (own.form(access.offsets, spot)?, own.unbounded(own.block.clone()));
            access.mask.map_or(Some(()), |mask| own.narrow(&mut bounds, mask, spot, false))?;
            Some((offsets, Rc::new(bounds)))
        });
        let (condition, (offsets, bounds)) = (self.assumption.take()?, found?);
        let (buffer, pointer) = (access.buffer, self.buffer(access.buffer));
        Some((Strided { buffer, next: None, pointer, dtype, offsets, bounds }, condition))
    }

    /// The condition of a fast path, which holds if an earlier launch took no other.
    pub(super) fn granted(&mut self, condition: Scalar) -> Scalar {
        if self.variant.proof >= Proof::Regular && self.builder.known(condition).is_none() {
            self.int(1)
        } else {
            condition
        }
    }

    /// Runs `body` unless `condition`, that of a fast path, holds. A launch on a GPU learns that it did.
    pub(super) fn unless(
        &mut self,
        condition: Scalar,
        vectors: &[Vector],
        body: impl FnOnce(&mut Self) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let (is_open, otherwise) = (self.builder.known(condition).is_none(), self.not(condition));
        self.when(otherwise, vectors, |own| {
            if is_open {
                own.note(Note::SlowPath);
            }
            body(own)
        })
    }

    pub(super) fn note(&mut self, note: Note) {
        let is_open = self.variant.proof == Proof::Nothing && self.attempt.team != Team::Core;
        // Notes go to the host's memory, which is slow, and are of no use where memory decides the way.
        if is_open && self.program.deciders().is_some() {
            let (notes, one) = (
                self.builder.buffer(self.program.parameters.len() + 1),
                self.number(DType::I32, 1.0),
            );
            let place = Form::uniform(self.int(note as i64));
            self.write(notes, DType::I32, &place, one, None);
        }
    }

    /// Ends the instance unless the corners of the box are in the buffer.
    pub(super) fn check(
        &mut self,
        access: Access,
        Strided { dtype, offsets, bounds, .. }: &Strided,
    ) {
        if self.variant.proof != Proof::Nothing {
            return;
        }
        let (mut first, mut is_touched, mut steps) = (offsets.base, bounds.is_on, Vec::new());
        for axis in 0..bounds.extents.len() {
            let ([start, end], step) =
                (self.range(bounds, axis), offsets.step(axis).unwrap_or_else(|| self.int(0)));
            let (skipped, has_any) = (self.builder.mul(start, step), self.builder.less(start, end));
            (first, is_touched) =
                (self.builder.add(first, skipped), self.builder.and(is_touched, has_any));
            steps.push((step, self.builder.sub(end, start)));
        }
        let (length, before) = (self.length(access.buffer, *dtype), self.int(-1));
        let [low, high] = self.reach(steps).map(|reach| self.builder.add(first, reach));
        let (starts_inside, is_above, is_below) = (
            self.is_within(first, length),
            self.builder.less(before, low),
            self.builder.less(high, length),
        );
        let fits = [is_above, is_below]
            .into_iter()
            .fold(starts_inside, |all, own| self.builder.and(all, own));
        let is_idle = self.not(is_touched);
        let (ok, culprit) =
            (self.builder.or(fits, is_idle), self.builder.choose(is_above, high, low));
        self.builder.check(ok, access.site as u32, culprit);
    }

    /// The offset of each lane of `point`.
    pub(super) fn position(&mut self, strided: &Strided, point: &Point) -> Form {
        let start = Form::uniform(strided.offsets.base);
        strided
            .offsets
            .steps
            .iter()
            .fold(start, |sum, &(axis, step)| self.plus_scaled(&sum, &point.at[axis], step))
    }

    fn place(&mut self, strided: &Strided, point: &Point) -> (Pointer, Form, Option<Vector>) {
        let mask = self.inside(Some(&*strided.bounds).filter(|_| !self.is_whole), point);
        // What does not change along the lanes goes into the pointer, and so out of the innermost loop.
        let (mut pointer, mut position) = (strided.pointer, Form::uniform(self.int(0)));
        pointer = self.advance(pointer, strided.offsets.base, strided.dtype.bytes());
        for &(axis, step) in &strided.offsets.steps {
            if point.at[axis].steps.is_empty() {
                let distance = self.builder.mul(point.at[axis].base, step);
                pointer = self.advance(pointer, distance, strided.dtype.bytes());
            } else {
                position = self.plus_scaled(&position, &point.at[axis], step);
            }
        }
        (pointer, position, mask)
    }

    pub(super) fn read_buffer(&mut self, strided: &Strided, point: &Point) -> Vector {
        let (pointer, position, mask) = self.place(strided, point);
        self.read(pointer, strided.dtype, &position, mask)
    }

    /// Offsets as a scalar plus a vector, which is narrow if it can be.
    fn split(&mut self, offsets: Value, spot: Spot) -> (Scalar, Option<(Vector, DType)>) {
        let (node, zero) = (self.graph.node(offsets), self.int(0));
        let is_open = self.home(offsets).is_none();
        match (self.form(offsets, spot), &node.op, &node.operands[..]) {
            (Some(form), ..) if form.step(LANE) == Some(self.int(1)) => return (form.base, None),
            (Some(form), ..) if form.steps.is_empty() => {
                return (form.base, Some((self.number(DType::I32, 0.0), DType::I32)));
            }
            (_, Op::View(coordinates), &[source]) if is_open => {
                let inner = self.through(coordinates, spot);
                return self.split(source, inner);
            }
            (_, Op::Cast, &[source])
                if is_open
                    && self.graph.dtype(source).is_signed()
                    && self.graph.dtype(source).bytes() <= 4 =>
            {
                return (zero, Some((self.vector(source, spot), DType::I32)));
            }
            (_, Op::Binary(Binary::Add), &[a, b]) if is_open => {
                for (uniform, rest) in [(a, b), (b, a)] {
                    if let Some(form) =
                        self.form(uniform, spot).filter(|form| form.steps.is_empty())
                    {
                        let (base, indices) = self.split(rest, spot);
                        return (self.builder.add(base, form.base), indices);
                    }
                }
            }
            _ => {}
        }
        (zero, Some((self.vector(offsets, spot), DType::I64)))
    }

    /// Checks one vector of any access.
    pub(super) fn lanes(&mut self, access: Access, dtype: DType, spot: Spot) -> Lanes {
        let ((base, indices), point) = (self.split(access.offsets, spot), self.point(spot));
        let (own, counted) =
            (access.mask.map(|mask| self.vector(mask, spot)), self.inside(None, &point));
        let (mask, start) = (self.both(own, counted), self.buffer(access.buffer));
        if self.variant.proof != Proof::Nothing {
            return Lanes { pointer: self.advance(start, base, dtype.bytes()), indices, mask };
        }
        let (vector, kind) =
            indices.unwrap_or_else(|| (self.builder.lane_indices(DType::I32), DType::I32));
        let (length, zero) = (self.length(access.buffer, dtype), self.int(0));
        // The indices from `first` to `last` are inside, unless those are beyond their type.
        let (first, end) = (self.builder.sub(zero, base), self.builder.sub(length, base));
        let last = self.offset(end, -1);
        let [least, most] =
            [Combiner::Max, Combiner::Min].map(|own| self.int(own.identity(kind).to_i64()));
        let (first, last) = (self.builder.max(first, least), self.builder.min(last, most));
        let (has_any, one) = (self.at_most(first, last), self.int(1));
        let [first, last] = [(first, one), (last, zero)].map(|(limit, empty)| {
            let limit = self.builder.choose(has_any, limit, empty);
            self.builder.splat(kind, limit)
        });
        let (before, after) = (
            self.builder.compare(Comparison::Less, kind, vector, first),
            self.builder.compare(Comparison::Less, kind, last, vector),
        );
        let outside = self.builder.binary(Binary::Or, DType::Bool, before, after);
        let wrong = self.both(mask, Some(outside)).expect("one is given");
        let is_wrong = self.builder.any(wrong);
        self.only_if(is_wrong, |own| {
            let lowest = own.builder.splat(kind, least);
            let culprits = own.builder.select(wrong, vector, lowest);
            let greatest = own.builder.reduce_lanes(Combiner::Max, kind, culprits);
            let index = own.builder.first_lane(kind, greatest);
            let (code, offset) = (access.site as u32, own.builder.add(base, index));
            if own.attempt.team == Team::Core {
                own.builder.check(zero, code, offset)
            } else {
                own.builder.report(zero, code, offset)
            }
        });
        let inside = (self.attempt.team != Team::Core)
            .then(|| self.builder.unary(Unary::Not, DType::Bool, outside));
        Lanes {
            pointer: self.advance(start, base, dtype.bytes()),
            indices,
            mask: self.both(mask, inside),
        }
    }

    pub(super) fn read_checked(&mut self, access: Access, dtype: DType, spot: Spot) -> Vector {
        let Lanes { pointer, indices, mask } = self.lanes(access, dtype, spot);
        match indices {
            Some((indices, _)) => self.builder.gather(dtype, pointer, indices, mask),
            None => self.builder.load(dtype, pointer.into(), mask),
        }
    }

    /// Runs `fast` if `access` is strided, and otherwise `general`. Both take and give the same vectors.
    pub(super) fn either(
        &mut self,
        access: Access,
        found: Option<(Rc<Strided>, Scalar)>,
        mut vectors: Vec<Vector>,
        body: &mut dyn FnMut(&mut Self, Option<&Strided>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let Some((strided, condition)) = found else { return self.scoped(|own| body(own, None)) };
        vectors = self.when(condition, &vectors, |own| {
            own.check(access, &strided);
            body(own, Some(&strided))
        });
        self.unless(condition, &vectors, |own| body(own, None))
    }

    pub(super) fn read_either(
        &mut self,
        access: Access,
        dtype: DType,
        strided: Option<&Strided>,
        spot: Spot,
    ) -> Vector {
        match strided {
            Some(strided) => self.read_buffer(strided, &self.point(spot)),
            None => self.read_checked(access, dtype, spot),
        }
    }

    pub(super) fn is_constant(&self, access: Access) -> bool {
        !self.written[access.buffer] && !self.variant.is_aliased
    }

    pub(super) fn load(&mut self, access: Access, result: Value) {
        let dtype = self.graph.dtype(result);
        let found = self.strided(access, dtype);
        if self.stage_load(access, result, &found) {
            return;
        }
        let (extents, zero) = (self.extents(result), self.number(dtype, 0.0));
        let read = |own: &mut Self, strided: Option<&Strided>, spot| {
            own.read_either(access, dtype, strided, spot)
        };
        match (&found, self.attempt.team) {
            _ if is_single(self.graph, result) => {
                let spot = self.origin(extents.len());
                let vector = self.either(access, found, vec![zero], &mut |own, strided| {
                    vec![read(own, strided, spot)]
                })[0];
                self.settle(result, Home::Uniform(vector));
            }
            (Some((strided, condition)), _)
                if self.builder.known(*condition) == Some(1) && self.is_constant(access) =>
            {
                self.check(access, strided);
                let next = self.next_row(access, strided);
                self.settle(result, Home::Buffer(Rc::new(Strided { next, ..(**strided).clone() })));
            }
            (_, Team::Registers(_)) => {
                let layout = self.layout(&extents);
                let vectors = self.either(
                    access,
                    found,
                    vec![zero; layout.spots.len()],
                    &mut |own, strided| {
                        layout.spots.iter().map(|spot| read(own, strided, *spot)).collect()
                    },
                );
                self.hold(result, &layout, &vectors);
            }
            _ => {
                let memory = self.allocate(result);
                self.either(access, found, Vec::new(), &mut |own, strided| {
                    own.versions(&[], strided.map_or(Role::Compute, Role::Load), &mut |own| {
                        own.sweep_into(result, memory, &mut |own, spot| read(own, strided, spot))
                    });
                    Vec::new()
                });
                self.settle(result, Home::Memory(memory));
            }
        }
    }

    /// Calls `body` with each vector of `values`, which have one shape, on one thread each.
    pub(super) fn visit(
        &mut self,
        values: &[Value],
        strided: Option<&Strided>,
        body: &mut dyn FnMut(&mut Self, Spot, &[Vector]),
    ) {
        let extents = self.extents(values[0]);
        let mut batch = |own: &mut Self, spots: &[Spot], owner: Scalar| {
            let vectors =
                Vec::from_iter(spots.iter().map(|spot| {
                    Vec::from_iter(values.iter().map(|value| own.vector(*value, *spot)))
                }));
            own.only_if(owner, |own| {
                spots.iter().zip(&vectors).for_each(|(spot, vectors)| body(own, *spot, vectors))
            });
        };
        if let Team::Registers(_) = self.attempt.team {
            let layout = self.layout(&extents);
            return batch(self, &layout.spots, layout.is_owner);
        }
        let (always, cost) = (self.int(1), self.facts[values[0]].cost);
        self.versions(values, strided.map_or(Role::Compute, Role::Store), &mut |own| {
            own.sweep(&extents, cost, &mut |own, spots| batch(own, spots, always))
        });
    }

    pub(super) fn store(&mut self, access: Access, value: Value) {
        let dtype = self.graph.dtype(value);
        let found = self.strided(access, dtype);
        self.either(access, found, Vec::new(), &mut |own, strided| {
            let mut is_left = own.int(1);
            if let Some(strided) = strided {
                let is_wide = own.can_store_pieces(value, strided);
                own.only_if(is_wide, |own| own.store_pieces(value, strided));
                is_left = own.not(is_wide);
            }
            own.only_if(is_left, |own| own.store_vectors(access, value, strided));
            Vec::new()
        });
    }

    fn store_vectors(&mut self, access: Access, value: Value, strided: Option<&Strided>) {
        let dtype = self.graph.dtype(value);
        self.visit(&[self.unrounded(value)], strided, &mut |own, spot, vectors| match strided {
            Some(strided) => {
                let (pointer, position, mask) = own.place(strided, &own.point(spot));
                match own.is_streaming {
                    true => {
                        own.builder.store_streaming(dtype, address(pointer, &position), vectors[0])
                    }
                    false => own.write(pointer, dtype, &position, vectors[0], mask),
                }
            }
            None => own.scatter(access, dtype, spot, vectors[0]),
        });
    }

    fn scatter(&mut self, access: Access, dtype: DType, spot: Spot, vector: Vector) {
        let lanes = self.lanes(access, dtype, spot);
        if lanes.indices.is_none() {
            return self.builder.store(dtype, lanes.pointer.into(), vector, lanes.mask);
        }
        for lane in 0..self.counted_lanes(spot) {
            let (pointer, mask) = self.lane(&lanes, dtype, lane);
            self.builder.store(
                dtype,
                Address::from(pointer).plus(-(lane as i64)),
                vector,
                Some(mask),
            );
        }
    }

    pub(super) fn counted_lanes(&self, spot: Spot) -> usize {
        let point = self.point(spot);
        if point.at.iter().any(|form| form.step(LANE).is_some()) { point.lanes } else { 1 }
    }

    /// `vector` with one of its lanes in all.
    pub(super) fn repeated(&mut self, vector: Vector, lane: usize) -> Vector {
        self.builder.shuffle(vector, vector, &vec![lane as u8; self.attempt.lanes])
    }

    /// The element of one lane, and the mask of that lane if it is touched.
    pub(super) fn lane(&mut self, lanes: &Lanes, dtype: DType, lane: usize) -> (Pointer, Vector) {
        let [own, next] = [lane, lane + 1].map(|number| self.int(number as i64));
        let index = lanes.indices.map_or(own, |(indices, kind)| {
            let moved = self.repeated(indices, lane);
            self.builder.first_lane(kind, moved)
        });
        let alone = self.builder.lanes_between(own, next);
        (
            self.advance(lanes.pointer, index, dtype.bytes()),
            self.both(Some(alone), lanes.mask).expect("one is given"),
        )
    }
}
