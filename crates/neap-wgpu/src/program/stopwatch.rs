//! The device's own time for some stretches of a pass.

use std::ops::Range;
use std::time::Duration;

use neap_ir::Result;
use wgpu::BufferUsages;

use super::recorder::Recorder;
use crate::context::Context;

/// A stretch's two timestamps.
const LAP_BYTES: usize = 16;

pub struct Stopwatch {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    nanoseconds_per_tick: f64,
    laps: u32,
    /// Where the last pass's timestamps are in the outbox.
    sent: Range<usize>,
}

impl Stopwatch {
    /// `None` if the device can't time that many stretches.
    pub fn new(context: &Context, most_laps: usize) -> Result<Option<Self>> {
        let count = 2 * most_laps as u32;
        if !context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY)
            || !(1..=wgpu::QUERY_SET_MAX_QUERIES).contains(&count)
        {
            return Ok(None);
        }
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        Ok(Some(Self {
            queries: context.device.create_query_set(&descriptor),
            resolved: context.buffer("timestamps", (most_laps * LAP_BYTES) as u64, usage)?,
            nanoseconds_per_tick: context.queue.get_timestamp_period().into(),
            laps: 0,
            sent: 0..0,
        }))
    }

    /// Starts a pass, and returns the most that it adds to the outbox.
    pub fn begin(&mut self) -> usize {
        (self.laps, self.sent) = (0, 0..0);
        self.resolved.size() as usize
    }

    /// Records `steps` in a compute pass of their own, since only the ends of one can be timed on every API.
    pub fn time(&mut self, recorder: &mut Recorder, steps: Range<usize>) {
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * self.laps),
            end_of_pass_write_index: Some(2 * self.laps + 1),
        });
        self.laps += 1;
        recorder.pass = None;
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        recorder.pass = Some(recorder.encoder.begin_compute_pass(&descriptor).forget_lifetime());
        recorder.steps(steps);
        recorder.pass = None;
    }

    pub fn end(&mut self, recorder: &mut Recorder) {
        if self.laps > 0 {
            recorder.pass = None;
            recorder.encoder.resolve_query_set(&self.queries, 0..2 * self.laps, &self.resolved, 0);
            self.sent = recorder.read_back(&self.resolved, self.laps as usize * LAP_BYTES);
        }
    }

    pub fn total(&self, outbox: &[u8]) -> Duration {
        let laps = outbox[self.sent.clone()].chunks_exact(LAP_BYTES).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        let ticks: f64 = laps.map(|[start, end]| end.saturating_sub(start) as f64).sum();
        Duration::from_nanos((ticks * self.nanoseconds_per_tick) as u64)
    }
}
