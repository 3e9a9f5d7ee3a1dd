//! Opening a checkpoint.

use std::path::Path;

use neap_quant::HostTensor;
use neap_weights::{Bytes, Weights};

use crate::config::Source;
use crate::config::keys::NAME;
use crate::object::Object;
use crate::tensors::Role;
use crate::{Config, Error, Format, Release, Result};

/// An LLaDA2 model's files. Opening reads the config and headers, and each method reads only what it needs.
#[derive(Debug)]
pub struct Checkpoint {
    weights: Weights,
    format: Format,
    config: Config,
    release: Release,
    name: Option<String>,
}

impl Checkpoint {
    /// Opens a GGUF file (any part, if it is split), or a folder given by its own path or that of any file in it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_weights(Weights::open(path)?)
    }

    /// Opens files held in memory, under the names that they would have in a folder.
    pub fn from_files(files: impl IntoIterator<Item = (impl Into<String>, impl Into<Bytes>)>) -> Result<Self> {
        Self::from_weights(Weights::from_files(files)?)
    }

    /// Takes tensors under the publisher's names, such as `model.layers.1.mlp.experts.0.up_proj.weight`, in any type.
    pub fn from_tensors(config: Config, tensors: impl IntoIterator<Item = (String, HostTensor)>) -> Result<Self> {
        let weights = Weights::from_tensors(tensors);
        let source = Source::json(weights.path().into(), Object::default());
        config.check(&source)?;
        let release = Release::detect(&config, &source, &weights)?;
        Ok(Self { weights, format: Format::Safetensors, config, release, name: None })
    }

    fn from_weights(weights: Weights) -> Result<Self> {
        let (source, mut config, format);
        if let Some(metadata) = weights.metadata() {
            source = Source::gguf(weights.path(), metadata);
            (config, format) = Config::read_gguf(&source, &weights)?;
        } else {
            let path = weights.folder().path().join("config.json");
            let missing = || Error::invalid(&path, "it is missing, and safetensors weights need it");
            let object = weights.folder().json("config.json")?.ok_or_else(missing)?;
            source = Source::json(path, object);
            (config, format) = (Config::read_json(&source)?, Format::Safetensors);
            // The publisher's code adds a stored bias whatever the config says.
            if let Some(moe) = &mut config.moe {
                moe.bias = moe.bias || Role::RouterBias.is_in_any_layer(format, &weights);
            }
        }
        let (release, name) = (Release::detect(&config, &source, &weights)?, source.get(NAME)?);
        Ok(Self { weights, format, config, release, name })
    }

    /// The network.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The release, which picks the decoder.
    pub fn release(&self) -> Release {
        self.release
    }

    /// How its tensors are laid out.
    pub(crate) fn format(&self) -> Format {
        self.format
    }

    /// The name in its config or metadata, if there is one. It is the file's own text, and may hold any character.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The GGUF file, or the folder with the JSON files.
    pub fn path(&self) -> &Path {
        if self.weights.metadata().is_some() { self.weights.path() } else { self.weights.folder().path() }
    }

    /// The files and tensors underneath.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// How many layers "the first `wanted`" are, where `None` is all.
    pub(crate) fn layer_count(&self, wanted: Option<usize>) -> Result<usize> {
        let layers = self.config.layers;
        let wanted = wanted.unwrap_or(layers);
        if (1..=layers).contains(&wanted) { Ok(wanted) } else { Err(Error::Layers { wanted, layers }) }
    }
}
