//! Types that store `d * scale * code - dmin * min`.

use super::{Best, Groups, lanes, nearest, ratio, side_by_side, storable, to_byte};

/// The fields of one block.
pub struct Shifted<const GROUPS: usize> {
    pub d: f32,
    pub dmin: f32,
    pub scales: [u8; GROUPS],
    pub mins: [u8; GROUPS],
    pub codes: [u8; 256],
}

/// How far, in steps, a group's lowest and highest values are put beyond the first and last codes.
const OVERHANGS: [(f32, f32); 9] =
    [(0.0, 0.0), (0.0, 0.3), (0.3, 0.0), (0.3, 0.3), (0.0, -0.3), (-0.3, 0.0), (0.3, -0.3), (-0.3, 0.3), (-0.3, -0.3)];

/// Fits codes in `0..=top_code`, with scales and minimums in `0..=top_scale`.
#[inline(always)]
pub fn shifted_groups<const LEN: usize, const GROUPS: usize>(
    values: &[f32; 256],
    top_code: f32,
    top_scale: f32,
) -> Shifted<GROUPS> {
    let groups = side_by_side::<LEN, GROUPS>(values);
    let [free_scale, free_min] = free_fit(&groups, top_code);
    let d = storable(free_scale.into_iter().fold(0.0, f32::max) / top_scale);
    let dmin = storable(free_min.into_iter().fold(0.0, f32::max) / top_scale);

    let mut best = Best::new();
    for scale_step in [-0.5, 0.5] {
        let scales = lanes!(l in GROUPS => nearest(ratio(free_scale[l], d) + scale_step, 0.0, top_scale));
        let scale = lanes!(l in GROUPS => d * scales[l]);
        let inverse = lanes!(l in GROUPS => ratio(1.0, scale[l]));
        // Rounding the scale moves the middle code, and the minimum moves it back.
        let wanted_min = lanes!(l in GROUPS => free_min[l] + (scale[l] - free_scale[l]) * top_code / 2.0);
        for min_step in [-0.5, 0.5] {
            let mins = lanes!(l in GROUPS => nearest(ratio(wanted_min[l], dmin) + min_step, 0.0, top_scale));
            let mut error = [0.0; GROUPS];
            for row in &groups {
                let lifted = lanes!(l in GROUPS => row[l] + dmin * mins[l]);
                let miss = lanes!(l in GROUPS => scale[l] * nearest(lifted[l] * inverse[l], 0.0, top_code) - lifted[l]);
                error = lanes!(l in GROUPS => error[l] + miss[l] * miss[l]);
            }
            best.offer(error, [scales, mins]);
        }
    }

    let [scales, mins] = best.fields;
    let mut codes = [0; 256];
    for (group, (codes, values)) in codes.chunks_exact_mut(LEN).zip(values.chunks_exact(LEN)).enumerate() {
        let (inverse, min) = (ratio(1.0, d * scales[group]), dmin * mins[group]);
        for (code, value) in codes.iter_mut().zip(values) {
            *code = to_byte(nearest((value + min) * inverse, 0.0, top_code));
        }
    }
    Shifted { d, dmin, scales: scales.map(to_byte), mins: mins.map(to_byte), codes }
}

/// The best scales and minimums if any non-negative f32 could be stored: each candidate picks codes, and least
/// squares gives the line through them.
#[inline(always)]
fn free_fit<const LEN: usize, const GROUPS: usize>(groups: &Groups<LEN, GROUPS>, top_code: f32) -> [[f32; GROUPS]; 2] {
    let count = LEN as f32;
    let (mut low, mut high, mut sum) = ([0.0; GROUPS], groups[0], [0.0; GROUPS]);
    for row in groups {
        low = lanes!(l in GROUPS => if row[l] < low[l] { row[l] } else { low[l] });
        high = lanes!(l in GROUPS => if row[l] > high[l] { row[l] } else { high[l] });
        sum = lanes!(l in GROUPS => sum[l] + row[l]);
    }
    let mut best = Best::new();
    for (below, above) in OVERHANGS {
        let inverse = lanes!(l in GROUPS => ratio(top_code + below + above, high[l] - low[l]));
        let offset = lanes!(l in GROUPS => low[l] * inverse[l] + below);
        let (mut codes, mut code_code, mut code_value) = ([0.0; GROUPS], [0.0; GROUPS], [0.0; GROUPS]);
        for row in groups {
            let code = lanes!(l in GROUPS => nearest(row[l] * inverse[l] - offset[l], 0.0, top_code));
            codes = lanes!(l in GROUPS => codes[l] + code[l]);
            code_code = lanes!(l in GROUPS => code_code[l] + code[l] * code[l]);
            code_value = lanes!(l in GROUPS => code_value[l] + code[l] * row[l]);
        }
        let slope = lanes!(l in GROUPS =>
            ratio(count * code_value[l] - codes[l] * sum[l], count * code_code[l] - codes[l] * codes[l]));
        let min = lanes!(l in GROUPS => (slope[l] * codes[l] - sum[l]) / count);
        let min = lanes!(l in GROUPS => if min[l] > 0.0 { min[l] } else { 0.0 });
        let scale = lanes!(l in GROUPS => ratio(code_value[l] + min[l] * codes[l], code_code[l]));
        // The squared error, less the sum of the squared values, which is the same for every candidate.
        let error = lanes!(l in GROUPS => min[l] * sum[l] - scale[l] * code_value[l]);
        best.offer(error, [scale, min]);
    }
    best.fields
}
