//! A checkpoint that has only sizes.

use std::path::Path;

use neap_quant::{DType, HostTensor};
use neap_weights::Bytes;

use crate::tensors::Role;
use crate::{Checkpoint, Config, Error, Format, Mix, Result};

/// Ten times flash's, and few enough to list in a second.
const MOST_TENSORS: usize = 250_000;

impl Checkpoint {
    /// A checkpoint of zeros in the types of `mix`, or in BF16, for sizing a model whose weights aren't at hand. Its
    /// tensors share one stretch of memory, which takes no room unless it is written to.
    pub fn blank(config: Config, mix: Option<Mix>) -> Result<Self> {
        let invalid = |reason: String| Error::invalid(Path::new("config.json"), reason);
        let per_layer = config.moe.map_or(0, |moe| moe.experts).saturating_mul(3).saturating_add(16);
        if per_layer.saturating_mul(config.layers) > MOST_TENSORS {
            return Err(invalid(format!("it implies more than {MOST_TENSORS} tensors")));
        }
        let mut tensors = Vec::new();
        for (role, layer) in config.roles(config.layers) {
            let (dtype, mut shape) =
                (mix.map_or(DType::BF16, |mix| mix.dtype(role, layer, &config)), role.shape(&config));
            let count = if matches!(role, Role::Experts(_)) { shape.remove(0) } else { 1 };
            let bytes = dtype.tensor_bytes(&shape).map_err(|error| invalid(error.to_string()))?;
            let tensor = |expert| (role.name(Format::Safetensors, layer, expert), dtype, shape.clone(), bytes);
            tensors.extend((0..count).map(tensor));
        }
        let largest = tensors.iter().map(|&(.., bytes)| bytes).max().unwrap_or(0);
        let zeros = memmap2::MmapMut::map_anon(largest).map(Bytes::from_owner);
        let zeros = zeros.map_err(|error| invalid(format!("it implies a tensor of {largest} bytes: {error}")))?;
        let view = |(name, dtype, shape, bytes): (String, DType, Vec<usize>, usize)| {
            Ok((
                name,
                HostTensor::new(zeros.slice(..bytes), dtype, &shape).map_err(|error| invalid(error.to_string()))?,
            ))
        };
        Self::from_tensors(config, tensors.into_iter().map(view).collect::<Result<Vec<_>>>()?)
    }
}
