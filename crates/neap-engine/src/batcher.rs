//! Continuous batching: generations join and leave at every pass, within a budget of cache.

use std::collections::VecDeque;

use neap_denoise::DEFAULT_BLOCK_LENGTH;
use neap_ir::PAGE_SLOTS;

use crate::sequence::spare_pages;
use crate::{Engine, Error, Generation, Result, Step};

/// What a [`Batcher`] runs at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The most generations in a pass. One with blocks longer than 32 tokens counts once for each 32, since it is the
    /// rows of a pass that set its working memory.
    pub max_running: usize,
    /// The tokens of cache that running generations may need together. Each is counted at its length limit, so none
    /// is ever interrupted for want of a page.
    pub cache_tokens: usize,
    /// The most prompt rows in a pass in which some generation takes a step, and so waits for them.
    pub shared_prefill_rows: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_running: 16, cache_tokens: 32_768, shared_prefill_rows: 128 }
    }
}

impl Engine {
    /// The default limits, but with cache for at least one whole context. Where memory is
    /// [bounded](crate::EngineOptions::is_memory_bounded), they have no more than that, and two generations.
    pub fn limits(&self) -> Limits {
        let (limits, context) = (Limits::default(), self.options().context);
        if self.options().is_memory_bounded {
            return Limits { max_running: 2, cache_tokens: context.next_multiple_of(PAGE_SLOTS), ..limits };
        }
        // The last block is denoised whole, and may reach past the context.
        Limits { cache_tokens: limits.cache_tokens.max(context.saturating_add(512)), ..limits }
    }
}

impl Limits {
    /// The most tokens in a prompt and its answer that fit the budget.
    pub fn longest(&self, block_length: usize) -> usize {
        let slots = (self.cache_tokens / PAGE_SLOTS).saturating_sub(spare_pages(block_length)) * PAGE_SLOTS;
        slots - slots.checked_rem(block_length).unwrap_or(0)
    }

    /// Refuses a generation that wouldn't fit even alone.
    pub fn check(&self, generation: &Generation) -> Result<()> {
        let (needed, budget) = (generation.most_pages() * PAGE_SLOTS, self.cache_tokens);
        if needed <= budget { Ok(()) } else { Err(Error::OverBudget { needed, budget }) }
    }
}

/// A queue of generations, and the set of them that shares each pass. `T` holds a generation with whatever else the
/// caller needs. They are admitted in the order of their arrival.
#[derive(Debug)]
pub struct Batcher<T> {
    engine: Engine,
    limits: Limits,
    running: Vec<T>,
    waiting: VecDeque<T>,
    passes: u64,
}

impl<T: AsRef<Generation> + AsMut<Generation>> Batcher<T> {
    /// An empty batcher.
    pub fn new(engine: &Engine, limits: Limits) -> Self {
        Self { engine: engine.clone(), limits, running: Vec::new(), waiting: VecDeque::new(), passes: 0 }
    }

    /// Queues `job`. One that fails [`Limits::check`] gets that error from [`step`](Self::step).
    pub fn push(&mut self, mut job: T) {
        if let Err(error) = self.limits.check(job.as_ref()) {
            job.as_mut().fail(error);
        }
        self.waiting.push_back(job);
        self.admit();
    }

    /// Cancels each job, running or waiting, for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.running.retain(&mut keep);
        self.waiting.retain(keep);
        self.admit();
    }

    /// How many jobs have been admitted.
    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Whether no job is left.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Runs one pass, and reports each step or error that came of it. Jobs that have then ended are dropped.
    pub fn step(&mut self, mut report: impl FnMut(&mut T, Result<Step>)) {
        let generations: Vec<&Generation> = self.running.iter().map(T::as_ref).collect();
        let is_held: Vec<_> = (0..generations.len()).map(|at| is_held(generations[at], &generations[..at])).collect();
        let mut prefill_rows = self.engine.options().prefill_chunk;
        if generations.iter().any(|generation| generation.stats().steps > 0) {
            prefill_rows = prefill_rows.min(self.limits.shared_prefill_rows);
        }

        let mut jobs: Vec<&mut T> =
            self.running.iter_mut().zip(is_held).filter_map(|(job, is_held)| (!is_held).then_some(job)).collect();
        // Prompt rows go to the oldest prompt and to the shortest by turns, so that neither kind can starve the other.
        self.passes += 1;
        if self.passes.is_multiple_of(2) {
            jobs.sort_by_key(|job| T::as_ref(job).prompt_rows_left());
        }
        let mut generations: Vec<_> = jobs.iter_mut().map(|job| T::as_mut(job)).collect();
        let outcomes = self.engine.advance_within(&mut generations, prefill_rows);
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            if let Some(outcome) = outcome.transpose() {
                report(job, outcome);
            }
        }
        // A waiting job that has failed stays, since its error is yet to be reported.
        self.running.retain(|job| !job.as_ref().has_ended());
        self.admit();
    }

    fn admit(&mut self) {
        while let Some(next) = self.waiting.front() {
            let together = || self.running.iter().chain([next]).map(T::as_ref);
            let places: usize = together().map(|one| one.decoder().block_length().div_ceil(DEFAULT_BLOCK_LENGTH)).sum();
            let pages: usize = together().map(Generation::most_pages).sum();
            let fits = places <= self.limits.max_running && pages * PAGE_SLOTS <= self.limits.cache_tokens;
            if !fits && !self.running.is_empty() {
                break;
            }
            self.running.extend(self.waiting.pop_front());
        }
    }
}

/// Whether `generation` does better to wait: most of a prompt that one of `earlier` is still reading is its own too.
fn is_held(generation: &Generation, earlier: &[&Generation]) -> bool {
    let own = generation.decoder();
    let leads = |other: &&Generation| {
        let (prompt, block_length) = (other.decoder().prompt(), other.decoder().block_length());
        let shared = || prompt.iter().zip(own.prompt()).take_while(|(a, b)| a == b).count();
        other.stats().steps == 0
            && !other.has_ended()
            && block_length == own.block_length()
            && shared() >= block_length.max(prompt.len() / 2)
    };
    generation.is_waiting() && earlier.iter().any(leads)
}
