//! Matrix products, dense and routed.

use std::collections::BTreeMap;

use neap_ir::{Mlp, Op, Result, Value};
use neap_quant::{DType, HostTensor};

use super::rows::{ROUNDED_BLOCK_BYTES, Rounding, halves_stride};
use super::{Activations, Binding, Cost, Extent, Launch, Planner, stride};
use crate::shaders::{Arithmetic, Forms, Kernel, TILE_ROWS, flags};
use crate::weights::{CHUNK_BYTES, Matrix, PANEL_PAIRS, Part, Shape, mlp_matrices, upload};

const THREADS: usize = 256;
const MATRIX_TILE_ROWS: usize = 32;
/// About how many workgroups keep a large GPU busy.
const BUSY: usize = 256;

/// The lists that `group.wgsl` makes for one layer.
#[derive(Clone)]
pub struct Grouped {
    pub tiles: Binding,
    pub members: Binding,
    pub top_k: usize,
    pub slots: usize,
}

impl Grouped {
    /// A bound on the tiles, whichever experts `choices` fall on.
    pub fn most_tiles(choices: usize, slots: usize) -> usize {
        choices.min(choices / TILE_ROWS + slots)
    }
}

/// Where a product's operands are, and what it does besides multiplying.
#[derive(Clone)]
pub struct Product {
    pub name: &'static str,
    pub input: Activations,
    pub output: Binding,
    /// Whether a quantised matrix may take rounded activations.
    pub may_round: bool,
    pub bias: Option<Binding>,
    /// A value of the output's shape, and the flag that says how it is used.
    pub addend: Option<(Activations, u32)>,
    pub grouped: Option<Grouped>,
}

impl Product {
    pub fn new(name: &'static str, input: Activations, output: Binding) -> Self {
        Self { name, input, output, may_round: true, bias: None, addend: None, grouped: None }
    }
}

impl Planner<'_, '_> {
    /// The block in which a matrix's inputs are rounded and how it multiplies them, or `None` if it takes them as they
    /// are. The row count has no say, so a row's result doesn't depend on its batch. Routed experts never use f16, so
    /// that they match the CPU's.
    fn rounded_arithmetic(&self, dtype: DType, routed: bool) -> Option<(usize, Arithmetic)> {
        self.precision.input_block(dtype).zip(Some(match self.fast_paths.matrix_side {
            Some(side) if !routed => Arithmetic::Matrices { side },
            _ if self.fast_paths.packed_dot => Arithmetic::Bytes,
            _ => Arithmetic::Floats,
        }))
    }

    /// What these matrices read, each given with whether it is routed: one rounding for each size of block.
    fn roundings(&self, readers: impl IntoIterator<Item = (DType, bool)>) -> Vec<Rounding> {
        let mut by_block = BTreeMap::<usize, Forms>::new();
        for (block, arithmetic) in
            readers.into_iter().filter_map(|(dtype, routed)| self.rounded_arithmetic(dtype, routed))
        {
            let forms = by_block.entry(block).or_default();
            match arithmetic {
                Arithmetic::Floats => forms.floats = true,
                Arithmetic::Bytes => forms.bytes = true,
                Arithmetic::Matrices { .. } => forms.halves = true,
            }
        }
        by_block.into_iter().map(|(block, forms)| Rounding { block, forms }).collect()
    }

    /// The roundings in which later ops read `value`.
    pub(super) fn roundings_read(&self, value: Value) -> Vec<Rounding> {
        let mut readers = Vec::new();
        for node in self.graph.nodes() {
            match &node.op {
                Op::Linear { input, weight, .. } | Op::Head { input, weight } if *input == value => {
                    readers.push((weight.dtype(), false))
                }
                Op::FeedForward { input, routed, shared, .. } if *input == value => {
                    let experts = routed.iter().flat_map(|routed| &routed.experts[..]).map(|expert| (expert, true));
                    for (mlp, routed) in experts.chain(shared.iter().map(|shared| (shared, false))) {
                        readers.extend([(mlp.gate.dtype(), routed), (mlp.up.dtype(), routed)]);
                    }
                }
                _ => {}
            }
        }
        self.roundings(readers)
    }

    pub(super) fn linear(
        &mut self,
        input: Activations,
        weight: &HostTensor,
        bias: Option<&[f32]>,
        residual: Option<Activations>,
        output: Activations,
    ) -> Result<()> {
        let (bias, addend) =
            (bias.map(|bias| self.constant(bias)).transpose()?, residual.map(|value| (value, flags::RESIDUAL)));
        self.dense(weight, &Product { bias, addend, ..Product::new("linear", input, output.binding()) })
    }

    pub(super) fn head(&mut self, input: Activations, weight: &HostTensor) -> Result<()> {
        self.dense(weight, &Product::new("head", input, Binding::Logits))
    }

    pub(super) fn dense(&mut self, weight: &HostTensor, product: &Product) -> Result<()> {
        upload(self.uploader, Matrix::plain(weight))?.iter().try_for_each(|part| self.product(part, product))
    }

    pub(super) fn dense_mlp(&mut self, mlp: &Mlp, whole: &Product) -> Result<()> {
        let matrices =
            mlp_matrices(mlp).into_iter().map(|matrix| upload(self.uploader, matrix)).collect::<Result<_>>()?;
        self.mlps(&[matrices], mlp.width(), whole)
    }

    /// Runs MLPs from `whole`'s input to its output. Each has the parts of each of its [`mlp_matrices`].
    pub(super) fn mlps(&mut self, mlps: &[Vec<Vec<Part>>], width: usize, whole: &Product) -> Result<()> {
        let (rows, per_row) = (whole.input.rows, whole.grouped.as_ref().map_or(1, |grouped| grouped.top_k));
        let inner = self.temporary("inner activations", rows, per_row, width);
        let up = Product { output: inner.binding(), addend: None, ..whole.clone() };
        let mut downs = Vec::new();
        for (down, before) in mlps.iter().filter_map(|matrices| matrices.split_last()) {
            let mut products = vec![up.clone()];
            if before.len() == 2 {
                let gates = self.temporary("gates", rows, per_row, width);
                let gated = Product { addend: Some((gates, flags::GATED_BY_ADDEND)), ..up.clone() };
                products = vec![Product { output: gates.binding(), ..up.clone() }, gated];
            }
            for (parts, product) in before.iter().zip(&products) {
                parts.iter().try_for_each(|part| self.product(part, product))?;
            }
            downs.extend(down);
        }
        self.round(inner, self.roundings(downs.iter().map(|part| (part.shape.dtype, whole.grouped.is_some()))))?;
        downs.iter().try_for_each(|part| self.product(part, &Product { input: inner, ..whole.clone() }))
    }

    fn product(&mut self, part: &Part, product: &Product) -> Result<()> {
        let (Product { input, grouped, .. }, shape) = (product, part.shape);
        let rounded = self.rounded_arithmetic(shape.dtype, grouped.is_some()).filter(|_| product.may_round);
        let mut bindings = vec![("weights", Binding::Fixed(part.buffer.clone())), ("output", product.output.clone())];
        let (source, input_stride) = match rounded {
            None => (input.binding(), stride(input.cols) / 4),
            Some((block, Arithmetic::Floats)) => (self.rounded(*input, block, "floats"), input.cols / 4),
            Some((block, Arithmetic::Bytes)) => {
                (self.rounded(*input, block, "bytes"), input.cols / 32 * ROUNDED_BLOCK_BYTES / 16)
            }
            Some((block, Arithmetic::Matrices { .. })) => {
                bindings.push(("input_scales", self.rounded(*input, block, "half_scales")));
                (self.rounded(*input, block, "halves"), halves_stride(input.cols))
            }
        };
        bindings.push(("input", source));
        bindings.extend(product.bias.clone().map(|bias| ("bias", bias)));
        bindings.extend(product.addend.map(|(addend, _)| ("addend", addend.binding())));
        bindings.extend(
            grouped.iter().flat_map(|lists| [("tiles", lists.tiles.clone()), ("members", lists.members.clone())]),
        );

        let set =
            [(product.bias.is_some(), flags::BIASED), (shape.gated, flags::GATED), (grouped.is_some(), flags::ROUTED)];
        let flags = set
            .iter()
            .filter(|flag| flag.0)
            .fold(product.addend.map_or(0, |addend| addend.1), |all, flag| all | flag.1);
        let arithmetic = rounded.map_or(Arithmetic::Floats, |(_, arithmetic)| arithmetic);
        let grid = Grid {
            part: part.clone(),
            input: *input,
            input_stride,
            arithmetic,
            flags,
            makes_logits: matches!(product.output, Binding::Logits),
            routed: grouped.as_ref().map(|grouped| (grouped.top_k, grouped.slots)),
        };
        self.step(product.name, Kernel::Product { dtype: shape.dtype, arithmetic }, &bindings, move |extent| {
            grid.launch(extent)
        })
    }
}

/// Shares one product among workgroups.
struct Grid {
    part: Part,
    input: Activations,
    input_stride: usize,
    arithmetic: Arithmetic,
    flags: u32,
    makes_logits: bool,
    /// The choices in a row, and the layer's slots.
    routed: Option<(usize, usize)>,
}

impl Grid {
    fn launch(&self, extent: &Extent) -> Launch {
        let Part { shape, ref panels, offset, ref bank, .. } = self.part;
        let (top_k, slots) = self.routed.unwrap_or((1, 0));
        let rows =
            if self.makes_logits { extent.logit_rows.clone() } else { 0..extent.of(self.input.rows).count * top_k };
        let (pairs, slices) = (panels.len() * PANEL_PAIRS, slices(shape, self.routed.is_some()));
        let across = pairs.div_ceil(THREADS / slices);
        let (across, height) = match self.arithmetic {
            Arithmetic::Matrices { .. } => (panels.len(), MATRIX_TILE_ROWS),
            // Tall tiles unpack each weight fewer times, and short ones make more workgroups.
            _ if self.routed.is_none() && across * rows.len().div_ceil(TILE_ROWS) < BUSY => (across, TILE_ROWS / 2),
            _ => (across, TILE_ROWS),
        };
        let tiles =
            if self.routed.is_some() { Grouped::most_tiles(rows.len(), slots) } else { rows.len().div_ceil(height) };
        let (bank_slots, slot_bytes) = bank.clone().unwrap_or_default();
        let params = [
            tiles,
            height,
            rows.start,
            rows.len(),
            slices,
            shape.cols.div_ceil(32),
            self.input_stride,
            offset / CHUNK_BYTES,
            shape.panel_bytes() / CHUNK_BYTES,
            panels.start * PANEL_PAIRS,
            pairs,
            shape.outputs,
            stride(shape.outputs),
            self.flags as usize,
            bank_slots.start,
            bank_slots.len(),
            slot_bytes / CHUNK_BYTES,
            top_k / self.input.per_row,
        ];
        let (bytes, macs) = (panels.len() * shape.panel_bytes(), rows.len() * 2 * pairs * shape.cols);
        // A bank is charged its share of the layer's work.
        let (mut cost, macs) = match self.routed {
            Some(_) => (
                Cost { bytes_per_expert: bytes * bank_slots.len() / slots, ..Cost::default() },
                macs * bank_slots.len() / slots,
            ),
            None => (Cost { bytes, ..Cost::default() }, macs),
        };
        *if self.arithmetic == Arithmetic::Bytes { &mut cost.integer_macs } else { &mut cost.float_macs } = macs;
        Launch::new(tiles * across, &params).costing(cost)
    }
}

/// How many threads share each pair of outputs. It follows from the matrix alone, so a row's sum has one order.
fn slices(shape: Shape, routed: bool) -> usize {
    // Experts and the head have workgroups to spare, so their threads take longer runs of blocks.
    let plentiful = routed || shape.outputs >= 16 * 1024;
    let (blocks_each, most) = if plentiful {
        (8, 8)
    } else if shape.outputs > 512 {
        (2, 8)
    } else {
        (2, 16)
    };
    1 << (shape.cols.div_ceil(32) / blocks_each).clamp(1, most).ilog2()
}
