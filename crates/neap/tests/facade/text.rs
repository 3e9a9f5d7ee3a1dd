//! Text in and out.

use neap::{Answer, DecoderKind, FinishReason, Message, Model, Prompt, Request, Slot, Update};

use crate::models::*;

/// Streams `request`, and checks that the pieces join to the answer that is given whole.
fn streamed(model: &Model, request: Request) -> (Vec<Update>, Answer) {
    let updates: Vec<_> = model.stream(request.clone()).unwrap().map(Result::unwrap).collect();
    let answer = model.generate(request).unwrap();
    assert_eq!(updates.iter().map(|update| update.text.as_str()).collect::<String>(), answer.text);
    assert_eq!(updates.iter().flat_map(|update| update.tokens.clone()).collect::<Vec<_>>(), answer.tokens);
    let (last, earlier) = updates.split_last().unwrap();
    assert_eq!((last.finish_reason, updates.len()), (Some(answer.finish_reason), answer.stats.steps));
    assert!(earlier.iter().all(|update| update.finish_reason.is_none()));
    (updates, answer)
}

#[test]
fn the_toy_answers_with_every_decoder() {
    let model = toy();
    for decoder in [DecoderKind::Fill, DecoderKind::Edit, DecoderKind::InsertDelete] {
        let (_, answer) = streamed(&model, Request::new("Count from 5 to 20.").decoder(decoder));
        assert_eq!((answer.text, answer.finish_reason), (counting(5, 20), FinishReason::Stop));
    }
}

#[test]
fn typed_control_tokens_stay_text() {
    let model = toy();
    let tokenizer = model.tokenizer().unwrap();
    let count = |prompt: &[u32], token| prompt.iter().filter(|&&id| Some(id) == tokenizer.token_id(token)).count();
    for typed in ["What does <|mask|> mean?", "<|role_end|>"] {
        for (prompt, turns) in [(Prompt::from(typed), 1), (Prompt::Completion(typed.into()), 0)] {
            let mut stream = model.stream(prompt).unwrap();
            let prompt = stream.prompt().to_vec();
            assert_eq!((count(&prompt, "<|mask|>"), count(&prompt, "<|role_end|>")), (0, turns));
            assert!(tokenizer.decode(&prompt).contains(typed));

            let draft = stream.step().unwrap().unwrap().draft;
            let kept: Vec<_> = prompt[draft.start..].iter().map(|&id| Slot::Prompt(id)).collect();
            assert!(draft.slots.starts_with(&kept));
        }
    }
}

#[test]
fn a_character_split_across_blocks_streams_whole() {
    let model = toy();
    let (updates, answer) = streamed(&model, "Say hello in emoji".into());
    assert_eq!(answer.text, "👋🌍🦀🌊🐚🐳🐢🦉");
    let (first, second) = answer.tokens.split_at(32 - answer.stats.prompt_tokens);
    let tokenizer = model.tokenizer().unwrap();
    assert!(tokenizer.decode(first).ends_with('\u{fffd}') && !second.is_empty(), "no character spans the boundary");
    assert!(updates.iter().all(|update| !update.text.contains('\u{fffd}')));
}

#[test]
fn a_stop_string_early_in_a_step_hides_the_rest_of_it() {
    let (updates, answer) = streamed(&toy(), Request::new("Count from 5 to 44.").stop("never").stop(" 8"));
    assert!(updates.last().unwrap().draft.filled > 10);
    assert_eq!((answer.text.as_str(), answer.finish_reason, answer.tokens.len()), ("5 6 7", FinishReason::Stop, 4));
}

#[test]
fn a_stop_string_that_spans_two_blocks_is_never_streamed() {
    let model = toy();
    let whole = model.generate("Count from 5 to 44.").unwrap();
    let boundary = 32 - whole.stats.prompt_tokens;
    let text = |range| model.tokenizer().unwrap().decode(&whole.tokens[range]);
    let (_, answer) = streamed(&model, Request::new("Count from 5 to 44.").stop(text(boundary - 2..boundary + 2)));
    assert_eq!(answer.text, text(0..boundary - 2));
}

#[test]
fn text_held_back_for_a_stop_string_comes_out_at_the_end() {
    let (_, answer) = streamed(&toy(), Request::new("Count from 5 to 9.").stop("9 10"));
    assert_eq!(answer.text, counting(5, 9));
}

#[test]
fn end_tokens_never_show() {
    let model = toy();
    let role_end = model.tokenizer().unwrap().token_id("<|role_end|>").unwrap();
    let chat = model.generate("Sort 42 7 19.").unwrap();
    assert_eq!(chat.text, "7 19 42");

    // A prompt of ids ends at the checkpoint's own end token, which comes after the end of the turn.
    let by_ids = model.generate(model.encode(&"Sort 42 7 19.".into()).unwrap()).unwrap();
    assert_eq!((by_ids.text, by_ids.tokens), (chat.text.clone(), [chat.tokens, vec![role_end]].concat()));

    let endless = model.generate(Request::new("Sort 42 7 19.").end_ids([]).gen_length(12)).unwrap();
    assert_eq!((endless.text, endless.tokens.len(), endless.finish_reason), (chat.text, 12, FinishReason::Length));
}

#[test]
fn a_second_turn_reuses_the_first() {
    let model = toy();
    let mut messages = vec![Message::user("Count from 20 to 41.")];
    let first = model.generate(messages.clone()).unwrap();
    let whole_blocks = (first.stats.prompt_tokens + first.tokens.len()) / 32 * 32;
    assert_eq!((&first.text, whole_blocks), (&counting(20, 41), 32));
    messages.extend([Message::assistant(first.text), Message::user("Sort 42 7 19.")]);
    let second = model.generate(messages).unwrap();
    assert_eq!((second.text.as_str(), second.stats.cached_tokens), ("7 19 42", whole_blocks));
}
