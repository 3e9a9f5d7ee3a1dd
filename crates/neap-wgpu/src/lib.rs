#![doc = include_str!("../README.md")]

mod adapter;
mod context;
#[cfg(test)]
mod faults;
mod gpu;
mod native;
mod plan;
mod program;
mod self_check;
pub mod shaders;
mod staging;
mod weights;

pub use adapter::{Adapter, AdapterKind, Choice, FastPaths, Memory, adapters};
pub use context::Counters;
pub use gpu::{Gpu, Options};

/// Why a GPU can't be opened. Once it is open, errors are [`neap_ir::Error`]s.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No adapter suits the choice.
    #[error("no GPU was found: check that its Vulkan, Metal or DX12 driver is installed")]
    NoAdapter,
    /// The choice names an adapter past the last.
    #[error("there is no GPU {index}: {count} found, numbered from 0")]
    NoSuchAdapter {
        /// The index asked for.
        index: usize,
        /// How many adapters there are.
        count: usize,
    },
    /// The driver refused.
    #[error("{name} can't be opened: {reason}")]
    Open {
        /// The adapter's name.
        name: String,
        /// What the driver said.
        reason: String,
    },
}
