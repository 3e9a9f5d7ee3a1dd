#![doc = include_str!("../README.md")]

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
