//! Tests of memory and the thread pool.

mod memory;
mod pool;
