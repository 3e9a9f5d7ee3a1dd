//! Routed experts and a shared one, in the same parallel regions.
//!
//! A *pair* is a row and one of its experts. Pairs are sorted by expert, so each expert's weights are read once. A
//! row's output is the sum of its experts' in order of index, then the shared one's, then the residual.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_ir::{Choice, Mlp};

use super::linear::Products;
use crate::buffer::Buffer;
use crate::isa::with_floats;
use crate::matmul::{Cut, Finished, Inputs, Product};
use crate::simd::Floats;
use crate::simd::math::{add_scaled, load_padded, sigmoid, store_partial};
use crate::team::Grid;
use crate::workspace::Context;

#[derive(Default)]
pub(crate) struct Space {
    /// Where each expert's pairs start, and then their count.
    starts: Vec<usize>,
    row_of_pair: Vec<u32>,
    weight_of_pair: Vec<f32>,
    /// For the routed experts and for the shared one, which may be wider.
    stages: [Stage; 2],
}

#[derive(Default)]
struct Stage {
    inner: Buffer,
    inner_inputs: Inputs,
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        self.stages.iter().map(|stage| stage.inner.bytes() + stage.inner_inputs.bytes()).sum()
    }

    fn sort_pairs(&mut self, choices: &[Choice], top_k: usize, experts: usize) {
        let Self { starts, row_of_pair, weight_of_pair, .. } = self;
        starts.clear();
        starts.resize(experts + 1, 0);
        choices.iter().for_each(|choice| starts[choice.expert as usize] += 1);
        (1..=experts).for_each(|expert| starts[expert] += starts[expert - 1]);
        row_of_pair.resize(choices.len(), 0);
        weight_of_pair.resize(choices.len(), 0.0);
        // Filling each expert's pairs from the back moves its end down to its start.
        for (index, choice) in choices.iter().enumerate().rev() {
            let pair = &mut starts[choice.expert as usize];
            *pair -= 1;
            (row_of_pair[*pair], weight_of_pair[*pair]) = ((index / top_k) as u32, choice.weight);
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
        let Self { experts, choices, shared, residual, hidden } = *self;
        let (isa, rows) = (context.isa, input.len() / hidden);
        let top_k = choices.len() / rows;
        space.sort_pairs(choices, top_k, experts.len());
        products.count_to(rows.max(choices.len()));
        let (Space { starts, row_of_pair, weight_of_pair, stages }, Products { schedule, inputs, consecutive }) =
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
        schedule.run(context, count, Cut::Freely, gate_and_up, |job| {
            let Unit { stage, pairs, .. } = unit(job.product);
            with_floats!(isa, |s| activate(s, &job, &inner[stage], pairs.start));
        });

        for (index, Stage { inner, inner_inputs, .. }) in stages.iter_mut().enumerate() {
            let downs = in_use().filter(|unit| unit.stage == index).map(|unit| &unit.mlp.down);
            inner_inputs.fill(context, context.precision, inner.get(), downs);
        }
        let down = |index| {
            let Unit { mlp, stage, pairs } = unit(index);
            Product { matrix: &mlp.down, twin: None, inputs: &stages[stage].inner_inputs, rows: &consecutive[pairs] }
        };
        let mut used = (0..count).filter(|&index| !unit(index).pairs.is_empty());
        let (first, out) = (used.next(), Grid::new(out, hidden));
        let last = used.next_back().or(first);
        schedule.run(context, count, Cut::ForSums, down, |job| {
            let Unit { stage, pairs, .. } = unit(job.product);
            // SAFETY: the products are cut for sums, and each part is done with before the next is taken.
            let part = |row: usize| unsafe { job.part(&out, row) };
            if Some(job.product) == first {
                (0..rows).for_each(|row| part(row).fill(0.0));
            }
            with_floats!(isa, |_s| {
                for (pair, (_, values)) in pairs.zip(job.rows()) {
                    let (row, weight) =
                        if stage == 0 { (row_of_pair[pair] as usize, weight_of_pair[pair]) } else { (pair, 1.0) };
                    add_scaled(part(row), values, weight);
                }
                if let Some(residual) = residual.filter(|_| Some(job.product) == last) {
                    for row in 0..rows {
                        add_scaled(part(row), &residual[row * hidden + job.outputs.start..], 1.0);
                    }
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
