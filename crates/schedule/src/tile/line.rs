//! One row of a rectangle, a chunk at a time, with masks only at its borders.

use seamweld_fuse::{Affine, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::Scalar;

use super::{Chunk, Range, Tile};
use crate::axes::{self, Axis};

/// Some columns of the row that is bound.
pub(super) struct Line<'l> {
    pub column: Variable,
    pub range: Range,
    /// Whether they are whole chunks.
    pub is_whole: bool,
    /// What each point reduces over.
    pub inner: &'l [Axis],
    /// The conditions that the loops over those see to.
    pub borders: &'l [Affine],
}

impl Line<'_> {
    /// What `length` columns reach.
    fn reach(&self, length: i64) -> Vec<(Variable, Size)> {
        let inner = self.inner.iter().map(|axis| (axis.variable, axis.extent.clone()));
        inner.chain([(self.column, length.into())]).collect()
    }
}

impl Tile<'_> {
    /// Runs `work`, which evaluates `roots`, on each chunk of `line`.
    pub(super) fn line(&mut self, line: &Line, roots: &[TermId], work: impl Fn(&mut Self, Chunk)) {
        let is_along = |condition: &Affine| !condition.step(line.column).is(0);
        let mut conditions = self.usual_conditions(roots, &line.reach(self.chunk_length()));
        conditions.retain(|own| !line.borders.contains(own));
        let (mut of_chunk, mut of_row): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(is_along);
        // Windows are too much code to write out for more cases.
        if !line.inner.is_empty() && !of_chunk.is_empty() {
            of_chunk.append(&mut of_row);
        }
        // Masks are constants in a chunk at a known place, as the last of such a line is anyway.
        let peels = line.inner.is_empty()
            && self.builder.known(line.range.start).is_some()
            && self.builder.known(line.range.length) >= Some(self.chunk_length())
            && self.usual_conditions(roots, &[]).iter().any(is_along);
        let is_clear = self.hold_throughout(&of_row, &line.reach(1));
        self.split_by(&of_row, is_clear, Vec::new(), |tile, nothing| {
            let (single, looped) =
                (tile.single(), axes::variables(line.inner) | line.column.into());
            tile.hoist(roots.iter().copied(), looped, single);
            let splits = peels || tile.in_doubt(&of_row).next().is_none();
            let range = if peels { tile.first_chunk(line, &work) } else { line.range };
            tile.chunks(&Line { range, ..*line }, if splits { &of_chunk } else { &[] }, &work);
            nothing
        });
    }

    fn chunk_length(&self) -> i64 {
        self.lanes() * self.unroll as i64
    }

    /// Runs `work` on the first chunk of `line`, which has a whole one, and returns the rest.
    fn first_chunk(&mut self, line: &Line, work: impl Fn(&mut Self, Chunk)) -> Range {
        let Line { column: variable, range: Range { start, length }, .. } = *line;
        let [index, step] = [0, self.chunk_length()].map(|own| self.builder.int(own));
        self.scoped(|tile| {
            tile.bind(variable, start);
            work(tile, Chunk { variable, index, count: tile.unroll, tail: None });
        });
        Range { start: self.builder.add(start, step), length: self.builder.sub(length, step) }
    }

    /// Runs `work` on each chunk of `line`, apart for those in which `conditions` hold.
    fn chunks(&mut self, line: &Line, conditions: &[Affine], work: impl Fn(&mut Self, Chunk)) {
        let hold = |tile: &mut Self, first: Scalar, length: i64| {
            tile.scoped(|tile| {
                tile.bind(line.column, first);
                tile.hold_throughout(conditions, &line.reach(length))
            })
        };
        // Between a peeled chunk and the tail there is often no border left.
        let (step, length) = (self.chunk_length(), self.builder.known(line.range.length));
        let in_loop = length.map(|length| hold(self, line.range.start, length / step * step));
        let in_loop = in_loop.filter(|all| self.builder.known(*all) == Some(1));
        self.sweep(
            line.column,
            line.range,
            line.is_whole,
            Vec::new(),
            &mut |tile, chunk, nothing| {
                let is_clear = match (in_loop, tile.builder.known(chunk.index)) {
                    (Some(all), None) => all,
                    _ => hold(tile, chunk.index, tile.lanes() * chunk.count as i64),
                };
                let conditions = if chunk.tail.is_none() { conditions } else { &[] };
                tile.split_by(conditions, is_clear, nothing, |tile, nothing| {
                    work(tile, chunk);
                    nothing
                })
            },
        );
    }
}
