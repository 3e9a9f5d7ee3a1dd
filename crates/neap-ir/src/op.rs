use std::sync::Arc;

use neap_quant::HostTensor;

use crate::{Router, Value};

/// One step of a network. A matrix is `[outputs, inputs]`, and multiplies each row of its input.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "each variant's comment defines its fields")]
pub enum Op {
    /// The row of `table` for each row's token.
    Embed { table: HostTensor },
    /// `input / sqrt(mean(input²) + eps) * weight`.
    Norm { input: Value, weight: Vec<f32>, eps: f32 },
    /// `weight · input + bias + residual`.
    Linear { input: Value, weight: HostTensor, bias: Option<Vec<f32>>, residual: Option<Value> },
    /// Normalises each query and key head of `input` if there are `norms`, then rotates it by the graph's [`Rotary`]
    /// at the row's position. Value heads pass through.
    Rope { input: Value, heads: Heads, norms: Option<HeadNorms> },
    /// Writes each row's key and value heads to its slot in `layer` of the cache. It has no output.
    StoreKv { input: Value, heads: Heads, layer: usize },
    /// Grouped-query attention, scaled by `heads.size^-0.5`, of the query heads of `input` over the first
    /// [`visible`](crate::Batch::visible) slots of the row's sequence in `layer` of the cache.
    Attention { input: Value, heads: Heads, layer: usize },
    /// Chooses experts by `router` from the logits `gate · input`, always with f32 activations.
    Route { input: Value, gate: HostTensor, router: Router },
    /// The chosen experts' outputs times their weights, summed in order of index, `+ shared(input) + residual`.
    FeedForward { input: Value, routed: Option<Routed>, shared: Option<Mlp>, residual: Option<Value> },
    /// `left + right`.
    Add { left: Value, right: Value },
    /// The [`scored`](crate::Batch::scored) rows of `input`.
    Select { input: Value },
    /// The logits `weight · input`, from which tokens are [picked](crate::Pick). It is the last op and has no output
    /// value: logits leave the backend only when a batch asks for them.
    Head { input: Value, weight: HostTensor },
}

impl Op {
    /// A short name, for errors and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Norm { .. } => "norm",
            Self::Linear { .. } => "linear",
            Self::Rope { .. } => "rope",
            Self::StoreKv { .. } => "store-kv",
            Self::Attention { .. } => "attention",
            Self::Route { .. } => "route",
            Self::FeedForward { routed: Some(_), .. } => "experts",
            Self::FeedForward { routed: None, .. } => "mlp",
            Self::Add { .. } => "add",
            Self::Select { .. } => "select",
            Self::Head { .. } => "head",
        }
    }

    /// The values that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = Value> + use<> {
        let inputs = match *self {
            Self::Embed { .. } => [None; 3],
            Self::Norm { input, .. }
            | Self::Rope { input, .. }
            | Self::StoreKv { input, .. }
            | Self::Attention { input, .. }
            | Self::Route { input, .. }
            | Self::Select { input }
            | Self::Head { input, .. } => [Some(input), None, None],
            Self::Linear { input, residual, .. } => [Some(input), residual, None],
            Self::FeedForward { input, ref routed, residual, .. } => {
                [Some(input), residual, routed.as_ref().map(|routed| routed.routing)]
            }
            Self::Add { left, right } => [Some(left), Some(right), None],
        };
        inputs.into_iter().flatten()
    }

    /// Its matrices, routed experts' included.
    pub fn matrices(&self) -> impl Iterator<Item = &HostTensor> {
        let (single, routed, shared) = match self {
            Self::Embed { table: weight }
            | Self::Linear { weight, .. }
            | Self::Route { gate: weight, .. }
            | Self::Head { weight, .. } => (Some(weight), None, None),
            Self::FeedForward { routed, shared, .. } => (None, routed.as_ref(), shared.as_ref()),
            _ => (None, None, None),
        };
        let mlps = routed.into_iter().flat_map(|routed| routed.experts.iter()).chain(shared);
        single.into_iter().chain(mlps.flat_map(Mlp::matrices))
    }
}

/// `down · (silu(gate · x) * (up · x))`: a dense feed-forward network, or one expert.
#[derive(Debug, Clone)]
pub struct Mlp {
    /// `[width, hidden]`.
    pub gate: HostTensor,
    /// `[width, hidden]`.
    pub up: HostTensor,
    /// `[hidden, width]`.
    pub down: HostTensor,
}

impl Mlp {
    /// Gate, up and down.
    pub fn matrices(&self) -> [&HostTensor; 3] {
        [&self.gate, &self.up, &self.down]
    }

    /// The size of the inner activation.
    pub fn width(&self) -> usize {
        self.gate.rows()
    }

    /// The bytes of its three matrices.
    pub fn bytes(&self) -> usize {
        self.matrices().iter().map(|matrix| matrix.bytes().len()).sum()
    }
}

/// The routed experts of one layer.
#[derive(Debug, Clone)]
pub struct Routed {
    /// Which of the graph's routed layers this is, from 0.
    pub layer: usize,
    /// The output of an [`Op::Route`].
    pub routing: Value,
    /// The experts. They have one width, and may differ in type.
    pub experts: Arc<[Mlp]>,
}

/// The layout of a fused row: all query heads, then all key heads, then all value heads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads, a multiple of `kv`.
    pub query: usize,
    /// The number of key heads, and of value heads.
    pub kv: usize,
    /// The size of each head.
    pub size: usize,
}

impl Heads {
    /// The width of the fused row.
    pub fn fused_cols(self) -> usize {
        (self.query + 2 * self.kv) * self.size
    }

    /// How many consecutive query heads share a key head.
    pub fn group(self) -> usize {
        self.query / self.kv
    }
}

/// RMS norms applied to each head.
#[derive(Debug, Clone)]
pub struct HeadNorms {
    /// The weight for query heads.
    pub query: Vec<f32>,
    /// The weight for key heads.
    pub key: Vec<f32>,
    /// Added to the mean square.
    pub eps: f32,
}

/// Rotary position embedding. With `n` frequencies, dimension `i < n` of a head pairs with `i + n`.
#[derive(Debug, Clone, PartialEq)]
pub struct Rotary {
    /// Radians per position.
    pub frequencies: Vec<f32>,
    /// Multiplies both cosine and sine: 1, except with YaRN.
    pub amplitude: f32,
}

impl Rotary {
    /// The cosine and sine for each frequency. The angle is rounded to f32, as it was when the models were trained.
    pub fn turns(&self, position: u32) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            [cos * self.amplitude, sin * self.amplitude]
        })
    }
}
