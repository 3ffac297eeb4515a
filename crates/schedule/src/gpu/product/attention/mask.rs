//! The masks of attention, and a summary of them that lets a tile pass over keys.
//!
//! A launch ahead of attention finds, for each row, the keys that can have a weight and those that the masks
//! leave as they are. A tile skips the blocks of keys outside the first, and evaluates no mask in the second.
//! A NaN or an infinity would survive a weight of zero, so other launches search the values for one, and the keys
//! under an added mask. A tile whose batch has any skips nothing.

use seamweld_fuse::{Affine, Body, Nest, Operation, Store, Term, TermId, Variable, Variables};
use seamweld_graph::Size;
use seamweld_kernel::block::WARP;
use seamweld_kernel::{Address, Binary, Combiner, Comparison, DType, Scalar, Unary, Vector};

use crate::axes::{self, NO_VARIABLE};
use crate::gpu::product::form::Form;
use crate::gpu::space::Space;
use crate::terms::{access, constant, is_lookup, literal, push, push_over};
use crate::tile::{Place, Tile};

/// No finite score changes a number this low.
const SWAMPING: f64 = -1e38;
/// The numbers in the summary of a row. Several rows are summarised by the maximum of each.
const FIELDS: i64 = 4;
const I32: DType = DType::I32;

/// Logits as masks that are applied to something else.
pub(super) struct Masks {
    list: Vec<Mask>,
    /// What they are applied to.
    pub inner: TermId,
    /// The factor above zero that makes the scores `inner`, if that is all it takes.
    pub scale: Option<f64>,
}

/// A term that does not depend on the scores.
#[derive(Clone, Copy)]
enum Mask {
    Added(TermId),
    /// Where it has the other value, something swamping replaces the score.
    Keeps(TermId, bool),
}

/// What launches ahead of attention have found.
pub(super) struct Summary {
    /// The load of a row's fields.
    pub rows: TermId,
    pub searches: Vec<Search>,
}

/// For each batch and each element of a head, whether some key has a NaN or an infinity there.
pub(super) struct Search {
    /// The load of a batch's first flag.
    pub load: TermId,
    width: i64,
}

/// What the rows of a tile have in common.
pub(super) struct Reach {
    /// No key outside these has a weight.
    pub first: Scalar,
    pub end: Scalar,
    /// The masks change nothing before this key.
    pub plain_end: Scalar,
}

fn is_widening(body: &Body, term: &Term) -> bool {
    (&term.operation, term.dtype) == (&Operation::Cast, DType::F32)
        && body.term(term.operands[0]).dtype.is_float()
}

/// What `scores` must be multiplied by to give `id`.
fn scale(body: &Body, id: TermId, scores: TermId) -> Option<f64> {
    let term = body.term(id);
    let (inner, factor) = match (&term.operation, &term.operands[..]) {
        _ if id == scores => return Some(1.0),
        (_, &[inner]) if is_widening(body, term) => (inner, 1.0),
        (Operation::Binary(Binary::Mul), &[a, b]) => {
            literal(body, b).map(|factor| (a, factor)).or_else(|| Some((b, literal(body, a)?)))?
        }
        (Operation::Binary(Binary::Div), &[a, b]) => (a, 1.0 / literal(body, b)?),
        _ => return None,
    };
    Some(factor * scale(body, inner, scores)?).filter(|factor| (1e-9..1e9).contains(factor))
}

impl Masks {
    pub fn find(body: &Body, logits: TermId, scores: TermId) -> Self {
        let is_free = |id: TermId| !axes::nest_terms(body, [id]).contains(&scores);
        let swamps = |id: TermId| literal(body, id).is_some_and(|value| value <= SWAMPING);
        let (mut inner, mut list) = (logits, Vec::new());
        loop {
            let term = body.term(inner);
            let (mask, next) = match (&term.operation, &term.operands[..]) {
                (_, &[next]) if is_widening(body, term) => (None, next),
                (Operation::Binary(Binary::Add), &[a, b]) if is_free(b) => {
                    (Some(Mask::Added(b)), a)
                }
                (Operation::Binary(Binary::Add), &[a, b]) if is_free(a) => {
                    (Some(Mask::Added(a)), b)
                }
                (Operation::Select, &[by, a, b]) if is_free(by) && (swamps(a) || swamps(b)) => {
                    (Some(Mask::Keeps(by, swamps(b))), if swamps(b) { a } else { b })
                }
                _ => return Self { list, inner, scale: scale(body, inner, scores) },
            };
            list.extend(mask);
            inner = next;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether a masked score that is not finite still shows in the result.
    pub fn is_any_added(&self) -> bool {
        self.list.iter().any(|mask| matches!(mask, Mask::Added(_)))
    }

    /// Gives `body` a new slot with the summary of each row. Returns the term that loads it, the body that
    /// writes it, and its size.
    pub fn summarise(&self, body: &mut Body, form: &Form) -> Option<(TermId, Body, Size)> {
        let sources = axes::nest_terms(body, self.list.iter().map(|mask| mask.term()));
        let used: Variables =
            sources.iter().flat_map(|id| body.term(*id).variables.iter()).collect();
        let is_checked = |id: &TermId| is_lookup(body, *id);
        if !used.meets(form.depth.iter().collect()) || sources.iter().any(is_checked) {
            return None;
        }
        let mut outer = [&form.batch[..], &form.rows].concat();
        outer.retain(|variable| used.contains(*variable));
        let (slot, mut at) = (body.fixed_slots.len(), Affine::default());
        at.add_scaled(&axes::flat(body, &outer), &FIELDS.into());
        body.fixed_slots.push(false);

        let mut writer = body.clone();
        let fields = self.fields(&mut writer, form, outer.iter().collect());
        let store = |(field, value): (i64, TermId)| Store {
            slot,
            access: access(at.shifted(&field.into())),
            value,
            combiner: None,
        };
        writer.stores = (0..).zip(fields).map(store).collect();
        let load = Operation::Load { slot, access: access(at), conditions: Vec::new() };
        let load = push_over(body, load, &[], I32, outer.iter().collect());
        let bytes = body.count(&outer) * FIELDS * I32.bytes() as i64;
        writer.nest = Nest::Rows { outer, inner: form.depth.clone() };
        Some((load, writer, bytes))
    }

    /// The end of the keys with a weight; how far their start, and the first key that is changed, are from the
    /// end of all; and the first field negated, which is zero if no key stands out.
    fn fields(&self, body: &mut Body, form: &Form, outer: Variables) -> [TermId; FIELDS as usize] {
        let join = |body: &mut Body, op, tests: Vec<TermId>| {
            let all = tests
                .into_iter()
                .reduce(|a, b| push(body, Operation::Binary(op), &[a, b], DType::Bool));
            all.expect("there is a mask")
        };
        let (hides, changes) = self.list.iter().map(|mask| mask.tests(body)).unzip();
        let (is_hidden, is_changed) =
            (join(body, Binary::Or, hides), join(body, Binary::Or, changes));
        let is_live = push(body, Operation::Unary(Unary::Not), &[is_hidden], DType::Bool);
        let (key, keys) = (axes::flat(body, &form.depth), form.depth.iter().collect());
        let [through, from] = [key.shifted(&Size::ONE), key.distance_to(body.count(&form.depth))]
            .map(|at| push_over(body, Operation::Index(access(at)), &[], I32, keys));
        let zero = constant(body, I32, 0.0);
        let [end, start, changed] =
            [(is_live, through), (is_live, from), (is_changed, from)].map(|(test, count)| {
                let counted = push(body, Operation::Select, &[test, count, zero], I32);
                push_over(body, Operation::Reduce(Combiner::Max), &[counted], I32, outer)
            });
        [end, start, changed, push(body, Operation::Unary(Unary::Neg), &[end], I32)]
    }
}

impl Search {
    /// Gives `body` a new slot for the search of `operand`, whose `width` is constant. Also returns the body that
    /// writes the slot, and its size.
    pub fn new(
        body: &mut Body,
        form: &Form,
        operand: TermId,
        width: &[Variable],
    ) -> (Self, Body, Size) {
        let Term { dtype, variables, .. } = *body.term(operand);
        let batch = form.batch.iter().filter(|variable| variables.contains(**variable));
        let outer = Vec::from_iter(batch.chain(width).copied());
        let (slot, mut start) = (body.fixed_slots.len(), Affine::default());
        start
            .add_scaled(&axes::flat(body, &outer[..outer.len() - width.len()]), &body.count(width));
        body.fixed_slots.push(false);

        let mut writer = body.clone();
        let [infinity, clean, spoiled] = [(dtype, f64::INFINITY), (I32, 0.0), (I32, 1.0)]
            .map(|(dtype, value)| constant(&mut writer, dtype, value));
        let size = push(&mut writer, Operation::Unary(Unary::Abs), &[operand], dtype);
        let is_finite =
            push(&mut writer, Operation::Compare(Comparison::Less), &[size, infinity], DType::Bool);
        let flag = push(&mut writer, Operation::Select, &[is_finite, clean, spoiled], I32);
        let value = push_over(
            &mut writer,
            Operation::Reduce(Combiner::Max),
            &[flag],
            I32,
            outer.iter().collect(),
        );
        writer.stores =
            vec![Store { slot, access: access(axes::flat(body, &outer)), value, combiner: None }];
        let (variables, bytes) = (start.variables(), body.count(&outer) * I32.bytes() as i64);
        let load = Operation::Load { slot, access: access(start), conditions: Vec::new() };
        let search = Self {
            load: push_over(body, load, &[], I32, variables),
            width: body.count(width).as_constant().expect("attention has heads of a known size"),
        };
        writer.nest = Nest::Rows { outer, inner: form.depth.clone() };
        (search, writer, bytes)
    }

    /// Not zero in some thread of each warp, if the tile's batch has a NaN or an infinity.
    fn findings(&self, tile: &mut Tile, lane: Scalar) -> Vec<Vector> {
        let (place, last) = (place_of(tile, self.load), tile.builder.int(self.width - 1));
        let start = tile.address(&place, NO_VARIABLE);
        let pointer = tile.pointer_to(start, I32);
        let load = |distance: i64| {
            let index = tile.plus(lane, distance);
            let index = Some(tile.builder.min(index, last));
            tile.builder.load_splat(I32, Address { pointer, index, offset: 0 })
        };
        (0..self.width).step_by(WARP).map(load).collect()
    }
}

fn place_of(tile: &mut Tile, load: TermId) -> Place {
    let Operation::Load { slot, access, .. } = &tile.body.term(load).operation else {
        unreachable!("it is stored")
    };
    Place::new(tile.slot(*slot), access.at.clone(), I32)
}

impl Mask {
    fn term(self) -> TermId {
        let (Self::Added(term) | Self::Keeps(term, _)) = self;
        term
    }

    /// Whether it hides a score, and whether it changes one.
    fn tests(self, body: &mut Body) -> (TermId, TermId) {
        let hides = match self {
            Self::Keeps(term, false) => term,
            Self::Keeps(term, true) => {
                push(body, Operation::Unary(Unary::Not), &[term], DType::Bool)
            }
            Self::Added(term) => {
                let tests = [(Comparison::LessOrEqual, SWAMPING), (Comparison::NotEqual, 0.0)];
                let tests = tests.map(|(comparison, value)| {
                    let value = constant(body, body.term(term).dtype, value);
                    push(body, Operation::Compare(comparison), &[term, value], DType::Bool)
                });
                return tests.into();
            }
        };
        (hides, hides)
    }
}

impl Reach {
    /// Combines the `summary` of `height` rows from block `number` on. Each warp does so by itself.
    pub fn load(
        tile: &mut Tile,
        summary: &Summary,
        rows: &Space,
        number: Scalar,
        height: i64,
        keys: Scalar,
    ) -> Self {
        let (place, variables) =
            (place_of(tile, summary.rows), tile.body.term(summary.rows).variables);
        let count = if variables.meets(axes::variables(&rows.axes)) { height } else { 1 };
        let (thread, zero, fields) =
            (tile.builder.thread(), tile.builder.int(0), tile.builder.int(FIELDS));
        let ((_, lane), lanes) =
            (tile.split(thread, WARP as i64), tile.builder.lanes_between(zero, fields));
        let first_row = tile.join(number, height, lane);
        let load = |tile: &mut Tile, distance: i64| {
            let row = tile.plus(first_row, distance);
            let row = rows.point(tile, row, height).number;
            rows.bind(tile, row);
            let address = tile.address(&place, NO_VARIABLE);
            tile.builder.load(I32, address, Some(lanes))
        };
        let own = (0..count).step_by(WARP).map(|distance| tile.scoped(|tile| load(tile, distance)));
        let own = own
            .collect::<Vec<_>>()
            .into_iter()
            .reduce(|a, b| tile.builder.binary(Binary::Max, I32, a, b));
        let findings = summary.searches.iter().flat_map(|search| search.findings(tile, lane));
        let found = findings
            .collect::<Vec<_>>()
            .into_iter()
            .reduce(|a, b| tile.builder.binary(Binary::Or, I32, a, b));
        let found = tile.builder.first_lane(I32, found.expect("the values are searched"));
        let is_spoiled = tile.builder.ballot(found);
        let threads = (count.min(WARP as i64), 1);
        let all = tile.across_threads(Combiner::Max, I32, own.expect("a tile has a row"), threads);

        // From one thread, so that the assembler knows the loop over keys to be the same for the whole warp.
        let all = tile.builder.exchange(all, zero);
        let (lanes, builder) = (tile.lanes() as usize, &mut tile.builder);
        let [end, start, changed, least_end] = [0, 1, 2, 3].map(|field| {
            let field = builder.shuffle(all, all, &vec![field; lanes]);
            builder.first_lane(I32, field)
        });
        // In a row that is hidden throughout, every key may have a weight.
        let (is_hidden, first) = (builder.equal(least_end, zero), builder.sub(keys, start));
        let is_spoiled = builder.less(zero, is_spoiled);
        let is_whole = builder.or(is_hidden, is_spoiled);
        Self {
            first: builder.choose(is_whole, zero, first),
            end: builder.choose(is_whole, keys, end),
            plain_end: builder.sub(keys, changed),
        }
    }
}
