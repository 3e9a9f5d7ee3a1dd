//! Functions of float vectors and slices. An element's result never depends on its place in a slice.

use super::{Floats, MAX_LANES};

/// Adding this rounds a float below 2²² to a whole number, which is left in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// eˣ to about one unit in the last place, for x up to 88. It is exactly 0 below -80, so no denormal slows later work.
#[inline(always)]
pub(crate) fn exp<S: Floats>(s: S, x: S::F) -> S::F {
    const EXPONENT_BIAS: f32 = 127.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let rounded = s.mul_add(x, s.splat(std::f32::consts::LOG2_E), s.splat(ROUNDER + EXPONENT_BIAS));
    let twos = s.sub(rounded, s.splat(ROUNDER + EXPONENT_BIAS));
    let rest = s.mul_add(twos, s.splat(-LN_2_LOW), s.mul_add(twos, s.splat(-LN_2_HIGH), x));
    let mut series = s.splat(1.394_858e-3);
    for coefficient in [8.375_129e-3, 4.166_622e-2, 1.666_641_5e-1, 0.5, 1.0, 1.0] {
        series = s.mul_add(series, rest, s.splat(coefficient));
    }
    s.if_less(x, s.splat(-80.0), s.splat(0.0), s.mul(series, s.exponent_from_low_bits(rounded)))
}

/// `1 / (1 + e⁻ˣ)`.
#[inline(always)]
pub(crate) fn sigmoid<S: Floats>(s: S, x: S::F) -> S::F {
    let (negated, highest) = (s.sub(s.splat(0.0), x), s.splat(87.0));
    s.div(s.splat(1.0), s.add(s.splat(1.0), exp(s, s.if_less(highest, negated, highest, negated))))
}

/// Up to `LANES` of `values`, then `padding`.
#[inline(always)]
pub(crate) fn load_padded<S: Floats>(s: S, values: &[f32], padding: f32) -> S::F {
    if values.len() >= S::LANES {
        return s.load(values);
    }
    let mut padded = [padding; MAX_LANES];
    copy_lanes::<S>(values, &mut padded);
    s.load(&padded)
}

/// Stores as many lanes as `values` has room for.
#[inline(always)]
pub(crate) fn store_partial<S: Floats>(s: S, vector: S::F, values: &mut [f32]) {
    if values.len() >= S::LANES {
        return s.store(vector, values);
    }
    copy_lanes::<S>(bytemuck::cast_slice(&[vector]), values);
}

/// Copies as many lanes as both have. A call to `memcpy`, even one never made, would cost its loop its registers.
#[inline(always)]
fn copy_lanes<S: Floats>(from: &[f32], to: &mut [f32]) {
    for lane in 0..S::LANES {
        if let (Some(from), Some(to)) = (from.get(lane), to.get_mut(lane)) {
            *to = *from;
        }
    }
}

/// The largest of `values`, which may or may not be a NaN among them.
#[inline(always)]
pub(crate) fn max<S: Floats>(s: S, values: &[f32]) -> f32 {
    let mut highest = s.splat(f32::NEG_INFINITY);
    for chunk in values.chunks(S::LANES) {
        highest = s.max(highest, load_padded(s, chunk, f32::NEG_INFINITY));
    }
    s.max_lane(highest)
}

/// The largest magnitude, or NaN if there is one.
#[inline(always)]
pub(crate) fn max_magnitude(values: &[f32]) -> f32 {
    let mut bits = 0;
    for value in values {
        bits = bits.max(value.abs().to_bits());
    }
    f32::from_bits(bits)
}

/// The sum of `exp((value - offset) * scale)`.
#[inline(always)]
pub(crate) fn sum_exp<S: Floats>(s: S, values: &[f32], offset: f32, scale: f32) -> f32 {
    let mut sum = s.splat(0.0);
    for chunk in values.chunks(S::LANES) {
        let shifted = s.sub(load_padded(s, chunk, f32::NEG_INFINITY), s.splat(offset));
        sum = s.add(sum, exp(s, s.mul(shifted, s.splat(scale))));
    }
    s.sum_lanes(sum)
}

/// Replaces `values` with `values / sqrt(mean(values²) + eps) * weight`.
#[inline(always)]
pub(crate) fn rms_norm<S: Floats>(s: S, values: &mut [f32], weight: &[f32], eps: f32) {
    let mut squares = s.splat(0.0);
    for chunk in values.chunks(S::LANES) {
        let vector = load_padded(s, chunk, 0.0);
        squares = s.mul_add(vector, vector, squares);
    }
    let scale = (s.sum_lanes(squares) / values.len() as f32 + eps).sqrt().recip();
    for (value, weight) in values.iter_mut().zip(weight) {
        *value = *value * scale * weight;
    }
}

/// `sum += values * weight`.
#[inline(always)]
pub(crate) fn add_scaled(sum: &mut [f32], values: &[f32], weight: f32) {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum += value * weight;
    }
}
