//! What one step did to the active block.

use crate::Candidate;

/// One position of the active block.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slot {
    /// A token of the prompt. It never changes, whatever its id.
    Prompt(u32),
    /// A position still to be filled.
    Mask {
        /// Whether the block started with this mask. Only 2.2 adds others.
        original: bool,
    },
    /// A generated token, with the confidence that it had when it was written.
    Token(Candidate),
}

impl Slot {
    /// The token here, unless this is a mask.
    pub fn token(self) -> Option<u32> {
        match self {
            Self::Prompt(token) | Self::Token(Candidate { token, .. }) => Some(token),
            Self::Mask { .. } => None,
        }
    }

    pub(crate) fn is_mask(self) -> bool {
        matches!(self, Self::Mask { .. })
    }

    pub(crate) fn is_original_mask(self) -> bool {
        self == Self::Mask { original: true }
    }
}

/// The active block before and after one step. Each list has one entry for each position of the block.
///
/// A draft is not output: later steps may edit it, and it runs on past the end token and the length limit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Draft {
    /// How many blocks were denoised before this one.
    pub block: usize,
    /// How many steps this block had before this one.
    pub step: usize,
    /// The block's first position in the sequence.
    pub start: usize,
    /// The block as the network received it.
    pub input: Vec<u32>,
    /// What the pass picked, at the positions that it scored.
    pub candidates: Vec<Option<Candidate>>,
    /// The block as the step left it.
    pub slots: Vec<Slot>,
    /// How many masks the step started with.
    pub masks: usize,
    /// How many masks it wrote to.
    pub filled: usize,
    /// How many tokens it changed.
    pub edited: usize,
    /// Whether this was the block's last step.
    pub block_done: bool,
}
