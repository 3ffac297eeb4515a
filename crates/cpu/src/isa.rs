//! Which instruction sets this CPU has.

use seamweld_kernel::{Dots, Target};
use seamweld_portable::Features;

use crate::{Error, Result};

/// An instruction set that this CPU is known to have: only detection makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Set {
    Avx512,
    Avx2,
    /// Portable code with all that the CPU offers it.
    Portable(Features),
    /// Portable code as the oldest x86 gets it, so that any other can test that.
    Sse4,
}

impl Isa {
    /// The best instruction set of this CPU, or the one that `SEAMWELD_ISA` names.
    pub fn detect() -> Result<Self> {
        let setting = std::env::var_os("SEAMWELD_ISA").unwrap_or_default();
        choose(&setting.to_string_lossy(), &Self::available())
    }

    /// The instruction set that runs kernels for `target`, if this CPU has one.
    pub fn of(target: Target) -> Option<Self> {
        Self::detect()
            .into_iter()
            .chain(Self::available())
            .find(|isa| isa.target().name == target.name)
    }

    /// Every instruction set of this CPU, best first.
    pub fn available() -> Vec<Self> {
        let avx2 = has!("avx2", "fma", "f16c", "bmi1", "bmi2");
        let avx512 = avx2 && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
        let sets = [
            avx512.then_some(Set::Avx512),
            avx2.then_some(Set::Avx2),
            Features::detect().map(Set::Portable),
            has!("sse4.2").then_some(Set::Sse4),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    /// Its name in `SEAMWELD_ISA`.
    pub fn name(self) -> &'static str {
        if self.0 == Set::Sse4 { "sse4" } else { self.target().name }
    }

    /// The limits that kernels for this instruction set must keep to.
    pub fn target(self) -> Target {
        match self.0 {
            Set::Avx512 => Target::AVX512,
            Set::Avx2 => Target::AVX2,
            Set::Portable(features) => Target { has_fma: features.has_fma(), ..Target::PORTABLE },
            Set::Sse4 => Target { has_fma: false, ..Target::PORTABLE },
        }
    }

    /// The further instructions that its kernels may use on this CPU.
    pub fn dots(self) -> Dots {
        let is_avx512 = self.0 == Set::Avx512;
        Dots { bytes: is_avx512 && has!("avx512vnni"), bf16: is_avx512 && has!("avx512bf16") }
    }

    pub(crate) fn portable(self) -> Option<Features> {
        match self.0 {
            Set::Avx512 | Set::Avx2 => None,
            Set::Portable(features) => Some(features),
            Set::Sse4 => Some(Features::BASELINE),
        }
    }
}

/// Whether this is an x86 with all these features.
macro_rules! has {
    ($($feature:tt),*) => {
        cfg_select! {
            target_arch = "x86_64" => $(is_x86_feature_detected!($feature))&&*,
            _ => false,
        }
    };
}
use has;

fn choose(setting: &str, available: &[Isa]) -> Result<Isa> {
    let name = setting.trim();
    if name.is_empty() {
        return available.first().copied().ok_or(Error::UnsupportedCpu);
    }
    let sets = [Set::Avx512, Set::Avx2, Set::Portable(Features::BASELINE), Set::Sse4];
    let mut names = sets.into_iter().map(|set| Isa(set).name());
    let name = names.find(|known| known.eq_ignore_ascii_case(name));
    let name = name.ok_or_else(|| Error::UnknownIsa(setting.into()))?;
    available.iter().copied().find(|isa| isa.name() == name).ok_or(Error::MissingIsa(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_lowers_the_choice_and_never_raises_it() {
        let all = [Set::Avx512, Set::Avx2, Set::Portable(Features::BASELINE), Set::Sse4].map(Isa);
        for (setting, isa) in ["", "AVX2 ", "portable", "sse4"].into_iter().zip(all) {
            assert_eq!(choose(setting, &all).unwrap(), isa);
        }
        assert_eq!(choose("", &all[2..]).unwrap().name(), "portable");
        assert!(matches!(choose("avx512", &all[1..]), Err(Error::MissingIsa("avx512"))));
        assert!(matches!(choose("mmx", &all), Err(Error::UnknownIsa(name)) if name == "mmx"));
        assert!(matches!(choose("", &[]), Err(Error::UnsupportedCpu)));
    }
}
