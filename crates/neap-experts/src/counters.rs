//! What the experts cost.

use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

/// A counter as a number: itself, or a time in seconds.
trait Figure: Copy {
    type Number: Serialize;
    fn number(self) -> Self::Number;
}

impl Figure for u64 {
    type Number = u64;

    fn number(self) -> u64 {
        self
    }
}

impl Figure for Duration {
    type Number = f64;

    fn number(self) -> f64 {
        self.as_secs_f64()
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// Totals over layers. The first eleven are TIDE's, under its names. It serialises as a flat map, with times
        /// in seconds and both hit rates.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Counters {
            /// Adds `other` to these.
            pub fn merge(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }
        }

        impl Serialize for Counters {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(None)?;
                $(map.serialize_entry(stringify!($name), &self.$name.number())?;)*
                map.serialize_entry("gpu_hit_rate", &self.gpu_hit_rate())?;
                map.serialize_entry("ram_hit_rate", &self.ram_hit_rate())?;
                map.end()
            }
        }
    };
}

counters! {
    /// Token-expert pairs that ran on the CPU.
    cpu_tokens: u64,
    /// Token-expert pairs that ran on the GPU.
    gpu_tokens: u64,
    /// Experts run on the CPU.
    cpu_calls: u64,
    /// Experts run on the GPU.
    gpu_calls: u64,
    /// In the CPU's expert kernels. Without a GPU, the shared expert runs among them.
    cpu_compute_time: Duration,
    /// In the GPU's routed experts' kernels, by its own timestamps. It stays 0 on a GPU that has none.
    gpu_compute_time: Duration,
    /// Bringing rows to the CPU's experts.
    cpu_tokens_move_time: Duration,
    /// Handing their outputs to the GPU.
    gpu_tokens_move_time: Duration,
    /// Copying experts to the GPU, which mostly happens beside other work.
    experts_move_time: Duration,
    /// Experts that have landed on the GPU.
    promotions: u64,
    /// Experts that gave up their slots there.
    demotions: u64,
    /// Bytes of promoted experts.
    expert_bytes_to_gpu: u64,
    /// Bytes of rows that went to the CPU's experts.
    token_bytes_to_cpu: u64,
    /// Bytes of their outputs.
    token_bytes_to_gpu: u64,
    /// Of `cpu_calls`, the experts that weren't in RAM when the router named them.
    ram_misses: u64,
    /// Experts read because the previous step had used them.
    prefetches: u64,
    /// Bytes of experts that the file tier read.
    file_bytes_read: u64,
    /// How long passes had nothing to do but wait for those reads.
    file_wait_time: Duration,
}

impl Counters {
    /// The share of token-expert pairs that ran on the GPU, if there were any.
    pub fn gpu_hit_rate(&self) -> Option<f64> {
        share(self.gpu_tokens, self.gpu_tokens + self.cpu_tokens)
    }

    /// The share of the CPU's experts that were in RAM, if it ran any. A mapped file counts as RAM.
    pub fn ram_hit_rate(&self) -> Option<f64> {
        share(self.ram_misses, self.cpu_calls).map(|missed| 1.0 - missed)
    }

    /// Counts one expert's run over `rows`, if there are any.
    pub(crate) fn count(&mut self, on_gpu: bool, rows: u32) {
        let (tokens, calls) = if on_gpu {
            (&mut self.gpu_tokens, &mut self.gpu_calls)
        } else {
            (&mut self.cpu_tokens, &mut self.cpu_calls)
        };
        *tokens += u64::from(rows);
        *calls += u64::from(rows > 0);
    }

    pub(crate) fn clear_times(&mut self) {
        let Self { cpu_compute_time, gpu_compute_time, cpu_tokens_move_time, gpu_tokens_move_time, .. } = self;
        [*cpu_compute_time, *gpu_compute_time, *cpu_tokens_move_time, *gpu_tokens_move_time] = Default::default();
        [self.experts_move_time, self.file_wait_time] = Default::default();
    }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
