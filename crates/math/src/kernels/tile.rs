//! Products, a tile of registers at a time.
//!
//! A tile is a few vectors tall. Its *lines* are the columns of the first operand, which must be contiguous; its
//! *factors* are elements of the second, which may lie anywhere. A complex factor counts as two real ones, whose
//! sums are joined at the end, so the inner loop is the same for every field.

use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Address, Builder, Cache, Kernel, Target, Vector};

use super::{
    Factor, Int, Lanes, Place, Recipe, Scale, arguments, buffer, build, lanes, repeat, write,
};
use crate::Element;

const CACHE_LINE: usize = 64;

/// The size of a tile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub element: Element,
    pub lanes: u8,
    pub vectors: u8,
    pub columns: u8,
    /// Whether the last vector is not full.
    pub is_masked: bool,
    pub words: Words,
}

/// What the 32-bit elements of the operands are. Narrow numbers come in words of consecutive steps of depth.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Words {
    /// The elements themselves.
    Plain,
    /// Two `bf16`.
    Pairs,
    /// Four bytes, unsigned in the lines and signed in the factors. The sums are `i32`.
    Bytes,
    /// The same, where one instruction multiplies them.
    NativeBytes,
}

/// What the inner loop asks the caches for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Prefetch {
    Nothing,
    /// The factors of the next strip of columns, and this tile of the result.
    Factors,
    /// The lines of a tile further down.
    Lines,
}

/// Which tiles a [`Product`] does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Cover {
    /// Those of a block, in two loops.
    Block,
    /// Those of a batch of blocks, in three.
    Batch,
    /// A batch of blocks that are one tile tall, whose first vector keeps to what is on or below a diagonal. The
    /// innermost loop goes across.
    LowerStairs,
    /// The same, where the last vector keeps to what is on or above one.
    UpperStairs,
}

/// The operands of one tile.
pub struct Operands {
    pub lines: Place,
    pub line_step: Int,
    pub factors: Place,
    /// From one step of depth to the next, and from one column to the next.
    pub factor_steps: [Int; 2],
    /// Whether the lines and the factors are conjugated.
    pub conjugated: [bool; 2],
    pub mask: Option<Lanes>,
}

/// The runs of equal pieces that make up `length`: where each starts, how many pieces it has, and their size.
#[inline(always)]
pub fn runs(length: usize, size: usize) -> impl DoubleEndedIterator<Item = [usize; 3]> {
    let count = if length < size { 0 } else { length / size };
    let run = |run: [usize; 3]| (run[1] * run[2] > 0).then_some(run);
    run([0, count, size]).into_iter().chain(run([count * size, 1, length - count * size]))
}

impl Shape {
    /// The rows of the tallest tile.
    #[inline]
    pub fn tallest(target: &Target, element: Element) -> usize {
        target.vector_registers / 8 * target.vector_bytes / element.bytes()
    }

    /// The widest tile of `rows` rows. Its sums, a line and a factor fill the registers; and each column takes a
    /// general register, which allows eight.
    #[inline(always)]
    pub fn widest(target: &Target, element: Element, rows: usize) -> Self {
        let (bytes, part_bytes) = (rows * element.bytes(), element.real().bytes());
        let vector_bytes = bytes.next_power_of_two().clamp(4 * part_bytes, target.vector_bytes);
        let vectors = (bytes + vector_bytes - 1) >> vector_bytes.ilog2();
        let sums = if vectors * 8 < target.vector_registers { 8 } else { 6 };
        Self {
            element,
            lanes: (vector_bytes / part_bytes) as u8,
            vectors: vectors as u8,
            columns: if element.is_complex() { sums / 2 } else { sums },
            is_masked: bytes & (vector_bytes - 1) != 0,
            words: Words::Plain,
        }
    }

    /// The mask of the last vector of a tile of `rows` rows.
    pub fn mask(self, rows: Int) -> Option<Lanes> {
        let before = usize::from(self.vectors - 1) * lanes();
        self.is_masked.then(|| Lanes::between(0, rows * self.element.parts() - before))
    }

    /// The places and masks of the vectors of one column.
    pub fn column(self, start: Place, mask: Option<Lanes>) -> Vec<(Place, Option<Lanes>)> {
        let vectors = usize::from(self.vectors);
        let vector = |index| (start + index * lanes(), mask.filter(|_| index + 1 == vectors));
        (0..vectors).map(vector).collect()
    }

    /// The product over `depth` steps, column by column. Each step prefetches `ahead`: a place, its step, and how
    /// many lines.
    pub fn product(
        self,
        operands: &Operands,
        depth: Int,
        ahead: Option<(Place, Int, usize)>,
    ) -> Vec<Vec<Lanes>> {
        let Operands { lines, line_step, factors, factor_steps, conjugated, mask } = *operands;
        let (dtype, parts) = (self.element.dtype(), self.element.parts());
        let (vectors, columns) = (usize::from(self.vectors), usize::from(self.columns));
        let starts: Vec<_> = (0..columns).map(|at| factors + factor_steps[1] * at).collect();
        let pieces = self.column(lines, mask);
        let ahead = ahead.map(|(place, step, count)| (place, step * dtype.bytes(), count));
        let zeros = vec![Lanes::zero(self.element).vector; vectors * columns * parts];
        let line = |builder: &mut Builder, step| {
            if let Some((place, bytes, count)) = ahead {
                let distance = builder.mul(step, bytes.0);
                let pointer = builder.advance(place.address.pointer, distance);
                for line in 0..count {
                    builder.prefetch(pointer, (line * CACHE_LINE) as i64, Cache::Second);
                }
            }
            let index = Some(builder.mul(step, line_step.0));
            let load = |(place, mask): &(Place, Option<Lanes>)| {
                builder.load(dtype, Address { index, ..place.address }, mask.map(|m| m.vector))
            };
            pieces.iter().map(load).collect()
        };
        let factor = |builder: &mut Builder, step, row: usize| {
            let index = Some(builder.mul(step, factor_steps[0].0));
            let address = Address { index, ..starts[row / parts].address };
            builder.load_splat(dtype, address.plus((row % parts) as i64))
        };
        let add = |builder: &mut Builder, [factor, line, total]: [Vector; 3]| match self.words {
            Words::Plain => builder.multiply_add(dtype, factor, line, total),
            Words::Pairs => builder.lanewise(LaneOp::DotPairs, dtype, &[factor, line, total]),
            bytes => builder.dot_bytes(line, factor, total, bytes == Words::NativeBytes),
        };
        let totals =
            build(|builder| builder.sum_outer_products_by(depth.0, &zeros, line, factor, add));
        let summed = if matches!(self.words, Words::Plain | Words::Pairs) {
            self.element
        } else {
            Element::I32
        };
        let total = |column: usize, vector: usize| {
            let part =
                |part| Lanes::new(totals[(column * parts + part) * vectors + vector], summed);
            match parts {
                1 => part(0),
                _ if conjugated[0] == conjugated[1] => part(0) + part(1).times_i(),
                _ => part(0) - part(1).times_i(),
            }
            .conj_if(conjugated[0])
        };
        (0..columns)
            .map(|column| (0..vectors).map(|vector| total(column, vector)).collect())
            .collect()
    }
}

/// `c = alpha a b + beta c` on tiles of one shape.
///
/// Buffers: a, b and c. Arguments: the tile's rows, the depth, a's step between columns, both of b's steps, c's
/// step between columns, alpha, beta; then for each loop, innermost first, its trips and the step of each buffer;
/// and for stairs, the row of their vector in which the diagonal meets the first column.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Product {
    pub shape: Shape,
    pub conjugated: [bool; 2],
    pub scales: [Scale; 2],
    pub prefetch: Prefetch,
    pub cover: Cover,
}

impl Recipe for Product {
    fn write(self, target: Target) -> Kernel {
        write(Builder::for_target(self.shape.lanes.into(), target), || {
            let (places, [rows]) = ([self.shape.element; 3].map(buffer), arguments());
            let common = Common::new(self.shape.element, self.scales);
            let count = if self.cover == Cover::Block { 2 } else { 3 };
            let loops: Vec<[Int; 4]> = (0..count).map(|_| arguments()).collect();
            let [diagonal] = arguments();
            nest(&loops, places, 0.into(), &|places, trip| {
                let diagonal = diagonal + trip * usize::from(self.shape.columns);
                self.tile(&common, places, [rows, trip, diagonal]);
            });
        })
    }
}

/// The arguments that all the tiles of a product share.
struct Common {
    depth: Int,
    line_step: Int,
    factor_steps: [Int; 2],
    result_step: Int,
    scales: [Factor; 2],
}

impl Common {
    fn new(element: Element, scales: [Scale; 2]) -> Self {
        let [depth, line_step, depth_step, factor_step, result_step] = arguments();
        let scales = scales.map(|scale| scale.argument(element));
        Self { depth, line_step, factor_steps: [depth_step, factor_step], result_step, scales }
    }
}

/// A whole [`Product`] of a known shape, or a batch of them. Its arguments lack the rows, and have one loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Small {
    pub element: Element,
    pub shape: [u8; 2],
    pub conjugated: [bool; 2],
    pub scales: [Scale; 2],
    pub is_batch: bool,
}

impl Small {
    /// The most rows and columns.
    pub const SIDE: usize = 32;
}

impl Recipe for Small {
    /// Written out, since the general way takes a third of the time of the smallest products.
    #[inline(always)]
    fn key(self) -> u64 {
        let Self {
            element,
            shape: [rows, columns],
            conjugated: [a, b],
            scales: [alpha, beta],
            is_batch,
        } = self;
        u64::from_le_bytes([
            element as u8,
            rows,
            columns,
            a.into(),
            b.into(),
            alpha as u8,
            beta as u8,
            is_batch.into(),
        ])
    }

    fn write(self, target: Target) -> Kernel {
        let (Self { element, conjugated, scales, .. }, [rows, columns]) =
            (self, self.shape.map(usize::from));
        let height = Shape::tallest(&target, element).min(rows);
        let tallest = Shape::widest(&target, element, height);
        write(Builder::for_target(tallest.lanes.into(), target), || {
            let (places, common, batch) =
                ([element; 3].map(buffer), Common::new(element, scales), [arguments()]);
            nest(&batch[..self.is_batch.into()], places, 0.into(), &|[a, b, c], _| {
                for [row, panels, rows] in runs(rows, height) {
                    let (top, parts) = (row * element.parts(), rows * element.parts());
                    for [column, strips, columns] in runs(columns, tallest.columns.into()) {
                        let (vectors, is_masked) =
                            (parts.div_ceil(lanes()) as u8, parts % lanes() != 0);
                        let shape = Shape { vectors, is_masked, columns: columns as u8, ..tallest };
                        let product = Product {
                            shape,
                            conjugated,
                            scales,
                            prefetch: Prefetch::Nothing,
                            cover: Cover::Block,
                        };
                        let [b_step, c_step] = [common.factor_steps[1], common.result_step];
                        let loops = [
                            [strips.into(), 0.into(), b_step * columns, c_step * columns],
                            [panels, parts, 0, parts].map(Int::from),
                        ];
                        let places = [a + top, b + b_step * column, c + top + c_step * column];
                        nest(&loops, places, 0.into(), &|places, trip| {
                            product.tile(&common, places, [rows.into(), trip, 0.into()])
                        });
                    }
                }
            });
        })
    }
}

impl Product {
    /// One tile, in trip number `trip` of the innermost loop.
    fn tile(self, common: &Common, places: [Place; 3], [rows, trip, diagonal]: [Int; 3]) {
        let (Self { shape, conjugated, .. }, [lines, factors, results]) = (self, places);
        let Common { depth, line_step, factor_steps, result_step, scales: [alpha, beta] } = *common;
        let operands = Operands {
            lines,
            line_step,
            factors,
            factor_steps,
            conjugated,
            mask: shape.mask(rows),
        };
        let results = |column: usize| shape.column(results + result_step * column, operands.mask);
        if self.prefetch == Prefetch::Factors {
            (0..shape.columns.into())
                .flat_map(results)
                .for_each(|(place, _)| place.prefetch(0, Cache::Second));
        }
        let totals = shape.product(&operands, depth, self.ahead(&operands, trip));
        let mut stores = Vec::new();
        for (column, totals) in totals.into_iter().enumerate() {
            let mut results = results(column);
            self.cut(&mut results, diagonal, column);
            for (total, (place, mask)) in totals.into_iter().zip(results) {
                let sum = beta.add_to(alpha.add_to(None, || total), || place.load(mask));
                let sum = sum.expect("alpha is not zero");
                // A load would wait for a masked store that reaches into its own column, so those come last.
                if mask.is_some() {
                    stores.push((place, sum, mask))
                } else {
                    place.store(sum, None)
                }
            }
        }
        stores.into_iter().for_each(|(place, sum, mask)| place.store(sum, mask));
    }

    /// Narrows the mask of the vector of a column of `results` that the diagonal crosses, if there is one.
    fn cut(self, results: &mut [(Place, Option<Lanes>)], diagonal: Int, column: usize) {
        let element = self.shape.element;
        let integers = Lanes::zero(element).signed().dtype;
        let rows = (Lanes::indices(integers) >> i64::from(element.parts().ilog2())) - column as i64;
        let diagonal = Lanes::splat(integers, diagonal);
        let (vector, is_within) = match self.cover {
            Cover::Block | Cover::Batch => return,
            Cover::LowerStairs => (0, diagonal.less(rows + 1)),
            Cover::UpperStairs => (results.len() - 1, diagonal.greater(rows - 1)),
        };
        results[vector].1 = Some(results[vector].1.map_or(is_within, |mask| mask & is_within));
    }

    /// What the tile prefetches.
    fn ahead(self, operands: &Operands, trip: Int) -> Option<(Place, Int, usize)> {
        let Operands { lines, line_step, factors, factor_steps, .. } = *operands;
        let (columns, parts) =
            (usize::from(self.shape.columns), usize::from(self.shape.vectors) * lanes());
        match self.prefetch {
            Prefetch::Nothing => None,
            Prefetch::Factors => {
                Some((factors + (trip % columns + columns) * factor_steps[1], factor_steps[0], 1))
            }
            Prefetch::Lines => {
                let count = (parts * self.shape.element.real().bytes()).div_ceil(CACHE_LINE);
                Some((lines + parts, line_step, count))
            }
        }
    }
}

/// Runs `body` inside `loops`, with the places that they lead to and the index of the innermost.
pub fn nest(loops: &[[Int; 4]], places: [Place; 3], trip: Int, body: &dyn Fn([Place; 3], Int)) {
    let Some(([trips, steps @ ..], inner)) = loops.split_last() else { return body(places, trip) };
    repeat((0, *trips), 1, |trip| {
        nest(inner, [0, 1, 2].map(|side| places[side] + trip * steps[side]), trip, body);
    });
}
