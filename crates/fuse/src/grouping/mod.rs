//! Decides which nodes share a kernel.
//!
//! The walk goes from the outputs to the inputs. By the time a node is reached, each of its users has
//! asked for it at some coordinates of some group. The node is then computed in all those places, or
//! computed and stored by the earliest of them, or given a group of its own. A group that is opened
//! later runs earlier, and a node never joins a group that runs after one of its users, so the order of
//! the groups is always valid.

mod cost;
mod draft;
mod inline;
mod outputs;
mod parts;
mod streaming;

use seamweld_graph::{Graph, Guards, Op, Value};

use crate::facts::{Facts, is_in_order};
use crate::layout::row_major;
use crate::simplify::is_in_strips;
use crate::{Affine, Home, Products, Refusal, Storage};
pub(crate) use draft::{Definition, Draft, Instance, Lookup, Role, Write};
pub(crate) use parts::MOST_STACKED;

pub(crate) struct Grouping {
    /// In the reverse of the order in which they run.
    pub drafts: Vec<Draft>,
    /// The strides of an intermediate stay empty until its layout is chosen.
    pub storage: Vec<Storage>,
    /// The storage that each value is read from.
    pub storage_of: Vec<Option<usize>>,
    pub refusals: Vec<Refusal>,
}

/// An instance, and the draft that it is in.
#[derive(Clone, Copy)]
struct Site {
    draft: usize,
    instance: usize,
}

struct Grouper<'a> {
    graph: &'a Graph,
    facts: &'a [Facts],
    /// The inputs that are updated in place, each with its output if that is wanted.
    updates: &'a [(usize, Option<usize>)],
    products: Products,
    guards: &'a mut Guards,
    requests: Vec<Vec<Site>>,
    /// Values that a reshape reads by their row-major position.
    is_read_flat: Vec<bool>,
    result: Grouping,
}

pub(crate) fn group(
    graph: &Graph,
    facts: &[Facts],
    updates: &[(usize, Option<usize>)],
    products: Products,
    guards: &mut Guards,
) -> Grouping {
    let storage_of = vec![None; graph.len()];
    let result =
        Grouping { drafts: Vec::new(), storage: Vec::new(), storage_of, refusals: Vec::new() };
    let (requests, is_read_flat) = (vec![Vec::new(); graph.len()], vec![false; graph.len()]);
    let mut grouper =
        Grouper { graph, facts, updates, products, guards, requests, is_read_flat, result };
    for (index, output) in graph.outputs().iter().enumerate() {
        grouper.bind_output(index, output.value);
    }
    for value in graph.values().rev() {
        grouper.place(value);
    }
    grouper.result
}

impl Grouper<'_> {
    fn place(&mut self, value: Value) {
        self.keep_flat_readers_apart(value);
        let sites = self.distinct_requests(value);
        let is_output = self.result.storage_of[value.index()].is_some();
        let is_read_flat = self.is_read_flat[value.index()];
        if sites.is_empty() && !is_output && !is_read_flat {
            return;
        }
        let home = match &self.graph.node(value).op {
            Op::Input(index) => Some(Home::Input(*index)),
            Op::Constant(tensor) => Some(Home::Constant(tensor.clone())),
            _ => None,
        };
        if let Some(home) = home {
            self.result.storage_of[value.index()] = Some(self.add_storage(value, home));
            return self.load_at(&sites);
        }
        if !is_output {
            let verdict = if is_read_flat {
                Err("a reshape cuts across its axes")
            } else if self.products.fusion.is_off && self.is_operation(value) {
                Err("fusion is off")
            } else {
                self.can_inline(value, &sites)
            };
            let Err(reason) = verdict else {
                return sites.iter().for_each(|site| self.inline(value, *site));
            };
            self.result.refusals.push(Refusal { value, reason });
            let home =
                if self.facts[value.index()].is_static { Home::Prepared } else { Home::Arena };
            self.result.storage_of[value.index()] = Some(self.add_storage(value, home));
        }
        self.load_at(&sites);
        self.store(value, &sites);
    }

    /// Whether `value` computes something, and does more than name other elements.
    fn is_operation(&self, value: Value) -> bool {
        let node = self.graph.node(value);
        !node.operands.is_empty() && !matches!(node.op, Op::View(_) | Op::Reshape | Op::Pack)
    }

    /// The requests for `value`, with those that repeat another turned into aliases.
    fn distinct_requests(&mut self, value: Value) -> Vec<Site> {
        let mut sites = std::mem::take(&mut self.requests[value.index()]);
        sites.sort_by_key(|site| site.draft);
        let mut distinct: Vec<Site> = Vec::new();
        for site in sites {
            let Draft { domain, instances, .. } = &mut self.result.drafts[site.draft];
            let Instance { at, conditions, .. } = &mut instances[site.instance];
            at.iter_mut().chain(conditions).for_each(|affine| domain.resolve(affine));
            let own = &instances[site.instance];
            let twin =
                distinct.iter().rev().take_while(|other| other.draft == site.draft).find(|other| {
                    let other = &instances[other.instance];
                    (other.region, &other.at, &other.conditions)
                        == (own.region, &own.at, &own.conditions)
                });
            match twin {
                Some(twin) => {
                    instances[site.instance].definition = Definition::Alias(twin.instance)
                }
                None => distinct.push(site),
            }
        }
        distinct
    }

    /// Has some group compute all of `value` and write it to its storage.
    fn store(&mut self, value: Value, sites: &[Site]) {
        let storage = self.result.storage_of[value.index()].expect("a stored value has storage");
        match &self.graph.node(value).op {
            Op::Scatter { .. } => self.write_scatter(value, storage),
            Op::Concat { .. }
                if self.facts[value.index()].is_assembled
                    || self.is_stack(value)
                    || self.has_long_parts(value) =>
            {
                self.write_concat(value, storage)
            }
            _ => {
                let shared =
                    (!self.products.fusion.is_off).then(|| match self.takes_a_launch(value) {
                        true => self.sibling(value, sites).or_else(|| self.host(value, sites)),
                        false => self.host(value, sites).or_else(|| self.sibling(value, sites)),
                    });
                let site = shared.flatten().unwrap_or_else(|| self.open(value));
                let draft = &mut self.result.drafts[site.draft];
                draft.writes.push(Write::new(
                    storage,
                    draft.instances[site.instance].at.clone(),
                    site.instance,
                ));
                self.inline(value, site);
            }
        }
    }

    /// Whether `value` is a reduction for which a host would need one more pass through memory, and a sibling none.
    fn takes_a_launch(&self, value: Value) -> bool {
        let node = self.graph.node(value);
        !self.products.is_processor()
            && matches!(&node.op, Op::Reduce { axes, .. } if is_in_strips(self.graph, node.operands[0], axes))
    }

    /// The request of the group that runs first, if that group can compute `value` for the others.
    fn host(&mut self, value: Value, sites: &[Site]) -> Option<Site> {
        let (&site, others) = sites.split_last()?;
        let draft = &self.result.drafts[site.draft];
        let is_alone = others.last().is_none_or(|other| other.draft != site.draft);
        let is_in_body =
            draft.instances[site.instance].region == 0 && draft.regions[0].role == Role::Body;
        let draft_reduces = draft.regions[0].inner.is_some();
        // A reshape in this group may be reading the storage already.
        if !is_alone
            || !is_in_body
            || draft.is_setup != self.facts[value.index()].is_static
            || self.is_read_flat[value.index()]
            || self.narrows_a_stored_reduction(value, sites)
        {
            return None;
        }
        self.fits(value, site).ok()?;
        if draft_reduces && self.is_sole_epilogue(value) {
            return None;
        }
        self.claim_rows(value, site);
        self.result.drafts[site.draft]
            .covers(site.instance, self.graph.shape(value))
            .then_some(site)
    }

    /// Whether `value` is an output, which a product could write and thereby never be stored itself.
    fn is_sole_epilogue(&self, value: Value) -> bool {
        let home = self.result.storage_of[value.index()].map(|own| &self.result.storage[own].home);
        self.products.is_processor()
            && matches!(home, Some(Home::Output(_)))
            && self.facts[value.index()]
                .product
                .is_some_and(|own| self.facts[own.index()].users == 1)
    }

    /// Horizontal fusion: a place for `value` in the latest group, if that is independent of it and has
    /// the same loops.
    fn sibling(&mut self, value: Value, sites: &[Site]) -> Option<Site> {
        let index = self.result.drafts.len().checked_sub(1)?;
        let draft = &self.result.drafts[index];
        let loops = |value: Value| {
            let facts = &self.facts[value.index()];
            let reduction =
                facts.reduction.map(|reduction| self.graph.node(reduction)).map(|node| match &node
                    .op
                {
                    Op::Reduce { axes, .. } => (Some(axes), self.graph.shape(node.operands[0])),
                    _ => (None, &node.shape[..]),
                });
            facts.product.is_none().then_some((self.graph.shape(value), reduction, facts.is_static))
        };
        let is_independent = sites.last().is_none_or(|site| site.draft != index)
            && !self.is_read_flat[value.index()];
        let is_whole_root = draft
            .writes
            .first()
            .is_some_and(|write| self.result.storage_of[draft.root.index()] == Some(write.storage));
        let is_plain = draft.regions[0].role == Role::Body
            && !draft.has_product()
            && draft.instances.len() < cost::SIBLING_BUDGET
            && self.products.fusion.most_siblings.is_none_or(|most| draft.writes.len() <= most);
        if !(is_independent
            && is_whole_root
            && is_plain
            && loops(value).is_some()
            && loops(value) == loops(draft.root))
        {
            return None;
        }
        let mut at = draft.writes[0].at.clone();
        at.iter_mut().for_each(|coordinate| draft.domain.resolve(coordinate));
        let site = self.add_instance(index, 0, value, at, Vec::new());
        self.fits(value, site).is_ok().then_some(site)
    }

    fn open(&mut self, value: Value) -> Site {
        let role = if is_in_order(&self.graph.node(value).op) { Role::Ordered } else { Role::Body };
        let (draft, at) = self.add_draft(value, role, self.facts[value.index()].is_static);
        self.add_instance(draft, 0, value, at, Vec::new())
    }

    fn load_at(&mut self, sites: &[Site]) {
        sites.iter().for_each(|site| self.define(*site, Definition::Load));
    }

    fn define(&mut self, site: Site, definition: Definition) {
        self.result.drafts[site.draft].instances[site.instance].definition = definition;
    }

    fn instance(&self, site: Site) -> &Instance {
        &self.result.drafts[site.draft].instances[site.instance]
    }

    fn add_draft(&mut self, root: Value, role: Role, is_setup: bool) -> (usize, Vec<Affine>) {
        let (draft, at) = Draft::new(root, self.graph.shape(root), role, is_setup);
        self.result.drafts.push(draft);
        (self.result.drafts.len() - 1, at)
    }

    fn add_instance(
        &mut self,
        draft: usize,
        region: usize,
        value: Value,
        at: Vec<Affine>,
        conditions: Vec<Affine>,
    ) -> Site {
        let instances = &mut self.result.drafts[draft].instances;
        instances.push(Instance { value, region, at, conditions, definition: Definition::Pending });
        Site { draft, instance: instances.len() - 1 }
    }

    fn add_storage(&mut self, value: Value, home: Home) -> usize {
        let is_free =
            matches!(home, Home::Arena | Home::Prepared) && !self.is_read_flat[value.index()];
        let strides = if is_free { Vec::new() } else { row_major(self.graph.shape(value)) };
        self.result.storage.push(Storage { value, home, strides, band_axes: Vec::new() });
        self.result.storage.len() - 1
    }
}
