//! The tensors in a model's safetensors files, which stay mapped.

use std::collections::BTreeMap;

use safetensors::{Dtype, SafeTensors};
use seamweld::graph::{self, MappedFile, refuse_lfs_pointer};
use seamweld::{DType, Result, Tensor};

use crate::source::Source;

pub(crate) struct Weights(BTreeMap<String, Result<Tensor, Dtype>>);

impl Weights {
    pub fn open(source: &Source) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for shard in source.shards()? {
            let file = MappedFile::open(&source.folder().join(&shard))?;
            let bytes = file.bytes();
            refuse_lfs_pointer(&bytes).map_err(|cause| source.invalid(&shard, cause))?;
            let damaged = |cause| {
                source.invalid(
                    &shard,
                    format!("this is not a safetensors file, or it is truncated ({cause})"),
                )
            };
            for (name, view) in SafeTensors::deserialize(&bytes).map_err(damaged)?.iter() {
                let dtype = match view.dtype() {
                    Dtype::F32 => Ok(DType::F32),
                    Dtype::F16 => Ok(DType::F16),
                    Dtype::BF16 => Ok(DType::BF16),
                    other => Err(other),
                };
                let tensor = match dtype {
                    Ok(dtype) => {
                        Ok(Tensor::new(dtype, view.shape().to_vec(), bytes.slice_ref(view.data()))?
                            .mapped_from(&file))
                    }
                    Err(other) => Err(other),
                };
                // A model with a head keeps the rest of its weights under one of these.
                let name = name
                    .strip_prefix("model.")
                    .or(name.strip_prefix("transformer."))
                    .unwrap_or(name);
                tensors.insert(name.to_owned(), tensor);
            }
        }
        Ok(Self(tensors))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get(&self, name: &str, shape: &[usize]) -> graph::Result<Tensor> {
        match self.0.get(name) {
            Some(Ok(tensor)) if tensor.shape() == shape => Ok(tensor.clone()),
            Some(Ok(tensor)) => Err(graph::Error::invalid(format!(
                "the weight {name} is {tensor:?}, but the configuration implies {shape:?}"
            ))),
            Some(Err(dtype)) => Err(graph::Error::unsupported(format!(
                "the weight {name} has the type {dtype}, which is not supported"
            ))),
            None => Err(graph::Error::invalid(format!("the weights lack {name}"))),
        }
    }

    /// Each tensor's name and first and last bytes, which tell one model from another without reading it all.
    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        const SAMPLE: usize = 4096;
        self.0.iter().flat_map(|(name, tensor)| {
            let bytes = tensor.as_ref().map_or(&[][..], Tensor::bytes);
            let len = bytes.len().min(SAMPLE);
            [name.as_bytes(), &bytes[..len], &bytes[bytes.len() - len..]]
        })
    }

    /// Whether the file's own type is `bf16`.
    pub fn are_bf16(&self) -> bool {
        self.0
            .values()
            .flatten()
            .max_by_key(|tensor| tensor.len())
            .is_some_and(|largest| largest.dtype() == DType::BF16)
    }
}
