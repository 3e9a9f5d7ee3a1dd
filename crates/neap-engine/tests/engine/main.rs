//! The engine on a mock backend, whose every pick is a hash of all that its row saw in the cache.

mod batcher;
mod batching;
mod mock;
mod reuse;
