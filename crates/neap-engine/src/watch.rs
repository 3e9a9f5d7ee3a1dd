//! What a generation can record beside its tokens. None of it is read back or computed unless it is asked for.

use std::collections::BTreeMap;

use neap_denoise::{Candidate, Draft, Slot};
use neap_ir::Choice;

/// What to record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watch {
    /// Whether each step has a [`Trace`].
    pub trace: bool,
    /// Records each token's [`Logprob`], with this many of the likeliest tokens.
    pub logprobs: Option<usize>,
}

/// The inside of one step.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// For each of the draft's slots, what the step wrote there.
    pub changes: Vec<Option<Change>>,
    /// For each routed layer in turn, the experts that the active block took, in order of index.
    pub experts: Vec<Vec<ExpertUse>>,
}

/// How a step came to put a token in a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It replaced a mask.
    Filled,
    /// It replaced another token.
    Edited {
        /// That token.
        was: u32,
    },
}

/// One expert's part in a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExpertUse {
    /// Its index in the layer.
    pub expert: u32,
    /// How many tokens took it.
    pub tokens: u32,
}

/// The network's opinion in the step that wrote a token: natural logarithms, before temperature, top-k and top-p.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// The token's own.
    pub logprob: f32,
    /// The likeliest tokens with theirs, from the best down.
    pub top: Vec<(u32, f32)>,
}

/// What a pass read back for one generation.
#[derive(Default)]
pub(crate) struct Readings {
    pub experts: Vec<Vec<ExpertUse>>,
    /// The scored rows' logits.
    pub logits: Vec<Vec<f32>>,
}

pub(crate) fn tally(choices: &[Choice]) -> Vec<ExpertUse> {
    let mut counts = BTreeMap::new();
    choices.iter().for_each(|choice| *counts.entry(choice.expert).or_insert(0) += 1);
    counts.into_iter().map(|(expert, tokens)| ExpertUse { expert, tokens }).collect()
}

#[derive(Default)]
pub(crate) struct Watcher {
    pub watch: Watch,
    /// For each generated position, as far as the blocks' records are complete.
    pub logprobs: Vec<Logprob>,
    /// The active block as the last step left it.
    block: Vec<(Slot, Option<Logprob>)>,
}

impl Watcher {
    /// Follows a step. `picks` has the position and the last pick of each scored row, and `output` is the number of
    /// final tokens.
    pub fn follow(
        &mut self,
        draft: &Draft,
        picks: &[(usize, Candidate)],
        readings: Readings,
        (prompt, output): (usize, usize),
        pickable: u32,
    ) -> Option<Trace> {
        if self.watch == Watch::default() {
            return None;
        }
        let before = if draft.step == 0 { Vec::new() } else { std::mem::take(&mut self.block) };
        let mut changes = vec![None; draft.slots.len()];
        self.block = draft.slots.iter().map(|&slot| (slot, None)).collect();
        for (at, (slot, logprob)) in self.block.iter_mut().enumerate() {
            let Slot::Token(token) = *slot else { continue };
            // 2.2 moves tokens, so each is matched with the nearest that has its id and its exact confidence.
            let kept = (0..before.len()).filter(|&from| before[from].0 == *slot).map(|from| (from, None));
            let written = picks.iter().enumerate().filter(|(_, pick)| pick.1 == token);
            let written = written.map(|(row, pick)| (pick.0 - draft.start, Some(row)));
            match kept.chain(written).min_by_key(|(from, _)| from.abs_diff(at)) {
                Some((from, Some(row))) => {
                    let was = before.get(from).and_then(|(slot, _)| slot.token());
                    changes[at] = Some(was.map_or(Change::Filled, |was| Change::Edited { was }));
                    *logprob = self.watch.logprobs.map(|top| rate(&readings.logits[row], token.token, top, pickable));
                }
                Some((from, None)) => logprob.clone_from(&before[from].1),
                None => {}
            }
        }
        if self.watch.logprobs.is_some() {
            let released = prompt + self.logprobs.len() - draft.start..prompt + output - draft.start;
            self.logprobs.extend(self.block[released].iter().filter_map(|(_, logprob)| logprob.clone()));
        }
        self.watch.trace.then_some(Trace { changes, experts: readings.experts })
    }
}

fn rate(logits: &[f32], token: u32, count: usize, pickable: u32) -> Logprob {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let log_mass = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln() as f32;
    let mut top: Vec<(u32, f32)> = Vec::new();
    for (id, &logit) in (0..pickable).zip(logits) {
        let logprob = logit - highest - log_mass;
        if top.len() < count || top.last().is_some_and(|last| logprob > last.1) {
            top.insert(top.partition_point(|other| other.1 >= logprob), (id, logprob));
            top.truncate(count);
        }
    }
    Logprob { logprob: logits[token as usize] - highest - log_mass, top }
}
