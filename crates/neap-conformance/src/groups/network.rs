//! Whole networks, in which buffers are reused and ops may be fused.

use neap_ir::{Batch, Error, HeadNorms, Heads, Limit, Output, Pick};
use neap_quant::DType;

use super::rows::rotary;
use crate::data::{Data, tensor};
use crate::report::{Outcome, Suite, ensure};
use crate::trial::{Net, Setup, Trial, score};

const VOCABULARY: usize = 101;
/// The token whose embedding holds a NaN.
const POISON: u32 = VOCABULARY as u32;
const GROUPS: Limit = Limit::Groups { count: 3, kept: 2 };
const BLOCKS: Limit = Limit::Block { size: 8, capacity: 4 };
const KINDS: [(DType, Limit); 4] =
    [(DType::BF16, GROUPS), (DType::Q8_0, BLOCKS), (DType::Q4_0, GROUPS), (DType::Q4K, GROUPS)];

/// A dense layer and a routed one, with 8 pages.
fn start<'a>(setup: &'a Setup, data: &mut Data, (dtype, limit): (DType, Limit)) -> Outcome<Trial<'a>> {
    let (hidden, heads) = match dtype.block_len() {
        1 => (45, Heads { query: 3, kv: 1, size: 14 }),
        32 => (96, Heads { query: 4, kv: 2, size: 16 }),
        _ => (256, Heads { query: 2, kv: 1, size: 128 }),
    };
    let (width, rotary) = (dtype.block_len().max(32), rotary(heads.size / 4, 1.0));
    let mut table = data.values((VOCABULARY + 1) * hidden, 1.0);
    table[VOCABULARY * hidden + 17] = f32::NAN;
    let (mut net, mut x) = Net::embedding(tensor(DType::F32, VOCABULARY + 1, hidden, &table))?;
    for routed in [false, true] {
        let normed = net.op(|graph| graph.norm(x, data.gains(hidden), 1e-6))?;
        let fused = net.op(|graph| graph.linear(normed, data.matrix(dtype, heads.fused_cols(), hidden), None))?;
        let norms = HeadNorms { query: data.gains(heads.size), key: data.gains(heads.size), eps: 1e-6 };
        let mut rotated = net.op(|graph| graph.rope(fused, heads, Some(norms), &rotary))?;
        let layer = net.0.store_kv(rotated, heads)?;
        if routed && limit == GROUPS {
            (rotated, x) = (net.op(|graph| graph.select(rotated))?, net.op(|graph| graph.select(x))?);
        }
        let attended = net.op(|graph| graph.attention(rotated, layer))?;
        let projected = net.0.linear(attended, data.matrix(dtype, hidden, heads.query * heads.size), None)?;
        x = net.op(|graph| graph.add(x, projected))?;
        let normed = net.op(|graph| graph.norm(x, data.gains(hidden), 1e-6))?;
        let dense = data.mlp([dtype; 3], hidden, width);
        let mixed = if routed {
            let routing =
                net.op(|graph| graph.route(normed, data.matrix(DType::F32, 6, hidden), data.router(6, 2, limit)))?;
            net.0.experts(
                normed,
                routing,
                (0..6).map(|_| data.mlp([dtype; 3], hidden, width)).collect(),
                Some(dense),
            )?
        } else {
            net.0.mlp(normed, dense)?
        };
        x = net.op(|graph| graph.add(x, mixed))?;
    }
    if limit != GROUPS {
        x = net.op(|graph| graph.select(x))?;
    }
    let normed = net.op(|graph| graph.norm(x, data.gains(hidden), 1e-6))?;
    net.0.head(normed, data.matrix(dtype, VOCABULARY, hidden))?;
    let mut trial = net.start(setup)?;
    trial.reserve_pages(8)?;
    Ok(trial)
}

/// Each sequence is its tokens, first slot and pages. Blocks are 8 long, and every row is scored.
fn batch(sequences: &[(&[u32], usize, &[u32])]) -> Batch {
    let mut batch = Batch::default();
    for &(tokens, first_slot, pages) in sequences {
        batch.push(tokens, first_slot, 8, pages);
    }
    let rows = batch.tokens.len();
    score(&mut batch, 0..rows);
    batch
}

pub fn network(suite: &mut Suite) {
    for kind in KINDS {
        suite.case(format!("prefill and steps, {kind:?}"), |setup, data| {
            let (mut trial, tokens) = (start(setup, data, kind)?, data.tokens(60, VOCABULARY));
            let mut prefill = batch(&[(&tokens[..32], 0, &[5]), (&tokens[32..40], 0, &[2])]);
            score(&mut prefill, []);
            trial.prefill(&prefill)?;
            let mut step = batch(&[(&tokens[40..48], 8, &[2]), (&tokens[48..], 32, &[5, 0])]);
            score(&mut step, [0, 3, 7, 8, 19]);
            trial.check(&step).map(drop)
        });
        suite.case(format!("a NaN in one sequence, {kind:?}"), |setup, data| {
            let (mut trial, tokens) = (start(setup, data, kind)?, data.tokens(10, VOCABULARY));
            let poisoned = [1, 2, 3, 4, 5, 6, POISON, 7];
            let picked =
                trial.check(&batch(&[(&tokens[..3], 0, &[0]), (&poisoned, 0, &[1]), (&tokens[3..], 0, &[2])]))?.picked;
            let spoiled: Vec<usize> = (0..picked.len()).filter(|&row| picked[row].confidence.is_nan()).collect();
            ensure!(spoiled.iter().copied().eq(3..11), "rows {spoiled:?} have no confidence, not rows 3 to 10");
            // The page still holds NaNs, in slots that its next sequence doesn't see.
            trial.check(&batch(&[(&tokens[..5], 0, &[1])])).map(drop)
        });
    }
}

pub fn batches(suite: &mut Suite) {
    suite.case("empty batches", |setup, data| {
        let mut trial = start(setup, data, KINDS[2])?;
        trial.prefill(&Batch::default())?;
        trial.check(&batch(&[(&[4, 5], 0, &[0])]))?;
        trial.prefill(&batch(&[(&[], 2, &[0])]))?;
        ensure!(trial.program.repick(&[(0, Pick::GREEDY)]).is_err(), "a row of an earlier pass was picked again");
        Ok(())
    });
    type Spoil = fn(&mut Batch);
    let faults: [(&str, Spoil); 9] = [
        ("a token outside the vocabulary", |batch| batch.tokens[1] = POISON + 1),
        ("a missing position", |batch| batch.positions.truncate(2)),
        ("a row that sees nothing", |batch| batch.visible[0] = 0),
        ("a row that sees unwritten slots", |batch| batch.visible[0] = 4),
        ("a page outside the cache", |batch| batch.pages[0] = 1 << 20),
        ("too few pages", |batch| batch.sequences[0].first_slot = 31),
        ("a row in no sequence", |batch| batch.sequences[0].rows.end = 2),
        ("scored rows out of order", |batch| batch.scored.swap(0, 1)),
        ("a pick that allows nothing", |batch| batch.picks[2].limit = 0),
    ];
    suite.case("invalid batches", |setup, data| {
        let (mut trial, valid) = (start(setup, data, KINDS[2])?, batch(&[(&[1, 2, 3], 0, &[4])]));
        for (fault, spoil) in faults {
            let mut batch = valid.clone();
            spoil(&mut batch);
            ensure!(matches!(trial.program.run(&batch), Err(Error::Batch(_))), "{fault} was not refused");
        }
        trial.check(&valid)?;
        ensure!(trial.program.repick(&[(3, Pick::GREEDY)]).is_err(), "a row that was not scored was picked again");
        ensure!(trial.program.copy_page(0, 1 << 20).is_err(), "a page was copied out of the cache");
        ensure!(trial.program.copy_page(1 << 20, 0).is_err(), "a page was copied from outside the cache");
        trial.repick(&[(2, Pick::GREEDY)])
    });
}

pub fn independent_rows(suite: &mut Suite) {
    let more = DType::ALL.into_iter().filter(|dtype| KINDS.iter().all(|kind| kind.0 != *dtype));
    for kind in KINDS.into_iter().chain(more.map(|dtype| (dtype, GROUPS))) {
        suite.case(format!("{kind:?}"), |setup, data| {
            let (mut trial, tokens) = (start(setup, data, kind)?, data.tokens(120, VOCABULARY));
            let mut run = |batch: Batch| trial.program.run(&Batch { read_logits: true, ..batch }).cloned();
            let (own, others) = tokens.split_at(41);
            let alone = run(batch(&[(own, 0, &[0, 1])]))?;
            let same = |how: &str, output: &Output, from: usize, rows: std::ops::Range<usize>| {
                let logits = &alone.logits[rows.start * VOCABULARY..rows.end * VOCABULARY];
                ensure!(output.logits[from * VOCABULARY..].starts_with(logits), "logits differ {how}");
                ensure!(output.picked[from..].starts_with(&alone.picked[rows]), "picks differ {how}");
                Ok::<(), crate::Failure>(())
            };
            let crowd = batch(&[(&others[..5], 0, &[7]), (own, 0, &[3, 2]), (&others[5..], 0, &[4, 5, 6])]);
            same("beside other sequences", &run(crowd)?, 5, 0..41)?;
            for chunk in [0..8, 8..40, 40..41] {
                same("in chunks", &run(batch(&[(&own[chunk.clone()], chunk.start, &[6, 4])]))?, 0, chunk)?;
            }
            let mut one = batch(&[(own, 0, &[0, 1])]);
            score(&mut one, [13]);
            same("when scored alone", &run(one)?, 0, 13..14)
        });
    }
}
