//! Block programs: each launch finds or compiles the variant for its arguments, and runs a grid of instances.

mod bind;
mod explanation;
mod proof;
mod rehearsal;
mod run;
mod tuning;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bind::Bound;
use seamweld_device::cuda::{Card, Mailbox, Stream};
use seamweld_graph::{ErrorKind, Literal};
use seamweld_kernel::Fault;
use seamweld_runtime::Code;
use seamweld_triton::{
    Class, Lowered, MULTIPLE, Machine, Parameter, Program, Proof, Statement, Synchronisation,
    Variant,
};

use crate::hardware::Hardware;
use crate::recent::Recent;
use crate::report::Explanation;
use crate::{Accelerator, Backend, Error, Interrupt, Result, RunError, Stage, lock};

/// An argument of a launch.
#[derive(Debug)]
pub enum Operand<'a> {
    /// A number, which is converted to its parameter's type.
    Number(Literal),
    /// Memory on the host that the kernel only reads.
    Read(&'a [u8]),
    /// Memory on the host.
    Write(&'a mut [u8]),
}

/// The choices of a launch's author.
#[derive(Clone, Copy, Debug)]
pub struct GridChoices {
    /// The warps of a block on a GPU.
    pub warps: Option<usize>,
    /// How many buffers each operand of a product has on a GPU.
    pub stages: Option<usize>,
    /// Where barriers go on a GPU.
    pub synchronisation: Synchronisation,
    /// Whether blocks that do not fit a GPU's shared memory are arranged another way.
    pub may_retry: bool,
    /// If not, it can only be printed.
    pub may_run: bool,
}

/// A block program that compiles itself for the launches that it meets. Any number of threads may use it at once.
pub struct GridKernel {
    program: Program,
    hardware: Hardware,
    machine: Machine,
    choices: GridChoices,
    tuner: Option<Box<tuning::Tuner>>,
    written: Vec<bool>,
    alignments: Vec<usize>,
    /// On a GPU, the parameters that decide whether a launch passes, unless memory does too.
    deciders: Option<Vec<bool>>,
    /// About how many elements an instance moves.
    work: usize,
    variants: Mutex<HashMap<Variant, Arc<Compiled>>>,
    /// The launches that have passed on a GPU.
    passed: Mutex<Recent<Arc<proof::Passed>, 64>>,
    mailboxes: Mutex<Vec<Mailbox>>,
}

struct Compiled {
    start: Instant,
    time: Duration,
    code: Code,
    lowered: Lowered,
}

impl GridKernel {
    /// A kernel that runs on `accelerator`, or else on up to `threads` threads.
    pub fn new(
        program: Program,
        backend: Backend,
        accelerator: Option<Accelerator>,
        threads: usize,
        choices: GridChoices,
    ) -> Self {
        let GridChoices { warps, stages, synchronisation, may_retry, .. } = choices;
        let machine =
            accelerator.map_or(Machine::Cpu(backend.target()), |accelerator| Machine::Gpu {
                shared_bytes: accelerator.gpu.shared_bytes,
                warps,
                stages,
                synchronisation,
                may_retry,
            });
        let has_atomics = program.has(|statement| matches!(statement, Statement::Atomic { .. }));
        let count = |input: &seamweld_graph::Port| {
            program.graph.guards.hint(&program.graph.shape(input.value).iter().product()) as usize
        };
        let has_loops = program.has(|statement| matches!(statement, Statement::Loop(_)));
        Self {
            hardware: Hardware {
                backend,
                accelerator,
                threads: if has_atomics { 1 } else { threads },
            },
            machine,
            choices,
            tuner: None,
            written: program.written(),
            alignments: program.alignments(),
            deciders: accelerator.and_then(|_| program.deciders()),
            work: program.graph.inputs().iter().map(count).sum::<usize>()
                * if has_loops { 16 } else { 1 },
            variants: <_>::default(),
            passed: <_>::default(),
            mailboxes: <_>::default(),
            program,
        }
    }

    /// The same with these names for its parameters.
    pub fn with_names(mut self, names: Vec<String>) -> Self {
        self.program
            .parameters
            .iter_mut()
            .zip(names)
            .for_each(|(parameter, name)| parameter.name = name);
        self
    }

    /// What it does, and what it takes.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// For each parameter, whether it may be written.
    pub fn written(&self) -> &[bool] {
        &self.written
    }

    /// The GPU that launches run on, if they do.
    pub fn card(&self) -> Option<&'static Card> {
        self.hardware.card()
    }

    /// The name of the instruction set.
    pub fn target(&self) -> &'static str {
        self.hardware.target()
    }

    /// The most threads of a CPU that a launch uses.
    pub fn threads(&self) -> usize {
        self.hardware.threads
    }

    /// How long its launches have spent compiling.
    pub fn compile_time(&self) -> Duration {
        lock(&self.variants).values().map(|compiled| compiled.time).sum()
    }

    /// One stage of compiling, as text. It shows the variant that was compiled last, or else one for buffers that are
    /// aligned and apart, and for any numbers.
    pub fn emit(&self, stage: Stage) -> Result<String> {
        let class = |parameter: &Parameter| {
            if parameter.shape.is_some() { Class::Multiple(MULTIPLE) } else { Class::Any }
        };
        let classes = self.program.parameters.iter().map(class).collect();
        let latest = lock(&self.variants)
            .iter()
            .max_by_key(|(_, own)| own.start)
            .map(|(variant, _)| variant.clone());
        let variant = latest.unwrap_or(Variant {
            classes,
            axes: 3,
            is_aliased: false,
            proof: Proof::Nothing,
            has_pieces: false,
            is_large: false,
        });
        let Lowered { kernel, scratch_bytes, summary, .. } =
            seamweld_triton::lower(&self.program, self.machine, &variant)?;
        let name = &self.program.name;
        Ok(match (stage, self.hardware.accelerator) {
            (Stage::Graph, _) => self.program.to_string(),
            (Stage::Plan, _) => format!(
                "{}: 1 launch of '{name}', {summary}, {scratch_bytes} B of scratch",
                self.target()
            ),
            (Stage::Kernel, _) => kernel.to_string(),
            (Stage::Ptx, None) => {
                return Err(Error::invalid(
                    "only a kernel for a GPU has PTX: choose the device cuda",
                ));
            }
            (Stage::Asm | Stage::Ptx, _) => self.hardware.assembly(&kernel),
        })
    }

    /// Runs `grid` instances on memory of the host, which for a GPU is copied there and back.
    pub fn launch(&self, grid: [usize; 3], operands: &mut [Operand]) -> Result<()> {
        // SAFETY: the words are valid until this returns, and those that are written are exclusive.
        self.with_words(operands, |words| unsafe {
            self.launch_at(grid, words, Stream::DEFAULT, None)
        })
    }

    /// Times such a launch, and explains it. The buffers stay as they are.
    pub fn explain(&self, grid: [usize; 3], operands: &mut [Operand]) -> Result<Explanation> {
        // SAFETY: as for a launch.
        self.with_words(operands, |words| unsafe {
            self.explain_at(grid, words, Stream::DEFAULT, None)
        })
    }

    /// Has `action` work on the default stream with the words of `operands`, or of their copies on the card.
    fn with_words<T>(
        &self,
        operands: &mut [Operand],
        action: impl FnOnce(&[[u64; 2]]) -> Result<T>,
    ) -> Result<T> {
        let mut words = Vec::new();
        for (index, (operand, parameter)) in
            operands.iter_mut().zip(&self.program.parameters).enumerate()
        {
            let wrong =
                |what| Err(Error::invalid(format!("argument '{}' must be {what}", parameter.name)));
            words.push(match (operand, parameter.shape.is_some()) {
                (Operand::Number(number), false) => [0, self.word(index, *number)?],
                (Operand::Read(_), true) if self.written[index] => return wrong("writable"),
                (Operand::Read(bytes), true) => [bytes.as_ptr() as u64, bytes.len() as u64],
                (Operand::Write(bytes), true) => [bytes.as_mut_ptr() as u64, bytes.len() as u64],
                (_, true) => return wrong("a buffer"),
                (_, false) => return wrong("a number"),
            });
        }
        self.check_count(operands.len())?;
        let Some(card) = self.card() else {
            return action(&words);
        };
        let (current, mut copies) = (card.enter().map_err(RunError::from)?, Vec::new());
        for (operand, [address, _]) in operands.iter().zip(&mut words) {
            let bytes: &[u8] = match operand {
                Operand::Number(_) => &[],
                Operand::Read(bytes) => bytes,
                Operand::Write(bytes) => bytes,
            };
            let memory = current.allocate(bytes.len().max(1)).map_err(RunError::from)?;
            // SAFETY: the memory has that size, and the stream is waited for below.
            unsafe { current.upload(memory.address(), bytes, Stream::DEFAULT) }
                .map_err(RunError::from)?;
            *address = memory.address();
            copies.push(memory);
        }
        let outcome = action(&words);
        current.wait_for(Stream::DEFAULT).map_err(RunError::from)?;
        for ((operand, memory), _) in operands
            .iter_mut()
            .zip(&copies)
            .zip(&self.written)
            .filter(|(_, is_written)| **is_written)
        {
            if let Operand::Write(bytes) = operand {
                // SAFETY: the copy has that size.
                unsafe { current.download(bytes, memory.address(), Stream::DEFAULT) }
                    .map_err(RunError::from)?;
            }
        }
        outcome
    }

    /// Runs `grid` instances. Each argument is an address and a size in bytes, or zero and a [word](Self::word).
    ///
    /// On a GPU the work goes on `stream`. The call waits for it, unless a launch with the same sizes has passed.
    /// On a processor `interrupt` is asked between instances.
    ///
    /// # Safety
    /// Each buffer must be valid on the kernel's device, for writing if it is written, until the work is done.
    pub unsafe fn launch_at(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        stream: Stream,
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            self.tuned(grid, words, stream, interrupt)?
                .launch_untuned(grid, words, stream, interrupt)
        }
    }

    /// # Safety
    /// As for [`Self::launch_at`].
    unsafe fn launch_untuned(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        stream: Stream,
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        let mut bound = self.bind(grid, words)?;
        if bound.instances == 0 {
            return Ok(());
        }
        let key = self.key(grid, words, &bound);
        let proven = key.as_ref().and_then(|key| self.proven(key, &bound)).transpose()?;
        let (waits, compiled) =
            (proven.is_none(), proven.map_or_else(|| self.compiled(&bound.variant), Ok)?);
        // SAFETY: as the caller promises.
        let outcome = unsafe {
            match self.card() {
                Some(card) => self
                    .enqueue(card, &compiled, &mut bound, stream, waits)
                    .map_err(RunError::from)?,
                None => self.run_on_host(&compiled, &mut bound, interrupt)?,
            }
        };
        let notes = outcome.map_err(|fault| self.error(fault, words))?;
        key.filter(|_| waits).into_iter().for_each(|key| self.remember(key, notes));
        Ok(())
    }

    fn compiled(&self, variant: &Variant) -> Result<Arc<Compiled>> {
        let mut variants = lock(&self.variants);
        if let Some(compiled) = variants.get(variant) {
            return Ok(compiled.clone());
        }
        if !self.choices.may_run {
            return Err(Error::invalid("enable-hivm-compile is off, so there is no code to run"));
        }
        let start = Instant::now();
        let lowered = seamweld_triton::lower(&self.program, self.machine, variant)?;
        let code = self.hardware.compile(&lowered.kernel)?;
        let compiled = Arc::new(Compiled { start, time: start.elapsed(), code, lowered });
        variants.insert(variant.clone(), compiled.clone());
        Ok(compiled)
    }

    #[cold]
    fn error(&self, Fault { code, detail }: Fault, words: &[[u64; 2]]) -> Error {
        let site = &self.program.sites[code as usize];
        let Some(buffer) = self.program.buffer_at(code as usize) else {
            return Error::invalid(site);
        };
        let parameter = &self.program.parameters[buffer];
        let count = words[buffer][1] / parameter.dtype.bytes() as u64;
        let cause =
            format!("element {detail} is outside argument '{}', which has {count}", parameter.name);
        seamweld_graph::Error::new(ErrorKind::OutOfRange, site.replacen("{}", &cause, 1)).into()
    }
}
