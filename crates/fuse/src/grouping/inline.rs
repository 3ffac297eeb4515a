//! Computes a node where it is asked for: turns a request for it into requests for its operands.

use seamweld_graph::{Coordinate, Op, Pick, Size, Value};

use super::draft::Region;
use super::{Definition, Grouper, Lookup, Role, Site};
use crate::facts::is_attention;
use crate::layout::row_major;
use crate::simplify::mixes_for_few;
use crate::{Affine, Product, Variable};

impl Grouper<'_> {
    pub(super) fn inline(&mut self, value: Value, site: Site) {
        let node = self.graph.node(value);
        if self.is_wide(value) && self.instance(site).region == 0 {
            self.result.drafts[site.draft].is_wide = true;
        }
        let mut at = self.instance(site).at.clone();
        at.iter_mut()
            .for_each(|coordinate| self.result.drafts[site.draft].domain.resolve(coordinate));
        let definition = match &node.op {
            Op::Reshape => self.inline_reshape(value, &at, site),
            Op::Pack => {
                self.is_read_flat[node.operands[0].index()] = true;
                Definition::Flat(Affine::dot(&at, &row_major(&node.shape)))
            }
            Op::View(coordinates) => {
                Definition::Alias(self.request(site, node.operands[0], viewed(coordinates, &at)))
            }
            Op::Pad { before, .. } => {
                let at = at
                    .iter()
                    .zip(before)
                    .map(|(coordinate, before)| coordinate.shifted(&-before.clone()))
                    .collect();
                let padded: Vec<_> = (0..before.len())
                    .filter(|&axis| node.shape[axis] != self.graph.shape(node.operands[0])[axis])
                    .collect();
                Definition::Pieces(
                    self.piece(site, node.operands[0], at, &padded).into_iter().collect(),
                )
            }
            Op::Concat { axis } => self.inline_concat(value, *axis, at, site),
            Op::Gather(picks) => {
                let (lookups, at) = self.pick(site, &at, value, picks, &node.operands[1..]);
                Definition::Gathered(lookups, self.request(site, node.operands[0], at))
            }
            Op::Reduce { axes, .. } => self.inline_reduce(value, axes, at, site),
            Op::Scan { axis, .. } => {
                let (inner, outer) = self
                    .body(site)
                    .outer
                    .iter()
                    .partition(|variable| at[*axis].variables().contains(**variable));
                *self.body(site) =
                    Region { role: Role::Ordered, outer, inner: Some(inner), product: None };
                Definition::Computed(
                    [self.request(site, node.operands[0], at)].into_iter().collect(),
                )
            }
            Op::Sort { axis, .. } => self.inline_sort(node.operands[0], *axis, at, site),
            Op::Contract { batch, depth } => self.inline_contract(value, *batch, *depth, &at, site),
            _ => Definition::Computed(
                node.operands
                    .iter()
                    .map(|operand| self.request(site, *operand, at.clone()))
                    .collect(),
            ),
        };
        self.define(site, definition);
    }

    fn inline_reshape(&mut self, value: Value, at: &[Affine], site: Site) -> Definition {
        let (shape, source) = (self.graph.shape(value), self.graph.node(value).operands[0]);
        let is_row_major = matches!(self.graph.node(source).op, Op::Input(_) | Op::Constant(_));
        let domain = &mut self.result.drafts[site.draft].domain;
        if !is_row_major {
            let unsplit = self.products.is_processor().then(|| domain.clone());
            if let Some(at) = domain.reshape(at, shape, self.graph.shape(source), self.guards) {
                return Definition::Alias(self.request(site, source, at));
            }
            *domain = unsplit.unwrap_or_else(|| std::mem::take(domain));
        }
        self.is_read_flat[source.index()] = true;
        Definition::Flat(Affine::dot(at, &row_major(shape)))
    }

    fn inline_concat(
        &mut self,
        value: Value,
        axis: usize,
        mut at: Vec<Affine>,
        site: Site,
    ) -> Definition {
        let mut pieces = Vec::new();
        for &part in &self.graph.node(value).operands {
            pieces.extend(self.piece(site, part, at.clone(), &[axis]));
            at[axis] = at[axis].shifted(&-self.graph.shape(part)[axis].clone());
        }
        Definition::Pieces(pieces)
    }

    /// Requests `source` where `at` falls inside it along `axes`, unless it never does.
    fn piece(
        &mut self,
        site: Site,
        source: Value,
        at: Vec<Affine>,
        axes: &[usize],
    ) -> Option<(Vec<Affine>, usize)> {
        let mut conditions = Vec::new();
        for &axis in axes {
            for condition in
                [at[axis].clone(), at[axis].distance_to(&self.graph.shape(source)[axis] - 1)]
            {
                let (lowest, highest) =
                    self.result.drafts[site.draft].domain.range(&condition, self.guards);
                // Only a condition without variables is worth a guard. Others, such as whether a strided
                // window reaches the far edge, would make a plan for each parity of each size.
                let mut at_most = |low: &Size, high: &Size| match condition.steps() {
                    [] => self.guards.at_most(low, high),
                    _ => low.is_at_most(high),
                };
                if at_most(&highest, &Size::from(-1)) {
                    return None;
                }
                if !at_most(&Size::ZERO, &lowest) {
                    conditions.push(condition);
                }
            }
        }
        let instance = self.request(site, source, at);
        self.result.drafts[site.draft].instances[instance]
            .conditions
            .extend_from_slice(&conditions);
        Some((conditions, instance))
    }

    /// The coordinates that a gather reads or a scatter writes, with the lookups in them.
    pub(super) fn pick(
        &mut self,
        site: Site,
        at: &[Affine],
        user: Value,
        picks: &[Pick],
        indices: &[Value],
    ) -> (Vec<Lookup>, Vec<Affine>) {
        let extents = self.graph.shape(self.graph.node(user).operands[0]);
        let mut lookups = Vec::new();
        let mut picked = Vec::new();
        for (pick, extent) in picks.iter().zip(extents) {
            picked.push(match *pick {
                Pick::Axis(axis) => at[axis].clone(),
                Pick::Index(number) => {
                    let variable = self.result.drafts[site.draft].domain.lookup(extent.clone(), at);
                    lookups.push(Lookup {
                        variable,
                        index: self.request(site, indices[number], at.to_vec()),
                        user,
                    });
                    variable.into()
                }
            });
        }
        (lookups, picked)
    }

    fn inline_reduce(
        &mut self,
        value: Value,
        axes: &[usize],
        mut at: Vec<Affine>,
        site: Site,
    ) -> Definition {
        let source = self.graph.node(value).operands[0];
        let region = self.instance(site).region;
        let extents = self.reduced_extents(value, axes);
        let is_streaming = region == 0 && self.streams(source);
        let draft = &mut self.result.drafts[site.draft];
        draft.is_streaming |= is_streaming;
        draft.claim_inner(site.instance);
        let reduced = if draft.regions[region].inner.is_none() {
            let (inner, reduced) = draft.domain.axes(&extents);
            draft.regions[region].inner = Some(inner);
            reduced
        } else {
            self.reduced_coordinates(value, axes, site).expect("the reduction was found to fit")
        };
        axes.iter().zip(reduced).for_each(|(axis, coordinate)| at.insert(*axis, coordinate));
        Definition::Computed([self.request(site, source, at)].into_iter().collect())
    }

    /// The reduced axes of `value` in terms of the variables that its instance does not use. Sharing them
    /// with the reduction's users is what makes the passes over a row share their terms.
    pub(super) fn reduced_coordinates(
        &mut self,
        value: Value,
        axes: &[usize],
        site: Site,
    ) -> Option<Vec<Affine>> {
        let extents = self.reduced_extents(value, axes);
        let draft = &mut self.result.drafts[site.draft];
        let region = &draft.regions[draft.instances[site.instance].region];
        let used = draft.used(site.instance);
        let mut unused = draft.domain.leaves(region.inner.as_ref().unwrap_or(&region.outer));
        unused.retain(|variable| !used.contains(*variable));
        let shape: Vec<_> =
            unused.iter().map(|variable| draft.domain.extents()[variable.0].clone()).collect();
        let at: Vec<_> = unused.into_iter().map(Affine::from).collect();
        draft.domain.reshape(&at, &shape, &extents, self.guards)
    }

    fn reduced_extents(&self, value: Value, axes: &[usize]) -> Vec<Size> {
        let shape = self.graph.shape(self.graph.node(value).operands[0]);
        axes.iter().map(|axis| shape[*axis].clone()).collect()
    }

    /// The result may be shorter than `keys` along `axis`, so those get a variable of their own there.
    fn inline_sort(
        &mut self,
        keys: Value,
        axis: usize,
        mut at: Vec<Affine>,
        site: Site,
    ) -> Definition {
        let domain = &mut self.result.drafts[site.draft].domain;
        let (inner, mut position) = domain.axes(&self.graph.shape(keys)[axis..=axis]);
        let rank = std::mem::replace(&mut at[axis], position.remove(0));
        let body = self.body(site);
        body.outer.retain(|variable| !rank.variables().contains(*variable));
        body.inner = Some(inner);
        Definition::Computed([self.request(site, keys, at)].into_iter().collect())
    }

    fn inline_contract(
        &mut self,
        value: Value,
        batch_rank: usize,
        depth_rank: usize,
        at: &[Affine],
        site: Site,
    ) -> Definition {
        let [lhs, rhs] = self.graph.node(value).operands[..] else {
            unreachable!("a contraction has two operands")
        };
        let rows_end = self.graph.shape(lhs).len() - depth_rank;
        let roles = self.product_variables(value, at);
        let region = self.instance(site).region;
        let draft = &mut self.result.drafts[site.draft];
        draft.regions[region].product = Some(site.instance);
        let Region { outer, inner, .. } = &draft.regions[region];
        let variables =
            draft.domain.leaves(&[&outer[..], inner.as_deref().unwrap_or_default()].concat());
        let [batch, rows, columns] = roles.map(|role| {
            variables
                .iter()
                .copied()
                .filter(|variable| role.contains(*variable))
                .collect::<Vec<_>>()
        });
        let (depth, depth_at) = draft.domain.axes(&self.graph.shape(lhs)[rows_end..]);

        let lhs_region =
            if region == 0 && is_attention(self.graph, value, self.facts, self.products) {
                draft.has_few_queries =
                    !self.products.is_processor() && mixes_for_few(self.graph, value, self.guards);
                Region {
                    role: Role::Scores,
                    outer: [&batch[..], &rows].concat(),
                    inner: Some(depth.clone()),
                    product: None,
                }
            } else {
                operand_region(Role::Operand, [&batch, &rows, &depth])
            };
        let rhs_role =
            if self.facts[rhs.index()].is_static { Role::Weights } else { Role::Operand };
        let rhs_region = operand_region(rhs_role, [&batch, &depth, &columns]);
        let lhs =
            self.request_in(site.draft, lhs_region, lhs, [&at[..rows_end], &depth_at].concat());
        let rhs = self.request_in(
            site.draft,
            rhs_region,
            rhs,
            [&at[..batch_rank], &depth_at, &at[rows_end..]].concat(),
        );
        Definition::Product(Product { batch, rows, columns, depth }, lhs, rhs)
    }

    /// Asks for `operand` in the region of `user`, under its conditions.
    fn request(&mut self, user: Site, operand: Value, at: Vec<Affine>) -> usize {
        let (region, conditions) =
            (self.instance(user).region, self.instance(user).conditions.clone());
        let site = self.add_instance(user.draft, region, operand, at, conditions);
        self.requests[operand.index()].push(site);
        site.instance
    }

    /// Asks for `operand` in a new region.
    fn request_in(
        &mut self,
        draft: usize,
        region: Region,
        operand: Value,
        at: Vec<Affine>,
    ) -> usize {
        let regions = &mut self.result.drafts[draft].regions;
        regions.push(region);
        let region = regions.len() - 1;
        let site = self.add_instance(draft, region, operand, at, Vec::new());
        self.requests[operand.index()].push(site);
        site.instance
    }

    fn body(&mut self, site: Site) -> &mut Region {
        &mut self.result.drafts[site.draft].regions[0]
    }
}

fn operand_region(role: Role, parts: [&Vec<Variable>; 3]) -> Region {
    Region {
        role,
        outer: parts.into_iter().flatten().copied().collect(),
        inner: None,
        product: None,
    }
}

fn viewed(coordinates: &[Coordinate], at: &[Affine]) -> Vec<Affine> {
    let source_coordinate = |coordinate: &Coordinate| {
        let mut sum = Affine::constant(coordinate.offset.clone());
        coordinate
            .terms
            .iter()
            .for_each(|(axis, step)| sum.add_scaled(&at[*axis], &Size::from(*step)));
        sum
    };
    coordinates.iter().map(source_coordinate).collect()
}
