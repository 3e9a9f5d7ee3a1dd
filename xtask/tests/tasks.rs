//! The tasks' command lines.

use std::path::Path;
use std::process::Command;

use neap::LogitsRequest;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// Whether it succeeded, and all that it printed.
fn xtask(args: &[&str], folder: &Path) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask")).args(args).current_dir(folder).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn parity_fails_on_a_mismatch_and_on_an_empty_folder() {
    let folder = tempfile::tempdir().unwrap();
    let run = || xtask(&["parity", "--cases", "."], folder.path());
    assert!(matches!(run(), (false, text) if text.contains("nothing was checked")));

    let cases = std::fs::read_to_string(xtask::parity::fixtures().join("decoding.jsonl")).unwrap();
    let mut cases = cases.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut case = cases.find(|case| case["model"] == "toy").unwrap();
    std::fs::write(folder.path().join("decoding.jsonl"), case.to_string()).unwrap();
    assert!(matches!(run(), (true, text) if text.contains("All 1 cases match")));

    case["text"] = "something else".into();
    std::fs::write(folder.path().join("decoding.jsonl"), case.to_string()).unwrap();
    assert!(matches!(run(), (false, text) if text.contains("decoding.jsonl:1: the text is")));
}

#[test]
fn real_parity_keeps_its_files_and_fails_when_a_limit_is_missed() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        std::fs::copy(xtask::root().join("crates/neap-cli/toy").join(name), folder.path().join(name)).unwrap();
    }
    let tokens: Vec<u32> = (300..316).collect();
    let windows = tokens.chunks(8).map(|window| LogitsRequest { block_length: 1, ..LogitsRequest::new(window) });
    let outputs = neap::Model::open(folder.path()).unwrap().logits(&Vec::from_iter(windows)).unwrap();
    // The first window is right, and the second is upside down.
    let logits = outputs[0].values.iter().copied().chain(outputs[1].values.iter().map(|logit| -logit));
    let logits: Vec<u8> = logits.flat_map(f32::to_le_bytes).collect();
    let tokens: Vec<u8> = tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
    let tensors = [
        ("tokens", TensorView::new(Dtype::I32, vec![2, 8], &tokens).unwrap()),
        ("logits", TensorView::new(Dtype::F32, vec![2, 8, 768], &logits).unwrap()),
    ];
    std::fs::write(folder.path().join("expected.safetensors"), safetensors::serialize(tensors, None).unwrap()).unwrap();

    let run = |more: &[&str]| xtask(&[&["parity", "--real", "."], more].concat(), folder.path());
    assert!(matches!(run(&["--only", "bf16", "--tokens", "8"]), (true, text) if text.contains("100.0%")));
    assert!(matches!(run(&["--only", "bf16"]), (false, text) if text.contains("50.0%") && text.contains("MISSED")));
    assert!(matches!(run(&["--only", "q8_0"]), (false, text) if text.contains("Writing")));
    assert!(matches!(run(&["--only", "q8_0"]), (false, text) if !text.contains("Writing") && text.contains("by q8_0")));
}

#[cfg(unix)]
#[test]
fn bench_runs_engines_in_turn_and_compares_them() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    for (name, step_ms) in [("ours", 10), ("theirs", 25)] {
        let report = format!(r#"{{"load_ms": 1, "prefill_ms": 100, "step_ms": {step_ms}}}"#);
        let path = folder.path().join(name);
        std::fs::write(&path, format!("#!/bin/sh\necho \"$*\" >> calls\necho '{report}'\n")).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let args = "bench --model a --neap ./ours --peer other=./theirs --peer-model b --threads 1 --rounds 2";
    let (succeeded, text) = xtask(&Vec::from_iter(args.split(' ')), folder.path());
    assert!(succeeded && text.lines().any(|line| line.starts_with("other") && line.contains(" 2.50 ")), "{text}");

    let (ours, theirs) = ("bench --json --model a --threads 1 --prefix 256 --masked 16 --runs 9", "b 1 256 16 9");
    let calls = std::fs::read_to_string(folder.path().join("calls")).unwrap();
    assert_eq!(calls, format!("{ours}\n{theirs}\n{ours}\n{theirs}\n{ours} --profile\n"));
}

#[test]
fn replay_simulates_a_trace_and_measures_it_on_a_real_file() {
    let (folder, toy) = (tempfile::tempdir().unwrap(), xtask::root().join("crates/neap-cli/toy"));
    let model = neap::Builder::from_path(&toy).device(neap::Device::Cpu).load().unwrap();
    model.experts().trace_routing(std::fs::File::create(folder.path().join("trace")).unwrap());
    model.generate("Count from 5 to 20.").unwrap();
    let replay = |flags: &[&str]| xtask(&[&["replay", "trace"], flags].concat(), folder.path());
    assert!(
        matches!(replay(&["--experts", "32"]), (true, text) if text.contains("Simulated") && text.contains("adaptive"))
    );
    assert!(matches!(replay(&["--experts", "4"]), (false, text) if text.contains("but a layer has 4")));

    let measure = |flags: &[&str]| -> serde_json::Value {
        serde_json::from_str(&replay(&[&["--json", "--model", toy.to_str().unwrap()], flags].concat()).1).unwrap()
    };
    let (mapped, tiered) = (measure(&[]), measure(&["--expert-ram", "500kB"]));
    assert_eq!(tiered["ram_experts_per_layer"], 4);
    assert_eq!(tiered["checksum"], mapped["checksum"]);
    assert_eq!(tiered["offload_stats"]["cpu_tokens"], model.offload_stats().cpu_tokens);
}
