use neap_text::TextStream;
use proptest::prelude::*;

use crate::{END, ROLE_END, seeded, toy};

const NO_STOPS: &[&str] = &[];

fn ids(text: &str) -> Vec<u32> {
    toy().encode_trusted(text).unwrap()
}

#[test]
fn a_character_split_across_blocks_arrives_whole() {
    let crab = ids("🦀");
    assert_eq!(crab.len(), 4);
    for split in 1..4 {
        let mut stream = TextStream::new(toy(), NO_STOPS);
        assert_eq!([stream.push(&crab[..split]), stream.push(&crab[split..]), stream.finish()], ["", "🦀", ""]);
    }
}

#[test]
fn special_tokens_never_show() {
    let mut stream = TextStream::new(toy(), NO_STOPS);
    assert_eq!(stream.push(&[ids("Hello"), vec![ROLE_END, END]].concat()) + &stream.finish(), "Hello");
}

#[test]
fn nothing_from_a_stop_string_on_is_streamed() {
    let mut stream = TextStream::new(toy(), &[" 7", ""]);
    assert_eq!(stream.push(&ids("5 6 7 8 9")), "5 6");
    assert!(stream.is_stopped());
    assert_eq!(stream.push(&ids(" 10")) + &stream.finish(), "");
}

#[test]
fn the_start_of_a_stop_string_is_held_until_it_is_settled() {
    let mut stream = TextStream::new(toy(), &["the end"]);
    assert_eq!(stream.push(&ids("by the")), "by ");
    assert_eq!(stream.push(&ids(" sea, the")), "the sea, ");
    assert_eq!(stream.clone().finish(), "the");
    assert_eq!(stream.push(&ids(" end of it")), "");
    assert!(stream.is_stopped());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn streamed_text_is_the_whole_text_cut_at_the_first_stop(
        picks in prop::collection::vec(0..9usize, 0..60),
        stops in prop::collection::vec("[abé\u{FFFD}]{2,5}", 0..3),
        group in 1..9usize,
    ) {
        let alphabet = [ids("a"), ids("b"), ids("é"), ids("🦀"), vec![ROLE_END]].concat();
        let tokens: Vec<u32> = picks.iter().map(|&pick| alphabet[pick]).collect();
        let whole = toy().decode(&tokens);
        let first = stops.iter().filter_map(|stop| whole.find(stop).map(|start| (start + stop.len(), start))).min();

        let mut stream = TextStream::new(toy(), &stops);
        let streamed: String = tokens.chunks(group).map(|ids| stream.push(ids)).collect();
        prop_assert_eq!(streamed + &stream.finish(), &whole[..first.map_or(whole.len(), |(_, start)| start)]);
        prop_assert_eq!(stream.is_stopped(), first.is_some());
    }
}
