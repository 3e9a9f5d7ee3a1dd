//! The engine matches the fixtures, and the check would notice if it didn't.

use std::fs;
use std::path::Path;

use neap::{Device, Precision};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use xtask::parity::{Placement, Setup, check, fixtures};

const EXACT: Setup = Setup {
    precision: Precision::Exact,
    device: Device::Cpu,
    placement: Placement { gpu_experts: None, ram_experts: None, policy: None },
};

fn failures(folder: &Path) -> String {
    check(folder, EXACT).unwrap().into_iter().flat_map(|group| group.failures).collect::<Vec<_>>().join("\n")
}

fn traces() -> String {
    fs::read_to_string(fixtures().join("decoding.jsonl")).unwrap()
}

#[test]
fn every_fixture_matches() {
    let groups = check(&fixtures(), EXACT).unwrap();
    let failures: Vec<&String> = groups.iter().flat_map(|group| &group.failures).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    let recorded = traces().lines().count() + fixtures().join("logits").read_dir().unwrap().count();
    assert_eq!(groups.iter().map(|group| group.cases).sum::<usize>(), recorded);
}

/// Checks the toy's logits with some values replaced, each given by its tensor and its first index there.
fn with_corrupt_logits(changes: &[(&str, usize, [u8; 4])]) -> String {
    let mut bytes = fs::read(fixtures().join("logits/toy-block32.safetensors")).unwrap();
    let (header, tensors) = SafeTensors::read_metadata(&bytes).unwrap();
    for (name, index, value) in changes {
        let info = tensors.info(name).unwrap();
        let (start, end) = info.data_offsets;
        bytes[8 + header + start + index * (end - start) / info.shape[0]..][..4].copy_from_slice(value);
    }
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("logits")).unwrap();
    fs::write(folder.path().join("logits/case.safetensors"), bytes).unwrap();
    failures(folder.path())
}

#[test]
fn corrupt_logits_and_experts_are_caught_and_located() {
    let wrong = 99.0_f32.to_le_bytes();
    assert_eq!(with_corrupt_logits(&[]), "");
    assert!(with_corrupt_logits(&[("logits", 3, wrong)]).contains("or the head"));
    assert!(with_corrupt_logits(&[("logits", 3, f32::NAN.to_le_bytes())]).contains("logit error inf"));
    assert!(with_corrupt_logits(&[("logits", 3, wrong), ("layer_inputs", 2, wrong)]).contains("output of layer 1"));
    assert!(with_corrupt_logits(&[("experts", 1, 31_i32.to_le_bytes())]).contains("router of layer 2: row 0"));
}

#[test]
fn corrupt_traces_are_caught_and_located() {
    let traces = traces();
    let mut cases = traces.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let original = cases.find(|case| case["model"] == "toy" && case["passes"].as_array().unwrap().len() > 3).unwrap();
    let with = |pointer: &str, value: Value| {
        let (folder, mut case) = (tempfile::tempdir().unwrap(), original.clone());
        *case.pointer_mut(pointer).unwrap() = value;
        fs::write(folder.path().join("decoding.jsonl"), case.to_string()).unwrap();
        failures(folder.path())
    };
    assert!(with("/passes/1/tokens/31", json!(0)).contains("pass 1 "));
    assert!(with("/passes/1/start", json!(1)).contains("pass 1 starts"));
    assert!(with("/passes", json!([original["passes"][0]])).contains("pass 1 was run"));
    assert!(with("/output/0", json!(0)).contains("the output has token"));
    assert!(with("/output", json!([])).contains("tokens, not 0"));
    assert!(with("/messages/0/content", json!("?")).contains("chat template"));
    assert!(with("/model", json!("absent")).contains("absent"));
}
