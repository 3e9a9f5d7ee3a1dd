//! `neap quantize` and `neap inspect`.

use crate::{TOY, edited_toy, fixture, json, refused, stdout, text};

#[test]
fn the_quantised_toy_counts_and_sorts_from_its_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("toy.gguf");
    stdout(&["quantize", TOY, text(&file), "--type", "q8_0"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    for precision in ["fast", "f32"] {
        let run = |prompt| stdout(&["run", "--model", text(&file), "--precision", precision, prompt]);
        assert_eq!(run("Count from 5 to 12."), "5 6 7 8 9 10 11 12\n");
        assert_eq!(run("Sort 42 7 19."), "7 19 42\n");
    }
}

#[test]
fn a_file_is_replaced_only_when_asked() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("toy.gguf");
    std::fs::write(&file, "precious").unwrap();
    refused(&["quantize", TOY, text(&file), "--type", "q4_0"], "--force");
    assert_eq!(std::fs::read(&file).unwrap(), b"precious");

    stdout(&["quantize", TOY, text(&file), "--type", "q4_0", "--force"]);
    assert!(json(&["inspect", text(&file)])["types"]["Q4_0"].is_object());
    refused(&["quantize", text(&file), text(&file), "--force"], "also the input");
    refused(&["quantize", TOY, text(&folder.path().join("config.json")), "--force"], ".gguf");
    refused(&["quantize", TOY, text(&file), "--type", "q1"], "q4_k_m");
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_nothing_behind() {
    use rustix::process::{Pid, Signal, kill_process};

    // The toy converts in a moment, so the signal may come too late. The file must then be whole.
    for _ in 0..20 {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("toy.gguf");
        let names = || Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
        let mut child = crate::neap(&["quantize", TOY, text(&file), "--threads", "1"]).spawn().unwrap();
        while names().is_empty() {
            assert!(child.try_wait().unwrap().is_none() || !names().is_empty(), "it ended without writing");
        }
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        }
        let status = child.wait().unwrap();
        if status.code() == Some(130) {
            return assert!(names().is_empty());
        }
        assert!(status.success(), "{status}");
        assert_eq!(names(), ["toy.gguf"]);
    }
    panic!("it was never interrupted");
}

#[test]
fn inspect_gives_the_architecture_sizes_and_memory() {
    let toy = json(&["inspect", TOY, "--context", "1000"]);
    assert_eq!((&toy["decoder"], &toy["layers"], &toy["experts"]["count"]), (&"2.0".into(), &4.into(), &32.into()));
    // Layers, keys and values, KV heads, head size, bytes and tokens.
    let cache = 4 * 2 * 2 * 32 * 4 * 1000;
    let weights: u64 = toy["types"].as_object().unwrap().values().map(|size| size["bytes"].as_u64().unwrap()).sum();
    assert_eq!(
        (&toy["memory"]["cache_bytes"], &toy["memory"]["total_bytes"]),
        (&cache.into(), &(weights + cache).into())
    );

    let routed = json(&["inspect", &fixture("block-routed")]);
    assert_eq!((&routed["decoder"], &routed["experts"]["router"]["kind"]), (&"2.2".into(), &"block".into()));

    let mixed = fixture("mixed.gguf");
    assert_eq!(json(&["inspect", &mixed])["memory"]["cache_type"], "F16");
    assert_eq!(json(&["inspect", &mixed, "--precision", "f32"])["memory"]["cache_type"], "F32");
    let table = stdout(&["inspect", &mixed]);
    assert!(["Q4_K", "Q6_K", "decoder", "KV cache"].iter().all(|word| table.contains(word)), "{table}");
}

#[test]
fn inspect_escapes_a_models_name() {
    let name = "a\u{1b}[2J\u{9b}\nb";
    let toy = edited_toy("config.json", |config| config["_name_or_path"] = name.into());
    assert!(stdout(&["inspect", text(toy.path())]).contains("a\\u001b[2J\\u009b\\u000ab"));
    assert!(!stdout(&["inspect", text(toy.path()), "--json"]).trim_end().contains(char::is_control));
    assert_eq!(json(&["inspect", text(toy.path())])["name"], name);
}
