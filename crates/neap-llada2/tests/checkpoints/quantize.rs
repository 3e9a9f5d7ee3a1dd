use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use neap_llada2::{Checkpoint, Config, Error, Mix, QuantizeOptions, Release, TokenIds, Vocabulary, quantize};
use neap_quant::{DType, HostTensor};
use serde_json::json;

use crate::gguf::Gguf;
use crate::{Files, assert_refused, logits, model};

fn converted(source: &Checkpoint, options: &QuantizeOptions) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let size = quantize(source, folder.path().join("m.gguf"), options, drop).unwrap();
    let file = fs::read(folder.path().join("m.gguf")).unwrap();
    assert_eq!((size, entries(folder.path())), (file.len() as u64, 1));
    file
}

fn convert(source: &Checkpoint, mix: Mix) -> Checkpoint {
    Checkpoint::from_files([("m.gguf", converted(source, &QuantizeOptions::new(mix)))]).unwrap()
}

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// `source` with each matrix rounded as the Q8_0 mix rounds it, without going through a file.
fn rounded(source: &Checkpoint) -> Checkpoint {
    let tensors = source.weights().names().map(|name| {
        let tensor = source.weights().get(name).unwrap().tensor();
        let dtype = match tensor.shape() {
            [_, cols] if !name.ends_with(".gate.weight") => {
                if cols % 32 == 0 {
                    DType::Q8_0
                } else {
                    DType::F16
                }
            }
            _ => DType::F32,
        };
        (name.into(), HostTensor::from_f32(dtype, tensor.shape(), &tensor.to_f32()).unwrap())
    });
    Checkpoint::from_tensors(source.config().clone(), tensors).unwrap()
}

#[test]
fn everything_comes_back_from_the_file_alone() {
    let edits = Files::of("toy").with("modeling_llada2_moe.py", "editing_threshold");
    let sources = [
        edits.set("generation_config.json", json!({"eos_token_id": [746, 744]})).open(),
        Files::of("yarn").config(json!({"rope_theta": 3e6})).open(),
        Files::of("toy").config(json!({"num_hidden_layers": 1})).open(),
        Checkpoint::open(model("odd")),
        Checkpoint::open(model("block-routed")),
    ];
    assert_eq!(sources[0].as_ref().unwrap().release(), Release::V2_1);
    for (index, source) in sources.into_iter().map(Result::unwrap).enumerate() {
        let copy = convert(&source, Mix::Q8_0);
        let network = |of: &Checkpoint| Config { token_ids: TokenIds::default(), ..of.config().clone() };
        assert_eq!((network(&copy), copy.release()), (network(&source), source.release()));
        assert_eq!(copy.special_tokens().unwrap(), source.special_tokens().unwrap());
        assert_eq!(copy.tokenizer().unwrap(), source.tokenizer().unwrap());
        assert!(logits(&copy, None) == logits(&rounded(&source), None), "source {index}");
    }
}

#[test]
fn the_standard_tokenizer_keys_are_written_too_and_carry_over() {
    let toy = convert(&Checkpoint::open(model("toy")).unwrap(), Mix::Q8_0);
    let standard = Gguf::of(toy.weights()).without("huggingface").without("special_tokens").open().unwrap();
    let data = standard.tokenizer().unwrap().unwrap();
    assert_eq!(data.special_tokens, toy.tokenizer().unwrap().unwrap().special_tokens);
    let Vocabulary::Gguf { tokens, token_types, merges, .. } = &data.vocabulary else { panic!("not from the keys") };
    assert_eq!((tokens.len(), &*tokens[0], &*tokens[745], &*merges[0]), (768, "!", "<|mask|>", "Ġ t"));
    assert_eq!([0, 745, 767].map(|id| token_types[id]), [1, 3, 5]);
    assert_eq!(convert(&standard, Mix::Q4_0).tokenizer().unwrap().unwrap(), data);
}

#[test]
fn each_mix_has_its_types() {
    use DType::*;
    let source = Checkpoint::open(model("mixed.gguf")).unwrap();
    let names =
        ["token_embd", "blk.0.attn_qkv", "blk.0.ffn_down", "blk.1.ffn_down_exps", "blk.1.ffn_gate_inp", "output"];
    for (mix, types) in [
        (Mix::Q4_K_M, [Q4K, Q5K, Q4K, Q6K, F32, Q6K]),
        (Mix::Q5_K_M, [Q5K, Q6K, Q5K, Q6K, F32, Q6K]),
        (Mix::Q6_K, [Q6K, Q6K, Q6K, Q6K, F32, Q6K]),
        (Mix::Q8_0, [Q8_0, Q8_0, Q8_0, Q8_0, F32, Q8_0]),
        (Mix::Q4_0, [Q4_0, Q4_0, Q4_0, Q4_0, F32, Q6K]),
    ] {
        assert_eq!(mix.to_string().to_uppercase().parse(), Ok(mix));
        let copy = convert(&source, mix);
        assert_eq!(copy.config(), source.config());
        for (name, dtype) in names.into_iter().zip(types) {
            let [before, after] =
                [&source, &copy].map(|of| of.weights().get(&format!("{name}.weight")).unwrap().tensor());
            let expected = HostTensor::from_f32(dtype, before.shape(), &before.to_f32()).unwrap();
            assert_eq!(after.dtype(), dtype, "{mix} {name}");
            assert!(after.bytes() == if before.dtype() == dtype { before } else { &expected }.bytes(), "{mix} {name}");
        }
    }
}

#[test]
fn narrow_rows_fall_back_to_smaller_blocks_then_f16() {
    let types = |name| {
        let copy = convert(&Checkpoint::open(model(name)).unwrap(), Mix::Q4_K_M);
        ["token_embd.weight", "blk.0.attn_qkv.weight"].map(|name| copy.weights().get(name).unwrap().tensor().dtype())
    };
    assert_eq!((types("toy"), types("odd")), ([DType::Q5_0, DType::Q8_0], [DType::F16; 2]));
}

#[test]
fn threads_do_not_change_the_file() {
    let toy = Checkpoint::open(model("toy")).unwrap();
    let on = |threads| QuantizeOptions { threads: NonZeroUsize::new(threads), ..QuantizeOptions::new(Mix::Q4_K_M) };
    assert!(converted(&toy, &on(1)) == converted(&toy, &on(5)));
}

#[test]
fn an_existing_file_is_kept_unless_asked() {
    let (toy, folder) = (Checkpoint::open(model("toy")).unwrap(), tempfile::tempdir().unwrap());
    let (path, options) = (folder.path().join("m.gguf"), QuantizeOptions::new(Mix::Q8_0));
    let appears_meanwhile = quantize(&toy, &path, &options, |_| fs::write(&path, "mine").unwrap());
    assert!(matches!(appears_meanwhile, Err(Error::Exists { .. })));
    assert_refused(quantize(&toy, &path, &options, |_| panic!("work began")), &["m.gguf", "exists"]);
    assert_eq!((fs::read(&path).unwrap(), entries(folder.path())), (b"mine".to_vec(), 1));

    let mut reports = Vec::new();
    quantize(&toy, &path, &QuantizeOptions { overwrite: true, ..options }, |report| reports.push(report)).unwrap();
    let bytes = Checkpoint::open(&path).unwrap().summary(None).unwrap().total.bytes;
    assert!(reports.is_sorted_by_key(|report| report.done) && reports.iter().all(|report| report.total == bytes));
    assert_eq!((reports[0].done, reports.last().unwrap().done), (0, bytes));
    assert_refused(quantize(&toy, folder.path().join("absent/m.gguf"), &options, drop), &["absent"]);
}

#[test]
fn a_cancelled_or_failed_run_leaves_nothing() {
    let (toy, folder) = (Checkpoint::open(model("toy")).unwrap(), tempfile::tempdir().unwrap());
    let (path, cancel) = (folder.path().join("m.gguf"), AtomicBool::new(false));
    let options = QuantizeOptions { cancel: Some(&cancel), ..QuantizeOptions::new(Mix::Q8_0) };
    let result = quantize(&toy, &path, &options, |report| {
        assert!(!path.exists());
        cancel.store(report.done > 0, Ordering::Relaxed);
    });
    assert!(matches!(result, Err(Error::Cancelled)));

    let mut files = Files::of("toy");
    let weights = files.0.get_mut("model.safetensors").unwrap();
    *weights.last_chunk_mut().unwrap() = 0x7fc0_u16.to_le_bytes();
    let result = quantize(&files.open().unwrap(), &path, &QuantizeOptions::new(Mix::Q8_0), drop);
    assert_refused(result, &["model.safetensors", "token_embd", "NaN"]);
    assert_eq!(entries(folder.path()), 0);
}
