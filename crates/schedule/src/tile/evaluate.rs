//! The value of a term over a chunk. The recursion is as deep as a group is large, which fusion bounds.

use seamweld_fuse::{Access, Body, Operation, TermId, Variable, Variables};
use seamweld_kernel::{Binary, Builder, DType, Literal, Scalar, Vector};

use super::{Chunk, Place, Tile, Vectors};
use crate::axes::NO_VARIABLE;

pub(super) fn nth(vectors: &Vectors, copy: usize) -> Vector {
    vectors[copy.min(vectors.len() - 1)]
}

/// Whether the kernel needs vectors of 64-bit elements when its lanes run `along` this variable. The index
/// of a row, as in an embedding, does not: it stays a scalar.
pub(crate) fn needs_wide_lanes(body: &Body, along: Variable) -> bool {
    let mut is_vector = vec![false; body.terms.len()];
    body.stores.iter().for_each(|store| is_vector[store.value.0] = true);
    for (index, term) in body.terms.iter().enumerate().rev() {
        if let Operation::Lookup { .. } = term.operation {
            is_vector[index] = term.variables.contains(along);
            is_vector[term.operands[0].0] |=
                is_vector[index] || !has_scalar_form(body, term.operands[0]);
        } else if is_vector[index] {
            term.operands.iter().for_each(|operand| is_vector[operand.0] = true);
        }
    }
    body.terms.iter().zip(is_vector).any(|(term, is_vector)| is_vector && term.dtype.bytes() == 8)
}

pub(super) fn has_scalar_form(body: &Body, id: TermId) -> bool {
    let term = body.term(id);
    term.dtype.is_integer()
        && match &term.operation {
            Operation::Literal(_) | Operation::Index(_) => true,
            Operation::Load { conditions, .. } => conditions.is_empty(),
            Operation::Cast => term.dtype.bytes() == 8 && has_scalar_form(body, term.operands[0]),
            _ => false,
        }
}

impl Tile<'_> {
    pub fn zero(&mut self, dtype: DType) -> Vector {
        self.builder.constant(Literal::from_i64(dtype, 0))
    }

    /// Evaluates now whatever `roots` need that does not vary in the loops over `looped` that follow.
    pub fn hoist(
        &mut self,
        roots: impl IntoIterator<Item = TermId>,
        looped: Variables,
        chunk: Chunk,
    ) {
        let (body, scope) = (self.body, &self.scope);
        let is_invariant = |id: TermId| !body.term(id).variables.meets(looped);
        let mut terms = body.reachable(roots, |id| {
            !is_invariant(id) && scope.values[id.0].is_none() && scope.homes[id.0].is_none()
        });
        terms.retain(|id| is_invariant(*id));
        for id in terms {
            let term = body.term(id);
            let is_lookup = matches!(term.operation, Operation::Lookup { .. });
            if is_lookup && !term.variables.contains(chunk.variable) {
                self.scalar_lookup(id);
            } else {
                self.vectors(id, chunk);
            }
        }
    }

    pub fn vectors(&mut self, id: TermId, mut chunk: Chunk) -> Vectors {
        if let Some(vectors) = &self.scope.values[id.0] {
            return vectors.clone();
        }
        let term = self.body.term(id);
        if !term.variables.contains(chunk.variable) {
            chunk = Chunk { variable: NO_VARIABLE, count: 1, tail: None, ..chunk };
        }
        let copies = 0..chunk.count;
        let vectors = match (self.scope.homes[id.0].clone(), &term.operation) {
            (Some(home), _) => self.load(&home, &[], chunk),
            (_, Operation::Literal(literal)) => {
                copies.map(|_| self.builder.constant(*literal)).collect()
            }
            (_, Operation::Index(access)) => {
                copies.map(|copy| self.index(access, term.dtype, chunk, copy)).collect()
            }
            (_, Operation::Within(conditions)) => {
                copies.map(|copy| self.within(conditions, chunk, copy)).collect()
            }
            (_, Operation::Load { slot, access, conditions }) => {
                let place =
                    Place { pointer: self.slot(*slot), access: access.clone(), dtype: term.dtype };
                self.prefetch_ahead(&place, chunk);
                self.prefetch_gathered(&place, chunk);
                self.load(&place, conditions, chunk)
            }
            (_, Operation::Lookup { .. }) => {
                copies.map(|copy| self.vector_lookup(id, chunk, copy)).collect()
            }
            _ => self.elementwise(id, chunk),
        };
        self.scope.values[id.0] = Some(vectors.clone());
        vectors
    }

    fn elementwise(&mut self, id: TermId, chunk: Chunk) -> Vectors {
        let term = self.body.term(id);
        let operands: Vec<_> =
            term.operands.iter().map(|operand| self.vectors(*operand, chunk)).collect();
        let from = self.body.term(term.operands[0]).dtype;
        let apply = |builder: &mut Builder, copy: usize| {
            let operand = |index: usize| nth(&operands[index], copy);
            match term.operation {
                Operation::Unary(unary) => builder.unary(unary, term.dtype, operand(0)),
                Operation::Binary(binary) => {
                    builder.binary(binary, term.dtype, operand(0), operand(1))
                }
                Operation::Compare(comparison) => {
                    builder.compare(comparison, from, operand(0), operand(1))
                }
                Operation::Select => builder.select(operand(0), operand(1), operand(2)),
                Operation::Cast => builder.cast(from, term.dtype, operand(0)),
                Operation::Bitcast => builder.bitcast(from, term.dtype, operand(0)),
                _ => {
                    unreachable!("reductions, scans and products are known before their users ask")
                }
            }
        };
        self.builder.interleave(chunk.count, apply).into()
    }

    fn index(&mut self, access: &Access, dtype: DType, chunk: Chunk, copy: usize) -> Vector {
        let first = self.first_lane_of(&access.at, chunk, copy);
        let first = self.add_scalar_lookups(first, access, chunk.variable);
        let (first, offsets) =
            (self.builder.splat(dtype, first), self.lane_offsets(access, dtype, chunk, copy));
        self.builder.binary(Binary::Add, dtype, first, offsets)
    }

    fn add_scalar_lookups(&mut self, start: Scalar, access: &Access, along: Variable) -> Scalar {
        let body = self.body;
        let uniform = access
            .lookups
            .iter()
            .filter(|(lookup, _)| !body.term(*lookup).variables.contains(along));
        uniform.fold(start, |sum, (lookup, step)| {
            let position = self.scalar_lookup(*lookup);
            let moved = self.times(position, step);
            self.builder.add(sum, moved)
        })
    }

    /// The value of an integer term that is the same in every lane.
    pub(super) fn scalar(&mut self, id: TermId) -> Scalar {
        let term = self.body.term(id);
        match &term.operation {
            _ if !has_scalar_form(self.body, id) => {
                let single = self.single();
                let vector = self.vectors(id, single)[0];
                self.builder.first_lane(term.dtype, vector)
            }
            Operation::Literal(literal) => self.builder.int(literal.to_i64()),
            Operation::Index(access) => {
                let start = self.value_of(&access.at);
                self.add_scalar_lookups(start, access, NO_VARIABLE)
            }
            Operation::Load { slot, access, .. } => {
                let place =
                    Place { pointer: self.slot(*slot), access: access.clone(), dtype: term.dtype };
                let address = self.address(&place, NO_VARIABLE);
                self.builder.load_scalar(term.dtype, address)
            }
            _ => self.scalar(term.operands[0]),
        }
    }
}
