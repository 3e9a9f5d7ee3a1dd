//! `cargo xtask parity`: the engine against recorded results, in the format of `tests/fixtures/parity/README.md`.

mod decoding;
mod logits;
mod placement;
mod real;
mod recording;

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use neap::{Builder, Device, Model};
use neap_cli::model::Precision;
use neap_cli::terminal::{self, Table};

pub use placement::{Amount, Placement};
use recording::Recording;

/// Check logits, chosen experts and decoding traces against recorded ones
#[derive(clap::Args)]
pub struct Args {
    /// The folder of cases [default: tests/fixtures/parity]
    #[arg(long, value_name = "DIR", conflicts_with = "real")]
    cases: Option<PathBuf>,
    /// Instead, measure rounding error on the trained model that tools/real_moe.py wrote to DIR
    #[arg(long, value_name = "DIR")]
    real: Option<PathBuf>,
    #[command(flatten)]
    sample: real::Sample,
    /// The arithmetic [default: f32, or fast with --real]
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// Where to run
    #[arg(long, default_value_t)]
    device: Device,
    #[command(flatten)]
    placement: Placement,
}

/// How the models under test are run.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The arithmetic.
    pub precision: neap::Precision,
    /// Where.
    pub device: Device,
    /// Where their experts are.
    pub placement: Placement,
}

impl Setup {
    fn load(self, builder: Builder) -> neap::Result<Model> {
        builder.precision(self.precision).device(self.device).load()
    }
}

/// The cases of one kind for one model.
#[derive(Debug)]
pub struct Group {
    /// The model's name in the cases.
    pub model: String,
    /// What was checked, such as `2.1 decoder`.
    pub kind: String,
    /// How many cases there were.
    pub cases: usize,
    /// For logits, the largest difference as a share of the largest logit.
    pub error: Option<f32>,
    /// Each case that failed, and where it first differed.
    pub failures: Vec<String>,
}

/// The repository's own cases.
pub fn fixtures() -> PathBuf {
    crate::root().join("tests/fixtures/parity")
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let setup = |default| Setup {
        precision: args.precision.map_or(default, Into::into),
        device: args.device,
        placement: args.placement,
    };
    if let Some(folder) = &args.real {
        return real::run(folder, &args.sample, setup(neap::Precision::default()));
    }
    report(&args.cases.clone().unwrap_or_else(fixtures), setup(neap::Precision::Exact))
}

/// [`check`]s `folder` and prints the table. A mismatch is an error.
pub fn report(folder: &Path, setup: Setup) -> Result<()> {
    let groups = check(folder, setup)?;
    let mut table = Table::new(["model", "check", "cases", "failed", "logit error"]);
    for Group { model, kind, cases, error, failures } in &groups {
        let error = error.map_or("-".to_owned(), |error| format!("{error:.1e}"));
        table.row([model, kind, &cases.to_string(), &failures.len().to_string(), &error]);
    }
    terminal::print(format!("{table}\n"))?;
    let failures: Vec<&String> = groups.iter().flat_map(|group| &group.failures).collect();
    failures.iter().try_for_each(terminal::print)?;
    let cases: usize = groups.iter().map(|group| group.cases).sum();
    ensure!(failures.is_empty(), "{} of {cases} cases failed", failures.len());
    terminal::print(format!("All {cases} cases match."))
}

/// Runs every case in `folder`. A case that the engine gets wrong or can't run is a failure in its group. A folder with
/// no case, or with one that can't be read, is an error.
pub fn check(folder: &Path, setup: Setup) -> Result<Vec<Group>> {
    let mut models = Models { folder: folder.join("models"), setup, loaded: HashMap::new() };
    let mut groups = Vec::new();

    let logits = folder.join("logits");
    let files = if_present(fs::read_dir(&logits), &logits)?.into_iter().flatten();
    let mut files = files.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    files.sort();
    for path in files {
        let case = Recording::open(&path).and_then(|recording| logits::Case::read(&recording));
        let case = case.with_context(|| path.display().to_string())?;
        let group = add_case(&mut groups, &case.model, format!("logits, blocks of {}", case.block_length));
        match models.get(&case.model).and_then(|model| case.check(model)) {
            Ok(error) => group.error = Some(group.error.map_or(error, |other| other.max(error))),
            Err(failure) => group.failures.push(format!("{}: {failure:#}", path.display())),
        }
    }

    let traces = folder.join("decoding.jsonl");
    let lines = if_present(fs::read_to_string(&traces), &traces)?.unwrap_or_default();
    for (number, line) in (1..).zip(lines.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let place = format!("{}:{number}", traces.display());
        let case: decoding::Case = serde_json::from_str(line).with_context(|| place.clone())?;
        let group = add_case(&mut groups, &case.model, format!("{} decoder", case.decoder));
        if let Err(failure) = models.get(&case.model).and_then(|model| case.check(model)) {
            group.failures.push(format!("{place}: {failure:#}"));
        }
    }
    ensure!(
        !groups.is_empty(),
        "nothing was checked: {} has no logits/*.safetensors or decoding.jsonl",
        folder.display()
    );
    Ok(groups)
}

fn if_present<T>(read: std::io::Result<T>, path: &Path) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| path.display().to_string()),
    }
}

fn add_case<'a>(groups: &'a mut Vec<Group>, model: &str, kind: String) -> &'a mut Group {
    let index = groups.iter().position(|group| group.model == model && group.kind == kind).unwrap_or_else(|| {
        groups.push(Group { model: model.to_owned(), kind, cases: 0, error: None, failures: Vec::new() });
        groups.len() - 1
    });
    groups[index].cases += 1;
    &mut groups[index]
}

/// Loads each model once.
struct Models {
    folder: PathBuf,
    setup: Setup,
    loaded: HashMap<String, neap::Result<Model>>,
}

impl Models {
    fn get(&mut self, name: &str) -> Result<&Model> {
        let model = self.loaded.entry(name.to_owned()).or_insert_with(|| {
            let path = self.folder.join(name);
            let path = if name == "toy" && !path.exists() { crate::root().join("crates/neap-cli/toy") } else { path };
            self.setup.load(
                self.setup
                    .placement
                    .apply(|| Builder::from_path(&path).device(self.setup.device).precision(self.setup.precision))?,
            )
        });
        model.as_ref().map_err(|error| anyhow!("{error}"))
    }
}
