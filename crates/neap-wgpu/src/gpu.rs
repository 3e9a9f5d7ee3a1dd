//! The backend.

use std::sync::{Arc, OnceLock};

use neap_ir::{Backend, CompileOptions, ExpertPool, Graph, HostKernels, Mlp, Precision, Program};

use crate::context::Context;
use crate::program::{GpuProgram, Offload};
use crate::{Adapter, AdapterKind, Choice, Counters, Error, FastPaths, self_check, weights};

/// Working memory for a step, and room for the driver, that must be left beside the weights.
const HEADROOM: u64 = 64 << 20;

/// Ways to use less of an adapter than it offers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    /// Use no fast path but these.
    pub fast_paths: Option<FastPaths>,
    /// Split tensors as if a binding held only this many bytes.
    pub binding_limit: Option<u64>,
    /// Refuse a model as if only this many bytes were free.
    pub memory_limit: Option<u64>,
}

/// An open GPU. Its programs share its compiled kernels, and may outlive it.
pub struct Gpu {
    pub(crate) context: Arc<Context>,
    adapter: Adapter,
    fast_paths: FastPaths,
    checked_paths: OnceLock<FastPaths>,
    offload: Option<Offload>,
    memory_limit: Option<u64>,
}

impl Gpu {
    /// Opens an adapter with everything that it offers.
    pub fn open(choice: Choice) -> Result<Self, Error> {
        Self::with_options(choice.find()?, Options::default())
    }

    /// Opens `adapter`.
    pub fn with_options(adapter: Adapter, options: Options) -> Result<Self, Error> {
        let fast_paths = options.fast_paths.map_or(adapter.fast_paths, |wanted| wanted.within(adapter.fast_paths));
        // Kernels index with 32 bits, and some drivers treat offsets as signed.
        let binding_limit =
            adapter.binding_limit.min(options.binding_limit.unwrap_or(u64::MAX)).min(i32::MAX as u64) / 16 * 16;
        let context = Arc::new(Context::open(&adapter, fast_paths.matrix_side.is_some(), binding_limit)?);
        Ok(Self {
            context,
            adapter,
            fast_paths,
            checked_paths: OnceLock::new(),
            offload: None,
            memory_limit: options.memory_limit,
        })
    }

    /// Has the program that it compiles hold only the routed experts that `pool` gives it, and run the others on `host`.
    /// The pool was made for the same graph.
    pub fn with_experts(self, pool: Arc<dyn ExpertPool>, host: Arc<dyn HostKernels>) -> Self {
        Self { offload: Some(Offload { pool, host }), ..self }
    }

    /// The adapter.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// The fast paths that quantised models use. The first call compares the cooperative-matrix kernel with the plain
    /// one, because wgpu's support for it is experimental, and drops it if they disagree.
    pub fn fast_paths(&self) -> FastPaths {
        *self.checked_paths.get_or_init(|| self_check::sound_paths(&self.context, self.fast_paths))
    }

    /// What it has been asked to do so far, by all of its programs.
    pub fn counters(&self) -> Counters {
        *self.context.counters()
    }

    /// The bytes that `graph`'s matrices take on the device.
    pub fn weight_bytes(graph: &Graph) -> u64 {
        weights::device_bytes(graph, true)
    }

    /// The same without its routed experts.
    pub fn dense_bytes(graph: &Graph) -> u64 {
        weights::device_bytes(graph, false)
    }

    /// The bytes that one expert takes on the device.
    pub fn expert_bytes(expert: &Mlp) -> u64 {
        weights::mlp_bytes(expert) as u64
    }

    /// The pages that a KV cache takes once `needed` are reserved. Growing copies it, so it grows several pages at a
    /// time, but not in proportion, which a memory budget would have to leave room for.
    pub fn cache_pages(needed: usize) -> usize {
        needed.checked_next_multiple_of(16).unwrap_or(needed)
    }

    fn check_fit(&self, graph: &Graph) -> neap_ir::Result<()> {
        let is_whole = self.offload.as_ref().is_none_or(|offload| offload.pool.is_whole());
        let needed = weights::device_bytes(graph, is_whole) + HEADROOM;
        match self.adapter.memory().map(|memory| memory.free).into_iter().chain(self.memory_limit).min() {
            Some(free) if free < needed => Err(neap_ir::Error::OutOfMemory(format!(
                "the model needs {needed} bytes ({:.2} GB) on {}, which has {free} bytes ({:.2} GB) free",
                needed as f64 / 1e9,
                self.adapter.name,
                free as f64 / 1e9,
            ))),
            _ => Ok(()),
        }
    }
}

impl Backend for Gpu {
    fn description(&self) -> String {
        let Adapter { name, api, kind, .. } = &self.adapter;
        let device = if *kind == AdapterKind::Software { "software GPU" } else { "GPU" };
        format!("{device} ({name}, {api}, {})", self.checked_paths.get().unwrap_or(&self.fast_paths))
    }

    fn compile(&self, graph: &Graph, options: CompileOptions) -> neap_ir::Result<Box<dyn Program>> {
        self.check_fit(graph)?;
        let rounds = options.precision == Precision::Fast && graph.is_quantised();
        let fast_paths = if rounds { self.fast_paths() } else { self.fast_paths };
        Ok(Box::new(GpuProgram::new(&self.context, graph, options, fast_paths, self.offload.clone())?))
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.description())
    }
}
