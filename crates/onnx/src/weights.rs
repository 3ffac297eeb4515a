//! Tensors in a model's file or beside it.
//!
//! External data is read only from the model's folder and below, after following links. The one
//! exception is the `blobs` folder of the Hugging Face cache entry that the model is in.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use seamweld_graph::{DType, Error, MappedFile, Result, Tensor, ensure, refuse_lfs_pointer};

use crate::proto::{self, text};

/// Where a model's tensors are.
#[derive(Default)]
pub(crate) struct Weights {
    /// The model's own file and its folder, unless it was given as bytes.
    home: Option<(MappedFile, PathBuf)>,
    external: HashMap<String, MappedFile>,
}

impl Weights {
    /// The tensors of the model at `path`, which is mapped as `file`.
    pub fn beside(path: &Path, file: MappedFile) -> Self {
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        Self { home: Some((file, folder)), external: HashMap::new() }
    }

    pub fn tensor(&mut self, tensor: &proto::Tensor) -> Result<Tensor> {
        let dtype = element_type(tensor.data_type.into())?;
        let shape: Vec<usize> = (tensor.dims.iter().map(|&length| usize::try_from(length)))
            .collect::<Result<_, _>>()
            .map_err(|_| {
                Error::invalid(format!("the shape {:?} has a negative size", tensor.dims))
            })?;
        if tensor.data_location == proto::Tensor::EXTERNAL {
            return self.external_tensor(&tensor.external_data, dtype, shape);
        }
        if !tensor.raw_data.is_empty() {
            let shared = Tensor::new(dtype, shape, tensor.raw_data.clone())?;
            return Ok(self.home.iter().fold(shared, |shared, (file, _)| shared.mapped_from(file)));
        }
        let listed = match dtype {
            DType::F32 => Tensor::from_slice(&[tensor.float_data.len()], &tensor.float_data),
            DType::F64 => Tensor::from_slice(&[tensor.double_data.len()], &tensor.double_data),
            DType::I64 => Tensor::from_slice(&[tensor.int64_data.len()], &tensor.int64_data),
            DType::U32 | DType::U64 => Tensor::from_bits(
                dtype,
                &[tensor.uint64_data.len()],
                tensor.uint64_data.iter().copied(),
            ),
            _ => {
                let bits = tensor.int32_data.iter().map(|&element| element as u64);
                Tensor::from_bits(dtype, &[bits.len()], bits)
            }
        };
        listed?.reshaped(shape)
    }

    fn external_tensor(
        &mut self,
        entries: &[proto::Entry],
        dtype: DType,
        shape: Vec<usize>,
    ) -> Result<Tensor> {
        let entry = |key: &str| {
            entries.iter().find(|entry| entry.key == key).map(|entry| text(&entry.value))
        };
        let number = |key: &str| {
            let invalid =
                |_| Error::invalid(format!("the {key} of its external data is not a number"));
            entry(key).map(|value| value.parse::<usize>().map_err(invalid)).transpose()
        };
        let location =
            entry("location").ok_or_else(|| Error::invalid("its external data has no location"))?;
        if !self.external.contains_key(&*location) {
            let file = self.map(Path::new(&*location));
            let file =
                file.map_err(|error| error.within(format_args!("external data '{location}'")))?;
            self.external.insert(location.to_string(), file);
        }
        let (file, start) = (&self.external[&*location], number("offset")?.unwrap_or(0));
        let needed =
            shape.iter().fold(dtype.bytes(), |bytes, &length| bytes.saturating_mul(length));
        // Some writers give a length of 0 to mean that there is none.
        let length = number("length")?.filter(|&length| length > 0).unwrap_or(needed);
        let (bytes, end): (Bytes, _) = (file.bytes(), start.saturating_add(length));
        ensure!(
            end <= bytes.len(),
            "external data '{location}' is truncated: it has {} bytes, and {end} are needed",
            bytes.len()
        );
        Ok(Tensor::new(dtype, shape, bytes.slice(start..end))?.mapped_from(file))
    }

    fn map(&self, location: &Path) -> Result<MappedFile> {
        let Some((_, folder)) = &self.home else {
            return Err(Error::invalid("a model with external data must be opened by its path"));
        };
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(location.components().all(descends), "the path leaves the model's folder");
        let resolve =
            |path: &Path| path.canonicalize().map_err(|cause| Error::unreadable(path, &cause));
        let folder = resolve(folder)?;
        let path = resolve(&folder.join(location))?;
        let allowed = path.starts_with(&folder)
            || cache_blobs(&folder).is_some_and(|blobs| path.starts_with(blobs));
        ensure!(allowed, "it is a link that leaves the model's folder");
        let file = MappedFile::open(&path)?;
        refuse_lfs_pointer(file.as_ref())?;
        Ok(file)
    }
}

/// `models--NAME/blobs`, if `folder` is `models--NAME/snapshots/REVISION` or lies below it.
fn cache_blobs(folder: &Path) -> Option<PathBuf> {
    let snapshots = folder.ancestors().skip(1).filter(|ancestor| ancestor.ends_with("snapshots"));
    let is_entry = |entry: &&Path| {
        entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"models--"))
    };
    Some(snapshots.filter_map(Path::parent).find(is_entry)?.join("blobs"))
}

/// The element type with this number in the standard.
pub(crate) fn element_type(code: i64) -> Result<DType> {
    let name = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        8 => "strings",
        14 | 15 => "complex numbers",
        17..=20 | 23 | 24 | 27 | 28 => "floats of 8 bits or fewer",
        21 | 22 | 25 | 26 => "integers of fewer than 8 bits",
        _ => return Err(Error::invalid(format!("{code} is not an element type"))),
    };
    Err(Error::unsupported(format!("tensors of {name} are not supported")))
}
