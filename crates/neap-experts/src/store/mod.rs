//! The pool that really holds and moves experts.

mod mover;
mod pool;

use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neap_ir::Graph;

use self::mover::{Host, Mover};
use crate::file::FileTier;
use crate::layout::routed_layers;
use crate::{Costs, Counters, Hardware, Layout, Locate, Options, Phase, Placement, Plan, Result, TracePass, Work};

/// While nothing is copied, the estimate of a copy's cost falls by this factor in each pass. One that was measured
/// over a cold disk would otherwise stop all promotions, and so never be corrected.
const COPY_DOUBT: f64 = 0.98;

/// Where each expert is, by routed layer and then by index.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Residency {
    /// On the GPU.
    pub gpu: Vec<Vec<bool>>,
    /// In RAM. An expert in a mapped file counts.
    pub ram: Vec<Vec<bool>>,
}

impl Residency {
    /// For each index, whether any layer has that expert on the GPU.
    pub fn merged_gpu(&self) -> Vec<bool> {
        merged(&self.gpu)
    }

    /// For each index, whether any layer has that expert in RAM.
    pub fn merged_ram(&self) -> Vec<bool> {
        merged(&self.ram)
    }
}

fn merged(layers: &[Vec<bool>]) -> Vec<bool> {
    (0..layers.first().map_or(0, Vec::len)).map(|expert| layers.iter().any(|layer| layer[expert])).collect()
}

/// A graph's routed experts, placed by a [`Plan`]. One program runs them; any thread may read the statistics and
/// masks, without waiting for a pass.
pub struct ExpertStore {
    plan: Plan,
    layout: Layout,
    collects_times: bool,
    host: Arc<Host>,
    /// Taken before `state`, and only by the thread that runs the pass.
    mover: Mutex<Option<Mover>>,
    state: Mutex<State>,
}

struct State {
    placement: Placement,
    costs: Costs,
    /// The slots that the running layer waits for.
    awaited: Vec<usize>,
    pass: Counters,
    gpu_work: Work,
    total: Counters,
    trace: Option<(Box<dyn Write + Send>, TracePass)>,
}

impl ExpertStore {
    /// Takes charge of `graph`'s experts, under a `plan` that was made from `layout` and `options`. Nothing is read yet.
    pub fn new(graph: &Graph, layout: Layout, plan: Plan, options: &Options, locate: &Locate<'_>) -> Result<Self> {
        let experts: Vec<_> = routed_layers(graph).cloned().collect();
        let host = match plan.ram_experts_per_layer {
            Some(per_layer) => Host::File(FileTier::new(&layout, per_layer, &experts, locate)?),
            None => Host::Mapped(experts),
        };
        let state = State {
            placement: Placement::new(
                &layout,
                if plan.is_split() { plan.gpu_expert_budget_per_layer } else { 0 },
                options,
            ),
            costs: Hardware::default().costs(),
            awaited: Vec::new(),
            pass: Counters::default(),
            gpu_work: Work::default(),
            total: Counters::default(),
            trace: None,
        };
        let (host, state) = (Arc::new(host), Mutex::new(state));
        Ok(Self { plan, layout, collects_times: !options.skip_times, host, mover: Mutex::default(), state })
    }

    /// How memory is divided.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The experts' numbers and sizes.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The totals of all finished passes since the last reset.
    pub fn stats(&self) -> Counters {
        lock(&self.state).total
    }

    /// Returns the totals, and starts them again from 0.
    pub fn reset_stats(&self) -> Counters {
        std::mem::take(&mut lock(&self.state).total)
    }

    /// The speeds that it has measured. Until it has, they are those of the default [`Hardware`].
    pub fn costs(&self) -> Costs {
        lock(&self.state).costs
    }

    /// Where the experts are now.
    pub fn residency(&self) -> Residency {
        let every = |value: bool| vec![vec![value; self.layout.experts]; self.layout.layers.len()];
        let gpu = match self.plan.is_split() {
            true => lock(&self.state).placement.slots().masks(),
            false => every(self.plan.gpu.is_some()),
        };
        let ram = match &*self.host {
            Host::Mapped(_) => every(self.plan.ram.experts > 0),
            Host::File(file) => file.with_residents(|ram| ram.slots.masks()),
        };
        Residency { gpu, ram }
    }

    /// Writes each later pass's routing to `sink`, as a [`TracePass`] on a line of JSON.
    pub fn trace_routing(&self, sink: impl Write + Send + 'static) {
        lock(&self.state).trace = Some((Box::new(sink), TracePass::default()));
    }

    /// Starts a pass over sequences in `phases`.
    pub fn begin_pass(&self, phases: &[Phase]) {
        let mut state = lock(&self.state);
        state.placement.begin_pass(phases);
        state.gpu_work = Work::default();
        if let Some((_, pass)) = &mut state.trace {
            let Phase { block, step, prefill, .. } = phases.first().copied().unwrap_or_default();
            *pass = TracePass { block, step, prefill, experts: Vec::new() };
        }
    }

    /// Ends the pass, whether or not it succeeded, and returns what it cost.
    pub fn end_pass(&self) -> neap_ir::Result<Counters> {
        // A layer that failed may have left copies that it was to wait for.
        _ = neap_ir::ExpertPool::await_copies(self);
        let mut state = lock(&self.state);
        let mut counters = std::mem::take(&mut state.pass);
        counters.merge(&self.host.file().map(FileTier::take_counters).unwrap_or_default());
        if counters.promotions == 0 && self.plan.is_split() {
            state.costs.copy_per_byte *= COPY_DOUBT;
        }
        if !self.collects_times {
            counters.clear_times();
        }
        state.total.merge(&counters);
        if let Some((sink, pass)) = state.trace.as_mut().filter(|(_, pass)| !pass.experts.is_empty()) {
            let line = serde_json::to_string(pass).map_err(Into::into);
            line.and_then(|line| sink.write_all((line + "\n").as_bytes()))
                .map_err(|error| neap_ir::Error::File(format!("the routing trace can't be written: {error}")))?;
        }
        Ok(counters)
    }
}

impl fmt::Debug for ExpertStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExpertStore").field("plan", &self.plan).finish_non_exhaustive()
    }
}

/// No caller's kernel runs under these locks, so a panic in one leaves what they guard valid.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
