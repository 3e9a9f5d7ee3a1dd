//! The decoders, driven by scripted networks.

mod edit;
mod fill;
mod insert_delete;
mod options;
mod properties;
mod script;
mod shared;
