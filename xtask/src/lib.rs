//! The tasks behind `cargo xtask`, as a library so that the workspace's tests can run them.

pub mod bench;
pub mod gpu_check;
pub mod parity;
pub mod replay;
pub mod serve_bench;
pub mod shaders;
pub mod text_bench;

use std::path::Path;

/// The repository's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
