//! Adds one plan's launches, buffers and kernels to an explanation.

use std::collections::HashMap;

use seamweld_graph::{Graph, Op, Value};
use seamweld_runtime::Binding;
use seamweld_schedule::{Candidate, Home, Schedule};

use super::report::{Buffer, Explanation, Kernel, Launch, Node, Stage};
use super::work::{Operations, Work};
use crate::hardware::Hardware;
use crate::staged::Role;

/// What the share of a launch is worked out from, besides its bytes.
pub(super) struct Demand {
    pub weight_bytes: f64,
    /// For each of its groups: all the launches that do it, and its operations.
    pub groups: Vec<(Vec<usize>, Operations)>,
}

/// What the wires between stages carry.
pub(super) struct Wiring {
    /// The model's inputs.
    pub names: Vec<String>,
    /// The buffer that is written to each of the others.
    pub writers: HashMap<usize, usize>,
}

/// One plan, with the numbers that its parts have in the explanation.
pub(super) struct Describer<'a> {
    explanation: &'a mut Explanation,
    binding: &'a Binding,
    schedule: &'a Schedule,
    symbols: &'a [i64],
    hardware: Hardware,
    reasons: HashMap<Value, &'static str>,
    buffers: HashMap<usize, usize>,
    kernels: HashMap<usize, usize>,
}

impl<'a> Describer<'a> {
    pub fn new(
        explanation: &'a mut Explanation,
        binding: &'a Binding,
        symbols: &'a [i64],
        hardware: Hardware,
    ) -> Self {
        let schedule = binding.plan().schedule();
        let reasons = schedule.refusals.iter().map(|own| (own.value, own.reason)).collect();
        let (buffers, kernels) = <_>::default();
        Self { explanation, binding, schedule, symbols, hardware, reasons, buffers, kernels }
    }

    /// Adds the plan as a stage, and returns what each of its launches demands.
    pub fn add(mut self, role: Option<&Role>, wiring: &mut Wiring) -> Vec<Demand> {
        let (schedule, first) = (self.schedule, self.explanation.launches.len());
        let on_gpu = self.hardware.accelerator.map(|accelerator| accelerator.gpu.precision);
        let trips = schedule.trips.as_ref().map_or(1, |trips| trips.evaluate(self.symbols));
        let works = Vec::from_iter(
            schedule.groups.iter().map(|(group, _)| Work::of(group, self.symbols, trips, on_gpu)),
        );
        let mut doers = vec![Vec::new(); works.len()];
        for (index, launch) in schedule.launches.iter().enumerate() {
            launch.groups.iter().for_each(|group| doers[*group].push(first + index));
        }
        let demands =
            Vec::from_iter(schedule.launches.iter().enumerate().map(|(index, launch)| {
                let own = Vec::from_iter(launch.groups.iter().map(|group| &works[*group]));
                let [weight_bytes, others] = self.traffic(&launch.buffers, &own);
                let kind = own.first().map_or("check", |work| work.kind);
                let described = Launch { kind, bytes: weight_bytes + others, ..self.launch(index) };
                self.explanation.launches.push(described);
                let group =
                    |&group: &usize| (doers[group].clone(), works[group].operations.clone());
                Demand { weight_bytes, groups: launch.groups.iter().map(group).collect() }
            }));
        role.into_iter().for_each(|role| self.join(role, wiring));
        let names = schedule.graph.symbol_names();
        let values = names
            .iter()
            .zip(self.symbols)
            .enumerate()
            .map(|(number, (name, value))| format!("{name} (s{number}) = {value}"));
        let guards = schedule
            .graph
            .guards
            .recorded()
            .iter()
            .map(|guard| guard.named(names).to_string())
            .collect::<Vec<_>>();
        self.explanation.stages.push(Stage {
            role: role.map(|role| role.text.clone()).unwrap_or_default(),
            runs: 0,
            arena_bytes: self.binding.arena_bytes(),
            setup_launches: schedule.setup.len(),
            guards: values.chain(guards).collect(),
        });
        demands
    }

    /// Joins the stage's inputs to the outputs of earlier ones.
    fn join(&mut self, role: &Role, wiring: &mut Wiring) {
        let buffers = &mut self.explanation.buffers;
        for (&index, &number) in &self.buffers {
            match self.schedule.buffers[index].home {
                Home::Input(position) if let Some(wire) = role.inputs[position] => {
                    buffers[number].source = wiring.writers.get(&wire).copied();
                    let written = buffers[number].source.map(|source| &buffers[source].name);
                    buffers[number].name =
                        written.or(wiring.names.get(wire)).unwrap_or(&buffers[number].name).clone();
                }
                Home::Output(position) if let Some(Some(wire)) = role.outputs.get(position) => {
                    wiring.writers.insert(*wire, number);
                    buffers[number].reason = Some("its stage ends");
                }
                _ => {}
            }
        }
    }

    fn bytes(&self, buffer: usize) -> usize {
        self.schedule.buffers[buffer].bytes.evaluate(self.symbols).max(0) as usize
    }

    /// The bytes of weights and of all else. Each element counts once, however often it is read.
    fn traffic(&self, buffers: &[usize], works: &[&Work]) -> [f64; 2] {
        let mut traffic = [0.0; 2];
        for buffer in distinct(buffers) {
            let reached = works
                .iter()
                .filter_map(|work| work.reached.get(&buffer))
                .copied()
                .reduce(|a, b| a + b);
            let bytes = reached.unwrap_or(f64::MAX).min(self.bytes(buffer) as f64);
            traffic[usize::from(!self.schedule.buffers[buffer].home.is_fixed())] += bytes;
        }
        traffic
    }

    fn launch(&mut self, index: usize) -> Launch {
        let (schedule, launch) = (self.schedule, &self.schedule.launches[index]);
        let groups = Vec::from_iter(launch.groups.iter().map(|group| &schedule.groups[*group]));
        let values = distinct(&Vec::from_iter(
            groups.iter().flat_map(|(group, _)| group.values.iter().copied()),
        ));
        let names = groups.iter().map(|(group, _)| &group.origin).chain([&launch.origin]);
        let (tiles, threads) = self.binding.shares(index);
        let (reads, writes) = launch.buffers.split_at(launch.reads);
        let [reads, writes] = [reads, writes]
            .map(|own| distinct(own).into_iter().map(|own| self.buffer(own)).collect());
        let tuned =
            groups.iter().map(|(_, candidate)| *candidate).find(|own| *own != Candidate::Best);
        Launch {
            stage: self.explanation.stages.len(),
            kernel: self.kernel(launch.kernel),
            name: launch.origin.to_string(),
            summary: with_sizes(
                self.symbols,
                &names.fold(launch.summary.clone(), |text, name| {
                    text.replace(&format!(" for '{name}'"), "")
                }),
            ),
            tuned: tuned.map(|candidate| candidate.to_string()),
            nodes: values.into_iter().map(|value| self.node(value)).collect(),
            reads,
            writes,
            tiles,
            threads: schedule.kernels[launch.kernel]
                .block
                .as_ref()
                .map_or(threads, |block| block.threads),
            scratch_bytes: launch.scratch_bytes.evaluate(self.symbols).max(0) as usize,
            ..Launch::default()
        }
    }

    fn node(&self, value: Value) -> Node {
        let node = self.schedule.graph.node(value);
        let operation = match &node.op {
            Op::Literal(literal) => literal.to_string(),
            Op::Reduce { combiner, .. } | Op::Scan { combiner, .. } => {
                format!("{} {combiner:?}", node.op.name()).to_lowercase()
            }
            op => op.name(),
        };
        Node {
            value: value.index(),
            operation,
            tensor: tensor(&self.schedule.graph, self.symbols, value),
            origin: node.origin.to_string(),
            operands: node.operands.iter().map(|operand| operand.index()).collect(),
        }
    }

    fn buffer(&mut self, index: usize) -> usize {
        if let Some(number) = self.buffers.get(&index) {
            return *number;
        }
        let (graph, value) = (&self.schedule.graph, self.schedule.values.get(index).copied());
        let origin =
            |other: &str| value.map_or(other.to_owned(), |value| origin_or_number(graph, value));
        let (home, name, reason) = match self.schedule.buffers[index].home {
            Home::Input(position) => ("input", graph.inputs()[position].name.clone(), None),
            Home::Output(position) => {
                ("output", graph.outputs()[position].name.clone(), Some("it is an output"))
            }
            Home::Constant(_) | Home::Prepared => ("weights", origin("packed weights"), None),
            Home::Arena => {
                let reason = value.and_then(|value| self.reasons.get(&value).copied());
                (
                    "arena",
                    origin("a partial result"),
                    reason.or(Some("one group takes several launches")),
                )
            }
        };
        self.buffers.insert(index, self.explanation.buffers.len());
        self.explanation.buffers.push(Buffer {
            name,
            value: value.map(Value::index),
            tensor: value.map(|value| tensor(graph, self.symbols, value)).unwrap_or_default(),
            home,
            bytes: self.bytes(index),
            offset: self.binding.arena_offset(index),
            source: None,
            reason,
        });
        self.explanation.buffers.len() - 1
    }

    fn kernel(&mut self, index: usize) -> usize {
        let (kernel, listed) = (&self.schedule.kernels[index], &mut self.explanation.kernels);
        *self.kernels.entry(index).or_insert_with(|| {
            let assembly = self.hardware.assembly(kernel);
            listed.push(Kernel { ir: kernel.to_string(), assembly });
            listed.len() - 1
        })
    }
}

fn origin_or_number(graph: &Graph, value: Value) -> String {
    Some(graph.node(value).origin.to_string())
        .filter(|origin| !origin.is_empty())
        .unwrap_or_else(|| value.to_string())
}

pub(super) fn tensor(graph: &Graph, symbols: &[i64], value: Value) -> String {
    let shape = Vec::from_iter(graph.shape(value).iter().map(|size| size.evaluate(symbols)));
    format!("{}{shape:?}", graph.dtype(value))
}

fn distinct<T: Copy + Ord>(items: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    items.sort_unstable();
    items.dedup();
    items
}

/// `summary` with numbers for its sizes, which are polynomials in the symbols `s0`, `s1` and so on.
fn with_sizes(symbols: &[i64], summary: &str) -> String {
    let factor = |word: &str| {
        word.parse()
            .ok()
            .or_else(|| symbols.get(word.strip_prefix('s')?.parse::<usize>().ok()?).copied())
    };
    let term = |term: &str| {
        term.split('*').try_fold(1_i64, |product, word| product.checked_mul(factor(word)?))
    };
    let size = |text: &str| {
        text.replace(" - ", " + -1*")
            .split(" + ")
            .try_fold(0_i64, |sum, own| sum.checked_add(term(own)?))
    };
    let piece = |piece: &str| {
        let body = piece.trim_end_matches(['[', ']', ',']);
        let (words, sizes) =
            body.split_at(body.find("depth ").map_or(0, |start| start + "depth ".len()));
        let sizes = sizes
            .split(" x ")
            .map(|text| size(text).map_or(text.to_owned(), |size| size.to_string()));
        format!("{words}{}{}", Vec::from_iter(sizes).join(" x "), &piece[body.len()..])
    };
    let text = String::from_iter(summary.split_inclusive(['[', ']', ',']).map(piece));
    Vec::from_iter(
        text.split(' ').map(|word| term(word).map_or(word.to_owned(), |size| size.to_string())),
    )
    .join(" ")
}
