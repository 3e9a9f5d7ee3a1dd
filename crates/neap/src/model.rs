//! A loaded model, and what it says about itself.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use neap_denoise::DecoderKind;
use neap_engine::{Engine, Logits, LogitsRequest, Memory, Prefilled};
use neap_experts::{Counters, ExpertStore, Plan, Residency};
use neap_ir::{OpProfile, Precision};
use neap_llada2::{Checkpoint, Config, Release, SpecialTokens};
use neap_text::{ChatTemplate, Tokenizer};

use crate::device::InUse;
use crate::text::Text;
use crate::{Builder, Device, Error, Prompt, Result};

/// A model that is ready to run. Clones share it, and any number of threads may use it: their steps take turns.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub checkpoint: Checkpoint,
    pub engine: Engine,
    pub text: Text,
    /// Logits need none, and a request may bring its own, so their absence is not an error at load.
    pub special: Result<SpecialTokens, String>,
    pub layers: usize,
    pub device: InUse,
}

impl Model {
    /// Loads the model at `path` with a [`Builder`]'s defaults.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Builder::from_path(path).load()
    }

    /// The network's logits for each of `requests`, from one pass.
    pub fn logits(&self, requests: &[LogitsRequest]) -> Result<Vec<Logits>> {
        Ok(self.0.engine.logits(requests)?)
    }

    /// Caches the whole blocks `prefix`, so that blocks of the caller's choice can be run after it.
    pub fn prefill(&self, prefix: &[u32], block_length: usize) -> Result<Prefilled> {
        Ok(self.0.engine.prefill(prefix, block_length)?)
    }

    /// The token ids that the model is given for `prompt`.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        self.0.text.encode(prompt, &[])
    }

    /// The tokenizer, if the checkpoint has one.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.0.text.tokenizer()
    }

    /// The chat template.
    pub fn chat_template(&self) -> Result<&ChatTemplate> {
        self.0.text.template()
    }

    /// The checkpoint's mask, end and editing tokens.
    pub fn special_tokens(&self) -> Result<&SpecialTokens> {
        self.0.special.as_ref().map_err(|reason| Error::SpecialTokens(reason.clone()))
    }

    /// The decoder that the checkpoint was trained for.
    pub fn decoder(&self) -> DecoderKind {
        match self.0.checkpoint.release() {
            Release::V2_0 => DecoderKind::Fill,
            Release::V2_1 => DecoderKind::Edit,
            Release::V2_2 => DecoderKind::InsertDelete,
        }
    }

    /// The files that it runs from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.0.checkpoint
    }

    /// The network as the checkpoint describes it.
    pub fn config(&self) -> &Config {
        self.0.checkpoint.config()
    }

    /// How many of its layers run.
    pub fn layers(&self) -> usize {
        self.0.layers
    }

    /// The most tokens in a prompt and its answer together.
    pub fn context(&self) -> usize {
        self.0.engine.options().context
    }

    /// The arithmetic in use.
    pub fn precision(&self) -> Precision {
        self.0.engine.options().compile.precision
    }

    /// The device in use, which is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.0.device.device
    }

    /// The device in words, such as `CPU (AVX2, 8 threads)`.
    pub fn device_description(&self) -> &str {
        &self.0.device.description
    }

    /// What a user should be told about the choice of device: why a GPU was passed over, that it is only software, or
    /// that a setting has no effect on it.
    pub fn device_notices(&self) -> &[String] {
        &self.0.device.notices
    }

    /// The routed experts' store, which also resets the counters and traces the routing.
    pub fn experts(&self) -> &ExpertStore {
        &self.0.device.experts
    }

    /// How memory is divided among the GPU, RAM and the file, with the policy and its refresh interval.
    pub fn plan(&self) -> &Plan {
        self.experts().plan()
    }

    /// Where experts have run and what moving them has cost, over all requests. It doesn't wait for a pass.
    pub fn offload_stats(&self) -> Counters {
        self.experts().stats()
    }

    /// Which experts of each routed layer are on the GPU and in RAM. It doesn't wait for a pass.
    pub fn residency(&self) -> Residency {
        self.experts().residency()
    }

    /// The bytes held beside the weights.
    pub fn memory(&self) -> Memory {
        self.0.engine.memory()
    }

    /// The bytes of KV cache that each token takes.
    pub fn cache_bytes_per_token(&self) -> usize {
        self.0.engine.cache_bytes_per_token()
    }

    /// Forgets the prefixes that finished requests left for reuse.
    pub fn clear_prefix_cache(&self) {
        self.0.engine.clear_prefix_cache();
    }

    /// What each kind of op has cost since the last call. It is empty without [`Builder::profile`].
    pub fn take_profile(&self) -> Vec<OpProfile> {
        self.0.engine.take_profile()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.checkpoint().weights().path();
        f.debug_struct("Model").field("path", &path).field("device", &self.device_description()).finish_non_exhaustive()
    }
}
