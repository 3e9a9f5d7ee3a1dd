//! What steps and generations cost.

use std::time::Duration;

use neap_denoise::Draft;
use neap_experts::Counters;

use crate::Trace;

/// One denoising step of one generation.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// What it did to the active block.
    pub draft: Draft,
    /// What it cost.
    pub stats: StepStats,
    /// What it wrote and which experts it used, if the generation [watches](crate::Generation::watch) for that.
    pub trace: Option<Trace>,
}

/// The cost of the pass that made a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepStats {
    /// How long the pass took, with its second picks and without any wait for the device.
    pub elapsed: Duration,
    /// The rows that this generation ran: the active block, and the prefill and commit rows.
    pub rows: usize,
    /// Rows of the prompt's whole blocks. Only the first step has any.
    pub prefill_rows: usize,
    /// Rows of the previous block, run over its final tokens because its last step changed it.
    pub commit_rows: usize,
    /// Rows that reached the head.
    pub scored_rows: usize,
    /// Rows that were picked a second time.
    pub repicked_rows: usize,
    /// The rows of all generations in the pass.
    pub batch_rows: usize,
    /// Where the pass's experts ran and what moving them cost, for all of its generations together.
    pub offload: Counters,
}

/// The cost of a generation so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// How many of them an earlier request had left in the cache.
    pub cached_tokens: usize,
    /// Denoising steps.
    pub steps: usize,
    /// Time in passes over the prompt's whole blocks. The last of them is also the first step, and its time is divided
    /// between this and `decode` by rows.
    pub prefill: Duration,
    /// Time in denoising steps.
    pub decode: Duration,
    /// The experts' counters, over every pass that it had a part in.
    pub offload: Counters,
}

impl Stats {
    pub(crate) fn add_time(&mut self, pass: &StepStats) {
        let prefill = pass.elapsed.mul_f64(pass.prefill_rows as f64 / pass.rows as f64);
        self.offload.merge(&pass.offload);
        self.prefill += prefill;
        self.decode += pass.elapsed.saturating_sub(prefill);
    }
}
