//! The usage text, and the devices of each rank.

use super::table::csv_cell;
use crate::Machine;
use crate::session::Session;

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
    let Machine { nodes, gpus, nics, .. } = machine;
    let join = |cells: Vec<String>| match is_csv {
        true => cells.iter().map(|cell| csv_cell(cell)).collect::<Vec<_>>().join(","),
        false => cells.join("|"),
    };
    let gpus_where = |holds: &dyn Fn(&crate::Gpu) -> bool| -> String {
        (0..gpus.len())
            .filter(|&index| holds(&gpus[index]))
            .map(|index| format!(" {index}"))
            .collect()
    };
    let (cpu_count, gpu_count, nic_count) = (nodes.len(), gpus.len(), nics.len());
    let mut lines = vec![match is_csv {
        true => format!("NumCpus,{cpu_count}\nNumGpus,{gpu_count}\nNumNics,{nic_count}\n"),
        false => format!(
            "\nDetected Topology:\n==================\n  {cpu_count} configured CPU NUMA node(s) [{} total]\n  \
             {gpu_count} GPU device(s)\n  {nic_count} Supported NIC device(s)\n",
            nodes.last().map_or(0, |node| node.id + 1)
        ),
    }];
    let columns = (0..cpu_count).map(|index| format!("NUMA {index:02}"));
    lines.push(join(
        [" ".repeat(12)]
            .into_iter()
            .chain(columns)
            .chain([" #Cpus ".into(), " Closest GPU(s)".into()])
            .collect(),
    ));
    lines.extend(
        (!is_csv)
            .then(|| format!("------------+{}---------------", "-------+".repeat(cpu_count + 1))),
    );
    for (index, node) in nodes.iter().enumerate() {
        let mut cells = vec![format!("NUMA {index:02} ({:02})", node.id)];
        cells.extend(
            node.distances
                .iter()
                .chain([&node.processors.len()])
                .map(|number| format!(" {number:5} ")),
        );
        cells.push(gpus_where(&|gpu| gpu.node == index));
        lines.push(join(cells));
    }
    let nic_row = |cells: [String; 8]| {
        let widths = [3, 11, 6, 12, 4, 14, 4, 10];
        join(
            cells
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!(" {:<width$} ", cell.trim()))
                .collect(),
        )
    };
    let titles = [
        "NIC",
        "Device Name",
        "Active",
        "PCIe Bus ID",
        "NUMA",
        "Closest GPU(s)",
        "RDMA",
        "Rated GB/s",
    ];
    lines.extend([String::new(), nic_row(titles.map(String::from))]);
    let yes = |is: bool| String::from(if is { "Yes" } else { "No" });
    for (index, nic) in nics.iter().enumerate() {
        let (near, rate) =
            (gpus_where(&|gpu| gpu.nics.contains(&index)), super::table::figure(nic.rate, 0, 1));
        lines.push(nic_row([
            index.to_string(),
            nic.name.clone(),
            yes(nic.is_active),
            nic.bus.clone(),
            nic.node.to_string(),
            near,
            yes(nic.has_rdma),
            rate,
        ]));
    }
    lines.push(String::new());
    lines.extend(
        gpus.iter()
            .enumerate()
            .map(|(index, gpu)| join(vec![format!(" GPU {index:02} "), format!(" {}", gpu.name)])),
    );
    if !is_csv {
        lines.extend(
            (!machine.why_no_gpu.is_empty())
                .then(|| format!("[INFO] No GPU, since {}", machine.why_no_gpu)),
        );
        lines.extend(gpus.iter().enumerate().map(|(index, gpu)| {
            let [memory, link] = [gpu.memory_rate, gpu.link_rate].map(|rate| super::table::figure(rate, 0, 1));
            let (bus, count, peers) = (&gpu.bus, gpu.multiprocessors, &gpu.peers);
            format!("[INFO] Card {index} at {bus}: {count} SMs, peers {peers:?}; rated GB/s: memory {memory}, PCIe {link}")
        }));
    }
    lines
}
