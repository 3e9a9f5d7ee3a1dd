use crate::DecoderKind;

/// Why a decoder could not start or go on.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option's value is not one that it can take.
    #[error("{option} is {value}, but must be {range}")]
    OutOfRange {
        /// The option's name.
        option: &'static str,
        /// The value given.
        value: String,
        /// The values allowed.
        range: String,
    },
    /// An option was set that would have no effect.
    #[error("{option} is not an option of the {decoder} decoder; it belongs to {used_by}")]
    UnusedOption {
        /// The option's name.
        option: &'static str,
        /// The decoder in use.
        decoder: DecoderKind,
        /// The decoders that read the option.
        used_by: String,
    },
    /// The prompt leaves no room to generate.
    #[error("the prompt has {prompt} tokens, which leaves no room for an answer in a context of {context}")]
    PromptTooLong {
        /// Tokens in the prompt.
        prompt: usize,
        /// Tokens in the context.
        context: usize,
    },
    /// The prompt fits, but the answer that was asked for does not.
    #[error("a prompt of {prompt} tokens and a gen_length of {gen_length} exceed the context of {context}")]
    AnswerTooLong {
        /// Tokens in the prompt.
        prompt: usize,
        /// Tokens asked for.
        gen_length: usize,
        /// Tokens in the context.
        context: usize,
    },
    /// The decoder was not given one candidate for each row that it asked about.
    #[error("the decoder asked for {asked} candidates and was given {given}")]
    CandidateCount {
        /// Rows asked about.
        asked: usize,
        /// Candidates given.
        given: usize,
    },
    /// A candidate is the mask token or a token that its rule banned.
    #[error("token {token} was picked at position {position}, where it is banned")]
    BannedCandidate {
        /// The position in the sequence.
        position: usize,
        /// The token picked.
        token: u32,
    },
    /// A confidence is NaN or infinite.
    #[error("the network's output at position {position} is not finite")]
    NotFinite {
        /// The position in the sequence.
        position: usize,
    },
    /// The decoder was told something after it had finished.
    #[error("the generation has already finished")]
    Finished,
}

impl Error {
    pub(crate) fn out_of_range(option: &'static str, value: impl ToString, range: impl ToString) -> Self {
        Self::OutOfRange { option, value: value.to_string(), range: range.to_string() }
    }
}
