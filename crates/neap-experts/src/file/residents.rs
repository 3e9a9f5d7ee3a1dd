//! Which experts the file tier keeps and reads. It has no thread and touches no file.

use std::collections::VecDeque;

use crate::heat::Heat;
use crate::{ExpertId, Layout, Slots};

/// Each wrong guess evicts an expert and takes up the disk, so only the likeliest few are read ahead.
const MOST_GUESSES: usize = 8;
const LEAST_GUESSED_HEAT: f32 = 0.4;
/// About how often an expert that is new on the device leaves it while still in use.
const DEMOTION_CHANCE: f32 = 0.3;

pub(crate) struct Residents {
    pub slots: Slots,
    heat: Heat,
    /// How many layers have been started.
    pub turn: u64,
    /// Which of each layer's experts the device has a slot for.
    on_device: Vec<Vec<bool>>,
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
            turn: 0,
            on_device: vec![vec![false; layout.experts]; layout.layers.len()],
            previous: vec![Vec::new(); layout.layers.len()],
            layer: 0,
            wanted: vec![false; layout.experts],
            demands: VecDeque::new(),
            guesses: Vec::new(),
            guessed: 0,
        }
    }

    /// Takes in how many rows chose each of a layer's experts, wherever they run. Returns those that have no slot here.
    pub fn observe(&mut self, layer: usize, counts: &[u32]) -> Vec<usize> {
        self.heat.observe(layer, counts);
        self.previous[layer] = (0..counts.len()).filter(|&expert| counts[expert] > 0).collect();
        let chosen = self.previous[layer].iter().copied();
        chosen.filter(|&expert| self.slots.holding(ExpertId { layer, expert }).is_none()).collect()
    }

    /// Notes that the device has given `id` a slot, or taken it away.
    pub fn set_on_device(&mut self, id: ExpertId, is_there: bool) {
        self.on_device[id.layer][id.expert] = is_there;
    }

    /// Starts a layer whose experts the CPU runs over `counts` rows each, and returns how many of those aren't ready.
    pub fn want(&mut self, layer: usize, counts: &[u32], reads_ahead: bool) -> usize {
        self.layer = layer;
        self.turn += 1;
        self.wanted = counts.iter().map(|&count| count > 0).collect();
        let ids = (0..counts.len()).map(|expert| ExpertId { layer, expert });
        self.demands = ids.filter(|&id| self.is_wanted(id) && self.slots.ready(id).is_none()).collect();

        let next = (layer + 1) % self.previous.len();
        let ids = self.previous[next].iter().map(|&expert| ExpertId { layer: next, expert });
        self.guesses = ids.filter(|&id| self.is_only_in_file(id) && self.heat.of(id) >= LEAST_GUESSED_HEAT).collect();
        self.guesses.sort_by(|&a, &b| self.heat.of(b).total_cmp(&self.heat.of(a)));
        self.guesses.truncate(if reads_ahead { MOST_GUESSES } else { 0 });
        self.guessed = 0;
        self.demands.len()
    }

    fn is_only_in_file(&self, id: ExpertId) -> bool {
        self.slots.holding(id).is_none() && !self.on_device[id.layer][id.expert]
    }

    fn is_wanted(&self, id: ExpertId) -> bool {
        id.layer == self.layer && self.wanted[id.expert]
    }

    pub fn is_done(&self) -> bool {
        !self.wanted.contains(&true)
    }

    /// Notes that a read of `id`, begun in `turn`, has failed, and returns whether that fails the running layer. A read
    /// left over from an earlier layer may have met a fault that has since passed, so the expert is demanded again.
    pub fn read_failed(&mut self, id: ExpertId, turn: u64) -> bool {
        if self.is_wanted(id) && turn != self.turn {
            self.demands.push_back(id);
        }
        self.is_wanted(id) && turn == self.turn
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
        while self.guesses.get(self.guessed).is_some_and(|&id| !self.is_only_in_file(id)) {
            self.guessed += 1;
        }
        let is_guess = self.demands.is_empty();
        let id = *self.demands.front().or(self.guesses.get(self.guessed).filter(|_| may_guess))?;
        let slot = self.begin_load(id)?;
        if is_guess {
            self.guessed += 1;
        } else {
            self.demands.pop_front();
        }
        Some((id, slot, is_guess))
    }

    /// Starts to load `id` into the slot that is least worth keeping, if any can be spared.
    pub fn begin_load(&mut self, id: ExpertId) -> Option<usize> {
        let spare = self.slots.reusable(id.layer).filter(|(_, held)| held.is_none_or(|held| !self.is_wanted(held)));
        let worths = spare.map(|(slot, held)| (held.map_or(-1.0, |held| self.worth(held)), slot));
        let (_, slot) = worths.min_by(|a, b| a.0.total_cmp(&b.0))?;
        self.slots.begin_load(id, slot);
        Some(slot)
    }

    /// Demotion copies nothing, so an expert that RAM lets go while it is on the device has to be read again. That
    /// matters for those that come and go, and hardly for those that have long been popular.
    fn worth(&self, id: ExpertId) -> f32 {
        let heat = self.heat.of(id);
        if self.on_device[id.layer][id.expert] {
            heat * DEMOTION_CHANCE * (1.0 - self.heat.lasting(id)).powi(2)
        } else {
            heat + if self.guesses.contains(&id) { 1.0 } else { 0.0 }
        }
    }

    /// Drops an expert that the device now holds in the same memory.
    pub fn forget(&mut self, id: ExpertId) {
        if !self.is_wanted(id) {
            self.slots.evict(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_outlasts_its_layer_and_fails_is_tried_again() {
        let mut ram = Residents::new(&Layout::uniform(2, 4, 100), 2);
        ram.want(0, &[0, 0, 0, 1], false);
        let ((id, slot, _), turn) = (ram.next_read(false).unwrap(), ram.turn);
        ram.abandon();

        ram.want(0, &[0, 0, 0, 1], false);
        assert!(ram.next_read(false).is_none());
        ram.slots.finish_load(slot, false);
        assert!(!ram.read_failed(id, turn));

        let (again, slot, _) = ram.next_read(false).unwrap();
        assert_eq!(again, id);
        ram.slots.finish_load(slot, false);
        assert!(ram.read_failed(id, ram.turn));
    }

    #[test]
    fn demands_come_first_and_then_the_next_layers_likely_experts_that_the_device_lacks() {
        let mut ram = Residents::new(&Layout::uniform(2, 4, 100), 2);
        let id = |layer, expert| ExpertId { layer, expert };
        (0..3).for_each(|_| _ = ram.observe(1, &[0, 5, 5, 0]));
        ram.set_on_device(id(1, 1), true);
        assert_eq!(ram.observe(0, &[0, 0, 0, 1]), [3]);
        assert_eq!(ram.want(0, &[0, 0, 0, 1], true), 1);
        let reads = [true, false, true, true].map(|may_guess| ram.next_read(may_guess).map(|read| (read.0, read.2)));
        assert_eq!(reads, [Some((id(0, 3), false)), None, Some((id(1, 2), true)), None]);
    }
}
