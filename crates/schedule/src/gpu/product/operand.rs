//! Stages a block of an operand in scratch memory, in the layout that a dot reads.
//!
//! Plain memory is fetched by the card, or copied without passing through registers. Anything else is evaluated.

use std::iter::successors;

use seamweld_fuse::{Body, Operation, Term, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::block::{Fetch, LINE_BYTES, PIECE_BYTES, ViewAxis};
use seamweld_kernel::{Pointer, Scalar};

use super::form::{Method, Unit, source};
use super::grid::{Grid, Spot};
use crate::axes::{self, Axis, NO_VARIABLE};
use crate::gpu::facts::Facts;
use crate::gpu::space::{Space, ceil_div};
use crate::tile::{Place, Tile};

pub(super) const OUTER: usize = 0;
pub(super) const DEPTH: usize = 1;

pub(super) struct Operand {
    term: TermId,
    /// What the sums must be multiplied by.
    pub factor: f64,
    unit: Unit,
    /// The rows or columns, and the depth. Whichever runs along a line is counted in vectors.
    spaces: [Space; 2],
    pub is_transposed: bool,
    pub is_copied: bool,
    /// Memory runs along the rows or columns, and not along the depth.
    pub prefers_outer: bool,
    /// Memory is closer from one line to the next than along a line.
    is_down_lines: bool,
    /// Its axes from the innermost out, if the card can fetch it.
    view: Option<Vec<(Variable, Size)>>,
}

/// Which block of an operand to stage, and where.
pub(super) struct Block {
    /// The number of the block among the rows or columns, and along the depth.
    pub numbers: [Scalar; 2],
    pub size: [i64; 2],
    pub destination: Pointer,
    pub threads: i64,
    pub is_fetched: bool,
}

/// The axes of the load `id`: those of its two `sides`, and then its batches. Each has its length.
fn view(
    body: &Body,
    id: TermId,
    sides: [&[Axis]; 2],
    facts: &mut Facts,
) -> Option<Vec<(Variable, Size)>> {
    const MOST_AXES: usize = 5;
    const MOST_LENGTH: i64 = 1 << 30;
    let (Operation::Load { access, conditions, .. }, [[along], [across]]) =
        (&body.term(id).operation, sides)
    else {
        return None;
    };
    let batches = access
        .at
        .variables()
        .iter()
        .filter(|own| !along.parts.contains(own) && !across.parts.contains(own));
    let mut axes = Vec::from([along, across].map(|axis| (axis.variable, axis.extent.clone())));
    axes.extend(batches.map(|variable| (variable, body.extents[variable.0].clone())));
    let is_regular = |(variable, length): &(Variable, Size)| {
        let step = access.at.step(*variable);
        !step.is(0)
            && step.is_nonnegative()
            && facts.context.guards.at_most(length, &MOST_LENGTH.into())
    };
    (conditions.is_empty() && axes.len() <= MOST_AXES && axes.iter().all(is_regular))
        .then_some(axes)
}

/// How many elements along `axis` can be copied at a time, if `term` is plain memory. Single ones may lie anywhere.
fn copied_width(term: &Term, unit: Unit, axis: &Axis, widest: i64, facts: &Facts) -> Option<i64> {
    const FEWEST_BYTES: i64 = 4;
    let Operation::Load { access, conditions, .. } = &term.operation else { return None };
    let is_in_runs = conditions.iter().all(|condition| condition.step(axis.variable).is(0));
    let is_plain = term.dtype == unit.dtype && access.lookups.is_empty();
    successors(Some(widest), |width| Some(width / 2))
        .take_while(|width| is_plain && width * unit.dtype.bytes() as i64 >= FEWEST_BYTES)
        .find(|width| {
            (*width == 1) || (is_in_runs && facts.is_aligned(&access.at, axis.variable, *width))
        })
}

impl Operand {
    /// The operand `id`, whose rows or columns and whose depth count these `variables`.
    pub fn new(
        body: &Body,
        id: TermId,
        variables: [&[Variable]; 2],
        unit: Unit,
        facts: &mut Facts,
    ) -> Self {
        let (term, factor) = Some(source(body, id))
            .filter(|(term, _)| body.term(*term).dtype == unit.dtype)
            .unwrap_or((id, 1.0));
        let terms = axes::nest_terms(body, [term]);
        let (affines, loads) = (
            axes::affines_of(body, &terms),
            axes::load_addresses(body, &terms, facts.symbol_count()),
        );
        let sides = variables.map(|variables| axes::merge(body, variables, &affines));
        let is_contiguous = |side: usize| {
            loads
                .first()
                .zip(sides[side].last())
                .is_some_and(|(at, axis)| at.step(axis.variable).is(1))
        };
        let prefers_outer = is_contiguous(OUTER) && !is_contiguous(DEPTH);
        // Only the starts of the lines need be aligned, since a fetch knows where they end.
        let may_fetch = |side: usize, facts: &Facts| {
            let width = |axis| copied_width(body.term(term), unit, axis, unit.lanes(), facts);
            sides[side].last().and_then(width) == Some(unit.lanes())
                && (unit.has_tensor_cores() || unit.method == Method::Doubles)
                && facts.gpu.has_fetches
        };
        let is_transposed = prefers_outer
            && (unit.method != Method::Dots
                || (unit.dtype.is_half()
                    && (facts.width(&sides[OUTER], unit.lanes()) > 1 || may_fetch(OUTER, facts))));
        let along = if is_transposed { OUTER } else { DEPTH };
        let widest = facts.width(&sides[along], unit.lanes());
        let copied = sides[along]
            .last()
            .and_then(|axis| copied_width(body.term(term), unit, axis, widest, facts));
        let (is_copied, width) = (copied.is_some(), copied.unwrap_or(widest));
        // The windows of a convolution with few channels are short runs, but neighbouring windows are close.
        let is_window = width == 1 && sides[DEPTH].len() > 1;
        let is_down_lines = (prefers_outer || is_window) && !is_transposed;
        let view = may_fetch(along, facts)
            .then(|| view(body, term, [&sides[along], &sides[1 - along]], facts))
            .flatten();
        let mut spaces = sides.map(|axes| Space::new(axes, 1));
        spaces[along].width = width;
        Self {
            term,
            factor,
            unit,
            spaces,
            is_transposed,
            is_copied,
            prefers_outer,
            is_down_lines,
            view,
        }
    }

    pub fn can_be_fetched(&self) -> bool {
        self.view.is_some()
    }

    /// The fewest rows or columns that a dot can take of it.
    pub fn granule(&self) -> i64 {
        if self.is_transposed { self.unit.line() } else { 4 * self.unit.lanes() }
    }

    /// The scratch memory of a block with this many rows or columns, and up to a line of depth.
    pub fn bytes(outer: i64) -> i64 {
        (outer * LINE_BYTES as i64).max(1024)
    }

    pub fn stage(&self, tile: &mut Tile, block: &Block) {
        let along = if self.is_transposed { OUTER } else { DEPTH };
        if let Some(view) = self.view.as_ref().filter(|_| block.is_fetched) {
            return self.fetch(tile, block, view, along);
        }
        let size = [block.size[1 - along], block.size[along] / self.spaces[along].width];
        // Single elements that pass through registers wait for memory unless many are loaded together.
        let together = if !self.is_copied && self.spaces[along].width == 1 { 32 } else { 8 };
        Grid::new(size, block.threads, self.is_down_lines).each(tile, together, |tile, spots| {
            if self.is_copied {
                return spots
                    .iter()
                    .for_each(|spot| tile.scoped(|tile| self.copy(tile, block, spot)));
            }
            let evaluate = |tile: &mut Tile, spot: &Spot| {
                let numbers = self.numbers(tile, block, spot);
                let points = [OUTER, DEPTH].map(|side| {
                    let granule = self.points(block, spot, tile, side);
                    self.spaces[side].point(tile, numbers[side], granule)
                });
                let chunk = [OUTER, DEPTH]
                    .map(|side| self.spaces[side].bind(tile, points[side].number))[along];
                let (value, zero) = (tile.vector(self.term, chunk), tile.zero(self.unit.dtype));
                (tile.either(points[DEPTH].exists, value, zero), chunk.tail)
            };
            let values: Vec<_> =
                spots.iter().map(|spot| tile.scoped(|tile| evaluate(tile, spot))).collect();
            for (spot, (value, lanes)) in spots.iter().zip(values) {
                let destination = self.destination(tile, block, spot);
                tile.when(spot.exists, |tile| {
                    tile.builder.store(self.unit.dtype, destination.into(), value, lanes)
                });
            }
        });
    }

    /// A transposed block is fetched a panel at a time.
    fn fetch(&self, tile: &mut Tile, block: &Block, view: &[(Variable, Size)], along: usize) {
        let Operation::Load { slot, access, .. } = &tile.body.term(self.term).operation else {
            unreachable!("only a load has a view")
        };
        let (bytes, line) = (self.unit.dtype.bytes() as i64, self.unit.line());
        let axis = |(index, (variable, length)): (usize, &(Variable, Size))| ViewAxis {
            position: match [along, 1 - along].get(index) {
                Some(&side) => tile.times(block.numbers[side], block.size[side]),
                None => tile.value_of(&(*variable).into()),
            },
            length: tile.size(length),
            step: tile.size(&(access.at.step(*variable) * bytes)),
        };
        let mut axes: Vec<_> = view.iter().enumerate().map(axis).collect();
        let source = (tile.slot(*slot), tile.size(&(&access.at.offset * bytes)));
        let (panels, lines) = if self.is_transposed {
            (ceil_div(block.size[OUTER], line), line)
        } else {
            (1, block.size[OUTER])
        };
        let fetch = Fetch { element_bytes: bytes as u8, lines: lines as u16 };
        for panel in 0..panels {
            let destination =
                super::matrix::offset(tile, block.destination, panel * Self::bytes(lines));
            tile.builder.fetch(fetch, destination, source, &axes);
            axes[0].position = tile.plus(axes[0].position, line);
        }
    }

    fn copy(&self, tile: &mut Tile, block: &Block, spot: &Spot) {
        let Operation::Load { slot, access, conditions } = &tile.body.term(self.term).operation
        else {
            unreachable!("only a load is copied")
        };
        let mut is_read = tile.builder.int(1);
        for (side, number) in self.numbers(tile, block, spot).into_iter().enumerate() {
            let granule = self.points(block, spot, tile, side);
            let exists = self.spaces[side].point(tile, number, granule).exists;
            is_read = tile.builder.and(is_read, exists);
            self.spaces[side].bind(tile, number);
        }
        let holds = tile.holds(conditions);
        let is_read = tile.builder.and(is_read, holds);
        let place = Place::new(tile.slot(*slot), access.at.clone(), self.unit.dtype);
        let source = tile.address(&place, NO_VARIABLE);
        let (source, destination) =
            (tile.pointer_to(source, self.unit.dtype), self.destination(tile, block, spot));
        let width = self.spaces[if self.is_transposed { OUTER } else { DEPTH }].width;
        let bytes = width as usize * self.unit.dtype.bytes();
        tile.when(spot.exists, |tile| tile.builder.copy(bytes, destination, source, is_read));
    }

    /// What the numbers of the points on one side run up to a multiple of. A thread without a spot is
    /// outside its block, and so may be past the end whatever that is a multiple of.
    fn points(&self, block: &Block, spot: &Spot, tile: &Tile, side: usize) -> i64 {
        if tile.builder.known(spot.exists) == Some(1) {
            block.size[side] / self.spaces[side].width
        } else {
            i64::MAX
        }
    }

    /// The point of each space that belongs at `spot`.
    fn numbers(&self, tile: &mut Tile, block: &Block, spot: &Spot) -> [Scalar; 2] {
        let within =
            if self.is_transposed { [spot.point, spot.line] } else { [spot.line, spot.point] };
        [OUTER, DEPTH].map(|side| {
            let (position, width) = (within[side], self.spaces[side].width);
            tile.join(block.numbers[side], block.size[side] / width, position)
        })
    }

    fn destination(&self, tile: &mut Tile, block: &Block, spot: &Spot) -> Pointer {
        let width = self.spaces[if self.is_transposed { OUTER } else { DEPTH }].width;
        // Squares read along such lines, so these need no panels and no shuffling.
        if self.is_transposed && self.unit.has_squares() {
            let place = tile.times(spot.point, width);
            let place = tile.join(spot.line, block.size[OUTER], place);
            return tile.advance(block.destination, place, self.unit.dtype.bytes() as i64);
        }
        let (piece, within) = tile.split(spot.point, self.unit.lanes() / width);
        let (panel, piece) = tile.split(piece, (LINE_BYTES / PIECE_BYTES) as i64);
        let piece = tile.builder.xor(piece, spot.phase);
        let line = if self.is_transposed {
            tile.join(panel, self.unit.line(), spot.line)
        } else {
            spot.line
        };
        let offset = tile.times(within, width * self.unit.dtype.bytes() as i64);
        let offset = tile.join(piece, PIECE_BYTES as i64, offset);
        let offset = tile.join(line, LINE_BYTES as i64, offset);
        tile.builder.advance(block.destination, offset)
    }
}
