//! One layer's experts on the device: slots, and a table that says which expert is in which.

use std::ops::Range;

use neap_ir::{Mlp, Result};

use super::{Part, Shape, mlp_bytes, mlp_matrices, write_panels};
use crate::staging::Uploader;

/// The table's entry for an expert that has no slot. Kernels skip the rows that chose it.
const NO_SLOT: u32 = u32::MAX;

/// Consecutive slots in one buffer, for experts of one set of types. A slot has an expert's matrices end to end.
struct Bank {
    shapes: Vec<Shape>,
    slots: Range<usize>,
    slot_bytes: usize,
    buffer: wgpu::Buffer,
}

pub struct ExpertSlots {
    banks: Vec<Bank>,
    slot_of: Vec<u32>,
    /// `slot_of`, on the device.
    pub table: wgpu::Buffer,
}

impl ExpertSlots {
    /// Makes a slot for each of the first `resident` experts, and loads them.
    pub fn new(uploader: &mut Uploader, experts: &[Mlp], resident: usize) -> Result<Self> {
        let mut kinds: Vec<(Vec<Shape>, Vec<usize>)> = Vec::new();
        for (index, expert) in experts.iter().enumerate().take(resident) {
            let shapes: Vec<Shape> = mlp_matrices(expert).iter().map(|matrix| matrix.shape()).collect();
            match kinds.iter_mut().find(|kind| kind.0 == shapes) {
                Some((_, members)) => members.push(index),
                None => kinds.push((shapes, vec![index])),
            }
        }
        let slot_of = vec![NO_SLOT; experts.len().next_multiple_of(4)];
        let table = uploader.context.storage("a table of experts", size_of_val(&slot_of[..]) as u64)?;
        let mut layer = Self { banks: Vec::new(), slot_of, table };
        for (shapes, members) in kinds {
            let slot_bytes = mlp_bytes(&experts[members[0]]);
            for members in members.chunks((uploader.context.binding_limit as usize / slot_bytes).max(1)) {
                let first = layer.slot_count();
                let buffer = uploader.context.storage("experts", (members.len() * slot_bytes) as u64)?;
                layer.banks.push(Bank {
                    shapes: shapes.clone(),
                    slots: first..first + members.len(),
                    slot_bytes,
                    buffer,
                });
                (first..)
                    .zip(members)
                    .try_for_each(|(slot, &index)| layer.load(uploader, slot, index, &experts[index]))?;
            }
        }
        uploader.write(&layer.table, 0, bytemuck::cast_slice(&layer.slot_of))?;
        Ok(layer)
    }

    pub fn slot_count(&self) -> usize {
        self.banks.last().map_or(0, |bank| bank.slots.end)
    }

    /// Copies expert `index` into `slot`, whose bank has its types.
    fn load(&mut self, uploader: &mut Uploader, slot: usize, index: usize, expert: &Mlp) -> Result<()> {
        let bank = &self.banks[self.banks.partition_point(|bank| bank.slots.end <= slot)];
        let mut offset = (slot - bank.slots.start) * bank.slot_bytes;
        for matrix in mlp_matrices(expert) {
            write_panels(uploader, matrix, 0..matrix.shape().panels(), &bank.buffer, offset)?;
            offset += matrix.shape().bytes();
        }
        self.slot_of[index] = slot as u32;
        Ok(())
    }

    /// Each bank's matrices, in the order of [`mlp_matrices`].
    pub fn banks(&self) -> impl Iterator<Item = Vec<Part>> {
        self.banks.iter().map(|Bank { shapes, slots, slot_bytes, buffer }| {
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
