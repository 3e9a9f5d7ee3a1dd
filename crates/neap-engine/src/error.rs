/// Why a request failed. The engine stays usable, unless its device was lost.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The decoder refused an option, or the network's output was not finite.
    #[error(transparent)]
    Decoder(#[from] neap_denoise::Error),
    /// The backend failed.
    #[error(transparent)]
    Backend(#[from] neap_ir::Error),
    /// The graph doesn't turn tokens into logits.
    #[error("the graph has no head, so it can't score tokens")]
    NoHead,
    /// A token id has no row in the model.
    #[error("{what} {token} is out of range: the vocabulary has {vocabulary} ids, from 0")]
    TokenOutOfRange {
        /// What the id was given as.
        what: &'static str,
        /// The id.
        token: u32,
        /// The size of the vocabulary.
        vocabulary: usize,
    },
    /// The decoder's blocks would cut across the router's.
    #[error("block_length is {block_length}, but must be a multiple of {routed}, the blocks that this model routes by")]
    BlockLength {
        /// The length asked for.
        block_length: usize,
        /// The length of the router's blocks.
        routed: usize,
    },
    /// A sequence is longer than the context.
    #[error("a sequence of {tokens} tokens is longer than the context of {context}")]
    TooLong {
        /// Tokens in the sequence.
        tokens: usize,
        /// Tokens in the context.
        context: usize,
    },
    /// A request could outgrow the whole budget of cache.
    #[error("the prompt and the length limit need {needed} tokens of cache, but its budget is {budget}")]
    OverBudget {
        /// Tokens in the pages that it may need.
        needed: usize,
        /// Tokens in the budget.
        budget: usize,
    },
    /// A request contradicts itself.
    #[error("{0}")]
    Request(String),
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
