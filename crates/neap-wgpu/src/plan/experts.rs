//! Routing, and the feed-forward op.

use neap_ir::{Limit, Mlp, Result, Routed, Router};
use neap_quant::HostTensor;

use super::products::{Grouped, Product};
use super::rows::Chosen;
use super::step::float;
use super::{Activations, Binding, GROUPING, Launch, Per, Planner, stride, too_large};
use crate::shaders::{Kernel, MAX_EXPERTS, flags};
use crate::weights::ExpertSlots;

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
        let chosen = self.routed_experts(input, routed)?;
        let mut addends = Vec::new();
        if let Some(shared) = shared {
            let shared_output = self.temporary("a shared expert's outputs", input.rows, 1, input.cols);
            self.dense_mlp(shared, &Product::new("mlp", input, shared_output.binding()))?;
            addends.push(shared_output);
        }
        addends.extend(residual);
        self.combine("combine", Some(chosen), &addends, output)
    }

    /// Leaves each choice's unweighted output in row `row * top_k + choice` of a buffer.
    fn routed_experts(&mut self, input: Activations, routed: &Routed) -> Result<Chosen> {
        let (choices, experts) = (self.floats(routed.routing), routed.experts.len());
        let layer = ExpertSlots::new(self.uploader, &routed.experts, self.resident_experts)?;
        let (top_k, per, key) = (choices.cols, Per::Row(input.rows), [input.rows as usize, choices.cols, 0]);
        let grouped = Grouped {
            tiles: Binding::Scratch(self.scratch("experts' tiles", key, per, 16 * top_k, 16)),
            members: Binding::Scratch(self.scratch("experts' rows", key, per, 4 * top_k, 0)),
            top_k,
            slots: layer.slot_count(),
        };
        let (choices, slot_of) = (("choices", choices.binding()), ("slot_of", Binding::Fixed(layer.table.clone())));
        let bindings =
            [choices.clone(), slot_of.clone(), ("tiles", grouped.tiles.clone()), ("members", grouped.members.clone())];
        self.step(GROUPING, Kernel::Group, &bindings, move |extent| {
            Launch::new(input.count(extent).min(1), &[input.count(extent) * top_k, experts])
        })?;

        let outputs = self.temporary("experts' outputs", input.rows, top_k, input.cols).binding();
        let banks: Vec<_> =
            layer.banks().map(|matrices| matrices.into_iter().map(|part| vec![part]).collect()).collect();
        let whole = Product { grouped: Some(grouped), ..Product::new("experts", input, outputs.clone()) };
        self.mlps(&banks, routed.experts[0].width(), &whole)?;
        Ok(Chosen { bindings: [choices, slot_of, ("expert_outputs", outputs)], top_k })
    }
}
