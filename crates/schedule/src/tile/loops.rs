//! The loops of a tile: over its rows, over whole axes, and in vectors along one axis.

use seamweld_fuse::Variable;
use seamweld_graph::Size;
use seamweld_kernel::{Address, DType, Pointer, Scalar, Vector};

use super::{Chunk, Range, Tile};
use crate::axes::{self, Axis, NO_VARIABLE, TILE_ROW};

/// Loops of this many trips in all are unrolled, which turns the taps of a small window into constants.
pub(crate) const UNROLLED_TRIPS: i64 = 9;

/// The body of a loop: it takes the carried vectors and returns their next values.
pub(super) type Carrying<'f, 'a> = &'f mut dyn FnMut(&mut Tile<'a>, Vec<Vector>) -> Vec<Vector>;

impl<'a> Tile<'a> {
    pub fn whole(&mut self, extent: &Size) -> Range {
        Range { start: self.builder.int(0), length: self.size(extent) }
    }

    /// Block number `block` of `extent` cut into blocks of `step`.
    pub fn block(&mut self, block: Scalar, step: &Size, extent: &Size) -> Range {
        if extent.is_at_most(step) {
            return self.whole(extent);
        }
        let start = self.times(block, step);
        let (end, full) = (self.size(extent), self.size(step));
        let left = self.builder.sub(end, start);
        let length =
            if extent.exact_div(step).is_some() { full } else { self.builder.min(left, full) };
        Range { start, length }
    }

    /// Part number `part` of `extent` cut into `parts` nearly equal parts.
    pub fn part(&mut self, part: Scalar, parts: &Size, extent: &Size) -> Range {
        if let Some(step) = extent.exact_div(parts) {
            return self.block(part, &step, extent);
        }
        let (scaled, whole) = (self.times(part, extent), self.size(extent));
        let scaled_next = self.builder.add(scaled, whole);
        let (start, end) = (self.divide(scaled, parts).0, self.divide(scaled_next, parts).0);
        Range { start, length: self.builder.sub(end, start) }
    }

    /// Runs `body` for `0..count`.
    pub fn count_up(&mut self, count: Scalar, step: i64, body: impl FnOnce(&mut Self, Scalar)) {
        let zero = self.builder.int(0);
        let (index, _) = self.builder.begin_loop(zero, count, step, &[]);
        self.scoped(|tile| body(tile, index));
        self.builder.end_loop(&[]);
    }

    /// Writes `vector` over `elements` of `dtype`, which are whole vectors.
    pub fn fill(&mut self, pointer: Pointer, elements: Scalar, dtype: DType, vector: Vector) {
        self.count_up(elements, self.lanes(), |tile, index| {
            tile.builder.store(
                dtype,
                Address { pointer, index: Some(index), offset: 0 },
                vector,
                None,
            );
        });
    }

    pub fn when(&mut self, condition: Scalar, body: impl FnOnce(&mut Self)) {
        if self.builder.known(condition) != Some(0) {
            self.builder.begin_if(condition, &[]);
            self.scoped(body);
            self.builder.end_if(&[]);
        }
    }

    /// Binds `axes` to the point at a row-major `position`.
    pub fn bind_flat(&mut self, axes: &[Axis], mut position: Scalar) {
        let Some((outermost, others)) = axes.split_first() else { return };
        let mut coordinates = Vec::new();
        for axis in others.iter().rev() {
            let coordinate;
            (position, coordinate) = self.divide(position, &axis.extent);
            coordinates.push((axis.variable, coordinate));
        }
        self.bind(outermost.variable, position);
        coordinates
            .into_iter()
            .rev()
            .for_each(|(variable, coordinate)| self.bind(variable, coordinate));
    }

    /// Cuts `rows`, a row-major range of `axes`, into runs along the last axis, so that only a run and
    /// not each row pays for divisions. `body` gets that axis's variable and the run's length, with all
    /// the variables and `TILE_ROW` bound to the run's first row.
    pub fn each_run(
        &mut self,
        axes: &[Axis],
        rows: Range,
        body: impl FnOnce(&mut Self, Variable, Scalar),
    ) {
        let [outer @ .., _, last] = axes else {
            let variable = axes.first().map_or(NO_VARIABLE, |axis| axis.variable);
            return self.scoped(|tile| {
                tile.bind(variable, rows.start);
                body(tile, variable, rows.length);
            });
        };
        let (zero, one, extent) =
            (self.builder.int(0), self.builder.int(1), self.size(&last.extent));
        let end = self.builder.add(rows.start, rows.length);
        let last_row = self.builder.sub(end, one);
        let (first_run, last_run) =
            (self.builder.div(rows.start, extent), self.builder.div(last_row, extent));
        let runs_end = self.builder.add(last_run, one);
        let (run, _) = self.builder.begin_loop(first_run, runs_end, 1, &[]);
        self.scoped(|tile| {
            tile.bind_flat(&axes[..=outer.len()], run);
            let builder = &mut tile.builder;
            let origin = builder.mul(run, extent);
            let (skipped, reached) = (builder.sub(rows.start, origin), builder.sub(end, origin));
            let (start, stop) = (builder.max(skipped, zero), builder.min(reached, extent));
            let (tile_row, length) = (builder.sub(start, skipped), builder.sub(stop, start));
            tile.bind(TILE_ROW, tile_row);
            tile.bind(last.variable, start);
            body(tile, last.variable, length);
        });
        self.builder.end_loop(&[]);
    }

    /// Runs `body` for each row of a run.
    pub fn each_row_of_run(
        &mut self,
        variable: Variable,
        length: Scalar,
        body: impl FnOnce(&mut Self),
    ) {
        self.count_up(length, 1, |tile, row| {
            tile.bind(variable, row);
            tile.bind(TILE_ROW, row);
            body(tile);
        });
    }

    /// Runs `body` at every point of `axes`, of which the last are unrolled if they have at most `most_trips`.
    pub(super) fn walk(
        &mut self,
        axes: &[Axis],
        most_trips: i64,
        carried: Vec<Vector>,
        body: Carrying<'_, 'a>,
    ) -> Vec<Vector> {
        let trips =
            axes::count(axes).as_constant().filter(|trips| axes.is_empty() || *trips <= most_trips);
        if let Some(trips) = trips {
            return self.unrolled(axes, trips, carried, body);
        }
        self.along(&axes[0], carried, |tile, carried| {
            tile.walk(&axes[1..], most_trips, carried, body)
        })
    }

    /// Runs `body` in a loop over `axis`.
    pub(super) fn along(
        &mut self,
        axis: &Axis,
        carried: Vec<Vector>,
        body: impl FnOnce(&mut Self, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let Range { start, length } = self.whole(&axis.extent);
        let (position, carried) = self.builder.begin_loop(start, length, 1, &carried);
        let next = self.scoped(|tile| {
            tile.bind(axis.variable, position);
            body(tile, carried)
        });
        self.builder.end_loop(&next)
    }

    fn unrolled(
        &mut self,
        axes: &[Axis],
        trips: i64,
        mut carried: Vec<Vector>,
        body: Carrying<'_, 'a>,
    ) -> Vec<Vector> {
        self.side_by_side(trips as usize, |tile, trip| {
            let position = tile.builder.int(trip as i64);
            tile.bind_flat(axes, position);
            carried = body(tile, std::mem::take(&mut carried));
        });
        carried
    }

    /// Runs `body` over `range` of `variable`: in chunks of `unroll` vectors, and then what is left.
    /// `is_whole` promises that nothing is.
    pub(super) fn sweep(
        &mut self,
        variable: Variable,
        range: Range,
        is_whole: bool,
        carried: Vec<Vector>,
        body: &mut impl FnMut(&mut Self, Chunk, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let (lanes, unroll, zero) = (self.lanes(), self.unroll, self.builder.int(0));
        let step = lanes * unroll as i64;
        let mut run = |tile: &mut Self, chunk: Chunk, carried: Vec<Vector>| {
            tile.scoped(|tile| {
                tile.bind(variable, range.start);
                body(tile, chunk, carried)
            })
        };
        let known_length = self.builder.known(range.length);
        let rest = if is_whole { zero } else { self.divide(range.length, &step.into()).1 };
        let main_end = self.builder.sub(range.length, rest);
        let mut carried = carried;
        if known_length.is_none_or(|length| length >= step) {
            let (index, values) = self.builder.begin_loop(zero, main_end, step, &carried);
            let next = run(self, Chunk { variable, index, count: unroll, tail: None }, values);
            carried = self.builder.end_loop(&next);
        }
        match self.builder.known(rest) {
            Some(0) => carried,
            Some(rest) => {
                let last_lanes = self.builder.int((rest - 1) % lanes + 1);
                let tail =
                    (rest % lanes != 0).then(|| self.builder.lanes_between(zero, last_lanes));
                run(
                    self,
                    Chunk {
                        variable,
                        index: main_end,
                        count: (rest as usize).div_ceil(lanes as usize),
                        tail,
                    },
                    carried,
                )
            }
            None => {
                let (index, values) =
                    self.builder.begin_loop(main_end, range.length, lanes, &carried);
                let left = self.builder.sub(range.length, index);
                let tail = Some(self.builder.lanes_between(zero, left));
                let next = run(self, Chunk { variable, index, count: 1, tail }, values);
                self.builder.end_loop(&next)
            }
        }
    }

    /// One element, for what is computed once a row.
    pub(super) fn single(&mut self) -> Chunk {
        let (zero, one) = (self.builder.int(0), self.builder.int(1));
        Chunk {
            variable: NO_VARIABLE,
            index: zero,
            count: 1,
            tail: Some(self.builder.lanes_between(zero, one)),
        }
    }
}

impl Chunk {
    /// The lanes of vector number `copy` that exist.
    pub(super) fn mask(&self, copy: usize) -> Option<Vector> {
        self.tail.filter(|_| copy + 1 == self.count)
    }
}
