//! A typed, shaped view of shared bytes.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::{DType, Error, Result, decode, encode};

/// A row-major tensor in host memory. Clones and views share the bytes, which may have any alignment.
#[derive(Clone)]
pub struct HostTensor {
    bytes: Bytes,
    dtype: DType,
    shape: Arc<[usize]>,
    /// Kept here because a pass asks for them of thousands of tensors, and `shape` is another cache miss away.
    rows: usize,
    cols: usize,
}

impl HostTensor {
    /// Views `bytes` as a tensor, without copying or reading them.
    pub fn new(bytes: Bytes, dtype: DType, shape: &[usize]) -> Result<Self> {
        let expected = dtype.tensor_bytes(shape)?;
        if bytes.len() != expected {
            return Err(Error::ByteCount { dtype, shape: shape.to_vec(), expected, found: bytes.len() });
        }
        let (rows, cols) = (shape.iter().rev().skip(1).product(), shape.last().copied().unwrap_or(1));
        Ok(Self { bytes, dtype, shape: shape.into(), rows, cols })
    }

    /// Rounds or quantises `values` to `dtype`.
    pub fn from_f32(dtype: DType, shape: &[usize], values: &[f32]) -> Result<Self> {
        let size = dtype.tensor_bytes(shape)?;
        if values.len() != shape.iter().product::<usize>() {
            return Err(Error::ValueCount { shape: shape.to_vec(), found: values.len() });
        }
        let mut bytes = vec![0; size];
        encode(dtype, values, &mut bytes);
        Self::new(bytes.into(), dtype, shape)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The stored bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The last dimension.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The product of every dimension but the last.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The bytes of one row.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, index: usize) -> &[u8] {
        let size = self.cols() / self.dtype.block_len() * self.dtype.block_bytes();
        &self.bytes[index * size..][..size]
    }

    /// A view of one entry of the outer dimension, such as one expert of a stack.
    pub fn index(&self, index: usize) -> Result<Self> {
        match self.shape.split_first() {
            Some((&entries, inner)) if index < entries => {
                let size = self.dtype.tensor_bytes(inner)?;
                Self::new(self.bytes.slice(index * size..(index + 1) * size), self.dtype, inner)
            }
            _ => Err(Error::Index { shape: self.shape.to_vec(), index }),
        }
    }

    /// Decodes every value.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.cols()];
        decode(self.dtype, &self.bytes, &mut values);
        values
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostTensor({} {:?})", self.dtype, self.shape)
    }
}
