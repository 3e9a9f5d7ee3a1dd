//! The manual's shell examples, its list of flags, and completions.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{json, refused, stdout, succeeded};

/// The repository's folders that examples name.
const FOLDERS: [&str; 3] = ["crates", "tests", "tools"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let folders = [root(), root().join("docs"), root().join("crates/neap-cli")];
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let pages = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap().replace("\\\n", ""))).collect()
}

/// The lines of a page's `sh` blocks that call `neap`, each with the words that follow that one.
fn examples(page: &str) -> Vec<(&str, Vec<&str>)> {
    let lines = page.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines());
    let calls = lines.filter_map(|line| {
        let arguments = line.strip_prefix("neap ").or_else(|| Some(line.split_once("| neap ")?.1))?;
        Some((line, arguments.split_whitespace().take_while(|word| *word != "#").collect()))
    });
    calls.collect()
}

fn after<'a>(words: &[&'a str], flags: &[&str]) -> Option<&'a str> {
    words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1])
}

fn bash(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("bash");
    command.args(["-e", "-o", "pipefail", "-c", script]).current_dir(folder).stdin(Stdio::null());
    command.env("NEAP", env!("CARGO_BIN_EXE_neap")).env("HF_HUB_OFFLINE", "1");
    command.env("HOME", folder).env_remove("XDG_STATE_HOME");
    command
}

/// One that needs a model from elsewhere, or that serves until it is stopped, only has its flags parsed.
#[test]
fn the_shell_examples_run() {
    let has_gpu = json(&["devices"])["gpus"][0].is_object();
    let mut ran = 0;
    for (path, page) in pages() {
        let scratch = tempfile::tempdir().unwrap();
        FOLDERS
            .iter()
            .for_each(|name| std::os::unix::fs::symlink(root().join(name), scratch.path().join(name)).unwrap());
        for (line, words) in examples(&page) {
            let is_here = |model: &str| {
                FOLDERS.iter().any(|folder| model.starts_with(folder)) || scratch.path().join(model).exists()
            };
            let model = after(&words, &["--model", "-m", "pull", "inspect", "quantize", "plan"]);
            let mut runs = words[0] != "serve" && model.is_none_or(is_here);
            if runs && after(&words, &["--device"]).is_some_and(|device| device.starts_with("gpu")) {
                runs =
                    neap_conformance::or_skip(has_gpu.then_some(()).ok_or(format!("`{line}` needs a GPU"))).is_some();
            }
            let script = format!("neap() {{ \"$NEAP\" \"$@\" {}; }}\n{line}", if runs { "" } else { "--help" });
            let output = bash(&script, scratch.path()).output().unwrap();
            assert!(output.status.success(), "{}: {line}\n{}", path.display(), String::from_utf8_lossy(&output.stderr));
            ran += usize::from(runs);
        }
    }
    assert!(ran >= 8, "only {ran} examples were run");
}

#[test]
fn every_command_and_flag_is_in_the_manual() {
    let manual: String = pages().into_iter().map(|(_, page)| page).collect();
    let words = |text: &str| Vec::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '-').map(String::from));
    let (documented, reference) = (words(&manual), fs::read_to_string(root().join("docs/cli.md")).unwrap());
    let help = stdout(&["--help"]);
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = Vec::from_iter(commands.map_while(|line| line.split_whitespace().next()));
    assert!(commands.contains(&"run"), "{help}");
    for command in commands.into_iter().filter(|&command| command != "help") {
        assert!(reference.contains(&format!("[`neap {command}")), "docs/cli.md doesn't list {command}");
        let mut flags = words(&stdout(&[command, "--help"]));
        flags.retain(|word| word.starts_with("--") && !documented.contains(word));
        assert_eq!(flags, [""; 0], "of neap {command}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"eval "$("$NEAP" completions bash)"
        COMP_WORDS=(neap qua); COMP_CWORD=1; _neap neap qua neap; echo "${COMPREPLY[@]}"
        COMP_WORDS=(neap run --thre); COMP_CWORD=2; _neap neap --thre run; echo "${COMPREPLY[@]}""#;
    assert_eq!(succeeded(bash(script, &root()).output().unwrap()), "quantize\n--threads --threshold\n");
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert!(stdout(&["completions", shell]).contains("gen-length"), "{shell}");
    }
    refused(&["completions", "csh"], "zsh");
}
