//! Several requests on one model.

use std::thread;

use neap::{Device, FinishReason, Message, Model, Request, Stream};

use crate::models::*;

#[test]
fn short_and_long_prompts_together_equal_their_solo_runs() {
    let model = toy();
    let earlier = [Message::user("Count from 1 to 20."), Message::assistant(counting(1, 20))];
    let long = Request::new([&earlier[..], &[Message::user("Count from 30 to 70.")]].concat());
    let requests = [Request::new("Sort 42 7 19."), long];
    let together = model.generate_batch(requests.clone());
    for (request, answer) in requests.into_iter().zip(together) {
        let (answer, solo) = (answer.unwrap(), toy().generate(request).unwrap());
        assert_eq!((&answer.tokens, answer.stats.steps), (&solo.tokens, solo.stats.steps));
        assert_eq!(answer.finish_reason, FinishReason::Stop);
    }
}

#[test]
fn streams_stepped_together_share_a_pass() {
    let model = Tiny::new(2).load();
    let [mut short, mut long] = [5, 40].map(|length| model.stream(ids(length)).unwrap());
    let stats = model.step_together(&mut [&mut short, &mut long]).into_iter().map(|step| step.unwrap().unwrap().stats);
    assert_eq!(stats.map(|stats| (stats.rows, stats.batch_rows)).collect::<Vec<_>>(), [(32, 96), (64, 96)]);
}

#[test]
fn fifty_requests_from_four_threads_equal_one_at_a_time() {
    fn is_shareable<T: Send + Sync + 'static>() {}
    is_shareable::<Model>();
    is_shareable::<Stream>();

    let request = |index: usize| Request::new(ids(index * 3)).block_length(8).gen_length(12);
    let alone = Tiny::new(2).builder().prefix_cache_tokens(0).load().unwrap();
    let expected: Vec<_> = (0..50).map(|index| alone.generate(request(index)).unwrap().tokens).collect();
    let model = Tiny::new(2).builder().threads(2).prefix_cache_tokens(256).load().unwrap();
    thread::scope(|scope| {
        for client in 0..4 {
            let (model, expected) = (&model, &expected);
            scope.spawn(move || {
                for index in (client..50).step_by(4) {
                    assert_eq!(model.generate(request(index)).unwrap().tokens, expected[index]);
                }
            });
        }
    });
    let batched = model.generate_batch((0..50).map(request));
    assert_eq!(batched.into_iter().map(|answer| answer.unwrap().tokens).collect::<Vec<_>>(), expected);
}

#[test]
fn a_bad_request_fails_alone_and_leaves_no_trace() {
    bad_request_on(Device::Cpu);
}

#[test]
#[cfg(feature = "wgpu")]
fn a_bad_request_fails_alone_on_a_gpu() {
    if neap_conformance::or_skip(neap::gpu::adapters().first().ok_or("no GPU was found")).is_some() {
        bad_request_on(Device::Gpu);
    }
}

fn bad_request_on(device: Device) {
    const POISON: u32 = 41;
    let poison = |token, row: &mut [f32]| row[0] = if token == POISON as usize { f32::NAN } else { row[0] };
    let model = Tiny::new(2).edit("model.word_embeddings", poison).builder().device(device).load().unwrap();
    let request = |prompt: Vec<u32>| Request::new(prompt).block_length(4).gen_length(6).end_ids([POISON]);
    let sound = Tiny::new(2).load().generate(request(ids(5))).unwrap().tokens;

    let answers = model.generate_batch([vec![POISON; 60], vec![999], ids(5)].map(request));
    assert!(answers[0].as_ref().unwrap_err().to_string().contains("not finite"));
    assert!(answers[1].as_ref().unwrap_err().to_string().contains("999"));
    assert_eq!(answers[2].as_ref().unwrap().tokens, sound);

    model.clear_prefix_cache();
    assert_eq!(model.stream(request(vec![POISON; 90])).unwrap().filter(Result::is_err).count(), 1);
    assert_eq!(model.memory().cache_kept, 0);
    assert_eq!(model.generate(request(ids(5))).unwrap().tokens, sound, "NaNs in a recycled page were read");
}

#[test]
fn a_short_prompt_sent_twice_reuses_only_its_whole_block() {
    let model = Tiny::new(2).load();
    let [first, second] = [(); 2].map(|()| model.generate(Request::new(ids(5)).block_length(4).gen_length(9)).unwrap());
    assert_eq!((first.stats.cached_tokens, second.stats.cached_tokens), (0, 4));
    assert_eq!(first.tokens, second.tokens);
}
