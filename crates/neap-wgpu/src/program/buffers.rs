//! The buffers that grow with use, and the bind groups over them.

use std::ops::Range;

use neap_ir::{Error, Graph, MemoryUse, PAGE_SLOTS, Result};
use neap_quant::DType;

use crate::Gpu;
use crate::context::Context;
use crate::plan::{Binding, Extent, Per, Plan, Step, stride};

pub struct Buffers {
    pub scratch: Vec<wgpu::Buffer>,
    pub logits: Vec<wgpu::Buffer>,
    pub logit_row_bytes: usize,
    rows_per_logits: usize,
    /// One for each layer.
    cache: Vec<wgpu::Buffer>,
    /// A page on its way to another in the same buffer, which one copy can't do.
    bounce: wgpu::Buffer,
    page_bytes: u64,
    pub pages: usize,
    /// For each step, one for each buffer of logits if it binds them. Empty once any buffer is replaced.
    groups: Vec<Vec<wgpu::BindGroup>>,
}

impl Buffers {
    pub fn new(context: &Context, graph: &Graph, plan: &Plan, cache_type: DType) -> Result<Self> {
        let layers = graph.cache().map_or(0, |cache| cache.layers);
        let page_elements =
            graph.cache().map_or(0, |cache| 2 * cache.heads.kv * cache.heads.size.next_multiple_of(4) * PAGE_SLOTS);
        let page_bytes = (page_elements * cache_type.block_bytes()) as u64;
        let logit_row_bytes = 4 * stride(graph.logit_count().unwrap_or(0));
        Ok(Self {
            scratch: plan.scratch.iter().map(|scratch| context.storage(scratch.what, 0)).collect::<Result<_>>()?,
            logits: Vec::new(),
            logit_row_bytes,
            rows_per_logits: (context.binding_limit as usize / logit_row_bytes.max(1)).max(1),
            cache: (0..layers).map(|_| context.storage("the KV cache", 0)).collect::<Result<_>>()?,
            bounce: context.storage("a page", page_bytes)?,
            page_bytes,
            pages: 0,
            groups: Vec::new(),
        })
    }

    /// The scored rows in each buffer of logits.
    pub fn logit_rows(&self, scored: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (most, scored) = (self.rows_per_logits, if self.logit_row_bytes == 0 { 0 } else { scored });
        (0..scored).step_by(most).map(move |first| first..scored.min(first + most))
    }

    /// Grows what `extent` outgrows, and brings the bind groups up to date.
    pub fn fit(&mut self, context: &Context, plan: &Plan, extent: &Extent) -> Result<()> {
        // Rounding up keeps a batch that varies a little from allocating, but must not pass the limit by itself.
        let roomy = |needed: usize, wanted: usize| (wanted as u64).min(context.binding_limit).max(needed as u64);
        for (buffer, scratch) in self.scratch.iter_mut().zip(&plan.scratch) {
            let (count, capacity) = match scratch.per {
                Per::Row(rows) => (extent.of(rows).count, row_capacity(extent.of(rows).count)),
                Per::Pick => (extent.picks, row_capacity(extent.picks)),
                Per::TableWord => (extent.table_words, extent.table_words.next_power_of_two().max(1 << 14)),
            };
            let [needed, wanted] = [count, capacity].map(|count| count * scratch.bytes_each + scratch.extra_bytes);
            if count > 0 && roomy(needed, wanted) > buffer.size() {
                self.groups.clear();
                *buffer = context
                    .storage(&format!("{} for {} rows", scratch.what, extent.all.count), roomy(needed, wanted))?;
            }
        }
        for (index, rows) in self.logit_rows(extent.scored.count).enumerate() {
            let [needed, wanted] = [rows.len(), row_capacity(rows.len())].map(|rows| rows * self.logit_row_bytes);
            if self.logits.get(index).is_none_or(|buffer| needed as u64 > buffer.size()) {
                self.groups.clear();
                self.logits.truncate(index);
                self.logits.push(context.storage("logits", roomy(needed, wanted))?);
            }
        }
        if self.groups.is_empty() {
            self.groups = context.guarded(|| Ok(plan.steps.iter().map(|step| self.bind(context, step)).collect()))?;
        }
        Ok(())
    }

    fn bind(&self, context: &Context, step: &Step) -> Vec<wgpu::BindGroup> {
        let group = |logits: usize| {
            let entry = |(binding, buffer): (u32, &Binding)| (binding, self.resolve(buffer, logits).clone());
            let buffers: Vec<_> = (0..).zip(&step.bindings).map(entry).collect();
            let entries: Vec<_> = buffers
                .iter()
                .map(|(binding, buffer)| wgpu::BindGroupEntry {
                    binding: *binding,
                    resource: buffer.as_entire_binding(),
                })
                .collect();
            context.counters().allocations += 1;
            context.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some(step.name),
                layout: &step.pipeline.layout,
                entries: &entries,
            })
        };
        (0..if step.binds_logits() { self.logits.len() } else { 1 }).map(group).collect()
    }

    pub fn resolve<'a>(&'a self, binding: &'a Binding, logits: usize) -> &'a wgpu::Buffer {
        match binding {
            Binding::Fixed(buffer) => buffer,
            Binding::Scratch(index) => &self.scratch[*index],
            Binding::Cache(layer) => &self.cache[*layer],
            Binding::Logits => &self.logits[logits],
        }
    }

    pub fn groups(&self, step: usize) -> &[wgpu::BindGroup] {
        &self.groups[step]
    }

    pub fn reserve_pages(&mut self, context: &Context, count: usize) -> Result<()> {
        let needed = self.page_bytes.saturating_mul(count as u64);
        let roomy = self.page_bytes.saturating_mul(Gpu::cache_pages(count) as u64);
        let what = format!("one layer of a KV cache of {} tokens", count.saturating_mul(PAGE_SLOTS));
        for buffer in self.cache.iter_mut().filter(|buffer| buffer.size() < needed) {
            let grown = context.storage(&what, roomy).or_else(|_| context.storage(&what, needed))?;
            let mut encoder = context.encoder();
            encoder.copy_buffer_to_buffer(buffer, 0, &grown, 0, buffer.size());
            context.submit(encoder);
            self.groups.clear();
            *buffer = grown;
            // Waiting frees each layer's old buffer before the next layer grows.
            context.wait(None)?;
        }
        self.pages = self.pages.max(count);
        Ok(())
    }

    pub fn copy_page(&self, context: &Context, from: u32, to: u32) -> Result<()> {
        if from.max(to) as usize >= self.pages {
            return Err(Error::Batch(format!("page {} is outside a cache of {}", from.max(to), self.pages)));
        }
        let mut encoder = context.encoder();
        for layer in &self.cache {
            encoder.copy_buffer_to_buffer(layer, u64::from(from) * self.page_bytes, &self.bounce, 0, self.page_bytes);
            encoder.copy_buffer_to_buffer(&self.bounce, 0, layer, u64::from(to) * self.page_bytes, self.page_bytes);
        }
        context.submit(encoder);
        Ok(())
    }

    pub fn memory(&self) -> MemoryUse {
        let bytes = |buffers: &[wgpu::Buffer]| buffers.iter().map(|buffer| buffer.size() as usize).sum::<usize>();
        let cache = if self.pages == 0 { 0 } else { bytes(&self.cache) };
        MemoryUse { cache, scratch: bytes(&self.scratch) + bytes(&self.logits) + self.bounce.size() as usize }
    }
}

/// A step's rows are a block, or two when it also commits the last one.
fn row_capacity(rows: usize) -> usize {
    rows.next_multiple_of(64)
}
