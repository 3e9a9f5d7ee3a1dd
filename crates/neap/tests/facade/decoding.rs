//! Decoding on a real backend, with networks whose logits are known.

use std::collections::BTreeSet;

use neap::{DecoderKind, FinishReason, LogitsRequest, Request};

use crate::models::*;

const DECODERS: [DecoderKind; 3] = [DecoderKind::Fill, DecoderKind::Edit, DecoderKind::InsertDelete];

/// Tokens 3, 4 and 5 have the probabilities 0.5, 0.3 and 0.2.
fn three_tokens() -> Tiny {
    Tiny::constant(|token| [0.5f32, 0.3, 0.2].get(token.wrapping_sub(3)).map_or(-40.0, |p| p.ln()))
}

#[test]
fn temperature_zero_takes_the_best_token_whatever_the_seed() {
    let model = Tiny::constant(|token| [1.0, 0.9].get(token).copied().unwrap_or(-40.0)).load();
    for seed in 0..100 {
        assert_eq!(model.generate(Request::new(ids(1)).gen_length(1).top_k(2).seed(seed)).unwrap().tokens, [0]);
    }
}

#[test]
fn the_mask_is_never_emitted_though_it_has_the_highest_logit() {
    let model = Tiny::constant(|token| if token == MASK as usize { 20.0 } else { -(token as f32) }).load();
    for (decoder, temperature) in DECODERS.into_iter().flat_map(|decoder| [(decoder, 0.0), (decoder, 1.0)]) {
        let request = Request::new(ids(3)).decoder(decoder).gen_length(33).temperature(temperature).seed(1);
        let answer = model.generate(request).unwrap();
        assert!(answer.tokens.len() == 33 && !answer.tokens.contains(&MASK));
    }
}

#[test]
fn flat_logits_give_exactly_the_length_limit() {
    let model = Tiny::constant(|_| 0.0).load();
    for (decoder, limit) in DECODERS.into_iter().flat_map(|decoder| [1, 5, 31, 33].map(|limit| (decoder, limit))) {
        let answer = model.generate(Request::new(ids(3)).decoder(decoder).gen_length(limit)).unwrap();
        assert_eq!((answer.tokens, answer.finish_reason), (vec![0; limit], FinishReason::Length));
    }
}

#[test]
fn the_answer_fills_what_the_context_leaves() {
    let model = three_tokens().builder().context(50).load().unwrap();
    assert_eq!((model.context(), model.generate(ids(9)).unwrap().tokens.len()), (50, 41));
}

#[test]
fn filters_narrow_the_draw_and_confidence_follows_the_decoder() {
    let model = three_tokens().load();
    let drawn = |request: Request| {
        let draft = model.stream(request.seed(1)).unwrap().step().unwrap().unwrap().draft;
        let candidates = draft.candidates.into_iter().flatten();
        Vec::from_iter(BTreeSet::from_iter(candidates.map(|pick| (pick.token, (pick.confidence * 1e3).round() as u32))))
    };
    let request = || Request::new(ids(0)).temperature(1.0);
    assert_eq!(drawn(request()), [(3, 500), (4, 300), (5, 200)]);
    assert_eq!(drawn(request().top_k(2)), [(3, 625), (4, 375)]);
    assert_eq!(drawn(request().top_p(0.6)), [(3, 625), (4, 375)]);
    assert_eq!(drawn(request().top_k(usize::MAX).top_p(1e-30)), [(3, 1000)]);
    assert_eq!(drawn(request().temperature(0.5).top_k(2)), [(3, 735), (4, 265)]);
    assert_eq!(drawn(request().temperature(1e-40)), [(3, 1000)]);
    assert_eq!(drawn(request().temperature(0.5).top_k(2).decoder(DecoderKind::InsertDelete)), [(3, 500), (4, 300)]);
}

#[test]
fn sampling_without_a_seed_varies_and_reports_the_seed_that_repeats_it() {
    let model = three_tokens().load();
    let request = Request::new(ids(0)).temperature(1.0).threshold(0.0).gen_length(96);
    let [first, second] = [(); 2].map(|()| model.generate(request.clone()).unwrap());
    assert_ne!(first.tokens, second.tokens);
    assert_eq!(model.generate(request.seed(first.seed)).unwrap().tokens, first.tokens);
}

#[test]
fn the_end_and_mask_ids_can_be_replaced() {
    let model = three_tokens().load();
    let answer = model.generate(Request::new(ids(3)).end_ids([3])).unwrap();
    assert_eq!((answer.tokens, answer.finish_reason), (vec![], FinishReason::Stop));
    let mut stream = model.stream(Request::new(ids(3)).mask_id(3).gen_length(2)).unwrap();
    assert_eq!(stream.step().unwrap().unwrap().draft.input[3..], [3; 29]);
    assert_eq!(stream.finish().unwrap().tokens, [4, 4]);
}

#[test]
fn padding_ids_are_never_drawn() {
    let model = toy();
    let request = Request::new("Hello").temperature(1e6).threshold(0.0).end_ids([]).gen_length(500).seed(1);
    let highest = model.generate(request).unwrap().tokens.into_iter().max().unwrap() as usize;
    assert!((700..model.tokenizer().unwrap().id_count()).contains(&highest), "{highest}");
}

#[test]
fn a_hand_stepped_block_shows_what_the_logits_say() {
    let model = Tiny::new(2).load();
    let mut sequence = ids(11);
    for update in model.stream(Request::new(ids(11)).block_length(4).gen_length(9).end_ids([])).unwrap() {
        let draft = update.unwrap().draft;
        let input = [&sequence[..draft.start], &draft.input].concat();
        let logits = model.logits(&[LogitsRequest { block_length: 4, ..LogitsRequest::new(input) }]).unwrap();
        for (row, pick) in logits[0].rows().skip(draft.start).zip(&draft.candidates) {
            let Some(pick) = pick else { continue };
            let best = row[..MASK as usize].iter().copied().fold(f32::MIN, f32::max);
            assert_eq!(row[pick.token as usize], best);
            assert!((pick.confidence - 1.0 / row.iter().map(|logit| (logit - best).exp()).sum::<f32>()).abs() < 1e-5);
        }
        sequence.truncate(draft.start);
        sequence.extend(draft.slots.iter().map(|slot| slot.token().unwrap_or(MASK)));
    }
    assert_eq!(sequence.len(), 20);
}
