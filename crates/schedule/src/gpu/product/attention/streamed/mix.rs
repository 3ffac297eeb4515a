//! What a team of threads knows of one row of attention, from some of its keys. Any two such parts can be merged,
//! so keys, teams, warps and blocks all combine in the same way.

use seamweld_kernel::block::WARP;
use seamweld_kernel::{Address, Binary, Combiner, Pointer, Scalar, Unary, Vector};

use crate::gpu::product::attention::{F32, constant, unless_empty};
use crate::gpu::space::{Point, ceil_div};
use crate::tile::Tile;

#[derive(Clone)]
pub(super) struct Mix {
    /// The greatest logit, which has been taken off the others.
    pub maximum: Vector,
    /// The sum of the exponentials.
    pub total: Vector,
    /// The exponentials times this thread's columns of the values.
    pub sums: Vec<Vector>,
}

/// How a team keeps a mix in memory: the maximum and the total, and then each thread's sums.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub team: i64,
    pub lanes: i64,
    pub vectors: i64,
}

impl Mix {
    pub fn empty(tile: &mut Tile, vectors: i64) -> Self {
        let (maximum, zero) = (constant(tile, f64::NEG_INFINITY), tile.zero(F32));
        Self { maximum, total: zero, sums: vec![zero; vectors as usize] }
    }

    /// What a loop carries.
    pub fn vectors(&self) -> Vec<Vector> {
        [&[self.maximum, self.total], &self.sums[..]].concat()
    }

    pub fn of(tile: &mut Tile, vectors: &[Vector]) -> Self {
        let [maximum, total] = [0, 1].map(|index| tile.first_everywhere(vectors[index]));
        Self { maximum, total, sums: vectors[2..].to_vec() }
    }

    /// Itself if it `exists`, and otherwise the mix of no keys.
    pub fn only_if(&self, tile: &mut Tile, exists: Scalar) -> Self {
        if tile.builder.known(exists) == Some(1) {
            return self.clone();
        }
        let empty = Self::empty(tile, self.sums.len() as i64).vectors();
        let choose = |(own, empty)| tile.either(exists, own, empty);
        let vectors = Vec::from_iter(self.vectors().into_iter().zip(empty).map(choose));
        Self::of(tile, &vectors)
    }

    pub fn merged(tile: &mut Tile, parts: &[Self]) -> Self {
        let maxima = parts.iter().map(|part| part.maximum);
        let maximum = maxima.reduce(|a, b| tile.builder.binary(Binary::Max, F32, a, b));
        let (maximum, mut all) =
            (maximum.expect("there are parts"), vec![tile.zero(F32); 1 + parts[0].sums.len()]);
        for part in parts {
            let weight = part.weight(tile, maximum);
            for (sum, own) in all.iter_mut().zip(&part.vectors()[1..]) {
                *sum = tile.builder.multiply_add(F32, weight, *own, *sum);
            }
        }
        Self::of(tile, &[vec![maximum], all].concat())
    }

    /// Merged with those of `count` teams of a warp, which are `stride` threads apart.
    fn across_teams(&self, tile: &mut Tile, teams: (i64, i64)) -> Self {
        if teams.0 == 1 {
            return self.clone();
        }
        let mut vectors = self.vectors();
        vectors[0] = tile.across_threads(Combiner::Max, F32, self.maximum, teams);
        let weight = self.weight(tile, vectors[0]);
        for vector in &mut vectors[1..] {
            let scaled = tile.builder.binary(Binary::Mul, F32, *vector, weight);
            *vector = tile.across_threads(Combiner::Sum, F32, scaled, teams);
        }
        Self::of(tile, &vectors)
    }

    /// What brings it to the scale of a greater `maximum`.
    fn weight(&self, tile: &mut Tile, maximum: Vector) -> Vector {
        let shift = unless_empty(tile, maximum, maximum, 0.0);
        let exponent = tile.builder.binary(Binary::Sub, F32, self.maximum, shift);
        tile.builder.unary(Unary::Exp, F32, exponent)
    }
}

impl Record {
    /// The elements before the sums, which keep those aligned.
    const HEAD: i64 = 8;

    pub fn bytes(self) -> i64 {
        let sums = (self.vectors * self.team * self.lanes) as u64;
        (Self::HEAD + sums.next_multiple_of(Self::HEAD as u64) as i64) * F32.bytes() as i64
    }

    /// Has the team write `mix` as record `number` from `start`.
    pub fn store(self, tile: &mut Tile, (start, number): (Pointer, Scalar), mix: &Mix) {
        let (head, sums, member) = self.addresses(tile, start, number);
        for (address, vector) in sums.into_iter().zip(&mix.sums) {
            tile.builder.store(F32, address, *vector, None);
        }
        let (is_first, zero, one) =
            (tile.is_below(member, 1), tile.builder.int(0), tile.builder.int(1));
        let lane = Some(tile.builder.lanes_between(zero, one));
        tile.when(is_first, |tile| {
            tile.builder.store(F32, head, mix.maximum, lane);
            tile.builder.store(F32, head.plus(1), mix.total, lane);
        });
    }

    fn load(self, tile: &mut Tile, (start, number): (Pointer, Scalar)) -> Mix {
        let (head, sums, _) = self.addresses(tile, start, number);
        let [maximum, total] = [0, 1].map(|index| tile.builder.load_splat(F32, head.plus(index)));
        let sums = sums.into_iter().map(|address| tile.builder.load(F32, address, None)).collect();
        Mix { maximum, total, sums }
    }

    /// This team's share of `count` records from `first` on, where so many `threads` share them.
    pub fn merge(self, tile: &mut Tile, (first, count): (Pointer, i64), threads: i64) -> Mix {
        let (thread, teams) = (tile.builder.thread(), threads / self.team);
        let (_, thread) = tile.split(thread, threads);
        let (team, _) = tile.split(thread, self.team);
        let load = |copy: i64| {
            let number = tile.plus(team, copy * teams);
            let point = Point::among(tile, number, &count.into(), teams);
            self.load(tile, (first, point.number)).only_if(tile, point.exists)
        };
        let parts = Vec::from_iter((0..ceil_div(count, teams)).map(load));
        Mix::merged(tile, &parts)
    }

    /// Merges the teams' `mixes` of each row. One warp gives each whole mix to `finish`, with the number of its row
    /// and whether this thread's team is the one to write it.
    pub fn across_block(
        self,
        tile: &mut Tile,
        threads: i64,
        mixes: &[Mix],
        finish: impl FnOnce(&mut Tile, Scalar, Mix, Scalar),
    ) {
        let (warps, teams) = (threads / WARP as i64, (WARP as i64 / self.team, self.team));
        let thread = tile.builder.thread();
        let (warp, lane) = tile.split(thread, WARP as i64);
        let is_writer = tile.is_below(lane, self.team);
        let mut mixes = Vec::from_iter(mixes.iter().map(|mix| mix.across_teams(tile, teams)));
        if warps == 1 {
            return finish(tile, warp, mixes.remove(0), is_writer);
        }
        let memory = tile.builder.shared(mixes.len() * (warps * self.bytes()) as usize);
        tile.when(is_writer, |tile| {
            for (row, mix) in (0..).zip(&mixes) {
                let number = tile.plus(warp, row * warps);
                self.store(tile, (memory, number), mix);
            }
        });
        tile.builder.barrier();
        let has_row = tile.is_below(warp, mixes.len() as i64);
        tile.when(has_row, |tile| {
            let first = tile.advance(memory, warp, warps * self.bytes());
            let mix = self.merge(tile, (first, warps), WARP as i64);
            let mix = mix.across_teams(tile, teams);
            finish(tile, warp, mix, is_writer);
        });
    }

    /// Of a record's head and of this thread's sums, with its place in its team.
    fn addresses(
        self,
        tile: &mut Tile,
        start: Pointer,
        number: Scalar,
    ) -> (Address, Vec<Address>, Scalar) {
        let (pointer, thread) = (tile.advance(start, number, self.bytes()), tile.builder.thread());
        let (_, member) = tile.split(thread, self.team);
        let first =
            Address { pointer, index: Some(tile.times(member, self.lanes)), offset: Self::HEAD };
        let sums = (0..self.vectors).map(|copy| first.plus(copy * self.team * self.lanes));
        (pointer.into(), sums.collect(), member)
    }
}
