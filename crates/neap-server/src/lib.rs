//! Serves a [`neap::Model`] over HTTP: OpenAI's completions API, Prometheus metrics and a playground.
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../neap-cli/toy");
//! use neap_server::{Config, Server};
//!
//! let model = neap::Model::open(path)?;
//! let scheduler = model.scheduler(model.limits(), 64)?;
//! let server = Server::bind("127.0.0.1:0", Config::new("toy"))?;
//! println!("http://{}", server.address());
//! server.run_until(scheduler, async { /* until it is time to stop */ })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod config;
mod failure;
mod feed;
mod guard;
mod listen;
mod metrics;
mod routes;

use std::io;
use std::net::SocketAddr;

pub use config::Config;
pub use listen::Server;

/// Why the server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is malformed, taken or not this machine's.
    #[error("can't listen on {address}: {cause}")]
    Bind {
        /// The address as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Other machines could reach the address, and there is neither a key nor leave to do without one.
    #[error("{0} is not a loopback address, so it needs an API key")]
    Exposed(SocketAddr),
    /// A setting has a value that it can't take.
    #[error("{0}")]
    Setting(String),
    /// The system refused something that the server needs.
    #[error("can't run the server: {0}")]
    Io(#[from] io::Error),
}
