//! Generations that join and leave, within limits.

use neap_denoise::DecoderKind;
use neap_engine::{Batcher, Error, Generation, Limits, Step};
use proptest::prelude::*;

use crate::batching::{request, seeded};
use crate::mock::*;

struct Job(usize, Generation);

impl AsRef<Generation> for Job {
    fn as_ref(&self) -> &Generation {
        &self.1
    }
}

impl AsMut<Generation> for Job {
    fn as_mut(&mut self) -> &mut Generation {
        &mut self.1
    }
}

/// The steps of one pass, each with its job's number.
fn pass(batcher: &mut Batcher<Job>) -> Vec<(usize, Step)> {
    let mut steps = Vec::new();
    batcher.step(|job, step| steps.push((job.0, step.unwrap())));
    steps
}

fn numbers(steps: &[(usize, Step)]) -> Vec<usize> {
    steps.iter().map(|(number, _)| *number).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn late_arrivals_equal_plain_runs_and_keep_to_the_budget(
        arrivals in prop::sample::select(&[[1, 4], [5, 5], [32, 8], [40, 3]])
            .prop_flat_map(|blocks| prop::collection::vec((request(blocks), 0..4usize), 1..12)),
        max_running in 1..6usize,
        pages in 5..16usize,
        shared_prefill_rows in 0..70usize,
    ) {
        let engine = engine(64, pages * 32);
        let mut batcher = Batcher::new(&engine, Limits { max_running, cache_tokens: pages * 32, shared_prefill_rows });
        let mut steps = Vec::new();
        for (number, ((kind, prompt, options), passes)) in arrivals.iter().enumerate() {
            batcher.push(Job(number, engine.start(*kind, prompt, options, ids()).unwrap()));
            prop_assert!(batcher.running() <= max_running);
            steps.extend((0..*passes).flat_map(|_| pass(&mut batcher)));
        }
        while !batcher.is_empty() {
            steps.extend(pass(&mut batcher));
        }
        for (number, ((kind, prompt, options), _)) in arrivals.iter().enumerate() {
            let own = steps.iter().filter(|step| step.0 == number).map(|step| step.1.draft.clone());
            prop_assert_eq!(own.collect::<Vec<_>>(), plain(*kind, prompt, options));
        }
        prop_assert!(engine.memory().cache <= pages * PAGE_BYTES);
        prop_assert_eq!(engine.memory().cache_running, 0);
    }
}

#[test]
fn the_queue_is_served_in_order_and_a_cancelled_job_makes_room() {
    let engine = engine(512, 0);
    let mut batcher = Batcher::new(&engine, Limits { cache_tokens: 128, ..Limits::default() });
    for (number, length) in [95, 63, 31, 500].into_iter().enumerate() {
        batcher.push(Job(number, start(&engine, &[1], 32, length)));
    }
    assert_eq!(numbers(&pass(&mut batcher)), [0], "the small job would fit, but is behind the middling one");
    batcher.retain(|job| job.0 != 0);
    let mut outcomes = Vec::new();
    batcher.step(|job, step| outcomes.push((job.0, step.err())));
    assert_eq!(outcomes, [(1, None), (2, None), (3, Some(Error::OverBudget { needed: 512, budget: 128 }))]);
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let engine = engine(512, 0);
    let mut batcher = Batcher::new(&engine, Limits { shared_prefill_rows: 16, ..Limits::default() });
    batcher.push(Job(0, start(&engine, &[2], 4, 100)));
    pass(&mut batcher);
    batcher.push(Job(1, start(&engine, &[1; 400], 4, 4)));
    batcher.push(Job(2, start(&engine, &[3; 12], 4, 4)));
    let steps: Vec<_> = (0..2).flat_map(|_| pass(&mut batcher)).collect();
    assert!(numbers(&steps).contains(&2) && !numbers(&steps).contains(&1));
    let streamed: Vec<_> = steps.iter().filter(|step| step.0 == 0).map(|step| step.1.stats).collect();
    assert_eq!(streamed.len(), 2);
    assert!(streamed.iter().all(|stats| stats.batch_rows <= stats.rows + 16 + 8), "{streamed:?}");
}

#[test]
fn requests_that_arrive_together_read_their_shared_prompt_once() {
    let (engine, prompt) = (engine(32, 1000), [1; 102]);
    let mut batcher = Batcher::new(&engine, Limits::default());
    (0..3).for_each(|number| batcher.push(Job(number, start(&engine, &prompt, 4, 40))));
    let mut cached = [0; 3];
    let mut drafts = vec![Vec::new(); 3];
    while !batcher.is_empty() {
        batcher.step(|job, step| {
            cached[job.0] = job.1.stats().cached_tokens;
            drafts[job.0].push(step.unwrap().draft);
        });
    }
    assert_eq!(cached, [0, 100, 100]);
    assert_eq!(drafts, vec![plain(DecoderKind::Fill, &prompt, &lengths(4, 40)); 3]);
}
