//! The native back end on a GPU. Large products are small graphs for the compiler; the rest are kernels of our own.

mod engine;
mod product;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use seamweld_compiler::{Accelerator, Architecture, Compiler, Precision};
use seamweld_device::Block;
use seamweld_device::cuda::{self, Card, Function, Launch, Memory, Stream};
use seamweld_kernel::block::PIECE_BYTES;
use seamweld_kernel::{Interpreter, Program, Span};
use seamweld_ptx::Parameters;

pub(crate) use engine::has;

use crate::engine::Engine;
use crate::error::or_raise;
use crate::kernels::blocks::{Blocks, SHARED_BYTES, THREADS};
use crate::{Element, Error, Result, Stored, View};

/// A GPU and a stream. Each of its routines does `count` problems of its operands' batch.
#[derive(Clone, Copy)]
pub struct Gpu {
    shared: &'static Shared,
    pub(crate) stream: Stream,
    count: usize,
}

/// What all the queues of a card share. It lasts as long as the process, and holds only so many kernels.
struct Shared {
    accelerator: Accelerator,
    kernels: Mutex<HashMap<Blocks, Arc<Code>>>,
    products: Mutex<HashMap<product::Form, Arc<Compiler>>>,
}

enum Code {
    Card(Function, Parameters),
    Interpreted(Interpreter),
}

/// A column-major matrix for each problem, with no gaps.
pub struct Temporary {
    view: View,
    _memory: std::result::Result<Memory, Block>,
}

impl Deref for Temporary {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

/// A cache takes an entry only when it is whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn from_compiler(error: seamweld_compiler::Error) -> Error {
    match error {
        seamweld_compiler::Error::Run(seamweld_compiler::RunError::Card(error)) => error.into(),
        other => Error::Code(other.to_string()),
    }
}

/// The card with this number, or else an imagined one.
fn accelerator(number: Option<usize>, precision: Precision) -> Result<Accelerator> {
    match number {
        Some(number) => Accelerator::open(number, None, precision).map_err(from_compiler),
        None => Ok(Accelerator::imagined(Architecture::Sm90a, precision)),
    }
}

/// `length` elements at `address` on `card`, after what is on `stream`.
///
/// # Safety
/// They must be there.
pub(crate) unsafe fn download<T: Stored>(
    card: &'static Card,
    address: u64,
    length: usize,
    stream: Stream,
) -> Result<Vec<T>> {
    let mut elements = vec![T::default(); length];
    // SAFETY: any bytes are such elements, and the caller vouches for the source.
    unsafe {
        let bytes =
            std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(&*elements));
        card.enter()?.download(bytes, address, stream)?;
    }
    Ok(elements)
}

impl Gpu {
    /// The card with this number, or else the interpreter.
    pub(crate) fn open(number: Option<usize>) -> Result<Self> {
        static OPEN: Mutex<Vec<&'static Shared>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        let shared = match open
            .iter()
            .find(|shared| shared.accelerator.card.map(|card| card.number) == number)
        {
            Some(&shared) => shared,
            None => {
                let accelerator = accelerator(number, Precision::F32)?;
                open.push(Box::leak(Box::new(Shared {
                    accelerator,
                    kernels: <_>::default(),
                    products: <_>::default(),
                })));
                open[open.len() - 1]
            }
        };
        Ok(Self { shared, stream: Stream::DEFAULT, count: 1 })
    }

    pub(crate) fn on(self, stream: Stream) -> Self {
        Self { stream, ..self }
    }

    pub(crate) fn card(&self) -> Option<&'static Card> {
        self.shared.accelerator.card
    }

    pub(crate) fn wait(&self) -> Result<()> {
        Ok(self.card().map_or(Ok(()), |card| card.enter()?.wait_for(self.stream))?)
    }

    /// Only for a real card.
    pub(crate) fn upload<T: Stored>(&self, elements: &[T]) -> Result<Memory> {
        let current = self.card().expect("the GPU is real").enter()?;
        let memory = current.allocate(size_of_val(elements))?;
        // SAFETY: the elements are plain bytes, the memory has room for them, and the copy ends before the borrow.
        unsafe {
            let bytes = std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements));
            current.upload(memory.address(), bytes, self.stream)?;
        }
        current.wait_for(self.stream)?;
        Ok(memory)
    }

    /// The bytes of a vector as `T`, once the work before is done.
    pub(crate) fn fetch<T: Stored>(self, vector: View) -> Vec<T> {
        let length = vector.rows * vector.element.bytes() / size_of::<T>();
        Self { count: 1, ..self }.reading(vector, |vector| match self.card() {
            _ if length == 0 => Vec::new(),
            Some(card) => {
                // SAFETY: the vector is contiguous.
                or_raise(unsafe { download(card, vector.start.addr() as u64, length, self.stream) })
            }
            // SAFETY: as above, and it is in the host's memory.
            None => (0..length)
                .map(|at| unsafe { vector.start.cast::<T>().add(at).read_unaligned() })
                .collect(),
        })
    }

    fn allocate(self, element: Element, shape: [usize; 2]) -> Temporary {
        let length = shape[0].saturating_mul(shape[1]);
        let bytes = length.saturating_mul(self.count * element.bytes());
        let mut memory = match self.card() {
            Some(card) => Ok(or_raise(
                card.enter().and_then(|current| current.allocate_on(self.stream, bytes)),
            )),
            None => Err(or_raise(Block::new(bytes))),
        };
        let start = match &mut memory {
            Ok(memory) => std::ptr::without_provenance_mut(memory.address() as usize),
            Err(block) => block.as_mut_ptr(),
        };
        // SAFETY: the memory has this size. Once it is dropped, only later work on the same stream reuses it.
        let view = unsafe {
            View::new(start, element, shape, [1, shape[0] as isize]).batched(length as isize)
        };
        Temporary { view, _memory: memory }
    }

    fn code(&self, recipe: Blocks) -> Result<Arc<Code>> {
        const ENTRY: &str = "seamweld";
        if let Some(code) = lock(&self.shared.kernels).get(&recipe) {
            return Ok(code.clone());
        }
        let (kernel, architecture) = (recipe.write(), self.shared.accelerator.architecture);
        // Even for the interpreter, so that tests with no card cover the translation.
        let ptx = seamweld_ptx::module([(ENTRY, &kernel)], architecture);
        let code = match self.card() {
            Some(card) => Code::Card(
                card.enter()?.compile(&ptx, ENTRY, THREADS, architecture.overlaps_launches())?,
                Parameters::of(&kernel),
            ),
            None => Code::Interpreted(Interpreter::new(kernel)),
        };
        Ok(lock(&self.shared.kernels).entry(recipe).or_insert(Arc::new(code)).clone())
    }

    /// Runs enough blocks of `recipe` for `threads` threads.
    ///
    /// # Safety
    /// The views and the arguments must be what the recipe says.
    unsafe fn launch(self, recipe: Blocks, threads: usize, views: &[View], rest: &[i64]) {
        let (mut spans, mut arguments) = (Vec::with_capacity(3), Vec::with_capacity(32));
        for view in views {
            // Kernels take a buffer's alignment for granted.
            let bytes = view.reach(self.count);
            let start = view
                .start
                .wrapping_offset(bytes.start)
                .map_addr(|address| address / PIECE_BYTES * PIECE_BYTES);
            let (offset, [row_step, column_step]) =
                (view.start.addr() - start.addr(), view.steps());
            spans.push(Span { start, bytes: offset + bytes.end as usize });
            arguments.extend([
                (offset / view.element.real().bytes()) as i64,
                row_step,
                column_step,
                view.batch_step as i64 * view.element.parts() as i64,
            ]);
        }
        arguments.extend(rest);
        let blocks = threads.div_ceil(THREADS);
        match &*or_raise(self.code(recipe)) {
            Code::Card(function, parameters) => {
                let mut words = vec![0; Parameters::HEADER];
                words.extend(
                    spans[..parameters.buffers].iter().map(|span| span.start.addr() as u64),
                );
                words.extend(
                    arguments[..parameters.arguments].iter().map(|&argument| argument as u64),
                );
                let launch = Launch {
                    function,
                    blocks: blocks.try_into().unwrap_or(u32::MAX),
                    shared_bytes: SHARED_BYTES as u32,
                    words: &words,
                };
                let current: cuda::Result<_> = self.card().expect("the code is for a card").enter();
                // SAFETY: as the caller promises.
                or_raise(
                    current.and_then(|current| unsafe { current.launch(&launch, self.stream) }),
                );
            }
            Code::Interpreted(interpreter) => {
                let (call, mut shared) = (
                    seamweld_kernel::Call { buffers: &spans, arguments: &arguments },
                    or_raise(Block::new(SHARED_BYTES)),
                );
                for block in 0..blocks {
                    // SAFETY: the interpreter stays within the spans, of which the kernel touches only the views.
                    _ = unsafe { interpreter.run(&call, block, Span::of(&mut shared)) };
                }
            }
        }
    }
}

impl View {
    /// Whether every column of `count` matrices is contiguous, and starts at a multiple of `parts` parts.
    fn is_aligned(&self, parts: usize, count: usize) -> bool {
        let divides = |step: isize| (step * self.element.parts() as isize) % parts as isize == 0;
        self.has_dense_columns()
            && self.start.addr().is_multiple_of(parts * self.element.real().bytes())
            && (self.columns == 1 || divides(self.column_step))
            && (count == 1 || divides(self.batch_step))
    }
}
