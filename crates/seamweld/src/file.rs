//! Writing a file so that a failure loses nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use seamweld_graph::ErrorKind;

use crate::Result;

/// Gives `path` the contents that `write` produces, or on any failure leaves it as it was.
///
/// A link is followed, and a file that exists keeps its permissions. A device or a pipe is written directly.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    replace(path, write).map_err(|cause| {
        seamweld_graph::Error::new(
            ErrorKind::Io(cause.kind()),
            format!("cannot write {}: {cause}", path.display()),
        )
        .into()
    })
}

fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        writer.flush()
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return fill(&File::create(path)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    let draft = tempfile::Builder::new()
        .prefix(".seamweld-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder);
    // The draft's random name would only confuse.
    let draft = draft.map_err(|cause| match cause.kind() {
        kind @ io::ErrorKind::NotFound => io::Error::new(kind, "its folder does not exist"),
        kind => kind.into(),
    })?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
