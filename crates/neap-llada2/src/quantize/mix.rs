//! Which type each tensor gets.

use std::fmt;
use std::str::FromStr;

use neap_quant::DType;

use crate::Config;
use crate::tensors::{Matrix, Role};

/// A mix of types, named as in llama.cpp. Routers, norms and biases stay F32 in all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are the names that people know")]
pub enum Mix {
    /// Q4_K, with Q5_K for the fused QKV, and Q6_K for the head and half of the down projections.
    Q4_K_M,
    /// Q5_K, with Q6_K for the fused QKV, the head and half of the down projections.
    Q5_K_M,
    /// Q6_K.
    Q6_K,
    /// Q8_0.
    Q8_0,
    /// Q4_0, with Q6_K for the head.
    Q4_0,
}

impl Mix {
    /// Every mix.
    pub const ALL: [Self; 5] = [Self::Q4_K_M, Self::Q5_K_M, Self::Q6_K, Self::Q8_0, Self::Q4_0];

    /// Its name, in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Q4_K_M => "q4_k_m",
            Self::Q5_K_M => "q5_k_m",
            Self::Q6_K => "q6_k",
            Self::Q8_0 => "q8_0",
            Self::Q4_0 => "q4_0",
        }
    }

    /// The value of `general.file_type`.
    pub(super) fn file_type(self) -> u32 {
        match self {
            Self::Q4_K_M => 15,
            Self::Q5_K_M => 17,
            Self::Q6_K => 18,
            Self::Q8_0 => 7,
            Self::Q4_0 => 2,
        }
    }

    pub(crate) fn dtype(self, role: Role, layer: usize, config: &Config) -> DType {
        let shape = role.shape(config);
        let (&[_, .., cols], false) = (&shape[..], role == Role::Router) else { return DType::F32 };
        let (usual, qkv, wide, head) = match self {
            Self::Q4_K_M => (DType::Q4K, DType::Q5K, DType::Q6K, DType::Q6K),
            Self::Q5_K_M => (DType::Q5K, DType::Q6K, DType::Q6K, DType::Q6K),
            Self::Q6_K => (DType::Q6K, DType::Q6K, DType::Q6K, DType::Q6K),
            Self::Q8_0 => (DType::Q8_0, DType::Q8_0, DType::Q8_0, DType::Q8_0),
            Self::Q4_0 => (DType::Q4_0, DType::Q4_0, DType::Q4_0, DType::Q6K),
        };
        let wanted = match role {
            Role::Head => head,
            Role::Embedding if config.tied_embeddings => head,
            Role::Qkv => qkv,
            _ if role.matrix() == Some(Matrix::Down) && has_wide_down(layer, config.layers) => wide,
            _ => usual,
        };
        let small_blocks = if wanted == DType::Q4K { DType::Q5_0 } else { DType::Q8_0 };
        [wanted, small_blocks].into_iter().find(|dtype| dtype.row_bytes(cols).is_some()).unwrap_or(DType::F16)
    }
}

/// Half of the layers: the eighth at each end, where rounding costs most, and every third between.
fn has_wide_down(layer: usize, layers: usize) -> bool {
    let eighth = layers / 8;
    layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mix {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|mix| mix.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("{name:?} is not one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
