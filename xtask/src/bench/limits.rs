//! How far a step is from what the machine could do.

use neap_cli::bench::OpCost;
use neap_cli::terminal::{Table, with_unit};
use neap_cpu::Limits;

/// The least time, in milliseconds, in which an op's bytes can be read and its arithmetic done.
fn floors(limits: &Limits, op: &OpCost) -> (f64, f64) {
    let arithmetic = op.float_macs / limits.f32_macs_per_second + op.integer_macs / limits.int8_macs_per_second;
    (1e3 * op.bytes / limits.read_bytes_per_second, 1e3 * arithmetic)
}

pub fn describe(limits: &Limits, profile: &[OpCost], step_ms: f64) -> String {
    let mut table = Table::new(["op", "ms", "read", "multiply-adds", "reading ms", "arithmetic ms", "over the limit"]);
    let (mut all_reading, mut all_arithmetic, mut in_turn) = (0.0, 0.0, 0.0);
    for op in profile {
        let (reading, arithmetic) = floors(limits, op);
        let floor = reading.max(arithmetic);
        all_reading += reading;
        all_arithmetic += arithmetic;
        in_turn += floor;
        table.row([
            op.op.clone(),
            format!("{:.2}", op.ms),
            with_unit(op.bytes, "B"),
            with_unit(op.float_macs + op.integer_macs, ""),
            format!("{reading:.2}"),
            format!("{arithmetic:.2}"),
            if floor > 0.0 { format!("{:.2}", op.ms / floor) } else { "-".to_owned() },
        ]);
    }
    let overlapped = f64::max(all_reading, all_arithmetic);
    format!(
        "CPU limits: {:.1} GB/s read; {:.0} G multiply-adds/s in f32 and {:.0} G in int8\n\n{table}\n\n\
         Each op at its limit, in turn: {in_turn:.1} ms. The step takes {:.2} times that.\n\
         All reading overlapped with all arithmetic: {overlapped:.1} ms. The step takes {:.2} times that.",
        limits.read_bytes_per_second / 1e9,
        limits.f32_macs_per_second / 1e9,
        limits.int8_macs_per_second / 1e9,
        step_ms / in_turn,
        step_ms / overlapped,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_op_is_bound_by_the_slower_of_reading_and_arithmetic() {
        let limits = Limits { read_bytes_per_second: 1e9, f32_macs_per_second: 1e9, int8_macs_per_second: 4e9 };
        let op = |bytes, float_macs, integer_macs| OpCost {
            op: "op".into(),
            calls: 1.0,
            ms: 1.0,
            bytes,
            float_macs,
            integer_macs,
        };
        let text = describe(&limits, &[op(30e6, 0.0, 40e6), op(2e6, 5e6, 20e6)], 80.0);
        assert!(text.contains("in turn: 40.0 ms. The step takes 2.00 times"), "{text}");
        assert!(text.contains("arithmetic: 32.0 ms. The step takes 2.50 times"), "{text}");
    }
}
