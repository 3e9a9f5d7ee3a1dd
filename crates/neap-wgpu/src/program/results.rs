//! Turns the bytes that come back into an [`Output`].

use std::ops::Range;

use neap_ir::{Choice, Graph, Kind, Output, Picked, TapData};

use crate::plan::stride;

/// Where a pass's results are in the outbox.
#[derive(Debug, Default)]
pub struct Receipt {
    pub picked: Range<usize>,
    pub logits: Range<usize>,
    /// One for each tap, or none.
    pub taps: Vec<Range<usize>>,
}

impl Receipt {
    pub fn unpack(&self, graph: &Graph, outbox: &[u8], output: &mut Output) {
        unpack_picks(&outbox[self.picked.clone()], &mut output.picked);
        output.logits.clear();
        output.logits.extend(floats(&outbox[self.logits.clone()], graph.logit_count().unwrap_or(1)));
        output.taps.clear();
        for (tap, range) in graph.taps().iter().zip(&self.taps) {
            let (shape, bytes) = (graph.shape(tap.value), &outbox[range.clone()]);
            output.taps.push(match shape.kind {
                Kind::Floats => TapData::Floats(floats(bytes, shape.cols).collect()),
                Kind::Routing(_) => TapData::Routing(unpack_choices(bytes)),
            });
        }
    }
}

pub fn unpack_picks(bytes: &[u8], picked: &mut Vec<Picked>) {
    picked.clear();
    picked.extend(pairs(bytes).map(|(token, confidence)| Picked { token, confidence }));
}

pub fn unpack_choices(bytes: &[u8]) -> Vec<Choice> {
    pairs(bytes).map(|(expert, weight)| Choice { expert, weight }).collect()
}

fn pairs(bytes: &[u8]) -> impl Iterator<Item = (u32, f32)> {
    bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned).map(|[index, bits]: [u32; 2]| (index, f32::from_bits(bits)))
}

/// The rows without their padding.
fn floats(bytes: &[u8], cols: usize) -> impl Iterator<Item = f32> {
    bytes
        .chunks_exact(4 * stride(cols))
        .flat_map(move |row| &row.as_chunks().0[..cols])
        .map(|&bytes| f32::from_le_bytes(bytes))
}
