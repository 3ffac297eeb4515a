//! The presets that pair the devices of one rank: `p2p`, `scaling`, `schmoo` and `one2all`.

use super::{Device, every_pair, subsets};
use crate::error::ensure;
use crate::output::table::figure;
use crate::session::Session;
use crate::{Executor, ExecutorKind, Grid, Memory, MemoryKind, Result, Transfer, TransferTime};

/// The memory of the CPUs and then of the GPUs.
fn memories(session: &mut Session) -> Result<Vec<Memory>> {
    let (cpus, gpus) = (session.cpu_count()?, session.gpu_count()?);
    let (host, device) =
        (session.cpu_memory("CPU_MEM_TYPE", 0)?, session.gpu_memory("GPU_MEM_TYPE", 0)?);
    ensure!(cpus + gpus > 0, "NUM_CPU_DEVICES and NUM_GPU_DEVICES leave no device");
    Ok((0..cpus)
        .map(|index| host.at(0, index))
        .chain((0..gpus).map(|index| device.at(0, index)))
        .collect())
}

fn noun(memory: &Memory) -> &'static str {
    if memory.kind.is_on_gpu() { "GPU" } else { "CPU" }
}

fn label(memory: &Memory) -> String {
    format!("{} {:02}", noun(memory), memory.index)
}

struct Peers {
    memories: Vec<Memory>,
    on_gpu: ExecutorKind,
    reads_remotely: bool,
    /// Of a CPU, and of a GPU.
    sub_executors: [usize; 2],
}

pub(super) fn peer_to_peer(session: &mut Session) -> Result<()> {
    session.require_one_rank("p2p")?;
    let (memories, on_gpu, reads_remotely) =
        (memories(session)?, session.gpu_executor("USE_GPU_DMA"), session.reads_remotely());
    let blocks = if on_gpu == ExecutorKind::Engine { 1 } else { session.multiprocessors() };
    let threads = session.variables.count("NUM_CPU_SE", 4, "Threads of a CPU's Transfer")?;
    let blocks = session.variables.count("NUM_GPU_SE", blocks, "Blocks of a GPU's Transfer")?;
    let ways = session.ways()?;
    let peers = Peers { memories, on_gpu, reads_remotely, sub_executors: [threads, blocks] };

    let planned =
        ways.iter().flat_map(|&both| every_pair(&peers.memories).map(move |pair| (pair, both)));
    session
        .begin(Some(planned.filter_map(|(pair, both)| peers.plan(session, pair, both)).count()))?;
    session.line(format!("Bytes Per Direction{}{}", session.style.separator(), session.bytes()));
    ways.iter().try_for_each(|&is_both_ways| peers.matrix(session, is_both_ways))
}

impl Peers {
    fn plan(
        &self,
        session: &Session,
        [from, to]: [Memory; 2],
        is_both_ways: bool,
    ) -> Option<Vec<Transfer>> {
        let one_way = |from: Memory, to: Memory| {
            let home = if self.reads_remotely { to } else { from };
            let is_gpu = home.kind.is_on_gpu();
            let executor = if is_gpu { self.on_gpu } else { ExecutorKind::Cpu }.at(0, home.index);
            Transfer::new(
                [from],
                executor,
                [to],
                self.sub_executors[usize::from(is_gpu)],
                session.bytes(),
            )
        };
        let transfers: Vec<_> = [one_way(from, to)]
            .into_iter()
            .chain(is_both_ways.then(|| one_way(to, from)))
            .collect();
        (transfers.iter().all(|it| session.can(it)) && !(is_both_ways && from == to))
            .then_some(transfers)
    }

    fn line(&self, session: &mut Session, head: String, cells: impl IntoIterator<Item = String>) {
        let comma = if session.style.is_csv { "," } else { "" };
        let cpus = self.memories.iter().filter(|memory| !memory.kind.is_on_gpu()).count();
        let cell = |(column, text)| {
            format!("{}{text:>10}{comma}", if column == cpus && cpus > 0 { "   " } else { "" })
        };
        session.line(format!(
            "{head:>12}{comma}{}",
            cells.into_iter().enumerate().map(cell).collect::<String>()
        ));
    }

    fn matrix(&self, session: &mut Session, is_both_ways: bool) -> Result<()> {
        let (ways, corner) = match (is_both_ways, self.reads_remotely) {
            (true, _) => ("Bi", "SRC\\DST"),
            (false, false) => ("Uni", "SRC+EXE\\DST"),
            (false, true) => ("Uni", "SRC\\EXE+DST"),
        };
        let sides = if self.reads_remotely {
            "Remote read / Local write"
        } else {
            "Local read / Remote write"
        };
        let by = if self.on_gpu == ExecutorKind::Engine { "DMA" } else { "GFX" };
        let title =
            format!("{ways}directional copy peak bandwidth GB/s [{sides}] (GPU-Executor: {by})");
        session.line(&title);
        let mut grid = Grid::new(title, corner, self.memories.iter().map(label));
        self.line(session, corner.into(), grid.columns.clone());
        let mut by_kinds: [Vec<f64>; 4] = Default::default();
        for (position, &from) in self.memories.iter().enumerate() {
            let mut row = Vec::new();
            for &to in &self.memories {
                let outcome = self
                    .plan(session, [from, to], is_both_ways)
                    .map(|it| session.measure(&it))
                    .transpose()?;
                let times = outcome.map_or(Vec::new(), |outcome| outcome.transfers);
                let kinds =
                    2 * usize::from(from.kind.is_on_gpu()) + usize::from(to.kind.is_on_gpu());
                by_kinds[kinds].extend(times.iter().filter(|_| from != to).map(TransferTime::rate));
                row.push(times);
            }
            if position > 0 && (is_both_ways || from.kind != self.memories[position - 1].kind) {
                session.line("");
            }
            grid.push(label(&from), self.rows(session, &label(&from), &row, is_both_ways));
        }
        if !session.style.is_csv {
            let means = by_kinds.map(|all| {
                figure((!all.is_empty()).then(|| all.iter().sum::<f64>() / all.len() as f64), 10, 2)
            });
            session.line(format!("{:25}  CPU->CPU  CPU->GPU  GPU->CPU  GPU->GPU", ""));
            session.line(format!("Averages (During {ways:>3}Dir):{}\n", means.concat()));
        }
        session.report.grids.push(grid);
        Ok(())
    }

    /// Prints the lines of one source, and returns its totals.
    fn rows(
        &self,
        session: &mut Session,
        label: &str,
        row: &[Vec<TransferTime>],
        is_both_ways: bool,
    ) -> Vec<Option<f64>> {
        type Statistic = fn(&TransferTime) -> f64;
        let statistics: [(&str, Statistic); 3] = [
            ("min", |times| times.rates().fold(f64::MAX, f64::min)),
            ("max", |times| times.rates().fold(0.0, f64::max)),
            (" sd", |times| times.deviations()[0]),
        ];
        let details = if session.style.shows_passes { &statistics[..] } else { &[] };
        for (way, arrow) in
            [" ->", "<- "].into_iter().enumerate().take(1 + usize::from(is_both_ways))
        {
            for (name, statistic) in
                [(arrow, TransferTime::rate as Statistic)].iter().chain(details)
            {
                let cells = row.iter().map(|times| figure(times.get(way).map(statistic), 10, 2));
                self.line(session, format!("{label} {name}"), cells);
            }
        }
        let totals: Vec<_> = row
            .iter()
            .map(|times| times.iter().map(TransferTime::rate).reduce(|a, b| a + b))
            .collect();
        if is_both_ways {
            self.line(
                session,
                format!("{label} <->"),
                totals.iter().map(|&total| figure(total, 10, 2)),
            );
        }
        totals
    }
}

pub(super) fn scaling(session: &mut Session) -> Result<()> {
    session.require_one_rank("scaling")?;
    let gpu = session.gpu_index("LOCAL_IDX", 0, "The GPU that copies")?;
    let (targets, counts) = (memories(session)?, session.sweep_bounds(32, "The fewest blocks")?);
    let kind = targets
        .last()
        .map(|last| last.kind)
        .filter(|kind| kind.is_on_gpu())
        .unwrap_or(MemoryKind::Device);
    session.begin(Some(targets.len() * counts.clone().count()))?;
    let (bytes, separator) = (session.bytes(), session.style.separator());
    session.line("GPU-GFX Scaling benchmark:\n==========================");
    session.line(format!(
        "- Copying {bytes} bytes from GPU {} to other devices\n- All numbers reported as GB/sec\n",
        gpu.index
    ));
    let titles = targets.iter().map(|to| format!("{separator}  {}{:02}     ", noun(to), to.index));
    session.line(format!("NumCUs{}", String::from_iter(titles)));
    let mut grid =
        Grid::new(format!("GB/s from GPU {}", gpu.index), "Blocks", targets.iter().map(label));
    let mut best = vec![(0.0, 0); targets.len()];
    for count in counts {
        let mut row = Vec::new();
        for (&to, best) in targets.iter().zip(&mut best) {
            let transfer = Transfer::new(
                [gpu.memory(kind)],
                gpu.executor(ExecutorKind::Kernel),
                [to],
                count,
                bytes,
            );
            let rate = session.can(&transfer).then(|| session.rate(transfer)).transpose()?;
            *best = rate.filter(|&rate| rate > best.0).map_or(*best, |rate| (rate, count));
            row.push(rate);
        }
        let cells = row.iter().map(|&rate| format!("{separator}{}     ", figure(rate, 7, 2)));
        session.line(format!("{count:4}  {}", String::from_iter(cells)));
        grid.push(count, row);
    }
    let cells = best.iter().map(|(rate, count)| format!("{separator}{rate:7.2}({count:3})"));
    session.line(format!(" Best {}", String::from_iter(cells)));
    session.report.grids.push(grid);
    Ok(())
}

pub(super) fn schmoo(session: &mut Session) -> Result<()> {
    session.require_one_rank("schmoo")?;
    session.require_gpus(2, "schmoo")?;
    let local = session.gpu_index("LOCAL_IDX", 0, "The GPU that copies")?;
    let remote = session.gpu_index("REMOTE_IDX", 1, "The other GPU")?;
    let (kind, counts) =
        (session.gpu_memory("GPU_MEM_TYPE", 0)?, session.sweep_bounds(32, "The fewest blocks")?);
    session.begin(Some(6 * counts.clone().count()))?;
    let (bytes, executor) = (session.bytes(), local.executor(ExecutorKind::Kernel));
    let [here, there] = [local, remote].map(|gpu| Some(gpu.memory(kind)));
    let routes =
        [(here, None), (None, here), (here, here), (there, None), (None, there), (here, there)];
    let names =
        ["Local Read", "Local Write", "Local Copy", "Remote Read", "Remote Write", "Remote Copy"];
    let end = |end: Option<Memory>| {
        end.map_or("N00".into(), |end| format!("{}{:02}", end.kind.letter(), end.index))
    };
    session.line(format!(
        "Bytes to transfer: {bytes} Local GPU: {} Remote GPU: {}",
        local.index, remote.index
    ));
    session.line(format!("       |{}", names.map(|name| format!(" {name:<12}|")).concat()));
    session.line(format!(
        "  #CUs |{}",
        routes
            .map(|(from, to)| format!("{}->G{:02}->{}|", end(from), local.index, end(to)))
            .concat()
    ));
    session.line(format!("|------|{}", "-------------|".repeat(6)));
    let mut grid =
        Grid::new(format!("GB/s of GPU {}", local.index), "Blocks", names.map(String::from));
    for count in counts {
        let rates = routes
            .iter()
            .map(|&(from, to)| session.rate(Transfer::new(from, executor, to, count, bytes)));
        let rates = rates.collect::<Result<Vec<_>>>()?;
        session.line(format!(
            "   {count:3}{}  ",
            String::from_iter(rates.iter().map(|rate| format!("   {rate:11.3}")))
        ));
        grid.push(count, rates.into_iter().map(Some));
    }
    session.report.grids.push(grid);
    Ok(())
}

pub(super) fn one_to_all(session: &mut Session) -> Result<()> {
    session.require_one_rank("one2all")?;
    let (mut peers, hub) =
        (session.gpus(2)?, session.gpu_index("EXE_INDEX", 0, "The GPU that copies")?);
    let blocks = session.variables.count("NUM_GPU_SE", 4, "Blocks of a Transfer")?;
    let is_inward =
        session.variables.flag("SWEEP_DIR", false, "0 writes to the peers; 1 reads from them");
    let sources = session.letters("SWEEP_SRC", "G", "GMPN", "Kinds of source")?;
    let executors = session.letters("SWEEP_EXE", "G", "GD", "Kinds of executor")?;
    let destinations = session.letters("SWEEP_DST", "G", "GMPN", "Kinds of destination")?;
    let sizes = session.sweep_bounds(peers.len(), "The fewest peers at once")?;
    peers.retain(|peer| *peer != hub);
    session.begin(None)?;
    for &source in &sources {
        for (&by, &destination) in
            executors.iter().flat_map(|by| destinations.iter().map(move |to| (by, to)))
        {
            let nulls = usize::from(source == 'N') + usize::from(destination == 'N');
            if nulls == 2 || (nulls == 1 && by == 'D') {
                continue;
            }
            let executor: Executor =
                hub.executor(ExecutorKind::from_letter(by).expect("it was checked"));
            let bytes = session.bytes();
            let end =
                |letter, gpu: Device| MemoryKind::from_letter(letter).map(|kind| gpu.memory(kind));
            let to_peer = |peer| {
                let [from, to] = if is_inward { [peer, hub] } else { [hub, peer] };
                Transfer::new(end(source, from), executor, end(destination, to), blocks, bytes)
            };
            let name = |letter, is_peer| match (letter, is_peer) {
                ('N', _) => "N".into(),
                (_, true) => format!("{letter}*"),
                (_, false) => format!("{letter}{}", hub.index),
            };
            let title = format!(
                "Executing ({} -> {by}{} -> {})",
                name(source, is_inward),
                hub.index,
                name(destination, !is_inward)
            );
            each_subset(session, title, &peers, sizes.clone(), to_peer)?;
        }
    }
    Ok(())
}

fn each_subset(
    session: &mut Session,
    title: String,
    peers: &[Device],
    sizes: impl Iterator<Item = usize>,
    to_peer: impl Fn(Device) -> Transfer,
) -> Result<()> {
    let separator = session.style.separator();
    session.line(&title);
    session.line(String::from_iter(
        peers.iter().map(|peer| format!("   GPU {:<3}  {separator}", peer.index)),
    ));
    if !session.style.is_csv {
        session.line("-".repeat(13 * peers.len()));
    }
    let mut grid =
        Grid::new(title + ": GB/s", "Peers", peers.iter().map(|peer| peer.label("GPU", false)));
    for chosen in sizes.flat_map(|size| subsets(peers.len(), size)) {
        let transfers: Vec<_> = chosen.iter().map(|&peer| to_peer(peers[peer])).collect();
        let (outcome, mut row) = (session.measure(&transfers)?, vec![None; peers.len()]);
        chosen
            .iter()
            .zip(&outcome.transfers)
            .for_each(|(&peer, times)| row[peer] = Some(times.rate()));
        let cells = row.iter().map(|rate| {
            format!("  {:>8}  {separator}", rate.map_or(String::new(), |it| format!("{it:.3}")))
        });
        let tuples =
            transfers.iter().map(|transfer| format!(" ({})", transfer.spell(false).join(" ")));
        session.line(format!(
            "{} {} {}{}",
            String::from_iter(cells),
            chosen.len(),
            transfers[0].sub_executors,
            String::from_iter(tuples)
        ));
        grid.push(chosen.len(), row);
    }
    session.report.grids.push(grid);
    Ok(())
}
