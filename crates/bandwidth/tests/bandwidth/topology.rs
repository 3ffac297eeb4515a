//! Reading a machine from a made-up sysfs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use seamweld_bandwidth::{Machine, Variables};
use seamweld_device::{cuda, numa, pci};

fn put(root: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
}

#[test]
fn sparse_and_unusable_nodes_are_numbered_densely() {
    let root = tempfile::tempdir().unwrap();
    put(
        root.path(),
        &[
            ("node/online", "0,2,8-9"),
            ("node/node0/cpulist", "0-3"),
            ("node/node0/meminfo", "Node 0 MemTotal:   4 kB"),
            ("node/node0/distance", "10 12 18 19"),
            ("node/node2/meminfo", "Node 2 MemTotal:   0 kB"),
            ("node/node8/meminfo", "Node 8 MemTotal:   8 kB"),
            ("node/node9/cpulist", "4-5"),
            ("node/node9/meminfo", "Node 9 MemTotal:   8 kB"),
            ("cpu/cpu1/topology/thread_siblings_list", "0-1"),
        ],
    );
    let nodes = numa::nodes_under(root.path(), &[0, 1, 2, 5], Some(&[0, 2, 8]));
    let found: Vec<_> =
        nodes.iter().map(|node| (node.id, &node.processors[..], node.memory_bytes)).collect();
    assert_eq!(found, [(0, &[0, 2, 1][..], 4096), (8, &[], 8192), (9, &[5], 0)]);
    assert_eq!(nodes[0].distances, [10, 18, 19]);
}

#[test]
fn gpus_get_the_nics_under_their_bridge() {
    let folder = tempfile::tempdir().unwrap();
    let (root, mut cards) = (folder.path(), Vec::new());
    let (near, far) = ("devices/pci0000:00/0000:00:01.0", "devices/pci0000:80/0000:80:01.0");
    put(&root.join(near), &[("max_link_speed", "16.0 GT/s PCIe"), ("max_link_width", "16")]);
    for (name, bridge, state) in [
        ("mlx5_0", far, "4: ACTIVE"),
        ("mlx5_1", near, "4: ACTIVE"),
        ("mlx5_2", near, "1: DOWN"),
        ("mlx5_10", near, "4: ACTIVE"),
    ] {
        let (device, class) = (
            root.join(bridge).join(format!("0000:{name}")),
            root.join("class/infiniband").join(name),
        );
        put(&device, &[("numa_node", "0")]);
        put(&class, &[("ports/1/state", state), ("ports/1/rate", "400 Gb/sec (4X NDR)")]);
        symlink(device, class.join("device")).unwrap();
    }
    for (number, (bridge, node)) in [(near, "0"), (near, "0"), (far, "1")].into_iter().enumerate() {
        let (bus, name, peers) = (format!("0000:0{number}:00.0"), String::new(), Vec::new());
        let device = root.join(bridge).join(&bus);
        put(
            &device,
            &[("numa_node", node), ("max_link_speed", "32.0 GT/s PCIe"), ("max_link_width", "16")],
        );
        let card = cuda::Description {
            capability: (9, 0),
            hertz: 2e9,
            name,
            bus,
            multiprocessors: 1,
            memory_bytes: 1,
            memory_rate: 1.0,
            peers,
            has_fabric: false,
            has_batches: false,
        };
        cards.push((pci::Place::at(&device), card));
    }
    let mut machine =
        Machine { nodes: crate::described::machine(0, 0).nodes, ..Machine::default() };
    machine.attach(&pci::rdma_adapters(root, 1), cards, &Variables::default()).unwrap();
    let found: Vec<_> = machine
        .gpus
        .iter()
        .map(|gpu| (&gpu.nics[..], gpu.node, gpu.link_rate.unwrap() as usize))
        .collect();
    assert_eq!(found, [(&[1, 3][..], 0, 31), (&[3, 1], 0, 31), (&[0], 1, 63)]);
    assert_eq!(machine.nics[0].rate, Some(50.0));
}

#[test]
fn nics_use_rdma_where_both_have_it_and_otherwise_tcp() {
    use seamweld_bandwidth::{Settings, Wiring, parse_line};
    let mut machines = [0, 1].map(|rank| crate::described::machine(rank, 2));
    machines.iter_mut().for_each(|machine| machine.nics[1].has_rdma = true);
    let plan = |variables: &str, line| {
        let mut variables = variables.split(' ').filter_map(|word| word.split_once('=')).collect();
        let transfers = parse_line(line, 4096, &machines).unwrap();
        Wiring::new(&transfers[0], &machines, &Settings::read(&mut variables).unwrap())
    };
    for (variables, line, expected) in [
        ("", "1 1 R0G1 N R1G1", "Rdma Some(Tls)"),
        ("", "1 1 R0G1 N R0G1", "Rdma Some(Tcp)"),
        ("", "1 1 R0G1 N R1G0", "Tls None"),
        ("", "1 1 R0G0 N R0G1", "Tcp None"),
        ("NIC_TRANSPORT=tcp", "1 1 R0G1 N R1G1", "Tcp None"),
        ("NIC_TRANSPORT=rdma", "1 1 R0G1 N R1G1", "Rdma None"),
    ] {
        let Wiring { transport, fallback, .. } = plan(variables, line).unwrap();
        assert_eq!(format!("{transport:?} {fallback:?}"), expected, "{variables} {line}");
    }
    let tuned =
        plan("IB_PORT_NUMBER=2 IB_GID_INDEX=3 NIC_RELAX_ORDER=0 UCX_TLS=tcp", "1 1 R0G1 N R1G1");
    assert_eq!(
        format!("{:?}", tuned.unwrap().ucx[1]),
        r#"{"IB_GID_INDEX": "3", "IB_PCI_RELAXED_ORDERING": "off", "NET_DEVICES": "mlx5_1:2"}"#
    );
    let refusal = plan("NIC_TRANSPORT=rdma", "1 1 R0G1 N R1G0").unwrap_err().to_string();
    assert!(refusal.contains("mlx5_0 is no RDMA device"), "{refusal}");
}
