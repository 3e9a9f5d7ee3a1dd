//! The seam between backends and whatever decides where routed experts live. A backend knows neither the pool's
//! policy nor the other backend.

use std::time::Duration;

use crate::{Choice, Mlp, Result};

/// A row, and one of the experts that it chose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pair {
    /// The row of the input.
    pub row: u32,
    /// The expert's index.
    pub expert: u32,
    /// The row of the outputs that takes the expert's unweighted result.
    pub output: u32,
}

/// One layer's routing in one pass.
#[derive(Debug, Clone, Copy)]
pub struct LayerRouting<'a> {
    /// Its [`Routed::layer`](crate::Routed::layer).
    pub layer: usize,
    /// Each row's choices.
    pub choices: &'a [Choice],
    /// The choices in a row.
    pub top_k: usize,
}

/// Where a layer's experts run in one pass. A chosen expert that has a slot in neither list runs on the host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Split {
    /// For each expert, its device slot if it is chosen and there now.
    pub ready: Vec<Option<u32>>,
    /// For each expert, the slot that it will be in after [`ExpertPool::await_copies`].
    pub arriving: Vec<Option<u32>>,
}

/// The device slots that some layers share. Their experts have one shape and one set of types.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlotClass {
    /// The layers.
    pub layers: Vec<usize>,
    /// The slots, numbered from 0.
    pub slots: usize,
}

/// What a backend measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's comment defines its fields")]
pub enum Measured {
    /// The host ran a layer's experts from the graph's own matrices.
    HostCompute(Duration),
    /// The device ran its share of all of a pass's experts.
    DeviceCompute(Duration),
    /// The device ran so many of a layer's experts and pairs, whose routing the pool didn't
    /// [want](ExpertPool::wants_routing).
    DeviceExperts { experts: usize, pairs: usize },
    /// Rows went to the host's experts.
    RowsToHost { bytes: usize, time: Duration },
    /// Their outputs came back.
    RowsToDevice { bytes: usize, time: Duration },
}

/// Computes some of a layer's pairs. Their experts are indices into the list that comes with them.
pub type Wave<'a> = dyn FnMut(&[Mlp], &[Pair]) + 'a;

/// Owns a graph's routed experts while it runs. One program uses it, a layer at a time.
pub trait ExpertPool: Send + Sync + std::fmt::Debug {
    /// Whether all experts stay where the graph's other weights are, so that a backend only has to
    /// [`observe`](Self::observe).
    fn is_whole(&self) -> bool;

    /// Whether it wants times that cost something to take.
    fn collects_times(&self) -> bool;

    /// Whether a device that holds every expert has to read the routing back for [`observe`](Self::observe). If not,
    /// it reports [`Measured::DeviceExperts`].
    fn wants_routing(&self) -> bool;

    /// The slots that a device must allocate.
    fn slot_classes(&self) -> Vec<SlotClass>;

    /// Takes the means to fill those slots, and loads the first residents.
    fn attach(&self, loader: Box<dyn SlotLoader>) -> Result<()>;

    /// Notes the routing of a layer that isn't split between a device and the host.
    fn observe(&self, routing: LayerRouting<'_>);

    /// Decides where a layer's experts run, and starts any copies. The slots that it names keep their contents until
    /// the next call or the end of the pass.
    fn split(&self, routing: LayerRouting<'_>) -> Result<Split>;

    /// Waits for the last split's arriving experts.
    fn await_copies(&self) -> Result<()>;

    /// Hands each of `pairs` to `wave` once. The first wave has the experts that are in memory, and may be empty; the
    /// others follow as their reads land. `wave` must keep no clone of an expert.
    fn supply(&self, layer: usize, pairs: &[Pair], wave: &mut Wave<'_>) -> Result<()>;

    /// Notes a cost.
    fn record(&self, measured: Measured);
}

/// Fills a device's slots, from a thread of the pool's.
pub trait SlotLoader: Send {
    /// Copies `expert` into a slot of a [class](ExpertPool::slot_classes), and returns when it is there.
    fn load(&mut self, class: usize, slot: usize, expert: &Mlp) -> Result<()>;
}

/// The host's kernels, for the experts that a device doesn't hold.
pub trait HostKernels: Send + Sync {
    /// Writes each pair's row of `outputs`. Rows of both have the experts' input size.
    fn compute(&self, experts: &[Mlp], pairs: &[Pair], input: &[f32], outputs: &mut [f32]);
}
