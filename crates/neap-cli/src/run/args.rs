//! The flags of `neap run`, and the request that they make.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use neap::{DecoderKind, Message, Options, Preset, Prompt, Request};

use crate::model::ModelArgs;
use crate::terminal;

/// Far more text than any context holds. It ends an endless pipe.
const MAX_PROMPT_BYTES: usize = 16 << 20;

/// Answer a prompt
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The user's message. Without one, or with `-`, it is read from standard input
    prompt: Option<String>,
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as plain text, with no chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Continue these token ids, such as 1,2,3. They need no tokenizer
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = |id: &str| id.trim().parse::<u32>(),
        conflicts_with_all = ["prompt", "system", "raw"])]
    prompt_ids: Option<Vec<u32>>,
    /// End the answer before this text. It may be given more than once
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Print one JSON object when the answer is done
    #[arg(long)]
    pub(super) json: bool,
    /// On a terminal, pause after drawing each step [default: 100 for the toy, else 0]
    #[arg(long, value_name = "MS", conflicts_with = "json")]
    pub(super) step_delay: Option<u64>,
    /// Write every pass's chosen experts to this file, for `cargo xtask replay`
    #[arg(long, value_name = "FILE")]
    pub(super) trace_routing: Option<PathBuf>,
    #[command(flatten)]
    pub(super) model: ModelArgs,
    #[command(flatten)]
    pub(super) decoding: Decoding,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding")]
pub struct Decoding {
    /// 2.0 fills masks, 2.1 also edits, 2.2 also inserts and deletes [default: the model's]
    #[arg(long, value_name = "2.0|2.1|2.2")]
    decoder: Option<DecoderKind>,
    /// The most tokens to generate [default: 2048, or what the context leaves]
    #[arg(long, value_name = "TOKENS")]
    gen_length: Option<usize>,
    /// Tokens denoised together [default: 32]
    #[arg(long, value_name = "TOKENS")]
    block_length: Option<usize>,
    /// Fill a mask when its confidence is above this [default: 0.95, or 0.5 for 2.2]
    #[arg(long, value_name = "P")]
    threshold: Option<f32>,
    /// 2.0, 2.2: fill a block's masks within this many steps [default: 32]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// 2.1, 2.2: replace a token when another's confidence is above this [default: 0.9, or 0 for 2.2]
    #[arg(long, value_name = "P")]
    editing_threshold: Option<f32>,
    /// 2.1, 2.2: the most steps spent editing a filled block [default: 16]
    #[arg(long, value_name = "N")]
    max_post_steps: Option<usize>,
    /// 2.1: the fewest masks that a step fills [default: 1]
    #[arg(long, value_name = "N")]
    num_to_transfer: Option<usize>,
    /// 2.1: set both thresholds, to 0.7 and 0.5 or to 0.5 and 0
    #[arg(long, value_name = "quality|speed")]
    preset: Option<Preset>,
    /// 0 takes the most likely token, and anything above samples [default: 0]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Sample from the K most likely tokens [default: 0, all]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample from the fewest tokens whose probabilities reach P [default: 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// The source of every random choice [default: a new one when sampling]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Decoding {
    pub fn request(&self, prompt: impl Into<Prompt>) -> Request {
        let mut request = Request::new(prompt).options(Options {
            gen_length: self.gen_length,
            block_length: self.block_length,
            threshold: self.threshold,
            steps: self.steps,
            editing_threshold: self.editing_threshold,
            max_post_steps: self.max_post_steps,
            num_to_transfer: self.num_to_transfer,
            preset: self.preset,
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            seed: self.seed,
            ..Options::default()
        });
        request.decoder = self.decoder;
        request
    }

    pub fn samples(&self) -> bool {
        self.temperature.is_some_and(|temperature| temperature > 0.0)
    }

    pub fn note_idle_flags(&self) {
        if !self.samples() && (self.top_k.is_some() || self.top_p.is_some()) {
            terminal::note("note: --top-k and --top-p have no effect without a --temperature above 0");
        }
    }
}

impl Args {
    pub(super) fn request(&self) -> Result<Request> {
        let mut request = self.decoding.request(self.prompt()?);
        request.stop.clone_from(&self.stop);
        Ok(request)
    }

    fn prompt(&self) -> Result<Prompt> {
        if let Some(ids) = &self.prompt_ids {
            return Ok(Prompt::Ids(ids.clone()));
        }
        let text = match self.prompt.as_deref() {
            None if io::stdin().is_terminal() => {
                bail!("no prompt was given. Try: neap run \"Tell a story about Mia the otter.\"")
            }
            None | Some("-") => read_prompt().context("can't read the prompt from standard input")?,
            Some(text) => text.to_owned(),
        };
        ensure!(!text.is_empty(), "the prompt is empty");
        if self.raw {
            return Ok(Prompt::Completion(text));
        }
        Ok(Prompt::Messages(self.system.iter().map(Message::system).chain([Message::user(text)]).collect()))
    }
}

/// The text as it was typed: without the byte-order mark, CRLF and last newline that editors and `echo` add.
fn read_prompt() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_PROMPT_BYTES, "it is longer than {} MiB", MAX_PROMPT_BYTES >> 20);
    let text = String::from_utf8(bytes).context("it is not UTF-8")?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}
