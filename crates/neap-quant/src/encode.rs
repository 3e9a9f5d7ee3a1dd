//! f32 to stored bytes.

use half::bf16;

use crate::DType;
use crate::bits::{pack, pack_scales_and_mins, write_f16};
use crate::fit::{Iq4, Shifted, Uniform, centred_blocks, centred_groups, shifted_groups};
use crate::wide::with_wide_vectors;

/// Rounds or quantises whole blocks of `dtype`. A block that holds a NaN or an infinity gets arbitrary codes.
///
/// # Panics
/// Unless `bytes` is exactly the storage of `values`.
pub fn encode(dtype: DType, values: &[f32], bytes: &mut [u8]) {
    assert_eq!(dtype.row_bytes(values.len()), Some(bytes.len()), "bytes for {} {dtype} values", values.len());
    match dtype {
        DType::F32 => each(values, bytes, |[value], bytes| *bytes = value.to_le_bytes()),
        DType::F16 => each(values, bytes, |&[value], bytes: &mut [u8; 2]| write_f16(value, bytes, 0)),
        DType::BF16 => each(values, bytes, |&[value], bytes| *bytes = bf16::from_f32(value).to_le_bytes()),
        DType::Q8_0 => small_blocks::<34>(values, bytes, centred_blocks::<i8>, |codes, out| out.copy_from_slice(codes)),
        DType::Q4_0 => small_blocks::<18>(values, bytes, centred_blocks::<Uniform<8>>, |codes, out| {
            pack::<4, 16>(codes, 0, out);
        }),
        DType::Q5_0 => small_blocks::<22>(values, bytes, centred_blocks::<Uniform<16>>, |codes, out| {
            pack::<1, 1>(codes, 4, &mut out[..4]);
            pack::<4, 16>(codes, 0, &mut out[4..]);
        }),
        DType::Q2K => each(values, bytes, q2_k),
        DType::Q3K => each(values, bytes, q3_k),
        DType::Q4K => each(values, bytes, q4_k),
        DType::Q5K => each(values, bytes, q5_k),
        DType::Q6K => each(values, bytes, q6_k),
        DType::IQ4XS => each(values, bytes, iq4_xs),
    }
}

fn each<const LEN: usize, const BYTES: usize>(
    values: &[f32],
    bytes: &mut [u8],
    encode_block: impl Fn(&[f32; LEN], &mut [u8; BYTES]),
) {
    with_wide_vectors(
        #[inline(always)]
        || {
            for (values, block) in values.as_chunks().0.iter().zip(bytes.as_chunks_mut().0) {
                encode_block(values, block);
            }
        },
    );
}

/// Blocks of 32 values that start with their scale, fitted eight at a time.
fn small_blocks<const BYTES: usize>(
    values: &[f32],
    bytes: &mut [u8],
    fit: impl Fn(&[f32; 256]) -> ([f32; 8], [u8; 256]),
    pack_codes: impl Fn(&[u8], &mut [u8]),
) {
    with_wide_vectors(
        #[inline(always)]
        || {
            for (values, blocks) in values.chunks(256).zip(bytes.as_chunks_mut::<BYTES>().0.chunks_mut(8)) {
                let mut padded = [0.0; 256];
                padded[..values.len()].copy_from_slice(values);
                let (scales, codes) = fit(&padded);
                for ((block, codes), scale) in blocks.iter_mut().zip(codes.chunks_exact(32)).zip(scales) {
                    write_f16(scale, block, 0);
                    pack_codes(codes, &mut block[2..]);
                }
            }
        },
    );
}

#[inline(always)]
fn q2_k(values: &[f32; 256], block: &mut [u8; 84]) {
    let fit = shifted_groups::<16, 16>(values, 3.0, 15.0);
    pack::<4, 16>([fit.scales, fit.mins].as_flattened(), 0, &mut block[..16]);
    pack::<2, 32>(&fit.codes, 0, &mut block[16..80]);
    write_f16(fit.d, block, 80);
    write_f16(fit.dmin, block, 82);
}

#[inline(always)]
fn q3_k(values: &[f32; 256], block: &mut [u8; 110]) {
    let (d, scales, codes) = centred_groups::<Uniform<4>, 16, 16>(values, 32.0);
    let scales = scales.map(|scale| scale.wrapping_add(32));
    pack::<1, 32>(&codes, 2, &mut block[..32]);
    pack::<2, 32>(&codes, 0, &mut block[32..96]);
    pack::<4, 8>(&scales, 0, &mut block[96..104]);
    pack::<2, 4>(&scales, 4, &mut block[104..108]);
    write_f16(d, block, 108);
}

/// The 16 bytes that Q4_K and Q5_K blocks start with.
#[inline(always)]
fn write_scales(fit: &Shifted<8>, block: &mut [u8]) {
    write_f16(fit.d, block, 0);
    write_f16(fit.dmin, block, 2);
    pack_scales_and_mins(&fit.scales, &fit.mins, &mut block[4..16]);
}

#[inline(always)]
fn q4_k(values: &[f32; 256], block: &mut [u8; 144]) {
    let fit = shifted_groups::<32, 8>(values, 15.0, 63.0);
    write_scales(&fit, block);
    pack::<4, 32>(&fit.codes, 0, &mut block[16..]);
}

#[inline(always)]
fn q5_k(values: &[f32; 256], block: &mut [u8; 176]) {
    let fit = shifted_groups::<32, 8>(values, 31.0, 63.0);
    write_scales(&fit, block);
    pack::<1, 32>(&fit.codes, 4, &mut block[16..48]);
    pack::<4, 32>(&fit.codes, 0, &mut block[48..]);
}

#[inline(always)]
fn q6_k(values: &[f32; 256], block: &mut [u8; 210]) {
    let (d, scales, codes) = centred_groups::<Uniform<32>, 16, 16>(values, 128.0);
    pack::<4, 64>(&codes, 0, &mut block[..128]);
    pack::<2, 32>(&codes, 4, &mut block[128..192]);
    block[192..208].copy_from_slice(&scales);
    write_f16(d, block, 208);
}

#[inline(always)]
fn iq4_xs(values: &[f32; 256], block: &mut [u8; 136]) {
    let (d, scales, codes) = centred_groups::<Iq4, 32, 8>(values, 32.0);
    let scales = scales.map(|scale| scale.wrapping_add(32));
    write_f16(d, block, 0);
    pack::<2, 1>(&scales, 4, &mut block[2..4]);
    pack::<4, 1>(&scales, 0, &mut block[4..8]);
    pack::<4, 16>(&codes, 0, &mut block[8..]);
}
