//! Random numbers. A generator is only a position in a stream: on the native back end, the values depend on neither
//! the device nor the threads, nor on how the draws are cut into calls.

mod distribution;
mod generator;
mod linear;

use crate::call::{Argument, Call};
use crate::cpu::code::{Kernels, target};
use crate::kernels::distribution::Law;
use crate::kernels::stream::Stream;
use crate::queue::Request;
use crate::site::Site;
use crate::{Backend, Element, Output, Queue, Result, Routine, Stored, View};

pub use distribution::Distribution;
use generator::Pairing;
pub use generator::{Algorithm, Generator, Position};
pub use linear::Modulus;

/// The values that one launch makes on a CPU, and the most on a GPU.
const CPU_PIECE: usize = 32 << 10;
#[cfg(feature = "cuda")]
const GPU_PIECE: usize = 1 << 31;
/// Those of MRG32k3a's kernel.
const MOST_ARGUMENTS: usize = 66;

/// A request for values, from where a generator stands.
#[derive(Clone, Copy)]
pub struct Draw {
    pub(crate) generator: Generator,
    #[cfg_attr(
        not(feature = "vendor"),
        expect(dead_code, reason = "only cuRAND is asked for it by name")
    )]
    pub distribution: Distribution,
    law: Law,
    working: Element,
    parameters: [f64; 4],
}

impl<B: Backend> Queue<B> {
    /// Fills the vector `out` with values of `distribution`, and moves `generator` past them.
    pub fn generate<'a, T: Stored>(
        &self,
        generator: &mut Generator,
        distribution: Distribution,
        out: impl Output<'a, T>,
    ) -> Result<()> {
        self.generate_into(generator, distribution, out.into().argument)
    }

    /// As [`Self::generate`], for elements of any type.
    pub fn generate_into(
        &self,
        generator: &mut Generator,
        distribution: Distribution,
        out: Argument,
    ) -> Result<()> {
        let mut call = Call::blank(Routine::Generate);
        call.arguments[0] = out;
        call.check(self.card())?;
        let out = &mut call.arguments[0].operand.view;
        let is_contiguous = out.has_dense_columns();
        if distribution == Distribution::UniformBits && out.element == Element::U64 && is_contiguous
        {
            *out = View { element: Element::U32, rows: 2 * out.rows, row_step: 1, ..*out };
        }
        let (element, length) = (out.element, out.rows);
        if call.count != 1 || !is_contiguous {
            return call.refuse("out", "must be one contiguous vector");
        }
        let (law, parameters) = distribution
            .law(generator.algorithm(), element)
            .or_else(|(name, problem)| call.refuse(name, problem))?;
        let working = law.working_type(element, parameters);
        let draw = Draw { generator: *generator, distribution, law, working, parameters };
        self.dispatch(
            Request { draw: Some(&draw), ..self.request(Routine::Generate, element, length) },
            &mut call,
        )?;
        generator.pass(length, draw.pairing());
        Ok(())
    }
}

impl Draw {
    /// Fills `out` on the native back end.
    pub(crate) fn run(&self, site: &Site, mut out: View) {
        if let Some(pair) =
            self.generator.unfinished_pair(self.pairing()).filter(|_| !out.is_empty())
        {
            self.launch(site, pair, 1, out.rows(0..1));
            out = out.from(1, 0);
        }
        let (cpu, size) = match site {
            Site::Cpu(cpu) => (cpu.streaming(16 * out.rows), CPU_PIECE),
            #[cfg(feature = "cuda")]
            Site::Gpu(_) => (crate::cpu::Cpu::SERIAL, GPU_PIECE),
        };
        cpu.each(out.rows.div_ceil(size), &|index| {
            let rows = index * size..out.rows.min((index + 1) * size);
            self.launch(
                site,
                self.generator.position().skipped(rows.start as u128),
                0,
                out.rows(rows),
            );
        });
    }

    fn pairing(&self) -> Option<Pairing> {
        self.law.makes_pairs().then_some((self.law, self.working))
    }

    /// Fills `out` with the values from `position` on, but for the first `unwanted`.
    fn launch(&self, site: &Site, position: Position, unwanted: usize, out: View) {
        static KERNELS: Kernels<Stream> = Kernels::new();
        let (algorithm, element, word) = (self.generator.algorithm(), out.element, position.word());
        let recipe = Stream {
            algorithm,
            law: self.law,
            element,
            working: self.working,
            is_odd: self.law.makes_pairs() && word % 2 == 1,
        };
        let (skipped, field) =
            (word - usize::from(recipe.is_odd) + unwanted, recipe.parameter_type());
        let describe = |stride: usize, arguments: &mut [i64; MOST_ARGUMENTS]| {
            let mut count = 0;
            let mut push = |word: u64| {
                arguments[count] = word as i64;
                count += 1;
            };
            [out.rows + skipped, skipped].into_iter().for_each(|length| push(length as u64));
            position.describe(stride, &mut push);
            self.parameters.into_iter().for_each(|own| push(field.bits(own.into())[0] as u64));
            count
        };
        match site {
            Site::Cpu(_) => {
                let start = out.start.wrapping_sub(skipped * element.bytes());
                let mut arguments = [0; MOST_ARGUMENTS];
                let count = describe(recipe.lanes(*target()), &mut arguments);
                // SAFETY: the kernel stores the elements of `out`, and masks those before and after.
                unsafe { KERNELS.run(recipe, [start], &arguments[..count]) };
            }
            #[cfg(feature = "cuda")]
            Site::Gpu(gpu) => gpu.fill_randomly(recipe, out, skipped, &|stride| {
                let mut arguments = [0; MOST_ARGUMENTS];
                let count = describe(stride, &mut arguments);
                arguments[..count].to_vec()
            }),
        }
    }
}
