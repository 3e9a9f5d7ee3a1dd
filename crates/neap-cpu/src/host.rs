//! The kernels on their own, for a device that holds only some of the experts.

use std::sync::{Mutex, PoisonError};

use neap_ir::{HostKernels, Mlp, Pair, Precision};

use crate::CpuBackend;
use crate::ops::feed_forward;
use crate::ops::linear::Products;
use crate::ops::pooled::PairSpace;
use crate::program::Runner;

struct Kernels(Mutex<(Runner, Products, feed_forward::Space, PairSpace)>);

impl CpuBackend {
    /// Runs single experts on this backend's threads.
    pub fn host_kernels(&self, precision: Precision) -> impl HostKernels + use<> {
        let runner = Runner::new(self.helpers.clone(), self.instruction_set(), precision);
        Kernels(Mutex::new((runner, Products::default(), feed_forward::Space::default(), PairSpace::default())))
    }
}

impl HostKernels for Kernels {
    fn compute(&self, experts: &[Mlp], pairs: &[Pair], input: &[f32], outputs: &mut [f32]) {
        let (runner, products, space, own) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        runner.run(|context| own.compute(context, (products, space), (experts, pairs), input, outputs));
    }
}
