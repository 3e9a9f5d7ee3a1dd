//! Experts on the device: slots, and for each layer a table that says which expert is in which.

use std::ops::Range;

use neap_ir::{Mlp, Result};

use super::{Part, Shape, mlp_bytes, mlp_matrices, write_panels};
use crate::context::Context;
use crate::staging::Uploader;

/// The table's entry for an expert that has no slot. Kernels skip the rows that chose it.
pub const NO_SLOT: u32 = u32::MAX;

/// Consecutive slots in one buffer, for experts of one set of types. A slot has an expert's matrices end to end.
#[derive(Clone)]
struct Bank {
    shapes: Vec<Shape>,
    slots: Range<usize>,
    slot_bytes: usize,
    buffer: wgpu::Buffer,
}

/// Slots, numbered from 0. Clones share their buffers.
#[derive(Clone, Default)]
pub struct Banks(Vec<Bank>);

pub fn expert_shapes(expert: &Mlp) -> Vec<Shape> {
    mlp_matrices(expert).iter().map(|matrix| matrix.shape()).collect()
}

impl Banks {
    /// Adds `count` slots for experts like `expert`.
    pub fn allocate(&mut self, context: &Context, expert: &Mlp, count: usize) -> Result<()> {
        let (slot_bytes, end) = (mlp_bytes(expert), self.slot_count() + count);
        let most = (context.binding_limit as usize / slot_bytes).max(1);
        for first in (self.slot_count()..end).step_by(most) {
            let slots = first..end.min(first + most);
            let buffer = context.storage("experts", (slots.len() * slot_bytes) as u64)?;
            self.0.push(Bank { shapes: expert_shapes(expert), slots, slot_bytes, buffer });
        }
        Ok(())
    }

    /// Loads all of a layer's experts into slots of their own, and returns each one's slot too.
    pub fn holding(uploader: &mut Uploader, experts: &[Mlp]) -> Result<(Self, Vec<u32>)> {
        let mut kinds: Vec<(Vec<Shape>, Vec<usize>)> = Vec::new();
        for (index, shapes) in experts.iter().map(expert_shapes).enumerate() {
            match kinds.iter_mut().find(|kind| kind.0 == shapes) {
                Some((_, members)) => members.push(index),
                None => kinds.push((shapes, vec![index])),
            }
        }
        let (mut banks, mut slot_of) = (Self::default(), vec![NO_SLOT; experts.len()]);
        for (_, members) in kinds {
            let first = banks.slot_count();
            banks.allocate(uploader.context, &experts[members[0]], members.len())?;
            for (slot, index) in (first..).zip(members) {
                let (buffer, mut offset) = banks.place(slot);
                for matrix in mlp_matrices(&experts[index]) {
                    write_panels(uploader, matrix, 0..matrix.shape().panels(), buffer, offset)?;
                    offset += matrix.shape().bytes();
                }
                slot_of[index] = slot as u32;
            }
        }
        Ok((banks, slot_of))
    }

    pub fn slot_count(&self) -> usize {
        self.0.last().map_or(0, |bank| bank.slots.end)
    }

    /// The buffer that `slot` is in, and its offset there.
    pub fn place(&self, slot: usize) -> (&wgpu::Buffer, usize) {
        let bank = &self.0[self.0.partition_point(|bank| bank.slots.end <= slot)];
        (&bank.buffer, (slot - bank.slots.start) * bank.slot_bytes)
    }

    /// Each bank's matrices, in the order of [`mlp_matrices`].
    pub fn parts(&self) -> impl Iterator<Item = Vec<Part>> {
        self.0.iter().map(|Bank { shapes, slots, slot_bytes, buffer }| {
            let part = |(index, &shape): (usize, &Shape)| Part {
                shape,
                panels: 0..shape.panels(),
                buffer: buffer.clone(),
                offset: shapes[..index].iter().map(|shape| shape.bytes()).sum(),
                bank: Some((slots.clone(), *slot_bytes)),
            };
            shapes.iter().enumerate().map(part).collect()
        })
    }
}
