use crate::{Graph, Shape, Value};

/// Assigns a graph's values to a few buffers. Values share one when they have the same shape and are never live at
/// once, and an op's output never shares with its inputs.
///
/// A tapped value may be overwritten later, so a backend copies it out as soon as it is made.
#[derive(Debug, Clone)]
pub struct BufferPlan {
    buffer_of: Vec<usize>,
    shapes: Vec<Shape>,
}

impl BufferPlan {
    /// Plans `graph`.
    pub fn new(graph: &Graph) -> Self {
        let mut last_use = vec![0; graph.value_count()];
        for (index, node) in graph.nodes().iter().enumerate() {
            node.op.inputs().chain(node.output).for_each(|value| last_use[value.index()] = index);
        }
        let mut plan = Self { buffer_of: vec![usize::MAX; graph.value_count()], shapes: Vec::new() };
        let mut busy_until: Vec<usize> = Vec::new();
        for (index, node) in graph.nodes().iter().enumerate() {
            let Some(value) = node.output else { continue };
            let shape = graph.shape(value);
            let free = (0..busy_until.len()).find(|&buffer| busy_until[buffer] < index && plan.shapes[buffer] == shape);
            let buffer = free.unwrap_or_else(|| {
                plan.shapes.push(shape);
                busy_until.push(0);
                busy_until.len() - 1
            });
            busy_until[buffer] = last_use[value.index()];
            plan.buffer_of[value.index()] = buffer;
        }
        plan
    }

    /// The shape of each buffer.
    pub fn buffers(&self) -> &[Shape] {
        &self.shapes
    }

    /// The index in [`buffers`](Self::buffers) of the one that holds `value`.
    pub fn buffer_of(&self, value: Value) -> usize {
        self.buffer_of[value.index()]
    }
}
