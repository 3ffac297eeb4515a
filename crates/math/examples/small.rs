//! Times batches of small matrices on one thread, beside a loop over the best of some LAPACKs. With none, it times
//! new shapes.
//!
//!     cargo run --release -p seamweld-math --example small -- libopenblas.so.0 libmkl_rt.so

use std::time::Instant;

use libloading::Library;
use seamweld_math::{Field, Matrix, MatrixMut, Queue, Triangle};

/// The bytes of each operand's batch, so that everything stays in the L2 cache.
const BATCH_BYTES: usize = 128 << 10;

type Int = *const i32;
type Gemm<T> = unsafe extern "C" fn(
    &u8,
    &u8,
    Int,
    Int,
    Int,
    &T,
    *const T,
    Int,
    *const T,
    Int,
    &T,
    *mut T,
    Int,
);
type Potrf<T> = unsafe extern "C" fn(&u8, Int, *mut T, Int, *mut i32);
type Getrf<T> = unsafe extern "C" fn(Int, Int, *mut T, Int, *mut i32, *mut i32);

/// A Fortran routine, which has a prefix in PyPI's OpenBLAS.
///
/// # Safety
/// `F` must be its type.
unsafe fn find<F: Copy>(library: &Library, letter: char, name: &str) -> Option<F> {
    // SAFETY: as the caller promises.
    let find = |prefix| unsafe { library.get::<F>(&format!("{prefix}{letter}{name}_")) }.ok();
    ["", "scipy_"].into_iter().find_map(find).map(|symbol| *symbol)
}

/// The seconds that `work` takes on a fresh copy of `start`.
fn time<T: Copy>(start: &[T], data: &mut [T], mut work: impl FnMut(&mut [T])) -> f64 {
    data.copy_from_slice(start);
    let begun = Instant::now();
    work(data);
    begun.elapsed().as_secs_f64()
}

/// The nanoseconds for each matrix of a product, a Cholesky and an LU factorisation: ours, and the best other's.
fn measure<T: Field>(letter: char, peers: &[Library], order: usize) -> [[f64; 2]; 3] {
    let (queue, size, n) = (Queue::cpu().unwrap().on_threads(1), order * order, order as i32);
    let (count, number) =
        ((BATCH_BYTES / size / size_of::<T>()).max(32), |x: f64| T::from_number(x.into()));
    let general: Vec<T> = (0..count * size).map(|_| number(fastrand::f64() - 0.5)).collect();
    let lifted = |(at, &x): (usize, &T)| {
        if (at % size).is_multiple_of(order + 1) { number(order as f64) } else { x }
    };
    let definite: Vec<T> = general.iter().enumerate().map(lifted).collect();
    let (mut data, mut pivots, mut infos) =
        (general.clone(), vec![0; count * order], vec![0; count]);
    let (a, b) = (
        Matrix::column_major(&general, order, order).batch(count, size),
        Matrix::column_major(&definite, order, order).batch(count, size),
    );
    let (one, zero, mut best) = (number(1.0), number(0.0), [[f64::INFINITY; 2]; 3]);
    let mut record = |routine: usize, side: usize, seconds: f64| {
        best[routine][side] = best[routine][side].min(1e9 * seconds / count as f64)
    };
    for _ in 0..100 {
        for (routine, start) in [&general, &definite, &general].into_iter().enumerate() {
            record(
                routine,
                0,
                time(start, &mut data, |data| {
                    let c = MatrixMut::column_major(data, order, order).batch(count, size);
                    match routine {
                        0 => queue.gemm(one, a, b, zero, c),
                        1 => queue.potrf_batch(c.symmetric(Triangle::Lower), &mut infos),
                        _ => queue.getrf_batch(
                            c,
                            MatrixMut::vector(&mut pivots, order, 1).batch(count, order),
                            &mut infos,
                        ),
                    }
                    .unwrap();
                }),
            );
        }
        for peer in peers {
            // SAFETY: these are the standard symbols, and each call gets whole matrices.
            unsafe {
                let (Some(gemm), Some(potrf), Some(getrf)) = (
                    find::<Gemm<T>>(peer, letter, "gemm"),
                    find::<Potrf<T>>(peer, letter, "potrf"),
                    find::<Getrf<T>>(peer, letter, "getrf"),
                ) else {
                    continue;
                };
                for (routine, start) in [&general, &definite, &general].into_iter().enumerate() {
                    record(
                        routine,
                        1,
                        time(start, &mut data, |data| {
                            for (at, c) in data.chunks_mut(size).map(<[T]>::as_mut_ptr).enumerate()
                            {
                                let [a, b] = [&general, &definite]
                                    .map(|batch| batch.as_ptr().add(at * size));
                                match routine {
                                    0 => gemm(
                                        &b'N', &b'N', &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n,
                                    ),
                                    1 => potrf(&b'L', &n, c, &n, &mut infos[at]),
                                    _ => getrf(
                                        &n,
                                        &n,
                                        c,
                                        &n,
                                        &mut pivots[at * order],
                                        &mut infos[at],
                                    ),
                                }
                            }
                        }),
                    );
                }
            }
        }
    }
    best
}

fn resident_mebibytes() -> f64 {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 256.0
}

/// Multiplies a million different shapes, each twice.
fn new_shapes() {
    let (queue, data, mut out) =
        (Queue::cpu().unwrap().on_threads(1), vec![1.0_f32; 10_000], vec![0.0; 10_000]);
    let (mut extras, before) = (Vec::new(), resident_mebibytes());
    for shape in 0..1_000_000_usize {
        // A multiplier that is prime to the count visits every shape, in a scattered order.
        let [m, n, k] = [1, 100, 10_000].map(|unit| shape * 386_021 % 1_000_000 / unit % 100 + 1);
        let (a, b) = (Matrix::row_major(&data, m, k), Matrix::row_major(&data, k, n));
        let [first, second] = [(); 2].map(|()| {
            let begun = Instant::now();
            queue.gemm(1.0, a, b, 0.0, MatrixMut::row_major(&mut out, m, n)).unwrap();
            begun.elapsed().as_secs_f64()
        });
        extras.extend((shape < 1000).then_some(1e6 * (first - second)));
    }
    let first = extras[0];
    extras.sort_by(f64::total_cmp);
    let grown = resident_mebibytes() - before;
    println!(
        "A new shape costs {first:.0} µs more at first, and at most {:.0} in the first thousand.",
        extras[999]
    );
    println!("A million shapes took {grown:.1} MiB.");
}

fn main() {
    // SAFETY: no other thread has started, and the libraries are the user's choice.
    let peers: Vec<_> = unsafe {
        std::env::set_var("OMP_NUM_THREADS", "1");
        std::env::args().skip(1).map(|path| Library::new(path).unwrap()).collect()
    };
    if peers.is_empty() {
        return new_shapes();
    }
    println!("ns a matrix {:>22}{:>22}{:>22}", "product", "Cholesky", "LU");
    let mut logarithms = Vec::new();
    for (letter, order) in ['s', 'd']
        .into_iter()
        .flat_map(|letter| [4, 6, 8, 12, 16, 24, 32].map(|order| (letter, order)))
    {
        let times = if letter == 's' {
            measure::<f32>(letter, &peers, order)
        } else {
            measure::<f64>(letter, &peers, order)
        };
        let cells = times.map(|[ours, best]| format!("{ours:8.1}{best:8.1}{:5.1}x", best / ours));
        println!("{letter} {order:<10}{}", cells.concat());
        logarithms.push(times.map(|[ours, best]| (best / ours).ln()));
    }
    let means = [0, 1, 2].map(|routine| {
        logarithms.iter().map(|row| row[routine]).sum::<f64>() / logarithms.len() as f64
    });
    println!(
        "geometric means {:.2?}, together {:.2}",
        means.map(f64::exp),
        (means.iter().sum::<f64>() / 3.0).exp()
    );
}
