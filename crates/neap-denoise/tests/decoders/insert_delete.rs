//! The 2.2 decoder.

use std::collections::BTreeSet;

use neap_denoise::{DecoderKind::InsertDelete, Options, Pass, Slot};

use crate::script::*;

const ORIGINAL: Slot = Slot::Mask { original: true };
const NEW: Slot = Slot::Mask { original: false };

/// Keeps a token, and fills a mask with 9.
fn settle(pass: &Pass, at: usize) -> Logits {
    sure(if pass.tokens[at] == MASK { 9 } else { pass.tokens[at] })
}

/// Turns 1 into 2 and anything else into 1, with 3 as its second choice.
fn flip(pass: &Pass, at: usize) -> Logits {
    likely(&[(if pass.tokens[at] == 1 { 2 } else { 1 }, 0.9), (3, 0.05)])
}

#[test]
fn split_on_an_original_mask_keeps_it_original() {
    let run = run(InsertDelete, &[], &lengths(4, 4), |pass, at| match pass.step {
        0 => sure([1, SPLIT, 2, 3][at]),
        1 => likely(&[([1, 9, 9, 2][at], 0.4)]),
        _ => settle(pass, at),
    });
    assert_eq!(run.drafts[0].slots[1..3], [NEW, ORIGINAL]);
    assert_eq!(run.drafts[1].filled, 2, "one from the schedule, and one for the new mask");
    assert_eq!(run.output, [1, 9, 9, 2]);
}

#[test]
fn delete_and_split_move_tokens_and_leave_the_prompt() {
    let run = run(InsertDelete, &[DELETE], &lengths(5, 4), |pass, at| match (pass.step, at) {
        (0, _) => sure(at as u32),
        (1, 2) => sure(DELETE),
        (2, 1) => sure(SPLIT),
        _ => settle(pass, at),
    });
    let expected = [[DELETE, 1, 2, 3, 4], [DELETE, 1, 3, 4, MASK], [DELETE, MASK, 1, 3, 4], [DELETE, 9, 1, 3, 4]];
    assert_eq!(run.inputs()[1..], expected);
    assert_eq!(run.drafts[1].slots[4], NEW);
}

#[test]
fn the_schedule_spreads_the_masks_that_the_block_starts_with() {
    let filled = |steps| {
        let options = Options { steps: Some(steps), ..lengths(8, 5) };
        run(InsertDelete, &[1, 2, 3], &options, |_, _| likely(&[(1, 0.3)])).filled()
    };
    assert_eq!(filled(2), [3, 2, 0]);
    assert_eq!(filled(0), [5, 0]);
}

#[test]
fn the_last_step_allowed_is_final() {
    let options = Options { max_steps_per_block: Some(2), ..lengths(4, 4) };
    let run = run(InsertDelete, &[], &options, |pass, at| match (pass.step, at) {
        (0, _) => likely(&[(1, 0.3)]),
        (_, 0) => likely(&[(DELETE, 0.3), (SPLIT, 0.2), (5, 0.1)]),
        _ => likely(&[(SPLIT, 0.3), (DELETE, 0.2), (6, 0.1)]),
    });
    assert_eq!((run.drafts.len(), &run.output[..]), (2, &[5, 6, 6, 6][..]));
    assert!(run.repicks.iter().all(|score| score.rule.banned == [Some(DELETE), Some(SPLIT)]));
}

#[test]
fn with_no_budget_the_step_that_takes_the_last_original_mask_is_final() {
    let options = Options { max_post_steps: Some(0), ..lengths(2, 2) };
    let run = run(InsertDelete, &[], &options, |_, at| likely(&[(DELETE, [0.8, 0.4][at]), (7, 0.1)]));
    assert_eq!(run.drafts[0].slots, [ORIGINAL, NEW]);
    assert_eq!((run.drafts.len(), run.output), (2, vec![7, 7]));
}

#[test]
fn with_no_budget_a_step_without_original_masks_is_not_final() {
    let options = Options { max_post_steps: Some(0), ..lengths(3, 3) };
    let run = run(InsertDelete, &[], &options, |pass, at| match (pass.step, at) {
        (0, 0) => sure(1),
        (0, _) => likely(&[(2, 0.2)]),
        // The two SPLITs push both original masks out of the block.
        (1, 0 | 1) => sure(SPLIT),
        (1, _) => likely(&[(2, 0.2)]),
        (2, 0) => sure(DELETE),
        _ => settle(pass, at),
    });
    assert_eq!(run.inputs()[2..], [[MASK, 1, MASK], [1, 9, MASK]]);
    assert!(run.repicks.is_empty());
}

#[test]
fn a_token_that_flips_for_ever_stops_at_the_budget_or_when_it_runs_out_of_new_blocks() {
    for (budget, steps) in [(0, 1), (1, 2), (16, 4)] {
        let run = run(InsertDelete, &[], &Options { max_post_steps: Some(budget), ..lengths(1, 1) }, flip);
        assert_eq!(run.drafts.len(), steps);
    }
}

#[test]
fn a_block_that_never_repeats_stops_at_the_budget() {
    for budget in [0, 1, 16] {
        let options = Options { max_post_steps: Some(budget), ..lengths(2, 2) };
        let run = run(InsertDelete, &[], &options, |pass, at| sure([pass.step / 10, pass.step % 10][at] as u32));
        assert_eq!(run.drafts.len(), 1 + budget);
    }
}

#[test]
fn a_repeated_block_is_picked_again_at_most_five_times_a_step() {
    let run = run(InsertDelete, &[], &Options { max_post_steps: Some(4), ..lengths(1, 1) }, flip);
    // Step 2 escapes from 1 to 3. Step 3 tries 3, which is its input, and so the block is done.
    assert_eq!(run.inputs(), [[MASK], [1], [2], [3]]);
    assert_eq!(run.repicks.iter().map(|score| score.rule.banned).collect::<Vec<_>>(), [[Some(1), None]; 2]);

    let trapped = crate::script::run(InsertDelete, &[], &lengths(1, 1), |pass, at| match pass.step {
        0..3 => sure(pass.step as u32 + 1),
        3 => likely(&[(1, 0.6), (2, 0.3)]),
        _ => settle(pass, at),
    });
    let banned: Vec<_> = trapped.repicks.iter().map(|score| score.rule.banned[0].unwrap()).collect();
    assert_eq!((banned, trapped.output), (vec![1, 2, 1, 2, 1], vec![2]));
}

#[test]
fn of_two_positions_that_flip_together_the_seed_picks_one() {
    let escapes = (0..20).map(|seed| {
        let run = run(InsertDelete, &[], &Options { seed: Some(seed), ..lengths(2, 2) }, flip);
        assert!(run.output.iter().all(|token| (1..=3).contains(token)));
        assert_eq!(run.inputs()[1..3], [[1, 1], [2, 2]]);
        run.inputs().remove(3)
    });
    assert_eq!(escapes.collect::<BTreeSet<_>>(), BTreeSet::from([vec![1, 3], vec![3, 1]]));
}

#[test]
fn each_block_starts_with_an_empty_record() {
    let run = run(InsertDelete, &[], &lengths(2, 6), settle);
    assert_eq!((run.output, run.repicks), (vec![9; 6], vec![]));
}
