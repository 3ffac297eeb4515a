//! The presets that try the ways of driving one GPU: `hbm`, `gfxsweep`, `bmasweep` and `empty`.

use std::time::Duration;

use crate::error::ensure;
use crate::session::Session;
use crate::settings::ANY;
use crate::{ExecutorKind, Grid, KernelShape, Launches, Outcome, Result, Transfer, parse_line};

/// Sets one field of a shape.
type Setter = fn(&mut KernelShape, usize);

/// Every combination of the values of some fields.
fn combine(base: KernelShape, axes: &[(Setter, &[usize])]) -> Result<Vec<KernelShape>> {
    let mut shapes = vec![base];
    for (set, values) in axes {
        ensure!(shapes.len() * values.len() <= 1 << 16, "there are too many shapes to try");
        let with = |mut shape, &value| {
            set(&mut shape, value);
            shape
        };
        shapes = shapes
            .iter()
            .flat_map(|&shape| values.iter().map(move |value| with(shape, value)))
            .collect();
    }
    shapes.iter().try_for_each(KernelShape::check).map(|()| shapes)
}

const THREADS: Setter = |shape, value| shape.threads = value;
const UNROLL: Setter = |shape, value| shape.unroll = value;
const WORD: Setter = |shape, value| shape.word = value;
const TEMPORAL: Setter = |shape, value| shape.temporal = value;
const WAVE_ORDER: Setter = |shape, value| shape.wave_order = value;

const SHAPE_FIELDS: &str = "Block Unroll Word Order Temporal";

fn shape_label(shape: &KernelShape) -> String {
    format!(
        "{:5} {:6} {:4} {:5} {:8}",
        shape.threads, shape.unroll, shape.word, shape.wave_order, shape.temporal
    )
}

/// Runs each shape with each number of blocks. Returns the grid of `score`, and the best of all.
fn explore(
    session: &mut Session,
    title: String,
    (shapes, counts): (&[KernelShape], &[usize]),
    transfers: &[Transfer],
    score: impl Fn(&Outcome) -> f64,
) -> Result<(Grid, (KernelShape, usize, Outcome))> {
    let mut grid =
        Grid::new(title, SHAPE_FIELDS, counts.iter().map(|count| format!("SE {count:03}")));
    let mut best: Option<(_, _, Outcome)> = None;
    for &shape in shapes {
        session.settings.kernel = shape;
        let mut row = Vec::new();
        for &sub_executors in counts {
            let outcome = session.measure(&Vec::from_iter(
                transfers.iter().map(|it| Transfer { sub_executors, ..it.clone() }),
            ))?;
            row.push(Some(score(&outcome)));
            if best.as_ref().is_none_or(|best| score(&outcome) > score(&best.2)) {
                best = Some((shape, sub_executors, outcome));
            }
        }
        grid.push(shape_label(&shape), row);
    }
    Ok((grid, best.expect("the lists are not empty")))
}

pub(super) fn memory_reads(session: &mut Session) -> Result<()> {
    let (mut gpus, kind) = (session.gpus(1)?, session.gpu_memory("MEM_TYPE", 0)?);
    let chosen = session.variables.list("GPU_INDICES", "", "The GPUs to read; all if empty")?;
    chosen.iter().try_for_each(|&index| session.machines[0].gpu(index).map(drop))?;
    gpus.retain(|gpu| chosen.is_empty() || chosen.contains(&gpu.index));
    let sizes = session.choices("BLOCKSIZES", "256,512", "Threads in a block")?;
    let unrolls = session.choices("UNROLLS", "16,8,4", "Unroll factors")?;
    let words = session.choices("ELEM_BYTES", "16,8", "Bytes of one access")?;
    ensure!(words.iter().all(|bytes| matches!(bytes, 4 | 8 | 16)), "ELEM_BYTES must be 4, 8 or 16");
    let words: Vec<_> = words.iter().map(|bytes| bytes / 4).collect();
    let counts = session.choices(
        "NUM_SUB_EXECS",
        &session.multiprocessors().to_string(),
        "Numbers of blocks",
    )?;
    let from = &mut session.variables;
    let hints = [&[0][..], &[1], &[0, 1]]
        [from.number("TEMPORAL_MASK", 1, 1..=3, "Loads: 1 plain; 2 non-temporal; 3 both")? - 1];
    let buffers = from.number(
        "NUM_BUFFERS",
        2,
        1..=128,
        "A pass reads this many times N bytes, to outgrow the cache",
    )?;
    session.settings.warmup_time =
        Duration::from_millis(
            from.number("PREWARM_MSEC", 50, ANY, "Milliseconds of warm-up")? as u64
        );
    let criterion =
        from.number("CRITERIA", 0, 0..=2, "Shapes compete by their: 0 max; 1 mean; 2 min")?;
    session.settings.single_stream =
        from.flag("USE_WALLCLOCK", true, "Time by the GPU's clock; 0 by events");
    let shows_shape = from.flag("SHOW_EXTRA", false, "Show each GPU's best shape");
    let shows_details = session.shows_details();
    let shapes = combine(
        session.settings.kernel,
        &[(THREADS, &sizes), (UNROLL, &unrolls), (WORD, &words), (TEMPORAL, hints)],
    )?;
    session.begin(Some(gpus.len() * shapes.len() * counts.len()))?;
    let figures = |outcome: &Outcome| {
        let times = &outcome.transfers[0];
        [times.rates().fold(0.0, f64::max), times.rate(), times.rates().fold(f64::MAX, f64::min)]
    };
    let mut summary = Grid::new(
        "Local read GB/s of the best shape",
        "GPU",
        ["MaxBw", "AvgBw", "MinBw"].map(String::from),
    );
    for gpu in gpus {
        let label = gpu.label("GPU", session.has_ranks());
        let read = Transfer::new(
            [gpu.memory(kind)],
            gpu.executor(ExecutorKind::Kernel),
            [],
            1,
            buffers * session.bytes(),
        );
        let score = |outcome: &Outcome| figures(outcome)[criterion];
        let (grid, (shape, count, best)) =
            explore(session, format!("{label}: read GB/s"), (&shapes, &counts), &[read], score)?;
        if shows_details {
            session.show(grid);
        }
        if shows_shape {
            session.line(format!("{label} is best with {count} blocks and {}", shape.spell()));
        }
        summary.push(label, figures(&best).map(Some));
    }
    session.show(summary);
    Ok(())
}

pub(super) fn kernel_sweep(session: &mut Session) -> Result<()> {
    session.require_gpus(1, "gfxsweep")?;
    let expression =
        session.variables.text("GFX_TRANSFER", "R0G0->R0G0->R0G0", "The Transfer to tune");
    let copies =
        session.variables.number("NUM_TRANSFERS", 1, 1..=4096, "How many of it run at once")?;
    let line =
        |count: usize| format!("{copies} {count}{}", format!(" {expression}").repeat(copies));
    let transfers = parse_line(&line(1), session.bytes(), &session.machines)
        .map_err(|error| error.about("GFX_TRANSFER"))?;
    ensure!(
        transfers.iter().all(|it| it.executor.kind == ExecutorKind::Kernel),
        "GFX_TRANSFER must use executor G"
    );
    let sizes = session.choices("BLOCKSIZES", "256,512,768,1024", "Threads in a block")?;
    let counts = session.choices("NUM_SUB_EXECS", "4,8,16,32,64", "Numbers of blocks")?;
    let unrolls = session.choices("UNROLLS", "1,2,4,8,16", "Unroll factors")?;
    let words = session.choices("WORDSIZES", "4", "Floats in one access")?;
    let orders = session.choices("WAVE_ORDERS", "0", "Stride nestings")?;
    let hints = session.choices("TEMPORAL_MODES", "0", "Non-temporal modes")?;
    if session.variables.get("KERNELS").is_some() {
        session
            .variables
            .warnings
            .push("KERNELS has no effect: each kernel is generated for its Transfers".into());
    }
    let mode = session.variables.integer(
        "TIMING_MODE",
        -1,
        "0 aggregate; 1 executor; 2 Transfer; -1 the finest that covers all",
    );
    ensure!((-1..=2).contains(&mode), "TIMING_MODE is {mode}, but must be from -1 to 2");
    let axes = [
        (THREADS, &sizes[..]),
        (UNROLL, &unrolls),
        (WORD, &words),
        (WAVE_ORDER, &orders),
        (TEMPORAL, &hints),
    ];
    let shapes = combine(session.settings.kernel, &axes)?;
    session.begin(Some(shapes.len() * counts.len()))?;
    let score = |outcome: &Outcome| match (mode, outcome.transfers.len(), outcome.executors.len()) {
        (2, ..) | (-1, 1, _) => {
            outcome.transfers.iter().map(|times| times.rate()).fold(f64::MAX, f64::min)
        }
        (1, ..) | (-1, _, 1) => {
            outcome.executors.iter().map(|times| times.rate()).fold(f64::MAX, f64::min)
        }
        _ => outcome.rate(),
    };
    let title = format!("GB/s of {}", transfers[0].route(session.has_ranks()));
    let (grid, (shape, count, best)) =
        explore(session, title, (&shapes, &counts), &transfers, score)?;
    session.show(grid);
    // The parsed Transfers are printed, since the user's own text might mean something to a shell.
    let routes: String =
        transfers.iter().map(|it| format!(" {}", it.route(session.has_ranks()))).collect();
    let (shape, bytes, all) = (shape.spell(), session.bytes(), transfers.len());
    session.line(format!("Highest bandwidth found: {:7.2} GB/s", score(&best)));
    session.line(format!("Command to run best result:\n{shape} seamweld bandwidth cmdline {bytes} \"{all} {count}{routes}\""));
    Ok(())
}

pub(super) fn batch_sweep(session: &mut Session) -> Result<()> {
    session.require_one_rank("bmasweep")?;
    let (mut targets, gpu) =
        (session.gpus(1)?, session.gpu_index("EXE_INDEX", 0, "The GPU that copies")?);
    let has_local = session.variables.flag("LOCAL_COPY", false, "It copies to itself too");
    targets.retain(|target| has_local || *target != gpu);
    ensure!(!targets.is_empty(), "bmasweep needs two GPUs, or LOCAL_COPY=1");
    let kind = session.gpu_memory("GPU_MEM_TYPE", 0)?;
    let entries =
        session.choices("NUM_SUB_EXECS", "1,2,4,8", "Batch entries for each destination")?;
    let blocks =
        session.variables.list("GFX_SUB_EXECS", "", "Numbers of blocks of a kernel to compare")?;
    let ways: Vec<_> = [
        (ExecutorKind::Engine, vec![1]),
        (ExecutorKind::Batch, entries),
        (ExecutorKind::Kernel, blocks),
    ]
    .into_iter()
    .flat_map(|(kind, counts)| counts.into_iter().map(move |count| (kind, count)))
    .collect();
    let sizes = (12..=30).map(|power| 1_usize << power);
    session.begin(Some(ways.len() * sizes.clone().count()))?;
    let columns = ways.iter().map(|(kind, count)| format!("{}({count:02})", kind.name()));
    let mut grid = Grid::new(
        format!("GB/s from GPU {} to each of {} GPU(s)", gpu.index, targets.len()),
        "Bytes",
        columns,
    );
    for bytes in sizes {
        let rates = ways.iter().map(|&(by, count)| {
            let destinations = targets.iter().map(|target| target.memory(kind));
            session
                .rate(Transfer::new(
                    [gpu.memory(kind)],
                    gpu.executor(by),
                    destinations,
                    count,
                    bytes,
                ))
                .map(Some)
        });
        grid.push(bytes, rates.collect::<Result<Vec<_>>>()?);
    }
    session.show(grid);
    Ok(())
}

pub(super) fn empty(session: &mut Session) -> Result<()> {
    let gpus = session.gpus(1)?;
    let batches = session.choices("BATCHSIZES", "0,1,16,256", "Launches between two events")?;
    let grids = session.choices(
        "GRIDSIZES",
        &session.multiprocessors().to_string(),
        "Blocks of a launch",
    )?;
    let sizes = session.choices("BLOCKSIZES", "256", "Threads in a block")?;
    ensure!(
        grids.iter().all(|blocks| (1..1 << 31).contains(blocks)),
        "GRIDSIZES must be from 1 to 2^31 - 1"
    );
    ensure!(
        sizes.iter().all(|it| (32..=1024).contains(it) && it.is_multiple_of(32)),
        "BLOCKSIZES must be multiples of 32 up to 1024"
    );
    let crate::Iterations::Count(iterations) = session.settings.iterations else {
        crate::error::bail!("empty needs a positive NUM_ITERATIONS")
    };
    session.begin(Some(0))?;
    let columns = ["Events", "Host"].map(String::from);
    let mut grid = Grid::new(
        "Microseconds for each launch; a batch of 0 is the events alone",
        "GPU  Grid Block Batch",
        columns,
    );
    for gpu in gpus {
        let shapes =
            grids.iter().flat_map(|&blocks| sizes.iter().map(move |&threads| (blocks, threads)));
        for ((blocks, threads), &batch) in
            shapes.flat_map(|shape| batches.iter().map(move |batch| (shape, batch)))
        {
            let (label, warmups) =
                (gpu.label("GPU", session.has_ranks()), session.settings.warmups);
            let launches = Launches {
                gpu: gpu.executor(ExecutorKind::Kernel),
                blocks,
                threads,
                batch,
                warmups,
                iterations,
            };
            let cost = session.runner.launch_cost(launches)?;
            let each = [cost.by_events, cost.by_host].map(|time| Some(time / batch.max(1) as f64));
            grid.push(format!("{label} {blocks:5} {threads:5} {batch:5}"), each);
        }
    }
    session.show(grid);
    Ok(())
}
