//! Policies: counts and residency in, moves out.

mod adaptive;
mod tide;

use std::fmt;
use std::str::FromStr;

use crate::heat::Heat;
use crate::{Costs, Error, ExpertId, Slots};

/// How experts are chosen for the device. It prints and parses as its name in lower case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Moves an expert when the measured CPU time that this saves exceeds the measured cost, beside the layer's other
    /// work. Layers share one budget.
    #[default]
    Adaptive,
    /// TIDE's (arXiv 2605.20179): on a refresh step, each layer takes in its busiest experts before it runs them.
    Tide,
    /// Each layer's first experts stay.
    Static,
}

/// A promotion of one of the layer's experts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Move {
    /// The expert.
    pub expert: usize,
    /// The slot that it takes.
    pub slot: usize,
    /// Whether this pass waits for the copy and runs the expert on the device. If not, the CPU serves it meanwhile.
    pub awaited: bool,
}

/// All that a policy knows when a layer has routed.
pub(crate) struct Situation<'a> {
    pub layer: usize,
    /// The rows that chose each expert.
    pub counts: &'a [u32],
    /// The chosen experts that would have to be read from the file, wherever they run.
    pub unread: &'a [usize],
    pub expert_bytes: u64,
    pub slots: &'a Slots,
    pub heat: &'a Heat,
    /// The most slots that the layer may hold.
    pub cap: usize,
    pub may_move: bool,
    pub costs: &'a Costs,
    /// The bytes of earlier copies that have yet to land.
    pub backlog: u64,
}

impl Situation<'_> {
    fn id(&self, expert: usize) -> ExpertId {
        ExpertId { layer: self.layer, expert }
    }
}

impl Policy {
    /// Every policy.
    pub const ALL: [Self; 3] = [Self::Adaptive, Self::Tide, Self::Static];

    /// Awaited moves come first.
    pub(crate) fn moves(self, situation: &Situation<'_>) -> Vec<Move> {
        match self {
            Self::Adaptive if situation.may_move => adaptive::moves(situation),
            Self::Tide if situation.may_move => tide::moves(situation),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Adaptive => "adaptive",
            Self::Tide => "tide",
            Self::Static => "static",
        })
    }
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|policy| policy.to_string() == name);
        found.ok_or_else(|| Error::Invalid(format!("policy is {name:?}, but must be adaptive, tide or static")))
    }
}
