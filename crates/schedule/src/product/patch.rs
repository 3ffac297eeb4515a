//! The part of an image that a tile's [windows](super::windows) cover, computed into scratch memory with its padding.
//!
//! The inner loop finds an element by adding the offset of its row or panel to that of its step of depth. Both come
//! from tables, so a patch can keep the order that its source has in memory.

use seamweld_fuse::{Affine, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{Address, Builder, DType, Pointer, Scalar};

use super::form::Form;
use super::multiply::Rows;
use super::pack::padded_row;
use super::windows::{Slide, Tap, Windows};
use crate::axes::{self, Axis, TILE_ROW};
use crate::tile::{Output, Place, Range, Span, Tile, is_transposed};

/// The rows or panels of one tile.
pub(super) struct Part<'w> {
    pub windows: &'w Windows,
    /// How many there are along the axis that is cut.
    parts: &'w Size,
    /// The position among the outer axes.
    outer: Scalar,
    /// The steps along the axis that is cut, and the most that there can be.
    units: Range,
    most_units: Size,
}

pub(super) struct Patch {
    pointer: Pointer,
    pub dtype: DType,
    /// The offset of an element is this, less `origin`.
    at: Affine,
    origin: Scalar,
    /// The offset of each step of depth.
    pub steps: Offsets,
}

/// A table of offsets in elements.
#[derive(Clone, Copy)]
pub(super) struct Offsets(Pointer);

/// An axis of a patch.
struct Line {
    /// Its extent is the room in the patch.
    axis: Axis,
    length: Scalar,
    /// The variables that move along it, with their steps.
    movers: Vec<(Variable, i64)>,
}

impl<'w> Part<'w> {
    /// Part `number`, where the axis that is cut has `parts`.
    pub fn new(tile: &mut Tile, windows: &'w Windows, number: Scalar, parts: &'w Size) -> Self {
        let ((outer, number), units) = (tile.divide(number, parts), windows.slides[0].units());
        let most_units = units.ceil_div(parts);
        Self { windows, parts, outer, units: tile.part(number, parts, &units), most_units }
    }

    /// Its place among all the rows or panels.
    pub fn range(&self, tile: &mut Tile) -> Range {
        let before = tile.times(self.outer, self.windows.slides[0].units());
        let (start, inner) =
            (tile.builder.add(before, self.units.start), self.windows.inner_units());
        Range { start: tile.times(start, &inner), length: tile.times(self.units.length, inner) }
    }

    pub fn rows(&self, tile: &mut Tile) -> Rows {
        let (units, inner) = (self.windows.slides[0].units(), self.windows.inner_units());
        let bounds = [self.parts, &self.windows.most_parts, &units]
            .map(|parts| units.floor_div(parts) * &inner);
        let fewest = bounds.iter().find_map(Size::as_constant).unwrap_or(1);
        Rows { range: self.range(tile), fewest, most: &self.most_units * inner }
    }

    /// Computes the elements that this part of `form` reads.
    pub fn stage(&self, tile: &mut Tile, form: &Form) -> Patch {
        let Windows { are_columns, outer, slides, .. } = self.windows;
        let (term, dtype) = (if *are_columns { form.rhs } else { form.lhs }, form.dtype.working());
        let lines = self.lines(tile, form, term);
        let (at, elements) = layout(&lines, dtype, *are_columns);
        let pointer = tile.allocate(&elements, dtype);
        // The inner loop reads whole panels, and stale bytes could be slow denormals.
        if *are_columns && form.column.extent.exact_div(&form.width().into()).is_none() {
            let (elements, zero) = (tile.size(&elements), tile.zero(dtype));
            tile.fill(pointer, elements, dtype, zero);
        }
        let origin = tile.scoped(|tile| {
            let start = tile.times(self.units.start, slides[0].grain);
            tile.bind_flat(outer, self.outer);
            tile.bind(slides[0].axis.variable, start);
            let origin = tile.value_of(&at);
            let pointer = tile.advance(pointer, origin, -(dtype.bytes() as i64));
            let output = Output::new(term, Place::new(pointer, at.clone(), dtype));
            compute(tile, &output, &Vec::from_iter(&lines));
            origin
        });
        let depth = axes::merge(tile.body, &form.depth, &[&at]);
        let range = tile.whole(&form.depth_count);
        let (span, zero) =
            (Span { axes: &depth, range, most: form.depth_count.clone() }, range.start);
        Patch { pointer, dtype, origin, steps: Offsets::of(tile, &at, zero, &span), at }
    }

    /// The axes of the patch, outermost first.
    fn lines(&self, tile: &mut Tile, form: &Form, term: TermId) -> Vec<Line> {
        let (body, slides) = (tile.body, &self.windows.slides);
        let first = &slides[0];
        let units = tile.builder.add(self.units.start, self.units.length);
        let [start, end] = [self.units.start, units].map(|units| tile.times(units, first.grain));
        let extent = tile.size(&first.axis.extent);
        let end = if first.grain == 1 { end } else { tile.builder.min(end, extent) };
        let length = tile.builder.sub(end, start);
        let mut lines = vec![Line::along(tile, first, length, &self.most_units)];
        for slide in &slides[1..] {
            let length = tile.size(&slide.axis.extent);
            lines.push(Line::along(tile, slide, length, &slide.units()));
        }
        let is_tap = |own: &Variable| {
            slides.iter().any(|slide| slide.tap.is_some_and(|tap| tap.variable == *own))
        };
        for variable in form.depth.iter().filter(|own| !is_tap(own)) {
            let axis = axes::merge(body, &[*variable], &[]).remove(0);
            lines.push(Line {
                length: tile.size(&axis.extent),
                axis,
                movers: vec![(*variable, 1)],
            });
        }
        let loads = axes::load_addresses(body, &axes::nest_terms(body, [term]), tile.symbol_count);
        let variables = Vec::from_iter(lines.iter().map(|line| line.axis.variable));
        let order = axes::in_memory_order(&variables, &loads, tile.symbol_count);
        lines.sort_by_key(|line| {
            let is_last = self.windows.are_columns && line.axis.variable == form.column.variable;
            (is_last, order.iter().position(|own| *own == line.axis.variable))
        });
        lines
    }
}

impl Line {
    /// The line under `length` positions of `slide`, which are at most `units`.
    fn along(tile: &mut Tile, slide: &Slide, length: Scalar, units: &Size) -> Self {
        let (variable, room) = (slide.axis.variable, units * slide.grain);
        let Some(Tap { variable: tap, size, stride, dilation }) = slide.tap else {
            let axis = Axis { extent: room, ..slide.axis.clone() };
            return Self { axis, length, movers: vec![(variable, 1)] };
        };
        let border = (size - 1) * dilation + 1 - stride;
        let (spread, extra) = (tile.times(length, stride), tile.builder.int(border));
        // Whichever of the two moves by one runs over the whole line, while the other stays.
        let runner = if stride == 1 { variable } else { tap };
        Self {
            axis: Axis { variable: runner, parts: vec![runner], extent: room * stride + border },
            length: tile.builder.add(spread, extra),
            movers: vec![(variable, stride), (tap, dilation)],
        }
    }

    fn span(&self, tile: &mut Tile) -> Span<'_> {
        let range = Range { start: tile.builder.int(0), length: self.length };
        Span { axes: std::slice::from_ref(&self.axis), range, most: self.axis.extent.clone() }
    }
}

/// The offset of an element in a patch of `lines`, and the size of that.
fn layout(lines: &[Line], dtype: DType, is_read_in_vectors: bool) -> (Affine, Size) {
    /// Lines of a multiple of this many bytes would crowd into a few sets of the L1 cache.
    const CROWDING_BYTES: i64 = 512;
    let (mut at, mut pitch) = (Affine::default(), Size::ONE);
    for (index, line) in lines.iter().rev().enumerate() {
        line.movers.iter().for_each(|(variable, step)| at.add_step(*variable, &pitch * *step));
        pitch = pitch * &line.axis.extent;
        let crowds = (&pitch * dtype.bytes() as i64).exact_div(&CROWDING_BYTES.into()).is_some();
        if index == 0 && (is_read_in_vectors || crowds) {
            pitch = padded_row(&pitch, dtype.bytes());
        }
    }
    (at, pitch)
}

/// Writes `output` at every point of `lines`, with the lanes along the last.
fn compute(tile: &mut Tile, output: &Output, lines: &[&Line]) {
    let (last, others) = lines.split_last().expect("a patch has a line");
    let terms = axes::nest_terms(tile.body, [output.value]);
    let is_staged = |line: &&Line| {
        let (body, column) = (tile.body, last.axis.variable);
        terms.iter().any(|id| is_transposed(body, *id, &line.axis, column, tile.symbol_count))
    };
    let mut others = others.to_vec();
    others.sort_by_key(is_staged);
    if let [outermost, inner @ ..] = &others[..]
        && !inner.is_empty()
    {
        return tile.count_up(outermost.length, 1, |tile, position| {
            tile.bind(outermost.axis.variable, position);
            compute(tile, output, &[inner, &[last]].concat());
        });
    }
    let rows = match others.first() {
        Some(line) => line.span(tile),
        None => Span { axes: &[], range: tile.whole(&Size::ONE), most: Size::ONE },
    };
    let columns = last.span(tile);
    tile.ragged_plane(std::slice::from_ref(output), &rows, &columns, &[], false);
}

impl Patch {
    /// The offset of each of the tile's `rows`.
    pub fn offsets_of_rows(&self, tile: &mut Tile, windows: &Windows, rows: &Rows) -> Offsets {
        let inner = windows.slides.iter().map(|slide| &slide.axis);
        let axes = Vec::from_iter(windows.outer.iter().chain(inner).cloned());
        let span = Span { axes: &axes, range: rows.range, most: rows.most.clone() };
        Offsets::of(tile, &self.at, self.origin, &span)
    }

    /// The element at `offset`.
    pub fn element(&self, tile: &mut Tile, offset: Scalar) -> Pointer {
        tile.advance(self.pointer, offset, self.dtype.bytes() as i64)
    }

    /// The first element of the panel that is bound, and starts at `column`.
    pub fn panel(&self, tile: &mut Tile, column: Scalar) -> Pointer {
        let line = tile.value_of(&self.at);
        let line = tile.builder.sub(line, self.origin);
        let offset = tile.builder.add(line, column);
        self.element(tile, offset)
    }
}

impl Offsets {
    /// `at - origin` at each point of `span`.
    fn of(tile: &mut Tile, at: &Affine, origin: Scalar, span: &Span) -> Self {
        const OFFSET: DType = DType::I32;
        // Each run ends in a whole vector, which the next one partly replaces.
        let pointer = tile.allocate(&(&span.most + tile.lanes()), OFFSET);
        tile.each_run(span.axes, span.range, |tile, variable, length| {
            let (step, lanes) = (tile.size(&at.step(variable)), tile.builder.lane_indices(OFFSET));
            tile.count_up(length, tile.lanes(), |tile, position| {
                tile.bind(variable, position);
                tile.bind(TILE_ROW, position);
                let (first, index) = (tile.value_of(at), tile.value_of(&TILE_ROW.into()));
                let builder = &mut tile.builder;
                let first = builder.sub(first, origin);
                let [first, step] = [first, step].map(|scalar| builder.splat(OFFSET, scalar));
                let offsets = builder.multiply_add(OFFSET, lanes, step, first);
                builder.store(
                    OFFSET,
                    Address { pointer, index: Some(index), offset: 0 },
                    offsets,
                    None,
                );
            });
        });
        Self(pointer)
    }

    /// The table from entry `first` on.
    pub fn from(self, tile: &mut Tile, first: Scalar) -> Self {
        Self(tile.advance(self.0, first, 4))
    }

    pub fn get(self, builder: &mut Builder, index: Scalar) -> Scalar {
        builder.load_scalar(DType::I32, Address { pointer: self.0, index: Some(index), offset: 0 })
    }
}
