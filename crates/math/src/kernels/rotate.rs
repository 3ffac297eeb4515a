//! Many plane rotations of the columns of a real panel.

use seamweld_kernel::{Kernel, Target};

use super::{Int, Lanes, Recipe, arguments, buffer, fold, lanes, repeat, write_for};
use crate::Element;

/// Rotations of which each passes its second column on to the next, in registers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Chain {
    /// Those of the first rotation. Each later one takes the column after the last.
    pub columns: [usize; 2],
    /// Where its rotations are in the list.
    pub start: usize,
    pub end: usize,
}

/// `x, y = c x + s y, c y - s x` for pairs of columns, which are some vectors tall and have no gaps.
///
/// Buffers: the panel, the chains, and each rotation's cosine and sine as [`Element::bits`] wrote them. Argument: how
/// many chains there are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rotate {
    pub element: Element,
    pub vectors: u8,
}

impl Rotate {
    /// So many hide the latency of a chain.
    pub const MOST_VECTORS: usize = 4;
}

impl Recipe for Rotate {
    fn write(self, target: Target) -> Kernel {
        write_for(target, self.element, || {
            let [panel, chains, list] = [self.element, Element::U64, self.element].map(buffer);
            let ([count], vectors, word) =
                (arguments(), usize::from(self.vectors), 8 / self.element.bytes());
            let places = |column: Int| {
                (0..vectors).map(move |vector| panel.at((column * vectors + vector) * lanes()))
            };
            let load = |column| places(column).map(|place| place.load(None)).collect::<Vec<_>>();
            let store = |column, all: Vec<Lanes>| {
                places(column).zip(all).for_each(|(place, lanes)| place.store(lanes, None))
            };
            repeat((0, count * 4), 4, |at| {
                let [first, second, start, end] =
                    [0, 1, 2, 3].map(|field| chains.at(at + field).int());
                let last = fold((start, end), 1, &load(first), |index, xs| {
                    let column = second + index - start;
                    let [cosine, sine] =
                        [0, 1].map(|field| list.at((index * 2 + field) * word).splat());
                    let turn = |(x, y): (Lanes, Lanes)| {
                        (x.mul_add(cosine, y * sine), (y * cosine).sub_product(x, sine))
                    };
                    let (done, passed) = xs.into_iter().zip(load(column)).map(turn).unzip();
                    store(index.equal(start).choose(first, column - 1), done);
                    passed
                });
                store(second + end - start - 1, last);
            });
        })
    }
}
