//! The adaptive policy.
//!
//! A layer lasts as long as the slowest of three things that run side by side: the device's experts, the CPU's, and
//! the copies that it waits for. An expert is *streamed*, which is to be waited for, if that ends the layer sooner. It
//! is promoted in the background if its later use repays the copy and the device would otherwise stand idle.

use super::{Move, Situation};
use crate::{Costs, ExpertId, Work};

/// The steps for which an expert's present heat is expected to last: about a block.
const BLOCK_STEPS: f64 = 12.0;
/// An expert that is in nearly every step outlasts many blocks.
const LONGEST_STAY: f64 = 20.0 * BLOCK_STEPS;

/// The layer's work as it is divided so far.
#[derive(Clone, Copy)]
struct Load {
    resident: Work,
    streamed: Work,
    host: Work,
    /// The bytes to be copied, the backlog among them.
    queued: u64,
}

impl Load {
    fn time(&self, costs: &Costs) -> f64 {
        let copying = if self.streamed.bytes > 0 { self.queued as f64 * costs.copy_per_byte } else { 0.0 };
        costs.gpu.time(self.resident).max(costs.cpu.time(self.host)).max(copying) + costs.gpu.time(self.streamed)
    }
}

pub(super) fn moves(situation: &Situation<'_>) -> Vec<Move> {
    let &Situation { counts, unread, expert_bytes, slots, heat, costs, backlog, .. } = situation;
    let work = |expert: usize| Work::new(expert_bytes, counts[expert]);
    let is_ready = |expert: &usize| slots.ready(situation.id(*expert)).is_some();
    let mut load = Load {
        resident: (0..counts.len()).filter(is_ready).map(work).sum(),
        streamed: Work::default(),
        host: (0..counts.len()).filter(|expert| !is_ready(expert)).map(work).sum(),
        queued: backlog,
    };
    let is_missing = |&expert: &usize| counts[expert] > 0 && slots.holding(situation.id(expert)).is_none();
    let mut missing: Vec<usize> = (0..counts.len()).filter(is_missing).collect();
    missing.sort_by(|&a, &b| heat.of(situation.id(b)).total_cmp(&heat.of(situation.id(a))));

    let copy = expert_bytes as f64 * costs.copy_per_byte;
    let saved_per_use = expert_bytes as f64 * (costs.cpu.per_byte - costs.gpu.per_byte).max(0.0);
    let worth = |id: ExpertId| saved_per_use * expected_uses(heat.of(id));
    let mut moves: Vec<Move> = Vec::new();
    let mut idle = None;
    let coldest = coldest_slots(situation, missing.len());
    for expert in missing {
        let Some(&(slot, leaving)) = coldest.get(moves.len()) else { break };
        let gain = worth(situation.id(expert)) - leaving.map_or(0.0, worth);
        let queued = load.queued + expert_bytes;
        let streaming = Load { streamed: load.streamed + work(expert), host: load.host - work(expert), queued, ..load };
        // Evicting a better expert costs at most the copy that brings it back.
        let is_sooner = idle.is_none() && load.time(costs) - streaming.time(costs) > (-gain).clamp(0.0, copy);
        // The CPU would wait for the file too, and in every step if RAM has no room to keep the expert. The gain has to
        // cover this copy, and the one that may bring the leaving expert back.
        let awaited = is_sooner || unread.contains(&expert) && gain > 2.0 * copy;
        if awaited {
            load = streaming;
        } else {
            let idle = *idle.get_or_insert_with(|| load.time(costs) - costs.gpu.time(load.resident + load.streamed));
            // A copy that starts in idle time may run over, or one that is longer than a layer could never be made.
            if gain <= copy || load.queued as f64 * costs.copy_per_byte >= idle {
                continue;
            }
            load.queued = queued;
        }
        moves.push(Move { expert, slot, awaited });
    }
    moves.sort_by_key(|promotion| !promotion.awaited);
    moves
}

/// The steps that an expert will be used in before it has gone cold.
fn expected_uses(heat: f32) -> f64 {
    let heat = f64::from(heat);
    (BLOCK_STEPS * heat / (1.0 - heat).max(0.0)).min(LONGEST_STAY)
}

/// Up to `count` slots that this pass doesn't read, from any layer, the empty and then the coldest first.
fn coldest_slots(situation: &Situation<'_>, count: usize) -> Vec<(usize, Option<ExpertId>)> {
    let &Situation { layer, counts, slots, heat, cap, .. } = situation;
    if count == 0 {
        return Vec::new();
    }
    let unused =
        slots.reusable(layer).filter(|(_, held)| held.is_none_or(|id| id.layer != layer || counts[id.expert] == 0));
    let keyed = unused.map(|(slot, held)| (held.map_or(-1.0, |id| heat.of(id)), slot, held));
    let (mut own, mut others): (Vec<_>, Vec<_>) =
        keyed.partition(|(.., held)| held.is_some_and(|id| id.layer == layer));
    let colder = |a: &(f32, usize, _), b: &(f32, usize, _)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
    let room = count.min(cap - slots.held(layer));
    if room < others.len() {
        others.select_nth_unstable_by(room, colder);
        others.truncate(room);
    }
    own.append(&mut others);
    own.sort_unstable_by(colder);
    own.into_iter().take(count).map(|(_, slot, held)| (slot, held)).collect()
}
