//! Files mapped into memory, so that weights are read where they lie. All of this crate's `unsafe`
//! is here.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};

use crate::{Error, Result, ensure};

/// A read-only mapping of a whole file. Clones share it.
///
/// The file may be replaced or deleted while it is mapped, but must not be changed in place.
#[derive(Clone, Debug)]
pub struct MappedFile(Arc<Mmap>);

impl MappedFile {
    /// Maps the regular file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::map(path).map_err(|cause| Error::unreadable(path, &cause))
    }

    /// The file's contents. They keep the mapping alive.
    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    fn map(path: &Path) -> io::Result<Self> {
        // Opening a named pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        // SAFETY: the mapping is only read, and this type's contract is that nobody changes the file.
        Ok(Self(Arc::new(unsafe { Mmap::map(&File::open(path)?) }?)))
    }

    /// Drops the resident pages of `part`, if it lies in this mapping.
    pub(crate) fn release(&self, part: &[u8]) {
        let (whole, range) = (self.0.as_ptr_range(), part.as_ptr_range());
        if part.is_empty() || range.start < whole.start || whole.end < range.end {
            return;
        }
        let offset = range.start.addr() - whole.start.addr();
        // SAFETY: the range is inside a read-only file mapping, whose pages come back unchanged when
        // they are next read. If the advice fails they merely stay resident.
        let _ =
            unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, part.len()) };
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Refuses the small text file that Git leaves in place of a large one.
pub fn refuse_lfs_pointer(bytes: &[u8]) -> Result<()> {
    ensure!(
        !bytes.starts_with(b"version https://git-lfs.github.com/spec/"),
        "this is a Git LFS pointer and not the file itself; fetch that with `git lfs pull`"
    );
    Ok(())
}
