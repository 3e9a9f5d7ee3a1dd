//! The toy as people would have it on disk gives the same results as a clean copy.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use neap::{Builder, Checkpoint, Device, LogitsRequest, Mix, Prompt, QuantizeOptions, SpecialTokens};
use neap_weights::Weights;
use neap_weights::gguf::{Metadata, TensorInfo, Writer};
use serde_json::{Value, json};

const CONFIG: &str = "config.json";
const SETTINGS: &str = "tokenizer_config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// How the files that macOS leaves on other file systems start.
const APPLE_DOUBLE: &[u8] = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        ";

/// Everything that a model's files decide.
#[derive(Debug, PartialEq)]
struct Behaviour {
    config: neap::Config,
    special: SpecialTokens,
    prompt: Vec<u32>,
    logits: Vec<f32>,
    answer: String,
}

fn behaviour(path: &Path) -> neap::Result<Behaviour> {
    let model = Builder::from_path(path).device(Device::Cpu).threads(1).load()?;
    let question = "Sort 42 7 19.";
    let prompt = model.encode(&Prompt::from(question))?;
    let request = LogitsRequest::new(&prompt[..4]);
    let mut config = model.config().clone();
    // Only where the ids were written, which `special` covers.
    config.token_ids = neap::TokenIds::default();
    let (logits, answer) = (model.logits(&[request])?.remove(0).values, model.generate(question)?.text);
    Ok(Behaviour { config, special: model.special_tokens()?.clone(), prompt, logits, answer })
}

fn toy() -> PathBuf {
    xtask::root().join("crates/neap-cli/toy")
}

#[track_caller]
fn assert_clean(path: impl AsRef<Path>) {
    static CLEAN: LazyLock<Behaviour> = LazyLock::new(|| behaviour(&toy()).unwrap());
    assert_eq!(CLEAN.answer, "7 19 42");
    assert_eq!(behaviour(path.as_ref()).unwrap(), *CLEAN);
}

/// A copy of the toy, to edit.
struct Toy(tempfile::TempDir);

impl AsRef<Path> for Toy {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

impl Toy {
    /// Its folder's name has spaces and other scripts.
    fn new() -> Self {
        let copy = Self(tempfile::Builder::new().prefix("my models 模型 Модели é ").tempdir().unwrap());
        [CONFIG, SETTINGS, TOKENIZER, WEIGHTS].iter().fold(copy, |copy, name| copy.with(name, original(name)))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    fn edit(self, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let mut value = fs::read(self.path(name)).map_or(json!({}), |file| serde_json::from_slice(&file).unwrap());
        change(&mut value);
        self.with(name, value.to_string())
    }

    fn set(self, name: &str, keys: Value) -> Self {
        self.edit(name, |file| file.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone()))
    }

    /// With its weights in a shard that an index lists.
    fn indexed(self) -> Self {
        let shard = "model-00001-of-00001.safetensors";
        fs::rename(self.path(WEIGHTS), self.path(shard)).unwrap();
        let map: Value = Weights::open(toy()).unwrap().names().map(|name| (name, shard)).collect();
        self.set(INDEX, json!({"metadata": {"total_size": 1}, "weight_map": map}))
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        let message = behaviour(self.as_ref()).map(drop).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
    }
}

fn original(name: &str) -> Vec<u8> {
    fs::read(toy().join(name)).unwrap()
}

fn template() -> String {
    serde_json::from_slice::<Value>(&original(SETTINGS)).unwrap()["chat_template"].as_str().unwrap().into()
}

#[test]
fn a_path_with_spaces_and_other_scripts_to_the_folder_or_any_file_in_it() {
    let copy = Toy::new();
    ["", CONFIG, WEIGHTS].iter().for_each(|name| assert_clean(copy.path(name)));
}

#[cfg(unix)]
#[test]
fn a_cache_snapshot_of_links() {
    let (copy, cache) = (Toy::new().indexed(), tempfile::tempdir().unwrap());
    let (blobs, snapshot) = (cache.path().join("blobs"), cache.path().join("snapshots/0a1b"));
    [&blobs, &snapshot].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    for (blob, entry) in fs::read_dir(&copy).unwrap().map(Result::unwrap).enumerate() {
        fs::copy(entry.path(), blobs.join(blob.to_string())).unwrap();
        std::os::unix::fs::symlink(format!("../../blobs/{blob}"), snapshot.join(entry.file_name())).unwrap();
    }
    assert_clean(snapshot.join(CONFIG));
    assert_clean(snapshot);
}

#[test]
fn json_with_a_byte_order_mark_and_crlf() {
    let copy = Toy::new().indexed().set("generation_config.json", json!({"eos_token_id": 744}));
    let copy = [CONFIG, SETTINGS, TOKENIZER, INDEX, "generation_config.json"].iter().fold(copy, |copy, name| {
        let value: Value = serde_json::from_slice(&fs::read(copy.path(name)).unwrap()).unwrap();
        copy.with(name, format!("\u{feff}{value:#}\n").replace('\n', "\r\n"))
    });
    assert_clean(copy);
}

#[test]
fn unknown_keys_in_every_object() {
    fn add(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(add),
            Value::Object(object) => {
                // These keys are data: tokens, tensors, and the kind of a pattern.
                let is_data = |key: &str| matches!(key, "vocab" | "weight_map" | "pattern");
                object.iter_mut().filter(|(key, _)| !is_data(key)).for_each(|(_, inner)| add(inner));
                object.insert("added_by_a_newer_tool".into(), json!([{"a": null}, 1.5]));
            }
            _ => {}
        }
    }
    let files = [CONFIG, SETTINGS, TOKENIZER, INDEX, "generation_config.json"];
    assert_clean(files.iter().fold(Toy::new().indexed(), |copy, name| copy.edit(name, add)));
}

#[test]
fn null_for_an_absent_key() {
    let nulls = |value: &mut Value, keys: &str| keys.split_whitespace().for_each(|key| value[key] = Value::Null);
    let ids = "eos_token_id mask_token_id delete_token_id split_token_id";
    let optional = "_name_or_path head_dim partial_rotary_factor rope_parameters use_qk_norm use_qkv_bias hidden_act \
                    tie_word_embeddings expert_capacity block_size quantization_config use_sliding_window";
    let copy = Toy::new()
        .edit(CONFIG, |config| nulls(config, &format!("{ids} {optional}")))
        .edit("generation_config.json", |generation| nulls(generation, ids))
        .edit("special_tokens_map.json", |tokens| nulls(tokens, "eos_token mask_token"))
        .edit(SETTINGS, |settings| nulls(settings, "bos_token unk_token added_tokens_decoder"))
        .edit(TOKENIZER, |tokenizer| {
            nulls(tokenizer, "version decoder");
            nulls(&mut tokenizer["model"], "ignore_merges byte_level fuse_unk byte_fallback");
            nulls(&mut tokenizer["added_tokens"][2], "lstrip rstrip single_word normalized");
        });
    assert_clean(copy);
}

#[test]
fn whole_numbers_with_or_without_a_point() {
    assert_clean(Toy::new().set(CONFIG, json!({"rope_theta": 1000, "hidden_size": 128.0, "eos_token_id": 744.0})));
}

#[test]
fn the_end_id_as_a_list() {
    for file in [CONFIG, "generation_config.json"] {
        let unnamed = Toy::new().set(SETTINGS, json!({"eos_token": null}));
        assert_clean(unnamed.set(file, json!({"eos_token_id": [744]})));
    }
}

#[test]
fn special_tokens_as_objects_in_either_file() {
    let object = |text| json!({"__type": "AddedToken", "content": text, "lstrip": false, "special": true});
    for file in [SETTINGS, "special_tokens_map.json"] {
        let unnamed = Toy::new().set(SETTINGS, json!({"eos_token": null, "mask_token": null}));
        assert_clean(
            unnamed.set(file, json!({"eos_token": object("<|endoftext|>"), "mask_token": object("<|mask|>")})),
        );
    }
}

#[test]
fn the_template_in_either_file_or_in_a_named_list() {
    let with_template = |value: Value| Toy::new().set(SETTINGS, json!({"chat_template": value}));
    let saved_on_windows = format!("\u{feff}{}\r\n", template().replace("-%}{%-", "-%}\r\n{%-"));
    assert_clean(with_template(Value::Null).with("chat_template.jinja", saved_on_windows));
    assert_clean(with_template("stale".into()).with("chat_template.jinja", template()));
    let named = |name, template: &str| json!({"name": name, "template": template});
    assert_clean(with_template(json!([named("tool_use", "other"), named("default", &template())])));
    with_template(json!([named("a", "a"), named("b", "b")])).assert_refused(&[SETTINGS, "named \"default\""]);
}

#[test]
fn a_stray_safetensors_file_beside_an_index() {
    let mut stray = original(WEIGHTS);
    let half = stray.len() / 2;
    stray[half..].fill(0);
    assert_clean(Toy::new().indexed().with(WEIGHTS, &stray).with("consolidated.safetensors", &stray));
}

#[test]
fn the_files_that_macos_leaves() {
    // With no index and another name, the weights are found by listing the folder.
    let copy = Toy::new();
    fs::rename(copy.path(WEIGHTS), copy.path("toy.safetensors")).unwrap();
    let names = ["._toy.safetensors", "._config.json", "._tokenizer.json", "._toy.gguf", ".DS_Store"];
    assert_clean(names.iter().fold(copy, |copy, name| copy.with(name, APPLE_DOUBLE)));
}

#[test]
fn any_one_part_of_a_split_gguf() {
    let (copy, folder) = (Toy::new(), tempfile::tempdir().unwrap());
    let whole = copy.path("toy.gguf");
    neap::quantize(&Checkpoint::open(toy()).unwrap(), &whole, &QuantizeOptions::new(Mix::Q8_0), |_| {}).unwrap();
    let weights = Weights::open(&whole).unwrap();
    let names = Vec::from_iter(weights.names());
    let part = |index: usize| folder.path().join(format!("toy 模型-{:05}-of-00003.gguf", index + 1));
    for (index, own) in names.chunks(names.len().div_ceil(3)).enumerate() {
        let mut metadata = if index == 0 { weights.metadata().unwrap().clone() } else { Metadata::new() };
        metadata.extend([("split.no".into(), (index as u16).into()), ("split.count".into(), 3_u16.into())]);
        let tensor = |name: &str| weights.get(name).unwrap().tensor();
        let info = |name: &&str| {
            let (dtype, shape) = (tensor(name).dtype(), tensor(name).shape().into());
            TensorInfo { name: name.to_string(), dtype, shape }
        };
        let file = fs::File::create(part(index)).unwrap();
        let mut writer = Writer::new(file, &metadata, &Vec::from_iter(own.iter().map(info))).unwrap();
        own.iter().for_each(|name| writer.write(tensor(name).bytes()).unwrap());
        writer.finish().unwrap();
    }
    fs::write(folder.path().join("._toy 模型-00001-of-00003.gguf"), APPLE_DOUBLE).unwrap();

    let clean = behaviour(&whole).unwrap();
    for path in (0..3).map(part).chain([folder.path().into()]) {
        assert_eq!(behaviour(&path).unwrap(), clean, "{}", path.display());
    }
}

#[test]
fn an_ambiguous_or_unreadable_file_is_named_with_the_cause() {
    let config = String::from_utf8(original(CONFIG)).unwrap();
    let pasted_above = |entry: &str| Toy::new().with(CONFIG, config.replacen('{', &format!("{{{entry},"), 1));
    let yarn = r#""rope_scaling": {"rope_type": "yarn", "factor": 4}"#;
    pasted_above(yarn).assert_refused(&[CONFIG, "two values of `rope_scaling`", "line 16"]);
    assert_clean(pasted_above(r#""hidden_size": 128"#));

    let utf16 = Vec::from_iter(format!("\u{feff}{config}").encode_utf16().flat_map(u16::to_le_bytes));
    Toy::new().with(CONFIG, utf16).assert_refused(&[CONFIG, "UTF-8"]);

    let copy = Toy::new().with("a.safetensors", original(WEIGHTS));
    fs::rename(copy.path(WEIGHTS), copy.path("b.safetensors")).unwrap();
    copy.assert_refused(&["a.safetensors", "b.safetensors", "also in"]);
}
