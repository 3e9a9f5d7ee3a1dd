//! The arithmetic of quantised weights times rounded inputs.
//!
//! Each lane multiplies one span of weights by one span of an input row, so sums stay within lanes. Two kernels fill
//! the lanes, [`strips`](super::strips) for a few rows and [`panels`](super::panels) for many. Both add an output's
//! spans in order with [`add_span`], so a row's result doesn't depend on which it met.

use std::marker::PhantomData;

use bytemuck::cast;

use super::formats::{Format, Scales, Unpacked, unrolled};
use super::rounded::{MULTIPLIERS, NEGATED_SUMS, QUANTS, STARTS, Span, Word, excess};
use crate::simd::{F8, Floats, Ints};

/// `WIDE` vectors of weights times `ROWS` inputs, part of the way through a span.
pub(super) struct Sums<'a, S: Ints, W, T, const WIDE: usize, const ROWS: usize> {
    s: S,
    scales: [&'a Scales; WIDE],
    pub(super) inputs: [&'a Span<T>; ROWS],
    /// The unfinished groups of four consecutive blocks of 32.
    dots: [[[S::I; WIDE]; ROWS]; 4],
    /// The finished groups: i32s if the type's scales are integers, and otherwise f32s.
    totals: [[S::I; WIDE]; ROWS],
    format: PhantomData<W>,
}

/// Evaluates `$value` for each vector of each row, and keeps the work in that order.
macro_rules! each {
    ($s:ident, |$row:ident, $vector:ident| $value:expr) => {{
        let mut values = [[$s.splat(0); WIDE]; ROWS];
        for $row in 0..ROWS {
            for $vector in 0..WIDE {
                values[$row][$vector] = $s.in_order(cast($value));
            }
        }
        values
    }};
}

impl<'a, S: Ints, W: Format, T: Word, const WIDE: usize, const ROWS: usize> Sums<'a, S, W, T, WIDE, ROWS> {
    #[inline(always)]
    pub(super) fn new(s: S, scales: [&'a Scales; WIDE], inputs: [&'a Span<T>; ROWS]) -> Self {
        let zeros = [[s.splat(0); WIDE]; ROWS];
        Self { s, scales, inputs, dots: [zeros; 4], totals: zeros, format: PhantomData }
    }

    /// Multiplies word `first + offset` of the span. `first` starts a group, `offset` is a constant below 32, and a
    /// group's words come in order.
    #[inline(always)]
    pub(super) fn add(&mut self, first: usize, offset: usize, quants: [S::I; WIDE]) {
        let Self { s, scales, inputs, totals, .. } = *self;
        let (f, words, dots) = (s.floats(), W::GROUP / 4, &mut self.dots[offset / 8]);
        let (group, mut columns) = (first / words + offset / words, [s.splat(0); ROWS]);
        for row in 0..ROWS {
            columns[row] = inputs[row].0[QUANTS][first + offset].lanes(s);
            if offset.is_multiple_of(words) {
                dots[row] =
                    [if excess::<S, W>() == 0 { s.splat(0) } else { inputs[row].0[STARTS][group].lanes(s) }; WIDE];
            }
        }
        if W::SIGNED {
            s.signed_dots(dots, quants, columns);
        } else {
            s.dots(dots, quants, columns);
        }
        if !(offset + 1).is_multiple_of(words) {
            return;
        }
        self.totals = if W::WHOLE_SPANS {
            let scaled = each!(s, |row, at| s.scale_dot(dots[row][at], cast(scales[at].groups[group])));
            each!(s, |row, at| s.add(totals[row][at], scaled[row][at]))
        } else {
            let scaled = each!(s, |row, at| {
                let (dot, multiplier) = (dots[row][at], inputs[row].0[MULTIPLIERS][group].lanes(s));
                if W::SIGNED {
                    f.mul(s.to_floats(dot), cast(multiplier))
                } else {
                    s.to_floats(s.scale_dot(dot, multiplier))
                }
            });
            each!(s, |row, at| f.mul_add(cast(scaled[row][at]), cast(scales[at].groups[group]), cast(totals[row][at])))
        };
    }

    /// The span's products, in units of each input's step.
    #[inline(always)]
    pub(super) fn finish(self) -> [[S::I; WIDE]; ROWS] {
        let (f, Self { s, scales, inputs, mut totals, .. }) = (self.s.floats(), self);
        if !W::WHOLE_SPANS {
            return totals;
        }
        // Row by row, or the sums of the mins would spill.
        for (totals, input) in totals.iter_mut().zip(inputs) {
            let mut mins = [f.splat(0.0); WIDE];
            for pair in 0..W::MINS / 2 {
                let sums = cast(input.0[NEGATED_SUMS][pair].lanes(s));
                for (mins, scales) in mins.iter_mut().zip(scales) {
                    *mins = cast(s.in_order(cast(f.pair_mul_add(cast(scales.mins[pair]), sums, *mins))));
                }
            }
            for ((total, mins), scales) in totals.iter_mut().zip(mins).zip(scales) {
                let [unit, min_unit] = cast(scales.units);
                let span = f.mul(s.to_floats(*total), unit);
                *total =
                    s.in_order(cast(if W::MINS == 0 { span } else { f.mul_add(f.i32_to_f32(mins), min_unit, span) }));
            }
        }
        totals
    }
}

/// A whole span's products.
#[inline(always)]
pub(super) fn multiply_unpacked<S: Ints, W: Format, T: Word, const WIDE: usize, const ROWS: usize>(
    s: S,
    weights: &[Unpacked; WIDE],
    inputs: [&Span<T>; ROWS],
) -> [[S::I; WIDE]; ROWS] {
    let mut scales = [&weights[0].scales; WIDE];
    for (scales, weights) in scales.iter_mut().zip(weights) {
        *scales = &weights.scales;
    }
    let mut sums = Sums::<S, W, T, WIDE, ROWS>::new(s, scales, inputs);
    for block in 0..8 {
        unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut quants = [s.splat(0); WIDE];
            for (quants, weights) in quants.iter_mut().zip(weights) {
                *quants = cast(weights.quants[8 * block + word]);
            }
            sums.add(8 * block, word, quants);
        });
    }
    sums.finish()
}

/// Adds one span's `products` to eight outputs.
#[inline(always)]
pub(super) fn add_span<S: Ints>(s: S, products: S::I, step: f32, outputs: F8<S>) -> F8<S> {
    s.floats().mul_add(cast(products), s.floats().splat(step), outputs)
}
