//! Writes a chunk of each output. Outputs whose elements take turns in memory are first merged in registers.

use seamweld_graph::Size;
use seamweld_kernel::{Address, Comparison, DType, Literal, Vector};

use super::evaluate::nth;
use super::{Chunk, Output, Place, Tile, Vectors};

/// With a longer step between them, lanes are stored one by one.
pub(crate) const MOST_INTERLEAVED: i64 = 4;

/// The step between the lanes of `place`, if it is short enough to shuffle for.
fn interleaving(place: &Place, chunk: Chunk) -> Option<i64> {
    let step = place.access.at.step(chunk.variable).as_constant()?;
    ((2..=MOST_INTERLEAVED).contains(&step) && place.dtype != DType::Bool).then_some(step)
}

/// The outputs that fill the gaps between the lanes of `first`, with it and in the order of memory.
fn turns<'o>(first: &Output, outputs: &'o [Output], chunk: Chunk) -> Option<Vec<&'o Output>> {
    let with_offset = |offset: i64| {
        let at = first.place.access.at.shifted(&offset.into());
        outputs.iter().find(|own| {
            let Output { place: Place { pointer, access, .. }, combiner, .. } = own;
            *pointer == first.place.pointer
                && access.at == at
                && access.lookups.is_empty()
                && combiner.is_none()
        })
    };
    (0..interleaving(&first.place, chunk)?).map(with_offset).collect()
}

impl Tile<'_> {
    pub(super) fn store_all(&mut self, outputs: &[Output], chunk: Chunk) {
        if let [output] = outputs
            && self.can_pack(output, chunk)
        {
            return self.store_packed(output, chunk);
        }
        let mut alone = Vec::from_iter(outputs);
        for turns in outputs.iter().filter_map(|first| turns(first, outputs, chunk)) {
            alone.retain(|own| !turns.iter().any(|turn| std::ptr::eq(*own, *turn)));
            self.store_in_turns(&turns, chunk);
        }
        alone.into_iter().for_each(|output| self.store(output, chunk));
    }

    fn store_in_turns(&mut self, turns: &[&Output], chunk: Chunk) {
        let values = Vec::from_iter(turns.iter().map(|own| self.vectors(own.value, chunk)));
        let (place, lanes) = (&turns[0].place, self.lanes());
        for (copy, address) in self.addresses(place, chunk).into_iter().enumerate() {
            let vectors = Vec::from_iter(values.iter().map(|own| nth(own, copy)));
            for first in (0..turns.len() as i64).map(|vector| vector * lanes) {
                let mask = chunk.mask(copy).map(|tail| {
                    let live = self.builder.cast(DType::Bool, DType::I32, tail);
                    let live = self.merged(&vec![live; turns.len()], first);
                    self.builder.cast(DType::I32, DType::Bool, live)
                });
                let merged = self.merged(&vectors, first);
                self.builder.store(place.dtype, address.plus(first), merged, mask);
            }
        }
    }

    /// A vector's worth, from element `first` on, of `vectors` taking turns.
    fn merged(&mut self, vectors: &[Vector], first: i64) -> Vector {
        let (lanes, count) = (self.lanes(), vectors.len() as i64);
        (1..count).fold(vectors[0], |merged, turn| {
            let source = |lane: i64| match ((first + lane) % count, (first + lane) / count) {
                (own, position) if own == turn => lanes + position,
                (_, position) if turn == 1 => position,
                _ => lane,
            };
            let pattern = Vec::from_iter((0..lanes).map(|lane| source(lane) as u8));
            self.builder.shuffle(merged, vectors[turn as usize], &pattern)
        })
    }

    pub fn store(&mut self, output: &Output, chunk: Chunk) {
        let values = self.updated(output, chunk);
        self.write(output, &values, chunk);
    }

    /// What the place of `output` is to hold.
    pub fn updated(&mut self, output: &Output, chunk: Chunk) -> Vectors {
        let values = self.vectors(output.value, chunk);
        let Some(combiner) = output.combiner else { return values };
        let (earlier, dtype) = (self.load(&output.place, &[], chunk), output.place.dtype);
        let combine = |(copy, earlier): (usize, Vector)| {
            self.builder.binary(combiner.binary(), dtype, earlier, nth(&values, copy))
        };
        earlier.into_iter().enumerate().map(combine).collect()
    }

    pub fn write(&mut self, output: &Output, values: &Vectors, chunk: Chunk) {
        let Output { place, is_streaming, .. } = output;
        let (dtype, step) = (place.dtype, place.access.at.step(chunk.variable));
        for (copy, address) in self.addresses(place, chunk).into_iter().enumerate() {
            let value = nth(values, copy);
            match chunk.mask(copy) {
                None if *is_streaming && step.is(1) => {
                    self.builder.store_streaming(dtype, address, value)
                }
                mask if step.is(0) || step.is(1) => self.builder.store(dtype, address, value, mask),
                mask if self.has_masked_stores && interleaving(place, chunk).is_some() => {
                    self.store_interleaved(dtype, address, &step, value, mask)
                }
                mask => {
                    let step = self.size(&step);
                    self.builder.store_strided(dtype, address, step, value, mask);
                }
            }
        }
    }

    /// Spreads `value` over `step` vectors, and stores just its lanes of each.
    fn store_interleaved(
        &mut self,
        dtype: DType,
        address: Address,
        step: &Size,
        value: Vector,
        tail: Option<Vector>,
    ) {
        let (lanes, step) = (self.lanes(), step.as_constant().expect("the step was checked"));
        let indices = self.builder.lane_indices(DType::I32);
        let absent = self.builder.constant(Literal::from_i64(DType::I32, -1));
        let live = tail.map_or(indices, |tail| self.builder.select(tail, indices, absent));
        for first in (0..step).map(|vector| vector * lanes) {
            let sources: Vec<_> =
                (first..first + lanes).map(|element| (element / step) as u8).collect();
            // A lane is written if it is the first to take its source.
            let earlier: Vec<_> = (first..first + lanes)
                .map(|element| ((element + step - 1) / step % lanes) as u8)
                .collect();
            let (own, next) = (
                self.builder.shuffle(live, live, &sources),
                self.builder.shuffle(indices, indices, &earlier),
            );
            let mask = self.builder.compare(Comparison::Equal, DType::I32, own, next);
            let spread = self.builder.shuffle(value, value, &sources);
            self.builder.store(dtype, address.plus(first), spread, Some(mask));
        }
    }
}
