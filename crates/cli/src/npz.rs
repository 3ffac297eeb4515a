//! NumPy's `.npz` files: zip archives with an `.npy` file for each array.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{NpyHeader, Order};
use seamweld::{Bytes, DType, Recycled, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// NumPy's name for a type, without the byte order. It has no bf16, and saves that of `ml_dtypes` as two raw bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::BF16 => 'V',
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.bytes())
}

/// The arrays in a file, by name.
pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let read_all = || {
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))
            .context("it is not an .npz file, as numpy.savez writes")?;
        let count = archive.len();
        let read_entry = |index| {
            let entry = archive.by_index(index)?;
            let name = entry.name()?;
            let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
            let size = entry.size();
            let tensor = read_array(entry, size).with_context(|| format!("array '{name}'"))?;
            Ok((name, tensor))
        };
        (0..count).map(read_entry).collect::<Result<_>>()
    };
    read_all().with_context(|| format!("cannot read {}", path.display()))
}

fn read_array(mut file: impl Read, file_size: u64) -> Result<Tensor> {
    let header = read_header(&mut file)?;
    let description = header.dtype().descr();
    let (order, code) = description.trim_matches('\'').split_at_checked(1).unwrap_or_default();
    let dtype = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code);
    let dtype = dtype
        .with_context(|| format!("its type {description} is not a float, an integer or a bool"))?;
    let shape: Vec<usize> = header.shape().iter().map(|&length| length as usize).collect();
    let bytes = shape.iter().fold(dtype.bytes(), |bytes, &length| bytes.saturating_mul(length));
    ensure!(bytes as u64 <= file_size, "it is too short for {dtype}{shape:?}");

    let mut memory = Recycled::new(bytes)?;
    file.read_exact(&mut memory)?;
    // Reaching the end is what makes the archive check its checksum.
    ensure!(file.read(&mut [0])? == 0, "it is too long for {dtype}{shape:?}");
    if order == ">" {
        memory.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    let tensor = Tensor::new(dtype, shape, Bytes::from_owner(memory))?;
    if header.order() == Order::C {
        return Ok(tensor);
    }
    let strides: Vec<usize> = header.strides().iter().map(|&stride| stride as usize).collect();
    Ok(Tensor::from_strided(dtype, tensor.shape(), &strides, tensor.bytes())?)
}

/// The library would allocate any length that a header claims, takes exponential time on nested brackets, and multiplies
/// lengths unchecked.
fn read_header(mut file: impl Read) -> Result<NpyHeader> {
    const MOST_BYTES: u32 = 10_000;
    const MOST_BRACKETS: usize = 8;
    let mut bytes = vec![0; 12];
    file.read_exact(&mut bytes)?;
    let (start, length) = match bytes[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => {
            (10, u16::from_le_bytes([a, b]).into())
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d] => {
            (12, u32::from_le_bytes([a, b, c, d]))
        }
        _ => bail!("it is not an .npy file"),
    };
    ensure!(length <= MOST_BYTES, "its header has {length} bytes, and the limit is {MOST_BYTES}");
    bytes.resize(start + length.max(2) as usize, 0);
    file.read_exact(&mut bytes[12..])?;
    let brackets = bytes[start..].iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= MOST_BRACKETS, "its type is not a float, an integer or a bool");
    let numbers = bytes[start..].split(|byte| !byte.is_ascii_digit());
    let mut factors = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
    let product = factors.try_fold(1_u64, |product, factor| product.checked_mul(factor.max(1)));
    ensure!(product.is_some(), "its shape is too large");
    Ok(NpyHeader::from_reader(&bytes[..])?)
}

/// Writes the arrays uncompressed, as `numpy.savez` does.
pub fn write<'a>(
    mut file: impl Write,
    arrays: impl Iterator<Item = (&'a str, &'a Tensor)>,
) -> io::Result<()> {
    // Built in memory, because the archive must seek, which a pipe cannot.
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in arrays {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(true);
        archive.start_file(format!("{name}.npy"), options)?;
        let lengths: String = tensor.shape().iter().map(|length| format!("{length},")).collect();
        let header = format!(
            "{{'descr': '<{}', 'fortran_order': False, 'shape': ({lengths})}}",
            type_code(tensor.dtype())
        );
        // The format wants the elements to start at a multiple of 64, after 10 bytes, the header and a line break.
        let width = (header.len() + 11).next_multiple_of(64) - 11;
        archive.write_all(b"\x93NUMPY\x01\x00")?;
        archive.write_all(&(width as u16 + 1).to_le_bytes())?;
        writeln!(archive, "{header:width$}")?;
        archive.write_all(tensor.bytes())?;
    }
    file.write_all(archive.finish()?.get_ref())
}
