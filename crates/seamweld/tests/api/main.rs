//! Tests of the public API.

mod allocations;
mod calls;
mod files;
mod models;
mod shapes;
