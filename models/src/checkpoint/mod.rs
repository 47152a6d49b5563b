//! A model's files, as transformers saves them, from a folder or from the Hugging Face hub.

mod hub;
mod tensors;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use hub::Hub;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use tensors::{Precision, Tensors};
use tokenizers::Tokenizer;

/// Where a model's files are.
#[derive(Debug)]
pub struct Checkpoint {
    name: String,
    /// Given unless the name is a folder's.
    hub: Option<Hub>,
}

impl Checkpoint {
    /// `name` is a folder, or else an id on the hub. Files of those are downloaded when first needed, to the hub's usual cache.
    pub fn open(name: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { name: name.into(), hub: None });
        }
        let is_id = matches!(name.split('/').count(), 1 | 2)
            && name.split('/').all(|part| part.starts_with(char::is_alphanumeric))
            && !Path::new(name).exists();
        ensure!(is_id, "`{name}` is neither a folder nor an id such as HuggingFaceTB/SmolLM2-135M-Instruct");
        Ok(Self { name: name.into(), hub: Some(Hub::open(name)?) })
    }

    /// The path of a file that a checkpoint may lack.
    fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match &self.hub {
            Some(hub) => hub.find(file),
            None => Ok(Some(Path::new(&self.name).join(file)).filter(|path| path.exists())),
        }
    }

    fn path(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{} has no {file}", self.name))
    }

    /// The text of a file, if there is one.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        let read = |path| fs::read_to_string(path).with_context(|| format!("cannot read {file} of {}", self.name));
        Ok(self.find(file)?.map(read).transpose()?.map(|text| text.trim_start_matches('\u{feff}').into()))
    }

    /// The contents of a JSON file, if there is one.
    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let parsed = self.text(file)?.map(|text| serde_json::from_str(&text));
        parsed.transpose().with_context(|| format!("cannot read {file} of {}", self.name))
    }

    /// The model's configuration, if its architecture is this one.
    pub fn config<T: DeserializeOwned>(&self, architecture: &str) -> Result<T> {
        let config: Value = self.json("config.json")?.with_context(|| format!("{} has no config.json", self.name))?;
        let found = config["model_type"].as_str().unwrap_or("unknown");
        ensure!(found == architecture, "the architecture of {} is `{found}`, and not `{architecture}`", self.name);
        T::deserialize(config).with_context(|| format!("cannot read config.json of {}", self.name))
    }

    /// Its tokenizer.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        tokenizers::from_file(self.path("tokenizer.json")?)
            .map_err(|error| anyhow!("cannot read tokenizer.json of {}: {error}", self.name))
    }
}
