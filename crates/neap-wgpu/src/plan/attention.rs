//! Rotation, the cache and attention.

use neap_ir::{Heads, Node, Op, PAGE_SLOTS, Result};

use super::rows::Rounding;
use super::step::float;
use super::{Activations, Binding, Cost, Launch, Per, Planner, stride, too_large};
use crate::shaders::{ATTENTION_AHEAD, Kernel, RowSource, SPLITS};

/// The dimensions of queries that fit in a workgroup's memory, four queries abreast.
const QUERY_DIMENSIONS: usize = 1024;

/// The bands of four queries in a workgroup of attention.
pub fn attention_bands(heads: Heads) -> usize {
    1 << (QUERY_DIMENSIONS / heads.size.next_multiple_of(4 * ATTENTION_AHEAD)).clamp(1, 8).ilog2()
}

/// The layer that `next` stores, if what it stores is the output of `rope`.
fn fused_layer(rope: &Node, next: &Node) -> Option<usize> {
    match (&rope.op, &next.op) {
        (Op::Rope { heads: rotated, .. }, Op::StoreKv { input, heads, layer }) => {
            (rope.output == Some(*input) && rotated == heads).then_some(*layer)
        }
        _ => None,
    }
}

impl Planner<'_, '_> {
    /// Lowers node `index`, a rotation or a store. A rotation does the work of a store that follows it.
    pub(super) fn rope_and_store(&mut self, index: usize) -> Result<()> {
        let nodes = self.graph.nodes();
        let node = &nodes[index];
        let (input, heads, norms, layer) = match &node.op {
            Op::Rope { input, heads, norms } => {
                (input, *heads, norms.as_ref(), nodes.get(index + 1).and_then(|next| fused_layer(node, next)))
            }
            Op::StoreKv { input, heads, layer } if fused_layer(&nodes[index - 1], node).is_none() => {
                (input, *heads, None, Some(*layer))
            }
            _ => return Ok(()),
        };
        let input = self.floats(*input);
        let mut bindings = vec![("input", input.binding())];
        bindings.extend(node.output.map(|output| ("output", self.floats(output).binding())));
        bindings.extend(layer.map(|layer| ("cache", Binding::Cache(layer))));
        if let Some(norms) = norms {
            bindings.push(("gains", self.constant(&[&norms.query[..], &norms.key].concat())?));
        }
        let cache = layer.map(|_| self.precision.cache_type(self.graph));
        let kernel = Kernel::Rope { rotates: node.output.is_some(), cache, subgroups: self.fast_paths.subgroups };
        let frequencies = self.graph.rotary().map_or(0, |rotary| rotary.frequencies.len());
        let (normalises, eps) = (usize::from(norms.is_some()), float(norms.map_or(1.0, |norms| norms.eps)));
        self.step(node.op.name(), kernel, &bindings, move |extent| {
            let (rows, Heads { query, kv, size }) = (extent.of(input.rows), heads);
            Launch::new(
                rows.count * (query + 2 * kv),
                &[rows.records, stride(input.cols), query, kv, size, frequencies, normalises, eps],
            )
        })
    }

    pub(super) fn attention(
        &mut self,
        input: Activations,
        heads: Heads,
        layer: usize,
        output: Activations,
        rounding: Rounding,
    ) -> Result<()> {
        let (Heads { query, kv, size }, cache) = (heads, self.precision.cache_type(self.graph));
        too_large("attention", "the size of a head", size, QUERY_DIMENSIONS)?;
        let row_bytes = query * SPLITS * (size.div_ceil(4) + 1) * 16;
        let partials = self.scratch(
            "attention's partial results",
            [input.rows as usize, 0, 0],
            Per::Row(input.rows),
            row_bytes,
            0,
        );
        let partials = ("partials", Binding::Scratch(partials));
        let bindings = [("input", input.binding()), ("cache", Binding::Cache(layer)), partials.clone()];
        self.step("attention", Kernel::Attention { cache, bands: attention_bands(heads) }, &bindings, move |extent| {
            let rows = extent.of(input.rows);
            let (splits, scale) = (rows.longest.div_ceil(PAGE_SLOTS).min(SPLITS), float((size as f32).sqrt().recip()));
            let params = [rows.records, rows.attention_tiles, splits, stride(input.cols), query, kv, size, scale];
            let cost = Cost {
                bytes: rows.cached * 2 * kv * size * cache.block_bytes(),
                float_macs: rows.visible * 2 * query * size,
                ..Cost::default()
            };
            Launch::new(rows.attention_tile_count * kv * splits * size.div_ceil(128), &params).costing(cost)
        })?;

        let mut bindings = self.row_bindings(output, rounding);
        bindings.push(partials);
        self.step("merge", self.row_kernel(RowSource::Merge, rounding.forms), &bindings, move |extent| {
            let (rows, [cols, stride, sharing]) = (extent.of(input.rows), rounding.params(output.cols));
            Launch::new(rows.count, &[cols, stride, sharing, rows.records, query, size])
        })
    }
}
