//! Whole graphs through the compiler: that they give the right answers, in few kernels, at any scale.

mod random;
