//! The op suite, on the baseline and on every fast path that the adapter offers.

use neap_conformance::{Group, Operands, assert_conforms, conformance_tests};
use neap_wgpu::{FastPaths, Gpu, Options};

use crate::open;

fn with(paths: FastPaths) -> Option<(Gpu, Operands)> {
    let operands = if paths.matrix_side.is_some() { Operands::Halves } else { Operands::Integers };
    Some((open(Options { fast_paths: Some(paths), ..Options::default() })?, operands))
}

fn backends() -> Vec<(Gpu, Operands)> {
    let tiers = open(Options::default()).map(|gpu| gpu.adapter().fast_paths.tiers()).unwrap_or_default();
    tiers.into_iter().filter_map(with).collect()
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
