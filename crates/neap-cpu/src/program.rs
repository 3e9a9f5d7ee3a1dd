use std::sync::Arc;

use neap_ir::{
    Batch, CompileOptions, ExpertPool, Graph, MemoryUse, OpProfile, Output, Pick, Picked, Precision, Program, Result,
};
use rayon::ThreadPool;

use crate::cache::Cache;
use crate::isa::InstructionSet;
use crate::pass::State;
use crate::team::Team;
use crate::workspace::{Context, Workspace};

/// The threads that run a program: the caller's, and the backend's helpers.
pub(crate) struct Runner {
    helpers: Option<Arc<ThreadPool>>,
    team: Team<Workspace>,
    isa: InstructionSet,
    precision: Precision,
}

impl Runner {
    pub(crate) fn new(helpers: Option<Arc<ThreadPool>>, isa: InstructionSet, precision: Precision) -> Self {
        let team = Team::new(1 + helpers.as_ref().map_or(0, |pool| pool.current_num_threads()));
        Self { helpers, team, isa, precision }
    }

    pub(crate) fn run<R>(&mut self, pass: impl FnOnce(&Context<'_>) -> R) -> R {
        let Self { isa, precision, .. } = *self;
        self.team
            .assemble(self.helpers.as_deref(), |crew| pass(&Context { crew, isa, precision, cost: Default::default() }))
    }
}

pub(crate) struct CpuProgram {
    runner: Runner,
    state: State,
    /// How many rows the last pass scored.
    scored: usize,
    repicks: (Vec<u32>, Vec<Pick>),
    repicked: Vec<Picked>,
}

impl CpuProgram {
    pub(crate) fn new(
        helpers: Option<Arc<ThreadPool>>,
        isa: InstructionSet,
        graph: &Graph,
        options: CompileOptions,
    ) -> Self {
        let cache = Cache::new(graph.cache(), options.precision.cache_type(graph));
        Self {
            runner: Runner::new(helpers, isa, options.precision),
            state: State::new(graph.clone(), cache, options.profile),
            scored: 0,
            repicks: Default::default(),
            repicked: Vec::new(),
        }
    }

    pub(crate) fn with_experts(mut self, pool: Option<Arc<dyn ExpertPool>>) -> Self {
        self.state.experts = pool;
        self
    }
}

impl Program for CpuProgram {
    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.state.cache.reserve(count)
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.state.cache.copy_page(from, to)
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        batch.check(&self.state.graph, self.state.cache.page_count())?;
        self.scored = 0;
        self.runner.run(|context| self.state.run(context, batch))?;
        self.scored = batch.scored.len();
        Ok(())
    }

    fn wait(&mut self) -> Result<&Output> {
        Ok(&self.state.output)
    }

    fn repick(&mut self, picks: &[(u32, Pick)]) -> Result<&[Picked]> {
        Batch::check_repicks(&self.state.graph, self.scored, picks)?;
        self.repicks.0.clear();
        self.repicks.1.clear();
        self.repicks.extend(picks.iter().copied());
        self.repicked.clear();
        self.runner.run(|context| self.state.repick(context, &self.repicks.0, &self.repicks.1, &mut self.repicked));
        Ok(&self.repicked)
    }

    fn memory(&self) -> MemoryUse {
        let threads: usize = self.runner.team.workspaces().map(|workspace| workspace.bytes()).sum();
        MemoryUse { cache: self.state.cache.bytes(), scratch: self.state.scratch_bytes() + threads }
    }

    fn take_profile(&mut self) -> Vec<OpProfile> {
        self.state.profile.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
