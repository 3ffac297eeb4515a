//! A loop whose operands are staged some steps ahead, in a ring of buffers. Every barrier that guards an
//! operand is placed here.

use seamweld_graph::Size;
use seamweld_kernel::{Pointer, Scalar, Vector};

use crate::tile::Tile;

pub(super) struct Pipeline {
    pub steps: Size,
    /// The size of one buffer, and how many the ring has.
    pub buffer_bytes: i64,
    pub buffers: i64,
    /// A step's last dot may run on into the next step, which takes one more buffer.
    pub overlaps: bool,
}

/// One step, with its operands in place.
pub(super) struct Turn<'t, 'b> {
    pub step: Scalar,
    pub buffer: Pointer,
    /// Stages a later step. The body calls it once, when it has a dot running.
    pub refill: &'t dyn Fn(&mut Tile<'b>),
}

impl Pipeline {
    /// The scratch memory of the ring.
    pub fn bytes(&self) -> i64 {
        self.buffer_bytes
            * self.steps.as_constant().map_or(self.buffers, |steps| steps.min(self.buffers))
    }

    /// Runs `body` for each step, on what `stage` has put into that step's buffer. Afterwards all dots
    /// have finished, and the ring is free.
    pub fn run<'b>(
        &self,
        tile: &mut Tile<'b>,
        ring: Pointer,
        carried: &[Vector],
        stage: impl Fn(&mut Tile<'b>, Scalar, Pointer),
        body: impl FnOnce(&mut Tile<'b>, Turn<'_, 'b>, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let ahead = self.buffers - 1 - i64::from(self.overlaps);
        let buffer = |tile: &mut Tile, step: Scalar| {
            let (_, number) = tile.split(step, self.buffers);
            tile.advance(ring, number, self.buffer_bytes)
        };
        let fill = |tile: &mut Tile<'b>, step: Scalar| {
            let (exists, destination) = (tile.is_below(step, &self.steps), buffer(tile, step));
            tile.when(exists, |tile| stage(tile, step, destination));
            tile.builder.commit();
        };
        let (zero, first, steps) =
            (tile.builder.int(0), tile.builder.int(ahead), tile.size(&self.steps));
        tile.count_up(first, 1, fill);
        let (step, carried) = tile.builder.begin_loop(zero, steps, 1, carried);
        tile.builder.await_copies(ahead as usize - 1);
        tile.builder.barrier();
        let (later, buffer) = (tile.plus(step, ahead), buffer(tile, step));
        let next = tile.scoped(|tile| {
            body(tile, Turn { step, buffer, refill: &|tile| fill(tile, later) }, carried)
        });
        tile.builder.await_dots(self.overlaps.into());
        let last = tile.builder.end_loop(&next);
        tile.builder.await_dots(0);
        tile.builder.barrier();
        last
    }
}
