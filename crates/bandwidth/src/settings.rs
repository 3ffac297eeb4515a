//! How a Test is run, and the variables that say so.

use std::time::Duration;

use seamweld_kernel::Streaming;
use seamweld_transfer::Transport;

use crate::error::{bail, ensure};
use crate::{Error, Pattern, Result, Variables, Verbs};

/// Everything but the Transfers that decides a measurement.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The timed passes.
    pub iterations: Iterations,
    /// The untimed passes before them.
    pub warmups: usize,
    /// The least time that those take.
    pub warmup_time: Duration,
    /// Repeats inside a pass. Zero never ends.
    pub subiterations: usize,
    /// When the destinations are checked.
    pub validation: Validation,
    /// Whether the sources are checked once they are filled.
    pub validates_sources: bool,
    /// What the sources hold.
    pub pattern: Pattern,
    /// Sub-executors get multiples of this.
    pub block_bytes: usize,
    /// Where the data starts in each allocation.
    pub byte_offset: usize,
    /// Whether host memory asks for transparent huge pages.
    pub huge_pages: bool,
    /// The GPU's kernel.
    pub kernel: KernelShape,
    /// Whether the blocks of a Transfer stride over all of it together, or take a part each.
    pub single_team: bool,
    /// Refuses a kernel's Transfer that is not a plain copy.
    pub copies_only: bool,
    /// How the blocks of one launch are dealt to its Transfers.
    pub block_order: BlockOrder,
    /// One launch for each GPU, or one for each Transfer.
    pub single_stream: bool,
    /// Whether events time a GPU's streams, or the host's clock.
    pub uses_events: bool,
    /// The most that a NIC moves with one request.
    pub nic_chunk_bytes: usize,
    /// What a NIC's Transfer must go by. With none, that is RDMA where there is some, and otherwise TCP.
    pub transport: Option<Transport>,
    /// How RDMA is set up.
    pub verbs: Verbs,
    /// Waits for the user before the passes, and before validation.
    pub is_interactive: bool,
    /// Lists the buffers.
    pub is_verbose: bool,
}

/// How long a Test goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Iterations {
    Count(usize),
    For(Duration),
    Endless,
}

/// When destinations are compared with what they should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validation {
    /// Not at all.
    Never,
    /// After the timed passes, and again after one more into cleared destinations.
    AtTheEnd,
    /// After each pass, with the destinations cleared before it.
    Always,
}

/// An order of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum BlockOrder {
    Sequential,
    Interleaved,
    Random,
}

/// What shapes the code of a GPU's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelShape {
    /// The threads of a block.
    pub threads: usize,
    /// The loads that a thread has in flight for each source.
    pub unroll: usize,
    /// The floats of one access.
    pub word: usize,
    /// Whether a sub-executor is a warp, or a block.
    pub by_warps: bool,
    /// The nesting of unrolled accesses, warps and sub-executors, innermost first: UWC, UCW, WUC, WCU, CUW or CWU.
    pub wave_order: usize,
    /// Bit 0 streams loads, and bit 1 stores.
    pub temporal: usize,
}

impl KernelShape {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { threads, unroll, word, wave_order, temporal, .. } = *self;
        ensure!(
            (64..=1024).contains(&threads) && threads.is_multiple_of(64),
            "GFX_BLOCK_SIZE is {threads}, but must be a multiple of 64 up to 1024"
        );
        ensure!(
            matches!(unroll, 1..=8 | 16 | 32),
            "GFX_UNROLL is {unroll}, but must be 1 to 8, 16 or 32"
        );
        ensure!(matches!(word, 1 | 2 | 4), "GFX_WORD_SIZE is {word}, but must be 1, 2 or 4");
        ensure!(wave_order <= 5, "GFX_WAVE_ORDER is {wave_order}, but must be from 0 to 5");
        ensure!(temporal <= 3, "GFX_TEMPORAL is {temporal}, but must be from 0 to 3");
        Ok(())
    }

    pub(crate) fn streaming(&self) -> Streaming {
        Streaming { loads: self.temporal & 1 != 0, stores: self.temporal & 2 != 0 }
    }

    /// As variables.
    pub(crate) fn spell(&self) -> String {
        let Self { threads, unroll, word, by_warps, wave_order, temporal } = *self;
        format!(
            "GFX_BLOCK_SIZE={threads} GFX_UNROLL={unroll} GFX_WORD_SIZE={word} GFX_SE_TYPE={} \
             GFX_WAVE_ORDER={wave_order} GFX_TEMPORAL={temporal}",
            u8::from(by_warps)
        )
    }

    fn read(from: &mut Variables) -> Result<Self> {
        let mut read = |name, default, meaning| from.number(name, default, ANY, meaning);
        Ok(Self {
            threads: read("GFX_BLOCK_SIZE", 256, "Threads in a block")?,
            // With 4, TransferBench's default, one block on each multiprocessor cannot fill an H100's memory bus.
            unroll: read("GFX_UNROLL", 8, "Loads in flight for each thread and source")?,
            word: read("GFX_WORD_SIZE", 4, "Floats in one access")?,
            wave_order: read("GFX_WAVE_ORDER", 0, "Stride nesting: UWC UCW WUC WCU CUW CWU")?,
            temporal: read("GFX_TEMPORAL", 0, "Non-temporal: 1 loads; 2 stores; 3 both")?,
            by_warps: from.number(
                "GFX_SE_TYPE",
                0,
                0..=1,
                "A sub-executor is: 0 a block; 1 a warp",
            )? == 1,
        })
    }
}

pub(crate) const ANY: std::ops::RangeInclusive<usize> = 0..=usize::MAX;

impl Default for Settings {
    fn default() -> Self {
        Self::read(&mut Variables::default()).expect("the defaults are allowed")
    }
}

impl Settings {
    /// The settings that TransferBench's variables ask for.
    pub fn read(from: &mut Variables) -> Result<Self> {
        let iterations =
            from.integer("NUM_ITERATIONS", 10, "Timed passes; negative is seconds; 0 is endless");
        let validation =
            from.integer("ALWAYS_VALIDATE", 0, "Validate: 0 at the end; 1 every pass; -1 never");
        let orders = [BlockOrder::Sequential, BlockOrder::Interleaved, BlockOrder::Random];
        let transport =
            from.text("NIC_TRANSPORT", "auto", "The transport that NIC Transfers must use");
        let settings = Self {
            iterations: match iterations {
                0 => Iterations::Endless,
                1.. => Iterations::Count(iterations as usize),
                _ => Iterations::For(Duration::from_secs(iterations.unsigned_abs())),
            },
            warmups: from.number("NUM_WARMUPS", 3, ANY, "Untimed passes")?,
            warmup_time: Duration::ZERO,
            subiterations: from.number(
                "NUM_SUBITERATIONS",
                1,
                ANY,
                "Repeats inside a pass; 0 is endless",
            )?,
            validation: match validation {
                0 => Validation::AtTheEnd,
                1.. => Validation::Always,
                _ => Validation::Never,
            },
            validates_sources: from.flag(
                "VALIDATE_SOURCE",
                false,
                "Check the sources after filling them",
            ),
            pattern: Pattern::read(from)?,
            block_bytes: from.count("BLOCK_BYTES", 256, "Sub-executors get multiples of this")?,
            byte_offset: from.number(
                "BYTE_OFFSET",
                0,
                0..=1 << 40,
                "Offset into every allocation",
            )?,
            huge_pages: from.flag(
                "USE_HUGE_PAGES",
                true,
                "Ask for transparent huge pages on the host",
            ),
            kernel: KernelShape::read(from)?,
            single_team: from.flag(
                "GFX_SINGLE_TEAM",
                true,
                "Blocks stride over a Transfer together",
            ),
            copies_only: from.integer(
                "GFX_KERNEL",
                0,
                "1 allows only plain copies; kernels are always specialised",
            ) == 1,
            block_order: orders[from.number(
                "GFX_BLOCK_ORDER",
                0,
                0..=2,
                "Blocks: 0 sequential; 1 interleaved; 2 random",
            )?],
            single_stream: from.flag("USE_SINGLE_STREAM", true, "One launch for each GPU"),
            uses_events: from.flag(
                "USE_HIP_EVENTS",
                true,
                "Time streams by events; 0 by the host's clock",
            ),
            nic_chunk_bytes: from.count(
                "NIC_CHUNK_BYTES",
                1 << 30,
                "The most bytes in one NIC request",
            )?,
            transport: (transport != "auto")
                .then(|| transport.to_lowercase().parse())
                .transpose()
                .map_err(|error| Error::new(error).about("NIC_TRANSPORT"))?,
            verbs: Verbs::read(from)?,
            is_interactive: from.flag(
                "USE_INTERACTIVE",
                false,
                "Wait for Enter before the passes and before validation",
            ),
            is_verbose: from.flag("TB_VERBOSE", false, "List each Test's buffers"),
        };
        note_foreign(from)?;
        settings.check().map(|()| settings)
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, bytes) in [("BLOCK_BYTES", self.block_bytes), ("BYTE_OFFSET", self.byte_offset)]
        {
            ensure!(bytes.is_multiple_of(4), "{name} is {bytes}, but must be a multiple of 4");
        }
        ensure!(
            self.block_bytes > 0 && self.nic_chunk_bytes > 0,
            "a block or a chunk has no bytes"
        );
        ensure!(self.iterations != Iterations::Count(0), "there are no timed passes");
        self.pattern.check()?;
        self.kernel.check()
    }

    /// The repeats inside a pass, with endless as more than anyone will wait for.
    pub(crate) fn repeats(&self) -> i64 {
        i64::try_from(self.subiterations).ok().filter(|&count| count > 0).unwrap_or(i64::MAX)
    }

    /// The bytes of each sub-executor that gets any, as offsets.
    pub(crate) fn split(&self, bytes: usize, sub_executors: usize) -> Vec<std::ops::Range<usize>> {
        let mut units = bytes.div_ceil(self.block_bytes);
        let mut start = 0;
        let take = |left: usize| {
            let (share, from) = (units / left, start);
            units -= share;
            start = (start + share * self.block_bytes).min(bytes);
            from..start
        };
        (1..=sub_executors.min(bytes.div_ceil(self.block_bytes))).rev().map(take).collect()
    }
}

/// Speaks of each variable that is set and cannot do here what it does on AMD's hardware.
fn note_foreign(from: &mut Variables) -> Result<()> {
    const OF_AMD: &str = "CU_MASK XCC_PREF_TABLE TB_WALLCLOCK_RATE GPU_MAX_HW_QUEUES HSA_ENABLE_SDMA \
                          SWEEP_XGMI_MIN SWEEP_XGMI_MAX A2A_DIRECT USE_EXT_LAUNCH";
    for name in ["USE_HSA_DMA", "VALIDATE_DIRECT", "USE_GPU_TDM"] {
        if from.is_on(name) {
            bail!("{name} asks for what only AMD's hardware has; unset it");
        }
    }
    let set = OF_AMD.split(' ').filter(|name| from.get(name).is_some());
    let notes = set.map(|name| format!("{name} has no effect: it is for AMD's hardware"));
    from.warnings.extend(Vec::from_iter(notes));
    if from.is_on("USE_FINE_GRAIN") {
        from.warnings
            .push("USE_FINE_GRAIN has no effect: CPU_MEM_TYPE and GPU_MEM_TYPE replace it".into());
    }
    Ok(())
}
