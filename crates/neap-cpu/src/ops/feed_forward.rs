//! Routed experts and a shared one, in the same parallel regions.
//!
//! A *pair* is a row and one of its experts. Pairs are sorted by expert, so each expert's weights are read once.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_ir::{Choice, Mlp};

use super::linear::Products;
use crate::buffer::Buffer;
use crate::isa::with_floats;
use crate::matmul::{Finished, Inputs, Product};
use crate::simd::Floats;
use crate::simd::math::{add_scaled, load_padded, sigmoid, store_partial};
use crate::team::Grid;
use crate::workspace::Context;

#[derive(Default)]
pub(crate) struct Space {
    /// Where each expert's pairs start, and then their count.
    starts: Vec<usize>,
    row_of_pair: Vec<u32>,
    pair_of_choice: Vec<usize>,
    /// For the routed experts and for the shared one, which may be wider.
    stages: [Stage; 2],
}

#[derive(Default)]
struct Stage {
    inner: Buffer,
    inner_inputs: Inputs,
    outputs: Buffer,
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        self.stages.iter().map(|stage| stage.inner.bytes() + stage.inner_inputs.bytes() + stage.outputs.bytes()).sum()
    }

    fn sort_pairs(&mut self, choices: &[Choice], top_k: usize, experts: usize) {
        let Self { starts, row_of_pair, pair_of_choice, .. } = self;
        starts.clear();
        starts.resize(experts + 1, 0);
        choices.iter().for_each(|choice| starts[choice.expert as usize] += 1);
        (1..=experts).for_each(|expert| starts[expert] += starts[expert - 1]);
        row_of_pair.resize(choices.len(), 0);
        pair_of_choice.resize(choices.len(), 0);
        // Filling each expert's pairs from the back moves its end down to its start.
        for (index, choice) in choices.iter().enumerate().rev() {
            let pair = &mut starts[choice.expert as usize];
            *pair -= 1;
            (row_of_pair[*pair], pair_of_choice[index]) = ((index / top_k) as u32, *pair);
        }
    }
}

/// One of the networks, with its stage and its rows within that stage.
struct Unit<'a> {
    mlp: &'a Mlp,
    stage: usize,
    pairs: Range<usize>,
}

pub(crate) struct FeedForward<'a> {
    pub(crate) experts: &'a [Mlp],
    pub(crate) choices: &'a [Choice],
    pub(crate) shared: Option<&'a Mlp>,
    pub(crate) residual: Option<&'a [f32]>,
    pub(crate) hidden: usize,
}

impl FeedForward<'_> {
    pub(crate) fn run(
        &self,
        context: &Context<'_>,
        (products, space): (&mut Products, &mut Space),
        input: &[f32],
        out: &mut [f32],
    ) {
        let Self { experts, choices, shared, hidden, .. } = *self;
        let (isa, rows) = (context.isa, input.len() / hidden);
        let top_k = choices.len() / rows;
        space.sort_pairs(choices, top_k, experts.len());
        products.count_to(rows.max(choices.len()));
        let (Space { starts, row_of_pair, pair_of_choice, stages }, Products { schedule, inputs, consecutive }) =
            (space, products);

        let count = experts.len() + usize::from(shared.is_some());
        let unit = |index: usize| match shared.filter(|_| index == experts.len()) {
            Some(mlp) => Unit { mlp, stage: 1, pairs: 0..rows },
            None => Unit { mlp: &experts[index], stage: 0, pairs: starts[index]..starts[index + 1] },
        };
        let in_use = || (0..count).map(unit).filter(|unit| !unit.pairs.is_empty());
        let pair_counts = [choices.len(), if shared.is_some() { rows } else { 0 }];
        let widths = [experts.first(), shared].map(|mlp| mlp.map_or(0, Mlp::width));

        inputs.fill(context, context.precision, input, in_use().flat_map(|unit| [&unit.mlp.gate, &unit.mlp.up]));
        let mut sizes = pair_counts.into_iter().zip(widths);
        let inner = stages.each_mut().map(|stage| {
            let (pairs, width) = sizes.next().unwrap_or_default();
            Grid::new(stage.inner.resize(pairs * width), width)
        });
        let gate_and_up = |index| {
            let Unit { mlp, stage, pairs } = unit(index);
            Product {
                matrix: &mlp.gate,
                twin: Some(&mlp.up),
                inputs,
                rows: &[&*row_of_pair, &*consecutive][stage][pairs],
            }
        };
        schedule.run(context, count, None, gate_and_up, |job| {
            let Unit { stage, pairs, .. } = unit(job.product);
            with_floats!(isa, |s| activate(s, &job, &inner[stage], pairs.start));
        });

        for (index, Stage { inner, inner_inputs, .. }) in stages.iter_mut().enumerate() {
            let downs = in_use().filter(|unit| unit.stage == index).map(|unit| &unit.mlp.down);
            inner_inputs.fill(context, context.precision, inner.get(), downs);
        }
        let [routed, dense] = stages;
        let outputs = [(&mut routed.outputs, pair_counts[0]), (&mut dense.outputs, pair_counts[1])]
            .map(|(outputs, pairs)| Grid::new(outputs.resize(pairs * hidden), hidden));
        let down = |index| {
            let Unit { mlp, stage, pairs } = unit(index);
            let inputs = [&routed.inner_inputs, &dense.inner_inputs][stage];
            Product { matrix: &mlp.down, twin: None, inputs, rows: &consecutive[pairs] }
        };
        schedule.run(context, count, None, down, |job| {
            let Unit { stage, pairs, .. } = unit(job.product);
            for (row, values) in job.rows() {
                // SAFETY: each pair belongs to one product.
                unsafe { job.part(&outputs[stage], pairs.start + row) }.copy_from_slice(values);
            }
        });

        let (routed, dense) = (routed.outputs.get::<f32>(), shared.map(|_| dense.outputs.get::<f32>()));
        self.combine(context, |choice| &routed[pair_of_choice[choice] * hidden..], dense, out);
    }

    /// Sums each choice's `output` times its weight, the shared expert's outputs and the residual, always in that order.
    pub(super) fn combine<'o>(
        &self,
        context: &Context<'_>,
        output: impl Fn(usize) -> &'o [f32] + Sync,
        shared: Option<&[f32]>,
        out: &mut [f32],
    ) {
        let Self { choices, residual, hidden, .. } = *self;
        let (isa, top_k) = (context.isa, choices.len() / (out.len() / hidden));
        context.crew.for_rows(out, hidden, |_, row, out| {
            with_floats!(isa, |_s| {
                out.fill(0.0);
                for (index, choice) in choices.iter().enumerate().skip(row * top_k).take(top_k) {
                    add_scaled(out, output(index), choice.weight);
                }
                for addend in [shared, residual].into_iter().flatten() {
                    add_scaled(out, &addend[row * hidden..], 1.0);
                }
            });
        });
    }
}

/// Writes `silu(gate) * up`.
#[inline(always)]
fn activate<S: Floats>(s: S, job: &Finished<'_>, inner: &Grid<'_, f32>, first_pair: usize) {
    for ((row, gates), ups) in job.rows().zip(job.twin_rows()) {
        // SAFETY: each pair belongs to one product.
        let out = unsafe { job.part(inner, first_pair + row) };
        for ((out, gates), ups) in out.chunks_mut(S::LANES).zip(gates.chunks(S::LANES)).zip(ups.chunks(S::LANES)) {
            let gate = load_padded(s, gates, 0.0);
            store_partial(s, s.mul(s.mul(gate, sigmoid(s, gate)), load_padded(s, ups, 0.0)), out);
        }
    }
}
