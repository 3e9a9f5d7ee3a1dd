//! Tests of the workspace as a whole.

mod gpu;
mod offload;
mod parity;
