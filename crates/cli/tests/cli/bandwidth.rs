//! `seamweld bandwidth` as a process: its name, its files, and its ranks, which all stay on loopback.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_seamweld");

/// A folder that is also the home, and a free port.
struct Site(TempDir, String);

impl Site {
    fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self(tempfile::tempdir().unwrap(), port.to_string())
    }

    /// Words such as `NAME=value` are variables.
    fn start(&self, program: impl AsRef<Path>, line: &str) -> Child {
        let (variables, words): (Vec<_>, Vec<_>) =
            line.split_whitespace().partition(|it| it.contains('=') && !it.starts_with('-'));
        let mut command = Command::new(program.as_ref());
        command
            .args(words)
            .current_dir(&self.0)
            .env("HOME", self.0.path())
            .env("TB_MASTER_PORT", &self.1);
        command
            .envs(variables.iter().filter_map(|word| word.split_once('=')))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    }

    fn run(&self, line: &str) -> (i32, String) {
        finish(self.start(PROGRAM, &format!("HIDE_ENV=1 bandwidth {line}")))
    }

    fn rank(&self, rank: usize, count: usize, line: &str) -> Child {
        self.start(
            PROGRAM,
            &format!(
                "TB_RANK={rank} TB_NUM_RANKS={count} TB_MASTER_ADDR=127.0.0.1 bandwidth {line}"
            ),
        )
    }
}

fn finish(child: Child) -> (i32, String) {
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
fn expect((status, text): (i32, String), expected: i32, words: &str) {
    assert!(status == expected && text.contains(words), "status {status}: {text}");
}

#[test]
fn it_answers_to_transferbenchs_name_and_statuses() {
    let site = Site::new();
    let link = site.0.path().join("TransferBench");
    std::os::unix::fs::symlink(PROGRAM, &link).unwrap();
    expect(finish(site.start(&link, "")), 0, "Detected Topology:");
    expect(finish(site.start(&link, "cmdline 64K -1 C0->C0->C0 2 0")), 0, "C0 -> C0:2 -> C0");
    expect(site.run("cmdline 4 1 1 G999 G0 G0"), 1, "[ERROR] cmdline, line 1: ");
    expect(site.run("wallclock"), 2, "[ERROR] wallclock is for AMD's");
    expect(site.run("p2p --jsno"), 1, "no option --jsno");
}

#[test]
fn reports_are_written_compared_and_never_put_over_an_input() {
    let (site, line) = (Site::new(), "cmdline 64K 1 1 C0 C0 C0");
    let mut report: Value =
        serde_json::from_str(&site.run(&format!("{line} --json --html page.html")).1).unwrap();
    assert!(
        std::fs::read_to_string(site.0.path().join("page.html"))
            .unwrap()
            .contains("C0-&gt;C0-&gt;C0")
    );
    for (rate, status, words) in [(1e-9, 0, "within 10%"), (1e9, 1, "slower than the baseline")] {
        report["tests"][0]["transfers"][0]["gbps"] = rate.into();
        std::fs::write(site.0.path().join("old.json"), report.to_string()).unwrap();
        expect(site.run(&format!("{line} --baseline old.json")), status, words);
    }
    expect(
        site.run(&format!("{line} --baseline old.json --json=old.json")),
        1,
        "this run reads it",
    );
    expect(site.run(&format!("{line} --baseline page.html")), 1, "cannot read the baseline");
    expect(site.run("--json old.json"), 1, "nothing was measured");
    let kept = std::fs::read_to_string(site.0.path().join("old.json")).unwrap();
    assert_eq!(kept, report.to_string());
}

#[test]
fn ranks_write_and_read_each_others_memory() {
    let (site, line) =
        (Site::new(), "NIC_TRANSPORT=tcp cmdline 1M 3 2 R0C0 N R1C0 R0C0 R1I0.0 R1H0 C0 C0 N");
    for rank in [1, 0].map(|rank| site.rank(rank, 2, line)) {
        let (status, text) = finish(rank);
        assert_eq!(
            (status, text.matches("went by tcp").count(), text.matches("Executor: Rank").count()),
            (0, 2, 4),
            "{text}"
        );
    }
}

#[test]
fn a_missing_dead_or_dissenting_rank_is_named() {
    let site = Site::new();
    for rank in [0, 2].map(|rank| site.rank(rank, 3, "TB_JOIN_TIMEOUT=3 presets")) {
        expect(finish(rank), 1, "[ERROR] rank 1 did not join");
    }
    let site = Site::new();
    let [hub, mut victim, witness] = [0, 1, 2]
        .map(|rank| site.rank(rank, 3, "NUM_ITERATIONS=0 TB_VERBOSE=1 cmdline 4K 1 1 C0 C0 C0"));
    let mut lines = BufReader::new(victim.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("DST C0")));
    victim.kill().and_then(|()| victim.wait()).unwrap();
    [hub, witness].into_iter().for_each(|rank| expect(finish(rank), 1, "[ERROR] rank 1 is dead"));
    let site = Site::new();
    for rank in [0, 1]
        .map(|rank| site.rank(rank, 2, &format!("NUM_WARMUPS={rank} cmdline 4K 1 1 C0 C0 C0")))
    {
        expect(finish(rank), 1, "rank 1 has other Transfers or settings");
    }
}

#[test]
fn a_rank_with_another_key_is_turned_away() {
    let site = Site::new();
    let hub = site.rank(0, 2, "presets");
    expect(finish(site.rank(1, 2, "TB_SECRET=0123456789abcdef presets")), 1, "the same TB_SECRET");
    expect(finish(site.rank(1, 2, "presets")), 0, "Available Presets");
    expect(finish(hub), 0, "Available Presets");
}

#[test]
fn mpirun_starts_ranks_of_which_only_the_first_prints() {
    if !Command::new("mpirun")
        .arg("--version")
        .output()
        .is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("Open MPI"))
    {
        return eprintln!("skipped: Open MPI is not installed");
    }
    let options =
        "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo -n 3";
    let site = Site::new();
    std::os::unix::fs::symlink(PROGRAM, site.0.path().join("TransferBench")).unwrap();
    let (status, text) = finish(
        site.start("mpirun", &format!("{options} ./TransferBench USE_CPU_MEM=1 nicrings 1M")),
    );
    assert_eq!(
        (
            status,
            text.matches("Multi-node mode: 3 ranks").count(),
            text.matches("(CPU Timed)").count()
        ),
        (0, 1, 1),
        "{text}"
    );
}
