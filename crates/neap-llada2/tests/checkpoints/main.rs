//! Checkpoints in every form, against the toy and the parity models.

mod config;
mod gguf;
mod graph;
mod quantize;
mod tokens;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use neap_conformance::Interpreter;
use neap_ir::{Backend, Batch, CompileOptions, Graph, Output};
use neap_llada2::{Checkpoint, Result};
use serde_json::Value;

fn parity(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/parity").join(name)
}

fn model(name: &str) -> PathBuf {
    if name == "toy" {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../neap-cli/toy")
    } else {
        parity("models").join(name)
    }
}

/// A copy of a model's files, to edit.
struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    fn of(name: &str) -> Self {
        let entries = fs::read_dir(model(name)).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
        Self(entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect())
    }

    fn with(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), contents.into());
        self
    }

    /// Sets keys of a JSON file.
    fn set(self, name: &str, keys: Value) -> Self {
        let mut object: serde_json::Map<_, _> =
            self.0.get(name).map(|file| serde_json::from_slice(file).unwrap()).unwrap_or_default();
        object.extend(keys.as_object().unwrap().clone());
        self.with(name, Value::from(object).to_string())
    }

    fn config(self, keys: Value) -> Self {
        self.set("config.json", keys)
    }

    fn open(self) -> Result<Checkpoint> {
        Checkpoint::from_files(self.0)
    }

    fn save(self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        self.0.iter().for_each(|(name, contents)| fs::write(folder.join(name), contents).unwrap());
    }
}

fn run(graph: &Graph, tokens: &[u32], block_length: usize, scored: Vec<u32>) -> Output {
    let pages: Vec<u32> = (0..tokens.len().div_ceil(neap_ir::PAGE_SLOTS) as u32).collect();
    let mut batch = Batch { scored, read_logits: true, read_taps: true, ..Batch::default() };
    batch.push(tokens, 0, block_length, &pages);
    let mut program = Interpreter::default().compile(graph, CompileOptions::default()).unwrap();
    program.reserve_pages(pages.len()).unwrap();
    program.run(&batch).unwrap().clone()
}

/// The logits for a few fixed tokens.
fn logits(checkpoint: &Checkpoint, layers: Option<usize>) -> Vec<f32> {
    run(&checkpoint.graph(layers).unwrap(), &[3, 14, 15, 9, 26, 5], 32, (0..6).collect()).logits
}

#[track_caller]
fn assert_refused(result: Result<impl Debug>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}
