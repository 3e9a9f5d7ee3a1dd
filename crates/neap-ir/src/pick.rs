/// How to pick one row's token from its logits. Ties go to the lowest id.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pick {
    /// Ids from this one up are never picked.
    pub limit: u32,
    /// Nor are these.
    pub banned: [Option<u32>; 3],
    /// Absent for the allowed id with the highest logit, whose confidence is [`Confidence::Plain`].
    pub sampling: Option<Sampling>,
}

impl Pick {
    /// The argmax over all ids.
    pub const GREEDY: Self = Self { limit: u32::MAX, banned: [None; 3], sampling: None };

    /// Whether `id` may be picked.
    pub fn allows(&self, id: u32) -> bool {
        id < self.limit && !self.banned.contains(&Some(id))
    }

    pub(crate) fn check(&self, logit_count: usize) -> Result<(), String> {
        if !(0..logit_count as u32).take(self.banned.len() + 1).any(|id| self.allows(id)) {
            return Err(format!("{self:?} allows no token"));
        }
        let in_range = |sampling: Sampling| {
            (sampling.temperature > 0.0 && sampling.temperature.is_finite())
                && sampling.top_k != Some(0)
                && sampling.top_p.is_none_or(|top_p| (0.0..=1.0).contains(&top_p))
                && (0.0..1.0).contains(&sampling.random)
        };
        if self.sampling.is_none_or(in_range) { Ok(()) } else { Err(format!("{self:?} is out of range")) }
    }
}

/// A draw among the allowed ids, each with the mass `exp(logit / temperature)`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampling {
    /// Above zero.
    pub temperature: f32,
    /// Keeps only this many of the highest.
    pub top_k: Option<u32>,
    /// Then keeps an id only if those ranked above it have at most this share of the kept mass.
    pub top_p: Option<f32>,
    /// In `[0, 1)`. The token is the first kept id, in order of id, at which the running mass passes this share.
    pub random: f32,
    /// Which probability is reported.
    pub confidence: Confidence,
}

/// Which probability of the picked token is its confidence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confidence {
    /// In the softmax of all logits, allowed or not, with no temperature.
    Plain,
    /// After temperature, top-k and top-p. An id that isn't allowed keeps its share of the mass, unless a filter
    /// dropped some id and its logit is below the lowest kept.
    Filtered,
}

/// The result of a [`Pick`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Picked {
    /// The token.
    pub token: u32,
    /// Its probability. If a logit was NaN or +∞ this is NaN, and the token means nothing.
    pub confidence: f32,
}
