//! Bytes held.

use neap::{Memory, Request};

use crate::models::*;

#[test]
fn memory_grows_linearly_with_the_prompt_and_chunks_change_nothing() {
    let first_step = |tokens, chunk| {
        let model = Tiny::new(2).builder().prefill_chunk(chunk).load().unwrap();
        assert_eq!(model.memory().cache, 0);
        let mut stream = model.stream(ids(tokens)).unwrap();
        let draft = stream.step().unwrap().unwrap().draft;
        assert_eq!(model.memory().cache_running, (tokens + 32) * model.cache_bytes_per_token());
        (draft, model.memory())
    };
    let ((chunked, short), (_, long)) = (first_step(4096, 512), first_step(32768, 512));
    let total = |memory: Memory| memory.cache + memory.scratch;
    assert!(total(long) <= 8 * total(short), "{short:?} grew to {long:?}");
    assert!(long.scratch <= 2 * short.scratch, "{short:?} grew to {long:?}");
    assert!(long.cache <= 2 * long.cache_running, "{long:?}");

    let (unchunked, whole) = first_step(4096, usize::MAX);
    assert_eq!(chunked, unchunked);
    assert!(short.scratch < whole.scratch, "{short:?} is no less than {whole:?}");
}

#[test]
fn cancelled_streams_return_their_cache() {
    let model = Tiny::new(2).load();
    let cancel = |length| {
        let steps = model.stream(Request::new(ids(length)).threshold(1.0).end_ids([])).unwrap().take(2);
        assert_eq!(steps.filter(Result::is_ok).count(), 2);
    };
    cancel(127);
    let before = model.memory();
    (0..100).for_each(cancel);
    let after = model.memory();
    assert_eq!((after.cache, after.cache_running, after.cache_kept), (before.cache, 0, 0));
}
