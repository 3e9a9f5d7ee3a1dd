//! The experts' numbers and sizes.

use std::sync::Arc;

use neap_ir::{Graph, Mlp, Op};

use crate::{Error, Result, file};

/// One expert of one routed layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExpertId {
    /// Which routed layer, from 0.
    pub layer: usize,
    /// Its index there.
    pub expert: usize,
}

/// The size of one of a layer's experts, or of the largest if they differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LayerShape {
    /// In the file.
    pub bytes: u64,
    /// In a device slot.
    pub device_bytes: u64,
    /// In a RAM slot, which has room to align its reads.
    pub ram_bytes: u64,
    /// Layers of one class can use each other's slots. Classes are numbered from 0.
    pub class: usize,
}

/// A model's routed layers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// The experts in each.
    pub experts: usize,
    /// The layers, in the order that they run.
    pub layers: Vec<LayerShape>,
}

impl Layout {
    /// Layers whose experts all take `bytes` in every tier.
    pub fn uniform(layers: usize, experts: usize, bytes: u64) -> Self {
        Self { experts, layers: vec![LayerShape { bytes, device_bytes: bytes, ram_bytes: bytes, class: 0 }; layers] }
    }

    /// The layout of `graph`, on a device where an expert takes `device_bytes`.
    pub fn of(graph: &Graph, device_bytes: impl Fn(&Mlp) -> u64) -> Result<Self> {
        let (mut layout, mut classes) = (Self::default(), Vec::new());
        for (index, experts) in routed_layers(graph).enumerate() {
            if index > 0 && experts.len() != layout.experts {
                let (first, count) = (layout.experts, experts.len());
                return Err(Error::Invalid(format!("routed layer {index} has {count} experts, but the first {first}")));
            }
            let largest = |size: &dyn Fn(&Mlp) -> u64| experts.iter().map(size).max().unwrap_or(0);
            let ram_bytes = largest(&|expert| file::slot_bytes(expert) as u64);
            let matrices = experts[0].matrices().map(|matrix| (matrix.dtype(), matrix.shape().to_vec()));
            let kind = (matrices, ram_bytes);
            let class = classes.iter().position(|other| *other == kind).unwrap_or_else(|| {
                classes.push(kind);
                classes.len() - 1
            });
            let (bytes, device_bytes) = (largest(&|expert| expert.bytes() as u64), largest(&device_bytes));
            layout.experts = experts.len();
            layout.layers.push(LayerShape { bytes, device_bytes, ram_bytes, class });
        }
        Ok(layout)
    }

    /// The bytes of one expert from each layer.
    pub(crate) fn across_layers(&self, size: fn(&LayerShape) -> u64) -> u64 {
        self.layers.iter().map(size).sum()
    }

    /// Each class's layers.
    pub(crate) fn classes(&self) -> Vec<Vec<usize>> {
        let count = self.layers.iter().map(|layer| layer.class + 1).max().unwrap_or(0);
        let members = |class| (0..self.layers.len()).filter(|&layer| self.layers[layer].class == class).collect();
        (0..count).map(members).collect()
    }
}

pub(crate) fn routed_layers(graph: &Graph) -> impl Iterator<Item = &Arc<[Mlp]>> {
    graph.nodes().iter().filter_map(|node| match &node.op {
        Op::FeedForward { routed: Some(routed), .. } => Some(&routed.experts),
        _ => None,
    })
}
