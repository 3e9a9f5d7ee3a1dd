//! Slots that an expert pool fills and layers share.

use std::sync::Arc;

use neap_ir::{Error, ExpertPool, Graph, Mlp, Op, Result, SlotLoader};
use wgpu::MapMode;

use super::experts::expert_shapes;
use super::{Banks, mlp_bytes, mlp_matrices};
use crate::context::Context;
use crate::staging::Staging;

struct Loader {
    context: Arc<Context>,
    classes: Vec<Banks>,
    staging: Staging,
    panel: Vec<u8>,
}

/// Allocates the slots that `pool` asks for and has it fill them. Returns each routed layer's.
pub fn attach(context: &Arc<Context>, graph: &Graph, pool: &dyn ExpertPool) -> Result<Vec<Banks>> {
    let routed = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::FeedForward { routed, .. } => routed.as_ref().map(|routed| &routed.experts[..]),
        _ => None,
    });
    let layers: Vec<&[Mlp]> = routed.collect();
    let (mut classes, mut of_layer, mut largest) = (Vec::new(), vec![Banks::default(); layers.len()], 0);
    for class in pool.slot_classes() {
        let (mut banks, first) = (Banks::default(), &layers[class.layers[0]][0]);
        banks.allocate(context, first, class.slots)?;
        for layer in class.layers {
            if class.slots > 0 && layers[layer].iter().any(|expert| expert_shapes(expert) != expert_shapes(first)) {
                let reason =
                    format!("those of routed layer {layer} differ in type, so they can't share slots on a GPU");
                return Err(Error::Shape { op: "experts", reason });
            }
            of_layer[layer] = banks.clone();
        }
        classes.push(banks);
        largest = largest.max(mlp_bytes(first));
    }
    let staging = Staging::new(context, MapMode::Write, largest as u64)?;
    pool.attach(Box::new(Loader { context: Arc::clone(context), classes, staging, panel: Vec::new() }))?;
    Ok(of_layer)
}

impl SlotLoader for Loader {
    fn load(&mut self, class: usize, slot: usize, expert: &Mlp) -> Result<()> {
        let Self { context, classes, staging, panel } = self;
        context.guarded(|| {
            let mut filled = 0;
            for matrix in mlp_matrices(expert) {
                for index in 0..matrix.shape().panels() {
                    matrix.pack_panel(index, panel);
                    staging.write(context, filled, panel)?;
                    filled += panel.len() as u64;
                }
            }
            let (mut encoder, (buffer, offset)) = (context.encoder(), classes[class].place(slot));
            encoder.copy_buffer_to_buffer(&staging.for_device(context)?, 0, buffer, offset as u64, filled);
            staging.recall(context.submit(encoder));
            staging.for_host(context)
        })
    }
}
