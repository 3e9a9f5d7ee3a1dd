//! Passes that are shared, chunked or merged.

use neap_denoise::{DecoderKind, Options};
use neap_engine::Error;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::mock::*;

/// Prompts are cut from two texts with a common start, so that they share prefixes of every length.
pub fn request(block_lengths: [usize; 2]) -> impl Strategy<Value = (DecoderKind, Vec<u32>, Options)> {
    let kinds = prop::sample::select(&[DecoderKind::Fill, DecoderKind::Edit, DecoderKind::InsertDelete]);
    (kinds, 0..100u32, 0..100u32, 0..2usize, 1..12usize, 0..3usize, any::<Option<u64>>()).prop_map(
        move |(kind, length, fork, block, gen_length, budget, seed)| {
            let options = Options {
                threshold: Some(0.5),
                max_post_steps: (kind != DecoderKind::Fill).then_some(budget),
                temperature: seed.map(|_| 1.0),
                seed,
                ..lengths(block_lengths[block], gen_length)
            };
            (kind, (0..length).map(|at| at % 7 + u32::from(at > fork)).collect(), options)
        },
    )
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn cached_chunked_and_batched_runs_equal_plain_ones(
        waves in prop::sample::select(&[[1, 4], [5, 5], [32, 8], [40, 3]])
            .prop_flat_map(|blocks| prop::collection::vec(prop::collection::vec(request(blocks), 1..4), 1..5)),
        chunk in 0..70usize,
        kept in prop::sample::select(&[0, 32, 200, 1000]),
    ) {
        let engine = engine(chunk, kept);
        for wave in waves {
            let start = |(kind, prompt, options): &(_, Vec<_>, _)| engine.start(*kind, prompt, options, ids()).unwrap();
            let mut generations: Vec<_> = wave.iter().map(start).collect();
            let mut drafts = vec![Vec::new(); wave.len()];
            while generations.iter().any(|generation| generation.finish_reason().is_none()) {
                let steps = engine.advance(&mut generations.iter_mut().collect::<Vec<_>>());
                for (drafts, step) in drafts.iter_mut().zip(steps) {
                    drafts.extend(step.unwrap().map(|step| step.draft));
                }
            }
            for ((kind, prompt, options), drafts) in wave.iter().zip(drafts) {
                prop_assert_eq!(drafts, plain(*kind, prompt, options));
            }
            prop_assert_eq!(engine.memory().cache_running, 0);
        }
    }
}

#[test]
fn a_step_runs_and_scores_only_the_rows_that_it_must() {
    let engine = engine(8, 0);
    let rows = |kind, options: Options| {
        let steps = finish(&mut engine.start(kind, &[1; 14], &options, ids()).unwrap());
        let rows = steps.iter().map(|step| step.stats).map(|s| [s.prefill_rows, s.commit_rows, s.rows, s.scored_rows]);
        rows.collect::<Vec<_>>()
    };
    // Of the prompt's 12 whole rows, 8 are a chunk of their own.
    let filled = rows(DecoderKind::Fill, Options { threshold: Some(1.0), steps: Some(2), ..lengths(4, 6) });
    assert_eq!(filled, [[4, 0, 8, 2], [0, 4, 8, 4], [0, 0, 4, 2]]);
    let never_edits = Options { editing_threshold: Some(1.0), num_to_transfer: Some(4), ..lengths(4, 6) };
    assert_eq!(rows(DecoderKind::Edit, never_edits), [[4, 0, 8, 2], [0, 0, 4, 2], [0, 0, 4, 4], [0, 0, 4, 4]]);
}

#[test]
fn a_long_prompt_does_not_stall_a_running_generation() {
    let engine = engine(16, 0);
    let (mut long, mut running) = (start(&engine, &[1; 100], 4, 4), start(&engine, &[2], 4, 40));
    for _ in 0..3 {
        let steps = engine.advance(&mut [&mut long, &mut running]);
        assert_eq!(steps[0], Ok(None));
        let stats = steps[1].clone().unwrap().unwrap().stats;
        assert_eq!(stats.batch_rows, 16 + stats.rows);
    }
}

#[test]
fn a_fault_of_one_request_spares_the_others() {
    let engine = engine(512, 1000);
    let mut poisoned = start(&engine, &[POISON; 9], 4, 4);
    let mut too_big = start(&engine, &[1; 32 * MAX_PAGES], 4, 4);
    let mut sound = start(&engine, &[1; 9], 4, 4);
    let mut steps = engine.advance(&mut [&mut poisoned, &mut too_big, &mut sound]);
    assert_eq!(steps[0], Err(neap_denoise::Error::NotFinite { position: 9 }.into()));
    assert!(matches!(steps[1], Err(Error::Backend(neap_ir::Error::OutOfMemory(_)))));
    assert_eq!(poisoned.step(), steps[0], "a failed generation stays failed");

    let steps = [vec![steps.remove(2).unwrap().unwrap()], finish(&mut sound)].concat();
    let drafts: Vec<_> = steps.into_iter().map(|step| step.draft).collect();
    assert_eq!(drafts, plain(DecoderKind::Fill, &[1; 9], &lengths(4, 4)));
}

#[test]
fn a_generation_of_another_engine_is_refused() {
    let mut foreign = start(&engine(512, 0), &[1], 4, 4);
    assert!(matches!(engine(512, 0).advance(&mut [&mut foreign])[0], Err(Error::Request(_))));
}

#[test]
fn a_step_over_a_prefilled_prefix_picks_what_a_generation_would() {
    let engine = engine(8, 1000);
    let mut prefilled = engine.prefill(&[1; 20], 4).unwrap();
    prefilled.step(&[3; 4], 1).unwrap();
    let picks = prefilled.step(&[1, 1, ids().mask, ids().mask], 2).unwrap();
    let expected = plain(DecoderKind::Fill, &[1; 22], &lengths(4, 2)).remove(0).candidates;
    assert_eq!(picks.into_iter().map(Some).collect::<Vec<_>>(), expected[2..]);
    assert!(engine.prefill(&[1; 21], 4).unwrap_err().to_string().contains("whole blocks of 4"));
    assert!(prefilled.step(&[1; 4], 5).is_err());
}
