#![doc = include_str!("../README.md")]

mod cache;
mod client;
mod download;
mod error;
mod hub;
mod listing;
mod name;
mod select;
mod settings;

pub use error::{Error, Result};
pub use hub::Event;
pub use name::Name;
pub use settings::Hub;
