//! Rotation and attention, each with the error that a backend may add.

use neap_ir::{HeadNorms, Heads, Rotary};
use neap_quant::DType;

use super::dense::{Bounded, SPREAD, ULP, largest, norm};

pub fn rope(row: &[Bounded], heads: Heads, norms: Option<&HeadNorms>, rotary: &Rotary, position: u32) -> Vec<Bounded> {
    let rotate = |(index, head): (usize, &[Bounded])| {
        let mut head = match norms {
            _ if index >= heads.query + heads.kv => return head.to_vec(),
            Some(norms) => norm(head, if index < heads.query { &norms.query } else { &norms.key }, norms.eps),
            None => head.to_vec(),
        };
        let (half, amplitude) = (rotary.frequencies.len(), f64::from(rotary.amplitude));
        for (i, frequency) in rotary.frequencies.iter().enumerate() {
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            let (a, b) = (head[i], head[i + half]);
            let bound = amplitude * (a.bound + b.bound + 8.0 * ULP * (a.value.abs() + b.value.abs()));
            head[i] = Bounded { value: amplitude * (a.value * cos - b.value * sin), bound };
            head[i + half] = Bounded { value: amplitude * (b.value * cos + a.value * sin), bound };
        }
        head
    };
    row.chunks_exact(heads.size).enumerate().flat_map(rotate).collect()
}

/// One key or value head in the cache.
#[derive(Debug, Clone)]
pub struct Cached {
    values: Vec<f64>,
    largest: f64,
    length: f64,
}

impl Cached {
    pub fn new(head: &[Bounded]) -> Self {
        let values: Vec<f64> = head.iter().map(|x| x.value).collect();
        let length = values.iter().map(|x| x * x).sum::<f64>().sqrt();
        Self { largest: largest(values.iter().copied()), length, values }
    }
}

/// `slots` has the key heads, then the value heads, of each slot that the row sees.
pub fn attend(row: &[Bounded], heads: Heads, slots: &[&[Cached]], cache: DType) -> Vec<Bounded> {
    // With a 16-bit cache, each operand may keep just 11 bits of the largest element of its head, or of the largest
    // probability. Keys and values may be rounded twice. In f32, the unit covers the sums and the exponential.
    let unit = SPREAD * if cache == DType::F32 { 8.0 * ULP } else { 0.5_f64.powi(11) };
    let scale = (heads.size as f64).sqrt().recip();
    let head = |(index, query): (usize, &[Bounded])| {
        let (query, kv) = (Cached::new(query), index / heads.group());
        let score =
            |slot: &&[Cached]| scale * query.values.iter().zip(&slot[kv].values).map(|(q, k)| q * k).sum::<f64>();
        let scores: Vec<f64> = slots.iter().map(score).collect();
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores.iter().map(|score| (score - top).exp()).sum();
        let shares = || scores.iter().map(|score| (score - top).exp() / total).zip(slots);

        let mut output = vec![0.0; heads.size];
        for (share, slot) in shares() {
            output.iter_mut().zip(&slot[heads.kv + kv].values).for_each(|(sum, value)| *sum += share * value);
        }
        let (reach, mut noise, mut size) = (largest(output.iter().copied()), 0.0, 0.0);
        for (share, slot) in shares() {
            let (key, value) = (&slot[kv], &slot[heads.kv + kv]);
            let score_error = scale * (query.largest * key.length + 2.0 * key.largest * query.length);
            // A probability's error moves the output by the value's distance from it, about its root mean square.
            let distance = 1.5 * value.length * scale + reach;
            noise += (share * score_error * distance).powi(2) + (distance / total).powi(2);
            noise += (2.0 * share * value.largest).powi(2);
            size += share * value.largest;
        }
        let bound = unit * noise.sqrt() + ULP * ((slots.len() as f64).sqrt() + 8.0) * size;
        output.into_iter().map(move |value| Bounded { value, bound })
    };
    row.chunks_exact(heads.size).take(heads.query).enumerate().flat_map(head).collect()
}
