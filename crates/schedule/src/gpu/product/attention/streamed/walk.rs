//! A team's way through its keys.

use std::iter::repeat;

use seamweld_fuse::TermId;
use seamweld_kernel::{Combiner, Scalar, Vector};

use super::Stream;
use super::crew::Crew;
use super::mix::Mix;
use crate::axes;
use crate::gpu::product::attention::{F32, constant};
use crate::gpu::space::{Evaluated, Point, Space};
use crate::tile::{Chunk, Tile, round_up};

impl Stream<'_> {
    /// This team's mix of each of the block's rows, over its keys in one `part`.
    pub(super) fn walk(
        &self,
        tile: &mut Tile,
        crew: Crew,
        first_row: Scalar,
        part: Scalar,
    ) -> Vec<Mix> {
        let (keys, stride) = (self.keys.count(), crew.stride(self.team));
        let length = tile.size(&round_up(&keys.ceil_div(crew.parts), stride));
        let first = tile.builder.mul(part, length);
        // The last parts may have no keys.
        let latest = tile.size(&(round_up(&keys, stride) - stride));
        let ahead = if crew.is_resident { first } else { tile.builder.min(first, latest) };
        let indices = self.look_ahead(tile, crew, ahead);
        let query = |row: i64| {
            let row = tile.plus(first_row, row);
            let row = self.rows.point(tile, row, crew.rows).number;
            tile.scoped(|tile| {
                self.rows.bind(tile, row);
                (row, self.pieces(tile, self.operands[0], &self.depth))
            })
        };
        let queries = Vec::from_iter((0..crew.rows).map(query));
        if crew.is_resident {
            let keys = self.visit(tile, crew, &queries, first, &indices);
            return keys.iter().map(|keys| Mix::merged(tile, keys)).collect();
        }
        let (end, last) = (tile.builder.add(first, length), tile.size(&keys));
        let (end, empty) =
            (tile.builder.min(end, last), Mix::empty(tile, self.record().vectors).vectors());
        let unpack = |tile: &mut Tile, vectors: Vec<Vector>| {
            Vec::from_iter(vectors.chunks(empty.len()).map(|vectors| Mix::of(tile, vectors)))
        };
        let (first, carried) =
            tile.builder.begin_loop(first, end, stride, &empty.repeat(queries.len()));
        let mut next = Vec::new();
        for (mut parts, earlier) in
            self.visit(tile, crew, &queries, first, &[]).into_iter().zip(unpack(tile, carried))
        {
            parts.push(earlier);
            next.extend(Mix::merged(tile, &parts).vectors());
        }
        let last = tile.builder.end_loop(&next);
        unpack(tile, last)
    }

    /// For each of the rows with these `queries`, the mix of each of this team's keys from `first` on.
    fn visit(
        &self,
        tile: &mut Tile,
        crew: Crew,
        queries: &[(Scalar, Vec<Vector>)],
        first: Scalar,
        indices: &[Evaluated],
    ) -> Vec<Vec<Mix>> {
        let load = |copy: i64| {
            let key = self.key(tile, crew, first, copy);
            tile.scoped(|tile| {
                self.keys.bind(tile, key.number);
                indices.get(copy as usize).into_iter().for_each(|known| tile.assume_all(known));
                (key, self.sides().map(|(term, space)| self.pieces(tile, term, space)))
            })
        };
        let keys = Vec::from_iter((0..crew.together).map(load));
        let terms = axes::nest_terms(self.body, [self.softmax.logits]);
        let row = |(row, query): &(Scalar, Vec<Vector>)| {
            let bind = |tile: &mut Tile, key: Scalar| {
                self.keys.bind(tile, key);
                self.rows.bind(tile, *row)
            };
            let masks =
                keys.iter().map(|(key, _)| tile.load_ahead(&terms, |tile| bind(tile, key.number)));
            let masks = Vec::from_iter(masks);
            let mix = |((point, [key, value]), masks): (&(Point, [Vec<Vector>; 2]), _)| {
                let maximum = tile.scoped(|tile| {
                    let (score, chunk) = (self.dot(tile, query, key), bind(tile, point.number));
                    tile.assume_all(masks);
                    tile.assume(self.products[0], score);
                    tile.vector(self.softmax.logits, chunk)
                });
                let total = constant(tile, 1.0);
                Mix { maximum, total, sums: value.clone() }.only_if(tile, point.exists)
            };
            keys.iter().zip(&masks).map(mix).collect()
        };
        queries.iter().map(row).collect()
    }

    /// The keys and the values, each with the axes of its head.
    fn sides(&self) -> [(TermId, &Space); 2] {
        [(self.operands[1], &self.depth), (self.operands[2], &self.columns)]
    }

    /// This team's key number `copy` from `first` on.
    fn key(&self, tile: &mut Tile, crew: Crew, first: Scalar, copy: i64) -> Point {
        let (team, _) = self.seat(tile);
        let number = tile.builder.add(first, team);
        let number = tile.plus(number, copy * crew.threads / self.team);
        self.keys.point(tile, number, crew.stride(self.team))
    }

    /// Has the team's keys and values from `first` on brought to the cache, which need not wait for the launch before.
    /// Returns what it has found of each one's place.
    fn look_ahead(&self, tile: &mut Tile, crew: Crew, first: Scalar) -> Vec<Evaluated> {
        let heads = axes::variables(&[&self.depth.axes[..], &self.columns.axes].concat());
        let look = |tile: &mut Tile, key: Point| {
            let chunk = self.keys.bind(tile, key.number);
            tile.hoist(self.operands[1..].iter().copied(), heads, chunk);
            for (term, space) in self.sides() {
                for copy in 0..self.vectors(space) {
                    tile.scoped(|tile| {
                        let (chunk, _) = self.bind_piece(tile, space, copy);
                        tile.prefetch_loads(&axes::nest_terms(self.body, [term]), chunk);
                    });
                }
            }
            tile.evaluated()
        };
        let keys = Vec::from_iter((0..crew.together).map(|copy| self.key(tile, crew, first, copy)));
        keys.into_iter().map(|key| tile.scoped(|tile| look(tile, key))).collect()
    }

    /// This thread's team within the block, and its place in that.
    fn seat(&self, tile: &mut Tile) -> (Scalar, Scalar) {
        let thread = tile.builder.thread();
        tile.split(thread, self.team)
    }

    /// Binds this thread's point number `copy` of a head's `space`. Returns its elements, and whether it exists.
    pub(super) fn bind_piece(&self, tile: &mut Tile, space: &Space, copy: i64) -> (Chunk, Scalar) {
        let (_, member) = self.seat(tile);
        let number = tile.plus(member, copy * self.team);
        let point = space.point(tile, number, self.team);
        (space.bind(tile, point.number), point.exists)
    }

    /// This thread's vectors of `term`, which are zero past the end of a head's `space`.
    fn pieces(&self, tile: &mut Tile, term: TermId, space: &Space) -> Vec<Vector> {
        let piece = |tile: &mut Tile, copy: i64| {
            let (chunk, exists) = self.bind_piece(tile, space, copy);
            let (own, zero) = (tile.vector(term, chunk), tile.zero(F32));
            tile.either(exists, own, zero)
        };
        (0..self.vectors(space)).map(|copy| tile.scoped(|tile| piece(tile, copy))).collect()
    }

    /// The score, in every thread of the team.
    fn dot(&self, tile: &mut Tile, query: &[Vector], key: &[Vector]) -> Vector {
        let (mut sum, lanes) = (tile.zero(F32), tile.lanes() as usize);
        // A lane at a time, since lanes are only registers, and so each product takes one instruction.
        for (pair, lane) in query.iter().zip(key).flat_map(|pair| repeat(pair).zip(0..lanes as u8))
        {
            let [query, key] =
                [pair.0, pair.1].map(|own| tile.builder.shuffle(*own, *own, &vec![lane; lanes]));
            sum = tile.builder.multiply_add(F32, query, key, sum);
        }
        tile.across_threads(Combiner::Sum, F32, sum, (self.team, 1))
    }
}
