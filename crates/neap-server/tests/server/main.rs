//! The server over a real socket on loopback.

mod api;
mod feed;
mod harness;
mod safety;
mod scripted;
mod tools;
