//! Printing. Text from a model or a file never reaches a terminal with its control characters.

pub(crate) mod canvas;
pub(crate) mod escape;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

pub use table::Table;

/// Ends a command early with an exit status and no message.
#[derive(Debug)]
pub(crate) struct QuietExit(pub u8);

impl std::fmt::Display for QuietExit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "exit status {}", self.0)
    }
}

impl std::error::Error for QuietExit {}

/// Writes to standard output unchanged, at once. A reader that has gone, as `head` does, ends the command quietly.
pub(crate) fn write_raw(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(QuietExit(0).into()),
        written => written.context("can't write to standard output"),
    }
}

/// Prints a line on standard output.
pub fn print(text: impl ToString) -> Result<()> {
    write_raw(&(escape::lines(&text.to_string()) + "\n"))
}

/// Prints one line of JSON on standard output.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Prints a line on standard error, if that can still be written to.
pub fn note(text: impl ToString) {
    let _ = writeln!(io::stderr(), "{}", escape::lines(&text.to_string()));
}

/// Prints a line of little weight on standard error, dimmed where that is a terminal.
pub(crate) fn faint_note(text: impl ToString) {
    let _ = writeln!(io::stderr(), "{}", console::style(escape::lines(&text.to_string())).for_stderr().dim());
}

/// Reports how a command ended.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(QuietExit(status))) => status.into(),
        Err(Err(error)) => {
            note(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// To the microsecond.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

/// A count in decimal units, such as `9.86 GB`.
pub fn with_unit(count: f64, unit: &str) -> String {
    let prefixes = [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')];
    let text = match prefixes.into_iter().find(|&(scale, _)| count >= scale) {
        Some((scale, prefix)) => format!("{:.2} {prefix}{unit}", count / scale),
        None => format!("{count:.0} {unit}"),
    };
    text.trim_end().to_owned()
}
