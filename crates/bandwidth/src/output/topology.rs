//! The usage text, and the devices of each rank.

use super::table::{csv_cell, figure};
use crate::session::Session;
use crate::{Gpu, Machine};

pub(crate) const USAGE: &str = "\
Usage: seamweld bandwidth FILE [N]          Runs each line of a config as a Test
       seamweld bandwidth PRESET [N]        Runs a preset; `presets` lists them
       seamweld bandwidth cmdline N LINE    Runs one line, such as \"1 4 (C0->C0->C0)\"
       seamweld bandwidth dryrun N LINE     Lists the Transfers of a line
       seamweld bandwidth help | envvars    Explains lines, or lists the variables

  N is the bytes of each Transfer: a multiple of 4, perhaps with K, M or G. It is 256M by default, and 0 sweeps.

  --json[=FILE]          Writes the results as JSON; without a file, the tables go to standard error
  --html[=FILE]          Likewise, as a page with heat maps and size curves
  --baseline FILE        Fails if a Transfer is slower than in this earlier JSON
  --tolerance PERCENT    By more than this [default: 10]";

pub(crate) fn print(session: &mut Session, with_usage: bool) {
    if with_usage && !session.style.is_csv {
        super::banner(session);
        session.line(USAGE);
    }
    for (rank, machine) in session.machines.clone().iter().enumerate() {
        if session.has_ranks() {
            session.line(format!("\nRank {rank} [{}]", machine.host));
        }
        session.line(describe(machine, session.style.is_csv).join("\n"));
    }
}

fn describe(machine: &Machine, is_csv: bool) -> Vec<String> {
    let (cpus, gpus, nics) = (machine.nodes.len(), machine.gpus.len(), machine.nics.len());
    let counts = match is_csv {
        true => format!("NumCpus,{cpus}\nNumGpus,{gpus}\nNumNics,{nics}\n"),
        false => format!(
            "\nDetected Topology:\n==================\n  {cpus} configured CPU NUMA node(s) [{} total]\n  \
             {gpus} GPU device(s)\n  {nics} Supported NIC device(s)\n",
            machine.nodes.last().map_or(0, |node| node.id + 1)
        ),
    };
    let join = |cells: Vec<String>| match is_csv {
        true => Vec::from_iter(cells.iter().map(|cell| csv_cell(cell))).join(","),
        false => cells.join("|"),
    };
    let mut lines = vec![counts];
    lines.extend(node_table(machine).map(join));
    if !is_csv {
        lines.insert(2, format!("------------+{}---------------", "-------+".repeat(cpus + 1)));
    }
    lines.push(String::new());
    lines.extend(nic_table(machine).map(join));
    lines.push(String::new());
    for (index, gpu) in machine.gpus.iter().enumerate() {
        lines.push(join(vec![format!(" GPU {index:02} "), format!(" {}", gpu.name)]));
    }
    lines.extend(gpu_notes(machine).filter(|_| !is_csv));
    lines
}

fn gpus_where(machine: &Machine, holds: impl Fn(&Gpu) -> bool) -> String {
    let chosen = machine.gpus.iter().enumerate().filter(|(_, gpu)| holds(gpu));
    chosen.map(|(index, _)| format!(" {index}")).collect()
}

fn node_table(machine: &Machine) -> impl Iterator<Item = Vec<String>> {
    let mut titles = vec![" ".repeat(12)];
    titles.extend((0..machine.nodes.len()).map(|index| format!("NUMA {index:02}")));
    titles.extend([" #Cpus ".into(), " Closest GPU(s)".into()]);
    let rows = machine.nodes.iter().enumerate().map(|(index, node)| {
        let numbers = node.distances.iter().copied().chain([node.processors.len()]);
        let mut cells = vec![format!("NUMA {index:02} ({:02})", node.id)];
        cells.extend(numbers.map(|number| format!(" {number:5} ")));
        cells.push(gpus_where(machine, |gpu| gpu.node == index));
        cells
    });
    [titles].into_iter().chain(rows)
}

fn nic_table(machine: &Machine) -> impl Iterator<Item = Vec<String>> {
    const TITLES: [&str; 8] = [
        "NIC",
        "Device Name",
        "Active",
        "PCIe Bus ID",
        "NUMA",
        "Closest GPU(s)",
        "RDMA",
        "Rated GB/s",
    ];
    const WIDTHS: [usize; 8] = [3, 11, 6, 12, 4, 14, 4, 10];
    let yes = |is: bool| String::from(if is { "Yes" } else { "No" });
    let rows = machine.nics.iter().enumerate().map(move |(index, nic)| {
        [
            index.to_string(),
            nic.name.clone(),
            yes(nic.is_active),
            nic.bus.clone(),
            nic.node.to_string(),
            gpus_where(machine, |gpu| gpu.nics.contains(&index)),
            yes(nic.has_rdma),
            figure(nic.rate, 0, 1),
        ]
    });
    let pad = |(cell, width): (&String, usize)| format!(" {:<width$} ", cell.trim());
    let all = [TITLES.map(String::from)].into_iter().chain(rows);
    all.map(move |cells| cells.iter().zip(WIDTHS).map(pad).collect())
}

fn gpu_notes(machine: &Machine) -> impl Iterator<Item = String> {
    let why = &machine.why_no_gpu;
    let cards = machine.gpus.iter().enumerate().map(|(index, gpu)| {
        let [memory, link] = [gpu.memory_rate, gpu.link_rate].map(|rate| figure(rate, 0, 1));
        let (bus, count, peers) = (&gpu.bus, gpu.multiprocessors, &gpu.peers);
        format!("[INFO] Card {index} at {bus}: {count} SMs, peers {peers:?}; rated GB/s: memory {memory}, PCIe {link}")
    });
    (!why.is_empty()).then(|| format!("[INFO] No GPU, since {why}")).into_iter().chain(cards)
}
