//! How likely each expert is to be used in a coming step.

use crate::{ExpertId, Layout};

/// The token-expert pairs of one denoising step. A larger pass is scaled down to this.
const STEP_PAIRS: f32 = 256.0;
/// An expert that `n` rows chose is missed by the next step with a chance of about `exp(-n * PERSISTENCE)`.
const PERSISTENCE: f32 = 0.9;
/// How much of each average one step replaces. One follows the block, and the other an expert's lasting popularity.
const RECENT_RATE: f32 = 0.6;
const LASTING_RATE: f32 = 0.03;
const LASTING_SHARE: f32 = 0.25;

#[derive(Debug, Clone)]
pub(crate) struct Heat {
    /// For each layer and expert, the recent and the lasting average.
    layers: Vec<Vec<[f32; 2]>>,
}

impl Heat {
    pub fn new(layout: &Layout) -> Self {
        Self { layers: vec![vec![[0.0; 2]; layout.experts]; layout.layers.len()] }
    }

    /// Takes in how many rows chose each of a layer's experts.
    pub fn observe(&mut self, layer: usize, counts: &[u32]) {
        let scale = PERSISTENCE * (STEP_PAIRS / counts.iter().sum::<u32>() as f32).min(1.0);
        for ([recent, lasting], &count) in self.layers[layer].iter_mut().zip(counts) {
            let chance = if count == 0 { 0.0 } else { 1.0 - (-scale * count as f32).exp() };
            *recent += RECENT_RATE * (chance - *recent);
            *lasting += LASTING_RATE * (chance - *lasting);
        }
    }

    /// The lasting average alone.
    pub fn lasting(&self, id: ExpertId) -> f32 {
        self.layers[id.layer][id.expert][1]
    }

    /// From 0 to 1.
    pub fn of(&self, id: ExpertId) -> f32 {
        let [recent, lasting] = self.layers[id.layer][id.expert];
        recent + LASTING_SHARE * (lasting - recent)
    }
}
