//! The block loop: one generation, from its prompt to its last token.

use std::fmt;

use crate::block::{Block, Writes};
use crate::reshape::Reshaper;
use crate::settings::Settings;
use crate::{Ask, Candidate, DecoderKind, Draft, Error, Options, Pass, Score};

/// The tokens that a decoder gives a meaning to. Inside the prompt they have none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SpecialIds {
    /// Stands for a position that is still to be filled.
    pub mask: u32,
    /// Any of these ends the answer.
    pub end: Vec<u32>,
    /// 2.2's DELETE. Without one, nothing is deleted.
    pub delete: Option<u32>,
    /// 2.2's SPLIT. Without one, nothing is inserted.
    pub split: Option<u32>,
}

/// Why a generation ended. It prints as `stop` or `length`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FinishReason {
    /// The answer reached its end.
    Stop,
    /// The answer reached `gen_length`.
    Length,
}

impl fmt::Display for FinishReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stop => "stop",
            Self::Length => "length",
        })
    }
}

/// A step whose pass has run, and whose writes are not made yet.
#[derive(Debug, Clone)]
struct OpenStep {
    candidates: Vec<Option<Candidate>>,
    writes: Writes,
}

/// One generation's state.
#[derive(Debug, Clone)]
pub struct Decoder {
    settings: Settings,
    ids: SpecialIds,
    /// The sequence up to the end of the active block.
    tokens: Vec<u32>,
    prompt_len: usize,
    output_len: usize,
    block: Block,
    run_from: usize,
    scores: Vec<Score>,
    open: Option<OpenStep>,
    reshaper: Option<Reshaper>,
    finish: Option<FinishReason>,
}

impl Decoder {
    /// Starts a generation in which the prompt and the answer together have at most `context` tokens.
    ///
    /// The last block is denoised whole, so passes may reach up to the first block boundary past `context`.
    pub fn new(
        kind: DecoderKind,
        prompt: &[u32],
        options: &Options,
        ids: SpecialIds,
        context: usize,
    ) -> Result<Self, Error> {
        let settings = Settings::new(kind, options, prompt.len(), context)?;
        let start = prompt.len() - prompt.len() % settings.block_length;
        let mut decoder = Self {
            tokens: prompt.to_vec(),
            prompt_len: prompt.len(),
            output_len: 0,
            block: Block::new(start, &prompt[start..], settings.block_length),
            run_from: 0,
            scores: Vec::new(),
            open: None,
            reshaper: (kind == DecoderKind::InsertDelete).then(|| Reshaper::new(&ids)),
            finish: None,
            settings,
            ids,
        };
        decoder.prepare_pass();
        Ok(decoder)
    }

    /// The work that must be done next, or `None` once the generation has finished.
    pub fn ask(&self) -> Option<Ask<'_>> {
        if self.finish.is_some() {
            return None;
        }
        Some(match self.open {
            Some(_) => Ask::Repick(&self.scores),
            None => Ask::Pass(Pass {
                tokens: &self.tokens,
                run_from: self.run_from,
                start: self.block.start,
                block: self.block_index(),
                step: self.block.step,
                scores: &self.scores,
            }),
        })
    }

    /// Answers [`ask`](Self::ask), with one candidate for each of its scores.
    ///
    /// Returns the step's draft, or `None` if the step needs another pick first. An error changes nothing.
    pub fn tell(&mut self, picks: &[Candidate]) -> Result<Option<Draft>, Error> {
        self.check(picks)?;
        let (settings, block) = (&self.settings, &self.block);
        let scatter = |into: &mut [Option<Candidate>]| {
            for (score, &pick) in self.scores.iter().zip(picks) {
                into[score.position - block.start] = Some(pick);
            }
        };
        let step = if let Some(mut step) = self.open.take() {
            scatter(&mut step.writes);
            step
        } else {
            let mut candidates = vec![None; settings.block_length];
            scatter(&mut candidates);
            let mut writes = block.choose(settings, &candidates);
            if let Some(reshaper) = &mut self.reshaper {
                reshaper.begin(settings, block, &candidates, &mut writes);
            }
            OpenStep { candidates, writes }
        };
        if let Some(reshaper) = &mut self.reshaper {
            self.scores = reshaper.repicks(settings, block, &step.writes);
            if !self.scores.is_empty() {
                self.open = Some(step);
                return Ok(None);
            }
        }
        Ok(Some(self.close(step)))
    }

    /// The generated tokens that can no longer change, without the end token. It only ever grows.
    pub fn output(&self) -> &[u32] {
        &self.tokens[self.prompt_len..][..self.output_len]
    }

    /// Why the generation ended, once it has.
    pub fn finish_reason(&self) -> Option<FinishReason> {
        self.finish
    }

    /// The prompt.
    pub fn prompt(&self) -> &[u32] {
        &self.tokens[..self.prompt_len]
    }

    /// The block length in use.
    pub fn block_length(&self) -> usize {
        self.settings.block_length
    }

    /// The length limit in use.
    pub fn gen_length(&self) -> usize {
        self.settings.gen_length
    }

    /// The special tokens in use.
    pub fn ids(&self) -> &SpecialIds {
        &self.ids
    }

    fn block_index(&self) -> usize {
        self.block.start / self.settings.block_length - self.prompt_len / self.settings.block_length
    }

    /// A mask or a banned token as a candidate could make decoding run for ever.
    fn check(&self, picks: &[Candidate]) -> Result<(), Error> {
        if self.finish.is_some() {
            return Err(Error::Finished);
        }
        if picks.len() != self.scores.len() {
            return Err(Error::CandidateCount { asked: self.scores.len(), given: picks.len() });
        }
        for (&Score { position, rule }, &Candidate { token, confidence }) in self.scores.iter().zip(picks) {
            if !confidence.is_finite() {
                return Err(Error::NotFinite { position });
            }
            if token == self.ids.mask || rule.banned.contains(&Some(token)) {
                return Err(Error::BannedCandidate { position, token });
            }
        }
        Ok(())
    }

    /// Makes a step's writes, and moves on to the next step, the next block or the end.
    fn close(&mut self, OpenStep { candidates, writes }: OpenStep) -> Draft {
        let (start, step, masks) = (self.block.start, self.block.step, self.block.masks());
        let changes = self.block.changes(&writes);
        let filled = changes.iter().filter(|&&at| self.block.slots[at].is_mask()).count();
        let edited = changes.len() - filled;
        let slots = match &mut self.reshaper {
            Some(reshaper) => reshaper.apply(&self.block, &writes),
            None => self.block.written(&writes),
        };
        let settled = self.block.advance(&self.settings, slots.clone());
        let input = self.tokens.split_off(start);
        self.tokens.extend(self.block.tokens(self.ids.mask));

        if settled || self.settings.editing_threshold.is_none() {
            self.release(start + slots.iter().take_while(|slot| !slot.is_mask()).count());
        }
        let block = self.block_index();
        self.run_from = start;
        if self.finish.is_none() {
            if settled {
                let end = self.tokens.len();
                if self.tokens[start..] == input {
                    self.run_from = end;
                }
                self.block = Block::new(end, &[], self.settings.block_length);
            }
            self.prepare_pass();
        }
        let block_done = settled || self.finish.is_some();
        Draft { block, step, start, input, candidates, slots, masks, filled, edited, block_done }
    }

    /// Adds the tokens before position `end` to the output, as far as the first end token or the length limit.
    fn release(&mut self, end: usize) {
        let settled = &self.tokens[self.prompt_len..end.min(self.prompt_len + self.settings.gen_length)];
        if let Some(at) = settled[self.output_len..].iter().position(|token| self.ids.end.contains(token)) {
            self.output_len += at;
            self.finish = Some(FinishReason::Stop);
        } else {
            self.output_len = settled.len();
            self.finish = (self.output_len == self.settings.gen_length).then_some(FinishReason::Length);
        }
    }

    fn prepare_pass(&mut self) {
        self.tokens.truncate(self.block.start);
        self.tokens.extend(self.block.tokens(self.ids.mask));
        self.scores = self.block.scores(&self.settings);
    }
}
