//! Which experts the file tier keeps and reads. It has no thread and touches no file.

use std::collections::VecDeque;

use crate::heat::Heat;
use crate::{ExpertId, Layout, Slots};

/// Each wrong guess evicts an expert and takes up the disk, so only the likeliest few are read ahead.
const MOST_GUESSES: usize = 8;
const LEAST_GUESSED_HEAT: f32 = 0.4;

pub(crate) struct Residents {
    pub slots: Slots,
    heat: Heat,
    /// Each layer's experts in its last pass.
    previous: Vec<Vec<usize>>,
    /// The layer that is running, and those of its experts that have yet to be handed over.
    layer: usize,
    wanted: Vec<bool>,
    demands: VecDeque<ExpertId>,
    /// The next layer's likely experts, and how many of them have been started.
    guesses: Vec<ExpertId>,
    guessed: usize,
}

impl Residents {
    pub fn new(layout: &Layout, per_layer: usize) -> Self {
        Self {
            slots: Slots::new(layout, per_layer),
            heat: Heat::new(layout),
            previous: vec![Vec::new(); layout.layers.len()],
            layer: 0,
            wanted: vec![false; layout.experts],
            demands: VecDeque::new(),
            guesses: Vec::new(),
            guessed: 0,
        }
    }

    /// Starts a layer in which `counts` rows chose each expert, and returns how many of those aren't ready.
    pub fn want(&mut self, layer: usize, counts: &[u32], reads_ahead: bool) -> usize {
        self.heat.observe(layer, counts);
        self.layer = layer;
        self.wanted = counts.iter().map(|&count| count > 0).collect();
        self.previous[layer] = (0..counts.len()).filter(|&expert| counts[expert] > 0).collect();
        let ids = |layer: usize| self.previous[layer].iter().map(move |&expert| ExpertId { layer, expert });
        self.demands = ids(layer).filter(|&id| self.slots.ready(id).is_none()).collect();

        let is_likely = |&id: &ExpertId| self.slots.holding(id).is_none() && self.heat.of(id) >= LEAST_GUESSED_HEAT;
        self.guesses = ids((layer + 1) % self.previous.len()).filter(is_likely).collect();
        self.guesses.sort_by(|&a, &b| self.heat.of(b).total_cmp(&self.heat.of(a)));
        self.guesses.truncate(if reads_ahead { MOST_GUESSES } else { 0 });
        self.guessed = 0;
        self.demands.len()
    }

    pub fn is_wanted(&self, id: ExpertId) -> bool {
        id.layer == self.layer && self.wanted[id.expert]
    }

    pub fn is_done(&self) -> bool {
        !self.wanted.contains(&true)
    }

    /// Gives up on the running layer.
    pub fn abandon(&mut self) {
        self.wanted.fill(false);
        self.demands.clear();
    }

    /// Pins the wanted experts that are ready, and returns them with their slots.
    pub fn take_ready(&mut self) -> Vec<(usize, usize)> {
        let wanted = self.wanted.iter_mut().enumerate().filter(|(_, wanted)| **wanted);
        let pin = |(expert, wanted): (usize, &mut bool)| {
            let slot = self.slots.pin(ExpertId { layer: self.layer, expert })?;
            *wanted = false;
            Some((expert, slot))
        };
        wanted.filter_map(pin).collect()
    }

    /// Starts the most urgent load that has a slot to go to. Returns its expert and slot, and whether it is a guess.
    pub fn next_read(&mut self, may_guess: bool) -> Option<(ExpertId, usize, bool)> {
        // A guess may have brought a demanded expert, or be bringing it.
        while self.demands.front().is_some_and(|&id| self.slots.holding(id).is_some() || !self.is_wanted(id)) {
            self.demands.pop_front();
        }
        while self.guesses.get(self.guessed).is_some_and(|&id| self.slots.holding(id).is_some()) {
            self.guessed += 1;
        }
        let is_guess = self.demands.is_empty();
        let id = *self.demands.front().or(self.guesses.get(self.guessed).filter(|_| may_guess))?;
        let keep = |held: ExpertId| self.heat.of(held) + if self.guesses.contains(&held) { 1.0 } else { 0.0 };
        let spare = self.slots.reusable(id.layer).filter(|(_, held)| held.is_none_or(|held| !self.is_wanted(held)));
        let (_, slot) = spare.map(|(slot, held)| (held.map_or(-1.0, keep), slot)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        self.slots.begin_load(id, slot);
        if is_guess {
            self.guessed += 1;
        } else {
            self.demands.pop_front();
        }
        Some((id, slot, is_guess))
    }

    /// Drops an expert that the device now holds.
    pub fn forget(&mut self, id: ExpertId) {
        self.previous[id.layer].retain(|&expert| expert != id.expert);
        if !self.is_wanted(id) {
            self.slots.evict(id);
        }
    }
}
