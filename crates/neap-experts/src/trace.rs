//! Recorded routing.

use serde::{Deserialize, Serialize};

use crate::{Error, Layout, Phase, Result};

/// One pass's routing: a line of JSON in a trace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TracePass {
    /// The denoised block, from 0.
    pub block: usize,
    /// The step within it, from 0.
    pub step: usize,
    /// Whether the pass read a prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefill: bool,
    /// For each routed layer and each of its rows, the chosen experts. A pass may stop short of the last layers.
    pub experts: Vec<Vec<Vec<u32>>>,
}

impl TracePass {
    /// Its place in decoding.
    pub fn phase(&self) -> Phase {
        Phase { block: self.block, step: self.step, prefill: self.prefill, refresh: None }
    }

    /// Checks that a model with `layout` could have routed so.
    pub fn check(&self, layout: &Layout) -> Result<()> {
        let (layers, experts) = (layout.layers.len(), layout.experts);
        let is_ragged = |rows: &Vec<Vec<u32>>| rows.iter().any(|row| row.is_empty() || row.len() != rows[0].len());
        let fault = match self.experts.iter().flatten().flatten().find(|&&expert| expert as usize >= experts) {
            Some(expert) => format!("names expert {expert}, but a layer has {experts}"),
            None if self.experts.len() > layers => format!("has {} layers, but the model {layers}", self.experts.len()),
            None if self.experts.iter().any(is_ragged) => "has rows that choose no experts, or unequally many".into(),
            None => return Ok(()),
        };
        Err(Error::Invalid(format!("block {}, step {} of the trace {fault}", self.block, self.step)))
    }
}

/// How many of `chosen` name each of `experts`.
pub(crate) fn counts(experts: usize, chosen: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut counts = vec![0; experts];
    chosen.into_iter().for_each(|expert| counts[expert as usize] += 1);
    counts
}
