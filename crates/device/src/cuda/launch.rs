//! Compiled kernels, and their launches: one by one, or as a graph.

use std::ffi::CString;

use super::driver::{Handle, KernelNode, LaunchAttribute, LaunchConfig, call};
use super::{Card, Current, Result, Stream};

/// The one entry of a module of PTX, which takes one parameter made of words.
pub struct Function {
    card: &'static Card,
    library: Handle,
    handle: Handle,
    threads: u32,
    may_start_early: bool,
}

/// A function and what it is launched with.
pub struct Launch<'a> {
    /// The function.
    pub function: &'a Function,
    /// How many blocks run it.
    pub blocks: u32,
    /// The shared memory of each.
    pub shared_bytes: u32,
    /// Its parameter.
    pub words: &'a [u64],
}

/// Launches in a chain, which the driver starts with one call.
pub struct Graph {
    card: &'static Card,
    graph: Handle,
    executable: Handle,
    nodes: Vec<Handle>,
}

/// A tensor that Hopper copies blocks of by itself, shuffled as its tensor cores read them.
#[derive(Clone)]
pub struct TensorMap {
    /// Two or four.
    pub element_bytes: u32,
    /// The length and the step in bytes of two to five axes, from the innermost out.
    pub axes: Vec<[u64; 2]>,
    /// The length of a block along the first two.
    pub block: [u32; 2],
}

impl TensorMap {
    /// The size of what a kernel is given.
    pub const WORDS: usize = 16;
}

/// A point on a stream that the host can wait for.
pub struct Event {
    card: &'static Card,
    pub(super) handle: Handle,
}

impl Launch<'_> {
    /// The node refers to `parameters`, which must point at the words.
    fn node(&self, parameters: &*const u64) -> KernelNode {
        KernelNode {
            function: self.function.handle,
            grid: [self.blocks, 1, 1],
            block: [self.function.threads, 1, 1],
            shared_bytes: self.shared_bytes,
            parameters,
            extra: 0,
        }
    }
}

impl Current {
    /// Compiles `ptx`, whose `entry` is run by blocks of `threads`. If `may_start_early`, the entry waits
    /// by itself for the kernel before it.
    pub fn compile(
        &self,
        ptx: &str,
        entry: &str,
        threads: usize,
        may_start_early: bool,
    ) -> Result<Function> {
        const MOST_SHARED_BYTES: i32 = 8;
        let (card, mut library, mut module) = (self.card, 0, 0);
        let [ptx, entry] =
            [ptx, entry].map(|text| CString::new(text).expect("PTX has no null byte"));
        // The driver compiles libraries on many threads at once, but plain modules one at a time.
        // SAFETY: the text ends in a null byte, the driver copies it, and there are no options.
        unsafe { call!(card.driver, load_library(&mut library, ptx.as_ptr(), 0, 0, 0, 0, 0, 0)) }?;
        let mut function =
            Function { card, library, handle: 0, threads: threads as u32, may_start_early };
        // SAFETY: the library is loaded, and the first two calls write one handle each.
        unsafe {
            call!(card.driver, library_module(&mut module, library))?;
            call!(card.driver, module_function(&mut function.handle, module, entry.as_ptr()))?;
            call!(
                card.driver,
                set_function_attribute(
                    function.handle,
                    MOST_SHARED_BYTES,
                    card.shared_bytes as i32
                )
            )?;
        }
        Ok(function)
    }

    /// What a kernel must be given to copy from `map`, if that starts at `address`.
    pub fn encode(&self, map: &TensorMap, address: u64) -> Result<[u64; TensorMap::WORDS]> {
        #[repr(C, align(128))]
        struct Words([u64; TensorMap::WORDS]);
        const SHUFFLED_IN_128_BYTES: i32 = 3;
        const CACHED_IN_128_BYTES: i32 = 2;
        let column = |index: usize| -> [u64; 5] {
            std::array::from_fn(|axis| map.axes.get(axis).map_or(0, |axis| axis[index]))
        };
        let (lengths, steps, block) = (column(0), column(1), [map.block[0], map.block[1], 1, 1, 1]);
        // The driver's numbers for unsigned integers of 1, 2, 4 and 8 bytes.
        let unsigned_type = [0, 1, 2, 4][map.element_bytes.ilog2() as usize];
        let mut words = Words([0; TensorMap::WORDS]);
        // SAFETY: it writes the words, and reads no more than five axes. The first has no step.
        unsafe {
            call!(
                self.card.driver,
                encode_tensor_map(
                    words.0.as_mut_ptr(),
                    unsigned_type,
                    map.axes.len().min(5) as u32,
                    address,
                    lengths.as_ptr(),
                    steps[1..].as_ptr(),
                    block.as_ptr(),
                    [1; 5].as_ptr(),
                    0,
                    SHUFFLED_IN_128_BYTES,
                    CACHED_IN_128_BYTES,
                    0
                )
            )
        }?;
        Ok(words.0)
    }

    /// Puts one launch on `stream`.
    ///
    /// # Safety
    /// The words must fill the function's parameter, and what it accesses must be valid when it runs.
    pub unsafe fn launch(&self, launch: &Launch, stream: Stream) -> Result<()> {
        const MAY_START_EARLY: LaunchAttribute =
            LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        let attributes = launch.function.may_start_early.then_some(MAY_START_EARLY);
        // SAFETY: as the caller promises.
        unsafe { self.launch_with(launch, stream, attributes.as_slice()) }
    }

    /// As [`Self::launch`], but it starts only when the work before it has ended.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_late(&self, launch: &Launch, stream: Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch_with(launch, stream, &[]) }
    }

    /// As [`Self::launch`], for blocks that wait for each other. The driver refuses unless all fit the card at once.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_together(&self, launch: &Launch, stream: Stream) -> Result<()> {
        const COOPERATIVE: LaunchAttribute =
            LaunchAttribute { id: 2, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        // SAFETY: as the caller promises.
        unsafe { self.launch_with(launch, stream, &[COOPERATIVE]) }
    }

    /// # Safety
    /// As for [`Self::launch`].
    unsafe fn launch_with(
        &self,
        launch: &Launch,
        stream: Stream,
        attributes: &[LaunchAttribute],
    ) -> Result<()> {
        let words = launch.words.as_ptr();
        let KernelNode { function, grid, block, shared_bytes, parameters, .. } =
            launch.node(&words);
        let (attribute_count, attributes) = (attributes.len() as u32, attributes.as_ptr());
        let config = LaunchConfig {
            grid,
            block,
            shared_bytes,
            stream: stream.0,
            attributes,
            attribute_count,
        };
        // SAFETY: as the caller promises. The driver copies the parameter.
        unsafe { call!(self.card.driver, launch(&config, function, parameters, 0)) }
    }

    /// A graph in which each of `launches` follows the one before.
    ///
    /// # Safety
    /// The words of each must fill its parameter, and its function must outlive the graph.
    pub unsafe fn graph<'a>(&self, launches: impl Iterator<Item = Launch<'a>>) -> Result<Graph> {
        /// `CUgraphEdgeData`: a programmatic dependency, from the programmatic port.
        const EARLY_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
        let driver = self.card.driver;
        let mut graph = Graph { card: self.card, graph: 0, executable: 0, nodes: Vec::new() };
        // SAFETY: each call writes one handle, and reads as many as it is told.
        unsafe {
            call!(driver, create_graph(&mut graph.graph, 0))?;
            for launch in launches {
                let (words, previous, mut node) =
                    (launch.words.as_ptr(), graph.nodes.last().copied(), 0);
                let early =
                    previous.zip(driver.add_edges).filter(|_| launch.function.may_start_early);
                let plain = previous.filter(|_| early.is_none());
                let (waits_for, count) = (plain.as_slice().as_ptr(), plain.as_slice().len());
                call!(
                    driver,
                    add_kernel(&mut node, graph.graph, waits_for, count, &launch.node(&words))
                )?;
                if let Some((previous, add_edges)) = early {
                    driver.check(
                        "add_edges",
                        add_edges(graph.graph, &previous, &node, &EARLY_EDGE, 1),
                    )?;
                }
                graph.nodes.push(node);
            }
            call!(driver, instantiate(&mut graph.executable, graph.graph, 0))?;
        }
        Ok(graph)
    }

    /// Changes the words of launch number `index`, for the replays that follow.
    ///
    /// # Safety
    /// As for [`Self::graph`].
    pub unsafe fn update(&self, graph: &mut Graph, index: usize, launch: &Launch) -> Result<()> {
        let words = launch.words.as_ptr();
        // SAFETY: as the caller promises.
        unsafe {
            call!(
                self.card.driver,
                update_kernel(graph.executable, graph.nodes[index], &launch.node(&words))
            )
        }
    }

    /// Puts all of a graph's launches on `stream`.
    ///
    /// # Safety
    /// What they access must be valid when they run.
    pub unsafe fn replay(&self, graph: &mut Graph, stream: Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { call!(self.card.driver, launch_graph(graph.executable, stream.0)) }
    }

    /// An event that marks nothing yet.
    pub fn event(&self) -> Result<Event> {
        const WITHOUT_TIMING: u32 = 2;
        let mut handle = 0;
        // SAFETY: it writes one handle.
        unsafe { call!(self.card.driver, create_event(&mut handle, WITHOUT_TIMING)) }?;
        Ok(Event { card: self.card, handle })
    }

    /// Makes `event` mark what is on `stream` now.
    pub fn mark(&self, event: &mut Event, stream: Stream) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.card.driver, record_event(event.handle, stream.0)) }
    }

    /// Waits for what `event` marks.
    pub fn wait_until(&self, event: &Event) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.card.driver, synchronize_event(event.handle)) }
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        self.card.release(|current| {
            current.wait_for_all()?;
            // SAFETY: the library is ours, and no launch of it is left.
            unsafe { call!(self.card.driver, unload_library(self.library)) }
        });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours, or null. The driver lets a replay that has started finish.
        self.card.release(|_| unsafe {
            _ = call!(self.card.driver, destroy_executable(self.executable));
            call!(self.card.driver, destroy_graph(self.graph))
        });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.card.release(|_| unsafe { call!(self.card.driver, destroy_event(self.handle)) });
    }
}
