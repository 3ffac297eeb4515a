//! The primitives. Every front-end operator is a composition of these.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Binary, Combiner, Comparison, DType, Literal, Repetition, Size, Tensor, Unary};

/// A node of one graph, and the tensor that it computes. Operands precede their users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The node's position in its graph.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A primitive applied to operands.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub operands: SmallVec<[Value; 3]>,
    /// The type of the result's elements.
    pub dtype: DType,
    /// The shape of the result.
    pub shape: Shape,
    /// The name of the source node that it came from, for errors.
    pub origin: Arc<str>,
}

/// A primitive. The operands of the elementwise ones, from `Unary` to `Bitcast`, have structurally
/// the node's shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph's input at this position.
    Input(usize),
    /// Known contents.
    Constant(Tensor),
    /// One known element, of rank 0.
    Literal(Literal),
    /// The value of a size, as an `i64` of rank 0.
    Size(Size),
    /// 0, 1, 2, ... as `i64`, of rank 1.
    Iota,
    /// A function of each element.
    Unary(Unary),
    /// A function of each pair of elements.
    Binary(Binary),
    /// A comparison of each pair of elements.
    Compare(Comparison),
    /// Operands: a condition, the result where it is true, and the result where it is false.
    Select,
    /// Each element converted to the node's type.
    Cast,
    /// Each element's bits read as the node's type, which has the same width.
    Bitcast,
    /// The same elements in row-major order under the node's shape.
    Reshape,
    /// For each operand axis, the position to read, which is always in range. This permutes,
    /// broadcasts, slices, flips, squeezes, and takes windows and diagonals.
    View(Vec<Coordinate>),
    /// The operand inside a border. No side of the border is negative.
    Pad {
        /// The width of the border at the start of each axis.
        before: Vec<Size>,
        /// What the border holds.
        fill: Literal,
    },
    /// The operands one after another.
    Concat {
        /// The axis along which they are joined.
        axis: usize,
    },
    /// Operands: a source, then integer tensors of the node's shape. One pick for each source axis.
    Gather(Vec<Pick>),
    /// A base with updates written into it, in their row-major order. Operands: the base, the
    /// updates, then integer tensors of the updates' shape.
    Scatter {
        /// One for each axis of the base. [`Pick::Axis`] names an axis of the updates.
        picks: Vec<Pick>,
        /// How an update meets what is there. With none, the last write wins.
        combiner: Option<Combiner>,
    },
    /// The elements along some axes combined into one.
    Reduce {
        /// How they are combined.
        combiner: Combiner,
        /// The sorted axes, which the result lacks.
        axes: Vec<usize>,
    },
    /// Each element combined with all those before it along an axis.
    Scan {
        /// How they are combined.
        combiner: Combiner,
        /// The axis.
        axis: usize,
    },
    /// `[batch.., rows.., depth..]` times `[batch.., depth.., columns..]`, summed over the depth to
    /// give `[batch.., rows.., columns..]`.
    Contract {
        /// The number of batch axes.
        batch: usize,
        /// The number of depth axes.
        depth: usize,
    },
    /// The `i64` positions along an axis of the operand's elements in sorted order, or of as many of the first as
    /// the node's shape has there. Equal elements keep their order, and NaN is above all others.
    Sort {
        /// The axis.
        axis: usize,
        /// Whether the greatest come first.
        is_descending: bool,
    },
    /// How many calls of the model came before this one, as a `u64` of rank 0.
    Call,
    /// In a loop's body: the operand on the first trip, and later what the trip before gave. The number only
    /// tells carries apart.
    Carry(usize),
    /// In a loop's body: this trip's slice of the operand along its first axis. The number only tells slices apart.
    Slice(usize),
    /// One result of a loop.
    Repeat {
        /// The loop.
        repetition: Arc<Repetition>,
        /// Which result.
        result: usize,
    },
    /// The operand's bytes in row-major order, as words or as they are. Only the compiler makes this, to lay out a
    /// table or an operand of a contraction. A contraction of `u32` words that gives `i32` multiplies unsigned bytes by
    /// signed ones, and one that gives `f32` multiplies `bf16` halves.
    Pack,
}

impl Op {
    /// Whether the result does not follow from the operands alone.
    pub fn is_given(&self) -> bool {
        matches!(
            self,
            Self::Input(_) | Self::Call | Self::Carry(_) | Self::Slice(_) | Self::Repeat { .. }
        )
    }
}

/// A position along one axis of a view's operand: an offset plus multiples of result positions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coordinate {
    /// The position that the result's first element reads.
    pub offset: Size,
    /// Result axes, each with the step that it makes.
    pub terms: Vec<(usize, i64)>,
}

impl Coordinate {
    /// The same position as along this result axis.
    pub fn axis(axis: usize) -> Self {
        Self { offset: Size::ZERO, terms: vec![(axis, 1)] }
    }

    /// One fixed position.
    pub fn at(offset: impl Into<Size>) -> Self {
        Self { offset: offset.into(), terms: Vec::new() }
    }

    /// The result axis, if this is [`Coordinate::axis`] of one.
    pub fn as_axis(&self) -> Option<usize> {
        match self.terms[..] {
            [(axis, 1)] if self.offset.is(0) => Some(axis),
            _ => None,
        }
    }
}

/// Where a gather reads, or a scatter writes, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pick {
    /// At the same position as along this axis.
    Axis(usize),
    /// Where the n-th index tensor says. Negative indices count from the end, and one outside
    /// `-length..length` is an error.
    Index(usize),
}

/// The sizes of a tensor's axes. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(Arc<[Size]>);

impl Deref for Shape {
    type Target = [Size];

    #[inline]
    fn deref(&self) -> &[Size] {
        &self.0
    }
}

impl From<&[Size]> for Shape {
    fn from(sizes: &[Size]) -> Self {
        Self(sizes.into())
    }
}

impl From<Vec<Size>> for Shape {
    fn from(sizes: Vec<Size>) -> Self {
        Self(sizes.into())
    }
}

impl<const RANK: usize> From<[Size; RANK]> for Shape {
    fn from(sizes: [Size; RANK]) -> Self {
        Self(sizes.into())
    }
}

impl<T: Into<Size>> FromIterator<T> for Shape {
    fn from_iter<I: IntoIterator<Item = T>>(sizes: I) -> Self {
        Self(sizes.into_iter().map(Into::into).collect())
    }
}

impl<'a> IntoIterator for &'a Shape {
    type Item = &'a Size;
    type IntoIter = std::slice::Iter<'a, Size>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
