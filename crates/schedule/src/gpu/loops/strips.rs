//! Large reductions down columns, in wide strips that are cut into many parts.
//!
//! A block that goes down whole columns has only a few neighbouring threads, and memory gives their short runs at less
//! than half its rate.

use super::rows::{LONGEST, Rows, sharing_axis};
use super::team::Team;
use crate::gpu::facts::{Facts, power_of_two_above};
use crate::gpu::space::ceil_div;

const FEWEST_VECTORS: i64 = 1 << 19;
/// Later passes find this many in a cache, and a launch for each would cost more than it gains.
const CACHED_VECTORS: i64 = 1 << 21;
const THREADS: i64 = 256;
const BLOCKS_A_MULTIPROCESSOR: i64 = 2;
/// The loads that a thread has in flight.
const LOADS: i64 = 16;

impl Rows<'_> {
    /// The same columns in strips, if that pays.
    pub fn in_strips(&self, facts: &mut Facts) -> Option<Self> {
        let rows = self.outer.count().as_constant().filter(|_| self.has_short_runs(facts))?;
        let is_one_launch = self.parts == 1 && self.start(facts, &[], &[]).1.passes.len() > 1;
        let fewest = if is_one_launch { CACHED_VECTORS + 1 } else { FEWEST_VECTORS };
        if !facts.context.guards.at_most(&ceil_div(fewest, rows).into(), &self.inner.count()) {
            return None;
        }
        let width = width(rows);
        let team = Team { is_along: false, size: THREADS / width, rows: width };
        let streams = self.work.terms.iter().filter(|id| self.is_streamed(**id)).count();
        let together = (LOADS / power_of_two_above(streams as i64)).max(2);
        let rounds = facts.class(&self.inner.count(), 32, LONGEST) / (team.size * together);
        let blocks = BLOCKS_A_MULTIPROCESSOR * facts.gpu.multiprocessors as i64;
        let parts = (blocks / ceil_div(rows, width)).min(rounds).max(1);
        Some(Self { team, together, parts, is_in_strips: true, ..self.clone() })
    }

    fn has_short_runs(&self, facts: &Facts) -> bool {
        !self.team.is_along
            && self.team.size >= 8
            && !self.is_resident
            && sharing_axis(self.work, &self.outer.axes, facts.symbol_count()).is_none()
    }

    /// The same with the threads that combine the totals of its parts.
    pub fn merging(&self) -> Self {
        let rows = self.outer.count().as_constant().filter(|_| self.is_in_strips);
        let team = |rows| Team::new(false, false, [rows, self.parts], self.outer.width, None);
        Self { team: rows.map_or(self.team, team), ..self.clone() }
    }
}

/// The vectors across a strip: as many as leave few threads past the last of `rows`.
fn width(rows: i64) -> i64 {
    let widths = [32, 16, 8].map(|own| power_of_two_above(rows).min(own));
    let is_full = |width: &i64| 8 * rows >= 7 * width * ceil_div(rows, *width);
    widths.into_iter().find(is_full).unwrap_or(widths[2])
}
