//! Whole graphs through the compiler: that they give the right answers, in few kernels, at any scale.

mod fusion;
mod kinds;
mod narrowing;
mod random;
mod rare;
mod scale;
mod support;
mod transformer;
