//! Float weights, read where they lie, times f32 inputs.
//!
//! Lanes run along a row, and each output has one vector of sums whatever tile it falls in. So its rounding doesn't
//! depend on the other rows.

use bytemuck::{Pod, Zeroable, bytes_of_mut, cast, cast_slice};

use super::ahead::{Ahead, Cursor};
use super::{PANEL, Tile, even_chunks};
use crate::simd::math::store_partial;
use crate::simd::{Floats, MAX_LANES};

/// Two weight rows by this many inputs fill 16 registers.
const MAX_ROWS: usize = 6;
/// This many columns of those inputs stay in the first-level cache.
const DEPTH: usize = 512;

/// The vectors in a turn of the inner loop.
const TURN: usize = 4;
/// Inputs are padded with zeros to a multiple of this.
pub(super) const PADDING: usize = TURN * MAX_LANES;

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
    let chunks = even_chunks(tile.rows.len(), MAX_ROWS);
    let pairs = chunks.len() * PANEL / 2 * (tile.input.cols / (TURN * S::LANES)) * prefetches::<S, E>();
    let mut ahead = Ahead::new(tile.weights, tile.next, PANEL * tile.row_bytes);
    for first_output in (0..tile.outputs).step_by(PANEL) {
        let mut cursor = ahead.cursor(pairs);
        for chunk in chunks.clone() {
            macro_rules! rows {
                ($count:expr) => {
                    s.enter(
                        #[inline(always)]
                        || panel::<S, E, $count>(s, &mut tile, first_output, chunk.start, &mut cursor),
                    )
                };
            }
            match chunk.len() {
                1 => rows!(1),
                2 => rows!(2),
                3 => rows!(3),
                4 => rows!(4),
                5 => rows!(5),
                _ => rows!(MAX_ROWS),
            }
        }
    }
}

/// The pairs of lines that keep up with the weights that a turn of the inner loop reads.
const fn prefetches<S: Floats, E: Element<S>>() -> usize {
    (TURN * size_of::<E::Vector>()).div_ceil(crate::buffer::LINE)
}

#[inline(always)]
fn panel<S: Floats, E: Element<S>, const ROWS: usize>(
    s: S,
    tile: &mut Tile<'_>,
    first_output: usize,
    first_row: usize,
    cursor: &mut Cursor,
) {
    let (row_bytes, count) = (tile.row_bytes, PANEL.min(tile.outputs - first_output));
    let (turn_bytes, depth) = (TURN * size_of::<E::Vector>(), DEPTH / (TURN * S::LANES));
    let whole = row_bytes / turn_bytes;
    let mut inputs = [&[] as &[[S::F; TURN]]; ROWS];
    for (input, &row) in inputs.iter_mut().zip(&tile.rows[first_row..]) {
        *input = cast_slice::<_, S::F>(tile.input.row(row)).as_chunks().0;
    }
    // An odd last row is paired with itself.
    let row = |output: usize| &tile.weights[(first_output + output.min(count - 1)) * row_bytes..][..row_bytes];
    let (zeros, mut ahead) = ([[s.splat(0.0); ROWS]; 2], *cursor);
    let all_sums = tile.sums.resize::<[[S::F; ROWS]; 2]>(PANEL / 2);
    let sums = &mut all_sums[..count.div_ceil(2)];
    for start in (0..whole).step_by(depth) {
        let bytes = start * turn_bytes..whole.min(start + depth) * turn_bytes;
        for (pair, sums) in sums.iter_mut().enumerate() {
            let weights = [cast_slice(&row(2 * pair)[bytes.clone()]), cast_slice(&row(2 * pair + 1)[bytes.clone()])];

            *sums = accumulate::<S, E, ROWS>(
                s,
                weights,
                &inputs,
                start,
                if start == 0 { zeros } else { *sums },
                &mut ahead,
            );
        }
    }
    if whole * turn_bytes < row_bytes {
        for (pair, sums) in sums.iter_mut().enumerate() {
            let mut padded = [[[E::Vector::zeroed(); TURN]]; 2];
            for (padded, output) in padded.iter_mut().zip(2 * pair..) {
                let rest = &row(output)[whole * turn_bytes..];
                bytes_of_mut(padded)[..rest.len()].copy_from_slice(rest);
            }
            let so_far = if whole == 0 { zeros } else { *sums };
            *sums = accumulate::<S, E, ROWS>(s, [&padded[0], &padded[1]], &inputs, whole, so_far, &mut ahead);
        }
    }
    *cursor = ahead;
    for row in 0..ROWS {
        let out = &mut tile.out[(first_row + row) * tile.stride + first_output..][..count];
        for (out, sums) in out.chunks_mut(S::LANES).zip(all_sums.as_flattened().chunks_exact(S::LANES)) {
            store_partial(s, s.sum_each(sums, row), out);
        }
    }
}

#[inline(always)]
fn accumulate<S: Floats, E: Element<S>, const ROWS: usize>(
    s: S,
    [first, second]: [&[[E::Vector; TURN]]; 2],
    inputs: &[&[[S::F; TURN]]; ROWS],
    start: usize,
    mut sums: [[S::F; ROWS]; 2],
    ahead: &mut Cursor,
) -> [[S::F; ROWS]; 2] {
    let (len, mut inputs) = (first.len(), *inputs);
    let second = &second[..len];
    for input in &mut inputs {
        *input = &input[start..][..len];
    }
    for index in 0..len {
        ahead.prefetch(prefetches::<S, E>());
        for part in 0..TURN {
            let weights = [E::widen(s, &first[index][part]), E::widen(s, &second[index][part])];
            for row in 0..ROWS {
                sums[0][row] = s.mul_add(weights[0], inputs[row][index][part], sums[0][row]);
                sums[1][row] = s.mul_add(weights[1], inputs[row][index][part], sums[1][row]);
            }
        }
    }
    sums
}
