//! Several reflectors at once, as products of matrices.
//!
//! With `d` the diagonal of taus, and `s` the strict upper triangle of `vᴴ v`, they make `1 - v (1 + d s)⁻¹ d vᴴ`. So a
//! triangular solve takes the place of LAPACK's factor `t`.

use super::unit_lower;
use crate::cpu::{Cpu, Temporary};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::{Operand, Structure, Triangle, View};

/// The products with so few vectors are dots, which read them as they lie.
const MOST_UNTURNED: usize = 4;

/// The product of some reflectors, or its adjoint.
pub(super) struct Block {
    /// With their ones and zeros.
    v: Temporary,
    /// `vᴴ` with contiguous columns, which spares two products the turning.
    adjoint: Option<Temporary>,
    /// `d vᴴ v`
    coupling: Temporary,
    taus: View,
    triangle: Triangle,
}

impl Block {
    /// Of those below the diagonal of `vectors`, which it copies.
    pub fn new(cpu: Cpu, vectors: View, taus: View, is_adjoint: bool) -> Self {
        let (v, width) = (cpu.temporary(vectors.element, vectors.shape()), vectors.columns);
        cpu.expand(&unit_lower(vectors.rows(0..width)), [0, 0], v.rows(0..width));
        cpu.copy(vectors.from(width, 0), v.from(width, 0));
        let block = Self {
            adjoint: (width > MOST_UNTURNED).then(|| cpu.copied(v.adjoint())),
            coupling: cpu.temporary(v.element, [width; 2]),
            v,
            taus: taus.conj_if(is_adjoint),
            triangle: Triangle::Upper.flip_if(is_adjoint),
        };
        block.project(cpu, *block.v, *block.coupling);
        block
    }

    /// `products = d vᴴ c`, where `c` may lack its last rows if they are zero.
    fn project(&self, cpu: Cpu, c: View, products: View) {
        let adjoint = self.adjoint.as_deref().map_or(self.v.adjoint(), |copy| *copy);
        cpu.multiply(ONE, adjoint.columns(0..c.rows), c, ZERO, products);
        cpu.multiply_each(self.taus.spread(products.shape()), products);
    }

    /// How much of each vector is taken from each column of `c`.
    fn weights(&self, cpu: Cpu, c: View) -> Temporary {
        let weights = cpu.temporary(c.element, [self.v.columns, c.columns]);
        self.project(cpu, c, *weights);
        let coupling = Operand::triangle(*self.coupling, self.triangle, Structure::UnitTriangular);
        cpu.solve(ONE, &coupling, *weights);
        weights
    }

    /// Multiplies `c` by it.
    pub fn apply(&self, cpu: Cpu, c: View) {
        cpu.multiply(-ONE, *self.v, *self.weights(cpu, c), ONE, c);
    }

    /// Writes its leading columns, one for each reflector.
    pub fn generate(&self, cpu: Cpu, target: View) {
        let top = target.rows(0..target.columns);
        cpu.set_identity(top);
        cpu.multiply(-ONE, *self.v, *self.weights(cpu, top), ZERO, target);
        (0..top.rows).for_each(|at| top.set(at, at, top.get(at, at) + ONE));
    }
}
