//! Runs a graph's nodes in order, over the buffers that the plan gives their values.

use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use neap_ir::{
    Batch, BufferPlan, Choice, ExpertPool, Graph, Kind, Node, Op, OpProfile, Output, Pick, Result, TapData, Value,
};

use crate::buffer::Buffer;
use crate::cache::Cache;
use crate::ops::attention::{Attention, Share};
use crate::ops::feed_forward::{self, FeedForward};
use crate::ops::head::{self, Head};
use crate::ops::linear::{Linear, Products};
use crate::ops::pooled;
use crate::ops::route::{self, Route};
use crate::ops::rowwise::{self, Rope, Turns};
use crate::workspace::Context;

/// The memory behind a value, of which its kind uses one field.
#[derive(Default)]
struct Slot {
    floats: Buffer,
    choices: Vec<Choice>,
}

/// Everything that a pass reads and writes, but for the threads' own space.
pub(crate) struct State {
    pub(crate) graph: Graph,
    pub(crate) cache: Cache,
    pub(crate) output: Output,
    pub(crate) profile: Option<Vec<OpProfile>>,
    pub(crate) experts: Option<Arc<dyn ExpertPool>>,
    plan: BufferPlan,
    slots: Vec<Slot>,
    turns: Turns,
    products: Products,
    shares: Vec<Share>,
    route: route::Space,
    feed_forward: feed_forward::Space,
    pooled: pooled::Space,
    head: head::Space,
    repicked: Buffer,
}

impl State {
    pub(crate) fn new(graph: Graph, cache: Cache, profile: bool) -> Self {
        let plan = BufferPlan::new(&graph);
        Self {
            slots: plan.buffers().iter().map(|_| Slot::default()).collect(),
            graph,
            cache,
            plan,
            output: Output::default(),
            profile: profile.then(Vec::new),
            turns: Turns::default(),
            products: Products::default(),
            shares: Vec::new(),
            route: route::Space::default(),
            feed_forward: feed_forward::Space::default(),
            experts: None,
            pooled: pooled::Space::default(),
            head: head::Space::default(),
            repicked: Buffer::default(),
        }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        let buffers = self.slots.iter().map(|slot| &slot.floats).chain([&self.route.scores, &self.repicked]);
        let spaces = self.products.inputs.bytes() + self.feed_forward.bytes() + self.pooled.bytes() + self.head.bytes();
        buffers.map(Buffer::bytes).sum::<usize>() + spaces + self.output.logits.capacity() * size_of::<f32>()
    }

    /// `batch` has been checked.
    pub(crate) fn run(&mut self, context: &Context<'_>, batch: &Batch) -> Result<()> {
        self.output.picked.clear();
        // Logits can take gigabytes, so their memory isn't kept for a pass that reads none.
        self.output.logits.clear();
        if !batch.read_logits {
            self.output.logits.shrink_to_fit();
        }
        self.output.taps.clear();
        if batch.read_taps {
            self.output.taps.resize(self.graph.taps().len(), TapData::Floats(Vec::new()));
        }
        if let Some(rotary) = self.graph.rotary() {
            self.turns.fill(rotary, &batch.positions);
        }
        for index in 0..self.graph.nodes_for(batch).len() {
            let start = Instant::now();
            self.run_node(context, batch, index)?;
            let (node, cost) = (&self.graph.nodes()[index], context.cost.take());
            if let Some(profile) = &mut self.profile {
                cost.record(profile, node.op.name(), start.elapsed());
            }
            for (tap, data) in self.graph.taps().iter().zip(&mut self.output.taps) {
                if Some(tap.value) == node.output {
                    let slot = &self.slots[self.plan.buffer_of(tap.value)];
                    *data = match self.graph.shape(tap.value).kind {
                        Kind::Floats => TapData::Floats(slot.floats.get().to_vec()),
                        Kind::Routing(_) => TapData::Routing(slot.choices.clone()),
                    };
                }
            }
        }
        Ok(())
    }

    /// Runs the head again on some of the last pass's `rows`, which no later op has overwritten.
    pub(crate) fn repick(
        &mut self,
        context: &Context<'_>,
        rows: &[u32],
        picks: &[Pick],
        picked: &mut Vec<neap_ir::Picked>,
    ) {
        let Some(Node { op: Op::Head { input, weight }, .. }) = self.graph.nodes().last() else { return };
        let selected = self.repicked.resize(rows.len() * weight.cols());
        rowwise::select(self.slots[self.plan.buffer_of(*input)].floats.get(), weight.cols(), rows, selected);
        Head { weight, picks, logits: None }.run(context, (&mut self.products, &mut self.head), selected, picked);
    }

    fn run_node(&mut self, context: &Context<'_>, batch: &Batch, index: usize) -> Result<()> {
        let Self { graph, cache, output, plan, slots, turns, products, .. } = self;
        let node = &graph.nodes()[index];
        let mut slot = node.output.map(|value| take(&mut slots[plan.buffer_of(value)])).unwrap_or_default();
        let shape = graph.shape(node.output.or(node.op.inputs().next()).expect("an op reads or makes a value"));
        let (rows, len) = (shape.rows, batch.row_count(shape.rows) * shape.cols);
        let routes = matches!(shape.kind, Kind::Routing(_));
        let out = slot.floats.resize(if routes || node.output.is_none() { 0 } else { len });
        slot.choices.resize(if routes { len } else { 0 }, Choice::default());

        let floats = |value: &Value| slots[plan.buffer_of(*value)].floats.get::<f32>();
        match &node.op {
            _ if len == 0 => {}
            Op::Embed { table } => rowwise::embed(context, table, &batch.tokens, out),
            Op::Norm { input, weight, eps } => rowwise::norm(context, floats(input), weight, *eps, out),
            Op::Linear { input, weight, bias, residual } => {
                let (bias, residual) = (bias.as_deref(), residual.as_ref().map(floats));
                Linear { weight, bias, residual, precision: context.precision }.run(
                    context,
                    products,
                    floats(input),
                    out,
                );
            }
            Op::Rope { input, heads, norms } => {
                Rope { heads: *heads, norms: norms.as_ref(), turns }.run(context, batch, rows, floats(input), out);
            }
            Op::StoreKv { input, layer, .. } => cache.store(batch, *layer, floats(input)),
            Op::Attention { input, heads, layer } => {
                let attention = Attention { batch, rows, heads: *heads, cache, layer: *layer };
                attention.run(context, &mut self.shares, floats(input), out);
            }
            Op::Route { input, gate, router } => {
                let spaces = (products, &mut self.route);
                Route { gate, router, batch, rows }.run(context, spaces, floats(input), &mut slot.choices);
            }
            Op::FeedForward { input, routed, shared, residual } => {
                let feed_forward = FeedForward {
                    experts: routed.as_ref().map_or(&[], |routed| &routed.experts),
                    choices: routed.as_ref().map_or(&[], |routed| &slots[plan.buffer_of(routed.routing)].choices),
                    shared: shared.as_ref(),
                    residual: residual.as_ref().map(floats),
                    hidden: shape.cols,
                };
                match self.experts.as_deref().zip(routed.as_ref().map(|routed| routed.layer)) {
                    Some(layer) => {
                        let spaces = (products, &mut self.feed_forward, &mut self.pooled);
                        feed_forward.run_pooled(context, layer, spaces, floats(input), out)?;
                    }
                    None => feed_forward.run(context, (products, &mut self.feed_forward), floats(input), out),
                }
            }
            Op::Add { left, right } => rowwise::add(floats(left), floats(right), out),
            Op::Select { input } => rowwise::select(floats(input), shape.cols, &batch.scored, out),
            Op::Head { input, weight } => {
                let head =
                    Head { weight, picks: &batch.picks, logits: batch.read_logits.then_some(&mut output.logits) };
                head.run(context, (products, &mut self.head), floats(input), &mut output.picked);
            }
        }
        if let Some(value) = node.output {
            slots[plan.buffer_of(value)] = slot;
        }
        Ok(())
    }
}
