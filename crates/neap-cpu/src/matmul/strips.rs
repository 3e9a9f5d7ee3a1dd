//! The integer kernel for a few input rows, as most experts have in a step.
//!
//! A *strip* is eight consecutive spans of the matrix, one to a lane. So weights are read once, from first to last, and
//! the first rows multiply them as they are unpacked. Each input row is first copied into lanes to match.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::Tile;
use super::ahead::Cursor;
use super::formats::{Format, SPAN, Unpacked, Vector};
use super::integer::{Sums, add_span, multiply_unpacked};
use super::lanes::{Rows, words_of};
use super::rounded::{MULTIPLIERS, NEGATED_SUMS, QUANTS, Rounded, STARTS, Span, excess};
use crate::buffer::{Buffer, LINE};
use crate::simd::{F8, Floats, Ints};

/// The rows that share each load of weights.
const ROWS: usize = 4;
/// This many strips of inputs stay in the first-level cache.
const MOST_INPUTS: usize = 9;

/// The strips that pass before the lanes hold the same columns again.
fn period(spans: usize) -> usize {
    spans >> spans.trailing_zeros().min(3)
}

pub(super) fn suits(tile: &Tile<'_>) -> bool {
    let (cols, rows) = (tile.input.cols, tile.rows.len());
    cols.is_multiple_of(SPAN) && tile.outputs.is_multiple_of(8) && rows * period(cols / SPAN) <= MOST_INPUTS
}

/// The lines prefetched with each quarter of a strip, which come to a little more than the weights themselves.
const fn prefetches<W: Format>() -> usize {
    2 * W::BYTES / LINE + 1
}

#[inline(always)]
pub(super) fn multiply<S: Ints, W: Format>(s: S, mut tile: Tile<'_>, scratch: &mut [Buffer; 2]) {
    let (input, rows, spans) = (tile.input, tile.rows, tile.input.cols / SPAN);
    let ([unpacked, inputs], strips) = (scratch, tile.outputs / 8 * spans);
    let (unpacked, inputs) = (&mut unpacked.resize(1)[0], inputs.resize(period(spans) * rows.len()));
    if !tile.same_inputs {
        for (strip, inputs) in inputs.chunks_exact_mut(rows.len()).enumerate() {
            for (out, &row) in inputs.iter_mut().zip(rows) {
                spread::<S, W>(s, input.spans(row), 8 * strip, out);
            }
        }
    }

    tile.ahead.pace(strips * (4 * prefetches::<W>() + (rows.len() - 1) / ROWS * 8));
    let inputs = &*inputs;
    macro_rules! first_rows {
        ($count:expr) => {
            s.enter(
                #[inline(always)]
                || multiply_strips::<S, W, $count>(s, &mut tile, inputs, unpacked),
            )
        };
    }
    match rows.len() % ROWS {
        1 => first_rows!(1),
        2 => first_rows!(2),
        3 => first_rows!(3),
        _ => first_rows!(ROWS),
    }

    let products = tile.sums.get::<Vector>().chunks_exact(strips + 1);
    for ((products, &row), out) in products.zip(rows).zip(tile.out.chunks_exact_mut(tile.stride)) {
        add_spans(s, cast_slice(products), input.spans(row), &mut out[..tile.outputs]);
    }
}

/// Puts span `first` of a row in the first lane, and those after it in the others, starting over at the row's end.
#[inline(always)]
fn spread<S: Ints, W: Format>(s: S, row: &[Rounded], first: usize, out: &mut Span<Vector>) {
    let mut lanes = [&row[0].span; 8];
    for (lane, rounded) in lanes.iter_mut().zip(row.iter().cycle().skip(first % row.len())) {
        *lane = &rounded.span;
    }
    let starts = if excess::<S, W>() == 0 { 0 } else { SPAN / W::GROUP };
    let multipliers = if W::WHOLE_SPANS { 0 } else { MULTIPLIERS.len() };
    for (part, used) in
        [(NEGATED_SUMS, W::MINS / 2), (QUANTS, QUANTS.len()), (STARTS, starts), (MULTIPLIERS, multipliers)]
    {
        for (index, out) in out.0[part.clone()][..used].as_chunks_mut::<4>().0.iter_mut().enumerate() {
            *out = cast(words_of(s, |lane| cast_slice(&lanes[lane].0[part.start + 4 * index..][..4])));
        }
    }
}

/// Leaves in `tile.sums` each row's products with every span of the weights, and a spare vector.
#[inline(always)]
fn multiply_strips<S: Ints, W: Format, const FIRST: usize>(
    s: S,
    tile: &mut Tile<'_>,
    inputs: &[Span<Vector>],
    unpacked: &mut [Unpacked; 1],
) {
    let (rows, strips) = (tile.rows.len(), tile.weights.chunks_exact(8 * W::BYTES));
    let (stride, mut cursor) = (strips.len() + 1, tile.ahead.cursor());
    let (products, mut next_input) = (tile.sums.resize::<S::I>(rows * stride), 0);
    for (index, strip) in strips.enumerate() {
        let (first, others) = inputs[next_input..][..rows].split_first_chunk().expect("the first rows are among them");
        next_input = if next_input + rows == inputs.len() { 0 } else { next_input + rows };
        cursor.turn_corner(tile.ahead);
        let mut place = index;
        for [product] in unpack_and_multiply::<S, W, FIRST>(s, strip, first, &mut unpacked[0], &mut cursor) {
            (products[place], place) = (product, place + stride);
        }
        for inputs in others.as_chunks::<ROWS>().0 {
            for [product] in multiply_unpacked::<S, W, _, 1, ROWS>(s, unpacked, inputs.each_ref(), &mut cursor) {
                (products[place], place) = (product, place + stride);
            }
        }
    }
    tile.ahead.resume(cursor);
}

#[inline(always)]
fn unpack_and_multiply<S: Ints, W: Format, const ROWS: usize>(
    s: S,
    strip: &[u8],
    inputs: &[Span<Vector>; ROWS],
    Unpacked { quants, scales }: &mut Unpacked,
    ahead: &mut Cursor,
) -> [[S::I; 1]; ROWS] {
    let lanes = Rows::new(strip, W::BYTES, W::BYTES).expect("a strip is eight spans");
    W::scales(s, lanes, scales);
    let mut sums = Sums::<S, W, _, 1, ROWS>::new(s, [scales], inputs.each_ref());
    for quarter in 0..4 {
        ahead.prefetch(prefetches::<W>());
        W::quarter(
            s,
            lanes,
            quarter,
            #[inline(always)]
            |first, offset, word| {
                quants[first + offset] = cast(word);
                sums.add(first, offset, [word]);
            },
        );
    }
    sums.finish()
}

/// Adds up each output's consecutive `products`, of which there are a few to spare at the end.
#[inline(always)]
fn add_spans<S: Ints>(s: S, products: &[u8], input: &[Rounded], out: &mut [f32]) {
    let (stride, out) = (size_of::<f32>() * input.len(), cast_slice_mut::<_, F8<S>>(out));
    out.fill(s.floats().splat(0.0));
    for (four, inputs) in input.chunks(4).enumerate() {
        let mut steps = [0.0; 4];
        for (step, input) in steps.iter_mut().zip(inputs) {
            *step = input.step;
        }
        for (index, out) in out.iter_mut().enumerate() {
            let products = &products[8 * index * stride + 16 * four..];
            let spans = Rows::new(products, stride, 16).expect("there are spares").words(s, 0);
            let mut sums = *out;
            for span in 0..4 {
                if span < inputs.len() {
                    sums = add_span(s, spans[span], steps[span], sums);
                }
            }
            *out = sums;
        }
    }
}

#[cfg(test)]
mod tests {
    use neap_ir::Precision;
    use neap_quant::{DType, HostTensor};

    use super::*;
    use crate::InstructionSet;
    use crate::matmul::{Inputs, Product, Space};
    use crate::program::Runner;

    const OUTPUTS: usize = 32;

    /// Neighbouring blocks differ in size, so that a misplaced scale shows.
    fn values(count: usize, seed: usize) -> Vec<f32> {
        (seed..seed + count).map(|at| (at as f32 * 0.77).sin() * (1 + at / 32 % 7) as f32).collect()
    }

    #[test]
    fn a_few_rows_get_the_bits_that_they_get_among_many() {
        let all_rows: Vec<u32> = (0..=MOST_INPUTS as u32).rev().collect();
        let cases = DType::ALL.into_iter().filter(|dtype| dtype.is_quantised());
        for (dtype, spans) in cases.flat_map(|dtype| [1, 2, 3, 4, 6, 8, 16, 20].map(|spans| (dtype, spans))) {
            let cols = spans * SPAN;
            let [matrix, twin] = [1, 5]
                .map(|seed| HostTensor::from_f32(dtype, &[OUTPUTS, cols], &values(OUTPUTS * cols, seed)).unwrap());
            for isa in InstructionSet::available() {
                let (mut inputs, mut space) = (Inputs::default(), Space::default());
                Runner::new(None, isa, Precision::Fast).run(|context| {
                    inputs.fill(context, Precision::Fast, &values(all_rows.len() * cols, 9), [&matrix]);
                });
                let mut compute = |rows| {
                    let product = Product { matrix: &matrix, twin: Some(&twin), inputs: &inputs, rows };
                    space.compute(isa, product, 0..OUTPUTS, 0).map(<[f32]>::to_vec)
                };
                let among_many = compute(&all_rows);
                for rows in 1..=MOST_INPUTS / period(spans) {
                    for (few, many) in compute(&all_rows[..rows]).iter().zip(&among_many) {
                        assert_eq!(few[..], many[..rows * OUTPUTS], "{rows} rows of {cols} by {dtype} on {isa}");
                    }
                }
            }
        }
    }
}
