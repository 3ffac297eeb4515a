//! Where devices sit on the PCI tree, and the network adapters among them.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use crate::topology::read;

/// A device's place. All of it is empty for one that is not on the tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// The root complex, the bridges below it, and last its own address.
    pub path: Vec<String>,
    /// The system's number for the nearest NUMA node.
    pub node: Option<usize>,
    /// The bytes a second, each way, that the slowest link on its path is rated for.
    pub rate: Option<f64>,
}

/// An RDMA device or a network interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Adapter {
    /// The system's name for it.
    pub name: String,
    /// Whether it is an RDMA device.
    pub has_rdma: bool,
    /// Whether its link is up.
    pub is_active: bool,
    /// The addresses of its interface.
    pub addresses: Vec<IpAddr>,
    /// The bytes a second that its port is rated for.
    pub rate: Option<f64>,
    /// Where it sits.
    pub place: Place,
}

impl Place {
    /// The place of the device with an address such as `0000:3b:00.0`.
    pub fn of(bus: &str) -> Self {
        Self::at(&Path::new("/sys/bus/pci/devices").join(bus))
    }

    /// The place of the device that a folder of sysfs belongs to.
    pub fn at(folder: &Path) -> Self {
        let folder = folder.canonicalize().unwrap_or_default();
        let steps: Vec<_> = folder.ancestors().filter(|step| name(step).contains(':')).collect();
        let link = |step: &&Path| {
            let transfers = leading_number(step.join("max_link_speed"))?;
            let width = leading_number(step.join("max_link_width"))?;
            // What the line code leaves: 8b/10b, 128b/130b, and from the sixth generation the flit's payload.
            let efficiency = match transfers {
                ..8.0 => 0.8,
                ..64.0 => 128.0 / 130.0,
                _ => 242.0 / 256.0,
            };
            Some(transfers * 1e9 * efficiency * width / 8.0)
        };
        Self {
            path: steps.iter().rev().map(|step| name(step)).collect(),
            node: steps.first().and_then(|step| read(step.join("numa_node"))?.parse().ok()),
            rate: steps.iter().filter_map(link).min_by(f64::total_cmp),
        }
    }
}

/// The RDMA devices under `sysfs`, by name.
pub fn rdma_adapters(sysfs: &Path, port: usize) -> Vec<Adapter> {
    let adapter = |folder: PathBuf| {
        let port = folder.join(format!("ports/{port}"));
        let interfaces = entries(folder.join("device/net"));
        Adapter {
            name: name(&folder),
            has_rdma: true,
            is_active: read(port.join("state")).is_some_and(|state| state.ends_with(" ACTIVE")),
            addresses: interfaces.iter().flat_map(|folder| addresses(&name(folder))).collect(),
            rate: leading_number(port.join("rate")).map(|gigabits| gigabits * 1e9 / 8.0),
            place: Place::at(&folder.join("device")),
        }
    };
    entries(sysfs.join("class/infiniband")).into_iter().map(adapter).collect()
}

/// The network interfaces that have an address: those on a bus first, and loopback last.
pub fn interfaces() -> Vec<Adapter> {
    let adapter = |folder: PathBuf| Adapter {
        name: name(&folder),
        has_rdma: false,
        is_active: read(folder.join("carrier")).is_some_and(|carrier| carrier == "1"),
        addresses: addresses(&name(&folder)),
        rate: leading_number(folder.join("speed")).map(|megabits| megabits * 1e6 / 8.0),
        place: Place::at(&folder.join("device")),
    };
    let mut all: Vec<_> = entries("/sys/class/net".into()).into_iter().map(adapter).collect();
    all.retain(|adapter| !adapter.addresses.is_empty());
    all.sort_by_key(|one| {
        (one.addresses[0].is_loopback(), !one.is_active, one.place.path.is_empty())
    });
    all
}

/// Link-local addresses are left out, since they mean nothing to another host without a scope.
fn addresses(interface: &str) -> Vec<IpAddr> {
    let (mut first, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list is ours until it is freed, and each address has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return found;
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let is_ours = CStr::from_ptr(entry.ifa_name).to_bytes() == interface.as_bytes();
            match entry.ifa_addr.as_ref().filter(|_| is_ours).map(|at| i32::from(at.sa_family)) {
                Some(libc::AF_INET) => {
                    let bits = (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
                    found.push(Ipv4Addr::from(bits.to_ne_bytes()).into());
                }
                Some(libc::AF_INET6) => {
                    let bytes = (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr;
                    let address = Ipv6Addr::from(bytes);
                    found.extend((!address.is_unicast_link_local()).then_some(IpAddr::V6(address)));
                }
                _ => {}
            }
        }
        libc::freeifaddrs(first);
    }
    found
}

fn entries(folder: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    // Shorter first, so that `mlx5_10` follows `mlx5_9`.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The positive number that a file starts with, as in `16.0 GT/s PCIe`.
fn leading_number(file: PathBuf) -> Option<f64> {
    read(file)?.split(' ').next()?.parse().ok().filter(|&number| number > 0.0)
}
