use crate::{TOY, json, refused, stdout};

#[test]
fn it_reports_its_times() {
    let args = ["bench", "--model", TOY, "--prefix", "64", "--masked", "16", "--runs", "3"];
    let (report, table) = (json(&args), stdout(&args));
    for key in ["load_ms", "prefill_ms", "step_ms", "first_step_ms"] {
        assert!(report[key].is_number() && table.contains(key), "{key}");
    }
    assert!(report.get("step_profile").is_none());
}

#[test]
fn the_profile_is_of_one_step_and_follows_the_work() {
    let work = |masked: &str, runs: &str| -> f64 {
        let report =
            json(&["bench", "--model", TOY, "--prefix", "32", "--masked", masked, "--runs", runs, "--profile"]);
        report["step_profile"].as_array().unwrap().iter().map(|op| op["float_macs"].as_f64().unwrap()).sum()
    };
    assert_eq!(work("16", "1"), work("16", "4"));
    assert!(work("1", "1") < work("32", "1"));
    assert!(stdout(&["bench", "--prefix", "0", "--runs", "1", "--profile"]).contains("mean step"));
}

#[test]
fn impossible_work_is_refused() {
    refused(&["bench", "--masked", "33"], "--masked");
    refused(&["bench", "--runs", "0"], "--runs");
    refused(&["bench", "--prefix", "40"], "whole blocks");
    refused(&["bench", "--prefix", "4000000000"], "context of 4096");
}
