//! A group while it grows, from its results towards its operands.

use seamweld_graph::{Combiner, Size, Value};
use smallvec::SmallVec;

use crate::domain::Domain;
use crate::{Affine, Product, Variable, Variables};

pub(crate) struct Draft {
    /// The value that the group was opened for.
    pub root: Value,
    pub domain: Domain,
    /// The first region is the one that the stores are in.
    pub regions: Vec<Region>,
    pub instances: Vec<Instance>,
    pub writes: Vec<Write>,
    pub is_setup: bool,
    /// Computes on 64-bit elements, which would halve the lanes of a 32-bit product.
    pub is_wide: bool,
    /// Sums products with an operand that it reads about once, and so has time to spare for the other.
    pub is_streaming: bool,
    /// Is attention that a GPU streams, for which any operand is as good as a plain one.
    pub has_few_queries: bool,
    /// As in [`Body::band`](crate::Body::band) and [`Group::continues_band`](crate::Group::continues_band).
    pub band: Vec<Variable>,
    pub continues_band: bool,
}

/// One loop nest of a group: its body, or an operand of a product.
pub(crate) struct Region {
    pub role: Role,
    pub outer: Vec<Variable>,
    /// What the region's reductions range over, once one has claimed it.
    pub inner: Option<Vec<Variable>>,
    /// The instance of the region's one contraction.
    pub product: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Holds the stores, and either reductions or a product.
    Body,
    /// The body of a scan, a sort or a scatter, which takes elementwise work only.
    Ordered,
    /// An operand of a product, which may be evaluated once for each tile.
    Operand,
    /// A constant operand of a product, which is evaluated once and for all.
    Weights,
    /// The first operand of attention: reductions over the depth, and a product that gives its rows.
    Scores,
}

/// A request for one node's elements, and how it is met.
pub(crate) struct Instance {
    pub value: Value,
    pub region: usize,
    pub at: Vec<Affine>,
    /// Where one of these is negative the element is not used, and `at` may be out of range.
    pub conditions: Vec<Affine>,
    pub definition: Definition,
}

/// Operands are instances of the same draft.
#[derive(Clone)]
pub(crate) enum Definition {
    Pending,
    /// The same as another instance.
    Alias(usize),
    /// Read from the node's storage.
    Load,
    /// Read from this position in the row-major storage of the node's operand.
    Flat(Affine),
    /// The node's operation on these operands.
    Computed(SmallVec<[usize; 3]>),
    /// The first piece whose conditions hold, or else the pad's fill.
    Pieces(Vec<(Vec<Affine>, usize)>),
    /// The source, whose coordinates use these lookups.
    Gathered(Vec<Lookup>, usize),
    Product(Product, usize, usize),
}

/// A variable whose value is an instance of an index tensor.
#[derive(Clone)]
pub(crate) struct Lookup {
    pub variable: Variable,
    pub index: usize,
    /// The gather or scatter, for its error message.
    pub user: Value,
}

pub(crate) struct Write {
    pub storage: usize,
    pub at: Vec<Affine>,
    pub instance: usize,
    pub lookups: Vec<Lookup>,
    pub combiner: Option<Combiner>,
}

impl Write {
    pub fn new(storage: usize, at: Vec<Affine>, instance: usize) -> Self {
        Self { storage, at, instance, lookups: Vec::new(), combiner: None }
    }
}

impl Draft {
    /// A group that ranges over `shape`, with the coordinates of its points.
    pub fn new(root: Value, shape: &[Size], role: Role, is_setup: bool) -> (Self, Vec<Affine>) {
        let mut domain = Domain::default();
        let (outer, at) = domain.axes(shape);
        let regions = vec![Region { role, outer, inner: None, product: None }];
        let (instances, writes) = (Vec::new(), Vec::new());
        (
            Self {
                root,
                domain,
                regions,
                instances,
                writes,
                is_setup,
                is_wide: false,
                is_streaming: false,
                has_few_queries: false,
                band: Vec::new(),
                continues_band: false,
            },
            at,
        )
    }

    pub fn outer(&self, region: usize) -> Variables {
        self.regions[region].outer.iter().map(|variable| self.domain.loops_of(*variable)).collect()
    }

    pub fn inner(&self, region: usize) -> Variables {
        self.regions[region]
            .inner
            .iter()
            .flatten()
            .map(|variable| self.domain.loops_of(*variable))
            .collect()
    }

    /// The nodes that it computes, in the graph's order.
    pub fn values(&self) -> Vec<Value> {
        let computed = self.instances.iter().filter(|own| match own.definition {
            Definition::Load => false,
            Definition::Alias(other) => self.instances[other].value != own.value,
            _ => true,
        });
        let mut values = Vec::from_iter(computed.map(|instance| instance.value));
        values.sort_unstable();
        values.dedup();
        values
    }

    pub fn has_product(&self) -> bool {
        self.regions[0].product.is_some()
    }

    pub fn has_lookups(&self) -> bool {
        (0..self.domain.extents().len()).any(|index| self.domain.is_lookup(Variable(index)))
    }

    /// The loop variables that `instance` varies with.
    pub fn used(&self, instance: usize) -> Variables {
        self.domain.loops_in(&self.instances[instance].at)
    }

    /// How many times `instance`, which has `elements`, would be evaluated. Padding around a single pass
    /// does not count: a long reduction is padded to whole chunks, which dwarf a typical size.
    pub fn visits(&self, instance: usize, elements: &Size) -> Size {
        let Instance { region, at, conditions, .. } = &self.instances[instance];
        let (outer, inner, used) = (self.outer(*region), self.inner(*region), self.used(instance));
        let loops = if used.meets(inner) { outer | inner } else { outer };
        let is_padded_pass =
            !conditions.is_empty() && used == loops && self.domain.dense_shape(at).is_some();
        if is_padded_pass { elements.clone() } else { self.domain.count(loops) }
    }

    /// Whether `instance` is evaluated exactly once for each element of `shape`.
    pub fn covers(&self, instance: usize, shape: &[Size]) -> bool {
        let Instance { region, at, conditions, .. } = &self.instances[instance];
        let (outer, used) = (self.outer(*region), self.used(instance));
        conditions.is_empty()
            && (used == outer || used == outer | self.inner(*region))
            && self.domain.covers(at, shape)
    }

    /// Whether a reduction of `length` elements for each element of `instance` fits its region: once for
    /// each outer point, over the variables that the instance does not use or else over new ones. A streaming
    /// group may repeat it for points that it does not tell apart.
    pub fn fits_reduction(&self, instance: usize, length: &Size) -> bool {
        let Instance { region, at, conditions, .. } = &self.instances[instance];
        let Region { role, inner, product, .. } = &self.regions[*region];
        let (outer, used) = (self.outer(*region), self.used(instance));
        let is_open = *role == Role::Scores || (*role == Role::Body && product.is_none());
        is_open
            && conditions.is_empty()
            && !self.domain.has_lookups(at)
            && match inner {
                Some(_) => {
                    let is_repeated = self.is_streaming && !used.meets(self.inner(*region));
                    (used == outer || is_repeated)
                        && self.domain.count(self.inner(*region)) == *length
                }
                None => used == outer || self.domain.count(outer - used) == *length,
            }
    }

    /// Makes the variables that `instance` does not use the inner ones of its region, if there are any.
    pub fn claim_inner(&mut self, instance: usize) {
        let used = self.used(instance);
        let region = &mut self.regions[self.instances[instance].region];
        let (outer, inner): (Vec<_>, Vec<_>) = self
            .domain
            .leaves(&region.outer)
            .into_iter()
            .partition(|variable| used.contains(*variable));
        if region.inner.is_none() && !inner.is_empty() {
            (region.outer, region.inner) = (outer, Some(inner));
        }
    }
}
