//! Decoders at work, alone or in a batch.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use neap_denoise::{Ask, Candidate, Decoder, DecoderKind, Draft, FinishReason, Options, SpecialIds};

use crate::pass::{Round, Share};
use crate::sequence::Sequence;
use crate::{Engine, Error, Result, Stats, Step, StepStats};

/// One request, from its prompt to its last token. Dropping it cancels it and returns its part of the cache.
pub struct Generation {
    engine: Engine,
    decoder: Decoder,
    state: State,
    stats: Stats,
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
        Ok(Generation { engine: self.clone(), decoder, state: State::Waiting, stats })
    }

    /// Runs one pass that all of `generations` share, and returns what it did for each.
    ///
    /// `None` is for one that is still reading its prompt, or had already finished. Prompts share
    /// [`prefill_chunk`](crate::EngineOptions::prefill_chunk) rows in the order given, and every generation that is past
    /// its prompt takes a step. An error ends that generation alone, unless the pass itself failed.
    pub fn advance(&self, generations: &mut [&mut Generation]) -> Vec<Result<Option<Step>>> {
        let mut round = Round::new(self);
        let shares: Vec<_> = generations.iter_mut().map(|generation| generation.join(self, &mut round)).collect();
        let started = Instant::now();
        let picks = round.run();
        let elapsed = started.elapsed();
        let conclude = |(generation, share): (&mut &mut Generation, Result<Option<Share>>)| {
            let outcome = share.and_then(|share| match share {
                Some(share) => generation.conclude(&mut round, &share, picks.as_ref().map_err(Error::clone)?, elapsed),
                None => Ok(None),
            });
            outcome.inspect_err(|error| generation.state = State::Failed(error.clone()))
        };
        generations.iter_mut().zip(shares).map(conclude).collect()
    }
}

impl Generation {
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
        round.add(sequence, &pass, Some(self.decoder.ids().mask))
    }

    /// Takes in the result of a pass that lasted `elapsed`.
    fn conclude(
        &mut self,
        round: &mut Round,
        share: &Share,
        picks: &[Candidate],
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
            ..StepStats::default()
        };
        let draft = match share.picks.clone() {
            Some(own) => Some(self.tell(round, own.start, &picks[own], &mut stats)?),
            None => None,
        };
        self.stats.add_time(&stats);
        self.stats.steps += usize::from(draft.is_some());
        if let Some(reason) = self.decoder.finish_reason() {
            self.finish(reason);
        }
        Ok(draft.map(|draft| Step { draft, stats }))
    }

    /// Gives the decoder its picks, and any second picks that it then asks for.
    fn tell(&mut self, round: &mut Round, first: usize, picks: &[Candidate], stats: &mut StepStats) -> Result<Draft> {
        let started = Instant::now();
        let scored: Vec<_> = self.decoder.ask().iter().flat_map(Ask::scores).map(|score| score.position).collect();
        stats.scored_rows = scored.len();
        let mut draft = self.decoder.tell(picks)?;
        loop {
            if let Some(draft) = draft {
                stats.elapsed += started.elapsed();
                return Ok(draft);
            }
            let scores = self.decoder.ask().map_or(&[][..], |ask| ask.scores());
            let picks = round.repick(&scored, first, scores, self.decoder.ids().mask)?;
            stats.repicked_rows += picks.len();
            draft = self.decoder.tell(&picks)?;
        }
    }

    fn finish(&mut self, reason: FinishReason) {
        if let State::Running(sequence) = std::mem::replace(&mut self.state, State::Finished(reason)) {
            sequence.keep(&[self.decoder.prompt(), self.decoder.output()].concat());
        }
    }
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("stats", &self.stats).finish_non_exhaustive()
    }
}
