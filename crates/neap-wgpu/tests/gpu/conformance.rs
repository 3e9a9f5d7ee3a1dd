//! The op suite, on the baseline and on every fast path that the adapter offers.

use std::sync::LazyLock;

use neap_conformance::{Backend, Group, Operands, Subject, assert_conforms, conformance_tests};
use neap_wgpu::{FastPaths, Gpu, Options};

use crate::open;

struct Tier(Gpu, FastPaths);

impl Subject for Tier {
    fn parts(&self) -> (&dyn Backend, Operands) {
        (&self.0, if self.1.matrix_side.is_some() { Operands::Halves } else { Operands::Integers })
    }

    /// Exact precision uses no matrices, so the tier below has run those kernels.
    fn skips_exact(&self) -> bool {
        self.1.matrix_side.is_some()
    }
}

fn with(paths: FastPaths) -> Option<Tier> {
    Some(Tier(open(Options { fast_paths: Some(paths), ..Options::default() })?, paths))
}

/// The groups share their devices, so that each compiles a kernel once.
fn backends() -> &'static [Tier] {
    static TIERS: LazyLock<Vec<Tier>> = LazyLock::new(|| {
        let tiers = open(Options::default()).map(|gpu| gpu.adapter().fast_paths.tiers()).unwrap_or_default();
        tiers.into_iter().filter_map(with).collect()
    });
    &TIERS
}

conformance_tests!(backends, independent_rows);

/// Otherwise the suite would quietly test the plain kernel in its place.
#[test]
fn cooperative_matrices_pass_their_self_check() {
    let Some(gpu) = open(Options::default()) else { return };
    assert_eq!(gpu.fast_paths(), gpu.adapter().fast_paths);
}

/// Apple's GPUs have these paths, so one value is rounded both to floats and to halves.
#[test]
fn matrices_without_packed_dots() {
    let Some(offered) = open(Options::default()).map(|gpu| gpu.adapter().fast_paths) else { return };
    assert_conforms(&[with(FastPaths { packed_dot: false, ..offered }).unwrap()], Group::Network);
}
