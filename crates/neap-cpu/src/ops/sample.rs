//! Drawing a token, in time linear in the vocabulary: nothing is sorted.

use std::cmp::Ordering;

use neap_ir::{Confidence, Pick, Picked, Sampling};

use super::head::{RUN, Summary};
use crate::isa::{InstructionSet, with_floats};
use crate::simd::Floats;
use crate::simd::math::{exp, load_padded, store_partial};

/// How often the range of logits in which top-p cuts is halved, by sums alone, before those left are ranked.
const HALVINGS: usize = 6;

#[derive(Clone, Copy)]
struct Candidate {
    logit: f32,
    id: u32,
}

impl Candidate {
    /// The best comes first. No logit is NaN here.
    fn rank(&self, other: &Self) -> Ordering {
        other.logit.partial_cmp(&self.logit).unwrap_or(Ordering::Equal).then(self.id.cmp(&other.id))
    }
}

#[derive(Default)]
pub(crate) struct Space {
    /// Each id's mass, or 0 once it is out of the draw, and the sum of each run of them.
    masses: Vec<f32>,
    run_masses: Vec<f32>,
    candidates: Vec<Candidate>,
    run_bests: Vec<f32>,
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        self.masses.capacity() * size_of::<f32>() + self.candidates.capacity() * size_of::<Candidate>()
    }

    #[inline(always)]
    fn sum_runs<S: Floats>(&mut self, s: S) {
        self.run_masses.clear();
        for run in self.masses.chunks(RUN) {
            let mut sum = s.splat(0.0);
            for masses in run.chunks(S::LANES) {
                sum = s.add(sum, load_padded(s, masses, 0.0));
            }
            self.run_masses.push(s.sum_lanes(sum));
        }
    }
}

/// A row whose logits are all below +∞, and whose best allowed one is finite.
pub(super) struct Row<'a> {
    pub(super) logits: &'a [f32],
    pub(super) runs: &'a [Summary],
    pub(super) whole: Summary,
    pub(super) pick: &'a Pick,
}

impl Row<'_> {
    pub(super) fn draw(&self, isa: InstructionSet, sampling: Sampling, space: &mut Space) -> Picked {
        let lowest_kept = with_floats!(isa, |s| {
            self.weigh(s, sampling.temperature, space);
            self.filter(s, sampling, space)
        });
        let total: f64 = space.run_masses.iter().copied().map(f64::from).sum();
        let mut remaining = f64::from(sampling.random) * total;
        let run = first_past(&space.run_masses, &mut remaining);
        let id = run * RUN + first_past(space.masses.chunks(RUN).nth(run).unwrap_or_default(), &mut remaining);
        let confidence = match sampling.confidence {
            Confidence::Plain => self.whole.probability(self.logits[id]),
            Confidence::Filtered => {
                let excluded = self.excluded().map(|id| self.logits[id]).filter(|&logit| logit >= lowest_kept);
                let mass = |logit: f32| (f64::from(logit - self.whole.best) / f64::from(sampling.temperature)).exp();
                (f64::from(space.masses[id]) / (total + excluded.map(mass).sum::<f64>())) as f32
            }
        };
        Picked { token: id as u32, confidence }
    }

    /// Each id that may not be picked, once.
    fn excluded(&self) -> impl Iterator<Item = usize> {
        let (limit, banned) = (self.logits.len().min(self.pick.limit as usize), &self.pick.banned);
        let first_mentions = (0..banned.len()).filter(|&index| !banned[..index].contains(&banned[index]));
        let banned = first_mentions.filter_map(|index| banned[index]).map(|id| id as usize);
        banned.filter(move |&id| id < limit).chain(limit..self.logits.len())
    }

    #[inline(always)]
    fn weigh<S: Floats>(&self, s: S, temperature: f32, space: &mut Space) {
        space.masses.resize(self.logits.len(), 0.0);
        for (masses, logits) in space.masses.chunks_mut(S::LANES).zip(self.logits.chunks(S::LANES)) {
            let below_best = s.sub(load_padded(s, logits, 0.0), s.splat(self.whole.best));
            store_partial(s, exp(s, s.div(below_best, s.splat(temperature))), masses);
        }
        self.excluded().for_each(|id| space.masses[id] = 0.0);
        space.sum_runs(s);
    }

    /// The mass of the ids whose logits are at least `floor`.
    #[inline(always)]
    fn mass_from<S: Floats>(&self, s: S, floor: f32, masses: &[f32]) -> f64 {
        let mut total = 0.0;
        for ((run, logits), masses) in self.runs.iter().zip(self.logits.chunks(RUN)).zip(masses.chunks(RUN)) {
            if run.best >= floor {
                let mut sum = s.splat(0.0);
                for (logits, masses) in logits.chunks(S::LANES).zip(masses.chunks(S::LANES)) {
                    let (logits, masses) = (load_padded(s, logits, 0.0), load_padded(s, masses, 0.0));
                    sum = s.add(sum, s.if_less(logits, s.splat(floor), s.splat(0.0), masses));
                }
                total += f64::from(s.sum_lanes(sum));
            }
        }
        total
    }

    /// Applies top-k and top-p to the masses. Returns the lowest logit kept, or -∞ if nothing was dropped.
    #[inline(always)]
    fn filter<S: Floats>(&self, s: S, sampling: Sampling, space: &mut Space) -> f32 {
        let Space { masses, run_masses, candidates, run_bests } = space;
        let allowed = self.logits.len() - self.excluded().count();
        let top_k = sampling.top_k.map(|top_k| top_k as usize).filter(|&top_k| top_k < allowed);
        let top_p = sampling.top_p.map(f64::from).filter(|&top_p| top_p < 1.0);
        let mut total: f64 = run_masses.iter().copied().map(f64::from).sum();

        // Only logits from `floor` up to `ceiling` are ranked. Lower ones are out, and higher ones are in.
        let (mut ceiling, mut certain_mass) = (f32::INFINITY, 0.0);
        let floor = match (top_k, top_p) {
            (None, None) => return f32::NEG_INFINITY,
            (Some(top_k), _) if top_k > self.runs.len() => f32::NEG_INFINITY,
            (Some(top_k), _) => {
                run_bests.clear();
                run_bests.extend(self.runs.iter().map(|run| run.best));
                *run_bests.select_nth_unstable_by(top_k - 1, |a, b| b.total_cmp(a)).1
            }
            (None, Some(top_p)) => {
                // Ids below this mass can't add up to the share that top-p drops.
                let negligible = 0.5 * (1.0 - top_p) * total / allowed as f64;
                let mut floor = (self.whole.best + sampling.temperature * negligible.ln() as f32).next_down();
                for _ in 0..HALVINGS {
                    let middle = floor.midpoint(ceiling.min(self.whole.best));
                    match self.mass_from(s, middle, masses) {
                        mass if mass <= top_p * total => (ceiling, certain_mass) = (middle, mass),
                        _ => floor = middle,
                    }
                }
                floor
            }
        };
        candidates.clear();
        for (run, logits) in self.logits.chunks(RUN).enumerate().filter(|&(run, _)| self.runs[run].best >= floor) {
            let all = (run as u32 * RUN as u32..).zip(logits).map(|(id, &logit)| Candidate { logit, id });
            candidates
                .extend(all.filter(|one| (one.logit >= floor) & (one.logit < ceiling) && self.pick.allows(one.id)));
        }

        let mass = |some: &[Candidate]| some.iter().map(|one| f64::from(masses[one.id as usize])).sum::<f64>();
        if let Some(top_k) = top_k {
            candidates.select_nth_unstable_by(top_k - 1, Candidate::rank);
            candidates.truncate(top_k);
            total = mass(candidates);
        }
        if let Some(top_p) = top_p {
            // Halves the undecided ones. The first `kept` are in, and those from `end` on are out.
            let (mut kept, mut end, mut room) = (0, candidates.len(), top_p * total - certain_mass);
            while kept < end {
                let middle = (end - kept) / 2;
                let (better, pivot, _) = candidates[kept..end].select_nth_unstable_by(middle, Candidate::rank);
                let above = mass(better);
                if above <= room {
                    (kept, room) = (kept + middle + 1, room - above - mass(&[*pivot]));
                } else {
                    end = kept + middle;
                }
            }
            candidates.truncate(kept);
        }

        let mut lowest = ceiling;
        for Candidate { logit, id } in candidates.iter_mut() {
            lowest = lowest.min(*logit);
            // The logit's place carries the mass across the clearing of the others.
            *logit = masses[*id as usize];
        }
        let mut kept = candidates.len();
        for (mass, &logit) in masses.iter_mut().zip(self.logits) {
            *mass = if logit >= ceiling { *mass } else { 0.0 };
            kept += usize::from(logit >= ceiling);
        }
        kept -= self.excluded().filter(|&id| self.logits[id] >= ceiling).count();
        for &Candidate { logit: mass, id } in candidates.iter() {
            masses[id as usize] = mass;
        }
        space.sum_runs(s);
        if kept < allowed { lowest } else { f32::NEG_INFINITY }
    }
}

/// The index at which the running sum passes `remaining`, which is lowered by the masses before it. If rounding leaves
/// the sum short, it is the last that has any mass.
fn first_past(masses: &[f32], remaining: &mut f64) -> usize {
    let last = masses.iter().rposition(|&mass| mass > 0.0).unwrap_or(0);
    for (index, &mass) in masses[..last].iter().enumerate() {
        if f64::from(mass) > *remaining {
            return index;
        }
        *remaining -= f64::from(mass);
    }
    last
}
