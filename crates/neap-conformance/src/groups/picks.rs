//! Picking tokens from logits that the cases choose.

use neap_ir::{Batch, Confidence, Pick, Sampling};
use neap_quant::DType;

use crate::data::{Data, tensor};
use crate::report::{Outcome, Suite, ensure};
use crate::trial::{Net, Setup, Trial, batch_of, score};

/// A graph in which token `i` has the logits `rows[i]`.
fn start<'a>(setup: &'a Setup, rows: &[Vec<f32>]) -> Outcome<Trial<'a>> {
    let (count, vocabulary) = (rows.len(), rows[0].len());
    let identity: Vec<f32> = (0..count * count).map(|i| f32::from(i / count == i % count)).collect();
    let (mut net, x) = Net::embedding(tensor(DType::F32, count, count, &identity))?;
    let columns: Vec<f32> = (0..vocabulary).flat_map(|id| rows.iter().map(move |row| row[id])).collect();
    net.head(x, tensor(DType::F32, vocabulary, count, &columns))?;
    net.start(setup)
}

/// Logits that are mild, sharp, full of ties, flat, far below zero, and highest at the last id.
fn logits(data: &mut Data, vocabulary: usize) -> Vec<Vec<f32>> {
    let mut last_wins = data.values(vocabulary, 2.0);
    last_wins[vocabulary - 1] = 9.0;
    vec![
        data.values(vocabulary, 2.0),
        data.values(vocabulary, 40.0),
        data.values(vocabulary, 1.5).iter().map(|logit| logit.round()).collect(),
        vec![0.5; vocabulary],
        data.values(vocabulary, 3.0).iter().map(|logit| logit - 200.0).collect(),
        last_wins,
    ]
}

/// A greedy pick that may ban the best ids, or stop short of the last ones.
fn restricted(data: &mut Data, logits: &[f32]) -> Pick {
    let mut ranked: Vec<u32> = (0..logits.len() as u32).collect();
    ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    let banned = [0, 1, 3].map(|rank| data.0.bool().then_some(ranked[rank]));
    let limit = if data.0.bool() { u32::MAX } else { data.0.u32(4..=logits.len() as u32) };
    Pick { limit, banned, sampling: None }
}

fn batch(picks: &[(u32, Pick)]) -> Batch {
    let mut batch = batch_of(picks.iter().map(|pick| pick.0));
    score(&mut batch, 0..picks.len());
    Batch { picks: picks.iter().map(|pick| pick.1).collect(), ..batch }
}

pub fn picks(suite: &mut Suite) {
    for vocabulary in [5, 301, 5003] {
        suite.case(format!("greedy among {vocabulary}"), |setup, data| {
            let rows = logits(data, vocabulary);
            let mut picks: Vec<_> = (0..6).map(|row| (row, Pick::GREEDY)).collect();
            picks.extend((0..30).map(|index| (index % 6, restricted(data, &rows[index as usize % 6]))));
            picks.push((5, Pick { limit: 1, ..Pick::GREEDY }));
            start(setup, &rows)?.check(&batch(&picks)).map(drop)
        });
        let filters = [(None, None), (Some(1), None), (Some(7), None), (None, Some(0.6)), (Some(40), Some(0.85))];
        for (top_k, top_p) in filters.into_iter().chain([(Some(100_000), Some(1.0)), (None, Some(0.0))]) {
            suite.case(format!("sampled among {vocabulary}, top-k {top_k:?}, top-p {top_p:?}"), |setup, data| {
                let rows = logits(data, vocabulary);
                let mut pick = |index: usize| {
                    let temperature = [0.7, 1.0, 2.5, 0.05, 1.3][index % 5];
                    let confidence = if index / 6 % 3 == 2 { Confidence::Plain } else { Confidence::Filtered };
                    let random = [0.0, 1.0 - f32::EPSILON / 2.0].get(index).copied().unwrap_or_else(|| data.0.f32());
                    let sampling = (index != 7).then_some(Sampling { temperature, top_k, top_p, random, confidence });
                    ((index % 6) as u32, Pick { sampling, ..restricted(data, &rows[index % 6]) })
                };
                let mut trial = start(setup, &rows)?;
                trial.check(&batch(&(0..18).map(&mut pick).collect::<Vec<_>>()))?;
                // The batch's first six rows have the six kinds of logits.
                trial.repick(&[29, 24, 7, 26, 20].map(&mut pick))?;
                trial.repick(&[])
            });
        }
    }
    suite.case("picking again after a greedy pass", |setup, data| {
        let rows = logits(data, 777);
        let mut trial = start(setup, &rows)?;
        let mut greedy = batch_of([3, 0, 1, 2, 5]);
        score(&mut greedy, [1, 3, 4]);
        let first = trial.check(&greedy)?.picked;
        let sampling =
            Sampling { temperature: 0.9, top_k: Some(20), top_p: None, random: 0.4, confidence: Confidence::Plain };
        let without = |row: u32| (row, Pick { banned: [None, Some(first[row as usize].token), None], ..Pick::GREEDY });
        trial.repick(&[
            without(2),
            without(0),
            (1, Pick { sampling: Some(sampling), ..Pick::GREEDY }),
            without(1),
            without(2),
        ])?;
        trial.repick(&[without(1)])
    });
    suite.case("an infinite logit", |setup, data| {
        let (mut net, x) = Net::embedding(tensor(DType::F32, 2, 1, &[1.0, 1e30]))?;
        let mut weights = data.values(99, 1.0);
        weights[70] = 1e30;
        weights[71] = -1e30;
        net.head(x, tensor(DType::F32, 99, 1, &weights))?;
        let sampling =
            Sampling { temperature: 1.0, top_k: Some(3), top_p: None, random: 0.5, confidence: Confidence::Filtered };
        let sampled = Pick { sampling: Some(sampling), ..Pick::GREEDY };
        let picked = net
            .start(setup)?
            .program
            .run(&batch(&[(1, Pick::GREEDY), (0, Pick::GREEDY), (1, sampled)]))?
            .picked
            .clone();
        let spoiled: Vec<bool> = picked.iter().map(|picked| picked.confidence.is_nan()).collect();
        ensure!(spoiled == [true, false, true] && picked[1].token == 70, "{picked:?}");
        Ok(())
    });
}
