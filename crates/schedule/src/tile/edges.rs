//! Gives each row whose windows reach into the padding code of its own, in which it is known which taps do. Otherwise
//! a small image, which is nearly all edges, spends most of its time on a mask for each load.

use std::ops::Range;

use seamweld_fuse::{Affine, TermId, Variable};

use super::{Tile, UNROLLED_TRIPS};
use crate::axes::{self, Axis};

/// More copies of a window's code would take longer to compile than they save.
const MOST_EDGES: usize = 6;

/// What a tile must know of windows that a body computes side by side, along the last axis of its rows.
#[derive(Clone, Copy)]
pub(crate) struct Abreast {
    /// How many there are, unless that divides their line. The last group then ends with the line, and so computes
    /// some windows of the one before again.
    pub ragged_count: Option<i64>,
    /// The longest line of taps that is unrolled.
    pub most_taps: i64,
}

impl Abreast {
    pub const ALONE: Self = Self { ragged_count: None, most_taps: UNROLLED_TRIPS };
}

impl Tile<'_> {
    /// Moves `row` from the number of a ragged group to its first window.
    pub(super) fn move_to_first_window(&mut self, row: Variable) {
        let Some(count) = self.abreast.ragged_count else { return };
        let (group, last) = (self.value_of(&row.into()), &self.body.extents[row.0] - count);
        let (first, last) = (self.times(group, count), self.size(&last));
        let first = self.builder.min(first, last);
        self.rebind(row, first);
    }
}

/// The conditions on a row's windows, and the rows in which all hold for every tap.
pub(super) struct Edges {
    row: Variable,
    edges: Vec<i64>,
    conditions: Vec<Affine>,
    inside: Range<i64>,
}

impl Edges {
    /// Those of `row`, for windows over `taps` under `roots`, if there are a few.
    pub fn find(tile: &Tile, roots: &[TermId], row: &Axis, taps: &[Axis]) -> Option<Self> {
        let groups = row.extent.as_constant().filter(|_| !taps.is_empty())?;
        let (row, moving) = (row.variable, axes::variables(taps) | row.variable.into());
        let mut conditions = tile.conditions_under(roots);
        conditions.retain(|own| !own.step(row).is(0) && (own.variables() - moving).is_empty());
        let (step, last) = match tile.abreast.ragged_count {
            Some(count) => (count, tile.body.extents[row.0].as_constant()? - count),
            None => (1, groups - 1),
        };
        let mut inside = 0..last + 1;
        for condition in &conditions {
            let falls =
                taps.iter().map(|tap| condition.step(tap.variable).minimum(0) * (&tap.extent - 1));
            let least = condition.shifted(&falls.sum()).offset.as_constant()?;
            match condition.step(row).as_constant()? {
                step @ 1.. => inside.start = inside.start.max(-least.div_euclid(step)),
                step => inside.end = inside.end.min(least.div_euclid(-step) + 1),
            }
        }
        let is_edge = |position: &i64| !inside.contains(position);
        let mut positions = (0..groups).map(|group| last.min(group * step));
        let mut edges = Vec::from_iter(positions.clone().take_while(is_edge).take(MOST_EDGES + 1));
        positions.by_ref().take(edges.len()).for_each(drop);
        edges.extend(positions.rev().take_while(is_edge).take(MOST_EDGES + 1));
        let inside = if edges.len() as i64 == groups { 0..0 } else { inside };
        (1..=MOST_EDGES).contains(&edges.len()).then_some(Self { row, edges, conditions, inside })
    }

    /// Runs `body` for the row that is bound.
    pub fn split<'a>(&self, tile: &mut Tile<'a>, body: impl Fn(&mut Tile<'a>)) {
        let position = tile.value_of(&self.row.into());
        for edge in &self.edges {
            let edge = tile.builder.int(*edge);
            let is_this = tile.builder.equal(position, edge);
            tile.when(is_this, |tile| {
                tile.rebind(self.row, edge);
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
                tile.presume(&self.conditions);
                body(tile);
            });
        }
    }
}
