//! The steps of Batcher's bitonic network, in passes that a thread makes in its registers.
//!
//! A step pairs all places that differ in some bits. The first step of each merge reads one run backwards, so every
//! run ascends. Sets of a place's bits are masks.

/// Puts the lesser of two entries where `bit` is clear.
#[derive(Clone, Copy)]
pub(super) struct Exchange {
    pub bit: u32,
    /// The lower bits in which they differ too.
    pub mirrored: u32,
    /// Whether the greater is dropped. Places with `bit` set are then out of use.
    pub is_dropping: bool,
}

/// Exchanges for which each thread has the places that differ in the bits `held`. Only the first may mirror others.
pub(super) struct Pass {
    pub exchanges: Vec<Exchange>,
    pub held: u32,
    /// The bits that tell the threads apart.
    pub spread: u32,
}

pub(super) fn below(bits: u32) -> u32 {
    (1 << bits) - 1
}

/// What turns sorted runs of `2^sorted` entries into the `2^kept` least, in order, of each `2^part`.
pub(super) fn exchanges([sorted, kept, part]: [u32; 3]) -> Vec<Exchange> {
    let merge = |level: u32| {
        let run = level.min(kept);
        let first = Exchange { bit: 1 << level, mirrored: below(run), is_dropping: level >= kept };
        let halve = |lower: u32| Exchange { bit: 1 << lower, mirrored: 0, is_dropping: false };
        [first].into_iter().chain((0..run).rev().map(halve))
    };
    (sorted..part).flat_map(merge).collect()
}

/// The fewest passes over places with the bits `in_use`, of which a thread holds up to `most`.
pub(super) fn passes(mut exchanges: &[Exchange], mut in_use: u32, most: u32) -> Vec<Pass> {
    let mut passes = Vec::new();
    while let Some((first, later)) = exchanges.split_first() {
        let mut held = first.bit;
        let fits = |own: &&Exchange| {
            let more = held | own.bit | own.mirrored;
            (more.count_ones() <= most).then(|| held = more).is_some()
        };
        let own;
        (own, exchanges) = exchanges.split_at(1 + later.iter().take_while(fits).count());
        held |= deposit(below(most - held.count_ones()), in_use & !held);
        passes.push(Pass { exchanges: own.to_vec(), held, spread: in_use & !held });
        own.iter().filter(|own| own.is_dropping).for_each(|own| in_use &= !own.bit);
    }
    passes
}

/// The low bits of `number`, moved to those that `mask` has.
pub(super) fn deposit(number: u32, mask: u32) -> u32 {
    let bits = (0..u32::BITS).filter(|bit| mask >> bit & 1 == 1);
    bits.enumerate().map(|(index, bit)| (number >> index & 1) << bit).sum()
}
