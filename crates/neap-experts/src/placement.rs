//! The device tier's bookkeeping. Whoever drives it makes the copies, and says when they land.

use crate::heat::Heat;
use crate::policy::Situation;
use crate::{Costs, Counters, ExpertId, Layout, Move, Options, Policy, Slots, Work};

/// Where one sequence of a pass is in its decoding.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Phase {
    /// The denoised block, from 0.
    pub block: usize,
    /// The step within it, from 0.
    pub step: usize,
    /// Whether the pass reads a prompt.
    pub prefill: bool,
    /// Forces a refresh, or forbids any move, whatever the interval.
    pub refresh: Option<bool>,
}

/// What is to happen in one layer of one pass.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    /// The copies to start, in this order. Their slots are now loading.
    pub moves: Vec<Move>,
    /// The experts, of any layer, that gave up those slots.
    pub demoted: Vec<ExpertId>,
    /// The chosen experts that are on the device, and their slots, which are now pinned.
    pub ready: Vec<(usize, usize)>,
    /// The chosen experts that the CPU runs.
    pub host: Vec<usize>,
}

/// A policy at work on a device's slots.
#[derive(Debug, Clone)]
pub struct Placement {
    layout: Layout,
    policy: Policy,
    jump_steps: usize,
    per_layer: usize,
    cap: usize,
    slots: Slots,
    heat: Heat,
    may_move: bool,
    pinned: Vec<usize>,
    backlog: u64,
}

impl Placement {
    /// Empty slots, `per_layer` for each layer.
    pub fn new(layout: &Layout, per_layer: usize, options: &Options) -> Self {
        let (policy, most) = (options.policy.unwrap_or_default(), options.max_gpu_experts_per_layer);
        let per_layer = per_layer.min(layout.experts).min(most.unwrap_or(usize::MAX));
        Self {
            layout: layout.clone(),
            policy,
            jump_steps: options.refresh_interval(),
            per_layer,
            cap: if policy == Policy::Adaptive { most.unwrap_or(layout.experts) } else { per_layer },
            slots: Slots::new(layout, per_layer),
            heat: Heat::new(layout),
            may_move: false,
            pinned: Vec::new(),
            backlog: 0,
        }
    }

    /// The slots.
    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    /// Fills the slots with each layer's first experts, which `load` copies. These are not promotions.
    pub fn fill<E>(&mut self, mut load: impl FnMut(ExpertId, usize) -> Result<(), E>) -> Result<(), E> {
        for layer in 0..self.layout.layers.len() {
            let empty = self.slots.reusable(layer).filter(|(_, held)| held.is_none());
            let empty: Vec<_> = empty.take(self.per_layer).collect();
            for (expert, (slot, _)) in empty.into_iter().enumerate() {
                let id = ExpertId { layer, expert };
                self.slots.begin_load(id, slot);
                let loaded = load(id, slot);
                self.slots.finish_load(slot, loaded.is_ok());
                loaded?;
            }
        }
        Ok(())
    }

    /// Starts a pass, in which experts may move if any of its sequences allows it.
    pub fn begin_pass(&mut self, phases: &[Phase]) {
        let is_due = |phase: &Phase| {
            self.policy != Policy::Tide
                || phase.prefill
                || phase.block == 0
                || phase.step.is_multiple_of(self.jump_steps)
        };
        self.may_move = phases.iter().any(|phase| phase.refresh.unwrap_or_else(|| is_due(phase)));
    }

    /// Decides for a layer in which `counts` rows chose each expert, and whose `unread` experts aren't in RAM. The
    /// device has finished with the layer before.
    pub fn route(
        &mut self,
        layer: usize,
        counts: &[u32],
        unread: &[usize],
        costs: &Costs,
        counters: &mut Counters,
    ) -> Decision {
        self.release();
        self.heat.observe(layer, counts);
        let (expert_bytes, Self { slots, heat, .. }) = (self.layout.layers[layer].bytes, &*self);
        let (cap, may_move, backlog) = (self.cap, self.may_move, self.backlog);
        let situation = Situation { layer, counts, unread, expert_bytes, slots, heat, cap, may_move, costs, backlog };
        let mut decision = Decision { moves: self.policy.moves(&situation), ..Decision::default() };

        let mut awaited = vec![false; counts.len()];
        for &Move { expert, slot, awaited: is_awaited } in &decision.moves {
            decision.demoted.extend(self.slots.begin_load(ExpertId { layer, expert }, slot));
            self.backlog += expert_bytes;
            awaited[expert] = is_awaited;
        }
        counters.demotions += decision.demoted.len() as u64;
        for (expert, &rows) in counts.iter().enumerate().filter(|(_, rows)| **rows > 0) {
            let slot = self.slots.pin(ExpertId { layer, expert });
            counters.count(slot.is_some() || awaited[expert], rows);
            match slot {
                Some(slot) => decision.ready.push((expert, slot)),
                None if awaited[expert] => {}
                None => decision.host.push(expert),
            }
            self.pinned.extend(slot);
        }
        decision
    }

    /// Ends the copy into `slot`, and returns its expert.
    pub fn land(&mut self, slot: usize, succeeded: bool, counters: &mut Counters) -> ExpertId {
        let id = self.slots.finish_load(slot, succeeded);
        let bytes = self.layout.layers[id.layer].bytes;
        self.backlog -= bytes;
        if succeeded {
            counters.promotions += 1;
            counters.expert_bytes_to_gpu += bytes;
        }
        id
    }

    /// Unpins the last layer's slots.
    fn release(&mut self) {
        self.pinned.drain(..).for_each(|slot| self.slots.unpin(slot));
    }
}

impl Decision {
    /// The experts that run on the device once they have been copied, and their slots.
    pub fn arriving(&self) -> impl Iterator<Item = (usize, usize)> {
        self.moves.iter().filter(|promotion| promotion.awaited).map(|promotion| (promotion.expert, promotion.slot))
    }

    /// The work of the ready experts, of the arriving ones and of the host's.
    pub(crate) fn work(&self, counts: &[u32], expert_bytes: u64) -> [Work; 3] {
        let work = |expert: usize| Work::new(expert_bytes, counts[expert]);
        [
            self.ready.iter().map(|&(expert, _)| work(expert)).sum(),
            self.arriving().map(|(expert, _)| work(expert)).sum(),
            self.host.iter().copied().map(work).sum(),
        ]
    }
}
