//! Attention for a few queries in each of many heads. Those that share their keys become the rows of one tile, which
//! then reads the keys once, and multiplies them on the tensor cores.

use seamweld_fuse::{Body, Operation, TermId, are_few_queries};
use seamweld_kernel::block::DOT_ROWS;

use super::{Attention, recipe};
use crate::Recipe;
use crate::gpu::facts::Facts;
use crate::gpu::product::form::{Form, source};

/// Streaming is bound by memory, and not by its instructions, with fewer rows than this.
const FEWEST_ROWS: i64 = 3;
/// Measured on an H100: a tile can load about this many times its multiprocessor's share of the memory's rate.
const SHARES_A_TILE: usize = 3;

/// The launches, if the keys and the values are plain 16-bit memory, and the tiles enough to keep that busy.
pub(in crate::gpu::product) fn grouped(
    body: &Body,
    form: &Form,
    scores: TermId,
    facts: &mut Facts,
) -> Option<Recipe> {
    let memory = [Form::new(body, scores, facts.symbol_count()).operands[1], form.operands[1]];
    let (batch, shared): (Vec<_>, Vec<_>) = form.batch.iter().partition(|variable| {
        memory.iter().any(|id| body.term(*id).variables.contains(**variable))
    });
    let groups = Form { batch, rows: [&shared[..], &form.rows].concat(), ..form.clone() };
    let is_plain = |id: &TermId| {
        let term = body.term(source(body, *id).0);
        term.dtype.is_half()
            && matches!(&term.operation, Operation::Load { access, .. } if access.lookups.is_empty())
    };
    let [queries, keys] = [&form.rows, &form.depth].map(|own| body.count(own));
    let (enough, guards) = (facts.gpu.multiprocessors / SHARES_A_TILE, &mut facts.context.guards);
    let gains = (FEWEST_ROWS..=DOT_ROWS as i64).contains(&body.count(&groups.rows).as_constant()?)
        && memory.iter().all(is_plain)
        && (!shared.is_empty() || are_few_queries(&queries, &keys, guards))
        && guards.at_most(&enough.into(), &body.count(&groups.batch))
        && Attention::new(body, &groups, scores, facts)?.unit.has_tensor_cores();
    gains.then(|| recipe(body, &groups, scores, facts))?
}
