//! A program, with the expert store that has to know where its passes begin and end.

use std::sync::Arc;

use neap_experts::{Counters, ExpertStore, Phase};
use neap_ir::{Batch, Output, Program, Result};

pub(crate) struct Runner {
    program: Box<dyn Program>,
    pub experts: Option<Arc<ExpertStore>>,
    /// One for each decoding sequence of the coming pass. A pass with none counts as a prefill.
    pub phases: Vec<Phase>,
    /// What the experts cost in the last pass.
    pub counters: Counters,
}

impl Runner {
    pub fn new(program: Box<dyn Program>) -> Self {
        Self { program, experts: None, phases: Vec::new(), counters: Counters::default() }
    }

    pub fn as_mut(&mut self) -> &mut dyn Program {
        self.program.as_mut()
    }

    pub fn run(&mut self, batch: &Batch) -> Result<&Output> {
        let Some(experts) = &self.experts else { return self.program.run(batch) };
        if self.phases.is_empty() {
            self.phases.push(Phase { prefill: true, ..Phase::default() });
        }
        experts.begin_pass(&self.phases);
        self.phases.clear();
        let (output, counters) = (self.program.run(batch), experts.end_pass());
        let output = output?;
        self.counters = counters?;
        Ok(output)
    }
}
