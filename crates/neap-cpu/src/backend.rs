use std::sync::Arc;

use neap_ir::{Backend, CompileOptions, ExpertPool, Graph, Program};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::isa::InstructionSet;
use crate::program::CpuProgram;
use crate::self_check;

/// The most threads that a backend takes.
pub const MAX_THREADS: usize = 1024;

/// Why a [`CpuBackend`] could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The number of threads is out of range.
    #[error("threads must be from 1 to {MAX_THREADS}, not {0}")]
    ThreadCount(usize),
    /// The system refused a thread.
    #[error("could not start threads: {0}")]
    Spawn(String),
}

/// How to make a [`CpuBackend`].
#[derive(Debug, Clone, Copy, Default)]
pub struct CpuOptions {
    /// The threads that work on a pass, the caller's among them. By default, one for each physical core that the
    /// process may use.
    pub threads: Option<usize>,
    /// The kernels. By default, the fastest that agree with the portable ones in a check at start-up.
    pub instruction_set: Option<InstructionSet>,
}

/// The CPU as a [`Backend`]. It owns its threads, and the programs that it compiles share them.
#[derive(Debug, Clone)]
pub struct CpuBackend {
    pub(crate) helpers: Option<Arc<ThreadPool>>,
    isa: InstructionSet,
    distrusted: Vec<InstructionSet>,
    experts: Option<Arc<dyn ExpertPool>>,
}

impl CpuBackend {
    /// Starts the threads and chooses the kernels.
    pub fn new(options: CpuOptions) -> Result<Self, Error> {
        // Two threads on one core would share its vector units and halve its caches.
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(num_cpus::get_physical());
        let threads = options.threads.unwrap_or_else(|| cores().clamp(1, MAX_THREADS));
        let helpers = match threads {
            1 => None,
            2..=MAX_THREADS => {
                let pool =
                    ThreadPoolBuilder::new().num_threads(threads - 1).thread_name(|index| format!("neap-cpu-{index}"));
                Some(Arc::new(pool.build().map_err(|error| Error::Spawn(error.to_string()))?))
            }
            _ => return Err(Error::ThreadCount(threads)),
        };
        let (isa, distrusted) = match options.instruction_set {
            Some(isa) => (isa, Vec::new()),
            None => first_trusted(InstructionSet::available(), self_check::passes),
        };
        Ok(Self { helpers, isa, distrusted, experts: None })
    }

    /// Has the program that it compiles take its routed experts from `pool`, which was made for the same graph.
    pub fn with_experts(self, pool: Arc<dyn ExpertPool>) -> Self {
        Self { experts: Some(pool), ..self }
    }

    /// The threads that work on a pass.
    pub fn threads(&self) -> usize {
        1 + self.helpers.as_ref().map_or(0, |pool| pool.current_num_threads())
    }

    /// The kernels in use.
    pub fn instruction_set(&self) -> InstructionSet {
        self.isa
    }
}

/// The first of `sets` that `passes`, and those before it.
fn first_trusted(
    mut sets: Vec<InstructionSet>,
    passes: fn(InstructionSet) -> bool,
) -> (InstructionSet, Vec<InstructionSet>) {
    let failures = sets.iter().take_while(|&&isa| !passes(isa)).count();
    let trusted = sets.drain(failures..).next();
    (trusted.unwrap_or(InstructionSet::PORTABLE), sets)
}

impl Backend for CpuBackend {
    fn description(&self) -> String {
        let plural = if self.threads() == 1 { "" } else { "s" };
        let failures: String = self.distrusted.iter().map(|isa| format!("; {isa} failed its self-check")).collect();
        format!("CPU ({}, {} thread{plural}{failures})", self.isa, self.threads())
    }

    fn compile(&self, graph: &Graph, options: CompileOptions) -> neap_ir::Result<Box<dyn Program>> {
        Ok(Box::new(CpuProgram::new(self.helpers.clone(), self.isa, graph, options).with_experts(self.experts.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_fail_their_check_are_passed_over_and_named() {
        let sets = vec![InstructionSet::WIDE, InstructionSet::PORTABLE];
        let (isa, distrusted) = first_trusted(sets, |isa| isa.to_string() == "portable");
        let description = CpuBackend { helpers: None, isa, distrusted, experts: None }.description();
        assert_eq!(description, "CPU (portable, 1 thread; portable, 16 lanes failed its self-check)");
    }

    #[test]
    fn a_thread_count_out_of_range_is_refused() {
        let error = CpuBackend::new(CpuOptions { threads: Some(0), ..CpuOptions::default() }).unwrap_err();
        assert_eq!(error.to_string(), "threads must be from 1 to 1024, not 0");
    }
}
