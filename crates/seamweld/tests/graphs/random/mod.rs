//! Seeded random graphs against the reference evaluator, in the interpreter and on the instruction set that
//! `SEAMWELD_ISA` names. Their inputs and outputs lie against guard pages, and every other graph is scheduled by one
//! of the candidates that tuning tries.
//!
//! `SEAMWELD_SEEDS=1000..9000` chooses other seeds than the usual few, and `10%` a share of those. With `--nocapture`
//! each is printed before it runs, which finds one that crashes the process.

mod check;
mod composites;
mod dice;
mod grow;
mod guarded;
mod slack;

use std::ops::Range;

use check::{Case, Device, Tally};
use grow::{ELEMENTWISE, Family, Grower, MOVEMENTS, REDUCTIONS};

/// Lengths around those of vectors and their unrolled loops, and lengths with many factors or none.
const SHORT: &[i64] = &[1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 15, 16, 17, 24, 32, 33, 64, 67];
/// Lengths past a tile, a panel or a block of depth.
const MEDIUM: &[i64] = &[1, 2, 3, 6, 16, 25, 48, 64, 73, 97, 128, 130, 257, 300, 521, 800, 1600];
/// Lengths at which a reduction is split, alone or as products.
const LONG: &[i64] = &[1, 1, 2, 3, 5, 33, 190, 256, 4099, 8192, 32_768, 32_771, 70_000, 262_147];
const IMAGES: &[i64] = &[1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 14, 16, 19, 28];

const SMALL: Family = Family {
    lengths: SHORT,
    most_elements: 1_000,
    interpreted_work: 60_000,
    theme_period: 3,
    themes: ELEMENTWISE,
    steps: &[2, 3, 4, 6, 8, 12, 20],
};

/// For each family, a test on each device. The counts are the usual seeds for the processor, and for a GPU
/// in the interpreter, which runs every thread of a block.
macro_rules! families {
    ($($name:ident($seeds:literal, $interpreted_seeds:literal) = $family:expr;)*) => {$(
        mod $name {
            use super::*;

            const FAMILY: Family = $family;

            #[test]
            fn on_the_processor() {
                check(&FAMILY, Device::Processor, $seeds);
            }

            #[test]
            fn on_an_imagined_card() {
                check(&FAMILY, Device::ImaginedCard, $interpreted_seeds);
            }

            #[test]
            #[ignore = "it needs a GPU"]
            fn on_a_card() {
                check(&FAMILY, Device::Card, $interpreted_seeds);
            }
        }
    )*};
}

families! {
    elementwise(200, 40) = SMALL;
    movements(400, 80) = Family { themes: MOVEMENTS, ..SMALL };
    reductions(300, 60) = Family { themes: REDUCTIONS, ..SMALL };
    products(300, 30) =
        Family { themes: &[Grower::matmul, Grower::matmul, Grower::contract], ..SMALL };
    windows(200, 20) = Family {
        lengths: IMAGES,
        most_elements: 2_000,
        themes: &[Grower::convolution, Grower::convolution, Grower::pool],
        ..SMALL
    };
    attention(200, 15) = Family {
        themes: &[Grower::attention, Grower::attention, Grower::self_attention],
        ..SMALL
    };
    partly_used_products(300, 20) =
        Family { theme_period: 1, themes: &[Grower::cropped_product], steps: &[1, 2, 3], ..SMALL };
    wide_convolutions(15, 2) = Family {
        lengths: IMAGES,
        most_elements: 40_000,
        themes: &[Grower::wide_convolution],
        ..SMALL
    };
    many_tiles(30, 8) = Family {
        lengths: MEDIUM,
        most_elements: 40_000,
        themes: &[
            Grower::matmul,
            Grower::matmul,
            Grower::attention,
            Grower::convolution,
            Grower::permute,
        ],
        ..SMALL
    };
    long_reductions(15, 8) = Family {
        lengths: LONG,
        most_elements: 270_000,
        themes: &[Grower::reduce, Grower::reduce, Grower::centre, Grower::matmul],
        ..SMALL
    };
    masked_attention(40, 8) = Family {
        lengths: &[1, 2, 2, 3, 8, 16, 40, 64, 100, 130, 200, 257],
        most_elements: 12_000,
        theme_period: 1,
        themes: &[Grower::attention],
        steps: &[1],
        ..SMALL
    };
    tensor_cores(2, 12) = Family {
        most_elements: 200_000,
        interpreted_work: 6_000_000,
        theme_period: 1,
        themes: &[Grower::half_layer, Grower::half_layer, Grower::half_attention],
        steps: &[1],
        ..SMALL
    };
    few_queries(10, 30) = Family {
        most_elements: 200_000,
        interpreted_work: 6_000_000,
        theme_period: 1,
        themes: &[Grower::few_queries],
        steps: &[1],
        ..SMALL
    };
    more_than_a_kernel_holds(40, 4) = Family {
        most_elements: 200,
        theme_period: 1,
        themes: &[Grower::shuffle],
        steps: &[30, 60, 150],
        ..SMALL
    };
}

fn check(family: &'static Family, device: Device, usual_seeds: u64) {
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    for seed in seeds(usual_seeds) {
        println!("seed {seed}");
        let case = Case::new(family, seed, device);
        if let Err(failure) = case.check(&mut tally) {
            failures.push(format!("seed {seed} fails: {}", case.explain(failure)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{tally:?}");
    assert!(
        tally.outputs < 40 || tally.tight * 3 >= tally.outputs * 2,
        "too little was compared: {tally:?}"
    );
}

fn seeds(usual: u64) -> Range<u64> {
    let text = std::env::var("SEAMWELD_SEEDS").unwrap_or("100%".into());
    if let Some(percent) = text.strip_suffix('%') {
        return 0..(usual * percent.parse::<u64>().unwrap()).div_ceil(100);
    }
    let (start, end) = text.split_once("..").expect("SEAMWELD_SEEDS is such as 0..1000 or 10%");
    start.parse().unwrap()..end.parse().unwrap()
}
