//! What holds on any network.

use std::hash::{DefaultHasher, Hash, Hasher};

use neap_denoise::{DecoderKind, FinishReason, Options};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::script::*;

/// Logits that depend erratically on everything that the position sees.
fn chaotic(tokens: &[u32], at: usize) -> Logits {
    std::array::from_fn(|token| {
        let mut hasher = DefaultHasher::new();
        (tokens, at, token).hash(&mut hasher);
        let scale = if token as u32 == END { 150.0 } else { 100.0 };
        (hasher.finish() % 1000) as f32 / scale
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn decoding_ends_with_ordinary_tokens(
        kind in prop::sample::select(&KINDS),
        prompt in prop::collection::vec(0..=MASK, 0..12),
        (block_length, gen_length, steps, budget) in (1..7usize, 1..14usize, 0..8usize, 0..4usize),
        (temperature, seed) in (prop::sample::select(&[0.0, 1.0f32]), any::<u64>()),
    ) {
        let options = Options {
            steps: (kind != DecoderKind::Edit).then_some(steps),
            max_post_steps: (kind != DecoderKind::Fill).then_some(budget),
            temperature: Some(temperature),
            seed: Some(seed),
            ..lengths(block_length, gen_length)
        };
        let run = run(kind, &prompt, &options, |pass, at| chaotic(pass.tokens, at));
        let first_special = if kind == DecoderKind::InsertDelete { DELETE } else { END };
        prop_assert!(run.output.iter().all(|&token| token < first_special));
        prop_assert!(run.output.len() <= gen_length);
        prop_assert_eq!(run.finish == Some(FinishReason::Length), run.output.len() == gen_length);
    }
}
