//! Rotary frequencies, with YaRN.

use std::f64::consts::TAU;

use neap_ir::Rotary;

/// How queries and keys are rotated.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rope {
    /// How many of a head's dimensions are rotated.
    pub dims: usize,
    /// The base of the wavelengths.
    pub theta: f32,
    /// How the context was stretched, if it was.
    pub yarn: Option<Yarn>,
}

/// YaRN slows the low frequencies by `factor`, keeps the high ones, and blends those between.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Yarn {
    /// How many times longer the context is.
    pub factor: f32,
    /// The context that the model was trained with.
    pub original_context: usize,
    /// Dimensions that turn more often than this in the original context are kept.
    pub beta_fast: f32,
    /// Dimensions that turn less often than this are slowed in full.
    pub beta_slow: f32,
    /// Multiplies cosine and sine.
    pub attention_factor: f32,
}

impl Rope {
    /// Rounded to f32 at the same points as in training, since long positions magnify the last bit.
    pub(crate) fn rotary(&self) -> Rotary {
        let frequency = |pair: usize| {
            let exponent = (2 * pair) as f32 / self.dims as f32;
            let plain = 1.0 / f64::from(self.theta).powf(exponent.into()) as f32;
            self.yarn.map_or(plain, |yarn| (f64::from(plain) * self.slowing(&yarn, pair)) as f32)
        };
        let amplitude = self.yarn.map_or(1.0, |yarn| yarn.attention_factor);
        Rotary { frequencies: (0..self.dims / 2).map(frequency).collect(), amplitude }
    }

    fn slowing(&self, yarn: &Yarn, pair: usize) -> f64 {
        let dims = self.dims as f64;
        let pair_that_turns = |turns: f32| {
            dims * (yarn.original_context as f64 / (TAU * f64::from(turns))).ln() / (2.0 * f64::from(self.theta).ln())
        };
        let low = pair_that_turns(yarn.beta_fast).floor().max(0.0);
        let high = pair_that_turns(yarn.beta_slow).ceil().min(dims - 1.0);
        let span = if high == low { 1e-3 } else { high - low };
        let blend = ((pair as f64 - low) / span).clamp(0.0, 1.0);
        1.0 - blend + blend / f64::from(yarn.factor)
    }
}
