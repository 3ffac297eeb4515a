//! The presets in which many GPUs copy at once: all-to-all and rings, within a rank or across a fabric.

use super::{Device, every_pair, network, strided};
use crate::error::{bail, ensure};
use crate::output::table::figure;
use crate::session::Session;
use crate::settings::ANY;
use crate::{ExecutorKind, Grid, KernelShape, MemoryKind, Outcome, Result, Transfer, TransferTime};

/// How one GPU copies to another.
#[derive(Clone, Copy)]
struct Link {
    kind: MemoryKind,
    executor: ExecutorKind,
    reads_remotely: bool,
    /// The numbers of sources and of destinations.
    ends: [usize; 2],
    blocks: usize,
    bytes: usize,
}

impl Link {
    fn read(
        session: &mut Session,
        kind: MemoryKind,
        engine_switch: &'static str,
        blocks: usize,
    ) -> Self {
        let (executor, reads_remotely) =
            (session.gpu_executor(engine_switch), session.reads_remotely());
        Self { kind, executor, reads_remotely, ends: [1, 1], blocks, bytes: session.bytes() }
    }

    fn with_blocks(session: &mut Session, default_memory: usize) -> Result<Self> {
        let kind = session.gpu_memory("MEM_TYPE", default_memory)?;
        let blocks = session.variables.count("NUM_SUB_EXEC", 8, "Blocks of a Transfer")?;
        Ok(Self::read(session, kind, "USE_DMA_EXEC", blocks))
    }

    fn transfer(&self, [from, to]: [Device; 2]) -> Transfer {
        let executor = if self.reads_remotely { to } else { from }.executor(self.executor);
        let [sources, destinations] = [(from, self.ends[0]), (to, self.ends[1])]
            .map(|(gpu, count)| vec![gpu.memory(self.kind); count]);
        Transfer::new(sources, executor, destinations, self.blocks, self.bytes)
    }

    fn transfers(&self, pairs: &[[Device; 2]]) -> Vec<Transfer> {
        pairs.iter().map(|&pair| self.transfer(pair)).collect()
    }
}

/// Reads `A2A_MODE` into `link`, and returns every pair within each of `groups`.
fn all_pairs(
    session: &mut Session,
    link: &mut Link,
    groups: &[&[Device]],
) -> Result<Vec<[Device; 2]>> {
    let mode =
        session.variables.text("A2A_MODE", "0", "0 copy; 1 read; 2 write; or sources:destinations");
    let counts =
        mode.split_once(':').and_then(|(from, to)| Some([from.parse().ok()?, to.parse().ok()?]));
    link.ends = match (mode.as_str(), counts) {
        ("0", _) => [1, 1],
        ("1", _) => [1, 0],
        ("2", _) => [0, 1],
        (_, Some(counts @ [0..=8, 0..=8])) => counts,
        _ => bail!("A2A_MODE is '{mode}', but must be 0, 1, 2, or two counts up to 8 such as 2:1"),
    };
    let has_local = session.variables.flag("A2A_LOCAL", false, "Each GPU copies to itself too");

    let pairs: Vec<_> = groups
        .iter()
        .flat_map(|group| every_pair(group))
        .filter(|[from, to]| has_local || from != to)
        .collect();
    ensure!(!pairs.is_empty(), "all-to-all needs two GPUs, or A2A_LOCAL=1");
    Ok(pairs)
}

fn by_rank(gpus: &[Device]) -> Vec<&[Device]> {
    gpus.chunk_by(|a, b| a.rank == b.rank).collect()
}

fn queue_pairs(session: &mut Session) -> Result<usize> {
    session.variables.number("NUM_QUEUE_PAIRS", 0, ANY, "Queue pairs of a further ring, by NIC")
}

fn measure(session: &mut Session, transfers: &[Transfer], shows_details: bool) -> Result<Outcome> {
    session.begin(Some(1))?;
    let outcome = session.measure(transfers)?;
    if shows_details {
        session.print_test(transfers, &outcome);
    }
    Ok(outcome)
}

pub(super) fn all_to_all(session: &mut Session) -> Result<()> {
    let (gpus, mut link) = (session.gpus(1)?, Link::with_blocks(session, 2)?);
    let mut groups = by_rank(&gpus);
    let (pairs, queue_pairs) = (all_pairs(session, &mut link, &groups)?, queue_pairs(session)?);
    let shown = session.variables.number(
        "NUM_RESULTS",
        1,
        ANY,
        "How many ranks' matrices to show, slowest first",
    )?;
    let (shows_details, mut transfers) = (session.shows_details(), link.transfers(&pairs));
    if queue_pairs > 0 {
        let ring = (0..gpus.len()).map(|at| [gpus[at], gpus[(at + 1) % gpus.len()]]);
        transfers
            .extend(ring.map(|pair| network::between_gpus(session, pair, link.kind, queue_pairs)));
    }
    let outcome = measure(session, &transfers, shows_details)?;
    let total = |group: &[Device]| -> f64 {
        pairs
            .iter()
            .zip(&outcome.transfers)
            .filter(|([from, _], _)| group.contains(from))
            .map(|(_, it)| it.rate())
            .sum()
    };
    groups.sort_by(|a, b| total(a).total_cmp(&total(b)));
    for group in groups.into_iter().take(shown.max(1)) {
        let mut grid = matrix(session, "GPU", group, &pairs, &outcome.transfers);
        if queue_pairs > 0 {
            grid.columns.push(format!("NIC({queue_pairs:02} QP)"));
            let by_nic = gpus
                .iter()
                .zip(&outcome.transfers[pairs.len()..])
                .filter(|(gpu, _)| group.contains(gpu));
            grid.cells
                .iter_mut()
                .zip(by_nic)
                .for_each(|(row, (_, times))| row.push(Some(times.rate())));
        }
        print_totals(session, grid);
    }
    print_aggregates(session, &outcome, "GPU");
    Ok(())
}

/// The rates of `pairs` among `devices`.
pub(super) fn matrix(
    session: &Session,
    noun: &str,
    devices: &[Device],
    pairs: &[[Device; 2]],
    times: &[TransferTime],
) -> Grid {
    let labels: Vec<_> =
        devices.iter().map(|device| device.label(noun, session.has_ranks())).collect();
    let mut grid = Grid::new(
        format!("GB/s with {} bytes per Transfer", session.bytes()),
        "SRC\\DST",
        labels.clone(),
    );
    labels.iter().for_each(|label| grid.push(label, vec![None; devices.len()]));
    for (pair, times) in pairs.iter().zip(times) {
        if let [Some(from), Some(to)] =
            pair.map(|end| devices.iter().position(|device| *device == end))
        {
            grid.cells[from][to] = Some(times.rate());
        }
    }
    grid
}

/// Prints a matrix with what each device sent and received. `Actual` is a row's slowest rate times its count.
pub(super) fn print_totals(session: &mut Session, grid: Grid) {
    let (separator, width) =
        (session.style.separator(), grid.rows.iter().map(String::len).fold(7, usize::max));
    let line = |head: &str, cells: Vec<String>| {
        format!(
            "{head:<width$}{}",
            String::from_iter(
                cells.iter().map(|cell| format!("{separator}{cell:>w$} ", w = width.max(10)))
            )
        )
    };
    session.line(format!(
        "\nSummary: [{} bytes per Transfer]\n{}",
        session.bytes(),
        "=".repeat(58)
    ));
    session.line(line(
        &grid.corner,
        grid.columns.iter().cloned().chain(["STotal".into(), "Actual".into()]).collect(),
    ));
    let (mut received, mut actuals) = (vec![0.0; grid.columns.len() + 1], Vec::new());
    for (label, row) in grid.rows.iter().zip(&grid.cells) {
        let rates = || row.iter().flatten().copied();
        let (sent, actual) = (
            rates().fold(0.0, |a, b| a + b),
            rates().reduce(f64::min).unwrap_or(0.0) * rates().count() as f64,
        );
        let cells: Vec<_> = row.iter().copied().chain([Some(sent), Some(actual)]).collect();
        received.iter_mut().zip(&cells).for_each(|(total, cell)| *total += cell.unwrap_or(0.0));
        actuals.push(actual);
        session.line(line(label, cells.into_iter().map(|cell| figure(cell, 8, 3)).collect()));
    }
    received.extend(
        [f64::min, f64::max].map(|extreme| actuals.iter().copied().reduce(extreme).unwrap_or(0.0)),
    );
    session.line(format!(
        "\n{}\n",
        line("RTotal", received.into_iter().map(|it| figure(Some(it), 8, 3)).collect())
    ));
    session.report.grids.push(grid);
}

pub(super) fn print_aggregates(session: &mut Session, outcome: &Outcome, clock: &str) {
    let total: f64 = outcome.transfers.iter().map(TransferTime::rate).sum();
    session.line(format!(
        "Average   bandwidth ({clock} Timed): {:8.3} GB/s",
        total / outcome.transfers.len() as f64
    ));
    session.line(format!("Aggregate bandwidth ({clock} Timed): {total:8.3} GB/s"));
    session.line(format!("Aggregate bandwidth (CPU Timed): {:8.3} GB/s", outcome.rate()));
}

pub(super) fn all_to_all_sweep(session: &mut Session) -> Result<()> {
    let (gpus, kind, reads_remotely) =
        (session.gpus(1)?, session.gpu_memory("MEM_TYPE", 2)?, session.reads_remotely());
    let mut link = Link {
        kind,
        executor: ExecutorKind::Kernel,
        reads_remotely,
        ends: [1, 1],
        blocks: 1,
        bytes: session.bytes(),
    };
    let groups = by_rank(&gpus);
    let pairs = all_pairs(session, &mut link, &groups)?;
    let sizes = session.choices("BLOCKSIZES", "256", "Threads in a block")?;
    let counts = session.choices("NUM_SUB_EXECS", "4,8,12,16,24,32", "Blocks of a Transfer")?;
    let unrolls = session.choices("UNROLLS", "1,2,3,4,6,8", "Unroll factors")?;
    let extremes = &["Min", "Max"][..2 - usize::from(session.variables.flag(
        "SHOW_MIN_ONLY",
        true,
        "Show only the slowest GPU",
    ))];
    let sprays =
        session.variables.flag("USE_SPRAY", false, "Interleave the blocks of a GPU's Transfers");
    let is_verbose = session.variables.flag("VERBOSE", false, "Show each Test too");
    if sprays {
        session.settings.block_order = crate::BlockOrder::Interleaved;
    }
    session.begin(Some(sizes.len() * counts.len() * unrolls.len()))?;
    for threads in sizes {
        let columns = unrolls.iter().flat_map(|unroll| {
            extremes.iter().map(move |extreme| format!("{unroll:02}({extreme})"))
        });
        let mut grid = Grid::new(
            format!("Blocksize: {threads} (GB/s of a GPU's executor)"),
            "#CUs\\Unroll",
            columns,
        );
        for &blocks in &counts {
            let (transfers, mut row) = (Link { blocks, ..link }.transfers(&pairs), Vec::new());
            for &unroll in &unrolls {
                session.settings.kernel =
                    KernelShape { threads, unroll, ..session.settings.kernel };
                let outcome = session.measure(&transfers)?;
                if is_verbose {
                    session.print_test(&transfers, &outcome);
                }
                let rates = || outcome.executors.iter().map(|executor| executor.rate());
                row.extend(
                    [f64::min, f64::max]
                        .map(|extreme| rates().reduce(extreme))
                        .into_iter()
                        .take(extremes.len()),
                );
            }
            grid.push(blocks, row);
        }
        session.show(grid);
    }
    Ok(())
}

/// `gpus` in the order of `STRIDE`, and the size of the groups that they are cut into.
fn grouped(
    session: &mut Session,
    gpus: &[Device],
    size_name: &'static str,
) -> Result<(usize, usize)> {
    let stride =
        session.variables.count("STRIDE", 1, "Neighbours in a group are this many GPUs apart")?;
    let size = session.variables.count(size_name, gpus.len(), "GPUs in a group")?;
    ensure!(
        gpus.len().is_multiple_of(size),
        "{size_name} is {size}, which does not divide {} GPUs",
        gpus.len()
    );
    Ok((stride, size))
}

pub(super) fn rings(session: &mut Session) -> Result<()> {
    let (gpus, link) = (session.gpus(1)?, Link::with_blocks(session, 0)?);
    let domains = if session.machines.iter().all(|machine| machine.is_in_pod) {
        vec![&gpus[..]]
    } else {
        by_rank(&gpus)
    };
    let ((stride, size), queue_pairs) =
        (grouped(session, domains[0], "RING_SIZE")?, queue_pairs(session)?);
    let order: Vec<_> = domains.iter().flat_map(|domain| strided(domain, stride)).collect();
    let pairs: Vec<_> = order
        .chunks(size)
        .flat_map(|ring| (0..size).map(|at| [ring[at], ring[(at + 1) % size]]))
        .collect();
    let (shows_details, mut transfers) = (session.shows_details(), link.transfers(&pairs));
    if queue_pairs > 0 {
        transfers.extend(
            pairs.iter().map(|&pair| network::between_gpus(session, pair, link.kind, queue_pairs)),
        );
    }
    let outcome = measure(session, &transfers, shows_details)?;
    let columns = ["GPU", "NIC"].into_iter().take(transfers.len() / pairs.len()).map(String::from);
    let mut grid =
        Grid::new(format!("GB/s of each hop, with {} bytes", link.bytes), "Hop", columns);
    for (at, pair) in pairs.iter().enumerate() {
        let [from, to] = pair.map(|gpu| gpu.label("GPU", session.has_ranks()));
        let rates =
            outcome.transfers[at..].iter().step_by(pairs.len()).map(|times| Some(times.rate()));
        grid.push(format!("Ring {:02}: {from} -> {to}", at / size), rates);
    }
    session.show(grid);
    print_aggregates(session, &outcome, "GPU");
    Ok(())
}

fn pod_gpus(session: &mut Session) -> Result<Vec<Device>> {
    if let Some(rank) = session.machines.iter().position(|machine| !machine.is_in_pod) {
        bail!(
            "{} needs a GPU fabric (multi-node NVLink with an IMEX channel), and rank {rank} is on none; \
             TB_FORCE_SINGLE_POD=1 skips this check",
            session.report.command[0]
        );
    }
    session.gpus(1)
}

pub(super) fn pod_all_to_all(session: &mut Session) -> Result<()> {
    let (gpus, mut link) = (pod_gpus(session)?, Link::with_blocks(session, 0)?);
    let (stride, size) = grouped(session, &gpus, "GROUP_SIZE")?;
    let order = strided(&gpus, stride);
    let groups: Vec<_> = order.chunks(size).collect();
    let (pairs, shows_details) = (all_pairs(session, &mut link, &groups)?, session.shows_details());
    let outcome = measure(session, &link.transfers(&pairs), shows_details)?;
    for group in groups {
        let grid = matrix(session, "GPU", group, &pairs, &outcome.transfers);
        print_totals(session, grid);
    }
    print_aggregates(session, &outcome, "GPU");
    Ok(())
}

pub(super) fn pod_pairs(session: &mut Session) -> Result<()> {
    let (gpus, kind) = (pod_gpus(session)?, session.gpu_memory("GPU_MEM_TYPE", 0)?);
    let all = session.multiprocessors();
    let blocks = session.variables.count("NUM_GPU_SE", all, "Blocks of a Transfer")?;
    let link = Link::read(session, kind, "USE_GPU_DMA", blocks);
    let ways = session.ways()?;
    let is_parallel =
        session.variables.flag("PARALLEL_LVL", false, "Pairs that share no GPU run at once");
    let is_matrix = network::wants_matrix(session);
    session.begin(None)?;
    for &is_both_ways in ways {
        let (mut measured, mut times) = (Vec::new(), Vec::new());
        for round in rounds(&gpus, is_both_ways) {
            for pairs in round.chunks(if is_parallel { round.len().max(1) } else { 1 }) {
                let back = pairs.iter().filter(|_| is_both_ways).map(|&[from, to]| [to, from]);
                let pairs: Vec<_> = pairs.iter().copied().chain(back).collect();
                times.extend(session.measure(&link.transfers(&pairs))?.transfers);
                measured.extend(pairs);
            }
        }
        let title =
            format!("{}directional copy GB/s, each way", if is_both_ways { "Bi" } else { "Uni" });
        let grid = Grid { title, ..matrix(session, "GPU", &gpus, &measured, &times) };
        network::show_pairs(session, grid, is_matrix);
    }
    Ok(())
}

/// Every pair once, in rounds in which no GPU is in two. Pairs are ordered unless they run both ways.
fn rounds(gpus: &[Device], is_both_ways: bool) -> Vec<Vec<[Device; 2]>> {
    let count = gpus.len();
    let round = |total: usize, keeps: fn(&usize, &usize) -> bool| {
        let partners = (0..count).map(|from| (from, (total + count - from) % count));
        partners
            .filter(|(from, to)| keeps(from, to))
            .map(|(from, to)| [gpus[from], gpus[to]])
            .collect()
    };
    let orders: &[fn(&usize, &usize) -> bool] =
        if is_both_ways { &[usize::lt] } else { &[usize::le, usize::gt] };
    orders.iter().flat_map(|&keeps| (0..count).map(move |total| round(total, keeps))).collect()
}
