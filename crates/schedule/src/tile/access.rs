//! Addresses, masks and loads.

use seamweld_fuse::{Access, Affine, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{Address, Binary, DType, Pointer, Scalar, Vector};

use super::{Chunk, Load, Place, Tile, Vectors};
use crate::axes::NO_VARIABLE;

impl Tile<'_> {
    /// The value of `affine` at the bound variables.
    pub fn value_of(&mut self, affine: &Affine) -> Scalar {
        let (mut sum, mut offset) = (self.builder.int(0), affine.offset.clone());
        for (position, step) in self.bound_steps(affine) {
            match self.builder.known(position) {
                Some(position) => offset = offset + step * position,
                None => {
                    let term = self.times(position, step);
                    sum = self.builder.add(sum, term);
                }
            }
        }
        // The constant goes last, so that the taps of a window share the rest.
        let offset = self.size(&offset);
        self.builder.add(sum, offset)
    }

    /// The positions that `affine` depends on, with their steps. They come outermost first, so that each
    /// partial sum stays outside as many loops as it can.
    pub(super) fn bound_steps(&self, affine: &Affine) -> Vec<(Scalar, Size)> {
        let steps = self
            .scope
            .positions
            .iter()
            .map(|(variable, position)| (*position, affine.step(*variable)));
        steps.filter(|(_, step)| !step.is(0)).collect()
    }

    /// The element of `place` at the bound variables, leaving out lookups that differ between lanes.
    pub fn address(&mut self, place: &Place, along: Variable) -> Address {
        let bytes = place.dtype.bytes() as i64;
        if self.scope.aligned.as_deref() == Some(&place.access.at)
            && place.access.lookups.is_empty()
        {
            // Clearing the bits that are zero anyway tells the emitter so.
            let (position, whole) =
                (self.value_of(&place.access.at), self.builder.int(-self.lanes()));
            let position = self.builder.and(position, whole);
            return self.advance(place.pointer, position, bytes).into();
        }
        let mut steps = self.bound_steps(&place.access.at);
        for (lookup, step) in &place.access.lookups {
            if !self.body.term(*lookup).variables.contains(along) {
                steps.push((self.scalar_lookup(*lookup), step.clone()));
            }
        }
        let mut offset = place.access.at.offset.clone();
        // A loop over single indices takes half as long if its loads and stores do the last addition themselves.
        let is_single = self.is_on_processor
            && along == NO_VARIABLE
            && (place.dtype == DType::I64 || !place.access.lookups.is_empty());
        let index = steps
            .pop_if(|(own, step)| is_single && step.is(1) && self.builder.known(*own).is_none());
        let mut pointer = place.pointer;
        for (position, step) in steps {
            match self.builder.known(position) {
                Some(position) => offset = offset + step * position,
                None => pointer = self.advance(pointer, position, step * bytes),
            }
        }
        Address { index: index.map(|own| own.0), ..self.offset_by(pointer, &offset, place.dtype) }
    }

    /// The address `elements` past `pointer`, which takes no register of its own if that is a constant.
    pub fn offset_by(&mut self, pointer: Pointer, elements: &Size, dtype: DType) -> Address {
        match elements.as_constant() {
            Some(offset) => Address { pointer, index: None, offset },
            None => {
                let bytes = self.size(&(elements * dtype.bytes() as i64));
                self.builder.advance(pointer, bytes).into()
            }
        }
    }

    /// The first element of each vector of `chunk`.
    pub(super) fn addresses(&mut self, place: &Place, chunk: Chunk) -> Vec<Address> {
        let start = self.address(place, chunk.variable);
        let step = place.access.at.step(chunk.variable);
        let lanes = self.lanes();
        let address = |copy: usize| match (step.as_constant(), self.builder.known(chunk.index)) {
            (Some(0), _) if start.index.is_some() => start,
            (Some(step), Some(index)) => start.plus(step * (index + copy as i64 * lanes)),
            (Some(step), None) => Address { index: Some(self.times(chunk.index, step)), ..start }
                .plus(step * copy as i64 * lanes),
            (None, _) => {
                let index = self.first_index(chunk, copy);
                Address { index: Some(self.times(index, &step)), ..start }
            }
        };
        (0..chunk.count).map(address).collect()
    }

    /// How far vector number `copy` is from the position of the chunk's variable.
    fn first_index(&mut self, chunk: Chunk, copy: usize) -> Scalar {
        let offset = self.builder.int(copy as i64 * self.lanes());
        self.builder.add(chunk.index, offset)
    }

    /// The value of `affine` in the first lane of vector number `copy`.
    pub(super) fn first_lane_of(&mut self, affine: &Affine, chunk: Chunk, copy: usize) -> Scalar {
        let (start, index) = (self.value_of(affine), self.first_index(chunk, copy));
        let moved = self.times(index, affine.step(chunk.variable));
        self.builder.add(start, moved)
    }

    /// Whether all of `conditions`, which are the same in every lane, hold.
    pub fn holds<'c>(&mut self, conditions: impl IntoIterator<Item = &'c Affine>) -> Scalar {
        let minus_one = self.builder.int(-1);
        conditions.into_iter().fold(self.builder.int(1), |all, condition| {
            let value = self.value_of(condition);
            let holds = self.builder.less(minus_one, value);
            self.builder.and(all, holds)
        })
    }

    pub(super) fn in_doubt<'c>(
        &self,
        conditions: &'c [Affine],
    ) -> impl Iterator<Item = &'c Affine> {
        conditions.iter().filter(|condition| !self.scope.holding.contains(condition))
    }

    /// The lanes of vector number `copy` in which all of `conditions` hold.
    pub(super) fn within(&mut self, conditions: &[Affine], chunk: Chunk, copy: usize) -> Vector {
        let holding = &self.scope.holding;
        if !holding.is_empty() && conditions.iter().any(|own| holding.contains(&own.opposite())) {
            return self.zero(DType::Bool);
        }
        let (zero, mut high) = (self.builder.int(0), self.builder.int(self.lanes()));
        let mut low = zero;
        let (uniform, varying): (Vec<_>, Vec<_>) =
            self.in_doubt(conditions).partition(|condition| condition.step(chunk.variable).is(0));
        for condition in &varying {
            let (first, step) =
                (self.first_lane_of(condition, chunk, copy), condition.step(chunk.variable));
            [low, high] = self.narrowed([low, high], first, &step);
        }
        let holds = self.holds(uniform);
        if varying.is_empty() {
            return self.builder.splat(DType::Bool, holds);
        }
        let high = self.builder.choose(holds, high, zero);
        self.builder.lanes_between(low, high)
    }

    /// Those of the lanes from `low` to `high` in which `first + lane * step` is not negative.
    fn narrowed(
        &mut self,
        [mut low, mut high]: [Scalar; 2],
        first: Scalar,
        step: &Size,
    ) -> [Scalar; 2] {
        let zero = self.builder.int(0);
        let (rises, falls) = (step.is_nonnegative(), (-step.clone()).is_nonnegative());
        // The sign of a step such as `length - 1` is known only in a call.
        let is_rising = (!rises && !falls).then(|| {
            let step = self.size(step);
            self.builder.less(zero, step)
        });
        let magnitude = if rises { step.clone() } else { step.maximum(-step.clone()) };
        if !falls {
            let deficit = self.builder.sub(zero, first);
            let lanes = self.steps_to_cover(deficit, &magnitude);
            let raised = self.builder.max(low, lanes);
            low = is_rising.map_or(raised, |is_rising| self.builder.choose(is_rising, raised, low));
        }
        if !rises {
            let one = self.builder.int(1);
            let surplus = self.builder.add(first, one);
            let lanes = self.steps_to_cover(surplus, &magnitude);
            let lowered = self.builder.min(high, lanes);
            high = is_rising
                .map_or(lowered, |is_rising| self.builder.choose(is_rising, high, lowered));
        }
        [low, high]
    }

    /// `distance / step` rounded up, or something not above zero if `distance` is not.
    fn steps_to_cover(&mut self, distance: Scalar, step: &Size) -> Scalar {
        if step.is(1) {
            return distance;
        }
        let (zero, bias) = (self.builder.int(0), self.size(&(step - 1)));
        let distance = self.builder.max(distance, zero);
        let biased = self.builder.add(distance, bias);
        self.divide(biased, step).0
    }

    /// The lanes of vector number `copy` that exist and meet `conditions`.
    pub(super) fn active(
        &mut self,
        conditions: &[Affine],
        chunk: Chunk,
        copy: usize,
    ) -> Option<Vector> {
        let is_in_doubt = self.in_doubt(conditions).next().is_some();
        let within = is_in_doubt.then(|| self.within(conditions, chunk, copy));
        match (within, chunk.mask(copy)) {
            (Some(within), Some(tail)) => {
                Some(self.builder.binary(Binary::And, DType::Bool, within, tail))
            }
            (within, tail) => within.or(tail),
        }
    }

    pub(super) fn load(&mut self, place: &Place, conditions: &[Affine], chunk: Chunk) -> Vectors {
        if let Some(vector) = self.load_in_pieces(place, conditions, chunk) {
            return [vector][..].into();
        }
        // An AMD processor takes hundreds of cycles for each masked load from a page that is not in memory.
        if !(self.is_on_processor
            && self.in_doubt(conditions).any(|own| self.fails_widely(own, chunk)))
        {
            return self.load_masked(place, conditions, chunk);
        }
        let masks =
            Vec::from_iter((0..chunk.count).map(|copy| self.within(conditions, chunk, copy)));
        let either =
            masks.into_iter().reduce(|a, b| self.builder.binary(Binary::Or, DType::Bool, a, b));
        let (is_read, zeros) = (
            self.builder.any(either.expect("a chunk has vectors")),
            vec![self.zero(place.dtype); chunk.count],
        );
        self.builder.begin_if(is_read, &zeros);
        let vectors = self.scoped(|tile| tile.load_masked(place, conditions, chunk));
        self.builder.end_if(&vectors).into()
    }

    /// Whether `condition` fails for a long stretch, unlike that of an image's border.
    fn fails_widely(&self, condition: &Affine, chunk: Chunk) -> bool {
        // Each step of a window whose lanes go together is a whole pixel, and many windows take it.
        let is_window = condition.step(chunk.variable).is(0) && condition.steps().len() > 1;
        let long_stretch = if is_window { 16 } else { 256 };
        let falls = condition
            .steps()
            .iter()
            .map(|(variable, step)| step.minimum(0) * (&self.body.extents[variable.0] - 1));
        (falls.sum::<Size>() + &condition.offset).evaluate(&vec![257; self.symbol_count])
            <= -long_stretch
    }

    fn load_masked(&mut self, place: &Place, conditions: &[Affine], chunk: Chunk) -> Vectors {
        let (dtype, step) = (place.dtype, place.access.at.step(chunk.variable));
        let lookups = place.access.lookups.iter().map(|(lookup, _)| self.body.term(*lookup));
        let varying = lookups.filter(|lookup| lookup.variables.contains(chunk.variable));
        let offset_type = varying.map(|lookup| lookup.dtype).max_by_key(|dtype| dtype.bytes());
        let mut vectors = Vectors::new();
        for (copy, address) in self.addresses(place, chunk).into_iter().enumerate() {
            let mask = self.active(conditions, chunk, copy);
            vectors.push(if let Some(offset_type) = offset_type {
                let (pointer, offsets) = (
                    self.pointer_to(address, dtype),
                    self.lane_offsets(&place.access, offset_type, chunk, copy),
                );
                self.builder.gather(dtype, pointer, offsets, mask)
            } else if step.is(0) && self.is_on_processor {
                self.load_splat(dtype, address, mask)
            } else {
                let step = self.size(&step);
                self.load_once((dtype, address, step, mask))
            });
        }
        vectors
    }

    /// Shares the loads of overlapping windows.
    pub(super) fn load_once(&mut self, key: Load) -> Vector {
        if let Some((_, vector)) = self.scope.loaded.iter().flatten().find(|(own, _)| *own == key) {
            return *vector;
        }
        let (dtype, address, step, mask) = key;
        let vector = match self.builder.known(step) {
            Some(0) => self.load_splat(dtype, address, mask),
            _ => self.builder.load_strided(dtype, address, step, mask),
        };
        self.scope.loaded.iter_mut().for_each(|loaded| loaded.push((key, vector)));
        vector
    }

    fn load_splat(&mut self, dtype: DType, address: Address, mask: Option<Vector>) -> Vector {
        let Some(mask) = mask else { return self.builder.load_splat(dtype, address) };
        let (is_read, zero) = (self.builder.any(mask), self.zero(dtype));
        self.builder.begin_if(is_read, &[zero]);
        let value = self.builder.load_splat(dtype, address);
        let value = self.builder.end_if(&[value])[0];
        self.builder.select(mask, value, zero)
    }

    /// How far each lane of vector number `copy` is from its address.
    pub(super) fn lane_offsets(
        &mut self,
        access: &Access,
        dtype: DType,
        chunk: Chunk,
        copy: usize,
    ) -> Vector {
        let mut parts = vec![(self.builder.lane_indices(dtype), access.at.step(chunk.variable))];
        for (lookup, step) in &access.lookups {
            if self.body.term(*lookup).variables.contains(chunk.variable) {
                let (positions, own) =
                    (self.vectors(*lookup, chunk), self.body.term(*lookup).dtype);
                parts.push((self.builder.cast(own, dtype, positions[copy]), step.clone()));
            }
        }
        parts.into_iter().filter(|(_, step)| !step.is(0)).fold(
            self.zero(dtype),
            |sum, (positions, step)| {
                let step = self.size(&step);
                let step = self.builder.splat(dtype, step);
                self.builder.multiply_add(dtype, positions, step, sum)
            },
        )
    }

    pub fn pointer_to(&mut self, address: Address, dtype: DType) -> Pointer {
        let bytes = dtype.bytes() as i64;
        let offset = self.builder.int(address.offset);
        let pointer = self.advance(address.pointer, offset, bytes);
        address.index.map_or(pointer, |index| self.advance(pointer, index, bytes))
    }
}
