//! Tests of setup and binding, on schedules written by hand whose kernels are Rust code that counts its runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use seamweld_graph::{Graph, Size, Tensor};
use seamweld_kernel::{Builder, Call, Fault, Program, Span};
use seamweld_runtime::{Binding, Error, Plan, SuperKernel, Weaving, WeightCache};
use seamweld_schedule::{Buffer, Home, Launch, Schedule};

/// Tile `i` writes byte `i` of its second buffer: that of the first, plus the argument. It faults on overflow.
#[derive(Default)]
struct Add {
    launches: AtomicUsize,
}

impl Program for Add {
    unsafe fn run(&self, call: &Call, tile: usize, _: Span) -> Result<(), Fault> {
        self.launches.fetch_add((tile == 0).into(), Relaxed);
        let [from, to] = call.buffers else { panic!("two buffers") };
        assert!(tile < from.bytes.min(to.bytes));
        // SAFETY: the byte is in both spans, and is this tile's alone.
        unsafe {
            let byte = from.start.add(tile).read();
            to.start.add(tile).write(
                byte.checked_add(call.arguments[0] as u8)
                    .ok_or(Fault { code: 0, detail: byte.into() })?,
            );
        }
        Ok(())
    }
}

/// Buffers of `bytes` bytes, each made by adding to the one before. The first `setup` of those steps are setup.
fn chain(homes: Vec<Home>, bytes: Size, addends: &[i64], setup: usize) -> Schedule {
    let mut graph = Graph::new();
    graph.symbol("length", 1);
    let launch = |(index, &addend): (usize, &i64)| Launch {
        origin: Default::default(),
        kernel: 0,
        buffers: vec![index, index + 1],
        reads: 1,
        arguments: vec![addend.into()],
        tiles: bytes.clone(),
        scratch_bytes: 0.into(),
        parallel: 1.into(),
        faults: vec![format!("step {index}")],
        summary: String::new(),
        completes: Vec::new(),
        groups: Vec::new(),
    };
    let mut steps: Vec<Launch> = addends.iter().enumerate().map(launch).collect();
    let buffers = homes.into_iter().map(|home| Buffer { home, bytes: bytes.clone() }).collect();
    let kernels = vec![Builder::new(8).finish()];
    Schedule {
        trips: None,
        graph,
        kernels,
        buffers,
        launches: steps.split_off(setup),
        setup: steps,
        refusals: Vec::new(),
        groups: Vec::new(),
        values: Vec::new(),
    }
}

fn plan(schedule: Schedule, program: &Arc<Add>, cache: &mut WeightCache) -> Arc<Plan> {
    let code = vec![seamweld_runtime::Code::Host(program.clone())];
    // SAFETY: `Add` checks its own accesses.
    let plan = unsafe { Plan::new(schedule, code, None, 2, cache) }.unwrap();
    // `Add` has no kernel IR, from which a super kernel would learn what it touches.
    Arc::new(plan.with_weaving(Weaving { mode: SuperKernel::Off, scopes: Vec::new() }))
}

fn weights(length: usize, byte: u8) -> Tensor {
    Tensor::from_slice(&[length], &vec![byte; length]).unwrap()
}

/// Packs `source` in two steps. Returns the plan, its result's last byte, and how many setup launches ran.
fn pack(source: &Tensor, addends: [i64; 2], cache: &mut WeightCache) -> (Arc<Plan>, u8, usize) {
    let homes =
        vec![Home::Constant(source.clone()), Home::Prepared, Home::Prepared, Home::Output(0)];
    let program = Arc::default();
    let plan =
        plan(chain(homes, source.len().into(), &[addends[0], addends[1], 0], 2), &program, cache);
    let setup_launches = program.launches.load(Relaxed);
    let mut result = vec![0; source.len()];
    Binding::new(plan.clone(), &[1]).unwrap().run(&[], &mut [&mut result], None, None).unwrap();
    (plan, result[source.len() - 1], setup_launches)
}

#[test]
fn a_second_plan_repacks_only_what_differs() {
    let (cache, large) = (&mut WeightCache::default(), weights(50_000, 1));
    let mut plans = Vec::new();
    for (source, addends, expected) in [
        (&large, [10, 20], (31, 2)),
        (&large, [10, 20], (31, 0)),
        (&large, [11, 20], (32, 2)),
        (&weights(50_000, 2), [10, 20], (32, 2)),
        (&weights(100, 3), [10, 20], (33, 2)),
        (&weights(100, 3), [10, 20], (33, 0)),
        (&weights(100, 4), [10, 20], (34, 2)),
    ] {
        let (plan, byte, launches) = pack(source, addends, cache);
        assert_eq!((byte, launches), expected, "plan {}", plans.len());
        plans.push(plan);
    }
    plans.clear();
    assert_eq!(pack(&large, [10, 20], cache).2, 2, "packed weights go with their last plan");
}

fn through_the_arena(length: i64) -> Result<Binding, Error> {
    let homes = [vec![Home::Input(0)], vec![Home::Arena; 6], vec![Home::Output(0)]].concat();
    Binding::new(
        plan(
            chain(homes, Size::symbol(0), &[1; 7], 0),
            &Arc::default(),
            &mut WeightCache::default(),
        ),
        &[length],
    )
}

#[test]
fn a_chain_takes_turns_in_two_places() {
    let (binding, mut result) = (through_the_arena(640).unwrap(), [0; 640]);
    binding.run(&[&[5; 640]], &mut [&mut result], None, None).unwrap();
    assert_eq!((result, binding.arena_bytes()), ([12; 640], 2 * 640));
}

#[test]
fn faults_wrong_buffers_and_impossible_sizes_are_errors() {
    let binding = through_the_arena(3).unwrap();
    let fault = binding.run(&[&[0, 253, 0]], &mut [&mut [0; 3]], None, None);
    assert_eq!(fault, Err(Error::IndexOutOfRange { place: "step 2".to_owned(), index: 255 }));
    let short = binding.run(&[&[0; 3]], &mut [&mut [0; 2]], None, None);
    assert_eq!(
        short,
        Err(Error::BufferSize { role: "output", position: 0, expected: 3, actual: 2 })
    );
    assert!(matches!(
        binding.run(&[], &mut [&mut [0; 3]], None, None),
        Err(Error::BufferSize { role: "input", .. })
    ));
    for length in [1 << 45, i64::MAX] {
        assert!(matches!(through_the_arena(length), Err(Error::OutOfMemory(_))));
    }
}

#[test]
fn an_interrupt_stops_a_launch_between_tiles() {
    let schedule = chain(vec![Home::Input(0), Home::Output(0)], 10.into(), &[1], 0);
    let launches = schedule
        .launches
        .into_iter()
        .map(|launch| Launch { parallel: 0.into(), ..launch })
        .collect();
    let plan =
        plan(Schedule { launches, ..schedule }, &Arc::default(), &mut WeightCache::default());
    let (polls, mut result) = (AtomicUsize::new(0), [0; 10]);
    let interrupt = || polls.fetch_add(1, Relaxed) == 3;
    let outcome = Binding::new(plan, &[1]).unwrap().run(
        &[&[0; 10]],
        &mut [&mut result],
        Some(&interrupt),
        None,
    );
    assert_eq!((outcome, result), (Err(Error::Cancelled), [1, 1, 1, 0, 0, 0, 0, 0, 0, 0]));
}
