//! Decoders at work, alone or in a batch.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use neap_denoise::{Ask, Candidate, Decoder, DecoderKind, Draft, FinishReason, Options, SpecialIds};
use neap_ir::PAGE_SLOTS;

use crate::pass::{Round, Share};
use crate::sequence::{Sequence, spare_pages};
use crate::watch::{Readings, Watcher};
use crate::{Engine, Error, Logprob, Result, Stats, Step, StepStats, Watch};

/// One request, from its prompt to its last token. Dropping it cancels it and returns its part of the cache.
pub struct Generation {
    engine: Engine,
    decoder: Decoder,
    state: State,
    stats: Stats,
    refresh: Option<bool>,
    watcher: Watcher,
}

enum State {
    /// No pass has run, and no page is held.
    Waiting,
    Running(Sequence),
    Finished(FinishReason),
    Failed(Error),
}

impl Engine {
    /// Checks a request and returns it ready to step. It does no work and holds no cache until then.
    pub fn start(&self, kind: DecoderKind, prompt: &[u32], options: &Options, ids: SpecialIds) -> Result<Generation> {
        self.check_ids("token id", prompt)?;
        self.check_ids("mask id", &[ids.mask])?;
        self.check_ids("end id", &ids.end)?;
        let decoder = Decoder::new(kind, prompt, options, ids, self.options().context)?;
        self.check_block_length(decoder.block_length())?;
        let stats = Stats { prompt_tokens: prompt.len(), ..Stats::default() };
        Ok(Generation {
            engine: self.clone(),
            decoder,
            state: State::Waiting,
            stats,
            refresh: None,
            watcher: Watcher::default(),
        })
    }

    /// Runs one pass that all of `generations` share, and returns what it did for each.
    ///
    /// `None` is for one that is still reading its prompt, or had already finished. Prompts share
    /// [`prefill_chunk`](crate::EngineOptions::prefill_chunk) rows in the order given, and every generation that is past
    /// its prompt takes a step. An error ends that generation alone, unless the pass itself failed.
    pub fn advance(&self, generations: &mut [&mut Generation]) -> Vec<Result<Option<Step>>> {
        self.advance_within(generations, self.options().prefill_chunk)
    }

    pub(crate) fn advance_within(
        &self,
        generations: &mut [&mut Generation],
        prefill_rows: usize,
    ) -> Vec<Result<Option<Step>>> {
        let mut round = Round::new(self, prefill_rows);
        let shares: Vec<_> = generations.iter_mut().map(|generation| generation.join(self, &mut round)).collect();
        let started = Instant::now();
        let mut output = round.run();
        let elapsed = started.elapsed();
        let conclude = |(generation, share): (&mut &mut Generation, Result<Option<Share>>)| {
            let outcome = share.and_then(|share| match share {
                Some(share) => {
                    let (picks, readings) = output.as_mut().map_err(|error| error.clone())?;
                    let readings = readings.remove(&share.index).unwrap_or_default();
                    generation.conclude(&mut round, &share, picks, readings, elapsed)
                }
                None => Ok(None),
            });
            outcome.inspect_err(|error| generation.fail(error.clone()))
        };
        generations.iter_mut().zip(shares).map(conclude).collect()
    }
}

impl Generation {
    /// Records more than the tokens. It has no effect once a pass has run.
    #[must_use]
    pub fn watch(mut self, watch: Watch) -> Self {
        if self.is_waiting() {
            self.watcher.watch = watch;
        }
        self
    }

    /// Takes the next step, after any prefill that it needs. Returns `None` once the generation has finished.
    pub fn step(&mut self) -> Result<Option<Step>> {
        let engine = self.engine.clone();
        while self.finish_reason().is_none() {
            if let Some(step) = engine.advance(&mut [self]).remove(0)? {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// Makes its later steps refresh the GPU's experts (`true`) or move none (`false`). `None` leaves it to the policy.
    pub fn set_refresh(&mut self, refresh: Option<bool>) {
        self.refresh = refresh;
    }

    /// Ends the generation here. Unlike dropping it, this leaves its finished blocks for later requests to reuse.
    pub fn stop(&mut self) {
        if matches!(self.state, State::Waiting | State::Running(_)) {
            self.finish(FinishReason::Stop);
        }
    }

    /// The generated tokens that can no longer change, without the end token. It only ever grows.
    pub fn tokens(&self) -> &[u32] {
        self.decoder.output()
    }

    /// One for each of [`tokens`](Self::tokens), if they are [watched](Self::watch) for.
    pub fn logprobs(&self) -> &[Logprob] {
        &self.watcher.logprobs
    }

    /// Why the generation ended, once it has ended without an error.
    pub fn finish_reason(&self) -> Option<FinishReason> {
        match self.state {
            State::Finished(reason) => Some(reason),
            _ => None,
        }
    }

    /// The decoder, with the prompt, ids and lengths in use.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// What the generation has cost so far.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Finished(_) | State::Failed(_))
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.state = State::Failed(error);
    }

    /// The most pages that it can come to hold.
    pub(crate) fn most_pages(&self) -> usize {
        let block = self.decoder.block_length();
        let slots = (self.decoder.prompt().len() + self.decoder.gen_length()).next_multiple_of(block);
        if self.has_ended() { 0 } else { slots.div_ceil(PAGE_SLOTS) + spare_pages(block) }
    }

    pub(crate) fn prompt_rows_left(&self) -> usize {
        let committed = if let State::Running(sequence) = &self.state { sequence.committed } else { 0 };
        self.decoder.prompt().len().saturating_sub(committed)
    }

    /// Adds the rows that the decoder is waiting for to `round`.
    fn join(&mut self, engine: &Engine, round: &mut Round) -> Result<Option<Share>> {
        if !Arc::ptr_eq(&engine.0, &self.engine.0) {
            return Err(Error::Request("the generation was started on another engine".into()));
        }
        if let State::Failed(error) = &self.state {
            return Err(error.clone());
        }
        let Some(Ask::Pass(pass)) = self.decoder.ask() else { return Ok(None) };
        if let State::Waiting = self.state {
            let mut sequence = Sequence::new(engine, self.decoder.block_length());
            sequence.reuse_prefix(round.program(), &pass.tokens[..pass.start])?;
            self.stats.cached_tokens = sequence.committed;
            self.state = State::Running(sequence);
        }
        let State::Running(sequence) = &mut self.state else { return Ok(None) };
        let share = round.add(sequence, &pass, Some(self.decoder.ids().mask))?;
        share.iter().for_each(|_| round.set_refresh(self.refresh));
        Ok(share.inspect(|share| round.watch(share, self.watcher.watch)))
    }

    /// Takes in the result of a pass that lasted `elapsed`.
    fn conclude(
        &mut self,
        round: &mut Round,
        share: &Share,
        picks: &[Candidate],
        readings: Readings,
        elapsed: Duration,
    ) -> Result<Option<Step>> {
        if let State::Running(sequence) = &mut self.state {
            share.commit(sequence);
        }
        let prefill_rows = if self.stats.steps == 0 { share.final_rows } else { 0 };
        let mut stats = StepStats {
            elapsed,
            rows: share.positions.len(),
            prefill_rows,
            commit_rows: share.final_rows - prefill_rows,
            batch_rows: round.rows(),
            offload: round.offload(),
            ..StepStats::default()
        };
        let Some(own) = share.picks.clone() else {
            self.stats.add_time(&stats);
            return Ok(None);
        };
        let (draft, picks) = self.tell(round, own.start, &picks[own], &mut stats)?;
        let lengths = (self.decoder.prompt().len(), self.decoder.output().len());
        let trace = self.watcher.follow(&draft, &picks, readings, lengths, self.engine.options().pickable_ids);
        // Only now is it known that the prompt's keys and values are finite.
        if let (State::Running(sequence), 0) = (&mut self.state, self.stats.steps) {
            sequence.lend(self.decoder.prompt());
        }
        self.stats.add_time(&stats);
        self.stats.steps += 1;
        if let Some(reason) = self.decoder.finish_reason() {
            self.finish(reason);
        }
        Ok(Some(Step { draft, stats, trace }))
    }

    /// Gives the decoder its picks, and any second picks that it then asks for. Returns the draft, and each scored
    /// position with its last pick.
    fn tell(
        &mut self,
        round: &mut Round,
        first: usize,
        picks: &[Candidate],
        stats: &mut StepStats,
    ) -> Result<(Draft, Vec<(usize, Candidate)>)> {
        let started = Instant::now();
        let scored: Vec<_> = self.decoder.ask().iter().flat_map(Ask::scores).map(|score| score.position).collect();
        stats.scored_rows = scored.len();
        let mut last: Vec<_> = scored.iter().copied().zip(picks.iter().copied()).collect();
        let mut draft = self.decoder.tell(picks)?;
        loop {
            if let Some(draft) = draft {
                stats.elapsed += started.elapsed();
                return Ok((draft, last));
            }
            let scores = self.decoder.ask().map_or(&[][..], |ask| ask.scores());
            let picks = round.repick(&scored, first, scores, self.decoder.ids().mask)?;
            stats.repicked_rows += picks.len();
            for (score, &pick) in scores.iter().zip(&picks) {
                last[scored.partition_point(|&position| position < score.position)].1 = pick;
            }
            draft = self.decoder.tell(&picks)?;
        }
    }

    fn finish(&mut self, reason: FinishReason) {
        if let State::Running(sequence) = std::mem::replace(&mut self.state, State::Finished(reason)) {
            sequence.keep(&[self.decoder.prompt(), self.decoder.output()].concat());
        }
    }
}

impl AsRef<Self> for Generation {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsMut<Self> for Generation {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("stats", &self.stats).finish_non_exhaustive()
    }
}
