use std::collections::HashMap;

use neap_ir::{Op, Rows};
use neap_llada2::{Checkpoint, Config, EXPERTS_TAP, Error, LAYER_INPUT_TAP};
use neap_quant::{DType, HostTensor};
use safetensors::SafeTensors;
use serde_json::json;

use crate::{Files, assert_refused, logits, model, parity, run};

#[test]
fn logits_match_the_publishers() {
    for case in ["toy-block32", "odd-block32", "odd-block5", "yarn-block32", "block-routed-block32", "mixed-block32"] {
        let file = std::fs::read(parity(&format!("logits/{case}.safetensors"))).unwrap();
        let metadata = SafeTensors::read_metadata(&file).unwrap().1.metadata().clone().unwrap();
        let tensors = SafeTensors::deserialize(&file).unwrap();
        let (tokens, expected) = (tensors.tensor("tokens").unwrap(), tensors.tensor("logits").unwrap());
        let tokens = tokens.data().chunks(tokens.dtype().bitsize() / 8);
        let tokens: Vec<u32> = tokens.map(|bytes| u32::from_le_bytes(*bytes.first_chunk().unwrap())).collect();
        let expected: Vec<f32> = expected.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();

        let graph = Checkpoint::open(model(&metadata["model"])).unwrap().graph(None).unwrap();
        let all = (0..tokens.len() as u32).collect();
        let found = run(&graph, &tokens, metadata["block_length"].parse().unwrap(), all).logits;
        let bound = 1e-4 * expected.iter().fold(0.0_f32, |largest, logit| largest.max(logit.abs()));
        assert_eq!(found.len(), expected.len(), "{case}");
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= bound), "{case}");
    }
}

#[test]
fn the_last_layer_skips_unscored_rows_unless_a_block_routes_together() {
    for (name, rows) in [("toy", Rows::Scored), ("block-routed", Rows::All)] {
        let checkpoint = Checkpoint::open(model(name)).unwrap();
        let graph = checkpoint.graph(None).unwrap();
        let last = graph.nodes().iter().rfind(|node| matches!(node.op, Op::FeedForward { .. })).unwrap();
        assert_eq!(graph.shape(last.output.unwrap()).rows, rows, "{name}");

        let (tokens, vocab) = ([7, 1, 30, 22, 9], checkpoint.config().vocab_size);
        let all = run(&graph, &tokens, 32, (0..5).collect()).logits;
        assert_eq!(run(&graph, &tokens, 32, vec![3]).logits, all[3 * vocab..][..vocab], "{name}");
    }
}

#[test]
fn taps_are_named_by_layer() {
    let graph = Checkpoint::open(model("toy")).unwrap().graph(Some(2)).unwrap();
    let names: Vec<_> = graph.taps().iter().map(|tap| tap.name.clone()).collect();
    assert_eq!(names, [format!("{LAYER_INPUT_TAP}0"), format!("{LAYER_INPUT_TAP}1"), format!("{EXPERTS_TAP}1")]);
}

#[test]
fn the_first_layers_need_only_their_own_shards() {
    let files = Files::of("odd");
    let mut index: serde_json::Value = serde_json::from_slice(&files.0["model.safetensors.index.json"]).unwrap();
    let shards = index["weight_map"].as_object_mut().unwrap().iter_mut();
    shards.filter(|(name, _)| name.contains("layers.1.")).for_each(|(_, shard)| *shard = "late.safetensors".into());
    let partial = files.with("model.safetensors.index.json", index.to_string()).open().unwrap();

    let shorter = Files::of("odd").config(json!({"num_hidden_layers": 1})).open().unwrap();
    assert_eq!(logits(&partial, Some(1)), logits(&shorter, None));
    assert_eq!(partial.summary(Some(1)).unwrap(), shorter.summary(None).unwrap());
    assert_refused(partial.graph(None), &["late.safetensors", "model.layers.1."]);
    assert!([0, 3].iter().all(|&layers| matches!(partial.graph(Some(layers)), Err(Error::Layers { .. }))));
}

fn tensors_of(checkpoint: &Checkpoint) -> HashMap<String, HostTensor> {
    let weights = checkpoint.weights();
    weights.names().map(|name| (name.into(), weights.get(name).unwrap().tensor().clone())).collect()
}

#[test]
fn tensors_in_memory() {
    let toy = Checkpoint::open(model("toy")).unwrap();
    let config = Config::from_json(&std::fs::read_to_string(model("toy").join("config.json")).unwrap()).unwrap();
    let mut tensors = tensors_of(&toy);
    assert_eq!(logits(&Checkpoint::from_tensors(config.clone(), tensors.clone()).unwrap(), None), logits(&toy, None));

    assert_refused(Checkpoint::from_tensors(Config { hidden_size: 0, ..config.clone() }, []), &["hidden_size"]);
    let name = "model.layers.2.mlp.experts.31.up_proj.weight";
    tensors.remove(name);
    assert_refused(Checkpoint::from_tensors(config, tensors).unwrap().graph(None), &[name, "missing"]);
}

#[test]
fn all_dense_configs() {
    let expected = logits(&Checkpoint::open(model("toy")).unwrap(), Some(1));
    for experts in [json!(null), json!(0), json!(32)] {
        let dense = Files::of("toy").config(json!({"num_experts": experts, "num_hidden_layers": 1})).open().unwrap();
        assert_eq!((dense.config().moe, logits(&dense, None)), (None, expected.clone()));
    }
}

#[test]
fn a_config_that_does_not_fit_the_tensors_names_one() {
    let cases = [
        (json!({"moe_intermediate_size": 64}), &["experts.0.gate_proj", "[32, 128]", "[64, 128]"][..]),
        (json!({"vocab_size": 16_000_000}), &["word_embeddings", "[16000000, 128]"]),
        (json!({"num_hidden_layers": 16_000_000}), &["model.layers.4.", "missing"]),
        (json!({"num_experts": 16_000_000}), &["mlp.gate.weight"]),
        (json!({"use_bias": null}), &["attention.dense.bias", "missing"]),
    ];
    for (keys, words) in cases {
        let checkpoint = Files::of("toy").config(keys).open().unwrap();
        assert_refused(checkpoint.graph(None), &[&["model.safetensors"], words].concat());
        assert_refused(checkpoint.summary(None), &["model.safetensors"]);
    }
}

#[test]
fn the_summary_counts_every_tensor() {
    let toy = Checkpoint::open(model("toy")).unwrap();
    let (summary, tensors) = (toy.summary(None).unwrap(), tensors_of(&toy));
    assert_eq!(summary.total.tensors, tensors.len());
    assert_eq!(summary.total.bytes, tensors.values().map(|tensor| tensor.bytes().len() as u64).sum::<u64>());
    assert_eq!(summary.by_type[&DType::F32].parameters, 3 * 32);
    assert_eq!(summary.experts.parameters, 3 * 32 * 3 * 32 * 128);
    assert_eq!(summary.total.parameters - summary.active_parameters, 3 * 28 * 3 * 32 * 128);
    assert_eq!(summary.kv_bytes_per_token(DType::F16), 4 * 2 * 2 * 32 * 2);
}
