//! The codecs against ggml's, and tensors' checks. `make_fixtures.py` records the fixtures.

use std::path::Path;

use bytes::Bytes;
use half::f16;
use neap_quant::{DType, Error, HostTensor};

fn fixture(name: &str) -> Bytes {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/codecs/fixtures").join(name)).unwrap().into()
}

fn weights() -> Vec<f32> {
    HostTensor::new(fixture("weights.bin"), DType::F16, &[64, 256]).unwrap().to_f32()
}

fn round_trip(dtype: DType, values: &[f32]) -> Vec<f32> {
    HostTensor::from_f32(dtype, &[values.len()], values).unwrap().to_f32()
}

#[test]
fn decoders_match_python_bit_for_bit_at_any_alignment() {
    for dtype in DType::ALL {
        let file = fixture(&format!("{dtype}.bin"));
        let (stored, expected) = file.split_at(dtype.row_bytes(1024).unwrap());
        for padding in 0..2 {
            let shifted = Bytes::from([&[0][..padding], stored].concat()).slice(padding..);
            let values = HostTensor::new(shifted, dtype, &[4, 256]).unwrap().to_f32();
            assert!(values.iter().flat_map(|value| value.to_le_bytes()).eq(expected.iter().copied()), "{dtype}");
        }
    }
}

#[test]
fn every_f16_decodes() {
    let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    let values = HostTensor::new(bytes.into(), DType::F16, &[1 << 16]).unwrap().to_f32();
    for (bits, value) in (0..=u16::MAX).zip(values) {
        let expected = f16::from_bits(bits).to_f32();
        assert!(value.to_bits() == expected.to_bits() || value.is_nan() && expected.is_nan(), "{bits:#x}");
    }
}

#[test]
fn encoders_lose_no_more_than_llama_cpps() {
    let (weights, errors) = (weights(), fixture("llama_cpp_errors.txt"));
    let errors: Vec<_> = str::from_utf8(&errors).unwrap().lines().map(|line| line.split_once(' ').unwrap()).collect();
    for dtype in DType::ALL {
        let theirs: f64 = errors.iter().find(|(name, _)| *name == dtype.to_string()).unwrap().1.parse().unwrap();
        let ours: f64 = round_trip(dtype, &weights).iter().zip(&weights).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        // The record has seven digits, and the float types tie.
        assert!(ours <= theirs * (1.0 + 1e-6), "{dtype}: {ours} against {theirs}");
    }
}

#[test]
fn flat_and_lopsided_blocks_survive() {
    let spike = |value| (0..256).map(|i| if i == 77 { value } else { 0.0 }).collect::<Vec<f32>>();
    for values in [vec![0.0; 256], vec![0.37; 256], vec![-900.0; 256], spike(3.0), spike(-3.0)] {
        let largest = values.iter().fold(0.0_f32, |largest, value| largest.max(value.abs()));
        for dtype in DType::ALL {
            for (decoded, value) in round_trip(dtype, &values).iter().zip(&values) {
                assert!((decoded - value).abs() <= 0.04 * largest, "{dtype}: {value} became {decoded}");
            }
        }
    }
}

#[test]
fn extreme_values_give_finite_blocks() {
    for size in [1e-42, 1e-20, 1e12, 1e30, f32::NAN, f32::INFINITY] {
        let values: Vec<f32> = weights()[..256].iter().map(|value| value * size).collect();
        for dtype in DType::ALL.into_iter().filter(|dtype| dtype.is_quantised()) {
            let decoded = round_trip(dtype, &values);
            assert!(!size.is_finite() || decoded.iter().all(|value| value.is_finite()), "{dtype} at {size}");
        }
    }
}

#[test]
fn a_block_does_not_depend_on_its_neighbours() {
    let values = &weights()[..11 * 32];
    for dtype in [DType::Q8_0, DType::Q4_0, DType::Q5_0] {
        let alone: Vec<f32> = values.chunks(32).flat_map(|block| round_trip(dtype, block)).collect();
        assert_eq!(round_trip(dtype, values), alone, "{dtype}");
    }
}

#[test]
fn q8_0_never_uses_the_code_that_has_no_negative() {
    let tensor = HostTensor::from_f32(DType::Q8_0, &[512, 32], &weights()).unwrap();
    assert!((0..512).all(|row| !tensor.row(row)[2..].contains(&0x80)));
}

#[test]
fn views_share_the_bytes() {
    let stack = HostTensor::from_f32(DType::Q4K, &[4, 16, 256], &weights()).unwrap();
    let view = stack.index(3).unwrap();
    assert_eq!((stack.rows(), view.shape()), (64, &[16, 256][..]));
    assert!(std::ptr::eq(view.row(1), stack.row(49)));
    assert_eq!(format!("{view:?}"), "HostTensor(Q4_K [16, 256])");
    assert!(matches!(stack.index(4), Err(Error::Index { .. })));
    assert!(matches!(view.index(0).unwrap().index(0), Err(Error::PartialBlock { .. })));
}

#[test]
fn sizes_are_checked() {
    let new = |dtype, shape: &[usize]| HostTensor::new(Bytes::new(), dtype, shape);
    assert!(matches!(new(DType::Q4K, &[8, 32]), Err(Error::PartialBlock { cols: 32, .. })));
    assert!(matches!(new(DType::F16, &[3]), Err(Error::ByteCount { expected: 6, found: 0, .. })));
    assert!(matches!(new(DType::F32, &[usize::MAX, 2, 0]), Err(Error::TooLarge { .. })));
    assert!(matches!(HostTensor::from_f32(DType::F32, &[1 << 28], &[0.0]), Err(Error::ValueCount { .. })));
    assert_eq!((DType::Q6K.row_bytes(512), DType::Q6K.row_bytes(128)), (Some(420), None));
}
