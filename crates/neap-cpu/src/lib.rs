//! Runs [`neap_ir`] graphs on the CPU, with AVX2, AVX-512, VNNI or NEON kernels chosen at run time.
//!
//! Weights are read where they lie, in any [`DType`](neap_quant::DType), with no repacked copy. A row's result is the
//! same to the bit whatever else is in its batch and however many threads run it.
//!
//! ```
//! use neap_cpu::{CpuBackend, CpuOptions};
//! use neap_ir::{Backend, Batch, CompileOptions, GraphBuilder, Pick};
//! use neap_quant::{DType, HostTensor};
//!
//! // A network that maps each of two tokens to the other.
//! let mut builder = GraphBuilder::new();
//! let x = builder.embed(HostTensor::from_f32(DType::F32, &[2, 2], &[1.0, 0.0, 0.0, 1.0])?)?;
//! let x = builder.select(x)?;
//! builder.head(x, HostTensor::from_f32(DType::BF16, &[2, 2], &[0.0, 9.0, 9.0, 0.0])?)?;
//!
//! let backend = CpuBackend::new(CpuOptions::default())?;
//! let mut program = backend.compile(&builder.finish()?, CompileOptions::default())?;
//! let mut batch = Batch::default();
//! batch.push(&[0], 0, 1, &[]);
//! (batch.scored, batch.picks) = (vec![0], vec![Pick::GREEDY]);
//! assert_eq!(program.run(&batch)?.picked[0].token, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod buffer;
mod cache;
#[cfg(test)]
mod conformance;
mod host;
mod isa;
mod limits;
mod matmul;
mod ops;
mod pass;
mod program;
mod self_check;
mod simd;
mod team;
mod workspace;

pub use backend::{CpuBackend, CpuOptions, Error, MAX_THREADS};
pub use isa::InstructionSet;
pub use limits::{Limits, measure_limits};
