//! Level 1 on contiguous vectors so short that a kernel knows their length, and has no loop and no mask to work out.

use seamweld_kernel::{Kernel, Target};

use super::elementwise::Formula;
use super::reduce::{Reduction, Walk};
use super::{Lanes, Piece, Recipe, along_exactly, buffer, write_within};

/// The most parts that such a vector has.
pub const MOST_PARTS: usize = 16;

/// Buffers: the source and the target. Arguments: the factors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShortElementwise {
    pub formula: Formula,
    pub length: u8,
}

impl Recipe for ShortElementwise {
    fn write(self, target: Target) -> Kernel {
        let Self { formula, length } = self;
        let parts = length * formula.target.parts() as u8;
        write_within(target, formula.field(), (1 << parts.ilog2()).max(4), || {
            let (places, factors) =
                ([formula.source, formula.target].map(buffer), formula.factors());
            along_exactly((0.into(), usize::from(parts).into()), formula.target, |piece| {
                let places = places.map(|place| place.at(piece.at));
                formula.apply(factors, || places[0].load(piece.mask), places, piece.mask);
            });
        })
    }
}

/// Buffers: as for [`Reduce`](super::reduce::Reduce). Argument: the factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShortReduce {
    pub reduction: Reduction,
    pub length: u8,
}

impl Recipe for ShortReduce {
    fn write(self, target: Target) -> Kernel {
        let Self { reduction: reduction @ Reduction { element, field, .. }, length } = self;
        let parts = length * element.parts() as u8;
        write_within(target, field, parts.next_power_of_two().max(4), || {
            let (vectors, out) = ([element; 2].map(buffer), buffer(field.real()));
            let load = |side: usize, piece: Piece| vectors[side].at(piece.at).load(piece.mask);
            let factor = Lanes::argument(field.real());
            let walk =
                Walk { reduction, load: &load, is_strided: false, factor, copies: 1, skew: None };
            out.store(
                reduction.finish(&walk.written_out(parts.into())),
                Some(Lanes::between(0, 2)),
            );
        })
    }
}
