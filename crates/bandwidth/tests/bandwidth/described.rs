//! Machines that exist only as descriptions, and a runner that gives each Transfer a rate that tells its route.

use std::collections::BTreeMap;

use seamweld_bandwidth::*;

/// Two NUMA nodes, and `gpus` GPUs that all reach each other and have a NIC each.
pub fn machine(rank: usize, gpus: usize) -> Machine {
    let node = |id| Node {
        id,
        processors: (16 * id..16 * id + 16).collect(),
        memory_bytes: 1 << 40,
        distances: vec![10 + 10 * id, 20 - 10 * id],
    };
    let gpu = |index| Gpu {
        multiprocessors: 132,
        memory_bytes: 80 << 30,
        memory_rate: Some(1000.0),
        link_rate: Some(200.0),
        node: 2 * index / gpus,
        peers: (0..gpus).filter(|&peer| peer != index).collect(),
        nics: vec![index],
        has_batches: true,
        ..Gpu::default()
    };
    let nic = |index| Nic {
        name: format!("mlx5_{index}"),
        is_active: true,
        rate: Some(400.0),
        node: 2 * index / gpus,
        ..Nic::default()
    };
    Machine {
        host: format!("host{rank}"),
        network: rank.to_string(),
        available_bytes: 1 << 41,
        nodes: (0..2).map(node).collect(),
        gpus: (0..gpus).map(gpu).collect(),
        nics: (0..gpus).map(nic).collect(),
        ..Machine::default()
    }
}

struct Described(Vec<Machine>);

impl Runner for Described {
    fn machines(&self) -> &[Machine] {
        &self.0
    }

    /// 100 GB/s, plus ten for the source's index and one for the destination's. Seven sub-executors are twice as fast.
    fn run(
        &mut self,
        _: &Settings,
        transfers: &[Transfer],
        _: &mut dyn Console,
    ) -> Result<Outcome> {
        let (mut outcome, mut executors) = (Outcome::default(), BTreeMap::new());
        for (number, transfer) in transfers.iter().enumerate() {
            let [from, to] = [&transfer.sources, &transfer.destinations]
                .map(|side| side.first().map_or(0, |it| it.index));
            let rate = (100 + 10 * from + to) * if transfer.sub_executors == 7 { 2 } else { 1 };
            let (executor, bytes, time) =
                (transfer.executor, transfer.bytes, transfer.bytes as f64 / 1e6 / rate as f64);
            let all = executors.entry(executor).or_insert(ExecutorTime {
                executor,
                transfers: vec![],
                bytes: 0,
                milliseconds: 0.0,
            });
            all.transfers.push(number);
            (all.bytes, all.milliseconds) = (all.bytes + bytes, all.milliseconds.max(time));
            outcome.milliseconds = outcome.milliseconds.max(time);
            outcome.transfers.push(TransferTime { bytes, passes: vec![time; 2], transport: None });
        }
        Ok(Outcome { executors: executors.into_values().collect(), ..outcome })
    }

    fn launch_cost(&mut self, launches: Launches) -> Result<LaunchCost> {
        Ok(LaunchCost {
            by_events: 2.0 * launches.batch as f64,
            by_host: 3.0 * launches.batch as f64,
        })
    }
}

pub struct Run {
    pub outcome: Result<()>,
    pub text: String,
    pub report: Report,
}

/// Runs a command line, whose variables come first and whose arguments are parted by `|` if it has one.
pub fn run_on(machines: Vec<Machine>, line: &str) -> Run {
    let (variables, words): (Vec<_>, Vec<_>) =
        line.split(if line.contains('|') { '|' } else { ' ' }).partition(|it| it.contains('='));
    let variables = variables.iter().filter_map(|word| word.split_once('=')).collect();
    let words: Vec<_> =
        words.into_iter().filter(|word| !word.is_empty()).map(String::from).collect();
    let (mut lines, mut report) = (Vec::new(), Report::default());
    let outcome = execute(&words, variables, &mut Described(machines), &mut lines, &mut report);
    Run { outcome, text: lines.join("\n"), report }
}

/// On one rank with eight GPUs.
pub fn run(line: &str) -> Run {
    run_on(vec![machine(0, 8)], line)
}

pub fn run_file(contents: &[u8], variables: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    run(&format!("{variables} {}", file.path().display()))
}

impl Run {
    #[track_caller]
    pub fn passed(self) -> Self {
        assert_eq!(self.outcome, Ok(()), "{}", self.text);
        self
    }

    /// It failed before anything ran, with all of `words` in its message.
    #[track_caller]
    pub fn refused(&self, status: u8, words: &[&str]) {
        let error = self.outcome.clone().expect_err(words[0]);
        assert!(
            words.iter().all(|word| error.to_string().contains(word)),
            "{error} lacks {words:?}"
        );
        assert_eq!((error.status(), self.report.tests.len()), (status, 0));
    }

    /// The groups of the first match.
    #[track_caller]
    pub fn captures(&self, pattern: &str) -> Vec<String> {
        let found = regex_lite::Regex::new(pattern).unwrap().captures(&self.text);
        let found = found.unwrap_or_else(|| panic!("{pattern} is not in\n{}", self.text));
        found.iter().skip(1).map(|group| group.unwrap().as_str().into()).collect()
    }

    /// Those of one Test.
    pub fn routes(&self, test: usize) -> Vec<String> {
        let transfers = self.report.tests[test].transfers.iter();
        transfers.map(|it| format!("{}>{}>{}", it.sources, it.executor, it.destinations)).collect()
    }
}
