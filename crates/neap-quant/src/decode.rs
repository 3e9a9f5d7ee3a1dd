//! Stored bytes to f32.

use std::array::from_fn;
use std::hint::black_box;

use crate::bits::{read_f16, unpack, unpack_scales_and_mins};
use crate::wide::with_wide_vectors;
use crate::{DType, IQ4_VALUES};

/// Decodes whole blocks of `dtype`.
///
/// # Panics
/// Unless `bytes` is exactly the storage of `values`.
pub fn decode(dtype: DType, bytes: &[u8], values: &mut [f32]) {
    assert_eq!(dtype.row_bytes(values.len()), Some(bytes.len()), "bytes for {} {dtype} values", values.len());
    with_wide_vectors(
        #[inline(always)]
        || match dtype {
            DType::F32 => each(bytes, values, |&bytes, [value]| *value = f32::from_le_bytes(bytes)),
            DType::F16 => each(bytes, values, |bytes: &[u8; 2], [value]| *value = read_f16(bytes, 0)),
            DType::BF16 => each(bytes, values, |&bytes, [value]| {
                *value = f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16);
            }),
            DType::Q8_0 => each(bytes, values, q8_0),
            DType::Q4_0 => each(bytes, values, q4_0),
            DType::Q5_0 => each(bytes, values, q5_0),
            DType::Q2K => each(bytes, values, q2_k),
            DType::Q3K => each(bytes, values, q3_k),
            DType::Q4K => each(bytes, values, q4_k),
            DType::Q5K => each(bytes, values, q5_k),
            DType::Q6K => each(bytes, values, q6_k),
            DType::IQ4XS => each(bytes, values, iq4_xs),
        },
    );
}

#[inline(always)]
fn each<const BYTES: usize, const LEN: usize>(
    bytes: &[u8],
    values: &mut [f32],
    decode_block: impl Fn(&[u8; BYTES], &mut [f32; LEN]),
) {
    for (block, values) in bytes.as_chunks().0.iter().zip(values.as_chunks_mut().0) {
        decode_block(block, values);
    }
}

/// `scale * (code - zero)`, with one scale for each group of `LEN` values.
#[inline(always)]
fn centred<const LEN: usize>(codes: &[u8], zero: u8, scales: &[f32], values: &mut [f32]) {
    for ((codes, values), scale) in codes.as_chunks::<LEN>().0.iter().zip(values.as_chunks_mut::<LEN>().0).zip(scales) {
        // Without this barrier the compiler vectorises across groups, a byte at a time, and not within each.
        let codes = *black_box(codes);
        for i in 0..LEN {
            values[i] = scale * f32::from(codes[i].wrapping_sub(zero) as i8);
        }
    }
}

/// `d * scale * code - dmin * min`, with one scale and minimum for each group of `LEN` values.
#[inline(always)]
fn shifted<const LEN: usize>(codes: &[u8], units: &[u8], scales: &[u8], mins: &[u8], values: &mut [f32]) {
    let (d, dmin) = (read_f16(units, 0), read_f16(units, 2));
    for (group, (codes, values)) in codes.as_chunks::<LEN>().0.iter().zip(values.as_chunks_mut::<LEN>().0).enumerate() {
        let (scale, min) = (d * f32::from(scales[group]), dmin * f32::from(mins[group]));
        for i in 0..LEN {
            values[i] = scale * f32::from(codes[i]) - min;
        }
    }
}

#[inline(always)]
fn q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    centred::<32>(&block[2..], 0, &[read_f16(block, 0)], values);
}

#[inline(always)]
fn q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    let mut codes = [0; 32];
    unpack::<4, 16>(&block[2..], 0, &mut codes);
    centred::<32>(&codes, 8, &[read_f16(block, 0)], values);
}

#[inline(always)]
fn q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    let mut codes = [0; 32];
    unpack::<1, 1>(&block[2..6], 4, &mut codes);
    unpack::<4, 16>(&block[6..], 0, &mut codes);
    centred::<32>(&codes, 16, &[read_f16(block, 0)], values);
}

#[inline(always)]
fn q2_k(block: &[u8; 84], values: &mut [f32; 256]) {
    let (mut codes, mut scales_then_mins) = ([0; 256], [0; 32]);
    unpack::<4, 16>(&block[..16], 0, &mut scales_then_mins);
    unpack::<2, 32>(&block[16..80], 0, &mut codes);
    shifted::<16>(&codes, &block[80..], &scales_then_mins[..16], &scales_then_mins[16..], values);
}

#[inline(always)]
fn q3_k(block: &[u8; 110], values: &mut [f32; 256]) {
    let (mut codes, mut scales) = ([0; 256], [0; 16]);
    unpack::<1, 32>(&block[..32], 2, &mut codes);
    unpack::<2, 32>(&block[32..96], 0, &mut codes);
    unpack::<4, 8>(&block[96..104], 0, &mut scales);
    unpack::<2, 4>(&block[104..108], 4, &mut scales);
    let d = read_f16(block, 108);
    centred::<16>(&codes, 4, &scales.map(|scale| d * (f32::from(scale) - 32.0)), values);
}

#[inline(always)]
fn q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    let mut codes = [0; 256];
    unpack::<4, 32>(&block[16..], 0, &mut codes);
    let (scales, mins) = unpack_scales_and_mins(&block[4..16]);
    shifted::<32>(&codes, block, &scales, &mins, values);
}

#[inline(always)]
fn q5_k(block: &[u8; 176], values: &mut [f32; 256]) {
    let mut codes = [0; 256];
    unpack::<1, 32>(&block[16..48], 4, &mut codes);
    unpack::<4, 32>(&block[48..], 0, &mut codes);
    let (scales, mins) = unpack_scales_and_mins(&block[4..16]);
    shifted::<32>(&codes, block, &scales, &mins, values);
}

#[inline(always)]
fn q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let mut codes = [0; 256];
    unpack::<4, 64>(&block[..128], 0, &mut codes);
    unpack::<2, 32>(&block[128..192], 4, &mut codes);
    let d = read_f16(block, 208);
    let scales: [f32; 16] = from_fn(|group| d * f32::from(block[192 + group] as i8));
    centred::<16>(&codes, 32, &scales, values);
}

#[inline(always)]
fn iq4_xs(block: &[u8; 136], values: &mut [f32; 256]) {
    let (mut codes, mut scales) = ([0; 256], [0; 8]);
    unpack::<2, 1>(&block[2..4], 4, &mut scales);
    unpack::<4, 1>(&block[4..8], 0, &mut scales);
    unpack::<4, 16>(&block[8..], 0, &mut codes);
    for code in &mut codes {
        *code = IQ4_VALUES[usize::from(*code & 15)] as u8;
    }
    let d = read_f16(block, 0);
    centred::<32>(&codes, 0, &scales.map(|scale| d * (f32::from(scale) - 32.0)), values);
}
