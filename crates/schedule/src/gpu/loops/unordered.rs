//! Long scatters that combine. Atomics on integers give the same bits in any order, so floats go through those.
//!
//! A first table gets the greatest *rank* of each element's updates. That is the answer for a maximum or a minimum. For a
//! sum it is the largest magnitude, which sets the scale at which a second table adds the updates in fixed point.

use seamweld_graph::Size;
use seamweld_kernel::DType::{self, F32, F64, I32, I64, U32, U64};
use seamweld_kernel::{Binary, Builder, Combiner, Comparison, Unary, Vector};

use super::table::{Spot, Table};
use super::tally::Tally;
use crate::axes::NO_VARIABLE;
use crate::gpu::facts::Facts;
use crate::gpu::space::Space;
use crate::tile::Tile;
use crate::{Recipe, Step};

/// With fewer updates that may collide, applying them in order is sooner done than filling tables.
const FEWEST_STEPS: i64 = 2048;
/// Measured on an H100: wider rows are as soon dealt out to warps, which need no atomics.
const WIDEST_ROW: i64 = 64;
/// Up to this many elements, the warps that own them would be too few, however wide the rows.
const FEW_ENTRIES: i64 = 1 << 15;
/// The bits of an element's largest update in fixed point. The others of 62 are room for the sum.
const TERM_BITS: i64 = 36;
const MOST_STEPS: i64 = 1 << (62 - TERM_BITS);
/// A table may have this many entries, and two more for each update.
const SPARE_ENTRIES: i64 = 1 << 20;

const SIGN: i64 = 1 << 31;
const INFINITY: i64 = 0x7f80_0000;

struct Unordered<'t> {
    table: &'t Table<'t>,
    combiner: Combiner,
    /// The free axes, an element at a time.
    free: Space,
    /// The slots of the two tables.
    ranks: usize,
    sums: usize,
}

/// `None` unless atomics serve this type and `combiner`, and should be faster.
pub(super) fn recipe(table: &Table, combiner: Combiner, facts: &mut Facts) -> Option<Recipe> {
    let (scatter, guards) = (table.scatter, &mut facts.context.guards);
    let dtype = scatter.work.body.term(scatter.work.body.stores[0].value).dtype;
    if combiner == Combiner::Product || (combiner == Combiner::Sum && dtype.is_half()) {
        return None;
    }
    let (free, ranks) = (Space::new(scatter.free.axes.clone(), 1), scatter.slot());
    let [updates, entries] = [&table.updates, &table.places].map(|count| count * free.count());
    let own = Unordered { table, combiner, free, ranks, sums: ranks + 1 };
    if dtype.is_integer() && dtype.bytes() >= 4 {
        return Some(own.in_place(dtype, facts).into());
    }
    let is_suitable = dtype.working() == F32
        && (guards.at_most(&own.free.count(), &WIDEST_ROW.into())
            || guards.at_most(&entries, &FEW_ENTRIES.into()))
        && guards.at_most(&FEWEST_STEPS.into(), &scatter.walked.count())
        && guards.at_most(&scatter.walked.count(), &MOST_STEPS.into())
        && guards.at_most(&entries, &(updates * 2 + SPARE_ENTRIES));
    is_suitable.then(|| {
        let clear = |(slot, dtype): (usize, DType)| {
            (own.clear(slot, dtype, facts), &entries * dtype.bytes() as i64)
        };
        let mut preparations = Vec::from_iter(own.tables().into_iter().zip([U32, I64]).map(clear));
        preparations.push((own.rank(facts), Size::ZERO));
        preparations.extend((combiner == Combiner::Sum).then(|| (own.add(facts), Size::ZERO)));
        Recipe { preparations, step: own.apply(facts) }
    })
}

impl Unordered<'_> {
    fn in_place(&self, dtype: DType, facts: &mut Facts) -> Step {
        let entry = &|tile: &mut Tile, _| {
            let output = tile.outputs().remove(0);
            let address = tile.address(&output.place, NO_VARIABLE);
            tile.pointer_to(address, dtype)
        };
        let Self { table, ref free, combiner, .. } = *self;
        let tally =
            Tally { table, free, slots: [&[], &[]], combiner, dtype, value: &update, entry };
        tally.step("atomic updates of", facts)
    }

    fn clear(&self, slot: usize, dtype: DType, facts: &mut Facts) -> Step {
        let mut visit = self.table.each_place(&self.free, [&[], &[slot]], facts);
        visit.clear(slot, dtype, &self.free.count());
        self.table.finish(visit, "clearing a table of", facts)
    }

    fn rank(&self, facts: &mut Facts) -> Step {
        let tally = Tally {
            table: self.table,
            free: &self.free,
            slots: [&[], &[self.ranks]],
            combiner: Combiner::Max,
            dtype: U32,
            value: &|tile, spot| {
                let value = update(tile, spot);
                Numbers(&mut tile.builder).rank(self.combiner, value)
            },
            entry: &|tile, spot| spot.entry(tile, self.ranks, U32, &self.free.count()),
        };
        tally.step("ranking the updates of", facts)
    }

    fn add(&self, facts: &mut Facts) -> Step {
        let tally = Tally {
            table: self.table,
            free: &self.free,
            slots: [&[self.ranks], &[self.sums]],
            combiner: Combiner::Sum,
            dtype: I64,
            value: &|tile, spot| {
                let (rank, value) = (self.load(tile, spot, self.ranks, U32), update(tile, spot));
                Numbers(&mut tile.builder).fixed(value, rank)
            },
            entry: &|tile, spot| spot.entry(tile, self.sums, I64, &self.free.count()),
        };
        tally.step("adding in fixed point for", facts)
    }

    fn apply(&self, facts: &mut Facts) -> Step {
        let mut visit = self.table.each_place(&self.free, [&self.tables(), &[]], facts);
        let rank = self.load(&mut visit.tile, visit.spot, self.ranks, U32);
        let number = visit.tile.builder.first_lane(U32, rank);
        let zero = visit.tile.builder.int(0);
        let has_updates = visit.tile.builder.less(zero, number);
        let mut outputs = visit.tile.outputs();
        let total = if self.combiner == Combiner::Sum {
            // What was there is added before rounding, since the updates alone may overflow.
            outputs[0].combiner = None;
            let address = visit.tile.address(&outputs[0].place, NO_VARIABLE);
            let earlier = visit.tile.builder.load(F32, address, None);
            let sum = self.load(&mut visit.tile, visit.spot, self.sums, I64);
            Numbers(&mut visit.tile.builder).add_fixed(earlier, sum, rank)
        } else {
            Numbers(&mut visit.tile.builder).ranked(self.combiner, rank)
        };
        let tile = &mut visit.tile;
        let is_applied = tile.builder.and(has_updates, visit.spot.exists);
        tile.assume(outputs[0].value, total);
        tile.store_if(is_applied, &outputs, visit.spot.chunk);
        self.table.finish(visit, "applying the totals of", facts)
    }

    fn tables(&self) -> Vec<usize> {
        [self.ranks]
            .into_iter()
            .chain((self.combiner == Combiner::Sum).then_some(self.sums))
            .collect()
    }

    fn load(&self, tile: &mut Tile, spot: Spot, slot: usize, dtype: DType) -> Vector {
        let entry = spot.entry(tile, slot, dtype, &self.free.count());
        tile.builder.load(dtype, entry.into(), None)
    }
}

fn update(tile: &mut Tile, spot: Spot) -> Vector {
    tile.vector(tile.body.stores[0].value, spot.chunk)
}

/// Floats as integers, and back.
struct Numbers<'b>(&'b mut Builder);

impl Numbers<'_> {
    /// Rises with what `combiner` prefers, or for a sum with the magnitude. NaN is highest, and zero changes nothing.
    fn rank(&mut self, combiner: Combiner, value: Vector) -> Vector {
        if combiner == Combiner::Sum {
            // Only -0 changes no sum.
            let (turned, one) =
                (self.0.binary_with(Binary::Xor, U32, value, SIGN), self.0.integer(U32, 1));
            let counts = self.0.binary(Binary::Min, U32, turned, one);
            let magnitude = self.0.binary_with(Binary::And, U32, value, SIGN - 1);
            return self.0.binary(Binary::Max, U32, magnitude, counts);
        }
        let ascending = self.ascending(value);
        let rank = self.0.binary_with(Binary::Xor, U32, ascending, turn(combiner));
        let (is_nan, highest) =
            (self.0.compare(Comparison::NotEqual, F32, value, value), self.0.integer(U32, -1));
        self.0.select(is_nan, highest, rank)
    }

    /// The float that has `rank` in a maximum or a minimum.
    fn ranked(&mut self, combiner: Combiner, rank: Vector) -> Vector {
        let ascending = self.0.binary_with(Binary::Xor, U32, rank, turn(combiner));
        self.ascending(ascending)
    }

    /// Maps the bits of floats to signed integers of the same order, and back.
    fn ascending(&mut self, bits: Vector) -> Vector {
        let signs = self.0.binary_with(Binary::ShiftRight, I32, bits, 31);
        let low = self.0.binary_with(Binary::And, U32, signs, SIGN - 1);
        self.0.binary(Binary::Xor, U32, bits, low)
    }

    /// Beside an infinity or a NaN, the halves of a sum count the updates that may be positive and negative infinity.
    fn fixed(&mut self, value: Vector, rank: Vector) -> Vector {
        let (wide, scale) = (self.0.cast(F32, F64, value), self.scale(rank, 1));
        let scaled = self.0.binary(Binary::Mul, F64, wide, scale);
        let whole = self.0.unary(Unary::Round, F64, scaled);
        let (term, zero) = (self.0.cast(F64, I64, whole), self.0.integer(I64, 0));
        let negated = self.0.unary(Unary::Neg, F32, value);
        let [low, high] = [(value, 1), (negated, 1 << 32)].map(|(value, count)| {
            let (infinity, count) = (self.0.integer(U32, INFINITY), self.0.integer(I64, count));
            let is_less = self.0.compare(Comparison::Less, F32, value, infinity);
            self.0.select(is_less, zero, count)
        });
        let (counts, is_finite) = (self.0.binary(Binary::Or, I64, low, high), self.is_finite(rank));
        self.0.select(is_finite, term, counts)
    }

    /// `earlier` plus a `sum` in fixed point.
    fn add_fixed(&mut self, earlier: Vector, sum: Vector, rank: Vector) -> Vector {
        let (wide, scale) = (self.0.cast(I64, F64, sum), self.scale(rank, -1));
        let scaled = self.0.binary(Binary::Mul, F64, wide, scale);
        let zero = self.0.integer(U32, 0);
        let [positive, negative] = [(0, INFINITY), (32, INFINITY | SIGN)].map(|(shift, bits)| {
            let (half, infinity) = (
                self.0.binary_with(Binary::ShiftRight, U64, sum, shift),
                self.0.integer(U32, bits),
            );
            let count = self.0.cast(U64, U32, half);
            let is_absent = self.0.compare(Comparison::Equal, U32, count, zero);
            self.0.select(is_absent, zero, infinity)
        });
        let special = self.0.binary(Binary::Add, F32, positive, negative);
        let [special, earlier] = [special, earlier].map(|own| self.0.cast(F32, F64, own));
        let is_finite = self.is_finite(rank);
        let updates = self.0.select(is_finite, scaled, special);
        let total = self.0.binary(Binary::Add, F64, earlier, updates);
        self.0.cast(F64, F32, total)
    }

    /// The `F64` that brings a magnitude of `rank` just below `2^TERM_BITS`, to the `power` 1 or -1.
    fn scale(&mut self, rank: Vector, power: i64) -> Vector {
        let exponent = self.0.binary_with(Binary::ShiftRight, U32, rank, 23);
        let exponent = self.0.cast(U32, I64, exponent);
        let turned = self.0.binary_with(Binary::Mul, I64, exponent, -power);
        let biased = self.0.binary_with(Binary::Add, I64, turned, 1023 + power * (126 + TERM_BITS));
        self.0.binary_with(Binary::ShiftLeft, I64, biased, 52)
    }

    fn is_finite(&mut self, rank: Vector) -> Vector {
        let infinity = self.0.integer(U32, INFINITY);
        self.0.compare(Comparison::Less, U32, rank, infinity)
    }
}

/// What turns an ascending signed integer into an unsigned rank.
fn turn(combiner: Combiner) -> i64 {
    if combiner == Combiner::Max { SIGN } else { SIGN - 1 }
}
