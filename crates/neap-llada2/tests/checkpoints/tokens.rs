use neap_llada2::{SpecialTokens, Vocabulary};
use serde_json::json;

use crate::{Files, assert_refused};

const SETTINGS: &str = "tokenizer_config.json";

fn special(files: Files) -> neap_llada2::Result<SpecialTokens> {
    files.open().unwrap().special_tokens()
}

#[test]
fn each_id_comes_from_the_first_file_that_has_it() {
    let toy = SpecialTokens { mask: 745, ends: vec![744], role_end: Some(746), delete: None, split: None };
    assert_eq!(special(Files::of("toy")).unwrap(), toy);

    let objects = Files::of("toy").set(SETTINGS, json!({"mask_token": {"content": "<|mask|>"}, "eos_token": "!"}));
    assert_eq!(special(objects).unwrap(), SpecialTokens { ends: vec![0], ..toy.clone() });

    let config = || Files::of("toy").config(json!({"mask_token_id": 1, "eos_token_id": 2}));
    assert_eq!(special(config()).unwrap(), SpecialTokens { mask: 1, ends: vec![2], ..toy.clone() });

    let generation = config().set("generation_config.json", json!({"mask_token_id": null, "eos_token_id": [3, 4]}));
    assert_eq!(special(generation).unwrap(), SpecialTokens { mask: 1, ends: vec![3, 4], ..toy });
}

#[test]
fn the_published_vocabulary_has_known_ids() {
    let unnamed = || Files::of("yarn").config(json!({"mask_token_id": null, "eos_token_id": null}));
    let (role_end, delete, split) = (Some(156_900), Some(156_930), Some(156_931));
    let published = SpecialTokens { mask: 156_895, ends: vec![156_892], role_end, delete, split };
    assert_eq!(special(unnamed().config(json!({"vocab_size": 157_184}))).unwrap(), published);
    assert_refused(special(unnamed()), &["mask_token_id", "config.json"]);
    assert_refused(special(unnamed().config(json!({"mask_token_id": 1}))), &["eos_token_id"]);
}

#[test]
fn bad_ids_are_named() {
    let generation = Files::of("toy").set("generation_config.json", json!({"eos_token_id": [1, 768]}));
    assert_refused(special(generation), &["generation_config.json", "eos_token_id", "768"]);
    assert_refused(special(Files::of("toy").set(SETTINGS, json!({"mask_token": "[M]"}))), &[SETTINGS, "[M]"]);
    assert_refused(special(Files::of("toy").config(json!({"vocab_size": 745}))), &["745", "vocabulary"]);
}

#[test]
fn the_template_is_found_in_each_form() {
    let template = |files: Files| files.open().unwrap().tokenizer().map(|data| data.unwrap().chat_template);
    let set = |value| Files::of("toy").set(SETTINGS, json!({"chat_template": value}));
    let named = |name| json!({"name": name, "template": format!("for {name}")});
    assert_eq!(template(set(json!("inline"))).unwrap().unwrap(), "inline");
    assert_eq!(template(set(json!(null))).unwrap(), None);
    assert_eq!(template(set(json!([named("tool_use"), named("default")]))).unwrap().unwrap(), "for default");
    assert_eq!(template(set(json!([named("only")]))).unwrap().unwrap(), "for only");
    assert_refused(template(set(json!([named("a"), named("b")]))), &[SETTINGS, "default"]);
    assert_eq!(template(Files::of("toy").with("chat_template.jinja", "\u{feff}a\r\nb")).unwrap().unwrap(), "a\nb");
}

#[test]
fn the_tokenizer_is_handed_over_as_it_is() {
    let json = Files::of("toy").0["tokenizer.json"].clone();
    let marked = Files::of("toy").with("tokenizer.json", ["\u{feff}".as_bytes(), &json].concat());
    let data = marked.open().unwrap().tokenizer().unwrap().unwrap();
    assert_eq!(data.vocabulary, Vocabulary::Json(json.into()));
    assert_eq!(data.special_tokens["eos_token"], "<|endoftext|>");
    assert_eq!(Files::of("yarn").open().unwrap().tokenizer().unwrap(), None);
}
