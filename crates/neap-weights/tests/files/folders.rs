use std::fs;

use neap_quant::DType;
use neap_weights::{Error, Weights};
use tempfile::TempDir;

use crate::{assert_refused, gguf, patch, safetensors, tensor};

const INDEX: &str = "model.safetensors.index.json";
const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::Builder::new().prefix("my 模型 ").tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn index() -> Vec<u8> {
    let [first, second] = SHARDS;
    format!("\u{feff}{{\r\n\"metadata\": null,\r\n\"weight_map\": {{\"a\": \"{first}\", \"b\": \"{second}\"}}}}").into()
}

fn sharded(more: &[(&str, &[u8])]) -> TempDir {
    folder(&[&[(SHARDS[0], &safetensors(&["a"])[..]), (SHARDS[1], &safetensors(&["b"]))], more].concat())
}

#[track_caller]
fn assert_whole(weights: neap_weights::Result<Weights>) {
    let weights = weights.unwrap();
    assert_eq!(weights.names().len(), 2);
    for name in ["a", "b"] {
        assert_eq!(weights.get(name).unwrap().tensor().to_f32(), tensor(name, DType::BF16).to_f32());
    }
}

#[test]
fn every_layout_opens_from_the_folder_or_any_file_in_it() {
    let (stray, both) = (safetensors(&["a", "z"]), safetensors(&["a", "b"]));
    let litter = [("._model.safetensors", &b"\0\x05\x16\x07"[..]), ("README.md", b"")];
    let layouts = [
        folder(&[("model.safetensors", &both), ("expected.safetensors", &stray), litter[0]]),
        folder(&[("weights.safetensors", &both), ("pytorch_model.bin", b"PK"), litter[0]]),
        sharded(&litter),
        sharded(&[(INDEX, &index()), ("model.safetensors", &stray), ("junk.safetensors", b"junk")]),
    ];
    for layout in layouts {
        assert_whole(Weights::open(layout.path()));
        fs::read_dir(layout.path()).unwrap().for_each(|file| assert_whole(Weights::open(file.unwrap().path())));
    }
}

#[cfg(unix)]
#[test]
fn a_gguf_file_cut_into_pieces_opens_after_the_command_in_its_error() {
    let whole = gguf(&Default::default(), &[("a", DType::BF16), ("b", DType::BF16)]);
    let (start, end) = whole.split_at(1001);
    for [first, second] in [
        ["m-Q4_K_S.gguf.part-00001-of-00002.gguf", "m-Q4_K_S.gguf.part-00002-of-00002.gguf"],
        ["-it's $0.gguf.part1of2", "-it's $0.gguf.part2of2"],
    ] {
        let pieces = folder(&[(first, start), (second, end)]);
        let paths = ["", first, second].map(|name| pieces.path().join(name));
        paths.iter().for_each(|path| assert_refused(Weights::open(path), &["cut into pieces"]));

        let message = Weights::open(pieces.path()).unwrap_err().to_string();
        let command = ["-c", message.lines().last().unwrap()];
        assert!(std::process::Command::new("sh").args(command).current_dir(&pieces).status().unwrap().success());
        paths.iter().for_each(|path| assert_whole(Weights::open(path)));
    }
}

#[test]
fn files_and_tensors_in_memory() {
    assert_whole(Weights::from_files([
        (INDEX, index()),
        (SHARDS[0], safetensors(&["a"])),
        (SHARDS[1], safetensors(&["b"])),
    ]));
    assert_whole(Ok(Weights::from_tensors(["a", "b"].map(|name| (name.into(), tensor(name, DType::BF16))))));
}

#[cfg(unix)]
#[test]
fn a_cache_snapshot_of_links() {
    let blobs = folder(&[("0", &index()), ("1", &safetensors(&["a"])), ("2", &safetensors(&["b"]))]);
    let snapshot = folder(&[]);
    for (blob, name) in [INDEX, SHARDS[0], SHARDS[1]].into_iter().enumerate() {
        std::os::unix::fs::symlink(blobs.path().join(blob.to_string()), snapshot.path().join(name)).unwrap();
    }
    assert_whole(Weights::open(snapshot.path().join(SHARDS[1])));
    fs::remove_file(blobs.path().join("2")).unwrap();
    assert_refused(Weights::open(snapshot.path()).unwrap().get("b"), &[SHARDS[1], "link", "missing"]);
}

#[test]
fn a_tensor_knows_its_place_in_its_file() {
    let folder = folder(&[("model.safetensors", &safetensors(&["a", "b"]))]);
    let weights = Weights::open(folder.path()).unwrap();
    let stored = weights.get("b").unwrap();
    let (path, offset) = weights.locate(stored.tensor()).unwrap();
    assert_eq!(&fs::read(path).unwrap()[offset as usize..], stored.tensor().bytes());
    assert_eq!(stored.read(512..1024).unwrap(), stored.tensor().row(1));
}

#[test]
fn only_a_needed_shard_is_missed() {
    for folder in [sharded(&[]), sharded(&[(INDEX, &index())])] {
        fs::remove_file(folder.path().join(SHARDS[1])).unwrap();
        let weights = Weights::open(folder.path()).unwrap();
        assert!(weights.get("a").is_ok());
        assert_refused(weights.get("b"), &[SHARDS[1], "missing", "\"b\""]);
    }
}

#[test]
fn mismatched_shards_are_named() {
    let wrong = sharded(&[(INDEX, &index()), (SHARDS[1], &safetensors(&["c"]))]);
    let weights = Weights::open(wrong.path()).unwrap();
    assert_refused(weights.get("b"), &[SHARDS[1], "\"b\" is missing"]);
    assert_refused(weights.get("c"), &[INDEX, "\"c\" is missing"]);
    let twice = sharded(&[("old.safetensors", &safetensors(&["b"]))]);
    assert_refused(Weights::open(twice.path()), &["old.safetensors", SHARDS[1], "\"b\""]);
}

#[test]
fn a_bad_index_is_named() {
    for (index, word) in [("{", "JSON"), ("{}", "weight_map"), (r#"{"weight_map": {"a": "../x"}}"#, "outside")] {
        assert_refused(Weights::from_files([(INDEX, index)]), &[INDEX, word]);
    }
}

#[test]
fn a_bad_header_is_named() {
    let open = |file: Vec<u8>| Weights::from_files([("model.safetensors", file)]);
    let edited = |marker, text: &str| open(patch(safetensors(&["a"]), marker, 0, text.as_bytes()));
    assert_refused(open(b"<!DOCTYPE html>".to_vec()), &["model.safetensors", "not a safetensors file"]);
    assert_refused(edited("\"shape\":[", "2"), &["model.safetensors", "\"a\"", "[2, 256]", "0..1536"]);
    assert_refused(edited("\"data_", "x"), &["\"a\"", "data_offsets"]);
    assert_refused(edited("\"dtype\":\"", "BOOL").unwrap().get("a"), &["\"a\"", "BOOL", "not supported"]);
}

#[test]
fn what_stands_in_for_weights_is_explained() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n";
    for name in ["model.safetensors", "model.gguf"] {
        assert_refused(Weights::open(folder(&[(name, pointer)]).path().join(name)), &[name, "git lfs pull"]);
    }
    for name in ["pytorch_model.bin", "model.bin", "pytorch_model-00001-of-00002.bin"] {
        assert_refused(Weights::open(folder(&[(name, b"PK")]).path()), &[name, "convert", "save_file"]);
    }
    let empty = folder(&[("training_args.bin", b"PK")]);
    assert!(matches!(Weights::open(empty.path()), Err(Error::NoWeights { .. })));
    assert_refused(Weights::open(empty.path().join("typo.gguf")), &["typo.gguf"]);
    assert_refused(Weights::open(folder(&[("model.safetensors", b"")]).path()), &["0 bytes"]);
}
