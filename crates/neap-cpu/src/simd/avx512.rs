//! 512-bit x86 floats.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Floats, enter_with, intrinsics};

/// Proof of AVX-512F, which implies AVX2, FMA and F16C.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx512f").then_some(Self(()))
    }
}

impl Floats for Avx512 {
    type F = __m512;
    type Halves = [u8; 32];
    type Singles = [u8; 64];

    enter_with!("avx512f");

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn if_less(a: __m512, b: __m512, then: __m512, otherwise: __m512) -> __m512 {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then)
        }
        fn exponent_from_low_bits(a: __m512) -> __m512 { cast(_mm512_slli_epi32::<23>(cast(a))) }
        fn sum_lanes(a: __m512) -> f32 { _mm512_reduce_add_ps(a) }
        fn max_lane(a: __m512) -> f32 { _mm512_reduce_max_ps(a) }
        fn widen_f16(halves: &[u8; 32]) -> __m512 { _mm512_cvtph_ps(cast(*halves)) }
        fn widen_bf16(halves: &[u8; 32]) -> __m512 {
            cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*halves))))
        }
    }
}
