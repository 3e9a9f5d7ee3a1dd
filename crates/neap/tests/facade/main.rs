//! The whole engine, as a user of the library meets it.

mod bad_input;
mod batching;
mod decoding;
mod equivalence;
mod loading;
mod memory;
mod models;
mod scheduler;
mod text;
