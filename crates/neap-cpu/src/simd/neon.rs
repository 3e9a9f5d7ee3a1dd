//! Arm vectors. Each is a pair of registers, so 32 registers hold the 16 vectors that kernels are tiled for.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{cast, pod_read_unaligned};

use super::{Floats, Ints, enter_with, intrinsics};

/// Proof of NEON.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Neon(());

/// Proof of NEON and its dot products.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NeonDot(());

impl Neon {
    pub(crate) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("neon").then_some(Self(()))
    }
}

impl NeonDot {
    pub(crate) fn detect() -> Option<Self> {
        Neon::detect().and(is_aarch64_feature_detected!("dotprod").then_some(Self(())))
    }
}

type F = [float32x4_t; 2];
type I = [uint32x4_t; 2];

/// Evaluates an expression on each half of the named vectors.
macro_rules! halves {
    (|$($vector:ident),*| $half:expr) => {
        [{ $(let $vector = $vector[0];)* $half }, { $(let $vector = $vector[1];)* $half }]
    };
}

impl Floats for Neon {
    type F = F;
    type Halves = [u8; 16];
    type Singles = [u8; 32];

    enter_with!("neon");

    intrinsics! {
        fn splat(value: f32) -> F { [vdupq_n_f32(value); 2] }
        fn add(a: F, b: F) -> F { halves!(|a, b| vaddq_f32(a, b)) }
        fn sub(a: F, b: F) -> F { halves!(|a, b| vsubq_f32(a, b)) }
        fn mul(a: F, b: F) -> F { halves!(|a, b| vmulq_f32(a, b)) }
        fn div(a: F, b: F) -> F { halves!(|a, b| vdivq_f32(a, b)) }
        fn mul_add(a: F, b: F, c: F) -> F { halves!(|a, b, c| vfmaq_f32(c, a, b)) }
        fn max(a: F, b: F) -> F { halves!(|a, b| vmaxq_f32(a, b)) }
        fn if_less(a: F, b: F, then: F, otherwise: F) -> F {
            halves!(|a, b, then, otherwise| vbslq_f32(vcltq_f32(a, b), then, otherwise))
        }
        fn exponent_from_low_bits(a: F) -> F { halves!(|a| cast(vshlq_n_u32::<23>(cast(a)))) }
        fn sum_lanes(a: F) -> f32 { vaddvq_f32(vaddq_f32(a[0], a[1])) }
        fn max_lane(a: F) -> f32 { vmaxvq_f32(vmaxq_f32(a[0], a[1])) }
        fn pair_mul_add(a: F, b: F, c: F) -> F {
            halves!(|a, b, c| {
                let (a, b): (int16x8_t, int16x8_t) = (cast(a), cast(b));
                cast(vaddq_s32(cast(c), vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))))
            })
        }
        fn i32_to_f32(a: F) -> F { halves!(|a| vcvtq_f32_s32(cast(a))) }
        fn widen_f16(halves: &[u8; 16]) -> F {
            let (low, high): (float32x4_t, float32x4_t);
            asm!(
                "fcvtl {low:v}.4s, {halves:v}.4h",
                "fcvtl2 {high:v}.4s, {halves:v}.8h",
                halves = in(vreg) cast::<_, uint16x8_t>(*halves),
                low = out(vreg) low,
                high = out(vreg) high,
                options(pure, nomem, nostack),
            );
            [low, high]
        }
        fn widen_bf16(halves: &[u8; 16]) -> F {
            let halves: uint16x8_t = cast(*halves);
            [cast(vshll_n_u16::<16>(vget_low_u16(halves))), cast(vshll_high_n_u16::<16>(halves))]
        }
    }
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sum: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: the function's features include the instruction, which touches only registers.
    unsafe {
        asm!(
            "sdot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
            sum = inout(vreg) sum,
            a = in(vreg) a,
            b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// A dot is an i32. Both operands are read as signed.
impl Ints for NeonDot {
    type I = I;
    type Floats = Neon;
    const ROWS: usize = 2;

    enter_with!("neon,dotprod");

    #[inline(always)]
    fn floats(self) -> Neon {
        Neon(())
    }

    #[inline(always)]
    fn load_halves(self, low: &[u8], high: &[u8]) -> I {
        [pod_read_unaligned(&low[..16]), pod_read_unaligned(&high[..16])]
    }

    intrinsics! {
        fn add(a: I, b: I) -> I { halves!(|a, b| vaddq_u32(a, b)) }
        fn and(a: I, b: I) -> I { halves!(|a, b| vandq_u32(a, b)) }
        fn or(a: I, b: I) -> I { halves!(|a, b| vorrq_u32(a, b)) }
        fn shift_left(a: I, bits: u32) -> I { halves!(|a| vshlq_u32(a, vdupq_n_s32(bits as i32))) }
        fn shift_right(a: I, bits: u32) -> I { halves!(|a| vshlq_u32(a, vdupq_n_s32(-(bits as i32)))) }
        fn look_up(table: I, indices: I) -> I { halves!(|table, indices| cast(vqtbl1q_u8(cast(table), cast(indices)))) }
        fn transpose(rows: [I; 4]) -> [I; 4] {
            let [a, b, c, d] = rows;
            let (ac_low, ac_high) = (halves!(|a, c| vzip1q_u32(a, c)), halves!(|a, c| vzip2q_u32(a, c)));
            let (bd_low, bd_high) = (halves!(|b, d| vzip1q_u32(b, d)), halves!(|b, d| vzip2q_u32(b, d)));
            [
                halves!(|ac_low, bd_low| vzip1q_u32(ac_low, bd_low)),
                halves!(|ac_low, bd_low| vzip2q_u32(ac_low, bd_low)),
                halves!(|ac_high, bd_high| vzip1q_u32(ac_high, bd_high)),
                halves!(|ac_high, bd_high| vzip2q_u32(ac_high, bd_high)),
            ]
        }
        fn to_floats(a: I) -> F { halves!(|a| vcvtq_f32_s32(cast(a))) }
        fn byte_multipliers(a: I, byte: u8, _signed: bool) -> I {
            halves!(|a| cast(vshrq_n_s32::<24>(vshlq_s32(cast(a), vdupq_n_s32(24 - 8 * i32::from(byte))))))
        }
        fn scale_dot(dot: I, multipliers: I) -> I { halves!(|dot, multipliers| vmulq_u32(dot, multipliers)) }
        fn dot(dot: I, unsigned: I, signed: I) -> I { halves!(|dot, unsigned, signed| sdot(dot, unsigned, signed)) }
    }

    #[inline(always)]
    fn widen_f16_pairs(self, a: I) -> [F; 2] {
        // SAFETY: the token proves NEON.
        let (lows, highs) = unsafe { (vuzp1q_u16(cast(a[0]), cast(a[1])), vuzp2q_u16(cast(a[0]), cast(a[1]))) };
        [self.floats().widen_f16(&cast(lows)), self.floats().widen_f16(&cast(highs))]
    }

    #[inline(always)]
    fn signed_dots<const WIDE: usize, const N: usize>(
        self,
        dots: &mut [[I; WIDE]; N],
        weights: [I; WIDE],
        inputs: [I; N],
    ) {
        self.dots(dots, weights, inputs);
    }
}
