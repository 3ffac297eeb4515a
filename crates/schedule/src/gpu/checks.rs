//! Checks indices ahead of the work that uses them.
//!
//! A call has to wait for its last check, and meanwhile the card has nothing queued behind it. Indices that
//! come straight from the inputs of a long call are therefore checked first, by small launches of their own.

use seamweld_fuse::{Group, Home, Nest, Store, TermId};
use seamweld_graph::Size;
use seamweld_kernel::Kernel;
use seamweld_kernel::ir::Op;

use super::facts::Facts;
use super::{Gpu, loops};
use crate::loops::slots_read;
use crate::terms::{access, combines, is_checked};
use crate::{Buffer, Context, Launch, Step, axes};

/// Reading this much takes a few times as long as one more launch.
const LONG_INPUT_BYTES: i64 = 16 << 20;

/// Of the `launches` of one group, the first to meet an index meets all of it. A call need not wait for the others.
pub(crate) fn drop_repeated_checks(launches: &mut [Launch], kernels: &[Kernel]) {
    let mut made = Vec::new();
    for launch in launches.iter_mut().filter(|launch| !launch.faults.is_empty()) {
        let kernel = &kernels[launch.kernel];
        let checks = kernel.instructions().iter().filter(|own| matches!(own.op, Op::Check(_)));
        let new = Vec::from_iter(checks.map(|own| own.op).filter(|op| !made.contains(op)));
        if new.is_empty() && kernel.block.is_some() {
            launch.faults.clear();
        }
        made.extend(new);
    }
}

/// Steps that make all the checks of `group`, if they can and should come first. Each writes one more slot
/// of the given size, which nothing reads.
pub(crate) fn early_checks(
    group: &Group,
    buffers: &[Buffer],
    gpu: Gpu,
    context: &mut Context,
) -> Option<Vec<(Step, Size)>> {
    let body = &group.body;
    let terms = (0..body.terms.len()).map(TermId);
    let lookups: Vec<_> = terms.filter(|id| is_checked(body, *id)).collect();
    let sources = body.reachable(lookups.iter().copied(), |_| true);

    let is_given =
        |slot: &usize| !matches!(buffers[group.slots[*slot]].home, Home::Arena | Home::Output(_));
    if lookups.is_empty()
        || sources.iter().any(|id| combines(body, *id))
        || !slots_read(body, &sources).iter().all(is_given)
    {
        return None;
    }
    let variables = |id: &TermId| body.term(*id).variables.iter().collect::<Vec<_>>();
    let checked_bytes = lookups.iter().map(|id| body.count(&variables(id)) * 8).sum::<Size>();
    let inputs = buffers.iter().filter(|buffer| matches!(buffer.home, Home::Input(_)));
    let least = checked_bytes * 64 + LONG_INPUT_BYTES;
    context.guards.at_most(&least, &inputs.map(|buffer| &buffer.bytes).sum()).then(|| {
        let step = |id: &TermId| {
            let (mut check, outer) = (body.clone(), variables(id));
            let (access, bytes) = (access(axes::flat(body, &outer)), body.count(&outer) * 8);
            check.stores =
                vec![Store { slot: body.fixed_slots.len(), access, value: *id, combiner: None }];
            check.fixed_slots.push(false);
            check.nest = Nest::Rows { outer, inner: Vec::new() };
            (loops::step(&check, &mut Facts::new(gpu, context)), bytes)
        };
        lookups.iter().map(step).collect()
    })
}
