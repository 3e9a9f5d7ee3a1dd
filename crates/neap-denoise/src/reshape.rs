//! What 2.2 adds to a step: final steps, escapes from cycles, and DELETE and SPLIT.

use std::collections::HashSet;

use crate::block::{Block, Writes};
use crate::random::{Stream, uniform};
use crate::settings::Settings;
use crate::{Candidate, Score, Slot, SpecialIds};

/// How many times a step picks again to reach a block that it has not seen.
const ESCAPE_ATTEMPTS: usize = 5;

#[derive(Debug, Clone)]
pub(crate) struct Reshaper {
    delete: Option<u32>,
    split: Option<u32>,
    /// The active block after each of its steps' writes, before DELETE and SPLIT took effect.
    seen: HashSet<Vec<Option<u32>>>,
    /// Whether the step under way must leave nothing but ordinary tokens.
    is_final: bool,
    /// Second picks asked for in the step under way.
    attempts: usize,
}

impl Reshaper {
    pub fn new(ids: &SpecialIds) -> Self {
        Self { delete: ids.delete, split: ids.split, seen: HashSet::new(), is_final: false, attempts: 0 }
    }

    /// Takes up a step whose pass has chosen `writes`. A final step fills every mask.
    pub fn begin(&mut self, settings: &Settings, block: &Block, candidates: &[Option<Candidate>], writes: &mut Writes) {
        if block.step == 0 {
            self.seen.clear();
        }
        let budget_is_spent = if settings.max_post_steps > 0 {
            block.post_steps >= settings.max_post_steps
        } else {
            block.original_masks() > 0 && !block.written(writes).into_iter().any(Slot::is_original_mask)
        };
        self.is_final = budget_is_spent || block.step + 1 == settings.max_steps_per_block;
        self.attempts = 0;
        if self.is_final {
            for at in (0..writes.len()).filter(|&at| block.slots[at].is_mask()) {
                writes[at] = candidates[at];
            }
        }
    }

    /// The rows to pick again before `writes` can be made; none if they can be made as they are.
    pub fn repicks(&mut self, settings: &Settings, block: &Block, writes: &Writes) -> Vec<Score> {
        self.attempts += 1;
        let changes = block.changes(writes);
        let written = |at: usize| writes[at].map(|write| write.token);
        if self.is_final {
            let banned = [self.delete, self.split];
            let reshaping = changes.into_iter().filter(|&at| banned.contains(&written(at)));
            return reshaping.map(|at| block.score(settings, at, self.attempts, banned)).collect();
        }
        if self.attempts > ESCAPE_ATTEMPTS || changes.is_empty() || !self.seen.contains(&state(block, writes)) {
            return Vec::new();
        }
        let draw = uniform(settings.seed, Stream::Position, block.start, block.step, self.attempts);
        let at = changes[(f64::from(draw) * changes.len() as f64) as usize];
        vec![block.score(settings, at, self.attempts, [written(at), None])]
    }

    /// The block's slots once `writes` are made and their DELETEs and SPLITs have taken effect.
    pub fn apply(&mut self, block: &Block, writes: &Writes) -> Vec<Slot> {
        const NEW_MASK: Slot = Slot::Mask { original: false };
        self.seen.insert(state(block, writes));
        let mut slots = Vec::with_capacity(writes.len());
        for (&held, &write) in block.slots.iter().zip(writes) {
            match write {
                None => slots.push(held),
                Some(write) if Some(write.token) == self.delete => {}
                Some(write) if Some(write.token) == self.split => slots.extend([NEW_MASK, held]),
                Some(write) => slots.push(Slot::Token(write)),
            }
        }
        slots.resize(writes.len(), NEW_MASK);
        slots
    }
}

fn state(block: &Block, writes: &Writes) -> Vec<Option<u32>> {
    block.written(writes).into_iter().map(Slot::token).collect()
}
