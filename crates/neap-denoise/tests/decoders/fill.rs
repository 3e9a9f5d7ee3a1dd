//! The 2.0 decoder.

use neap_denoise::{Candidate, DecoderKind::Fill, Options};

use crate::script::*;

#[test]
fn the_quota_gives_its_remainder_to_the_first_steps() {
    let run = run(Fill, &[], &Options { steps: Some(3), ..lengths(8, 8) }, |_, _| likely(&[(1, 0.5)]));
    assert_eq!(run.filled(), [3, 3, 2]);
    assert_eq!(run.inputs()[1], [1, 1, 1, MASK, MASK, MASK, MASK, MASK], "ties go to the lowest position");
}

#[test]
fn steps_are_lowered_to_the_length_limit_but_not_below_one() {
    let filled = |options| run(Fill, &[], &options, |_, at| likely(&[(1, 0.9 - 0.01 * (8 - at) as f32)])).filled();
    assert_eq!(filled(lengths(8, 2)), [4, 4]);
    assert_eq!(filled(Options { minimal_topk: Some(4), ..lengths(8, 8) }), [4, 4]);
    assert_eq!(filled(Options { minimal_topk: Some(9), ..lengths(8, 8) }), [8]);
    assert_eq!(filled(Options { steps: Some(0), ..lengths(8, 8) }), [8]);
}

#[test]
fn only_confidence_strictly_above_the_threshold_counts() {
    let mut decoder = start(Fill, &[], &Options { threshold: Some(0.5), ..lengths(4, 4) }).unwrap();
    let picks = [0.5, 0.75, 0.5, 0.625].map(|confidence| Candidate { token: 1, confidence });
    let draft = decoder.tell(&picks).unwrap().unwrap();
    assert_eq!(draft.slots.iter().map(|slot| slot.token()).collect::<Vec<_>>(), [None, Some(1), None, Some(1)]);
}

#[test]
fn the_unmasked_prefix_is_released_and_an_end_token_in_it_stops_at_once() {
    let table = [(1, 0.8), (2, 0.6), (3, 0.7), (END, 0.9), (4, 0.3), (4, 0.3)];
    let run = run(Fill, &[], &lengths(6, 60), |_, at| likely(&[table[at]]));
    assert_eq!(run.released, [0, 1, 1, 3]);
    assert_eq!(run.scores.iter().map(Vec::len).collect::<Vec<_>>(), [6, 5, 4, 3], "only masks are scored");
}

#[test]
fn a_finished_block_is_committed_with_the_next_blocks_first_step() {
    let run = run(Fill, &[1, 2, 3], &lengths(2, 5), |_, _| likely(&[(1, 0.5)]));
    assert_eq!(run.drafts.iter().map(|draft| draft.start).collect::<Vec<_>>(), [2, 4, 4, 6, 6]);
    assert_eq!(run.run_from, [0, 2, 4, 4, 6]);
}
