//! Quantised weights times rounded inputs.
//!
//! A span of weights is unpacked into registers and stays there while the input rows pass by, so one kernel serves an
//! expert's single row and a prompt's hundreds, with no repacked copy of the weights.

use bytemuck::{cast, cast_ref};

use super::formats::{Format, SPAN, Unpacked};
use super::rounded::{self, Span};
use super::{Tile, even_chunks};
use crate::simd::math::store_partial;
use crate::simd::{F8, Floats, Ints};

/// The weight rows that take turns with one span of the inputs.
pub(super) const PANEL: usize = 8;
/// One span of this many inputs, with their sums for a panel, stays in a 32 KiB cache.
const MAX_ROWS: usize = 40;
/// The bytes of a span of the widest type.
const MAX_SPAN_BYTES: usize = 272;

#[inline(always)]
pub(super) fn multiply<S: Ints, W: Format>(s: S, tile: Tile<'_>) {
    let Tile { weights, row_bytes, input, rows, out, ahead, sums, .. } = tile;
    let (f, outputs, spans) = (s.floats(), weights.len() / row_bytes, input.cols.div_ceil(SPAN));
    let chunks = even_chunks(rows.len(), MAX_ROWS);
    ahead.pace(chunks.len() * outputs.div_ceil(PANEL) * spans);
    let sums = sums.resize::<F8<S>>(PANEL * MAX_ROWS);
    sums.fill(f.splat(0.0));
    for chunk in chunks {
        let count = chunk.len();
        let (mut row_spans, mut scales) = ([&[] as &[Span]; MAX_ROWS], [0.0; MAX_ROWS]);
        for (index, &row) in rows[chunk.clone()].iter().enumerate() {
            (row_spans[index], scales[index]) =
                (rounded::spans(input.row(row), input.cols), rounded::scale(input.row(row)));
        }
        let mut inputs = [&row_spans[0][0]; MAX_ROWS];
        let (inputs, sums) = (&mut inputs[..count], &mut sums.as_chunks_mut::<PANEL>().0[..count]);
        for (panel, weights) in weights.chunks(PANEL * row_bytes).enumerate() {
            for span in 0..spans {
                for (input, spans) in inputs.iter_mut().zip(&row_spans) {
                    *input = &spans[span];
                }
                let (mut burst, first_byte) = (ahead.burst(PANEL), span * W::BYTES);
                if weights.len() == PANEL * row_bytes && first_byte + W::BYTES <= row_bytes {
                    for output in 0..PANEL {
                        burst.fetch_lines();
                        let bytes = &weights[output * row_bytes + first_byte..][..W::BYTES];
                        accumulate::<S, W>(s, &W::unpack(s, bytes), inputs, sums, output);
                    }
                    continue;
                }
                // The edge of the matrix. Zero bytes are blocks with a scale of zero.
                for (output, row) in weights.chunks(row_bytes).enumerate() {
                    burst.fetch_lines();
                    let (mut padded, len) = ([0; MAX_SPAN_BYTES], W::BYTES.min(row_bytes - first_byte));
                    padded[..len].copy_from_slice(&row[first_byte..][..len]);
                    accumulate::<S, W>(s, &W::unpack(s, &padded[..W::BYTES]), inputs, sums, output);
                }
            }
            for (index, (sums, &scale)) in sums.iter_mut().zip(&scales).enumerate() {
                let out = &mut out[(chunk.start + index) * outputs..][panel * PANEL..outputs];
                store_partial(f, f.mul(s.sum_each(*sums), f.splat(scale)), out);
                *sums = [f.splat(0.0); PANEL];
            }
        }
    }
}

#[inline(always)]
fn accumulate<S: Ints, W: Format>(
    s: S,
    weights: &Unpacked<S>,
    inputs: &[&Span],
    sums: &mut [[F8<S>; PANEL]],
    output: usize,
) {
    let (f, vectors) = (s.floats(), 8 / W::GROUPS);
    for (input, sums) in inputs.iter().zip(sums) {
        let (quants, mut sum): ([S::I; 8], _) = (cast(*cast_ref::<_, [u32; 64]>(&input.quants)), sums[output]);
        for (index, group) in input.groups[..W::GROUPS].iter().enumerate() {
            let start = if W::OFFSET == 0 { s.splat_byte(0) } else { s.lanes(group.start) };
            let dot = if W::SIGNED {
                f.mul(s.to_floats(s.signed_dot(start, &weights.quants, &quants)), cast(group.multipliers))
            } else {
                let part = index * vectors..(index + 1) * vectors;
                s.scale_dot(s.dot(start, &weights.quants[part.clone()], &quants[part]), s.lanes(group.multipliers))
            };
            if W::HAS_MINS {
                sum = f.mul_add(weights.mins[index], cast(group.negated_sums), sum);
            }
            sum = f.mul_add(weights.scales[index], dot, sum);
        }
        sums[output] = sum;
    }
}
