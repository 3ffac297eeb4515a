//! From a step's scores to what the softmax is taken of.
//!
//! A vector of scores holds one pair of keys from each eight. What depends on the position of a key is
//! therefore evaluated a pair at a time, and the rest on whole vectors.

use seamweld_fuse::{Operation, TermId};
use seamweld_kernel::{Binary, DType, Scalar, Vector};

use super::running::Logits;
use super::{Attention, F32, constant};
use crate::axes;
use crate::gpu::product::epilogue;
use crate::gpu::space::Evaluated;
use crate::tile::{Chunk, Tile};

/// One of a thread's vectors of scores.
#[derive(Clone, Copy)]
struct Site {
    step: Scalar,
    row: Scalar,
    /// Its number among those of its row.
    number: i64,
}

impl Attention {
    /// Awaits the dots of `scores`. The masks are evaluated only if the step goes past `plain_end`.
    pub(super) fn logits(
        &self,
        tile: &mut Tile,
        scores: &[Vector],
        step: Scalar,
        rows: [Scalar; 2],
        plain_end: Scalar,
    ) -> Logits {
        let site = |index: usize| Site { step, row: rows[index % 2], number: index as i64 / 2 };
        let (sites, inner) = (Vec::from_iter((0..scores.len()).map(site)), self.masks.inner);
        let is_always_masked = !self.masks.is_empty() && self.summary.is_none();
        // Masks that every step needs are loaded while the dots run.
        let early = |site: &Site| match is_always_masked {
            true => self.positional(tile, self.softmax.logits, *site),
            false => Vec::new(),
        };
        let early: Vec<_> = sites.iter().map(early).collect();
        tile.builder.await_dots(0);

        let factor = self.operands[0].factor * self.operands[1].factor;
        let scale = self.masks.scale.map(|scale| scale * factor).filter(|scale| *scale > 0.0);
        let plain = match scale {
            Some(scale) => Logits { vectors: scores.to_vec(), unit: constant(tile, scale) },
            None => {
                let scores = Logits { vectors: scores.to_vec(), unit: constant(tile, factor) };
                self.evaluate(tile, inner, (self.scores, &scores), &sites, &early)
            }
        };
        let end = tile.plus(step, 1);
        let end = tile.times(end, self.shape.keys);
        let is_masked = match self.masks.is_empty() && self.is_whole() {
            false if !is_always_masked => tile.builder.less(plain_end, end),
            is_plain => tile.builder.int((!is_plain).into()),
        };
        plain.replaced_if(tile, is_masked, |tile| {
            let logits = self.evaluate(tile, self.softmax.logits, (inner, &plain), &sites, &early);
            self.without_excess(tile, &logits, &sites, end)
        })
    }

    /// Whether the keys are a whole number of steps.
    fn is_whole(&self) -> bool {
        self.key.extent.exact_div(&self.shape.keys.into()).is_some()
    }

    /// The term `id` at each of `sites`, given another term there and what is known `early`.
    fn evaluate(
        &self,
        tile: &mut Tile,
        id: TermId,
        (given, values): (TermId, &Logits),
        sites: &[Site],
        early: &[Evaluated],
    ) -> Logits {
        let positional = |(site, early): (&Site, &Evaluated)| match early.is_empty() {
            true => self.positional(tile, id, *site),
            false => early.clone(),
        };
        let positional: Vec<_> = sites.iter().zip(early).map(positional).collect();
        let evaluate = |tile: &mut Tile, index: usize| {
            let chunk = Chunk { tail: None, ..self.bind_pair(tile, sites[index], 0) };
            let value = tile.builder.binary(Binary::Mul, F32, values.vectors[index], values.unit);
            tile.assume_all(&positional[index]);
            tile.assume(given, value);
            tile.vector(id, chunk)
        };
        let vectors =
            (0..sites.len()).map(|index| tile.scoped(|tile| evaluate(tile, index))).collect();
        Logits { vectors, unit: constant(tile, 1.0) }
    }

    /// The terms under `root` that know the position of a key, at `site`.
    fn positional(&self, tile: &mut Tile, root: TermId, site: Site) -> Evaluated {
        let body = tile.body;
        let is_positional = |id: TermId| {
            matches!(
                body.term(id).operation,
                Operation::Load { .. } | Operation::Index(_) | Operation::Within(_)
            )
        };
        let terms = body.reachable([root], |id| id != self.scores && !is_positional(id));
        let keys = axes::variables(std::slice::from_ref(&self.key));
        let terms = terms
            .into_iter()
            .filter(|id| is_positional(*id) && body.term(*id).variables.meets(keys));
        let evaluate = |id: TermId| {
            (
                id,
                self.by_pairs(tile, site, body.term(id).dtype, |tile, chunk| {
                    tile.vector(id, chunk)
                }),
            )
        };
        terms.map(evaluate).collect()
    }

    /// The vector whose pairs of lanes come from `evaluate`.
    fn by_pairs(
        &self,
        tile: &mut Tile,
        site: Site,
        dtype: DType,
        evaluate: impl Fn(&mut Tile, Chunk) -> Vector,
    ) -> Vector {
        (0..self.unit.lanes() / 2).fold(tile.zero(dtype), |others, pair| {
            let own = tile.scoped(|tile| {
                let chunk = self.bind_pair(tile, site, pair);
                evaluate(tile, chunk)
            });
            let lanes = pair_lanes(tile, pair);
            tile.builder.select(lanes, own, others)
        })
    }

    /// Binds the row, and the keys such that this pair of lanes has its own. Only those lanes exist.
    fn bind_pair(&self, tile: &mut Tile, site: Site, pair: i64) -> Chunk {
        let (_, place) = epilogue::seat(tile);
        self.rows.bind(tile, site.row);
        let within = tile.times(place, 2);
        let first = tile.join(site.step, self.shape.keys, within);
        let first = tile.plus(first, site.number * 4 * self.unit.lanes() + pair * (8 - 2));
        tile.bind(self.key.variable, first);
        let (index, mut lanes) = (tile.builder.int(0), pair_lanes(tile, pair));
        if !self.is_whole() {
            let end = tile.size(&self.key.extent);
            let left = tile.builder.sub(end, first);
            let exists = tile.builder.lanes_between(index, left);
            lanes = tile.builder.binary(Binary::And, DType::Bool, lanes, exists);
        }
        Chunk { variable: self.key.variable, index, count: 1, tail: Some(lanes) }
    }

    /// `logits` with minus infinity for the keys past the last, in a step that ends at `end`.
    fn without_excess(
        &self,
        tile: &mut Tile,
        logits: &Logits,
        sites: &[Site],
        end: Scalar,
    ) -> Logits {
        let (keys, lowest) = (tile.size(&self.key.extent), constant(tile, f64::NEG_INFINITY));
        let is_partial =
            if self.is_whole() { tile.builder.int(0) } else { tile.builder.less(keys, end) };
        logits.replaced_if(tile, is_partial, |tile| {
            let cut = |(site, logits): (&Site, &Vector)| {
                let exists = self.by_pairs(tile, *site, DType::Bool, |_, chunk| {
                    chunk.tail.expect("a pair is bound")
                });
                tile.builder.select(exists, *logits, lowest)
            };
            Logits {
                vectors: sites.iter().zip(&logits.vectors).map(cut).collect(),
                unit: logits.unit,
            }
        })
    }
}

fn pair_lanes(tile: &mut Tile, pair: i64) -> Vector {
    let [first, end] = [2 * pair, 2 * pair + 2].map(|lane| tile.builder.int(lane));
    tile.builder.lanes_between(first, end)
}
