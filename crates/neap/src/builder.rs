//! Loading a model.

use std::path::Path;
use std::sync::Arc;

use neap_engine::{Engine, EngineOptions};
use neap_ir::Precision;
use neap_llada2::{Bytes, Checkpoint, Config};
use neap_quant::HostTensor;

use crate::model::Loaded;
use crate::text::Text;
use crate::{Device, Error, Model, Result};

/// Positions are rotated in f32, which tells whole numbers apart only this far.
const LONGEST_CONTEXT: usize = 1 << f32::MANTISSA_DIGITS;

/// A checkpoint, and how to run it. A fault in either is reported by [`load`](Self::load).
#[derive(Debug)]
#[must_use = "a builder does nothing until it is loaded"]
pub struct Builder {
    checkpoint: neap_llada2::Result<Checkpoint>,
    device: Device,
    threads: Option<usize>,
    context: Option<usize>,
    max_layers: Option<usize>,
    engine: EngineOptions,
}

impl Builder {
    /// From a GGUF file, or a safetensors folder given by its own path or that of any file in it.
    pub fn from_path(path: impl AsRef<Path>) -> Self {
        Self::new(Checkpoint::open(path))
    }

    /// From a path, or else a name on Hugging Face such as `inclusionAI/LLaDA2.1-mini` or `owner/repo:Q4_K_M`. It
    /// downloads what the cache lacks before it returns. [`Hub`](neap_hub::Hub) does so with progress reports.
    #[cfg(feature = "hub")]
    pub fn from_name(model: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::from_path(neap_hub::Hub::locate(model, |_| {})?))
    }

    /// From files held in memory, under the names that they would have in a folder.
    pub fn from_files(files: impl IntoIterator<Item = (impl Into<String>, impl Into<Bytes>)>) -> Self {
        Self::new(Checkpoint::from_files(files))
    }

    /// From a config and tensors under the publisher's names. Such a model has no tokenizer.
    pub fn from_tensors(config: Config, tensors: impl IntoIterator<Item = (String, HostTensor)>) -> Self {
        Self::new(Checkpoint::from_tensors(config, tensors))
    }

    /// From a checkpoint that is already open.
    pub fn from_checkpoint(checkpoint: Checkpoint) -> Self {
        Self::new(Ok(checkpoint))
    }

    fn new(checkpoint: neap_llada2::Result<Checkpoint>) -> Self {
        let engine = EngineOptions::new(LONGEST_CONTEXT);
        Self { checkpoint, device: Device::Auto, threads: None, context: None, max_layers: None, engine }
    }

    /// Where to run. Default: [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// How many threads the model's own pool has. Default: one for each physical core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most tokens in a prompt and its answer together. Default: the model's own, past which its answers decay.
    /// It costs nothing until it is used.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Runs at most the first `layers` layers, and touches no other layer's tensors.
    pub fn max_layers(self, layers: usize) -> Self {
        Self { max_layers: Some(layers), ..self }
    }

    /// The arithmetic. [`Precision::Exact`] keeps activations and the cache in f32, whatever the weights' types.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.engine.compile.precision = precision;
        self
    }

    /// Whether each op is timed, for [`Model::take_profile`].
    pub fn profile(mut self, profile: bool) -> Self {
        self.engine.compile.profile = profile;
        self
    }

    /// The most prompt rows in one pass, which bounds working memory. Default: 512.
    pub fn prefill_chunk(mut self, rows: usize) -> Self {
        self.engine.prefill_chunk = rows;
        self
    }

    /// How far the cache grows to keep finished requests' prefixes for reuse. Default: 4,096. 0 turns reuse off.
    pub fn prefix_cache_tokens(mut self, tokens: usize) -> Self {
        self.engine.prefix_cache_tokens = tokens;
        self
    }

    /// Checks the checkpoint and prepares it to run.
    pub fn load(self) -> Result<Model> {
        check("context", self.context, LONGEST_CONTEXT)?;
        check("prefill_chunk", Some(self.engine.prefill_chunk), usize::MAX)?;
        let checkpoint = self.checkpoint?;
        let config = checkpoint.config();
        let layers = self.max_layers.map_or(config.layers, |most| most.min(config.layers));
        let graph = checkpoint.graph(Some(layers))?;
        let text = Text::read(&checkpoint)?;

        let options = EngineOptions {
            context: self.context.unwrap_or(config.context.min(LONGEST_CONTEXT)),
            pickable_ids: text.tokenizer().map_or(u32::MAX, |tokenizer| tokenizer.id_count() as u32),
            ..self.engine
        };
        let (engine, device) = self.device.start(self.threads, |backend| Engine::new(backend, &graph, options))?;
        let special = checkpoint.special_tokens().map_err(|error| error.to_string());
        Ok(Model(Arc::new(Loaded { checkpoint, engine, text, special, layers, device })))
    }
}

fn check(name: &str, value: Option<usize>, most: usize) -> Result<()> {
    match value {
        Some(0) => Err(Error::Setting(format!("{name} is 0, but must be at least 1"))),
        Some(value) if value > most => Err(Error::Setting(format!("{name} is {value}, but must be at most {most}"))),
        _ => Ok(()),
    }
}
