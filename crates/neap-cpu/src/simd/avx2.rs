//! 256-bit x86 vectors: floats on AVX2, and integer dots on AVX2 or either VNNI.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use super::{Floats, Ints, ZERO_BYTE, enter_with, intrinsics};

/// Proof of AVX2, FMA and F16C.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Avx2(());

/// Proof of [`Avx2`] and AVX-VNNI.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AvxVnni(());

/// Proof of [`Avx2`] and of AVX-512's VNNI on 256 bits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Avx512Vnni(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        let has = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        (has && is_x86_feature_detected!("f16c")).then_some(Self(()))
    }
}

impl AvxVnni {
    pub(crate) fn detect() -> Option<Self> {
        Avx2::detect().and(is_x86_feature_detected!("avxvnni").then_some(Self(())))
    }
}

impl Avx512Vnni {
    pub(crate) fn detect() -> Option<Self> {
        let has = is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vl");
        Avx2::detect().and((has && is_x86_feature_detected!("avx512bw")).then_some(Self(())))
    }
}

impl Floats for Avx2 {
    type F = __m256;
    type Halves = [u8; 16];
    type Singles = [u8; 32];

    const FAST_PAIRS: bool = true;

    enter_with!("avx2,fma,f16c");

    intrinsics! {
        fn pair(a: __m256, b: __m256) -> __m256 {
            cast(_mm256_blend_epi16::<0xAA>(cast(a), _mm256_slli_epi32::<16>(cast(b))))
        }
        fn pair_mul_add(a: __m256, b: __m256, c: __m256) -> __m256 {
            cast(_mm256_add_epi32(cast(c), _mm256_madd_epi16(cast(a), cast(b))))
        }
        fn i32_to_f32(a: __m256) -> __m256 { _mm256_cvtepi32_ps(cast(a)) }
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn if_less(a: __m256, b: __m256, then: __m256, otherwise: __m256) -> __m256 {
            _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b))
        }
        fn exponent_from_low_bits(a: __m256) -> __m256 { cast(_mm256_slli_epi32::<23>(cast(a))) }
        fn sum_lanes(a: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn max_lane(a: __m256) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
        fn widen_f16(halves: &[u8; 16]) -> __m256 { _mm256_cvtph_ps(cast(*halves)) }
        fn widen_bf16(halves: &[u8; 16]) -> __m256 {
            // The broadcast is part of the load, which leaves one instruction beside the multiply-adds.
            const HIGH_HALVES: [[u8; 4]; 8] = {
                let (mut lanes, mut lane) = ([[ZERO_BYTE; 4]; 8], 0);
                while lane < 8 {
                    (lanes[lane][2], lanes[lane][3]) = (2 * lane as u8, 2 * lane as u8 + 1);
                    lane += 1;
                }
                lanes
            };
            cast(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*halves)), cast(HIGH_HALVES)))
        }
    }
}

/// The part of [`Ints`] that isn't about dots.
macro_rules! shuffles {
    () => {
        type I = __m256i;
        type Floats = Avx2;

        #[inline(always)]
        fn floats(self) -> Avx2 {
            Avx2(())
        }

        intrinsics! {
            fn load_halves(low: &[u8], high: &[u8]) -> __m256i {
                _mm256_set_m128i(pod_read_unaligned(&high[..16]), pod_read_unaligned(&low[..16]))
            }
            fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
            fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
            fn shift_left(a: __m256i, bits: u32) -> __m256i { _mm256_sllv_epi32(a, cast([bits; 8])) }
            fn shift_right(a: __m256i, bits: [u32; 8]) -> __m256i { _mm256_srlv_epi32(a, cast(bits)) }
            fn look_up(table: __m256i, indices: __m256i) -> __m256i { _mm256_shuffle_epi8(table, indices) }
            fn spread(a: __m256i, b: __m256i) -> [__m256i; 4] {
                let (a, b) = (cast(a), cast(b));
                [
                    cast(_mm256_shuffle_ps::<0x00>(a, b)),
                    cast(_mm256_shuffle_ps::<0x55>(a, b)),
                    cast(_mm256_shuffle_ps::<0xAA>(a, b)),
                    cast(_mm256_shuffle_ps::<0xFF>(a, b)),
                ]
            }
            fn transpose(rows: [__m256i; 4]) -> [__m256i; 4] {
                let [a, b, c, d] = rows;
                let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
                [
                    _mm256_unpacklo_epi64(ab_low, cd_low),
                    _mm256_unpackhi_epi64(ab_low, cd_low),
                    _mm256_unpacklo_epi64(ab_high, cd_high),
                    _mm256_unpackhi_epi64(ab_high, cd_high),
                ]
            }
            fn to_floats(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
            fn splat_f16_pair(bytes: &[u8]) -> [__m256; 2] {
                let pairs = _mm256_cvtph_ps(_mm_set1_epi32(pod_read_unaligned(&bytes[..4])));
                [_mm256_moveldup_ps(pairs), _mm256_movehdup_ps(pairs)]
            }
            fn sum_each(vectors: [__m256; 8]) -> __m256 {
                let [a, b, c, d, e, f, g, h] = vectors;
                let low = add_neighbours(add_neighbours(a, b), add_neighbours(c, d));
                let high = add_neighbours(add_neighbours(e, f), add_neighbours(g, h));
                _mm256_add_ps(_mm256_blend_ps::<0xF0>(low, high), _mm256_permute2f128_ps::<0x21>(low, high))
            }
        }
    };
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_neighbours(a: __m256, b: __m256) -> __m256 {
    _mm256_add_ps(_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0xDD>(a, b))
}

/// A dot is two 16-bit sums in each lane. Widening them takes a multiplication, which applies the multiplier for free.
impl Ints for Avx2 {
    enter_with!("avx2,fma,f16c");
    shuffles!();

    intrinsics! {
        fn dot(start: __m256i, unsigned: &[__m256i], signed: &[__m256i]) -> __m256i {
            let mut sum = start;
            for (&unsigned, &signed) in unsigned.iter().zip(signed) {
                sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(unsigned, signed));
            }
            sum
        }
        fn multipliers(values: [u32; 8]) -> __m256i {
            _mm256_or_si256(cast(values), _mm256_slli_epi32::<16>(cast(values)))
        }
        fn scale_dot(dot: __m256i, multipliers: __m256i) -> __m256 {
            _mm256_cvtepi32_ps(_mm256_madd_epi16(dot, multipliers))
        }
        fn signed_dot(_start: __m256i, weights: &[__m256i; 8], inputs: &[__m256i; 8]) -> __m256i {
            let mut sum = _mm256_setzero_si256();
            for (&weights, &inputs) in weights.iter().zip(inputs) {
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights));
                sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
            sum
        }
    }
}

/// The two VNNIs are one instruction in two encodings. A dot is an i32.
macro_rules! vnni {
    ($token:ty, $features:literal, $dot:ident) => {
        impl Ints for $token {
            enter_with!($features);
            shuffles!();

            intrinsics! {
                fn dot(start: __m256i, unsigned: &[__m256i], signed: &[__m256i]) -> __m256i {
                    // Two chains, because the instruction's latency is several times its cost.
                    let mut sums = [start, _mm256_setzero_si256()];
                    for (index, (&unsigned, &signed)) in unsigned.iter().zip(signed).enumerate() {
                        sums[index % 2] = $dot(sums[index % 2], unsigned, signed);
                    }
                    _mm256_add_epi32(sums[0], sums[1])
                }
                fn multipliers(values: [u32; 8]) -> __m256i { cast(_mm256_cvtepi32_ps(cast(values))) }
                fn scale_dot(dot: __m256i, multipliers: __m256i) -> __m256 {
                    _mm256_mul_ps(_mm256_cvtepi32_ps(dot), cast(multipliers))
                }
            }

            #[inline(always)]
            fn signed_dot(self, start: __m256i, weights: &[__m256i; 8], inputs: &[__m256i; 8]) -> __m256i {
                let mut raised = *weights;
                for weights in &mut raised {
                    // SAFETY: the token proves AVX2.
                    *weights = unsafe { _mm256_xor_si256(*weights, self.splat_byte(0x80)) };
                }
                self.dot(start, &raised, inputs)
            }
        }
    };
}

vnni!(AvxVnni, "avx2,fma,f16c,avxvnni", _mm256_dpbusd_avx_epi32);
vnni!(Avx512Vnni, "avx2,fma,f16c,avx512vl,avx512bw,avx512vnni", _mm256_dpbusd_epi32);
