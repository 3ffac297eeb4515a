//! Long rows that do not start at whole pieces, such as those of a vocabulary of odd size.
//!
//! Each row's vectors start at the first whole piece in it. The few elements before and after them go one to a thread.

use seamweld_fuse::{Access, Affine, Operation, Variable};
use seamweld_graph::Size;
use seamweld_kernel::Scalar;

use super::Work;
use crate::axes::{self, Axis};
use crate::gpu::facts::Facts;
use crate::gpu::space::Space;
use crate::tile::{Chunk, Tile};

/// In shorter rows, the visit to the ends would cost more than vectors save.
const SHORTEST: i64 = 4096;

#[derive(Clone)]
pub(super) struct Skew {
    /// The position of all that is read or written along the rows.
    at: Affine,
    variable: Variable,
    /// The elements of a row that go in vectors, and all of them.
    whole: Size,
    length: Size,
}

impl Skew {
    /// The skew of rows that are `inner`, with the space of their vectors, if that has more lanes.
    pub fn new(work: &Work, inner: &Space, facts: &mut Facts) -> Option<(Self, Space)> {
        let ([axis], width) = (&inner.axes[..], work.most_lanes(&inner.axes)) else { return None };
        let terms = || work.terms.iter().map(|id| work.body.term(*id));
        let loads = terms().filter_map(|term| match &term.operation {
            Operation::Load { access, .. } => Some(access),
            _ => None,
        });
        let stores = work.body.stores.iter().map(|store| &store.access);
        let mut along = loads.chain(stores).filter(|own| !own.at.step(axis.variable).is(0));
        let access @ Access { at, lookups } = along.next()?;
        let picks_along = terms().any(|term| {
            matches!(term.operation, Operation::Lookup { .. })
                && term.variables.contains(axis.variable)
        });
        let is_suitable = 2 * inner.width < width
            && at.step(axis.variable).is(1)
            && along.all(|own| own == access)
            && lookups.is_empty()
            && !picks_along
            && !axes::has_scan(work.body, &work.terms)
            && facts.context.guards.at_most(&SHORTEST.into(), &axis.extent);
        let whole = (&axis.extent - (width - 1)).floor_div(width) * width;
        let space = Space::new(vec![Axis { extent: whole.clone(), ..axis.clone() }], width);
        let skew =
            Self { at: at.clone(), variable: axis.variable, whole, length: axis.extent.clone() };
        is_suitable.then_some((skew, space))
    }

    /// How many elements of the row that is bound lie before its first whole piece.
    fn head(&self, tile: &mut Tile) -> Scalar {
        let (start, zero) = (tile.value_of(&self.at), tile.builder.int(0));
        let (distance, within) =
            (tile.builder.sub(zero, start), tile.builder.int(tile.lanes() - 1));
        tile.builder.and(distance, within)
    }

    /// Moves the start of the row that is bound to its first whole piece.
    pub fn bind_start(&self, tile: &mut Tile) {
        let head = self.head(tile);
        tile.bind(self.variable, head);
        tile.assume_aligned(&self.at);
    }

    /// Binds element `number` of those that are in no vector. Returns it, and whether it exists.
    pub fn bind_single(&self, tile: &mut Tile, number: Scalar) -> (Chunk, Scalar) {
        let (head, whole, last) =
            (self.head(tile), tile.size(&self.whole), tile.size(&(&self.length - 1)));
        let (is_early, late) = (tile.builder.less(number, head), tile.builder.add(number, whole));
        let late = tile.builder.min(late, last);
        let position = tile.builder.choose(is_early, number, late);
        tile.bind(self.variable, position);
        let (index, one) = (tile.builder.int(0), tile.builder.int(1));
        let tail = Some(tile.builder.lanes_between(index, one));
        let exists = tile.is_below(number, &self.length - &self.whole);
        (Chunk { variable: self.variable, index, count: 1, tail }, exists)
    }
}
