//! `.swm` files: a graph with its symbols, guards, metadata and weights. `docs/swm.md` is the
//! specification.
//!
//! A file holds no machine code, and loading builds its graph again through the checks that every
//! graph passes, so a file can do no more than a program that calls the builders.

mod decode;
mod encode;
mod message;

use std::io::{self, Write};
use std::path::Path;

use bytes::{Buf, Bytes};
use prost::Message;

use crate::{Error, ErrorKind, Graph, MappedFile, Result, Tensor, ensure};
pub use message::Kernel;

/// How every file begins. A transfer that changes line ends or drops the eighth bit spoils it.
pub const MAGIC: [u8; 8] = *b"\x89SWM\r\n\x1a\n";
/// The newest version of the format. A file without [`Extras`] is written in version 1.
pub const VERSION: u32 = 2;

const HEADER_BYTES: usize = 24;
/// Weights start at multiples of a cache line.
const ALIGNMENT: usize = 64;

/// What a file may hold beside its graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    /// The options that it was compiled with, each as `name=value`.
    pub options: Vec<String>,
    /// A kernel, which takes the place of the graph.
    pub kernel: Option<Kernel>,
}

/// Writes `graph`, its weights and `extras`.
pub fn save(graph: &Graph, extras: &Extras, writer: impl Write) -> Result<()> {
    graph.verify()?;
    if !graph.measurements().is_empty() {
        return Err(Error::unsupported(
            "a model whose shapes or branches depend on data cannot be saved",
        ));
    }
    let (description, weights) = encode::describe(graph);
    let Extras { options, kernel } = extras.clone();
    let description = message::Description { options, kernel, ..description }.encode_to_vec();
    message::DESCRIPTION.check(&description)?;
    let version = if *extras == Extras::default() { 1 } else { VERSION };
    write(version, &description, &weights, writer).map_err(|cause| {
        Error::new(ErrorKind::Io(cause.kind()), format!("cannot write the model: {cause}"))
    })
}

/// Maps and checks the file at `path`. The weights stay in the file.
pub fn load(path: &Path) -> Result<(Graph, Extras)> {
    let file = MappedFile::open(path)?;
    read(file.bytes(), Some(&file)).map_err(|error| error.within(path.display()))
}

/// Checks the contents of a file. The weights share `bytes`.
pub fn from_bytes(bytes: Bytes) -> Result<(Graph, Extras)> {
    read(bytes, None)
}

fn write(
    version: u32,
    description: &[u8],
    weights: &[Tensor],
    mut writer: impl Write,
) -> io::Result<()> {
    let checksum = crc32fast::hash(description).to_le_bytes();
    let length = (description.len() as u64).to_le_bytes();
    writer.write_all(
        &[&MAGIC[..], &version.to_le_bytes(), &checksum, &length, description].concat(),
    )?;
    let mut position = HEADER_BYTES + description.len();
    for tensor in weights {
        let start = position.next_multiple_of(ALIGNMENT);
        writer.write_all(&[0; ALIGNMENT][..start - position])?;
        writer.write_all(tensor.bytes())?;
        tensor.release_pages();
        position = start + tensor.bytes().len();
    }
    writer.flush()
}

fn read(bytes: Bytes, file: Option<&MappedFile>) -> Result<(Graph, Extras)> {
    crate::refuse_lfs_pointer(&bytes)?;
    ensure!(bytes.starts_with(&MAGIC), "this is not a .swm file");
    ensure!(bytes.len() >= HEADER_BYTES, "the file is truncated");
    let mut header = &bytes[MAGIC.len()..];
    let (version, checksum, length) =
        (header.get_u32_le(), header.get_u32_le(), header.get_u64_le());
    if !(1..=VERSION).contains(&version) {
        let message = format!(
            "the file has format version {version}, and this release reads up to {VERSION}"
        );
        return Err(Error::unsupported(message));
    }
    ensure!(length <= header.len() as u64, "the file is truncated");
    let description = &header[..length as usize];
    ensure!(
        crc32fast::hash(description) == checksum,
        "the file is damaged: its graph fails its checksum"
    );
    message::DESCRIPTION.check(description)?;
    let description = message::Description::decode(description)
        .map_err(|cause| Error::invalid(format!("the file is damaged: {cause}")))?;
    let start = (HEADER_BYTES + length as usize).next_multiple_of(ALIGNMENT).min(bytes.len());
    let graph = decode::rebuild(&description, bytes.slice(start..), file)?;
    Ok((graph, Extras { options: description.options, kernel: description.kernel }))
}
