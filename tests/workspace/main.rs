//! Tests of the workspace as a whole.

mod files;
mod gpu;
mod layers;
mod offload;
mod parity;
