//! The presets of NICs: `a2a_n`, `nicrings`, `nica2a` and `nicp2p`.

use super::collective::{matrix, print_aggregates, print_totals};
use super::{Device, every_pair, strided};
use crate::error::ensure;
use crate::session::Session;
use crate::{ExecutorKind, Grid, Memory, MemoryKind, Outcome, Result, Transfer};

/// A write from one GPU's memory to another's, by their nearest NICs.
pub(super) fn between_gpus(
    session: &Session,
    [from, to]: [Device; 2],
    kind: MemoryKind,
    queue_pairs: usize,
) -> Transfer {
    let executor = from.executor(ExecutorKind::NearestNic);
    let plain = Transfer::new(
        [from.memory(kind)],
        executor,
        [to.memory(kind)],
        queue_pairs,
        session.bytes(),
    );
    Transfer { far_index: Some(to.index), ..plain }
}

fn queue_pairs(session: &mut Session) -> Result<usize> {
    session.variables.count("NUM_QUEUE_PAIRS", 1, "Queue pairs of a Transfer")
}

pub(super) fn all_to_all_by_gpu(session: &mut Session) -> Result<()> {
    let (gpus, kind, queue_pairs) =
        (session.gpus(1)?, session.gpu_memory("MEM_TYPE", 2)?, queue_pairs(session)?);
    let pairs: Vec<_> = every_pair(&gpus).collect();
    let transfers: Vec<_> =
        pairs.iter().map(|&pair| between_gpus(session, pair, kind, queue_pairs)).collect();
    session.begin(Some(1))?;
    let outcome = session.measure(&transfers)?;
    session.print_test(&transfers, &outcome);
    let grid = matrix(session, "GPU", &gpus, &pairs, &outcome.transfers);
    print_totals(session, grid);
    print_aggregates(session, &outcome, "Tx Thread");
    Ok(())
}

/// How one NIC copies to another.
struct Wire {
    /// Of the source, and of the destination.
    kinds: [MemoryKind; 2],
    queue_pairs: usize,
    is_pulled: bool,
}

impl Wire {
    fn read(session: &mut Session, kinds: [MemoryKind; 2]) -> Result<Self> {
        let is_pulled =
            session.variables.flag("USE_RDMA_READ", false, "The destination's NIC reads")
                || session.variables.is_on("USE_REMOTE_READ");
        Ok(Self { kinds, queue_pairs: queue_pairs(session)?, is_pulled })
    }

    fn with_one_memory(session: &mut Session) -> Result<Self> {
        let kind = memory_kind(session, ["USE_CPU_MEM", "MEM_TYPE"], 0)?;
        Self::read(session, [kind; 2])
    }

    fn transfer(&self, session: &Session, pair: [Device; 2]) -> Transfer {
        let [source, destination] =
            [0, 1].map(|end| memory_near(session, pair[end], self.kinds[end]));
        // Within a rank the near end is always the source.
        let [near, far] =
            if self.is_pulled && pair[0].rank != pair[1].rank { [pair[1], pair[0]] } else { pair };
        let plain = Transfer::new(
            [source],
            near.executor(ExecutorKind::Nic),
            [destination],
            self.queue_pairs,
            session.bytes(),
        );
        Transfer { far_index: Some(far.index), ..plain }
    }

    fn measure(
        &self,
        session: &mut Session,
        pairs: &[[Device; 2]],
        shows_details: bool,
    ) -> Result<Outcome> {
        let transfers: Vec<_> = pairs.iter().map(|&pair| self.transfer(session, pair)).collect();
        let outcome = session.measure(&transfers)?;
        if shows_details {
            session.print_test(&transfers, &outcome);
        }
        Ok(outcome)
    }
}

fn memory_kind(
    session: &mut Session,
    [switch, name]: [&'static str; 2],
    default: usize,
) -> Result<MemoryKind> {
    let lacks_gpus = session.machines.iter().any(|machine| machine.gpus.is_empty());
    if session.variables.flag(switch, lacks_gpus, "Use the NUMA node nearest each NIC, not the GPU")
    {
        return session.cpu_memory(name, default);
    }
    session.require_gpus(1, &format!("{switch}=0"))?;
    session.gpu_memory(name, default)
}

fn memory_near(session: &Session, nic: Device, kind: MemoryKind) -> Memory {
    let machine = &session.machines[nic.rank];
    let node = machine.nics[nic.index].node;
    let distance = |&gpu: &usize| {
        let gpu = &machine.gpus[gpu];
        (
            gpu.nics.iter().position(|near| *near == nic.index).unwrap_or(usize::MAX),
            gpu.node != node,
        )
    };
    let gpu = (0..machine.gpus.len()).min_by_key(distance).filter(|_| kind.is_indexed_by_gpu());
    kind.at(nic.rank, gpu.unwrap_or(node))
}

/// The active NICs of each rank, which must be equally many.
fn nics(session: &Session) -> Result<Vec<Vec<Device>>> {
    let of_rank = |(rank, machine): (usize, &crate::Machine)| {
        (0..machine.nics.len())
            .filter(|&index| machine.nics[index].is_active)
            .map(|index| Device { rank, index })
            .collect()
    };
    let all: Vec<Vec<_>> = session.machines.iter().enumerate().map(of_rank).collect();
    for (rank, nics) in all.iter().enumerate() {
        ensure!(!nics.is_empty(), "rank {rank} has no active NIC");
        ensure!(
            nics.len() == all[0].len(),
            "rank {rank} has {} active NICs, and rank 0 has {}; see TB_NIC_FILTER",
            nics.len(),
            all[0].len()
        );
    }
    Ok(all)
}

pub(super) fn rings(session: &mut Session) -> Result<()> {
    let (nics, wire, shows_details) =
        (nics(session)?, Wire::with_one_memory(session)?, session.shows_details());
    session.begin(Some(1))?;
    let hops =
        (0..nics.len()).flat_map(|rank| nics[rank].iter().zip(&nics[(rank + 1) % nics.len()]));
    let outcome =
        wire.measure(session, &Vec::from_iter(hops.map(|(&from, &to)| [from, to])), shows_details)?;
    let columns = nics[0].iter().map(|nic| nic.label("NIC", false));
    let mut grid = Grid::new(
        format!("GB/s to the next rank, with {} bytes", session.bytes()),
        "Rank",
        columns,
    );
    for (rank, row) in outcome.transfers.chunks(nics[0].len()).enumerate() {
        grid.push(
            format!("{rank} [{}]", session.machines[rank].host),
            row.iter().map(|times| Some(times.rate())),
        );
    }
    session.show(grid);
    print_aggregates(session, &outcome, "Tx Thread");
    Ok(())
}

/// `nics` in the order of a stride, cut into equal parts.
fn cut(nics: &[Device], (parts, stride): (usize, usize)) -> Result<Vec<Vec<Device>>> {
    ensure!(
        nics.len().is_multiple_of(parts),
        "{} NICs cannot be cut into {parts} planes or groups",
        nics.len()
    );
    Ok(strided(nics, stride).chunks(nics.len() / parts).map(<[_]>::to_vec).collect())
}

pub(super) fn all_to_all_by_nic(session: &mut Session) -> Result<()> {
    let (nics, wire, shows_details) =
        (nics(session)?.concat(), Wire::with_one_memory(session)?, session.shows_details());
    let mut count = |name, meaning| session.variables.count(name, 1, meaning);
    let planes = (
        count("NUM_PLANES", "Sets of NICs that cannot reach each other")?,
        count("PLANE_STRIDE", "The stride of a plane's NICs")?,
    );
    let parts = (
        count("NUM_GROUPS", "All-to-all groups in each plane")?,
        count("GROUP_STRIDE", "The stride of a group's NICs")?,
    );
    let has_local = session.variables.flag("A2A_LOCAL", false, "Each NIC copies to itself too");
    let groups = cut(&nics, planes)?
        .iter()
        .map(|plane| cut(plane, parts))
        .collect::<Result<Vec<_>>>()?
        .concat();
    let pairs = groups.iter().flat_map(|group| every_pair(group));
    let pairs: Vec<_> = pairs.filter(|[from, to]| has_local || from != to).collect();
    ensure!(!pairs.is_empty(), "nica2a needs two NICs in a group, or A2A_LOCAL=1");
    session.begin(Some(1))?;
    let outcome = wire.measure(session, &pairs, shows_details)?;
    for group in &groups {
        let grid = matrix(session, "NIC", group, &pairs, &outcome.transfers);
        print_totals(session, grid);
    }
    print_aggregates(session, &outcome, "Tx Thread");
    Ok(())
}

pub(super) fn pairs(session: &mut Session) -> Result<()> {
    let nics = nics(session)?;
    let source = memory_kind(session, ["USE_CPU_SRC_MEM", "SRC_MEM_TYPE"], 2)?;
    let destination = memory_kind(session, ["USE_CPU_DST_MEM", "DST_MEM_TYPE"], 2)?;
    let (wire, is_matrix) = (Wire::read(session, [source, destination])?, wants_matrix(session));
    let (ranks, each) = (nics.len(), nics[0].len());
    let ranks_at_once = if session.variables.flag("PARALLEL_NODE", true, "All ranks send at once") {
        ranks
    } else {
        1
    };
    let nics_at_once =
        session.variables.count("NIC_PARALLEL_LEVEL", each, "NICs of a rank that send at once")?;
    // In a round each NIC sends to the one that lies so many ranks and places further on, so none receives twice.
    let mut rounds = std::collections::BTreeMap::<_, Vec<_>>::new();
    let places = || (0..ranks).flat_map(|rank| (0..each).map(move |place| (rank, place)));
    for (shift, (rank, place)) in places().flat_map(|shift| places().map(move |from| (shift, from)))
    {
        let pair = [nics[rank][place], nics[(rank + shift.0) % ranks][(place + shift.1) % each]];
        rounds.entry((shift, rank / ranks_at_once, place / nics_at_once)).or_default().push(pair);
    }
    session.begin(Some(rounds.len()))?;
    let mut times = Vec::new();
    for round in rounds.values() {
        times.extend(wire.measure(session, round, false)?.transfers);
    }
    let grid = matrix(
        session,
        "NIC",
        &nics.concat(),
        &Vec::from_iter(rounds.into_values().flatten()),
        &times,
    );
    show_pairs(session, grid, is_matrix);
    Ok(())
}

pub(super) fn wants_matrix(session: &mut Session) -> bool {
    session.variables.flag("OUTPUT_FORMAT", true, "0 a list; 1 a matrix")
}

pub(super) fn show_pairs(session: &mut Session, grid: Grid, is_matrix: bool) {
    if is_matrix {
        return session.show(grid);
    }
    let mut list = Grid::new(grid.title, "Pair", ["GB/s".into()]);
    for (from, row) in grid.rows.iter().zip(grid.cells) {
        let measured = grid.columns.iter().zip(row).filter(|(_, rate)| rate.is_some());
        measured.for_each(|(to, rate)| list.push(format!("{from} -> {to}"), [rate]));
    }
    session.show(list);
}
