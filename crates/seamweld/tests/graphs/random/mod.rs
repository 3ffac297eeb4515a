//! Seeded random graphs against the reference evaluator, on every back end.
//!
//! `SEAMWELD_SEEDS=1000..9000` chooses other seeds than the usual few. With `--nocapture` each is printed
//! before it runs, which finds one that crashes the process.

mod check;
mod composites;
mod dice;
mod grow;
mod slack;

use std::ops::Range;

use check::{Case, Tally};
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
    theme_period: 3,
    themes: ELEMENTWISE,
    steps: &[2, 3, 4, 6, 8, 12, 20],
};

#[test]
fn elementwise() {
    check(&SMALL, 200);
}

#[test]
fn movements() {
    check(&Family { themes: MOVEMENTS, ..SMALL }, 400);
}

#[test]
fn reductions() {
    check(&Family { themes: REDUCTIONS, ..SMALL }, 300);
}

#[test]
fn products() {
    const THEMES: &[grow::Step] = &[Grower::matmul, Grower::matmul, Grower::contract];
    check(&Family { themes: THEMES, ..SMALL }, 300);
}

#[test]
fn windows() {
    const THEMES: &[grow::Step] = &[Grower::convolution, Grower::convolution, Grower::pool];
    check(&Family { lengths: IMAGES, most_elements: 2_000, themes: THEMES, ..SMALL }, 200);
}

#[test]
fn attention() {
    const THEMES: &[grow::Step] = &[Grower::attention, Grower::attention, Grower::self_attention];
    check(&Family { themes: THEMES, ..SMALL }, 200);
}

#[test]
fn partly_used_products() {
    const THEMES: &[grow::Step] = &[Grower::cropped_product];
    check(&Family { theme_period: 1, themes: THEMES, steps: &[1, 2, 3], ..SMALL }, 300);
}

#[test]
fn wide_convolutions() {
    check(
        &Family {
            lengths: IMAGES,
            most_elements: 40_000,
            themes: &[Grower::wide_convolution],
            ..SMALL
        },
        15,
    );
}

#[test]
fn many_tiles() {
    const THEMES: &[grow::Step] =
        &[Grower::matmul, Grower::matmul, Grower::attention, Grower::convolution, Grower::permute];
    check(&Family { lengths: MEDIUM, most_elements: 40_000, themes: THEMES, ..SMALL }, 30);
}

#[test]
fn long_reductions() {
    const THEMES: &[grow::Step] = &[Grower::reduce, Grower::reduce, Grower::centre, Grower::matmul];
    check(&Family { lengths: LONG, most_elements: 270_000, themes: THEMES, ..SMALL }, 15);
}

#[test]
fn masked_attention() {
    const LENGTHS: &[i64] = &[1, 2, 2, 3, 8, 16, 40, 64, 100, 130, 200, 257];
    let family = &Family {
        lengths: LENGTHS,
        most_elements: 12_000,
        theme_period: 1,
        themes: &[Grower::attention],
        steps: &[1],
    };
    check(family, 40);
}

#[test]
fn more_than_a_kernel_holds() {
    const THEMES: &[grow::Step] = &[Grower::shuffle];
    check(
        &Family {
            most_elements: 200,
            theme_period: 1,
            themes: THEMES,
            steps: &[30, 60, 150],
            ..SMALL
        },
        40,
    );
}

fn check(family: &'static Family, usual_seeds: u64) {
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    for seed in chosen_seeds().unwrap_or(0..usual_seeds) {
        println!("seed {seed}");
        let case = Case::new(family, seed);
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

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEAMWELD_SEEDS").ok()?;
    let (start, end) = text.split_once("..").expect("SEAMWELD_SEEDS is a range, such as 0..1000");
    Some(start.parse().unwrap()..end.parse().unwrap())
}
