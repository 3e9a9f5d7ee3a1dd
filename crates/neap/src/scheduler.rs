//! Continuous batching on a thread of its own, for callers on any thread or async runtime.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use futures_channel::mpsc::{UnboundedSender, unbounded};
use neap_engine::{Batcher, Generation, Limits, Step};
use neap_ir::PAGE_SLOTS;

use crate::job::Progress;
use crate::{Error, Job, Model, Request, Result, Stream};

/// Runs requests in shared passes, which they join and leave at every step. Each gets the answer that it would get
/// alone. Clones share it, and its thread ends when the last is dropped and its jobs are done.
#[derive(Debug, Clone)]
pub struct Scheduler {
    model: Model,
    limits: Limits,
    max_queued: usize,
    inbox: mpsc::Sender<Vec<Entry>>,
    board: Board,
}

/// A scheduler's work, now and so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// Requests that share the passes.
    pub running: usize,
    /// Requests that wait for a place or for cache.
    pub queued: usize,
    /// Requests that were dropped before their end.
    pub cancelled: u64,
    /// Passes over the network.
    pub passes: u64,
    /// Denoising steps, of all requests.
    pub steps: u64,
    /// The tokens of the prompts that have been read.
    pub prompt_tokens: u64,
    /// Those of them that were already in the cache.
    pub cached_tokens: u64,
    /// Tokens generated.
    pub generated_tokens: u64,
}

#[derive(Debug, Clone, Default)]
struct Board(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    /// Requests that are running or queued.
    accepted: usize,
    load: Load,
}

impl Board {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One of the accepted requests, until it is dropped.
#[derive(Debug)]
struct Place(Board);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.counts().accepted -= 1;
    }
}

#[derive(Debug)]
struct Entry {
    stream: Stream,
    place: Option<Place>,
    progress: UnboundedSender<Result<Progress>>,
}

impl Model {
    /// The default limits for batching: 16 requests, and cache for 32,768 tokens or one context if that is more. Under
    /// a memory budget they are what it allows for: two requests, and one context.
    pub fn limits(&self) -> Limits {
        self.0.engine.limits()
    }

    /// Starts a scheduler that runs within `limits`, and accepts `max_queued` more requests than it can run at once.
    pub fn scheduler(&self, limits: Limits, max_queued: usize) -> Result<Scheduler> {
        if limits.max_running == 0 {
            return Err(Error::Setting("max_running is 0, but must be at least 1".into()));
        }
        let (budget, planned) = (limits.cache_tokens, self.limits().cache_tokens);
        if budget < PAGE_SLOTS {
            return Err(Error::Setting(format!("cache_tokens is {budget}, but must be at least {PAGE_SLOTS}")));
        }
        if self.0.engine.options().is_memory_bounded && budget > planned {
            return Err(Error::Setting(format!(
                "cache_tokens is {budget}, but memory was set aside for {planned}: raise the context for more"
            )));
        }
        let ((inbox, arrivals), board) = (mpsc::channel(), Board::default());
        let (batcher, shared) = (Batcher::new(&self.0.engine, limits), board.clone());
        let worker = thread::Builder::new().name("neap-scheduler".into());
        worker
            .spawn(move || work(batcher, &arrivals, &shared))
            .map_err(|error| Error::Device(format!("can't start the scheduler's thread: {error}")))?;
        Ok(Scheduler { model: self.clone(), limits, max_queued, inbox, board })
    }
}

impl Scheduler {
    /// Checks a request and queues it. It tokenises the prompt, but never waits for a pass.
    pub fn submit(&self, request: impl Into<Request>) -> Result<Job> {
        Ok(self.submit_all([request])?.remove(0))
    }

    /// Queues all of `requests`, or none.
    pub fn submit_all(&self, requests: impl IntoIterator<Item = impl Into<Request>>) -> Result<Vec<Job>> {
        let open = |request| self.model.stream_within(Into::into(request), Some(self.limits));
        let streams: Vec<_> = requests.into_iter().map(open).collect::<Result<_>>()?;
        streams.iter().try_for_each(|stream| self.limits.check(&stream.generation))?;
        let mut counts = self.board.counts();
        if counts.accepted + streams.len() > self.capacity() {
            return Err(Error::Busy { capacity: self.capacity() });
        }
        counts.accepted += streams.len();
        drop(counts);
        let connect = |stream: Stream| {
            let (progress, updates) = unbounded();
            (Job::new(&stream, updates), Entry { stream, place: Some(Place(self.board.clone())), progress })
        };
        let (jobs, entries) = streams.into_iter().map(connect).unzip();
        self.inbox.send(entries).map_err(|_| Error::Abandoned)?;
        Ok(jobs)
    }

    /// The most requests that it accepts at once, running and queued.
    pub fn capacity(&self) -> usize {
        self.limits.max_running.saturating_add(self.max_queued)
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The limits in use.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Its work, now and so far.
    pub fn load(&self) -> Load {
        let Counts { accepted, load } = *self.board.counts();
        let running = load.running.min(accepted);
        Load { running, queued: accepted - running, ..load }
    }
}

fn work(mut batcher: Batcher<Entry>, arrivals: &mpsc::Receiver<Vec<Entry>>, board: &Board) {
    loop {
        let first = if batcher.is_empty() { arrivals.recv().ok() } else { Some(Vec::new()) };
        let Some(first) = first else { return };
        first.into_iter().chain(arrivals.try_iter().flatten()).for_each(|entry| batcher.push(entry));
        batcher.retain(|entry| {
            let is_cancelled = entry.progress.is_closed();
            board.counts().load.cancelled += u64::from(is_cancelled);
            !is_cancelled
        });
        board.counts().load.running = batcher.running();
        if batcher.is_empty() {
            continue;
        }
        board.counts().load.passes += 1;
        // A panic fails the requests at hand. Ending the thread would fail all later ones too.
        if catch_unwind(AssertUnwindSafe(|| batcher.step(|entry, step| entry.report(step, board)))).is_err() {
            batcher.retain(|_| false);
        }
        board.counts().load.running = batcher.running();
    }
}

impl Entry {
    fn report(&mut self, step: neap_engine::Result<Step>, board: &Board) {
        let progress = step.map(|step| Progress { update: self.stream.absorb(step), stats: self.stream.stats() });
        if let Ok(Progress { update, stats }) = &progress {
            let load = &mut board.counts().load;
            load.steps += 1;
            load.generated_tokens += update.tokens.len() as u64;
            if stats.steps == 1 {
                load.prompt_tokens += stats.prompt_tokens as u64;
                load.cached_tokens += stats.cached_tokens as u64;
            }
        }
        // The place is free before the caller hears of the end, so that its next request is never refused for it.
        if progress.is_err() || self.stream.finish_reason().is_some() {
            self.place = None;
        }
        _ = self.progress.unbounded_send(progress.map_err(Error::from));
    }
}

impl AsRef<Generation> for Entry {
    fn as_ref(&self) -> &Generation {
        &self.stream.generation
    }
}

impl AsMut<Generation> for Entry {
    fn as_mut(&mut self) -> &mut Generation {
        &mut self.stream.generation
    }
}
