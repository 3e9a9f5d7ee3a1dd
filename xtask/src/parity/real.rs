//! What rounding costs on trained weights, which have the outliers and uneven routing that random ones lack.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use neap::{Builder, Checkpoint, LogitsRequest, Mix, Model, QuantizeOptions};
use neap_cli::terminal::{self, Table};

use super::Setup;
use super::recording::{Recording, Tensor};

/// What one type of weights must reach.
struct Target {
    name: &'static str,
    /// `None` runs the checkpoint as it is.
    mix: Option<Mix>,
    most_divergence: f64,
    least_agreement: f64,
}

const TARGETS: [Target; 4] = [
    Target { name: "bf16", mix: None, most_divergence: 0.001, least_agreement: 0.985 },
    Target { name: "q8_0", mix: Some(Mix::Q8_0), most_divergence: 0.006, least_agreement: 0.96 },
    Target { name: "q4_k_m", mix: Some(Mix::Q4_K_M), most_divergence: 0.070, least_agreement: 0.86 },
    Target { name: "q4_0", mix: Some(Mix::Q4_0), most_divergence: 0.21, least_agreement: 0.775 },
];

/// Part of the measurement, for slow devices.
#[derive(clap::Args)]
pub(super) struct Sample {
    /// With --real, score only the first N positions
    #[arg(long, value_name = "N", requires = "real", conflicts_with = "cases")]
    tokens: Option<NonZeroUsize>,
    /// With --real, measure only this type. It may be given more than once
    #[arg(long, value_name = "TYPE", requires = "real", conflicts_with = "cases",
        value_parser = PossibleValuesParser::new(TARGETS.map(|target| target.name)))]
    only: Vec<String>,
}

struct Accuracy {
    /// The mean KL divergence from the expected distribution, in nats.
    divergence: f64,
    /// How often the top token is the expected one.
    agreement: f64,
}

pub(super) fn run(folder: &Path, sample: &Sample, setup: Setup) -> Result<()> {
    let path = folder.join("expected.safetensors");
    let expected = Expected::read(&path).with_context(|| path.display().to_string())?;
    let all = expected.tokens.values.len();
    let positions = sample.tokens.map_or(all, |most| most.get().min(all));

    let mut table = Table::new(["weights", "KL", "at most", "top-1", "at least", "result"]);
    let mut missed = Vec::new();
    for target in TARGETS.iter().filter(|target| sample.only.is_empty() || sample.only.iter().any(|n| n == target.name))
    {
        let path = target.mix.map_or(Ok(folder.to_owned()), |mix| quantised(folder, mix))?;
        terminal::note(format!("Running {}", path.display()));
        let Accuracy { divergence, agreement } = expected.compare(&setup.load(Builder::from_path(path))?, positions)?;
        let met = divergence <= target.most_divergence && agreement >= target.least_agreement;
        missed.extend((!met).then_some(target.name));
        table.row([
            target.name,
            &format!("{divergence:.4}"),
            &format!("{:.4}", target.most_divergence),
            &format!("{:.1}%", 100.0 * agreement),
            &format!("{:.1}%", 100.0 * target.least_agreement),
            if met { "ok" } else { "MISSED" },
        ]);
    }
    terminal::print(format!("{table}\n\nOver {positions} of {all} positions."))?;
    ensure!(missed.is_empty(), "the limits are not met by {}", missed.join(", "));
    Ok(())
}

/// Writes the file unless an earlier run left it.
fn quantised(folder: &Path, mix: Mix) -> Result<PathBuf> {
    let path = folder.join(format!("neap-{mix}.gguf"));
    if !path.exists() {
        terminal::note(format!("Writing {}", path.display()));
        neap::quantize(&Checkpoint::open(folder)?, &path, &QuantizeOptions::new(mix), |_| {})?;
    }
    Ok(path)
}

struct Expected {
    /// Windows by positions.
    tokens: Tensor<u32>,
    /// Windows by positions by vocabulary.
    logits: Tensor<f32>,
}

impl Expected {
    fn read(path: &Path) -> Result<Self> {
        let recording = Recording::open(path)?;
        let (tokens, logits) = (recording.ids("tokens", 2)?, recording.floats("logits", 3)?);
        let fits = logits.shape[..2] == tokens.shape && !logits.values.is_empty();
        ensure!(fits, "`tokens` is {:?} and `logits` is {:?}", tokens.shape, logits.shape);
        Ok(Self { tokens, logits })
    }

    fn compare(&self, model: &Model, positions: usize) -> Result<Accuracy> {
        let (window, vocabulary) = (self.tokens.shape[1], self.logits.shape[2]);
        let own = model.config().vocab_size;
        ensure!(own == vocabulary, "the model has {own} logits a row, and the expected values have {vocabulary}");
        let (mut divergence, mut agreed) = (0.0, 0);
        for (index, tokens) in self.tokens.values[..positions].chunks(window).enumerate() {
            // The model is autoregressive: each position sees only itself and earlier ones.
            let request = LogitsRequest { block_length: 1, ..LogitsRequest::new(tokens) };
            for (actual, expected) in
                model.logits(&[request])?[0].rows().zip(self.logits.part(index).chunks(vocabulary))
            {
                divergence += kl_divergence(expected, actual);
                agreed += u32::from(argmax(actual) == argmax(expected));
            }
        }
        Ok(Accuracy { divergence: divergence / positions as f64, agreement: f64::from(agreed) / positions as f64 })
    }
}

/// Of `actual`'s softmax from `expected`'s.
fn kl_divergence(expected: &[f32], actual: &[f32]) -> f64 {
    log_softmax(expected).zip(log_softmax(actual)).map(|(p, q)| p.exp() * (p - q)).sum()
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let largest = f64::from(logits[argmax(logits)]);
    let shifted = logits.iter().map(move |&logit| f64::from(logit) - largest);
    let total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    shifted.map(move |logit| logit - total)
}

fn argmax(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |best, index| if logits[index] > logits[best] { index } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergence_is_weighted_by_the_expected_distribution() {
        let (even, skewed) = ([1000.0, 1000.0], [0.0, 3.0_f32.ln()]);
        let by_hand = 0.5 * (0.5_f64 / 0.25).ln() + 0.5 * (0.5_f64 / 0.75).ln();
        assert!((kl_divergence(&even, &skewed) - by_hand).abs() < 1e-7);
        assert_eq!(kl_divergence(&even, &[-3.0, -3.0]), 0.0);
    }
}
