//! Norms and matrix products, each with the error that a backend may add.
//!
//! Rounding errors that are independent and at most `a[i]` in size have a sum below `SPREAD * sqrt(Σ a[i]²)`, which is
//! seven standard deviations of uniform errors, in all but one case in 10¹¹. The worst case, `Σ a[i]`, would be wide
//! enough to hide a wrong lane.

use neap_ir::Precision;
use neap_quant::HostTensor;

use crate::Operands;

/// The largest relative error of one f32 operation.
pub const ULP: f64 = f32::EPSILON as f64 / 2.0;
pub const SPREAD: f64 = 4.04;

/// An exact result, and how far from it a backend may be.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bounded {
    pub value: f64,
    pub bound: f64,
}

impl Bounded {
    pub fn exact(value: impl Into<f64>) -> Self {
        Self { value: value.into(), bound: 0.0 }
    }

    /// A sum in f32.
    pub fn plus(self, other: Self) -> Self {
        let rounding = 2.0 * ULP * (self.value.abs() + other.value.abs());
        Self { value: self.value + other.value, bound: self.bound + other.bound + rounding }
    }

    /// A product in f32.
    pub fn times(self, factor: f64) -> Self {
        let value = self.value * factor;
        Self { value, bound: self.bound * factor.abs() + 2.0 * ULP * value.abs() }
    }
}

/// A sum of `n` squares is off by at most `n / 2` ULPs, which the root halves.
pub fn norm(row: &[Bounded], weight: &[f32], eps: f32) -> Vec<Bounded> {
    let mean_square = row.iter().map(|x| x.value * x.value).sum::<f64>() / row.len() as f64;
    let scale = (mean_square + f64::from(eps)).sqrt().recip();
    let relative = ULP * (row.len() as f64 / 4.0 + 16.0);
    let scaled = row.iter().zip(weight).map(|(x, &weight)| x.value * scale * f64::from(weight));
    scaled.map(|value| Bounded { value, bound: relative * value.abs() }).collect()
}

pub struct Matrix {
    weights: Vec<f32>,
    largest: Vec<f64>,
    input_block: Option<usize>,
    operands: Operands,
}

impl Matrix {
    pub fn new(tensor: &HostTensor, weights: Vec<f32>, precision: Precision, operands: Operands) -> Self {
        let largest = weights.chunks_exact(tensor.cols()).map(|row| largest(row.iter().map(|&w| w.into()))).collect();
        Self { weights, largest, operands, input_block: precision.input_block(tensor.dtype()) }
    }

    pub fn apply(&self, row: &[Bounded]) -> Vec<Bounded> {
        let values: Vec<f64> = row.iter().map(|x| x.value).collect();
        let mut noise: Vec<f64> = row.iter().map(|x| x.bound * x.bound).collect();
        if let Some(len) = self.input_block {
            // 8 bits in blocks, whose step may be rounded up by 1/32767 of the row's largest.
            let row_step = largest(values.iter().copied()) / 127.0;
            for (block, noise) in values.chunks(len).zip(noise.chunks_mut(len)) {
                let step = largest(block.iter().copied()) / 127.0 + row_step / 32767.0;
                noise.iter_mut().for_each(|noise| *noise += (SPREAD * step / 2.0).powi(2));
            }
        }
        let (count, size) = (row.len() as f64, values.iter().map(|x| x.abs()).sum::<f64>());
        let product = |(weights, largest): (&[f32], &f64)| {
            let (value, noise) = dots(weights, &values, &noise);
            // Each addition is off by an ULP of its partial sum. Partial sums wander as sqrt(count), and drift towards
            // the result. A kernel may take a block's offset out of its weights, so terms are as large as the largest.
            let accumulation = ULP * ((count.sqrt() + 8.0) * largest * size + count / 2.0 * value.abs());
            // Each f16 operand is off by up to 2⁻¹¹ of itself. Equal weights have equal errors, so these add up in full.
            let halving = if self.input_block.is_some() && self.operands == Operands::Halves {
                weights.iter().zip(&values).map(|(&w, x)| (f64::from(w) * x).abs()).sum::<f64>() / 1024.0
            } else {
                0.0
            };
            Bounded { value, bound: noise.sqrt() + accumulation + halving }
        };
        self.weights.chunks_exact(row.len()).zip(&self.largest).map(product).collect()
    }
}

/// `Σ w x` and `Σ w² noise`, in four lanes so that the suite is quick.
fn dots(weights: &[f32], values: &[f64], noise: &[f64]) -> (f64, f64) {
    let (mut sums, mut noises) = ([0.0; 4], [0.0; 4]);
    let mut add = |lane: usize, w: f32, x: f64, noise: f64| {
        sums[lane] += f64::from(w) * x;
        noises[lane] += f64::from(w) * f64::from(w) * noise;
    };
    for ((w, x), noise) in
        weights.as_chunks::<4>().0.iter().zip(values.as_chunks::<4>().0).zip(noise.as_chunks::<4>().0)
    {
        (0..4).for_each(|lane| add(lane, w[lane], x[lane], noise[lane]));
    }
    (weights.len() / 4 * 4..weights.len()).for_each(|i| add(0, weights[i], values[i], noise[i]));
    (sums.iter().sum(), noises.iter().sum())
}

pub fn mlp([gate, up, down]: &[Matrix; 3], row: &[Bounded]) -> Vec<Bounded> {
    let activate = |(gate, up): (Bounded, Bounded)| {
        let silu = gate.value * sigmoid(gate.value);
        // The slope of silu is at most 1.1, and an f32 exponential is good to a few ULPs of its argument.
        let silu_bound = 1.1 * gate.bound + 16.0 * ULP * gate.value.abs();
        Bounded { value: silu * up.value, bound: silu_bound * (up.value.abs() + up.bound) + silu.abs() * up.bound }
    };
    down.apply(&gate.apply(row).into_iter().zip(up.apply(row)).map(activate).collect::<Vec<_>>())
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |largest, x| largest.max(x.abs()))
}
