//! The files of a model.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use seamweld::graph::{self, ErrorKind};
use seamweld::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::hub::{Hub, Progress};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// A folder that holds a model, as transformers saves one.
#[derive(Clone, Debug)]
pub struct Source {
    folder: PathBuf,
}

impl Source {
    /// A folder, or else a name on the Hugging Face Hub at a branch, tag or commit. What the standard cache lacks
    /// is downloaded into it. An error from `progress` stops that.
    pub fn find(
        name: &str,
        revision: &str,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { folder: name.into() });
        }
        let hub = Hub::open(name, revision, progress)?;
        let source = Self { folder: hub.snapshot() };
        // An unsupported model is refused before its weights are fetched.
        hub.fetch(CONFIG)?;
        crate::config::Config::read(&source)?;
        for file in [GENERATION, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE] {
            hub.fetch(file)?;
        }
        if !hub.fetch(WEIGHTS)? && hub.fetch(INDEX)? {
            source.shards()?.iter().try_for_each(|shard| hub.fetch(shard).map(drop))?;
        }
        Ok(source)
    }

    /// Where the files are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The names of the files of weights.
    pub(crate) fn shards(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let index =
            if self.folder.join(WEIGHTS).exists() { None } else { self.json::<Index>(INDEX)? };
        let shards = index.map_or([WEIGHTS.into()].into(), |index| {
            BTreeSet::from_iter(index.weight_map.into_values())
        });
        match shards
            .iter()
            .find(|shard| Path::new(shard).file_name().is_none_or(|name| name != shard.as_str()))
        {
            Some(shard) => {
                Err(self.invalid(INDEX, format!("'{shard}' is not a file in the model's folder")))
            }
            None => Ok(shards),
        }
    }

    /// A file's text, if there is such a file.
    pub(crate) fn text(&self, file: &str) -> Result<Option<String>> {
        let path = self.folder.join(file);
        let most_mib = match file {
            TOKENIZER => 256,
            INDEX => 64,
            _ => 16,
        };
        let (most, mut text) = (most_mib << 20, String::new());
        match File::open(&path).and_then(|own| own.take(most + 1).read_to_string(&mut text)) {
            Ok(length) if length as u64 > most => {
                Err(self.invalid(file, format!("it is over the limit of {most_mib} MiB")))
            }
            Ok(_) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(graph::Error::unreadable(&path, &cause).into()),
        }
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let parse =
            |text: String| serde_json::from_str(&text).map_err(|cause| self.invalid(file, cause));
        self.text(file)?.map(parse).transpose()
    }

    pub(crate) fn invalid(&self, file: &str, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {cause}", self.folder.join(file).display()))
    }

    pub(crate) fn missing(&self, file: &str) -> Error {
        let message = format!("{} has no {file}", self.folder.display());
        graph::Error::new(ErrorKind::Io(std::io::ErrorKind::NotFound), message).into()
    }
}
