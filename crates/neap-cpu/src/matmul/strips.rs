//! The integer kernel for a few input rows, as most experts have in a step.
//!
//! A *strip* is eight consecutive spans of the matrix, one to a lane. So weights are read once and in order, and the
//! first rows multiply them as they are unpacked. Each input row is first copied into lanes to match.
//!
//! The matrix's two halves take turns, since a core gets more from memory in two streams than in one.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::formats::{Format, SPAN, Unpacked, Vector};
use super::integer::{Sums, add_span, multiply_unpacked};
use super::lanes::{Rows, words_of};
use super::rounded::{MULTIPLIERS, NEGATED_SUMS, QUANTS, Rounded, STARTS, Span, excess};
use super::{Tile, halves};
use crate::buffer::{Buffer, LINE};
use crate::simd::{F8, Floats, Ints, prefetch};

/// The rows that share each load of weights.
const ROWS: usize = 4;
/// This many strips of inputs stay in the first-level cache.
const MOST_INPUTS: usize = 8;
/// The most strips of each half whose products wait to be added up.
const RUN: usize = 64;

/// A row's products with a run of each half, each with a spare vector.
type Products = [[Vector; RUN + 1]; 2];

/// The strips that pass before the lanes hold the same columns again.
fn period(spans: usize) -> usize {
    spans >> spans.trailing_zeros().min(3)
}

pub(super) fn suits(tile: &Tile<'_>) -> bool {
    let (cols, rows) = (tile.input.cols, tile.rows.len());
    let whole_strips = cols.is_multiple_of(SPAN) && cols <= RUN * SPAN && tile.outputs.is_multiple_of(2 * 8);
    whole_strips && rows * period(cols / SPAN) <= MOST_INPUTS
}

/// Some strips of one half, and those that are read after them.
#[derive(Clone, Copy)]
struct Run<'a> {
    strips: &'a [u8],
    after: &'a [u8],
}

#[inline(always)]
pub(super) fn multiply<S: Ints, W: Format>(s: S, tile: Tile<'_>, [unpacked, inputs]: &mut [Buffer; 2]) {
    let (input, rows, spans) = (tile.input, tile.rows, tile.input.cols / SPAN);
    let (unpacked, inputs) = (&mut unpacked.resize(1)[0], inputs.resize(period(spans) * rows.len()));
    if !tile.same_inputs {
        for (strip, inputs) in inputs.chunks_exact_mut(rows.len()).enumerate() {
            for (out, &row) in inputs.iter_mut().zip(rows) {
                spread::<S, W>(s, input.spans(row), 8 * strip, out);
            }
        }
    }

    let (inputs, products) = (&*inputs, tile.sums.resize::<Products>(rows.len()));
    let (half, most) = (tile.outputs / 2, RUN / spans * 8);
    for start in (0..half).step_by(most) {
        let outputs = start..half.min(start + most);
        let runs = [0, 1].map(|side| {
            let (strips, after) =
                halves(tile.weights)[side][start * tile.row_bytes..].split_at(outputs.len() * tile.row_bytes);
            Run { strips, after: if after.is_empty() { halves(tile.next)[side] } else { after } }
        });
        macro_rules! first_rows {
            ($count:expr, $more:expr) => {
                s.enter(
                    #[inline(always)]
                    || multiply_runs::<S, W, $count, $more>(s, runs, inputs, unpacked, products),
                )
            };
        }
        match rows.len() {
            1 => first_rows!(1, false),
            2 => first_rows!(2, false),
            3 => first_rows!(3, false),
            4 => first_rows!(4, false),
            5 => first_rows!(1, true),
            6 => first_rows!(2, true),
            7 => first_rows!(3, true),
            _ => first_rows!(4, true),
        }
        macro_rules! add_up {
            ($spans:expr) => {
                for ((products, &row), out) in products.iter().zip(rows).zip(tile.out.chunks_exact_mut(tile.stride)) {
                    for (products, out) in products.iter().zip(out.chunks_exact_mut(half)) {
                        add_spans(s, cast_slice(products), &input.spans(row)[..$spans], &mut out[outputs.clone()]);
                    }
                }
            };
        }
        // The commonest widths get unrolled loops.
        match spans {
            2 => add_up!(2),
            8 => add_up!(8),
            _ => add_up!(spans),
        }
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

/// Leaves each row's products with every span of `runs`. There are `FIRST` rows, and [`ROWS`] `MORE` or none.
#[inline(always)]
fn multiply_runs<S: Ints, W: Format, const FIRST: usize, const MORE: bool>(
    s: S,
    runs: [Run<'_>; 2],
    inputs: &[Span<Vector>],
    unpacked: &mut [Unpacked; 1],
    products: &mut [Products],
) {
    let (rows, [mut run, mut other], mut next_input) = (if MORE { FIRST + ROWS } else { FIRST }, runs, 0);
    let (first_products, other_products) = products[..rows].split_at_mut(FIRST);
    for turn in 0..2 * (run.strips.len() / (8 * W::BYTES)).min(RUN) {
        let (index, side, (strip, rest)) = (turn / 2, turn % 2, run.strips.split_at(8 * W::BYTES));
        let next = if rest.is_empty() { run.after } else { rest };
        (run, other) = (other, Run { strips: rest, ..run });
        let (first, others) = inputs[next_input..][..rows].split_first_chunk().expect("the first rows are among them");
        next_input += side * rows;
        next_input = if next_input == inputs.len() { 0 } else { next_input };
        let results = unpack_and_multiply::<S, W, FIRST, MORE>(s, strip, first, &mut unpacked[0], next);
        for (products, [product]) in first_products.iter_mut().zip(results) {
            products[side][index] = cast(product);
        }
        if MORE {
            let others: &[_; ROWS] = others.first_chunk().expect("the others are among them");
            let results = multiply_unpacked::<S, W, _, 1, ROWS>(s, unpacked, others.each_ref());
            for (products, [product]) in other_products.iter_mut().zip(results) {
                products[side][index] = cast(product);
            }
        }
    }
}

/// The unpacked quants are stored only to `KEEP` for more rows. The `next` strip is prefetched a quarter at a time: on
/// Zen 3 one burst is slower, and so is a longer lead.
#[inline(always)]
fn unpack_and_multiply<S: Ints, W: Format, const ROWS: usize, const KEEP: bool>(
    s: S,
    strip: &[u8],
    inputs: &[Span<Vector>; ROWS],
    Unpacked { quants, scales }: &mut Unpacked,
    next: &[u8],
) -> [[S::I; 1]; ROWS] {
    let lanes = Rows::new(strip, W::BYTES, W::BYTES).expect("a strip is eight spans");
    W::scales(s, lanes, scales);
    let mut sums = Sums::<S, W, _, 1, ROWS>::new(s, [scales], inputs.each_ref());
    for quarter in 0..4 {
        if W::GROUP == 16 {
            // These types' words are out of order, and the compiler would work out every address ahead and spill it.
            sums.inputs = std::hint::black_box(inputs).each_ref();
        }
        let lines = (2 * W::BYTES).div_ceil(LINE);
        for line in 0..lines {
            prefetch::<false>(next.as_ptr().addr() + (quarter * lines + line) * LINE);
        }
        W::quarter(
            s,
            lanes,
            quarter,
            #[inline(always)]
            |first, offset, word| {
                if KEEP {
                    quants[first + offset] = cast(word);
                }
                sums.add(first, offset, [word]);
            },
        );
    }
    sums.finish()
}

/// Adds up each output's consecutive `products`, of which there are a few to spare at the end.
#[inline(always)]
fn add_spans<S: Ints>(s: S, products: &[u8], input: &[Rounded], out: &mut [f32]) {
    let stride = size_of::<f32>() * input.len();
    for (index, out) in cast_slice_mut::<_, F8<S>>(out).iter_mut().enumerate() {
        let lanes =
            Rows::new(&products[8 * index * stride..], stride, stride.next_multiple_of(16)).expect("there are spares");
        let mut sums = s.floats().splat(0.0);
        for (four, inputs) in input.chunks(4).enumerate() {
            for (span, products) in lanes.words(s, 16 * four).into_iter().enumerate() {
                if let Some(input) = inputs.get(span) {
                    sums = add_span(s, products, input.step, sums);
                }
            }
        }
        *out = sums;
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

    /// Neighbouring blocks differ in size, so that a misplaced scale shows.
    fn values(count: usize, seed: usize) -> Vec<f32> {
        (seed..seed + count).map(|at| (at as f32 * 0.77).sin() * (1 + at / 32 % 7) as f32).collect()
    }

    #[test]
    fn a_few_rows_get_the_bits_that_they_get_among_many() {
        let all_rows: Vec<u32> = (0..=MOST_INPUTS as u32).rev().collect();
        let cases = DType::ALL.into_iter().filter(|dtype| dtype.is_quantised());
        for (dtype, spans) in cases.flat_map(|dtype| [1, 2, 3, 4, 6, 8, 16, 20, RUN].map(|spans| (dtype, spans))) {
            // For one type, each half has a whole run and a short one.
            let (outputs, cols) = (if dtype == DType::Q4K { 16 * (RUN / spans + 1) } else { 16 }, spans * SPAN);
            let [matrix, twin] = [1, 5]
                .map(|seed| HostTensor::from_f32(dtype, &[outputs, cols], &values(outputs * cols, seed)).unwrap());
            for isa in InstructionSet::available() {
                let (mut inputs, mut space) = (Inputs::default(), Space::default());
                Runner::new(None, isa, Precision::Fast).run(|context| {
                    inputs.fill(context, Precision::Fast, &values(all_rows.len() * cols, 9), [&matrix]);
                });
                let mut compute = |rows| {
                    let product = Product { matrix: &matrix, twin: Some(&twin), inputs: &inputs, rows };
                    space.compute(isa, product, 0..outputs, &[]).map(<[f32]>::to_vec)
                };
                let among_many = compute(&all_rows);
                for rows in 1..=MOST_INPUTS / period(spans) {
                    for (few, many) in compute(&all_rows[..rows]).iter().zip(&among_many) {
                        assert_eq!(few[..], many[..rows * outputs], "{rows} rows of {cols} by {dtype} on {isa}");
                    }
                }
            }
        }
    }
}
