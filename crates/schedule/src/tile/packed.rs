//! Copies and adds narrow elements as they lie in memory, several to a lane. Widening and narrowing them would take
//! far longer than the work.

use rustc_hash::FxHashMap;
use seamweld_fuse::{Access, Body, Operation, TermId, Variable};
use seamweld_kernel::{Address, Binary, DType, Literal, Unary, Vector};

use super::{Chunk, Output, Place, Tile};

const WORD: DType = DType::U32;

/// How many neighbours `along` a variable can share a lane while `value` is computed and stored at `access`.
pub(crate) fn elements_a_lane(
    body: &Body,
    value: TermId,
    access: &Access,
    along: Variable,
) -> usize {
    let dtype = body.term(value).dtype;
    let is_contiguous = |access: &Access| {
        let is_shared = |(id, _): &(TermId, _)| !body.term(*id).variables.contains(along);
        access.at.step(along).is(1) && access.lookups.iter().all(is_shared)
    };
    let packs = |id: &TermId| match &body.term(*id).operation {
        _ if !body.term(*id).variables.contains(along) => dtype.is_integer(),
        Operation::Load { access, .. } => is_contiguous(access),
        Operation::Unary(Unary::Not)
        | Operation::Binary(Binary::Add | Binary::Sub | Binary::And | Binary::Or | Binary::Xor) => {
            dtype.is_integer()
        }
        _ => false,
    };
    let is_narrow = dtype.bytes() < WORD.bytes() && dtype != DType::Bool;
    match is_narrow && is_contiguous(access) && packed_terms(body, value, along).iter().all(packs) {
        true => WORD.bytes() / dtype.bytes(),
        false => 1,
    }
}

/// The terms of `value`, down to its loads and to what all lanes share.
fn packed_terms(body: &Body, value: TermId, along: Variable) -> Vec<TermId> {
    body.reachable([value], |id| {
        let term = body.term(id);
        term.variables.contains(along) && !matches!(term.operation, Operation::Load { .. })
    })
}

impl Tile<'_> {
    pub(super) fn can_pack(&self, output: &Output, chunk: Chunk) -> bool {
        let (body, Output { value, place, .. }) = (self.body, output);
        let elements = elements_a_lane(body, *value, &place.access, chunk.variable);
        let is_plain = |id: &TermId| match &body.term(*id).operation {
            _ if self.scope.homes[id.0].is_some() => false,
            Operation::Load { conditions, .. } => self.in_doubt(conditions).next().is_none(),
            _ => true,
        };
        elements > 1
            && self.is_on_processor
            && (chunk.tail.is_none() && chunk.count.is_multiple_of(elements))
            && (output.combiner.is_none() && place.dtype == body.term(*value).dtype)
            && packed_terms(body, *value, chunk.variable).iter().all(is_plain)
    }

    pub(super) fn store_packed(&mut self, output: &Output, chunk: Chunk) {
        let (dtype, addresses) = (output.place.dtype, self.word_addresses(&output.place, chunk));
        let mut words: FxHashMap<TermId, Vec<Vector>> = FxHashMap::default();
        for id in packed_terms(self.body, output.value, chunk.variable) {
            let term = self.body.term(id);
            let vectors = match &term.operation {
                _ if !term.variables.contains(chunk.variable) => {
                    let element = self.vectors(id, chunk)[0];
                    vec![self.repeated(dtype, element); addresses.len()]
                }
                Operation::Load { slot, access, .. } => {
                    let place = Place { pointer: self.slot(*slot), access: access.clone(), dtype };
                    self.prefetch_ahead(&place, chunk);
                    let addresses = self.word_addresses(&place, chunk);
                    addresses.into_iter().map(|at| self.builder.load(WORD, at, None)).collect()
                }
                Operation::Binary(binary) => {
                    let pairs = words[&term.operands[0]].iter().zip(&words[&term.operands[1]]);
                    pairs.map(|(a, b)| self.packed_binary(*binary, dtype, *a, *b)).collect()
                }
                _ => {
                    let not = |own: &Vector| self.builder.unary(Unary::Not, WORD, *own);
                    words[&term.operands[0]].iter().map(not).collect()
                }
            };
            words.insert(id, vectors);
        }
        for (address, vector) in addresses.into_iter().zip(&words[&output.value]) {
            match output.is_streaming {
                true => self.builder.store_streaming(WORD, address, *vector),
                false => self.builder.store(WORD, address, *vector, None),
            }
        }
    }

    /// Where each vector of words in `chunk` starts, which may be at any byte.
    fn word_addresses(&mut self, place: &Place, chunk: Chunk) -> Vec<Address> {
        let starts = self.addresses(place, chunk).into_iter();
        let starts = starts.step_by(WORD.bytes() / place.dtype.bytes());
        starts.map(|start| self.pointer_to(start, place.dtype).into()).collect()
    }

    /// Words that are all `element`.
    fn repeated(&mut self, dtype: DType, element: Vector) -> Vector {
        let [whole, ones] = [u64::from(largest(dtype)), lowest_bits(dtype)]
            .map(|bits| self.builder.constant(Literal { dtype: WORD, bits }));
        let element = self.builder.binary(Binary::And, WORD, element, whole);
        self.builder.binary(Binary::Mul, WORD, element, ones)
    }

    /// The top bit of each element is left out of a sum or a difference, so that no carry reaches the next one.
    fn packed_binary(&mut self, binary: Binary, dtype: DType, a: Vector, b: Vector) -> Vector {
        use Binary::{Add, And, Or, Sub, Xor};
        let tops = lowest_bits(dtype) << (8 * dtype.bytes() - 1);
        let [tops, rest] = [tops, tops ^ u64::from(u32::MAX)]
            .map(|bits| self.builder.constant(Literal { dtype: WORD, bits }));
        let mut apply = |binary, a, b| self.builder.binary(binary, WORD, a, b);
        let (left, odd) = match binary {
            Add => (apply(And, a, rest), a),
            // What would be borrowed from the next element comes from a top bit that is set for it.
            Sub => (apply(Or, a, tops), apply(Xor, a, tops)),
            _ => return apply(binary, a, b),
        };
        let (right, odd) = (apply(And, b, rest), apply(Xor, odd, b));
        let (low, high) = (apply(binary, left, right), apply(And, odd, tops));
        apply(Xor, low, high)
    }
}

/// The largest unsigned number of the size of `dtype`.
fn largest(dtype: DType) -> u32 {
    (1 << (8 * dtype.bytes())) - 1
}

/// The word in which each element is one.
fn lowest_bits(dtype: DType) -> u64 {
    (u32::MAX / largest(dtype)).into()
}
