//! What the driver tells of its cards before any is opened.

use std::ffi::c_int;

use super::Result;
use super::driver::{Driver, MAJOR, MINOR, MULTIPROCESSORS, call, text};

/// One card, which need not be one that kernels can run on.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// Its product name.
    pub name: String,
    /// Its PCI address, as sysfs spells it.
    pub bus: String,
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// Its compute capability.
    pub capability: (usize, usize),
    /// Its highest clock rate.
    pub hertz: f64,
    /// The size of its memory.
    pub memory_bytes: usize,
    /// The bytes a second that its memory is rated for, read and written together.
    pub memory_rate: f64,
    /// The other cards whose memory it can address.
    pub peers: Vec<usize>,
    /// Whether its memory can be shared with other machines.
    pub has_fabric: bool,
    /// Whether the driver has batched copies.
    pub has_batches: bool,
}

/// Every card, in the driver's order. This creates no context.
pub fn survey() -> Result<Vec<Description>> {
    let (driver, mut count) = (Driver::get()?, 0);
    // SAFETY: it writes one integer.
    unsafe { call!(driver, device_count(&mut count)) }?;
    let device = |number| {
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(driver, device(&mut device, number)) }.map(|()| device)
    };
    let devices = (0..count).map(device).collect::<Result<Vec<_>>>()?;
    devices.iter().map(|&device| describe(driver, device, &devices)).collect()
}

fn describe(driver: &Driver, device: c_int, all: &[c_int]) -> Result<Description> {
    const MEMORY_KILOHERTZ: c_int = 36;
    const MEMORY_BUS_BITS: c_int = 37;
    const KILOHERTZ: c_int = 13;
    const FABRIC_HANDLES: c_int = 128;
    let (mut name, mut bus, mut memory_bytes) = ([0; 256], [0; 32], 0);
    // SAFETY: each call writes one value, or a text of the given length.
    unsafe {
        call!(driver, device_name(name.as_mut_ptr(), name.len() as c_int, device))?;
        call!(driver, device_bus(bus.as_mut_ptr(), bus.len() as c_int, device))?;
        call!(driver, device_memory(&mut memory_bytes, device))?;
    }
    // A driver refuses an attribute that is newer than it is, which leaves zero.
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { (driver.device_attribute)(&mut value, attribute, device) };
        value as usize
    };
    let reaches = |peer| {
        let mut answer = 0;
        // SAFETY: it writes one integer.
        unsafe { (driver.can_reach_peer)(&mut answer, device, peer) };
        peer != device && answer != 0
    };

    // Sharing also needs a channel of NVIDIA's IMEX service.
    let has_channel = std::fs::read_dir("/dev/nvidia-caps-imex-channels")
        .is_ok_and(|mut channels| channels.next().is_some());
    let bytes_a_cycle = 2 * attribute(MEMORY_BUS_BITS) / 8;
    Ok(Description {
        name: text(&name),
        bus: text(&bus).to_lowercase(),
        multiprocessors: attribute(MULTIPROCESSORS),
        capability: (attribute(MAJOR), attribute(MINOR)),
        hertz: attribute(KILOHERTZ) as f64 * 1e3,
        memory_bytes,
        memory_rate: (attribute(MEMORY_KILOHERTZ) * bytes_a_cycle) as f64 * 1e3,
        peers: (0..all.len()).filter(|&peer| reaches(all[peer])).collect(),
        has_fabric: attribute(FABRIC_HANDLES) != 0 && has_channel,
        has_batches: driver.copy_batch.is_some(),
    })
}
