//! Prefetches for what the hardware does not foresee: short pieces far apart, and streams that pause.

use seamweld_fuse::{Operation, TermId, Variable, typical};
use seamweld_graph::Size;
use seamweld_kernel::Address;

use super::evaluate::has_scalar_form;
use super::{CACHE_LINE, Chunk, Output, Place, Range, Tile};
use crate::axes::{self, Axis};

impl Tile<'_> {
    /// Runs `action` with its loads prefetching `distance` steps of `variable` ahead, if they are cold.
    pub(super) fn looking_ahead<T>(
        &mut self,
        variable: Variable,
        distance: i64,
        action: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let lookahead = self.is_cold.then_some((variable, distance)).or(self.lookahead);
        let outside = std::mem::replace(&mut self.lookahead, lookahead);
        let result = action(self);
        self.lookahead = outside;
        result
    }

    pub(super) fn prefetch_ahead(&mut self, place: &Place, chunk: Chunk) {
        if let Some((variable, distance)) =
            self.lookahead.filter(|(variable, _)| is_stream(place, *variable, chunk.variable))
        {
            let at = place.access.at.shifted(&(place.access.at.step(variable) * distance));
            self.prefetch(&Place::new(place.pointer, at, place.dtype), chunk);
        }
    }

    /// Prefetches `chunk` of the row that a later index picks from `place`, if that is a large table of long rows.
    pub(super) fn prefetch_gathered(&mut self, place: &Place, chunk: Chunk) {
        /// In vectors: about as many lines as a core fetches at once.
        const DISTANCE: i64 = 64;
        /// A smaller one is probably in the cache.
        const FEWEST_BYTES: i64 = 1 << 20;
        let ([(lookup, step)], Some(row), Some(width)) = (
            &place.access.lookups[..],
            self.gathering_row,
            self.body.extents.get(chunk.variable.0),
        ) else {
            return;
        };
        let (index, vectors) =
            (self.body.term(*lookup).operands[0], width.as_constant().unwrap_or(0) / self.lanes());
        let is_listed =
            self.body.term(index).variables == row.into() && has_scalar_form(self.body, index);
        let row_bytes = step * place.dtype.bytes() as i64;
        let is_large = matches!(&self.body.term(*lookup).operation, Operation::Lookup { extent, .. }
            if typical(&(extent * &row_bytes), self.symbol_count) >= FEWEST_BYTES);
        if !(is_listed && is_large && vectors >= 2 && place.access.at.step(chunk.variable).is(1)) {
            return;
        }
        self.scoped(|tile| {
            let (now, steps) =
                (tile.value_of(&row.into()), tile.builder.int((DISTANCE / vectors).clamp(1, 16)));
            let (later, last) =
                (tile.builder.add(now, steps), tile.size(&(&tile.body.extents[row.0] - 1)));
            let later = tile.builder.min(later, last);
            tile.rebind(row, later);
            // It needs no check, since any address may be prefetched.
            let position = tile.scalar(index);
            let pointer = tile.advance(place.pointer, position, row_bytes);
            tile.prefetch(&Place::new(pointer, place.access.at.clone(), place.dtype), chunk);
        });
    }

    /// Prefetches the start of `chunk` for those of `terms` that are loads with no conditions.
    pub fn prefetch_loads(&mut self, terms: &[TermId], chunk: Chunk) {
        for term in terms.iter().map(|id| self.body.term(*id)) {
            if let Operation::Load { slot, access, conditions } = &term.operation
                && conditions.is_empty()
                && access.at.step(chunk.variable).is(1)
            {
                let place =
                    Place { pointer: self.slot(*slot), access: access.clone(), dtype: term.dtype };
                let address = self.address(&place, chunk.variable);
                let pointer = self.pointer_to(address, term.dtype);
                self.builder.prefetch(pointer, 0, self.prefetches_into);
            }
        }
    }

    /// Prefetches, in pass number `pass` of `passes` over a row of `axis`, that share of the row `distance`
    /// further on. Memory then stays busy through the passes that read only the cache.
    pub(super) fn prefetch_later_row(
        &mut self,
        loads: &[TermId],
        (row, distance): (Variable, &Size),
        axis: &Axis,
        chunk: Chunk,
        (pass, passes): (usize, usize),
    ) {
        let (index, _) = self.divide(chunk.index, &passes.into());
        let share = Chunk { index, count: chunk.count.div_ceil(passes), ..chunk };
        for place in
            self.places(loads).into_iter().filter(|place| is_stream(place, row, chunk.variable))
        {
            let ahead = place.access.at.step(row) * distance
                + (&axis.extent * pass as i64).floor_div(passes);
            self.prefetch(
                &Place::new(place.pointer, place.access.at.shifted(&ahead), place.dtype),
                share,
            );
        }
    }

    /// Prefetches what `outputs` read and write in `rows`, for `vectors` from the start of `columns`.
    pub fn prefetch_plane(
        &mut self,
        outputs: &[Output],
        axes: &[Axis],
        rows: Range,
        (column, columns): (Variable, Range),
        vectors: usize,
    ) {
        let mut places =
            self.places(&axes::nest_terms(self.body, outputs.iter().flat_map(Output::roots)));
        places.extend(outputs.iter().map(|output| output.place.clone()));
        let chunk =
            Chunk { variable: column, index: self.builder.int(0), count: vectors, tail: None };
        self.each_run(axes, rows, |tile, row, length| {
            tile.bind(column, columns.start);
            tile.each_row_of_run(row, length, |tile| {
                places
                    .iter()
                    .filter(|place| is_stream(place, row, column))
                    .for_each(|place| tile.prefetch(place, chunk));
            });
        });
    }

    /// What the loads among `terms` read.
    fn places(&mut self, terms: &[TermId]) -> Vec<Place> {
        let body = self.body;
        let place = |id: &TermId| match &body.term(*id).operation {
            Operation::Load { slot, access, .. } => Some(Place {
                pointer: self.slot(*slot),
                access: access.clone(),
                dtype: body.term(*id).dtype,
            }),
            _ => None,
        };
        terms.iter().filter_map(place).collect()
    }

    fn prefetch(&mut self, place: &Place, chunk: Chunk) {
        let first = self.addresses(place, Chunk { count: 1, ..chunk })[0];
        let pointer = self.pointer_to(Address { offset: 0, ..first }, place.dtype);
        let bytes = place.dtype.bytes() as i64;
        for line in (0..chunk.count as i64 * self.lanes() * bytes).step_by(CACHE_LINE as usize) {
            self.builder.prefetch(pointer, first.offset * bytes + line, self.prefetches_into);
        }
    }
}

/// Whether `place` is contiguous `along` one variable and moves on with another.
fn is_stream(place: &Place, moving: Variable, along: Variable) -> bool {
    place.access.lookups.is_empty()
        && place.access.at.step(along).is(1)
        && !place.access.at.step(moving).is(0)
}
