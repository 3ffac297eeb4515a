//! Products of matrices.
//!
//! Vectors run down the columns of `c`. A block of `a` is packed into panels that stay in the L2 cache, and `b` goes
//! past it, read in place if its columns are contiguous. Thin products pack nothing.

use std::ops::Range;

use seamweld_device::Topology;

use super::code::target;
use super::pack::pack;
use super::tiles::{Tiles, tile_height};
use super::{Cpu, Temporary, even_size, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::tile::{Prefetch, Words};
use crate::operand::Band;
use crate::{Element, Number, Operand, View};

/// The bytes of real multiply-adds that a thread should have for its help to pay: some ten microseconds.
pub(super) const WORK_FOR_A_THREAD: usize = 1 << 20;
/// The most of `b` that is packed at once.
const PACKED_BYTES: usize = 4 << 20;

/// The depth of a packed block. It is a constant, because it decides the order of the sums.
const BLOCK_DEPTH: usize = 384;
/// A tile of so little depth is done before what it prefetched would arrive.
const MOST_SHALLOW_STEPS: usize = 16;
/// With rows of `b` this short, `a` is streamed in place, in blocks of these rows and this depth.
const MOST_THIN_BYTES: usize = 512;
const THIN_BLOCK: [usize; 2] = [2048, 96];
/// An `a` of so few bytes stays in the caches as it lies. It is packed only to meet more than so many columns.
pub(super) const MOST_UNPACKED_BYTES: usize = 64 << 10;
const MOST_UNPACKED_COLUMNS: usize = 128;
/// With so few columns, a row-major `a` is not packed: the transposed product is done instead.
const MOST_TURNED_COLUMNS: usize = 128;
/// A row of a block whose vectors run along the depth, and all of it.
const DOTTED_BLOCK_BYTES: [usize; 2] = [4 << 10, 32 << 10];

/// `c = alpha a b + beta c` within a band.
#[derive(Clone, Copy)]
struct Job {
    alpha: Number,
    a: Operand,
    b: Operand,
    beta: Number,
    c: View,
    band: Band,
    words: Words,
}

/// The work of a product, in the unit of [`WORK_FOR_A_THREAD`].
#[inline]
pub(super) fn work(element: Element, [rows, columns]: [usize; 2], depth: usize) -> usize {
    (rows * columns).saturating_mul(depth * element.bytes() * element.parts())
}

/// Whether `c` has so few rows that its transpose is sooner made, from the contiguous rows of `b`.
#[inline(always)]
pub(super) fn fills_lanes_turned(b: &View, c: &View) -> bool {
    b.column_step == 1 && c.rows * c.element.parts() <= 16 && c.columns >= 64 && b.rows >= 16
}

impl Cpu {
    pub(super) fn multiply_large(
        self,
        band: Band,
        alpha: Number,
        [a, b]: [&Operand; 2],
        beta: Number,
        c: View,
    ) {
        let mut job = Job { alpha, a: *a, b: *b, beta, c, band, words: Words::Plain };
        if let Some([a, b]) = self.in_pairs([a, b]) {
            return self.run_turned(Job {
                a: a.view.into(),
                b: b.view.t().into(),
                words: Words::Pairs,
                ..job
            });
        }
        if c.is_conjugated {
            let (alpha, beta, c) = (alpha.conj(), beta.conj(), c.conj());
            job = Job { alpha, a: a.conj_if(true), b: b.conj_if(true), beta, c, ..job };
        }
        self.run_turned(job);
    }

    /// `c = a b` for words of unsigned and of signed bytes. `c` has contiguous columns, and takes `i32`.
    pub(super) fn multiply_words(self, words: Words, a: View, b: View, c: View) {
        let job =
            Job { alpha: ONE, a: a.into(), b: b.into(), beta: ZERO, c, band: Band::ALL, words };
        self.at_most(work(c.element, c.shape(), b.rows) / WORK_FOR_A_THREAD).in_blocks(&job);
    }

    fn run_turned(self, job: Job) {
        self.run(if job.c.prefers_rows() { job.t() } else { job });
    }

    fn run(self, job: Job) {
        let Job { alpha, a, b, beta, c, band, words } = job;
        let is_plain =
            a.view.element == c.element && b.view.element == c.element && c.element.is_field();
        if c.columns == 1
            && is_plain
            && words == Words::Plain
            && b.is_general()
            && band.covers(c.shape())
        {
            return self.multiply_vector(alpha, &a, b.view, beta, c);
        }
        let cpu = self.at_most(work(c.element, c.shape(), b.view.rows) / WORK_FOR_A_THREAD);
        if is_plain && words == Words::Plain && job.is_better_in_dots() {
            return cpu.by_dots(if c.columns <= c.rows { job } else { job.t() });
        }
        let is_better_turned = is_plain && job.is_better_turned();
        if c.has_dense_columns() && c.element.is_field() && !is_better_turned {
            return cpu.in_blocks(&job);
        }
        let turned = if is_better_turned { job.t() } else { job };
        let sums = self.temporary(c.element.join(c.element), turned.c.shape());
        cpu.in_blocks(&Job { alpha: ONE, beta: ZERO, c: *sums, ..turned });
        self.combine_in(band, alpha, sums.t_if(is_better_turned), beta, c);
    }

    /// Takes each column of `b` in turn to a block of the rows of `a`, which stays in the caches meanwhile.
    fn by_dots(self, Job { alpha, a, b, beta, c, band, .. }: Job) {
        let (a, b, bytes) = (a.view, b.view, c.element.bytes());
        let depth = even_size(b.rows, DOTTED_BLOCK_BYTES[0] / bytes, 16);
        let height = (DOTTED_BLOCK_BYTES[1] / (depth * bytes)).next_multiple_of(8);
        self.split(c.rows, height, |rows| {
            let sums = Temporary::new(c.element, [height, c.columns]);
            for rows in pieces(rows, height) {
                let sums = sums.rows(0..rows.len());
                for steps in pieces(0..b.rows, depth) {
                    let (a, kept) =
                        (a.block(rows.clone(), steps.clone()).into(), f64::from(steps.start > 0));
                    for column in 0..c.columns {
                        let x = b.column(column).rows(steps.clone());
                        Self::SERIAL.multiply_vector(ONE, &a, x, kept.into(), sums.column(column));
                    }
                }
                Self::SERIAL.combine_in(band.from(rows.start, 0), alpha, sums, beta, c.rows(rows));
            }
        });
    }

    /// Packs `b` if it must be, a few megabytes at a time.
    fn in_blocks(self, job: &Job) {
        let Job { a, b, c, .. } = *job;
        let ([depth, columns], element) = (b.shape(), c.element);
        let is_usable = |operand: &Operand| operand.is_general() && operand.view.element == element;
        let is_thin = columns <= (c.rows / 8).clamp(32, MOST_THIN_BYTES / element.bytes())
            && a.view.has_dense_columns()
            && is_usable(&a);
        let block_depth = even_size(depth, if is_thin { THIN_BLOCK[1] } else { BLOCK_DEPTH }, 1);
        let is_near = b.view.row_step.unsigned_abs() * element.bytes() * block_depth <= 64 << 10;
        if is_usable(&b) && (is_near || c.rows <= 2 * tile_height(element)) {
            return self.share_product(job, 0, block_depth, is_thin);
        }
        // A few rows read it too seldom to make up for a trip beyond the L2 cache.
        let is_brief = c.rows <= 2 * tile_height(element) && self.threads == 1;
        let bytes = if is_brief { Topology::get().l2_bytes / 2 } else { PACKED_BYTES };
        let room = bytes / element.bytes();
        let width = even_size(columns, (room / block_depth).max(24), 24);
        let height = (room / width / block_depth).max(1) * block_depth;
        let packed = self.temporary(element, [height.min(depth), width.min(columns)]);
        for columns in pieces(0..columns, width) {
            for steps in pieces(0..depth, height) {
                let packed = packed.block(0..steps.len(), 0..columns.len());
                self.expand(&b, [steps.start, columns.start], packed);
                let part = Job {
                    b: packed.into(),
                    beta: if steps.start == 0 { job.beta } else { ONE },
                    c: c.columns(columns.clone()),
                    band: job.band.from(0, columns.start),
                    ..*job
                };
                self.share_product(&part, steps.start, block_depth, is_thin);
            }
        }
    }

    /// Cuts `c` into blocks for the threads. `b` is general, and meets the columns of `a` from `skipped` on.
    fn share_product(self, job: &Job, skipped: usize, block_depth: usize, is_thin: bool) {
        let ([rows, columns], element) = (job.c.shape(), job.c.element);
        let height = tile_height(element);
        let fitting = Topology::get().l2_bytes / 2 / (block_depth * element.bytes());
        let tallest = if is_thin { THIN_BLOCK[0] } else { fitting.max(height) };
        let (panels, mut down, mut across) = (rows.div_ceil(height), rows.div_ceil(tallest), 1);
        if self.threads > 1 {
            // A block that is cut across packs its panels again, and one that is cut down reads `b` again.
            let wanted = self.threads * if job.band == Band::ALL { 2 } else { 4 };
            while down * across < wanted && (down < panels || across * 24 < columns) {
                let cuts_down =
                    down < panels && (rows / down * 2 > columns / across || across * 24 >= columns);
                *(if cuts_down { &mut down } else { &mut across }) += 1;
            }
        }
        let down = down.min(panels);
        self.each(down * across, &|index| {
            let columns = job.columns_of(index / down, across);
            let rows = job.rows_of(&columns, index % down, down);
            job.block(rows, columns, skipped, block_depth, is_thin);
        });
    }
}

impl Job {
    /// Whether most lanes of a tile would be idle, while the rows of `a` and the columns of `b` are whole vectors.
    fn is_better_in_dots(&self) -> bool {
        let (a, b, lanes) =
            (&self.a.view, &self.b.view, target().vector_bytes / self.c.element.bytes());
        let are_contiguous =
            self.a.is_general() && self.b.is_general() && a.column_step == 1 && b.row_step == 1;
        // Joining the lanes of a dot takes about as long as three more vectors.
        are_contiguous
            && b.rows >= 2 * lanes
            && 2 * self.c.rows.min(self.c.columns) * (b.rows + 3 * lanes) < lanes * b.rows
    }

    /// Whether the transposed product reads its first operand in place, and saves more than turning the result takes:
    /// the turning of a larger `a`, or the idle lanes of a few rows.
    fn is_better_turned(&self) -> bool {
        let (a, b, [rows, columns]) = (&self.a.view, &self.b.view, self.c.shape());
        let spares_turning = self.a.is_general()
            && a.column_step == 1
            && !a.has_dense_columns()
            && columns <= MOST_TURNED_COLUMNS.min(b.rows / 2).min(rows / 2);
        spares_turning || self.b.is_general() && fills_lanes_turned(b, &self.c)
    }

    /// The columns of one of `count` shares of `c`. Those of a triangle have equal areas, so that no thread needs
    /// another's help, and each finds its part in its own cache the next time.
    fn columns_of(&self, share: usize, count: usize) -> Range<usize> {
        let (units, is_whole) = (self.c.columns.div_ceil(24), self.band.covers(self.c.shape()));
        let root =
            |share: usize| (units as f64 * (share as f64 / count as f64).sqrt()).round() as usize;
        let edge = |share: usize| match self.band.above < self.band.below {
            _ if is_whole => share * units / count,
            true => units - root(count - share),
            false => root(share),
        };
        (edge(share) * 24).min(self.c.columns)..(edge(share + 1) * 24).min(self.c.columns)
    }

    /// One of `count` shares of the panels that the band reaches in `columns`.
    fn rows_of(&self, columns: &Range<usize>, share: usize, count: usize) -> Range<usize> {
        let (height, rows) = (tile_height(self.c.element), self.c.rows);
        let clamp = |row: isize| row.clamp(0, rows as isize) as usize;
        let first = clamp(columns.start as isize - self.band.above) / height;
        let panels = clamp(columns.end as isize + self.band.below).div_ceil(height) - first;
        let edge = |share: usize| ((first + share * panels / count) * height).min(rows);
        edge(share)..edge(share + 1)
    }

    fn t(self) -> Self {
        Self { a: self.b.t(), b: self.a.t(), c: self.c.t(), band: self.band.t(), ..self }
    }

    fn block(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        skipped: usize,
        block_depth: usize,
        is_thin: bool,
    ) {
        let (c, band) = (
            self.c.block(rows.clone(), columns.clone()),
            self.band.from(rows.start, columns.start),
        );
        if c.is_empty() || band.misses(c.shape()) {
            return;
        }
        let (height, b) = (tile_height(c.element), self.b.view.columns(columns));
        let a = self.a.view;
        let is_cached = self.a.is_general()
            && a.element == c.element
            && a.has_dense_columns()
            && a.column_step.unsigned_abs() * a.columns * a.element.bytes() <= MOST_UNPACKED_BYTES
            && b.columns <= MOST_UNPACKED_COLUMNS;
        let panels = if is_thin || is_cached { 0 } else { rows.len().div_ceil(height) };
        let packed = Temporary::dense(c.element, [height, panels * block_depth]);
        for steps in pieces(0..b.rows, block_depth) {
            let beta = if steps.start == 0 { self.beta } else { ONE };
            let own = skipped + steps.start..skipped + steps.end;
            let mut tiles = Tiles::in_place(
                self.alpha,
                a.block(rows.clone(), own.clone()),
                b.rows(steps),
                beta,
                c,
            );
            (tiles.prefetch, tiles.words) =
                (if is_cached { Prefetch::Nothing } else { Prefetch::Lines }, self.words);
            if panels > 0 {
                pack(&self.a, rows.clone(), own.clone(), *packed);
                tiles = Tiles {
                    a: *packed,
                    panel_step: Some(height * own.len()),
                    prefetch: if own.len() > MOST_SHALLOW_STEPS {
                        Prefetch::Factors
                    } else {
                        Prefetch::Nothing
                    },
                    ..tiles
                };
            }
            if band.covers(c.shape()) { tiles.run() } else { tiles.run_in(band) }
        }
    }
}
