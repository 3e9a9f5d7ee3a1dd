//! A compiled graph, and the passes over it.

mod buffers;
mod pooled;
mod profile;
mod recorder;
mod results;
mod stopwatch;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use neap_ir::{Batch, CompileOptions, Error, Graph, MemoryUse, Op, OpProfile, Output, Pick, Picked, Program, Result};
use wgpu::MapMode;

use self::buffers::Buffers;
pub use self::pooled::Offload;
use self::pooled::Pooled;
use self::profile::Profiler;
use self::recorder::Recorder;
use self::results::Receipt;
use crate::context::Context;
use crate::plan::{Extent, PICKED, Plan, TABLES, row_bytes, stride};
use crate::staging::{Staging, Uploader};
use crate::{FastPaths, weights};

pub struct GpuProgram {
    graph: Graph,
    device: OnDevice,
    pooled: Option<Pooled>,
    /// The tables, and then each embedding's rows, as they are sent.
    words: Vec<u32>,
    /// The sizes of the last pass, whose logits are still on the device.
    extent: Extent,
    /// Absent once the results are in `output`.
    receipt: Option<Result<Receipt>>,
    output: Output,
    repicked: Vec<Picked>,
}

struct OnDevice {
    context: Arc<Context>,
    plan: Plan,
    buffers: Buffers,
    inbox: Staging,
    outbox: Staging,
    profiler: Option<Profiler>,
}

impl OnDevice {
    /// One submission. It starts by sending `words`, of which the tables come first. `record` gets the buffer that
    /// they are all in, and may read back up to `reads` bytes.
    fn exchange<T>(
        &mut self,
        extent: &Extent,
        words: &[u32],
        reads: usize,
        record: impl FnOnce(&mut Recorder, &wgpu::Buffer) -> T,
    ) -> Result<T> {
        let Self { context, plan, buffers, inbox, outbox, profiler } = self;
        context.guarded(|| {
            buffers.fit(context, plan, extent)?;
            inbox.reserve(context, size_of_val(words) as u64)?;
            inbox.write(context, 0, bytemuck::cast_slice(words))?;
            outbox.reserve(context, reads as u64)?;
            if let Some(profiler) = profiler {
                // A pool may have a layer's experts run in two waves.
                let again: usize = plan.routed.iter().map(|layer| layer.experts.len()).sum();
                let once: usize = (0..plan.steps.len()).map(|step| buffers.groups(step).len()).sum();
                profiler.begin(context, once + again)?;
            }
            let sent = inbox.for_device(context)?;
            let mut recorder = Recorder {
                context,
                plan,
                buffers,
                extent: extent.clone(),
                profiler: profiler.as_mut(),
                pass: None,
                encoder: context.encoder(),
                outbox: outbox.for_device(context)?,
                read_so_far: 0,
            };
            recorder.copy(&sent, 0, &buffers.scratch[TABLES], 0, 4 * extent.table_words);
            let recorded = record(&mut recorder, &sent);
            let submission = recorder.submit();
            inbox.recall(submission.clone());
            outbox.recall(submission);
            Ok(recorded)
        })
    }

    /// Waits for the last submission, and shows `read` what it sent back.
    fn finish(&mut self, read: impl FnOnce(&[u8])) -> Result<()> {
        self.context.guarded(|| {
            // A pass that reads nothing back has used only the inbox.
            self.inbox.for_host(&self.context)?;
            read(&self.outbox.read(&self.context)?);
            self.profiler.as_mut().map_or(Ok(()), |profiler| profiler.collect(&self.context))
        })
    }
}

impl GpuProgram {
    pub fn new(
        context: &Arc<Context>,
        graph: &Graph,
        options: CompileOptions,
        fast_paths: FastPaths,
        offload: Option<Offload>,
    ) -> Result<Self> {
        let device = context.guarded(|| {
            let profiler = options.profile.then(|| Profiler::new(context)).transpose()?;
            let pool = offload.as_ref().map(|offload| &*offload.pool).filter(|pool| !pool.is_whole());
            let slots = pool.map(|pool| weights::pooled::attach(context, graph, pool)).transpose()?;
            let mut uploader = Uploader::new(context, weights::device_bytes(graph, pool.is_none()))?;
            let plan = Plan::new(&mut uploader, graph, options.precision, fast_paths, slots.as_deref())?;
            uploader.flush()?;
            let buffers = Buffers::new(context, graph, &plan, options.precision.cache_type(graph))?;
            let (inbox, outbox) =
                (Staging::new(context, MapMode::Write, 1 << 20)?, Staging::new(context, MapMode::Read, 4 << 10)?);
            context.wait(None)?;
            Ok(OnDevice { context: Arc::clone(context), plan, buffers, inbox, outbox, profiler })
        })?;
        let pooled = |offload| context.guarded(|| Pooled::new(context, offload, &device.plan.routed, options.profile));
        let pooled = offload.map(pooled).transpose()?;
        let (words, repicked) = Default::default();
        Ok(Self {
            graph: graph.clone(),
            device,
            pooled,
            words,
            extent: Extent::default(),
            receipt: None,
            output: Output::default(),
            repicked,
        })
    }

    /// Fills `words` for `batch`.
    fn prepare(&mut self, batch: &Batch) -> Extent {
        let extent = tables::write_batch(&mut self.words, &self.graph, batch);
        for node in self.graph.nodes_for(batch) {
            let Op::Embed { table } = &node.op else { continue };
            for &token in &batch.tokens {
                let start = self.words.len();
                self.words.resize(start + stride(table.cols()), 0);
                let row = bytemuck::cast_slice_mut(&mut self.words[start..][..table.cols()]);
                neap_quant::decode(table.dtype(), table.row(token as usize), row);
            }
        }
        extent
    }
}

/// A pass that is being recorded.
struct Pass<'a> {
    graph: &'a Graph,
    batch: &'a Batch,
    pooled: Option<&'a mut Pooled>,
    /// Where the next embedding's rows are in what was sent.
    embedded: usize,
    receipt: Receipt,
}

impl Pass<'_> {
    fn value_bytes(&self, value: neap_ir::Value) -> usize {
        let shape = self.graph.shape(value);
        self.batch.row_count(shape.rows) * row_bytes(shape)
    }

    fn read_bytes(&self, logit_row_bytes: usize) -> usize {
        let taps = self.graph.taps().iter().filter(|_| self.batch.read_taps).map(|tap| self.value_bytes(tap.value));
        let logit_rows = if self.batch.read_logits { self.batch.scored.len() } else { 0 };
        taps.sum::<usize>() + logit_rows * logit_row_bytes + 8 * self.batch.picks.len()
    }

    /// Records some of the graph's nodes. All that later ones need stays on the device.
    fn record_nodes(&mut self, recorder: &mut Recorder, sent: &wgpu::Buffer, nodes: Range<usize>) -> Result<()> {
        let (plan, buffers) = (recorder.plan, recorder.buffers);
        for index in nodes {
            let node = &self.graph.nodes()[index];
            let output =
                node.output.map(|value| (&buffers.scratch[plan.values[value.index()]], self.value_bytes(value)));
            if let (Op::Embed { .. }, Some((buffer, bytes))) = (&node.op, output) {
                recorder.copy(sent, self.embedded, buffer, 0, bytes);
                self.embedded += bytes;
            }
            match self.pooled.as_deref_mut().zip(plan.routed.iter().find(|layer| layer.node == index)) {
                Some((pooled, layer)) => pooled.layer(recorder, layer)?,
                None => recorder.steps(plan.nodes[index].clone()),
            }
            for (tap, range) in self.graph.taps().iter().zip(&mut self.receipt.taps) {
                if let Some((buffer, bytes)) = output.filter(|_| node.output == Some(tap.value)) {
                    *range = recorder.read_back(buffer, bytes);
                }
            }
        }
        Ok(())
    }

    fn record_results(&mut self, recorder: &mut Recorder) {
        self.receipt.picked = record_picks(recorder);
        let (buffers, start) = (recorder.buffers, recorder.read_so_far);
        for (rows, logits) in
            buffers.logit_rows(self.batch.scored.len()).zip(&buffers.logits).filter(|_| self.batch.read_logits)
        {
            recorder.read_back(logits, rows.len() * buffers.logit_row_bytes);
        }
        self.receipt.logits = start..recorder.read_so_far;
        self.pooled.iter_mut().for_each(|pooled| pooled.end(recorder));
    }
}

fn record_picks(recorder: &mut Recorder) -> Range<usize> {
    recorder.steps(recorder.plan.picking.clone());
    recorder.read_back(&recorder.buffers.scratch[PICKED], 8 * recorder.extent.picks)
}

impl Program for GpuProgram {
    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        let OnDevice { context, buffers, .. } = &mut self.device;
        context.guarded(|| buffers.reserve_pages(context, count))
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        let OnDevice { context, buffers, .. } = &self.device;
        context.guarded(|| buffers.copy_page(context, from, to))
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        batch.check(&self.graph, self.device.buffers.pages)?;
        let extent = self.prepare(batch);
        let taps = vec![0..0; if batch.read_taps { self.graph.taps().len() } else { 0 }];
        let receipt = Receipt { taps, ..Receipt::default() };
        let mut pooled = self.pooled.as_mut();
        let for_pool = pooled.as_mut().map_or(0, |pooled| pooled.begin(&self.device.plan.routed, batch.tokens.len()));
        let mut pass = Pass { graph: &self.graph, batch, pooled, embedded: 4 * extent.table_words, receipt };
        let reads = pass.read_bytes(self.device.buffers.logit_row_bytes) + for_pool;
        let submitted = self.device.exchange(&extent, &self.words, reads, |recorder, sent| {
            pass.record_nodes(recorder, sent, 0..pass.graph.nodes_for(batch).len())?;
            pass.record_results(recorder);
            Ok(())
        });
        let submitted = submitted.flatten();
        self.extent = if submitted.is_ok() { extent } else { Extent::default() };
        self.receipt = Some(submitted.clone().map(|()| pass.receipt));
        submitted
    }

    fn wait(&mut self) -> Result<&Output> {
        if let Some(receipt) = &self.receipt {
            let receipt = receipt.as_ref().map_err(Error::clone)?;
            self.device.finish(|outbox| {
                receipt.unpack(&self.graph, outbox, &mut self.output);
                self.pooled.iter_mut().for_each(|pooled| pooled.report(outbox));
            })?;
            self.receipt = None;
        }
        Ok(&self.output)
    }

    fn repick(&mut self, picks: &[(u32, Pick)]) -> Result<&[Picked]> {
        Batch::check_repicks(&self.graph, self.extent.scored.count, picks)?;
        self.wait()?;
        self.words.clear();
        tables::write_picks(&mut self.words, &mut self.extent, picks.iter().copied());
        let range =
            self.device.exchange(&self.extent, &self.words, 8 * picks.len(), |recorder, _| record_picks(recorder))?;
        self.device.finish(|outbox| results::unpack_picks(&outbox[range], &mut self.repicked))?;
        Ok(&self.repicked)
    }

    fn memory(&self) -> MemoryUse {
        let OnDevice { buffers, inbox, outbox, .. } = &self.device;
        let memory = buffers.memory();
        let staging = inbox.size() + outbox.size() + self.pooled.as_ref().map_or(0, Pooled::bytes);
        MemoryUse { scratch: memory.scratch + staging as usize, ..memory }
    }

    fn take_profile(&mut self) -> Vec<OpProfile> {
        self.device.profiler.as_mut().map(Profiler::take).unwrap_or_default()
    }
}
