//! `smoketest`: seven patterns by the copy engines (tests 1 to 7), and by the kernel (8 to 14).

use super::Device;
use crate::error::ensure;
use crate::grammar::exact_size;
use crate::output::table::Row;
use crate::session::Session;
use crate::{ExecutorKind, MemoryKind, Result, Transfer};

const NAMES: [&str; 7] = [
    "Copy (H2D)",
    "Copy (D2H)",
    "Copy (D2D) (Remote Write)",
    "Copy (D2D) (Remote Read)",
    "Broadcast (One to All)",
    "Gather (All to One)",
    "All To All",
];

struct Smoke {
    gpus: Vec<Device>,
    host: MemoryKind,
    device: MemoryKind,
    sizes: Vec<usize>,
    tests: Vec<usize>,
    most_bytes: usize,
    failures: usize,
}

pub(super) fn run(session: &mut Session) -> Result<()> {
    let gpus = session.gpus(1)?;
    let (host, device) =
        (session.cpu_memory("CPU_MEM_TYPE", 0)?, session.gpu_memory("GPU_MEM_TYPE", 0)?);
    let counts = session.choices(
        "GFX_SE_LIST",
        &format!("1,{}", session.multiprocessors()),
        "Numbers of blocks",
    )?;
    let sizes = session.choices("SIZE_LIST", "1K,16M,256M", "Sizes, unless N is given")?;
    let sizes = if session.given_bytes.is_some() { vec![session.bytes()] } else { sizes };
    let most_bytes = session.variables.text(
        "SE_MAX_BYTES",
        "128M",
        "A case with more for each block is skipped",
    );
    let most_bytes = exact_size(&most_bytes).map_err(|error| error.about("SE_MAX_BYTES"))?;
    let tests = session.choices("TEST_LIST", "1-14", "The tests to run")?;
    ensure!(tests.iter().all(|test| (1..=14).contains(test)), "TEST_LIST must be from 1 to 14");
    session.begin(None)?;
    session.line(format!(
        "Running tests on {} GPUs total across {} rank(s)\n",
        gpus.len(),
        session.machines.len()
    ));
    let mut smoke = Smoke { gpus, host, device, sizes, tests, most_bytes, failures: 0 };
    let titles = ["Name", "Test", "DMA", "Test"]
        .map(String::from)
        .into_iter()
        .chain(counts.iter().map(|it| format!("GFX {it:03}")));
    let padded =
        |cells: Vec<String>| Row::Cells(cells.iter().map(|cell| format!(" {cell} ")).collect());
    let mut rows = vec![Row::Rule, padded(titles.collect()), Row::Rule];
    for (test, name) in (1..).zip(NAMES) {
        let mut cells = vec![
            name.into(),
            format!("{test:02}"),
            smoke.marks(session, test, 1)?,
            format!("{:02}", test + 7),
        ];
        for &count in &counts {
            cells.push(smoke.marks(session, test + 7, count)?);
        }
        rows.push(padded(cells));
    }
    rows.push(Row::Rule);
    session.line(
        session.style.table(&rows, Some(0)) + "\nFor each size: * passed; F failed; . skipped\n",
    );
    ensure!(smoke.failures == 0, "{} Tests FAILED", smoke.failures);
    session.line("All tests passed");
    Ok(())
}

impl Smoke {
    /// One mark for each size.
    fn marks(&mut self, session: &mut Session, test: usize, blocks: usize) -> Result<String> {
        let (pattern, is_kernel) = ((test - 1) % 7, test > 7);
        let blocks = if pattern >= 4 { (blocks / self.gpus.len()).max(1) } else { blocks };
        let is_apart =
            session.has_ranks() && session.machines.iter().any(|machine| !machine.is_in_pod);
        let mut marks = String::new();
        for &bytes in &self.sizes {
            let suits = !is_kernel
                || (blocks.saturating_mul(session.settings.block_bytes)
                    ..=blocks.saturating_mul(self.most_bytes))
                    .contains(&bytes);
            if !self.tests.contains(&test) || !suits || (is_apart && pattern >= 2) {
                marks.push('.');
                continue;
            }
            let by = if is_kernel { ExecutorKind::Kernel } else { ExecutorKind::Engine };
            let of_gpu = |at| self.plan(session, pattern, at, (by, blocks, bytes));
            let plans: Vec<_> = (0..self.gpus.len()).map(of_gpu).collect();
            // Each GPU broadcasts and gathers alone.
            let plans = if matches!(pattern, 4 | 5) { plans } else { vec![plans.concat()] };
            let outcome =
                plans.iter().try_for_each(|transfers| session.measure(transfers).map(drop));
            marks.push(if outcome.is_ok() { '*' } else { 'F' });
            if let Err(error) = outcome {
                self.failures += 1;
                session.warn(format!("Test {test} with {bytes} bytes: {error}"));
            }
        }
        Ok(marks)
    }

    /// What GPU number `at` does.
    fn plan(
        &self,
        session: &Session,
        pattern: usize,
        at: usize,
        (by, blocks, bytes): (ExecutorKind, usize, usize),
    ) -> Vec<Transfer> {
        let (gpu, next) = (self.gpus[at], self.gpus[(at + 1) % self.gpus.len()]);
        let (own, host) = (
            gpu.memory(self.device),
            self.host.at(gpu.rank, session.machines[gpu.rank].gpus[gpu.index].node),
        );
        let copy = |from, driver: Device, to| {
            Transfer::new([from], driver.executor(by), [to], blocks, bytes)
        };
        let all = self.gpus.iter().map(|other| other.memory(self.device));
        match pattern {
            0 => vec![copy(host, gpu, own)],
            1 => vec![copy(own, gpu, host)],
            2 => vec![copy(own, gpu, next.memory(self.device))],
            3 => vec![copy(own, next, next.memory(self.device))],
            5 => all.map(|other| copy(other, gpu, own)).collect(),
            _ => all.map(|other| copy(own, gpu, other)).collect(),
        }
    }
}
