//! `neap chat`, with its messages piped in.

use crate::{STORY, fixture, refused, stdout, succeeded, with_input};

/// The answers, and for each the prompt's cached and total tokens.
fn chat(flags: &[&str], input: &str) -> (String, Vec<[usize; 2]>) {
    let output = with_input(&[&["chat"], flags].concat(), input.as_bytes());
    let notes = String::from_utf8(output.stderr.clone()).unwrap();
    let counts = notes.lines().filter_map(|line| {
        let (cached, total) =
            line.strip_suffix(" prompt tokens cached")?.split_once("tokens/s; ")?.1.split_once(" of ")?;
        Some([cached, total].map(|count| count.parse().unwrap()))
    });
    (succeeded(output), counts.collect())
}

#[test]
fn each_turn_reuses_the_cache() {
    let (answers, counts) = chat(&[], &format!("{STORY}\nCount from 5 to 9.\nSort 42 7 19.\n"));
    assert!(answers.starts_with(&stdout(&["run", STORY])), "{answers}");
    assert_eq!(counts.len(), 3);
    for turns in counts.windows(2) {
        let ([_, before], [cached, total]) = (turns[0], turns[1]);
        assert!(total > before && cached >= (before / 32 * 32).max(32), "{counts:?}");
    }
}

#[test]
fn commands_change_what_the_model_is_given() {
    let count = "Count from 5 to 7.\r\n";
    let input =
        ["\u{feff}", "\n/undo\n", "", "/clear\n", "/clear\n/system\n", "/clear\n/system Be brief.\n"].join(count);
    let (answers, counts) = chat(&["--system", "Be brief."], &format!("{input}{count}/exit\n{count}"));
    let totals: Vec<usize> = counts.iter().map(|[_, total]| *total).collect();
    let [first, undone, second, cleared, plain, again] = totals[..] else { panic!("{totals:?}") };
    assert!([undone, cleared, again] == [first; 3] && plain < first && first < second, "{totals:?}");
    assert_eq!(answers.lines().nth(4), Some("5 6 7"));
}

#[test]
fn a_line_that_only_starts_like_a_command_is_a_message() {
    assert_eq!(chat(&["--gen-length", "4"], "/usr/bin is full\n /clear\n").1.len(), 2);
    let output = with_input(&["chat"], b"/claer\n");
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("/help"));
}

#[test]
fn a_conversation_that_outgrows_the_context_is_told_so() {
    let output =
        with_input(&["chat", "--context", "48", "--gen-length", "999"], format!("{STORY}\n{STORY}\n").as_bytes());
    let notes = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(notes.contains("cut because the context is full"), "{notes}");
    assert!(notes.contains("the context holds 48") && notes.contains("/undo or /clear, or start"), "{notes}");
}

#[test]
fn what_would_fail_every_turn_is_refused_at_once() {
    refused(&["chat", "--threshold", "2"], "threshold is 2");
    refused(&["chat", "--model", &fixture("mixed.gguf")], "tokenizer");
}
