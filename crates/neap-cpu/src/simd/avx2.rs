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

    #[inline(always)]
    fn sum_each<const N: usize>(self, table: &[[__m256; N]], column: usize) -> __m256 {
        let at = |row: usize| table[row][column];
        // SAFETY: the token proves AVX2.
        unsafe {
            let (high, low) = (sum_four(at(4), at(5), at(6), at(7)), sum_four(at(0), at(1), at(2), at(3)));
            _mm256_add_ps(_mm256_blend_ps::<0xF0>(low, high), _mm256_permute2f128_ps::<0x21>(low, high))
        }
    }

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
                let high = pod_read_unaligned(&high[..16]);
                match low.get(..32) {
                    // Zen can blend four times in a cycle, and insert once.
                    Some(low) => {
                        _mm256_blend_epi32::<0x0F>(opaque(_mm256_broadcastsi128_si256(high)), pod_read_unaligned(low))
                    }
                    None => _mm256_set_m128i(high, pod_read_unaligned(&low[..16])),
                }
            }
            fn add(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
            fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
            fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
            fn shift_left(a: __m256i, bits: u32) -> __m256i { _mm256_sllv_epi32(a, cast([bits; 8])) }
            fn shift_right(a: __m256i, bits: u32) -> __m256i { _mm256_srlv_epi32(a, cast([bits; 8])) }
            fn look_up(table: __m256i, indices: __m256i) -> __m256i { _mm256_shuffle_epi8(table, indices) }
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
            fn widen_f16_pairs(a: __m256i) -> [__m256; 2] {
                let lows_then_highs: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];
                let sorted = _mm256_permute4x64_epi64::<0xD8>(_mm256_shuffle_epi8(a, cast([lows_then_highs; 2])));
                [_mm256_cvtph_ps(_mm256_castsi256_si128(sorted)), _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted))]
            }
            fn in_order(value: __m256i) -> __m256i { in_order(value) }
        }
    };
}

/// In each half, the sums of the lanes of the four vectors. `haddps` would take twice as long.
#[inline]
#[target_feature(enable = "avx2")]
fn sum_four(a: __m256, b: __m256, c: __m256, d: __m256) -> __m256 {
    let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    _mm256_add_ps(_mm256_blend_ps::<0xCC>(ab, cd), _mm256_shuffle_ps::<0x4E>(ab, cd))
}

/// Left to itself the compiler sums a dot as a tree, which spills registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut value: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Keeps the compiler from rewriting the instructions on either side as others.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut value: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

/// A dot is two 16-bit sums in each lane. Widening them takes a multiplication, which applies the multiplier for free.
impl Ints for Avx2 {
    const ROWS: usize = 3;

    enter_with!("avx2,fma,f16c");
    shuffles!();

    /// Every product comes before any sum, so that a sum finds its operands ready.
    #[inline(always)]
    fn dots<const WIDE: usize, const N: usize>(
        self,
        dots: &mut [[__m256i; WIDE]; N],
        weights: [__m256i; WIDE],
        inputs: [__m256i; N],
    ) {
        let mut products = *dots;
        for (products, inputs) in products.iter_mut().zip(inputs) {
            for (product, weights) in products.iter_mut().zip(weights) {
                *product = self.in_order(self.dot(self.splat_byte(0), weights, inputs));
            }
        }
        for (dot, &product) in dots.as_flattened_mut().iter_mut().zip(products.as_flattened()) {
            // SAFETY: the token proves AVX2.
            *dot = self.in_order(unsafe { _mm256_add_epi16(*dot, product) });
        }
    }

    /// One vector of weights at a time, since its magnitudes take a register too.
    #[inline(always)]
    fn signed_dots<const WIDE: usize, const N: usize>(
        self,
        dots: &mut [[__m256i; WIDE]; N],
        weights: [__m256i; WIDE],
        inputs: [__m256i; N],
    ) {
        for (at, weights) in weights.into_iter().enumerate() {
            // SAFETY: the token proves AVX2.
            unsafe {
                let magnitudes = in_order(_mm256_abs_epi8(weights));
                for (dots, inputs) in dots.iter_mut().zip(inputs) {
                    let pairs = _mm256_maddubs_epi16(magnitudes, _mm256_sign_epi8(inputs, weights));
                    dots[at] = in_order(_mm256_add_epi32(dots[at], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
                }
            }
        }
    }

    #[inline(always)]
    fn multiplier(value: u16) -> u32 {
        u32::from(value) * 0x1_0001
    }

    intrinsics! {
        fn dot(dot: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
            _mm256_add_epi16(dot, _mm256_maddubs_epi16(unsigned, signed))
        }
        fn byte_multipliers(a: __m256i, byte: u8, signed: bool) -> __m256i {
            let pair = if signed { [ZERO_BYTE, byte] } else { [byte, ZERO_BYTE] };
            let lanes = _mm256_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0C0C_0C0C, 0, 0x0404_0404, 0x0808_0808, 0x0C0C_0C0C);
            let pairs = _mm256_shuffle_epi8(a, opaque(_mm256_or_si256(lanes, cast([pair; 16]))));
            if signed { _mm256_srai_epi16::<8>(pairs) } else { pairs }
        }
        fn scale_dot(dot: __m256i, multipliers: __m256i) -> __m256i { _mm256_madd_epi16(dot, multipliers) }
    }
}

/// The two VNNIs are one instruction in two encodings. A dot is an i32.
macro_rules! vnni {
    ($token:ty, $features:literal, $dot:ident) => {
        impl Ints for $token {
            const ROWS: usize = 4;
            const SIGNED_EXCESS: u8 = 128;

            enter_with!($features);
            shuffles!();

            #[inline(always)]
            fn signed_dots<const WIDE: usize, const N: usize>(
                self,
                dots: &mut [[__m256i; WIDE]; N],
                mut weights: [__m256i; WIDE],
                inputs: [__m256i; N],
            ) {
                for weights in &mut weights {
                    // SAFETY: the token proves AVX2.
                    *weights = unsafe { _mm256_xor_si256(*weights, self.splat_byte(Self::SIGNED_EXCESS)) };
                }
                self.dots(dots, weights, inputs);
            }

            intrinsics! {
                fn dot(dot: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i { $dot(dot, unsigned, signed) }
                fn byte_multipliers(a: __m256i, byte: u8, _signed: bool) -> __m256i {
                    _mm256_srai_epi32::<24>(_mm256_sllv_epi32(a, _mm256_set1_epi32(24 - 8 * i32::from(byte))))
                }
                fn scale_dot(dot: __m256i, multipliers: __m256i) -> __m256i { _mm256_mullo_epi32(dot, multipliers) }
            }
        }
    };
}

vnni!(AvxVnni, "avx2,fma,f16c,avxvnni", _mm256_dpbusd_avx_epi32);
vnni!(Avx512Vnni, "avx2,fma,f16c,avx512vl,avx512bw,avx512vnni", _mm256_dpbusd_epi32);
