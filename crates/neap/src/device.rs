//! Choosing a backend. No other file names one.

use std::fmt;
use std::str::FromStr;

use neap_cpu::{CpuBackend, CpuOptions};
use neap_engine::Engine;
use neap_ir::Backend;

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
}

/// Puts the model on a backend.
type Load<'a> = &'a dyn Fn(&dyn Backend) -> neap_engine::Result<Engine>;

impl Device {
    /// Starts the device's backend, and loads the model there.
    pub(crate) fn start(
        self,
        threads: Option<usize>,
        load: impl Fn(&dyn Backend) -> neap_engine::Result<Engine>,
    ) -> Result<(Engine, InUse)> {
        let mut notices = Vec::new();
        match self.start_gpu(&load) {
            Ok(Some((engine, mut in_use))) => {
                in_use.notices.extend(threads.map(|_| "the number of threads has no effect on a GPU".into()));
                return Ok((engine, in_use));
            }
            Ok(None) => {}
            Err(error) if self == Self::Auto => notices.push(format!("the GPU is not used: {error}")),
            Err(error) => return Err(error),
        }
        let cpu = CpuBackend::new(CpuOptions { threads, ..CpuOptions::default() });
        let cpu = cpu.map_err(|error| Error::Device(error.to_string()))?;
        Ok((load(&cpu)?, InUse { device: Self::Cpu, description: cpu.description(), notices }))
    }

    /// `None` if no GPU is wanted, or if `Auto` finds none.
    #[cfg(feature = "wgpu")]
    fn start_gpu(self, load: Load) -> Result<Option<(Engine, InUse)>> {
        use neap_wgpu::{AdapterKind, Choice, Gpu};

        let (choice, device) = match self {
            Self::Cpu => return Ok(None),
            Self::Auto => (Choice::Hardware, Self::Gpu),
            Self::Gpu => (Choice::Any, self),
            Self::NumberedGpu(index) => (Choice::Index(index), self),
        };
        let gpu = match Gpu::open(choice) {
            Err(neap_wgpu::Error::NoAdapter) if self == Self::Auto => return Ok(None),
            opened => opened.map_err(|error| Error::Device(error.to_string()))?,
        };
        let software = (gpu.adapter().kind == AdapterKind::Software)
            .then(|| "this is a software adapter, which is far slower than the CPU backend".into());
        Ok(Some((load(&gpu)?, InUse { device, description: gpu.description(), notices: Vec::from_iter(software) })))
    }

    #[cfg(not(feature = "wgpu"))]
    fn start_gpu(self, _: Load) -> Result<Option<(Engine, InUse)>> {
        match self {
            Self::Auto | Self::Cpu => Ok(None),
            _ => Err(Error::Device(format!("device is {self}, but neap was built without its `wgpu` feature"))),
        }
    }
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
