//! Steps over tokens that the caller chooses, for timing or for a decoder of the caller's own.

use std::fmt;

use neap_denoise::{Candidate, Pass, PickRule, Score};

use crate::pass::Round;
use crate::sequence::Sequence;
use crate::{Engine, Error, Result};

/// A prefix in the cache, over which any block can be run. It goes through the same passes as a generation.
pub struct Prefilled {
    sequence: Sequence,
    /// The prefix, and the block that was run last.
    tokens: Vec<u32>,
    prefix_len: usize,
}

impl Engine {
    /// Computes the whole blocks `prefix`, in chunks. It neither reads nor leaves a kept prefix.
    pub fn prefill(&self, prefix: &[u32], block_length: usize) -> Result<Prefilled> {
        self.check_ids("token id", prefix)?;
        self.check_block_length(block_length)?;
        self.check_length(prefix.len().saturating_add(block_length))?;
        let prefix_len = prefix.len();
        if !prefix_len.is_multiple_of(block_length) {
            let message = format!("the prefix has {prefix_len} tokens, but must be whole blocks of {block_length}");
            return Err(Error::Request(message));
        }
        let mut prefilled =
            Prefilled { sequence: Sequence::new(self, block_length), tokens: prefix.into(), prefix_len };
        prefilled.run(&[])?;
        Ok(prefilled)
    }
}

impl Prefilled {
    /// Runs `block` after the prefix, and returns the argmax and its probability at the block's last `scored` rows.
    /// The block is not kept.
    pub fn step(&mut self, block: &[u32], scored: usize) -> Result<Vec<Candidate>> {
        let length = self.sequence.block_length;
        if block.len() != length || scored > length {
            let message = format!("can't score {scored} of {} tokens as a block of {length}", block.len());
            return Err(Error::Request(message));
        }
        self.sequence.engine.check_ids("token id", block)?;
        self.tokens.truncate(self.prefix_len);
        self.tokens.extend(block);
        let positions = self.tokens.len() - scored..self.tokens.len();
        let picks = self
            .run(&positions.clone().map(|position| Score { position, rule: PickRule::ARGMAX }).collect::<Vec<_>>())?;
        match positions.zip(&picks).find(|(_, pick)| !pick.confidence.is_finite()) {
            Some((position, _)) => Err(neap_denoise::Error::NotFinite { position }.into()),
            None => Ok(picks),
        }
    }

    fn run(&mut self, scores: &[Score]) -> Result<Vec<Candidate>> {
        let engine = self.sequence.engine.clone();
        let pass = Pass { tokens: &self.tokens, run_from: 0, start: self.prefix_len, block: 0, step: 0, scores };
        loop {
            let mut round = Round::new(&engine, engine.options().prefill_chunk);
            let share = round.add(&mut self.sequence, &pass, None)?;
            let (picks, _) = round.run()?;
            share.iter().for_each(|share| share.commit(&mut self.sequence));
            if self.sequence.committed == self.prefix_len {
                return Ok(picks);
            }
        }
    }
}

impl fmt::Debug for Prefilled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefilled").field("prefix_len", &self.prefix_len).finish_non_exhaustive()
    }
}
