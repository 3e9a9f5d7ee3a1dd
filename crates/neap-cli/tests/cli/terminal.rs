//! `neap run` on a pseudo-terminal.

use std::fs::File;
use std::io::Read;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{STORY, edited_toy, neap, stdout, text};

const ROWS: u16 = 24;
const COLUMNS: u16 = 30;

/// The user's end and the program's.
pub fn pseudo_terminal(rows: u16, columns: u16) -> (File, File) {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let screen = rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
    tcsetwinsize(&screen, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    (master.into(), screen.into())
}

/// What the command sends to a terminal of this kind.
fn sent_to(term: &str, args: &[&str]) -> String {
    let (mut master, screen) = pseudo_terminal(ROWS, COLUMNS);
    let child = neap(args).args(["--step-delay", "0"]).env("TERM", term).stdout(screen).spawn().unwrap();
    let mut sent = Vec::new();
    // Linux reports the other end's closing as an error.
    let _ = master.read_to_end(&mut sent);
    assert!(child.wait_with_output().unwrap().status.success());
    String::from_utf8(sent).unwrap()
}

#[test]
fn masks_are_drawn_and_only_the_answer_remains() {
    let sent = sent_to("xterm", &["run", STORY]);
    assert!(sent.contains('░'));
    let mut terminal = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
    terminal.process(sent.as_bytes());
    assert_eq!(terminal.screen().contents().trim_end(), stdout(&["run", STORY]).trim_end());
}

#[test]
fn a_dumb_terminal_gets_final_text_alone() {
    assert_eq!(sent_to("dumb", &["run", STORY]).replace('\r', ""), stdout(&["run", STORY]));
}

#[test]
fn a_models_control_sequences_reach_a_pipe_but_no_terminal() {
    // The token for " 7" now also sets the window's title.
    let toy = edited_toy("tokenizer.json", |file| {
        let id = file["model"]["vocab"]["Ġ7"].clone();
        let token = serde_json::json!({"id": id, "content": "\u{1b}]0;owned\u{7}"});
        file["added_tokens"].as_array_mut().unwrap().push(token);
    });
    let args = ["run", "--model", text(toy.path()), "Count from 5 to 8."];
    assert_eq!(stdout(&args), "5 6\u{1b}]0;owned\u{7} 8\n");
    for term in ["xterm", "dumb"] {
        let sent = sent_to(term, &args);
        assert!(sent.contains("\\u001b]0;owned\\u0007") && !sent.contains("\u{1b}]"), "{sent:?}");
    }
}
