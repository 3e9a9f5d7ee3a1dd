//! The IR's ops, each spread over the threads.

pub(crate) mod attention;
pub(crate) mod feed_forward;
pub(crate) mod flash;
pub(crate) mod head;
pub(crate) mod linear;
pub(crate) mod pooled;
pub(crate) mod route;
pub(crate) mod rowwise;
pub(crate) mod sample;
