#![doc = include_str!("../README.md")]

mod api;
mod config;
mod failure;
mod feed;
mod guard;
mod health;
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
