//! What is checked by using it: the compiler, the cache, the optional libraries and the transports.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use seamweld::graph::{Binary, Graph};
use seamweld::{DType, Device, Model, Options, View};
use seamweld_device::pci::Adapter;
use seamweld_math::{System as SystemBlas, Vendor};
use seamweld_transfer::{self as transfer, Access, Batch, Config, Engine, Memory, Transport};

use super::{Finding, System};

/// Compiles a kernel and checks its result. Gives the name of its instruction set.
pub(super) fn compile_and_run(device: Device) -> Result<String, String> {
    let square = || {
        let mut graph = Graph::new();
        let x = graph.input("x", DType::F32, &[3.into()])?;
        let square = graph.binary(Binary::Mul, x, x)?;
        graph.output("square", square);
        let model = Model::from_graph(graph, &Options { device, ..Options::default() })?;
        let outputs = model.run(&[("x", View::new(&[3], &[1.0_f32, 2.0, 3.0]))])?;
        seamweld::Result::<_>::Ok((model.target(), outputs[0].to_vec::<f32>()))
    };
    match square().map_err(|error| error.to_string())? {
        (target, squares) if squares == [1.0, 4.0, 9.0] => Ok(target.into()),
        (_, squares) => Err(format!("a kernel gave {squares:?} as the squares of 1, 2 and 3")),
    }
}

/// This creates nothing that stays.
pub(super) fn tuning_cache(path: Option<PathBuf>) -> Finding {
    const REMEDY: &str = "Set SEAMWELD_CACHE to a folder that you can write, or --tune starts afresh in each process.";
    let Some(path) = path else {
        return Finding::warning("tuning cache", "there is no home folder", REMEDY);
    };
    let opened = match path.ancestors().find(|own| fs::exists(own).unwrap_or(false)) {
        Some(own) if own == path && !own.is_file() => {
            Err(io::Error::other("it is not a regular file"))
        }
        Some(own) if own == path => File::options().read(true).write(true).open(own),
        folder => tempfile::tempfile_in(folder.unwrap_or(".".as_ref())),
    };
    match opened {
        Ok(_) => Finding::pass("tuning cache", format!("{} can be written", path.display())),
        Err(cause) => Finding::warning(
            "tuning cache",
            format!("{} cannot be written: {cause}", path.display()),
            REMEDY,
        ),
    }
}

pub(super) fn libraries(has_cards: bool) -> Vec<Finding> {
    let blas = match SystemBlas::find() {
        Ok(_) => Finding::pass("system BLAS", "loads, for the math library's `system` back end"),
        Err(_) => Finding::pass(
            "system BLAS",
            "there is none; only the math library's `system` back end needs one",
        ),
    };
    let vendor = |(name, outcome): (&str, seamweld_math::Result<()>)| match outcome {
        Ok(()) => Finding::pass(name, "loads, for the math library's `vendor` back end"),
        Err(cause) => Finding::warning(
            name,
            cause.to_string(),
            format!(
                "Models do not need it. For the math library's `vendor` back end, install nvidia-{}-cu12 and put it on LD_LIBRARY_PATH.",
                name.to_lowercase()
            ),
        ),
    };
    [blas]
        .into_iter()
        .chain(has_cards.then(Vendor::libraries).into_iter().flatten().map(vendor))
        .collect()
}

pub(super) fn transports(system: System, adapters: &[Adapter], has_cards: bool) -> Vec<Finding> {
    let finding = |transport| match transport {
        Transport::Ipc if !has_cards => Finding::pass("transport ipc", "not needed without a GPU"),
        Transport::Ipc => {
            Finding::pass("transport ipc", "not tried, since it works only between processes")
        }
        Transport::Rdma => rdma(adapters, || carry(transport)),
        _ => on_host(system, transport, carry(transport)),
    };
    Transport::ALL.map(finding).into()
}

pub(super) fn on_host(
    system: System,
    transport: Transport,
    outcome: Result<(), String>,
) -> Finding {
    const SLOWER: &str = "Transfers on this host take the next, slower transport.";
    let subject = format!("transport {transport}");
    let scope = system.read("proc/sys/kernel/yama/ptrace_scope").filter(|scope| scope != "0");
    match (transport, outcome) {
        (Transport::Attach, Ok(())) if let Some(scope) = scope => Finding::warning(
            subject,
            format!("Yama's ptrace_scope is {scope}, which forbids it between most processes"),
            "Allocate with transfer.zeros, which needs no attach; or sysctl kernel.yama.ptrace_scope=0.",
        ),
        (_, Ok(())) => Finding::pass(subject, "moved bytes between two engines of this process"),
        (Transport::Attach, Err(cause)) => {
            Finding::warning(subject, cause, format!("{SLOWER} Give the container SYS_PTRACE."))
        }
        (Transport::Mapped | Transport::Local, Err(cause)) => Finding::warning(
            subject,
            cause,
            format!("{SLOWER} Let the sandbox use memfd_create and local sockets."),
        ),
        (_, Err(cause)) => Finding::error(
            subject,
            cause,
            "Bring the loopback interface up, and let this process listen on it.",
        ),
    }
}

pub(super) fn rdma(adapters: &[Adapter], carry: impl FnOnce() -> Result<(), String>) -> Finding {
    const SUBJECT: &str = "transport rdma";
    let names = |is_active| {
        Vec::from_iter(
            adapters.iter().filter(|own| own.is_active == is_active).map(|own| own.name.as_str()),
        )
        .join(", ")
    };
    let (active, down) = (names(true), names(false));
    if adapters.is_empty() {
        return Finding::pass(
            SUBJECT,
            "there is no RDMA device, so UCX is not needed and other hosts are reached by TCP",
        );
    }
    if active.is_empty() {
        return Finding::warning(
            SUBJECT,
            format!("no port is active on {down}"),
            "See ibstat, the cable and the subnet manager.",
        );
    }
    match carry() {
        Ok(()) => Finding::pass(SUBJECT, format!("moved bytes through UCX; active: {active}")),
        Err(cause) => Finding::warning(
            SUBJECT,
            format!("{active} cannot be used: {cause}"),
            "Install UCX 1.13 or later and rdma-core, pass /dev/infiniband to the container, and raise ulimit -l.",
        ),
    }
}

/// Reads a few bytes from one engine into another by this transport. Both listen only on loopback.
fn carry(transport: Transport) -> Result<(), String> {
    const MESSAGE: &[u8; 8] = b"seamweld";
    let read = || {
        let encrypt = Some(transport == Transport::Tls);
        let config = Config { encrypt, timeout: Duration::from_secs(5), ..Config::default() };
        let (target, engine) = (Engine::new(config.clone())?, Engine::new(config)?);
        let source = if transport == Transport::Mapped {
            Memory::shared(MESSAGE.len())?
        } else {
            vec![0; MESSAGE.len()].into()
        };
        source.store(0, MESSAGE)?;
        let (_served, memory) = (
            target.register("message", source, Access::ReadOnly)?,
            Memory::from(vec![0; MESSAGE.len()]),
        );
        let local = engine.register("", memory.clone(), Access::ReadOnly)?;
        let (peer, mut batch, mut bytes) = (
            engine.connect(&target.ticket(), Some(transport), <_>::default())?,
            Batch::new(),
            [0; 8],
        );
        batch.push((&local, 0), (&peer.region("message", <_>::default())?, 0), MESSAGE.len())?;
        peer.read(&batch, <_>::default())?;
        memory.load(0, &mut bytes)?;
        transfer::Result::<_>::Ok(bytes)
    };
    let bytes = read().map_err(|error| error.to_string())?;
    if bytes == *MESSAGE { Ok(()) } else { Err("it delivered other bytes than were sent".into()) }
}
