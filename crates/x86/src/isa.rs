//! Which instruction sets this CPU has.

use seamweld_kernel::{Dots, Target};

use crate::{Error, Result};

/// An instruction set that this CPU is known to have: only detection makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa(Target);

impl Isa {
    /// The best instruction set of this CPU, or the one that `SEAMWELD_ISA` names.
    pub fn detect() -> Result<Self> {
        let setting = std::env::var_os("SEAMWELD_ISA").unwrap_or_default();
        choose(&setting.to_string_lossy(), &Self::available())
    }

    /// Every instruction set of this CPU, best first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            let avx2 = has!("avx2", "fma", "f16c", "bmi1", "bmi2");
            let avx512 = avx2 && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
            let sets = [avx512.then_some(Target::AVX512), avx2.then_some(Target::AVX2)];
            sets.into_iter().flatten().map(Self).collect()
        }
        #[cfg(not(target_arch = "x86_64"))]
        Vec::new()
    }

    /// The further instructions that its kernels may use on this CPU.
    pub fn dots(self) -> Dots {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Target::AVX512 {
            let (bytes, bf16) =
                (is_x86_feature_detected!("avx512vnni"), is_x86_feature_detected!("avx512bf16"));
            return Dots { bytes, bf16 };
        }
        Dots::default()
    }

    /// The limits that kernels for this instruction set must keep to.
    pub fn target(self) -> Target {
        self.0
    }
}

fn choose(setting: &str, available: &[Isa]) -> Result<Isa> {
    let name = setting.trim();
    if name.is_empty() {
        return available.first().copied().ok_or(Error::UnsupportedCpu);
    }
    let mut targets = [Target::AVX512, Target::AVX2].into_iter();
    let target = targets.find(|target| target.name.eq_ignore_ascii_case(name));
    let target = target.ok_or_else(|| Error::UnknownIsa(setting.into()))?;
    available.iter().copied().find(|isa| isa.0 == target).ok_or(Error::MissingIsa(target.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_lowers_the_choice_and_never_raises_it() {
        let both = [Isa(Target::AVX512), Isa(Target::AVX2)];
        assert_eq!(choose("", &both).unwrap(), both[0]);
        assert_eq!(choose("AVX2 ", &both).unwrap(), both[1]);
        assert!(matches!(choose("avx512", &both[1..]), Err(Error::MissingIsa("avx512"))));
        assert!(matches!(choose("sse", &both), Err(Error::UnknownIsa(name)) if name == "sse"));
        assert!(matches!(choose("", &[]), Err(Error::UnsupportedCpu)));
    }
}
