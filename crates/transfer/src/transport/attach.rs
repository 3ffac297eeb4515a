//! Cross-memory attach: the kernel copies between this process's memory and another's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{io, slice};

use smallvec::SmallVec;

use super::{Direction, Work};
use crate::batch::{LONGEST_PIECE, Piece};
use crate::copy::Crew;
use crate::error::Result;
use crate::gpu::Stage;
use crate::wire::MAX_PAYLOAD;

/// Up to this many bytes come half a microsecond sooner from a process's file than by the system call, which looks the
/// process up each time. More are slower, since the kernel copies them twice.
const FEW_BYTES: usize = 4096;

/// A process that the system lets us attach to.
pub struct Process {
    id: libc::pid_t,
    memory: Option<File>,
}

impl Process {
    /// Attaches to process `id`, if that is allowed and it has `mark` at `address`.
    pub fn attach(id: libc::pid_t, address: usize, mark: u64) -> Option<Self> {
        let (mut process, mut found) = (Self { id, memory: None }, 0_u64);
        let [here, there] = [&raw mut found as usize, address].map(|start| [range(start, 8)]);
        // SAFETY: our range is `found`.
        unsafe { process.copy(&here, &there, Direction::Read) }.ok().filter(|()| found == mark)?;
        // `/proc` may be that of another PID namespace.
        let has_mark = |file: &File| {
            let mut found = [0; 8];
            file.read_exact_at(&mut found, address as u64).is_ok() && found == mark.to_ne_bytes()
        };
        process.memory = File::open(format!("/proc/{id}/mem")).ok().filter(has_mark);
        Some(process)
    }

    /// # Safety
    /// The batch's remote regions must be host memory of this process, and stay there.
    pub unsafe fn carry(&self, work: &Work, crew: &Crew) -> Result<()> {
        let (batch, direction, len) = (work.batch, work.direction, |it: &Piece| it.len);
        let start = |it: &Piece| {
            batch.remotes.regions[it.region as usize].info.address.wrapping_add(it.offset)
        };
        let theirs = |tile: &[Piece]| -> SmallVec<[_; 2]> {
            tile.iter().map(|it| range(start(it), it.len)).collect()
        };
        let Some(card) = batch.card() else {
            if let ([only], Direction::Read, Some(file)) =
                (&batch.pieces[..], direction, &self.memory)
                && only.len <= FEW_BYTES
            {
                // SAFETY: `work` pins our side and found it writable. It is only copied into.
                let ours = unsafe { slice::from_raw_parts_mut(only.local as *mut u8, only.len) };
                // A failure is repeated by the system call, which tells its cause.
                if file.read_exact_at(ours, start(only) as u64).is_ok() {
                    return Ok(());
                }
            }
            return crew.spread(&batch.pieces, len, LONGEST_PIECE, |tile| {
                let ours: SmallVec<[_; 2]> =
                    tile.iter().map(|it| range(it.local, it.len)).collect();
                // SAFETY: `work` pins our side.
                unsafe { self.copy(&ours, &theirs(tile), direction) }
            });
        };
        let spots = work.spots(None);
        crew.spread(&batch.pieces, len, MAX_PAYLOAD, |tile| {
            let (mut stage, ours) =
                (Stage::new(card)?, tile.iter().map(|it| (it.here(&spots), it.len)));
            let bytes = stage.bytes(tile.iter().map(len).sum());
            let staged = [range(bytes.as_mut_ptr() as usize, bytes.len())];
            // SAFETY: `work` pins our side, and the stage outlives the copy.
            unsafe {
                if direction == Direction::Write {
                    stage.gather(ours)?;
                    return self.copy(&staged, &theirs(tile), direction);
                }
                self.copy(&staged, &theirs(tile), direction).and_then(|()| stage.scatter(ours))
            }
        })
    }

    /// # Safety
    /// Our ranges must be valid. The kernel checks theirs.
    unsafe fn copy(
        &self,
        ours: &[libc::iovec],
        theirs: &[libc::iovec],
        direction: Direction,
    ) -> Result<()> {
        let call = match direction {
            Direction::Read => libc::process_vm_readv,
            Direction::Write => libc::process_vm_writev,
        };
        // SAFETY: the caller's promise, and each list is given with its length.
        let copied = unsafe {
            call(self.id, ours.as_ptr(), ours.len() as _, theirs.as_ptr(), theirs.len() as _, 0)
        };
        match usize::try_from(copied) {
            Ok(copied) if copied == ours.iter().map(|range| range.iov_len).sum() => Ok(()),
            Ok(_) => Err(rustix::io::Errno::FAULT.into()),
            Err(_) => Err(io::Error::last_os_error().into()),
        }
    }
}

fn range(start: usize, iov_len: usize) -> libc::iovec {
    libc::iovec { iov_base: start as _, iov_len }
}
