//! Routed layers under an expert pool.
//!
//! With every expert resident a pass is still one submit, and its counts are read back with its results. Otherwise the
//! pass is cut after each router, and the device runs the experts that it holds while the host runs the others.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use neap_ir::{Choice, ExpertPool, HostKernels, LayerRouting, Measured, Pair, Result};
use wgpu::MapMode;

use super::recorder::Recorder;
use super::results::unpack_choices;
use super::stopwatch::Stopwatch;
use crate::context::Context;
use crate::plan::{RoutedSteps, stride};
use crate::staging::Staging;
use crate::weights::NO_SLOT;

/// A choice on the device: its expert and its weight.
const CHOICE_BYTES: usize = 8;
/// The numbers of a layer's tiles and of its experts in use.
const COUNTS_BYTES: usize = 8;

/// A pool, and the kernels for the experts that it keeps on the host.
#[derive(Clone)]
pub struct Offload {
    pub pool: Arc<dyn ExpertPool>,
    pub host: Arc<dyn HostKernels>,
}

/// What a layer whose experts are all resident sends to the outbox.
enum Unread {
    Routing { layer: usize, top_k: usize },
    Counts { pairs: usize },
}

pub struct Pooled {
    offload: Offload,
    stopwatch: Option<Stopwatch>,
    /// What is on its way to the outbox, and where it will be.
    unread: Vec<(Unread, Range<usize>)>,
    /// Carries the routing to the host, and then the rows that it needs.
    down: Staging,
    tables: Staging,
    up: Staging,
    outputs: Vec<f32>,
}

impl Pooled {
    /// A profile has its own timestamps, which leave no room for the pool's.
    pub fn new(context: &Context, offload: Offload, layers: &[RoutedSteps], is_profiled: bool) -> Result<Self> {
        let is_timed = offload.pool.collects_times() && !is_profiled;
        let table_bytes = layers.iter().map(|layer| layer.table.size()).max().unwrap_or(0);
        Ok(Self {
            offload,
            stopwatch: if is_timed { Stopwatch::new(context, 2 * layers.len())? } else { None },
            unread: Vec::new(),
            down: Staging::new(context, MapMode::Read, 0)?,
            tables: Staging::new(context, MapMode::Write, 2 * table_bytes)?,
            up: Staging::new(context, MapMode::Write, 0)?,
            outputs: Vec::new(),
        })
    }

    /// Starts a pass of `rows`, and returns the most that it adds to the outbox.
    pub fn begin(&mut self, layers: &[RoutedSteps], rows: usize) -> usize {
        self.unread.clear();
        let routing: usize = layers.iter().map(|layer| (rows * layer.top_k * CHOICE_BYTES).max(COUNTS_BYTES)).sum();
        routing + self.stopwatch.as_mut().map_or(0, Stopwatch::begin)
    }

    /// Records a routed layer's whole op.
    pub fn layer(&mut self, recorder: &mut Recorder, layer: &RoutedSteps) -> Result<()> {
        let pairs = recorder.extent.of(layer.rows).count * layer.top_k;
        let bytes = pairs * CHOICE_BYTES;
        if bytes > 0 && self.offload.pool.is_whole() {
            self.resident_experts(recorder, layer);
            let (unread, buffer, bytes) = match self.offload.pool.wants_routing() {
                true => (Unread::Routing { layer: layer.layer, top_k: layer.top_k }, layer.choices, bytes),
                false => (Unread::Counts { pairs }, layer.tiles, COUNTS_BYTES),
            };
            self.unread.push((unread, recorder.read_back(&recorder.buffers.scratch[buffer], bytes)));
            recorder.steps(layer.shared.clone());
        } else if bytes > 0 {
            let choices = self.read_routing(recorder, layer, bytes)?;
            self.split(recorder, layer, &choices)?;
        }
        recorder.steps(layer.shared.end..recorder.plan.nodes[layer.node].end);
        Ok(())
    }

    pub fn end(&mut self, recorder: &mut Recorder) {
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.end(recorder));
    }

    /// Tells the pool what the finished pass sent back.
    pub fn report(&mut self, outbox: &[u8]) {
        let pool = &self.offload.pool;
        for (unread, range) in self.unread.drain(..) {
            match unread {
                Unread::Routing { layer, top_k } => {
                    pool.observe(LayerRouting { layer, choices: &unpack_choices(&outbox[range]), top_k });
                }
                Unread::Counts { pairs } => {
                    let [_, experts]: [u32; 2] = bytemuck::pod_read_unaligned(&outbox[range]);
                    pool.record(Measured::DeviceExperts { experts: experts as usize, pairs });
                }
            }
        }
        if let Some(stopwatch) = &self.stopwatch {
            pool.record(Measured::DeviceCompute(stopwatch.total(outbox)));
        }
    }

    pub fn bytes(&self) -> u64 {
        self.down.size() + self.tables.size() + self.up.size()
    }

    fn resident_experts(&mut self, recorder: &mut Recorder, layer: &RoutedSteps) {
        match &mut self.stopwatch {
            Some(stopwatch) => stopwatch.time(recorder, layer.experts.clone()),
            None => recorder.steps(layer.experts.clone()),
        }
    }

    /// Runs all that has been recorded. The device is idle when this returns, so the pool may reuse any slot.
    fn read_routing(&mut self, recorder: &mut Recorder, layer: &RoutedSteps, bytes: usize) -> Result<Vec<Choice>> {
        let context = recorder.context;
        self.down.reserve(context, bytes as u64)?;
        recorder.copy(&recorder.buffers.scratch[layer.choices], 0, &self.down.for_device(context)?, 0, bytes);
        context.counters().read_back_bytes += bytes as u64;
        let submission = recorder.flush();
        [&mut self.down, &mut self.tables, &mut self.up]
            .into_iter()
            .for_each(|staging| staging.recall(submission.clone()));
        Ok(unpack_choices(&self.down.read(context)?[..bytes]))
    }

    /// Leaves every choice's output on the device, and the shared expert's.
    fn split(&mut self, recorder: &mut Recorder, layer: &RoutedSteps, choices: &[Choice]) -> Result<()> {
        let (context, Offload { pool, host }) = (recorder.context, self.offload.clone());
        let split = pool.split(LayerRouting { layer: layer.layer, choices, top_k: layer.top_k })?;
        let is_on_host = |expert: u32| split.ready[expert as usize].or(split.arriving[expert as usize]).is_none();
        let on_host: Vec<usize> = (0..choices.len()).filter(|&index| is_on_host(choices[index].expert)).collect();
        let mut rows: Vec<usize> = on_host.iter().map(|choice| choice / layer.top_k).collect();
        rows.dedup();
        let (row_bytes, device_row_bytes) = (4 * layer.cols, 4 * stride(layer.cols));

        let fetching = Instant::now();
        if !rows.is_empty() {
            self.down.reserve(context, (rows.len() * row_bytes) as u64)?;
            self.up.reserve(context, (on_host.len() * row_bytes) as u64)?;
            self.up.for_host(context)?;
            let (input, down) = (&recorder.buffers.scratch[layer.input], self.down.for_device(context)?);
            for (packed, row, count) in runs(&rows, row_bytes == device_row_bytes) {
                recorder.copy(input, row * device_row_bytes, &down, packed * row_bytes, count * row_bytes);
            }
            context.counters().read_back_bytes += (rows.len() * row_bytes) as u64;
            self.down.recall(recorder.flush());
        }

        let table_bytes = layer.table.size() as usize;
        for (offset, slots) in [(0, &split.ready), (table_bytes, &split.arriving)] {
            let table: Vec<u32> = slots.iter().map(|slot| slot.unwrap_or(NO_SLOT)).collect();
            self.tables.write(context, offset as u64, bytemuck::cast_slice(&table))?;
        }
        let tables = self.tables.for_device(context)?;
        let [any_ready, any_arriving] = [&split.ready, &split.arriving].map(|slots| slots.iter().any(Option::is_some));
        if any_ready {
            recorder.copy(&tables, 0, &layer.table, 0, table_bytes);
            self.resident_experts(recorder, layer);
        }
        recorder.steps(layer.shared.clone());
        if !rows.is_empty() || any_arriving {
            recorder.flush();
        }

        if !rows.is_empty() {
            let input: Vec<f32> = bytemuck::pod_collect_to_vec(&self.down.read(context)?[..rows.len() * row_bytes]);
            pool.record(Measured::RowsToHost { bytes: rows.len() * row_bytes, time: fetching.elapsed() });
            let pair = |(output, &choice): (u32, &usize)| {
                let row = rows.partition_point(|&row| row < choice / layer.top_k) as u32;
                Pair { row, expert: choices[choice].expert, output }
            };
            let pairs: Vec<Pair> = (0..).zip(&on_host).map(pair).collect();
            self.outputs.resize(pairs.len() * layer.cols, 0.0);
            pool.supply(layer.layer, &pairs, &mut |experts, pairs| {
                host.compute(experts, pairs, &input, &mut self.outputs)
            })?;

            let sending = Instant::now();
            self.up.write(context, 0, bytemuck::cast_slice(&self.outputs))?;
            let (up, outputs) = (self.up.for_device(context)?, &recorder.buffers.scratch[layer.outputs]);
            for (packed, choice, count) in runs(&on_host, row_bytes == device_row_bytes) {
                recorder.copy(&up, packed * row_bytes, outputs, choice * device_row_bytes, count * row_bytes);
            }
            pool.record(Measured::RowsToDevice { bytes: pairs.len() * row_bytes, time: sending.elapsed() });
        }
        if any_arriving {
            pool.await_copies()?;
            recorder.copy(&tables, table_bytes, &layer.table, 0, table_bytes);
            self.resident_experts(recorder, layer);
        }
        Ok(())
    }
}

/// Cuts rising `rows` into copies: each one's place in the list, its first row and its length.
fn runs(rows: &[usize], may_join: bool) -> impl Iterator<Item = (usize, usize, usize)> {
    rows.chunk_by(move |a, b| may_join && a + 1 == *b).scan(0, |end, run| {
        *end += run.len();
        Some((*end - run.len(), run[0], run.len()))
    })
}
