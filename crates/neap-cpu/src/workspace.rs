//! What every op works with.

use std::cell::Cell;
use std::time::Duration;

use neap_ir::{OpProfile, Precision, RouterScratch};

use crate::isa::InstructionSet;
use crate::matmul;
use crate::ops::{flash, sample};
use crate::team::Crew;

/// One thread's working space.
#[derive(Default)]
pub(crate) struct Workspace {
    pub(crate) matmul: matmul::Space,
    pub(crate) attention: flash::Space,
    pub(crate) sample: sample::Space,
    pub(crate) router: RouterScratch,
}

impl Workspace {
    pub(crate) fn bytes(&self) -> usize {
        self.matmul.bytes() + self.attention.bytes() + self.sample.bytes()
    }
}

/// The work that an op had to do, for the profile.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) bytes: u64,
    pub(crate) float_macs: u64,
    pub(crate) integer_macs: u64,
}

/// The threads and settings of one pass.
pub(crate) struct Context<'a> {
    pub(crate) crew: Crew<'a, Workspace>,
    pub(crate) isa: InstructionSet,
    pub(crate) precision: Precision,
    pub(crate) cost: Cell<Cost>,
}

impl Context<'_> {
    pub(crate) fn count(&self, bytes: usize, macs: usize, in_eight_bits: bool) {
        let mut cost = self.cost.get();
        cost.bytes += bytes as u64;
        *(if in_eight_bits { &mut cost.integer_macs } else { &mut cost.float_macs }) += macs as u64;
        self.cost.set(cost);
    }
}

impl Cost {
    pub(crate) fn record(self, profile: &mut Vec<OpProfile>, name: &'static str, time: Duration) {
        let index = profile.iter().position(|op| op.name == name).unwrap_or_else(|| {
            profile.push(OpProfile { name, ..OpProfile::default() });
            profile.len() - 1
        });
        let op = &mut profile[index];
        op.calls += 1;
        op.time += time;
        op.bytes += self.bytes;
        op.float_macs += self.float_macs;
        op.integer_macs += self.integer_macs;
    }
}
