//! Both formats, as people have them and as they break.

mod allocations;
mod folders;
mod gguf;
mod mutation;

use std::fmt::Debug;

use neap_quant::{DType, HostTensor};
use neap_weights::gguf::{Metadata, TensorInfo, Writer};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// A matrix whose values follow from its name.
fn tensor(name: &str, dtype: DType) -> HostTensor {
    let values: Vec<f32> = (0..3 * 256).map(|i| ((i + usize::from(name.as_bytes()[0])) as f32).sin()).collect();
    HostTensor::from_f32(dtype, &[3, 256], &values).unwrap()
}

/// BF16 [`tensor`]s, written by the format's own crate.
fn safetensors(names: &[&str]) -> Vec<u8> {
    let tensors: Vec<_> = names.iter().map(|&name| (name, tensor(name, DType::BF16))).collect();
    let view = |tensor| TensorView::new(Dtype::BF16, vec![3, 256], HostTensor::bytes(tensor)).unwrap();
    let metadata = [("shape".into(), "a key that tensors also have".into())].into();
    safetensors::serialize(tensors.iter().map(|(name, tensor)| (*name, view(tensor))), Some(metadata)).unwrap()
}

fn gguf(metadata: &Metadata, tensors: &[(&str, DType)]) -> Vec<u8> {
    let info = |&(name, dtype): &(&str, _)| TensorInfo { name: name.into(), dtype, shape: vec![3, 256] };
    let mut writer = Writer::new(Vec::new(), metadata, &tensors.iter().map(info).collect::<Vec<_>>()).unwrap();
    let data: Vec<u8> = tensors.iter().flat_map(|&(name, dtype)| tensor(name, dtype).bytes().to_vec()).collect();
    data.chunks(1000).for_each(|piece| writer.write(piece).unwrap());
    writer.finish().unwrap()
}

#[track_caller]
fn assert_refused(result: neap_weights::Result<impl Debug>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

/// Overwrites the bytes that start `skip` past the first `marker`.
fn patch(mut file: Vec<u8>, marker: &str, skip: usize, bytes: &[u8]) -> Vec<u8> {
    let at = file.windows(marker.len()).position(|window| window == marker.as_bytes()).unwrap() + marker.len() + skip;
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}
