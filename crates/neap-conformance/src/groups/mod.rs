//! The cases.

mod attention;
mod experts;
mod network;
mod picks;
mod products;
mod rows;

use crate::report::Suite;

/// A part of the suite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// Embedding, norms, rotation, sums and selection.
    Rows,
    /// Products with every type of matrix.
    Linear,
    /// Codes and scales at the ends of their ranges, and sums beyond f16's.
    Extremes,
    /// Dense feed-forward networks of every type.
    Mlp,
    /// Both routers.
    Routing,
    /// Routed experts of every type.
    Experts,
    /// Attention and the paged cache.
    Attention,
    /// Heads of every type.
    Head,
    /// Greedy and sampled picks.
    Picks,
    /// Whole networks, and a NaN in one sequence.
    Network,
    /// Empty and invalid batches.
    Batches,
    /// A row's results are the same, bit for bit, whatever else is in its batch. A backend need not promise this.
    IndependentRows,
}

impl Group {
    /// The groups that every backend must pass.
    pub const REQUIRED: [Self; 11] = [
        Self::Rows,
        Self::Linear,
        Self::Extremes,
        Self::Mlp,
        Self::Routing,
        Self::Experts,
        Self::Attention,
        Self::Head,
        Self::Picks,
        Self::Network,
        Self::Batches,
    ];

    pub(crate) fn run(self, suite: &mut Suite) {
        match self {
            Self::Rows => rows::rows(suite),
            Self::Linear => products::linear(suite),
            Self::Extremes => products::extremes(suite),
            Self::Mlp => products::mlp(suite),
            Self::Routing => experts::routing(suite),
            Self::Experts => experts::experts(suite),
            Self::Attention => attention::attention(suite),
            Self::Head => products::head(suite),
            Self::Picks => picks::picks(suite),
            Self::Network => network::network(suite),
            Self::Batches => network::batches(suite),
            Self::IndependentRows => network::independent_rows(suite),
        }
    }
}
