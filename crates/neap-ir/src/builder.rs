use std::sync::Arc;

use neap_quant::HostTensor;

use crate::{
    CacheShape, Error, Graph, HeadNorms, Heads, Kind, Limit, Mlp, Node, Op, Result, Rotary, Routed, Router, Rows,
    Shape, Tap, Value, fuse,
};

/// Builds a [`Graph`] op by op, checking shapes so that backends need not. [`Op`] says what each op computes.
#[derive(Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
    routed_layers: usize,
}

macro_rules! require {
    ($op:expr, $holds:expr, $($reason:tt)+) => {
        if !$holds {
            return Err(Error::Shape { op: $op, reason: format!($($reason)+) });
        }
    };
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an [`Op::Embed`].
    pub fn embed(&mut self, table: HostTensor) -> Result<Value> {
        check_matrix("embed", &table, table.cols())?;
        let shape = Shape { rows: Rows::All, cols: table.cols(), kind: Kind::Floats };
        Ok(self.push(Op::Embed { table }, shape))
    }

    /// Adds an [`Op::Norm`].
    pub fn norm(&mut self, input: Value, weight: Vec<f32>, eps: f32) -> Result<Value> {
        let shape = self.floats("norm", input)?;
        require!("norm", weight.len() == shape.cols, "{} weights for {} columns", weight.len(), shape.cols);
        Ok(self.push(Op::Norm { input, weight, eps }, shape))
    }

    /// Adds an [`Op::Linear`].
    pub fn linear(&mut self, input: Value, weight: HostTensor, bias: Option<Vec<f32>>) -> Result<Value> {
        let shape = self.floats("linear", input)?;
        check_matrix("linear", &weight, shape.cols)?;
        let cols = weight.rows();
        if let Some(bias) = &bias {
            require!("linear", bias.len() == cols, "{} biases for {cols} outputs", bias.len());
        }
        Ok(self.push(Op::Linear { input, weight, bias, residual: None }, Shape { cols, ..shape }))
    }

    /// Adds an [`Op::Rope`]. All of a graph's have the same `rotary`.
    pub fn rope(&mut self, input: Value, heads: Heads, norms: Option<HeadNorms>, rotary: &Rotary) -> Result<Value> {
        let shape = self.fused_heads("rope", input, heads)?;
        let (rotated, size) = (2 * rotary.frequencies.len(), heads.size);
        require!("rope", rotated <= size, "{rotated} rotated dimensions in a head of {size}");
        if let Some(HeadNorms { query, key, .. }) = &norms {
            require!("rope", query.len() == size && key.len() == size, "the norms' sizes are not the heads' {size}");
        }
        let first = self.graph.rotary.get_or_insert_with(|| rotary.clone());
        require!("rope", first == rotary, "a graph has one rotation");
        Ok(self.push(Op::Rope { input, heads, norms }, shape))
    }

    /// Adds an [`Op::StoreKv`] on a new layer of the cache, and returns that layer.
    pub fn store_kv(&mut self, input: Value, heads: Heads) -> Result<usize> {
        let shape = self.fused_heads("store-kv", input, heads)?;
        require!("store-kv", shape.rows == Rows::All, "the cache needs every row");
        let cache = self.graph.cache.get_or_insert(CacheShape { layers: 0, heads });
        require!("store-kv", cache.heads == heads, "{heads:?} differ from the first layer's {:?}", cache.heads);
        let layer = cache.layers;
        cache.layers += 1;
        self.graph.nodes.push(Node { op: Op::StoreKv { input, heads, layer }, output: None });
        Ok(layer)
    }

    /// Adds an [`Op::Attention`] over a `layer` that [`store_kv`](Self::store_kv) returned.
    pub fn attention(&mut self, input: Value, layer: usize) -> Result<Value> {
        let Some(CacheShape { heads, .. }) = self.graph.cache.filter(|cache| layer < cache.layers) else {
            return Err(Error::Shape { op: "attention", reason: format!("nothing was stored in layer {layer}") });
        };
        let shape = self.fused_heads("attention", input, heads)?;
        Ok(self.push(Op::Attention { input, heads, layer }, Shape { cols: heads.query * heads.size, ..shape }))
    }

    /// Adds an [`Op::Route`].
    pub fn route(&mut self, input: Value, gate: HostTensor, router: Router) -> Result<Value> {
        let shape = self.floats("route", input)?;
        check_matrix("route", &gate, shape.cols)?;
        let experts = router.bias.len();
        require!("route", gate.rows() == experts, "{experts} biases for {} experts", gate.rows());
        router.check().map_err(|reason| Error::Shape { op: "route", reason })?;
        let by_block = matches!(router.limit, Limit::Block { .. });
        require!("route", !by_block || shape.rows == Rows::All, "routing by block needs every row");
        let shape = Shape { cols: router.top_k, kind: Kind::Routing(experts), ..shape };
        Ok(self.push(Op::Route { input, gate, router }, shape))
    }

    /// Adds a dense [`Op::FeedForward`].
    pub fn mlp(&mut self, input: Value, mlp: Mlp) -> Result<Value> {
        let shape = self.floats("mlp", input)?;
        check_mlp("mlp", &mlp, shape.cols, mlp.width())?;
        Ok(self.push(Op::FeedForward { input, routed: None, shared: Some(mlp), residual: None }, shape))
    }

    /// Adds an [`Op::FeedForward`] over the `experts` that `routing` chooses, and a `shared` one that every row takes.
    pub fn experts(&mut self, input: Value, routing: Value, experts: Vec<Mlp>, shared: Option<Mlp>) -> Result<Value> {
        let (shape, chosen) = (self.floats("experts", input)?, self.shape("experts", routing)?);
        let fits = chosen.kind == Kind::Routing(experts.len()) && chosen.rows == shape.rows;
        require!("experts", fits, "{chosen:?} doesn't route {shape:?} to {} experts", experts.len());
        experts.iter().try_for_each(|expert| check_mlp("experts", expert, shape.cols, experts[0].width()))?;
        shared.iter().try_for_each(|shared| check_mlp("experts", shared, shape.cols, shared.width()))?;
        let routed = Some(Routed { layer: self.routed_layers, routing, experts: Arc::from(experts) });
        self.routed_layers += 1;
        Ok(self.push(Op::FeedForward { input, routed, shared, residual: None }, shape))
    }

    /// Adds an [`Op::Add`], which is fused into the op that makes `right` where it can be.
    pub fn add(&mut self, left: Value, right: Value) -> Result<Value> {
        let (shape, other) = (self.floats("add", left)?, self.floats("add", right)?);
        require!("add", shape == other, "{shape:?} and {other:?} differ");
        Ok(self.push(Op::Add { left, right }, shape))
    }

    /// Adds an [`Op::Select`].
    pub fn select(&mut self, input: Value) -> Result<Value> {
        let shape = self.floats("select", input)?;
        require!("select", shape.rows == Rows::All, "the rows are already selected");
        Ok(self.push(Op::Select { input }, Shape { rows: Rows::Scored, ..shape }))
    }

    /// Adds the [`Op::Head`], over selected rows.
    pub fn head(&mut self, input: Value, weight: HostTensor) -> Result<()> {
        let shape = self.floats("head", input)?;
        require!("head", shape.rows == Rows::Scored, "the rows must be selected first");
        check_matrix("head", &weight, shape.cols)?;
        self.graph.nodes.push(Node { op: Op::Head { input, weight }, output: None });
        Ok(())
    }

    /// Makes `value` readable. A tap costs nothing in a batch that doesn't read it.
    pub fn tap(&mut self, name: impl Into<String>, value: Value) -> Result<()> {
        self.shape("tap", value)?;
        self.graph.taps.push(Tap { name: name.into(), value });
        Ok(())
    }

    /// Fuses the ops and returns the graph.
    pub fn finish(mut self) -> Result<Graph> {
        let mut before_last = self.graph.nodes.iter().rev().skip(1);
        require!("head", !before_last.any(|node| matches!(node.op, Op::Head { .. })), "it must be the last op");
        fuse::residuals(&mut self.graph);
        Ok(self.graph)
    }

    fn push(&mut self, op: Op, shape: Shape) -> Value {
        let value = Value(self.graph.shapes.len());
        self.graph.shapes.push(shape);
        self.graph.nodes.push(Node { op, output: Some(value) });
        value
    }

    fn shape(&self, op: &'static str, value: Value) -> Result<Shape> {
        require!(op, value.0 < self.graph.shapes.len(), "{value:?} is another graph's");
        Ok(self.graph.shape(value))
    }

    fn floats(&self, op: &'static str, value: Value) -> Result<Shape> {
        let shape = self.shape(op, value)?;
        require!(op, shape.kind == Kind::Floats, "a routing is not an activation");
        Ok(shape)
    }

    fn fused_heads(&self, op: &'static str, value: Value, heads: Heads) -> Result<Shape> {
        let shape = self.floats(op, value)?;
        let sizes_fit = [heads.query, heads.kv, heads.size].iter().all(|size| (1..=shape.cols).contains(size));
        let fits = sizes_fit && heads.query.is_multiple_of(heads.kv) && heads.fused_cols() == shape.cols;
        require!(op, fits, "{heads:?} don't fit {} columns", shape.cols);
        Ok(shape)
    }
}

fn check_matrix(op: &'static str, matrix: &HostTensor, inputs: usize) -> Result<()> {
    let fits = matches!(*matrix.shape(), [rows, cols] if rows > 0 && cols > 0 && cols == inputs);
    require!(op, fits, "a weight of shape {:?} is not a matrix with {inputs} inputs", matrix.shape());
    Ok(())
}

fn check_mlp(op: &'static str, mlp: &Mlp, hidden: usize, width: usize) -> Result<()> {
    let shapes = mlp.matrices().map(HostTensor::shape);
    let fits = width > 0 && shapes == [[width, hidden], [width, hidden], [hidden, width]];
    require!(op, fits, "gate, up and down are {shapes:?}, for {hidden} inputs and a width of {width}");
    Ok(())
}
