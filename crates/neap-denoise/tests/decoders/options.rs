//! Defaults, and options that are refused.

use neap_denoise::{DecoderKind, DecoderKind::*, Options, Preset};

use crate::script::*;

fn refusal(kind: DecoderKind, prompt: usize, set: fn(&mut Options)) -> String {
    let mut options = Options::default();
    set(&mut options);
    start(kind, &vec![1; prompt], &options).unwrap_err().to_string()
}

#[test]
fn a_value_out_of_range_is_named_with_its_range() {
    assert_eq!(refusal(Fill, 1, |o| o.gen_length = Some(0)), "gen_length is 0, but must be at least 1");
    assert_eq!(refusal(Fill, 1, |o| o.block_length = Some(0)), "block_length is 0, but must be from 1 to 4096");
    assert!(refusal(Fill, 1, |o| o.block_length = Some(usize::MAX)).starts_with("block_length is"));
    assert_eq!(refusal(Fill, 1, |o| o.threshold = Some(1.5)), "threshold is 1.5, but must be from 0 to 1");
    assert!(refusal(Fill, 1, |o| o.threshold = Some(f32::NAN)).starts_with("threshold is NaN"));
    assert!(refusal(Fill, 1, |o| o.minimal_topk = Some(0)).starts_with("minimal_topk is 0"));
    assert!(refusal(Fill, 1, |o| o.temperature = Some(-1.0)).starts_with("temperature is -1"));
    assert!(refusal(Fill, 1, |o| o.temperature = Some(f32::INFINITY)).starts_with("temperature is inf"));
    assert!(refusal(Fill, 1, |o| o.top_p = Some(0.0)).starts_with("top_p is 0"));
    assert!(refusal(Fill, 1, |o| o.top_p = Some(1.1)).starts_with("top_p is 1.1"));
    assert!(refusal(Edit, 1, |o| o.editing_threshold = Some(-0.1)).starts_with("editing_threshold is -0.1"));
    assert!(refusal(Edit, 1, |o| o.num_to_transfer = Some(0)).starts_with("num_to_transfer is 0"));
    assert!(refusal(InsertDelete, 1, |o| o.max_steps_per_block = Some(0)).starts_with("max_steps_per_block is 0"));
}

#[test]
fn an_option_of_another_decoder_is_refused_by_name() {
    let message = refusal(Edit, 1, |o| o.steps = Some(4));
    assert_eq!(message, "steps is not an option of the 2.1 decoder; it belongs to 2.0 and 2.2");
    assert!(refusal(Fill, 1, |o| o.editing_threshold = Some(0.5)).starts_with("editing_threshold is not"));
    assert!(refusal(Fill, 1, |o| o.max_post_steps = Some(1)).starts_with("max_post_steps is not"));
    assert!(refusal(Fill, 1, |o| o.preset = Some(Preset::Speed)).starts_with("preset is not"));
    assert!(refusal(Edit, 1, |o| o.max_steps_per_block = Some(1)).starts_with("max_steps_per_block is not"));
    assert!(refusal(InsertDelete, 1, |o| o.num_to_transfer = Some(1)).starts_with("num_to_transfer is not"));
    assert!(refusal(InsertDelete, 1, |o| o.minimal_topk = Some(1)).starts_with("minimal_topk is not"));
}

#[test]
fn the_context_bounds_the_prompt_and_the_answer() {
    let gen_length = |prompt| start(Fill, &vec![1; prompt], &Options::default()).unwrap().gen_length();
    assert_eq!([10, 4000, 4095].map(gen_length), [2048, 96, 1]);
    let message = refusal(Fill, 5000, |_| {});
    assert!(message.contains("5000") && message.contains("4096"), "{message}");
    let message = refusal(Fill, 4000, |o| o.gen_length = Some(97));
    assert_eq!(message, "a prompt of 4000 tokens and a gen_length of 97 exceed the context of 4096");
}

#[test]
fn names_parse() {
    for kind in KINDS {
        assert_eq!(kind.to_string().parse(), Ok(kind));
    }
    assert_eq!("3".parse::<DecoderKind>().unwrap_err().to_string(), "decoder is \"3\", but must be 2.0, 2.1 or 2.2");
    assert_eq!(["quality".parse(), "speed".parse()], [Ok(Preset::Quality), Ok(Preset::Speed)]);
}
