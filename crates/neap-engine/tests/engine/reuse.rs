//! What stays in the cache, and what goes back.

use neap_engine::Engine;

use crate::mock::*;

fn cached_tokens(engine: &Engine, prompt: &[u32], block_length: usize) -> usize {
    let mut generation = start(engine, prompt, block_length, 1);
    finish(&mut generation);
    generation.stats().cached_tokens
}

#[test]
fn only_whole_blocks_of_the_same_length_are_reused() {
    let engine = engine(512, 1000);
    assert_eq!(cached_tokens(&engine, &[1; 50], 4), 0);
    assert_eq!(cached_tokens(&engine, &[1; 50], 4), 48);
    assert_eq!(cached_tokens(&engine, &[1; 50], 8), 0);
    assert_eq!(cached_tokens(&engine, &[[1; 39], [2; 39]].concat(), 4), 36);
    engine.clear_prefix_cache();
    assert_eq!(engine.memory().cache_kept, 0);
    assert_eq!(cached_tokens(&engine, &[1; 50], 4), 0);
}

#[test]
fn the_next_turn_reuses_the_answer_even_past_the_allowance() {
    let engine = engine(512, 32);
    let mut first = start(&engine, &[1; 64], 8, 40);
    finish(&mut first);
    assert_eq!(cached_tokens(&engine, &[&[1; 64], first.tokens(), &[2; 5]].concat(), 8), 96);
}

#[test]
fn the_least_recently_used_prefix_gives_way_before_the_cache_grows() {
    let engine = engine(512, 4 * 32);
    for token in [1, 2, 3, 1, 4] {
        cached_tokens(&engine, &[token; 33], 32);
    }
    assert_eq!([1, 2].map(|token| cached_tokens(&engine, &[token; 33], 32)), [32, 0]);
    for token in 0..19 {
        cached_tokens(&engine, &[token; 70], 32);
    }
    assert_eq!(engine.memory().cache, 4 * PAGE_BYTES);
}

#[test]
fn a_request_that_fails_or_is_dropped_leaves_nothing() {
    let engine = engine(8, 1000);
    for last in [POISON, CRASH] {
        let mut failed = start(&engine, &[&[1; 40][..], &[last]].concat(), 4, 4);
        assert!(failed.step().is_err());
        failed.stop();
        assert_eq!((engine.memory().cache_running, engine.memory().cache_kept), (0, 0));
    }
    let mut dropped = start(&engine, &[1; 40], 4, 40);
    dropped.step().unwrap();
    assert_eq!(engine.memory().cache_running, 2 * PAGE_BYTES);
    drop(dropped);
    assert_eq!((engine.memory().cache_running, engine.memory().cache_kept), (0, 0));
}

#[test]
fn a_stopped_request_leaves_its_blocks() {
    let engine = engine(512, 1000);
    let mut stopped = start(&engine, &[1; 40], 4, 40);
    stopped.step().unwrap();
    stopped.stop();
    assert_eq!(stopped.step(), Ok(None));
    assert_eq!(cached_tokens(&engine, &[1; 40], 4), 40);
}
