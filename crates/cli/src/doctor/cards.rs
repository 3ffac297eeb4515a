//! The NVIDIA driver and its cards, and the accelerators on the PCI bus that it does not show.

use std::path::Path;

use seamweld::cuda::{self, Description};

use super::{Finding, System, gibibytes};

const NVIDIA: &str = "10de";
/// The makers of GPUs and NPUs by their PCI numbers. Others' display controllers are a server's console.
const VENDORS: [(&str, &str); 5] = [
    (NVIDIA, "NVIDIA"),
    ("1002", "AMD"),
    ("8086", "Intel"),
    ("19e5", "Huawei"),
    ("1da3", "Habana"),
];

/// A GPU or an accelerator on the bus.
struct Board {
    bus: String,
    is_nvidia: bool,
    name: String,
}

/// `try_card` runs a kernel on the card with a number, and names its instruction set.
pub(super) fn findings(
    system: System,
    survey: cuda::Result<Vec<Description>>,
    try_card: impl Fn(usize) -> Result<String, String>,
) -> Vec<Finding> {
    let boards = Vec::from_iter(
        system.entries("sys/bus/pci/devices").iter().filter_map(|folder| board(system, folder)),
    );
    let mut findings = vec![driver(&survey, boards.iter().any(|board| board.is_nvidia))];
    let cards = survey.as_deref().unwrap_or_default();
    findings.extend(cards.iter().enumerate().map(|(number, own)| card(number, own, &try_card)));
    let unused = boards.iter().filter(|board| cards.iter().all(|card| card.bus != board.bus));
    findings.extend(unused.map(|Board { bus, is_nvidia, name }| match is_nvidia {
        true if cards.is_empty() => Finding::error(
            bus,
            format!("{name} cannot be used without its driver"),
            "See the line for the driver.",
        ),
        true => Finding::warning(
            bus,
            format!("the driver does not show {name}"),
            "If it is meant for you, see CUDA_VISIBLE_DEVICES and the container's --gpus.",
        ),
        false => Finding::warning(
            bus,
            format!("Seamweld cannot drive {name}"),
            "Use the processor, or an NVIDIA GPU from Ampere on.",
        ),
    }));
    findings
}

fn driver(survey: &cuda::Result<Vec<Description>>, has_board: bool) -> Finding {
    const SUBJECT: &str = "NVIDIA driver";
    match survey {
        Ok(cards) => {
            Finding::pass(SUBJECT, format!("CUDA 12.0 or later, with cards: {}", cards.len()))
        }
        Err(cuda::Error::NoDriver(cause)) if !has_board && cause.contains("No such file") => {
            Finding::pass(SUBJECT, "there is none, and no NVIDIA card; the processor needs neither")
        }
        Err(cause @ cuda::Error::OldDriver { .. }) => {
            Finding::error(SUBJECT, cause.to_string(), "Install driver 525 or later.")
        }
        Err(cause) => Finding::error(
            SUBJECT,
            cause.to_string(),
            "Install driver 525 or later, and see that nvidia-smi works. Check CUDA_VISIBLE_DEVICES, and start a container with --gpus all.",
        ),
    }
}

fn card(
    number: usize,
    card: &Description,
    try_card: impl Fn(usize) -> Result<String, String>,
) -> Finding {
    let (subject, (major, minor)) = (format!("cuda:{number}"), card.capability);
    let about = format!(
        "{}, compute capability {major}.{minor}, {} multiprocessors, {}",
        card.name,
        card.multiprocessors,
        gibibytes(card.memory_bytes)
    );
    if major < 8 {
        return Finding::error(
            subject,
            format!("{about}, is too old"),
            "Use the processor, or a card of compute capability 8.0 (Ampere) or later.",
        );
    }
    match try_card(number) {
        Ok(target) => Finding::pass(subject, format!("{about}; runs {target} code")),
        Err(cause) => Finding::error(
            subject,
            format!("{about}: {cause}"),
            "See nvidia-smi for its free memory, its compute mode and its errors.",
        ),
    }
}

fn board(system: System, folder: &Path) -> Option<Board> {
    let number = |file| Some(system.read(folder.join(file))?.strip_prefix("0x")?.to_owned());
    let (class, vendor, device) = (number("class")?, number("vendor")?, number("device")?);
    let (_, maker) = VENDORS.iter().find(|(own, _)| *own == vendor)?;
    // Display controllers, and processing accelerators. Huawei's of the first kind are consoles.
    if !(class.starts_with("03") && *maker != "Huawei" || class.starts_with("12")) {
        return None;
    }
    let bus = folder.file_name()?.to_string_lossy().into_owned();
    let product = system
        .field(format!("proc/driver/nvidia/gpus/{bus}/information"), "Model")
        .or_else(|| listed_name(system, &vendor, &device));
    let kind = if class.starts_with("03") { "GPU" } else { "accelerator" };
    let name = format!(
        "the {maker} {kind} {}[{vendor}:{device}]",
        product.map_or(String::new(), |product| product + " ")
    );
    Some(Board { bus, is_nvidia: vendor == NVIDIA, name })
}

/// The name that the system's list of PCI devices gives.
fn listed_name(system: System, vendor: &str, device: &str) -> Option<String> {
    let list = ["usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids"]
        .iter()
        .find_map(|path| system.read(path))?;
    let below = list.lines().skip_while(|line| !line.starts_with(vendor)).skip(1);
    let mut own = below.take_while(|line| line.starts_with(['\t', '#']));
    own.find_map(|line| Some(line.strip_prefix('\t')?.strip_prefix(device)?.trim().to_owned()))
}
