use neap_llada2::{Checkpoint, Release};
use serde_json::json;

use crate::{Files, assert_refused, model};

#[test]
fn other_spellings_give_the_same_config() {
    let clean = Checkpoint::open(model("yarn")).unwrap();
    let yarn = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 64.0, "beta_fast": null});
    let nested = json!({"rope_type": "yarn", "rope_theta": 1e4, "factor": 4, "original_max_position_embeddings": 64});
    for keys in [
        json!({"rope_theta": 10000, "hidden_size": 32.0, "unknown": [{}], "use_qk_norm": null, "eos_token_id": [46]}),
        json!({"rope_scaling": yarn, "model_type": null, "num_shared_experts": 0, "max_position_embeddings": 64}),
        json!({"rope_scaling": null, "rope_theta": null, "rope_parameters": nested}),
        json!({"rope_scaling": yarn, "rope_theta": 5, "rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}),
    ] {
        let files = Files::of("yarn").config(keys);
        let text = format!("\u{feff}{}", str::from_utf8(&files.0["config.json"]).unwrap().replace(',', ",\r\n"));
        assert_eq!(files.with("config.json", text).open().unwrap().config(), clean.config());
    }
}

#[test]
fn unsupported_and_impossible_settings_are_named() {
    let cases = json!({
        "model_type": "llama", "hidden_act": "gelu", "score_function": "softmax", "norm_topk_prob": false,
        "use_sliding_window": true, "norm_head": true, "norm_softmax": true, "use_rmsnorm": false,
        "using_split_qkv_in_self_attention": true, "quantization_config": {"quant_method": "fp8"},
        "rope_scaling": {"rope_type": "linear", "factor": 2}, "rope_parameters": "yarn", "rope_theta": 0,
        "hidden_size": "128", "vocab_size": -1, "num_hidden_layers": 2.5, "num_attention_heads": 0,
        "num_key_value_heads": 3, "head_dim": 1e9, "partial_rotary_factor": 1.5, "rms_norm_eps": null,
        "n_group": 5, "topk_group": 5, "num_experts_per_tok": 17, "intermediate_size": 0, "use_bias": "no",
        "routed_scaling_factor": null, "mask_token_id": 768, "eos_token_id": [1, "2"], "max_position_embeddings": 0,
    });
    for (key, value) in cases.as_object().unwrap() {
        assert_refused(Files::of("toy").config(json!({key: value})).open(), &["config.json", &format!("`{key}")]);
    }
    for (keys, word) in [
        (json!({"model_type": "bailing_moe"}), "autoregressive"),
        (json!({"expert_capacity": 8}), "`block_size` is missing"),
        (json!({"expert_capacity": 3, "block_size": 32}), "num_experts_per_tok"),
        (json!({"rope_scaling": {"factor": 4}}), "rope_type` is missing"),
        (json!({"rope_scaling": {"rope_type": "yarn", "factor": 0.5}}), "rope_scaling.factor"),
        (json!({"rope_scaling": {"rope_type": "yarn", "factor": 4, "mscale": 0.7}}), "mscale"),
    ] {
        assert_refused(Files::of("toy").config(keys).open(), &["config.json", word]);
    }
}

#[test]
fn a_missing_or_broken_config_is_named() {
    let mut files = Files::of("toy");
    files.0.remove("config.json");
    assert_refused(files.open(), &["config.json", "missing"]);
    assert_refused(Files::of("toy").with("config.json", "{\"a\": 1,}").open(), &["config.json", "line 1"]);
}

#[test]
fn the_release_comes_from_the_config_then_the_code_then_the_name() {
    let root = tempfile::tempdir().unwrap();
    let code = |text: &str| Files::of("yarn").with("modeling_llada2_moe.py", text);
    let cases = [
        ("plain", Files::of("yarn"), Release::V2_0),
        ("LLaDA2.1-mini", Files::of("yarn"), Release::V2_1),
        ("llada2-16b", Files::of("yarn"), Release::V2_0),
        ("LLaDA2.1-mini/other", Files::of("yarn"), Release::V2_0),
        ("models--inclusionAI--LLaDA2.1-mini/snapshots/0a1b", Files::of("yarn"), Release::V2_1),
        ("tuned", Files::of("yarn").config(json!({"_name_or_path": "inclusionAI/LLaDA2.1-flash"})), Release::V2_1),
        ("edits", code("def generate(editing_threshold=0.9): ..."), Release::V2_1),
        ("llada2.1-misnamed", code("def generate(threshold=0.9): ..."), Release::V2_0),
        (
            "llada2.1-routed",
            Files::of("block-routed").with("modeling_llada2_moe.py", "editing_threshold"),
            Release::V2_2,
        ),
    ];
    for (name, files, release) in cases {
        files.save(&root.path().join(name));
        assert_eq!(Checkpoint::open(root.path().join(name).join("config.json")).unwrap().release(), release, "{name}");
    }
}
