//! Each fault is an error that names its cause, and the model stays usable.

use std::fmt::Debug;

use neap::{Builder, DecoderKind, Device, LogitsRequest, Message, Preset, Prompt, Request};

use crate::models::*;

#[track_caller]
fn assert_names(result: neap::Result<impl Debug>, causes: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message:?} doesn't name all of {causes:?}");
}

#[test]
fn a_token_id_out_of_range() {
    let model = Tiny::new(1).load();
    assert_names(model.stream(vec![1, 48]), &["token id 48", "has 48 ids"]);
    assert_names(model.stream(Request::new(ids(2)).mask_id(u32::MAX)), &["mask id 4294967295"]);
    assert_names(model.stream(Request::new(ids(2)).end_ids([1, 50])), &["end id 50"]);
    assert_names(model.logits(&[LogitsRequest::new([49])]), &["token id 49"]);
    assert_names(model.prefill(&[49; 32], 32), &["token id 49"]);
    assert!(model.generate(Request::new(ids(2)).gen_length(1)).is_ok());
}

#[test]
fn a_prompt_longer_than_the_context() {
    let model = Builder::from_path(toy_path()).context(64).load().unwrap();
    assert_names(model.stream(ids(65)), &["65", "64"]);
    assert_names(model.stream(ids(64)), &["no room", "64"]);
    assert_names(model.stream("word ".repeat(100)), &["context of 64"]);
    assert_names(model.stream(Request::new(ids(60)).gen_length(5)), &["60", "gen_length of 5", "64"]);
    assert_names(model.stream(Request::new(ids(60)).gen_length(usize::MAX)), &["gen_length", "64"]);
    assert_names(model.logits(&[LogitsRequest::new(ids(65))]), &["65", "64"]);
    assert_names(model.prefill(&ids(64), 32), &["96", "64"]);
}

#[test]
fn a_block_length_that_the_router_cannot_take() {
    let model = fixture("block-routed").load().unwrap();
    for decoder in [DecoderKind::Fill, DecoderKind::InsertDelete] {
        let request = Request::new(ids(2)).decoder(decoder).block_length(48);
        assert_names(model.stream(request), &["block_length is 48", "multiple of 32"]);
    }
    assert_names(model.logits(&[LogitsRequest { block_length: 8, ..LogitsRequest::new(ids(8)) }]), &["multiple of 32"]);
}

#[test]
fn an_option_out_of_range_or_without_effect() {
    let model = toy();
    let request = || Request::new("Hello");
    assert_names(model.stream(request().threshold(2.0)), &["threshold is 2", "from 0 to 1"]);
    assert_names(model.stream(request().temperature(f32::NAN)), &["temperature is NaN"]);
    assert_names(model.stream(request().top_p(0.0)), &["top_p is 0"]);
    assert_names(model.stream(request().gen_length(0)), &["gen_length is 0"]);
    assert_names(model.stream(request().block_length(0)), &["block_length is 0"]);
    assert_names(model.stream(request().block_length(usize::MAX)), &["block_length", "4096"]);
    assert_names(model.stream(request().preset(Preset::Speed)), &["preset", "2.0", "2.1"]);
    assert_names(model.stream(request().stop("")), &["stop string", "empty"]);
}

#[test]
fn text_for_a_model_that_cannot_read_it() {
    let model = Tiny::new(1).load();
    assert_names(model.stream("Hello"), &["no tokenizer", "ids"]);
    assert_names(model.stream(Prompt::Completion("Hello".into())), &["no tokenizer"]);
    assert_names(model.stream(Request::new(ids(2)).stop("x")), &["no tokenizer", "stop string"]);
    assert_names(toy().stream(vec![Message::new("narrator", "Hello")]), &["unknown role: narrator"]);
    assert_names(toy().stream(Vec::<Message>::new()), &["no messages"]);
}

#[test]
fn a_model_that_names_no_mask_token() {
    let mut tiny = Tiny::new(1);
    tiny.config["mask_token_id"].take();
    let model = tiny.load();
    assert_names(model.stream(ids(2)), &["mask_token_id"]);
    assert!(model.generate(Request::new(ids(2)).mask_id(MASK).end_ids([END]).gen_length(1)).is_ok());
}

#[test]
fn rows_that_do_not_fit_their_sequence() {
    let model = Tiny::new(1).load();
    let refused = |request, cause| assert_names(model.logits(&[request]), &[cause]);
    let three = || LogitsRequest::new(ids(3));
    refused(LogitsRequest { positions: Some(vec![0]), ..three() }, "positions has 1 entries for 3 tokens");
    refused(LogitsRequest { visible: Some(vec![1, 2, 4]), ..three() }, "from 1 to 3");
    refused(LogitsRequest { visible: Some(vec![0, 2, 3]), ..three() }, "from 1 to 3");
    refused(LogitsRequest { scored: Some(2..4), ..three() }, "2..4");
    refused(LogitsRequest { block_length: 0, ..three() }, "block_length is 0");
}

#[test]
fn a_builder_setting_out_of_range() {
    let builder = || Tiny::new(1).builder();
    assert_names(builder().context(0).load(), &["context is 0"]);
    assert_names(builder().context(usize::MAX).load(), &["context", "16777216"]);
    assert_names(builder().threads(0).load(), &["thread", "0"]);
    assert_names(builder().threads(usize::MAX).load(), &["thread", "18446744073709551615"]);
    assert_names(builder().prefill_chunk(0).load(), &["prefill_chunk is 0"]);
    assert_names(builder().max_layers(0).load(), &["layers"]);
    assert_names("tpu".parse::<Device>(), &["tpu", "cpu"]);
    assert_names(Builder::from_path("no/such/model").load(), &["no/such/model"]);
}
