use std::fs;

use neap_quant::DType;
use neap_weights::gguf::{Metadata, TensorInfo, Value, Writer};
use neap_weights::{Result, Weights};

use crate::{assert_refused, gguf, patch, tensor};

pub fn every_kind_of_value() -> Metadata {
    let values = [
        ("u8", 1_u8.into()),
        ("i8", (-2_i8).into()),
        ("u16", 3_u16.into()),
        ("i16", (-4_i16).into()),
        ("u32", 5_u32.into()),
        ("i32", (-6_i32).into()),
        ("u64", u64::MAX.into()),
        ("i64", i64::MIN.into()),
        ("f32", 0.5_f32.into()),
        ("f64", 0.1_f64.into()),
        ("flag", true.into()),
        ("text", "汐 🌊".into()),
        ("words", Value::array(["", "two words"])),
        ("numbers", Value::array([-1, 7])),
        ("general.alignment", 64_u32.into()),
    ];
    values.into_iter().map(|(key, value): (&str, Value)| (key.into(), value)).collect()
}

fn open(file: Vec<u8>) -> Result<Weights> {
    Weights::from_files([("m.gguf", file)])
}

fn two_tensors() -> Vec<u8> {
    gguf(&every_kind_of_value(), &[("first", DType::Q4K), ("second", DType::F16)])
}

/// What follows a tensor's name: its rank, two dimensions, type and offset.
const COLS: usize = 4;
const TYPE: usize = 20;
const OFFSET: usize = 24;

#[test]
fn what_is_written_is_read() {
    let names = DType::ALL.map(|dtype| dtype.to_string());
    let tensors: Vec<_> = names.iter().map(String::as_str).zip(DType::ALL).collect();
    let weights = open(gguf(&every_kind_of_value(), &tensors)).unwrap();
    let metadata = weights.metadata().unwrap();
    assert_eq!(metadata, &every_kind_of_value());
    assert!(metadata["words"].as_array().unwrap().iter().eq(["".into(), "two words".into()]));
    for (name, dtype) in tensors {
        let read = weights.get(name).unwrap().tensor();
        assert_eq!((read.dtype(), read.shape(), read.bytes()), (dtype, &[3, 256][..], tensor(name, dtype).bytes()));
    }
}

#[test]
fn the_writer_holds_its_caller_to_the_header() {
    let info = TensorInfo { name: "a".into(), dtype: DType::F32, shape: vec![2] };
    let writer = |tensors: &[TensorInfo]| Writer::new(Vec::new(), &Metadata::new(), tensors);
    assert!(writer(std::slice::from_ref(&info)).unwrap().finish().is_err());
    assert!(writer(std::slice::from_ref(&info)).unwrap().write(&[0; 9]).is_err());
    assert!(writer(&[info.clone(), info.clone()]).is_err());
    assert!(writer(&[TensorInfo { dtype: DType::Q8_0, ..info }]).is_err());
}

#[test]
fn damage_is_named() {
    let huge = (1_u64 << 60).to_le_bytes();
    let cases: [(&str, usize, &[u8], &[&str]); 13] = [
        ("GG", 0, b"ML", &["not a GGUF file"]),
        ("GGUF", 0, &[1, 0, 0, 0], &["version 1"]),
        ("GGUF", 0, &[0, 0, 0, 3], &["big-endian"]),
        ("GGUF", 4, &huge, &["1152921504606846976 tensors"]),
        ("GGUF", 12, &huge, &["1152921504606846976 keys"]),
        ("text", 4, &huge, &["\"text\"", "1152921504606846976 bytes"]),
        ("numbers", 8, &huge, &["\"numbers\"", "1152921504606846976 values"]),
        ("general.alignment", 4, &[0], &["general.alignment"]),
        ("second", 0, &[200], &["\"second\"", "200 dimensions"]),
        ("second", OFFSET, &huge, &["\"second\"", "past the file's"]),
        ("second", OFFSET, &[64, 0], &["\"second\"", "inside another"]),
        ("second", OFFSET, &[1], &["\"second\"", "multiple of 64"]),
        ("first", COLS, &[32, 0], &["\"first\"", "rows of 32", "Q4_K"]),
    ];
    for (marker, skip, bytes, words) in cases {
        assert_refused(open(patch(two_tensors(), marker, skip, bytes)), &[&["m.gguf"], words].concat());
    }
}

#[test]
fn another_type_is_refused_by_name() {
    for (number, name) in [(3, "Q4_1"), (20, "IQ4_NL"), (39, "MXFP4"), (200, "number 200")] {
        let weights = open(patch(two_tensors(), "first", TYPE, &[number])).unwrap();
        assert_refused(weights.get("first"), &["m.gguf", "\"first\"", name]);
        assert!(weights.get("second").is_ok());
    }
}

#[test]
fn a_split_file_opens_from_any_part_and_needs_them_all() {
    let folder = tempfile::tempdir().unwrap();
    let part = |number: usize| folder.path().join(format!("my-model-{number:05}-of-00003.gguf"));
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        let mut metadata = if index == 0 { every_kind_of_value() } else { Metadata::new() };
        metadata.insert("split.no".into(), (index as u16).into());
        metadata.insert("split.count".into(), 3_u16.into());
        metadata.insert("split.tensors.count".into(), 3.into());
        fs::write(part(index + 1), gguf(&metadata, &[(name, DType::Q8_0)])).unwrap();
    }
    for path in [part(1), part(2), part(3), folder.path().into()] {
        let weights = Weights::open(path).unwrap();
        assert_eq!(weights.metadata().unwrap()["u32"], 5_u32.into());
        assert_eq!(weights.get("c").unwrap().tensor().bytes(), tensor("c", DType::Q8_0).bytes());
        assert_eq!(weights.get("b").unwrap().path(), part(2));
    }

    let renamed = folder.path().join("renamed.gguf");
    fs::rename(part(2), &renamed).unwrap();
    assert_refused(Weights::open(part(3)), &["my-model-00002-of-00003.gguf", "missing"]);
    assert_refused(Weights::open(renamed), &["renamed.gguf", "one of 3 parts"]);
    fs::copy(part(3), part(2)).unwrap();
    assert_refused(Weights::open(part(1)), &["00002-of-00003", "split.no"]);
}

#[test]
fn a_file_is_known_by_its_contents_and_a_folder_must_have_one() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["sha256-blob", "q4.gguf", "._q4.gguf"] {
        fs::write(folder.path().join(name), two_tensors()).unwrap();
    }
    assert!(Weights::open(folder.path().join("sha256-blob")).unwrap().path().ends_with("sha256-blob"));
    assert!(Weights::open(folder.path()).unwrap().path().ends_with("q4.gguf"));
    fs::write(folder.path().join("q8.gguf"), two_tensors()).unwrap();
    assert_refused(Weights::open(folder.path()), &["several", "q4.gguf", "q8.gguf"]);
}
