//! Inputs rounded to 8 bits, for the integer kernels.
//!
//! Each block of 32 has its own step, which is a 15-bit multiple of one scale for the row. So a block's step is applied
//! by an integer multiplication that AVX2 needs anyway, and the row's only once per output.

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};

use super::formats::{Format, SPAN};
use crate::buffer::{LINE, Line};
use crate::simd::math::{ROUNDER, max_magnitude};
use crate::simd::{Floats, Ints};

const BLOCK: usize = 32;
const MAX_MULTIPLIER: f32 = i16::MAX as f32;

/// 256 inputs, in the order of one [`Format`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Span {
    pub(super) quants: [[u32; 8]; 8],
    pub(super) groups: [Group; 2],
}

/// What the format needs to know of each lane of a group.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Group {
    pub(super) multipliers: [u32; 8],
    /// Minus the sum of the inputs, for the weights' mins.
    pub(super) negated_sums: [f32; 8],
    /// The dot that cancels the weights' offset.
    pub(super) start: [u32; 8],
}

/// A row is a line that starts with its scale, then its spans.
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
    let scale = largest / (127.0 * MAX_MULTIPLIER);
    cast_slice_mut(row)[0] = scale;
    let spans: &mut [Span] = cast_slice_mut(&mut row[1..lines(values.len())]);
    for (span, values) in spans.iter_mut().zip(values.chunks(SPAN)) {
        let (mut quants, mut multipliers) = ([[0_u8; BLOCK]; 8], [0.0; 8]);
        let blocks = values.as_chunks::<BLOCK>().0;
        for (multiplier, block) in multipliers.iter_mut().zip(blocks) {
            *multiplier = max_magnitude(block);
        }
        let mut reciprocals = [0.0; 8];
        for (multiplier, reciprocal) in multipliers.iter_mut().zip(&mut reciprocals) {
            *multiplier = (*multiplier / largest * MAX_MULTIPLIER).ceil().clamp(1.0, MAX_MULTIPLIER);
            *reciprocal = 1.0 / (scale * *multiplier);
        }
        for ((quants, block), reciprocal) in quants.iter_mut().zip(blocks).zip(reciprocals) {
            for (quant, value) in quants.iter_mut().zip(block) {
                *quant = (value * reciprocal + ROUNDER).to_bits() as u8;
            }
        }
        arrange::<S, W>(s, cast(quants), multipliers, span);
    }
}

#[inline(always)]
fn arrange<S: Ints, W: Format>(s: S, quants: [u32; 64], multipliers: [f32; 8], span: &mut Span) {
    for (arranged, &from) in span.quants.as_flattened_mut().iter_mut().zip(W::ORDER.as_flattened()) {
        *arranged = quants[usize::from(from)];
    }
    let (vectors, zero) = (8 / W::GROUPS, s.splat_byte(0));
    let mut negated: [i8; SPAN] = cast(span.quants);
    for quant in &mut negated {
        *quant = quant.wrapping_neg();
    }
    let negated: [S::I; 8] = cast(negated);
    for (index, group) in span.groups[..W::GROUPS].iter_mut().enumerate() {
        let mut of_lanes = [0; 8];
        for (multiplier, from) in of_lanes.iter_mut().zip(W::ORDER[index * vectors]) {
            *multiplier = (multipliers[usize::from(from) / 8] + ROUNDER).to_bits() & 0x7FFF;
        }
        let (multipliers, negated) = (s.multipliers(of_lanes), &negated[index * vectors..][..vectors]);
        group.multipliers = if W::SIGNED { cast(s.to_floats(s.lanes(of_lanes))) } else { cast(multipliers) };
        if W::HAS_MINS {
            let sums = s.scale_dot(s.dot(zero, &[s.splat_byte(1); 8], negated), multipliers);
            s.floats().store(sums, &mut group.negated_sums);
        }
        if W::OFFSET != 0 {
            group.start = cast(s.dot(zero, &[s.splat_byte(W::OFFSET); 8], negated));
        }
    }
}
