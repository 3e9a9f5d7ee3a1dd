//! Times each dispatch with timestamp queries.

use std::time::Duration;

use neap_ir::{Error, OpProfile, Result};
use wgpu::{BufferUsages, MapMode};

use crate::context::Context;
use crate::plan::{Cost, GROUPING};
use crate::staging::Staging;

/// The dispatches that one query set times.
const PER_SET: usize = 1024;
/// A dispatch's two timestamps, and likewise the header that a grouping writes.
const RECORD_BYTES: usize = 16;

pub struct Profiler {
    sets: Vec<wgpu::QuerySet>,
    resolved: wgpu::Buffer,
    /// Each dispatch's timestamps, and then each one's header if it is a grouping.
    results: Staging,
    results_on_device: wgpu::Buffer,
    pending: Vec<(&'static str, Cost)>,
    totals: Vec<OpProfile>,
}

impl Profiler {
    pub fn new(context: &Context) -> Result<Self> {
        if !context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Error::Device("this GPU has no timestamp queries, so it can't be profiled".into()));
        }
        let resolved = context.buffer(
            "timestamps",
            (PER_SET * RECORD_BYTES) as u64,
            BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
        )?;
        let mut results = Staging::new(context, MapMode::Read, 0)?;
        let results_on_device = results.for_device(context)?;
        Ok(Self { sets: Vec::new(), resolved, results, results_on_device, pending: Vec::new(), totals: Vec::new() })
    }

    /// Prepares for a pass of at most `dispatches`.
    pub fn begin(&mut self, context: &Context, dispatches: usize) -> Result<()> {
        self.collect(context)?;
        while self.sets.len() * PER_SET < dispatches {
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * PER_SET as u32 };
            self.sets.push(context.guarded(|| Ok(context.device.create_query_set(&descriptor)))?);
            context.counters().allocations += 1;
        }
        self.results.reserve(context, 2 * self.headers() as u64)?;
        self.results_on_device = self.results.for_device(context)?;
        Ok(())
    }

    /// Where the headers start in the results.
    fn headers(&self) -> usize {
        self.sets.len() * PER_SET * RECORD_BYTES
    }

    pub fn time(&mut self, name: &'static str, cost: Cost) -> wgpu::ComputePassTimestampWrites<'_> {
        let (set, first) = (self.pending.len() / PER_SET, 2 * (self.pending.len() % PER_SET) as u32);
        self.pending.push((name, cost));
        wgpu::ComputePassTimestampWrites {
            query_set: &self.sets[set],
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    /// Keeps the header of the grouping that was timed last.
    pub fn count_experts(&self, encoder: &mut wgpu::CommandEncoder, tiles: &wgpu::Buffer) {
        let offset = self.headers() + (self.pending.len() - 1) * RECORD_BYTES;
        encoder.copy_buffer_to_buffer(tiles, 0, &self.results_on_device, offset as u64, RECORD_BYTES as u64);
    }

    pub fn resolve(&self, encoder: &mut wgpu::CommandEncoder) {
        for (index, (set, timed)) in self.sets.iter().zip(self.pending.chunks(PER_SET)).enumerate() {
            encoder.resolve_query_set(set, 0..2 * timed.len() as u32, &self.resolved, 0);
            let [offset, bytes] = [index * PER_SET, timed.len()].map(|records| (records * RECORD_BYTES) as u64);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.results_on_device, offset, bytes);
        }
    }

    /// Waits for the last pass, and adds it to the totals.
    pub fn collect(&mut self, context: &Context) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let results = self.results.read(context)?;
        let (stamps, headers) = results.split_at(self.headers());
        let records = stamps.chunks_exact(RECORD_BYTES).zip(headers.chunks_exact(RECORD_BYTES));
        let (tick, mut experts) = (f64::from(context.queue.get_timestamp_period()), 0);
        for ((name, cost), (stamps, header)) in self.pending.drain(..).zip(records) {
            let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(stamps);
            if name == GROUPING {
                experts = bytemuck::pod_read_unaligned::<[u32; 4]>(header)[1] as usize;
            }
            let index = self.totals.iter().position(|total| total.name == name).unwrap_or_else(|| {
                self.totals.push(OpProfile { name, ..OpProfile::default() });
                self.totals.len() - 1
            });
            let total = &mut self.totals[index];
            total.calls += 1;
            total.time += Duration::from_nanos((end.saturating_sub(start) as f64 * tick) as u64);
            total.bytes += (cost.bytes + experts * cost.bytes_per_expert) as u64;
            total.float_macs += cost.float_macs as u64;
            total.integer_macs += cost.integer_macs as u64;
        }
        Ok(())
    }

    pub fn take(&mut self) -> Vec<OpProfile> {
        std::mem::take(&mut self.totals)
    }
}
