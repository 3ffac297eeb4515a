//! How a CPU gets through masked blocks: most vectors without their masks, and large buffers past its caches.

use std::rc::Rc;

use seamweld_graph::Value;
use seamweld_kernel::{Cache, Pointer, Scalar, Vector};

use super::access::Strided;
use super::bounds::Bounds;
use super::nest::{UNROLL, lane_axis};
use super::{Home, Lowering, Team};
use crate::program::{Access, Statement, flatten};
use crate::slot;

/// A row of fewer trips than this is not worth cutting.
const FEWEST_TRIPS: i64 = 4;
const CACHE_LINE: usize = 64;

/// What a loop over a block is for.
#[derive(Clone, Copy)]
pub enum Role<'s> {
    Compute,
    Load(&'s Strided),
    Store(&'s Strided),
}

/// The parts of a long row.
#[derive(Clone)]
pub struct Run {
    /// Every mask is true before this position.
    clean: Scalar,
    /// Nothing from here on is needed.
    end: Scalar,
    /// The first position at which a store is aligned, if it should stream.
    aligned: Option<Scalar>,
    upcoming: Vec<Upcoming>,
}

/// One of the equal shares of a row that the next instance will read.
#[derive(Clone, Copy)]
struct Upcoming {
    row: Pointer,
    element_bytes: usize,
    share: i64,
    shares: i64,
}

/// Takes the first position and the length of a trip, and what is carried.
type Trip<'t, 'p> = &'t mut dyn FnMut(&mut Lowering<'p>, Scalar, i64, Vec<Vector>) -> Vec<Vector>;

impl<'p> Lowering<'p> {
    /// Writes `body`, which loops over `sources`, twice if it has masks: once for where all of them are true.
    pub(super) fn versions(
        &mut self,
        sources: &[Value],
        role: Role,
        body: &mut dyn FnMut(&mut Self),
    ) {
        if self.attempt.team != Team::Core {
            return body(self);
        }
        let (mut masks, mut buffers) = (Vec::new(), Vec::new());
        for (leaf, is_moved) in self.leaves(sources) {
            match self.home(leaf) {
                Some(Home::Buffer(strided)) => {
                    masks.push((strided.bounds.clone(), is_moved));
                    buffers.extend((!is_moved).then(|| strided.clone()));
                }
                Some(Home::Mask(bounds)) => masks.push((bounds.clone(), is_moved)),
                _ => {}
            }
        }
        if let Role::Load(strided) | Role::Store(strided) = role {
            masks.push((strided.bounds.clone(), false));
        }
        if let Some(run) = self.cut(&masks, &buffers, role) {
            self.run = Some(run);
            body(self);
            return self.run = None;
        }
        let all = self.are_whole(masks.iter().map(|(bounds, _)| (**bounds).clone()));
        if self.builder.known(all).is_some() {
            return body(self);
        }
        self.is_whole = true;
        self.only_if(all, &mut *body);
        self.is_whole = false;
        let otherwise = self.not(all);
        self.only_if(otherwise, body);
    }

    fn are_whole(&mut self, masks: impl Iterator<Item = Bounds>) -> Scalar {
        masks.fold(self.int(1), |all, bounds| {
            let is_whole = self.is_whole(&bounds);
            self.builder.and(all, is_whole)
        })
    }

    /// The parts of the loop's rows, if they are long. Each mask says whether it is read at other positions.
    fn cut(
        &mut self,
        masks: &[(Rc<Bounds>, bool)],
        buffers: &[Rc<Strided>],
        role: Role,
    ) -> Option<Run> {
        let extents = &masks.iter().find(|(_, is_moved)| !is_moved)?.0.extents;
        let (axis, span) = (lane_axis(extents)?, (self.attempt.lanes * UNROLL) as i64);
        if extents[axis] % span != 0 || extents[axis] < FEWEST_TRIPS * span {
            return None;
        }
        let (zero, extent, mut others) = (self.int(0), self.int(extents[axis]), Vec::new());
        let mut clean = extent;
        for (bounds, is_moved) in masks {
            let mut bounds = (**bounds).clone();
            if let Some(end) = (!is_moved).then(|| bounds.ranges[axis][1].take()).flatten() {
                clean = self.builder.min(clean, end);
            }
            others.push(bounds);
        }
        let are_whole = self.are_whole(others.into_iter());
        let clean = self.builder.choose(are_whole, clean, zero);
        let (end, aligned) = match role {
            Role::Store(strided) => {
                (self.range(&strided.bounds, axis)[1], self.first_aligned(strided))
            }
            _ => (extent, None),
        };
        // The first pass over a row waits for memory. Later ones find it in the cache, and would leave memory idle.
        let upcoming = buffers.iter().filter_map(|strided| {
            self.readings[strided.buffer] += 1;
            let accesses = flatten(&self.program.body).into_iter().filter_map(Statement::access);
            let shares = (accesses.filter(|own| own.buffer == strided.buffer).count() as i64 - 1)
                .clamp(1, 2);
            let share = Some(self.readings[strided.buffer] as i64 - 2)
                .filter(|share| (0..shares).contains(share))?;
            Some(Upcoming {
                row: strided.next?,
                element_bytes: strided.dtype.bytes(),
                share,
                shares,
            })
        });
        Some(Run { clean, end, aligned, upcoming: upcoming.collect() })
    }

    fn is_large_row(&mut self, strided: &Strided) -> bool {
        let one = self.int(1);
        self.variant.is_large && matches!(strided.offsets.steps[..], [(_, step)] if step == one)
    }

    fn first_aligned(&mut self, strided: &Strided) -> Option<Scalar> {
        let is_read = |own: &Statement| {
            !matches!(own, Statement::Store { .. })
                && own.access().is_some_and(|own| own.buffer == strided.buffer)
        };
        if !self.is_large_row(strided) || self.variant.is_aliased || self.program.has(is_read) {
            return None;
        }
        let [zero, size, last] = [0, strided.dtype.bytes() as i64, self.attempt.lanes as i64 - 1]
            .map(|number| self.int(number));
        let bytes = self.builder.argument(slot::misalignment(strided.buffer));
        let elements = self.builder.div(bytes, size);
        let position = self.builder.add(elements, strided.offsets.base);
        let negated = self.builder.sub(zero, position);
        Some(self.builder.and(negated, last))
    }

    /// Where the next instance makes `access`, if that is a row worth prefetching.
    pub(super) fn next_row(&mut self, access: Access, strided: &Strided) -> Option<Pointer> {
        if !self.is_large_row(strided) {
            return None;
        }
        let (id, spot) =
            (self.scalar(self.program.ids[0]), self.origin(strided.bounds.extents.len()));
        // What is remembered holds for this instance only.
        let hidden = Vec::from_iter(
            self.scopes
                .iter_mut()
                .map(|own| (std::mem::take(&mut own.forms), std::mem::take(&mut own.vectors))),
        );
        let offset = self.scoped(|own| {
            let next = own.offset(id, 1);
            own.settle(own.program.ids[0], Home::Scalar(next));
            own.form(access.offsets, spot)
        });
        self.scopes
            .iter_mut()
            .zip(hidden)
            .for_each(|(scope, own)| (scope.forms, scope.vectors) = own);
        let base = offset?.base;
        (base != strided.offsets.base)
            .then(|| self.advance(strided.pointer, base, strided.dtype.bytes()))
    }

    /// Prefetches what falls to the trip at `index` of a pass over `length` elements.
    fn prefetch(
        &mut self,
        Upcoming { row, element_bytes, share, shares }: Upcoming,
        index: Scalar,
        length: Scalar,
        span: i64,
    ) {
        let [share, divisor] = [share, shares].map(|number| self.int(number));
        let before = self.builder.mul(length, share);
        let position = self.builder.add(before, index);
        let position = self.builder.div(position, divisor);
        let place = self.advance(row, position, element_bytes);
        for byte in (0..span * element_bytes as i64 / shares).step_by(CACHE_LINE) {
            self.builder.prefetch(place, byte, Cache::Second);
        }
    }

    /// The loops along a row. Those of a streaming store overlap, and so write some elements twice.
    pub(super) fn along(
        &mut self,
        run: &Run,
        span: i64,
        mut carried: Vec<Vector>,
        trip: Trip<'_, 'p>,
    ) -> Vec<Vector> {
        let [zero, step] = [0, span].map(|number| self.int(number));
        let first = run.aligned.unwrap_or(zero);
        let room = self.builder.sub(run.clean, first);
        let room = self.builder.max(room, zero);
        let trips = self.builder.div(room, step);
        let covered = self.builder.mul(trips, step);
        let (head, last) = (self.builder.min(first, covered), self.builder.add(first, covered));
        let parts = [
            (zero, head, self.attempt.lanes as i64),
            (first, last, span),
            (covered, run.end, span),
        ];
        for (part, (start, end, span)) in parts.into_iter().enumerate() {
            if self
                .builder
                .known(start)
                .zip(self.builder.known(end))
                .is_some_and(|(start, end)| start >= end)
            {
                continue;
            }
            (self.is_whole, self.is_streaming) = (part < 2, part == 1 && run.aligned.is_some());
            let (index, inner) = self.builder.begin_loop(start, end, span, &carried);
            run.upcoming
                .iter()
                .filter(|_| part == 1)
                .for_each(|own| self.prefetch(*own, index, run.clean, span));
            let next = self.scoped(|own| trip(own, index, span, inner));
            carried = self.builder.end_loop(&next);
        }
        (self.is_whole, self.is_streaming) = (false, false);
        carried
    }
}
