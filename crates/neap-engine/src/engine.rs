//! The shared state behind every request.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neap_experts::ExpertStore;
use neap_ir::{Backend, Batch, CompileOptions, Graph, Op, OpProfile, PAGE_SLOTS, Shape};

use crate::cache::Cache;
use crate::runner::Runner;
use crate::{Error, Result};

/// How an [`Engine`] runs. Only `compile` and `pickable_ids` can change a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EngineOptions {
    /// The most tokens in a sequence.
    pub context: usize,
    /// The most prompt rows in one pass, which bounds working memory. A pass takes whole blocks, and at least one.
    pub prefill_chunk: usize,
    /// The cache grows to this many tokens before it forgets what finished requests computed. 0 turns reuse off.
    pub prefix_cache_tokens: usize,
    /// Whether memory was set aside for only one context's cache. It lowers the default [limits](Engine::limits).
    pub is_memory_bounded: bool,
    /// Ids from this one up only pad the vocabulary, and are never generated.
    pub pickable_ids: u32,
    /// Precision and profiling.
    pub compile: CompileOptions,
}

impl EngineOptions {
    /// The defaults: prefill in chunks of 512 rows, and keep 4,096 tokens for reuse.
    pub fn new(context: usize) -> Self {
        let compile = CompileOptions::default();
        Self {
            context,
            prefill_chunk: 512,
            prefix_cache_tokens: 4096,
            is_memory_bounded: false,
            pickable_ids: u32::MAX,
            compile,
        }
    }
}

/// The bytes that an engine holds beside the weights.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The KV cache as allocated. It grows with use, and its pages are recycled.
    pub cache: usize,
    /// The part of it that running requests hold.
    pub cache_running: usize,
    /// The part of it that holds finished requests' prefixes, until the room is needed.
    pub cache_kept: usize,
    /// Activations and working space.
    pub scratch: usize,
}

/// A compiled model and its cache. Clones share both, and may be used from any thread: their passes take turns.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub options: EngineOptions,
    pub vocabulary: usize,
    pub taps: Vec<(String, Shape)>,
    routed_block: usize,
    page_bytes: usize,
    device: Mutex<Device>,
    /// Held while waiting for the device, so that a thread that has just run a pass can't jump ahead of the waiter.
    next_in_line: Mutex<()>,
    /// It has a lock of its own, taken after the device's, so that dropping a request never waits for a pass.
    cache: Mutex<Cache>,
}

pub(crate) struct Device {
    pub program: Runner,
    /// Kept for its allocations.
    pub batch: Batch,
}

impl Engine {
    /// Compiles `graph` for `backend`. The cache starts empty.
    pub fn new(backend: &dyn Backend, graph: &Graph, options: EngineOptions) -> Result<Self> {
        let vocabulary = graph.logit_count().ok_or(Error::NoHead)?;
        let router_blocks = graph.nodes().iter().filter_map(|node| match &node.op {
            Op::Route { router, .. } => Some(router.block_size()),
            _ => None,
        });
        let page_elements = graph.cache().map_or(0, |cache| cache.page_elements());
        Ok(Self(Arc::new(Shared {
            options,
            vocabulary,
            taps: graph.taps().iter().map(|tap| (tap.name.clone(), graph.shape(tap.value))).collect(),
            routed_block: router_blocks.max().unwrap_or(1),
            page_bytes: page_elements * options.compile.precision.cache_type(graph).block_bytes(),
            device: Mutex::new(Device {
                program: Runner::new(backend.compile(graph, options.compile)?),
                batch: Batch::default(),
            }),
            next_in_line: Mutex::new(()),
            cache: Mutex::new(Cache::new(options.prefix_cache_tokens)),
        })))
    }

    /// Tells `store`, which the backend was given too, about every pass, and reports its counters in each step.
    #[must_use]
    pub fn with_experts(self, store: Arc<ExpertStore>) -> Self {
        self.device().program.experts = Some(store);
        self
    }

    /// The options in use.
    pub fn options(&self) -> &EngineOptions {
        &self.0.options
    }

    /// The bytes of KV cache that each token takes.
    pub fn cache_bytes_per_token(&self) -> usize {
        self.0.page_bytes / PAGE_SLOTS
    }

    /// The memory in use. It waits for a pass that is under way.
    pub fn memory(&self) -> Memory {
        let mut device = self.device();
        let allocated = device.program.as_mut().memory();
        let (running, kept) = self.cache().pages_in_use();
        Memory {
            cache: allocated.cache,
            cache_running: running * self.0.page_bytes,
            cache_kept: kept * self.0.page_bytes,
            scratch: allocated.scratch,
        }
    }

    /// Forgets every prefix that finished requests left.
    pub fn clear_prefix_cache(&self) {
        self.cache().forget_prefixes();
    }

    /// What each kind of op has cost since the last call. It is empty unless the graph was compiled for profiling.
    pub fn take_profile(&self) -> Vec<OpProfile> {
        self.device().program.as_mut().take_profile()
    }

    /// A panic in one request's pass leaves nothing that the next pass reads, so the lock's poison is ignored.
    pub(crate) fn device(&self) -> MutexGuard<'_, Device> {
        let _place = self.0.next_in_line.lock();
        self.0.device.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.0.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Requests are checked before they join a batch, where a fault would fail the others too.
    pub(crate) fn check_ids(&self, what: &'static str, ids: &[u32]) -> Result<()> {
        let vocabulary = self.0.vocabulary;
        match ids.iter().find(|&&id| id as usize >= vocabulary) {
            Some(&token) => Err(Error::TokenOutOfRange { what, token, vocabulary }),
            None => Ok(()),
        }
    }

    pub(crate) fn check_block_length(&self, block_length: usize) -> Result<()> {
        let routed = self.0.routed_block;
        if block_length == 0 {
            Err(Error::Request("block_length is 0, but must be at least 1".into()))
        } else if block_length.is_multiple_of(routed) {
            Ok(())
        } else {
            Err(Error::BlockLength { block_length, routed })
        }
    }

    pub(crate) fn check_length(&self, tokens: usize) -> Result<()> {
        let context = self.0.options.context;
        if tokens <= context { Ok(()) } else { Err(Error::TooLong { tokens, context }) }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("options", &self.0.options).finish_non_exhaustive()
    }
}
