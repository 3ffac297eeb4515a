//! The CPU and NIC executors, and proof that validation fails on wrong data.

use seamweld_bandwidth::{Bench, Buffer, Runner, Settings, Test, parse_line};
use seamweld_device::numa;

fn settings(variables: &str) -> Settings {
    Settings::read(&mut variables.split(' ').filter_map(|word| word.split_once('=')).collect())
        .unwrap()
}

/// `body` gets a Test of 4 KiB Transfers that has passed once.
fn after_a_pass(variables: &str, line: &str, body: impl FnOnce(&mut Test)) {
    let (mut bench, settings) = (Bench::new().unwrap(), settings(variables));
    let transfers = parse_line(line, 4096, bench.machines()).unwrap();
    let mut test = bench.prepare(&settings, &transfers).unwrap();
    test.pass().unwrap();
    test.validate().unwrap();
    body(&mut test);
}

fn bytes(buffer: Option<&Buffer>) -> Vec<u8> {
    let mut bytes = vec![0; buffer.unwrap().bytes()];
    buffer.unwrap().read(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn every_shape_and_setting_validates() {
    let mut bench = Bench::new().unwrap();
    let line =
        "5 3 (C0 C0 C0) (N C0 H0B0) (C0C0 C0 N) (C0H0C0C0C0C0C0C0 C0 C0C0C0C0C0C0C0C0) (C0 N H0)";
    for (variables, size) in [
        ("NUM_ITERATIONS=2", 4),
        (
            "BYTE_OFFSET=12 BLOCK_BYTES=4 VALIDATE_SOURCE=1 NIC_TRANSPORT=rdma UCX_TLS=tcp NIC_CHUNK_BYTES=1000",
            4444,
        ),
        ("FILL_PATTERN=FF ALWAYS_VALIDATE=1 NUM_SUBITERATIONS=3", 1028),
        ("FILL_COMPRESS=20,20,20,20,20 USE_HUGE_PAGES=0", 100_000),
        // Beyond the caches, where the loop differs.
        ("NUM_ITERATIONS=1 NUM_WARMUPS=0", (6 << 20) + 36),
    ] {
        let transfers = parse_line(line, size, bench.machines()).unwrap();
        let outcome = bench.run(&settings(variables), &transfers, &mut Vec::new()).unwrap();
        assert!(
            outcome
                .transfers
                .iter()
                .all(|it| it.milliseconds() > 0.0 && it.milliseconds() <= outcome.milliseconds)
        );
        let transport = outcome.transfers[4].transport.as_deref().unwrap();
        let has_device = bench.machines()[0].nics[0].has_rdma;
        assert!(has_device || transport == if variables.contains("rdma") { "rdma" } else { "tcp" });
    }
}

#[test]
fn the_data_is_what_the_variables_ask_for() {
    after_a_pass("", "2 2 (C0C0 C0 C0) (N C0 C0)", |test| {
        let floats = |end| {
            Vec::from_iter(
                bytes(test.buffer(0, end)).as_chunks().0.iter().map(|it| f32::from_ne_bytes(*it)),
            )
        };
        let [first, second, sum] = [0, 1, 2].map(floats);
        assert!((0..1024).all(|at| second[at] as usize == (at % 383 * 517 % 383 + 31) * 2
            && sum[at] == first[at] + second[at]));
        assert_eq!(bytes(test.buffer(1, 0)), [0x4b; 4096]);
    });
    after_a_pass("FILL_PATTERN=0a0B0c", "1 2 C0 C0 C0", |test| {
        assert_eq!(bytes(test.buffer(0, 1))[..5], [12, 11, 10, 12, 11])
    });
    after_a_pass("FILL_COMPRESS=0,0,100", "1 2 C0 C0 C0", |test| {
        assert!(bytes(test.buffer(0, 1)).chunks(4).all(|it| it[2..] == [0, 0]))
    });
}

#[test]
fn validation_fails_on_wrong_data() {
    let fails = |line, cause: &str, spoil: fn(&mut Test)| {
        after_a_pass("", line, |test| {
            spoil(test);
            let error = test.validate().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        })
    };
    fails(
        "1 2 C0 C0 C0C0",
        "Transfer 0: Unexpected mismatch at index 1023 of destination 1 on rank 0: Expected",
        |test| {
            test.buffer(0, 2).unwrap().write(4092, &[bytes(test.buffer(0, 2))[4092] ^ 1]).unwrap()
        },
    );
    // TransferBench's pattern has this period, so it would not notice.
    fails("1 2 C0 C0 C0", "index 383 ", |test| {
        test.buffer(0, 1).unwrap().write(1532, &bytes(test.buffer(0, 1))[..256]).unwrap()
    });
    fails("2 1 C0 C0 C0 C0 C0 C0", "Transfer 1", |test| {
        test.buffer(1, 1).unwrap().write(0, &bytes(test.buffer(0, 1))).unwrap()
    });
    fails("1 1 N C0 C0", "index 0 ", |test| test.clear().unwrap());
    fails("1 2 C0 C0 N", "what was read", |test| {
        test.buffer(0, 0).unwrap().write(2048, &[0; 4]).unwrap();
        test.pass().unwrap();
    });
}

#[test]
fn pages_on_another_node_are_noticed() {
    let node = numa::nodes().into_iter().find(|node| node.memory_bytes > 0).unwrap();
    let pages = numa::Pages::new(3 * 4096, &node, false).unwrap();
    match pages.misplaced(node.id) {
        Ok(misplaced) => assert_eq!((misplaced, pages.misplaced(node.id + 1).unwrap()), (0, 3)),
        Err(cause) => eprintln!("this kernel does not tell where pages are: {cause}"),
    }
}
