//! Records one submission.

use std::ops::Range;

use super::buffers::Buffers;
use super::profile::Profiler;
use crate::context::Context;
use crate::plan::{Extent, GROUPING, Launch, Plan, Step};
use crate::shaders::GRID_WIDTH;

pub struct Recorder<'a> {
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub buffers: &'a Buffers,
    pub extent: Extent,
    pub profiler: Option<&'a mut Profiler>,
    /// Kept open from one dispatch to the next. It is dropped first, as the encoder requires.
    pub pass: Option<wgpu::ComputePass<'static>>,
    pub encoder: wgpu::CommandEncoder,
    pub outbox: wgpu::Buffer,
    pub read_so_far: usize,
}

impl Recorder<'_> {
    pub fn steps(&mut self, steps: Range<usize>) {
        for index in steps {
            let (step, groups) = (&self.plan.steps[index], self.buffers.groups(index));
            if !step.binds_logits() {
                self.dispatch(step, &groups[0]);
                continue;
            }
            for (rows, group) in self.buffers.logit_rows(self.extent.scored.count).zip(groups) {
                self.extent.logit_rows = rows;
                self.dispatch(step, group);
            }
        }
    }

    fn dispatch(&mut self, step: &Step, group: &wgpu::BindGroup) {
        let Launch { params, cost } = (step.launch)(&self.extent);
        let (groups, width) = (params[0], GRID_WIDTH as u32);
        if groups == 0 {
            return;
        }
        // Only the ends of a pass can be timed on every API, so a profile has one pass for each dispatch.
        let timestamp_writes = self.profiler.as_mut().map(|profiler| profiler.time(step.name, cost));
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        let pass = self.pass.get_or_insert_with(|| self.encoder.begin_compute_pass(&descriptor).forget_lifetime());
        pass.set_pipeline(&step.pipeline.raw);
        pass.set_bind_group(0, group, &[]);
        pass.set_immediates(0, bytemuck::cast_slice(&params));
        pass.dispatch_workgroups(groups.min(width), groups.div_ceil(width), 1);
        self.context.counters().dispatches += 1;
        if let Some(profiler) = &mut self.profiler {
            self.pass = None;
            if let Some(tiles) = step.binding("tiles").filter(|_| step.name == GROUPING) {
                profiler.count_experts(&mut self.encoder, self.buffers.resolve(tiles, 0));
            }
        }
    }

    pub fn copy(&mut self, from: &wgpu::Buffer, from_offset: usize, to: &wgpu::Buffer, to_offset: usize, bytes: usize) {
        if bytes > 0 {
            self.pass = None;
            self.encoder.copy_buffer_to_buffer(from, from_offset as u64, to, to_offset as u64, bytes as u64);
        }
    }

    /// Copies the start of `from` to the outbox, and returns where it will be.
    pub fn read_back(&mut self, from: &wgpu::Buffer, bytes: usize) -> Range<usize> {
        let start = self.read_so_far;
        self.copy(from, 0, &self.outbox.clone(), start, bytes);
        self.context.counters().read_back_bytes += bytes as u64;
        self.read_so_far += bytes;
        start..self.read_so_far
    }

    /// Submits what has been recorded so far, and goes on recording.
    pub fn flush(&mut self) -> Option<wgpu::SubmissionIndex> {
        self.pass = None;
        self.context.submit(std::mem::replace(&mut self.encoder, self.context.encoder()))
    }

    pub fn submit(mut self) -> Option<wgpu::SubmissionIndex> {
        self.pass = None;
        if let Some(profiler) = self.profiler {
            profiler.resolve(&mut self.encoder);
        }
        self.context.submit(self.encoder)
    }
}
