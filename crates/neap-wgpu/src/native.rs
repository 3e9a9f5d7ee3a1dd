//! What wgpu's safe interface doesn't offer.

#![allow(unsafe_code)]

use crate::Memory;

/// The token that lets a device have cooperative matrices.
pub fn experimental_features() -> wgpu::ExperimentalFeatures {
    // SAFETY: the one experimental feature in use is cooperative matrices, in a shape that the adapter lists.
    unsafe { wgpu::ExperimentalFeatures::enabled() }
}

/// Compiles one of this crate's kernels without the checks that would slow its inner loops.
pub fn trusted_module(device: &wgpu::Device, descriptor: wgpu::ShaderModuleDescriptor) -> wgpu::ShaderModule {
    // SAFETY: every loop ends and every divisor is positive. Every index comes from a checked graph, a checked batch
    // and buffers sized for both, or is an expert or token that a kernel found by comparing integers.
    unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) }
}

#[cfg(not(target_vendor = "apple"))]
pub fn has_vulkan_packed_dot(adapter: &wgpu::Adapter) -> bool {
    // SAFETY: nothing is destroyed or changed through the handle.
    unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }.is_some_and(|adapter| {
        let device = adapter.physical_device_capabilities();
        device.properties().api_version >= ash::vk::API_VERSION_1_3
            || device.supports_extension(ash::khr::shader_integer_dot_product::NAME)
    })
}

#[cfg(target_vendor = "apple")]
pub fn has_vulkan_packed_dot(_: &wgpu::Adapter) -> bool {
    false
}

#[cfg(not(target_vendor = "apple"))]
pub fn memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    use ash::vk;

    #[cfg(windows)]
    if let Some(memory) = dx12_memory(adapter) {
        return Some(memory);
    }
    // SAFETY: nothing is destroyed or changed through the handle.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (adapter.shared_instance(), adapter.physical_device_capabilities());
    if instance.instance_api_version().min(device.properties().api_version) < vk::API_VERSION_1_1 {
        return None;
    }
    let has_budget = device.supports_extension(ash::ext::memory_budget::NAME);
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut query = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budget {
        query = query.push_next(&mut budget);
    }
    // SAFETY: the device is this instance's, both have Vulkan 1.1, and the budget is asked for only where it exists.
    unsafe {
        instance.raw_instance().get_physical_device_memory_properties2(adapter.raw_physical_device(), &mut query)
    };
    let properties = query.memory_properties;
    // An integrated GPU may have only a small heap of its own, and takes the rest from the host's.
    let shares_host = device.properties().device_type != vk::PhysicalDeviceType::DISCRETE_GPU;
    let heaps = properties.memory_heaps_as_slice().iter().enumerate();
    let usable = heaps.filter(|(_, heap)| shares_host || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let sizes = usable.map(|(index, heap)| Memory {
        total: heap.size,
        free: if has_budget { budget.heap_budget[index].saturating_sub(budget.heap_usage[index]) } else { heap.size },
    });
    if shares_host {
        sizes.reduce(|a, b| Memory { total: a.total + b.total, free: a.free + b.free })
    } else {
        sizes.max_by_key(|memory| memory.total)
    }
}

#[cfg(windows)]
fn dx12_memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    use windows::Win32::Graphics::Dxgi::{DXGI_MEMORY_SEGMENT_GROUP_LOCAL, DXGI_QUERY_VIDEO_MEMORY_INFO};

    // SAFETY: nothing is destroyed or changed through the handle.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    let mut info = DXGI_QUERY_VIDEO_MEMORY_INFO::default();
    // SAFETY: every adapter has node 0, and `info` outlives the call.
    unsafe { adapter.raw_adapter().QueryVideoMemoryInfo(0, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &mut info) }.ok()?;
    Some(Memory { total: info.Budget, free: info.Budget.saturating_sub(info.CurrentUsage) })
}

#[cfg(target_vendor = "apple")]
pub fn memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    use objc2_metal::MTLDevice;

    // SAFETY: nothing is destroyed or changed through the handle.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let total = adapter.raw_device().recommendedMaxWorkingSetSize();
    Some(Memory { total, free: total.saturating_sub(adapter.raw_device().currentAllocatedSize() as u64) })
}
