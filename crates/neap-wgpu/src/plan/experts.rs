//! Routing, and the feed-forward op.

use std::ops::Range;

use neap_ir::{Limit, Mlp, Result, Routed, Router, Rows};
use neap_quant::HostTensor;

use super::products::{Grouped, Product};
use super::rows::Chosen;
use super::step::float;
use super::{Activations, Binding, GROUPING, Launch, Per, Planner, stride, too_large};
use crate::shaders::{Kernel, MAX_EXPERTS, flags};
use crate::weights::Banks;

/// A routed layer's op in parts, between which the host can do its share. The node's remaining steps sum the outputs.
pub struct RoutedSteps {
    pub node: usize,
    pub layer: usize,
    /// These run the experts that `table` gives slots to, and leave the other choices' outputs as they are.
    pub experts: Range<usize>,
    pub shared: Range<usize>,
    pub table: wgpu::Buffer,
    pub rows: Rows,
    pub cols: usize,
    pub top_k: usize,
    /// Indices into [`Plan::scratch`](super::Plan::scratch).
    pub input: usize,
    pub choices: usize,
    /// It starts with the numbers of tiles and of experts in use.
    pub tiles: usize,
    pub outputs: usize,
}

impl Planner<'_, '_> {
    pub(super) fn route(
        &mut self,
        input: Activations,
        gate: &HostTensor,
        router: &Router,
        choices: Activations,
    ) -> Result<()> {
        let &Router { ref bias, top_k, limit, normalise, scale } = router;
        let experts = bias.len();
        too_large("route", "the number of experts", experts, MAX_EXPERTS)?;
        let logits = self.temporary("routers' logits", input.rows, 1, experts);
        self.dense(gate, &Product { may_round: false, ..Product::new("route", input, logits.binding()) })?;
        let (block_size, span, kept) = match limit {
            Limit::Groups { count, kept } => (0, experts / count, kept),
            Limit::Block { size, capacity } => (size.min(u32::MAX as usize), 1, capacity.min(experts)),
        };
        let normalises = usize::from(normalise && top_k > 1);
        let bindings = [("logits", logits.binding()), ("bias", self.constant(bias)?), ("choices", choices.binding())];
        self.step("route", Kernel::Route, &bindings, move |extent| {
            let rows = extent.of(input.rows);
            Launch::new(
                rows.count,
                &[rows.records, stride(experts), experts, top_k, block_size, span, kept, normalises, float(scale)],
            )
        })
    }

    pub(super) fn feed_forward(
        &mut self,
        input: Activations,
        routed: Option<&Routed>,
        shared: Option<&Mlp>,
        residual: Option<Activations>,
        output: Activations,
    ) -> Result<()> {
        let Some(routed) = routed else {
            let whole = Product {
                addend: residual.map(|value| (value, flags::RESIDUAL)),
                ..Product::new("mlp", input, output.binding())
            };
            return shared.into_iter().try_for_each(|mlp| self.dense_mlp(mlp, &whole));
        };
        let (chosen, mut steps) = self.routed_experts(input, routed)?;
        let mut addends = Vec::new();
        if let Some(shared) = shared {
            let shared_output = self.temporary("a shared expert's outputs", input.rows, 1, input.cols);
            self.dense_mlp(shared, &Product::new("mlp", input, shared_output.binding()))?;
            addends.push(shared_output);
        }
        steps.shared.end = self.plan.steps.len();
        self.plan.routed.push(steps);
        addends.extend(residual);
        self.combine("combine", Some(chosen), &addends, output)
    }

    /// Leaves each choice's unweighted output in row `row * top_k + choice` of a buffer.
    fn routed_experts(&mut self, input: Activations, routed: &Routed) -> Result<(Chosen, RoutedSteps)> {
        let (choices, experts) = (self.floats(routed.routing), routed.experts.len());
        let (layer, slot_of) = match self.pooled {
            Some(layers) => (layers[routed.layer].clone(), vec![0; experts]),
            None => Banks::holding(self.uploader, &routed.experts)?,
        };
        let (table, first_step) = (self.uploader.constant("a table of experts", &slot_of)?, self.plan.steps.len());
        let choices_buffer = choices.buffer;
        let (top_k, per, key) = (choices.cols, Per::Row(input.rows), [input.rows as usize, choices.cols, 0]);
        let tiles = self.scratch("experts' tiles", key, per, 16 * top_k, 16);
        let grouped = Grouped {
            tiles: Binding::Scratch(tiles),
            members: Binding::Scratch(self.scratch("experts' rows", key, per, 4 * top_k, 0)),
            top_k,
            slots: layer.slot_count(),
        };
        let (choices, slot_of) = (("choices", choices.binding()), ("slot_of", Binding::Fixed(table.clone())));
        let bindings =
            [choices.clone(), slot_of, ("tiles", grouped.tiles.clone()), ("members", grouped.members.clone())];
        self.step(GROUPING, Kernel::Group, &bindings, move |extent| {
            Launch::new(input.count(extent).min(1), &[input.count(extent) * top_k, experts])
        })?;

        let outputs = self.temporary("experts' outputs", input.rows, top_k, input.cols);
        let banks: Vec<_> =
            layer.parts().map(|matrices| matrices.into_iter().map(|part| vec![part]).collect()).collect();
        let whole = Product { grouped: Some(grouped), ..Product::new("experts", input, outputs.binding()) };
        self.mlps(&banks, routed.experts[0].width(), &whole)?;
        let end = self.plan.steps.len();
        let steps = RoutedSteps {
            node: self.plan.nodes.len(),
            layer: routed.layer,
            experts: first_step..end,
            shared: end..end,
            table,
            rows: input.rows,
            cols: input.cols,
            top_k,
            input: input.buffer,
            choices: choices_buffer,
            tiles,
            outputs: outputs.buffer,
        };
        Ok((Chosen { bindings: [choices, ("expert_outputs", outputs.binding())], top_k }, steps))
    }
}
