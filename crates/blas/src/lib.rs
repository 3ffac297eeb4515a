//! `libseamweld_blas.so`: the Fortran BLAS, CBLAS and LAPACK symbols, on the native back end.
//!
//! Each routine is defined once. `routine!` exports it for every type and calling convention, under the standard
//! names and under those that PyPI's NumPy and SciPy use.

#[macro_use]
mod export;

mod auxiliary;
mod call;
mod errors;
mod lapack;
mod level1;
mod level2;
mod level3;
mod threads;
