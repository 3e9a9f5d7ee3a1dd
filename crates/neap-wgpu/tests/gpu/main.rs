//! Tests that need an adapter. A software one, such as lavapipe, will do.

mod conformance;
mod limits;
mod model;
mod steps;

use neap_wgpu::{Choice, Gpu, Options};

/// The best adapter. Without one the test is skipped, except in CI.
fn open(options: Options) -> Option<Gpu> {
    neap_conformance::or_skip(Choice::Any.find()).map(|adapter| Gpu::with_options(adapter, options).unwrap())
}
