//! ggml's numbers for tensor types.

use neap_quant::DType;

/// Retired numbers have no name.
#[rustfmt::skip]
const NAMES: [&str; 42] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1",
    "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
    "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0", "", "", "", "MXFP4",
    "NVFP4", "Q1_0",
];

pub fn number(dtype: DType) -> u32 {
    match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::Q4_0 => 2,
        DType::Q5_0 => 6,
        DType::Q8_0 => 8,
        DType::Q2K => 10,
        DType::Q3K => 11,
        DType::Q4K => 12,
        DType::Q5K => 13,
        DType::Q6K => 14,
        DType::IQ4XS => 23,
        DType::BF16 => 30,
    }
}

/// The type, or the name of one that isn't supported.
pub fn from_number(wanted: u32) -> Result<DType, String> {
    DType::ALL.into_iter().find(|&dtype| number(dtype) == wanted).ok_or_else(|| match NAMES.get(wanted as usize) {
        None | Some(&"") => format!("number {wanted}"),
        Some(&name) => name.into(),
    })
}
