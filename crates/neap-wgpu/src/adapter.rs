//! Finding adapters, and choosing one.

use std::fmt;

use wgpu::{Backend, Backends, CooperativeScalarType, DeviceType, Features};

use crate::{Error, native};

/// What the kernels need of every adapter: the most that any of them uses.
pub(crate) const WORKGROUP_BYTES: u32 = 32 << 10;
pub(crate) const IMMEDIATE_BYTES: u32 = 80;
const STORAGE_BINDINGS: u32 = 8;
const WORKGROUP_THREADS: u32 = 256;

/// What an adapter is. Earlier kinds are preferred.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual machine's share of a GPU, or a GPU that doesn't say what it is.
    Virtual,
    /// A driver that runs shaders on the CPU, far more slowly than CPU kernels run.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Virtual => "virtual",
            Self::Software => "software",
        })
    }
}

/// An adapter's memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Memory {
    /// All of it.
    pub total: u64,
    /// What this process may still allocate.
    pub free: u64,
}

/// Optional hardware that the kernels can use. The default is the baseline, which uses none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FastPaths {
    /// Reductions within subgroups.
    pub subgroups: bool,
    /// Packed 8-bit dot products.
    pub packed_dot: bool,
    /// The side of square cooperative matrices with f16 operands and f32 sums: 8 or 16.
    pub matrix_side: Option<u32>,
}

impl FastPaths {
    /// The sets to test, which between them run every kernel that these allow: the baseline, all but matrices, and all.
    pub fn tiers(self) -> Vec<Self> {
        let mut tiers = vec![Self::default(), Self { matrix_side: None, ..self }, self];
        tiers.dedup();
        tiers
    }

    /// Those that both have.
    pub(crate) fn within(self, other: Self) -> Self {
        Self {
            subgroups: self.subgroups && other.subgroups,
            packed_dot: self.packed_dot && other.packed_dot,
            matrix_side: self.matrix_side.filter(|_| self.matrix_side == other.matrix_side),
        }
    }
}

impl fmt::Display for FastPaths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrices = self.matrix_side.map(|side| format!("{side}x{side} f16 matrices"));
        let names =
            [self.subgroups.then_some("subgroups"), self.packed_dot.then_some("8-bit dots"), matrices.as_deref()];
        let names: Vec<&str> = names.into_iter().flatten().collect();
        f.pad(&if names.is_empty() { "baseline".into() } else { names.join(", ") })
    }
}

/// A GPU that the kernels can run on.
#[derive(Debug, Clone)]
pub struct Adapter {
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: AdapterKind,
    /// `Vulkan`, `Metal` or `DX12`.
    pub api: &'static str,
    /// Its driver's name and version.
    pub driver: String,
    /// What it offers.
    pub fast_paths: FastPaths,
    /// The most bytes that one binding can have. Larger tensors are split.
    pub binding_limit: u64,
    pub(crate) raw: wgpu::Adapter,
}

impl Adapter {
    /// Its memory at this moment, if its driver says.
    pub fn memory(&self) -> Option<Memory> {
        native::memory(&self.raw)
    }

    fn new(raw: wgpu::Adapter) -> Option<Self> {
        let (info, limits, features) = (raw.get_info(), raw.limits(), raw.features());
        let capable = features.contains(Features::IMMEDIATES)
            && limits.max_immediate_size >= IMMEDIATE_BYTES
            && limits.max_compute_workgroup_storage_size >= WORKGROUP_BYTES
            && limits.max_compute_invocations_per_workgroup >= WORKGROUP_THREADS
            && limits.max_storage_buffers_per_shader_stage >= STORAGE_BINDINGS;
        let subgroups = features.contains(Features::SUBGROUP);
        // The matrix kernel needs four subgroups in a workgroup. wgpu accepts shapes that the device doesn't have.
        let matrices = features.contains(MATRIX_FEATURES) && 4 * info.subgroup_max_size <= WORKGROUP_THREADS;
        let shapes = raw.cooperative_matrix_properties();
        let has_side = |&side: &u32| {
            let mut square = shapes.iter().filter(|shape| [shape.m_size, shape.n_size, shape.k_size] == [side; 3]);
            square
                .any(|shape| (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32))
        };
        let (api, packed_dot) = match info.backend {
            Backend::Metal => ("Metal", false),
            // Both come with the newer shader compiler.
            Backend::Dx12 => ("DX12", subgroups),
            _ => ("Vulkan", native::has_vulkan_packed_dot(&raw)),
        };
        let kind = match info.device_type {
            DeviceType::DiscreteGpu => AdapterKind::Discrete,
            DeviceType::IntegratedGpu => AdapterKind::Integrated,
            DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Virtual,
            DeviceType::Cpu => AdapterKind::Software,
        };
        capable.then(|| Self {
            name: info.name,
            kind,
            api,
            driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
            fast_paths: FastPaths {
                subgroups,
                packed_dot,
                matrix_side: [16, 8].into_iter().find(has_side).filter(|_| matrices),
            },
            binding_limit: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            raw,
        })
    }
}

pub(crate) const MATRIX_FEATURES: Features =
    Features::SUBGROUP.union(Features::SHADER_F16).union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);

/// The adapters that the kernels can run on, best first: by kind, then Vulkan before DX12, then by memory.
///
/// wgpu's environment variables apply, so `WGPU_BACKEND=dx12` lists only that API's.
pub fn adapters() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    (descriptor.backends, descriptor.flags) = (Backends::PRIMARY, wgpu::InstanceFlags::empty());
    let found = pollster::block_on(wgpu::Instance::new(descriptor.with_env()).enumerate_adapters(Backends::PRIMARY));
    let mut adapters: Vec<Adapter> = found.into_iter().filter_map(Adapter::new).collect();
    adapters.sort_by_cached_key(|adapter| preference(adapter.kind, adapter.api, adapter.memory()));
    adapters
}

fn preference(kind: AdapterKind, api: &str, memory: Option<Memory>) -> impl Ord + use<> {
    (kind, api == "DX12", std::cmp::Reverse(memory.map(|memory| memory.total)))
}

/// Which adapter to open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    /// The best real GPU, and never a software adapter.
    Hardware,
    /// The best real GPU, or a software adapter if there is none.
    Any,
    /// This one of [`adapters`].
    Index(usize),
}

impl Choice {
    /// The adapter that it names.
    pub fn find(self) -> Result<Adapter, Error> {
        let mut adapters = adapters();
        let kinds: Vec<AdapterKind> = adapters.iter().map(|adapter| adapter.kind).collect();
        Ok(adapters.swap_remove(self.among(&kinds)?))
    }

    /// `kinds` is in order of preference.
    fn among(self, kinds: &[AdapterKind]) -> Result<usize, Error> {
        match (self, kinds.first()) {
            (Self::Index(index), _) if index < kinds.len() => Ok(index),
            (Self::Index(index), _) => Err(Error::NoSuchAdapter { index, count: kinds.len() }),
            (Self::Hardware, Some(AdapterKind::Software)) | (_, None) => Err(Error::NoAdapter),
            (Self::Hardware | Self::Any, Some(_)) => Ok(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AdapterKind::{Discrete, Integrated, Software};
    use super::*;

    fn chosen(choice: Choice, found: &[AdapterKind]) -> Result<AdapterKind, Error> {
        // The discrete card has the least memory, as it often does.
        let memory = |kind| Some(Memory { total: if kind == Discrete { 4 } else { 64 }, free: 0 });
        let mut kinds = found.to_vec();
        kinds.sort_by_key(|&kind| preference(kind, "Vulkan", memory(kind)));
        choice.among(&kinds).map(|index| kinds[index])
    }

    #[test]
    fn the_discrete_adapter_is_chosen_unless_another_is_named() {
        let found = [Software, Integrated, Discrete];
        assert_eq!(chosen(Choice::Hardware, &found), Ok(Discrete));
        assert_eq!(chosen(Choice::Any, &found), Ok(Discrete));
        assert_eq!(chosen(Choice::Index(1), &found), Ok(Integrated));
        assert_eq!(chosen(Choice::Index(2), &found), Ok(Software));
        assert_eq!(chosen(Choice::Index(3), &found), Err(Error::NoSuchAdapter { index: 3, count: 3 }));
    }

    #[test]
    fn a_software_adapter_is_never_chosen_unasked() {
        assert_eq!(chosen(Choice::Any, &[Software, Integrated]), Ok(Integrated));
        assert_eq!(chosen(Choice::Hardware, &[Software]), Err(Error::NoAdapter));
        assert_eq!(chosen(Choice::Any, &[Software]), Ok(Software));
        assert_eq!(chosen(Choice::Any, &[]), Err(Error::NoAdapter));
    }
}
