//! Parity with only some experts on the GPU or in RAM.

use std::str::FromStr;

use neap::Builder;
use neap::offload::{Options, Policy};

/// A number of each layer's experts.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    /// So many.
    Experts(usize),
    /// So many in a hundred, rounded up.
    Percent(u8),
}

impl Amount {
    fn of(self, experts: usize) -> usize {
        match self {
            Self::Experts(count) => count.min(experts),
            Self::Percent(percent) => (experts * usize::from(percent)).div_ceil(100),
        }
    }
}

impl FromStr for Amount {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.strip_suffix('%')
            .map_or_else(|| text.parse().map(Self::Experts), |percent| percent.parse().map(Self::Percent))
    }
}

/// Where the experts of the models under test are. By default, all are with the other weights.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Placement {
    /// Keep only this many of each layer's experts on the GPU, such as 2 or 25%
    #[arg(long, value_name = "N|P%", conflicts_with = "real")]
    pub gpu_experts: Option<Amount>,
    /// Give RAM for only this many, and read the others from the file
    #[arg(long, value_name = "N|P%", conflicts_with = "real")]
    pub ram_experts: Option<Amount>,
    /// How the GPU's experts are chosen
    #[arg(long, requires = "gpu_experts")]
    pub policy: Option<Policy>,
}

impl Placement {
    /// The builder that `open` gives, with budgets that come to these amounts.
    pub fn apply(self, open: impl Fn() -> Builder) -> neap::Result<Builder> {
        if self.gpu_experts.is_none() && self.ram_experts.is_none() {
            return Ok(open());
        }
        let plan = open().max_gpu_experts_per_layer(0).plan()?;
        let count = |amount: Amount| amount.of(plan.experts_per_layer);
        let fixed = plan.ram.total() - plan.ram.experts;
        Ok(open().offload(Options {
            policy: self.policy,
            max_gpu_experts_per_layer: self.gpu_experts.map(count),
            ram_budget: self.ram_experts.map(|amount| fixed + count(amount) as u64 * plan.ram_bytes_per_slot),
            ..Options::default()
        }))
    }
}
