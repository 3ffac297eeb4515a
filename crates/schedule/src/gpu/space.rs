//! Points that threads count through, and the arithmetic of doing so.

use seamweld_fuse::TermId;
use seamweld_graph::Size;
use seamweld_kernel::{Combiner, DType, Pointer, Scalar, Vector};

use crate::axes::{self, Axis, NO_VARIABLE};
use crate::terms::{combines, is_load};
use crate::tile::{Chunk, Output, Tile};

/// The row-major points of some axes. A point is `width` elements of the last axis, which that divides.
#[derive(Clone)]
pub(super) struct Space {
    pub axes: Vec<Axis>,
    pub width: i64,
}

/// A thread's point in a space.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// The last point stands in for any past the end.
    pub number: Scalar,
    pub exists: Scalar,
}

/// Terms with their values, kept to be assumed in a later scope.
pub(super) type Evaluated = Vec<(TermId, Vector)>;

pub(super) fn ceil_div(count: i64, by: i64) -> i64 {
    (count + by - 1) / by
}

impl Point {
    /// Point `number` of `count`, where numbers run up to a multiple of `granule`.
    pub fn among(tile: &mut Tile, number: Scalar, count: &Size, granule: i64) -> Self {
        if count.exact_div(&granule.into()).is_some() {
            return Self { number, exists: tile.builder.int(1) };
        }
        let count = tile.size(count);
        let last = tile.plus(count, -1);
        Self { number: tile.builder.min(number, last), exists: tile.builder.less(number, count) }
    }
}

impl Space {
    pub fn new(axes: Vec<Axis>, width: i64) -> Self {
        Self { axes, width }
    }

    pub fn count(&self) -> Size {
        let Some((last, others)) = self.axes.split_last() else { return Size::ONE };
        axes::count(others) * last.extent.floor_div(self.width)
    }

    /// Point `number`, where numbers run up to a multiple of `granule`.
    pub fn point(&self, tile: &mut Tile, number: Scalar, granule: i64) -> Point {
        Point::among(tile, number, &self.count(), granule)
    }

    /// Binds the axes to a point, and returns its elements.
    pub fn bind(&self, tile: &mut Tile, mut number: Scalar) -> Chunk {
        if let Some((last, others)) = self.axes.split_last() {
            if !others.is_empty() {
                let outer;
                (outer, number) = tile.divide(number, &last.extent.floor_div(self.width));
                tile.bind_flat(others, outer);
            }
            let position = tile.times(number, self.width);
            tile.bind(last.variable, position);
        }
        let (index, width) = (tile.builder.int(0), tile.builder.int(self.width));
        let variable =
            self.axes.last().filter(|_| self.width > 1).map_or(NO_VARIABLE, |axis| axis.variable);
        Chunk { variable, index, count: 1, tail: Some(tile.builder.lanes_between(index, width)) }
    }

    pub fn describe(&self) -> String {
        self.axes.iter().map(|axis| axis.extent.to_string()).collect::<Vec<_>>().join(" x ")
    }
}

impl Tile<'_> {
    pub(super) fn plus(&mut self, scalar: Scalar, constant: i64) -> Scalar {
        let constant = self.builder.int(constant);
        self.builder.add(scalar, constant)
    }

    /// `high * base + low`.
    pub(super) fn join(&mut self, high: Scalar, base: i64, low: Scalar) -> Scalar {
        let high = self.times(high, base);
        self.builder.add(high, low)
    }

    /// The inverse of [`Self::join`].
    pub(super) fn split(&mut self, scalar: Scalar, base: i64) -> (Scalar, Scalar) {
        let base = self.builder.int(base);
        (self.builder.div(scalar, base), self.builder.rem(scalar, base))
    }

    pub(super) fn is_below(&mut self, scalar: Scalar, limit: impl Into<Size>) -> Scalar {
        let limit = self.size(&limit.into());
        self.builder.less(scalar, limit)
    }

    /// `a` if the condition holds, else `b`.
    pub(super) fn either(&mut self, condition: Scalar, a: Vector, b: Vector) -> Vector {
        let mask = self.builder.splat(DType::Bool, condition);
        self.builder.select(mask, a, b)
    }

    /// Element `index` of an array, in a kernel with one lane.
    pub(super) fn load_element(&mut self, dtype: DType, array: Pointer, index: Scalar) -> Vector {
        let pointer = self.advance(array, index, dtype.bytes() as i64);
        self.builder.load(dtype, pointer.into(), None)
    }

    pub(super) fn store_element(
        &mut self,
        dtype: DType,
        array: Pointer,
        index: Scalar,
        element: Vector,
    ) {
        let pointer = self.advance(array, index, dtype.bytes() as i64);
        self.builder.store(dtype, pointer.into(), element, None);
    }

    pub(super) fn vector(&mut self, term: TermId, chunk: Chunk) -> Vector {
        self.vectors(term, chunk)[0]
    }

    /// Issues those of `terms` that are loads at positions that need no reduction, for the point that `bind` binds.
    /// Whoever assumes the result later does not wait for memory then.
    pub(super) fn load_ahead(
        &mut self,
        terms: &[TermId],
        bind: impl FnOnce(&mut Self) -> Chunk,
    ) -> Evaluated {
        let body = self.body;

        let is_plain = |id: &&TermId| {
            is_load(body, **id)
                && !body.reachable([**id], |_| true).into_iter().any(|id| combines(body, id))
        };
        self.scoped(|tile| {
            let chunk = bind(tile);
            terms.iter().filter(is_plain).for_each(|id| _ = tile.vector(*id, chunk));
            tile.evaluated()
        })
    }

    pub(super) fn assume_all(&mut self, evaluated: &Evaluated) {
        evaluated.iter().for_each(|(term, vector)| self.assume(*term, *vector));
    }

    /// Keeps the assembler from putting off these loads until their use, by having the whole warp pass them on now.
    pub(super) fn pin(&mut self, loads: &Evaluated) {
        let thread = self.builder.thread();
        for &(term, vector) in loads {
            if self.body.term(term).dtype != DType::Bool {
                let passed = self.builder.exchange(vector, thread);
                self.assume(term, passed);
            }
        }
    }

    /// The first lane in every lane, which leaves the others dead.
    pub(super) fn first_everywhere(&mut self, vector: Vector) -> Vector {
        self.builder.shuffle(vector, vector, &vec![0; self.lanes() as usize])
    }

    /// All lanes combined, in every lane.
    pub(super) fn across_lanes(
        &mut self,
        combiner: Combiner,
        dtype: DType,
        vector: Vector,
    ) -> Vector {
        let combined = self.builder.reduce_lanes(combiner, dtype, vector);
        if dtype == DType::Bool { combined } else { self.first_everywhere(combined) }
    }

    /// Combines `vector` among `count` threads of a warp that are `stride` apart. Each gets the same bits.
    pub(super) fn across_threads(
        &mut self,
        combiner: Combiner,
        dtype: DType,
        vector: Vector,
        (count, stride): (i64, i64),
    ) -> Vector {
        let thread = self.builder.thread();
        (0..count.ilog2()).fold(vector, |own, level| {
            let distance = self.builder.int(stride << level);
            let partner = self.builder.xor(thread, distance);
            let theirs = self.builder.exchange(own, partner);
            self.builder.binary(combiner.binary(), dtype, own, theirs)
        })
    }

    /// Computes `outputs` at `count` points, and only then stores them, so that no load waits for a
    /// store. `bind` binds a point, and returns its elements and whether it exists.
    pub(super) fn store_points(
        &mut self,
        outputs: &[Output],
        count: usize,
        mut bind: impl FnMut(&mut Self, usize) -> (Chunk, Scalar),
    ) {
        let mut evaluate = |tile: &mut Self, point: usize| {
            let (chunk, _) = bind(tile, point);
            let values = Vec::from_iter(outputs.iter().map(|output| tile.updated(output, chunk)));
            (values, tile.evaluated())
        };
        let values: Vec<_> =
            (0..count).map(|point| self.scoped(|tile| evaluate(tile, point))).collect();
        for (point, (values, evaluated)) in values.iter().enumerate() {
            self.scoped(|tile| {
                let (chunk, exists) = bind(tile, point);
                tile.assume_all(evaluated);
                tile.when(exists, |tile| {
                    outputs.iter().zip(values).for_each(|(to, own)| tile.write(to, own, chunk))
                });
            });
        }
    }

    pub(super) fn store_if(&mut self, condition: Scalar, outputs: &[Output], chunk: Chunk) {
        self.when(condition, |tile| outputs.iter().for_each(|output| tile.store(output, chunk)));
    }

    pub(super) fn outputs(&mut self) -> Vec<Output> {
        self.body.stores.iter().map(|store| self.output(store)).collect()
    }
}
