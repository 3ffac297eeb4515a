//! Spreads the threads of a block over a rectangle of lines and of points within a line.

use seamweld_kernel::Scalar;
use seamweld_kernel::block::WARP;

use crate::gpu::space::ceil_div;
use crate::tile::Tile;

pub(super) struct Grid {
    /// The lines and the points of the rectangle.
    size: [i64; 2],
    /// The lines and the points that the threads cover at once.
    threads: [i64; 2],
    is_down_lines: bool,
}

/// A place in the rectangle.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub line: Scalar,
    /// The line's place among eight.
    pub phase: Scalar,
    pub point: Scalar,
    /// False for a thread that the rectangle has no work for.
    pub exists: Scalar,
}

impl Spot {
    /// The same, but a thread without work gets the first place, at which it may read whatever the others do.
    pub fn or_first(self, tile: &mut Tile) -> Self {
        let first = tile.builder.int(0);
        let [line, point] =
            [self.line, self.point].map(|own| tile.builder.choose(self.exists, own, first));
        Self { line, point, ..self }
    }
}

impl Grid {
    /// Neighbouring threads take neighbouring lines if `is_down_lines`, and otherwise points.
    pub fn new(size: [i64; 2], count: i64, is_down_lines: bool) -> Self {
        let points = match is_down_lines {
            true => count / WARP as i64,
            false => (1 << size[1].trailing_zeros()).min(WARP as i64),
        };
        Self { size, threads: [count / points, points], is_down_lines }
    }

    /// This thread's point, if it has the same one in all its lines.
    pub fn only_point(&self, tile: &mut Tile) -> Option<Scalar> {
        let thread = tile.builder.thread();
        (!self.is_down_lines && self.size[1] == self.threads[1])
            .then(|| tile.split(thread, self.threads[1]).1)
    }

    /// Gives `visit` all of this thread's spots, up to `most` at a time.
    pub fn each(&self, tile: &mut Tile, most: i64, visit: impl FnOnce(&mut Tile, &[Spot])) {
        let trips = [0, 1].map(|side| ceil_div(self.size[side], self.threads[side]));
        let factor =
            |trips: i64, most: i64| (1..=most).rev().find(|count| trips % count == 0).unwrap_or(1);
        // A thread that keeps its lines works out their addresses once.
        let lines = factor(trips[0], most);
        let together = [lines, factor(trips[1], most / lines)];
        let groups = [0, 1].map(|side| trips[side] / together[side]);
        let thread = tile.builder.thread();
        let own: [Scalar; 2] = match self.is_down_lines {
            true => {
                let (point, line) = tile.split(thread, self.threads[0]);
                [line, point]
            }
            false => tile.split(thread, self.threads[1]).into(),
        };
        let total = tile.builder.int(groups[0] * groups[1]);
        tile.count_up(total, 1, |tile, group| {
            let group: [Scalar; 2] = if groups[0] == 1 {
                [tile.builder.int(0), group]
            } else {
                tile.split(group, groups[1]).into()
            };
            let spot = |copy: i64| {
                let mut exists = tile.builder.int(1);
                let [line, point] = [0, 1].map(|side| {
                    let within = tile.builder.int([copy % lines, copy / lines][side]);
                    let step = tile.join(group[side], together[side], within);
                    let position = tile.join(step, self.threads[side], own[side]);
                    if self.size[side] % self.threads[side] != 0 {
                        let is_inside = tile.is_below(position, self.size[side]);
                        exists = tile.builder.and(exists, is_inside);
                    }
                    position
                });
                let (_, phase) =
                    tile.split(if self.threads[0] % 8 == 0 { own[0] } else { line }, 8);
                Spot { line, phase, point, exists }
            };
            let spots: Vec<_> = (0..together[0] * together[1]).map(spot).collect();
            visit(tile, &spots);
        });
    }
}
