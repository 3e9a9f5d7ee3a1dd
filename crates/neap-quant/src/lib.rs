#![doc = include_str!("../README.md")]

mod bits;
mod decode;
mod dtype;
mod encode;
mod fit;
mod tensor;
mod wide;

pub use decode::decode;
pub use dtype::{DType, IQ4_VALUES};
pub use encode::encode;
pub use tensor::HostTensor;

/// Why a tensor or a view of one can't be made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The last dimension would split a block.
    #[error("rows of {cols} values can't be stored as {dtype}, whose blocks hold {}", dtype.block_len())]
    PartialBlock { dtype: DType, cols: usize },
    /// The size doesn't fit in a `usize`.
    #[error("shape {shape:?} is too large")]
    TooLarge { shape: Vec<usize> },
    /// The bytes don't match the type and shape.
    #[error("{dtype} of shape {shape:?} takes {expected} bytes, not {found}")]
    ByteCount { dtype: DType, shape: Vec<usize>, expected: usize, found: usize },
    /// The values don't match the shape.
    #[error("shape {shape:?} doesn't hold {found} values")]
    ValueCount { shape: Vec<usize>, found: usize },
    /// The outer dimension has no such entry.
    #[error("a tensor of shape {shape:?} has no entry {index}")]
    Index { shape: Vec<usize>, index: usize },
}

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;
