//! Float weights, read where they lie, times f32 inputs.
//!
//! Lanes run along a row, and each output has one vector of sums whatever tile it falls in. So its rounding doesn't
//! depend on the other rows.

use bytemuck::{Pod, Zeroable, bytes_of_mut, cast, cast_slice};

use super::ahead::Burst;
use super::{Tile, even_chunks};
use crate::simd::Floats;

/// The weight rows that take turns with the same inputs, from the second-level cache.
pub(super) const PANEL: usize = 16;
/// Two weight rows by this many inputs fill 16 registers.
const MAX_ROWS: usize = 6;
/// This many columns of those inputs stay in the first-level cache.
const DEPTH: usize = 512;

/// How a weight is stored.
pub(super) trait Element<S: Floats> {
    type Vector: Pod;
    fn widen(s: S, vector: &Self::Vector) -> S::F;
}

pub(super) struct F32;
pub(super) struct F16;
pub(super) struct BF16;

impl<S: Floats> Element<S> for F32 {
    type Vector = S::Singles;

    #[inline(always)]
    fn widen(_: S, vector: &S::Singles) -> S::F {
        cast(*vector)
    }
}

impl<S: Floats> Element<S> for F16 {
    type Vector = S::Halves;

    #[inline(always)]
    fn widen(s: S, vector: &S::Halves) -> S::F {
        s.widen_f16(vector)
    }
}

impl<S: Floats> Element<S> for BF16 {
    type Vector = S::Halves;

    #[inline(always)]
    fn widen(s: S, vector: &S::Halves) -> S::F {
        s.widen_bf16(vector)
    }
}

#[inline(always)]
pub(super) fn multiply<S: Floats, E: Element<S>>(s: S, mut tile: Tile<'_>) {
    let outputs = tile.weights.len() / tile.row_bytes;
    let chunks = even_chunks(tile.rows.len(), MAX_ROWS);
    tile.ahead.pace(chunks.len() * outputs.div_ceil(2) * tile.input.cols.div_ceil(DEPTH));
    for first_output in (0..outputs).step_by(PANEL) {
        for chunk in chunks.clone() {
            match chunk.len() {
                1 => panel::<S, E, 1>(s, &mut tile, first_output, chunk.start),
                2 => panel::<S, E, 2>(s, &mut tile, first_output, chunk.start),
                3 => panel::<S, E, 3>(s, &mut tile, first_output, chunk.start),
                4 => panel::<S, E, 4>(s, &mut tile, first_output, chunk.start),
                5 => panel::<S, E, 5>(s, &mut tile, first_output, chunk.start),
                _ => panel::<S, E, MAX_ROWS>(s, &mut tile, first_output, chunk.start),
            }
        }
    }
}

#[inline(always)]
fn panel<S: Floats, E: Element<S>, const ROWS: usize>(
    s: S,
    tile: &mut Tile<'_>,
    first_output: usize,
    first_row: usize,
) {
    let (row_bytes, outputs) = (tile.row_bytes, tile.weights.len() / tile.row_bytes);
    let count = PANEL.min(outputs - first_output);
    let (vector_bytes, depth) = (size_of::<E::Vector>(), DEPTH / S::LANES);
    let whole = row_bytes / vector_bytes;
    let mut inputs = [&[] as &[S::F]; ROWS];
    for (input, &row) in inputs.iter_mut().zip(&tile.rows[first_row..]) {
        *input = cast_slice(tile.input.row(row));
    }
    // An odd last row is paired with itself.
    let row = |output: usize| &tile.weights[(first_output + output.min(count - 1)) * row_bytes..][..row_bytes];
    let sums = tile.sums.resize::<[[S::F; ROWS]; 2]>(count.div_ceil(2));
    sums.fill([[s.splat(0.0); ROWS]; 2]);
    for start in (0..whole).step_by(depth) {
        let bytes = start * vector_bytes..whole.min(start + depth) * vector_bytes;
        for (pair, sums) in sums.iter_mut().enumerate() {
            let weights = [cast_slice(&row(2 * pair)[bytes.clone()]), cast_slice(&row(2 * pair + 1)[bytes.clone()])];
            accumulate::<S, E, ROWS>(s, weights, &inputs, start, sums, tile.ahead.burst(weights[0].len()));
        }
    }
    if whole * vector_bytes < row_bytes {
        for (pair, sums) in sums.iter_mut().enumerate() {
            let mut padded = [[E::Vector::zeroed()]; 2];
            for (padded, output) in padded.iter_mut().zip(2 * pair..) {
                let rest = &row(output)[whole * vector_bytes..];
                bytes_of_mut(padded)[..rest.len()].copy_from_slice(rest);
            }
            accumulate::<S, E, ROWS>(s, [&padded[0], &padded[1]], &inputs, whole, sums, tile.ahead.burst(1));
        }
    }
    for (output, sums) in sums.as_flattened()[..count].iter().enumerate() {
        for (index, &sum) in sums.iter().enumerate() {
            tile.out[(first_row + index) * outputs + first_output + output] = s.sum_lanes(sum);
        }
    }
}

#[inline(always)]
fn accumulate<S: Floats, E: Element<S>, const ROWS: usize>(
    s: S,
    [first, second]: [&[E::Vector]; 2],
    inputs: &[&[S::F]; ROWS],
    start: usize,
    sums: &mut [[S::F; ROWS]; 2],
    mut burst: Burst,
) {
    let (len, mut inputs) = (first.len(), *inputs);
    let (second, mut running) = (&second[..len], *sums);
    for input in &mut inputs {
        *input = &input[start..][..len];
    }
    for index in 0..len {
        burst.fetch_line();
        let weights = [E::widen(s, &first[index]), E::widen(s, &second[index])];
        for row in 0..ROWS {
            running[0][row] = s.mul_add(weights[0], inputs[row][index], running[0][row]);
            running[1][row] = s.mul_add(weights[1], inputs[row][index], running[1][row]);
        }
    }
    *sums = running;
}
