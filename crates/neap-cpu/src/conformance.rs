//! The conformance suite, on every instruction set that this processor has.

use neap_conformance::{Backend, conformance_tests};

use crate::{CpuBackend, CpuOptions, InstructionSet};

/// Names the only set to test, for an emulator, which is slow and adds nothing to the portable sets' tests.
const ONLY: &str = "NEAP_TEST_INSTRUCTION_SET";

/// The thread counts differ too, and the fastest set has one that divides nothing evenly.
fn backends() -> Vec<Box<dyn Backend>> {
    let mut sets = [InstructionSet::available(), vec![InstructionSet::WIDE]].concat();
    if let Ok(name) = std::env::var(ONLY) {
        sets.retain(|isa| isa.to_string() == name);
        assert!(!sets.is_empty(), "{ONLY} is {name:?}, which this processor lacks");
    }
    let backend = |(isa, threads)| CpuBackend::new(CpuOptions { threads: Some(threads), instruction_set: Some(isa) });
    let settings = sets.into_iter().zip([3, 1, 2].into_iter().cycle());
    settings.map(|setting| Box::new(backend(setting).unwrap()) as _).collect()
}

conformance_tests!(backends, independent_rows);
