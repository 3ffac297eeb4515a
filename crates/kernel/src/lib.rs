//! The kernel IR: what one tile of work does, in terms of scalars, pointers and vectors.

mod element;

pub use element::{Binary, Combiner, Comparison, DType, Literal, Unary};
