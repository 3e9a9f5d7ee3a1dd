use std::time::Duration;

use neap_quant::DType;

use crate::{Batch, Choice, Graph, Pick, Picked, Result};

/// How much rounding a backend may add to the weights' own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Precision {
    /// Quantised matrices may take 8-bit activations, and a graph that has any keeps its cache in 16 bits.
    #[default]
    Fast,
    /// f32 activations and cache throughout.
    Exact,
}

impl Precision {
    /// How many of a `dtype` matrix's inputs share one step when they are rounded to 8 bits, if they are. Every backend
    /// follows this, so that moving an expert doesn't change its arithmetic. A K type's own scales are integers, so with
    /// one step its whole block adds up in integers.
    pub const fn input_block(self, dtype: DType) -> Option<usize> {
        match (self, dtype) {
            (Self::Exact, _) | (_, DType::F32 | DType::F16 | DType::BF16) => None,
            (_, DType::Q2K | DType::Q3K | DType::Q4K | DType::Q5K | DType::Q6K) => Some(256),
            (_, DType::Q8_0 | DType::Q4_0 | DType::Q5_0 | DType::IQ4XS) => Some(32),
        }
    }

    /// The element type of `graph`'s KV cache.
    pub fn cache_type(self, graph: &Graph) -> DType {
        if self == Self::Fast && graph.is_quantised() { DType::F16 } else { DType::F32 }
    }
}

/// How to compile a graph.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CompileOptions {
    /// The arithmetic.
    pub precision: Precision,
    /// Whether each op is timed, for [`Program::take_profile`].
    pub profile: bool,
}

/// A device that runs graphs.
pub trait Backend: Send + Sync {
    /// The device in words, such as `CPU (AVX2, 8 threads)`.
    fn description(&self) -> String;

    /// Prepares `graph` to run, with a cache of no pages.
    fn compile(&self, graph: &Graph, options: CompileOptions) -> Result<Box<dyn Program>>;
}

/// A compiled graph, with the storage for its KV cache. The caller decides what each page holds.
///
/// Working memory grows to fit the largest batch so far, so a step like an earlier one allocates nothing. After an
/// error the program stays usable, unless its device is lost.
pub trait Program: Send {
    /// Grows the cache to at least `count` pages, keeping its contents.
    fn reserve_pages(&mut self, count: usize) -> Result<()>;

    /// Copies every layer of one page over another.
    fn copy_page(&mut self, from: u32, to: u32) -> Result<()>;

    /// [Checks](Batch::check) `batch` and starts a pass over it. A backend that shares the caller's processor may
    /// finish the pass before it returns.
    fn submit(&mut self, batch: &Batch) -> Result<()>;

    /// Waits for the pass that was submitted last.
    fn wait(&mut self) -> Result<&Output>;

    /// Picks again from the last pass's logits. Each pick comes with an index into that batch's
    /// [`scored`](Batch::scored), and the results are in the same order.
    fn repick(&mut self, picks: &[(u32, Pick)]) -> Result<&[Picked]>;

    /// The memory that it holds beside the weights.
    fn memory(&self) -> MemoryUse;

    /// What each kind of op has cost since the last call. It is empty without [`CompileOptions::profile`].
    fn take_profile(&mut self) -> Vec<OpProfile>;

    /// Submits and waits.
    fn run(&mut self, batch: &Batch) -> Result<&Output> {
        self.submit(batch)?;
        self.wait()
    }
}

/// What a pass returns. Whatever the batch didn't ask for is empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Output {
    /// One for each of [`Batch::picks`].
    pub picked: Vec<Picked>,
    /// Each scored row's logits.
    pub logits: Vec<f32>,
    /// One for each of [`Graph::taps`].
    pub taps: Vec<TapData>,
}

/// The rows of a tapped value.
#[derive(Debug, Clone, PartialEq)]
pub enum TapData {
    /// Activations.
    Floats(Vec<f32>),
    /// Each row's experts, in order of index.
    Routing(Vec<Choice>),
}

/// Bytes that a program has allocated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MemoryUse {
    /// For the KV cache.
    pub cache: usize,
    /// For activations and working space.
    pub scratch: usize,
}

/// The cost of all runs of one kind of op.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OpProfile {
    /// The op's [name](crate::Op::name), or a kernel's.
    pub name: &'static str,
    /// How often it ran.
    pub calls: u64,
    /// How long that took.
    pub time: Duration,
    /// The bytes of weights and cache that it had to read.
    pub bytes: u64,
    /// Its multiply-adds in floating point.
    pub float_macs: u64,
    /// Its multiply-adds in 8-bit integers.
    pub integer_macs: u64,
}
