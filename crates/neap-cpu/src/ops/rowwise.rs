//! The ops that make each row from the same row of their input, with no matrix product.

use neap_ir::{Batch, HeadNorms, Heads, Rotary, Rows};
use neap_quant::HostTensor;

use crate::isa::with_floats;
use crate::simd::math::{add_scaled, rms_norm};
use crate::workspace::Context;

pub(crate) fn embed(context: &Context<'_>, table: &HostTensor, tokens: &[u32], out: &mut [f32]) {
    context.count(tokens.len() * table.row(0).len(), 0, false);
    context.crew.for_rows(out, table.cols(), |_, row, out| {
        neap_quant::decode(table.dtype(), table.row(tokens[row] as usize), out);
    });
}

pub(crate) fn norm(context: &Context<'_>, input: &[f32], weight: &[f32], eps: f32, out: &mut [f32]) {
    let (isa, cols) = (context.isa, weight.len());
    context.crew.for_rows(out, cols, |_, row, out| {
        out.copy_from_slice(&input[row * cols..][..cols]);
        with_floats!(isa, |s| rms_norm(s, out, weight, eps));
    });
}

pub(crate) fn add(left: &[f32], right: &[f32], out: &mut [f32]) {
    out.copy_from_slice(left);
    add_scaled(out, right, 1.0);
}

pub(crate) fn select(input: &[f32], cols: usize, rows: &[u32], out: &mut [f32]) {
    for (out, &row) in out.chunks_exact_mut(cols).zip(rows) {
        out.copy_from_slice(&input[row as usize * cols..][..cols]);
    }
}

/// Each row's cosines and sines, which all layers share.
#[derive(Default)]
pub(crate) struct Turns {
    /// For each row, its cosines and then its sines.
    values: Vec<f32>,
    pairs: usize,
}

impl Turns {
    pub(crate) fn fill(&mut self, rotary: &Rotary, positions: &[u32]) {
        self.pairs = rotary.frequencies.len();
        self.values.resize(positions.len() * 2 * self.pairs, 0.0);
        for (row, &position) in positions.iter().enumerate() {
            for (index, [cos, sin]) in (2 * row * self.pairs..).zip(rotary.turns(position)) {
                (self.values[index], self.values[index + self.pairs]) = (cos, sin);
            }
        }
    }
}

pub(crate) struct Rope<'a> {
    pub(crate) heads: Heads,
    pub(crate) norms: Option<&'a HeadNorms>,
    pub(crate) turns: &'a Turns,
}

impl Rope<'_> {
    pub(crate) fn run(&self, context: &Context<'_>, batch: &Batch, rows: Rows, input: &[f32], out: &mut [f32]) {
        let Self { heads, norms, turns: Turns { values, pairs } } = *self;
        let (isa, cols, pairs) = (context.isa, heads.fused_cols(), *pairs);
        context.crew.for_rows(out, cols, |_, row, out| {
            out.copy_from_slice(&input[row * cols..][..cols]);
            let (cosines, sines) = values[2 * pairs * batch.source_row(rows, row)..].split_at(pairs);
            with_floats!(isa, |s| {
                for (index, head) in out.chunks_exact_mut(heads.size).take(heads.query + heads.kv).enumerate() {
                    if let Some(HeadNorms { query, key, eps }) = norms {
                        rms_norm(s, head, if index < heads.query { query } else { key }, *eps);
                    }
                    let (firsts, seconds) = head.split_at_mut(pairs);
                    for ((a, b), (cos, sin)) in firsts.iter_mut().zip(seconds).zip(cosines.iter().zip(sines)) {
                        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                    }
                }
            });
        });
    }
}
