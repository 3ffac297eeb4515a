//! Padded rows on a GPU. A mask that differs from lane to lane would make a load of each element, so a vector is
//! taken from the one or two aligned pieces that it overlaps, each of which is all inside or all outside.

use seamweld_fuse::Affine;
use seamweld_kernel::{DType, Vector};

use super::{Chunk, Place, Tile};

impl Tile<'_> {
    /// The load, if `conditions` cut its row at both ends, and only between pieces.
    pub(super) fn load_in_pieces(
        &mut self,
        place: &Place,
        conditions: &[Affine],
        chunk: Chunk,
    ) -> Option<Vector> {
        let (shift, lanes) = (self.shift_of(place, conditions, chunk)?, self.lanes());
        let (address, step) = (self.address(place, chunk.variable), self.builder.int(1));
        let mut piece = |lane: i64| {
            let moved =
                conditions.iter().map(|own| own.shifted(&(own.step(chunk.variable) * lane)));
            let holds = self.holds(&Vec::from_iter(moved));
            let mask = self.builder.splat(DType::Bool, holds);
            self.load_once((place.dtype, address.plus(lane), step, Some(mask)))
        };
        let first = piece(-shift);
        let second = if shift == 0 { first } else { piece(lanes - shift) };
        let pattern = Vec::from_iter((shift..shift + lanes).map(|lane| lane as u8));
        Some(self.builder.shuffle(first, second, &pattern))
    }

    /// How far into a piece the vector starts, if it is such a load.
    fn shift_of(&mut self, place: &Place, conditions: &[Affine], chunk: Chunk) -> Option<i64> {
        let step = |affine: &Affine| affine.step(chunk.variable);
        let varying = Vec::from_iter(conditions.iter().filter(|own| !step(own).is(0)));
        let [rising, falling] = [1, -1].map(|sign| varying.iter().find(|own| step(own).is(sign)));
        let (rising, falling, lanes) = (rising?, falling?, self.lanes());
        let is_suitable = !self.is_on_processor
            && lanes > 1
            && place.dtype != DType::Bool
            && varying.len() == 2
            && rising.opposite().steps() == falling.steps()
            && step(&place.access.at).is(1)
            && place.access.lookups.is_empty()
            && chunk.count == 1
            && self.builder.known(chunk.index) == Some(0)
            && chunk.mask(0).is_none_or(|tail| self.builder.known_mask(tail) == Some(true));
        let shift = is_suitable.then(|| self.residue(&place.access.at))??;
        (self.residue(rising)? == shift && self.residue(falling)? == lanes - 1 - shift)
            .then_some(shift)
    }

    /// What is left of `affine` at the bound variables after whole vectors, if that is known.
    fn residue(&self, affine: &Affine) -> Option<i64> {
        let (lanes, mut rest) = (self.lanes(), affine.offset.clone());
        for (position, step) in self.bound_steps(affine) {
            match self.builder.known(position) {
                Some(position) => rest = rest + step * position,
                None if self.builder.is_multiple(position, lanes) => {}
                None => _ = step.exact_div(&lanes.into())?,
            }
        }
        Some(rest.as_constant()?.rem_euclid(lanes))
    }
}
