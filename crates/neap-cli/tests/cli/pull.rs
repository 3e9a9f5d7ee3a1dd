//! Models by name, against a mock hub.

#[allow(dead_code, reason = "the hub's own tests use the rest")]
#[path = "../../../neap-hub/tests/hub/mock.rs"]
mod mock;

use std::fs;
use std::path::Path;
use std::process::Command;

use mock::{Fault, Mock, REPOSITORY};
use serde_json::Value;
use tempfile::TempDir;

use crate::{TOY, neap, stdout, succeeded, text};

const COUNT: &str = "Count from 5 to 7.";

/// A hub that has the toy, and an empty home folder, which is also the working one.
struct Setup {
    mock: Mock,
    home: TempDir,
}

impl Setup {
    fn new() -> Self {
        let files = fs::read_dir(TOY).unwrap().map(Result::unwrap);
        let mock =
            Mock::new(files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())));
        Self { mock, home: tempfile::tempdir().unwrap() }
    }

    fn neap(&self, args: &[&str]) -> Command {
        let mut command = neap(args);
        command.env_clear().env("HOME", self.home.path()).env("HF_ENDPOINT", &self.mock.url).current_dir(&self.home);
        command
    }

    fn count(&self, model: &str) -> Command {
        self.neap(&["run", "--device", "cpu", "--model", model, COUNT])
    }
}

/// The answer must be right. Returns the notes.
#[track_caller]
fn counts(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(succeeded(output), "5 6 7\n");
    notes
}

#[track_caller]
fn error(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_named_model_is_downloaded_through_a_drop_and_then_runs_with_no_network() {
    let setup = Setup::new();
    assert!(error(setup.count(REPOSITORY).env("HF_HUB_OFFLINE", "1")).contains("HF_HUB_OFFLINE"));
    setup.mock.state().faults.push_back(Fault::DropAfter(1_500_000));
    assert!(counts(&mut setup.count(REPOSITORY)).contains("in 4 files"));
    assert_eq!(setup.mock.take_downloads().last().unwrap(), "model.safetensors bytes=1500000-");
    assert_eq!(counts(&mut setup.count(REPOSITORY)), "");

    setup.mock.state().is_down = true;
    assert!(counts(&mut setup.count(REPOSITORY)).contains("Using the cached copy"));
    setup.mock.state().requests.clear();
    assert_eq!(counts(setup.count(REPOSITORY).env("HF_HUB_OFFLINE", "True")), "");
    assert!(setup.mock.state().requests.is_empty());
}

#[test]
fn a_tag_runs_that_gguf_file() {
    let setup = Setup::new();
    succeeded(setup.neap(&["quantize", REPOSITORY, "toy.gguf", "--type", "q8_0"]).output().unwrap());
    let file = fs::read(setup.home.path().join("toy.gguf")).unwrap();
    setup.mock.state().files.extend([("toy-Q8_0.gguf".into(), file), ("toy-Q4_0.gguf".into(), vec![0])]);
    setup.mock.take_downloads();
    counts(&mut setup.count("someone/model:Q8_0"));
    assert_eq!(setup.mock.take_downloads(), ["toy-Q8_0.gguf"]);
}

#[test]
fn the_file_that_marks_a_release_is_downloaded() {
    let setup = Setup::new();
    setup.mock.state().files.insert("modeling_llada2_moe.py".into(), "editing_threshold = 0.9".into());
    let facts = succeeded(setup.neap(&["inspect", "--json", REPOSITORY]).output().unwrap());
    assert_eq!(serde_json::from_str::<Value>(&facts).unwrap()["decoder"], "2.1");
}

#[test]
fn pull_prints_a_path_in_the_cache_that_the_variables_name() {
    let setup = Setup::new();
    let home = setup.home.path();
    for (variable, value, cache) in [
        ("HF_HOME", "", ".cache/huggingface/hub"),
        ("HF_HOME", "~/a", "a/hub"),
        ("XDG_CACHE_HOME", text(&home.join("b")), "b/huggingface/hub"),
        ("HF_HUB_CACHE", text(&home.join("c")), "c"),
    ] {
        let path = succeeded(setup.neap(&["pull", REPOSITORY]).env(variable, value).output().unwrap());
        assert!(Path::new(&path).starts_with(home.join(cache).join("models--someone--model")), "{path}");
        assert_eq!(stdout(&["inspect", "--json", path.trim()]).lines().count(), 1);
    }
}

#[test]
fn the_token_comes_from_the_variable_or_from_a_login() {
    let setup = Setup::new();
    setup.mock.state().token = Some("hf_made_up");
    let pull = || setup.neap(&["pull", REPOSITORY]);
    assert!(error(&mut pull()).contains("HF_TOKEN"));
    assert!(!error(pull().env("HF_TOKEN", "hf_wrong")).contains("hf_wrong"));
    succeeded(pull().env("HF_TOKEN", "hf_made_up").output().unwrap());
    fs::write(setup.home.path().join("token"), "hf_made_up\n").unwrap();
    succeeded(pull().env("HF_HOME", setup.home.path()).output().unwrap());
}

#[cfg(unix)]
#[test]
fn a_path_wins_over_a_name_and_a_mistyped_one_is_not_sent_to_the_hub() {
    let setup = Setup::new();
    fs::create_dir(setup.home.path().join("someone")).unwrap();
    std::os::unix::fs::symlink(TOY, setup.home.path().join(REPOSITORY)).unwrap();
    counts(&mut setup.count(REPOSITORY));
    for path in ["someone/modle", "models/mini.gguf", "./a/b", "mini", "a/b/c"] {
        assert!(error(&mut setup.count(path)).starts_with(&format!("error: {path}: no such file or folder")));
    }
    assert!(setup.mock.state().requests.is_empty());

    assert!(counts(&mut setup.count("hf.co/someone/model")).contains("Downloading"));
    setup.mock.state().is_down = true;
    assert!(error(&mut setup.count("modles/mini")).contains("there is no file or folder modles/mini"));
}
