//! Machines that are described by their files.

use seamweld::cuda::{self, Description};
use seamweld_device::Topology;
use seamweld_device::pci::Adapter;
use seamweld_transfer::Transport;

use super::*;

fn on<T>(files: &[(&str, &str)], check: impl FnOnce(System) -> T) -> T {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    check(System(root.path()))
}

/// The finding's line starts with `level` and holds `words`, and only one that passes has no remedy.
#[track_caller]
fn assert_says(finding: &Finding, level: &str, words: &str) {
    let line = text(std::slice::from_ref(finding));
    assert!(line.starts_with(level) && line.contains(words), "{line}");
    assert_eq!(finding.remedy.is_none(), level == "PASS");
}

#[test]
fn a_processor_is_held_to_its_best_instructions() {
    let (avx2, avx512) = (
        "flags\t: avx2 fma f16c bmi2",
        "flags\t: avx2 fma f16c bmi2 avx512f avx512vl avx512bw avx512dq",
    );
    for (flags, target, level, words) in [
        (avx2, Ok("avx2"), "PASS", "Chip 9, with avx2 fma f16c; runs avx2"),
        (avx512, Ok("avx512"), "PASS", "runs avx512"),
        ("Features\t: fp asimd", Ok("portable"), "PASS", "with asimd"),
        (avx512, Ok("avx2"), "WARNING", "could run avx512"),
        ("flags\t: sse2 avx", Ok("portable"), "WARNING", "lacks AVX2"),
        (avx2, Err("SEAMWELD_ISA asks for avx512"), "ERROR", "Unset SEAMWELD_ISA"),
        ("flags\t: sse2", Err("this CPU is not supported"), "ERROR", "-cpu host"),
        (avx2, Err("cannot map executable memory"), "ERROR", "execmem"),
    ] {
        let (facts, target) = (
            format!("model name\t: Chip 9\n{flags}"),
            target.map(String::from).map_err(String::from),
        );
        assert_says(
            &on(&[("proc/cpuinfo", &facts)], |system| host::processor(system, target)),
            level,
            words,
        );
    }
}

#[test]
fn a_quota_is_found_in_either_kind_of_cgroup() {
    let topology = Topology { threads: 2, cores: 2, ..*Topology::get() };
    let threads = |files: &[_]| {
        on(&[files, &[("proc/self/status", "Cpus_allowed_list:\t0-5,8,9")]].concat(), |system| {
            host::threads(system, &topology)
        })
    };
    let second = |quota| {
        threads(&[
            ("proc/self/cgroup", "0::/pod/job"),
            ("sys/fs/cgroup/pod/cpu.max", quota),
            ("sys/fs/cgroup/pod/job/cpu.max", "max 100000"),
        ])
    };
    assert_says(
        &second("250000 100000"),
        "WARNING",
        "use 2 of the 8 that this process may run on, since a cgroup allows it the time of 2.5",
    );
    assert_says(&second("800000 100000"), "PASS", "use 2 of the 8");
    let first = |quota| {
        threads(&[
            ("proc/self/cgroup", "4:cpu,cpuacct:/"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"),
        ])
    };
    assert_says(&first("50000"), "WARNING", "the time of 0.5");
    assert_says(&first("-1"), "PASS", "use 2 of the 8");
}

#[test]
fn memory_is_the_least_of_the_machines_and_the_cgroups() {
    let files = |limit| {
        [
            ("proc/meminfo", "MemTotal:  16777216 kB"),
            ("proc/self/cgroup", "0::/"),
            ("sys/fs/cgroup/memory.max", limit),
        ]
    };
    assert_says(&on(&files("max"), host::memory), "PASS", "16.0 GiB");
    assert_says(&on(&files("536870912"), host::memory), "WARNING", "0.5 GiB, by a cgroup's limit");
    assert_says(&on(&[], host::memory), "WARNING", "Mount /proc");
}

#[test]
fn huge_pages_may_be_off_in_three_ways() {
    let mode = |modes| ("sys/kernel/mm/transparent_hugepage/enabled", modes);
    assert_says(&on(&[mode("always [madvise] never")], host::huge_pages), "PASS", "'madvise'");
    assert_says(
        &on(&[mode("always madvise [never]")], host::huge_pages),
        "WARNING",
        "echo madvise",
    );
    assert_says(
        &on(&[mode("[always] never"), ("proc/self/status", "THP_enabled:\t0")], host::huge_pages),
        "WARNING",
        "for this process",
    );
    assert_says(&on(&[], host::huge_pages), "WARNING", "CONFIG_TRANSPARENT_HUGEPAGE");
}

/// The findings for boards of a class, a vendor and a device, on the buses 0, 1 and so on.
fn with_boards(boards: &[[&str; 3]], survey: cuda::Result<Vec<Description>>) -> Vec<Finding> {
    let list = "1002  Advanced Micro Devices\n# A comment\n\t74a1  Aqua Vanjaram [Instinct MI300X]\n10de  NVIDIA\n\t74a2  Another";
    let mut files = vec![("usr/share/misc/pci.ids".to_owned(), list.to_owned())];
    for (bus, numbers) in boards.iter().enumerate() {
        let file = |(name, number)| {
            (format!("sys/bus/pci/devices/0000:0{bus}:00.0/{name}"), format!("0x{number}"))
        };
        files.extend(["class", "vendor", "device"].into_iter().zip(numbers).map(file));
    }
    let files = Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    on(&files, |system| cards::findings(system, survey, |_| Ok("sm_90a".into())))
}

fn no_driver() -> cuda::Result<Vec<Description>> {
    Err(cuda::Error::NoDriver(
        "libcuda.so.1: cannot open shared object file: No such file or directory".into(),
    ))
}

#[test]
fn a_card_that_cannot_be_driven_is_named() {
    let (console, network) = (["030000", "1a03", "2000"], ["020000", "8086", "1572"]);
    let boards = [
        ["120000", "1002", "74a1"],
        ["030000", "1002", "74a2"],
        ["120000", "19e5", "d802"],
        console,
        network,
    ];
    let [driver, listed, unlisted, npu] = &with_boards(&boards, no_driver())[..] else {
        panic!("four lines are expected")
    };
    assert_says(driver, "PASS", "no NVIDIA card");
    assert_says(
        listed,
        "WARNING",
        "cannot drive the AMD accelerator Aqua Vanjaram [Instinct MI300X] [1002:74a1]",
    );
    assert_says(unlisted, "WARNING", "the AMD GPU [1002:74a2]");
    assert_says(npu, "WARNING", "the Huawei accelerator [19e5:d802]");
}

#[test]
fn an_nvidia_card_needs_its_driver_to_show_it() {
    let boards = [["030200", "10de", "2330"]; 2];
    let findings = with_boards(&boards, no_driver());
    assert_says(&findings[0], "ERROR", "Install driver 525");
    assert_says(&findings[1], "ERROR", "the NVIDIA GPU [10de:2330] cannot be used");
    let card = Description {
        name: "H100".into(),
        bus: "0000:01:00.0".into(),
        capability: (9, 0),
        hertz: 2e9,
        multiprocessors: 132,
        memory_bytes: 80 << 30,
        memory_rate: 3e12,
        peers: Vec::new(),
        has_fabric: false,
        has_batches: false,
    };
    let [_, shown, hidden] = &with_boards(&boards, Ok(vec![card]))[..] else {
        panic!("three lines are expected")
    };
    assert_says(
        shown,
        "PASS",
        "H100, compute capability 9.0, 132 multiprocessors, 80.0 GiB; runs sm_90a",
    );
    assert_says(hidden, "WARNING", "0000:00:00.0  the driver does not show");
}

#[test]
fn a_transport_that_fails_is_an_error_only_if_none_follows_it() {
    let yama = [("proc/sys/kernel/yama/ptrace_scope", "1")];
    let finding = |files, transport, outcome| {
        on(files, |system| services::on_host(system, transport, outcome))
    };
    assert_says(&finding(&yama, Transport::Attach, Ok(())), "WARNING", "ptrace_scope is 1");
    assert_says(&finding(&yama, Transport::Mapped, Ok(())), "PASS", "moved bytes");
    assert_says(&finding(&[], Transport::Attach, Err("refused".into())), "WARNING", "SYS_PTRACE");
    assert_says(&finding(&[], Transport::Tcp, Err("no loopback".into())), "ERROR", "no loopback");
}

#[test]
fn rdma_needs_a_port_and_ucx() {
    let adapter = |is_active| {
        [Adapter {
            name: "mlx5_0".into(),
            has_rdma: true,
            is_active,
            addresses: Vec::new(),
            rate: None,
            place: <_>::default(),
        }]
    };
    assert_says(&services::rdma(&[], || unreachable!()), "PASS", "no RDMA device");
    assert_says(
        &services::rdma(&adapter(false), || unreachable!()),
        "WARNING",
        "no port is active on mlx5_0",
    );
    assert_says(
        &services::rdma(&adapter(true), || Err("UCX cannot be loaded".into())),
        "WARNING",
        "Install UCX",
    );
    assert_says(&services::rdma(&adapter(true), || Ok(())), "PASS", "active: mlx5_0");
}
