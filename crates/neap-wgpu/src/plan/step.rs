//! What a graph is lowered to.

use std::ops::Range;
use std::sync::Arc;

use neap_ir::Rows;

use crate::adapter::IMMEDIATE_BYTES;
use crate::context::Pipeline;

/// A buffer that a kernel binds.
#[derive(Debug, Clone)]
pub enum Binding {
    /// Weights and other constants.
    Fixed(wgpu::Buffer),
    /// One of [`Plan::scratch`](super::Plan::scratch).
    Scratch(usize),
    /// One layer of the KV cache.
    Cache(usize),
    /// Logits can pass the binding limit, so they have several buffers, and the step runs once for each.
    Logits,
}

/// What the size of a scratch buffer follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Per {
    Row(Rows),
    Pick,
    TableWord,
}

/// A buffer that grows with the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scratch {
    pub what: &'static str,
    pub per: Per,
    pub bytes_each: usize,
    pub extra_bytes: usize,
}

/// The rows of a batch, or its scored ones. Offsets are in words of the tables.
#[derive(Debug, Clone, Copy, Default)]
pub struct RowSet {
    pub count: usize,
    pub records: usize,
    pub attention_tiles: usize,
    pub attention_tile_count: usize,
    /// The most slots that a row sees, their sum over rows, and the sum over sequences of the most.
    pub longest: usize,
    pub visible: usize,
    pub cached: usize,
}

/// The sizes of one pass, and where its tables are.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    pub all: RowSet,
    pub scored: RowSet,
    pub scored_list: usize,
    pub picks: usize,
    pub pick_records: usize,
    pub table_words: usize,
    /// The scored rows in the buffer that [`Binding::Logits`] now means.
    pub logit_rows: Range<usize>,
}

impl Extent {
    pub fn of(&self, rows: Rows) -> RowSet {
        match rows {
            Rows::All => self.all,
            Rows::Scored => self.scored,
        }
    }
}

/// What a dispatch must read and multiply, for profiles.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    pub bytes: usize,
    pub float_macs: usize,
    pub integer_macs: usize,
    /// Bytes for each expert that the last grouping found in use.
    pub bytes_per_expert: usize,
}

/// One dispatch: its kernel's `Params`, of which the first is the number of workgroups.
#[derive(Debug, Clone, Copy)]
pub struct Launch {
    pub params: [u32; IMMEDIATE_BYTES as usize / 4],
    pub cost: Cost,
}

impl Launch {
    pub fn new(groups: usize, rest: &[usize]) -> Self {
        let mut params = [0; _];
        params.iter_mut().zip([groups].iter().chain(rest)).for_each(|(param, &value)| *param = value as u32);
        Self { params, cost: Cost::default() }
    }

    pub fn costing(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }
}

/// A float among a launch's parameters.
pub fn float(value: f32) -> usize {
    value.to_bits() as usize
}

pub struct Step {
    /// Its line in profiles.
    pub name: &'static str,
    pub pipeline: Arc<Pipeline>,
    pub bindings: Vec<Binding>,
    pub launch: Box<dyn Fn(&Extent) -> Launch + Send>,
}

impl Step {
    pub fn binding(&self, name: &str) -> Option<&Binding> {
        self.pipeline.bindings.iter().position(|other| other == name).map(|index| &self.bindings[index])
    }

    pub fn binds_logits(&self) -> bool {
        self.bindings.iter().any(|binding| matches!(binding, Binding::Logits))
    }
}
