use crate::{Batch, Heads, Op, PAGE_SLOTS, Rotary};

/// The output of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) usize);

impl Value {
    /// An index below [`Graph::value_count`], for a backend's own tables.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Which rows of a batch a value has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    /// One for each token.
    All,
    /// One for each of [`Batch::scored`].
    Scored,
}

/// What a value's elements are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// f32 activations.
    Floats,
    /// [`Choice`](crate::Choice)s among this many experts, in order of index.
    Routing(usize),
}

/// The shape of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// Its rows.
    pub rows: Rows,
    /// The elements in each row.
    pub cols: usize,
    /// What they are.
    pub kind: Kind,
}

/// An op and the value that it makes.
#[derive(Debug, Clone)]
pub struct Node {
    /// The op.
    pub op: Op,
    /// Absent for [`Op::StoreKv`] and [`Op::Head`].
    pub output: Option<Value>,
}

/// A value that is read back when a batch [asks](Batch::read_taps).
#[derive(Debug, Clone)]
pub struct Tap {
    /// The model's name for it.
    pub name: String,
    /// The value.
    pub value: Value,
}

/// The shape of the KV cache that a graph uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheShape {
    /// The number of layers.
    pub layers: usize,
    /// The heads of every layer.
    pub heads: Heads,
}

impl CacheShape {
    /// The keys and values of one page, over all layers.
    pub fn page_elements(self) -> usize {
        self.layers * 2 * self.heads.kv * self.heads.size * PAGE_SLOTS
    }
}

/// A checked, fused list of ops, in the order that they run.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) shapes: Vec<Shape>,
    pub(crate) taps: Vec<Tap>,
    pub(crate) rotary: Option<Rotary>,
    pub(crate) cache: Option<CacheShape>,
}

impl Graph {
    /// All nodes.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes that `batch` needs. One that reads nothing back ends with the last write to the cache.
    pub fn nodes_for(&self, batch: &Batch) -> &[Node] {
        if batch.read_taps || !batch.scored.is_empty() {
            return &self.nodes;
        }
        let last_store = self.nodes.iter().rposition(|node| matches!(node.op, Op::StoreKv { .. }));
        &self.nodes[..last_store.map_or(0, |index| index + 1)]
    }

    /// The shape of `value`, which must be this graph's.
    pub fn shape(&self, value: Value) -> Shape {
        self.shapes[value.0]
    }

    /// A bound on [`Value::index`].
    pub fn value_count(&self) -> usize {
        self.shapes.len()
    }

    /// The taps, in the order of [`Output::taps`](crate::Output::taps).
    pub fn taps(&self) -> &[Tap] {
        &self.taps
    }

    /// The rotation that every [`Op::Rope`] applies.
    pub fn rotary(&self) -> Option<&Rotary> {
        self.rotary.as_ref()
    }

    /// The KV cache's shape, if there is attention.
    pub fn cache(&self) -> Option<CacheShape> {
        self.cache
    }

    /// The number of logits in a row, if there is a head.
    pub fn logit_count(&self) -> Option<usize> {
        match &self.nodes.last()?.op {
            Op::Head { weight, .. } => Some(weight.rows()),
            _ => None,
        }
    }

    /// Whether any matrix has a quantised type.
    pub fn is_quantised(&self) -> bool {
        self.nodes.iter().flat_map(|node| node.op.matrices()).any(|matrix| matrix.dtype().is_quantised())
    }
}
