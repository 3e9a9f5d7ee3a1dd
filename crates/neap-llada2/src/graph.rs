//! The network as a graph.

use neap_ir::{Graph, GraphBuilder, HeadNorms, Limit, Mlp, Rotary, Router, Value};
use neap_quant::HostTensor;

use crate::tensors::{Matrix, Role};
use crate::{Checkpoint, Format, Moe, Result};

/// Starts the name of the tap on each layer's input, which ends in the layer's index: `layer_input.0`.
pub const LAYER_INPUT_TAP: &str = "layer_input.";
/// Starts the name of the tap on each routed layer's choices, which ends in the layer's index: `experts.1`.
/// In the last layer, routing by groups covers only the scored rows.
pub const EXPERTS_TAP: &str = "experts.";

impl Checkpoint {
    /// The graph of the first `layers` layers (`None` for all) and the head. Only their tensors need exist.
    /// Matrices stay views into the files, and only norms and biases are read.
    pub fn graph(&self, layers: Option<usize>) -> Result<Graph> {
        let (config, layers) = (self.config(), self.layer_count(layers)?);
        let rotary = config.rope.rotary();
        let mut graph = GraphBuilder::new();
        let mut x = graph.embed(self.tensor(Role::Embedding, 0)?)?;
        for index in 0..layers {
            graph.tap(format!("{LAYER_INPUT_TAP}{index}"), x)?;
            let mut layer = Layer { checkpoint: self, graph: &mut graph, index };
            // Once the last layer's keys and values are stored, only the scored rows matter, unless a block's rows
            // choose their experts together.
            let last = index + 1 == layers;
            let by_block = config.moe_at(index).is_some_and(|moe| matches!(moe.limit, Limit::Block { .. }));
            x = layer.attention(x, &rotary, last && !by_block)?;
            x = layer.feed_forward(x)?;
            if last && by_block {
                x = graph.select(x)?;
            }
        }
        let x = graph.norm(x, self.tensor(Role::FinalNorm, 0)?.to_f32(), config.norm_eps)?;
        graph.head(x, self.tensor(if config.tied_embeddings { Role::Embedding } else { Role::Head }, 0)?)?;
        Ok(graph.finish()?)
    }

    fn tensor(&self, role: Role, layer: usize) -> Result<HostTensor> {
        Ok(self.parts(role, layer)?[0].tensor().clone())
    }
}

struct Layer<'a> {
    checkpoint: &'a Checkpoint,
    graph: &'a mut GraphBuilder,
    index: usize,
}

impl Layer<'_> {
    fn attention(&mut self, mut x: Value, rotary: &Rotary, scored_only: bool) -> Result<Value> {
        let config = self.checkpoint.config();
        let normed = self.norm(x, Role::AttentionNorm)?;
        let qkv = self.linear(normed, Role::Qkv, config.qkv_bias.then_some(Role::QkvBias))?;
        let norms = config.qk_norm.then(|| {
            let (query, key) = (self.vector(Role::QueryNorm)?, self.vector(Role::KeyNorm)?);
            Result::<_>::Ok(HeadNorms { query, key, eps: config.norm_eps })
        });
        let mut qkv = self.graph.rope(qkv, config.heads, norms.transpose()?, rotary)?;
        let cache = self.graph.store_kv(qkv, config.heads)?;
        if scored_only {
            (x, qkv) = (self.graph.select(x)?, self.graph.select(qkv)?);
        }
        let attended = self.graph.attention(qkv, cache)?;
        let output = self.linear(attended, Role::Output, config.output_bias.then_some(Role::OutputBias))?;
        Ok(self.graph.add(x, output)?)
    }

    fn feed_forward(&mut self, x: Value) -> Result<Value> {
        let normed = self.norm(x, Role::FeedForwardNorm)?;
        let output = match self.checkpoint.config().moe_at(self.index) {
            Some(moe) => self.routed(normed, moe)?,
            None => self.graph.mlp(normed, self.mlp(Role::Dense)?)?,
        };
        Ok(self.graph.add(x, output)?)
    }

    fn routed(&mut self, input: Value, moe: &Moe) -> Result<Value> {
        let gate = self.matrix(Role::Router)?;
        let bias = if moe.bias { self.vector(Role::RouterBias)? } else { vec![0.0; moe.experts] };
        let router = Router { bias, top_k: moe.top_k, limit: moe.limit, normalise: true, scale: moe.scale };
        let routing = self.graph.route(input, gate, router)?;
        self.graph.tap(format!("{EXPERTS_TAP}{}", self.index), routing)?;

        let (gates, ups, downs) = (self.experts(Matrix::Gate)?, self.experts(Matrix::Up)?, self.experts(Matrix::Down)?);
        let experts = gates.into_iter().zip(ups).zip(downs).map(|((gate, up), down)| Mlp { gate, up, down }).collect();
        let shared = (moe.shared_width > 0).then(|| self.mlp(Role::Shared)).transpose()?;
        Ok(self.graph.experts(input, routing, experts, shared)?)
    }

    /// One matrix of every expert.
    fn experts(&self, matrix: Matrix) -> Result<Vec<HostTensor>> {
        let parts = self.checkpoint.parts(Role::Experts(matrix), self.index)?;
        Ok(if self.checkpoint.format() == Format::Safetensors {
            parts.iter().map(|part| part.tensor().clone()).collect()
        } else {
            (0..).map_while(|expert| parts[0].tensor().index(expert).ok()).collect()
        })
    }

    fn mlp(&self, role: fn(Matrix) -> Role) -> Result<Mlp> {
        let matrix = |matrix| self.matrix(role(matrix));
        Ok(Mlp { gate: matrix(Matrix::Gate)?, up: matrix(Matrix::Up)?, down: matrix(Matrix::Down)? })
    }

    fn norm(&mut self, input: Value, weight: Role) -> Result<Value> {
        Ok(self.graph.norm(input, self.vector(weight)?, self.checkpoint.config().norm_eps)?)
    }

    fn linear(&mut self, input: Value, weight: Role, bias: Option<Role>) -> Result<Value> {
        let (weight, bias) = (self.matrix(weight)?, bias.map(|bias| self.vector(bias)).transpose()?);
        Ok(self.graph.linear(input, weight, bias)?)
    }

    fn matrix(&self, role: Role) -> Result<HostTensor> {
        self.checkpoint.tensor(role, self.index)
    }

    fn vector(&self, role: Role) -> Result<Vec<f32>> {
        Ok(self.matrix(role)?.to_f32())
    }
}
