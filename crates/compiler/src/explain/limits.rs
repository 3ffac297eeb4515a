//! Finds the best rates of a device: memory by streaming through it, a processor's arithmetic by a loop in
//! registers, and a card's from its clock.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use seamweld_device::Pool;
use seamweld_device::cuda::{self, Card};
use seamweld_graph::{Combiner, DType, Graph, Unary};
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Address, Builder, Call, Kernel, Span};
use seamweld_runtime::Code;

use super::report::Limits;
use crate::hardware::Hardware;
use crate::rig::{Rig, sample};
use crate::{Compiler, Interrupt, Result, Source};

/// How long each rate is measured.
const BUDGET: Duration = Duration::from_millis(15);
/// The sizes that are streamed: from within a first-level cache to beyond a last-level one.
const SIZES: [usize; 8] =
    [32 << 10, 128 << 10, 512 << 10, 2 << 20, 8 << 20, 32 << 20, 128 << 20, 512 << 20];

/// A kind of arithmetic that has a rate of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    F32,
    F64,
    Tf32,
    Halves,
    Bytes,
}

impl Unit {
    fn name(self) -> String {
        ["f32", "f64", "tf32", "f16 or bf16", "int8"][self as usize].into()
    }
}

impl Limits {
    /// The least time in which `bytes` pass, if they are part of `working_set`. It is rated as the next smaller size.
    pub(crate) fn streaming_time(&self, bytes: f64, working_set: f64) -> Option<f64> {
        let smaller = self.bandwidths.iter().rfind(|(size, _)| *size <= working_set);
        Some(bytes / smaller.or(self.bandwidths.first())?.1)
    }

    pub(crate) fn computing_time(&self, (unit, operations): (Unit, f64)) -> Option<f64> {
        Some(operations / self.arithmetic.iter().find(|(name, _)| *name == unit.name())?.1)
    }
}

impl Hardware {
    /// The limits for this arithmetic and for up to this much memory, and sentences that say how they were found.
    pub fn limits(
        self,
        units: &[Unit],
        working_set: f64,
        interrupt: Option<Interrupt>,
    ) -> Result<(Limits, Vec<String>)> {
        if self.is_interpreted() {
            let method = "Kernels ran in the interpreter, so these are its times, and there is no limit to compare them with.";
            return Ok((Limits::default(), vec![method.into()]));
        }
        let mut limits =
            Limits { bandwidths: self.bandwidths(working_set, interrupt)?, arithmetic: Vec::new() };
        for &unit in units {
            let rate = match self.card() {
                Some(card) => rated(card, unit),
                None => Some(self.arithmetic(unit)?),
            };
            limits.arithmetic.extend(rate.map(|rate| (unit.name(), rate)));
        }
        let memory = "Memory's limit was measured just now, for each size: the best rate at which a generated kernel sums or \
                      negates that many bytes, or more. A launch's own bytes are rated by their size, and its weights by that of \
                      all the call's weights.";
        let arithmetic = match self.card() {
            Some(_) => {
                "Arithmetic's limit is derived, not measured: the card's highest clock, times its multiprocessors, times \
                        the dense rate of one. A card under load often runs slower. Tensor cores are rated only for compute \
                        capabilities 8.x and 9.0."
            }
            None => {
                "Arithmetic's limit was measured just now: a loop of independent multiply-adds in registers, on each thread."
            }
        };
        Ok((
            limits,
            [memory]
                .into_iter()
                .chain((!units.is_empty()).then_some(arithmetic))
                .map(String::from)
                .collect(),
        ))
    }

    fn bandwidths(self, working_set: f64, interrupt: Option<Interrupt>) -> Result<Vec<(f64, f64)>> {
        // A small size is over too soon to reach its rate, so it takes that of a larger one.
        let largest =
            working_set.max(if self.card().is_some() { 32 << 20 } else { 2 << 20 }.into());
        let mut rates = Vec::new();
        for size in SIZES.into_iter().filter(|size| *size as f64 <= largest) {
            let time =
                self.stream(size, true, interrupt)?.min(self.stream(size, false, interrupt)?);
            let rate = size as f64 / time.as_secs_f64();
            rates
                .iter_mut()
                .for_each(|(_, smaller): &mut (f64, f64)| *smaller = rate.max(*smaller));
            rates.push((size as f64, rate));
        }
        rates.dedup_by_key(|(_, rate)| *rate);
        Ok(rates)
    }

    /// The best time of a kernel that moves `bytes`: half of them in and half out, or else all in.
    fn stream(self, bytes: usize, writes: bool, interrupt: Option<Interrupt>) -> Result<Duration> {
        const ROW: usize = 2048;
        let (mut graph, shape) = (Graph::new(), [bytes / 4 / ROW / (1 + usize::from(writes)), ROW]);
        let x = graph.input("x", DType::F32, &shape.map(Into::into))?;
        let y = if writes {
            graph.unary(Unary::Neg, x)?
        } else {
            graph.reduce(x, Combiner::Sum, &[1])?
        };
        graph.output("y", y);
        let compiler = Compiler::new(
            Source::Graph(Arc::new(graph)),
            self.backend,
            self.accelerator,
            self.threads,
        );
        let prepared = compiler.prepare(&[&shape], &[0])?;
        Ok(Rig::made_up(&prepared, interrupt, 0)?.times(&prepared, BUDGET)?[0])
    }

    /// The operations a second of all the threads of a processor.
    fn arithmetic(self, unit: Unit) -> Result<f64> {
        const TILES_A_THREAD: usize = 16;
        let (kernel, operations) = self.register_loop(unit);
        let Code::Host(code) = self.compile(&kernel)? else { unreachable!("it is for the host") };
        let tile = |tile| {
            let mut memory = [0_u8; 4096];
            let call = Call { buffers: &[Span::of(&mut memory)], arguments: &[] };
            // SAFETY: the kernel touches one vector for each register, and no scratch memory.
            black_box(unsafe { code.run(&call, tile, Span::of(&mut [0_u8; 0])) }.is_ok())
        };
        let tiles = TILES_A_THREAD * self.threads;
        let times = sample(BUDGET, || {
            let start = Instant::now();
            Pool::global().map(self.threads, tiles, tile);
            Ok(start.elapsed())
        })?;
        Ok(operations * tiles as f64 / times.iter().min().map_or(0.0, Duration::as_secs_f64))
    }

    /// A kernel that keeps the multipliers busy, and its operations.
    fn register_loop(self, unit: Unit) -> (Kernel, f64) {
        const TRIPS: i64 = 4000;
        let (dtype, steps) = match unit {
            Unit::F64 => (DType::F64, 1),
            Unit::Bytes => (DType::I32, 4),
            Unit::Halves => (DType::F32, 2),
            Unit::F32 | Unit::Tf32 => (DType::F32, 1),
        };
        let machine = self.machine(<_>::default());
        let (lanes, count) =
            (machine.target.vector_bytes / dtype.bytes(), machine.target.vector_registers * 3 / 4);
        let mut builder = Builder::for_target(lanes, machine.target);
        let memory = Address::from(builder.buffer(0));
        let place = |index: usize| memory.plus((index * lanes) as i64);
        let factor = builder.load(dtype, place(count), None);
        let sums = Vec::from_iter((0..count).map(|index| builder.load(dtype, place(index), None)));
        let (start, end) = (builder.int(0), builder.int(TRIPS));
        let sums = builder.repeat(start, end, 1, &sums, |builder, _, sums| {
            // Each sum is an operand too, so that no product can leave the loop.
            let step = |&sum| match unit {
                Unit::Bytes => builder.dot_bytes(sum, factor, sum, machine.dots.bytes),
                Unit::Halves => builder.lanewise(LaneOp::DotPairs, dtype, &[sum, factor, sum]),
                _ => builder.multiply_add(dtype, sum, factor, sum),
            };
            sums.iter().map(step).collect()
        });
        sums.iter()
            .enumerate()
            .for_each(|(index, sum)| builder.store(dtype, place(index), *sum, None));
        (builder.finish(), (2 * steps * lanes * count) as f64 * TRIPS as f64)
    }
}

/// The operations a second that a card is built for. Those of 8.6 and 8.9 are a workstation card's.
fn rated(card: &Card, unit: Unit) -> Option<f64> {
    let halves = match card.capability {
        (9, 0) => Some(4096),
        (8, 0) => Some(2048),
        (8, _) => Some(1024),
        _ => None,
    };
    let each_cycle = match (unit, card.capability) {
        (Unit::F32 | Unit::Bytes, (8, 0)) => 128,
        (Unit::F32 | Unit::Bytes, _) => 256,
        (Unit::F64, (8 | 9, 0)) => halves? / 16,
        (Unit::F64, (8, _)) => 4,
        (Unit::F64, _) => return None,
        (Unit::Tf32, _) => halves? / 2,
        (Unit::Halves, _) => halves?,
    };
    let hertz = cuda::survey().ok()?.get(card.number)?.hertz;
    Some(hertz * (each_cycle * card.multiprocessors) as f64).filter(|rate| *rate > 0.0)
}
