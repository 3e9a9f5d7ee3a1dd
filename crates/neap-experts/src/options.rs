//! What a user may set.

use crate::{Error, Policy, Result};

/// TIDE's refresh interval, unless one is given.
pub const DEFAULT_JUMP_STEPS: usize = 4;

/// How to divide memory and move experts. The default measures the machine and needs nothing set.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Options {
    /// Default: [`Policy::Adaptive`].
    pub policy: Option<Policy>,
    /// The most experts that any one layer keeps on the device.
    pub max_gpu_experts_per_layer: Option<usize>,
    /// The GiB of device memory to leave free, if that is more than a tenth of it. Default: 1.5.
    pub reserve_vram_gb: Option<f64>,
    /// [`Policy::Tide`] refreshes on every step whose number in its block is a multiple of this.
    pub jump_steps: Option<usize>,
    /// All the device memory that may be used, with no further reserve.
    pub vram_budget: Option<u64>,
    /// All the host memory that may be used, mapped weights included.
    pub ram_budget: Option<u64>,
    /// Leaves every time in the [`Counters`](crate::Counters) at 0, and takes no timestamps on the device.
    pub skip_times: bool,
}

impl Options {
    pub(crate) fn refresh_interval(&self) -> usize {
        self.jump_steps.unwrap_or(DEFAULT_JUMP_STEPS)
    }

    pub(crate) fn check(&self) -> Result<()> {
        match (self.jump_steps, self.reserve_vram_gb) {
            (Some(0), _) => Err(Error::Invalid("jump_steps is 0, but must be at least 1".into())),
            (_, Some(reserve)) if !(reserve.is_finite() && reserve >= 0.0) => {
                Err(Error::Invalid(format!("reserve_vram_gb is {reserve}, but must be a number from 0 up")))
            }
            _ => Ok(()),
        }
    }
}
