//! Matrices so small that each element has a register, and every loop is written out. They may lie in any way, so
//! nothing is copied first, and no load waits for a store.

use seamweld_kernel::{Builder, Kernel, Target};

use super::{Int, Lanes, Place, Recipe, Scale, arguments, buffer, write};
use crate::{Element, Structure};

/// The most rows and columns. The code grows with the cube of that.
pub const SIDE: usize = 6;

/// A matrix with any steps.
#[derive(Clone, Copy)]
pub struct Grid {
    start: Place,
    steps: [Int; 2],
}

impl Grid {
    /// Takes a buffer, and both its steps as arguments.
    pub fn new(element: Element) -> Self {
        Self { start: buffer(element), steps: arguments() }
    }

    pub fn at(self, row: usize, column: impl Into<Int>) -> Place {
        (self.start + self.steps[1] * column).at(self.steps[0] * row)
    }

    /// An element of the matrix that is meant, if that is general or its lower triangle is stored.
    fn entry(self, structure: Structure, row: usize, column: usize) -> Lanes {
        let is_mirrored = structure.is_mirrored() && row < column;
        let stored = if is_mirrored { self.at(column, row) } else { self.at(row, column) }.splat();
        match structure {
            Structure::Hermitian if row == column => stored.re().widened(stored),
            _ => stored.conj_if(is_mirrored && structure == Structure::Hermitian),
        }
    }
}

/// `c = alpha a b + beta c`, where `a` and `b` are general, symmetric or Hermitian.
///
/// Buffers: a, b and c. Arguments: the steps of each [`Grid`], alpha and beta.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Product {
    pub element: Element,
    /// The rows, the columns and the depth.
    pub sizes: [u8; 3],
    pub structures: [Structure; 2],
    pub conjugated: [bool; 2],
    /// Whether only the lower triangle of `c` is meant.
    pub is_lower: bool,
    pub scales: [Scale; 2],
}

impl Recipe for Product {
    fn write(self, target: Target) -> Kernel {
        write(Builder::for_target(4, target), || {
            let (grids, [rows, columns, depth]) =
                ([self.element; 3].map(Grid::new), self.sizes.map(usize::from));
            let [alpha, beta] = self.scales.map(|scale| scale.argument(self.element));
            let entry = |side: usize, row, column| {
                grids[side].entry(self.structures[side], row, column).conj_if(self.conjugated[side])
            };
            let a: Vec<Vec<_>> =
                (0..rows).map(|row| (0..depth).map(|step| entry(0, row, step)).collect()).collect();
            for column in 0..columns {
                let b: Vec<_> = (0..depth).map(|step| entry(1, step, column)).collect();
                for (row, a) in a.iter().enumerate().skip(if self.is_lower { column } else { 0 }) {
                    let total =
                        (1..depth).fold(a[0] * b[0], |total, step| a[step].mul_add(b[step], total));
                    let place = grids[2].at(row, column);
                    let sum = beta.add_to(alpha.add_to(None, || total), || place.splat());
                    place.store_one(sum.expect("alpha is not zero"));
                }
            }
        })
    }
}
