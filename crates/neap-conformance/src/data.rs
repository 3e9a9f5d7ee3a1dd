//! Seeded inputs and weights.

use half::f16;
use neap_ir::{Limit, Mlp, Router};
use neap_quant::{DType, HostTensor};

pub struct Data(pub fastrand::Rng);

impl Data {
    pub fn seeded(name: &str) -> Self {
        Self(fastrand::Rng::with_seed(name.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(131) ^ u64::from(byte))))
    }

    /// Bell-shaped values with this standard deviation.
    pub fn values(&mut self, count: usize, spread: f32) -> Vec<f32> {
        (0..count).map(|_| (self.0.f32() + self.0.f32() + self.0.f32() - 1.5) * 2.0 * spread).collect()
    }

    /// Values near 1, as a norm's weights are.
    pub fn gains(&mut self, count: usize) -> Vec<f32> {
        self.values(count, 0.2).iter().map(|value| value + 1.0).collect()
    }

    pub fn tokens(&mut self, count: usize, vocabulary: usize) -> Vec<u32> {
        (0..count).map(|_| self.0.u32(..vocabulary as u32)).collect()
    }

    /// An F32 table of plain rows.
    pub fn table(&mut self, rows: usize, cols: usize) -> HostTensor {
        tensor(DType::F32, rows, cols, &self.values(rows * cols, 1.0))
    }

    /// An F32 table in which some rows are zero, tiny, or have an outlier or a block of zeros.
    pub fn activations(&mut self, rows: usize, cols: usize) -> HostTensor {
        let mut values = self.values(rows * cols, 1.0);
        for (index, row) in values.chunks_exact_mut(cols).enumerate() {
            match index % 11 {
                2 => row[self.0.usize(..cols)] = 90.0,
                4 => row.fill(0.0),
                6 => row.iter_mut().for_each(|value| *value *= 1e-6),
                7 => row[..cols.min(32)].fill(0.0),
                9 => row[self.0.usize(..cols)] = -3000.0,
                _ => {}
            }
        }
        tensor(DType::F32, rows, cols, &values)
    }

    /// A matrix that keeps its input's size. Quantised ones are random bytes, which reach every code and scale.
    pub fn matrix(&mut self, dtype: DType, rows: usize, cols: usize) -> HostTensor {
        let spread = (cols as f32).sqrt().recip();
        if !dtype.is_quantised() {
            return tensor(dtype, rows, cols, &self.values(rows * cols, spread));
        }
        let mut bytes = vec![0; rows * cols / dtype.block_len() * dtype.block_bytes()];
        self.0.fill(&mut bytes);
        let Units { at, count, typical } = Units::of(dtype);
        for block in bytes.chunks_exact_mut(dtype.block_bytes()) {
            let sign = if self.0.bool() { 1.0 } else { -1.0 };
            let d = sign * spread / typical * (0.5 + self.0.f32());
            // A minimum of about half the largest code centres the weights.
            let centre = match dtype {
                DType::Q2K => 1.5,
                DType::Q4K => 7.5,
                _ => 15.5,
            };
            write_units(&mut block[at..], &[d, d * centre * (0.8 + 0.4 * self.0.f32())][..count]);
        }
        unaligned(&bytes, dtype, rows, cols)
    }

    pub fn mlp(&mut self, [gate, up, down]: [DType; 3], hidden: usize, width: usize) -> Mlp {
        let (gate, up) = (self.matrix(gate, width, hidden), self.matrix(up, width, hidden));
        Mlp { gate, up, down: self.matrix(down, hidden, width) }
    }

    pub fn router(&mut self, experts: usize, top_k: usize, limit: Limit) -> Router {
        Router { bias: self.values(experts, 0.05), top_k, limit, normalise: true, scale: 2.5 }
    }
}

/// Routing that every expert is open to.
pub const UNLIMITED: Limit = Limit::Groups { count: 1, kept: 1 };

pub fn tensor(dtype: DType, rows: usize, cols: usize, values: &[f32]) -> HostTensor {
    let aligned = HostTensor::from_f32(dtype, &[rows, cols], values).expect("the suite's shapes fit their types");
    unaligned(aligned.bytes(), dtype, rows, cols)
}

/// A matrix whose rows each repeat one byte in their codes and one in their integer scales. Between them the rows put
/// every code and every scale at each end of its range.
pub fn extreme_matrix(dtype: DType, rows: usize, cols: usize) -> HostTensor {
    const FILLS: [u8; 4] = [0xff, 0x00, 0x80, 0x7f];
    let Units { at, count, typical } = Units::of(dtype);
    let scales = match dtype {
        DType::Q2K => 0..16,
        DType::Q3K => 96..108,
        DType::Q4K | DType::Q5K => 4..16,
        DType::Q6K => 192..208,
        DType::IQ4XS => 2..8,
        _ => 0..0,
    };
    let row = |row: usize| {
        let mut block = vec![FILLS[row % 4]; dtype.block_bytes()];
        block[scales.clone()].fill(FILLS[row / 4 % 4]);
        write_units(&mut block[at..], &[0.02 / typical, 0.007 / typical][..count]);
        block.repeat(cols / dtype.block_len())
    };
    unaligned(&(0..rows).flat_map(row).collect::<Vec<u8>>(), dtype, rows, cols)
}

/// Files put tensors at any offset, so every tensor here starts at an odd address.
fn unaligned(bytes: &[u8], dtype: DType, rows: usize, cols: usize) -> HostTensor {
    let shifted = bytes::Bytes::from([&[0], bytes].concat()).slice(1..);
    HostTensor::new(shifted, dtype, &[rows, cols]).expect("the suite's shapes fit their types")
}

/// Where a block keeps its f16 units, and the size of a weight of random bytes in those units.
struct Units {
    at: usize,
    count: usize,
    typical: f32,
}

impl Units {
    fn of(dtype: DType) -> Self {
        let (at, count, typical) = match dtype {
            DType::Q8_0 => (0, 1, 74.0),
            DType::Q4_0 => (0, 1, 4.6),
            DType::Q5_0 => (0, 1, 9.2),
            DType::Q2K => (80, 2, 14.0),
            DType::Q3K => (108, 1, 43.0),
            DType::Q4K => (0, 2, 260.0),
            DType::Q5K => (0, 2, 530.0),
            DType::Q6K => (208, 1, 1370.0),
            DType::IQ4XS => (0, 1, 1250.0),
            DType::F32 | DType::F16 | DType::BF16 => (0, 0, 1.0),
        };
        Self { at, count, typical }
    }
}

fn write_units(bytes: &mut [u8], units: &[f32]) {
    for (bytes, &unit) in bytes.as_chunks_mut().0.iter_mut().zip(units) {
        *bytes = f16::from_f32(unit).to_le_bytes();
    }
}
