//! What a checkpoint holds, from its headers alone.

use std::collections::BTreeMap;

use neap_quant::{DType, HostTensor};

use crate::tensors::Role;
use crate::{Checkpoint, Result};

/// An amount of weights.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    /// Tensors, as the files count them.
    pub tensors: usize,
    /// Values.
    pub parameters: u64,
    /// Stored bytes.
    pub bytes: u64,
}

/// The sizes of the tensors that a graph uses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// All of them.
    pub total: Size,
    /// Those of each type.
    pub by_type: BTreeMap<DType, Size>,
    /// The routed experts.
    pub experts: Size,
    /// The parameters outside the routed experts, and those of the experts that one token takes.
    pub active_parameters: u64,
    /// The keys and values that the cache keeps for one token.
    pub kv_values_per_token: u64,
}

impl Size {
    fn add(&mut self, tensor: &HostTensor) {
        self.tensors += 1;
        self.parameters += (tensor.rows() * tensor.cols()) as u64;
        self.bytes += tensor.bytes().len() as u64;
    }
}

impl Summary {
    /// Whether any tensor is quantised.
    pub fn is_quantised(&self) -> bool {
        self.by_type.keys().any(|dtype| dtype.is_quantised())
    }

    /// The bytes for one token in a cache of `F16` or `F32`.
    pub fn kv_bytes_per_token(&self, cache: DType) -> u64 {
        self.kv_values_per_token * cache.block_bytes() as u64 / cache.block_len() as u64
    }
}

impl Checkpoint {
    /// Checks and counts the tensors of the first `layers` layers (`None` for all), without reading any.
    pub fn summary(&self, layers: Option<usize>) -> Result<Summary> {
        let (config, layers) = (self.config(), self.layer_count(layers)?);
        let mut summary = Summary::default();
        for (role, layer) in config.roles(layers) {
            for tensor in self.parts(role, layer)?.into_iter().map(|part| part.tensor()) {
                summary.total.add(tensor);
                summary.by_type.entry(tensor.dtype()).or_default().add(tensor);
                if matches!(role, Role::Experts(_)) {
                    summary.experts.add(tensor);
                }
            }
        }
        let routed = summary.experts.parameters;
        let taken = config.moe.map_or(0, |moe| routed / moe.experts as u64 * moe.top_k as u64);
        summary.active_parameters = summary.total.parameters - routed + taken;
        summary.kv_values_per_token = (layers * 2 * config.heads.kv * config.heads.size) as u64;
        Ok(summary)
    }
}
