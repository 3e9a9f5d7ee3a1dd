//! Runs neap's IR on a Vulkan, Metal or DX12 GPU through wgpu.
//!
//! Weights stay quantised on the device. A pass is one submit, in which routing, the experts and the picking of tokens
//! all run there, and only the picks come back.
//!
//! ```
//! use neap_ir::{Backend, Batch, CompileOptions, GraphBuilder, Pick};
//! use neap_quant::{DType, HostTensor};
//! use neap_wgpu::{Choice, Gpu};
//!
//! let Ok(gpu) = Gpu::open(Choice::Any) else { return Ok(()) };
//!
//! let mut builder = GraphBuilder::new();
//! let x = builder.embed(HostTensor::from_f32(DType::F32, &[2, 2], &[1.0, 0.0, 0.0, 1.0])?)?;
//! let scored = builder.select(x)?;
//! builder.head(scored, HostTensor::from_f32(DType::BF16, &[3, 2], &[0.0, 1.0, 1.0, 0.0, 0.0, 5.0])?)?;
//! let mut program = gpu.compile(&builder.finish()?, CompileOptions::default())?;
//!
//! let mut batch = Batch { scored: vec![1], picks: vec![Pick::GREEDY], ..Batch::default() };
//! batch.push(&[0, 1], 0, 32, &[]);
//! assert_eq!(program.run(&batch)?.picked[0].token, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
