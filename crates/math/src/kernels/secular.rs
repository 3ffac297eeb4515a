//! The sums and products over all the poles of a secular equation, in `f64`. Each term takes a division.

use seamweld_kernel::{Kernel, Target};

use super::{Beside, Int, Lanes, Piece, Place, Recipe, along, arguments, buffer, fold, write_for};
use crate::Element;

/// What is made of the gaps from a root to the poles. A root is a pole and an offset.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Job {
    /// Four results: the sums of `z² / gap` and of `z² / gap²` before the split, and those from there on.
    Sums,
    /// `z / gap` for each pole.
    Ratios,
    /// For each pole, the product of its gaps to all the roots, over that of its distances to the other poles. The
    /// second buffer holds the roots.
    Products,
}

/// Buffers: the poles, z and the results. Arguments: the number of poles, the split, and a root.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Gaps {
    pub job: Job,
    /// Whether the poles are given by their square roots.
    pub are_squared: bool,
}

impl Recipe for Gaps {
    fn write(self, target: Target) -> Kernel {
        write_for(target, Element::F64, || {
            let ([poles, z, results], [count, split, root @ ..]) =
                ([Element::F64; 3].map(buffer), arguments::<4>());
            let root = root.map(|bits| Lanes::splat(Element::F64.dtype(), bits));
            let load = |place: Place, piece: Piece| place.at(piece.at).load(piece.mask);
            let ratio = |piece| load(z, piece) / self.gap(load(poles, piece), root);
            let sums = |range| {
                along(range, 1, &[Lanes::zero(Element::F64); 2], |piece, sums| {
                    let ratio = ratio(piece).within(piece.mask, 0.0);
                    sums[0] = ratio.mul_add(load(z, piece), sums[0]);
                    sums[1] = ratio.mul_add(ratio, sums[1]);
                })
            };
            let each = |result: &dyn Fn(Piece) -> Lanes| {
                along((0.into(), count), 1, &[], |piece, _| {
                    results.at(piece.at).store(result(piece), piece.mask)
                });
            };
            match self.job {
                Job::Sums => {
                    let sums = [(0.into(), split), (split, count)].map(sums).concat();
                    results.store(Lanes::sum_each(&sums), Some(Lanes::between(0, 4)));
                }
                Job::Ratios => each(&ratio),
                Job::Products => each(&|piece| self.product(load(poles, piece), [poles, z], count)),
            }
        })
    }
}

impl Gaps {
    fn distance(self, pole: Lanes, origin: Lanes) -> Lanes {
        if self.are_squared { (pole - origin) * (pole + origin) } else { pole - origin }
    }

    fn gap(self, pole: Lanes, [origin, offset]: [Lanes; 2]) -> Lanes {
        self.distance(pole, origin) - offset
    }

    fn product(self, own: Lanes, [poles, roots]: [Place; 2], count: Int) -> Lanes {
        let one = 1.0.beside(own);
        fold((0, count), 1, &[one], |index, product| {
            let (pole, root) =
                (poles.at(index).splat(), [0, 1].map(|at| roots.at(index * 2 + at).splat()));
            vec![
                product[0]
                    * (self.gap(own, root) / own.equal(pole).select(one, self.distance(own, pole))),
            ]
        })[0]
    }
}
