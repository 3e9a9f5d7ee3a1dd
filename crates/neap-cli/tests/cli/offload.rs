//! The offload flags, and `neap plan`.

use std::fs;

use serde_json::{Value, json};

use crate::{STORY, TOY, json, neap, refused, stdout, text};

const MINI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/llada2.0-mini.json");

fn total(tier: &Value) -> u64 {
    ["dense", "cache", "working", "experts"].iter().map(|part| tier[part].as_u64().unwrap()).sum()
}

#[test]
fn a_plan_needs_only_a_config_and_keeps_to_its_budgets() {
    let flags = ["plan", MINI, "--type", "q4_k_m", "--vram-budget", "3GiB", "--ram-budget", "4000MB"];
    let plan = json(&flags);
    assert_eq!(
        (&plan["enabled"], &plan["num_sparse_moe_layers"], &plan["reserve_bytes"]),
        (&json!(true), &json!(19), &json!(0))
    );
    let slot = plan["ram_bytes_per_slot"].as_u64().unwrap();
    for (tier, budget) in [("gpu", 3 << 30), ("ram", 4_000_000_000)] {
        assert!((budget - slot..=budget).contains(&total(&plan[tier])), "{plan}");
    }
    assert!(plan["file_bytes"].as_u64().unwrap() > 3_000_000_000);
    assert!(stdout(&flags).contains("gpu_expert_budget_per_layer"));
}

#[test]
fn a_budget_too_small_for_the_dense_weights_is_refused_with_the_shortfall() {
    let plan = json(&["plan", TOY, "--device", "cpu"]);
    let needed =
        total(&plan["ram"]) - plan["ram"]["experts"].as_u64().unwrap() + plan["ram_bytes_per_slot"].as_u64().unwrap();
    let shortfall = format!("ram_budget is 1000 bytes, {} short", needed - 1000);
    refused(&["run", STORY, "-m", TOY, "--device", "cpu", "--ram-budget", "1kB"], &shortfall);
    refused(&["plan", MINI, "--vram-budget", "500MB"], "vram_budget is 500000000 bytes");
    refused(&["run", STORY, "--ram-budget", "lots"], "6GiB");
    refused(&["run", STORY, "--jump-steps", "0"], "jump_steps is 0");
}

#[test]
fn an_option_that_can_have_no_effect_is_named() {
    let flags =
        ["run", "Count from 5 to 9.", "--device", "cpu", "--max-gpu-experts-per-layer", "4", "--policy", "tide"];
    let notes = String::from_utf8(neap(&flags).output().unwrap().stderr).unwrap();
    for name in ["max_gpu_experts_per_layer", "policy"] {
        assert!(notes.contains(&format!("{name} has no effect without a GPU")), "{notes}");
    }
}

#[test]
fn the_statistics_count_the_routing_that_is_traced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.jsonl");
    let flags = ["run", STORY, "--device", "cpu", "--gen-length", "32", "--trace-routing", text(&path)];
    let answer = json(&flags);
    let (trace, mut pairs) = (fs::read_to_string(&path).unwrap(), 0);
    assert_eq!(json!(trace.lines().count()), answer["steps"]);
    for (line, step) in trace.lines().zip(answer["step_stats"].as_array().unwrap()) {
        let pass: Value = serde_json::from_str(line).unwrap();
        let experts: Vec<Vec<Vec<u32>>> = serde_json::from_value(pass["experts"].clone()).unwrap();
        let own = experts.iter().flatten().flatten().count();
        assert_eq!(
            (&pass["block"], &pass["step"], &json!(own)),
            (&step["block"], &step["step"], &step["offload_stats"]["cpu_tokens"])
        );
        pairs += own;
    }
    assert_eq!(answer["offload_stats"]["cpu_tokens"], pairs);
    refused(&flags, "--trace-routing");
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_four_times_the_ram_budget_runs_within_it() {
    const BUDGET: u64 = 80 << 20;
    // The toy, with experts 160 times as wide. Those are all zeros, in a file that is one hole.
    let folder = crate::edited_toy("config.json", |config| config["moe_intermediate_size"] = json!(32 * 160));
    let weights = folder.path().join("model.safetensors");
    let toy = fs::read(&weights).unwrap();
    let start = 8 + u64::from_le_bytes(toy[..8].try_into().unwrap()) as usize;
    let mut header: serde_json::Map<String, Value> = serde_json::from_slice(&toy[8..start]).unwrap();
    let mut end = toy.len() - start;
    for (name, entry) in header.iter_mut().filter(|(name, _)| name.contains("experts.")) {
        entry["shape"][usize::from(name.contains("down_proj"))] = json!(32 * 160);
        entry["data_offsets"] = json!([end, end + 2 * 128 * 32 * 160]);
        end += 2 * 128 * 32 * 160;
    }
    let header = Value::Object(header).to_string();
    fs::write(&weights, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &toy[start..]].concat()).unwrap();
    fs::OpenOptions::new().write(true).open(&weights).unwrap().set_len((8 + header.len() + end) as u64).unwrap();
    assert!(end as u64 > 4 * BUDGET);

    let flags =
        ["bench", "-m", text(folder.path()), "--device", "cpu", "--context", "64", "--prefix", "32", "--runs", "2"];
    let peak = |extra: &[&str]| json(&[&flags, extra].concat())["peak_memory_bytes"].as_u64().unwrap();
    let (tiered, mapped) = (peak(&["--ram-budget", &BUDGET.to_string()]), peak(&[]));
    assert!(tiered <= BUDGET && mapped > 2 * BUDGET, "{tiered} and {mapped}");
}
