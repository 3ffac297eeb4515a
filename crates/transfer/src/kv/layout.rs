//! Where a cache's tokens lie, and the runs of bytes that two caches have in common.

#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};

/// The shape that all of a cache's tensors share: blocks of tokens of heads, with each head's vector contiguous.
///
/// A contiguous cache is the case in which a block is a whole row of the batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The element type's name. It is only compared, so any type will do.
    pub dtype: String,
    /// How many blocks there are, tokens in a block, and heads in a token.
    pub shape: [usize; 3],
    /// The bytes between neighbours on each of those axes.
    pub strides: [usize; 3],
    /// The bytes of one head of one token.
    pub head_bytes: usize,
    /// The tensors in a layer: two for keys and values, or one for a latent cache.
    pub tensors_per_layer: usize,
}

/// Part of a cache. Token `t` is in `blocks[t / tokens in a block]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    /// A sequence's blocks in order, or its one row.
    pub blocks: Vec<usize>,
    /// By default as many as the other side names, or else all that the blocks hold.
    pub tokens: Option<Range<usize>>,
    /// By default all.
    pub layers: Option<Range<usize>>,
    /// By default all.
    pub heads: Option<Range<usize>>,
}

impl From<Vec<usize>> for Slice {
    fn from(blocks: Vec<usize>) -> Self {
        Self { blocks, ..Self::default() }
    }
}

impl Layout {
    /// The bytes from a tensor's start to the end of its last head.
    pub(super) fn extent(&self) -> Result<usize> {
        let empty = self.shape.contains(&0) || self.head_bytes == 0 || self.tensors_per_layer == 0;
        ensure!(!empty, Invalid, "a cache cannot have an empty axis");
        let steps =
            self.shape.iter().zip(self.strides).map(|(n, step)| (n - 1).saturating_mul(step));
        Ok(steps.fold(self.head_bytes, usize::saturating_add))
    }

    pub(super) fn check_blocks(&self, blocks: &[usize], tokens: &Range<usize>) -> Result<()> {
        let [count, block_tokens, _] = self.shape;
        for &block in blocks {
            ensure!(
                block < count,
                OutOfRange,
                "a cache of {count} has no block {}",
                block as isize
            );
        }
        check_span("tokens", tokens, blocks.len().saturating_mul(block_tokens))
    }
}

fn check_span(axis: &str, span: &Range<usize>, len: usize) -> Result<()> {
    let fits = span.start <= span.end && span.end <= len;
    ensure!(fits, OutOfRange, "{axis} {span:?} are not among the {len} that there are");
    Ok(())
}

/// One side of a copy.
pub(super) struct Side<'a> {
    pub layout: &'a Layout,
    pub tensors: usize,
    pub slice: &'a Slice,
}

/// A tensor's number and an offset in it.
pub(super) type Place = (usize, usize);

impl Side<'_> {
    /// Refuses to fill a block twice from `source`, which would lose tokens. Blocks that get none may be padding.
    pub fn check_destination(&self, source: &Slice) -> Result<()> {
        let ([_, tokens, _], block_tokens) = (self.spans(source)?, self.layout.shape[1]);
        let mut filled = HashSet::new();
        for block in
            &self.slice.blocks[tokens.start / block_tokens..tokens.end.div_ceil(block_tokens)]
        {
            ensure!(filled.insert(block), Invalid, "block {block} is a destination twice");
        }
        Ok(())
    }

    /// Its layers, tokens and heads, checked.
    fn spans(&self, other: &Slice) -> Result<[Range<usize>; 3]> {
        let Self { layout, slice, .. } = self;
        let all_layers = self.tensors / layout.tensors_per_layer;
        let layers = slice.layers.clone().unwrap_or(0..all_layers);
        let heads = slice.heads.clone().unwrap_or(0..layout.shape[2]);
        let held = slice.blocks.len().saturating_mul(layout.shape[1]);
        let count = other.tokens.as_ref().map_or(held, Range::len);
        let tokens = slice.tokens.clone().unwrap_or(0..count);
        check_span("layers", &layers, all_layers)?;
        check_span("heads", &heads, layout.shape[2])?;
        layout.check_blocks(&slice.blocks, &tokens)?;
        Ok([layers, tokens, heads])
    }

    /// The offset of one head of one token, and how many tokens its block has from there on.
    fn locate(&self, token: usize, head: usize) -> (usize, usize) {
        let Layout { shape, strides, .. } = self.layout;
        let (block, within) = (self.slice.blocks[token / shape[1]], token % shape[1]);
        (block * strides[0] + within * strides[1] + head * strides[2], shape[1] - within)
    }
}

/// Calls `visit` with each pair of places that correspond, and the bytes that are contiguous at both.
pub(super) fn for_each_run(
    ours: &Side,
    theirs: &Side,
    mut visit: impl FnMut(Place, Place, usize) -> Result<()>,
) -> Result<()> {
    let kind = |it: &Layout| {
        let Layout { dtype, head_bytes, tensors_per_layer, .. } = it;
        format!("{tensors_per_layer} tensors a layer, with {head_bytes} bytes of {dtype} a head")
    };
    let (here, there) = (kind(ours.layout), kind(theirs.layout));
    ensure!(here == there, Invalid, "one cache has {here}; the other has {there}");
    let (here, there) = (ours.spans(theirs.slice)?, theirs.spans(ours.slice)?);
    for (axis, (here, there)) in ["layers", "tokens", "heads"].iter().zip(here.iter().zip(&there)) {
        let (here, there) = (here.len(), there.len());
        ensure!(here == there, Invalid, "one side has {here} {axis}, and the other {there}");
    }
    let [layers, tokens, heads] = here.clone().map(|span| span.len());
    let per_layer = ours.layout.tensors_per_layer;
    for tensor in 0..layers * per_layer {
        let [our_tensor, their_tensor] = [&here, &there].map(|it| it[0].start * per_layer + tensor);
        let mut token = 0;
        while token < tokens {
            let (our_start, our_room) = ours.locate(here[1].start + token, here[2].start);
            let (their_start, their_room) = theirs.locate(there[1].start + token, there[2].start);
            let count = our_room.min(their_room).min(tokens - token);
            let (len, [outer, inner]) = fold(ours.layout, theirs.layout, [count, heads]);
            for (i, j) in (0..outer).flat_map(|i| (0..inner).map(move |j| (i, j))) {
                let step = |side: &Side| i * side.layout.strides[1] + j * side.layout.strides[2];
                let places = (our_start + step(ours), their_start + step(theirs));
                visit((our_tensor, places.0), (their_tensor, places.1), len)?;
            }
            token += count;
        }
    }
    Ok(())
}

/// Takes into one run each of the token and head axes that is dense on both sides. Returns the run's length, and the
/// counts that are left to loop over.
fn fold(ours: &Layout, theirs: &Layout, mut counts: [usize; 2]) -> (usize, [usize; 2]) {
    let mut len = ours.head_bytes;
    for axis in [1, 0, 1] {
        if counts[axis] > 0 && ours.strides[axis + 1] == len && theirs.strides[axis + 1] == len {
            len *= std::mem::replace(&mut counts[axis], 1);
        }
    }
    (len, counts)
}
