//! Finds chains of groups that can run a band at a time, such as a line of an image, so that what passes between
//! them stays in a cache.
//!
//! A band is one point of some variables. Each group of a chain has its own for the same coordinates, and reads only
//! what the groups before it wrote in that band.

use seamweld_graph::{Graph, Guards, Size, Value};

use crate::facts::count;
use crate::grouping::{Definition, Draft, Grouping, Role, Write};
use crate::{Affine, Home, Product, Variable, Variables, typical};

/// Enough for the threads to share. Their number has no say, since a band may change the order of a sum.
const FEWEST_BANDS: i64 = 16;
/// With fewer rows in a band, a product would wait for its weights.
pub(crate) const FEWEST_ROWS: i64 = 20;
/// Every band reads all the weights, which should stay in the L2 cache.
const MOST_WEIGHT_BYTES: i64 = 1 << 20;
/// Smaller intermediates stay in that cache anyway.
const FEWEST_BYTES: i64 = 1 << 20;

/// How many groups before its first product a chain may start.
const LONGEST_LEAD: usize = 3;

#[derive(Clone)]
struct Chain {
    /// The drafts, in the order in which they run.
    members: Vec<usize>,
    /// For each coordinate of a band, outermost first: its variable in each member.
    coordinates: Vec<Vec<Variable>>,
}

struct Finder<'a> {
    graph: &'a Graph,
    grouping: &'a Grouping,
}

/// Gives the drafts of each chain their band, and marks the storage that only they use.
pub(crate) fn find(graph: &Graph, grouping: &mut Grouping, guards: &mut Guards) {
    let finder = Finder { graph, grouping };
    let mut users = vec![Vec::new(); grouping.storage.len()];
    for (index, draft) in grouping.drafts.iter().enumerate() {
        let written = draft.writes.iter().map(|write| write.storage);
        let read = finder.reads(draft).map(|(storage, _)| storage);
        read.chain(written).for_each(|storage| users[storage].push(index));
    }
    let order = Vec::from_iter(
        (0..grouping.drafts.len()).rev().filter(|own| !grouping.drafts[*own].is_setup),
    );
    let (mut chains, mut first_free) = (Vec::new(), 0);
    for product in 0..order.len() {
        let starts = (first_free.max(product.saturating_sub(LONGEST_LEAD))..=product).rev();
        let found = starts
            .filter_map(|start| Some((start, finder.up_to_product(&order[start..=product])?)));
        let found = found.max_by_key(|(_, chain)| chain.coordinates.len());
        let Some((start, mut chain)) = found else { continue };
        while let Some(longer) =
            order.get(start + chain.members.len()).and_then(|next| finder.continued(&chain, *next))
        {
            chain = longer;
        }
        let private = finder.private_storage(&chain, &users);
        if finder.pays(&chain, &private, guards) {
            first_free = start + chain.members.len();
            chains.push((chain, private));
        }
    }
    for (chain, private) in chains {
        private.into_iter().for_each(|(storage, axes)| grouping.storage[storage].band_axes = axes);
        for (place, member) in chain.members.iter().enumerate() {
            let draft = &mut grouping.drafts[*member];
            draft.band = chain.coordinates.iter().map(|variables| variables[place]).collect();
            draft.continues_band = place > 0;
        }
    }
}

impl Finder<'_> {
    /// The chain of `members`, with the smallest bands that the rows of the last one allow.
    fn up_to_product(&self, members: &[usize]) -> Option<Chain> {
        let (first, last) =
            (&self.grouping.drafts[members[0]], &self.grouping.drafts[*members.last()?]);
        let rows = last.domain.leaves(&product_of(last)?.0.rows);
        let coordinates = first.outer(0).iter().map(|variable| vec![variable]).collect();
        let start = Chain { members: vec![members[0]], coordinates };
        let mut chain =
            members[1..].iter().fold(start, |chain, member| self.extended(&chain, *member));
        let of_row = |row: &Variable| {
            chain.coordinates.iter().find(|variables| variables.last() == Some(row)).cloned()
        };
        chain.coordinates = rows.iter().map_while(of_row).collect();
        while !self.is_sound(&chain) {
            chain.coordinates.pop()?;
        }
        (!chain.coordinates.is_empty()).then_some(chain)
    }

    /// `chain` with one more member, if that can keep its bands.
    fn continued(&self, chain: &Chain, member: usize) -> Option<Chain> {
        /// It bounds the size of a kernel.
        const MOST_MEMBERS: usize = 12;
        let longer = self.extended(chain, member);
        let keeps_bands = longer.coordinates.len() == chain.coordinates.len();
        (keeps_bands && longer.members.len() <= MOST_MEMBERS && self.is_sound(&longer))
            .then_some(longer)
    }

    /// `chain` with one more member, and those coordinates that it shares.
    fn extended(&self, chain: &Chain, member: usize) -> Chain {
        let draft = &self.grouping.drafts[member];
        let shared = |variables: &Vec<Variable>| {
            Some([&variables[..], &[self.counterpart(chain, variables, draft)?]].concat())
        };
        let coordinates = chain.coordinates.iter().filter_map(shared).collect();
        Chain { members: [&chain.members[..], &[member]].concat(), coordinates }
    }

    fn is_sound(&self, chain: &Chain) -> bool {
        let drafts = || chain.members.iter().map(|member| &self.grouping.drafts[*member]);
        let weights = drafts().filter_map(|draft| Some(self.bytes(product_of(draft)?.1)));
        let band =
            |place: usize| chain.coordinates.iter().map(|variables| variables[place]).collect();
        weights.fold(0, i64::saturating_add) <= MOST_WEIGHT_BYTES
            && drafts().enumerate().all(|(place, draft)| self.can_run(draft, band(place)))
    }

    /// The variable at which `draft` reads whatever the members wrote at theirs, if there is just one.
    fn counterpart(
        &self,
        chain: &Chain,
        variables: &[Variable],
        draft: &Draft,
    ) -> Option<Variable> {
        let mut found = None;
        for (member, variable) in chain.members.iter().zip(variables) {
            let writer = &self.grouping.drafts[*member];
            for write in &writer.writes {
                for (_, read) in self.reads(draft).filter(|(own, _)| *own == write.storage) {
                    let own = sole_variable(draft, &read?[axis_of(writer, &write.at, *variable)?])?;
                    let is_whole =
                        draft.domain.extents()[own.0] == writer.domain.extents()[variable.0];
                    if !is_whole || *found.get_or_insert(own) != own {
                        return None;
                    }
                }
            }
        }
        found
    }

    /// Whether `draft` has work enough in each `band`, and the lanes of the others.
    fn can_run(&self, draft: &Draft, band: Variables) -> bool {
        /// Those of a group without a product.
        const FEWEST_POINTS: i64 = 256;
        let has_weights = draft.regions.iter().any(|region| region.role == Role::Weights);
        let (free, fewest) = match product_of(draft) {
            Some((product, _)) if has_weights => {
                (Variables::from_iter(draft.domain.leaves(&product.rows)), FEWEST_ROWS)
            }
            Some(_) => return false,
            None => (
                draft.outer(0),
                FEWEST_POINTS / self.typical(&draft.domain.count(draft.inner(0))).max(1),
            ),
        };
        draft.regions[0].role == Role::Body
            && (band - free).is_empty()
            && self.typical(&draft.domain.count(free - band)) >= fewest
            && !draft.has_lookups()
            && draft.instances.iter().all(|instance| self.graph.dtype(instance.value).bytes() < 8)
    }

    /// The intermediates that only `chain` uses, each with the axes along which its bands lie.
    fn private_storage(&self, chain: &Chain, users: &[Vec<usize>]) -> Vec<(usize, Vec<usize>)> {
        let mut private: Vec<(usize, Vec<usize>)> = Vec::new();
        for (place, member) in chain.members.iter().enumerate() {
            let draft = &self.grouping.drafts[*member];
            for &Write { storage, ref at, .. } in &draft.writes {
                let axis = |variables: &Vec<Variable>| axis_of(draft, at, variables[place]);
                let is_private = matches!(self.grouping.storage[storage].home, Home::Arena)
                    && self.grouping.storage[storage].strides.is_empty()
                    && users[storage].iter().all(|user| chain.members.contains(user))
                    && private.iter().all(|(own, _)| *own != storage);
                let axes = chain.coordinates.iter().map(axis).collect::<Option<_>>();
                private.extend(axes.filter(|_| is_private).map(|axes| (storage, axes)));
            }
        }
        private
    }

    fn pays(&self, chain: &Chain, private: &[(usize, Vec<usize>)], guards: &mut Guards) -> bool {
        let drafts = &self.grouping.drafts;
        let bands = drafts[chain.members[0]]
            .domain
            .count(chain.coordinates.iter().map(|variables| variables[0]).collect());
        private
            .iter()
            .map(|(storage, _)| self.bytes(self.grouping.storage[*storage].value))
            .fold(0, i64::saturating_add)
            >= FEWEST_BYTES
            && guards.at_most(&FEWEST_BANDS.into(), &bands)
    }

    /// The storage that `draft` reads, with the coordinates unless it goes by row-major position.
    fn reads<'d>(&self, draft: &'d Draft) -> impl Iterator<Item = (usize, Option<&'d [Affine]>)> {
        draft.instances.iter().filter_map(|instance| {
            let (value, at) = match instance.definition {
                Definition::Load => (instance.value, Some(&instance.at[..])),
                Definition::Flat(_) => (self.graph.node(instance.value).operands[0], None),
                _ => return None,
            };
            Some((self.grouping.storage_of[value.index()]?, at))
        })
    }

    fn bytes(&self, value: Value) -> i64 {
        self.typical(&(count(self.graph.shape(value)) * self.graph.dtype(value).bytes() as i64))
    }

    fn typical(&self, size: &Size) -> i64 {
        typical(size, self.graph.symbol_names().len())
    }
}

/// The roles in the product of `draft`, and its second operand.
fn product_of(draft: &Draft) -> Option<(&Product, Value)> {
    match &draft.instances[draft.regions[0].product?].definition {
        Definition::Product(product, _, rhs) => Some((product, draft.instances[*rhs].value)),
        _ => None,
    }
}

/// The axis whose coordinate in `at` is `variable` itself.
fn axis_of(draft: &Draft, at: &[Affine], variable: Variable) -> Option<usize> {
    at.iter().position(|coordinate| sole_variable(draft, coordinate) == Some(variable))
}

fn sole_variable(draft: &Draft, coordinate: &Affine) -> Option<Variable> {
    let mut coordinate = coordinate.clone();
    draft.domain.resolve(&mut coordinate);
    let variable = coordinate.variables().iter().next()?;
    (coordinate == variable.into()).then_some(variable)
}
