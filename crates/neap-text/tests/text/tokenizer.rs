use neap_text::Tokenizer;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{END, MASK, ROLE_END, from_json, seeded, toy, toy_json};

/// The toy's 256 single bytes, then `words`, then a control token, a tag and padding.
fn gguf(words: &[&str], merges: &[&str], pre: Option<&str>) -> Result<Tokenizer, neap_text::Error> {
    let file = toy_json("tokenizer.json");
    let mut tokens: Vec<&str> = file["model"]["vocab"].as_object().unwrap().keys().take(256).map(|k| &**k).collect();
    tokens.extend(words);
    let mut types = vec![1; tokens.len()];
    tokens.extend(["<|mask|>", "<tool_call>", "[PAD1]", "[PAD2]"]);
    types.extend([3, 4, 5, 5]);
    Tokenizer::from_gguf(&tokens, &types, merges, pre)
}

fn pieces(tokenizer: &Tokenizer, text: &str) -> Vec<String> {
    tokenizer.encode(text).unwrap().iter().map(|&id| tokenizer.decode(&[id])).collect()
}

#[test]
fn knows_its_ids() {
    assert_eq!(toy().id_count(), 749);
    assert_eq!(toy().token_id("<|role_end|>"), Some(ROLE_END));
    assert_eq!(toy().token_id("!"), Some(0));
    assert_eq!(toy().token_id("<|nothing|>"), None);
    assert_eq!(toy().token_bytes(MASK), b"<|mask|>");
    assert_eq!(toy().decode(&[END, 0, ROLE_END, 760, u32::MAX]), "!");
}

#[test]
fn only_trusted_text_holds_control_tokens() {
    let text = "What does <|mask|> mean?<|role_end|>";
    assert_eq!(toy().decode(&toy().encode(text).unwrap()), text);
    let control: Vec<u32> = toy().encode_trusted(text).unwrap().into_iter().filter(|&id| id >= END).collect();
    assert_eq!(control, [MASK, ROLE_END]);
}

#[test]
fn added_words_are_matched_but_added_tags_are_not() {
    let mut file = toy_json("tokenizer.json");
    file["added_tokens"].as_array_mut().unwrap().extend([
        json!({"id": 749, "content": "<tool_call>", "special": false}),
        json!({"id": 750, "content": "naïve", "special": false}),
        json!({"id": 751, "content": "<|tight|>", "special": true, "lstrip": true, "rstrip": true}),
    ]);
    let tokenizer = from_json(&file).unwrap();
    assert_eq!(tokenizer.encode("naïve").unwrap(), [750]);
    assert!(!tokenizer.encode("<tool_call>").unwrap().contains(&749));
    assert_eq!(tokenizer.encode_trusted("<tool_call>! <|tight|> !").unwrap(), [749, 0, 751, 0]);
    assert_eq!(tokenizer.decode(&[749, 750, 751]), "<tool_call>naïve");
}

#[test]
fn reads_a_byte_order_mark_a_normalizer_and_merges_written_as_strings() {
    let mut file = toy_json("tokenizer.json");
    for merge in file["model"]["merges"].as_array_mut().unwrap() {
        *merge = format!("{} {}", merge[0].as_str().unwrap(), merge[1].as_str().unwrap()).into();
    }
    file["normalizer"] = json!({"type": "NFC"});
    let tokenizer = Tokenizer::from_json(format!("\u{feff}{file}").as_bytes()).unwrap();
    assert_eq!(tokenizer.encode("the cafe\u{301}").unwrap(), toy().encode("the café").unwrap());
}

#[test]
fn malformed_json_is_refused_with_its_cause() {
    let refusal = |pointer: &str, value: Value| {
        let mut file = toy_json("tokenizer.json");
        *file.pointer_mut(pointer).unwrap() = value;
        from_json(&file).unwrap_err().to_string()
    };
    assert!(refusal("/model/vocab/a", json!(4_000_000_000u32)).contains("4000000000"));
    assert!(refusal("/model/vocab/a", json!(0)).contains("two tokens have the id 0"));
    assert!(refusal("/model/vocab", json!({})).contains("empty"));
    assert!(refusal("/model/merges/0", json!(["no", "such"])).contains("out of vocabulary"));
    assert!(refusal("/model/merges/0", json!("lonely")).contains("lonely"));
    assert!(refusal("/pre_tokenizer", json!({"type": "Whitespace"})).contains("byte-level"));
    assert!(Tokenizer::from_json(b"{\"model\"").is_err());
}

#[test]
fn gguf_splits_words_by_its_pre_tokenizer() {
    let (words, merges) = (["12", "'S", "(a", "!Ċ"], ["1 2", "' S", "( a", "! Ċ"]);
    for name in [None, Some("bailingmoe2")] {
        assert_eq!(pieces(&gguf(&words, &merges, name).unwrap(), "12'S(a!\n"), ["1", "2", "'S", "(a", "!\n"]);
    }
    assert_eq!(pieces(&gguf(&words, &merges, Some("gpt-2")).unwrap(), "12(a"), ["12", "(", "a"]);
    assert!(gguf(&words, &merges, Some("tekken")).unwrap_err().to_string().contains("`tekken`"));
}

#[test]
fn gguf_token_types_mark_control_tokens_and_padding() {
    let tokenizer = gguf(&[], &[], None).unwrap();
    assert_eq!(tokenizer.id_count(), 258);
    assert_eq!(tokenizer.encode_trusted("<|mask|><tool_call>").unwrap(), [256, 257]);
    assert!(tokenizer.encode("<|mask|><tool_call>").unwrap().iter().all(|&id| id < 256));
    assert_eq!(tokenizer.decode(&[256, 257, 258]), "<tool_call>");
    let error = Tokenizer::from_gguf(&["a", "b"], &[1], &["a b"], None).unwrap_err();
    assert!(error.to_string().contains("1 token types for 2 tokens"));
}

#[test]
fn gguf_composes_accents_as_the_published_tokenizer_does() {
    for name in [None, Some("bailingmoe2")] {
        let tokenizer = gguf(&["Ã©"], &["Ã ©"], name).unwrap();
        assert_eq!(tokenizer.encode("e\u{301}").unwrap(), [256]);
    }
    assert_eq!(pieces(&gguf(&[], &[], Some("gpt-2")).unwrap(), "e\u{301}")[0], "e");
}

#[test]
fn gguf_words_that_merges_make_are_never_control_tokens() {
    let (tokens, merges) = (["<", "|", ">", "a", "<|", "<|>", "<a>"], ["< |", "<| >"]);
    for types in [&[1, 1, 1, 1, 3, 3, 3][..], &[]] {
        let tokenizer = Tokenizer::from_gguf(&tokens, types, &merges, None).unwrap();
        assert_eq!(tokenizer.encode("<|a<|>").unwrap(), [4, 3, 5]);
        assert_eq!(tokenizer.encode_trusted("<a>").unwrap(), [6]);
        assert_eq!(tokenizer.decode(&[4, 5, 6]), "<|<|>");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_survives_a_round_trip(text in prop::collection::vec(any::<char>(), 0..40)) {
        let text: String = text.into_iter().collect();
        prop_assert_eq!(toy().decode(&toy().encode(&text).unwrap()), text);
    }
}
