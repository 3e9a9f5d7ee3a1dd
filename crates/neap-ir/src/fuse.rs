use crate::{Graph, Node, Op};

/// Folds each sum into the product just before it, where nothing else reads that product.
pub(crate) fn residuals(graph: &mut Graph) {
    let mut readers = vec![0_usize; graph.value_count()];
    let read = graph.nodes.iter().flat_map(|node| node.op.inputs());
    for value in read.chain(graph.taps.iter().map(|tap| tap.value)) {
        readers[value.index()] += 1;
    }
    let mut fused: Vec<Node> = Vec::with_capacity(graph.nodes.len());
    for node in graph.nodes.drain(..) {
        if let Op::Add { left, right } = node.op
            && let Some(Node { op, output: Some(product) }) = fused.last_mut()
            && let Op::Linear { residual: residual @ None, .. } | Op::FeedForward { residual: residual @ None, .. } = op
            && (*product == left || *product == right)
            && readers[product.index()] == 1
            && let Some(sum) = node.output
        {
            *residual = Some(if *product == right { left } else { right });
            *product = sum;
        } else {
            fused.push(node);
        }
    }
    graph.nodes = fused;
}
