//! Reading messages: with line editing and history on a terminal, else one to a line.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers};

use crate::terminal;

const PROMPT: &str = "> ";
const MOST_HISTORY: usize = 1000;

pub struct Input {
    /// Absent when standard input is not a terminal.
    editor: Option<DefaultEditor>,
    history: Option<PathBuf>,
}

impl Input {
    pub fn new(keeps_history: bool) -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self { editor: None, history: None });
        }
        // With the answers redirected, editing needs the terminal itself.
        let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().behavior(behavior).max_history_size(MOST_HISTORY)?.history_ignore_space(true);
        let mut editor = DefaultEditor::with_config(config.build())?;
        editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        let mut input = Self { editor: Some(editor), history: history_path().filter(|_| keeps_history) };
        input.use_history_file(|editor, path| if path.exists() { editor.load_history(path) } else { Ok(()) });
        Ok(input)
    }

    pub fn is_interactive(&self) -> bool {
        self.editor.is_some()
    }

    /// The next line that isn't blank, or `None` at the end.
    pub fn next(&mut self) -> Result<Option<String>> {
        loop {
            let line = match self.editor.as_mut().map(|editor| editor.readline(PROMPT)) {
                None => io::stdin().lines().next().transpose().context("can't read standard input")?,
                Some(Err(ReadlineError::Eof)) => None,
                Some(Err(ReadlineError::Interrupted)) => {
                    terminal::faint_note("Ctrl-D leaves.");
                    continue;
                }
                Some(line) => Some(line.context("can't read from the terminal")?),
            };
            let Some(line) = line else { return Ok(None) };
            let line = line.trim_start_matches('\u{feff}');
            if !line.trim().is_empty() {
                self.remember(line)?;
                return Ok(Some(line.to_owned()));
            }
        }
    }

    fn remember(&mut self, line: &str) -> Result<()> {
        self.editor.as_mut().map(|editor| editor.add_history_entry(line)).transpose()?;
        self.use_history_file(|editor, path| {
            path.parent().map(fs::create_dir_all).transpose()?;
            editor.append_history(path)
        });
        Ok(())
    }

    /// A file that can't be used is reported once, and the chat goes on without it.
    fn use_history_file(&mut self, action: impl FnOnce(&mut DefaultEditor, &PathBuf) -> rustyline::Result<()>) {
        if let (Some(editor), Some(path)) = (&mut self.editor, &self.history)
            && let Err(cause) = action(editor, path)
        {
            terminal::note(format!("note: messages are not being saved to {}: {cause}", path.display()));
            self.history = None;
        }
    }

    /// Keys pressed while an answer is drawn would otherwise move the cursor under it.
    #[cfg(unix)]
    pub fn without_echo<T>(&self, draw: impl FnOnce() -> T) -> T {
        use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

        let Ok(before) = tcgetattr(io::stdin()) else { return draw() };
        let mut quiet = before.clone();
        quiet.local_modes -= LocalModes::ECHO;
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &quiet);
        let outcome = draw();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &before);
        outcome
    }

    /// A Windows console echoes only while it is being read.
    #[cfg(not(unix))]
    pub fn without_echo<T>(&self, draw: impl FnOnce() -> T) -> T {
        draw()
    }
}

fn history_path() -> Option<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("neap/history"))
}
