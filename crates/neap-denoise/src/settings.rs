//! Checked options, in terms that the three decoders share.

use crate::{Confidence, DEFAULT_BLOCK_LENGTH, DEFAULT_GEN_LENGTH, DecoderKind, Error, Options, Preset};
use DecoderKind::{Edit, Fill, InsertDelete};

/// The fewest masks that a step fills.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Schedule {
    /// The block's length, spread over this many steps.
    SpreadBlock(usize),
    /// The masks that the block starts with, spread over this many steps.
    SpreadMasks(usize),
    /// The same number on every step.
    Constant(usize),
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub kind: DecoderKind,
    pub gen_length: usize,
    pub block_length: usize,
    pub schedule: Schedule,
    pub threshold: f32,
    /// `None` when a written token never changes.
    pub editing_threshold: Option<f32>,
    pub max_post_steps: usize,
    pub max_steps_per_block: usize,
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
    pub confidence: Confidence,
    pub seed: u64,
}

impl Settings {
    pub fn new(kind: DecoderKind, options: &Options, prompt: usize, context: usize) -> Result<Self, Error> {
        refuse_unused(kind, options)?;
        let (gen_length, block_length) = lengths(options, prompt, context)?;
        let (threshold, editing_threshold) = match (kind, options.preset) {
            (_, Some(Preset::Quality)) => (0.7, 0.5),
            (InsertDelete, _) | (_, Some(Preset::Speed)) => (0.5, 0.0),
            (Fill | Edit, None) => (0.95, 0.9),
        };
        let editing_threshold = probability("editing_threshold", options.editing_threshold, editing_threshold)?;
        let steps = options.steps.unwrap_or(32);
        let schedule = match kind {
            Fill => {
                let minimal_topk = positive("minimal_topk", options.minimal_topk, 1)?;
                Schedule::SpreadBlock(steps.min(gen_length / minimal_topk).max(1))
            }
            Edit => Schedule::Constant(positive("num_to_transfer", options.num_to_transfer, 1)?),
            InsertDelete => Schedule::SpreadMasks(steps),
        };
        let temperature = options.temperature.unwrap_or(0.0);
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(Error::out_of_range("temperature", temperature, "a finite number, 0 or more"));
        }
        let top_p = options.top_p.unwrap_or(1.0);
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error::out_of_range("top_p", top_p, "above 0 and at most 1"));
        }
        let step_limit = if kind == InsertDelete { 1000 } else { usize::MAX };
        Ok(Self {
            kind,
            gen_length,
            block_length,
            schedule,
            threshold: probability("threshold", options.threshold, threshold)?,
            editing_threshold: (kind != Fill).then_some(editing_threshold),
            max_post_steps: if kind == Fill { 0 } else { options.max_post_steps.unwrap_or(16) },
            max_steps_per_block: positive("max_steps_per_block", options.max_steps_per_block, step_limit)?,
            temperature,
            top_k: options.top_k.unwrap_or(0),
            top_p,
            confidence: if kind == InsertDelete { Confidence::Plain } else { Confidence::Filtered },
            seed: options.seed.unwrap_or(0),
        })
    }
}

fn refuse_unused(decoder: DecoderKind, options: &Options) -> Result<(), Error> {
    let owners: [(&str, bool, &[DecoderKind]); 7] = [
        ("steps", options.steps.is_some(), &[Fill, InsertDelete]),
        ("minimal_topk", options.minimal_topk.is_some(), &[Fill]),
        ("editing_threshold", options.editing_threshold.is_some(), &[Edit, InsertDelete]),
        ("max_post_steps", options.max_post_steps.is_some(), &[Edit, InsertDelete]),
        ("num_to_transfer", options.num_to_transfer.is_some(), &[Edit]),
        ("preset", options.preset.is_some(), &[Edit]),
        ("max_steps_per_block", options.max_steps_per_block.is_some(), &[InsertDelete]),
    ];
    match owners.into_iter().find(|(_, given, users)| *given && !users.contains(&decoder)) {
        Some((option, _, users)) => {
            let used_by = users.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
            Err(Error::UnusedOption { option, decoder, used_by })
        }
        None => Ok(()),
    }
}

/// `gen_length` and `block_length`, checked against the context.
fn lengths(options: &Options, prompt: usize, context: usize) -> Result<(usize, usize), Error> {
    let block_length = options.block_length.unwrap_or(DEFAULT_BLOCK_LENGTH);
    let longest_block = context.max(DEFAULT_BLOCK_LENGTH);
    if !(1..=longest_block).contains(&block_length) {
        return Err(Error::out_of_range("block_length", block_length, format!("from 1 to {longest_block}")));
    }
    if prompt >= context {
        return Err(Error::PromptTooLong { prompt, context });
    }
    let room = context - prompt;
    let gen_length = positive("gen_length", options.gen_length, DEFAULT_GEN_LENGTH.min(room))?;
    if gen_length > room {
        return Err(Error::AnswerTooLong { prompt, gen_length, context });
    }
    Ok((gen_length, block_length))
}

fn positive(option: &'static str, given: Option<usize>, default: usize) -> Result<usize, Error> {
    match given.unwrap_or(default) {
        0 => Err(Error::out_of_range(option, 0, "at least 1")),
        value => Ok(value),
    }
}

fn probability(option: &'static str, given: Option<f32>, default: f32) -> Result<f32, Error> {
    let value = given.unwrap_or(default);
    if (0.0..=1.0).contains(&value) { Ok(value) } else { Err(Error::out_of_range(option, value, "from 0 to 1")) }
}
