//! Config lines, files, command lines, and the tables that they print.

use std::time::{Duration, Instant};

use seamweld_bandwidth::{Report, parse_line};

use crate::described::*;

#[test]
fn lines_expand_in_order() {
    let one = [machine(0, 2)];
    let two = [machine(0, 2), machine(1, 2)];
    for (line, machines, expected) in [
        ("1 4 g0g1:g1:G0C1 extra", &one[..], "G0G1->G1->G0C1"),
        ("2 4 (N0->G0->G0) (C0 C0 n7)", &one, "N->G0->G0 C0->C0->N"),
        ("1 1 G[1,0,1] D[0..1] C0", &one, "G0->D0->C0 G0->D1->C0 G1->D0->C0 G1->D1->C0"),
        ("1 1 C* G0 G*", &one, "C0->G0->G0 C0->G0->G1 C1->G0->G0 C1->G0->G1"),
        ("1 1 P0 I0.* P1", &one, "P0->I0.0->P1 P0->I0.1->P1"),
        ("1 1 P0 N0[A..B].1C P1", &one, "P0->N0.1C->P1 P0->N0B.1C->P1"),
        ("1 1 C0 C0 N", &two, "R0C0->R0C0->N R1C0->R1C0->N"),
        ("1 1 R0P1 N R*C0", &two, "R0P1->R0I1.0->R0C0 R0P1->R0I1.0->R1C0"),
        ("1 1 R0G0 G1 R1G1", &two, "R0G0->R0G1->R1G1 R0G0->R1G1->R1G1"),
    ] {
        let routes: Vec<_> = parse_line(line, 4, machines)
            .unwrap()
            .iter()
            .map(|it| it.route(machines.len() > 1))
            .collect();
        assert_eq!(routes.join(" "), expected);
    }
    let advanced = parse_line("-2 (G0 G0 G1 4 1m) (G1 G1 G0 2 0)", 64, &one).unwrap();
    assert_eq!(
        Vec::from_iter(advanced.iter().map(|it| (it.sub_executors, it.bytes))),
        [(4, 1 << 20), (2, 64)]
    );
    assert!(
        run("dryrun 1G 1 1 G0 G0 G[1,9]")
            .passed()
            .text
            .ends_with("=\nTransfer     0: (G0->G0->G1)\nTransfer     1: (G0->G0->G9)")
    );
    assert!(run("dryrun 1G").passed().text.ends_with("<none>"));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = run_file(b"## Title\n-1 (G0->G0->G1 4 1M)\n1 2 (C0->C0->N)\n", "").passed();
    let messy = run_file(
        "\u{feff}## Title\r\n\r\n  -1\t(g0->g0->g1\t4 1m)  # fast\r\n\t1 2 (c0 -> c0 -> n)"
            .as_bytes(),
        "",
    );
    assert_eq!((clean.report.tests.len(), &clean.text), (2, &messy.passed().text));
    assert!(clean.text.contains("## Title\nTest 1:"));
}

#[test]
fn a_bad_line_is_named_before_anything_runs() {
    for (line, cause) in [
        ("1 4 (G0->G0->G8)", "memory 'G8': there is no GPU 8"),
        ("1 4 (C0->C2->C0)", "executor 'C2': there is no NUMA node 2"),
        ("1 4 (R1C0->C0->C0)", "no rank 1"),
        ("1 4 (X0->G0->G0)", "source 'X0'"),
        ("1 1 (D0->D0->G0)", "only AMD's runtime"),
        ("1 4 G0 T0 G0", "AMD's alone"),
        ("1 4 G0 G0.1 G0", "chiplets"),
        ("-1 (F0->R0:R1->F1 1 1G)", "executor 'R0'"),
        ("2 4 (G0->G0->G0)", "Transfer 2 of 2"),
        ("1 (G0->G0->G0)", "'G0' is not a number"),
        ("-1 (G0->G0->G0 4 1001)", "multiple of 4"),
        ("-1 (G0->G0->G0 4 1MB)", "'1MB' is not a size"),
        ("-1 (G0->G0->G0 4 41G)", "does not fit in memory"),
        ("1 4 N G0 N", "both null"),
        ("1 4 G0 C0 C0", "cannot address G0"),
        ("1 4 H0 G0 G0", "not pinned"),
        ("1 1 G0G1 D0 G0", "one source"),
        ("1 1 C0 I0 C0", "far NIC"),
        ("1 0 C0 C0 C0", "only executor G"),
        ("-2 (G0 G0 G0 0 0) (G0 G0 G0 4 0)", "all or none"),
        ("1 1 G[3..3] G0 G0", "above its start"),
    ] {
        run_file(format!("1 1 G0 G0 G0\n\n{line}\n").as_bytes(), "").refused(1, &["line 3", cause]);
    }
    run_file(b"\xff\xfe1\0 \0", "").refused(1, &["UTF-16"]);
}

#[test]
fn what_would_be_skipped_gets_a_warning() {
    let run = run_file(
        b"# 1 4 G0 G0 G0\nsome prose\n(G0->G0->G1)\nl 4 G0 G0 G1\n1 4 G0 G0 G1 G1 G1 G0\n",
        "CU_MASK=1",
    )
    .passed();
    let places = ["CU_MASK", "line 3 looks", "line 4 looks", "line 5: 'G1 G1 G0' is ignored"];
    assert_eq!(run.report.warnings.len(), places.len());
    assert!(run.report.warnings.iter().zip(places).all(|(warning, place)| warning.contains(place)));
}

#[test]
fn bad_arguments_and_variables_are_named() {
    for (line, cause) in [
        ("cmdline|1 4 (G0->G0->G1)|256M", "swapped"),
        ("cmdline 1 4 G0 G0 G1 256M", "swapped"),
        ("64M p2p", "swapped"),
        ("cmdline|1 4 (G0->G0->G1)", "size is missing"),
        ("cmdline 1M G0->G0->G1", "number of Transfers"),
        ("p2p 1002", "multiple of 4"),
        ("p2p 99999999999999G", "does not fit"),
        ("absent.cfg", "Unable to open"),
        ("GFX_BLOCK_SIZE=100 p2p", "GFX_BLOCK_SIZE is 100"),
        ("BYTE_OFFSET=2 p2p", "BYTE_OFFSET"),
        ("FILL_PATTERN=0xAB p2p", "hex digits"),
        ("FILL_COMPRESS=50,40 p2p", "total 100"),
        ("USE_HSA_DMA=1 p2p", "AMD"),
        ("MEM_TYPE=2 a2a", "AMD"),
        ("NUM_GPU_DEVICES=9 p2p", "from 0 to 8"),
        ("healthcheck", "AMD's hardware alone"),
    ] {
        run(line).refused(1, &[cause]);
    }
}

#[test]
fn a_huge_product_is_refused_quickly() {
    let start = Instant::now();
    for side in [
        "G*".repeat(100),
        "G[0..65535]".repeat(100),
        "R[0..65535]G[0..65535]".into(),
        "G[0..9999999999]".into(),
    ] {
        assert!(run(&format!("dryrun 4 1 1 {side} G* {side}")).outcome.is_err());
    }
    run("dryrun 4 1 1 C0 N[0..65535][A..Z].[0..65535][A..Z] C0").refused(1, &["over 65536"]);
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[test]
fn mutated_lines_never_panic_and_what_passes_reads_back_the_same() {
    let seeds = [
        "2 4 (G0G1->G[0..1]->C*) (N->B0->M1)",
        "-1 (R0P0->R0N0A.1*->R1H0 2 4K)",
        "1 0 R*G0 R0G0 N",
        "1 1 C0 N R1C1",
    ];
    let alphabet: Vec<char> = "0129 -*[],.()>:RNGCIDBAKé\u{feff}\t#+".chars().collect();
    let (mut random, machines, mut accepted) =
        (fastrand::Rng::with_seed(9), vec![machine(0, 2), machine(1, 2)], 0);
    for _ in 0..20_000 {
        let mut line: Vec<char> = random.choice(seeds).unwrap().chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..line.len());
            line.splice(
                at..at + random.usize(..2),
                random.choice(&alphabet).copied().filter(|_| random.u8(..4) > 0),
            );
        }
        let line = String::from_iter(line);
        let run =
            run_on(machines.clone(), &format!("HIDE_ENV=1|MAX_VAR_SUBEXEC=1|cmdline|4K|{line}"));
        if let Some(test) = run.report.tests.first() {
            accepted += 1;
            assert_eq!(
                parse_line(&test.line, 4096, &machines),
                parse_line(
                    line.split('#').next().unwrap().trim_matches([' ', '\t', '\u{feff}']),
                    4096,
                    &machines
                ),
                "{line}"
            );
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn sizes_sweep_and_sub_executors_are_searched() {
    let sizes = |line| {
        Vec::from_iter(run(line).passed().report.tests.iter().map(|test| test.transfers[0].bytes))
    };
    assert_eq!(sizes("cmdline 0 1 1 G0 G0 G0"), Vec::from_iter((10..30).map(|power| 1 << power)));
    assert_eq!(
        sizes("SAMPLING_FACTOR=2 SWEEP_MAX_POW2=11 cmdline 0 1 1 G0 G0 G0"),
        [1024, 1536, 2048, 3072]
    );
    assert_eq!(sizes("cmdline 0 -1 G0 G0 G0 1 8K"), [8192]);
    assert_eq!(run("cmdline 1M 1 0 G0 G0 G*").passed().captures(r"G0 -> G0:(\d+) -> G7"), ["7"]);
}

#[test]
fn the_table_and_the_csv_suit_their_parsers() {
    let config = b"## Host to GPU\n1 32 (C1 G0 G0)\n1 32 (G0 G0 G0)\n";
    let table = run_file(config, "SHOW_ITERATIONS=1 SHOW_PERCENTILES=50").passed();
    // Every line with `sum` and no `=` is taken for an executor's.
    let rows = table.text.lines().filter(|line| line.contains("sum") && !line.contains('='));
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.split(['|', '│']).map(str::trim).take(2).collect()).collect();
    assert_eq!(rows, [["Executor: GPU 00", "110.000 GB/s"], ["Executor: GPU 00", "100.000 GB/s"]]);
    table.captures(
        r"Transfer 0    │ 110.000 GB/s │   2.440 ms │   268435456 bytes │ C1 -> G0:32 -> G0",
    );
    table.captures(r"(?s)Iter 002 .*StandardDev .*p50 .*Aggregate \(CPU\) .* Overhead 0.000 ms");
    assert_eq!(
        table.captures(r"(?s)uses (\S+) of GPU 0's PCIe.*uses (\S+) of GPU 0's memory"),
        ["55.0%", "20.0%"]
    );
    let csv = run_file(config, "OUTPUT_TO_CSV=1 HIDE_ENV=1").passed().text;
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with("Test#,Transfer#,") && lines.len() == 7);
    assert_eq!(
        Vec::from_iter(lines[2].split(',').map(str::trim)),
        ["Transfer 0", "110.000 GB/s", "2.440 ms", "268435456 bytes", "C1 -> G0:32 -> G0", ""]
    );
}

#[test]
fn a_baseline_catches_a_regression() {
    let report = run("cmdline 1M 1 1 G0 G0 G[0,1]").passed().report;
    let mut baseline = Report::from_json(&report.to_json()).unwrap();
    baseline.tests[0].transfers[1].gbps *= 1.25;
    let mut lines = Vec::new();
    assert!(
        report.compare(&baseline, 10.0, &mut lines).unwrap_err().to_string().starts_with("1 of 2")
    );
    assert!(lines[0].contains("G0->G0->G1 fell by 20.0%"));
    assert_eq!(report.compare(&baseline, 25.0, &mut lines), Ok(()));
    assert!(run("cmdline 2M 1 1 G0 G0 G0").report.compare(&baseline, 10.0, &mut lines).is_err());
}

#[test]
fn the_page_has_charts_and_keeps_text_as_text() {
    let mut hostile = machine(0, 2);
    (hostile.host, hostile.gpus[0].name) = ("<script>".into(), "<img src=x>".into());
    let page = run_on(vec![hostile], "FILL_PATTERN= cmdline 0 1 4 G0 G0 G* <script>")
        .passed()
        .report
        .to_html();
    assert_eq!((page.matches("<polyline").count(), page.matches("class=\"heat\"").count()), (2, 1));
    assert!(
        page.contains("&lt;img src=x&gt;")
            && !["<script", "<img", "href"].iter().any(|it| page.contains(it))
    );
}
