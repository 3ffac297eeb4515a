//! Gives each row whose windows reach into the padding code of its own, in which it is known which taps do. Otherwise
//! a small image, which is nearly all edges, spends most of its time on a mask for each load.

use std::ops::Range;
use std::rc::Rc;

use seamweld_fuse::{Affine, TermId, Variable};

use super::Tile;
use crate::axes::{self, Axis};

/// More copies of a window's code would take longer to compile than they save.
const MOST_EDGES: i64 = 6;

/// The conditions on a row's windows, and the rows in which all hold for every tap.
pub(super) struct Edges {
    row: Variable,
    extent: i64,
    conditions: Vec<Affine>,
    inside: Range<i64>,
}

impl Edges {
    /// Those of `row`, for windows over `taps` under `roots`, if there are a few.
    pub fn find(tile: &Tile, roots: &[TermId], row: &Axis, taps: &[Axis]) -> Option<Self> {
        let extent = row.extent.as_constant().filter(|_| !taps.is_empty())?;
        let (row, moving) = (row.variable, axes::variables(taps) | row.variable.into());
        let mut conditions = tile.conditions_under(roots);
        conditions.retain(|own| !own.step(row).is(0) && (own.variables() - moving).is_empty());
        let mut inside = 0..extent;
        for condition in &conditions {
            let falls =
                taps.iter().map(|tap| condition.step(tap.variable).minimum(0) * (&tap.extent - 1));
            let least = condition.shifted(&falls.sum()).offset.as_constant()?;
            match condition.step(row).as_constant()? {
                step @ 1.. => inside.start = inside.start.max(-least.div_euclid(step)),
                step => inside.end = inside.end.min(least.div_euclid(-step) + 1),
            }
        }
        let inside = if inside.is_empty() { 0..0 } else { inside };
        let count = extent - (inside.end - inside.start);
        (1..=MOST_EDGES).contains(&count).then_some(Self { row, extent, conditions, inside })
    }

    /// Runs `body` for the row that is bound.
    pub fn split<'a>(&self, tile: &mut Tile<'a>, body: impl Fn(&mut Tile<'a>)) {
        let position = tile.value_of(&self.row.into());
        for edge in (0..self.inside.start).chain(self.inside.end..self.extent) {
            let edge = tile.builder.int(edge);
            let is_this = tile.builder.equal(position, edge);
            tile.when(is_this, |tile| {
                tile.scope.positions.retain(|(variable, _)| *variable != self.row);
                tile.bind(self.row, edge);
                body(tile);
            });
        }
        if !self.inside.is_empty() {
            let [before, end] =
                [self.inside.start - 1, self.inside.end].map(|own| tile.builder.int(own));
            let (is_late, is_early) =
                (tile.builder.less(before, position), tile.builder.less(position, end));
            let is_inside = tile.builder.and(is_late, is_early);
            tile.when(is_inside, |tile| {
                tile.scope.holding = Rc::from([&tile.scope.holding[..], &self.conditions].concat());
                body(tile);
            });
        }
    }
}
