//! The product of an iteration's rotations. They are saved up and then applied a panel of rows at a time, so that each
//! panel stays in a cache.

use crate::cpu::code::{Kernels, target};
use crate::cpu::{Cpu, Temporary, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::rotate::{Chain, Rotate};
use crate::{Number, View};

const MOST_PENDING: usize = 16 << 10;

/// A real square matrix that starts as the identity, and whose columns follow an iteration.
pub(super) struct Follower {
    cpu: Cpu,
    /// Where it goes in the end.
    result: View,
    /// Its panels, side by side.
    panels: Temporary,
    chains: Vec<Chain>,
    pending: Vec<[i64; 2]>,
    /// The second column of the last rotation that is pending.
    last: Option<usize>,
}

impl Follower {
    pub fn new(cpu: Cpu, result: Option<View>) -> Option<Self> {
        let (result, lanes) = (result?, target().vector_bytes / result?.element.bytes());
        let order = result.rows;
        let height = order.div_ceil(lanes).clamp(1, Rotate::MOST_VECTORS) * lanes;
        let panels = Temporary::dense(result.element, [height, order.div_ceil(height) * order]);
        cpu.clear(*panels);
        (0..order).for_each(|at| panels.set(at % height, at / height * order + at, ONE));
        let (chains, pending) = (
            Vec::with_capacity(3 * order),
            Vec::with_capacity(MOST_PENDING.min(2 * order * order)),
        );
        Some(Self { cpu, result, panels, chains, pending, last: None })
    }

    /// Saves up a rotation of two columns.
    #[inline]
    pub fn record(&mut self, [x, y]: [usize; 2], (cosine, sine): (f64, f64)) {
        assert!(x.max(y) < self.result.columns, "no such column");
        let count = self.pending.len();
        match self.chains.last_mut() {
            Some(chain) if self.last == Some(x) && y == x + 1 => chain.end += 1,
            _ => self.chains.push(Chain { columns: [x, y], start: count, end: count + 1 }),
        }
        self.pending.push(self.result.element.bits(Number::new(cosine, sine)));
        self.last = Some(y);
        if count + 1 == MOST_PENDING {
            self.flush();
        }
    }

    fn panel(panels: View, order: usize, index: usize) -> View {
        panels.columns(index * order..(index + 1) * order)
    }

    fn flush(&mut self) {
        static KERNELS: Kernels<Rotate> = Kernels::new();
        let (panels, order, chains, pending) =
            (*self.panels, self.result.rows, &self.chains, &self.pending);
        let (element, bytes) = (panels.element, panels.element.bytes());
        let recipe =
            Rotate { element, vectors: (panels.rows * bytes / target().vector_bytes) as u8 };
        self.cpu.streaming(order * bytes * pending.len() / 8).each(
            order.div_ceil(panels.rows),
            &|index| {
                let [chains_start, list] = [chains.as_ptr().cast::<u8>(), pending.as_ptr().cast()]
                    .map(<*const u8>::cast_mut);
                let buffers = [Self::panel(panels, order, index).start, chains_start, list];
                // SAFETY: the panel has that height, each chain names its columns, and the lists are only read.
                unsafe { KERNELS.run(recipe, buffers, &[chains.len() as i64]) };
            },
        );
        self.chains.clear();
        self.pending.clear();
    }

    /// Makes each column of the result one of these, times a sign.
    pub fn finish(mut self, sources: impl Iterator<Item = (usize, f64)>) {
        self.flush();
        let order = self.result.rows;
        for (to, (from, sign)) in sources.enumerate() {
            for (index, rows) in pieces(0..order, self.panels.rows).enumerate() {
                let source =
                    Self::panel(*self.panels, order, index).column(from).rows(0..rows.len());
                Cpu::SERIAL.combine(sign.into(), source, ZERO, self.result.column(to).rows(rows));
            }
        }
    }
}
