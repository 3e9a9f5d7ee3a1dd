//! TIDE's refresh.

use std::cmp::Reverse;

use super::{Move, Situation};

/// Targets the `cap` experts with the most rows, and gives the missing ones the slots of the non-targets with the
/// fewest. Ties go to the lowest index.
pub(super) fn moves(situation: &Situation<'_>) -> Vec<Move> {
    let &Situation { layer, counts, slots, cap, .. } = situation;
    let mut targets: Vec<usize> = (0..counts.len()).filter(|&expert| counts[expert] > 0).collect();
    targets.sort_by_key(|&expert| Reverse(counts[expert]));
    targets.truncate(cap);

    let residents = (0..counts.len()).filter_map(|expert| Some((expert, slots.ready(situation.id(expert))?)));
    let mut leaving: Vec<_> = residents.filter(|(expert, _)| !targets.contains(expert)).collect();
    leaving.sort_by_key(|&(expert, _)| counts[expert]);
    // A layer is below its budget only after a copy has failed.
    let empty = slots.reusable(layer).filter(|(_, held)| held.is_none()).map(|(slot, _)| slot);
    let free = empty.take(cap - slots.held(layer)).chain(leaving.into_iter().map(|(_, slot)| slot));

    let missing = targets.iter().filter(|&&expert| slots.holding(situation.id(expert)).is_none());
    missing.zip(free).map(|(&expert, slot)| Move { expert, slot, awaited: true }).collect()
}
