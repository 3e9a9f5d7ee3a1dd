//! Quantised weights times rounded inputs.
//!
//! A span of 16 weight rows is unpacked into the first-level cache, and all the input rows pass by it. So one kernel
//! serves an expert's single row and a prompt's hundreds, with no repacked copy of the weights.

use bytemuck::{Zeroable, cast};

use super::ahead::{Ahead, Cursor};
use super::formats::{Format, SPAN, Unpacked, unrolled};
use super::lanes::Rows;
use super::rounded::{self, Span};
use super::{Tile, even_chunks};
use crate::buffer::Buffer;
use crate::simd::math::store_partial;
use crate::simd::{F8, Floats, Ints};

/// The weight rows in two vectors.
const PANEL: usize = 16;
/// This many inputs stay in the second-level cache while the panels pass by.
const MAX_ROWS: usize = 64;
/// The bytes of a span of the widest type.
const MAX_SPAN_BYTES: usize = 272;

/// The lines prefetched with each eight rows unpacked, and with each 32 columns multiplied. For a single input row
/// they come to a little more than the weights themselves.
const fn prefetches<W: Format>() -> (usize, usize) {
    (W::BYTES / 9, W::BYTES.div_ceil(144))
}

/// Signed weights need some work of their own, which more rows share.
const fn rows_at_once<S: Ints, W: Format>() -> usize {
    if W::SIGNED { 4 } else { S::ROWS }
}

#[inline(always)]
pub(super) fn multiply<S: Ints, W: Format>(s: S, tile: Tile<'_>, unpacked: &mut Buffer) {
    let Tile { weights, row_bytes, outputs, input, rows, out, ahead, sums } = tile;
    let (f, spans, chunks) = (s.floats(), input.cols.div_ceil(SPAN), even_chunks(rows.len(), MAX_ROWS));
    let (unpacking, multiplying) = prefetches::<W>();
    let per_span = chunks.len() * 2 * unpacking + rows.len().div_ceil(rows_at_once::<S, W>()) * 8 * multiplying;
    ahead.pace(outputs.div_ceil(PANEL) * spans * per_span);
    let (unpacked, mut cursor) = (&mut unpacked.resize::<[Unpacked; 2]>(1)[0], ahead.cursor());
    for chunk in chunks {
        let (rows, sums) = (&rows[chunk.clone()], sums.resize::<[F8<S>; 2]>(chunk.len()));
        sums.fill(Zeroable::zeroed());
        let mut row_spans = [&[] as &[Span]; MAX_ROWS];
        for (spans, &row) in row_spans.iter_mut().zip(rows) {
            *spans = input.spans(row);
        }
        for (panel, weights) in weights.chunks(PANEL * row_bytes).enumerate() {
            for span in 0..spans {
                for (half, unpacked) in unpacked.iter_mut().enumerate() {
                    cursor.turn_corner(ahead);
                    cursor.prefetch(unpacking);
                    let rows = weights.get(8 * half * row_bytes..).unwrap_or_default();
                    unpack::<S, W>(s, rows, row_bytes, span * W::BYTES, unpacked);
                }
                let mut rest = (&row_spans[..rows.len()], &mut *sums);
                if rows_at_once::<S, W>() == 4 {
                    rest = take_rows::<S, W, 4>(s, unpacked, span, rest, &mut cursor, ahead);
                }
                rest = take_rows::<S, W, 2>(s, unpacked, span, rest, &mut cursor, ahead);
                take_rows::<S, W, 1>(s, unpacked, span, rest, &mut cursor, ahead);
            }
            for (index, (sums, &row)) in sums.iter_mut().zip(rows).enumerate() {
                let scale = f.splat(rounded::scale(input.row(row)));
                let out = &mut out[(chunk.start + index) * outputs..][panel * PANEL..outputs];
                for (out, sums) in out.chunks_mut(8).zip(std::mem::replace(sums, Zeroable::zeroed())) {
                    store_partial(f, f.mul(sums, scale), out);
                }
            }
        }
    }
    ahead.resume(cursor);
}

/// Unpacks the span at `offset` of the first eight of `rows`.
#[inline(always)]
fn unpack<S: Ints, W: Format>(s: S, rows: &[u8], row_bytes: usize, offset: usize, out: &mut Unpacked) {
    let (bytes, len, mut padded) = (rows.get(offset..).unwrap_or_default(), W::BYTES.min(row_bytes - offset), None);
    let rows = match Rows::new(bytes, row_bytes, W::BYTES).filter(|_| len == W::BYTES) {
        Some(rows) => rows,
        None => Rows::new(pad(bytes, row_bytes, len, &mut padded), MAX_SPAN_BYTES, W::BYTES).expect("eight rows fit"),
    };
    W::unpack(s, rows, out);
}

/// Copies `len` bytes of up to eight rows at the edge of a matrix. Zero bytes are blocks with a scale of zero.
#[cold]
fn pad<'a>(bytes: &[u8], stride: usize, len: usize, out: &'a mut Option<[[u8; MAX_SPAN_BYTES]; 8]>) -> &'a [u8] {
    let out = out.insert([[0; MAX_SPAN_BYTES]; 8]);
    for (out, row) in out.iter_mut().zip(bytes.chunks(stride)) {
        out[..len].copy_from_slice(&row[..len]);
    }
    out.as_flattened()
}

/// Some input rows, and their sums.
type Remaining<'a, S> = (&'a [&'a [Span]], &'a mut [[F8<S>; 2]]);

/// Multiplies by `ROWS` rows at a time, and returns those that are left over.
#[inline(always)]
fn take_rows<'a, S: Ints, W: Format, const ROWS: usize>(
    s: S,
    weights: &[Unpacked; 2],
    span: usize,
    (rows, sums): Remaining<'a, S>,
    cursor: &mut Cursor,
    ahead: &mut Ahead,
) -> Remaining<'a, S> {
    let ((rows, other_rows), (sums, other_sums)) = (rows.as_chunks::<ROWS>(), sums.as_chunks_mut::<ROWS>());
    for (rows, sums) in rows.iter().zip(sums) {
        let mut inputs = [&rows[0][span]; ROWS];
        for row in 1..ROWS {
            inputs[row] = &rows[row][span];
        }
        cursor.turn_corner(ahead);
        accumulate::<S, W, ROWS>(s, weights, inputs, sums, cursor);
    }
    (other_rows, other_sums)
}

#[inline(always)]
fn accumulate<S: Ints, W: Format, const ROWS: usize>(
    s: S,
    weights: &[Unpacked; 2],
    inputs: [&Span; ROWS],
    sums: &mut [[F8<S>; 2]; ROWS],
    ahead: &mut Cursor,
) {
    let (f, zero, words) = (s.floats(), s.splat(0), W::GROUP / 4);
    let (mut totals, mut running) = ([[zero; 2]; ROWS], [[f.splat(0.0); 2]; ROWS]);
    for block in 0..8 {
        ahead.prefetch(prefetches::<W>().1);
        let mut dots = [[zero; 2]; ROWS];
        unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
            let (group, column) = (block * (8 / words) + word / words, 8 * block + word);
            let quants = [cast(weights[0].quants[column]), cast(weights[1].quants[column])];
            let mut columns = [zero; ROWS];
            for row in 0..ROWS {
                columns[row] = s.splat(inputs[row].quants[column]);
                if word.is_multiple_of(words) { dots[row] = [if W::OFFSET == 0 { zero } else { s.splat(inputs[row].starts[group]) }; 2];
                }
            }
            s.dots(W::SIGNED, &mut dots, quants, columns);
            if (word + 1).is_multiple_of(words) {
                for half in 0..2 {
                    let scale = weights[half].scales[group];
                    for row in 0..ROWS {
                        let (dot, multiplier) = (dots[row][half], s.splat(inputs[row].multipliers[block]));
                        if W::WHOLE_SPANS {
                            totals[row][half] = s.in_order(s.scale_dot(dot, cast(scale), totals[row][half]));
                        } else {
                            let product = if W::SIGNED { f.mul(s.to_floats(dot), cast(multiplier)) } else { s.to_floats(s.scale_dot(dot, multiplier, zero)) };
                            running[row][half] = f.mul_add(product, cast(scale), running[row][half]);
                        }
                    }
                }
            }
        });
    }
    for row in 0..ROWS {
        for (half, weights) in weights.iter().enumerate() {
            let sum = &mut sums[row][half];
            *sum = if W::WHOLE_SPANS {
                add_span::<S, W>(s, weights, inputs[row], totals[row][half], *sum)
            } else {
                f.add(*sum, running[row][half])
            };
        }
    }
}

/// Adds a span's integer `total` and its mins to `sum`.
#[inline(always)]
fn add_span<S: Ints, W: Format>(s: S, weights: &Unpacked, input: &Span, total: S::I, sum: F8<S>) -> F8<S> {
    let f = s.floats();
    let mut span = f.mul(s.to_floats(total), cast(weights.units[0]));
    if W::MINS > 0 {
        let mut mins = f.splat(0.0);
        for pair in 0..W::MINS / 2 {
            mins = f.pair_mul_add(cast(weights.mins[pair]), cast(s.splat(input.negated_sums[pair])), mins);
        }
        span = f.mul_add(f.i32_to_f32(mins), cast(weights.units[1]), span);
    }
    f.mul_add(span, cast(s.splat(input.multipliers[0])), sum)
}
