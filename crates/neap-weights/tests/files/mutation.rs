//! Damaged headers give an error or sound tensors, and never a panic or a large allocation.

use neap_quant::DType;
use neap_weights::Weights;
use neap_weights::gguf::Value;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::allocations::allocated_by;
use crate::gguf::every_kind_of_value;
use crate::{gguf, safetensors};

/// Bytes to write over the header: any, a boundary value, or what changes a JSON number.
fn damage() -> impl Strategy<Value = Vec<(Index, Vec<u8>)>> {
    let edges = select(vec![0, 1, 9, 1 << 16, 1 << 26, 1 << 31, u32::MAX.into(), 1 << 40, 1 << 63, u64::MAX]);
    let bytes = prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        edges.prop_map(|edge: u64| edge.to_le_bytes().to_vec()),
        prop::collection::vec(select(b"0199-e,".to_vec()), 1..4),
    ];
    prop::collection::vec((any::<Index>(), bytes), 1..4)
}

fn check(name: &str, mut file: Vec<u8>, header: usize, damage: Vec<(Index, Vec<u8>)>) {
    for (place, bytes) in damage {
        file[place.index(header)..][..bytes.len()].copy_from_slice(&bytes);
    }
    let allocated = allocated_by(|| {
        let Ok(weights) = Weights::from_files([(name, file)]) else { return };
        for tensor in weights.names().flat_map(|name| weights.get(name)).map(|stored| stored.tensor()) {
            assert_eq!(tensor.to_f32().len(), tensor.shape().iter().product::<usize>());
        }
        let arrays = weights.metadata().into_iter().flat_map(|metadata| metadata.values()).filter_map(Value::as_array);
        arrays.flat_map(|array| array.iter()).for_each(drop);
    });
    assert!(allocated < 200_000, "{allocated} bytes were allocated");
}

proptest! {
    #![proptest_config(Config {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn in_gguf(damage in damage()) {
        let file = gguf(&every_kind_of_value(), &[("a", DType::Q4K), ("b", DType::F16)]);
        let header = file.len() - 448 - 1536;
        check("model.gguf", file, header, damage);
    }

    #[test]
    fn in_safetensors(damage in damage()) {
        let file = safetensors(&["a", "b"]);
        let header = file.len() - 2 * 1536;
        check("model.safetensors", file, header, damage);
    }
}

#[test]
fn every_truncation_is_refused() {
    let gguf = gguf(&every_kind_of_value(), &[("a", DType::F16)]);
    for (name, file) in [("model.gguf", gguf), ("model.safetensors", safetensors(&["a"]))] {
        for length in 0..file.len() {
            crate::assert_refused(Weights::from_files([(name, file[..length].to_vec())]), &[name, "truncated"]);
        }
    }
}
