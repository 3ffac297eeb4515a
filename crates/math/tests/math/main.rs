//! One suite for every back end that this machine has. Results are held to plain loops in `f64`, or to residuals.
//!
//! `SEAMWELD_TEST_LIBRARIES` may name more system libraries, parted by semicolons.

#[macro_use]
mod support;

mod addresses;
mod bad_input;
mod blas;
mod lapack;
mod narrow;
mod panels;
mod random;
mod threads;
