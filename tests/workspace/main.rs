//! Tests of the workspace as a whole.

mod parity;
