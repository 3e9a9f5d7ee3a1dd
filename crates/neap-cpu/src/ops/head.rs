//! The head, fused with picking. Each run of logits is summarised while it is in the cache, and a greedy pick needs
//! nothing more.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use neap_ir::{Pick, Picked};
use neap_quant::HostTensor;

use super::linear::Products;
use crate::buffer::Buffer;
use crate::isa::with_floats;
use crate::matmul::Cut;
use crate::simd::Floats;
use crate::simd::math::{max, sum_exp};
use crate::team::Grid;
use crate::workspace::Context;

/// The logits that one [`Summary`] covers.
pub(super) const RUN: usize = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    /// The highest logit, and the sum of `exp(logit - highest)`.
    highest: f32,
    mass: f32,
    /// The highest logit that may be picked, and its id.
    pub(super) best: f32,
    best_id: u32,
}

impl Summary {
    #[inline(always)]
    fn of<S: Floats>(s: S, logits: &[f32], first_id: u32, pick: &Pick) -> Self {
        let highest = max(s, logits);
        let mass = sum_exp(s, logits, if highest == f32::NEG_INFINITY { 0.0 } else { highest }, 1.0);
        // A minimum, unlike a search, has no branch to mispredict.
        let mut best_id = u32::MAX;
        for (index, &logit) in logits.iter().enumerate() {
            best_id = best_id.min(if logit == highest { first_id + index as u32 } else { u32::MAX });
        }
        let mut best = if best_id == u32::MAX { f32::NEG_INFINITY } else { highest };
        if !pick.allows(best_id) {
            (best, best_id) = (f32::NEG_INFINITY, u32::MAX);
            for (id, &logit) in (first_id..).zip(logits) {
                if pick.allows(id) && (logit > best || best_id == u32::MAX) {
                    (best, best_id) = (logit, id);
                }
            }
        }
        Self { highest, mass, best, best_id }
    }

    fn merge(runs: &[Self]) -> Self {
        let highest = runs.iter().map(|run| run.highest).fold(f32::NEG_INFINITY, f32::max);
        let mass = runs.iter().map(|run| f64::from(run.mass * (run.highest - highest).exp())).sum::<f64>() as f32;
        let allowed = runs.iter().filter(|run| run.best_id != u32::MAX);
        let best = allowed.reduce(|best, run| if run.best > best.best { run } else { best }).unwrap_or(&runs[0]);
        Self { highest, mass, ..*best }
    }

    /// In the plain softmax.
    pub(super) fn probability(&self, logit: f32) -> f32 {
        (logit - self.highest).exp() / self.mass
    }
}

#[derive(Default)]
pub(crate) struct Space {
    summaries: Buffer,
    logits: Buffer,
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        self.summaries.bytes() + self.logits.bytes()
    }
}

pub(crate) struct Head<'a> {
    pub(crate) weight: &'a HostTensor,
    /// One for each row, or none.
    pub(crate) picks: &'a [Pick],
    /// Where the caller wants the logits, if it does.
    pub(crate) logits: Option<&'a mut Vec<f32>>,
}

impl Head<'_> {
    pub(crate) fn run(
        self,
        context: &Context<'_>,
        (products, space): (&mut Products, &mut Space),
        input: &[f32],
        picked: &mut Vec<Picked>,
    ) {
        let Self { weight, picks, logits } = self;
        let (isa, ids, rows) = (context.isa, weight.rows(), input.len() / weight.cols());
        let logits = match logits {
            Some(logits) => {
                logits.resize(rows * ids, 0.0);
                logits
            }
            None if picks.is_empty() => return,
            None => space.logits.resize(if picks.iter().any(|pick| pick.sampling.is_some()) { rows * ids } else { 0 }),
        };
        let (keeps_logits, runs) = (!logits.is_empty(), ids.div_ceil(RUN));
        let summaries = space.summaries.resize(picks.len() * runs);
        let (logit_grid, summary_grid) = (Grid::new(logits, ids), Grid::new(summaries, runs));
        products.multiply(context, context.precision, (weight, Cut::Every(RUN)), input, |job| {
            let (run, first_id) = (job.outputs.start / RUN, job.outputs.start as u32);
            for (row, values) in job.rows() {
                if keeps_logits {
                    // SAFETY: there is one product, and its rows are distinct.
                    unsafe { job.part(&logit_grid, row) }.copy_from_slice(values);
                }
                if let Some(pick) = picks.get(row) {
                    // SAFETY: each job is one run.
                    let summary = unsafe { summary_grid.part(row, run..run + 1) };
                    summary[0] = with_floats!(isa, |s| Summary::of(s, values, first_id, pick));
                }
            }
        });

        picked.resize(picks.len(), Picked::default());
        let (logits, summaries) = (&*logits, &*summaries);
        context.crew.for_rows(picked, 1, |workspace, row, picked| {
            let runs = &summaries[row * runs..][..runs];
            let whole = Summary::merge(runs);
            picked[0] = Picked { token: whole.best_id, confidence: whole.probability(whole.best) };
            if picked[0].confidence.is_nan() {
                picked[0].token = 0;
            } else if let Some(sampling) = picks[row].sampling.filter(|_| whole.best.is_finite()) {
                let row = super::sample::Row { logits: &logits[row * ids..][..ids], runs, whole, pick: &picks[row] };
                picked[0] = row.draw(isa, sampling, &mut workspace.sample);
            }
        });
    }
}
