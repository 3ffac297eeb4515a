//! The loops over a window's taps. A line of taps that lies in the padding takes a branch, not masks: an AMD processor
//! takes hundreds of cycles for each masked load from a page that is not in memory, as those around an image may be.

use seamweld_fuse::{Affine, Variable};
use seamweld_kernel::Vector;

use super::loops::Carrying;
use super::passes::{Pass, Passes, combiner};
use super::{Chunk, Tile, UNROLLED_TRIPS};
use crate::axes::{self, Axis};
use crate::terms::is_reduction;

impl<'a> Tile<'a> {
    /// Runs `body`, which takes a point into the `running` values of a pass of `plan`, at every one of `taps`.
    pub(super) fn walk_taps(
        &mut self,
        plan: &Passes,
        taps: &[Axis],
        chunk: Chunk,
        running: Vec<Vector>,
        body: Carrying<'_, 'a>,
    ) -> Vec<Vector> {
        let border = self.border(plan, taps, chunk.variable);
        let most_trips = if taps.len() == 1 { self.abreast.most_taps } else { UNROLLED_TRIPS };
        if border.is_empty()
            && (taps.len() <= 1 || axes::count(taps).is_at_most(&most_trips.into()))
        {
            return self.walk(taps, most_trips, running, body);
        }
        self.along(&taps[0], running, |tile, running| {
            let mut rest =
                |tile: &mut Self, running| tile.walk_taps(plan, &taps[1..], chunk, running, body);
            if border.is_empty() {
                return rest(tile, running);
            }
            let (is_inside, one) = (tile.holds(&border), tile.builder.int(1));
            let running = tile.presuming(&border, is_inside, running, &mut rest);
            // Whichever fails, the terms have them all.
            let beyond = Vec::from_iter(border.iter().map(Affine::opposite));
            let is_outside = tile.builder.less(is_inside, one);
            tile.presuming(&beyond, is_outside, running, |tile, running| {
                // The padding still counts, as zero times an infinity does. Apart, it is the same for all the windows.
                let identities = tile.identities(&plan.passes[0], chunk.count);
                let padding = rest(tile, identities);
                tile.combined(&plan.passes[0], &running, &padding)
            })
        })
    }

    /// The conditions in doubt that the first of `taps` settles for all lanes, if each term has all or none of them.
    pub(super) fn border(&self, plan: &Passes, taps: &[Axis], column: Variable) -> Vec<Affine> {
        let ([pass], [tap, later @ ..]) = (&plan.passes[..], taps) else { return Vec::new() };
        let only_reduces =
            pass.outputs.is_empty() && pass.running.iter().all(|id| is_reduction(self.body, *id));
        if !(self.is_on_processor && only_reduces) {
            return Vec::new();
        }
        let moving = axes::variables(later) | column.into();
        let is_settled =
            |own: &&Affine| !own.step(tap.variable).is(0) && !own.variables().meets(moving);
        let of_each = self.conditions_of_each(&pass.roots(self.body));
        let mut borders = of_each
            .into_iter()
            .map(|own| Vec::from_iter(self.in_doubt(own).filter(is_settled).cloned()))
            .filter(|own| !own.is_empty());
        let border = borders.next().unwrap_or_default();
        if borders.all(|own| own == border) { border } else { Vec::new() }
    }

    /// The running values of `pass` for two sets of points together.
    fn combined(&mut self, pass: &Pass, left: &[Vector], right: &[Vector]) -> Vec<Vector> {
        let ids = pass
            .running
            .iter()
            .flat_map(|id| std::iter::repeat_n(*id, left.len() / pass.running.len()));
        let combine = |(id, (left, right)): (_, (&Vector, &Vector))| {
            let (binary, dtype) = (combiner(self.body, id).binary(), self.body.term(id).dtype);
            self.builder.binary(binary, dtype, *left, *right)
        };
        ids.zip(left.iter().zip(right)).map(combine).collect()
    }
}
