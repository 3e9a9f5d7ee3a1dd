//! Attention: cuts a batch into jobs, each of some queries that share a key head.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_ir::{Batch, Heads, Rows};
use neap_quant::DType;

use super::flash::{self, Job};
use crate::cache::Cache;
use crate::isa::with_floats;
use crate::simd::{Floats, MAX_LANES};
use crate::team::Grid;
use crate::workspace::Context;

/// Keys are unpacked once for a job's queries, so more is cheaper, until their sums outgrow the cache.
const MOST_QUERIES: usize = 128;

/// Some of a sequence's queries for one key head. Query `q` is head `q % group` of row `q / group`.
pub(crate) struct Share {
    sequence: usize,
    kv_head: usize,
    queries: Range<usize>,
}

pub(crate) struct Attention<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) rows: Rows,
    pub(crate) heads: Heads,
    pub(crate) cache: &'a Cache,
    pub(crate) layer: usize,
}

impl Attention<'_> {
    pub(crate) fn run(&self, context: &Context<'_>, shares: &mut Vec<Share>, input: &[f32], out: &mut [f32]) {
        let Self { batch, rows, heads, cache, layer } = *self;
        let (isa, group) = (context.isa, heads.group());
        let visible = |row: usize| batch.visible[batch.source_row(rows, row)];
        let per_thread = (batch.row_count(rows) * heads.query).div_ceil(context.crew.threads());
        let most = per_thread.next_multiple_of(MAX_LANES).min(MOST_QUERIES);
        shares.clear();
        for (index, sequence) in batch.sequences.iter().enumerate() {
            let rows = batch.rows_of(sequence, rows);
            for kv_head in 0..heads.kv {
                // Later rows see more keys. Starting them first leaves short jobs for the end.
                for first in (rows.start * group..rows.end * group).step_by(most).rev() {
                    shares.push(Share {
                        sequence: index,
                        kv_head,
                        queries: first..(first + most).min(rows.end * group),
                    });
                }
            }
            let seen = rows.map(|row| visible(row) as usize);
            let bytes = seen.clone().max().unwrap_or(0) * 2 * heads.kv * cache.head_bytes();
            context.count(bytes, seen.sum::<usize>() * 2 * heads.query * heads.size, false);
        }

        let (grid, shares) = (Grid::new(out, heads.query * heads.size), &*shares);
        context.crew.run(shares.len(), |workspace, index| {
            let Share { sequence, kv_head, ref queries } = shares[index];
            let place = |query: usize| {
                let (row, head) = ((queries.start + query) / group, kv_head * group + (queries.start + query) % group);
                (row, head * heads.size..(head + 1) * heads.size)
            };
            let query = |query| {
                let (row, cols) = place(query);
                (&input[row * heads.fused_cols()..][cols], visible(row))
            };
            let output = |query| {
                let (row, cols) = place(query);
                // SAFETY: each head of each row is one query of one share, and is written once.
                unsafe { grid.part(row, cols) }
            };
            let pages = &batch.pages[batch.sequences[sequence].pages.clone()];
            let job = Job {
                cache,
                pages,
                layer,
                kv_head,
                size: heads.size,
                count: queries.len(),
                query: &query,
                output: &output,
            };
            with_floats!(isa, |s| attend(s, &job, &mut workspace.attention));
        });
    }
}

/// An f16 cache has 11 bits of precision, so 13-bit integers lose little more.
#[inline(always)]
fn attend<S: Floats>(s: S, job: &Job<'_, '_>, space: &mut flash::Space) {
    if S::FAST_PAIRS && job.cache.dtype == DType::F16 {
        flash::attend::<S, true>(s, job, space);
    } else {
        flash::attend::<S, false>(s, job, space);
    }
}
