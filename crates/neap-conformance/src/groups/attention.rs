//! Attention over the paged cache.

use neap_ir::{Batch, Heads, PAGE_SLOTS};
use neap_quant::DType;

use crate::data::{Data, tensor};
use crate::report::{Outcome, Suite};
use crate::trial::{Net, Setup, Trial};

const VOCABULARY: usize = 211;

/// Two layers: one attends from every row, and one, with sharper scores, from the scored rows.
fn start<'a>(setup: &'a Setup, data: &mut Data, heads: Heads) -> Outcome<Trial<'a>> {
    let cols = heads.fused_cols();
    // A quantised matrix is what gives a graph a 16-bit cache in fast precision.
    let (mut net, _) = Net::embedding(data.matrix(DType::Q8_0, VOCABULARY, 32))?;
    let first = net.op(|graph| graph.embed(data.table(VOCABULARY, cols)))?;
    let second =
        net.op(|graph| graph.embed(tensor(DType::F32, VOCABULARY, cols, &data.values(VOCABULARY * cols, 2.5))))?;
    let layer = net.0.store_kv(first, heads)?;
    net.op(|graph| graph.attention(first, layer))?;
    let layer = net.0.store_kv(second, heads)?;
    let scored = net.op(|graph| graph.select(second))?;
    net.op(|graph| graph.attention(scored, layer))?;
    net.start(setup)
}

/// Each sequence is its row count, first slot, block length and pages. Every third row is scored.
fn batch(data: &mut Data, sequences: &[(usize, usize, usize, &[u32])]) -> Batch {
    let mut batch = Batch::default();
    for &(rows, first_slot, block_length, pages) in sequences {
        batch.push(&data.tokens(rows, VOCABULARY), first_slot, block_length, pages);
    }
    batch.scored = (0..batch.tokens.len() as u32).step_by(3).collect();
    batch
}

pub fn attention(suite: &mut Suite) {
    for (query, kv, size) in [(4, 1, 128), (6, 2, 10), (2, 2, 37), (8, 1, 64), (1, 1, 256), (5, 1, 1)] {
        let heads = Heads { query, kv, size };
        suite.case(format!("ragged sequences on scattered pages, {heads:?}"), |setup, data| {
            let mut trial = start(setup, data, heads)?;
            trial.reserve_pages(9)?;
            let (a, b, c): (&[u32], &[u32], &[u32]) = (&[7, 2, 5, 0], &[3], &[8, 1, 6]);
            trial.prefill(&Batch { scored: vec![], ..batch(data, &[(64, 0, 32, a), (5, 0, 4, b), (31, 0, 1, c)]) })?;
            trial.check(&batch(data, &[(3, 31, 7, c), (0, 0, 1, &[]), (37, 64, 32, a), (1, 5, 4, b)]))?;
            // The active block is written again, and rows see any number of slots.
            let mut custom = batch(data, &[(32, 64, 32, a), (9, 4, 4, b)]);
            custom.visible = (0..41).map(|row| data.0.u32(1..=if row < 32 { 96 } else { 13 })).collect();
            trial.check(&custom).map(drop)
        });
    }
    suite.case("shared and copied pages, in a cache that grows", |setup, data| {
        let mut trial = start(setup, data, Heads { query: 4, kv: 2, size: 24 })?;
        trial.reserve_pages(2)?;
        trial.check(&batch(data, &[(44, 0, 4, &[1, 0])]))?;
        trial.reserve_pages(3)?;
        trial.copy_page(0, 2)?;
        trial.reserve_pages(1)?;
        trial.check(&batch(data, &[(4, 44, 4, &[1, 0]), (8, 44, 4, &[1, 2])]))?;
        trial.reserve_pages(300)?;
        trial.copy_page(2, 299)?;
        trial.copy_page(1, 1)?;
        trial.check(&batch(data, &[(20, 52, 4, &[1, 299, 150]), (4, 48, 4, &[1, 0])])).map(drop)
    });
    for (heads, length) in [(Heads { query: 2, kv: 1, size: 16 }, 4200), (Heads { query: 4, kv: 2, size: 128 }, 600)] {
        suite.case(format!("{length} slots, {heads:?}"), |setup, data| {
            let mut trial = start(setup, data, heads)?;
            let mut pages: Vec<u32> = (0..(length / PAGE_SLOTS + 4) as u32).collect();
            data.0.shuffle(&mut pages);
            trial.reserve_pages(pages.len())?;
            let (short, long) = pages.split_at(1);
            // Most rows see one slot, so that filling the cache is cheap.
            let mut fill = batch(data, &[(length, 0, 32, long)]);
            fill.visible.iter_mut().enumerate().filter(|(row, _)| row % 999 != 333).for_each(|(_, count)| *count = 1);
            trial.check(&fill)?;
            trial.check(&batch(data, &[(2, 0, 32, short), (32, length, 32, long)]))?;
            trial.check(&batch(data, &[(1, length + 32, 1, long)])).map(drop)
        });
    }
}
