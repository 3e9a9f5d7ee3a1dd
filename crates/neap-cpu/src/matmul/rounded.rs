//! Inputs rounded to 8 bits for the integer kernel, in blocks of 256 for types with integer scales and of 32 otherwise.
//!
//! Each block's step is a 15-bit multiple of one scale for the row, as on a GPU, so that an expert gets the same inputs
//! wherever it runs. A block of 32 has its multiple applied by an integer multiplication that AVX2 needs anyway.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};

use super::formats::{Format, SPAN, Vector};
use super::lanes::words_of;
use crate::buffer::Line;
use crate::simd::Ints;
use crate::simd::math::{ROUNDER, max_magnitude};

const MAX_MULTIPLIER: f32 = i16::MAX as f32;

/// 256 inputs, with what one [`Format`] needs to know of them. The constants below are its parts.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Span<T>(pub(super) [T; MULTIPLIERS.end]);

/// For each of the weights' mins, minus the sum of its inputs, two to a word.
pub(super) const NEGATED_SUMS: Range<usize> = 0..8;
pub(super) const QUANTS: Range<usize> = 8..72;
/// For each group, the dot that it starts from.
pub(super) const STARTS: Range<usize> = 72..88;
/// The multiplier of each block of 32: an f32, unless it scales a dot.
pub(super) const MULTIPLIERS: Range<usize> = 88..96;

/// What a dot finds added to every weight, which the [`STARTS`] cancel.
pub(super) const fn excess<S: Ints, W: Format>() -> u8 {
    if W::SIGNED { S::SIGNED_EXCESS } else { W::OFFSET }
}

/// 32 bits of one span for all the lanes, or of a span for each.
pub(super) trait Word: Pod {
    fn lanes<S: Ints>(self, s: S) -> S::I;
}

impl Word for u32 {
    #[inline(always)]
    fn lanes<S: Ints>(self, s: S) -> S::I {
        s.splat(self)
    }
}

impl Word for Vector {
    #[inline(always)]
    fn lanes<S: Ints>(self, _: S) -> S::I {
        cast(self)
    }
}

/// A span of a row. An input is its quant times `step`, and in a block of 32 times its multiplier.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rounded {
    pub(super) step: f32,
    pub(super) span: Span<u32>,
}

#[inline(always)]
pub(super) fn bytes(cols: usize) -> usize {
    cols.div_ceil(SPAN) * size_of::<Rounded>()
}

#[inline(always)]
pub(super) fn spans(row: &[Line], cols: usize) -> &[Rounded] {
    cast_slice(&cast_slice::<_, u8>(row)[..bytes(cols)])
}

/// Fills `row` from `values`. A NaN or an infinity among them leaves the steps not finite, and so every output.
#[inline(always)]
pub(super) fn round<S: Ints, W: Format>(s: S, values: &[f32], row: &mut [Line]) {
    // The floor keeps the steps and their reciprocals normal numbers.
    let largest = max_magnitude(values);
    let largest = if largest < 1e-30 { 1e-30 } else { largest };
    let (scale, block_len) = (largest / (127.0 * MAX_MULTIPLIER), if W::WHOLE_SPANS { SPAN } else { 32 });
    let spans: &mut [Rounded] = cast_slice_mut(&mut cast_slice_mut::<_, u8>(row)[..bytes(values.len())]);
    for (out, values) in spans.iter_mut().zip(values.chunks(SPAN)) {
        let (mut multipliers, mut reciprocals) = ([0.0; 8], [0.0; 8]);
        for (multiplier, block) in multipliers.iter_mut().zip(values.chunks_exact(block_len)) {
            *multiplier = max_magnitude(block);
        }
        for (multiplier, reciprocal) in multipliers.iter_mut().zip(&mut reciprocals) {
            *multiplier = (*multiplier / largest * MAX_MULTIPLIER).ceil().clamp(1.0, MAX_MULTIPLIER);
            *reciprocal = 1.0 / (scale * *multiplier);
        }
        let (quants, padding) = cast_slice_mut(&mut out.span.0[QUANTS]).split_at_mut(values.len());
        for ((quants, block), reciprocal) in
            quants.chunks_exact_mut(block_len).zip(values.chunks_exact(block_len)).zip(reciprocals)
        {
            for (quant, value) in quants.iter_mut().zip(block) {
                *quant = (value * reciprocal + ROUNDER).to_bits() as u8;
            }
        }
        padding.fill(0);
        out.step = if W::WHOLE_SPANS { scale * multipliers[0] } else { scale };
        for (bits, multiplier) in out.span.0[MULTIPLIERS].iter_mut().zip(multipliers) {
            let whole = (multiplier + ROUNDER).to_bits() as u16 & 0x7FFF;
            *bits = if W::SIGNED { multiplier.to_bits() } else { S::multiplier(whole) };
        }
    }
    for out in spans {
        summarise::<S, W>(s, &mut out.span);
    }
}

#[inline(always)]
fn summarise<S: Ints, W: Format>(s: S, span: &mut Span<u32>) {
    let mut negated = [0; SPAN];
    for (negated, quant) in negated.iter_mut().zip(cast_slice::<_, u8>(&span.0[QUANTS])) {
        *negated = quant.wrapping_neg();
    }
    if excess::<S, W>() != 0 {
        let all = span.0[STARTS].as_chunks_mut::<8>().0;
        for (starts, inputs) in all.iter_mut().zip(negated.chunks_exact(8 * W::GROUP)) {
            *starts = cast(eight_dots(s, excess::<S, W>(), inputs));
        }
    }
    if let Some(len) = (8 * SPAN).checked_div(W::MINS) {
        let all: &mut [[i16; 8]] = cast_slice_mut(&mut span.0[NEGATED_SUMS]);
        for (sums, inputs) in all.iter_mut().zip(negated.chunks_exact(len)) {
            let wide: [i32; 8] = cast(s.scale_dot(eight_dots(s, 1, inputs), s.splat(S::multiplier(1))));
            for (sum, wide) in sums.iter_mut().zip(wide) {
                *sum = wide as i16;
            }
        }
    }
}

/// In each lane, the dot of an eighth of `inputs` with one `weight` throughout.
#[inline(always)]
fn eight_dots<S: Ints>(s: S, weight: u8, inputs: &[u8]) -> S::I {
    let (len, mut dots) = (inputs.len() / 8, s.splat(0));
    for offset in (0..len).step_by(16) {
        for words in words_of(s, |lane| &inputs[lane * len + offset..][..16]) {
            dots = s.dot(dots, s.splat_byte(weight), words);
        }
    }
    dots
}
