use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use seamweld_device::{Pool, Topology};

fn assert_each_tile_runs_once(pool: &'static Pool, threads: usize, tiles: usize) {
    let runs: Vec<_> = (0..tiles).map(|_| AtomicUsize::new(0)).collect();
    pool.run(threads, tiles, |tile, seat| {
        assert!(seat < threads);
        runs[tile].fetch_add(1, Relaxed);
        Continue(())
    });
    assert!(runs.iter().all(|count| count.load(Relaxed) == 1), "{threads} threads, {tiles} tiles");
}

/// Hangs unless `threads` threads take part at once.
fn meet(pool: &'static Pool, threads: usize) {
    let barrier = Barrier::new(threads);
    pool.map(threads, threads, |_| barrier.wait().is_leader());
}

#[test]
fn concurrent_callers_each_get_all_their_tiles() {
    let pool = Pool::new(4);
    thread::scope(|scope| {
        for threads in 1..=5 {
            let sizes = (0..300).chain([1023, 1025, 100_003]);
            scope.spawn(move || {
                sizes.for_each(|tiles| assert_each_tile_runs_once(pool, threads, tiles))
            });
        }
    });
}

#[test]
fn threads_start_on_their_own_share_and_steal_from_the_far_end() {
    let (barrier, order) = (Barrier::new(2), Mutex::new([Vec::new(), Vec::new()]));
    Pool::new(2).run(2, 8, |tile, seat| {
        order.lock().unwrap()[seat].push(tile);
        // Both start together; then the worker stays in its first tile until the caller has taken all the others.
        let waits = [1, 0, 0, 0, 2, 1, 0, 0][tile];
        (0..waits).for_each(|_| _ = barrier.wait());
        Continue(())
    });
    assert_eq!(order.into_inner().unwrap(), [vec![0, 1, 2, 3, 7, 6, 5], vec![4]]);
}

#[test]
fn sleeping_workers_wake() {
    let pool = Pool::new(3);
    for _ in 0..3 {
        meet(pool, 3);
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_break_skips_the_remaining_tiles() {
    let started = AtomicUsize::new(0);
    Pool::new(2).run(2, 1000, |_, _| Break(_ = started.fetch_add(1, Relaxed)));
    assert!(started.into_inner() <= 2);
}

#[test]
fn a_workers_panic_reaches_the_caller_and_the_pool_survives() {
    let (pool, barrier) = (Pool::new(2), Barrier::new(2));
    let launch = || {
        pool.run(2, 2, |_, seat| {
            barrier.wait();
            assert!(seat == 0, "in the worker");
            Continue(())
        })
    };
    let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(launch)).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"in the worker"));
    meet(pool, 2);
}

#[test]
fn launches_nest() {
    let pool = Pool::new(3);
    let sums =
        pool.map(3, 20, |outer| pool.map(3, outer, |inner| inner).into_iter().sum::<usize>());
    assert_eq!(sums, (0..20).map(|outer| (0..outer).sum()).collect::<Vec<usize>>());
}

#[test]
fn the_topology_is_plausible() {
    let topology = Topology::get();
    assert!((1..=topology.threads).contains(&topology.cores));
    assert!(topology.l1_bytes >= 16 << 10 && topology.l1_bytes <= topology.l2_bytes);
}
