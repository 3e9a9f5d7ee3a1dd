//! What holds for all three decoders.

use neap_denoise::{Candidate, Confidence, DecoderKind, Error, FinishReason, Options, PickRule};

use crate::script::*;

#[test]
fn temperature_zero_takes_the_best_token_whatever_the_seed_and_filters() {
    let mut logits = [-30.0; VOCABULARY];
    (logits[3], logits[4]) = (1.0, 0.9);
    for (kind, seed) in KINDS.into_iter().flat_map(|kind| (0..100).map(move |seed| (kind, seed))) {
        let options = Options { seed: Some(seed), top_k: Some(2), top_p: Some(0.9), ..lengths(4, 3) };
        let run = run(kind, &[1], &options, |_, _| logits);
        assert_eq!(run.output, [3; 3]);
        assert!(run.scores.concat().iter().all(|score| score.rule == PickRule::ARGMAX));
    }
}

#[test]
fn a_network_that_prefers_the_mask_still_ends() {
    for kind in KINDS {
        let run = run(kind, &[1], &lengths(32, 40), |_, _| likely(&[(MASK, 0.9), (2, 0.05)]));
        assert_eq!(run.output, [2; 40]);
    }
}

#[test]
fn flat_logits_give_exactly_the_length_limit() {
    for kind in KINDS {
        for limit in [1, 5, 31, 33] {
            let run = run(kind, &[1, 2, 3], &lengths(32, limit), |_, _| [0.0; VOCABULARY]);
            assert_eq!((run.output, run.finish), (vec![0; limit], Some(FinishReason::Length)));
        }
    }
}

#[test]
fn an_end_token_counts_only_inside_the_limit() {
    for kind in KINDS {
        for (end_at, tokens, reason) in [(0, 0, "stop"), (8, 8, "stop"), (9, 9, "stop"), (10, 10, "length")] {
            let run = run(kind, &[1, 2], &lengths(32, 10), |_, at| sure(if at == 2 + end_at { END } else { 5 }));
            assert_eq!((run.output, run.finish.unwrap().to_string()), (vec![5; tokens], reason.to_owned()));
        }
    }
}

#[test]
fn special_ids_in_the_prompt_stay_and_are_never_scored() {
    let prompt = [1, 2, 3, 4, 5, 6, 7, 8, MASK, DELETE, SPLIT, END];
    for kind in KINDS {
        let run = run(kind, &prompt, &lengths(8, 4), |_, _| likely(&[(5, 0.4)]));
        assert_eq!(run.output, [5; 4]);
        assert!(run.inputs().iter().all(|input| input.starts_with(&prompt[8..])));
        assert!(run.scores.concat().iter().all(|score| score.position >= prompt.len()));
    }
}

#[test]
fn a_prompt_that_ends_in_the_end_token_still_generates() {
    for kind in KINDS {
        for (length, first_start) in [(31, 0), (32, 32), (33, 32)] {
            let run = run(kind, &vec![END; length], &lengths(32, 6), |_, _| sure(5));
            assert_eq!((run.output, run.drafts[0].start), (vec![5; 6], first_start));
        }
    }
}

#[test]
fn each_decoder_samples_by_its_own_rule() {
    let options = Options { temperature: Some(0.5), top_k: Some(3), top_p: Some(0.9), ..lengths(2, 2) };
    let second_step = |kind| {
        let scores = run(kind, &[], &options, |_, at| likely(&[(1, 0.4 - 0.1 * at as f32)])).scores.remove(1);
        scores.iter().map(|score| (score.rule.temperature, score.rule.top_k, score.rule.confidence)).collect::<Vec<_>>()
    };
    assert_eq!(second_step(DecoderKind::Fill), [(0.5, 3, Confidence::Filtered)]);
    assert_eq!(second_step(DecoderKind::Edit), [(0.5, 3, Confidence::Filtered); 2]);
    let reshaping = second_step(DecoderKind::InsertDelete);
    assert!(reshaping.contains(&(0.0, 0, Confidence::Plain)), "an edit takes the argmax");
    assert!(reshaping.contains(&(0.5, 3, Confidence::Plain)), "a fill is drawn");
}

#[test]
fn random_numbers_are_uniform_and_follow_the_seed() {
    let draws = |seed| {
        let options = Options { temperature: Some(1.0), seed: Some(seed), ..lengths(32, 256) };
        let run = run(DecoderKind::Fill, &[], &options, |_, _| likely(&[(END, 1e-9)]));
        run.scores.concat().iter().map(|score| score.rule.uniform).collect::<Vec<_>>()
    };
    let first = draws(1);
    assert_eq!(first, draws(1));
    assert_ne!(first, draws(2));
    for tenth in 0..10 {
        let share = first.iter().filter(|&&draw| (draw * 10.0) as usize == tenth).count() as f32 / first.len() as f32;
        assert!((0.08..0.12).contains(&share), "{share} of the draws are in tenth {tenth}");
    }
}

#[test]
fn bad_candidates_are_refused_and_change_nothing() {
    let mut decoder = start(DecoderKind::Fill, &[1], &lengths(2, 1)).unwrap();
    let pick = |token, confidence| [Candidate { token, confidence }];
    assert_eq!(decoder.tell(&[]), Err(Error::CandidateCount { asked: 1, given: 0 }));
    assert_eq!(decoder.tell(&pick(MASK, 1.0)), Err(Error::BannedCandidate { position: 1, token: MASK }));
    assert_eq!(decoder.tell(&pick(2, f32::NAN)), Err(Error::NotFinite { position: 1 }));
    assert!(decoder.tell(&pick(2, 0.5)).unwrap().unwrap().block_done);
    assert_eq!(decoder.output(), [2]);
    assert_eq!(decoder.tell(&pick(2, 0.5)), Err(Error::Finished));
}
