//! The `neap` binary, from end to end.

mod bench;
mod chat;
#[cfg(unix)]
mod chat_terminal;
#[cfg(feature = "wgpu")]
mod devices;
#[cfg(unix)]
mod docs;
mod files;
mod offload;
mod pull;
mod run;
#[cfg(unix)]
mod terminal;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const TOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/toy");
const STORY: &str = "Tell a story about Mia the otter.";

fn fixture(name: &str) -> String {
    format!("{}/../../tests/fixtures/parity/models/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn neap(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_neap"));
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // No mistake in a test may reach the real hub.
    command.env("HF_HUB_OFFLINE", "1");
    command
}

fn with_input(args: &[&str], input: &[u8]) -> Output {
    let mut child = neap(args).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn stdout(args: &[&str]) -> String {
    succeeded(neap(args).output().unwrap())
}

#[track_caller]
fn json(args: &[&str]) -> Value {
    serde_json::from_str(&stdout(&[args, &["--json"]].concat())).unwrap()
}

/// Checks that the command fails, without a panic or any output, and says `cause`.
#[track_caller]
fn refused(args: &[&str], cause: &str) {
    let output = neap(args).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{args:?}: {}: {message}", output.status);
    assert!(message.contains(cause), "{args:?}: {message}");
    assert!(output.stdout.is_empty());
}

/// A copy of the toy, with one JSON file changed.
fn edited_toy(file: &str, edit: impl FnOnce(&mut Value)) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(TOY).unwrap().map(Result::unwrap) {
        std::fs::write(folder.path().join(entry.file_name()), std::fs::read(entry.path()).unwrap()).unwrap();
    }
    let file = folder.path().join(file);
    let mut value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    edit(&mut value);
    std::fs::write(file, value.to_string()).unwrap();
    folder
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
