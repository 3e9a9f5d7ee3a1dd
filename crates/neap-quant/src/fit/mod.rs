//! The search for the scales and codes with the least squared error.
//!
//! The groups of 256 values are searched side by side, one in each vector lane, so no loop has a horizontal sum or a
//! branch and all of them vectorise.

mod centred;
mod shifted;

pub use centred::{Iq4, Uniform, centred_blocks, centred_groups};
pub use shifted::{Shifted, shifted_groups};

use half::f16;

/// `body` for each lane `l` of `0..count`. Unlike `array::from_fn`, this is always inlined.
macro_rules! lanes {
    ($l:ident in $count:expr => $body:expr) => {{
        let mut result = [0.0_f32; $count];
        #[allow(clippy::needless_range_loop)]
        for $l in 0..$count {
            result[$l] = $body;
        }
        result
    }};
}
use lanes;

/// `GROUPS` groups of `LEN` values, indexed by position and then by group.
type Groups<const LEN: usize, const GROUPS: usize> = [[f32; GROUPS]; LEN];

#[inline(always)]
fn side_by_side<const LEN: usize, const GROUPS: usize>(values: &[f32; 256]) -> Groups<LEN, GROUPS> {
    let mut groups = [[0.0; GROUPS]; LEN];
    for (position, row) in groups.iter_mut().enumerate() {
        *row = lanes!(l in GROUPS => values[l * LEN + position]);
    }
    groups
}

/// Adding this leaves no bits for a fraction, which rounds without an instruction that SSE2 lacks.
const ROUNDER: f32 = 12_582_912.0;

/// The whole number in `low..=high` that is nearest to `value`.
#[inline(always)]
fn nearest(value: f32, low: f32, high: f32) -> f32 {
    let above = if value > low { value } else { low };
    (if above < high { above } else { high }) + ROUNDER - ROUNDER
}

/// A small whole number in two's complement.
#[inline(always)]
fn to_byte(whole: f32) -> u8 {
    (whole + ROUNDER).to_bits() as u8
}

/// `a / b`, or zero where a group is empty or flat.
#[inline(always)]
fn ratio(a: f32, b: f32) -> f32 {
    let quotient = a / b;
    if b.abs() > 1e-30 { quotient } else { 0.0 }
}

/// The nearest finite f16.
#[inline(always)]
fn storable(value: f32) -> f32 {
    f16::from_f32(value.clamp(f16::MIN.to_f32_const(), f16::MAX.to_f32_const())).to_f32()
}

/// In each lane, the candidate with the least error so far.
struct Best<const FIELDS: usize, const GROUPS: usize> {
    error: [f32; GROUPS],
    fields: [[f32; GROUPS]; FIELDS],
}

impl<const FIELDS: usize, const GROUPS: usize> Best<FIELDS, GROUPS> {
    #[inline(always)]
    fn new() -> Self {
        Self { error: [f32::INFINITY; GROUPS], fields: [[0.0; GROUPS]; FIELDS] }
    }

    #[inline(always)]
    fn offer(&mut self, error: [f32; GROUPS], fields: [[f32; GROUPS]; FIELDS]) {
        for (kept, new) in self.fields.iter_mut().zip(fields) {
            *kept = lanes!(l in GROUPS => if error[l] < self.error[l] { new[l] } else { kept[l] });
        }
        self.error = lanes!(l in GROUPS => if error[l] < self.error[l] { error[l] } else { self.error[l] });
    }
}
