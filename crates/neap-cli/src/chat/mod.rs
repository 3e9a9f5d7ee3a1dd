//! `neap chat`.

mod input;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use neap::{FinishReason, Message, Model, Prompt, Stream, Update};

use crate::model::ModelArgs;
use crate::run::{self, Decoding, View};
use crate::terminal::{self, QuietExit};
use input::Input;

const HELP: &str = "\
/system TEXT  set the system message, or remove it with no TEXT
/undo         forget the last message and its answer
/clear        start a new conversation
/exit         leave, as Ctrl-D does
Ctrl-C        stop the answer
Alt-Enter     start a new line
Up, Ctrl-R    recall earlier messages";

/// Talk with a model
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Neither read nor write the file of earlier messages
    #[arg(long)]
    no_history: bool,
    /// On a terminal, pause after drawing each step [default: 100 for the toy, else 0]
    #[arg(long, value_name = "MS")]
    step_delay: Option<u64>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    decoding: Decoding,
}

pub fn run(args: &Args) -> Result<()> {
    args.decoding.note_idle_flags();
    let model = args.model.load(false)?;
    let mut chat = Chat { args, model, system: args.system.clone(), turns: Vec::new(), interrupted: Arc::default() };
    // A bad flag or a missing template is reported before anything is typed.
    drop(chat.start("Hi")?);

    let mut input = Input::new(!args.no_history)?;
    if input.is_interactive() {
        signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::clone(&chat.interrupted))?;
        terminal::note("Ctrl-C stops an answer, Ctrl-D leaves, and /help lists the commands.\n");
    }
    while let Some(line) = input.next()? {
        let outcome = match command(&line) {
            Some(("exit" | "quit", _)) => break,
            Some((name, text)) => chat.obey(name, text).map(terminal::note),
            None => input.without_echo(|| chat.answer(&line)),
        };
        match outcome {
            Err(error) if input.is_interactive() && !error.is::<QuietExit>() => {
                terminal::note(format!("error: {error:#}"))
            }
            outcome => outcome?,
        }
        terminal::note("");
    }
    Ok(())
}

/// The name and text of `/name text`. A line such as `/usr/bin is full` is a message.
fn command(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_prefix('/')?;
    let (name, text) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase())).then_some((name, text.trim()))
}

struct Chat<'a> {
    args: &'a Args,
    model: Model,
    system: Option<String>,
    /// Each message with its answer.
    turns: Vec<[Message; 2]>,
    interrupted: Arc<AtomicBool>,
}

impl Chat<'_> {
    /// Returns what to tell the user.
    fn obey(&mut self, name: &str, text: &str) -> Result<&'static str> {
        Ok(match (name, text) {
            ("system", _) => {
                self.system = (!text.is_empty()).then(|| text.to_owned());
                if text.is_empty() { "There is now no system message." } else { "The system message is set." }
            }
            ("undo", "") => self.turns.pop().map_or("There is nothing to undo.", |_| "The last turn is forgotten."),
            ("clear", "") => {
                self.turns.clear();
                "This is a new conversation."
            }
            ("help", _) => HELP,
            _ => bail!("that is not a command: see /help. To send it as a message, start it with a space"),
        })
    }

    fn start(&self, message: &str) -> Result<Stream> {
        let earlier = self.system.iter().map(Message::system).chain(self.turns.iter().flatten().cloned());
        let prompt = Prompt::Messages(earlier.chain([Message::user(message)]).collect());
        let (tokens, context) = (self.model.encode(&prompt)?.len(), self.model.context());
        let advice = match (self.turns.is_empty(), &self.system) {
            (false, _) => "Make room with /undo or /clear",
            (true, Some(_)) => "Shorten it or the system message",
            (true, None) => "Shorten it",
        };
        ensure!(
            tokens < context,
            "with a new message the conversation has {tokens} tokens, and the context holds {context}, so it was not \
             sent. {advice}, or start again with a larger --context"
        );
        let mut request = self.args.decoding.request(prompt);
        request.options.gen_length = request.options.gen_length.map(|limit| limit.min(context - tokens));
        Ok(self.model.stream(request)?)
    }

    fn answer(&mut self, message: &str) -> Result<()> {
        self.interrupted.store(false, Ordering::Relaxed);
        let mut stream = self.start(message)?;
        let view = View::new(self.model.tokenizer(), run::step_delay(self.args.step_delay, &self.args.model));
        view.show_steps(&mut stream, |stream| self.step(stream))?;

        let stats = stream.stats();
        let speed = run::speed(stream.tokens().len(), stats);
        let summary = format!("{speed}; {} of {} prompt tokens cached", stats.cached_tokens, stats.prompt_tokens);
        terminal::faint_note(summary);
        let is_kept = stream.finish_reason().is_some() || !stream.text().is_empty();
        match stream.finish_reason() {
            None if is_kept => terminal::note("Stopped. The answer so far stays in the conversation."),
            None => terminal::note("Stopped. The message is left out of the conversation."),
            Some(FinishReason::Length) if stats.prompt_tokens + stream.gen_length() == self.model.context() => {
                terminal::note("The answer was cut because the context is full. Make room with /undo or /clear.");
            }
            Some(FinishReason::Length) => terminal::note("The answer was cut at its length limit: see --gen-length."),
            Some(_) => {}
        }
        if is_kept {
            self.turns.push([Message::user(message), Message::assistant(stream.text())]);
        }
        stream.stop();
        Ok(())
    }

    /// Runs one pass at a time, so that Ctrl-C also ends a long prefill.
    fn step(&self, stream: &mut Stream) -> neap::Result<Option<Update>> {
        while stream.finish_reason().is_none() && !self.interrupted.load(Ordering::Relaxed) {
            if let Some(update) = self.model.step_together(&mut [stream]).remove(0)? {
                return Ok(Some(update));
            }
        }
        Ok(None)
    }
}
