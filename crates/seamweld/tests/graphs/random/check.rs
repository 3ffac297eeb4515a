//! Runs one random graph in every way that should give its answer.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use seamweld::graph::{Graph, Literal, Node, Op, Size, Tensor, Value};
use seamweld::{Stage, Target};
use seamweld_compiler::{
    Accelerator, Architecture, Backend, Candidate, Compiler, Precision, Source, SuperKernel,
    Tuning, Weaving,
};

use super::dice::{Contents, Dice};
use super::grow::{Family, grow};
use super::guarded::{Guarded, Side};
use super::slack::{Bounded, bound};

/// The most element operations that the evaluator is given.
const EVALUATED_WORK: i64 = 6_000_000;

const ARCHITECTURES: [Architecture; 2] = [Architecture::Sm80, Architecture::Sm90a];

/// What a case runs on.
#[derive(Clone, Copy)]
pub enum Device {
    Processor,
    /// A GPU's kernels, in the interpreter.
    ImaginedCard,
    Card,
}

#[derive(Clone)]
pub struct Case {
    device: Device,
    interpreted_work: i64,
    /// It has no outputs, so that others can be tried.
    graph: Graph,
    outputs: Vec<Value>,
    seed: u64,
    contents: Contents,
    /// The values of the symbols in each call.
    calls: Vec<Vec<i64>>,
}

/// How much the comparisons were worth.
#[derive(Debug, Default)]
pub struct Tally {
    pub outputs: usize,
    /// Outputs with most of their elements held to 1% of their value or better.
    pub tight: usize,
}

/// One call, and what it should give.
struct Trial {
    symbols: Vec<i64>,
    inputs: Vec<Tensor>,
    expected: HashMap<Value, Bounded>,
}

impl Case {
    pub fn new(family: &'static Family, seed: u64, device: Device) -> Self {
        let (grower, outputs) = grow(family, seed);
        let (graph, mut dice) = (grower.graph, grower.dice);
        let hints = graph.guards.hints().to_vec();
        let mut case = Self {
            device,
            interpreted_work: family.interpreted_work,
            graph,
            outputs,
            seed,
            contents: grower.contents,
            calls: vec![],
        };
        for attempt in 0..12 {
            let vary = |&hint: &i64| {
                let any = dice.pick(family.lengths);
                if attempt == 0 {
                    hint
                } else {
                    dice.pick(&[0, 1, hint, hint + 1, hint - 1, any, any])
                }
            };
            let symbols: Vec<_> = hints.iter().map(vary).collect();
            let is_new = case.calls.len() < 5 && !case.calls.contains(&symbols);
            if is_new && case.graph.guards.hold(&symbols) && case.work(&symbols) <= EVALUATED_WORK {
                case.calls.push(symbols);
            }
        }
        case
    }

    pub fn check(&self, tally: &mut Tally) -> Result<(), String> {
        let trials: Vec<_> = self.calls.iter().map(|symbols| self.trial(symbols)).collect();
        for expected in trials.iter().flat_map(|trial| self.expected(trial)) {
            let elements = expected.tensor.iter().zip(&expected.slack);
            let is_tight = |(x, slack): &(Literal, &f64)| {
                **slack < 1e-4 || (**slack < f64::INFINITY && **slack <= x.to_f64().abs() / 100.0)
            };
            tally.tight +=
                usize::from(2 * elements.filter(is_tight).count() >= expected.slack.len());
            tally.outputs += 1;
        }
        match self.device {
            Device::Processor => self.check_on_processor(&trials),
            Device::ImaginedCard | Device::Card => self.check_on_card(&trials),
        }
    }

    fn check_on_processor(&self, trials: &[Trial]) -> Result<(), String> {
        let mut dice = Dice::new(self.seed);
        let threads = dice.pick(&[2, 3, 7, 64]);
        let quick =
            trials.iter().filter(|trial| self.work(&trial.symbols) <= self.interpreted_work);
        self.check_on(
            Backend::Interpreter(dice.pick(&Target::ALL)),
            dice.pick(&[1, threads]),
            quick,
        )?;
        let backend = Backend::native(None).unwrap();
        let serial = self.check_on(backend, 1, trials.iter())?;
        let parallel = self.check_on(backend, threads, trials.iter().rev())?;
        if !serial.iter().eq(parallel.iter().rev()) {
            return Err(format!(
                "{threads} threads, a super kernel or earlier calls change bits on {backend:?}"
            ));
        }
        Ok(())
    }

    fn check_on_card(&self, trials: &[Trial]) -> Result<(), String> {
        let backend = Backend::native(None).unwrap();
        if let Device::ImaginedCard = self.device {
            let quick =
                trials.iter().filter(|trial| self.work(&trial.symbols) <= self.interpreted_work);
            return self.check_on(backend, 1 + self.seed as usize % 2, quick.take(2)).map(drop);
        }
        // Compiling takes most of the time here, so one compiler goes there and back.
        let results = self.check_on(backend, 1, trials.iter().chain(trials.iter().rev()))?;
        if !results.iter().eq(results.iter().rev()) {
            return Err("the same call gives other bits".into());
        }
        let woven = self.check_on(backend, 2, trials.iter().take(2))?;
        results
            .starts_with(&woven)
            .then_some(())
            .ok_or_else(|| "a super kernel gives other bits".into())
    }

    /// The seed chooses the architecture, as far as a real card lets it. With few multiprocessors, small
    /// graphs get the tiles of large ones.
    fn accelerator(&self) -> Option<Accelerator> {
        let architecture = ARCHITECTURES[usize::from(!self.seed.is_multiple_of(3))];
        let open = |architecture| Accelerator::open(0, architecture, Precision::F32);
        let whole = match self.device {
            Device::Processor => return None,
            Device::ImaginedCard => Accelerator::imagined(architecture, Precision::F32),
            Device::Card => open(Some(architecture)).or_else(|_| open(None)).unwrap(),
        };
        let few = NonZeroUsize::new([1, 0, 2, 0, 1][self.seed as usize % 5]);
        Some(few.map_or(whole, |few| whole.with_multiprocessors(few)))
    }

    /// `failure` with the graph, cut down to the first value that fails by itself, and its plan.
    pub fn explain(&self, failure: String) -> String {
        let alone =
            self.needed().into_iter().map(|value| Self { outputs: vec![value], ..self.clone() });
        let mut failures =
            alone.filter_map(|case| Some((case.check(&mut Tally::default()).err()?, case)));
        let (failure, case) = failures.next().unwrap_or((failure, self.clone()));
        let mut needed = case.graph.with_hints(case.graph.guards.hints());
        let mut copies = HashMap::new();
        for value in case.needed() {
            let node = case.graph.node(value);
            let operands: Vec<_> = node.operands.iter().map(|operand| copies[operand]).collect();
            copies.insert(
                value,
                needed.push(node.op.clone(), &operands, node.dtype, node.shape.clone()),
            );
        }
        case.outputs.iter().for_each(|value| needed.output(value.to_string(), copies[value]));
        let plan = catch_unwind(AssertUnwindSafe(|| {
            let inputs = case.inputs(&case.calls[0]);
            let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
            case.compiler(Backend::Interpreter(Target::AVX512), 1).emit(&shapes, Stage::Plan).ok()
        }));
        format!("{failure}\n{needed}{}", plan.ok().flatten().unwrap_or_default())
    }

    /// Runs the trials in order through one compiler, and returns the bits of each one's results.
    fn check_on<'a>(
        &self,
        backend: Backend,
        threads: usize,
        trials: impl Iterator<Item = &'a Trial>,
    ) -> Result<Vec<Vec<Option<u64>>>, String> {
        let compiler = self.compiler(backend, threads);
        let side = if threads == 1 { Side::End } else { Side::Start };
        let check = |trial: &Trial| {
            let outcome =
                catch_unwind(AssertUnwindSafe(|| run(&compiler, trial, self.outputs.len(), side)));
            let outputs = outcome.map_err(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                format!("panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default())
            })??;
            outputs.iter().zip(self.expected(trial)).try_for_each(|(x, y)| compare(x, y))?;
            // Which operand's NaN an instruction returns depends on how registers were allocated.
            let bits = |x: Literal| (!x.to_f64().is_nan()).then_some(x.bits);
            Ok(outputs.iter().flat_map(Tensor::iter).map(bits).collect())
        };
        let explain = |trial: &Trial, error: String| {
            format!("{error}, at {:?} on {threads} threads of {backend:?}", trial.symbols)
        };
        trials.map(|trial| check(trial).map_err(|error| explain(trial, error))).collect()
    }

    /// A model would plan for no more threads than this machine has.
    fn compiler(&self, backend: Backend, threads: usize) -> Compiler {
        let mut graph = self.graph.clone();
        for (number, value) in self.outputs.iter().enumerate() {
            graph.output(format!("y{number}"), *value);
        }
        // One thread gives the bits that super kernels must match.
        let modes = [SuperKernel::On, SuperKernel::Reversed, SuperKernel::Off];
        let mode = if threads == 1 { SuperKernel::Off } else { modes[self.seed as usize % 3] };
        let (source, weaving) = (Source::Graph(Arc::new(graph)), Weaving { mode, scopes: vec![] });
        Compiler::with_choices(
            source,
            backend,
            self.accelerator(),
            threads,
            Precision::F32,
            weaving,
        )
        .with_tuning(Tuning { candidate: self.candidate(), ..Tuning::default() })
    }

    fn candidate(&self) -> Candidate {
        use Candidate::*;
        let others = [
            Rank(1),
            Rank(2),
            Rank(4),
            Larger(2),
            Larger(4),
            Smaller(2),
            Smaller(4),
            RowsFirst(true),
            RowsFirst(false),
            OtherPrefetching,
            OtherStreaming,
        ];
        if self.seed.is_multiple_of(2) {
            Best
        } else {
            others[self.seed as usize / 2 % others.len()]
        }
    }

    fn needed(&self) -> Vec<Value> {
        let is_needed = self.graph.needed_for(&self.outputs, |_| false);
        self.graph.values().filter(|value| is_needed[value.index()]).collect()
    }

    fn work(&self, symbols: &[i64]) -> i64 {
        let count = |shape: &[Size]| shape.iter().product::<Size>().evaluate(symbols);
        let work = |value: Value| match self.graph.node(value) {
            node @ &Node { op: Op::Contract { batch, depth }, .. } => {
                let depth = count(&self.graph.shape(node.operands[1])[batch..][..depth]);
                count(&node.shape) * (1 + depth / 16)
            }
            node => count(&node.shape),
        };
        let inputs = self.graph.inputs().iter().map(|input| input.value);
        self.needed().into_iter().chain(inputs).map(work).fold(0, i64::saturating_add)
    }

    fn inputs(&self, symbols: &[i64]) -> Vec<Tensor> {
        let mut dice = Dice::new(!self.seed);
        let nodes = self.graph.inputs().iter().map(|input| self.graph.node(input.value));
        let tensors = nodes.map(|node| {
            let shape: Vec<_> =
                node.shape.iter().map(|size| size.evaluate(symbols) as usize).collect();
            dice.tensor(node.dtype, &shape, self.contents)
        });
        tensors.collect()
    }

    fn trial(&self, symbols: &[i64]) -> Trial {
        let inputs = self.inputs(symbols);
        let mut expected = bound(
            &self.graph,
            symbols,
            &inputs,
            &self.needed(),
            !matches!(self.device, Device::Processor),
        );
        expected.retain(|value, _| self.outputs.contains(value));
        Trial { symbols: symbols.to_vec(), inputs, expected }
    }

    fn expected<'a>(&'a self, trial: &'a Trial) -> impl Iterator<Item = &'a Bounded> {
        self.outputs.iter().map(|value| &trial.expected[value])
    }
}

fn run(
    compiler: &Compiler,
    trial: &Trial,
    outputs: usize,
    side: Side,
) -> Result<Vec<Tensor>, String> {
    let explain = |error: seamweld::Error| error.to_string();
    let (shapes, mut inputs): (Vec<_>, Vec<_>) =
        trial.inputs.iter().map(|x| (x.shape(), Guarded::new(x.bytes(), side))).unzip();
    let inputs = Vec::from_iter(inputs.iter_mut().map(|input| &*input.bytes()));
    let prepared = compiler.prepare(&shapes, &Vec::from_iter(0..outputs)).map_err(explain)?;
    // An element that no kernel writes must not pass as a zero.
    let mut buffers: Vec<_> = prepared
        .outputs()
        .iter()
        .map(|output| Guarded::new(&vec![0x5a; output.bytes], side))
        .collect();
    let mut slices: Vec<_> = buffers.iter_mut().map(Guarded::bytes).collect();
    prepared.run(&inputs, &mut slices, None).map_err(explain)?;
    let tensors = prepared.outputs().iter().zip(slices);
    Ok(tensors
        .map(|(output, bytes)| {
            Tensor::new(output.dtype, output.shape.clone(), bytes.to_vec().into()).unwrap()
        })
        .collect())
}

fn compare(actual: &Tensor, expected: &Bounded) -> Result<(), String> {
    if (actual.dtype(), actual.shape()) != (expected.tensor.dtype(), expected.tensor.shape()) {
        return Err(format!("it is {actual:?}, not {:?}", expected.tensor));
    }
    let mut wrong = actual.iter().enumerate().filter(|(index, x)| !expected.admits(*index, *x));
    let Some((index, found)) = wrong.next() else { return Ok(()) };
    let (wanted, slack, others) =
        (expected.tensor.get(index), expected.slack[index], wrong.count());
    Err(format!(
        "element {index} of {actual:?} is {found}, not {wanted} ± {slack:.1e}; {others} more differ"
    ))
}
