//! Inputs rounded to 8 bits for the integer kernel, in blocks of 256 for types with integer scales and of 32 otherwise.
//!
//! Each block's step is a 15-bit multiple of one scale for the row. So a block's step can be applied by an integer
//! multiplication that AVX2 needs anyway, and the row's only once per output.

use bytemuck::{Pod, Zeroable, cast, cast_ref, cast_slice, cast_slice_mut};

use super::formats::{Format, SPAN};
use super::lanes::Rows;
use crate::buffer::{LINE, Line};
use crate::simd::Ints;
use crate::simd::math::{ROUNDER, max_magnitude};

const MAX_MULTIPLIER: f32 = i16::MAX as f32;

/// 256 inputs, with what one [`Format`] needs to know of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Span {
    pub(super) quants: [u32; SPAN / 4],
    /// Each block's multiplier: an f32, unless it scales a dot.
    pub(super) multipliers: [u32; 8],
    /// For each of the weights' mins, minus the sum of its inputs, two to a word.
    pub(super) negated_sums: [u32; 8],
    /// For each group, the dot that cancels the weights' offset.
    pub(super) starts: [u32; 16],
}

/// A row is a line that starts with its scale, then its spans.
#[inline(always)]
pub(super) fn lines(cols: usize) -> usize {
    1 + cols.div_ceil(SPAN) * size_of::<Span>() / LINE
}

#[inline(always)]
pub(super) fn scale(row: &[Line]) -> f32 {
    cast_slice(row)[0]
}

#[inline(always)]
pub(super) fn spans(row: &[Line], cols: usize) -> &[Span] {
    cast_slice(&row[1..lines(cols)])
}

/// Fills `row` from `values`. A NaN or an infinity among them leaves the scale not finite, and so every output.
#[inline(always)]
pub(super) fn round<S: Ints, W: Format>(s: S, values: &[f32], row: &mut [Line]) {
    // The floor keeps the steps and their reciprocals normal numbers.
    let largest = max_magnitude(values);
    let largest = if largest < 1e-30 { 1e-30 } else { largest };
    let (scale, block_len) = (largest / (127.0 * MAX_MULTIPLIER), if W::WHOLE_SPANS { SPAN } else { 32 });
    cast_slice_mut(row)[0] = scale;
    let spans: &mut [Span] = cast_slice_mut(&mut row[1..lines(values.len())]);
    for (span, values) in spans.iter_mut().zip(values.chunks(SPAN)) {
        let (mut multipliers, mut reciprocals) = ([0.0; 8], [0.0; 8]);
        for (multiplier, block) in multipliers.iter_mut().zip(values.chunks_exact(block_len)) {
            *multiplier = max_magnitude(block);
        }
        for (multiplier, reciprocal) in multipliers.iter_mut().zip(&mut reciprocals) {
            *multiplier = (*multiplier / largest * MAX_MULTIPLIER).ceil().clamp(1.0, MAX_MULTIPLIER);
            *reciprocal = 1.0 / (scale * *multiplier);
        }
        let (quants, padding) = cast_slice_mut(&mut span.quants).split_at_mut(values.len());
        for ((quants, block), reciprocal) in
            quants.chunks_exact_mut(block_len).zip(values.chunks_exact(block_len)).zip(reciprocals)
        {
            for (quant, value) in quants.iter_mut().zip(block) {
                *quant = (value * reciprocal + ROUNDER).to_bits() as u8;
            }
        }
        padding.fill(0);
        span.multipliers = cast(multipliers);
        if !W::WHOLE_SPANS && !W::SIGNED {
            for bits in &mut span.multipliers {
                *bits = S::multiplier((f32::from_bits(*bits) + ROUNDER).to_bits() as u16 & 0x7FFF);
            }
        }
        summarise::<S, W>(s, span);
    }
}

#[inline(always)]
fn summarise<S: Ints, W: Format>(s: S, span: &mut Span) {
    let mut negated = *cast_ref::<_, [u8; SPAN]>(&span.quants);
    for quant in &mut negated {
        *quant = quant.wrapping_neg();
    }
    if W::OFFSET != 0 {
        let offset = if W::SIGNED { S::SIGNED_EXCESS } else { W::OFFSET };
        for (starts, inputs) in span.starts.as_chunks_mut::<8>().0.iter_mut().zip(negated.chunks_exact(8 * W::GROUP)) {
            *starts = cast(eight_dots(s, offset, inputs));
        }
    }
    if let Some(len) = (8 * SPAN).checked_div(W::MINS) {
        let all: &mut [[i16; 8]] = cast_slice_mut(&mut span.negated_sums);
        for (sums, inputs) in all.iter_mut().zip(negated.chunks_exact(len)) {
            let wide: [i32; 8] = cast(s.scale_dot(eight_dots(s, 1, inputs), s.splat(S::multiplier(1)), s.splat(0)));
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
        for words in Rows::new(inputs, len, len).expect("eight eighths fit").words(s, offset) {
            dots = s.dot(dots, s.splat_byte(weight), words);
        }
    }
    dots
}
