//! The usual ways of reading and writing through index tensors.

use crate::{Combiner, DType, Elementwise, Graph, Literal, Pick, Result, Size, Value, ensure};

impl Graph {
    /// A type for positions below `count`, with room to spare. One of 32 bits leaves a kernel twice the lanes.
    pub fn position_type(&mut self, count: &Size) -> DType {
        if self.guards.at_most(count, &(1 << 30).into()) { DType::I32 } else { DType::I64 }
    }

    /// The slices of `x` at `indices` along `axis`, which the axes of `indices` replace.
    pub fn take(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        self.length(x, axis)?;
        let (source, count) = (self.shape(x), self.rank(indices));
        let shape = [&source[..axis], self.shape(indices), &source[axis + 1..]].concat();
        let later = (axis + count..shape.len()).map(Pick::Axis);
        let picks: Vec<_> =
            (0..axis).map(Pick::Axis).chain([Pick::Index(0)]).chain(later).collect();
        let indices = self.place(indices, &Vec::from_iter(axis..axis + count), shape.len())?;
        self.gather(x, &picks, &[indices], &shape)
    }

    /// For each position of `indices`, the element of `x` there but at that index along `axis`.
    pub fn take_along(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let (picks, shape) =
            (self.picks_along(x, axis, indices)?, self.node(indices).shape.clone());
        self.gather(x, &picks, &[indices], &shape)
    }

    /// `base` with `updates` written where [`Graph::take_along`] would read.
    pub fn put_along(
        &mut self,
        base: Value,
        axis: usize,
        indices: Value,
        updates: Value,
        combiner: Option<Combiner>,
    ) -> Result<Value> {
        let (picks, shape) =
            (self.picks_along(base, axis, indices)?, self.node(indices).shape.clone());
        let updates = self.conform(updates, &shape)?;
        self.scatter(base, updates, &picks, &[indices], combiner)
    }

    /// The slices of `x` that the tuples along the last axis of `tuples` address. The first
    /// `batch` axes of the two run together.
    pub fn take_tuples(&mut self, x: Value, tuples: Value, batch: usize) -> Result<Value> {
        let (picks, indices, shape) = self.address_tuples(x, tuples, batch)?;
        self.gather(x, &picks, &indices, &shape)
    }

    /// `base` with `updates` written where [`Graph::take_tuples`] would read.
    pub fn put_tuples(
        &mut self,
        base: Value,
        tuples: Value,
        updates: Value,
        combiner: Option<Combiner>,
    ) -> Result<Value> {
        let (picks, indices, shape) = self.address_tuples(base, tuples, 0)?;
        let updates = self.conform(updates, &shape)?;
        self.scatter(base, updates, &picks, &indices, combiner)
    }

    /// The positions of the `count` true elements of a vector, in order. `count` must be their number.
    pub fn positions_of_true(&mut self, truths: Value, count: Size) -> Result<Value> {
        let ones = self.cast(truths, DType::I64)?;
        let ranks = self.scan(ones, Combiner::Sum, 0)?;
        // The false elements go to more places at the end: many, so that a GPU's threads seldom meet at one.
        const SPARE: i64 = 1024;
        let length = self.length(truths, 0)?;
        let room =
            self.full(&[&count + length.minimum(SPARE)], Literal::from_i64(DType::I64, 0))?;
        let positions = self.iota(length)?;
        let places = self.build(truths.select(ranks - 1, (positions & (SPARE - 1)) + &count))?;
        let filled = self.put_along(room, 0, places, positions, None)?;
        self.slice_axis(filled, 0, Size::ZERO, count, 1)
    }

    fn picks_along(&self, x: Value, axis: usize, indices: Value) -> Result<Vec<Pick>> {
        self.length(x, axis)?;
        let (rank, found) = (self.rank(x), self.rank(indices));
        ensure!(rank == found, "the indices must have rank {rank}, not {found}");
        Ok((0..rank)
            .map(|own| if own == axis { Pick::Index(0) } else { Pick::Axis(own) })
            .collect())
    }

    fn address_tuples(
        &mut self,
        x: Value,
        tuples: Value,
        batch: usize,
    ) -> Result<(Vec<Pick>, Vec<Value>, Vec<Size>)> {
        ensure!(batch < self.rank(tuples), "the indices need more than {batch} axes");
        let (rank, last) = (self.rank(x), self.rank(tuples) - 1);
        let width = self.guards.fix(&self.length(tuples, last)?) as usize;
        ensure!(batch + width <= rank, "tuples of {width} indices do not fit rank {rank}");
        let shape = [&self.shape(tuples)[..last], &self.shape(x)[batch + width..]].concat();
        let picks = (0..batch).map(Pick::Axis).chain((0..width).map(Pick::Index));
        let picks = picks.chain((last..shape.len()).map(Pick::Axis)).collect();
        let column = |position| {
            let index = self.at(tuples, last, position)?;
            self.place(index, &Vec::from_iter(0..last), shape.len())
        };
        Ok((picks, (0..width).map(column).collect::<Result<_>>()?, shape))
    }
}
