//! Putting matrices on the device.

mod experts;
mod layout;
pub mod pooled;

use std::ops::Range;

use neap_ir::{Graph, Mlp, Op, Result};

pub use self::experts::{Banks, NO_SLOT};
pub use self::layout::{CHUNK_BYTES, Matrix, PANEL_PAIRS, Shape, Unit};
use crate::staging::Uploader;

/// Some panels of a matrix, or the same matrix of each expert in a bank.
#[derive(Debug, Clone)]
pub struct Part {
    pub shape: Shape,
    pub panels: Range<usize>,
    pub buffer: wgpu::Buffer,
    /// The bytes before the first of those panels.
    pub offset: usize,
    /// The bank's slots, and the bytes from one to the next.
    pub bank: Option<(Range<usize>, usize)>,
}

/// An MLP's matrices in the order that they run: gate and up, as one if they have one type, and then down.
pub fn mlp_matrices(mlp: &Mlp) -> Vec<Matrix<'_>> {
    if mlp.gate.dtype() == mlp.up.dtype() {
        vec![Matrix { first: &mlp.gate, up: Some(&mlp.up) }, Matrix::plain(&mlp.down)]
    } else {
        mlp.matrices().map(Matrix::plain).to_vec()
    }
}

/// Uploads a matrix in as few parts as the binding limit allows.
pub fn upload(uploader: &mut Uploader, matrix: Matrix) -> Result<Vec<Part>> {
    let shape = matrix.shape();
    let most = (uploader.context.binding_limit as usize / shape.panel_bytes()).max(1);
    let part = |first: usize| {
        let panels = first..shape.panels().min(first + most);
        let buffer = uploader.context.storage("weights", (panels.len() * shape.panel_bytes()) as u64)?;
        write_panels(uploader, matrix, panels.clone(), &buffer, 0)?;
        Ok(Part { shape, panels, buffer, offset: 0, bank: None })
    };
    (0..shape.panels()).step_by(most).map(part).collect()
}

fn write_panels(
    uploader: &mut Uploader,
    matrix: Matrix,
    panels: Range<usize>,
    buffer: &wgpu::Buffer,
    offset: usize,
) -> Result<()> {
    let mut packed = Vec::new();
    panels.enumerate().try_for_each(|(index, panel)| {
        matrix.pack_panel(panel, &mut packed);
        uploader.write(buffer, (offset + index * packed.len()) as u64, &packed)
    })
}

pub fn mlp_bytes(mlp: &Mlp) -> usize {
    mlp_matrices(mlp).iter().map(|matrix| matrix.shape().bytes()).sum()
}

/// The bytes of a graph's matrices, with its routed experts or without. Embedding tables stay on the host.
pub fn device_bytes(graph: &Graph, with_experts: bool) -> u64 {
    let bytes = |op: &Op| match op {
        Op::Linear { weight, .. } | Op::Head { weight, .. } | Op::Route { gate: weight, .. } => {
            Matrix::plain(weight).shape().bytes()
        }
        Op::FeedForward { routed, shared, .. } => {
            let experts = routed.iter().filter(|_| with_experts).flat_map(|routed| &routed.experts[..]);
            experts.chain(shared).map(mlp_bytes).sum()
        }
        _ => 0,
    };
    graph.nodes().iter().map(|node| bytes(&node.op) as u64).sum()
}
