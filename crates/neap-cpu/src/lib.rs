#![doc = include_str!("../README.md")]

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
