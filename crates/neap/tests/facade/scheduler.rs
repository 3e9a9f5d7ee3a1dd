//! Continuous batching, and what a request can record.

use std::collections::BTreeMap;
use std::thread;

use neap::{Change, DecoderKind, EXPERTS_TAP, Error, Limits, LogitsRequest, Request, Scheduler, Slot, TapData};

use crate::models::*;

/// It runs for thousands of steps, unless it is cancelled.
fn endless(prompt: usize) -> Request {
    Request::new(ids(prompt)).threshold(1.0).end_ids([]).gen_length(30_000)
}

fn wait_until_idle(scheduler: &Scheduler) {
    while scheduler.load().running + scheduler.load().queued > 0 {
        thread::yield_now();
    }
}

#[test]
fn fifty_requests_from_four_clients_equal_one_at_a_time() {
    let request = |index: usize| Request::new(ids(index * 3)).block_length(8).gen_length(12);
    let alone = Tiny::new(2).builder().prefix_cache_tokens(0).load().unwrap();
    let expected: Vec<_> = (0..50).map(|index| alone.generate(request(index)).unwrap()).collect();
    let model = Tiny::new(2).load();
    let scheduler = model.scheduler(model.limits(), 0).unwrap();
    thread::scope(|scope| {
        for client in 0..4 {
            let (scheduler, expected) = (&scheduler, &expected);
            scope.spawn(move || {
                for index in (client..50).step_by(4) {
                    let answer = scheduler.submit(request(index)).unwrap().wait().unwrap();
                    let alone = &expected[index];
                    assert_eq!((&answer.tokens, answer.finish_reason), (&alone.tokens, alone.finish_reason));
                }
            });
        }
    });
    assert_eq!(scheduler.load().steps, expected.iter().map(|answer| answer.stats.steps as u64).sum::<u64>());
}

#[test]
fn jobs_share_passes_need_no_runtime_and_outlive_the_scheduler() {
    let model = toy();
    let prompts = ["Sort 42 7 19.", "Count from 30 to 70."];
    let mut jobs = model.scheduler(model.limits(), 0).unwrap().submit_all(prompts).unwrap();
    let (long, mut short) = (jobs.remove(1), jobs.remove(0));
    // The short job is not read until the long one is done.
    assert_eq!(pollster::block_on(long.answer()).unwrap().text, counting(30, 70));
    assert_eq!(short.updates().next().unwrap().unwrap().stats.batch_rows, 64);
    assert_eq!(short.wait().unwrap().text, "7 19 42");
}

#[test]
fn a_full_queue_refuses_and_a_dropped_job_makes_room() {
    let model = Tiny::new(2).load();
    let scheduler = model.scheduler(Limits { max_running: 1, ..model.limits() }, 1).unwrap();
    let running = scheduler.submit(endless(5)).unwrap();
    assert!(matches!(scheduler.submit_all([ids(3), ids(4)]), Err(Error::Busy { capacity: 2 })));
    let queued = scheduler.submit(Request::new(ids(3)).gen_length(4).end_ids([])).unwrap();
    assert!(matches!(scheduler.submit(ids(3)), Err(Error::Busy { .. })));
    drop(running);
    assert_eq!(queued.wait().unwrap().tokens.len(), 4);
    assert_eq!(scheduler.load().cancelled, 1);
}

#[test]
fn a_hundred_jobs_cancelled_at_their_second_step_return_their_cache() {
    let model = Tiny::new(2).load();
    let scheduler = model.scheduler(model.limits(), 100).unwrap();
    for length in 0..100 {
        assert_eq!(scheduler.submit(endless(length)).unwrap().updates().take(2).filter(Result::is_ok).count(), 2);
    }
    wait_until_idle(&scheduler);
    assert_eq!((model.memory().cache_running, model.memory().cache_kept, scheduler.load().cancelled), (0, 0, 100));
}

#[test]
fn eight_requests_with_the_real_vocabulary_are_within_budget_or_queued() {
    const REAL: usize = 157_184;
    let model = Tiny::with_vocabulary(1, REAL).builder().prefix_cache_tokens(192).load().unwrap();
    let scheduler = model.scheduler(Limits { cache_tokens: 192, ..model.limits() }, 0).unwrap();
    let request = |first: u32| Request::new(vec![REAL as u32 - first; 40]).gen_length(24).steps(1).end_ids([]);
    let jobs = scheduler.submit_all((1..=8).map(request)).unwrap();
    let rows = jobs.into_iter().map(|mut job| job.updates().last().unwrap().unwrap().stats.batch_rows / 64);
    assert_eq!(rows.collect::<Vec<_>>(), [3, 3, 3, 3, 3, 3, 2, 2]);
    assert_eq!(model.memory().cache, 192 * model.cache_bytes_per_token());
    let one_request_s_logits = 24 * REAL * size_of::<f32>();
    assert!(model.memory().scratch < one_request_s_logits, "{:?}", model.memory());

    let error = scheduler.submit(request(1).gen_length(200)).unwrap_err().to_string();
    assert!(error.contains("256") && error.contains("192"), "{error}");
}

#[test]
fn the_default_length_is_what_the_budget_leaves() {
    let model = Tiny::new(1).load();
    let scheduler = model.scheduler(Limits { cache_tokens: 100, ..model.limits() }, 0).unwrap();
    for (block_length, tokens) in [(32, 86), (5, 50)] {
        let job = scheduler.submit(Request::new(ids(10)).block_length(block_length).end_ids([])).unwrap();
        assert_eq!(job.wait().unwrap().tokens.len(), tokens);
    }
}

#[test]
fn a_memory_budget_lowers_the_limits() {
    let model = Tiny::new(1).builder().ram_budget(1 << 30).context(1000).load().unwrap();
    let limits = model.limits();
    assert_eq!((limits.max_running, limits.cache_tokens), (2, 1024));
    for (cache_tokens, cause) in [(1025, "set aside for 1024"), (31, "at least 32")] {
        let error = model.scheduler(Limits { cache_tokens, ..limits }, 0).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_trace_has_the_request_s_own_experts_and_changes_no_answer() {
    let (model, request) = (toy(), Request::new("Tell a story about Mia the otter."));
    let [mut other, mut traced] =
        ["Count from 1 to 70.".into(), request.clone().trace()].map(|request| model.stream(request).unwrap());
    let mut steps = model.step_together(&mut [&mut other, &mut traced]).into_iter().map(|step| step.unwrap().unwrap());
    assert_eq!(steps.next().unwrap().trace, None);
    let step = steps.next().unwrap();

    let logits = model.logits(&[LogitsRequest { taps: true, ..LogitsRequest::new(step.draft.input) }]).unwrap();
    let Some(TapData::Routing(choices)) = logits[0].tap(&format!("{EXPERTS_TAP}1")) else { panic!("no routing") };
    let mut expected = BTreeMap::new();
    choices.iter().for_each(|choice| *expected.entry(choice.expert).or_insert(0) += 1);
    let experts = step.trace.unwrap().experts;
    assert_eq!(experts.len(), 3);
    assert_eq!(experts[0].iter().map(|used| (used.expert, used.tokens)).collect::<BTreeMap<_, _>>(), expected);
    assert_eq!(traced.finish().unwrap().tokens, model.generate(request).unwrap().tokens);
}

#[test]
fn changes_and_logprobs_follow_tokens_that_are_edited_or_moved() {
    let mut tiny = Tiny::new(2);
    (tiny.config["delete_token_id"], tiny.config["split_token_id"]) = (44.into(), 45.into());
    let (model, mut edits, mut insertions) = (tiny.load(), 0, 0);
    for (decoder, prompt) in
        [DecoderKind::Edit, DecoderKind::InsertDelete].into_iter().flat_map(|kind| (1..20).map(move |n| (kind, n)))
    {
        let request = Request::new(ids(prompt)).decoder(decoder).editing_threshold(0.0).block_length(8).gen_length(20);
        let mut confidences = BTreeMap::new();
        let mut stream = model.stream(request.end_ids([]).trace().logprobs(2)).unwrap();
        while let Some(update) = stream.step().unwrap() {
            let (draft, changes) = (update.draft, update.trace.unwrap().changes);
            for (at, slot) in draft.slots.iter().enumerate() {
                insertions += usize::from(*slot == Slot::Mask { original: false });
                if let Slot::Token(token) = slot {
                    confidences.insert(draft.start + at, token.confidence);
                }
                if let (Some(Change::Edited { was }), DecoderKind::Edit) = (changes[at], decoder) {
                    assert_eq!(was, draft.input[at]);
                    edits += 1;
                }
            }
            if decoder == DecoderKind::Edit {
                assert_eq!(changes.iter().flatten().count(), draft.filled + draft.edited);
            }
        }
        let answer = stream.finish().unwrap();
        assert_eq!(answer.logprobs.len(), 20);
        for (own, confidence) in answer.logprobs.iter().zip(confidences.values()) {
            assert!((own.logprob.exp() - confidence).abs() < 1e-5, "{own:?} against {confidence}");
            assert!(own.top[0].1 >= own.top[1].1.max(own.logprob));
        }
    }
    assert!(edits > 0 && insertions > 0, "{edits} edits and {insertions} insertions");
}
