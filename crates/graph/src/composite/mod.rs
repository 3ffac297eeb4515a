//! Operators written once as compositions of the primitives, for every front end to share.
//!
//! Each is spelt plainly, with arithmetic done on small operands before they are broadcast. Those
//! of several steps compute `f16` and `bf16` in `f32` and round once.

mod attention;
mod einsum;
mod function;
mod gradient;
mod index;
mod layout;
mod random;
mod reduction;
mod resize;
mod sample;
mod transposed;
mod window;

pub use attention::{Attended, Attention};
pub use function::Function;
pub use layout::Border;
pub use reduction::Normalized;
pub use resize::{Alignment, Filter, Resize, ResizedAxis, Rounding};
pub use sample::{GridSampling, Outside};
pub use window::{Pooling, Window};

use crate::{DType, Graph, Literal, Op, Result, Value};

impl Graph {
    /// `x` in the type that it is computed in: `f32` for `f16` and `bf16`, and otherwise its own.
    pub fn widen(&mut self, x: Value) -> Result<Value> {
        match self.dtype(x) {
            DType::F16 | DType::BF16 => self.cast(x, DType::F32),
            _ => Ok(x),
        }
    }

    /// `compute` of the widened `x`, rounded to the type of `x`.
    pub fn widened(
        &mut self,
        x: Value,
        compute: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let wide = self.widen(x)?;
        let result = compute(self, wide)?;
        self.cast(result, self.dtype(x))
    }

    /// The one element that `x` repeats, if it is a literal or a view of one.
    pub fn as_literal(&self, x: Value) -> Option<Literal> {
        let node = self.node(x);
        let node = if matches!(node.op, Op::View(_)) { self.node(node.operands[0]) } else { node };
        match node.op {
            Op::Literal(literal) => Some(literal),
            _ => None,
        }
    }
}
