#![doc = include_str!("../README.md")]

mod costs;
mod counters;
mod file;
mod heat;
mod layout;
mod machine;
mod options;
mod placement;
mod plan;
mod policy;
mod simulate;
mod slots;
mod store;
mod trace;

pub use costs::{Costs, Rate, Work};
pub use counters::Counters;
pub use file::Locate;
pub use layout::{ExpertId, LayerShape, Layout};
pub use machine::{DeviceMemory, Machine, available_ram};
pub use options::{DEFAULT_JUMP_STEPS, Options};
pub use placement::{Decision, Phase, Placement};
pub use plan::{Needs, Plan, Tier};
pub use policy::{Move, Policy};
pub use simulate::{Hardware, Scenario, Simulated, simulate};
pub use slots::{SlotState, Slots};
pub use store::{ExpertStore, Residency};
pub use trace::TracePass;

/// Why experts can't be placed. Once they are, errors are [`neap_ir::Error`]s.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tier can't hold what has to be in it.
    #[error("{budget} is {available} bytes, {shortfall} short of the {needed} that are needed: {parts}")]
    Shortfall {
        /// The budget in words.
        budget: &'static str,
        /// Its bytes.
        available: u64,
        /// The least that would do.
        needed: u64,
        /// The difference.
        shortfall: u64,
        /// What they are needed for.
        parts: String,
    },
    /// An option, a layout or a trace has a value that it can't take.
    #[error("{0}")]
    Invalid(String),
    /// The system refused a file, memory or a thread.
    #[error("{0}")]
    System(String),
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
