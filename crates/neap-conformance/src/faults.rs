//! Shows that the suite passes the interpreter, and fails it with any one of the faults that kernels tend to have.

use neap_ir::{
    Backend, Batch, CompileOptions, Confidence, Graph, MemoryUse, OpProfile, Output, Pick, Picked, Program, Result,
    Sampling, TapData,
};
use neap_quant::{DType, HostTensor};

use crate::interpreter::Decode;
use crate::{Group, Interpreter, Operands, run, run_with};

mod sound {
    crate::conformance_tests!(
        || [Box::new(crate::Interpreter::default()) as Box<dyn crate::Backend>],
        independent_rows
    );
}

/// Applies `spoil` to each row of every matrix that is not F32, as the suite's inputs are.
fn spoiled(tensor: &HostTensor, spoil: fn(&mut [f32])) -> Vec<f32> {
    let mut weights = tensor.to_f32();
    weights.chunks_exact_mut(tensor.cols()).filter(|_| tensor.dtype() != DType::F32).for_each(spoil);
    weights
}

#[test]
fn a_wrong_lane_or_scale_fails_every_case_of_every_type() {
    let faults: [(&str, Decode); 3] = [
        ("swapped lanes", |tensor| {
            spoiled(tensor, |row| row.chunks_mut(32).for_each(|block| block.swap(1 % block.len(), 2 % block.len())))
        }),
        ("a block's scale doubled", |tensor| spoiled(tensor, |row| row.iter_mut().take(32).for_each(|w| *w *= 2.0))),
        ("every scale 10% high", |tensor| spoiled(tensor, |row| row.iter_mut().for_each(|w| *w *= 1.1))),
    ];
    for (fault, decode) in faults {
        let faulty = Interpreter { decode };
        for group in [Group::Linear, Group::Mlp, Group::Experts, Group::Head] {
            // These operands have the widest bounds.
            let report = run_with(&faulty, Operands::Halves, group);
            let sound_cases = match group {
                Group::Linear => 12,
                Group::Experts => 2,
                _ => 4,
            };
            assert_eq!(report.failures.len(), report.cases - sound_cases, "{fault}: {report}");
        }
    }
}

#[test]
fn sixteen_bit_weights_fail_in_exact_precision() {
    let decode: Decode =
        |tensor| spoiled(tensor, |row| row.iter_mut().for_each(|w| *w = half::f16::from_f32(*w).to_f32()));
    let report = run(&Interpreter { decode }, Group::Linear);
    assert!(report.failures.iter().any(|(case, _)| case == "Q4_K, 67 by 768, Exact"), "{report}");
}

#[derive(Clone, Copy)]
enum Fault {
    Batch(fn(&mut Batch)),
    Sampling(fn(&mut Sampling)),
    Output(fn(&mut Output)),
    NoCopy,
}

impl Backend for Fault {
    fn description(&self) -> String {
        "a faulty interpreter".into()
    }

    fn compile(&self, graph: &Graph, options: CompileOptions) -> Result<Box<dyn Program>> {
        Ok(Box::new(Faulty {
            fault: *self,
            sound: Interpreter::default().compile(graph, options)?,
            output: Output::default(),
        }))
    }
}

struct Faulty {
    fault: Fault,
    sound: Box<dyn Program>,
    output: Output,
}

impl Program for Faulty {
    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.sound.reserve_pages(count)
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        if let Fault::NoCopy = self.fault { Ok(()) } else { self.sound.copy_page(from, to) }
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        let mut batch = batch.clone();
        match self.fault {
            Fault::Batch(spoil) => spoil(&mut batch),
            Fault::Sampling(spoil) => batch.picks.iter_mut().filter_map(|pick| pick.sampling.as_mut()).for_each(spoil),
            _ => {}
        }
        self.sound.submit(&batch)
    }

    fn wait(&mut self) -> Result<&Output> {
        self.output = self.sound.wait()?.clone();
        if let Fault::Output(spoil) = self.fault {
            spoil(&mut self.output);
        }
        Ok(&self.output)
    }

    fn repick(&mut self, picks: &[(u32, Pick)]) -> Result<&[Picked]> {
        self.sound.repick(picks)
    }

    fn memory(&self) -> MemoryUse {
        self.sound.memory()
    }

    fn take_profile(&mut self) -> Vec<OpProfile> {
        Vec::new()
    }
}

fn scale_last_tap(output: &mut Output, factor: f32) {
    match output.taps.last_mut() {
        Some(TapData::Floats(values)) => values.iter_mut().for_each(|value| *value *= factor),
        Some(TapData::Routing(choices)) => choices.iter_mut().for_each(|choice| choice.weight *= factor),
        None => {}
    }
}

#[test]
fn attention_that_misses_one_key_fails_every_case() {
    let fault = Fault::Batch(|batch| batch.visible.iter_mut().for_each(|count| *count = (*count - 1).max(1)));
    let report = run(&fault, Group::Attention);
    assert_eq!(report.failures.len(), report.cases, "{report}");
}

#[test]
fn each_other_fault_fails_its_group() {
    let faults = [
        (Group::Rows, Fault::Batch(|batch| batch.positions.iter_mut().for_each(|position| *position &= 0xffff))),
        (Group::Rows, Fault::Output(|output| scale_last_tap(output, 1.0001))),
        (Group::Extremes, Fault::Output(|output| scale_last_tap(output, 1.001))),
        (
            Group::Routing,
            Fault::Batch(|batch| batch.sequences.iter_mut().for_each(|sequence| sequence.first_slot += 1)),
        ),
        (Group::Routing, Fault::Output(|output| scale_last_tap(output, 1.001))),
        (Group::Attention, Fault::NoCopy),
        (Group::Attention, Fault::Batch(|batch| batch.pages.iter_mut().for_each(|page| *page &= !1))),
        (Group::Picks, Fault::Batch(|batch| batch.picks.iter_mut().for_each(|pick| pick.banned[2] = None))),
        (Group::Picks, Fault::Batch(|batch| batch.picks.iter_mut().for_each(|pick| pick.limit = u32::MAX))),
        (Group::Picks, Fault::Sampling(|sampling| sampling.top_k = sampling.top_k.map(|top_k| top_k + 1))),
        (Group::Picks, Fault::Sampling(|sampling| sampling.top_p = sampling.top_p.map(|top_p| top_p * 0.99))),
        (Group::Picks, Fault::Sampling(|sampling| sampling.temperature *= 1.001)),
        (Group::Picks, Fault::Sampling(|sampling| sampling.confidence = Confidence::Plain)),
        (
            Group::Network,
            Fault::Output(|output| output.picked.iter_mut().for_each(|p| p.confidence = p.confidence.max(0.0))),
        ),
        (Group::Batches, Fault::Batch(|batch| batch.scored.sort_unstable())),
        (Group::IndependentRows, Fault::Output(|output| output.logits[0] = output.logits[0].next_up())),
    ];
    for (index, (group, fault)) in faults.into_iter().enumerate() {
        assert!(!run(&fault, group).passed(), "fault {index} passed {group:?}");
    }
}
