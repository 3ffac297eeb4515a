//! What Cranelift may use of the processor.

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};

/// The instructions that portable code uses beyond the baseline, which is NEON on Arm and SSE4.2 on x86.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features {
    avx: bool,
    fma: bool,
}

impl Features {
    /// No more than every supported processor has.
    pub const BASELINE: Self = Self { avx: false, fma: cfg!(target_arch = "aarch64") };

    /// All that this processor has, unless it lacks even the baseline.
    pub fn detect() -> Option<Self> {
        cfg_select! {
            target_arch = "x86_64" => {
                let avx = is_x86_feature_detected!("avx");
                let fma = avx && is_x86_feature_detected!("fma");
                is_x86_feature_detected!("sse4.2").then_some(Self { avx, fma })
            }
            target_arch = "aarch64" => Some(Self::BASELINE),
            _ => None,
        }
    }

    /// Whether one instruction multiplies and adds.
    pub fn has_fma(self) -> bool {
        self.fma
    }

    pub(crate) fn backend(self) -> OwnedTargetIsa {
        const KNOWN: &str = "Cranelift has this setting";
        let mut shared = settings::builder();
        for (name, value) in [
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("unwind_info", "false"),
            // A frame of many spills must not step over the stack's guard page.
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            shared.set(name, value).expect(KNOWN);
        }
        let mut own = isa::lookup_by_name(std::env::consts::ARCH).expect("the host is supported");
        if cfg!(target_arch = "x86_64") {
            let baseline = ["has_sse3", "has_ssse3", "has_sse41", "has_sse42"];
            let further = [self.avx.then_some("has_avx"), self.fma.then_some("has_fma")];
            for name in baseline.into_iter().chain(further.into_iter().flatten()) {
                own.enable(name).expect(KNOWN);
            }
        }
        own.finish(Flags::new(shared)).expect("the settings agree")
    }
}
