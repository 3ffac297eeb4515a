//! Generated code against the interpreter, and both against plain Rust.

#![cfg(target_arch = "x86_64")]

mod assembly;
mod elements;
mod harness;
mod lanes;
mod math;
mod memory;
mod random;
