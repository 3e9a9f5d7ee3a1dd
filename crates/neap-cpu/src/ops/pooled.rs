//! Routed experts that arrive a few at a time. The result is [`FeedForward`]'s to the bit, in whatever order they come.

use std::time::Instant;

use neap_ir::{Choice, ExpertPool, LayerRouting, Measured, Mlp, Pair, Result};

use super::feed_forward::{self, FeedForward};
use super::linear::Products;
use crate::buffer::Buffer;
use crate::isa::with_floats;
use crate::simd::math::add_scaled;
use crate::workspace::Context;

/// The pairs that are gathered at once, which bounds the working memory.
const MOST_PAIRS: usize = 512;

/// For running pairs.
#[derive(Default)]
pub(crate) struct PairSpace {
    sorted: Vec<Pair>,
    choices: Vec<Choice>,
    gathered: Buffer,
    results: Buffer,
}

#[derive(Default)]
pub(crate) struct Space {
    wave: PairSpace,
    pairs: Vec<Pair>,
    outputs: Buffer,
    shared: Buffer,
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        [&self.wave.gathered, &self.wave.results, &self.outputs, &self.shared].into_iter().map(Buffer::bytes).sum()
    }
}

impl PairSpace {
    /// Runs each pair as a row that chose one expert with a weight of 1.
    pub(crate) fn compute(
        &mut self,
        context: &Context<'_>,
        (products, space): (&mut Products, &mut feed_forward::Space),
        (experts, pairs): (&[Mlp], &[Pair]),
        input: &[f32],
        outputs: &mut [f32],
    ) {
        let Some(hidden) = experts.first().map(|expert| expert.gate.cols()) else { return };
        let Self { sorted, choices, gathered, results } = self;
        pairs.clone_into(sorted);
        sorted.sort_unstable_by_key(|pair| (pair.expert, pair.row));
        for pairs in sorted.chunks(MOST_PAIRS) {
            let (gathered, results) = (gathered.resize(pairs.len() * hidden), results.resize(pairs.len() * hidden));
            context.crew.for_rows(gathered, hidden, |_, index, row| {
                row.copy_from_slice(&input[pairs[index].row as usize * hidden..][..hidden]);
            });
            choices.clear();
            choices.extend(pairs.iter().map(|pair| Choice { expert: pair.expert, weight: 1.0 }));
            let each_alone = FeedForward { experts, choices, shared: None, residual: None, hidden };
            each_alone.run(context, (products, space), gathered, results);
            for (pair, result) in pairs.iter().zip(results.chunks_exact(hidden)) {
                outputs[pair.output as usize * hidden..][..hidden].copy_from_slice(result);
            }
        }
    }
}

impl FeedForward<'_> {
    /// Runs routed layer `layer` with the experts of `pool`.
    pub(crate) fn run_pooled(
        &self,
        context: &Context<'_>,
        (pool, layer): (&dyn ExpertPool, usize),
        (products, space, own): (&mut Products, &mut feed_forward::Space, &mut Space),
        input: &[f32],
        out: &mut [f32],
    ) -> Result<()> {
        let Self { choices, shared, residual, hidden, .. } = *self;
        let top_k = choices.len() / (input.len() / hidden);
        pool.observe(LayerRouting { layer, choices, top_k });
        if pool.is_whole() {
            let started = Instant::now();
            self.run(context, (products, space), input, out);
            pool.record(Measured::HostCompute(started.elapsed()));
            return Ok(());
        }

        let pair =
            |(output, choice): (u32, &Choice)| Pair { row: output / top_k as u32, expert: choice.expert, output };
        own.pairs.clear();
        own.pairs.extend((0..).zip(choices).map(pair));
        let (outputs, dense) = (own.outputs.resize(choices.len() * hidden), own.shared.resize(input.len()));
        let mut shared_to_run = shared;
        pool.supply(layer, &own.pairs, &mut |experts, pairs| {
            own.wave.compute(context, (products, space), (experts, pairs), input, outputs);
            if let shared @ Some(_) = shared_to_run.take() {
                let alone = FeedForward { experts: &[], choices: &[], shared, residual: None, hidden };
                alone.run(context, (products, space), input, dense);
            }
        })?;

        let (isa, outputs, dense) = (context.isa, &*outputs, shared.map(|_| &*dense));
        context.crew.for_rows(out, hidden, |_, row, out| {
            with_floats!(isa, |_s| {
                out.fill(0.0);
                for (index, choice) in choices.iter().enumerate().skip(row * top_k).take(top_k) {
                    add_scaled(out, &outputs[index * hidden..], choice.weight);
                }
                for addend in [dense, residual].into_iter().flatten() {
                    add_scaled(out, &addend[row * hidden..], 1.0);
                }
            });
        });
        Ok(())
    }
}
