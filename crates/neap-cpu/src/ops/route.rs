//! Choosing each row's experts.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_ir::{Batch, Choice, Precision, Router, Rows};
use neap_quant::HostTensor;

use super::linear::{Linear, Products};
use crate::buffer::Buffer;
use crate::isa::with_floats;
use crate::simd::Floats;
use crate::simd::math::{load_padded, sigmoid, store_partial};
use crate::team::Grid;
use crate::workspace::Context;

#[derive(Default)]
pub(crate) struct Space {
    pub(crate) scores: Buffer,
    blocks: Vec<Range<usize>>,
}

pub(crate) struct Route<'a> {
    pub(crate) gate: &'a HostTensor,
    pub(crate) router: &'a Router,
    pub(crate) batch: &'a Batch,
    pub(crate) rows: Rows,
}

impl Route<'_> {
    pub(crate) fn run(
        &self,
        context: &Context<'_>,
        (products, space): (&mut Products, &mut Space),
        input: &[f32],
        out: &mut [Choice],
    ) {
        let Self { gate, router, batch, rows } = *self;
        let Space { scores, blocks } = space;
        let (isa, experts, top_k) = (context.isa, gate.rows(), router.top_k);
        let scores = scores.resize(batch.row_count(rows) * experts);
        Linear { weight: gate, bias: None, residual: None, precision: Precision::Exact }
            .run(context, products, input, scores);
        context.crew.for_rows(scores, experts, |_, _, row| with_floats!(isa, |s| sigmoids(s, row)));

        blocks.clear();
        for sequence in &batch.sequences {
            let (rows, size) = (batch.rows_of(sequence, rows), router.block_size());
            let (mut start, mut room) = (rows.start, size - sequence.first_slot % size);
            while start < rows.end {
                let end = start + room.min(rows.end - start);
                blocks.push(start..end);
                (start, room) = (end, size);
            }
        }
        let (scores, len) = (&*scores, out.len());
        let grid = Grid::new(out, len);
        context.crew.run(blocks.len(), |workspace, block| {
            let Range { start, end } = blocks[block];
            // SAFETY: the blocks don't overlap.
            let choices = unsafe { grid.part(0, start * top_k..end * top_k) };
            router.choose(&scores[start * experts..end * experts], choices, &mut workspace.router);
        });
    }
}

#[inline(always)]
fn sigmoids<S: Floats>(s: S, values: &mut [f32]) {
    for chunk in values.chunks_mut(S::LANES) {
        store_partial(s, sigmoid(s, load_padded(s, chunk, 0.0)), chunk);
    }
}
