//! Whether a node can be computed where it is asked for, and whether that beats storing it.

use std::iter::successors;

use seamweld_graph::{Op, Size, Value};

use super::{Grouper, Role, Site};
use crate::domain::Domain;
use crate::facts::{
    LAUNCH_COST, STORE_COST, UNBOUNDED, count, is_elementwise, is_in_order, is_view, is_widening,
    own_cost, takes_rows,
};
use crate::{Affine, Variables, typical};

/// The most instances in a group. It bounds compile time, code size and the depth of every recursion
/// over a group.
const INSTANCE_BUDGET: usize = 400;
/// A group this large takes no further independent results: its streams already fill the prefetchers.
pub(super) const SIBLING_BUDGET: usize = 64;
/// Work of at most this many instructions an element hides behind the memory traffic of any consumer.
const TRIVIAL_COST: usize = 4;
/// From this many elements on, a pass over a value takes longer than a launch.
const LARGE: f64 = (1 << 20) as f64;

type Verdict = Result<(), &'static str>;

impl Grouper<'_> {
    /// Whether `value` should be computed at all of `sites` and never stored.
    pub(super) fn can_inline(&mut self, value: Value, sites: &[Site]) -> Verdict {
        let (node, facts) = (self.graph.node(value), &self.facts[value.index()]);
        if facts.is_divided {
            return Err("several users take parts of it");
        }
        sites.iter().try_for_each(|site| self.fits(value, *site))?;
        let operands = sites.iter().filter(|site| self.role(**site) == Role::Operand).count();
        match node.op {
            // The producer can write any layout for free, and this one is what the product wants.
            Op::Reshape if facts.is_sole_rearrangement && operands == sites.len() => {
                Err("it is the operand of a contraction")
            }
            Op::Reshape if self.is_better_stored_merged(value, sites) => {
                Err("its users cut across the axes that it merges")
            }
            Op::Reshape | Op::View(_) | Op::Iota | Op::Pack => Ok(()),
            _ if facts.is_uniform || sites.iter().all(|site| self.role(*site) == Role::Weights) => {
                Ok(())
            }
            _ if facts.is_unpacked => Ok(()),
            // A cast of weights stays with its reader, which keeps the weights small. So do the counters of random
            // numbers, which would take eight bytes for each.
            _ if facts.is_static
                && !matches!(node.op, Op::Cast | Op::Bitcast)
                && sites.iter().any(|site| !self.result.drafts[site.draft].is_setup) =>
            {
                Err("it is constant")
            }
            Op::Pad { .. } => Ok(()),
            _ if self.is_shared_operand(value, sites) => Err("several contractions take it"),
            _ if self.narrows_a_stored_reduction(value, sites) => {
                Err("it is smaller than its operand")
            }
            Op::Concat { .. } if facts.is_assembled => Err("its parts are written in place"),
            // If anything is stored, the narrow operand is.
            _ if is_widening(self.graph, node)
                && ((operands == 0 && self.graph.dtype(node.operands[0]).is_half())
                    || sites.iter().all(|site| self.result.drafts[site.draft].has_few_queries)) =>
            {
                Ok(())
            }
            _ if facts.cost > STORE_COST && operands > 0 => {
                Err("it is the operand of a contraction")
            }
            Op::Concat { .. } if sites.len() == 1 && facts.cost == UNBOUNDED => Ok(()),
            _ if sites.iter().all(|site| self.is_hidden_by_stream(value, *site)) => Ok(()),
            // Within one kernel its users may take different parts.
            Op::Reduce { .. } if sites.iter().all(|site| site.draft == sites[0].draft) => {
                self.is_worth_repeating(value, sites)
            }
            Op::Reduce { .. } | Op::Contract { .. } if sites.len() > 1 => {
                Err("it has several users")
            }
            _ => self.is_worth_repeating(value, sites),
        }
    }

    /// Whether `value` rounds a large reduction that has no other user, and that its users cannot compute.
    pub(super) fn narrows_a_stored_reduction(&self, value: Value, sites: &[Site]) -> bool {
        let node = self.graph.node(value);
        let operand = node.operands.first().copied().filter(|_| node.op == Op::Cast);
        let chain = successors(operand, |own| self.graph.node(*own).operands.first().copied());
        let mut chain = chain.take_while(|own| self.facts[own.index()].users == 1);
        let source = chain.find(|own| !is_view(&self.graph.node(*own).op));
        source.filter(|own| Some(*own) == self.facts[value.index()].reduction).is_some_and(
            |reduction| {
                let (length, elements) = (self.reduced_length(reduction), count(&node.shape));
                let fits = |site: &Site| {
                    self.result.drafts[site.draft].fits_reduction(site.instance, &length)
                };
                node.dtype.bytes() < self.graph.dtype(reduction).bytes()
                    && elements == count(self.graph.shape(reduction))
                    && self.typical(&elements) >= LARGE
                    && !sites.iter().all(fits)
            },
        )
    }

    /// Whether `value` is a large operand of several products on tensor cores. Each would write it out for itself.
    fn is_shared_operand(&self, value: Value, sites: &[Site]) -> bool {
        let mut drafts =
            sites.iter().filter(|site| self.role(**site) == Role::Operand).map(|site| site.draft);
        !self.products.is_processor()
            && self.graph.dtype(value).is_half()
            && self.typical(&count(self.graph.shape(value))) >= LARGE
            && drafts.next().is_some_and(|first| drafts.any(|own| own != first))
    }

    /// Whether the reshape `value` would have its operand stored row-major, although it could be stored itself, in any
    /// layout. An upsampled image thus keeps its channels last.
    fn is_better_stored_merged(&mut self, value: Value, sites: &[Site]) -> bool {
        let (shape, source) = (self.graph.shape(value), self.graph.node(value).operands[0]);
        let (operand, facts) = (self.graph.node(source), &self.facts[source.index()]);
        let is_pointwise = matches!(operand.op, Op::View(_)) || is_elementwise(&operand.op);
        if !(self.products.is_processor() && is_pointwise && facts.users == 1 && !facts.is_static) {
            return false;
        }
        let mut maps = |mut domain: Domain, at: &[Affine]| {
            domain.reshape(at, shape, &operand.shape, self.guards).is_some()
        };
        let is_cut = sites.iter().any(|site| {
            let draft = &self.result.drafts[site.draft];
            !maps(draft.domain.clone(), &draft.instances[site.instance].at)
        });
        let mut own = Domain::default();
        let (_, at) = own.axes(shape);
        is_cut && maps(own, &at)
    }

    fn is_worth_repeating(&mut self, value: Value, sites: &[Site]) -> Verdict {
        let cost = self.facts[value.index()].cost;
        if cost <= TRIVIAL_COST {
            return Ok(());
        }
        if let [site] = sites {
            self.claim_rows(value, *site);
        }
        let size = count(self.graph.shape(value));
        let elements = self.typical(&size);
        let visits: f64 = sites
            .iter()
            .map(|site| self.typical(&self.result.drafts[site.draft].visits(site.instance, &size)))
            .sum();
        let storing = elements * cost.saturating_add(STORE_COST) as f64 + LAUNCH_COST;
        // The slack admits a gather of one element a row beside a pass over the whole row.
        if visits <= 1.25 * elements
            || (cost <= STORE_COST && visits * cost as f64 <= storing)
            || (elements >= LARGE
                && visits <= sites.len() as f64 * elements
                && self.is_near_memory(value))
        {
            Ok(())
        } else {
            Err("its users would repeat too much work")
        }
    }

    /// Whether a few cheap steps make `value` from no more bytes of inputs and outputs than it has itself. What it
    /// repeats, such as a mean, is small and can be stored in its place.
    fn is_near_memory(&self, value: Value) -> bool {
        let elements = count(self.graph.shape(value));
        let (mut pending, mut sources, mut steps) = (vec![value], Vec::new(), 0);
        while let Some(own) = pending.pop() {
            let node = self.graph.node(own);
            let repeats = self.typical(&elements) / self.typical(&count(&node.shape));
            if self.facts[own.index()].is_uniform
                || repeats >= STORE_COST as f64
                || sources.contains(&own)
            {
                continue;
            }
            if matches!(node.op, Op::Input(_)) || self.result.storage_of[own.index()].is_some() {
                sources.push(own);
                continue;
            }
            steps += own_cost(node).min(STORE_COST);
            if !(is_elementwise(&node.op) || is_view(&node.op)) || steps > TRIVIAL_COST {
                return false;
            }
            pending.extend(&node.operands);
        }
        let bytes = |own: &Value| self.graph.dtype(*own).bytes();
        sources.iter().map(bytes).sum::<usize>() <= bytes(&value)
    }

    /// If `value` is a per-row result of a reduction that fits at `site`, gives the region those rows now,
    /// so that the value counts as computed once a row.
    pub(super) fn claim_rows(&mut self, value: Value, site: Site) {
        let Some(reduction) = self.facts[value.index()].reduction else { return };
        let length = self.reduced_length(reduction);
        let draft = &mut self.result.drafts[site.draft];
        if count(self.graph.shape(value)) == count(self.graph.shape(reduction))
            && draft.fits_reduction(site.instance, &length)
        {
            draft.claim_inner(site.instance);
        }
    }

    /// Whether the group at `site` has a form that can compute `value` there.
    pub(super) fn fits(&mut self, value: Value, site: Site) -> Verdict {
        let node = self.graph.node(value);
        let draft = &self.result.drafts[site.draft];
        let is_free = is_view(&node.op) || self.facts[value.index()].is_uniform;
        let budget = if is_free { 2 * INSTANCE_BUDGET } else { INSTANCE_BUDGET };
        if !node.operands.is_empty()
            && (draft.instances.len() + node.operands.len() > budget
                || !(is_free || draft.domain.has_room()))
        {
            return Err("the kernel is full");
        }
        if draft.has_product()
            && !draft.is_wide
            && !draft.has_few_queries
            && self.is_wide(value)
            && self.role(site) != Role::Weights
        {
            return Err("64-bit work would halve the speed of a contraction");
        }
        match &node.op {
            op if is_in_order(op) => Err("it is computed in order"),
            Op::Pad { .. } | Op::Concat { .. }
                if draft.domain.has_lookups(&self.instance(site).at) =>
            {
                Err("it is gathered from")
            }
            Op::Reduce { axes, .. } => self.fits_reduction(value, axes, site),
            Op::Contract { .. } => self.fits_product(value, site),
            _ => Ok(()),
        }
    }

    fn fits_reduction(&mut self, value: Value, axes: &[usize], site: Site) -> Verdict {
        let length = self.reduced_length(value);
        let draft = &self.result.drafts[site.draft];
        if !draft.fits_reduction(site.instance, &length) {
            return Err("its rows are not the rows of its user");
        }
        let region = self.instance(site).region;
        let is_first = draft.regions[region].inner.is_none()
            && draft.used(site.instance) == draft.outer(region);
        if !is_first && self.reduced_coordinates(value, axes, site).is_none() {
            return Err("its axes cut across those of its user");
        }
        Ok(())
    }

    fn fits_product(&mut self, value: Value, site: Site) -> Verdict {
        let draft = &self.result.drafts[site.draft];
        let instance = self.instance(site);
        let region = &draft.regions[instance.region];
        let (outer, inner) = (draft.outer(instance.region), draft.inner(instance.region));
        if region.product.is_some()
            || !(region.role == Role::Scores
                || (region.role == Role::Body && region.inner.is_none()))
        {
            return Err("its user already has a contraction or a reduction");
        }
        if draft.is_wide && self.graph.dtype(value).bytes() < 8 {
            return Err("64-bit work would halve the speed of a contraction");
        }
        let [batch, rows, columns] = self.product_variables(value, &instance.at);
        let is_plain = instance.conditions.is_empty() && !draft.domain.has_lookups(&instance.at);
        if !is_plain
            || batch | rows | columns != outer | inner
            || rows.meets(columns)
            || batch.meets(rows | columns)
        {
            return Err("its user does not read each element once");
        }
        if region.role == Role::Scores
            && (columns != inner || Some(batch) != self.enclosing_batch(site))
        {
            return Err("its rows are not the rows of its user");
        }
        Ok(())
    }

    /// The variables in the batch, row and column coordinates of the contraction `value`.
    pub(super) fn product_variables(&self, value: Value, at: &[Affine]) -> [Variables; 3] {
        let node = self.graph.node(value);
        let Op::Contract { batch, depth } = node.op else {
            unreachable!("the caller matched a contraction")
        };
        let rows_end = self.graph.shape(node.operands[0]).len() - depth;
        [&at[..batch], &at[batch..rows_end], &at[rows_end..]]
            .map(|part| part.iter().map(Affine::variables).collect())
    }

    fn enclosing_batch(&self, site: Site) -> Option<Variables> {
        let draft = &self.result.drafts[site.draft];
        match &draft.instances[draft.regions[0].product?].definition {
            super::Definition::Product(product, ..) => {
                Some(draft.domain.leaves(&product.batch).iter().collect())
            }
            _ => None,
        }
    }

    pub(super) fn reduced_length(&self, reduction: Value) -> Size {
        let node = self.graph.node(reduction);
        let Op::Reduce { axes, .. } = &node.op else {
            unreachable!("only reductions have a length")
        };
        axes.iter().map(|axis| &self.graph.shape(node.operands[0])[*axis]).product()
    }

    /// Whether computing `value` takes vectors of 64-bit elements.
    pub(super) fn is_wide(&self, value: Value) -> bool {
        let node = self.graph.node(value);
        let is_wide = |value: &Value| {
            self.graph.dtype(*value).bytes() == 8 && !self.facts[value.index()].is_uniform
        };
        match node.op {
            // A processor finds a row, such as one in a page of a cache, with scalars.
            Op::Gather(_) if self.products.is_processor() && takes_rows(node) => is_wide(&value),
            Op::Gather(_) => true,
            Op::Reshape | Op::View(_) => false,
            _ => is_wide(&value) || node.operands.iter().any(is_wide),
        }
    }

    /// Costs are judged for typical sizes. A guard for each would make a new plan for nearly every shape.
    fn typical(&self, size: &Size) -> f64 {
        typical(size, self.graph.symbol_names().len()) as f64
    }

    fn role(&self, site: Site) -> Role {
        self.result.drafts[site.draft].regions[self.instance(site).region].role
    }
}
