//! What a model needs of each tier of memory, and the store that places its experts.

use std::sync::Arc;

use neap_engine::EngineOptions;
use neap_experts::{ExpertStore, Layout, Machine, Needs, Options, Plan};
use neap_ir::{Graph, Op, PAGE_SLOTS};
use neap_llada2::Checkpoint;

use crate::{Result, device};

/// The tokens of KV cache that are set aside when no context is given.
const PLANNED_TOKENS: usize = 4096;
/// The rows that a pass may have beyond a chunk of the prompt: a block, and the one before it.
const STEP_ROWS: usize = 64;
/// The program itself, with its threads.
const PROCESS_BYTES: usize = 24 << 20;
const GPU_DRIVER_BYTES: usize = 256 << 20;
/// On the GPU: buffers for transfers, compiled kernels, and what its allocator rounds up.
const GPU_OVERHEAD_BYTES: usize = 64 << 20;
const TOKENIZER_BYTES_PER_TOKEN: usize = 768;
/// An expert's handles and, in safetensors, its three entries in a header.
const BOOKKEEPING_BYTES_PER_EXPERT: usize = 2048;

/// A model that is about to be placed.
pub(crate) struct Placing<'a> {
    pub checkpoint: &'a Checkpoint,
    pub graph: &'a Graph,
    pub engine: EngineOptions,
    pub has_own_context: bool,
    pub offload: Options,
}

impl Placing<'_> {
    pub fn plan(&self, machine: &Machine, is_on_disk: bool) -> Result<(Layout, Plan, EngineOptions)> {
        let mut engine = self.engine;
        let tokens = if self.has_own_context { engine.context } else { engine.context.min(PLANNED_TOKENS) };
        let needs = Needs { is_on_disk, ..self.needs(machine.device.is_some(), tokens)? };
        let mut plan = Plan::new(&needs, machine, &self.offload)?;
        let is_bounded = match machine.device {
            Some(device) => {
                self.offload.vram_budget.is_some() || device.shares_ram && self.offload.ram_budget.is_some()
            }
            None => self.offload.ram_budget.is_some() || plan.enabled,
        };
        engine.is_memory_bounded = is_bounded;
        if is_bounded {
            if tokens < engine.context {
                plan.notices.push(format!("the context is {tokens} tokens to keep within memory; set it for more"));
            }
            (engine.context, engine.prefix_cache_tokens) = (tokens, engine.prefix_cache_tokens.min(tokens));
        }
        Ok((needs.layout, plan, engine))
    }

    pub fn store(&self, machine: &Machine) -> Result<(Arc<ExpertStore>, EngineOptions)> {
        let weights = self.checkpoint.weights();
        let (layout, plan, engine) = self.plan(machine, weights.folder().is_on_disk())?;
        if machine.device.is_none() && !plan.enabled {
            weights.prefer_huge_pages();
        }
        let store = ExpertStore::new(self.graph, layout, plan, &self.offload, &|matrix| weights.locate(matrix))?;
        Ok((Arc::new(store), engine))
    }

    fn needs(&self, has_gpu: bool, tokens: usize) -> Result<Needs> {
        let (config, graph) = (self.checkpoint.config(), self.graph);
        let layout = Layout::of(graph, device::expert_bytes)?;
        let host_bytes = |op: &Op| match op {
            Op::Embed { .. } => dense_bytes(op),
            Op::Head { .. } if config.tied_embeddings => 0,
            _ if has_gpu => 0,
            _ => dense_bytes(op),
        };
        let page_elements = graph.cache().map_or(0, |cache| cache.page_elements());
        let page_bytes = page_elements * self.engine.compile.precision.cache_type(graph).block_bytes();
        let pages = (tokens + STEP_ROWS).div_ceil(PAGE_SLOTS);
        let cache = (if has_gpu { device::cache_pages(pages) } else { pages } as u64).saturating_mul(page_bytes as u64);
        // A GPU holds one layer of the cache twice while it grows.
        let growing = cache / graph.cache().map_or(1, |cache| cache.layers.max(1)) as u64;

        let rows = self.engine.prefill_chunk.min(tokens) + STEP_ROWS;
        let routed = config.moe.map_or(0, |moe| moe.top_k * 2 * (config.hidden_size + moe.width));
        let row = routed + 2 * config.dense_width + 2 * config.heads.fused_cols() + 8 * config.hidden_size;
        let activations = size_of::<f32>() * (rows * row + STEP_ROWS * config.vocab_size);
        let program = PROCESS_BYTES
            + TOKENIZER_BYTES_PER_TOKEN * config.vocab_size
            + BOOKKEEPING_BYTES_PER_EXPERT * layout.experts * layout.layers.len()
            + if has_gpu { GPU_DRIVER_BYTES } else { 0 };
        Ok(Needs {
            host_dense: graph.nodes().iter().map(|node| host_bytes(&node.op)).sum(),
            device_dense: device::dense_bytes(graph),
            cache,
            host_working: (program + activations) as u64,
            device_working: growing.saturating_add((GPU_OVERHEAD_BYTES + activations) as u64),
            ..Needs::new(layout)
        })
    }
}

/// The stored bytes of an op's matrices, without its routed experts.
pub(crate) fn dense_bytes(op: &Op) -> u64 {
    match op {
        Op::FeedForward { shared, .. } => shared.as_ref().map_or(0, |mlp| mlp.bytes() as u64),
        op => op.matrices().map(|matrix| matrix.bytes().len() as u64).sum(),
    }
}
