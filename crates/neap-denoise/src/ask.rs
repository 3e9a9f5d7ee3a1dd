//! What a decoder asks for, and what it is told.

/// The work that a decoder is waiting for.
#[derive(Debug, Clone, Copy)]
pub enum Ask<'a> {
    /// Run the network, and pick a token at each scored row.
    Pass(Pass<'a>),
    /// Pick again from the last pass's logits, without running the network. Only the 2.2 decoder asks this, and only
    /// about positions that the pass scored.
    Repick(&'a [Score]),
}

impl<'a> Ask<'a> {
    /// The rows to pick at, in ascending order and never empty. The decoder expects one candidate for each.
    pub fn scores(&self) -> &'a [Score] {
        match self {
            Self::Pass(pass) => pass.scores,
            Self::Repick(scores) => scores,
        }
    }
}

/// One run of the network: rows `run_from..start` are committed, and `start..` are the active block.
#[derive(Debug, Clone, Copy)]
pub struct Pass<'a> {
    /// The sequence from position 0 to the end of the active block.
    pub tokens: &'a [u32],
    /// The keys and values that earlier passes left before this position still hold, so only later rows need to run.
    /// It is 0 on the first pass, the previous block's start if that block changed in its last step, or else `start`.
    pub run_from: usize,
    /// Where the active block starts. The tokens before it are final.
    pub start: usize,
    /// How many blocks were denoised before this one.
    pub block: usize,
    /// How many steps this block has had.
    pub step: usize,
    /// The rows whose logits are read.
    pub scores: &'a [Score],
}

/// A row at which to pick a token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Score {
    /// The position in the sequence.
    pub position: usize,
    /// How to pick.
    pub rule: PickRule,
}

/// How to turn a row of logits into a [`Candidate`].
///
/// The mask token and the vocabulary's padding must never be picked, whatever the rule. Ties go to the lowest id.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PickRule {
    /// 0 takes the argmax and its softmax probability. Otherwise the logits are divided by this, and one is drawn.
    pub temperature: f32,
    /// Draw from this many of the most likely tokens. 0 keeps all.
    pub top_k: usize,
    /// Draw from the fewest tokens whose probabilities reach this. 1 keeps all.
    pub top_p: f32,
    /// The draw's random number, in `[0, 1)`. It depends only on the seed, position, step and attempt.
    pub uniform: f32,
    /// Tokens that are ruled out before top-k and top-p.
    pub banned: [Option<u32>; 2],
    /// Which probability to report for a drawn token.
    pub confidence: Confidence,
}

impl PickRule {
    /// The most likely token.
    pub const ARGMAX: Self =
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, uniform: 0.0, banned: [None; 2], confidence: Confidence::Plain };
}

/// The distribution in which a drawn token's confidence is measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confidence {
    /// After temperature, top-k and top-p.
    Filtered,
    /// The softmax of the logits as they are.
    Plain,
}

/// The token picked at one row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    /// The token's id.
    pub token: u32,
    /// Its probability.
    pub confidence: f32,
}
