//! The storage of the KV cache.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use neap_ir::{Batch, CacheShape, Error, Heads, PAGE_SLOTS, Result};
use neap_quant::DType;

/// Pages are allocated one by one, so growing copies nothing. Each is laid out as layer, head, keys or values, slot.
pub(crate) struct Cache {
    pages: Vec<Box<[u32]>>,
    shape: CacheShape,
    pub(crate) dtype: DType,
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Keys,
    Values,
}

impl Cache {
    pub(crate) fn new(shape: Option<CacheShape>, dtype: DType) -> Self {
        let shape = shape.unwrap_or(CacheShape { layers: 0, heads: Heads { query: 0, kv: 0, size: 0 } });
        Self { pages: Vec::new(), shape, dtype }
    }

    pub(crate) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.pages.len() * self.page_bytes()
    }

    pub(crate) fn reserve(&mut self, count: usize) -> Result<()> {
        let (before, page_bytes) = (self.pages.len(), self.page_bytes());
        let refusal = || Error::OutOfMemory(format!("{count} pages of KV cache, of {page_bytes} bytes each"));
        self.pages.try_reserve(count.saturating_sub(before)).map_err(|_| refusal())?;
        while self.pages.len() < count {
            let Ok(page) = bytemuck::try_zeroed_slice_box(page_bytes / 4) else {
                self.pages.truncate(before);
                return Err(refusal());
            };
            self.pages.push(page);
        }
        Ok(())
    }

    pub(crate) fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        let count = self.pages.len();
        if from.max(to) as usize >= count {
            return Err(Error::Batch(format!("page {} is outside a cache of {count}", from.max(to))));
        }
        if let Ok([from, to]) = self.pages.get_disjoint_mut([from as usize, to as usize]) {
            to.copy_from_slice(from);
        }
        Ok(())
    }

    /// The bytes of one head in one slot.
    pub(crate) fn head_bytes(&self) -> usize {
        self.shape.heads.size * self.dtype.block_bytes()
    }

    /// One head's keys or values in all the slots of a page.
    pub(crate) fn heads(&self, page: u32, layer: usize, head: usize, side: Side) -> &[u8] {
        &cast_slice(&self.pages[page as usize])[self.offset(layer, head, side)..][..PAGE_SLOTS * self.head_bytes()]
    }

    /// Writes the key and value heads of each of the batch's `fused` rows.
    pub(crate) fn store(&mut self, batch: &Batch, layer: usize, fused: &[f32]) {
        let (heads, head_bytes) = (self.shape.heads, self.head_bytes());
        for sequence in &batch.sequences {
            for (row, slot) in sequence.rows.clone().zip(sequence.first_slot..) {
                let page = batch.pages[sequence.pages.start + slot / PAGE_SLOTS] as usize;
                let row = fused[row * heads.fused_cols()..][..heads.fused_cols()].chunks_exact(heads.size);
                for (index, values) in row.skip(heads.query).enumerate() {
                    let side = if index < heads.kv { Side::Keys } else { Side::Values };
                    let offset = self.offset(layer, index % heads.kv, side) + slot % PAGE_SLOTS * head_bytes;
                    let bytes: &mut [u8] = &mut cast_slice_mut(&mut self.pages[page])[offset..][..head_bytes];
                    match self.dtype {
                        DType::F16 => store_saturating(values, cast_slice_mut(bytes)),
                        _ => bytes.copy_from_slice(cast_slice(values)),
                    }
                }
            }
        }
    }

    fn page_bytes(&self) -> usize {
        self.shape.page_elements() * self.dtype.block_bytes()
    }

    fn offset(&self, layer: usize, head: usize, side: Side) -> usize {
        ((layer * self.shape.heads.kv + head) * 2 + side as usize) * PAGE_SLOTS * self.head_bytes()
    }
}

/// A value past f16's range becomes the largest that it has, so that one outlier doesn't make every later row NaN.
fn store_saturating(values: &[f32], halves: &mut [f16]) {
    halves.convert_from_f32_slice(values);
    for half in halves {
        *half = f16::from_bits(half.to_bits() - u16::from(half.is_infinite()));
    }
}
