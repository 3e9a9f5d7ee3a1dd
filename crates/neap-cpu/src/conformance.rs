//! The conformance suite, on every instruction set that this processor has.

use neap_conformance::{Backend, conformance_tests};

use crate::{CpuBackend, CpuOptions, InstructionSet};

/// The thread counts differ too, and the fastest set has one that divides nothing evenly.
fn backends() -> Vec<Box<dyn Backend>> {
    let sets = InstructionSet::available().into_iter().chain([InstructionSet::WIDE]);
    let backend = |(isa, threads)| CpuBackend::new(CpuOptions { threads: Some(threads), instruction_set: Some(isa) });
    sets.zip([3, 1, 2].into_iter().cycle()).map(|setting| Box::new(backend(setting).unwrap()) as _).collect()
}

conformance_tests!(backends, independent_rows);
