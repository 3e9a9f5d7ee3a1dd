//! The ways to load a model.

use std::fs;

use neap::{Builder, Checkpoint, DecoderKind, Device, LogitsRequest, Mix, Model, Precision, Prompt, QuantizeOptions};

use crate::models::*;

/// The toy's files, with one of them replaced or left out.
fn toy_files(name: &str, contents: Option<&str>) -> Builder {
    let files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
    let kept =
        files.into_iter().filter(|&file| file != name).map(|file| (file, fs::read(toy_path().join(file)).unwrap()));
    Builder::from_files(kept.chain(contents.map(|contents| (name, contents.into())))).threads(1)
}

#[test]
fn a_model_reports_what_is_in_use() {
    let model = toy();
    assert_eq!((model.layers(), model.context(), model.config().vocab_size), (4, 4096, 768));
    assert_eq!((model.decoder(), model.device(), model.precision()), (DecoderKind::Fill, Device::Cpu, Precision::Fast));
    assert!(model.device_description().contains("1 thread"), "{}", model.device_description());
    assert_eq!(fixture("block-routed").load().unwrap().decoder(), DecoderKind::InsertDelete);
}

#[test]
fn files_in_memory_run_and_pick_the_decoder() {
    let model = toy_files("modeling_llada2_moe.py", Some("editing_threshold = 0.9")).load().unwrap();
    assert_eq!(model.decoder(), DecoderKind::Edit);
    assert_eq!(model.generate("Sort 42 7 19.").unwrap().text, "7 19 42");
}

#[test]
fn a_broken_template_fails_only_messages_and_a_broken_tokenizer_names_its_file() {
    let model = toy_files("chat_template.jinja", Some("{% if")).load().unwrap();
    assert!(model.stream("Hello").unwrap_err().to_string().contains("invalid chat template"));
    assert!(model.stream(Prompt::Completion("Hello".into())).is_ok());

    let message = toy_files("tokenizer.json", Some("{}")).load().unwrap_err().to_string();
    assert!(message.contains("tokenizer.json"), "{message}");
}

#[test]
fn the_first_layers_of_an_all_dense_model_are_a_model_of_that_many() {
    let logits = |model: Model| model.logits(&[LogitsRequest::new(ids(40))]).unwrap();
    let first = |layers| Tiny::new(3).builder().max_layers(layers).load().unwrap();
    assert_eq!(logits(first(2)), logits(Tiny::new(2).load()));
    assert_ne!(logits(first(2)), logits(first(3)));
    assert_eq!((first(2).layers(), first(99).layers()), (2, 3));

    let mut cut_short = Tiny::new(2);
    cut_short.config["num_hidden_layers"] = 3.into();
    assert!(cut_short.builder().load().unwrap_err().to_string().contains("model.layers.2."));
    assert_eq!(logits(cut_short.builder().max_layers(2).load().unwrap()), logits(first(2)));
}

#[test]
fn the_toy_in_q8_0_counts_and_sorts_from_its_gguf_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("toy.gguf");
    neap::quantize(&Checkpoint::open(toy_path()).unwrap(), &path, &QuantizeOptions::new(Mix::Q8_0), |_| {}).unwrap();
    let [fast, exact] = [Precision::Fast, Precision::Exact].map(|precision| {
        let model = Builder::from_path(&path).precision(precision).threads(1).load().unwrap();
        assert_eq!(model.generate("Count from 5 to 20.").unwrap().text, counting(5, 20));
        assert_eq!(model.generate("Sort 42 7 19.").unwrap().text, "7 19 42");
        model.cache_bytes_per_token()
    });
    assert_eq!(2 * fast, exact);
}

#[test]
fn ops_are_profiled_only_on_request() {
    for profile in [false, true] {
        let model = Tiny::new(2).builder().profile(profile).load().unwrap();
        let picks = model.prefill(&ids(64), 32).unwrap().step(&ids(32), 16).unwrap();
        assert_eq!((picks.len(), model.take_profile().is_empty()), (16, !profile));
    }
}

#[cfg(feature = "hub")]
#[test]
fn from_name_takes_a_path_and_reports_a_missing_one_as_a_path() {
    let toy = Builder::from_name(toy_path()).unwrap().device(Device::Cpu).load().unwrap();
    assert_eq!(toy.generate("Count from 5 to 7.").unwrap().text, "5 6 7");
    let missing = Builder::from_name("models/mini.gguf");
    assert!(matches!(missing, Err(neap::Error::Hub(neap::hub::Error::NoSuchPath { .. }))));
}
