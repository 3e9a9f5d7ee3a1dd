#![doc = include_str!("../README.md")]

mod builder;
mod device;
mod error;
mod generate;
mod job;
mod model;
mod placing;
mod request;
mod scheduler;
mod stream;
mod text;

pub use builder::Builder;
pub use device::Device;
pub use error::{Error, Result};
pub use job::Job;
pub use model::Model;
pub use request::{Prompt, Request};
pub use scheduler::{Load, Scheduler};
pub use stream::{Answer, Stream, Update};

pub use neap_denoise::{
    Candidate, DEFAULT_BLOCK_LENGTH, DEFAULT_GEN_LENGTH, DecoderKind, Draft, FinishReason, Options, Preset, Slot,
};
pub use neap_engine::{
    Change, ExpertUse, Limits, Logits, LogitsRequest, Logprob, Memory, Prefilled, Stats, StepStats, Trace,
};
pub use neap_ir::{Choice, Heads, Limit, OpProfile, Precision, TapData};
pub use neap_llada2::{
    Bytes, Checkpoint, Config, EXPERTS_TAP, LAYER_INPUT_TAP, Mix, Moe, Progress, QuantizeOptions, Release, Rope, Size,
    SpecialTokens, Summary, TokenIds, Yarn, quantize,
};
pub use neap_quant::{DType, HostTensor};
pub use neap_text::{ChatOptions, ChatTemplate, Message, Tokenizer, ToolCall};

#[cfg(feature = "hub")]
pub use neap_hub as hub;

/// The machine's GPUs, in the order that [`Device::NumberedGpu`] counts them.
#[cfg(feature = "wgpu")]
pub mod gpu {
    pub use neap_wgpu::{Adapter, AdapterKind, FastPaths, Memory, adapters};
}

/// Where routed experts live: on the GPU, in RAM or in the model's file.
pub mod offload {
    pub use neap_experts::{Counters, DeviceMemory, ExpertStore, Machine, Options, Plan, Policy, Residency, Tier};
}

/// The errors of the crates underneath, for matching on what an [`Error`] wraps.
pub mod errors {
    pub use neap_denoise::Error as DecoderError;
    pub use neap_engine::Error as EngineError;
    pub use neap_experts::Error as OffloadError;
    pub use neap_ir::Error as BackendError;
    pub use neap_llada2::Error as CheckpointError;
    pub use neap_text::Error as TextError;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryGuide;
