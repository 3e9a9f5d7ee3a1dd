//! The meaning of each op, written for clarity and sharing no code with any kernel.

mod attention;
mod dense;
mod machine;
mod picking;
mod routing;

use neap_ir::{
    Backend, Batch, CompileOptions, Error, Graph, MemoryUse, OpProfile, Output, Pick, Picked, Program, Result, TapData,
};
use neap_quant::HostTensor;

use crate::Operands;
pub(crate) use dense::Bounded;
pub(crate) use machine::{Decode, Machine, Made};
pub(crate) use picking::pick;

/// A slow backend that computes each op in f64, whatever the precision, and rounds its result to f32.
#[derive(Debug, Clone, Copy)]
pub struct Interpreter {
    pub(crate) decode: Decode,
}

impl Default for Interpreter {
    fn default() -> Self {
        Self { decode: HostTensor::to_f32 }
    }
}

impl Backend for Interpreter {
    fn description(&self) -> String {
        "the f64 interpreter".into()
    }

    fn compile(&self, graph: &Graph, options: CompileOptions) -> Result<Box<dyn Program>> {
        let machine = Machine::new(graph, options.precision, Operands::Integers, self.decode);
        Ok(Box::new(Interpreted { machine, logits: Vec::new(), output: Output::default(), repicked: Vec::new() }))
    }
}

struct Interpreted {
    machine: Machine,
    logits: Vec<Vec<f32>>,
    output: Output,
    repicked: Vec<Picked>,
}

impl Program for Interpreted {
    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.machine.reserve_pages(count);
        Ok(())
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        let pages = &mut self.machine.pages;
        if from.max(to) as usize >= pages.len() {
            return Err(Error::Batch(format!("page {} is outside a cache of {}", from.max(to), pages.len())));
        }
        pages[to as usize] = pages[from as usize].clone();
        Ok(())
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        batch.check(&self.machine.graph, self.machine.pages.len())?;
        let logit_count = self.machine.graph.logit_count().unwrap_or(1);
        self.machine.run(batch, |_, value, made| {
            let rounded = made.to_tap();
            if let (None, TapData::Floats(logits)) = (value, &rounded) {
                self.logits = logits.chunks_exact(logit_count).map(<[f32]>::to_vec).collect();
            }
            Ok::<_, Error>(rounded)
        })?;
        let taps = self.machine.graph.taps().iter().filter(|_| batch.read_taps);
        self.output = Output {
            picked: self.logits.iter().zip(&batch.picks).map(|(logits, how)| pick(logits, how, [0.0; 2])).collect(),
            logits: if batch.read_logits { self.logits.concat() } else { Vec::new() },
            taps: taps.map(|tap| self.machine.value(tap.value).clone()).collect(),
        };
        Ok(())
    }

    fn wait(&mut self) -> Result<&Output> {
        Ok(&self.output)
    }

    fn repick(&mut self, picks: &[(u32, Pick)]) -> Result<&[Picked]> {
        Batch::check_repicks(&self.machine.graph, self.logits.len(), picks)?;
        self.repicked = picks.iter().map(|(row, how)| pick(&self.logits[*row as usize], how, [0.0; 2])).collect();
        Ok(&self.repicked)
    }

    fn memory(&self) -> MemoryUse {
        let page = self.machine.graph.cache().map_or(0, |cache| cache.page_elements() * size_of::<f64>());
        MemoryUse { cache: self.machine.pages.len() * page, scratch: 0 }
    }

    fn take_profile(&mut self) -> Vec<OpProfile> {
        Vec::new()
    }
}
