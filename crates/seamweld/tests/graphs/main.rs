//! Whole graphs through the compiler: that they give the right answers, in few kernels, at any scale.

mod fusion;
mod gradients;
mod images;
mod kinds;
mod loops;
mod movement;
mod narrowing;
mod packed;
mod random;
mod rare;
mod scale;
mod sorting;
mod support;
mod transformer;
mod windows;
