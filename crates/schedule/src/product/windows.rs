//! An operand whose windows overlap, as a convolution's do, and how it is cut into tiles.
//!
//! Along an axis that slides, an element depends only on `position * stride + tap * dilation`. So a tile computes
//! each once, as a [patch](super::patch) of the image, and not once for each tap.

use seamweld_fuse::{Affine, Body, Operation, TermId, Variable, typical};
use seamweld_graph::Size;

use super::form::Form;
use super::tiling::FEWEST_ROWS;
use crate::Context;
use crate::axes::{self, Axis};

/// The positions of a tile. More would spare little of the border that neighbouring patches both compute.
const MOST_POSITIONS: i64 = 512;

pub(super) struct Windows {
    /// Whether they are the second operand, and so make the columns.
    pub are_columns: bool,
    /// The axes on which a tile has one position.
    pub outer: Vec<Axis>,
    /// A tile has a part of the first of these, and the whole of the others.
    pub slides: Vec<Slide>,
    /// How many parts there must be for a patch to stay in the cache.
    pub fewest_parts: Size,
    /// How many there can be before they get too small.
    pub most_parts: Size,
}

/// An axis of the rows or the columns.
pub(super) struct Slide {
    pub axis: Axis,
    /// The positions that go together: those of a panel, or else one.
    pub grain: i64,
    pub tap: Option<Tap>,
}

/// A variable of the depth that moves through the image as a slide does. Its stride or its dilation is one.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub variable: Variable,
    pub size: i64,
    pub stride: i64,
    pub dilation: i64,
}

impl Windows {
    pub fn find(body: &Body, form: &Form, context: &mut Context) -> Option<Self> {
        let is_plain = form.scores.is_none() && form.lhs_in_place.is_none();
        let rows = is_plain.then(|| Self::of_operand(body, form, false, context)).flatten();
        rows.or_else(|| {
            let is_packed_by_tiles = form.scores.is_none() && !form.has_weights(body);
            is_packed_by_tiles.then(|| Self::of_operand(body, form, true, context))?
        })
    }

    fn of_operand(
        body: &Body,
        form: &Form,
        are_columns: bool,
        context: &mut Context,
    ) -> Option<Self> {
        let mut slides = slides(body, form, are_columns)?;
        let symbol_count = context.guards.hints().len();
        let overlaps = slides.iter().filter_map(|slide| slide.tap).map(|tap| tap.size / tap.stride);
        let bytes_a_position = typical(&form.depth_count, symbol_count) / overlaps.product::<i64>()
            * form.dtype.working().bytes() as i64;
        let fitting = context.machine.l2_bytes as i64 / 4 / bytes_a_position.max(1);
        // Panels would be packed a block at a time, however deep they are.
        if are_columns && 4 * fitting < form.width() {
            return None;
        }
        let positions = Size::from(fitting.clamp(3 * FEWEST_ROWS, MOST_POSITIONS));
        let positions = context.machine.tuning.candidate.resize(positions).as_constant()?;
        let outer = slides.drain(..cut(&slides, positions)).map(|slide| slide.axis).collect();

        let (units, unit) = (slides[0].units(), positions_of(&slides[1..]) * slides[0].grain);
        let most_units = Size::from(positions).floor_div(&unit).maximum(1).minimum(&units);
        let length = typical(&most_units, symbol_count) * slides[0].grain;
        slides[0].tap.take_if(|tap| !tap.overlaps(length));
        let fewest_parts = units.ceil_div(most_units);
        let most_parts = (&units * unit).floor_div(FEWEST_ROWS).minimum(units);
        let most_parts = most_parts.maximum(&fewest_parts);
        let windows = Self { are_columns, outer, slides, fewest_parts, most_parts };
        (windows.slides.iter().any(|slide| slide.tap.is_some())
            && windows.has_short_offsets(form, context))
        .then_some(windows)
    }

    /// Whether 32 bits reach all of a patch. It is no larger than its windows, but for the padding of its lines.
    fn has_short_offsets(&self, form: &Form, context: &mut Context) -> bool {
        let positions = positions_of(&self.slides[1..]).maximum(16 * MOST_POSITIONS);
        context.guards.less(&(positions * &form.depth_count), &(1 << 29).into())
    }

    /// The rows or panels for each step along the axis that is cut.
    pub fn inner_units(&self) -> Size {
        self.slides[1..].iter().map(Slide::units).product()
    }
}

impl Slide {
    pub fn units(&self) -> Size {
        self.axis.extent.ceil_div(self.grain)
    }
}

impl Tap {
    /// Whether a line of a patch with `length` positions is shorter than their windows side by side.
    fn overlaps(&self, length: i64) -> bool {
        self.stride < self.size && self.dilation < length
    }
}

fn positions_of(slides: &[Slide]) -> Size {
    slides.iter().map(|slide| slide.units() * slide.grain).product()
}

/// The axes of an operand, if it is elementwise work on loads at affine addresses.
fn slides(body: &Body, form: &Form, are_columns: bool) -> Option<Vec<Slide>> {
    let terms = axes::nest_terms(body, [if are_columns { form.rhs } else { form.lhs }]);
    let is_pointwise = |id: &TermId| {
        !matches!(body.term(*id).operation, Operation::Reduce(_) | Operation::Lookup { .. })
    };
    if !terms.iter().all(is_pointwise) {
        return None;
    }
    let affines = axes::affines_of(body, &terms);
    let axes = match are_columns {
        true => [&form.outer_columns[..], std::slice::from_ref(&form.column)].concat(),
        false => axes::merge(body, &form.rows, &affines),
    };
    let (mut free, mut slides) = (form.depth.clone(), Vec::new());
    for axis in axes {
        let is_column = are_columns && axis.variable == form.column.variable;
        let length = axis.extent.as_constant().unwrap_or(i64::MAX);
        // A vector of columns must be contiguous.
        let suits = |tap: &Tap| tap.overlaps(length) && (tap.stride == 1 || !is_column);
        let tap = free.iter().filter_map(|own| tap(body, &axis, *own, &affines)).find(suits);
        free.retain(|own| tap.is_none_or(|tap| tap.variable != *own));
        slides.push(Slide { axis, grain: if is_column { form.width() } else { 1 }, tap });
    }
    (!slides.is_empty()).then_some(slides)
}

/// `variable` as a tap of `axis`, if the two move each of `affines` in the same proportion.
fn tap(body: &Body, axis: &Axis, variable: Variable, affines: &[&Affine]) -> Option<Tap> {
    let steps = |affine: &&Affine| (affine.step(axis.variable), affine.step(variable));
    let (along, within) =
        affines.iter().map(steps).find(|(along, within)| !along.is(0) && !within.is(0))?;
    let ratio = |a: &Size, b: &Size| a.exact_div(b)?.as_constant().filter(|ratio| *ratio > 0);
    let (stride, dilation) = match ratio(&along, &within) {
        Some(stride) => (stride, 1),
        None => (1, ratio(&within, &along)?),
    };
    let size = body.extents[variable.0].as_constant()?;
    let agrees = |(along, within): (Size, Size)| along * dilation == within * stride;
    affines.iter().map(steps).all(agrees).then_some(Tap { variable, size, stride, dilation })
}

/// The outermost axis of which a tile of about `positions` can take whole steps. An open width counts as small only
/// in an image, since a signal may be of any length.
fn cut(slides: &[Slide], positions: i64) -> usize {
    let fits = |axis: &usize| match positions_of(&slides[axis + 1..]).as_constant() {
        Some(inner) => inner <= 2 * positions,
        None => axis + 2 == slides.len() && slides[*axis].tap.is_some(),
    };
    (0..slides.len()).find(fits).expect("nothing lies within the last axis")
}
