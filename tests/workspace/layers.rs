//! What each crate may depend on.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

/// Each crate and the others that it may use, directly. A crate comes after all that it uses.
const LAYERS: &[(&str, &str)] = &[
    ("neap-quant", ""),
    ("neap-denoise", ""),
    ("neap-text", ""),
    ("neap-hub", ""),
    ("neap-weights", "neap-quant"),
    ("neap-ir", "neap-quant"),
    ("neap-conformance", "neap-ir neap-quant"),
    ("neap-cpu", "neap-ir neap-quant"),
    ("neap-wgpu", "neap-ir neap-quant"),
    ("neap-experts", "neap-ir neap-quant"),
    ("neap-llada2", "neap-ir neap-quant neap-weights"),
    ("neap-engine", "neap-denoise neap-experts neap-ir"),
    (
        "neap",
        "neap-cpu neap-denoise neap-engine neap-experts neap-hub neap-ir neap-llada2 neap-quant neap-text neap-wgpu",
    ),
    ("neap-server", "neap"),
    ("neap-cli", "neap neap-server"),
];

/// GPU libraries, HTTP and async runtimes. The first three are in the whole workspace.
const HEAVY: &[&str] = &["wgpu", "ureq", "tokio", "naga", "http", "hyper", "rustls", "mio", "smol", "async-std"];

fn cargo(args: &str) -> String {
    let mut command = Command::new(env!("CARGO"));
    let output = command.args(args.split(' ')).arg("--locked").current_dir(xtask::root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn published() -> Vec<Value> {
    let metadata: Value = serde_json::from_str(&cargo("metadata --format-version 1 --no-deps")).unwrap();
    metadata["packages"].as_array().unwrap().iter().filter(|package| package["publish"].is_null()).cloned().collect()
}

fn name(package: &Value) -> &str {
    package["name"].as_str().unwrap()
}

#[test]
fn each_crate_uses_only_the_layers_below_it() {
    let packages = published();
    let actual = packages.iter().map(|package| {
        let all = package["dependencies"].as_array().unwrap().iter();
        (name(package), all.filter(|used| used["path"].is_string() && used["kind"] != "dev").map(name).collect())
    });
    let allowed = LAYERS.iter().map(|(name, uses)| (*name, BTreeSet::from_iter(uses.split_whitespace())));
    assert_eq!(BTreeMap::from_iter(actual), BTreeMap::from_iter(allowed));
}

/// `cargo metadata` merges the features of the whole workspace, and so can't tell.
#[test]
fn the_facade_without_default_features_has_no_gpu_http_or_async_runtime() {
    let heavy_in = |selection: &str| {
        let tree = cargo(&format!("tree {selection} --edges normal,build --prefix none"));
        let is_used = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
        Vec::from_iter(HEAVY.iter().copied().filter(is_used))
    };
    assert_eq!(heavy_in("--package neap --no-default-features"), [""; 0]);
    assert_eq!(heavy_in("--package neap-cli")[..3], HEAVY[..3]);
}

#[test]
fn each_package_has_its_metadata_readme_and_licences() {
    for package in published() {
        for field in ["description", "license", "readme", "rust_version"] {
            assert!(package[field].is_string(), "{} has no {field}", name(&package));
        }
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let path = xtask::root().join("crates").join(name(&package)).join(licence);
            assert!(path.is_file(), "{} is missing", path.display());
        }
    }
}
