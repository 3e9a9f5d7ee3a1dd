//! `neap serve`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use neap::Limits;
use neap_server::{Config, Server};

use crate::model::ModelArgs;
use crate::terminal;

/// Serve OpenAI's API and a playground over HTTP
#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. Beyond loopback it needs --api-key or --no-api-key
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port, or 0 for any that is free
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The name that the model is served under [default: from --model]
    #[arg(long)]
    name: Option<String>,
    /// The bearer token that clients must send
    #[arg(long, value_name = "KEY", env = "NEAP_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Listen beyond loopback with no key
    #[arg(long, conflicts_with = "api_key")]
    no_api_key: bool,
    /// Let pages of this web origin call the server, or * for all. It may be given more than once
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// On loopback, accept this name in the Host header, or * for all. It may be given more than once
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// The most requests in a pass [default: 16, or 2 under a memory budget]
    #[arg(long, value_name = "N")]
    max_running: Option<usize>,
    /// How many more are accepted, before a 429
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_queued: usize,
    /// The budget of KV cache [default: 32768, or the context if that is more or memory has a budget]
    #[arg(long, value_name = "TOKENS")]
    cache_tokens: Option<usize>,
    /// The largest request, before a 413 [default: 4194304]
    #[arg(long, value_name = "BYTES")]
    max_body_bytes: Option<usize>,
    /// How long a client may take to send a request, or stop reading [default: 30]
    #[arg(long, value_name = "SECONDS")]
    client_timeout: Option<u32>,
    /// After SIGTERM, fail /health and go on serving for this long, so that a proxy notices
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    drain: u32,
}

pub fn run(args: Args) -> Result<()> {
    let flags = &args.limits;
    let mut config = Config::new(args.name.unwrap_or_else(|| args.model.name()));
    config.api_key = args.api_key;
    config.allow_unauthenticated = args.no_api_key;
    config.allowed_origins = args.allow_origin;
    config.allowed_hosts = args.allow_host;
    config.max_body_bytes = flags.max_body_bytes.unwrap_or(config.max_body_bytes);
    config.client_timeout = flags.client_timeout.map_or(config.client_timeout, seconds);
    config.drain = seconds(flags.drain);
    let name = config.name.clone();
    let server =
        Server::bind((args.host.trim_matches(['[', ']']), args.port), config).map_err(|error| match error {
            neap_server::Error::Exposed(_) => anyhow!("{error}: pass --api-key KEY, or --no-api-key to let anyone in"),
            error => error.into(),
        })?;

    // Finished conversations may fill the budget, which they give back as soon as it is needed.
    let kept = flags.cache_tokens.unwrap_or(Limits::default().cache_tokens);
    let model = args.model.load_with(|builder| builder.prefix_cache_tokens(kept))?;
    let mut limits = model.limits();
    limits.max_running = flags.max_running.unwrap_or(limits.max_running);
    limits.cache_tokens = flags.cache_tokens.unwrap_or(limits.cache_tokens);
    let scheduler = model.scheduler(limits, flags.max_queued)?;

    let address = server.address();
    let on_ready = || terminal::note(format!("Serving {name} at http://{address}"));
    let on_stop = || terminal::note("Finishing the running requests. Signal again to stop at once.");
    Ok(server.run(scheduler, on_ready, on_stop)?)
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
