//! `neap pull`, and the downloads that other commands start when a model is given by name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use neap::hub::{self, Event, Hub, Name};

use crate::terminal::{self, escape, with_unit};

const BAR: &str = "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
const LABEL_COLUMNS: usize = 32;

/// Download a model from Hugging Face, and print its path
#[derive(clap::Args)]
pub struct Args {
    /// OWNER/REPO, then @REVISION or :QUANT if wanted, such as inclusionAI/LLaDA2.1-mini
    name: Name,
}

pub fn run(args: &Args) -> Result<()> {
    let mut progress = Progress::default();
    let path = Hub::from_env()?.pull(&args.name, |event| progress.show(event))?;
    drop(progress);
    terminal::print(path.display())
}

/// The path of a model given by its path or its name, downloaded if need be.
pub fn locate(model: &Path) -> hub::Result<PathBuf> {
    let mut progress = Progress::default();
    Hub::locate(model, |event| progress.show(event))
}

/// A bar for the file under way, if standard error is a terminal.
#[derive(Default)]
struct Progress {
    bar: Option<(String, ProgressBar)>,
}

impl Progress {
    fn show(&mut self, event: Event) {
        let note = match event {
            Event::Checking { file, done, size } => return self.advance(format!("checking {file}"), done, size),
            Event::Downloading { file, done, size } => {
                self.advance(file.to_owned(), done, size);
                if done < size {
                    return;
                }
                format!("  {file}: {}", with_unit(size as f64, "B"))
            }
            Event::Starting { files, bytes } => {
                let plural = if files == 1 { "" } else { "s" };
                format!("Downloading {} in {files} file{plural}.", with_unit(bytes as f64, "B"))
            }
            Event::Waiting { file } => format!("Waiting for another process, which is downloading {file}."),
            Event::Retrying { cause } => format!("note: {cause}. Trying again."),
            Event::UsingCache { cause } => format!("note: {cause}. Using the cached copy."),
            _ => return,
        };
        self.clear();
        terminal::note(note);
    }

    fn advance(&mut self, label: String, done: u64, size: u64) {
        if self.bar.as_ref().is_none_or(|(shown, _)| *shown != label) {
            self.clear();
            let style = ProgressStyle::with_template(BAR).expect("the template is valid");
            let message = console::truncate_str(&escape::field(&label), LABEL_COLUMNS, "…").into_owned();
            let bar = ProgressBar::new(size).with_style(style).with_message(message).with_position(done);
            // Bytes from an earlier run don't count towards the speed.
            bar.reset_eta();
            self.bar = Some((label, bar));
        }
        self.bar.iter().for_each(|(_, bar)| bar.set_position(done));
    }

    fn clear(&mut self) {
        self.bar.take().inspect(|(_, bar)| bar.finish_and_clear());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
