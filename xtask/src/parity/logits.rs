//! One pass against its recorded logits and experts.

use anyhow::{Context, Result, bail, ensure};
use neap::{EXPERTS_TAP, LAYER_INPUT_TAP, Logits, LogitsRequest, Model, TapData};

use super::recording::{Recording, Tensor};

/// As a share of the largest expected value.
const TOLERANCE: f32 = 1e-4;

pub struct Case {
    pub model: String,
    pub block_length: usize,
    tokens: Vec<u32>,
    logits: Tensor<f32>,
    experts: Tensor<u32>,
    layer_inputs: Tensor<f32>,
}

impl Case {
    pub fn read(recording: &Recording) -> Result<Self> {
        let tokens = recording.ids("tokens", 1)?.values;
        ensure!(!tokens.is_empty(), "`tokens` is empty");
        Ok(Self {
            model: recording.metadata("model")?.to_owned(),
            block_length: recording.metadata("block_length")?.parse().context("`block_length`")?,
            tokens,
            logits: recording.floats("logits", 2)?,
            experts: recording.ids("experts", 3)?,
            layer_inputs: recording.floats("layer_inputs", 3)?,
        })
    }

    /// The logits' error, if they and the experts match.
    pub fn check(&self, model: &Model) -> Result<f32> {
        let (config, rows) = (model.config(), self.tokens.len());
        let routed: Vec<usize> = (0..config.layers).filter(|&layer| config.moe_at(layer).is_some()).collect();
        let top_k = config.moe.map_or(self.experts.shape[2], |moe| moe.top_k);
        for (name, shape, needed) in [
            ("logits", &self.logits.shape, &[rows, config.vocab_size][..]),
            ("experts", &self.experts.shape, &[routed.len(), rows, top_k]),
            ("layer_inputs", &self.layer_inputs.shape, &[config.layers, rows, config.hidden_size]),
        ] {
            ensure!(shape == needed, "`{name}` has the shape {shape:?}, but the model gives {needed:?}");
        }

        let request =
            LogitsRequest { block_length: self.block_length, taps: true, ..LogitsRequest::new(self.tokens.clone()) };
        let output = model.logits(&[request])?.remove(0);
        let error = relative_error(&output.values, &self.logits.values);
        let wrong_experts = routed.iter().enumerate().find_map(|(index, &layer)| {
            let mismatch = check_experts(&output, layer, self.experts.part(index), top_k).err()?;
            Some((layer, mismatch))
        });
        if error <= TOLERANCE && wrong_experts.is_none() {
            return Ok(error);
        }

        let wrong_input = (0..config.layers).find(|&layer| match output.tap(&format!("{LAYER_INPUT_TAP}{layer}")) {
            Some(TapData::Floats(input)) => relative_error(input, self.layer_inputs.part(layer)) > TOLERANCE,
            _ => true,
        });
        let first = match (wrong_input, wrong_experts) {
            (input, Some((layer, mismatch))) if input.is_none_or(|input| layer < input) => {
                format!("the router of layer {layer}: {mismatch}")
            }
            (Some(0), _) => "the embedding".to_owned(),
            (Some(input), _) => format!("the output of layer {}", input - 1),
            (None, _) => format!("the output of the last layer ({}) or the head", config.layers - 1),
        };
        bail!("logit error {error:.1e} (limit {TOLERANCE:.0e}); the first difference is in {first}")
    }
}

fn check_experts(output: &Logits, layer: usize, expected: &[u32], top_k: usize) -> Result<()> {
    let Some(TapData::Routing(choices)) = output.tap(&format!("{EXPERTS_TAP}{layer}")) else {
        bail!("its choices were not reported");
    };
    ensure!(choices.len() == expected.len(), "it made {} choices, not {}", choices.len(), expected.len());
    for (row, (choices, expected)) in choices.chunks(top_k).zip(expected.chunks(top_k)).enumerate() {
        let mut chosen: Vec<u32> = choices.iter().map(|choice| choice.expert).collect();
        chosen.sort_unstable();
        ensure!(chosen == expected, "row {row} chose experts {chosen:?}, not {expected:?}");
    }
    Ok(())
}

/// The largest difference as a share of the largest expected size. It is infinite, never NaN, if a value isn't finite.
fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    if actual.len() != expected.len() || !actual.iter().chain(expected).all(|value| value.is_finite()) {
        return f32::INFINITY;
    }
    let difference = actual.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    difference / expected.iter().map(|value| value.abs()).fold(f32::MIN_POSITIVE, f32::max)
}
