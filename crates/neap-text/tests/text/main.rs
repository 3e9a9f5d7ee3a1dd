//! Tests of the public API, on the toy model's tokenizer.

mod chat;
mod stream;
mod tokenizer;
mod tools;

use std::path::Path;

use neap_text::Tokenizer;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

const END: u32 = 744;
const MASK: u32 = 745;
const ROLE_END: u32 = 746;

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

fn toy_json(name: &str) -> Value {
    serde_json::from_str(&read(&format!("crates/neap-cli/toy/{name}"))).unwrap()
}

fn from_json(file: &Value) -> Result<Tokenizer, neap_text::Error> {
    Tokenizer::from_json(file.to_string().as_bytes())
}

fn toy() -> &'static Tokenizer {
    static TOY: std::sync::LazyLock<Tokenizer> =
        std::sync::LazyLock::new(|| from_json(&toy_json("tokenizer.json")).unwrap());
    &TOY
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
