//! The streams against a plain model of each generator, and the distributions against their laws.

use seamweld_math::*;

use crate::support::{Bench, benches};

const ALGORITHMS: [Algorithm; 4] =
    [Algorithm::Philox4x32x10, Algorithm::Mrg32k3a, Algorithm::Mcg31m1, Algorithm::Mcg59];
const NORMAL: Distribution = Distribution::Gaussian { mean: 0.0, deviation: 1.0 };

/// A density or a probability, up to a factor.
type Weight<'a> = &'a dyn Fn(f64) -> f64;

/// The first outputs for a seed, one at a time from the definitions.
fn model(algorithm: Algorithm, seed: u64, count: usize) -> Vec<u64> {
    let multiplied = |factor: u128, modulus: u128| {
        std::iter::successors(Some(seed), |&x| Some((u128::from(x) * factor % modulus) as u64))
            .take(count)
            .collect()
    };
    let philox = |index: usize| {
        let round = |c: [u32; 4], round: u32| {
            let (p, q) = (0xD251_1F53 * u64::from(c[0]), 0xCD9E_8D57 * u64::from(c[2]));
            let keys = [
                (seed as u32).wrapping_add(round.wrapping_mul(0x9E37_79B9)),
                round.wrapping_mul(0xBB67_AE85),
            ];
            [
                (q >> 32) as u32 ^ c[1] ^ keys[0],
                q as u32,
                (p >> 32) as u32 ^ c[3] ^ keys[1],
                p as u32,
            ]
        };
        (0..10).fold([(index / 4) as u32, 0, 0, 0], round)[index % 4].into()
    };
    let (mut x, mut y) = ([seed as i64, 1, 1], [1_i64; 3]);
    let combined = |_| {
        x = [x[1], x[2], (1_403_580 * x[1] - 810_728 * x[0]).rem_euclid(4_294_967_087)];
        y = [y[1], y[2], (527_612 * y[2] - 1_370_589 * y[0]).rem_euclid(4_294_944_443)];
        (x[2] - y[2]).rem_euclid(4_294_967_087) as u64
    };
    match algorithm {
        Algorithm::Philox4x32x10 => (0..count).map(philox).collect(),
        Algorithm::Mrg32k3a => (0..count).map(combined).collect(),
        Algorithm::Mcg31m1 => multiplied(1_132_489_760, (1 << 31) - 1),
        Algorithm::Mcg59 => multiplied(13_u128.pow(13), 1 << 59),
    }
}

fn draw<T: Stored>(
    queue: &Queue,
    generator: &mut Generator,
    distribution: Distribution,
    count: usize,
) -> Vec<T> {
    let mut out = queue.upload(&vec![T::default(); count]).unwrap();
    queue.generate(generator, distribution, &mut out).unwrap();
    queue.download(&out).unwrap()
}

fn bits(queue: &Queue, generator: &mut Generator, count: usize) -> Vec<u64> {
    match generator.algorithm() {
        Algorithm::Mcg59 => draw(queue, generator, Distribution::Bits, count),
        _ => draw::<u32>(queue, generator, Distribution::Bits, count)
            .into_iter()
            .map(u64::from)
            .collect(),
    }
}

fn natives() -> Vec<Bench> {
    benches().into_iter().filter(|bench| bench.backend == "native").collect()
}

#[test]
fn raw_streams_follow_the_definitions_however_they_are_cut() {
    assert_eq!(model(Algorithm::Philox4x32x10, 1, 2), [3_823_634_032, 3_842_641_596]);
    assert_eq!(model(Algorithm::Mrg32k3a, 1, 2), [1_458_473, 2_387_489_380]);
    for (bench, algorithm) in
        natives().iter().flat_map(|bench| ALGORITHMS.map(|algorithm| (bench, algorithm)))
    {
        let (mut generator, cuts) =
            (Generator::new(algorithm, 777), bench.cases(3, &[1, 0, 9_000, 2, 63, 300_001]));
        generator.skip_ahead(1_001);
        let drawn: Vec<_> =
            cuts.iter().flat_map(|&count| bits(&bench.queue, &mut generator, count)).collect();
        assert!(
            drawn == model(algorithm, 777, 1_001 + drawn.len())[1_001..],
            "{algorithm:?} on {:?}",
            bench.device
        );
    }
}

#[test]
fn long_skips_and_leapfrogs_land_where_short_ones_do() {
    let queue = Queue::open(Device::Cpu, "native").unwrap();
    for algorithm in ALGORITHMS {
        let (mut whole, mut halves) = (Generator::new(algorithm, 5), Generator::new(algorithm, 5));
        whole.skip_ahead_by_words(&[3, 0, 1]);
        [1 << 127, 1 << 127, 3].into_iter().for_each(|outputs| halves.skip_ahead(outputs));
        assert_eq!(bits(&queue, &mut whole, 9), bits(&queue, &mut halves, 9));
        let mut leaper = Generator::new(algorithm, 5);
        match leaper.leapfrog(2, 3) {
            Ok(()) => assert!(
                bits(&queue, &mut leaper, 100)
                    .into_iter()
                    .eq(model(algorithm, 5, 300).into_iter().skip(2).step_by(3))
            ),
            Err(_) => assert!(ALGORITHMS[..2].contains(&algorithm)),
        }
    }
    // Philox's counter carries from its lowest word into the next two.
    let start = Generator::from_words(Algorithm::Philox4x32x10, &[9, u64::MAX - 2]);
    assert_eq!(
        bits(&queue, &mut { start }, 20)[12..],
        bits(&queue, &mut Generator::from_words(Algorithm::Philox4x32x10, &[9, 0, 1]), 8)
    );
}

#[test]
fn uniform_values_are_scaled_as_mkl_scales_them() {
    let (queue, (low, high)) = (Queue::open(Device::Cpu, "native").unwrap(), (-1.25_f32, 7.1_f32));
    for algorithm in ALGORITHMS {
        let by_modulus = |output: u64, modulus: f64| {
            (output as f64 * ((f64::from(high) - f64::from(low)) * (1.0 / modulus))
                + f64::from(low)) as f32
        };
        let expected = model(algorithm, 1, 5_000).into_iter().map(|output| match algorithm {
            Algorithm::Philox4x32x10 => {
                output as i32 as f32 * ((high - low) / 2_f32.powi(32)) + (low + high) / 2.0
            }
            Algorithm::Mrg32k3a => by_modulus(output, 4_294_967_087.0),
            Algorithm::Mcg31m1 => by_modulus(output, 2_147_483_647.0),
            Algorithm::Mcg59 => output as f32 * ((high - low) / 2_f32.powi(59)) + low,
        });
        let uniform = Distribution::Uniform { low: low.into(), high: high.into() };
        assert!(
            expected.eq(draw::<f32>(&queue, &mut Generator::new(algorithm, 1), uniform, 5_000)),
            "{algorithm:?}"
        );
    }
}

#[test]
fn every_device_gives_the_same_values() {
    let (cpu, gpu) =
        (Queue::open(Device::Cpu, "native").unwrap().on_threads(1), natives().pop().unwrap());
    let count = gpu.cases(1, &[41, 200_001]).pop().unwrap();
    let continuous = [
        NORMAL,
        Distribution::LognormalIcdf { mean: 0.5, deviation: 1.0, shift: 1.0, scale: 2.0 },
        Distribution::Gamma { shape: 0.7, shift: 0.0, scale: 1.0 },
    ];
    for algorithm in gpu.cases(1, &ALGORITHMS) {
        let [mut cut, mut whole] = [Generator::new(algorithm, 3); 2].map(|mut generator| {
            generator.skip_ahead(3);
            generator
        });
        for distribution in continuous {
            let pieces = [count, 1, 2]
                .map(|count| draw::<f32>(&gpu.queue, &mut cut, distribution, count))
                .concat();
            assert!(
                pieces == draw::<f32>(&cpu, &mut whole, distribution, count + 3),
                "{algorithm:?} {distribution:?}"
            );
        }
        assert!(
            draw::<f64>(&gpu.queue, &mut cut, NORMAL, count)
                == draw::<f64>(&cpu, &mut whole, NORMAL, count)
        );
    }
}

/// Kolmogorov's test against a density, which is integrated between the sorted values and scaled to one.
#[track_caller]
fn assert_follows(mut values: Vec<f64>, density: impl Fn(f64) -> f64, what: &str) {
    values.sort_by(f64::total_cmp);
    let mut areas = vec![0.0];
    for pair in values.windows(2) {
        areas.push(
            areas[areas.len() - 1] + (pair[1] - pair[0]) * density(0.5 * (pair[0] + pair[1])),
        );
    }
    let (total, count) = (areas[areas.len() - 1], values.len() as f64);
    let distance = areas
        .iter()
        .enumerate()
        .map(|(at, area)| (area / total - at as f64 / count).abs())
        .fold(0.0, f64::max);
    assert!(distance * count.sqrt() < 2.5 && total > 0.0, "{what}: the distance is {distance}");
}

/// The sample's distribution function against the running sum of `mass`, which is scaled to one.
#[track_caller]
fn assert_counts_follow(
    values: Vec<i32>,
    support: std::ops::Range<i32>,
    mass: impl Fn(f64) -> f64,
    what: &str,
) {
    let (total, count): (f64, _) =
        (support.clone().map(|k| mass(k.into())).sum(), values.len() as f64);
    let mut excess = vec![0.0; support.len()];
    values.iter().for_each(|value| excess[(value - support.start) as usize] += 1.0 / count);
    support.zip(excess).fold(0.0, |gap: f64, (k, seen)| {
        assert!(gap.abs() * count.sqrt() < 2.5, "{what}: the distance is {gap} at {k}");
        gap + seen - mass(k.into()) / total
    });
}

#[test]
fn each_distribution_follows_its_law() {
    use Distribution::*;
    const COUNT: usize = 60_000;
    let normal = |x: f64| (-0.5 * ((x - 0.5) / 0.7).powi(2)).exp();
    let lognormal = move |x: f64| normal(((x - 1.0) / 2.0).ln()) / (x - 1.0);
    let (mean, deviation, shift, scale) = (0.5, 0.7, 1.0, 2.0);
    let continuous: [(Distribution, Weight); 13] = [
        (Uniform { low: -3.0, high: 5.0 }, &|x| f64::from((-3.0..=5.0).contains(&x))),
        (UniformAccurate { low: 1.0, high: 2.0 }, &|x| f64::from((1.0..=2.0).contains(&x))),
        (Gaussian { mean, deviation }, &normal),
        (GaussianIcdf { mean, deviation }, &normal),
        (Lognormal { mean, deviation, shift, scale }, &lognormal),
        (LognormalIcdf { mean, deviation, shift, scale }, &lognormal),
        (Exponential { shift, scale }, &|x| (-0.5 * x).exp()),
        (Gamma { shape: 0.6, shift: 0.0, scale }, &|x| x.powf(-0.4) * (-0.5 * x).exp()),
        (Gamma { shape: 7.5, shift, scale }, &|x| (x - 1.0).powf(6.5) * (-0.5 * x).exp()),
        (Beta { p: 0.8, q: 3.0, shift: 0.0, scale }, &|x| x.powf(-0.2) * (2.0 - x).powi(2)),
        (Beta { p: 2.0, q: 5.0, shift, scale }, &|x| (x - 1.0) * (3.0 - x).powi(4)),
        (Beta { p: 2.5, q: 1.0, shift, scale }, &|x| (x - 1.0).powf(1.5)),
        (Beta { p: 1.0, q: 4.0, shift, scale }, &|x| (3.0 - x).powi(3)),
    ];
    let poisson = |mean: f64| {
        move |k: f64| {
            (1..=k as i32)
                .map(|factor| (mean / f64::from(factor)).ln())
                .fold(-mean, |sum, term| sum + term)
                .exp()
        }
    };
    let discrete: [(Distribution, std::ops::Range<i32>, Weight); 6] = [
        (Uniform { low: -3.0, high: 8.0 }, -3..8, &|_| 1.0),
        (Bernoulli { probability: 0.3 }, 0..2, &|k| 0.7 - 0.4 * k),
        (Geometric { probability: 0.2 }, 0..120, &|k| 0.8_f64.powf(k)),
        (Poisson { mean: 3.5 }, 0..40, &poisson(3.5)),
        (Poisson { mean: 10.0 }, 0..60, &poisson(10.0)),
        (Poisson { mean: 400.0 }, 250..550, &poisson(400.0)),
    ];
    for bench in benches()
        .iter()
        .filter(|bench| bench.device != Device::Interpreted && !bench.backend.starts_with("system"))
    {
        // Each kernel takes a GPU's driver a while, and the other generators' values are known to equal the CPU's.
        for algorithm in &ALGORITHMS[..if bench.device == Device::Cpu { 4 } else { 1 }] {
            let (queue, mut generator) = (&bench.queue, Generator::new(*algorithm, 12_345));
            for (distribution, density) in continuous {
                let what = format!("{} {algorithm:?} {distribution:?}", bench.backend);
                assert_follows(
                    draw::<f64>(queue, &mut generator, distribution, COUNT),
                    density,
                    &what,
                );
                assert_follows(
                    draw::<f32>(queue, &mut generator, distribution, COUNT)
                        .into_iter()
                        .map(f64::from)
                        .collect(),
                    density,
                    &what,
                );
            }
            for (distribution, support, mass) in discrete.clone() {
                assert_counts_follow(
                    draw(queue, &mut generator, distribution, COUNT),
                    support,
                    mass,
                    &format!("{} {algorithm:?} {distribution:?}", bench.backend),
                );
            }
            if matches!(algorithm, Algorithm::Philox4x32x10 | Algorithm::Mcg59) {
                let words = draw::<u64>(queue, &mut generator, UniformBits, COUNT / 8);
                assert_counts_follow(
                    words.iter().flat_map(|word| word.to_le_bytes().map(i32::from)).collect(),
                    0..256,
                    |_| 1.0,
                    "bytes",
                );
            }
        }
    }
}

/// Scaling an output to such a range would make every third or fifth value likelier than the rest, or leave some out.
#[test]
fn integers_of_wide_ranges_are_even() {
    const COUNT: usize = 60_000;
    let ranges = [(3 << 29, 3), (3 << 30, 3), (5 << 28, 5), (1_i64 << 32, 4)];
    let queue = Queue::open(Device::Cpu, "native").unwrap();
    for (algorithm, (range, classes)) in
        ALGORITHMS.into_iter().flat_map(|algorithm| ranges.map(|range| (algorithm, range)))
    {
        let (low, what) = (-range / 2, format!("{algorithm:?} over {range}"));
        let uniform = Distribution::Uniform { low: low as f64, high: (low + range) as f64 };
        let values = draw::<i32>(&queue, &mut Generator::new(algorithm, 9), uniform, COUNT);
        let sorted_by = |class: &dyn Fn(i64) -> i64| {
            values.iter().map(|&value| class(i64::from(value) - low) as i32).collect()
        };
        assert_counts_follow(sorted_by(&|at| at % classes), 0..classes as i32, |_| 1.0, &what);
        assert_counts_follow(sorted_by(&|at| at * 64 / range), 0..64, |_| 1.0, &what);
    }
}

#[test]
fn a_rejected_integer_takes_no_more_of_the_stream() {
    let wide = Distribution::Uniform { low: f64::from(i32::MIN), high: 12_345.0 };
    let cpu = Queue::open(Device::Cpu, "native").unwrap();
    for (bench, algorithm) in
        natives().iter().flat_map(|bench| ALGORITHMS.map(|algorithm| (bench, algorithm)))
    {
        let whole = draw::<i32>(&cpu, &mut Generator::new(algorithm, 4), wide, 90);
        let mut generator = Generator::new(algorithm, 4);
        generator.skip_ahead(3);
        let pieces = [2, 85].map(|count| draw::<i32>(&bench.queue, &mut generator, wide, count));
        assert_eq!(pieces.concat(), whole[3..], "{algorithm:?} on {:?}", bench.device);
    }
}

#[test]
fn a_uniform_value_of_zero_or_one_gives_finite_values() {
    // These seeds are the first outputs, and as `f32` they scale to a tiny number and to one.
    for (seed, distribution) in [1, (1 << 59) - 1].into_iter().flat_map(|seed| {
        [NORMAL, Distribution::GaussianIcdf { mean: 0.0, deviation: 1.0 }].map(|law| (seed, law))
    }) {
        let values = draw::<f32>(
            &Queue::open(Device::Cpu, "native").unwrap(),
            &mut Generator::new(Algorithm::Mcg59, seed),
            distribution,
            2,
        );
        assert!(values.iter().all(|value| value.abs() < 10.0), "{values:?}");
    }
}

#[test]
fn a_uniform_value_of_one_gives_no_zero() {
    let queue = Queue::open(Device::Cpu, "native").unwrap();
    // This seed is the first output, which rounds to one in either type.
    let start = Generator::new(Algorithm::Mcg59, (1 << 59) - 1);
    for law in [Distribution::Exponential { shift: 0.0, scale: 1.0 }, gamma(1.0), beta(1.0, 3.0)] {
        let narrow = draw::<f32>(&queue, &mut { start }, law, 1)[0];
        let wide = draw::<f64>(&queue, &mut { start }, law, 1)[0];
        assert!(
            narrow > 0.0 && narrow < 6e-8 && wide > 0.0 && wide < 1e-16,
            "{law:?}: {narrow}, {wide}"
        );
    }
}

#[test]
fn every_skip_but_zero_drops_a_half_drawn_pair() {
    let (queue, start) =
        (Queue::open(Device::Cpu, "native").unwrap(), Generator::new(Algorithm::Mcg59, 77));
    let serial = draw::<f64>(&queue, &mut { start }, NORMAL, 5);
    let second_after = |step: fn(&mut Generator)| {
        let mut generator = start;
        draw::<f64>(&queue, &mut generator, NORMAL, 1);
        step(&mut generator);
        draw::<f64>(&queue, &mut generator, NORMAL, 1)[0]
    };
    assert_eq!(second_after(|own| own.skip_ahead(0)), serial[1]);
    assert_eq!(second_after(|own| own.skip_ahead_by_words(&[0, 0, 0])), serial[1]);
    assert_eq!(second_after(|own| own.skip_ahead(2)), serial[4]);
    assert_eq!(second_after(|own| own.leapfrog(0, 1).unwrap()), serial[2]);
    // That is a whole number of periods.
    assert_eq!(second_after(|own| own.skip_ahead_by_words(&[0, 0, 1])), serial[2]);
}

/// `count` values in each of the two types.
fn draw_both(algorithm: Algorithm, distribution: Distribution, count: usize) -> [Vec<f64>; 2] {
    let queue = Queue::open(Device::Cpu, "native").unwrap();
    let mut generator = Generator::new(algorithm, 271_828);
    let narrow = draw::<f32>(&queue, &mut generator, distribution, count);
    [narrow.into_iter().map(f64::from).collect(), draw(&queue, &mut generator, distribution, count)]
}

fn gamma(shape: f64) -> Distribution {
    Distribution::Gamma { shape, shift: 0.0, scale: 1.0 }
}

fn beta(p: f64, q: f64) -> Distribution {
    Distribution::Beta { p, q, shift: 0.0, scale: 1.0 }
}

#[test]
fn quantiles_are_as_accurate_as_promised() {
    let icdf = Distribution::GaussianIcdf { mean: 0.0, deviation: 1.0 };
    let [uniforms, normals] = [Distribution::Uniform { low: 0.0, high: 1.0 }, icdf]
        .map(|distribution| draw_both(Algorithm::Mcg31m1, distribution, 100_000));
    for (side, tolerance) in [(0, 1e-6), (1, 2e-12)] {
        // Further out, the series below loses its own digits.
        for (&u, &x) in uniforms[side].iter().zip(&normals[side]).filter(|(_, x)| x.abs() < 3.6) {
            // The area from zero, over the density.
            let terms = (1..80).scan(x, |term, k| {
                *term *= x * x / f64::from(2 * k + 1);
                Some(*term)
            });
            let density = (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt();
            let error = terms.sum::<f64>() + x - (u - 0.5) / density;
            assert!(error.abs() <= tolerance * x.abs(), "{x} is {error} from the quantile of {u}");
        }
    }
}

/// The logarithms, in which the density has no pole: all of them, and the outermost five-hundredth at each end.
#[test]
fn gamma_values_follow_their_law_into_both_tails() {
    const COUNT: usize = 500_000;
    let shapes = [0.2, 0.25, 0.9, 1.0, 1.01, 3.5, 1024.0, 5000.0];
    for (shape, algorithm) in shapes.into_iter().zip(ALGORITHMS.into_iter().cycle()) {
        for values in draw_both(algorithm, gamma(shape), COUNT) {
            let mut logs: Vec<_> = values.iter().map(|x| (x / shape).ln()).collect();
            logs.sort_by(f64::total_cmp);
            for part in [0..COUNT, 0..COUNT / 500, COUNT - COUNT / 500..COUNT] {
                let what = format!("{algorithm:?}, {part:?} of shape {shape}");
                assert_follows(logs[part].to_vec(), |y| (shape * (y - y.exp_m1())).exp(), &what);
            }
        }
    }
}

#[test]
fn extreme_parameters_keep_their_laws() {
    const COUNT: usize = 60_000;
    let of = |distribution| draw_both(Algorithm::Philox4x32x10, distribution, COUNT);
    let assert_normal = |values: &[f64], mean: f64, variance: f64| {
        let scores = values.iter().map(|x| (x - mean) / variance.sqrt()).collect();
        assert_follows(scores, |z| (-0.5 * z * z).exp(), &format!("about {mean}"));
    };
    let assert_share = |values: &[f64], below: f64, share: f64| {
        let seen = values.iter().filter(|&&x| x < below).count() as f64 / COUNT as f64;
        assert!((seen - share).abs() < 0.01, "{seen} are below {below}, not {share}");
    };
    of(gamma(1e8)).iter().for_each(|values| assert_normal(values, 1e8, 1e8));
    for shape in [9e10, 1e24] {
        assert_normal(&of(gamma(shape))[1], shape, shape);
        assert_normal(&of(beta(shape, shape))[1], 0.5, 0.125 / shape);
    }
    for values in of(beta(f64::from(f32::MAX), f64::from(f32::MAX))) {
        assert!(values.iter().all(|x| (x - 0.5).abs() < 1e-9));
    }
    // Near zero, the distribution function of a small shape is that power.
    for values in of(Distribution::Gamma { shape: 0.002, shift: 0.0, scale: 1e30 }) {
        assert_share(&values, 1e-30, 1e-60_f64.powf(0.002));
    }
    of(gamma(0.01)).iter().for_each(|values| assert_share(values, 1e-37, 1e-37_f64.powf(0.01)));
    of(beta(1e-320, 1.0)).iter().for_each(|values| assert_share(values, 1e-300, 1.0));
    of(beta(1.0, 1e20)).iter().for_each(|values| assert_share(values, 1e-20, -(-1_f64).exp_m1()));
    for (p, q) in [(0.01, 0.03), (1e-3, 3e-3), (1e-30, 3e-30), (1e-310, 3e-310)] {
        of(beta(p, q)).iter().for_each(|values| assert_share(values, 0.5, 0.75));
    }
    let queue = Queue::open(Device::Cpu, "native").unwrap();
    let counts = |distribution| -> Vec<f64> {
        let values =
            draw::<i32>(&queue, &mut Generator::new(Algorithm::Mcg59, 7), distribution, COUNT);
        values.into_iter().map(f64::from).collect()
    };
    assert_normal(&counts(Distribution::Poisson { mean: 1e9 }), 1e9, 1e9);
    assert!(counts(Distribution::Poisson { mean: 1e-300 }).iter().all(|&count| count == 0.0));
    let endless = counts(Distribution::Geometric { probability: 1e-320 });
    assert!(endless.iter().all(|&count| count == f64::from(i32::MAX)));
}

/// Two values share a private stream. If they were related, their ratio would have another law.
#[test]
fn the_two_gamma_values_of_a_pair_are_independent() {
    for (shape, algorithm) in [0.5, 1.01, 0.3, 2.0].into_iter().zip(ALGORITHMS) {
        for values in draw_both(algorithm, gamma(shape), 200_000) {
            let logs = values.chunks(2).map(|pair| (pair[0] / pair[1]).ln()).collect();
            assert_follows(
                logs,
                |y| (0.5 * y).cosh().powf(-2.0 * shape),
                &format!("{algorithm:?}"),
            );
        }
    }
}

/// Another law or type would read the pair's outputs in another way, so its value would depend on the first.
#[test]
fn only_the_same_law_and_type_finish_a_pair() {
    type Drawer<'a> = &'a dyn Fn(&mut Generator, Distribution, usize) -> Vec<f64>;
    let queue = Queue::open(Device::Cpu, "native").unwrap();
    let poisson = Distribution::Poisson { mean: 100.0 };
    let [narrow, wide, whole]: [Drawer; 3] = [
        &|own, law, count| {
            draw::<f32>(&queue, own, law, count).into_iter().map(f64::from).collect()
        },
        &|own, law, count| draw(&queue, own, law, count),
        &|own, law, count| {
            draw::<i32>(&queue, own, law, count).into_iter().map(f64::from).collect()
        },
    ];
    let kinds = [
        (wide, NORMAL),
        (wide, gamma(0.3)),
        (narrow, gamma(0.3)),
        (wide, beta(2.0, 3.0)),
        (whole, poisson),
    ];
    let start = Generator::new(Algorithm::Philox4x32x10, 6);
    for (first, (begin, first_law)) in kinds.into_iter().enumerate() {
        for (second, (follow, law)) in kinds.into_iter().enumerate() {
            let (mut generator, serial) = (start, follow(&mut { start }, law, 5));
            begin(&mut generator, first_law, 1);
            // An empty draw changes nothing.
            whole(&mut generator, poisson, 0);
            let pieces = [1, 2].map(|count| follow(&mut generator, law, count)).concat();
            let next = if first == second { 1 } else { 2 };
            assert_eq!(pieces, serial[next..next + 3], "kind {second} after kind {first}");
        }
    }
}

#[test]
fn rejected_candidates_are_replaced_alike_on_every_device() {
    fn compare<T: Stored + PartialEq>(gpu: &Bench, algorithm: Algorithm, law: Distribution) {
        let cpu = Queue::open(Device::Cpu, "native").unwrap();
        let mut generator = Generator::new(algorithm, 8);
        generator.skip_ahead(1);
        let whole = draw::<T>(&cpu, &mut { generator }, law, 203);
        for queue in [&cpu, &gpu.queue] {
            let mut generator = generator;
            let pieces = [3, 200].map(|count| draw::<T>(queue, &mut generator, law, count));
            assert!(pieces.concat() == whole, "{algorithm:?} {law:?}");
        }
    }
    let (gpu, [philox, mrg, mcg31, mcg59]) = (natives().pop().unwrap(), ALGORITHMS);
    compare::<f64>(&gpu, philox, gamma(1.01));
    compare::<f32>(&gpu, mcg59, beta(1.01, 1.5));
    compare::<f32>(&gpu, mcg31, beta(1.0, 1.5));
    compare::<f64>(&gpu, mrg, beta(0.1, 2.0));
    compare::<i32>(&gpu, mcg31, Distribution::Poisson { mean: 10.0 });
    compare::<i32>(&gpu, mcg59, Distribution::Poisson { mean: 9.9 });
}
