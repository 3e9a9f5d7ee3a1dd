//! Choosing a backend. No other file names one.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use neap_cpu::{CpuBackend, CpuOptions};
use neap_engine::Engine;
use neap_experts::{DeviceMemory, ExpertStore, Machine, available_ram};
use neap_ir::{Backend, Graph, Mlp};

use crate::placing::Placing;
use crate::{Error, Result};

/// Where a model runs. It prints and parses as `auto`, `cpu`, `gpu` or `gpu:N`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best real GPU, if there is one and it can take the model, and otherwise the processor.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// The best real GPU, or a software adapter if there is none.
    Gpu,
    /// The GPU at this place in the order of preference, from 0.
    NumberedGpu(usize),
}

/// The device that a model was put on.
pub(crate) struct InUse {
    pub device: Device,
    pub description: String,
    pub notices: Vec<String>,
    pub experts: Arc<ExpertStore>,
}

/// Taken to be the memory of a GPU whose driver doesn't say.
#[cfg(feature = "wgpu")]
const ASSUMED_GPU_BYTES: u64 = 4 << 30;

impl Device {
    /// Starts the device's backend, and loads the model there.
    pub(crate) fn start(self, threads: Option<usize>, placing: &Placing) -> Result<(Engine, InUse)> {
        let cpu = CpuBackend::new(CpuOptions { threads, ..CpuOptions::default() });
        let (cpu, mut notices) = (cpu.map_err(|error| Error::Device(error.to_string()))?, Vec::new());
        match self.start_gpu(&cpu, placing) {
            Ok(Some((engine, mut in_use))) => {
                let idle = threads.filter(|_| !in_use.experts.plan().is_split());
                in_use.notices.extend(idle.map(|_| "the number of threads has no effect on a GPU".into()));
                return Ok((engine, in_use));
            }
            Ok(None) => {}
            // A budget for the GPU asks for it, so one that is too small is refused.
            Err(error) if self == Self::Auto && placing.offload.vram_budget.is_none() => {
                notices.push(format!("the GPU is not used: {error}"));
            }
            Err(error) => return Err(error),
        }
        Self::Cpu.load(placing, None, notices, |experts| cpu.with_experts(experts))
    }

    fn load<B: Backend>(
        self,
        placing: &Placing,
        device: Option<DeviceMemory>,
        mut notices: Vec<String>,
        backend: impl FnOnce(Arc<ExpertStore>) -> B,
    ) -> Result<(Engine, InUse)> {
        let (experts, options) = placing.store(&Machine { ram_available: available_ram(), device })?;
        let backend = backend(Arc::clone(&experts));
        let engine = Engine::new(&backend, placing.graph, options)?.with_experts(Arc::clone(&experts));
        notices.extend_from_slice(&experts.plan().notices);
        Ok((engine, InUse { device: self, description: backend.description(), notices, experts }))
    }
}

#[cfg(feature = "wgpu")]
impl Device {
    /// `None` if no GPU is wanted, or if `Auto` finds none.
    fn open_gpu(self) -> Result<Option<neap_wgpu::Gpu>> {
        use neap_wgpu::{Choice, Gpu};

        let choice = match self {
            Self::Cpu => return Ok(None),
            Self::Auto => Choice::Hardware,
            Self::Gpu => Choice::Any,
            Self::NumberedGpu(index) => Choice::Index(index),
        };
        match Gpu::open(choice) {
            Err(neap_wgpu::Error::NoAdapter) if self == Self::Auto => Ok(None),
            opened => opened.map(Some).map_err(|error| Error::Device(error.to_string())),
        }
    }

    /// The memory of the GPU that this chooses, if any.
    pub(crate) fn memory(self) -> Result<Option<DeviceMemory>> {
        Ok(self.open_gpu()?.map(|gpu| memory_of(gpu.adapter(), ASSUMED_GPU_BYTES)))
    }

    fn start_gpu(self, cpu: &CpuBackend, placing: &Placing) -> Result<Option<(Engine, InUse)>> {
        let Some(gpu) = self.open_gpu()? else { return Ok(None) };
        let (adapter, budget, mut notices) = (gpu.adapter(), placing.offload.vram_budget, Vec::new());
        if adapter.kind == neap_wgpu::AdapterKind::Software {
            notices.push("this is a software adapter, which is far slower than the CPU backend".into());
        }
        if adapter.memory().is_none() && budget.is_none() {
            notices.push(
                "the driver doesn't say how much memory the GPU has, so 4 GiB is assumed; see vram_budget".into(),
            );
        }
        let memory = memory_of(adapter, budget.unwrap_or(ASSUMED_GPU_BYTES));
        let host = Arc::new(cpu.host_kernels(placing.engine.compile.precision));
        let device = if self == Self::Auto { Self::Gpu } else { self };
        device.load(placing, Some(memory), notices, |experts| gpu.with_experts(experts, host)).map(Some)
    }
}

#[cfg(feature = "wgpu")]
fn memory_of(adapter: &neap_wgpu::Adapter, assumed: u64) -> DeviceMemory {
    let (total, free) = adapter.memory().map_or((assumed, assumed), |memory| (memory.total, memory.free));
    DeviceMemory { total, free, shares_ram: adapter.kind == neap_wgpu::AdapterKind::Integrated }
}

#[cfg(not(feature = "wgpu"))]
impl Device {
    pub(crate) fn memory(self) -> Result<Option<DeviceMemory>> {
        match self {
            Self::Auto | Self::Cpu => Ok(None),
            _ => Err(Error::Device(format!("device is {self}, but neap was built without its `wgpu` feature"))),
        }
    }

    fn start_gpu(self, _: &CpuBackend, _: &Placing) -> Result<Option<(Engine, InUse)>> {
        self.memory().map(|_| None)
    }
}

/// The bytes that `graph`'s matrices take on a GPU, without its routed experts.
pub(crate) fn dense_bytes(graph: &Graph) -> u64 {
    #[cfg(feature = "wgpu")]
    return neap_wgpu::Gpu::dense_bytes(graph);
    #[cfg(not(feature = "wgpu"))]
    return graph
        .nodes()
        .iter()
        .filter(|node| node.op.name() != "embed")
        .map(|node| crate::placing::dense_bytes(&node.op))
        .sum();
}

/// The bytes that `expert` takes on a GPU.
pub(crate) fn expert_bytes(expert: &Mlp) -> u64 {
    #[cfg(feature = "wgpu")]
    return neap_wgpu::Gpu::expert_bytes(expert);
    #[cfg(not(feature = "wgpu"))]
    return expert.bytes() as u64;
}

/// The pages that a GPU allocates for a KV cache of `needed`.
pub(crate) fn cache_pages(needed: usize) -> usize {
    #[cfg(feature = "wgpu")]
    return neap_wgpu::Gpu::cache_pages(needed);
    #[cfg(not(feature = "wgpu"))]
    return needed;
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Gpu => f.pad("gpu"),
            Self::NumberedGpu(index) => f.pad(&format!("gpu:{index}")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("gpu:").map(str::parse)) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("gpu", _) => Ok(Self::Gpu),
            (_, Some(Ok(index))) => Ok(Self::NumberedGpu(index)),
            _ => Err(Error::Setting(format!("device is {name:?}, but must be auto, cpu, gpu or gpu:N"))),
        }
    }
}
