//! Types that store `scale * level`.

use super::{Best, Groups, lanes, nearest, ratio, side_by_side, storable, to_byte};
use crate::IQ4_VALUES;

/// The levels that a code can stand for.
pub trait Grid {
    /// The levels to try putting a group's largest value at, before rounding.
    const PEAKS: &[f32];
    /// The nearest level.
    fn level(value: f32) -> f32;
    /// The code that stands for a level.
    fn code(level: f32) -> u8;
}

/// The whole numbers from `-ZERO` to `ZERO - 1`, stored with `ZERO` added.
pub struct Uniform<const ZERO: u8>;

impl<const ZERO: u8> Grid for Uniform<ZERO> {
    const PEAKS: &[f32] = match ZERO {
        4 => &[-4.0, -4.6, -4.3, -3.7, -3.4, -3.0],
        8 => &[-8.0, -8.8, -8.4, -7.6, -7.2, -6.8],
        16 => &[-16.0, -16.6, -16.3, -15.7, -15.4, -15.0, -14.6],
        _ => &[-32.0, -32.4, -31.6, -31.2, -30.8, -30.2, -29.8, -29.0, -28.0],
    };

    #[inline(always)]
    fn level(value: f32) -> f32 {
        nearest(value, -f32::from(ZERO), f32::from(ZERO - 1))
    }

    #[inline(always)]
    fn code(level: f32) -> u8 {
        to_byte(level).wrapping_add(ZERO)
    }
}

/// The signed bytes but -128, which integer kernels can't negate.
impl Grid for i8 {
    const PEAKS: &[f32] = &[127.0, 126.0, 125.0, 124.0];

    #[inline(always)]
    fn level(value: f32) -> f32 {
        nearest(value, -127.0, 127.0)
    }

    #[inline(always)]
    fn code(level: f32) -> u8 {
        to_byte(level)
    }
}

/// The uneven levels of [`IQ4_VALUES`].
pub struct Iq4;

impl Grid for Iq4 {
    const PEAKS: &[f32] = &[-127.0, -135.0, -120.0, -112.0, 113.0, 120.0, 106.0];

    #[inline(always)]
    fn level(value: f32) -> f32 {
        let mut level = f32::from(IQ4_VALUES[0]);
        for pair in IQ4_VALUES.windows(2) {
            let (below, above) = (f32::from(pair[0]), f32::from(pair[1]));
            level = if value > (below + above) / 2.0 { above } else { level };
        }
        level
    }

    #[inline(always)]
    fn code(level: f32) -> u8 {
        IQ4_VALUES.iter().map(|&other| u8::from(f32::from(other) < level)).sum()
    }
}

/// Eight blocks of 32 values, each with its own f16 scale.
#[inline(always)]
pub fn centred_blocks<G: Grid>(values: &[f32; 256]) -> ([f32; 8], [u8; 256]) {
    let groups = side_by_side::<32, 8>(values);
    let scales = free_scales::<G, 32, 8>(&groups).map(storable);
    (scales, codes::<G, 32>(values, &scales))
}

/// Groups whose scales are whole multiples, from `-limit` to `limit - 1`, of one f16 unit.
/// Returns the unit, the multiples in two's complement and the codes.
#[inline(always)]
pub fn centred_groups<G: Grid, const LEN: usize, const GROUPS: usize>(
    values: &[f32; 256],
    limit: f32,
) -> (f32, [u8; GROUPS], [u8; 256]) {
    let groups = side_by_side::<LEN, GROUPS>(values);
    let free = free_scales::<G, LEN, GROUPS>(&groups);
    let unit = storable(free.into_iter().fold(0.0, larger) / -limit);
    let mut best = Best::new();
    for step in [0.0, -1.0, 1.0] {
        let multiple = lanes!(l in GROUPS => nearest(ratio(free[l], unit) + step, -limit, limit - 1.0));
        let scale = lanes!(l in GROUPS => unit * multiple[l]);
        let inverse = lanes!(l in GROUPS => ratio(1.0, scale[l]));
        let mut error = [0.0; GROUPS];
        for row in &groups {
            let miss = lanes!(l in GROUPS => scale[l] * G::level(row[l] * inverse[l]) - row[l]);
            error = lanes!(l in GROUPS => error[l] + miss[l] * miss[l]);
        }
        best.offer(error, [multiple]);
    }
    let [multiple] = best.fields;
    (unit, multiple.map(to_byte), codes::<G, LEN>(values, &lanes!(l in GROUPS => unit * multiple[l])))
}

#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if b.abs() > a.abs() { b } else { a }
}

/// The best scales if any f32 could be stored: each candidate picks levels, and least squares gives their scale.
#[inline(always)]
fn free_scales<G: Grid, const LEN: usize, const GROUPS: usize>(groups: &Groups<LEN, GROUPS>) -> [f32; GROUPS] {
    let mut largest = [0.0; GROUPS];
    for row in groups {
        largest = lanes!(l in GROUPS => larger(largest[l], row[l]));
    }
    let mut best = Best::new();
    for peak in G::PEAKS {
        let inverse = lanes!(l in GROUPS => ratio(*peak, largest[l]));
        // Sums of what rounding missed keep their precision, where sums of the values would cancel.
        let (mut miss_miss, mut miss_level, mut level_level) = ([0.0; GROUPS], [0.0; GROUPS], [0.0; GROUPS]);
        for row in groups {
            let level = lanes!(l in GROUPS => G::level(row[l] * inverse[l]));
            let miss = lanes!(l in GROUPS => row[l] * inverse[l] - level[l]);
            miss_miss = lanes!(l in GROUPS => miss_miss[l] + miss[l] * miss[l]);
            miss_level = lanes!(l in GROUPS => miss_level[l] + miss[l] * level[l]);
            level_level = lanes!(l in GROUPS => level_level[l] + level[l] * level[l]);
        }
        let stretch = lanes!(l in GROUPS => ratio(miss_level[l], level_level[l]));
        let error = lanes!(l in GROUPS => (miss_miss[l] - stretch[l] * miss_level[l]) / (peak * peak));
        best.offer(error, [lanes!(l in GROUPS => (1.0 + stretch[l]) * largest[l] / peak)]);
    }
    best.fields[0]
}

#[inline(always)]
fn codes<G: Grid, const LEN: usize>(values: &[f32; 256], scales: &[f32]) -> [u8; 256] {
    let mut codes = [0; 256];
    for ((codes, values), &scale) in codes.chunks_exact_mut(LEN).zip(values.chunks_exact(LEN)).zip(scales) {
        let inverse = ratio(1.0, scale);
        for (code, value) in codes.iter_mut().zip(values) {
            *code = G::code(G::level(value * inverse));
        }
    }
    codes
}
