//! Writes the kernel for one tile of a group. The schedules choose the loops; this evaluates terms in them.

mod access;
mod edges;
mod evaluate;
mod line;
mod lookup;
mod loops;
mod packed;
mod padding;
mod passes;
mod pieces;
mod plane;
mod prefetch;
mod rows;
mod stores;
mod taps;

use std::rc::Rc;

use seamweld_fuse::{Access, Affine, Body, Store, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{Address, Builder, Cache, Combiner, DType, Pointer, Scalar, Target, Vector};
use smallvec::SmallVec;

use crate::{Context, Step};
pub(crate) use edges::Abreast;
pub(crate) use evaluate::needs_wide_lanes;
pub(crate) use loops::UNROLLED_TRIPS;
pub(crate) use packed::elements_a_lane;
pub(crate) use passes::{Pass, Passes, combiner};
pub(crate) use plane::{Span, is_band, is_transposed};
pub(crate) use stores::MOST_INTERLEAVED;

pub(crate) const CACHE_LINE: i64 = 64;
/// Vector instructions for about 4 µs, several times what it costs to share a launch with threads that are awake.
pub(crate) const SHARED_WORK: i64 = 20_000;

/// The vectors of one term over a chunk. A term that is the same in every lane has just one.
type Vectors = SmallVec<[Vector; 4]>;

pub(crate) struct Tile<'a> {
    pub builder: Builder,
    pub body: &'a Body,
    pub symbol_count: usize,
    /// How many vectors go through the operations side by side, to hide their latency.
    pub unroll: usize,
    pub abreast: Abreast,
    /// Whether the operands come from memory rather than a cache, and so are worth prefetching.
    pub is_cold: bool,
    pub prefetches_into: Cache,
    /// Whether a masked store costs about as much as a plain one.
    has_masked_stores: bool,
    is_on_processor: bool,
    /// Loads prefetch this many steps of this variable ahead.
    pub lookahead: Option<(Variable, i64)>,
    /// Rows that indices pick are prefetched along this variable.
    pub gathering_row: Option<Variable>,
    /// The body's slot for each of the kernel's.
    slots: Vec<usize>,
    reads: usize,
    arguments: Arguments,
    scratch_bytes: Size,
    scope: Scope,
}

/// What is known inside the loops that are open.
#[derive(Clone)]
struct Scope {
    /// Outermost first. A variable's value is the sum of its entries, and zero if it has none.
    positions: Vec<(Variable, Scalar)>,
    values: Vec<Option<Vectors>>,
    /// Lookups that are the same in every lane.
    lookups: Vec<Option<Scalar>>,
    /// Terms that are in scratch memory already.
    homes: Vec<Option<Rc<Place>>>,
    /// The loads so far of an unrolled loop, which stores nothing that it reads.
    loaded: Option<Vec<(Load, Vector)>>,
    /// Conditions that are known to hold in every lane.
    holding: Rc<[Affine]>,
    /// A position that is known to be a whole number of vectors, though its steps do not show that.
    aligned: Option<Rc<Affine>>,
}

/// A load's type, address, step and mask.
type Load = (DType, Address, Scalar, Option<Vector>);

/// Some positions along an axis.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub start: Scalar,
    pub length: Scalar,
}

/// Consecutive vectors along `variable`, from `index` elements past its position.
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub variable: Variable,
    pub index: Scalar,
    pub count: usize,
    /// The lanes of the last vector that exist.
    pub tail: Option<Vector>,
}

/// Elements in memory, addressed by the loop variables.
#[derive(Clone)]
pub(crate) struct Place {
    pub pointer: Pointer,
    pub access: Access,
    pub dtype: DType,
}

/// A term and where it is written.
#[derive(Clone)]
pub(crate) struct Output {
    pub value: TermId,
    pub place: Place,
    pub combiner: Option<Combiner>,
    /// Bypasses the caches.
    pub is_streaming: bool,
}

/// The sizes that a kernel takes.
#[derive(Default)]
pub(crate) struct Arguments(pub Vec<Size>);

impl Arguments {
    /// `size` as a constant, or as one of these.
    pub fn scalar(&mut self, builder: &mut Builder, size: &Size) -> Scalar {
        if let Some(constant) = size.as_constant() {
            return builder.int(constant);
        }
        let slot = self.0.iter().position(|own| own == size).unwrap_or_else(|| {
            self.0.push(size.clone());
            self.0.len() - 1
        });
        builder.argument(slot)
    }
}

impl Place {
    pub fn new(pointer: Pointer, at: Affine, dtype: DType) -> Self {
        Self { pointer, access: Access { at, lookups: Vec::new() }, dtype }
    }
}

impl Output {
    pub fn new(value: TermId, place: Place) -> Self {
        Self { value, place, combiner: None, is_streaming: false }
    }

    pub fn roots(&self) -> impl Iterator<Item = TermId> {
        self.place.access.lookups.iter().map(|(lookup, _)| *lookup).chain([self.value])
    }
}

pub(crate) fn round_up(size: &Size, multiple: impl Into<Size>) -> Size {
    let multiple = multiple.into();
    size.ceil_div(&multiple) * multiple
}

impl<'a> Tile<'a> {
    /// A kernel that reads and writes these slots of `body`.
    pub fn new(
        body: &'a Body,
        context: &Context,
        lanes: usize,
        reads: Vec<usize>,
        writes: &[usize],
    ) -> Self {
        let terms = body.terms.len();
        let mut builder = Builder::for_target(lanes, context.machine.target);
        let positions = body
            .band
            .iter()
            .enumerate()
            .map(|(slot, own)| (*own, builder.argument(slot)))
            .collect();
        Self {
            builder,
            body,
            symbol_count: context.guards.hints().len(),
            unroll: context.machine.target.vector_registers / 8,
            abreast: Abreast::ALONE,
            is_cold: false,
            prefetches_into: Cache::Second,
            lookahead: None,
            gathering_row: None,
            is_on_processor: context.machine.gpu.is_none(),
            has_masked_stores: context.machine.target == Target::AVX512,
            slots: [&reads[..], writes].concat(),
            reads: reads.len(),
            arguments: Arguments(vec![Size::ZERO; body.band.len()]),
            scratch_bytes: Size::ZERO,
            scope: Scope {
                positions,
                values: vec![None; terms],
                lookups: vec![None; terms],
                homes: vec![None; terms],
                loaded: None,
                holding: Rc::default(),
                aligned: None,
            },
        }
    }

    /// The launch of `tiles` tiles, which together take about `work` vector instructions.
    pub fn finish(self, context: &mut Context, tiles: Size, work: Size, summary: String) -> Step {
        context.kernels.push(self.builder.finish());
        let Self { slots, reads, arguments, scratch_bytes, .. } = self;
        Step {
            kernel: context.kernels.len() - 1,
            slots,
            reads,
            arguments: arguments.0,
            tiles,
            scratch_bytes,
            parallel: work - SHARED_WORK,
            summary,
        }
    }

    pub fn lanes(&self) -> i64 {
        self.builder.lanes() as i64
    }

    /// `size` as a constant, or as an argument of the kernel.
    pub fn size(&mut self, size: &Size) -> Scalar {
        // A size too tangled to express must fail the call, as one that cannot be allocated does.
        if *size == Size::SATURATED {
            self.scratch_bytes = Size::SATURATED;
        }
        self.arguments.scalar(&mut self.builder, size)
    }

    pub fn times(&mut self, scalar: Scalar, factor: impl Into<Size>) -> Scalar {
        let factor = self.size(&factor.into());
        self.builder.mul(scalar, factor)
    }

    /// `pointer` moved by `count` steps of `bytes`.
    pub fn advance(&mut self, pointer: Pointer, count: Scalar, bytes: impl Into<Size>) -> Pointer {
        let bytes = self.times(count, bytes);
        self.builder.advance(pointer, bytes)
    }

    /// The quotient and remainder of a position.
    pub fn divide(&mut self, position: Scalar, by: &Size) -> (Scalar, Scalar) {
        let divisor = self.size(by);
        let quotient = self.builder.div(position, divisor);
        let whole = self.builder.mul(quotient, divisor);
        (quotient, self.builder.sub(position, whole))
    }

    pub fn slot(&mut self, slot: usize) -> Pointer {
        self.builder.buffer(
            self.slots.iter().position(|own| *own == slot).expect("the kernel was given its slots"),
        )
    }

    /// Scratch memory for `elements` of `dtype`, which starts a cache line.
    pub fn allocate(&mut self, elements: &Size, dtype: DType) -> Pointer {
        let (scratch, start) = (self.builder.scratch(), self.size(&self.scratch_bytes.clone()));
        self.scratch_bytes =
            &self.scratch_bytes + round_up(&(elements * dtype.bytes() as i64), CACHE_LINE);
        self.builder.advance(scratch, start)
    }

    pub fn output(&mut self, store: &Store) -> Output {
        let place = Place {
            pointer: self.slot(store.slot),
            access: store.access.clone(),
            dtype: self.body.term(store.value).dtype,
        };
        Output { combiner: store.combiner, ..Output::new(store.value, place) }
    }

    /// From here to the end of the scope, `term` is read from `place`.
    pub fn set_home(&mut self, term: TermId, place: Place) {
        self.scope.homes[term.0] = Some(Rc::new(place));
    }

    /// From here to the end of the scope, `term` is `vector`. For chunks of one vector.
    pub fn assume(&mut self, term: TermId, vector: Vector) {
        self.scope.values[term.0] = Some([vector][..].into());
    }

    /// From here to the end of the scope, `at` is a whole number of vectors.
    pub fn assume_aligned(&mut self, at: &Affine) {
        self.scope.aligned = Some(Rc::new(at.clone()));
    }

    /// The first vector of each term that has been evaluated in this scope.
    pub fn evaluated(&self) -> Vec<(TermId, Vector)> {
        let values = self.scope.values.iter().enumerate();
        values.filter_map(|(index, vectors)| Some((TermId(index), vectors.as_ref()?[0]))).collect()
    }

    pub fn bind(&mut self, variable: Variable, position: Scalar) {
        self.scope.positions.push((variable, position));
    }

    /// From here to the end of the scope, `variable` is at `position` and no further.
    fn rebind(&mut self, variable: Variable, position: Scalar) {
        self.scope.positions.retain(|(own, _)| *own != variable);
        self.bind(variable, position);
    }

    /// Runs `action` and then forgets what it bound and computed.
    pub fn scoped<T>(&mut self, action: impl FnOnce(&mut Self) -> T) -> T {
        let outside = self.scope.clone();
        let result = action(self);
        self.scope = outside;
        result
    }

    /// Runs `action` for each of `count` copies, in scopes of their own that share their loads. None may store what
    /// another reads.
    pub fn side_by_side<T>(
        &mut self,
        count: usize,
        mut action: impl FnMut(&mut Self, usize) -> T,
    ) -> Vec<T> {
        let mut loaded = (count > 1).then(Vec::new);
        let copy = |copy: usize| {
            self.scoped(|tile| {
                tile.scope.loaded = loaded.take();
                let result = action(tile, copy);
                loaded = tile.scope.loaded.take();
                result
            })
        };
        (0..count).map(copy).collect()
    }
}
