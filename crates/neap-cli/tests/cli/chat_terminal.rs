//! `neap chat` on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::terminal::pseudo_terminal;
use crate::{STORY, neap, stdout};

const ROWS: u16 = 60;
const COLUMNS: u16 = 200;
const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

struct Session {
    child: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    terminal: vt100::Parser,
}

impl Session {
    fn start(state: &Path, flags: &[&str]) -> Self {
        let (keyboard, screen) = pseudo_terminal(ROWS, COLUMNS);
        let end = || screen.try_clone().unwrap();
        let mut command = neap(&[&["chat"], flags].concat());
        command.env("TERM", "xterm").env("XDG_STATE_HOME", state).stdin(end()).stdout(end()).stderr(end());
        let (mut reader, (sender, output)) = (keyboard.try_clone().unwrap(), channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        let terminal = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        let mut session = Self { child: command.spawn().unwrap(), keyboard, output, terminal };
        session.prompt_after("/help");
        session
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn wait_until(&mut self, is_ready: impl Fn(&str) -> bool) -> String {
        loop {
            let screen = self.terminal.screen().contents();
            if is_ready(&screen) {
                return screen;
            }
            let Ok(bytes) = self.output.recv_timeout(PATIENCE) else { panic!("the screen stayed at:\n{screen}") };
            self.terminal.process(&bytes);
        }
    }

    /// The screen, once it shows `text` and then an empty prompt.
    #[track_caller]
    fn prompt_after(&mut self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text) && screen.trim_end().ends_with("\n>"))
    }

    fn leave(mut self) {
        self.press("\x04");
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

#[test]
fn ctrl_c_stops_the_answer_and_not_the_program() {
    let state = tempfile::tempdir().unwrap();
    let mut session = Session::start(state.path(), &["--step-delay", "500"]);
    session.press(&format!("{STORY}\r"));
    session.wait_until(|screen| screen.contains("found a") && screen.contains("sand") && screen.contains('░'));
    // What a terminal does for Ctrl-C when no line is being edited.
    kill_process(Pid::from_child(&session.child), Signal::INT).unwrap();
    let screen = session.prompt_after("Stopped.");
    assert!(!screen.contains('░') && !screen.contains(stdout(&["run", STORY]).trim()), "{screen}");

    session.press("Sort 42 7 19.\r");
    session.prompt_after("; 32 of");

    session.press("never sent\x03");
    session.prompt_after("Ctrl-D leaves.");
    session.press("/clear\r");
    session.prompt_after("new conversation");
    session.press("Count from 5 to 7.\r");
    session.prompt_after("\n5 6 7\n");
    session.leave();
}

#[test]
fn a_message_can_be_recalled_and_edited_in_a_later_chat() {
    let state = tempfile::tempdir().unwrap();
    for (flags, keys, answer) in [
        (&[][..], "Count from 5 to 7.\r".to_owned(), "\n5 6 7\n"),
        (&["--no-history"], "Count from 1 to 2.\r".to_owned(), "\n1 2\n"),
        (&[], format!("{UP}{LEFT}\x7f9\r"), "\n5 6 7 8 9\n"),
    ] {
        let mut session = Session::start(state.path(), flags);
        session.press(&keys);
        session.prompt_after(answer);
        session.leave();
    }
}

#[test]
fn lines_that_arrive_together_are_each_answered() {
    let state = tempfile::tempdir().unwrap();
    let mut session = Session::start(state.path(), &["--step-delay", "0"]);
    session.press("Count from 1 to 2.\r/clear\rCount from 5 to 7.\r");
    assert!(session.prompt_after("\n5 6 7\n").contains("\n1 2\n"));
    session.leave();
}

#[test]
fn a_full_context_does_not_end_the_chat() {
    let state = tempfile::tempdir().unwrap();
    let mut session = Session::start(state.path(), &["--context", "48", "--step-delay", "0"]);
    for (line, reply) in [
        (STORY, "the context is full"),
        ("More.", "the context holds 48"),
        ("/undo", "forgotten"),
        ("Count from 5 to 7.", "\n5 6 7\n"),
    ] {
        session.press(&format!("{line}\r"));
        session.prompt_after(reply);
    }
    session.leave();
}
