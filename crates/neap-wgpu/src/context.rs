//! An open device, whose every failure becomes an error.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use neap_ir::{Error, Result};
use wgpu::{BufferUsages, ErrorFilter, Features};

use crate::adapter::{IMMEDIATE_BYTES, MATRIX_FEATURES};
use crate::shaders::{Kernel, Source};
use crate::{Adapter, AdapterKind, native};

/// What a device has been asked to do since it was opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    /// Submissions to the queue.
    pub submits: u64,
    /// Kernels run.
    pub dispatches: u64,
    /// Bytes copied to the device.
    pub uploaded_bytes: u64,
    /// Bytes copied from it.
    pub read_back_bytes: u64,
    /// Buffers, bind groups and query sets made.
    pub allocations: u64,
    /// Kernels compiled.
    pub compilations: u64,
}

impl std::ops::Sub for Counters {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            submits: self.submits - earlier.submits,
            dispatches: self.dispatches - earlier.dispatches,
            uploaded_bytes: self.uploaded_bytes - earlier.uploaded_bytes,
            read_back_bytes: self.read_back_bytes - earlier.read_back_bytes,
            allocations: self.allocations - earlier.allocations,
            compilations: self.compilations - earlier.compilations,
        }
    }
}

/// A compiled kernel.
pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// The names of its buffers, in order of binding.
    pub bindings: Vec<String>,
}

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub binding_limit: u64,
    /// How long work may take before the device counts as hung. A software adapter may need any time.
    pub patience: Option<Duration>,
    lost: Arc<OnceLock<String>>,
    counters: Mutex<Counters>,
    pipelines: Mutex<HashMap<Kernel, Arc<Pipeline>>>,
}

impl Context {
    pub fn open(adapter: &Adapter, matrices: bool, binding_limit: u64) -> Result<Self, crate::Error> {
        let mut descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.raw.features()
                & (Features::IMMEDIATES | Features::SUBGROUP | Features::TIMESTAMP_QUERY),
            required_limits: adapter.raw.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        if matrices {
            descriptor.required_features |= MATRIX_FEATURES;
            descriptor.experimental_features = native::experimental_features();
        }
        let (device, queue) = pollster::block_on(adapter.raw.request_device(&descriptor))
            .map_err(|error| crate::Error::Open { name: adapter.name.clone(), reason: error.to_string() })?;
        let lost = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (Arc::clone(&lost), Arc::clone(&lost));
        device.set_device_lost_callback(move |reason, message| _ = on_loss.set(format!("{reason:?} {message}")));
        // No caller can be given an error from outside `guarded`, so it retires the device.
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
        let patience = (adapter.kind != AdapterKind::Software).then_some(Duration::from_secs(120));
        Ok(Self {
            device,
            queue,
            binding_limit,
            patience,
            lost,
            counters: Mutex::default(),
            pipelines: Mutex::default(),
        })
    }

    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check_alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |reason| Err(Error::Device(format!("the GPU was lost: {}", reason.trim()))))
    }

    /// Runs `work`, and returns any error that wgpu reports meanwhile.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_alive()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check_alive()?;
        match errors.first() {
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::OutOfMemory("the GPU's memory is full".into())),
            Some(error) => Err(Error::Device(format!("the GPU failed: {error}"))),
            None => result,
        }
    }

    /// A buffer of zeros. `what` names it in errors.
    pub fn buffer(&self, what: &str, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let bound = usage.contains(BufferUsages::STORAGE);
        let limit = if bound { self.binding_limit } else { self.device.limits().max_buffer_size };
        if size > limit {
            return Err(Error::OutOfMemory(format!(
                "{what} would take {size} bytes, and this GPU's buffers hold {limit}"
            )));
        }
        self.counters().allocations += 1;
        let size = size.max(1).next_multiple_of(16);
        let descriptor = wgpu::BufferDescriptor { label: Some(what), size, usage, mapped_at_creation: false };
        self.guarded(|| Ok(self.device.create_buffer(&descriptor))).map_err(|error| match error {
            Error::OutOfMemory(_) => Error::OutOfMemory(format!("the GPU has no room for {size} bytes of {what}")),
            other => other,
        })
    }

    /// A buffer that kernels can bind.
    pub fn storage(&self, what: &str, size: u64) -> Result<wgpu::Buffer> {
        self.buffer(what, size, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Option<wgpu::SubmissionIndex> {
        self.counters().submits += 1;
        self.queue.submit([encoder.finish()])
    }

    /// Waits for one submission, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.check_alive()?;
        // wgpu panics when the device is lost during the wait.
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: self.patience });
        let reason = match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its driver failed during a pass".into(),
        };
        _ = self.lost.set(reason);
        self.check_alive()
    }

    /// Compiles `kernel`, once for the life of the device.
    pub fn pipeline(&self, kernel: Kernel) -> Result<Arc<Pipeline>> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines.get(&kernel) {
            return Ok(Arc::clone(pipeline));
        }
        let pipeline = Arc::new(self.guarded(|| Ok(self.compile(kernel.source())))?);
        self.counters().compilations += 1;
        pipelines.insert(kernel, Arc::clone(&pipeline));
        Ok(pipeline)
    }

    fn compile(&self, Source { name, wgsl, bindings }: Source) -> Pipeline {
        let label = Some(name.as_str());
        let entry = |(binding, (_, read_only)): (u32, &(String, bool))| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: *read_only },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(&bindings).map(entry).collect();
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let pipeline_layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: IMMEDIATE_BYTES,
        });
        let source = wgpu::ShaderSource::Wgsl(wgsl.into());
        let raw = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &native::trusted_module(&self.device, wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { raw, layout, bindings: bindings.into_iter().map(|(name, _)| name).collect() }
    }
}
