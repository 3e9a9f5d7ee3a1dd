//! Tests that need an adapter. A software one, such as lavapipe, will do.

mod conformance;
mod limits;
mod model;
mod steps;

use neap_wgpu::{Choice, Gpu, Options};

/// The best adapter. Without one the test is skipped, except in CI.
fn open(options: Options) -> Option<Gpu> {
    match Choice::Any.find() {
        Ok(adapter) => Some(Gpu::with_options(adapter, options).unwrap()),
        Err(error) => {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "{error}");
            eprintln!("skipped: {error}");
            None
        }
    }
}
