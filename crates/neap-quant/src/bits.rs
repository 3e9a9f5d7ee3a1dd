//! The bit packing that the block layouts share.
//!
//! Every layout stores `BITS` bits of each code in strips of `WIDTH` bytes: the lowest bits of a strip's bytes belong
//! to `WIDTH` consecutive codes, the next bits to the next `WIDTH` codes, and so on.

use half::f16;

/// ORs the bits stored in `packed` into `codes`, starting at bit `shift`.
#[inline(always)]
pub fn unpack<const BITS: usize, const WIDTH: usize>(packed: &[u8], shift: u32, codes: &mut [u8]) {
    for (strip, codes) in packed.as_chunks::<WIDTH>().0.iter().zip(codes.chunks_exact_mut(WIDTH * 8 / BITS)) {
        for (field, run) in codes.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate() {
            for i in 0..WIDTH {
                run[i] |= (strip[i] >> (field * BITS) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

/// The inverse of [`unpack`].
#[inline(always)]
pub fn pack<const BITS: usize, const WIDTH: usize>(codes: &[u8], shift: u32, packed: &mut [u8]) {
    for (strip, codes) in packed.as_chunks_mut::<WIDTH>().0.iter_mut().zip(codes.chunks_exact(WIDTH * 8 / BITS)) {
        *strip = [0; WIDTH];
        for (field, run) in codes.as_chunks::<WIDTH>().0.iter().enumerate() {
            for i in 0..WIDTH {
                strip[i] |= (run[i] >> shift & ((1 << BITS) - 1)) << (field * BITS);
            }
        }
    }
}

/// The eight scales and eight minimums in the 12 bytes of a Q4_K or Q5_K block.
#[inline(always)]
pub fn unpack_scales_and_mins(packed: &[u8]) -> ([u8; 8], [u8; 8]) {
    let (mut scales, mut mins) = ([0; 8], [0; 8]);
    for i in 0..4 {
        let (scale, min, late) = (packed[i], packed[i + 4], packed[i + 8]);
        (scales[i], scales[i + 4]) = (scale & 63, late & 15 | scale >> 6 << 4);
        (mins[i], mins[i + 4]) = (min & 63, late >> 4 | min >> 6 << 4);
    }
    (scales, mins)
}

/// The inverse of [`unpack_scales_and_mins`].
#[inline(always)]
pub fn pack_scales_and_mins(scales: &[u8; 8], mins: &[u8; 8], packed: &mut [u8]) {
    for i in 0..4 {
        packed[i] = scales[i] | scales[i + 4] >> 4 << 6;
        packed[i + 4] = mins[i] | mins[i + 4] >> 4 << 6;
        packed[i + 8] = scales[i + 4] & 15 | mins[i + 4] << 4;
    }
}

/// The f16 at `at`, converted without branches so that loops over it vectorise.
#[inline(always)]
pub fn read_f16(bytes: &[u8], at: usize) -> f32 {
    const REBIAS: u32 = (127 - 15) << 23;
    const SMALLEST_NORMAL: f32 = f32::from_bits(REBIAS + (1 << 23));
    let bits = u32::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
    let normal = ((bits & 0x7fff) << 13) + REBIAS;
    let subnormal = (f32::from_bits(normal + (1 << 23)) - SMALLEST_NORMAL).to_bits();
    let finite = if bits & 0x7c00 == 0 { subnormal } else { normal };
    let size = if bits & 0x7c00 == 0x7c00 { normal + REBIAS } else { finite };
    f32::from_bits(size | (bits & 0x8000) << 16)
}

/// Writes `value` as an f16 at `at`.
#[inline(always)]
pub fn write_f16(value: f32, bytes: &mut [u8], at: usize) {
    bytes[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}
