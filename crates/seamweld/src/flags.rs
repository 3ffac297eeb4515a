//! The options of `bishengir-compile`. `docs/mlir.md` says what each does here.

use seamweld_compiler::{Fusion, Tuning};

use crate::{Error, Result};

/// Options that choose among the mechanisms of an NPU or of the vendor's tools, and so do nothing here.
const INERT: &[&str] = &[
    "disable-auto-cv-work-space-manage",
    "disable-auto-inject-block-sync",
    "enable-hfusion-count-buffer-dma-opt",
    "enable-hivm-graph-sync-solver",
    "enable-lir-compile",
    "enable-static-bare-ptr",
    "limit-auto-multi-buffer-only-for-local-buffer",
    "split-input-file",
    "vf-fusion-mode",
];

/// The type of an option's value.
trait Setting: Sized {
    const EXPECTED: &str;
    fn read(text: &str) -> Option<Self>;
    fn write(&self) -> String;
}

impl Setting for bool {
    const EXPECTED: &str = "true or false";

    fn read(text: &str) -> Option<Self> {
        match &*text.to_lowercase() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

impl Setting for i32 {
    const EXPECTED: &str = "an integer";

    fn read(text: &str) -> Option<Self> {
        text.trim().parse().ok()
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

impl Setting for Vec<i32> {
    const EXPECTED: &str = "integers between commas";

    fn read(text: &str) -> Option<Self> {
        text.trim_matches(['[', ']', '(', ')']).split_terminator(',').map(i32::read).collect()
    }

    fn write(&self) -> String {
        Vec::from_iter(self.iter().map(i32::to_string)).join(",")
    }
}

macro_rules! flags {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// The options of `bishengir-compile`. One that is absent takes the best choice.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Flags {
            $($(#[$doc])* pub $field: Option<$type>,)*
            /// Those that were given and have no meaning on any target.
            pub inert: Vec<&'static str>,
        }

        impl Flags {
            /// Whether `name`, without leading dashes, is an option.
            pub fn has(name: &str) -> bool {
                [$(stringify!($field)),*].iter().chain(INERT).any(|own| dashed(own) == dashed(name))
            }

            /// Sets an option by its name, with dashes or underscores. A bare one has the value `true`.
            pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
                match &*name.replace('-', "_") {
                    $(stringify!($field) => self.$field = Some(read(name, value)?),)*
                    _ => match INERT.iter().find(|own| **own == dashed(name)) {
                        Some(own) if self.inert.contains(own) => {}
                        Some(own) => self.inert.push(own),
                        None => return Err(Error::invalid(format!("there is no option '{name}'"))),
                    },
                }
                self.check()
            }

            /// Those that are set and have a meaning, each as `name=value`.
            pub fn words(&self) -> Vec<String> {
                let values = [$((stringify!($field), self.$field.as_ref().map(Setting::write))),*];
                let word = |(name, value): (_, Option<_>)| Some(format!("{}={}", dashed(name), value?));
                values.into_iter().filter_map(word).collect()
            }
        }
    };
}

flags! {
    /// Whether a kernel's last six arguments are the grid and the program ids.
    enable_triton_kernel_compile: bool,
    /// Whether the Torch dialect is accepted.
    enable_torch_compile: bool,
    /// Whether operations are fused.
    enable_hfusion_compile: bool,
    /// If not, compiling stops at the scheduled kernels, and nothing can run.
    enable_hivm_compile: bool,
    /// Whether open axes that must be equal share a symbol.
    enable_symbol_analysis: bool,
    /// Whether a function may take more than one kernel.
    enable_multi_kernel: bool,
    /// Whether a call may allocate its results.
    enable_manage_host_resources: bool,
    /// Whether `aten.broadcast_to` refuses to repeat an open axis of length 1.
    ensure_no_implicit_broadcast: bool,
    /// Leaves it to the barriers that a kernel has to order its accesses.
    disable_hivm_auto_inject_sync: bool,
    /// Puts a barrier before each of a kernel's accesses.
    enable_hivm_inject_barrier_all_sync: bool,
    /// Demands a kernel on buffers.
    disable_hivm_tensor_compile: bool,
    /// Whether loads run ahead of their use.
    enable_auto_multi_buffer: bool,
    /// If on, candidates are timed. If off, only the first is tried, even if its buffers do not fit shared memory.
    enable_tuning_mode: bool,
    /// How many threads or multiprocessors share the tiles, or how many instances of a kernel run.
    block_dim: i32,
    /// Whether the order of a sum must not depend on the number of threads.
    enable_deterministic_computing: bool,
    /// Whether operations are put in breadth-first order.
    enable_ops_reorder: bool,
    /// How many independent results may join a kernel. A negative number is no limit.
    hfusion_max_horizontal_fusion_size: i32,
    /// What is added to the number of buffers that share the room of a tile.
    hfusion_max_buffer_count_tuning: i32,
    /// The M, N and K of a product's tile, and the direction and offset of its swizzle. A -1 keeps our choice.
    cube_tiling_tuning: Vec<i32>,
}

fn dashed(name: &str) -> String {
    name.replace('_', "-")
}

fn read<T: Setting>(name: &str, value: &str) -> Result<T> {
    T::read(value).ok_or_else(|| {
        Error::invalid(format!("{} must be {}, not '{value}'", dashed(name), T::EXPECTED))
    })
}

impl Flags {
    /// These on top of the [`words`](Self::words) that a file was saved with.
    pub(crate) fn over(&self, saved: &[String]) -> Result<Self> {
        let mut flags = Self { inert: self.inert.clone(), ..Self::default() };
        for word in saved.iter().chain(&self.words()) {
            let (name, value) = word.split_once('=').unwrap_or((word, "true"));
            flags.set(name, value)?;
        }
        Ok(flags)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.block_dim.is_some_and(|count| count < 1) {
            return Err(Error::invalid("block-dim must be at least 1"));
        }
        let is_size = |size: &i32| (1..=1 << 16).contains(size);
        let (tile, swizzle) = self.cube_tiling();
        let has_tile = tile.is_empty() || tile.len() == 3 && tile.iter().all(is_size);
        if !has_tile || !matches!(swizzle, [] | [0 | 1, 1..=i32::MAX]) {
            return Err(Error::invalid(
                "cube-tiling-tuning must be M,N,K and then perhaps a direction (0 or 1) and a positive offset",
            ));
        }
        Ok(())
    }

    /// The tile and the swizzle. A group that starts with -1 is left empty.
    fn cube_tiling(&self) -> (&[i32], &[i32]) {
        let list = self.cube_tiling_tuning.as_deref().unwrap_or_default();
        let (tile, swizzle) = list.split_at(list.len().min(3));
        let [tile, swizzle] =
            [tile, swizzle].map(|own| if own.starts_with(&[-1]) { &[] } else { own });
        (tile, swizzle)
    }

    pub(crate) fn blocks(&self) -> Option<usize> {
        self.block_dim.map(|count| count as usize)
    }

    pub(crate) fn tuning(&self) -> Tuning {
        let (tile, swizzle) = self.cube_tiling();
        Tuning {
            fusion: Fusion {
                is_off: self.enable_hfusion_compile == Some(false),
                most_siblings: self
                    .hfusion_max_horizontal_fusion_size
                    .and_then(|size| size.try_into().ok()),
                shares_no_sums: false,
            },
            is_one_kernel: self.enable_multi_kernel == Some(false),
            may_reorder_sums: self.enable_deterministic_computing == Some(false),
            is_single_buffered: self.enable_auto_multi_buffer == Some(false),
            extra_buffers: self.hfusion_max_buffer_count_tuning.unwrap_or(0).into(),
            product_tile: tile.first_chunk().map(|sizes| sizes.map(i64::from)),
            counts_rows_first: swizzle.first().map(|direction| *direction == 1),
            candidate: <_>::default(),
        }
    }

    /// One line that names the options which do nothing for a graph or a kernel on this kind of device.
    pub(crate) fn idle(&self, is_kernel: bool, is_gpu: bool) -> Option<String> {
        let has_effect = |name: &str| match name {
            "enable-triton-kernel-compile" => is_kernel,
            "enable-hivm-compile" | "disable-hivm-tensor-compile" | "block-dim" => true,
            "disable-hivm-auto-inject-sync" | "enable-hivm-inject-barrier-all-sync" => {
                is_kernel && is_gpu
            }
            "enable-auto-multi-buffer" | "enable-tuning-mode" => is_gpu || !is_kernel,
            "enable-deterministic-computing" => !is_kernel && !is_gpu,
            _ => !is_kernel,
        };
        let words = self.words();
        let names = words.iter().filter_map(|word| word.split('=').next());
        let names = Vec::from_iter(
            names.filter(|name| !has_effect(name)).chain(self.inert.iter().copied()),
        );
        let (input, device) =
            (if is_kernel { "kernel" } else { "graph" }, if is_gpu { "GPU" } else { "CPU" });
        (!names.is_empty())
            .then(|| format!("no effect for a {input} on a {device}: {}", names.join(", ")))
    }
}
