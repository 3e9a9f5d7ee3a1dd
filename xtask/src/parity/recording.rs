//! Expected values in a safetensors file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

pub struct Recording {
    bytes: Vec<u8>,
    metadata: HashMap<String, String>,
}

pub struct Tensor<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)?;
        let metadata = SafeTensors::read_metadata(&bytes)?.1.metadata().clone().unwrap_or_default();
        Ok(Self { bytes, metadata })
    }

    pub fn metadata(&self, key: &str) -> Result<&str> {
        self.metadata.get(key).map(String::as_str).with_context(|| format!("the metadata has no `{key}`"))
    }

    pub fn floats(&self, name: &str, rank: usize) -> Result<Tensor<f32>> {
        let view = self.view(name, rank)?;
        ensure!(view.dtype() == Dtype::F32, "`{name}` is {}, not F32", view.dtype());
        let values = view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        Ok(Tensor { shape: view.shape().to_vec(), values })
    }

    pub fn ids(&self, name: &str, rank: usize) -> Result<Tensor<u32>> {
        let view = self.view(name, rank)?;
        let values: Result<_, _> = match view.dtype() {
            Dtype::I32 => view.data().as_chunks().0.iter().map(|&id| u32::try_from(i32::from_le_bytes(id))).collect(),
            Dtype::I64 => view.data().as_chunks().0.iter().map(|&id| u32::try_from(i64::from_le_bytes(id))).collect(),
            other => bail!("`{name}` is {other}, not I32 or I64"),
        };
        Ok(Tensor { shape: view.shape().to_vec(), values: values.with_context(|| format!("an id in `{name}`"))? })
    }

    fn view(&self, name: &str, rank: usize) -> Result<TensorView<'_>> {
        let view = SafeTensors::deserialize(&self.bytes)?.tensor(name)?;
        ensure!(view.shape().len() == rank, "`{name}` has the shape {:?}, not {rank} dimensions", view.shape());
        Ok(view)
    }
}

impl<T> Tensor<T> {
    /// The values at one index of the first dimension.
    pub fn part(&self, index: usize) -> &[T] {
        let size = self.shape[1..].iter().product::<usize>();
        &self.values[index * size..][..size]
    }
}
