//! What each preset plans, and whether parsers of TransferBench's output find their figures.

use seamweld_bandwidth::Machine;

use crate::described::*;

fn ranks(count: usize, is_in_pod: bool) -> Vec<Machine> {
    (0..count).map(|rank| Machine { is_in_pod, ..machine(rank, 2) }).collect()
}

#[test]
fn parsers_find_their_figures() {
    let figure = r"\s+([0-9.]+)";
    let a2a = run("a2a").passed();
    assert_eq!(a2a.captures(&format!("RTotal{}", figure.repeat(8)))[..2], ["980.000", "977.000"]);
    assert_eq!(a2a.captures(r"GPU 00 +N/A.* (\S+) +(\S+) *\n"), ["728.000", "707.000"]);
    assert_eq!(a2a.captures(r"Aggregate bandwidth \(GPU Timed\): (\S+)"), ["7756.000"]);
    assert!(
        a2a.report.warnings[0].contains("using device memory")
            && a2a.report.variables["GFX_UNROLL"] == "2"
    );
    let p2p = run("p2p").passed();
    assert_eq!(
        p2p.captures(r"Averages \(During UniDir\): +(\S+) +(\S+) +(\S+) +(\S+)"),
        ["105.50", "N/A", "135.50", "138.50"]
    );
    p2p.captures(r"Averages \(During  BiDir\):");
    let scaling = run("GFX_TEMPORAL=3 GFX_UNROLL=32 scaling").passed();
    assert_eq!(
        scaling.captures(r"(?m)^ Best +(?:[0-9.]+\( *\d+\) +){2}([0-9.]+)\( *(\d+)\)"),
        ["200.00", "7"]
    );
    let schmoo = run("GFX_UNROLL=32 SWEEP_MIN=32 schmoo").passed();
    assert_eq!(
        schmoo.captures(&format!("(?m)^ +32{}", figure.repeat(6)))[3..],
        ["110.000", "101.000", "101.000"]
    );
}

#[test]
fn the_csv_of_p2p_has_a_row_of_totals_for_each_gpu() {
    let mut machine = machine(0, 3);
    machine.gpus[0].peers = vec![1];
    let run = run_on(
        vec![machine],
        "P2P_MODE=2 NUM_CPU_DEVICES=0 USE_REMOTE_READ=1 USE_GPU_TDM=0 OUTPUT_TO_CSV=1 p2p",
    )
    .passed();
    let rows = run.text.lines().map(|line| Vec::from_iter(line.split(',').map(str::trim)));
    let rows: Vec<_> = rows
        .filter(|row| row[0] == "SRC\\DST" || row[0].ends_with("<->"))
        .map(|row| row.join(","))
        .collect();
    assert_eq!(rows[..2], ["SRC\\DST,GPU 00,GPU 01,GPU 02,", "GPU 00 <->,N/A,211.00,N/A,"]);
    assert_eq!(run.routes(0), ["G0>G1>G1", "G1>G0>G0"]);
}

#[test]
fn each_preset_plans_its_tests() {
    let folder = tempfile::tempdir().unwrap();
    let saved = format!("SWEEP_FILE={}/last.cfg", folder.path().display());
    for (line, tests, first) in [
        (
            "NUM_GPU_DEVICES=2 A2A_MODE=2:1 NUM_QUEUE_PAIRS=1 a2a",
            1,
            "G0G0>G0>G1 G1G1>G1>G0 G0>N0.1>G1 G1>N1.0>G0",
        ),
        ("NUM_GPU_DEVICES=2 a2asweep", 36, "G0>G0>G1 G1>G1>G0"),
        (
            "NUM_GPU_DEVICES=4 RING_SIZE=2 STRIDE=2 USE_DMA_EXEC=1 rings",
            1,
            "G0>D0>G2 G2>D2>G0 G1>D1>G3 G3>D3>G1",
        ),
        ("EXE_INDEX=1 SWEEP_DIR=1 one2all", 127, "G0>G1>G1"),
        ("NUM_GPU_DEVICES=3 bmasweep", 95, "G0>D0>G1G2"),
        ("GPU_INDICES=3 hbm", 12, "G3>G3>N"),
        ("gfxsweep", 100, "G0>G0>G0"),
        ("NUM_GPU_DEVICES=2 TEST_LIST=2,13 smoketest", 3 + 2 * (2 + 2), "G0>D0>C0 G1>D1>C0"),
        ("NUM_GPU_DEVICES=1 a2a_n", 1, "G0>N0.0>G0"),
        (
            &format!("{saved} NUM_CPU_DEVICES=1 NUM_GPU_DEVICES=1 SWEEP_MAX=2 sweep"),
            9 + 36,
            "C0>C0>C0",
        ),
    ] {
        let run = run(line).passed();
        assert_eq!(
            (run.report.tests.len(), run.routes(0).join(" ")),
            (tests, first.into()),
            "{line}"
        );
    }
    let random =
        run(&format!("{saved} SWEEP_SEED=1 SWEEP_TEST_LIMIT=5 SWEEP_RAND_BYTES=1 rsweep")).passed();
    let replayed = run(&saved["SWEEP_FILE=".len()..]).passed();
    assert_eq!((random.report.tests.len(), &random.report.tests), (5, &replayed.report.tests));
    assert_eq!(run("empty").passed().report.grids[0].cells[2], [Some(2.0), Some(3.0)]);
    assert!(
        run("gfxsweep").text.ends_with("seamweld bandwidth cmdline 268435456 \"1 4 G0->G0->G0\"")
    );
    for (line, words) in [
        ("", "NUMA 01 (01)"),
        ("help", "COUNT SE"),
        ("envvars", "NUM_WARMUPS"),
        ("presets", "nicp2p"),
    ] {
        assert!(run(line).passed().text.contains(words));
    }
}

#[test]
fn ranks_are_joined_by_nics_or_by_a_fabric() {
    let rings = run_on(ranks(2, false), "USE_RDMA_READ=1 USE_CPU_MEM=1 nicrings").passed();
    assert_eq!(rings.routes(0)[1..3], ["R0C1>R1I1.1>R1C1", "R1C0>R0I0.0>R0C0"]);
    assert_eq!(rings.report.tests[0].transfers[0].rating.as_ref().unwrap().share, 0.25);
    assert_eq!(
        run_on(ranks(2, false), "NUM_PLANES=2 PLANE_STRIDE=2 nica2a").passed().routes(0)[0],
        "R0G0>R0I0.0>R1G0"
    );
    for (line, is_in_pod) in [
        ("nicp2p", false),
        ("P2P_MODE=1 PARALLEL_LVL=1 podp2p", true),
        ("A2A_LOCAL=1 poda2a", true),
    ] {
        let report = run_on(ranks(3, is_in_pod), line).passed().report;
        let measured: usize = report.tests.iter().map(|test| test.transfers.len()).sum();
        assert_eq!(
            (measured, report.grids[0].cells.concat().into_iter().flatten().count()),
            (36, 36),
            "{line}"
        );
    }
    assert_eq!(run_on(ranks(2, true), "rings").passed().routes(0)[1], "R0G1>R0G1>R1G0");
    assert_eq!(run_on(ranks(2, false), "rings").passed().routes(0)[1], "R0G1>R0G1>R0G0");
    run_on(ranks(2, false), "poda2a").refused(2, &["GPU fabric"]);
    run_on(ranks(2, false), "cmdline 1M 1 4 R0G0 R0G0 R1G1").refused(1, &["on rank 1"]);
    run_on(vec![machine(0, 0)], "smoketest").refused(2, &["needs 1 GPU"]);
    run_on(vec![machine(0, 1)], "schmoo").refused(1, &["needs 2 GPU"]);
}
