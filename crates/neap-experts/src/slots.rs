//! Which expert is in which slot of one tier. It holds no bytes.

use std::ops::Range;

use crate::{ExpertId, Layout};

/// What a slot holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotState {
    /// Nothing.
    Empty,
    /// An expert is being written to it, so it must not be read.
    Loading(ExpertId),
    /// An expert that may be read, once it is pinned.
    Ready(ExpertId),
}

/// A fixed set of slots. The layers of one class share theirs.
#[derive(Debug, Clone)]
pub struct Slots {
    states: Vec<SlotState>,
    pins: Vec<u32>,
    /// For each layer, the slots that it may use and the slot of each of its experts.
    layers: Vec<(Range<usize>, Vec<Option<usize>>)>,
}

impl Slots {
    /// Empty slots: `per_layer` for each layer, numbered class by class.
    pub fn new(layout: &Layout, per_layer: usize) -> Self {
        let mut starts = vec![0];
        for layers in layout.classes() {
            starts.push(starts[starts.len() - 1] + layers.len() * per_layer.min(layout.experts));
        }
        let count = starts[starts.len() - 1];
        let layer = |class: usize| (starts[class]..starts[class + 1], vec![None; layout.experts]);
        let layers = layout.layers.iter().map(|shape| layer(shape.class)).collect();
        Self { states: vec![SlotState::Empty; count], pins: vec![0; count], layers }
    }

    /// Every slot's state.
    pub fn states(&self) -> &[SlotState] {
        &self.states
    }

    /// The slots that `layer` may use.
    pub fn range(&self, layer: usize) -> Range<usize> {
        self.layers[layer].0.clone()
    }

    /// The slot that `id` is in or on its way to.
    pub fn holding(&self, id: ExpertId) -> Option<usize> {
        self.layers[id.layer].1[id.expert]
    }

    /// The slot in which `id` is ready.
    pub fn ready(&self, id: ExpertId) -> Option<usize> {
        self.holding(id).filter(|&slot| self.states[slot] == SlotState::Ready(id))
    }

    /// How many slots `layer`'s experts are in or on their way to.
    pub fn held(&self, layer: usize) -> usize {
        self.layers[layer].1.iter().flatten().count()
    }

    /// For each layer, which experts are ready.
    pub fn masks(&self) -> Vec<Vec<bool>> {
        let mask = |layer: usize| {
            (0..self.layers[layer].1.len()).map(|expert| self.ready(ExpertId { layer, expert }).is_some()).collect()
        };
        (0..self.layers.len()).map(mask).collect()
    }

    /// The slots that `layer` could load into now, each with the expert that would have to leave.
    pub fn reusable(&self, layer: usize) -> impl Iterator<Item = (usize, Option<ExpertId>)> {
        self.range(layer).filter(|&slot| self.pins[slot] == 0).filter_map(|slot| match self.states[slot] {
            SlotState::Empty => Some((slot, None)),
            SlotState::Loading(_) => None,
            SlotState::Ready(id) => Some((slot, Some(id))),
        })
    }

    /// Starts to load `id` into `slot`, and returns the expert that this evicts.
    ///
    /// # Panics
    /// If the slot isn't [`reusable`](Self::reusable) for that layer, or the expert has one already.
    pub fn begin_load(&mut self, id: ExpertId, slot: usize) -> Option<ExpertId> {
        assert!(self.range(id.layer).contains(&slot) && self.holding(id).is_none(), "{id:?} can't take slot {slot}");
        let state = self.states[slot];
        let evicted = match state {
            SlotState::Empty => None,
            SlotState::Ready(old) if self.evict(old) => Some(old),
            _ => panic!("slot {slot} is in use"),
        };
        self.states[slot] = SlotState::Loading(id);
        self.layers[id.layer].1[id.expert] = Some(slot);
        evicted
    }

    /// Ends a load, and returns its expert. One that failed leaves the slot empty.
    ///
    /// # Panics
    /// If the slot isn't loading.
    pub fn finish_load(&mut self, slot: usize, succeeded: bool) -> ExpertId {
        let SlotState::Loading(id) = self.states[slot] else { panic!("slot {slot} is not loading") };
        self.states[slot] = SlotState::Ready(id);
        if !succeeded {
            self.evict(id);
        }
        id
    }

    /// Frees the slot of `id`, if it is ready and not pinned.
    pub fn evict(&mut self, id: ExpertId) -> bool {
        let Some(slot) = self.ready(id).filter(|&slot| self.pins[slot] == 0) else { return false };
        self.states[slot] = SlotState::Empty;
        self.layers[id.layer].1[id.expert] = None;
        true
    }

    /// If `id` is ready, keeps it in its slot until that is unpinned.
    pub fn pin(&mut self, id: ExpertId) -> Option<usize> {
        self.ready(id).inspect(|&slot| self.pins[slot] += 1)
    }

    /// Undoes one [`pin`](Self::pin).
    pub fn unpin(&mut self, slot: usize) {
        self.pins[slot] -= 1;
    }
}
