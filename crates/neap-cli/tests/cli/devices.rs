//! Choosing a device.

use serde_json::Value;

use crate::{TOY, fixture, json, neap, refused, stdout, succeeded};

/// What `neap devices` lists. A test that needs a GPU is skipped without one, except in CI.
fn first_gpu() -> Option<Value> {
    neap_conformance::or_skip(json(&["devices"])["gpus"].get(0).cloned().ok_or("no GPU was found"))
}

/// The answer and the notices.
fn count(flags: &[&str]) -> (String, String) {
    let output = neap(&[&["run", "--model", TOY, "Count from 5 to 20."], flags].concat()).output().unwrap();
    let notices = String::from_utf8_lossy(&output.stderr).into_owned();
    (succeeded(output), notices)
}

#[test]
fn a_gpu_prints_what_the_cpu_prints_and_says_what_it_is() {
    let Some(gpu) = first_gpu() else { return };
    let (name, expected) = (gpu["name"].as_str().unwrap(), count(&["--device", "cpu"]).0);
    for device in ["gpu", "gpu:0"] {
        let (answer, notices) = count(&["--device", device, "--threads", "2"]);
        assert_eq!(answer, expected);
        assert!(notices.contains(name) && notices.contains("threads has no effect"), "{notices}");
        assert_eq!(notices.contains("software adapter"), gpu["kind"] == "software", "{notices}");
    }
    assert!(stdout(&["devices"]).contains(name));
    let args =
        ["run", "--model", &fixture("mixed.gguf"), "--prompt-ids", "1,2,3", "--gen-length", "4", "--device", "gpu"];
    assert!(json(&args)["steps"].as_u64() > Some(0));
}

#[test]
fn auto_says_where_it_runs_and_never_takes_a_software_adapter() {
    let devices = json(&["devices"]);
    let real = devices["gpus"].as_array().unwrap().iter().any(|gpu| gpu["kind"] != "software");
    assert_eq!(devices["auto"], if real { "gpu:0" } else { "cpu" });
    let notices = count(&[]).1;
    assert!(notices.starts_with(if real { "Running on GPU" } else { "Running on CPU" }), "{notices}");
}

#[test]
fn a_missing_gpu_is_an_error_only_when_one_is_asked_for() {
    refused(&["run", "hi", "--device", "gpu:99"], "there is no GPU 99");
    refused(&["run", "hi", "--device", "gpu:-1"], "gpu:N");
    // This build has no such API.
    let without = |args: &[&str]| neap(args).env("WGPU_BACKEND", "gl").output().unwrap();
    let output = without(&["run", "hi", "--device", "gpu"]);
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("no GPU was found"));
    assert_eq!(succeeded(without(&["run", "Count from 5 to 7."])), "5 6 7\n");
    assert!(succeeded(without(&["devices"])).contains("No GPU was found"));
}
