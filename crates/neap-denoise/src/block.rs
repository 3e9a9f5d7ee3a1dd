//! The active block, and the filling and editing that all three decoders share.
//!
//! 2.0 is 2.1 with no edits and no steps after the last mask, and 2.1 is 2.2 with no second picks and no reshaping.

use crate::random::{Stream, uniform};
use crate::settings::{Schedule, Settings};
use crate::{Candidate, DecoderKind, PickRule, Score, Slot};

/// For each position of the block, what a step will write there.
pub(crate) type Writes = Vec<Option<Candidate>>;

#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub start: usize,
    pub slots: Vec<Slot>,
    /// Steps finished so far.
    pub step: usize,
    /// Steps begun with no original mask, the coming one included.
    pub post_steps: usize,
    first_masks: usize,
}

impl Block {
    /// A block that holds the end of the prompt, which is shorter than it, and then masks.
    pub fn new(start: usize, prompt: &[u32], length: usize) -> Self {
        let mut slots: Vec<_> = prompt.iter().copied().map(Slot::Prompt).collect();
        slots.resize(length, Slot::Mask { original: true });
        Self { start, slots, step: 0, post_steps: 0, first_masks: length - prompt.len() }
    }

    pub fn masks(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_mask()).count()
    }

    pub fn original_masks(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_original_mask()).count()
    }

    pub fn tokens(&self, mask: u32) -> impl Iterator<Item = u32> {
        self.slots.iter().map(move |slot| slot.token().unwrap_or(mask))
    }

    /// The rows that the coming step reads.
    pub fn scores(&self, settings: &Settings) -> Vec<Score> {
        let is_read = |slot: Slot| match slot {
            Slot::Prompt(_) => false,
            Slot::Mask { .. } => true,
            Slot::Token(_) => settings.editing_threshold.is_some(),
        };
        let read = (0..self.slots.len()).filter(|&at| is_read(self.slots[at]));
        read.map(|at| self.score(settings, at, 0, [None; 2])).collect()
    }

    /// How to pick at offset `at` in the coming step.
    pub fn score(&self, settings: &Settings, at: usize, attempt: usize, banned: [Option<u32>; 2]) -> Score {
        let position = self.start + at;
        let is_greedy_edit = settings.kind == DecoderKind::InsertDelete && !self.slots[at].is_mask();
        let rule = if settings.temperature == 0.0 || is_greedy_edit {
            PickRule { banned, ..PickRule::ARGMAX }
        } else {
            let Settings { temperature, top_k, top_p, confidence, seed, .. } = *settings;
            let uniform = uniform(seed, Stream::Token, position, self.step, attempt);
            PickRule { temperature, top_k, top_p, uniform, banned, confidence }
        };
        Score { position, rule }
    }

    /// The candidates that earn their place: the confident ones, and as many more fills as the schedule demands.
    pub fn choose(&self, settings: &Settings, candidates: &[Option<Candidate>]) -> Writes {
        let mut writes = vec![None; self.slots.len()];
        let mut fills = Vec::new();
        for (at, (&slot, &candidate)) in self.slots.iter().zip(candidates).enumerate() {
            let Some(candidate) = candidate else { continue };
            if slot.is_mask() {
                fills.push((at, candidate));
            } else if slot.token() != Some(candidate.token)
                && settings.editing_threshold.is_some_and(|threshold| candidate.confidence > threshold)
            {
                writes[at] = Some(candidate);
            }
        }
        // The sort is stable, so ties go to the lowest position.
        fills.sort_by(|(_, a), (_, b)| b.confidence.total_cmp(&a.confidence));
        let confident = fills.partition_point(|(_, candidate)| candidate.confidence > settings.threshold);
        for &(at, candidate) in fills.iter().take(confident.max(self.fewest_fills(settings.schedule))) {
            writes[at] = Some(candidate);
        }
        writes
    }

    fn fewest_fills(&self, schedule: Schedule) -> usize {
        let (total, steps) = match schedule {
            Schedule::Constant(count) => return count,
            Schedule::SpreadBlock(steps) => (self.slots.len(), steps),
            Schedule::SpreadMasks(steps) => (self.first_masks, steps),
        };
        if self.step >= steps {
            return self.masks();
        }
        let quota = total / steps + usize::from(self.step < total % steps);
        quota + self.masks() - self.original_masks()
    }

    /// The offsets at which `writes` differs from what the block holds.
    pub fn changes(&self, writes: &Writes) -> Vec<usize> {
        let differs = |at: &usize| writes[*at].is_some_and(|write| Some(write.token) != self.slots[*at].token());
        (0..self.slots.len()).filter(differs).collect()
    }

    /// The block's slots with `writes` made.
    pub fn written(&self, writes: &Writes) -> Vec<Slot> {
        self.slots.iter().zip(writes).map(|(&slot, write)| write.map_or(slot, Slot::Token)).collect()
    }

    /// Ends a step that leaves `slots`, and says whether the block is done.
    pub fn advance(&mut self, settings: &Settings, slots: Vec<Slot>) -> bool {
        let unchanged = self.slots.iter().zip(&slots).all(|(old, new)| old.token() == new.token());
        self.slots = slots;
        self.step += 1;
        // Original masks never come back, so this count never needs resetting.
        self.post_steps += usize::from(self.original_masks() == 0);
        self.step >= settings.max_steps_per_block
            || (self.masks() == 0 && (unchanged || self.post_steps > settings.max_post_steps))
    }
}
