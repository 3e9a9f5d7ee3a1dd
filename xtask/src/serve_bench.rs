//! `cargo xtask serve-bench`: what HTTP costs, and what batching and prefix reuse gain.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use neap::{Builder, DEFAULT_BLOCK_LENGTH, Device, Model, Request};
use neap_cli::bench::median;
use neap_cli::terminal::{self, Table, milliseconds};
use neap_server::{Config, Server};
use serde_json::{Value, json};

/// Tokens in a short prompt. It ends within its only block, so that all the time is in steps.
const SHORT_PROMPT: usize = 16;
const CLIENTS: [usize; 5] = [1, 2, 4, 8, 16];
const FIRST_TURN: usize = 2000;
const FOLLOW_UP: usize = 24;

/// Time the server against the library, up to 16 clients against one, and a second turn against the first
#[derive(clap::Args)]
pub struct Args {
    /// The model to time. It needs no tokenizer
    #[arg(long, value_name = "PATH")]
    model: PathBuf,
    /// Where to run
    #[arg(long, default_value_t = Device::Cpu)]
    device: Device,
    /// How often the first two parts are run
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// The parts to run [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Overhead,
    Batching,
    Reuse,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let model = Builder::from_path(&args.model).device(args.device).load()?;
    let server = Server::bind("127.0.0.1:0", Config::new("bench"))?;
    let (address, scheduler) = (server.address(), model.scheduler(model.limits(), 0)?);
    thread::spawn(move || server.run_until(scheduler, std::future::pending()));
    terminal::print(format!("{} on {}\n", args.model.display(), model.device_description()))?;

    let mut bench = Bench { model, address, rounds: args.rounds, random: fastrand::Rng::with_seed(1) };
    // Maps most of the experts' pages.
    post(address, &bench.prompt(512), 1, 1)?;
    for part in Part::value_variants().iter().filter(|part| args.only.is_empty() || args.only.contains(part)) {
        terminal::print(match part {
            Part::Overhead => bench.overhead()?,
            Part::Batching => bench.batching()?,
            Part::Reuse => bench.reuse()?,
        })?;
    }
    Ok(())
}

struct Bench {
    model: Model,
    address: SocketAddr,
    rounds: u32,
    random: fastrand::Rng,
}

impl Bench {
    fn prompt(&mut self, tokens: usize) -> Vec<u32> {
        // Special tokens are at the vocabulary's end.
        let ordinary = (self.model.config().vocab_size as u32).div_ceil(2);
        (0..tokens).map(|_| self.random.u32(..ordinary)).collect()
    }

    /// The same request through both, in alternating order, after a run that warms its experts.
    fn overhead(&mut self) -> Result<String> {
        let (prompt, length, steps) = (self.prompt(SHORT_PROMPT), DEFAULT_BLOCK_LENGTH - SHORT_PROMPT, 8);
        let request = Request::new(prompt.clone()).decoder(neap::DecoderKind::Fill).end_ids([]);
        let request = request.gen_length(length).steps(steps).threshold(1.0);
        let expected = self.model.generate(request.clone())?;
        let (mut library, mut http, mut outside) = (Vec::new(), Vec::new(), Vec::new());
        for run in 0..2 * self.rounds {
            let started = Instant::now();
            if matches!(run % 4, 0 | 3) {
                self.model.generate(request.clone())?;
                library.push(milliseconds(started.elapsed()));
            } else {
                let reply = post(self.address, &prompt, length, steps)?;
                let wall = milliseconds(started.elapsed());
                ensure!(reply["choices"][0]["token_ids"] == json!(expected.tokens), "the server gave another answer");
                http.push(wall);
                outside.push(wall - timing(&reply, "prefill_ms")? - timing(&reply, "decode_ms")?);
            }
        }
        let [library, http, outside] = [library, http, outside].map(|times| median(times).unwrap_or(f64::NAN));
        let percent = (http / library - 1.0) * 100.0;
        Ok(format!(
            "one request of {} steps: library {library:.0} ms, HTTP {http:.0} ms ({percent:+.1}%), of which \
             {outside:.1} ms outside passes\n",
            expected.stats.steps,
        ))
    }

    fn batching(&mut self) -> Result<String> {
        let mut rates = CLIENTS.map(|_| Vec::new());
        for _ in 0..self.rounds {
            for (rates, clients) in rates.iter_mut().zip(CLIENTS) {
                rates.push(self.steps_per_second(clients)?);
            }
        }
        let rates = rates.map(|rates| median(rates).unwrap_or(f64::NAN));
        let mut table = Table::new(["clients", "steps/s", "times one client's"]);
        for (rate, clients) in rates.iter().zip(CLIENTS) {
            table.row([clients.to_string(), format!("{rate:.2}"), format!("{:.2}", rate / rates[0])]);
        }
        Ok(format!("{table}\n"))
    }

    fn steps_per_second(&mut self, clients: usize) -> Result<f64> {
        let prompts: Vec<_> = (0..clients).map(|_| self.prompt(SHORT_PROMPT)).collect();
        let (address, started) = (self.address, Instant::now());
        let steps: Result<f64> = thread::scope(|scope| {
            // A token a step. The first client starts alone, which would weigh on a shorter run.
            let length = DEFAULT_BLOCK_LENGTH - SHORT_PROMPT;
            let ask = move |prompt| timing(&post(address, prompt, length, DEFAULT_BLOCK_LENGTH)?, "steps");
            let clients: Vec<_> = prompts.iter().map(|prompt| scope.spawn(move || ask(prompt))).collect();
            clients.into_iter().map(|client| client.join().ok().context("a client panicked")?).sum()
        });
        Ok(steps? / started.elapsed().as_secs_f64())
    }

    fn reuse(&mut self) -> Result<String> {
        let mut prompt = self.prompt(FIRST_TURN);
        let first = post(self.address, &prompt, 48, 4)?;
        prompt.extend(serde_json::from_value::<Vec<u32>>(first["choices"][0]["token_ids"].clone())?);
        prompt.extend(self.prompt(FOLLOW_UP));
        let second = post(self.address, &prompt, 1, 1)?;
        let cached = &second["usage"]["prompt_tokens_details"]["cached_tokens"];
        let (before, after) = (timing(&first, "prefill_ms")?, timing(&second, "prefill_ms")?);
        Ok(format!(
            "prefill: first turn of {FIRST_TURN} tokens {before:.0} ms, second turn {after:.0} ms ({:.1}%), \
             with {cached} of {} tokens cached\n",
            after / before * 100.0,
            prompt.len(),
        ))
    }
}

fn timing(reply: &Value, name: &str) -> Result<f64> {
    reply["timings"][name].as_f64().with_context(|| format!("the server answered {reply}"))
}

/// Asks for exactly `length` tokens, at `steps` steps for a whole block.
fn post(address: SocketAddr, prompt: &[u32], length: usize, steps: usize) -> Result<Value> {
    let body = json!({
        "prompt": prompt, "max_tokens": length, "decoder": "2.0", "steps": steps, "threshold": 1,
        "ignore_eos": true, "return_token_ids": true,
    });
    let (body, mut socket, mut response) = (body.to_string(), TcpStream::connect(address)?, String::new());
    let head = format!("POST /v1/completions HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    socket.write_all((head + &body).as_bytes())?;
    socket.read_to_string(&mut response)?;
    Ok(serde_json::from_str(response.split_once("\r\n\r\n").unwrap_or_default().1)?)
}
