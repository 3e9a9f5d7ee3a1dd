//! Picking tokens, by sorting.

use neap_ir::{Confidence, Pick, Picked};

/// A nudge to the two shares that f32 sums are compared with: `top_p` and `random`.
pub type Nudge = [f64; 2];

pub fn pick(logits: &[f32], pick: &Pick, [top_p_nudge, random_nudge]: Nudge) -> Picked {
    if logits.iter().any(|&logit| logit.is_nan() || logit == f32::INFINITY) {
        return Picked { token: 0, confidence: f32::NAN };
    }
    let logit = |id: usize| f64::from(logits[id]);
    let (mut kept, barred): (Vec<usize>, Vec<usize>) = (0..logits.len()).partition(|&id| pick.allows(id as u32));
    // Adding zero makes -0 equal to 0.
    kept.sort_by(|&a, &b| (logit(b) + 0.0).total_cmp(&(logit(a) + 0.0)));
    let plain = |token: usize| {
        let confidence = (0..logits.len()).map(|id| (logit(id) - logit(token)).exp()).sum::<f64>().recip();
        Picked { token: token as u32, confidence: confidence as f32 }
    };
    let Some(sampling) = pick.sampling else { return plain(kept[0]) };

    let (allowed, top) = (kept.len(), logit(kept[0]));
    let mass = |id: &usize| ((logit(*id) - top) / f64::from(sampling.temperature)).exp();
    kept.truncate(sampling.top_k.map_or(usize::MAX, |top_k| top_k as usize));
    if let Some(top_p) = sampling.top_p {
        let most = (f64::from(top_p) + top_p_nudge).max(0.0) * kept.iter().map(mass).sum::<f64>();
        let mut above = 0.0;
        kept.retain(|id| {
            let keep = above <= most;
            above += mass(id);
            keep
        });
    }
    let floor = kept.last().filter(|_| kept.len() < allowed).map_or(f64::NEG_INFINITY, |&id| logit(id));
    kept.sort_unstable();
    let total: f64 = kept.iter().map(mass).sum();
    let (target, mut running) = ((f64::from(sampling.random) + random_nudge).clamp(0.0, 1.0 - 1e-12) * total, 0.0);
    let passes = |id: &&usize| {
        running += mass(id);
        running > target
    };
    let token = *kept.iter().find(passes).unwrap_or(&kept[0]);
    match sampling.confidence {
        Confidence::Plain => plain(token),
        Confidence::Filtered => {
            let barred_mass: f64 = barred.iter().filter(|&&id| logit(id) >= floor).map(mass).sum();
            Picked { token: token as u32, confidence: (mass(&token) / (total + barred_mass)) as f32 }
        }
    }
}
