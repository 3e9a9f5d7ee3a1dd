//! Loading a model.

use std::path::Path;
use std::sync::Arc;

use neap_engine::EngineOptions;
use neap_experts::{DeviceMemory, Machine, Options, Plan, Policy, available_ram};
use neap_ir::{Graph, Precision};
use neap_llada2::{Bytes, Checkpoint, Config};
use neap_quant::HostTensor;

use crate::model::Loaded;
use crate::placing::Placing;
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
    offload: Options,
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
        Self {
            checkpoint,
            device: Device::Auto,
            threads: None,
            context: None,
            max_layers: None,
            engine,
            offload: Options::default(),
        }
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
    /// Its cache grows with use, but is set aside in full when memory is divided. Under a budget, the default is at
    /// most 4,096.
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

    /// All the GPU memory to use, with no further reserve. Default: what is free, less the reserve.
    pub fn vram_budget(mut self, bytes: u64) -> Self {
        self.offload.vram_budget = Some(bytes);
        self
    }

    /// All the RAM to use. Experts that don't fit are read from the file. Default: what is available.
    pub fn ram_budget(mut self, bytes: u64) -> Self {
        self.offload.ram_budget = Some(bytes);
        self
    }

    /// How experts are chosen for a GPU that can't hold them all. Default: [`Policy::Adaptive`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.offload.policy = Some(policy);
        self
    }

    /// The most experts that a layer keeps on the GPU.
    pub fn max_gpu_experts_per_layer(mut self, experts: usize) -> Self {
        self.offload.max_gpu_experts_per_layer = Some(experts);
        self
    }

    /// The GiB of GPU memory to leave free, if that is more than a tenth of it. Default: 1.5.
    pub fn reserve_vram_gb(mut self, gibibytes: f64) -> Self {
        self.offload.reserve_vram_gb = Some(gibibytes);
        self
    }

    /// The refresh interval of [`Policy::Tide`]. Default: 4.
    pub fn jump_steps(mut self, steps: usize) -> Self {
        self.offload.jump_steps = Some(steps);
        self
    }

    /// Whether the offload statistics have times. Default: they do.
    pub fn offload_times(mut self, collect: bool) -> Self {
        self.offload.skip_times = !collect;
        self
    }

    /// Replaces all of the offload settings.
    pub fn offload(self, offload: Options) -> Self {
        Self { offload, ..self }
    }

    /// The memory that [`plan`](Self::plan) divides: this machine's, but as large as any budget that is set.
    pub fn machine(&self) -> Result<Machine> {
        let stand_in = self.offload.vram_budget.filter(|_| self.device != Device::Cpu);
        let stand_in = stand_in.map(|total| DeviceMemory { total, free: total, shares_ram: false });
        let own = self.device.memory().or_else(|error| stand_in.map(Some).ok_or(error))?;
        let device = own.filter(|own| stand_in.is_none_or(|stand_in| stand_in.free <= own.free)).or(stand_in);
        Ok(Machine { ram_available: available_ram().max(self.offload.ram_budget.unwrap_or(0)), device })
    }

    /// Where the weights would go, without loading any.
    pub fn plan(self) -> Result<Plan> {
        let machine = self.machine()?;
        self.plan_for(&machine)
    }

    /// Where the weights would go on `machine`, if they were in files there.
    pub fn plan_for(self, machine: &Machine) -> Result<Plan> {
        let Self { context, offload, .. } = self;
        let (checkpoint, graph, _, engine) = self.prepare()?;
        let placing =
            Placing { checkpoint: &checkpoint, graph: &graph, engine, has_own_context: context.is_some(), offload };
        Ok(placing.plan(machine, true)?.1)
    }

    /// Checks the checkpoint and prepares it to run.
    pub fn load(self) -> Result<Model> {
        let Self { device, threads, context, offload, .. } = self;
        let (checkpoint, graph, layers, mut engine) = self.prepare()?;
        let text = Text::read(&checkpoint)?;
        engine.pickable_ids = text.tokenizer().map_or(u32::MAX, |tokenizer| tokenizer.id_count() as u32);
        let placing =
            Placing { checkpoint: &checkpoint, graph: &graph, engine, has_own_context: context.is_some(), offload };
        let (engine, device) = device.start(threads, &placing)?;
        let special = checkpoint.special_tokens().map_err(|error| error.to_string());
        Ok(Model(Arc::new(Loaded { checkpoint, engine, text, special, layers, device })))
    }

    /// The checkpoint, its graph, the layers in that, and the engine's options.
    fn prepare(self) -> Result<(Checkpoint, Graph, usize, EngineOptions)> {
        check("context", self.context, LONGEST_CONTEXT)?;
        check("prefill_chunk", Some(self.engine.prefill_chunk), usize::MAX)?;
        let checkpoint = self.checkpoint?;
        let config = checkpoint.config();
        let layers = self.max_layers.map_or(config.layers, |most| most.min(config.layers));
        let context = self.context.unwrap_or(config.context.min(LONGEST_CONTEXT));
        let graph = checkpoint.graph(Some(layers))?;
        Ok((checkpoint, graph, layers, EngineOptions { context, ..self.engine }))
    }
}

fn check(name: &str, value: Option<usize>, most: usize) -> Result<()> {
    match value {
        Some(0) => Err(Error::Setting(format!("{name} is 0, but must be at least 1"))),
        Some(value) if value > most => Err(Error::Setting(format!("{name} is {value}, but must be at most {most}"))),
        _ => Ok(()),
    }
}
