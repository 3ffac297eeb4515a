//! The presets that only print text.

use crate::Result;
use crate::output::{self, topology::USAGE};
use crate::run::Sweeps;
use crate::session::Session;

const GRAMMAR: &str = "
Each line of a config is a Test, whose Transfers run at once. A line that starts with # is skipped, and one that
starts with ## is echoed.

  COUNT SE (SRC->EXE->DST) ...           COUNT Transfers, each with SE sub-executors
  -COUNT (SRC->EXE->DST SE BYTES) ...    Each with its own; 0 BYTES means N

  Memory                                 Executor                        Sub-executor
  C, B  pinned, on a NUMA node           C    CPU of a NUMA node         thread
  H     unpinned, on a NUMA node         G    GPU kernel                 block; 0 searches for the best number
  P     pinned, nearest a GPU            D    GPU copy engine
  G     a GPU's                          B    GPU batched copy           entry of the batch
  M     managed, on a GPU                I0.1 NIC 0 to NIC 1             queue pair, or socket
  N     none: fill, or only read         N0.1 NICs nearest GPUs 0 and 1; N alone, nearest the memory

Several sources are added, and each destination gets the result. An index may be * or a list like [0,2,4..7].
R and an index before a device give its rank; without it, a Transfer runs on every rank.

  1 4 (C0->C0->N)                        Four threads read
  2 32 (C0->G0->G0) (G0->G0->C0)         GPU 0 reads and writes the host at once
  -1 (G0G1->G2->G2G3 16 64M)             GPU 2 adds two arrays into two places
  1 2 (R0C0->N->R1C0)                    Rank 0 writes to rank 1";

const OTHERS: &str = "\
[Devices]
TB_NIC_FILTER        : A regular expression for the names of the NICs to use
CLOSEST_NIC          : The NIC of each GPU, with commas between
UCX_TLS              : With NIC_TRANSPORT=rdma and no RDMA device, UCX's software that plays one
IP_ADDRESS_FAMILY    : Which address of a NIC to listen at: 4 or 6 (4)
TB_FORCE_SINGLE_POD  : Take all ranks to be on one GPU fabric

[Ranks; mpirun, srun and torchrun set their own]
TB_NUM_RANKS         : How many processes there are
TB_RANK              : Which this is (0)
TB_MASTER_ADDR       : Where rank 0 listens
TB_MASTER_IFACE      : Or the interface that it listens on
TB_MASTER_PORT       : Its port (29500)
TB_SECRET            : What ranks know each other by (~/.seamweld/bandwidth.key)
TB_JOIN_TIMEOUT      : Seconds to wait for them (60)
TB_SINGLE_LOG        : Only rank 0 prints

[Debugging]
TB_DUMP_CFG_FILE     : Saves the Tests as a config
TB_DUMP_LINES        : Shows the first lines that FILL_COMPRESS makes
TB_PAUSE             : Waits for Enter, so that a debugger can attach

A preset lists its own variables when it runs.";

pub(super) fn grammar(session: &mut Session) -> Result<()> {
    session.line(format!("{USAGE}\n{GRAMMAR}"));
    Ok(())
}

pub(super) fn variables(session: &mut Session) -> Result<()> {
    Sweeps::read(&mut session.variables)?;
    output::variables(session);
    session.line(OTHERS);
    Ok(())
}
