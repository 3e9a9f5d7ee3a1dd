//! The 2.1 decoder.

use neap_denoise::{DecoderKind::Edit, Options, Preset};

use crate::script::*;

#[test]
fn a_token_that_flips_for_ever_stops_at_the_budget() {
    for (budget, last) in [(0, 1), (1, 2), (16, 1)] {
        let options = Options { max_post_steps: Some(budget), ..lengths(2, 2) };
        let run = run(Edit, &[], &options, |pass, at| sure(if at == 0 && pass.tokens[0] == 1 { 2 } else { 1 }));
        assert_eq!((run.drafts.len(), run.output), (1 + budget, vec![last, 1]));
    }
}

#[test]
fn a_step_fills_and_edits_at_once_and_nothing_is_final_before_the_block() {
    let network = |step, at| match (step, at) {
        (0, 0) => sure(1),
        (_, 0) => sure(2),
        _ => likely(&[(3, 0.5)]),
    };
    let run = run(Edit, &[], &lengths(2, 2), |pass, at| network(pass.step, at));
    assert_eq!(run.inputs(), [[MASK, MASK], [1, MASK], [2, 3]]);
    assert_eq!((run.drafts[1].filled, run.drafts[1].edited), (1, 1));
    assert_eq!(run.released, [0, 0, 2]);
}

#[test]
fn an_end_token_can_be_edited_away() {
    let run = run(Edit, &[], &lengths(2, 4), |pass, _| sure(if pass.step == 0 { END } else { 1 }));
    assert_eq!(run.output, [1; 4]);
}

#[test]
fn the_commit_is_skipped_only_when_the_last_pass_changed_nothing() {
    let run_from =
        |budget| run(Edit, &[], &Options { max_post_steps: Some(budget), ..lengths(2, 4) }, |_, _| sure(1)).run_from;
    assert_eq!(run_from(16), [0, 0, 2, 2]);
    assert_eq!(run_from(0), [0, 0]);
}

#[test]
fn num_to_transfer_is_the_fewest_fills() {
    let run = run(Edit, &[], &Options { num_to_transfer: Some(3), ..lengths(8, 8) }, |_, _| likely(&[(1, 0.5)]));
    assert_eq!(run.filled(), [3, 3, 2, 0]);
}

#[test]
fn presets_set_both_thresholds_unless_one_is_given() {
    let network = |step, at: usize| match step {
        0 => likely(&[(1, [0.96, 0.8, 0.6, 0.4][at])]),
        _ => likely(&[(2, [0.6, 0.4, 0.4, 0.4][at])]),
    };
    let effect = |preset, threshold| {
        let run = run(Edit, &[], &Options { preset, threshold, ..lengths(4, 4) }, |pass, at| network(pass.step, at));
        (run.drafts[0].filled, run.drafts[1].edited)
    };
    assert_eq!(effect(None, None), (1, 0));
    assert_eq!(effect(Some(Preset::Quality), None), (2, 1));
    assert_eq!(effect(Some(Preset::Speed), None), (3, 3));
    assert_eq!(effect(Some(Preset::Speed), Some(0.1)), (4, 4));
}
