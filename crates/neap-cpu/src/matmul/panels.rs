//! The integer kernel for many input rows, and for any shape.
//!
//! A *panel* is 16 rows of the matrix, one to a lane. One span of it is unpacked into the first-level cache, and all
//! the input rows pass by, each broadcast to the lanes.

use bytemuck::{cast, cast_slice_mut};

use super::ahead::{Ahead, Cursor};
use super::formats::{Format, SPAN, Unpacked};
use super::integer::{add_span, multiply_unpacked};
use super::lanes::Rows;
use super::rounded::Rounded;
use super::{PANEL, Tile, even_chunks};
use crate::buffer::{Buffer, LINE};
use crate::simd::{F8, Ints};

/// This many inputs stay in the second-level cache while the panels pass by.
const MAX_ROWS: usize = 64;
/// The bytes of a span of the widest type.
const MAX_SPAN_BYTES: usize = 272;

const fn rows_at_once<S: Ints, W: Format>() -> usize {
    match S::ROWS {
        // Signed weights need some work of their own, which more rows share.
        _ if W::SIGNED => 4,
        // Float scales take the registers of the third.
        3 if !W::WHOLE_SPANS => 2,
        rows => rows,
    }
}

#[inline(always)]
pub(super) fn multiply<S: Ints, W: Format>(s: S, tile: Tile<'_>, unpacked: &mut Buffer) {
    let Tile { weights, row_bytes, input, rows, out, stride, next, .. } = tile;
    let (panels, spans) = (stride / PANEL, input.cols.div_ceil(SPAN));
    let (unpacked, mut padded) = (&mut unpacked.resize::<[Unpacked; 2]>(1)[0], None);
    out.fill(0.0);
    for chunk in even_chunks(rows.len(), MAX_ROWS) {
        let mut ahead = Ahead::new(weights, if chunk.end == rows.len() { next } else { weights }, PANEL * row_bytes);
        let (rows, out) = (&rows[chunk.clone()], cast_slice_mut(&mut out[chunk.start * stride..chunk.end * stride]));
        let mut inputs = [&[] as &[Rounded]; MAX_ROWS];
        for (spans, &row) in inputs.iter_mut().zip(rows) {
            *spans = input.spans(row);
        }
        let passes = rows.len().div_ceil(rows_at_once::<S, W>());
        let prefetches = (PANEL * W::BYTES).div_ceil(2 * LINE * passes);
        for (panel, weights) in weights.chunks(PANEL * row_bytes).enumerate() {
            let mut cursor = ahead.cursor(spans * passes * prefetches);
            for span in 0..spans {
                let (bytes, len) = (&weights[span * W::BYTES..], W::BYTES.min(row_bytes - span * W::BYTES));
                let whole = len == W::BYTES && weights.len() == PANEL * row_bytes;
                let (bytes, stride) = if whole { (bytes, row_bytes) } else { pad(bytes, row_bytes, len, &mut padded) };
                for (half, unpacked) in unpacked.iter_mut().enumerate() {
                    let bytes = &bytes[8 * half * stride..];
                    s.enter(
                        #[inline(always)]
                        move || unpack::<S, W>(s, bytes, stride, unpacked),
                    );
                }
                let mut rest = Remaining { inputs: &inputs[..rows.len()], span, out, place: panel, panels, prefetches };
                match const { rows_at_once::<S, W>() } {
                    4 => rest.take::<W, 4>(s, unpacked, &mut cursor),
                    3 => rest.take::<W, 3>(s, unpacked, &mut cursor),
                    _ => (),
                }
                rest.take::<W, 2>(s, unpacked, &mut cursor);
                rest.take::<W, 1>(s, unpacked, &mut cursor);
            }
        }
    }
}

/// Unpacks eight spans that are `stride` apart.
#[inline(always)]
fn unpack<S: Ints, W: Format>(s: S, bytes: &[u8], stride: usize, out: &mut Unpacked) {
    let rows = Rows::new(bytes, stride, W::BYTES).expect("a panel has 16 rows");
    W::scales(s, rows, &mut out.scales);
    for quarter in 0..4 {
        W::quarter(
            s,
            rows,
            quarter,
            #[inline(always)]
            |first, offset, word| out.quants[first + offset] = cast(word),
        );
    }
}

/// Copies `len` bytes of each row at the edge of a matrix, and returns them and their stride. Zero bytes are blocks
/// with a scale of zero.
#[cold]
fn pad<'a>(
    bytes: &[u8],
    stride: usize,
    len: usize,
    out: &'a mut Option<[[u8; MAX_SPAN_BYTES]; PANEL]>,
) -> (&'a [u8], usize) {
    let out = out.insert([[0; MAX_SPAN_BYTES]; PANEL]);
    for (out, row) in out.iter_mut().zip(bytes.chunks(stride)) {
        out[..len].copy_from_slice(&row[..len]);
    }
    (out.as_flattened(), MAX_SPAN_BYTES)
}

/// The input rows that have yet to meet a span of a panel.
struct Remaining<'a, S: Ints> {
    inputs: &'a [&'a [Rounded]],
    span: usize,
    /// Each row's outputs, of which the first remaining row's are at `place`.
    out: &'a mut [[F8<S>; 2]],
    place: usize,
    panels: usize,
    /// The pairs of lines to prefetch with each pass over the span.
    prefetches: usize,
}

impl<S: Ints> Remaining<'_, S> {
    /// Multiplies by `ROWS` rows at a time, and leaves the rest to shorter passes.
    #[inline(always)]
    fn take<W: Format, const ROWS: usize>(&mut self, s: S, weights: &[Unpacked; 2], cursor: &mut Cursor) {
        // Two and two are quicker than three and one.
        while let Some((rows, others)) = self.inputs.split_first_chunk::<ROWS>()
            && (ROWS, others.len()) != (3, 1)
        {
            let mut rounded = [&rows[0][self.span]; ROWS];
            let mut spans = [&rounded[0].span; ROWS];
            for row in 1..ROWS {
                rounded[row] = &rows[row][self.span];
                spans[row] = &rounded[row].span;
            }
            cursor.prefetch(self.prefetches);
            let products = multiply_unpacked::<S, W, u32, 2, ROWS>(s, weights, spans);
            for row in 0..ROWS {
                let (step, out) = (rounded[row].step, &mut self.out[self.place]);
                *out = [add_span(s, products[row][0], step, out[0]), add_span(s, products[row][1], step, out[1])];
                self.place += self.panels;
            }
            self.inputs = others;
        }
    }
}
