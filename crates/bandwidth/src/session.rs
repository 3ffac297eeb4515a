//! One command under way: its variables, its runner, and where its results go.

use std::fs::File;
use std::io::Write;

use seamweld_transfer::Transport;

use crate::check::{check, check_transfer};
use crate::error::ensure;
use crate::output::table::Style;
use crate::output::{self, results};
use crate::{
    Console, Error, Executor, ExecutorKind, Grid, Machine, Outcome, Report, Result, Runner,
    Settings, Transfer, Variables, Wiring,
};

pub(crate) struct Session<'a> {
    pub runner: &'a mut dyn Runner,
    pub console: &'a mut dyn Console,
    pub report: &'a mut Report,
    pub variables: Variables,
    pub machines: Vec<Machine>,
    pub settings: Settings,
    pub style: Style,
    /// The size from the command line, if it has one.
    pub given_bytes: Option<usize>,
    /// Where the Tests are saved as a config.
    pub logs: Vec<File>,
    /// Whether each Test is echoed as a config line.
    echoes: bool,
    measured: usize,
    planned: Option<usize>,
    printed: usize,
}

impl<'a> Session<'a> {
    pub fn new(
        mut variables: Variables,
        runner: &'a mut dyn Runner,
        console: &'a mut dyn Console,
        report: &'a mut Report,
    ) -> Result<Self> {
        variables.heading("Common");
        let (settings, style) = (Settings::read(&mut variables)?, Style::read(&mut variables)?);
        let echoes = variables.is_on("TB_VERBOSE");
        let machines = runner.machines().to_vec();
        report.machines.clone_from(&machines);
        let (given_bytes, logs, planned) = (None, Vec::new(), None);
        Ok(Self {
            runner,
            console,
            report,
            variables,
            machines,
            settings,
            style,
            given_bytes,
            logs,
            echoes,
            measured: 0,
            planned,
            printed: 0,
        })
    }

    /// The size of a Transfer that names none.
    pub fn bytes(&self) -> usize {
        self.given_bytes.filter(|&bytes| bytes > 0).unwrap_or(256 << 20)
    }

    pub fn has_ranks(&self) -> bool {
        self.machines.len() > 1
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.console.line(text.as_ref());
    }

    pub fn warn(&mut self, text: String) {
        if !self.report.warnings.contains(&text) {
            self.line(format!("[WARN] {text}"));
            self.report.warnings.push(text);
        }
    }

    /// Prints the banner and the variables, once all are read. `planned` is the number of Tests to come.
    pub fn begin(&mut self, planned: Option<usize>) -> Result<()> {
        self.planned = planned;
        output::heading(self);
        if let Some(path) =
            self.variables.get("TB_DUMP_CFG_FILE").filter(|_| self.runner.rank() == 0)
        {
            let log = File::create(path).map_err(|cause| {
                Error::new(cause).about(format_args!("TB_DUMP_CFG_FILE, {path}"))
            })?;
            self.logs.push(log);
        }
        if self.variables.is_on("TB_PAUSE") {
            self.line(format!(
                "Process {} is ready for a debugger. Hit <Enter> to go on",
                std::process::id()
            ));
            self.console.pause();
        }
        Ok(())
    }

    /// Whether the hardware has what `transfer` needs.
    pub fn can(&self, transfer: &Transfer) -> bool {
        check_transfer(&self.settings, transfer, &self.machines).is_ok()
    }

    /// Runs a Test, and records it.
    pub fn measure(&mut self, transfers: &[Transfer]) -> Result<Outcome> {
        let outcome = self.try_out(transfers)?;
        self.report.record(&self.settings, (transfers, transfers), &outcome);
        Ok(outcome)
    }

    /// Runs a Test, and leaves it out of the report.
    pub fn try_out(&mut self, transfers: &[Transfer]) -> Result<Outcome> {
        check(&self.settings, transfers, &self.machines)?;
        self.console.progress(self.measured, self.planned);
        self.measured += 1;
        let line = Transfer::line(transfers, self.has_ranks());
        for log in &mut self.logs {
            writeln!(log, "# Test {}\n{line}", self.measured)
                .map_err(|cause| Error::new(cause).about("cannot save the Test"))?;
        }
        if self.echoes {
            self.line(format!("[INFO] Running {line}"));
        }
        transfers.iter().for_each(|transfer| self.warn_of_sub_executors(transfer));
        let outcome = self.runner.run(&self.settings, transfers, self.console)?;
        self.tell_transports(&outcome);
        transfers.iter().for_each(|transfer| self.warn_of_wiring(transfer));
        Ok(outcome)
    }

    fn warn_of_sub_executors(&mut self, transfer: &Transfer) {
        let (Executor { rank, kind, index }, wanted) = (transfer.executor, transfer.sub_executors);
        let unit = self.settings.block_bytes;
        if kind != ExecutorKind::Engine && transfer.bytes.div_ceil(unit) < wanted {
            self.warn(format!("Some sub-executors are idle: a Transfer has too few units of {unit} bytes (BLOCK_BYTES)"));
        }
        // mpirun confines each rank to one core unless it is told otherwise.
        let node = self.machines[rank].nodes.get(index).filter(|_| kind == ExecutorKind::Cpu);
        if let Some(usable) =
            node.map(|node| node.processors.len()).filter(|&usable| usable < wanted)
        {
            self.warn(format!(
                "Threads take turns: rank {rank} may use only {usable} processor(s) of node {index}"
            ));
        }
    }

    fn tell_transports(&mut self, outcome: &Outcome) {
        for transport in outcome.transfers.iter().filter_map(|times| times.transport.as_deref()) {
            if !self.report.transports.iter().any(|known| known == transport) {
                self.report.transports.push(transport.into());
                self.line(format!("[INFO] NIC executors use the transport '{transport}'"));
            }
            if matches!(transport, "mapped" | "ipc" | "attach" | "local") {
                self.warn(format!("'{transport}' stays within one host, and measures no NIC"));
            }
        }
    }

    fn warn_of_wiring(&mut self, transfer: &Transfer) {
        let is_nic = transfer.executor.kind.is_nic();
        let wiring = is_nic.then(|| Wiring::new(transfer, &self.machines, &self.settings));
        let Some(Ok(Wiring { transport, leaves_the_host, ucx, .. })) = wiring else { return };
        let note = match transport {
            Transport::Rdma if ucx.iter().any(|end| end.contains_key("TLS")) => {
                "UCX's software plays the RDMA device, so none is measured"
            }
            Transport::Tcp | Transport::Tls if !leaves_the_host => {
                "TCP within one host takes loopback, and measures no NIC"
            }
            _ => return,
        };
        self.warn(note.into());
    }

    /// The GB/s of one Transfer alone.
    pub fn rate(&mut self, transfer: Transfer) -> Result<f64> {
        Ok(self.measure(&[transfer])?.transfers[0].rate())
    }

    /// Prints the table of the next Test.
    pub fn print_test(&mut self, transfers: &[Transfer], outcome: &Outcome) {
        self.printed += 1;
        if !self.style.is_csv {
            self.line(format!("Test {}:", self.printed));
        }
        self.line(results::table(self, transfers, outcome));
        if !self.style.is_csv {
            results::notes(self, transfers, outcome).into_iter().for_each(|note| self.line(note));
        }
    }

    /// Prints a grid, and records it.
    pub fn show(&mut self, grid: Grid) {
        self.line(format!("{}\n{}\n", grid.title, self.style.grid(&grid)));
        self.report.grids.push(grid);
    }

    pub fn require_gpus(&self, count: usize, preset: &str) -> Result<()> {
        for (rank, machine) in self.machines.iter().enumerate() {
            let about = format_args!(
                "{preset} needs {count} GPU(s), and rank {rank} has {}",
                machine.gpus.len()
            );
            machine.gpu(count - 1).map_err(|error| error.about(about))?;
        }
        Ok(())
    }

    pub fn require_one_rank(&self, preset: &str) -> Result<()> {
        ensure!(
            !self.has_ranks(),
            "{preset} runs on one rank, and there are {}",
            self.machines.len()
        );
        Ok(())
    }
}
