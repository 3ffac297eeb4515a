//! Reductions and what follows them: as many passes over a row as its reductions depend on each other.
//!
//! The lanes run either along the row, and are combined at the end of each pass, or across many rows at
//! once. A value that a later pass needs again waits in scratch memory, unless it is as cheap to recompute.

use seamweld_fuse::{Affine, Body, Operation, TermId, Variable, Variables};
use seamweld_graph::Size;
use seamweld_kernel::{Binary, Combiner, DType, Pointer, Vector};

use super::evaluate::nth;
use super::{Chunk, Output, Place, Tile, Vectors};
use crate::axes::{self, Axis};
use crate::terms::{is_lookup, is_product};

/// The work on one row, planned once for all the loops that it appears in.
pub(crate) struct Passes {
    inner: Vec<Axis>,
    pub passes: Vec<Pass>,
    /// The outputs that have one element a row.
    pub results: Vec<Output>,
}

#[derive(Default)]
pub(crate) struct Pass {
    /// Reductions and scans.
    pub running: Vec<TermId>,
    pub outputs: Vec<Output>,
    /// Terms that later passes read back.
    saved: Vec<(TermId, Pointer)>,
}

impl Pass {
    /// The terms that later passes read back, each at the place that `place` makes of its scratch memory.
    pub(super) fn saved(
        &self,
        body: &Body,
        mut place: impl FnMut(TermId, Pointer, DType) -> Place,
    ) -> Vec<Output> {
        self.saved
            .iter()
            .map(|(id, pointer)| {
                Output::new(*id, place(*id, *pointer, body.term(*id).dtype.working()))
            })
            .collect()
    }

    pub fn roots(&self, body: &Body) -> Vec<TermId> {
        let operands = self.running.iter().flat_map(|id| body.term(*id).operands.iter().copied());
        let outputs =
            self.outputs.iter().flat_map(Output::roots).filter(|id| !self.running.contains(id));
        operands.chain(outputs).collect()
    }
}

impl Passes {
    /// The position within a row.
    pub(super) fn position(&self) -> Affine {
        Affine::flat(self.inner.iter().map(|axis| (axis.variable, &axis.extent)))
    }

    /// Puts each reduction and each of `outputs` into the first pass that can compute it.
    pub fn new(body: &Body, outputs: &[Output], inner: &[Axis]) -> Self {
        let mut ready = vec![0; body.terms.len()];
        let mut passes: Vec<Pass> = Vec::new();
        let mut pass = |number: usize, add: &mut dyn FnMut(&mut Pass)| {
            passes.resize_with(passes.len().max(number + 1), Pass::default);
            add(&mut passes[number]);
        };
        for id in axes::nest_terms(body, outputs.iter().flat_map(Output::roots)) {
            let term = body.term(id);
            ready[id.0] = term.operands.iter().map(|operand| ready[operand.0]).max().unwrap_or(0);
            match term.operation {
                Operation::Product(_) => ready[id.0] = 0,
                Operation::Reduce(_) | Operation::Scan(_) => {
                    pass(ready[id.0], &mut |pass| pass.running.push(id))
                }
                _ => {}
            }
            ready[id.0] += usize::from(matches!(term.operation, Operation::Reduce(_)));
        }
        let mut results = Vec::new();
        for output in outputs {
            if output.place.access.at.variables().meets(axes::variables(inner)) {
                pass(ready[output.value.0], &mut |pass| pass.outputs.push(output.clone()));
            } else {
                results.push(output.clone());
            }
        }
        Self { inner: inner.to_vec(), passes, results }
    }

    /// The terms that are needed before any reduction is known, and all that they are made from.
    pub(super) fn first_roots(&self, body: &Body) -> Vec<TermId> {
        self.passes.first().map_or_else(
            || self.results.iter().flat_map(Output::roots).collect(),
            |pass| pass.roots(body),
        )
    }
}

pub(crate) fn combiner(body: &Body, id: TermId) -> Combiner {
    match body.term(id).operation {
        Operation::Reduce(combiner) | Operation::Scan(combiner) => combiner,
        _ => unreachable!("only reductions and scans keep a running value"),
    }
}

impl Tile<'_> {
    /// Plans `outputs` over `width` rows of `inner` at a time, with the lanes `along` an inner variable or else
    /// across the rows.
    pub(super) fn plan_passes(
        &mut self,
        outputs: &[Output],
        inner: &[Axis],
        width: &Size,
        along: Option<Variable>,
    ) -> Passes {
        let mut passes = Passes::new(self.body, outputs, inner);
        self.choose_saved(&mut passes, width, along);
        passes
    }

    fn choose_saved(&mut self, plan: &mut Passes, width: &Size, along: Option<Variable>) {
        let (body, inner) = (self.body, axes::variables(&plan.inner));

        let mut first_pass: Vec<Option<usize>> = vec![None; body.terms.len()];
        for number in 0..plan.passes.len() {
            let is_read_back =
                |id: TermId| first_pass[id.0].is_some() && !is_cheap(body, id, inner, along);
            let is_computed =
                |id: TermId| body.term(id).variables.meets(inner) && !is_product(body, id);
            let mut terms = body.reachable(plan.passes[number].roots(body), |id| {
                is_computed(id) && !is_read_back(id)
            });
            terms.retain(|id| is_computed(*id));
            let (read_back, computed): (Vec<_>, Vec<_>) =
                terms.into_iter().partition(|id| is_read_back(*id));
            for id in read_back {
                let saved =
                    &mut plan.passes[first_pass[id.0].expect("it was computed before")].saved;
                if saved.iter().all(|(own, _)| *own != id) {
                    saved.push((
                        id,
                        self.allocate(
                            &(axes::count(&plan.inner) * width),
                            body.term(id).dtype.working(),
                        ),
                    ));
                }
            }
            computed
                .into_iter()
                .for_each(|id| first_pass[id.0] = first_pass[id.0].or(Some(number)));
        }
    }

    /// Does the work of all the rows across `chunk`, one in each lane.
    pub(super) fn run_across(&mut self, plan: &Passes, chunk: Chunk) {
        for pass in &plan.passes {
            self.hoist(pass.roots(self.body), axes::variables(&plan.inner), chunk);
            let saved = pass.saved(self.body, |id, pointer, dtype| {
                if !self.body.term(id).variables.contains(chunk.variable) {
                    return Place::new(pointer, plan.position(), dtype);
                }
                let mut at = Affine::from(chunk.variable);
                at.add_scaled(&plan.position(), &(self.lanes() * self.unroll as i64).into());
                let first = self.first_lane_of(&chunk.variable.into(), chunk, 0);
                Place::new(self.advance(pointer, first, -(dtype.bytes() as i64)), at, dtype)
            });
            let running = self.identities(pass, chunk.count);
            let running =
                self.walk_taps(plan, &plan.inner, chunk, running, &mut |tile, running| {
                    tile.visit(pass, &saved, chunk, running, false)
                });
            for (id, totals) in pass.running.iter().zip(running.chunks(chunk.count)) {
                self.scope.values[id.0] = Some(totals.into());
            }
            saved.into_iter().for_each(|output| self.set_home(output.value, output.place));
        }
        self.store_all(&plan.results, chunk);
    }

    /// The starting values of the pass's reductions, `width` vectors for each.
    pub(super) fn identities(&mut self, pass: &Pass, width: usize) -> Vec<Vector> {
        let identity = |id: &TermId| {
            self.builder.constant(combiner(self.body, *id).identity(self.body.term(*id).dtype))
        };
        pass.running
            .iter()
            .map(identity)
            .flat_map(|identity| std::iter::repeat_n(identity, width))
            .collect()
    }

    /// Does one chunk of a pass.
    pub(super) fn visit(
        &mut self,
        pass: &Pass,
        saved: &[Output],
        chunk: Chunk,
        mut running: Vec<Vector>,
        is_along: bool,
    ) -> Vec<Vector> {
        saved.iter().for_each(|output| self.store(output, chunk));
        let width = if is_along { self.unroll } else { chunk.count };
        for (id, totals) in pass.running.iter().zip(running.chunks_mut(width)) {
            self.accumulate(*id, totals, chunk, is_along);
        }
        self.store_all(&pass.outputs, chunk);
        running
    }

    /// Takes one chunk into the running `totals` of a reduction or a scan.
    fn accumulate(&mut self, id: TermId, totals: &mut [Vector], chunk: Chunk, is_along: bool) {
        let (term, combiner) = (self.body.term(id), combiner(self.body, id));
        let (dtype, operand) = (term.dtype, term.operands[0]);
        let is_scan = matches!(term.operation, Operation::Scan(_));
        if is_scan && is_along {
            let values = self.vectors(operand, chunk);
            // The last lane is carried on, so lanes past the end must not change it.
            let identity = self.builder.constant(combiner.identity(dtype));
            let scan = |copy: usize| {
                let values = nth(&values, copy);
                let values = chunk
                    .mask(copy)
                    .map_or(values, |mask| self.builder.select(mask, values, identity));
                self.scan_lanes(combiner, dtype, values, &mut totals[0])
            };
            let scanned = (0..chunk.count).map(scan).collect();
            self.scope.values[id.0] = Some(scanned);
            return;
        }
        let factors = self.factors(id, chunk);
        for (copy, total) in totals.iter_mut().enumerate().take(chunk.count) {
            let next = match &factors[..] {
                [left, right] => {
                    self.builder.multiply_add(dtype, nth(left, copy), nth(right, copy), *total)
                }
                values => {
                    self.builder.binary(combiner.binary(), dtype, *total, nth(&values[0], copy))
                }
            };
            *total = chunk
                .mask(copy)
                .filter(|_| is_along)
                .map_or(next, |mask| self.builder.select(mask, next, *total));
        }
        if is_scan {
            self.scope.values[id.0] = Some(totals[..].into());
        }
    }

    /// What the reduction or scan `id` takes in at `chunk`: its operand, or the two factors of a sum of products.
    pub fn factors(&mut self, id: TermId, chunk: Chunk) -> Vec<Vectors> {
        let (body, operands) = (self.body, &self.body.term(id).operands);
        let is_dot = combiner(body, id) == Combiner::Sum
            && body.term(operands[0]).operation == Operation::Binary(Binary::Mul)
            && self.scope.values[operands[0].0].is_none()
            && self.scope.homes[operands[0].0].is_none();
        let factors = if is_dot { &body.term(operands[0]).operands } else { operands };
        factors.iter().map(|factor| self.vectors(*factor, chunk)).collect()
    }

    /// The running combination of the lanes of `values`, after `carry`, which becomes the last of them.
    pub fn scan_lanes(
        &mut self,
        combiner: Combiner,
        dtype: DType,
        mut values: Vector,
        carry: &mut Vector,
    ) -> Vector {
        let lanes = self.lanes() as u8;
        let identity = self.builder.constant(combiner.identity(dtype));
        for distance in (0..lanes.ilog2()).map(|power| 1 << power) {
            let pattern: Vec<_> =
                (0..lanes).map(|lane| lane.checked_sub(distance).unwrap_or(lanes + lane)).collect();
            let earlier = self.builder.shuffle(values, identity, &pattern);
            values = self.builder.binary(combiner.binary(), dtype, earlier, values);
        }
        let scanned = self.builder.binary(combiner.binary(), dtype, *carry, values);
        *carry = self.builder.shuffle(scanned, scanned, &vec![lanes - 1; lanes.into()]);
        scanned
    }

    pub(super) fn combine_lanes(&mut self, id: TermId, totals: &[Vector]) -> Vector {
        let (combiner, dtype) = (combiner(self.body, id), self.body.term(id).dtype);
        let mut totals = Vectors::from(totals);
        while totals.len() > 1 {
            let combine = |pair: &[Vector]| {
                pair.iter()
                    .copied()
                    .reduce(|a, b| self.builder.binary(combiner.binary(), dtype, a, b))
            };
            totals = totals.chunks(2).filter_map(combine).collect();
        }
        self.builder.reduce_lanes(combiner, dtype, totals[0])
    }
}

/// Whether `id` takes at most one contiguous load and one instruction. Across rows that is rare: the
/// rows of a strip are mostly far apart, and would evict each other.
fn is_cheap(body: &Body, id: TermId, inner: Variables, along: Option<Variable>) -> bool {
    /// The elements between two rows of a strip that still fill the sets of a cache evenly.
    const NEAR: i64 = 128;
    let varies = |id: TermId| body.term(id).variables.meets(inner);
    let is_near = |at: &Affine| match along {
        Some(along) => at.step(along).is(1),
        None => {
            at.steps().iter().any(|(_, step)| step.is(1))
                && inner.iter().any(|own| {
                    at.step(own).as_constant().is_some_and(|step| (2..=NEAR).contains(&step))
                })
        }
    };
    let terms = body.reachable([id], |id| varies(id) && !is_product(body, id));
    let cost =
        terms.into_iter().filter(|id| varies(*id)).map(|id| match &body.term(id).operation {
            Operation::Load { access, .. } if !is_near(&access.at) => 3,
            operation => operation.cost(),
        });
    // Saving a lookup would not spare its check in a pass that hoists it.
    cost.sum::<usize>() <= 2 || is_lookup(body, id)
}
