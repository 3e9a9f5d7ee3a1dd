//! A small graph of coarse transformer ops, and the trait that backends implement to run it.
//!
//! A model describes itself with a [`GraphBuilder`]. A [`Backend`] compiles the [`Graph`] once into a [`Program`],
//! which then runs [`Batch`]es of any number of rows. Every value is that number of rows by a fixed number of columns.
//!
//! ```
//! use neap_ir::{GraphBuilder, Op};
//! use neap_quant::{DType, HostTensor};
//!
//! let table = HostTensor::from_f32(DType::F32, &[3, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0])?;
//! let mix = HostTensor::from_f32(DType::BF16, &[2, 2], &[0.0, 1.0, 1.0, 0.0])?;
//!
//! let mut builder = GraphBuilder::new();
//! let x = builder.embed(table.clone())?;
//! let mixed = builder.linear(x, mix, None)?;
//! let x = builder.add(x, mixed)?;
//! let scored = builder.select(x)?;
//! builder.head(scored, table)?;
//! let graph = builder.finish()?;
//!
//! // The sum was fused into the product.
//! assert!(matches!(graph.nodes()[1].op, Op::Linear { residual: Some(_), .. }));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod batch;
mod builder;
mod error;
mod fuse;
mod graph;
mod offload;
mod op;
mod pick;
mod plan;
mod routing;

pub use backend::{Backend, CompileOptions, MemoryUse, OpProfile, Output, Precision, Program, TapData};
pub use batch::{Batch, PAGE_SLOTS, Sequence};
pub use builder::GraphBuilder;
pub use error::{Error, Result};
pub use graph::{CacheShape, Graph, Kind, Node, Rows, Shape, Tap, Value};
pub use offload::{ExpertPool, HostKernels, LayerRouting, Measured, Pair, SlotClass, SlotLoader, Split, Wave};
pub use op::{HeadNorms, Heads, Mlp, Op, Rotary, Routed};
pub use pick::{Confidence, Pick, Picked, Sampling};
pub use plan::BufferPlan;
pub use routing::{Choice, Limit, Router, RouterScratch};
