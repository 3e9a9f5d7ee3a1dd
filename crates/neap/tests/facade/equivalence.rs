//! Caching, chunking and batching change no bit of any result.

use neap::{DecoderKind, Draft, LogitsRequest, Model, Request};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::models::*;

/// Each fixture, with block lengths that it takes.
const MODELS: [(&str, [usize; 2]); 5] =
    [("odd", [1, 5]), ("odd", [7, 40]), ("yarn", [4, 32]), ("mixed.gguf", [8, 3]), ("block-routed", [32, 64])];

/// Prompts are cut from two texts with a common start, so that they share prefixes of every length.
fn request(block_lengths: [usize; 2]) -> impl Strategy<Value = Request> {
    let kinds = prop::sample::select(&[DecoderKind::Fill, DecoderKind::Edit, DecoderKind::InsertDelete]);
    (kinds, 0..90usize, 0..120usize, 0..2usize, 1..10usize, 0..3usize, any::<Option<u64>>()).prop_map(
        move |(kind, length, fork, block, gen_length, budget, seed)| {
            let mut prompt = ids(length);
            prompt.iter_mut().skip(fork).for_each(|id| *id += 1);
            let request = Request::new(prompt).decoder(kind).block_length(block_lengths[block]).gen_length(gen_length);
            let request = match kind {
                DecoderKind::Fill => request.steps(3),
                DecoderKind::Edit => request.num_to_transfer(12).editing_threshold(0.1).max_post_steps(budget),
                DecoderKind::InsertDelete => request.steps(3).max_post_steps(budget).max_steps_per_block(6),
            };
            seed.into_iter()
                .fold(request.mask_id(MASK).end_ids([END]), |request, seed| request.temperature(0.8).seed(seed))
        },
    )
}

fn drafts_together(model: &Model, requests: &[Request]) -> Vec<Vec<Draft>> {
    let mut streams: Vec<_> = requests.iter().map(|request| model.stream(request.clone()).unwrap()).collect();
    let mut drafts = vec![Vec::new(); requests.len()];
    while streams.iter().any(|stream| stream.finish_reason().is_none()) {
        for (drafts, update) in drafts.iter_mut().zip(model.step_together(&mut Vec::from_iter(&mut streams))) {
            drafts.extend(update.unwrap().map(|update| update.draft));
        }
    }
    drafts
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn cached_chunked_and_batched_runs_equal_plain_ones(
        (name, waves) in prop::sample::select(&MODELS).prop_flat_map(|(name, blocks)| {
            (Just(name), prop::collection::vec(prop::collection::vec(request(blocks), 1..4), 2..4))
        }),
        chunk in 1..70usize,
        kept in prop::sample::select(&[64, 4096]),
    ) {
        let plain = fixture(name).prefill_chunk(usize::MAX).prefix_cache_tokens(0).load().unwrap();
        let model = fixture(name).prefill_chunk(chunk).prefix_cache_tokens(kept).threads(2).load().unwrap();
        for wave in waves {
            for (request, drafts) in wave.iter().zip(drafts_together(&model, &wave)) {
                let expected = plain.stream(request.clone()).unwrap().map(|update| update.unwrap().draft);
                prop_assert_eq!(drafts, expected.collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_step_over_the_cache_equals_one_that_runs_the_whole_sequence(
        (name, request) in prop::sample::select(&MODELS).prop_flat_map(|(name, blocks)| (Just(name), request(blocks))),
    ) {
        let model = fixture(name).load().unwrap();
        let stream = model.stream(request.temperature(0.0)).unwrap();
        let mut sequence = stream.prompt().to_vec();
        for update in stream {
            let draft = update.unwrap().draft;
            sequence.truncate(draft.start);
            let whole = LogitsRequest {
                block_length: draft.input.len(),
                scored: Some(draft.start..draft.start + draft.input.len()),
                ..LogitsRequest::new([&sequence[..], &draft.input].concat())
            };
            for (row, pick) in model.logits(&[whole]).unwrap()[0].rows().zip(&draft.candidates) {
                let Some(pick) = pick else { continue };
                let own = row[pick.token as usize];
                prop_assert!(row.iter().enumerate().all(|(id, &logit)| id == MASK as usize || logit <= own));
                let confidence = 1.0 / row.iter().map(|logit| (logit - own).exp()).sum::<f32>();
                prop_assert!((pick.confidence - confidence).abs() < 1e-5);
            }
            sequence.extend(draft.slots.iter().map(|slot| slot.token().unwrap_or(MASK)));
        }
    }
}

#[test]
fn logits_and_taps_in_a_batch_equal_those_alone() {
    let model = fixture("odd").load().unwrap();
    let requests = [
        LogitsRequest { taps: true, scored: Some(2..4), ..LogitsRequest::new(ids(5)) },
        LogitsRequest::new([]),
        LogitsRequest { taps: true, block_length: 5, ..LogitsRequest::new(ids(40)) },
        LogitsRequest::new(ids(33)),
    ];
    let together = model.logits(&requests).unwrap();
    let sizes = together.iter().map(|logits| (logits.rows().len(), logits.taps.is_empty()));
    assert_eq!(sizes.collect::<Vec<_>>(), [(2, false), (0, true), (40, false), (33, true)]);
    for (request, logits) in requests.into_iter().zip(together) {
        assert_eq!(model.logits(&[request]).unwrap(), [logits]);
    }
}

#[test]
fn the_callers_positions_and_visible_keys_are_used() {
    let model = Tiny::new(2).load();
    let logits = |request| model.logits(&[request]).unwrap().remove(0).values;
    let near = |a: &[f32], b: &[f32]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-3);
    let plain = logits(LogitsRequest::new(ids(6)));

    let causal = logits(LogitsRequest { visible: Some((1..=6).collect()), ..LogitsRequest::new(ids(6)) });
    assert_eq!(causal, logits(LogitsRequest { block_length: 1, ..LogitsRequest::new(ids(6)) }));
    assert!(!near(&causal, &plain));

    // Within one block only positions give the tokens an order.
    let backwards: Vec<_> = ids(6).into_iter().rev().collect();
    let reversed = logits(LogitsRequest { positions: Some((0..6).rev().collect()), ..LogitsRequest::new(&*backwards) });
    let first_row = &plain[..VOCABULARY];
    assert!(near(&reversed[5 * VOCABULARY..], first_row));
    assert!(!near(&logits(LogitsRequest::new(backwards))[5 * VOCABULARY..], first_row));
}
