//! Generated code against the interpreter, and both against plain Rust.

mod elements;
mod harness;
mod lanes;
mod math;
mod memory;
mod random;
