//! The kernels' sources, for tools that check them without a GPU.

mod assemble;

use neap_ir::PAGE_SLOTS;
use neap_quant::{DType, IQ4_VALUES};

use crate::weights::Unit;

/// The workgroups in each row of a dispatch.
pub(crate) const GRID_WIDTH: usize = 1 << 15;
/// The most input rows that one workgroup of a product takes.
pub(crate) const TILE_ROWS: usize = 16;
/// The most workgroups that share a query's keys.
pub(crate) const SPLITS: usize = 8;
/// The vectors of four that a thread of attention reads at once.
pub(crate) const ATTENTION_AHEAD: usize = 8;
/// The logits in one summary.
pub(crate) const SPAN: usize = 4096;
/// The most experts in a layer, which sizes the routers' workgroup memory.
pub(crate) const MAX_EXPERTS: usize = 1024;
/// The threads in a workgroup of an elementwise kernel.
pub(crate) const ELEMENT_THREADS: usize = 128;

/// What a product does besides multiplying.
pub(crate) mod flags {
    pub const BIASED: u32 = 1;
    pub const RESIDUAL: u32 = 2;
    /// The matrix interleaves gate and up, and the result is `silu(gate) * up`.
    pub const GATED: u32 = 4;
    /// The same, where the gate has another type and so was computed first.
    pub const GATED_BY_ADDEND: u32 = 8;
    pub const ROUTED: u32 = 16;
}

/// How a product multiplies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Floats,
    Bytes,
    Matrices { side: u32 },
}

/// The forms in which a value is kept once it is rounded to 8 bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Forms {
    pub floats: bool,
    pub bytes: bool,
    pub halves: bool,
}

/// What makes a row before it is rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RowSource {
    Plain,
    Norm,
    Merge,
}

/// One variant of one kernel. Shapes are parameters, so a model of any size needs only a few.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    Product {
        dtype: DType,
        arithmetic: Arithmetic,
    },
    Row {
        source: RowSource,
        forms: Forms,
        subgroups: bool,
    },
    /// `cache` is absent unless it stores.
    Rope {
        rotates: bool,
        cache: Option<DType>,
        subgroups: bool,
    },
    Attention {
        cache: DType,
        bands: usize,
    },
    Route,
    Group,
    Combine,
    Select,
    Summarise {
        subgroups: bool,
    },
    Pick {
        subgroups: bool,
    },
}

/// A complete shader, whose entry point is `main`.
#[derive(Debug, Clone)]
pub struct Source {
    /// Its kernel and variant.
    pub name: String,
    /// Its text.
    pub wgsl: String,
    pub(crate) bindings: Vec<(String, bool)>,
}

impl Kernel {
    pub(crate) fn source(self) -> Source {
        let mut constants = assemble::Constants::new();
        let mut set = |name: &str, value: usize| constants.push((name.into(), value as u32));
        let (file, subgroups) = match self {
            Self::Product { dtype, arithmetic } => {
                DType::ALL.iter().for_each(|&other| set(&other.to_string(), (other == dtype).into()));
                for (index, values) in IQ4_VALUES.as_chunks::<4>().0.iter().enumerate() {
                    set(&format!("IQ4_WORD_{index}"), u32::from_le_bytes(values.map(|value| value as u8)) as usize);
                }
                set("QUANTISED", dtype.is_quantised().into());
                set("SCALE_PER_HALF", matches!(dtype, DType::Q2K | DType::Q3K | DType::Q6K).into());
                set("UNIT_CHUNKS", Unit::of(dtype).chunks);
                set("UNIT_STRIDE", Unit::of(dtype).panel_chunks());
                set("BYTES", (arithmetic == Arithmetic::Bytes).into());
                set("BIASED", flags::BIASED as usize);
                set("RESIDUAL", flags::RESIDUAL as usize);
                set("GATED", flags::GATED as usize);
                set("GATED_BY_ADDEND", flags::GATED_BY_ADDEND as usize);
                set("ROUTED", flags::ROUTED as usize);
                if let Arithmetic::Matrices { side } = arithmetic {
                    set("SIDE_8", (side == 8).into());
                    set("SPLIT", 16 / side as usize);
                    set("AHEAD", if side == 8 { 2 } else { 8 });
                    ("product_matrix", true)
                } else {
                    ("product", false)
                }
            }
            Self::Row { source, forms, subgroups } => {
                set("PLAIN", (source == RowSource::Plain).into());
                set("NORM", (source == RowSource::Norm).into());
                set("MERGE", (source == RowSource::Merge).into());
                set("THREADS", if source == RowSource::Plain { 64 } else { 256 });
                set("ROUNDS", (forms != Forms::default()).into());
                set("FLOATS", forms.floats.into());
                set("BYTES", forms.bytes.into());
                set("HALVES", forms.halves.into());
                ("row", subgroups)
            }
            Self::Rope { rotates, cache, subgroups } => {
                set("ROTATES", rotates.into());
                set("STORES", cache.is_some().into());
                set("HALF_CACHE", (cache == Some(DType::F16)).into());
                ("rope", subgroups)
            }
            Self::Attention { cache, bands } => {
                set("HALF_CACHE", (cache == DType::F16).into());
                set("BANDS", bands);
                set("AHEAD", ATTENTION_AHEAD);
                ("attention", false)
            }
            Self::Route => ("route", false),
            Self::Group => ("group", false),
            Self::Combine | Self::Select => {
                set("THREADS", ELEMENT_THREADS);
                (if self == Self::Combine { "combine" } else { "select" }, false)
            }
            Self::Summarise { subgroups } => ("summarise", subgroups),
            Self::Pick { subgroups } => ("pick", subgroups),
        };
        set("SUBGROUPS", subgroups.into());
        set("GRID_WIDTH", GRID_WIDTH);
        set("PAGE_SLOTS", PAGE_SLOTS);
        set("TILE_ROWS", TILE_ROWS);
        set("SPLITS", SPLITS);
        set("SPAN", SPAN);
        set("MAX_EXPERTS", MAX_EXPERTS);
        let (wgsl, bindings) = assemble::assemble(file, &constants);
        Source { name: format!("{self:?}"), wgsl, bindings }
    }
}

/// Every variant of every kernel.
pub fn variants() -> Vec<Source> {
    let mut kernels = vec![Kernel::Route, Kernel::Group, Kernel::Combine, Kernel::Select];
    for dtype in DType::ALL {
        let all = [
            Arithmetic::Floats,
            Arithmetic::Bytes,
            Arithmetic::Matrices { side: 8 },
            Arithmetic::Matrices { side: 16 },
        ];
        let offered = &all[..if dtype.is_quantised() { 4 } else { 1 }];
        kernels.extend(offered.iter().map(|&arithmetic| Kernel::Product { dtype, arithmetic }));
    }
    for cache in [DType::F16, DType::F32] {
        kernels.extend([1, 2, 4, 8].map(|bands| Kernel::Attention { cache, bands }));
    }
    for subgroups in [false, true] {
        kernels.extend([Kernel::Summarise { subgroups }, Kernel::Pick { subgroups }]);
        kernels.push(Kernel::Rope { rotates: true, cache: None, subgroups });
        for cache in [Some(DType::F16), Some(DType::F32)] {
            kernels.extend([false, true].map(|rotates| Kernel::Rope { rotates, cache, subgroups }));
        }
        // A device rounds to bytes or to floats, never to both.
        for (floats, bytes) in [(false, false), (true, false), (false, true)] {
            for forms in [false, true].map(|halves| Forms { floats, bytes, halves }) {
                let sources = [RowSource::Plain, RowSource::Norm, RowSource::Merge].into_iter();
                let working = sources.skip((forms == Forms::default()).into());
                kernels.extend(working.map(|source| Kernel::Row { source, forms, subgroups }));
            }
        }
    }
    kernels.into_iter().map(Kernel::source).collect()
}
