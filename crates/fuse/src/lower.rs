//! Turns finished drafts into groups: instances become terms, and coordinates become addresses.

use rustc_hash::FxHashMap;
use seamweld_graph::{Combiner, Comparison, DType, Graph, Guard, Guards, Literal, Op, Size, Value};
use smallvec::SmallVec;

use crate::facts::count;
use crate::grouping::{Definition, Draft, Grouping, Instance, Lookup, Role};
use crate::{
    Access, Affine, Body, Group, Nest, Operation, Product, Products, Storage, Store, Term, TermId,
    Variable, Variables, layout, range,
};

/// Lowers the drafts in the order in which they run, so that a value's layout is known to its readers.
pub(crate) fn lower(
    graph: &Graph,
    grouping: &mut Grouping,
    products: Products,
    guards: &mut Guards,
) -> Vec<Group> {
    let Grouping { drafts, storage, storage_of, .. } = grouping;
    let lower_draft = |draft: &Draft| {
        let extents = draft.domain.extents().to_vec();
        let nest = Nest::Serial(Vec::new());
        let body = Body {
            extents,
            terms: Vec::new(),
            stores: Vec::new(),
            nest,
            fixed_slots: Vec::new(),
            band: draft.band.clone(),
        };
        let origin = graph.node(draft.root).origin.clone();
        let group = Group {
            body,
            slots: Vec::new(),
            reads: 0,
            is_setup: draft.is_setup,
            faults: Vec::new(),
            origin,
            values: draft.values(),
            continues_band: draft.continues_band,
        };
        let (terms, lookups) = (FxHashMap::default(), FxHashMap::default());
        let lowered = vec![None; draft.instances.len()];
        Lowering {
            graph,
            products,
            guards,
            draft,
            storage,
            storage_of,
            group,
            terms,
            lookups,
            lowered,
        }
        .finish()
    };
    drafts.iter().rev().map(lower_draft).collect()
}

struct Lowering<'a> {
    graph: &'a Graph,
    products: Products,
    guards: &'a mut Guards,
    draft: &'a Draft,
    storage: &'a mut [Storage],
    storage_of: &'a [Option<usize>],
    group: Group,
    terms: FxHashMap<Term, TermId>,
    lookups: FxHashMap<Variable, TermId>,
    lowered: Vec<Option<TermId>>,
}

impl Lowering<'_> {
    fn finish(mut self) -> Group {
        let draft = self.draft;
        // Operands come first in the graph, so this order keeps the recursion shallow.
        let mut writes: Vec<_> = draft.writes.iter().collect();
        writes.sort_by_key(|write| draft.instances[write.instance].value);
        for write in &writes {
            write.lookups.iter().for_each(|lookup| self.lookup(lookup, &[]));
            self.instance(write.instance);
        }
        let region = &draft.regions[0];
        let outer = self.loops(&region.outer);
        self.group.body.nest = match (region.product, &region.inner) {
            (Some(product), _) => Nest::Product(self.instance(product)),
            (None, None) if region.role == Role::Ordered => Nest::Serial(outer),
            (None, inner) => Nest::Rows {
                outer,
                inner: draft.domain.leaves(inner.as_deref().unwrap_or_default()),
            },
        };
        self.group.reads = self.group.slots.len();
        for write in writes {
            let at = self.resolved(&write.at);
            if self.storage[write.storage].strides.is_empty() {
                self.choose_layout(write.storage, &at);
            }
            let access = self.access(Affine::dot(&at, &self.storage[write.storage].strides));
            let store = Store {
                slot: self.slot(write.storage),
                access,
                value: self.instance(write.instance),
                combiner: write.combiner,
            };
            self.group.body.stores.push(store);
        }
        self.group
    }

    fn choose_layout(&mut self, storage: usize, at: &[Affine]) {
        let Storage { value, strides, band_axes, .. } = &mut self.storage[storage];
        let (mut shape, symbol_count) =
            (self.graph.shape(*value).to_vec(), self.graph.symbol_names().len());
        band_axes.iter().for_each(|axis| shape[*axis] = Size::ONE);
        *strides = layout::choose(&self.group.body, at, &shape, symbol_count, self.products);
        band_axes.iter().for_each(|axis| strides[*axis] = Size::ZERO);
    }

    /// The unsplit parts of `variables` that the nest runs over.
    fn loops(&self, variables: &[Variable]) -> Vec<Variable> {
        let mut leaves = self.draft.domain.leaves(variables);
        leaves.retain(|variable| !self.draft.band.contains(variable));
        leaves
    }

    fn instance(&mut self, index: usize) -> TermId {
        if let Some(term) = self.lowered[index] {
            return term;
        }
        let instance = &self.draft.instances[index];
        let node = self.graph.node(instance.value);
        let term = match &instance.definition {
            Definition::Pending => unreachable!("every request has been met"),
            Definition::Alias(other) => self.instance(*other),
            Definition::Load => {
                let strides = &self.storage[self.storage_of(instance.value)].strides;
                self.load(instance.value, Affine::dot(&instance.at, strides), instance)
            }
            Definition::Flat(position) => self.load(node.operands[0], position.clone(), instance),
            Definition::Computed(operands) => {
                let operands = operands.iter().map(|operand| self.instance(*operand)).collect();
                self.computed(instance, operands)
            }
            Definition::Pieces(pieces) => self.pieces(instance.value, pieces),
            Definition::Gathered(lookups, source) => {
                lookups.iter().for_each(|lookup| self.lookup(lookup, &instance.conditions));
                let gathered = self.instance(*source);
                lookups.iter().fold(gathered, |term, lookup| self.checked(term, lookup))
            }
            Definition::Product(Product { batch, rows, columns, depth }, lhs, rhs) => {
                let [batch, rows, columns, depth] =
                    [batch, rows, columns, depth].map(|role| self.loops(role));
                let operands = [self.instance(*lhs), self.instance(*rhs)];
                let variables =
                    batch.iter().chain(&rows).chain(&columns).chain(&self.draft.band).collect();
                let operation =
                    Operation::Product(Box::new(Product { batch, rows, columns, depth }));
                self.intern(Term {
                    operation,
                    operands: operands.into_iter().collect(),
                    dtype: node.dtype,
                    variables,
                })
            }
        };
        self.lowered[index] = Some(term);
        term
    }

    fn computed(&mut self, instance: &Instance, mut operands: SmallVec<[TermId; 3]>) -> TermId {
        let node = self.graph.node(instance.value);
        if matches!(
            node.op,
            Op::Compare(_)
                | Op::Bitcast
                | Op::Reduce { combiner: Combiner::Min | Combiner::Max, .. }
        ) {
            operands.iter_mut().for_each(|operand| *operand = self.rounded(*operand));
        }
        if matches!(node.op, Op::Cast | Op::Compare(_)) {
            operands = operands
                .iter()
                .map(|operand| self.narrowed(*operand))
                .collect::<Option<_>>()
                .unwrap_or(operands);
        }
        let operation = match &node.op {
            Op::Literal(literal) => Operation::Literal(*literal),
            Op::Size(size) => Operation::Index(self.access(Affine::constant(size.clone()))),
            Op::Iota => Operation::Index(self.access(instance.at[0].clone())),
            Op::Unary(unary) => Operation::Unary(*unary),
            Op::Binary(binary) => Operation::Binary(*binary),
            Op::Compare(comparison) => Operation::Compare(*comparison),
            Op::Select => Operation::Select,
            Op::Cast => Operation::Cast,
            Op::Bitcast => Operation::Bitcast,
            Op::Reduce { combiner, .. } => {
                let variables = match self.draft.is_streaming {
                    true => self.draft.domain.loops_in(&instance.at),
                    false => self.draft.outer(instance.region),
                };
                return self.intern(Term {
                    operation: Operation::Reduce(*combiner),
                    operands,
                    dtype: node.dtype,
                    variables,
                });
            }
            Op::Scan { combiner, .. } => {
                let variables = self.draft.outer(0) | self.draft.inner(0);
                return self.intern(Term {
                    operation: Operation::Scan(*combiner),
                    operands,
                    dtype: node.dtype,
                    variables,
                });
            }
            Op::Sort { .. } => {
                let variables = self.draft.domain.loops_in(&instance.at);
                let (operation, dtype) = (Operation::Sort, node.dtype);
                return self.intern(Term { operation, operands, dtype, variables });
            }
            _ => unreachable!("other operations have their own definitions"),
        };
        self.add(operation, &operands, node.dtype)
    }

    /// `term` with the precision that it would have in memory. A comparison must not tell a 16-bit float
    /// that stayed in a register from the same value after a store, or an argmax would find nothing.
    fn rounded(&mut self, term: TermId) -> TermId {
        let Term { operation, dtype, .. } = self.group.body.term(term);
        let is_exact =
            matches!(operation, Operation::Literal(_) | Operation::Load { .. } | Operation::Cast);
        if is_exact || !dtype.is_half() { term } else { self.add(Operation::Cast, &[term], *dtype) }
    }

    /// A position or a 64-bit integer constant as 32 bits, if it fits. That keeps the kernel's lanes.
    fn narrowed(&mut self, term: TermId) -> Option<TermId> {
        let Term { operation, dtype: DType::I64, .. } = self.group.body.term(term) else {
            return None;
        };
        let operation = match operation {
            Operation::Literal(literal) => Operation::Literal(Literal::from_i64(
                DType::I32,
                i32::try_from(literal.to_i64()).ok()?.into(),
            )),
            Operation::Index(access) if access.lookups.is_empty() => {
                let (lowest, highest) = self.draft.domain.range(&access.at, self.guards);
                let fits = self.guards.at_most(&i32::MIN.into(), &lowest)
                    && self.guards.at_most(&highest, &i32::MAX.into());
                fits.then(|| operation.clone())?
            }
            _ => return None,
        };
        Some(self.add(operation, &[], DType::I32))
    }

    fn pieces(&mut self, value: Value, pieces: &[(Vec<Affine>, usize)]) -> TermId {
        let node = self.graph.node(value);
        let zero = Literal::from_i64(node.dtype, 0);
        let (mut result, pieces) = match (&node.op, pieces) {
            (Op::Pad { fill, .. }, _) => {
                (self.add(Operation::Literal(*fill), &[], node.dtype), pieces)
            }
            (_, [others @ .., (_, last)]) => (self.instance(*last), others),
            (_, []) => (self.add(Operation::Literal(zero), &[], node.dtype), pieces),
        };
        for (conditions, instance) in pieces {
            let (conditions, piece) = (self.resolved(conditions), self.instance(*instance));
            let body = &self.group.body;
            let is_zero_elsewhere = matches!(&body.term(piece).operation,
                Operation::Load { conditions: own, .. } if conditions.iter().all(|condition| own.contains(condition)));
            if conditions.is_empty()
                || (is_zero_elsewhere && body.term(result).operation == Operation::Literal(zero))
            {
                result = piece;
            } else {
                let is_inside = self.add(Operation::Within(conditions), &[], DType::Bool);
                result = self.add(Operation::Select, &[is_inside, piece, result], node.dtype);
            }
        }
        result
    }

    /// Reads `instance` from the storage of `value`.
    fn load(&mut self, value: Value, position: Affine, instance: &Instance) -> TermId {
        let slot = self.slot(self.storage_of(value));
        let access = self.access(position);
        let conditions = self.conditions_on(access.at.variables(), &instance.conditions);
        self.add(
            Operation::Load { slot, access, conditions },
            &[],
            self.graph.dtype(instance.value),
        )
    }

    fn lookup(&mut self, lookup: &Lookup, conditions: &[Affine]) {
        let (index, value) =
            (self.instance(lookup.index), self.draft.instances[lookup.index].value);
        let extent = self.draft.domain.extents()[lookup.variable.0].clone();
        let operation = if range::is_below(self.graph, value, &extent, self.guards) {
            Operation::Lookup { extent, conditions: Vec::new(), fault: None }
        } else {
            let axis = extent
                .as_constant()
                .map_or("its axis".into(), |extent| format!("an axis of {extent} elements"));
            let faults = &mut self.group.faults;
            faults.push(format!("node '{}' indexes {axis}", self.graph.node(lookup.user).origin));
            let fault = Some(faults.len() as u32 - 1);
            let conditions = self.conditions_on(self.group.body.term(index).variables, conditions);
            Operation::Lookup { extent, conditions, fault }
        };
        let is_narrow = self.is_narrow(lookup);
        let term = self.add(operation, &[index], if is_narrow { DType::I32 } else { DType::I64 });
        self.lookups.insert(lookup.variable, term);
    }

    /// Whether 32 bits hold the index of a gather, its axis and all that is read with it. That keeps the kernel's lanes.
    fn is_narrow(&mut self, lookup: &Lookup) -> bool {
        let (graph, instances) = (self.graph, &self.draft.instances);
        let dtype = graph.dtype(instances[lookup.index].value);
        let is_read_with = |instance: &&Instance| {
            instance.at.iter().any(|own| own.variables().contains(lookup.variable))
        };
        let mut read = instances.iter().filter(is_read_with);
        (dtype == DType::I32 || dtype.bytes() < 4)
            && matches!(graph.node(lookup.user).op, Op::Gather(_))
            && read.all(|own| self.guards.at_most(&count(graph.shape(own.value)), &i32::MAX.into()))
    }

    /// `term`, made to depend on `lookup` if it does not, as when its source is a broadcast. An index out
    /// of range is an error even where every position holds the same element.
    fn checked(&mut self, term: TermId, lookup: &Lookup) -> TermId {
        let (body, position) = (&self.group.body, self.lookups[&lookup.variable]);
        if matches!(body.term(position).operation, Operation::Lookup { fault: None, .. })
            || body.reachable([term], |_| true).contains(&position)
        {
            return term;
        }
        let dtype = body.term(term).dtype;
        let position =
            self.add(Operation::Index(self.access(lookup.variable.into())), &[], DType::I64);
        let always = self.add(Operation::Compare(Comparison::Equal), &[position; 2], DType::Bool);
        self.add(Operation::Select, &[always, term, term], dtype)
    }

    /// The conditions that bear on `variables`. The others cannot move an address out of range, and
    /// without them a load keeps its place outside their loops.
    fn conditions_on(&self, variables: Variables, conditions: &[Affine]) -> Vec<Affine> {
        let mut conditions = self.resolved(conditions);
        conditions.retain(|condition| condition.variables().meets(variables));
        conditions
    }

    fn access(&self, mut position: Affine) -> Access {
        self.draft.domain.resolve(&mut position);
        let mut access =
            Access { at: Affine::constant(position.offset.clone()), lookups: Vec::new() };
        for (variable, step) in position.steps() {
            match self.lookups.get(variable) {
                Some(lookup) => access.lookups.push((*lookup, Size::clone(step))),
                None => access.at.add_step(*variable, self.settled(step)),
            }
        }
        access
    }

    /// `size` as a constant, if a guard has fixed it.
    fn settled(&self, size: &Size) -> Size {
        let fixed = self.guards.recorded().iter().find_map(|guard| match guard {
            Guard::Equal(first, second) if first == size => second.as_constant(),
            Guard::Equal(first, second) if second == size => first.as_constant(),
            _ => None,
        });
        size.as_constant().or(fixed).map_or_else(|| size.clone(), Size::from)
    }

    fn resolved(&self, affines: &[Affine]) -> Vec<Affine> {
        let mut affines = affines.to_vec();
        affines.iter_mut().for_each(|affine| self.draft.domain.resolve(affine));
        affines
    }

    fn storage_of(&self, value: Value) -> usize {
        self.storage_of[value.index()].expect("a loaded value has storage")
    }

    fn slot(&mut self, storage: usize) -> usize {
        self.group.slots.iter().position(|own| *own == storage).unwrap_or_else(|| {
            self.group.slots.push(storage);
            self.group.body.fixed_slots.push(self.storage[storage].home.is_fixed());
            self.group.slots.len() - 1
        })
    }

    fn add(&mut self, operation: Operation, operands: &[TermId], dtype: DType) -> TermId {
        let mut operands = SmallVec::from_slice(operands);
        if let Operation::Index(access) | Operation::Load { access, .. } = &operation {
            operands.extend(access.lookups.iter().map(|(lookup, _)| *lookup));
        }
        let inherited = operands.iter().map(|operand| self.group.body.term(*operand).variables);
        let variables = inherited.chain(operation.affines().map(Affine::variables)).collect();
        self.intern(Term { operation, operands, dtype, variables })
    }

    fn intern(&mut self, term: Term) -> TermId {
        let terms = &mut self.group.body.terms;
        *self.terms.entry(term).or_insert_with_key(|term| {
            terms.push(term.clone());
            TermId(terms.len() - 1)
        })
    }
}
